"""Normalise `vectorized` loops so that each has a short, constant extent and independent lanes."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from ...analysis.arith import Analyzer, conjuncts
from ...ir import dtype_info, find_all, structural_equal, substitute, tir
from ..manager import Pass, pass_factory
from .rewriting import (
    body_pass,
    constant_extent,
    defined_in,
    fresh_copy,
    guarded,
    is_stable,
    jumps,
    map_statements,
    rewrite_statements,
    variables_in,
    walk_code,
    with_replaced,
)

MAX_LANES = 128
"""The greatest number of lanes. A longer vectorised loop is split."""


@pass_factory
def NormalizeVectorLoops(lanes: int = 16) -> Pass:
    """Cut long and symbolic vectorised loops into whole vectors, and split their reductions.

    A loop that accumulates into one element gets a partial result for each lane. The lanes are
    combined once, after the outermost loop that accumulates into that element.

    Args:
        lanes: The number of iterations in each piece.
    """

    def normalize(func: tir.PrimFunc) -> tir.Stmt:
        return _split_reductions(rewrite_statements(func.body, lambda stmt: _cut(stmt, lanes)))

    return body_pass("NormalizeVectorLoops", normalize)


def _is_vectorized(stmt: tir.Stmt) -> bool:
    return isinstance(stmt, tir.For) and stmt.kind is tir.ForKind.VECTORIZED


def _cut(loop: tir.Stmt, lanes: int) -> tir.Stmt:
    if not isinstance(loop, tir.For) or not _is_vectorized(loop):
        return loop
    is_plain = loop.step is None and loop.loop_var.dtype in ("int32", "int64")
    if jumps(loop) or not is_plain or not is_stable([loop.min, loop.extent]):
        return loop.replace(kind=tir.ForKind.SERIAL)
    extent = constant_extent(loop)
    if extent is not None and extent <= MAX_LANES:
        return _in_whole_vectors(loop, extent, lanes // 2)
    accumulates, usual = bool(_accumulations(loop, None, ())), lanes
    if extent is not None and (accumulates or find_all(loop.body, tir.Call)):
        # More vectors hide the latency of a sum or a polynomial, but do not pay off for a short
        # row.
        lanes *= 2
    if extent is None and (limit := Analyzer().const_int_bound(loop.extent).max_value) < lanes:
        lanes = max(1 << (int(limit) - 1).bit_length(), 2)
    if extent is not None and (rest := extent % lanes) and not accumulates:
        # A shorter vector is quicker than a masked store on some processors.
        last = fresh_copy(loop.replace(min=loop.min + (extent - rest), extent=rest))
        return tir.seq([_in_pieces(loop.replace(extent=extent - rest), lanes), _cut(last, usual)])
    return _in_pieces(loop, lanes)


def _in_pieces(loop: tir.For, lanes: int) -> tir.Stmt:
    name, dtype, extent = loop.loop_var.name, loop.loop_var.dtype, constant_extent(loop)
    piece, lane = tir.Var(f"{name}_0", dtype), tir.Var(f"{name}_1", dtype)
    position, length = piece * lanes + lane, loop.extent
    body = substitute(loop.body, {loop.loop_var: loop.min + position})
    if extent is None or extent % lanes:
        body = guarded(position < length, body)
    inner = loop.replace(loop_var=lane, min=0, extent=lanes, body=body)
    return tir.For(piece, 0, tir.ceildiv(length, lanes), tir.ForKind.SERIAL, inner, span=loop.span)


def _in_whole_vectors(loop: tir.For, extent: int, lanes: int) -> tir.Stmt:
    """LLVM keeps a wide vector in registers only if its length is a power of two."""
    if extent <= lanes or extent.bit_count() == 1:
        return loop
    name, dtype = loop.loop_var.name, loop.loop_var.dtype
    count, rest = divmod(extent, lanes)
    piece, lane = tir.Var(f"{name}_0", dtype), tir.Var(f"{name}_1", dtype)
    body = substitute(loop.body, {loop.loop_var: loop.min + piece * lanes + lane})
    inner = loop.replace(loop_var=lane, min=0, extent=lanes, body=body)
    whole = tir.For(piece, 0, count, tir.ForKind.UNROLLED, inner, span=loop.span)
    if not rest:
        return whole
    return tir.seq([whole, fresh_copy(loop.replace(min=loop.min + count * lanes, extent=rest))])


class _Accumulation(NamedTuple):
    """`store` combines its element with `term`, in the vectorised loop `lanes`."""

    store: tir.BufferStore
    operation: tir.BinaryOp
    term: tir.PrimExpr
    lanes: tir.For
    guards: tuple[tir.PrimExpr, ...]


def _split_reductions(stmt: tir.Stmt) -> tir.Stmt:
    if isinstance(stmt, tir.For) and (found := _accumulations(stmt, None, ())):
        inner = defined_in(stmt)
        uses = Counter(
            node.data if isinstance(node, tir.Buffer) else node
            for node in walk_code(stmt)
            if isinstance(node, (tir.Buffer, tir.Var))
        )
        for each in found:
            if (
                uses[each.store.buffer.data] == 2
                and _is_invariant_element(each, inner)
                and not jumps(stmt)
            ):
                return _split_reductions(_with_partials(stmt, each, inner))
    return map_statements(stmt, _split_reductions)


def _accumulations(
    stmt: tir.Stmt, lanes: tir.For | None, guards: tuple[tir.PrimExpr, ...]
) -> list[_Accumulation]:
    match stmt:
        case tir.For(kind=tir.ForKind.VECTORIZED) if (constant_extent(stmt) or 0) > 1:
            return _accumulations(stmt.body, stmt, guards)
        case tir.For(kind=tir.ForKind.SERIAL | tir.ForKind.UNROLLED):
            return _accumulations(stmt.body, lanes, guards)
        case tir.IfThenElse(else_case=None):
            return _accumulations(stmt.then_case, lanes, (*guards, *conjuncts(stmt.condition)))
        case tir.SeqStmt():
            return [each for part in stmt.seq for each in _accumulations(part, lanes, guards)]
        case tir.BufferStore(value=tir.Add() | tir.Mul() | tir.Min() | tir.Max() as value):
            if lanes is None or lanes.loop_var in variables_in(stmt.indices):
                return []
            info = dtype_info(value.dtype)
            if info.is_vector or not (info.is_integer or info.bits >= 16):
                return []
            element = tir.BufferLoad(stmt.buffer, stmt.indices)
            return [
                _Accumulation(stmt, value, term, lanes, guards)
                for kept, term in ((value.a, value.b), (value.b, value.a))
                if structural_equal(kept, element)
            ]
        case _:
            return []


def _is_invariant_element(each: _Accumulation, inner: set[object]) -> bool:
    """Whether the element is loop-invariant, and safe to access after the loop."""
    indexing = variables_in(each.store.indices)
    if each.store.buffer in inner or not indexing.isdisjoint(inner):
        return False
    return is_stable([each.store.indices, each.guards]) and all(
        used.isdisjoint(inner) or used.isdisjoint(indexing)
        for used in map(variables_in, each.guards)
    )


def _identity(operation: tir.PrimExpr) -> tir.PrimExpr:
    dtype, is_float = operation.dtype, dtype_info(operation.dtype).is_float
    match operation:
        case tir.Add():
            return tir.const(-0.0 if is_float else 0, dtype)
        case tir.Mul():
            return tir.const(1, dtype)
        case tir.Min():
            return tir.highest(dtype)
        case _:
            return tir.lowest(dtype)


def _with_partials(loop: tir.For, each: _Accumulation, inner: set[object]) -> tir.Stmt:
    store, lanes = each.store, constant_extent(each.lanes) or 0
    combine = type(each.operation)
    partial = tir.decl_buffer(
        [lanes], store.value.dtype, f"{store.buffer.name}_lanes", scope="local"
    )
    lane = tir.cast(each.lanes.loop_var - each.lanes.min, "int64")
    update = tir.BufferStore(partial, combine(partial[lane], each.term), [lane], span=store.span)
    everything = tir.Ramp(tir.const(0, "int64"), 1, lanes)
    finish, total = _fold_lanes(partial[everything], combine)
    finish.append(store.replace(value=combine(store.buffer[store.indices], total)))
    outer_guards = [guard for guard in each.guards if variables_in(guard).isdisjoint(inner)]
    # If the loops never run, the element may not exist.
    for index, size in zip(store.indices, store.buffer.shape, strict=True):
        outer_guards += [index >= 0, index < size]
    return tir.seq(
        [
            tir.AllocBuffer(partial, span=store.span),
            tir.BufferStore(partial, tir.Broadcast(_identity(store.value), lanes), [everything]),
            with_replaced(loop, store, update),
            guarded(tir.logical_and(*outer_guards), tir.seq(finish)),
        ]
    )


def _fold_lanes(
    vector: tir.PrimExpr, combine: type[tir.BinaryOp]
) -> tuple[list[tir.Stmt], tir.PrimExpr]:
    """Reduce `vector` by repeated halving. Return the bindings and the final scalar."""
    bindings: list[tir.Stmt] = []
    odd_ones: list[tir.PrimExpr] = []
    while (lanes := dtype_info(vector.dtype).lanes) > 1:
        var, half = tir.Var("lanes", vector.dtype), lanes // 2
        bindings.append(tir.Bind(var, vector))
        if lanes % 2:
            odd_ones.append(tir.Shuffle([var], [lanes - 1]))
        vector = combine(tir.Shuffle([var], range(half)), tir.Shuffle([var], range(half, 2 * half)))
    for lane in odd_ones:
        vector = combine(vector, lane)
    return bindings, vector
