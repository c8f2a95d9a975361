"""Add up long float sums in blocks, so that their error does not grow with their length."""

from __future__ import annotations

import math
from functools import reduce

from ...analysis.arith import Analyzer, simplify_stmt
from ...analysis.summation import Sum, carry, sums_over
from ...ir import dtype_info, rewrite, tir
from ..manager import Pass, pass_factory
from .buffer_layout import is_flat
from .rewriting import (
    body_pass,
    constant_extent,
    defined_in,
    escaping_pointers,
    fresh_copy,
    guarded,
    is_concurrent,
    is_stable,
    loop_variable,
    map_statements,
    may_fail,
    variables_in,
    walk_statements,
)

SUM_BLOCK = "block_of_a_sum"
"""The annotation of a loop that runs over one block."""


@pass_factory
def BlockLongSums(constant_buffers: bool = False) -> Pass:
    """Cut the loops of each long float sum into blocks, and carry each block into a total.

    The innermost loops stay as they are, with their accumulators in registers. A sum whose length
    is symbolic does the extra work only if it turns out to be long.

    Args:
        constant_buffers: Whether the totals need a constant size, as they do on a device.
    """
    return body_pass(
        "BlockLongSums", lambda func: _Blocker(func, constant_buffers).visit(func.body)
    )


class _Blocker:
    def __init__(self, func: tir.PrimFunc, constant_buffers: bool) -> None:
        self._func = func
        self._constant_buffers = constant_buffers
        self._concurrent: list[tir.For | tir.LaunchThread] = []
        self._done: set[tir.Stmt] = set()
        self._carries: set[tir.Stmt] = set()

    def visit(self, stmt: tir.Stmt) -> tir.Stmt:
        if isinstance(stmt, (tir.For, tir.LaunchThread)) and is_concurrent(stmt):
            self._concurrent.append(stmt)
            stmt = map_statements(stmt, self.visit)
            self._concurrent.pop()
            return stmt
        if isinstance(stmt, tir.For) and SUM_BLOCK not in stmt.annotations:
            for each in sums_over(stmt, self._carries):
                if each.store not in self._done and _may_be_long(each) and self._can_block(each):
                    self._done.add(each.store)
                    return self.visit(self._in_blocks(each))
        return map_statements(stmt, self.visit)

    def _can_block(self, found: Sum) -> bool:
        buffer, inner = found.store.buffer, defined_in(found.loops[0])
        tile = _tile(found)
        is_plain = (
            is_flat(buffer)
            and not dtype_info(found.store.value.dtype).is_vector
            and dtype_info(buffer.dtype).bits >= 16
            and buffer.data not in inner
            and all(loop.step is None and loop.thread_binding is None for loop in found.loops)
            and not any(map(is_concurrent, found.steps))
            and is_stable(found.indices)
            and all(_is_invariant([loop.min, loop.extent], inner) for loop in tile)
            and (not self._constant_buffers or all(map(constant_extent, tile)))
        )
        return is_plain and self._is_unaliased(buffer.data) and self._is_own(found)

    def _is_unaliased(self, pointer: tir.Var) -> bool:
        """Whether nothing else can read the element, which holds a partial sum between blocks."""
        statements = list(walk_statements(self._func.body))
        is_derived = any(isinstance(s, tir.Bind) and s.var is pointer for s in statements)
        return not is_derived and pointer not in escaping_pointers(self._func.body)

    def _is_own(self, found: Sum) -> bool:
        """Whether the elements that a guard makes this thread skip belong to no other thread."""
        if len(_kept_guards(found)) == len(found.guards) or not self._concurrent:
            return True
        threads = self._concurrent[-1]
        is_private = found.store.buffer.data in defined_in(threads)
        return is_private or loop_variable(threads) in variables_in(found.indices)

    def _in_blocks(self, found: Sum) -> tir.Stmt:
        store, tile, outermost = found.store, _tile(found), found.loops[0]
        sizes = [tir.maximum(tir.cast(loop.extent, "int64"), 0) for loop in tile]
        size = reduce(tir.multiply, sizes, tir.const(1, "int64"))
        totals = tir.decl_buffer(
            [size], store.buffer.dtype, f"{store.buffer.name}_total", scope="local"
        )
        position = tir.const(0, "int64")
        for loop, length in zip(tile, sizes, strict=True):
            position = position * length + tir.cast(loop.loop_var - loop.min, "int64")
        total, partial = totals[position], store.buffer[found.indices]
        test = _is_long(found)
        is_long = test if isinstance(test, tir.IntImm) else tir.Var("is_long", "bool")
        cut, length = _cut(found)
        inside = found.loops[found.loops.index(cut) :]

        def over(loops: list[tir.For], *body: tir.Stmt) -> tir.Stmt:
            return guarded(is_long, _over_elements(found, loops, tir.seq(body)))

        old_total, old_partial = (tir.Var(name, total.dtype) for name in ("total", "partial"))
        rounded, error = carry(old_total, old_partial)
        flush = over(
            [loop for loop in tile if loop in inside],
            tir.Bind(old_total, total),
            tir.Bind(old_partial, partial),
            tir.BufferStore(totals, rounded, total.indices),
            store.replace(value=error, indices=found.indices),
        )
        finish = store.replace(value=total + partial, indices=found.indices)
        self._carries.add(flush)
        return tir.seq(
            [
                *([tir.Bind(is_long, test)] if isinstance(is_long, tir.Var) else []),
                tir.AllocBuffer(totals, span=store.span),
                over(tile, tir.BufferStore(totals, tir.const(0, total.dtype), total.indices)),
                rewrite(outermost, before={cut: _in_pieces(cut, length, is_long, flush)}.get),
                over(tile, finish),
            ]
        )


def _tile(found: Sum) -> list[tir.For]:
    """The loops that run over the elements which are summed side by side."""
    steps = found.steps
    return [loop for loop in found.loops if loop not in steps]


def _is_invariant(exprs: list[tir.PrimExpr], inner: set[object]) -> bool:
    """Whether `exprs` can be computed before the loop that defines `inner`."""
    return is_stable(exprs) and not may_fail(exprs) and variables_in(exprs).isdisjoint(inner)


def _most_iterations(loop: tir.For) -> float:
    if (count := constant_extent(loop)) is not None:
        return max(count, 0)
    return Analyzer().const_int_bound(loop.extent).max_value


def _may_be_long(found: Sum) -> bool:
    return math.prod(map(_most_iterations, found.steps)) > found.blocking.short


def _is_long(found: Sum) -> tir.PrimExpr:
    extents = [loop.extent for loop in found.steps]
    if tir.has_effects(extents[0]) or not _is_invariant(extents[1:], defined_in(found.loops[0])):
        return tir.convert(True)
    # A product of floats cannot wrap.
    counts = [tir.cast(each, "float32" if extents[1:] else "int64") for each in extents]
    return reduce(tir.multiply, counts) > found.blocking.short


def _cut(found: Sum) -> tuple[tir.For, int | None]:
    """Choose the loop that gets the carry, and the block length. None means the whole loop."""
    room = found.blocking.length
    for loop in reversed(found.steps):
        count = _most_iterations(loop)
        if SUM_BLOCK in loop.annotations or room < count < 2 * room:
            return loop, None
        if count > room:
            return loop, room
        room //= max(int(count), 1)
    return found.loops[0], None


def _in_pieces(
    loop: tir.For, length: int | None, is_long: tir.PrimExpr, flush: tir.Stmt
) -> tir.Stmt:
    if length == 1:
        return loop.replace(body=tir.seq([loop.body, flush]))
    marked = loop.replace(annotations=loop.annotations | {SUM_BLOCK: True})
    if length is None:
        return tir.seq([marked, flush])
    choose = tir.if_then_else if isinstance(is_long, tir.IntImm) else tir.select
    dtype, bindings = loop.loop_var.dtype, []
    start, extent = loop.min, loop.extent
    if not is_stable([start, extent]):
        start, extent = tir.Var("start", dtype), tir.Var("extent", dtype)
        bindings = [tir.Bind(start, loop.min), tir.Bind(extent, loop.extent)]
    block = tir.Var(f"{loop.loop_var.name}_block", dtype)
    is_even = isinstance(extent, tir.IntImm) and extent.value % length == 0
    terms = length if is_even else tir.minimum(extent - block * length, length)
    piece = marked.replace(
        min=start + block * length, extent=choose(is_long, terms, extent), kind=tir.ForKind.SERIAL
    )
    count = choose(is_long, tir.maximum(tir.ceildiv(extent, length), 1), 1)
    blocks = tir.For(block, 0, count, tir.ForKind.SERIAL, tir.seq([piece, flush]), span=loop.span)
    return tir.seq([*bindings, blocks])


def _kept_guards(found: Sum) -> list[tir.PrimExpr]:
    """Return the guards that select output elements, and not those that select terms."""
    varying = defined_in(found.loops[0]) - {loop.loop_var for loop in _tile(found)}
    return [guard for guard in found.guards if _is_invariant([guard], varying)]


def _over_elements(found: Sum, loops: list[tir.For], body: tir.Stmt) -> tir.Stmt:
    """Run `body` in copies of `loops`, for each element that the sum may add to."""
    (index,), (size,) = found.indices, found.store.buffer.shape
    # If no term is added, the element may not exist.
    body = guarded(tir.logical_and(*_kept_guards(found), index >= 0, index < size), body)
    for loop in reversed(loops):
        # The carry runs rarely, and unrolling it would double the code of the sum.
        kind = loop.kind if loop.kind is tir.ForKind.VECTORIZED else tir.ForKind.SERIAL
        body = tir.For(loop.loop_var, loop.min, loop.extent, kind, body, span=loop.span)
    return fresh_copy(simplify_stmt(body))
