"""Turn a lowered module into a program, and compile the kernels that it calls."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ...analysis import reachable_functions
from ...analysis.overlap import Use
from ...ir import ArrayData, IRModule, Target, relax
from ...runtime.vm import bytecode as bc
from ..constants import constant_tensor
from ..llvm import KernelLibrary, compile_kernels
from ..llvm.library import CompiledKernel
from ..remarks import kernel_remarks
from .device_placement import place_allocations
from .functions import generate_function
from .kernel_calls import slot_layout, takes_tensor
from .tables import Tables
from .written_arguments import written_values


class Declared(NamedTuple):
    """What is known of a prim_func that is compiled already, and so has no body in the module."""

    compiled: CompiledKernel
    uses: list[Use]


def entry_names(mod: IRModule) -> dict[str, str]:
    """The functions that users can call, each with the name that they call it by.

    Those are `main` and the public ones, or all if there are none of those.
    """
    defined = {name: func for name, func in mod.items() if not isinstance(func, relax.ExternFunc)}
    entries = {n: f.attrs["global_symbol"] for n, f in defined.items() if not f.is_private}
    # A VM answers to "main" for its only function, so that one keeps its own symbol.
    if "main" in defined and list(entries) != ["main"]:
        entries["main"] = "main"
    return entries or {name: name for name in defined}


def generate_program(
    mod: IRModule, target: Target, declared: Mapping[str, Declared]
) -> tuple[bc.Program, KernelLibrary]:
    """The bytecode of the entry functions and of all that they reach, and the kernels' code."""
    tables = Tables(mod, target)
    for name, each in declared.items():
        tables.uses.declare(tables.prim_funcs[name], each.uses)
    public = {tables.function(name): symbol for name, symbol in entry_names(mod).items()}
    functions: list[bc.Function] = []
    while len(functions) < len(tables.functions):
        functions.append(generate_function(tables, tables.functions[len(functions)]))
    needed = reachable_functions(IRModule(tables.prim_funcs), list(tables.kernels))
    ready = {name: each.compiled for name, each in declared.items() if name in needed}
    funcs = {n: f for n, f in tables.prim_funcs.items() if n in needed and n not in ready}
    library = compile_kernels(funcs, target, ready)

    kernels = tuple(_kernel(tables, library, name) for name in tables.kernels)
    if any(kernel.device != "cpu" for kernel in kernels):
        functions = [place_allocations(function, kernels) for function in functions]
    written = written_values(functions, kernels)
    for index, (function, operands) in enumerate(zip(functions, written, strict=True)):
        parameters = tuple(
            each._replace(is_written=at in operands) for at, each in enumerate(function.parameters)
        )
        name = public.get(bc.FunctionId(index), function.name)
        functions[index] = function._replace(
            name=name, parameters=parameters, is_public=index in public
        )
    changed = {~operand for operands in written for operand in operands if operand < 0}
    constants = tuple(
        constant_tensor(each, at in changed) if isinstance(each, ArrayData) else each
        for at, each in enumerate(tables.constants)
    )
    remarks = tuple(kernel_remarks(mod, tables.kernels))
    return bc.Program(tuple(functions), constants, kernels, tuple(tables.sites), remarks), library


def _kernel(tables: Tables, library: KernelLibrary, name: str) -> bc.Kernel:
    func, compiled = tables.prim_funcs[name], library.kernels[name]
    checks = tuple(
        bc.KernelCheck(
            each.message, tables.location(each.span), each.error_kind == "AssertionError"
        )
        for each in compiled.checks
    )
    uses = zip(func.params, tables.uses.of(func), strict=True)
    writes = tuple(use is not Use.READ for param, use in uses if takes_tensor(param))
    return bc.Kernel(name, compiled.symbol, slot_layout(func), writes, compiled.device, checks)
