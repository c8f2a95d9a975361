"""The mistakes that `weft check` and the editor report in programs that parse."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import Any

from ..analysis import check_bounds, referenced_functions
from ..analysis.arith import Analyzer
from ..analysis.kernel_calls import KernelCalls
from ..analysis.lint import mistakes_in_call, mistakes_in_kernel
from ..analysis.variables import all_bindings
from ..ir import BaseFunc, Diagnostic, DiagnosticError, IRModule, find_all, relax, tir
from ..ops.rules import collect_conditions
from .generational_cache import Generations


class Findings:
    """Finds mistakes, and caches the results for the functions and calls of the last run."""

    def __init__(self) -> None:
        self._known: Generations[Any] = Generations()

    def of(self, programs: Iterable[IRModule | BaseFunc]) -> list[Diagnostic]:
        """The mistakes in `programs`, each once. A module may lack functions that others call."""
        self._known.advance()
        found = []
        for program in programs:
            functions = program.definitions.values() if isinstance(program, IRModule) else [program]
            for function in functions:
                found += self._known.recall(function, partial(_in_function, function))
            if isinstance(program, IRModule):
                found += self._in_calls(program)
        return list({(each.message, each.span): each for each in found[::-1]}.values())[::-1]

    def _in_calls(self, module: IRModule) -> Iterator[Diagnostic]:
        calls, recall = cache(partial(KernelCalls, module)), self._known.recall
        functions = tuple(module.definitions.values())
        for graph in (each for each in functions if isinstance(each, relax.Function)):
            for binding, name in recall((graph, "calls"), partial(_kernel_calls, graph)):
                kernel = module.definitions.get(name)
                # What a kernel does to its parameters may depend on the functions that it calls.
                is_leaf = kernel is not None and not recall(
                    (kernel, "callees"), partial(referenced_functions, kernel)
                )
                key = binding, kernel if is_leaf else functions
                yield from recall(key, lambda binding=binding: mistakes_in_call(binding, calls()))


def _kernel_calls(graph: relax.Function) -> list[tuple[relax.Binding, str]]:
    """The bindings that pass destinations, each with its callee's name if that is a global."""
    calls = ((each, each.value) for each in all_bindings(graph))
    return [
        (binding, getattr(call.args[0], "name_hint", ""))
        for binding, call in calls
        if isinstance(call, relax.Call) and isinstance(call.op, relax.DestinationPassing)
    ]


def _in_function(function: BaseFunc) -> list[Diagnostic]:
    if not isinstance(function, tir.PrimFunc):
        return list(_only_when_empty(function)) if isinstance(function, relax.Function) else []
    try:
        check_bounds(function)
    except DiagnosticError as error:
        return [*error.diagnostics, *mistakes_in_kernel(function)]
    return list(mistakes_in_kernel(function))


def _only_when_empty(function: relax.Function) -> Iterator[Diagnostic]:
    """The calls that fail unless a symbolic size is 0, as a reshape of (n, 4) to (n, 3, 2) does.

    Those in a branch are left alone, since its condition may be just that.
    """
    for binding in function.body.bindings:
        call = binding.value
        if not (isinstance(call, relax.Call) and isinstance(call.op, relax.Operator)):
            continue
        shapes = (getattr(each.struct_info, "dims", None) or () for each in call.args)
        if all(isinstance(size, tir.IntImm) for shape in shapes for size in shape):
            continue
        with collect_conditions() as conditions:
            call.op.deduce(call)
        for condition, message, _ in conditions:
            sizes, analyzer = find_all(condition, tir.Var), Analyzer()
            for size in sizes:
                analyzer.assume(size >= 1)
            if analyzer.can_prove(tir.logical_not(condition)):
                label = f"it holds only for {' or '.join(f'{each.name} = 0' for each in sizes)}"
                yield Diagnostic(message, call.span or binding.span, label)
