"""Lower cross-thread reductions to a reduction tree in shared memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import takewhile

from ....analysis.arith import conjuncts
from ....analysis.dependence import as_reduction
from ....ir import substitute, tir
from ...manager import Pass
from ..hoist_init import at_start
from ..rewriting import (
    Loop,
    body_pass,
    fresh_copy,
    guarded,
    loop_variable,
    map_statements,
    thread_of,
    variables_in,
)
from ..schedule_status import is_check
from .launches import is_bound, is_thread_loop, unsupported

_Combine = Callable[[list[tir.PrimExpr], list[tir.PrimExpr]], Sequence[tir.PrimExpr]]


def LowerCrossThreadReduction() -> Pass:
    """Lower each reduction bound to "threadIdx" to per-thread partial results and a tree."""
    return body_pass("LowerCrossThreadReduction", lambda func: _lower(func.body, ()))


def _lower(stmt: tir.Stmt, around: tuple[Loop, ...]) -> tir.Stmt:
    nest, inner = [], stmt
    while isinstance(inner, tir.For):
        nest.append(inner)
        inner = inner.body
    if isinstance(inner, tir.Block):
        pairs = zip(inner.iter_vars, inner.iter_values, strict=True)
        reducing = variables_in([v for axis, v in pairs if axis.kind is tir.IterKind.REDUCE])
        if any(loop_variable(loop) in reducing for loop in around):
            message = "a reduction over threads must be alone under its reduction loops"
            raise unsupported(message, inner)
        if any(is_thread_loop(loop) and loop.loop_var in reducing for loop in nest):
            return _across_threads(nest, inner, reducing, around)
    inside = (*around, stmt) if is_bound(stmt) and is_thread_loop(stmt) else around
    return map_statements(stmt, lambda part: _lower(part, inside))


def _nested(loops: Sequence[tir.For], body: tir.Stmt) -> tir.Stmt:
    for loop in reversed(loops):
        body = loop.replace(body=body)
    return body


def _numbering(loops: Sequence[Loop]) -> tuple[tir.PrimExpr, int]:
    """Return the linear index of a thread among those of `loops`, and the number of threads."""
    number, extents = tir.const(0, "int64"), []
    for loop in loops:
        if not isinstance(loop.extent, tir.IntImm):
            raise unsupported("threads that reduce together need a constant extent", loop)
        start = loop.min if isinstance(loop, tir.For) else 0
        number = number * loop.extent.value + tir.cast(loop_variable(loop) - start, "int64")
        extents.append(loop.extent.value)
    return number, math.prod(extents)


def _tree(
    cells: Sequence[tir.Buffer],
    own: tir.PrimExpr,
    lane: tir.PrimExpr,
    lanes: int,
    combine: _Combine,
) -> list[tir.Stmt]:
    """Build the tree that reduces `lanes` adjacent cells into the first. `own` is this lane's."""
    steps = []
    while lanes > 1:
        kept = (lanes + 1) // 2
        values = combine([each[own] for each in cells], [each[own + kept] for each in cells])
        # Several results are all computed before any is stored.
        binds = [tir.Bind(tir.Var("combined", v.dtype), v) for v in values if len(values) > 1]
        results = [each.var for each in binds] or values
        stores = [
            tir.BufferStore(c, result, [own]) for c, result in zip(cells, results, strict=True)
        ]
        steps.append(tir.IfThenElse(lane < lanes - kept, tir.seq([*binds, *stores])))
        lanes = kept
    return steps


def _across_threads(
    nest: list[tir.For], block: tir.Block, reducing: set[tir.Var], around: tuple[Loop, ...]
) -> tir.Stmt:
    """Lower the reduction. The result stays correct if its thread loops run serially."""
    parts = tir.statements(substitute(block.body, block.bindings))
    checks = list(takewhile(is_check, parts))
    reduction = as_reduction(tir.seq(parts[len(checks) :]))
    spatial = [loop for loop in nest if loop.loop_var not in reducing]
    threads = [loop for loop in nest if loop not in spatial and is_thread_loop(loop)]
    serial = [loop for loop in nest if loop not in spatial and loop not in threads]
    starts = {loop.loop_var: loop.min for loop in (*threads, *serial)}
    if reduction is None or not variables_in(reduction.store.indices).isdisjoint(starts):
        message = "a reduction over threads must fold values into one element"
        raise unsupported(message, block, "use one of +, *, T.min, T.max, and, or")
    store, combiner = reduction.store, reduction.combiner
    tags = set(map(thread_of, threads))
    others = {thread_of(each): each for each in (*around, *spatial) if is_thread_loop(each)}
    row, rows = _numbering([loop for tag, loop in others.items() if tag not in tags])
    lane, lanes = _numbering(threads)
    dtype, own = store.value.dtype, row * lanes + lane
    cells = tir.decl_buffer([rows * lanes], dtype, "partials", scope="shared")
    partial = tir.decl_buffer([1], dtype, "partial", scope="local")

    update = tir.BufferStore(partial, combiner(partial[0], reduction.operand), [0], span=store.span)
    step = tir.seq([*checks, guarded(reduction.condition, update)])
    accumulate = [
        tir.AllocBuffer(partial),
        tir.BufferStore(partial, reduction.identity, [0]),
        _nested(serial, guarded(block.predicate, step)),
        tir.BufferStore(cells, partial[0], [own]),
    ]
    steps = _tree([cells], own, lane, lanes, lambda a, b: [combiner(a[0], b[0])])
    finish: list[tir.Stmt] = [
        store.replace(value=combiner(store.buffer[store.indices], cells[row * lanes]))
    ]
    if block.init is not None:
        init = substitute(guarded(at_start(block), block.init), block.bindings)
        finish.insert(0, substitute(init, starts))
    tests = [] if block.predicate is None else conjuncts(block.predicate)
    tests = [test for test in tests if variables_in(test).isdisjoint(starts)]
    tests.append(lane == 0)
    phases = [tir.seq(accumulate), *steps, guarded(tir.logical_and(*tests), tir.seq(finish))]
    copies = [fresh_copy(_nested(threads, phase)) for phase in phases]
    return _nested(spatial, tir.seq([tir.AllocBuffer(cells), *copies]))


def expand_allreduce(
    stmt: tir.Stmt, threads: Sequence[tir.LaunchThread], reducer: tir.CommReducer | None = None
) -> tir.Stmt:
    """Replace each `T.tvm_thread_allreduce` in a kernel whose threads are `threads`."""
    if isinstance(stmt, tir.AttrStmt) and isinstance(stmt.node, tir.CommReducer):
        return expand_allreduce(stmt.body, threads, stmt.node)
    call = stmt.value if isinstance(stmt, tir.Evaluate) else None
    if not isinstance(call, tir.Call) or call.op != "tvm_thread_allreduce":
        return map_statements(stmt, lambda inner: expand_allreduce(inner, threads, reducer))
    count = len(reducer.result) if reducer else 0
    targets = [t for t in call.args[count + 2 : 2 * count + 2] if isinstance(t, tir.BufferLoad)]
    if reducer is None or len(targets) != count:
        message = 'T.tvm_thread_allreduce needs a "reduce_scope" and an element for each result'
        raise unsupported(message, stmt)
    axes = variables_in(call.args[2 * count + 2 :])
    row, rows = _numbering([each for each in threads if each.var not in axes])
    lane, lanes = _numbering([each for each in threads if each.var in axes])
    own = row * lanes + lane
    cells = [tir.decl_buffer([rows * lanes], t.dtype, "partials", scope="shared") for t in targets]

    def combine(a: list[tir.PrimExpr], b: list[tir.PrimExpr]) -> Sequence[tir.PrimExpr]:
        return substitute(reducer.result, dict(zip(reducer.lhs + reducer.rhs, a + b, strict=True)))

    parts: list[tir.Stmt] = [tir.AllocBuffer(each) for each in cells]
    for each, value, identity in zip(cells, call.args[1:], reducer.identity_element, strict=False):
        parts.append(
            tir.BufferStore(each, tir.if_then_else(call.args[count + 1], value, identity), [own])
        )
    parts += _tree(cells, own, lane, lanes, combine)
    for each, target in zip(cells, targets, strict=True):
        parts.append(tir.BufferStore(target.buffer, each[row * lanes], target.indices))
    return tir.seq(parts)
