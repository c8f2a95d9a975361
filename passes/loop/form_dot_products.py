"""Turn short loops over vector code into dot products, and into stores that interleave."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from ...analysis.arith import Analyzer
from ...analysis.arith.conditions import conjuncts
from ...analysis.narrow_values import greatest_product, unwidened
from ...ir import dtype_info, find_all, structural_equal, structural_key, substitute, tir
from ...ir.dtype import with_lanes
from ...ir.tir.intrinsics import ELEMENTWISE_INTRINSICS
from ..manager import Pass, pass_factory
from .rewriting import (
    body_pass,
    constant_extent,
    defined_in,
    fresh_copy,
    guarded,
    is_stable,
    map_statements,
    may_fail,
    rewrite_statements,
    variables_in,
    walk_statements,
    with_replaced,
)

_DEPTHS = (2, 4)


@pass_factory
def FormDotProducts(sums_in_int16: bool = False) -> Pass:
    """Replace a loop of 2 or 4 steps, which adds products of narrow numbers, with `T.dot_product`.

    The steps must read neighbouring elements: those of one lane lie side by side, or all lanes
    share them. A loop that stores its vectors in such an order becomes one store.

    Args:
        sums_in_int16: Whether products of bytes are summed in int16 for as many steps as cannot
            overflow, which is quicker on a processor that has no dot product of four bytes.
    """

    def form(func: tir.PrimFunc) -> tir.Stmt:
        body = rewrite_statements(func.body, _visit)
        return _with_int16_sums(body) if sums_in_int16 and body is not func.body else body

    return body_pass("FormDotProducts", form)


class _Unfit(Exception):
    """The loop does something else."""


def _visit(loop: tir.Stmt) -> tir.Stmt:
    if not isinstance(loop, tir.For) or constant_extent(loop) not in _DEPTHS:
        return loop
    if loop.kind not in (tir.ForKind.SERIAL, tir.ForKind.UNROLLED) or loop.step is not None:
        return loop
    whole, is_whole = _without_tail(loop)
    steps = _Steps(whole)
    for change in (steps.as_dot_product, steps.as_one_store):
        try:
            formed = _with_stores(whole, whole.body, change)
        except _Unfit:
            continue
        if is_whole is None:
            return formed
        return tir.IfThenElse(is_whole, formed, fresh_copy(loop.replace(kind=tir.ForKind.SERIAL)))
    return loop


def _without_tail(loop: tir.For) -> tuple[tir.For, tir.PrimExpr | None]:
    """`loop` without the tests that skip its last steps, and the condition that none is skipped."""
    inside, tests = defined_in(loop.body), dict[Any, tir.PrimExpr]()

    def is_tail(test: tir.PrimExpr) -> bool:
        if not isinstance(test, tir.LT) or not is_stable(test) or may_fail(test):
            return False
        is_outer = variables_in(test).isdisjoint(inside) and isinstance(test.b, tir.IntImm)
        return is_outer and _stride(test.a, loop.loop_var) == 1

    def visit(stmt: tir.Stmt) -> tir.Stmt:
        if not isinstance(stmt, tir.IfThenElse) or stmt.else_case is not None:
            return stmt
        parts, body = conjuncts(stmt.condition), stmt.then_case
        if not any(map(is_tail, parts)):
            return stmt
        tests.update({structural_key(each): each for each in parts if is_tail(each)})
        others = [each for each in parts if not is_tail(each)]
        return guarded(reduce(tir.And, others) if others else None, body)

    body = rewrite_statements(loop.body, visit)
    if not tests:
        return loop, None
    last = {loop.loop_var: loop.min + loop.extent - 1}
    return loop.replace(body=body), substitute(reduce(tir.And, tests.values()), last)


def _with_stores(loop: tir.For, stmt: tir.Stmt, change: Callable[[Any], tir.Stmt]) -> tir.Stmt:
    """`stmt`, with each store changed. All else in it must be the same in each step of `loop`."""
    match stmt:
        case tir.BufferStore():
            return change(stmt)
        case tir.SeqStmt():
            parts = []
        case tir.For(kind=tir.ForKind.UNROLLED, step=None):
            parts = [stmt.min, stmt.extent]
        case tir.IfThenElse():
            parts = [stmt.condition]
        case tir.Bind():
            parts = [stmt.value]
        case _:
            raise _Unfit
    if loop.loop_var in variables_in(parts) or not is_stable(parts) or may_fail(parts):
        raise _Unfit
    return map_statements(stmt, lambda inner: _with_stores(loop, inner, change))


class _Steps:
    """Does all the steps of a loop at once."""

    def __init__(self, loop: tir.For) -> None:
        self._var, self._depth = loop.loop_var, constant_extent(loop) or 0
        self._start = {loop.loop_var: loop.min}
        self._stores = [each for each in walk_statements(loop) if isinstance(each, tir.BufferStore)]
        self._written = {each.buffer.data for each in self._stores}
        self._loop = loop

    def _varies(self, node: Any) -> bool:
        return self._var in variables_in(node)

    def as_dot_product(self, store: tir.BufferStore) -> tir.Stmt:
        info = dtype_info(store.value.dtype)
        match store.value:
            case tir.Add(a=tir.BufferLoad() as total, b=tir.Mul() as term) if (
                info.is_vector
                and info.scalar in ("int32", "float32")
                and total.buffer is store.buffer
                and structural_equal(total.indices, store.indices)
            ):
                factors = [unwidened(term.a), unwidened(term.b)]
            case _:
                raise _Unfit
        infos = [dtype_info(each.dtype) for each in factors]
        is_narrow = all(x.bits * self._depth <= 32 and x.is_float == info.is_float for x in infos)
        if not is_narrow or self._varies([store.indices, store.predicate]) or may_fail(term):
            raise _Unfit
        if _reads(term, self._written) or not all(map(self._varies, factors)):
            raise _Unfit
        return store.replace(value=tir.dot_product(total, *map(self._spread, factors)))

    def as_one_store(self, store: tir.BufferStore) -> tir.Stmt:
        if len(self._stores) > 1 or _reads(store, self._written) or self._varies(store.predicate):
            raise _Unfit
        lanes, depth = dtype_info(store.value.dtype).lanes, self._depth
        indices, inner = self._side_by_side(store), find_all(self._loop.body, tir.For)
        if find_all(store.value, tir.Let) or not _are_disjoint(indices[0], inner):
            raise _Unfit
        values = [substitute(store.value, {self._var: self._loop.min + n}) for n in range(depth)]
        order = [step * lanes + lane for lane in range(lanes) for step in range(depth)]
        predicate = None if store.predicate is None else self._spread(store.predicate)
        return store.replace(value=tir.Shuffle(values, order), indices=indices, predicate=predicate)

    def _run(self, first: tir.PrimExpr, lanes: int) -> tir.Ramp:
        """The indices from `first` on, which must grow by one in each step."""
        if _stride(first, self._var) != 1:
            raise _Unfit
        return tir.Ramp(substitute(first, self._start), 1, lanes * self._depth)

    def _side_by_side(self, access: tir.BufferLoad | tir.BufferStore) -> list[tir.Ramp]:
        match access.indices:
            case (tir.Ramp(stride=tir.IntImm(value=self._depth)) as index,):
                return [self._run(index.base, index.lanes)]
        raise _Unfit

    def _spread(self, value: tir.PrimExpr) -> tir.PrimExpr:
        """`value` with the steps of each lane side by side."""
        info, depth = dtype_info(value.dtype), self._depth
        dtype = with_lanes(info.scalar, info.lanes * depth)
        if not self._varies(value):
            shared = value.value if isinstance(value, tir.Broadcast) else value
            if not dtype_info(shared.dtype).is_vector:
                return tir.Broadcast(shared, info.lanes * depth)
            return tir.Shuffle([value], [lane // depth for lane in range(info.lanes * depth)])
        match value:
            case tir.Broadcast() if 8 <= info.bits <= 32 // depth and info.kind != "bool":
                steps, word = self._spread(value.value), f"uint{info.bits * depth}"
                words = tir.Broadcast(tir.Call(word, "reinterpret", [steps]), info.lanes)
                return tir.Call(dtype, "reinterpret", [words])
            case tir.BufferLoad() if not dtype_info(value.buffer.dtype).is_vector:
                is_scalar = not info.is_vector and len(value.indices) == 1
                run = [self._run(value.indices[0], 1)] if is_scalar else self._side_by_side(value)
                mask = None if value.predicate is None else self._spread(value.predicate)
                return tir.BufferLoad(value.buffer, run, mask, span=value.span)
            case tir.Cast():
                return tir.Cast(dtype, self._spread(value.value))
            case tir.Add() | tir.Sub():
                return type(value)(self._spread(value.a), self._spread(value.b))
            case tir.Select():
                parts = value.condition, value.true_value, value.false_value
                return tir.Select(*map(self._spread, parts))
            case tir.Let() if not self._varies(value.value):
                return value.replace(body=self._spread(value.body))
            case tir.Call() if value.op in ELEMENTWISE_INTRINSICS:
                return value.replace(dtype=dtype, args=map(self._spread, value.args))
        raise _Unfit


def _with_int16_sums(stmt: tir.Stmt) -> tir.Stmt:
    if isinstance(stmt, tir.For) and (changed := _summed_in_int16(stmt)):
        return changed
    return map_statements(stmt, _with_int16_sums)


def _summed_in_int16(loop: tir.For) -> tir.Stmt | None:
    """A loop of dot products of small bytes into a tile, by way of a tile of sums of pairs."""
    match [each for each in walk_statements(loop) if isinstance(each, tir.BufferStore)]:
        case [
            tir.BufferStore(
                value=tir.Call(op="dot_product", args=(total, a, b)),
                indices=(tir.Ramp(stride=tir.IntImm(value=1)) as index,),
                buffer=tir.Buffer(dtype="int32", shape=(tir.IntImm() as size,)),
                predicate=None,
            ) as store
        ] if store.buffer.scope() == "local" and dtype_info(a.dtype).lanes == 4 * index.lanes:
            pass
        case _:
            return None
    if not structural_equal(total, store.buffer[index]) or _reads([a, b], {store.buffer.data}):
        return None
    loops, places = find_all(loop, tir.For), variables_in(index)
    steps = [each for each in loops if each.loop_var not in places]
    counts = [constant_extent(each) or 0 for each in steps]
    if loop.loop_var in places or not all(counts) or not _is_tile(loop, steps, index):
        return None
    room = ((1 << 15) - 1) // max(2 * greatest_product(a, b) * math.prod(counts[1:]), 1)
    run = max((n for n in range(1, min(room, counts[0]) + 1) if counts[0] % n == 0), default=0)
    if run * math.prod(counts[1:]) < 2:
        return None
    pairs = tir.decl_buffer([2 * size.value], "int16", "pairs", scope="local")
    place = tir.Ramp(index.base * 2, 1, 2 * index.lanes)

    def with_store(new: tir.Stmt) -> tir.Stmt:
        """The tile's own loops around `new`."""

        def visit(stmt: tir.Stmt) -> tir.Stmt:
            if isinstance(stmt, tir.For) and stmt.loop_var not in places:
                return visit(stmt.body)
            return new if stmt is store else map_statements(stmt, visit)

        return fresh_copy(visit(loop))

    piece = tir.Var(f"{loop.loop_var.name}_piece", loop.loop_var.dtype)
    update = tir.BufferStore(pairs, tir.dot_product(pairs[place], a, b), [place], span=store.span)
    start = loop.min + piece * run if run < counts[0] else loop.min
    body = [
        tir.AllocBuffer(pairs),
        with_store(update.replace(value=tir.const(0, update.value.dtype))),
        with_replaced(loop.replace(min=start, extent=run), store, update),
        with_store(
            store.replace(
                value=tir.dot_product(total, pairs[place], tir.const(1, update.value.dtype))
            )
        ),
    ]
    whole = tir.seq(body)
    return (
        tir.For(piece, 0, counts[0] // run, tir.ForKind.SERIAL, whole) if run < counts[0] else whole
    )


def _is_tile(nest: tir.For, steps: Sequence[tir.For], index: tir.Ramp) -> bool:
    """Whether each of `steps` updates the same vectors at `index`, once each."""
    counters = {each.loop_var for each in steps}
    others = [each for each in find_all(nest, tir.For) if each.loop_var not in counters]
    for stmt in walk_statements(nest):
        match stmt:
            case tir.For(kind=tir.ForKind.SERIAL | tir.ForKind.UNROLLED, step=None):
                control = [stmt.min, stmt.extent]
            case tir.IfThenElse(else_case=None):
                control = [stmt.condition]
            case tir.BufferStore():
                control = [index]
            case _:
                return False
        if not is_stable(control) or not variables_in(control).isdisjoint(counters):
            return False
    return _are_disjoint(index, others)


def _are_disjoint(index: tir.Ramp, loops: Sequence[tir.For]) -> bool:
    """Whether no two iterations of `loops` have an element at `index` in common."""
    known = [stride for each in loops if (stride := _stride(index.base, each.loop_var))]
    counts = [constant_extent(each) or 0 for each in loops]
    if len(known) < len(loops) or not all(counts):
        return False
    covered = index.lanes
    for stride, count in sorted(zip(known, counts, strict=True)):
        if stride < covered:
            return False
        covered += stride * (count - 1)
    return True


def _stride(index: tir.PrimExpr, var: tir.Var) -> int | None:
    """How much `index` grows with `var`, if that is a constant. Its other terms may read memory."""
    if isinstance(index, tir.Add) and var not in variables_in(index.a):
        return _stride(index.b, var)
    if isinstance(index, (tir.Add, tir.Sub)) and var not in variables_in(index.b):
        return _stride(index.a, var)
    stride = Analyzer().stride(index, var) if is_stable(index) else None
    return stride.value if isinstance(stride, tir.IntImm) else None


def _reads(root: Any, memory: set[tir.Var]) -> bool:
    return any(each.buffer.data in memory for each in find_all(root, tir.BufferLoad))
