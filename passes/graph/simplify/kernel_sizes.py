"""Give a kernel's sizes variables of their own, where they are quotients of the graph's sizes."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ....analysis.arith import can_prove_equal
from ....analysis.call_graph import CallGraph
from ....analysis.symbolic_vars import leaf_infos
from ....analysis.variables import walk_graph
from ....ir import IRModule, find_all, relax, rewrite, substitute, tir
from ...loop.schedule_status import needs_schedule
from ...manager import Pass, module_pass
from ...rewriter import relax_functions


def SimplifyKernelSizes() -> Pass:
    """Replace a size such as `(h + 3) // 4` with a new variable, in kernels that need only that.

    After a few strided layers, all the sizes of a network for images of any size have this form.
    With plain variables a kernel is quicker to compile, and needs fewer checks for overflow.
    The pass changes private kernels that have no schedule, and keeps their parameters.
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        changed = {
            name: simpler
            for name, func in mod.items()
            if isinstance(func, tir.PrimFunc) and func.is_private
            if (simpler := _simplified(func)) is not func and needs_schedule(func)
        }
        safe = _called_with_exact_sizes(mod) if changed else ()
        return mod.with_functions({name: changed[name] for name in changed if name in safe})

    return module_pass(transform, 0, "SimplifyKernelSizes")


def _quotient_of(var: tir.Var, expr: Any) -> tuple[int, int] | None:
    """`offset` and `divisor`, if `expr` is `(var + offset) // divisor`."""
    match expr:
        case tir.FloorDiv(a=tir.Var() as dividend, b=tir.IntImm(value=divisor)):
            offset = 0
        case tir.FloorDiv(
            a=tir.Add(a=dividend, b=tir.IntImm(value=offset)), b=tir.IntImm(value=divisor)
        ):
            pass
        case _:
            return None
    return (offset, divisor) if dividend is var and 0 <= offset < divisor else None


def _simplified(func: tir.PrimFunc) -> tir.PrimFunc:
    for var in [each for each in func.params if isinstance(each, tir.Var)]:
        sizes = (_quotient_of(var, size) for buffer in func.buffers for size in buffer.shape)
        if finest := min(filter(None, sizes), key=lambda form: form[1], default=None):
            func = _with_size_named(func, var, *finest)
    return func


def _with_size_named(func: tir.PrimFunc, var: tir.Var, offset: int, divisor: int) -> tir.PrimFunc:
    """`func` in terms of `(var + offset) // divisor`, if it depends on `var` only through that.

    The quotient takes every value from zero up, so what was proved about the kernel still holds.
    """
    size = tir.Var(f"{var.name}_{divisor}", var.dtype)

    def renamed(node: Any) -> tir.PrimExpr | None:
        form = _quotient_of(var, node)
        if form is None or form[1] % divisor or (form[0] - offset) % divisor:
            return None
        return (size + (form[0] - offset) // divisor) // (form[1] // divisor)

    params, body = rewrite((func.params, func.body), before=renamed, toward=[var])
    others = [each for each in params if each is not var]
    is_gone = not any(each is var for each in find_all((others, body), tir.Var))
    return func.replace(params=params, body=body) if is_gone else func


def _called_with_exact_sizes(mod: IRModule) -> set[str]:
    """The kernels whose every use is a call with tensors that provably have the right shapes."""
    doubts: defaultdict[str, int] = defaultdict(int)
    for _, func in relax_functions(mod):
        for node in walk_graph(func):
            if isinstance(node, relax.GlobalVar):
                doubts[node.name_hint] += 1
            elif isinstance(node, relax.Call) and isinstance(node.op, relax.CallTIR):
                callee = node.args[0]
                if isinstance(callee, relax.GlobalVar) and _has_exact_sizes(node, mod[callee]):
                    doubts[callee.name_hint] -= 1
    graph = CallGraph(dict(mod.items()))
    bodies = (func.body for _, func in mod.items() if isinstance(func, tir.PrimFunc))
    called = {callee for body in bodies for callee in graph.reached_from(body)}
    return {name for name, count in doubts.items() if not count and mod[name] not in called}


def _has_exact_sizes(call: relax.Call, kernel: Any) -> bool:
    if len(call.args) < 3 or not isinstance(scalars := call.args[2], relax.ShapeExpr):
        return False
    tensors = [*leaf_infos(call.args[1].struct_info), *leaf_infos(call.struct_info)]
    values = dict(zip(kernel.params[len(tensors) :], scalars.values, strict=False))
    for param, info in zip(kernel.params, tensors, strict=False):
        if not isinstance(param, tir.Buffer):
            return False
        given = getattr(info, "dims", None)
        if given is None or len(given) != len(param.shape):
            return False
        for size, actual in zip(param.shape, given, strict=True):
            is_computed = not isinstance(size, (tir.Var, tir.IntImm))
            if is_computed and not can_prove_equal(substitute(size, values), actual):
                return False
    return True
