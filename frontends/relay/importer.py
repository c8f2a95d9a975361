"""`from_relay`, which builds a module from Relay's text, weights and metadata."""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from ... import passes
from ...analysis import check_well_formed
from ...analysis.struct_info import find_conflict
from ...ir import Diagnostic, IRModule, tir
from ...ir.diagnostic import did_you_mean
from ...runtime.decoding import as_text
from ...runtime.errors import WeftError
from . import syntax
from .metadata import Metadata, as_constant
from .shapes import struct_info
from .syntax import RelayError, descendants
from .translator import CONVERTERS, Translator


def from_relay(
    source: str | os.PathLike[str],
    params: Mapping[str, Any] | None = None,
    *,
    translate_op_with_tir: Mapping[str, tir.PrimFunc] | None = None,
    constants: Sequence[Any] | None = None,
) -> IRModule:
    """Import a program in Relay's text format.

    Args:
        source: The text as a string, or the `Path` of a file.
        params: Arrays by name, which replace those parameters of `@main`.
        translate_op_with_tir: For some operator names, a prim_func that replaces the operator. It
            takes the operands and then the outputs.
        constants: The values of `meta[relay.Constant][i]`, for a text without a metadata section.
            Without them, each such constant becomes a parameter after the others.

    Returns:
        A module with a Relax function for each of the program's functions.

    Raises:
        RelayError: If the text cannot be read, or uses something that Weft lacks.
    """
    program = syntax.read_program(*_read(source))
    kernels = dict(translate_op_with_tir or {})
    _check_operators(program, kernels)
    table = Metadata(program, constants)
    translator = Translator(table, kernels, program.size)
    try:
        for name in _callees_first(program, translator):
            function, is_main = program.functions[name], name == "main"
            bound = _bound_parameters(function, params or {}) if is_main else {}
            table.may_be_parameters = is_main
            extra = list(table.parameters.values()) if is_main else []
            translated = translator.function(function, ChainMap(bound), extra)
            translator.builder.update_func(name, translated.with_attr("global_symbol", name))
    except RecursionError:
        raise RelayError("the Relay program is nested too deeply") from None
    if params and "main" not in program.functions:
        raise RelayError("`params` are for @main, which the module lacks")
    module = translator.builder.get()
    check_well_formed(module, deduce_again=False)
    tidy = [passes.DeadCodeElimination(), passes.ConvertToDataflow(1)]
    return passes.Sequential(tidy, name="TidyRelay")(module)


def _read(source: Any) -> tuple[str, str]:
    if isinstance(source, str):
        return as_text(source), "<relay>"
    if not isinstance(source, os.PathLike):
        raise RelayError(f"Relay is given as a string or a path, not as {type(source).__name__}")
    name = os.fsdecode(source)
    try:
        with open(name, "rb") as file:
            return as_text(file.read(), name), name
    except OSError as error:
        raise RelayError(f"cannot read {name}: {error.strerror}") from None
    except WeftError as error:
        raise RelayError(str(error)) from None


def _check_operators(program: syntax.Program, kernels: Mapping[str, Any]) -> None:
    """Name every operator that is missing, each at its first use."""
    for name, kernel in kernels.items():
        if not isinstance(kernel, tir.PrimFunc):
            raise RelayError(
                f"`{name}` must be replaced by a prim_func, not {type(kernel).__name__}"
            )
    missing: dict[str, Diagnostic] = {}
    for name, span in sorted(program.operators, key=lambda each: each.span[1:3]):
        if name not in CONVERTERS and name not in kernels and name not in missing:
            help = did_you_mean(name, CONVERTERS) if len(missing) < 50 else ""
            help = help or "`translate_op_with_tir` can give a prim_func for it"
            missing[name] = Diagnostic(f"Relay's `{name}` has no translation", span, help=help)
    if missing:
        raise RelayError(*missing.values())


def _callees_first(program: syntax.Program, translator: Translator) -> list[str]:
    """An order of translation. The functions of a cycle are declared by their signatures."""
    callees = {
        name: {each.name for each in descendants(function) if isinstance(each, syntax.Global)}
        & program.functions.keys()
        for name, function in program.functions.items()
    }
    try:
        return list(TopologicalSorter(callees).static_order())
    except CycleError:
        typed = {name for name, each in program.functions.items() if each.result is not None}
    for name in typed:
        translator.builder.declare_func(name, translator.signature(program.functions[name]))
    try:
        return list(TopologicalSorter({n: c - typed for n, c in callees.items()}).static_order())
    except CycleError as cycle:
        place = program.functions[cycle.args[1][0]].span
        raise RelayError(Diagnostic("a recursive function needs a result type", place)) from None


def _bound_parameters(function: syntax.Function, params: Mapping[str, Any]) -> dict[str, Any]:
    declared = {param.name: param for param in function.params}
    bound = {}
    for name, value in params.items():
        if name not in declared:
            help = did_you_mean(name, declared, "%")
            raise RelayError(
                Diagnostic(f"@main has no parameter %{name}", function.span, help=help)
            )
        constant, param = as_constant(value), declared[name]
        if reason := param.type and find_conflict(struct_info(param.type), constant.struct_info):
            raise RelayError(
                Diagnostic(f"the array for %{name} does not fit it", param.span, reason)
            )
        bound[name] = constant
    return bound
