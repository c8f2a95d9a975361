"""Turn `vectorized` loops into operations on vectors, with masks where lanes branch."""

from __future__ import annotations

from functools import reduce
from itertools import chain
from typing import Any, NamedTuple

from ...analysis.arith import conjuncts
from ...ir import dtype_info, tir
from ...ir.dtype import with_lanes
from ...ir.tir.intrinsics import ELEMENTWISE_INTRINSICS
from ..manager import Pass, pass_factory, prim_func_pass
from .buffer_layout import is_flat
from .normalize_vector_loops import MAX_LANES
from .rewriting import (
    constant_extent,
    fold_expression,
    guarded,
    is_integer_division,
    is_stable,
    may_fail,
    rewrite_statements,
    short_circuits,
)


@pass_factory
def VectorizeLoop(enable_vectorize: bool = True) -> Pass:
    """Replace each `vectorized` loop with vector code, or else make it a serial loop.

    A loop becomes serial if it calls a function, asserts, jumps, or stores twice to one element.

    Args:
        enable_vectorize: With False, all such loops become serial.

    Examples:
        >>> grep(loop.VectorizeLoop()(loop.Simplify()(Kernel)), "] = ")
        B[i, T.Ramp(0, 1, 8)] = A[i, T.Ramp(0, 1, 8)]
    """

    def vectorize(func: tir.PrimFunc, mod: Any, ctx: Any) -> tir.PrimFunc:
        enabled = enable_vectorize and not ctx.config.get("tir.disable_vectorize")
        return func.with_body(rewrite_statements(func.body, lambda stmt: _visit(stmt, enabled)))

    return prim_func_pass(vectorize, name="tir.VectorizeLoop")


class _NotVectorizable(Exception):
    """The loop holds something that cannot be vectorised."""


def _visit(loop: tir.Stmt, enabled: bool) -> tir.Stmt:
    if not isinstance(loop, tir.For) or loop.kind is not tir.ForKind.VECTORIZED:
        return loop
    loop = _without_idle_lanes(loop)
    lanes = constant_extent(loop) or 0
    try:
        if not enabled or not 2 <= lanes <= MAX_LANES or not is_stable(loop.min):
            raise _NotVectorizable
        return _Vectorizer(loop, lanes).statement(loop.body, _ALL_LANES)
    except _NotVectorizable:
        return loop.replace(kind=tir.ForKind.SERIAL)


def _without_idle_lanes(loop: tir.For) -> tir.For:
    """Shorten a loop whose last lanes never store, since a masked store can be far slower."""
    match loop.body:
        case tir.IfThenElse(then_case=tir.BufferStore() as store, else_case=None) as branch if (
            store.buffer.scope() != "local" and tir.is_const(loop.min, 0)
        ):
            tests = conjuncts(branch.condition)
        case _:
            return loop
    for test in tests if is_stable(tests) and not may_fail(tests) else ():
        if isinstance(test, tir.LT) and test.a is loop.loop_var and isinstance(test.b, tir.IntImm):
            others = tir.logical_and(*[each for each in tests if each is not test])
            if 0 < test.b.value < (constant_extent(loop) or 0):
                return loop.replace(extent=test.b, body=guarded(others, store))
    return loop


class _Mask(NamedTuple):
    """The active lanes. None means all of them."""

    lanes: tir.PrimExpr | None
    has_first: bool
    """Whether lane 0 is active, so that lane-invariant values can be computed once."""

    def narrowed(self, condition: tir.PrimExpr, has_first: bool = False) -> _Mask:
        lanes = condition if self.lanes is None else tir.And(self.lanes, condition)
        return _Mask(lanes, self.has_first and has_first)


_ALL_LANES = _Mask(None, True)


def _is_vector(expr: tir.PrimExpr) -> bool:
    return dtype_info(expr.dtype).is_vector


def _independent_tests(condition: tir.PrimExpr) -> list[list[tir.PrimExpr]]:
    """The conjuncts of `condition`, in groups that can each be evaluated at once."""
    first, *others = conjuncts(condition)
    groups = [[first]]
    for test in others:
        if short_circuits(tir.And(reduce(tir.And, groups[-1]), test)):
            groups.append([])
        groups[-1].append(test)
    return groups


def _first_lane(condition: tir.PrimExpr) -> tir.PrimExpr | None:
    """Return the value of `condition` in lane 0, if no other lane can be active without it."""
    match condition:
        case (
            tir.LT(a=tir.Ramp() as ramp, b=tir.Broadcast() as limit)
            | tir.LE(a=tir.Ramp() as ramp, b=tir.Broadcast() as limit)
        ):
            rises = isinstance(ramp.stride, tir.IntImm) and ramp.stride.value > 0
            if rises and ramp.base.dtype in ("int32", "int64") and is_stable(condition):
                return condition.replace(a=ramp.base, b=limit.value)
    return None


class _Vectorizer:
    """Vectorises a loop's body. Lane-invariant expressions stay scalar until they meet a vector."""

    def __init__(self, loop: tir.For, lanes: int) -> None:
        self._lanes = lanes
        self._values: dict[tir.Var, tir.PrimExpr] = {loop.loop_var: tir.Ramp(loop.min, 1, lanes)}
        self._per_lane: dict[tir.Buffer, tir.Buffer] = {}

    def _wide(self, expr: tir.PrimExpr) -> tir.PrimExpr:
        return expr if _is_vector(expr) else tir.Broadcast(expr, self._lanes)

    def _uniform(self, expr: tir.PrimExpr, mask: _Mask) -> tir.PrimExpr:
        if _is_vector(result := self._expression(expr, mask)):
            raise _NotVectorizable
        return result

    def statement(self, stmt: tir.Stmt, mask: _Mask) -> tir.Stmt:
        match stmt:
            case tir.SeqStmt():
                return tir.seq([self.statement(part, mask) for part in stmt.seq])
            case tir.BufferStore(predicate=None):
                operands = [self._expression(index, mask) for index in stmt.indices]
                buffer, indices = self._element(stmt.buffer, operands)
                if not indices or not _is_vector(indices[-1]):
                    raise _NotVectorizable
                value = self._wide(self._expression(stmt.value, mask))
                return tir.BufferStore(buffer, value, indices, mask.lanes, span=stmt.span)
            case tir.IfThenElse():
                return self._branch(stmt, mask)
            case tir.For(kind=tir.ForKind.SERIAL | tir.ForKind.UNROLLED, step=None):
                start, extent = self._uniform(stmt.min, mask), self._uniform(stmt.extent, mask)
                return stmt.replace(min=start, extent=extent, body=self.statement(stmt.body, mask))
            case tir.Bind():
                var, value = self._bind(stmt.var, self._expression(stmt.value, mask))
                return tir.Bind(var, value, span=stmt.span)
            case tir.AllocBuffer(buffer=buffer) if is_flat(buffer):
                size = self._uniform(buffer.shape[0], mask) * self._lanes
                self._per_lane[buffer] = buffer.replace(shape=[size])
                return stmt.replace(buffer=self._per_lane[buffer])
            case tir.AssertStmt() if mask.has_first:
                return stmt.replace(condition=self._uniform(stmt.condition, mask))
            case tir.Evaluate(value=tir.IntImm()):
                return stmt
            case _:
                raise _NotVectorizable

    def _bind(self, var: tir.Var, value: tir.PrimExpr) -> tuple[tir.Var, tir.PrimExpr]:
        if isinstance(value, tir.Ramp) and isinstance(value.stride, tir.IntImm):
            self._values[var] = value.replace(base=var)
            return var, value.base
        if _is_vector(value):
            self._values[var] = wide = var.replace(dtype=value.dtype, is_size_var=False)
            return wide, value
        return var, value

    def _branch(self, branch: tir.IfThenElse, mask: _Mask) -> tir.Stmt:
        first, *others = _independent_tests(branch.condition)
        if others and branch.else_case is None:
            rest = guarded(tir.logical_and(*chain(*others)), branch.then_case)
            return self._branch(
                branch.replace(condition=tir.logical_and(*first), then_case=rest), mask
            )
        tests = [self._expression(test, mask) for test in ([branch.condition] if others else first)]
        varying = [test for test in tests if _is_vector(test)]
        shared = [test for test in tests if not _is_vector(test)]
        if not varying:
            other = None if branch.else_case is None else self.statement(branch.else_case, mask)
            taken = self.statement(branch.then_case, mask)
            return branch.replace(
                condition=tir.logical_and(*tests), then_case=taken, else_case=other
            )
        firsts = [_first_lane(test) for test in varying]
        is_prefix = branch.else_case is None and all(first is not None for first in firsts)
        if branch.else_case is not None:
            varying, shared = [self._wide(test) for test in tests], []
        chosen = tir.Var("mask", varying[0].dtype)
        parts = [
            tir.Bind(chosen, reduce(tir.And, varying), span=branch.span),
            self.statement(branch.then_case, mask.narrowed(chosen, is_prefix)),
        ]
        if branch.else_case is not None:
            parts.append(self.statement(branch.else_case, mask.narrowed(tir.Not(chosen))))
        return guarded(tir.logical_and(*shared, *(firsts if is_prefix else ())), tir.seq(parts))

    def _element(
        self, buffer: tir.Buffer, indices: list[tir.PrimExpr]
    ) -> tuple[tir.Buffer, list[tir.PrimExpr]]:
        if dtype_info(buffer.dtype).is_vector or any(map(_is_vector, indices[:-1])):
            raise _NotVectorizable
        if buffer not in self._per_lane:
            return buffer, indices
        dtype = dtype_info(indices[0].dtype).scalar
        first = self._binary(tir.Mul, indices[0], tir.const(self._lanes, dtype))
        lane = tir.Ramp(tir.const(0, dtype), 1, self._lanes)
        return self._per_lane[buffer], [self._binary(tir.Add, first, lane)]

    def _expression(self, root: tir.PrimExpr, mask: _Mask) -> tir.PrimExpr:
        return fold_expression(root, lambda expr, operands: self._combine(expr, operands, mask))

    def _combine(self, expr: tir.PrimExpr, operands: list[tir.PrimExpr], mask: _Mask) -> Any:
        if _is_vector(expr) or expr.dtype in ("handle", "void"):
            raise _NotVectorizable
        varies = any(map(_is_vector, operands))
        dtype = with_lanes(expr.dtype, self._lanes) if varies else expr.dtype
        same_width = [self._wide(each) for each in operands] if varies else operands
        match expr:
            case tir.Var():
                return self._values.get(expr, expr)
            case tir.IntImm() | tir.FloatImm():
                return expr
            case tir.BufferLoad(predicate=None):
                return self._load(expr, operands, mask)
            case tir.Logical() if len(operands) == 1:
                return self._choice(tir.as_choice(expr), operands[0], mask)
            case tir.BinaryOp():
                a, b = operands
                if is_integer_division(expr):
                    b = self._safe_divisor(b, mask)
                result = self._binary(type(expr), a, b)
                return result if expr.span is None else result.replace(span=expr.span)
            case tir.Cast(dtype="int64", value=tir.PrimExpr(dtype="int32")) if isinstance(
                ramp := operands[0], tir.Ramp
            ) and is_stable(ramp):
                return tir.Ramp(tir.cast(ramp.base, "int64"), ramp.stride, self._lanes)
            case tir.Cast():
                return expr.replace(dtype=dtype, value=operands[0])
            case tir.Not():
                return expr.replace(a=operands[0])
            case tir.Select():
                return tir.Select(*same_width, span=expr.span)
            case tir.Let():
                var, value = self._bind(expr.var, operands[0])
                return tir.Let(var, value, self._expression(expr.body, mask), span=expr.span)
            case tir.Call(op="if_then_else"):
                return self._choice(expr, operands[0], mask)
            case tir.Call() if expr.op in ELEMENTWISE_INTRINSICS or expr.op == "reinterpret":
                return expr.replace(dtype=dtype, args=same_width)
            case _:
                raise _NotVectorizable

    def _load(
        self, load: tir.BufferLoad, operands: list[tir.PrimExpr], mask: _Mask
    ) -> tir.PrimExpr:
        buffer, indices = self._element(load.buffer, operands)
        if not indices or (mask.has_first and not _is_vector(indices[-1])):
            return load.replace(indices=indices)
        return tir.BufferLoad(
            buffer, [*indices[:-1], self._wide(indices[-1])], mask.lanes, span=load.span
        )

    def _safe_divisor(self, divisor: tir.PrimExpr, mask: _Mask) -> tir.PrimExpr:
        """Put ones in the inactive lanes of `divisor`."""
        harmless = isinstance(divisor, tir.IntImm) and divisor.value != 0
        if mask.lanes is None or harmless or (mask.has_first and not _is_vector(divisor)):
            return divisor
        divisor = self._wide(divisor)
        return tir.Select(mask.lanes, divisor, tir.const(1, divisor.dtype))

    def _choice(self, call: tir.Call, condition: tir.PrimExpr, mask: _Mask) -> tir.PrimExpr:
        if _is_vector(condition):
            chosen = tir.Var("mask", condition.dtype)
            masks = [mask.narrowed(chosen), mask.narrowed(tir.Not(chosen))]
            taken, other = map(self._wide, map(self._expression, call.args[1:], masks))
            return tir.Let(chosen, condition, tir.Select(chosen, taken, other), span=call.span)
        values = [self._expression(value, mask) for value in call.args[1:]]
        if any(map(_is_vector, values)):
            values = [self._wide(value) for value in values]
        return call.replace(dtype=values[0].dtype, args=[condition, *values])

    def _binary(self, kind: type[tir.BinaryOp], a: tir.PrimExpr, b: tir.PrimExpr) -> tir.PrimExpr:
        if not _is_vector(a) and not _is_vector(b):
            return kind(a, b)
        ramp = self._ramp_arithmetic(kind, a, b) if kind in (tir.Add, tir.Sub, tir.Mul) else None
        return kind(self._wide(a), self._wide(b)) if ramp is None else ramp

    def _ramp_arithmetic(self, kind: type, a: tir.PrimExpr, b: tir.PrimExpr) -> tir.Ramp | None:
        """The result as a ramp, if it is one."""
        if any(_is_vector(each) and not isinstance(each, tir.Ramp) for each in (a, b)):
            return None
        (base, stride), (other, other_stride) = (
            (each.base, each.stride) if isinstance(each, tir.Ramp) else (each, None)
            for each in (a, b)
        )
        if kind is not tir.Mul:
            combine = tir.add if kind is tir.Add else tir.subtract
            steps = [0 if each is None else each for each in (stride, other_stride)]
            return tir.Ramp(combine(base, other), combine(*steps), self._lanes)
        if stride is not None and other_stride is not None:
            return None
        step = base * other_stride if stride is None else stride * other
        return tir.Ramp(base * other, step, self._lanes)
