"""Run a module after each pass, to find the pass that changes what it computes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..analysis.graph_checker import FORCE_PURE
from ..analysis.lint import find_mistakes
from ..analysis.variables import walk_graph
from ..analysis.well_formedness import find_faults
from ..interpreter import interpret
from ..ir import BaseFunc, Diagnostic, DiagnosticError, IRModule, Note, relax, structural_equal, tir
from ..passes.checking.arguments import random_arguments
from ..passes.checking.results import as_numpy, find_difference
from ..passes.context import PassContext, PassInfo
from ..passes.graph.alias_analysis import is_allocation
from ..passes.graph.simplify.dataflow_blocks import ToNonDataflow
from ..passes.instruments import LeafInstrument, is_unchanged
from ..passes.rewriter import BindingRewriter, relax_functions
from ..passes.safety.initialization import with_zeroed_memory
from ..runtime import WeftError, register_func, remove_global_func
from ..runtime.random import seeded

_LARGEST_INTERPRETED = 1 << 15
"""With more elements than this in its arguments and constants, a module's kernels are compiled."""


class VerificationError(DiagnosticError):
    """A pass changed what a module computes. `pass_name` and `binding` say which, and where."""

    pass_name = ""
    binding: str | None = None


class _Failure(NamedTuple):
    """The outcome of a run that ended in an error."""

    error: WeftError


class VerifyInstrument(LeafInstrument):
    """Raise `VerificationError` at the first pass that changes a result or breaks the IR.

    `arguments` gives the functions to run, by name, each with its arguments. By default each
    public function gets `random_arguments`. A function's effects happen at each run.
    """

    def __init__(
        self,
        arguments: Mapping[str, Sequence[Any]] | None = None,
        tolerance: float | None = None,
    ) -> None:
        super().__init__()
        self._given, self._tolerance = dict(arguments or {}), tolerance
        self._arguments: dict[str, Sequence[Any]] = {}
        self._expected: dict[str, Any] = {}
        self._latest: IRModule | None = None
        self._may_compile = True
        self.verified: list[str] = []
        """The passes that changed the module and kept its results."""

    def run_after_leaf(self, before: IRModule, after: IRModule, info: PassInfo) -> None:
        if is_unchanged(before, after) and self._expected:
            return
        with PassContext():
            if self._latest is None or not is_unchanged(self._latest, before):
                self._start_from(before)
                self._latest = before.clone()
            if is_unchanged(before, after):
                return
            if faults := find_faults(after):
                raise _blame(info, Diagnostic(f"the pass {info.name} broke the module"), *faults)
            comparable = [name for name in self._expected if _same_signature(before, after, name)]
            for name in comparable:
                self._check(before, after, name, info)
        for name in self._expected.keys() - comparable:
            self._given.pop(name, None)
        # After a change of signature, the next pass is compared with this one's result.
        self._latest = after.clone() if len(comparable) == len(self._expected) else None
        if comparable:
            self.verified.append(info.name)

    def _start_from(self, mod: IRModule) -> None:
        given = {name: values for name, values in self._given.items() if name in mod}
        self._arguments, self._expected = {}, {}
        for name in given or _entries(mod):
            for arguments in [given[name]] if given else _argument_sets(mod[name]):
                self._arguments[name] = arguments
                self._expected[name] = self._run(mod, name)
                if not isinstance(self._expected[name], _Failure):
                    break
            else:
                source = "its arguments" if given else "made-up arguments; give it real ones"
                message = f"cannot verify `{name}`: before any change, it fails on {source}"
                raise DiagnosticError(message, *_diagnostics(self._expected[name].error))
            self._require_defined(mod, name)

    def _require_defined(self, mod: IRModule, name: str) -> None:
        """To the interpreter unwritten memory is NaN or -1. No result may change if it is zero."""
        zeroed = with_zeroed_memory(mod)
        if is_unchanged(mod, zeroed):
            return
        defined, actual = (self._run(each, name, compiles=False) for each in (zeroed, mod))
        fails = isinstance(defined, _Failure) or isinstance(actual, _Failure)
        if difference := "it fails" if fails else find_difference(defined, actual, self._tolerance):
            message = (
                f"cannot verify `{name}`: its result depends on memory that nothing has written"
            )
            raise DiagnosticError(
                Diagnostic(message, mod[name].span, difference), *find_mistakes(mod)
            )

    def _compiles(self, mod: IRModule, name: str) -> bool:
        has_kernels = any(isinstance(func, tir.PrimFunc) for _, func in mod.items())
        size = sum(map(_element_count, self._arguments[name])) + sum(_constant_sizes(mod))
        return self._may_compile and has_kernels and size > _LARGEST_INTERPRETED

    def _run(self, mod: IRModule, name: str, compiles: bool | None = None) -> Any:
        """A graph's result, a kernel's arguments afterwards, or a `_Failure`."""
        arguments = as_numpy(self._arguments[name])
        is_compiled = self._compiles(mod, name) if compiles is None else compiles
        try:
            program = _compile_plainly(mod) if is_compiled else interpret(mod)
            with seeded(0):
                result = program[name](*map(_like, self._arguments[name], arguments))
        except WeftError as error:
            return _Failure(error)
        return as_numpy(result) if isinstance(mod[name], relax.Function) else arguments

    def _difference(self, name: str, outcome: Any) -> str | None:
        if isinstance(outcome, _Failure):
            return "it now fails"
        return find_difference(self._expected[name], outcome, self._tolerance)

    def _check(self, before: IRModule, after: IRModule, name: str, info: PassInfo) -> None:
        outcome = self._run(after, name)
        difference = self._difference(name, outcome)
        if difference is None:
            return
        compiles = self._compiles(after, name)
        if compiles and self._difference(name, self._run(before, name, compiles=True)):
            # The plain build is at fault, so the pass that breaks it is yet to come.
            self._may_compile = False
            self._check(before, after, name, info)
            return
        message = f"the pass {info.name} changed the result of `{name}`"
        old, new = (self._trace(mod, name, compiles) for mod in (before, after))
        for key, (binding, value) in new.items():
            if key in old and (found := find_difference(old[key][1], value, self._tolerance)):
                notes = (Note(f"in the result: {difference}"),)
                message += f"; the first binding that differs is `{binding.var.name_hint}`"
                error = _blame(info, Diagnostic(message, binding.span, found, notes=notes))
                error.binding = binding.var.name_hint
                raise error
        causes = _diagnostics(outcome.error) if isinstance(outcome, _Failure) else ()
        raise _blame(info, Diagnostic(message, after[name].span, difference), *causes)

    def _trace(
        self, mod: IRModule, name: str, compiles: bool
    ) -> dict[Hashable, tuple[relax.Binding, Any]]:
        """The first value of each binding, keyed so that it is found again after a pass."""
        hook = f"weft.verify.record.{id(self)}"
        probe = _Probe(ToNonDataflow()(mod), hook)
        values: dict[int, Any] = {}

        def record(index: int, value: Any) -> None:
            values.setdefault(int(index), as_numpy(value))

        register_func(hook, record)
        try:
            self._run(probe.rewrite_module(), name, compiles)
        finally:
            remove_global_func(hook)
        keys = [(binding.var.name_hint, binding.var.span) for binding in probe.bindings]
        counts = Counter(keys)
        return {keys[i]: (probe.bindings[i], v) for i, v in values.items() if counts[keys[i]] == 1}


class _Probe(BindingRewriter):
    """Hands each tensor that is bound to a registered function, with the binding's number."""

    def __init__(self, mod: IRModule, hook: str) -> None:
        super().__init__(mod)
        self._hook = relax.ExternFunc(hook)
        self.bindings: list[relax.Binding] = []

    def skips(self, func: relax.Function) -> bool:
        # The inside of a fused group repeats the names of the bindings that it came from.
        return "Primitive" in func.attrs

    def rewrite_function(self, func: relax.Function) -> relax.Function:
        func = super().rewrite_function(func)
        return func.with_attr(FORCE_PURE, True) if func.is_pure else func

    def rewrite_binding(self, binding: relax.Binding) -> None:
        self.keep(binding)
        is_tensor = isinstance(binding.var.struct_info, relax.TensorStructInfo)
        if is_tensor and not is_allocation(binding.value):
            self.emit(relax.Call(self._hook, (len(self.bindings), binding.var)))
            self.bindings.append(binding)


def _argument_sets(func: BaseFunc) -> Iterator[Sequence[Any]]:
    """Random arguments; then integers that are safe as divisors; then as indices of any axis."""
    arguments = random_arguments(func)
    yield arguments
    for integer in (1, 0):
        yield [_with_integers(each, integer) for each in arguments]


def _with_integers(value: Any, integer: int) -> Any:
    if type(value) is tuple:
        return tuple(_with_integers(each, integer) for each in value)
    is_integers = isinstance(value, np.ndarray) and value.dtype.kind in "iu"
    return np.full_like(value, integer) if is_integers else value


def _compile_plainly(mod: IRModule) -> Any:
    """Native code with no folding, fusion or schedules."""
    from ..codegen import compile
    from ..runtime import VirtualMachine

    return VirtualMachine(compile(mod, pipeline="plain"))


def _like(original: Any, copy: Any) -> Any:
    """`copy`, unless `original` is a shape, which cannot be written and must stay one."""
    return original if isinstance(original, tuple) and type(original) is not tuple else copy


def _entries(mod: IRModule) -> list[str]:
    graphs = [name for name, func in relax_functions(mod) if not func.is_private]
    kernels = [name for name, func in mod.items() if isinstance(func, tir.PrimFunc)]
    return graphs or [name for name, _ in relax_functions(mod)] or kernels


def _same_signature(before: IRModule, after: IRModule, name: str) -> bool:
    if name not in after:
        return False
    if isinstance(before[name], tir.PrimFunc):
        # Lowering may flatten a kernel's buffers, and it still takes the same arrays.
        return len(after[name].params) == len(before[name].params)
    return structural_equal(before[name].params, after[name].params, map_free_vars=True)


def _element_count(value: Any) -> int:
    if isinstance(value, (tuple, list)):
        return sum(map(_element_count, value))
    return prod(np.shape(value))


def _constant_sizes(mod: IRModule) -> Iterator[int]:
    for _, func in relax_functions(mod):
        yield from (prod(c.data.shape) for c in walk_graph(func) if isinstance(c, relax.Constant))


def _diagnostics(error: WeftError) -> tuple[Diagnostic, ...]:
    if isinstance(error, DiagnosticError):
        return error.diagnostics
    return (Diagnostic(str(error).removeprefix("error: ")),)


def _blame(info: PassInfo, *diagnostics: Diagnostic) -> VerificationError:
    error = VerificationError(*diagnostics)
    error.pass_name = info.name
    return error
