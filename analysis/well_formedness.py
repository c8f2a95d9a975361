"""The IR verifier: check that a module, or a function of either level, is well formed."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

from ..ir import BaseFunc, Diagnostic, IRError, IRModule, Span, relax, tir
from ..ir.diagnostic import did_you_mean
from ..ir.nesting import nesting_fault
from ..ir.tir.intrinsics import ELEMENTWISE_INTRINSICS
from .calls import function_struct_info
from .graph_checker import GraphChecker
from .kernel_scopes import ScopeChecker


def well_formed(obj: IRModule | BaseFunc, check_struct_info: bool = True) -> bool:
    """Whether `check_well_formed` finds no fault."""
    return not find_faults(obj, check_struct_info)


def check_well_formed(
    obj: IRModule | BaseFunc, check_struct_info: bool = True, *, deduce_again: bool = True
) -> None:
    """Raise an `IRError` that holds every fault of a module or a function.

    Without `deduce_again`, the struct info of calls is trusted, which is right for IR
    that a `BlockBuilder` has just made. A lone function's globals are not looked up.
    """
    if faults := find_faults(obj, check_struct_info, deduce_again=deduce_again):
        raise IRError(*faults)


def find_faults(
    obj: IRModule | BaseFunc, check_struct_info: bool = True, *, deduce_again: bool = True
) -> list[Diagnostic]:
    """The diagnostics that `check_well_formed` raises."""
    if not isinstance(obj, (IRModule, BaseFunc)):
        raise IRError(f"expected a module or a function, not {type(obj).__name__}")
    if isinstance(obj, BaseFunc):
        return function_faults(obj, None, check_struct_info, deduce_again=deduce_again)
    faults = list(symbol_faults(obj))
    graphs = _graph_checker(obj, check_struct_info, deduce_again)
    for name, func in obj.items():
        faults += [
            fault if fault.span else fault._replace(message=f"in `{name}`, {fault.message}")
            for fault in _function_faults(func, obj, graphs)
        ]
    return faults


def function_faults(
    func: BaseFunc,
    mod: IRModule | None,
    check_struct_info: bool = True,
    *,
    deduce_again: bool = True,
) -> list[Diagnostic]:
    """The faults of one function, whose globals are looked up in `mod` if that is given."""
    return _function_faults(func, mod, _graph_checker(mod, check_struct_info, deduce_again))


def _graph_checker(mod: Any, check_struct_info: bool, deduce_again: bool) -> GraphChecker:
    return GraphChecker(
        mod,
        cache(lambda name: function_struct_info(mod[name])),
        check_struct_info=check_struct_info,
        deduce_again=deduce_again,
    )


def _function_faults(
    func: BaseFunc, mod: IRModule | None, graphs: GraphChecker
) -> list[Diagnostic]:
    if (too_deep := nesting_fault(func)) is not None:
        return [too_deep]  # The other checks recurse on nesting.
    if isinstance(func, relax.Function):
        graphs.problems = []
        graphs.check(func)
        return graphs.problems
    return list(_kernel_faults(func, mod)) if isinstance(func, tir.PrimFunc) else []


def symbol_faults(mod: IRModule) -> Iterator[Diagnostic]:
    """A fault for each graph function that has the global symbol of an earlier one."""
    owners: dict[str, str] = {}
    for name, func in mod.items():
        if isinstance(func, relax.Function) and not func.is_private:
            symbol = func.attrs["global_symbol"]
            if (first := owners.setdefault(symbol, name)) != name:
                message = f'`{first}` and `{name}` both have the global symbol "{symbol}"'
                yield Diagnostic(message, func.span)


def _kernel_faults(func: tir.PrimFunc, mod: IRModule | None) -> Iterator[Diagnostic]:
    scopes = ScopeChecker().check(func)
    yield from scopes.problems
    for used, span in scopes.undefined.items():
        if isinstance(used, tir.Buffer):
            fix = "make it a parameter, or declare it with T.alloc_buffer or T.decl_buffer"
            yield Diagnostic(f"the buffer `{used.name}` is not defined here", span, help=fix)
        else:
            fix = "a size is defined by being a parameter, or by appearing in a parameter's shape"
            yield Diagnostic(f"the variable `{used.name}` is not defined here", span, help=fix)
    for call, span in scopes.calls:
        yield from _call_faults(call, span, mod)


def _call_faults(call: tir.Call, span: Span | None, mod: IRModule | None) -> Iterator[Diagnostic]:
    arity = None
    if isinstance(call.op, str):
        name = f"T.{call.op}"
        if call.op in ELEMENTWISE_INTRINSICS:
            arity = ELEMENTWISE_INTRINSICS[call.op].arity
    else:
        name = call.op.name_hint
        if mod is not None and name not in mod:
            yield Diagnostic(
                f"the module has no function `{name}`", span, help=did_you_mean(name, mod)
            )
        elif mod is not None and isinstance(callee := mod[name], tir.PrimFunc):
            arity = len(callee.params)
    if arity not in (None, len(call.args)):
        yield Diagnostic(f"`{name}` takes {arity} argument(s), but is given {len(call.args)}", span)
