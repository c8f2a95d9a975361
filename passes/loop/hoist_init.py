"""Take a block's `init` out of its reduction loops, so that it runs even if they are empty."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from ...analysis.arith import Analyzer, conjuncts
from ...ir import substitute, tir, walk
from .rewriting import (
    defined_in,
    fresh_copy,
    guarded,
    is_stable,
    loop_range,
    variables_in,
    walk_code,
    with_replaced,
)


def at_start(block: tir.Block) -> tir.PrimExpr:
    """Whether every reduction axis of `block` is at the start of its domain."""
    reduced = [axis for axis in block.iter_vars if axis.kind is tir.IterKind.REDUCE]
    return tir.logical_and(*[axis.var == (axis.dom.min if axis.dom else 0) for axis in reduced])


def hoist_init(loop: tir.For, outer: list[tir.For]) -> tuple[tir.Stmt, tir.Stmt] | None:
    """Split a reduction loop into its block's `init` and the rest. None if it has no `init`."""
    for nest, block in _initialized_blocks(loop, ()):
        if (init := _init_nest(nest, block, outer)) is not None:
            return init, with_replaced(loop, block, block.replace(init=None))
    return None


def _initialized_blocks(
    stmt: tir.Stmt, nest: tuple[tir.For, ...]
) -> Iterator[tuple[tuple[tir.For, ...], tir.Block]]:
    match stmt:
        case tir.For():
            yield from _initialized_blocks(stmt.body, (*nest, stmt))
        case tir.SeqStmt():
            for part in stmt.seq:
                yield from _initialized_blocks(part, nest)
        case tir.Block(init=tir.Stmt(), match_buffers=()):
            yield nest, stmt


def _init_nest(
    nest: tuple[tir.For, ...], block: tir.Block, outer: list[tir.For]
) -> tir.Stmt | None:
    """Wrap the block's `init` in copies of the spatial loops of `nest`."""
    values = list(zip(block.iter_vars, block.iter_values, strict=True))
    spatial = variables_in([v for axis, v in values if axis.kind is not tir.IterKind.REDUCE])
    reducing = variables_in([v for axis, v in values if axis.kind is tir.IterKind.REDUCE])
    starts = {loop.loop_var: loop.min for loop in nest if loop.loop_var in reducing}
    if block.init is None or nest[0].loop_var not in starts or not spatial.isdisjoint(starts):
        return None
    first = substitute(at_start(block), block.bindings)
    if not _is_independent(nest[0], block) or not _only_at(first, starts, [*outer, *nest]):
        return None
    tests = [] if block.predicate is None else conjuncts(block.predicate)
    kept = [t for t in tests if (used := variables_in(t)) & spatial or used.isdisjoint(starts)]
    init = guarded(tir.logical_and(first, *kept), substitute(block.init, block.bindings))
    for loop in reversed(nest):
        if loop.loop_var in starts:
            init = substitute(init, {loop.loop_var: loop.min})
        else:
            init = loop.replace(body=init)
    borrowed = not (defined_in(nest[0]) - defined_in(init)).isdisjoint(walk(init))
    header = [block.iter_values, block.predicate, *[(loop.min, loop.extent) for loop in nest]]
    if borrowed or not is_stable(header) or any(loop.thread_binding for loop in nest):
        return None
    return fresh_copy(init)


def _only_at(
    first: tir.PrimExpr, starts: dict[tir.Var, tir.PrimExpr], loops: list[tir.For]
) -> bool:
    """Whether `first` holds in no iteration but the one that `starts` gives."""
    analyzer = Analyzer()
    for loop in loops:
        if is_stable([loop.min, loop.extent]):
            analyzer.bind(loop.loop_var, loop_range(loop))
    analyzer.assume(first)
    return all(analyzer.can_prove(var <= start) for var, start in starts.items())


def _is_independent(loop: tir.For, block: tir.Block) -> bool:
    """Whether the rest of `loop` neither touches what the init writes nor writes what it reads."""
    others = _accesses(loop) - _accesses(block)
    return not any(
        others[data, True] or (writes and others[data, False])
        for data, writes in _accesses(block.init)
    )


def _accesses(root: Any) -> Counter[tuple[tir.Var, bool]]:
    return Counter(
        (node.buffer.data, isinstance(node, tir.BufferStore))
        for node in walk_code(root)
        if isinstance(node, (tir.BufferLoad, tir.BufferStore))
    )
