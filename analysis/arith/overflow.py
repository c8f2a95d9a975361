"""Make a kernel safe for the analyzer, which reasons about exact integers while kernels wrap.

Sums and products mean the same either way, up to wrapping. The two differ where a value that
has wrapped is divided, compared, widened or used as a loop's bound. Each such operand is

- proved to fit its dtype, from the ranges of loops and the sizes of real buffers; or
- checked at the kernel's entry, if it only addresses memory and fits unless the sizes are huge; or
- marked by a cast to unsigned and back. That costs nothing, and the analyzer does not see through.

An index needs none of this for its outermost sums and products. If those overflow, the access
is out of bounds.
"""

from __future__ import annotations

import enum
from collections.abc import Generator, Hashable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from ...ir import Node, children, dtype_info, find_all, map_children, substitute, tir
from ...ir.dtype import integer_range
from .conversion import INDEX_DTYPES
from .fields import with_fields
from .magnitude import Bound, Magnitude, Number, Scale, Term, Volume, either

MAX_ELEMENTS = 1 << 48
"""No buffer has more elements: that is more than a process can address."""

_MAX_USUAL_ELEMENTS = 1 << 28
"""No check fails unless a buffer has more elements than this, or a loop more iterations."""

_MAX_TERMS = 32
_LONGEST_TERM = 12
_COUNTED = (tir.ForKind.VECTORIZED, tir.ForKind.UNROLLED)
_QUOTIENTS = (tir.FloorDiv, tir.Div)
_REMAINDERS = (tir.FloorMod, tir.Mod)


def mark_wrapping(func: tir.PrimFunc) -> tir.PrimFunc:
    """Mark the arithmetic of `func` that may wrap. The meaning does not change."""
    return func.with_body(_Marker(func, lowers=False).body())


def check_or_mark_wrapping(func: tir.PrimFunc) -> tir.PrimFunc:
    """Like `mark_wrapping`, and with assertions that the other arithmetic fits its dtype."""
    marker = _Marker(func, lowers=True)
    body = marker.body()
    checks = marker.checks()
    return func.with_body(tir.seq([*checks, body]) if checks else body)


def marked(value: tir.PrimExpr) -> tir.PrimExpr:
    """Wrap `value` in the casts that hide it from the analyzer."""
    return tir.Cast(value.dtype, tir.Cast(f"u{value.dtype}", value), span=value.span)


def is_marked(value: Node) -> bool:
    return (
        isinstance(value, tir.Cast)
        and isinstance(inner := value.value, tir.Cast)
        and (inner.dtype, inner.value.dtype) == (f"u{value.dtype}", value.dtype)
    )


class _Use(enum.IntEnum):
    """What an expression is computed for."""

    VALUE = enum.auto()
    CONDITION = enum.auto()
    ADDRESS = enum.auto()


class _Read(NamedTuple):
    """A marked expression, with bounds on its value if it has an index dtype."""

    expr: Any
    magnitude: Magnitude = Magnitude({}, {})
    may_wrap: bool = False
    """Whether it ends in a sum or a product, so that `magnitude` may lie outside the dtype."""
    has_loads: bool = False
    quotient: tuple[Magnitude, Magnitude] | None = None
    """The dividend and divisor of a quotient in it, which the analyzer may join with another."""


_Reading = Generator[tuple[tir.PrimExpr, _Use], _Read, _Read]
"""Yields the operands that it needs, so that deep expressions need no recursion."""


def _limit(dtype: str) -> int:
    """Return the usable limit of `dtype`. Passes add a little to dividends, so some is reserved."""
    return integer_range(dtype)[1] // 16 * 15


def _whole(dtype: str) -> Magnitude:
    return Magnitude.between(*integer_range(dtype))


def _is_small(bound: Bound) -> bool:
    return not bound or (
        len(bound) <= _MAX_TERMS
        and max(map(len, bound)) <= _LONGEST_TERM
        and max(bound.values()) < 1 << 80
    )


def _loops_run_in_full(body: tir.Stmt) -> set[tir.Stmt]:
    """Find the loops that always run their whole extent, for which a huge extent is unusual."""
    loops: set[tir.Stmt] = set()
    pending = [(body, True)]
    while pending:
        stmt, is_reached = pending.pop()
        if isinstance(stmt, (tir.Break, tir.Return)):
            return set()
        if is_reached and getattr(stmt, "step", None) is None:
            loops.add(stmt)
        is_reached = is_reached and not isinstance(stmt, (tir.IfThenElse, tir.While))
        pending += [(each, is_reached) for each in children(stmt) if isinstance(each, tir.Stmt)]
    return {stmt for stmt in loops if isinstance(stmt, (tir.For, tir.LaunchThread))}


class _Marker:
    def __init__(self, func: tir.PrimFunc, lowers: bool) -> None:
        self._relied_on: dict[Hashable, tuple[Bound, tir.PrimExpr]] = {}
        self._func = func
        self._lowers = lowers
        self._variables: dict[tir.Var, _Read] = {}
        self._reads: dict[tuple[int, _Use], tuple[_Read, tir.PrimExpr]] = {}
        self._buffers: dict[tir.Buffer, tir.Buffer] = {}
        self._limits: list[int] = []
        self._inputs: dict[int, tuple[tir.Var, int]] = {}
        """The symbols that are known at the entry, each as `max(variable * sign, 0)`."""
        self._real = Scale(MAX_ELEMENTS, self._limits)
        self._usual = Scale(_MAX_USUAL_ELEMENTS, self._limits)
        self._whole_loops = _loops_run_in_full(func.body)
        self._declare_inputs()

    def _declare_inputs(self) -> None:
        buffers = self._func.buffers
        sizes = {size for buffer in buffers for size in buffer.shape if isinstance(size, tir.Var)}
        layout = set(find_all(buffers, tir.Var))
        for var in find_all(self._func.params, tir.Var):
            if var.dtype in INDEX_DTYPES:
                below, above = self._unknown(var.dtype)
                ((negative,),), ((positive,),) = below, above
                self._inputs |= {negative: (var, -1), positive: (var, 1)}
                is_size = var in sizes or var.is_size_var
                self._variables[var] = _Read(var, Magnitude({} if is_size else below, above))
                if var in layout:
                    self._usual.add([Volume((negative,), 1), Volume((positive,), 1)])
        for buffer in buffers:
            factors = [size for size in buffer.shape if isinstance(size, (tir.Var, tir.IntImm))]
            self._real.add(self._volumes(factors))
            self._usual.add(self._volumes(factors) + self._volumes(buffer.shape, is_given=True))

    def _unknown(self, dtype: str) -> Magnitude:
        """New symbols for the negative and the positive part of a value."""
        least, greatest = integer_range(dtype)
        self._limits += -least, greatest
        return Magnitude({(len(self._limits) - 2,): 1}, {(len(self._limits) - 1,): 1})

    def _volumes(self, sizes: Sequence[tir.PrimExpr], is_given: bool = False) -> list[Volume]:
        """The terms of the product of `sizes` that grow with the kernel's inputs.

        If they are the shape of a tensor that `is_given`, also those that grow as inputs fall.
        """
        use = _Use.ADDRESS if is_given else _Use.VALUE
        if all(isinstance(size, tir.IntImm) for size in sizes):
            return []
        factors = [self._read(size, use).magnitude for size in sizes if size.dtype in INDEX_DTYPES]
        product = reduce(lambda a, b: self._capped(a.times(b)), factors, Magnitude.between(1, 1))
        terms = [Volume(*each) for each in product.above.items()]
        signs = {self._inputs.get(s, (None, 0))[1] for term, _ in terms for s in term}
        return terms if signs <= ({1, -1} if is_given else {1}) else []

    def body(self) -> tir.Stmt:
        return substitute(self._statement(self._func.body), self._buffers)

    # Statements

    def _statement(self, stmt: tir.Stmt) -> tir.Stmt:
        match stmt:
            case tir.For():
                return self._loop(stmt)
            case tir.LaunchThread():
                extent = self._extent(stmt)
                self._define(stmt.var, _Read(stmt.var, Magnitude({}, extent.magnitude.above)))
                return with_fields(stmt, extent=extent.expr, body=self._statement(stmt.body))
            case tir.Block():
                return self._block(stmt)
            case tir.Bind():
                value = self._read(stmt.value, _Use.ADDRESS)
                self._define(stmt.var, value)
                return with_fields(stmt, value=value.expr)
            case tir.BufferStore():
                indices = tuple(self._index(self._read(i, _Use.ADDRESS)) for i in stmt.indices)
                value, predicate = self._read(stmt.value, _Use.VALUE), self._test(stmt.predicate)
                return with_fields(stmt, value=value.expr, indices=indices, predicate=predicate)
            case tir.AllocBuffer(buffer=buffer) | tir.DeclBuffer(buffer=buffer):
                self._usual.add(self._volumes(buffer.shape))
                shape = tuple(self._index(self._read(s, _Use.ADDRESS)) for s in buffer.shape)
                if (changed := with_fields(buffer, shape=shape)) is not buffer:
                    self._buffers[buffer] = changed
                return stmt
            case _:
                use = _Use.CONDITION if isinstance(stmt, tir.IfThenElse) else _Use.VALUE
                return map_children(stmt, lambda part: self._part(part, use))

    def _part(self, part: Node, use: _Use) -> Node:
        if isinstance(part, tir.Stmt):
            return self._statement(part)
        return self._read(part, use).expr if isinstance(part, tir.PrimExpr) else part

    def _test(self, condition: tir.PrimExpr | None) -> tir.PrimExpr | None:
        return None if condition is None else self._read(condition, _Use.CONDITION).expr

    def _define(self, var: tir.Var, value: _Read) -> None:
        if var in self._variables:
            self._reads.clear()
        self._variables[var] = value._replace(expr=var, has_loads=False)

    def _extent(self, loop: tir.For | tir.LaunchThread, is_divided: bool = False) -> _Read:
        extent = loop.extent
        if loop in self._whole_loops:
            self._usual.add(self._volumes([extent]))
        read = self._read(extent, _Use.ADDRESS)
        is_divided = is_divided and not isinstance(extent, tir.IntImm)
        return self._exact(read, _Use.ADDRESS, is_divided)

    def _loop(self, loop: tir.For) -> tir.Stmt:
        var = loop.loop_var
        is_vector = self._lowers and loop.kind is tir.ForKind.VECTORIZED
        start = self._exact(self._read(loop.min, _Use.ADDRESS), _Use.ADDRESS)
        extent = self._extent(loop, is_divided=is_vector)
        below, above = start.magnitude.plus(extent.magnitude)
        values = Magnitude(start.magnitude.below if loop.counts_up else below, above)
        stop = _Read(tir.Add(start.expr, extent.expr), Magnitude(below, above), may_wrap=True)
        may_wrap = (
            not tir.is_const(loop.min, 0) and self._exact(stop, _Use.ADDRESS).expr is not stop.expr
        )
        self._define(var, _Read(var, self._unknown(var.dtype) if may_wrap else values))
        step = None if loop.step is None else self._read(loop.step, _Use.VALUE).expr
        body = self._statement(loop.body)
        loop = with_fields(loop, min=start.expr, extent=extent.expr, step=step, body=body)
        # These loops are bounded by their extent, which is meaningless once the stop has wrapped.
        is_counted = isinstance(loop.step, tir.IntImm) or (
            loop.step is None and loop.kind in _COUNTED
        )
        if may_wrap and self._lowers and is_counted:
            return tir.IfThenElse(start.expr < marked(stop.expr), loop, span=loop.span)
        return loop

    def _block(self, block: tir.Block) -> tir.Stmt:
        values = []
        for axis, given in zip(block.iter_vars, block.iter_values, strict=True):
            value = self._exact(self._read(given, _Use.ADDRESS), _Use.ADDRESS)
            values.append(value.expr)
            if axis.dom is not None and not isinstance(given, tir.Var):
                # The domain is the tighter bound once loops have been fused.
                start, extent = (self._read(e, _Use.VALUE) for e in (axis.dom.min, axis.dom.extent))
                span = Magnitude(
                    start.magnitude.below, start.magnitude.plus(extent.magnitude).above
                )
                if self._is_within(span, axis.var.dtype, self._usual):
                    value = value._replace(magnitude=span)
            self._define(axis.var, value)
        predicate, init = self._test(block.predicate), block.init and self._statement(block.init)
        body = self._statement(block.body)
        return with_fields(
            block, iter_values=tuple(values), predicate=predicate, init=init, body=body
        )

    # Proofs, checks and marks

    def _is_within(self, magnitude: Magnitude, dtype: str, scale: Scale) -> bool:
        below, above = map(scale.evaluate, magnitude)
        return below <= -integer_range(dtype)[0] and above <= _limit(dtype)

    def _fits(self, magnitude: Magnitude, expr: tir.PrimExpr, use: _Use) -> bool:
        """Whether `magnitude` lies within the dtype of `expr`, if need be by a check."""
        limits = -integer_range(expr.dtype)[0], _limit(expr.dtype)
        pairs = zip(magnitude, limits, strict=True)
        doubts = [bound for bound, limit in pairs if self._real.evaluate(bound) > limit]
        limit = min(limits)  # The check has one limit for both signs.
        for bound in doubts:
            is_known = all(symbol in self._inputs for term in bound for symbol in term)
            if use is _Use.VALUE or not is_known or self._usual.evaluate(bound) > limit:
                return False
        for bound in doubts:
            # Bounds with the same terms share one check.
            key = expr.dtype, frozenset(filter(None, bound))
            known, first = self._relied_on.get(key, ({}, expr))
            self._relied_on[key] = either(known, bound), first
        return True

    def checks(self) -> list[tir.Stmt]:
        """Assertions of what the body relies on. They compute in floats, which cannot wrap."""
        checks = []
        for bound, expr in self._relied_on.values():
            total = reduce(tir.add, (self._as_float(*each) for each in bound.items()))
            names = {f"`{self._inputs[s][0].name}`": None for term in bound for s in term}
            advice = "; declare the sizes as int64" if expr.dtype == "int32" else ""
            message = f"index arithmetic on {' and '.join(names)} overflows {expr.dtype}{advice}"
            fits, span = total <= float(_limit(expr.dtype)), expr.span or self._func.span
            checks.append(tir.AssertStmt(fits, message, "OverflowError", span=span))
        return checks

    def _as_float(self, term: Term, coefficient: Number) -> tir.PrimExpr:
        factors = [] if coefficient == 1 and term else [tir.const(float(coefficient), "float64")]
        for var, sign in map(self._inputs.__getitem__, term):
            value = tir.cast(var, "float64")
            factors.append(tir.maximum(value if sign > 0 else -value, 0))
        return reduce(tir.multiply, factors)

    def _exact(self, read: _Read, use: _Use, is_divided: bool = False) -> _Read:
        """Make `read` an operand whose exact value equals the one that the kernel computes."""
        expr = read.expr
        if expr.dtype not in INDEX_DTYPES or not (read.may_wrap or is_divided):
            return read
        # An expression with a load is rearranged only where the analyzer bounds an index.
        if (read.has_loads and use is not _Use.ADDRESS) or is_marked(expr):
            return read
        if self._fits(read.magnitude, expr, use):
            return read._replace(may_wrap=False)
        return _Read(marked(expr), _whole(expr.dtype), has_loads=read.has_loads)

    def _index(self, read: _Read) -> tir.PrimExpr:
        """An index is marked only if it overflows however small its variables are."""
        if not read.may_wrap or self._fits(read.magnitude, read.expr, _Use.ADDRESS):
            return read.expr
        least = max(sum(bound.values()) for bound in read.magnitude)
        return marked(read.expr) if least > _limit(read.expr.dtype) else read.expr

    def _capped(self, magnitude: Magnitude) -> Magnitude:
        """Fall back to a constant bound for a large magnitude, to limit the work per operation."""
        if _is_small(magnitude.above) and _is_small(magnitude.below):
            return magnitude
        below, above = (min(int(self._real.evaluate(bound)) + 1, 1 << 79) for bound in magnitude)
        return Magnitude.between(-below, above)

    # Expressions

    def _read(self, root: tir.PrimExpr, use: _Use) -> _Read:
        if (result := self._known(root, use)) is not None:
            return result
        expr = root
        pending: list[tuple[_Reading, tir.PrimExpr, _Use]] = []
        while True:
            if result is None:
                pending.append((self._reading(expr, use), expr, use))
            elif not pending:
                return result
            try:
                expr, use = pending[-1][0].send(result)  # pyright: ignore[reportArgumentType]
                result = self._known(expr, use)
            except StopIteration as finished:
                (_, expr, use), result = pending.pop(), finished.value
                # Keeping `expr` alive stops its `id` from being reused.
                self._reads[id(expr), use] = result, expr

    def _known(self, expr: tir.PrimExpr, use: _Use) -> _Read | None:
        match expr:
            case tir.Var() if expr.dtype in INDEX_DTYPES:
                if expr not in self._variables:
                    below, above = self._unknown(expr.dtype)
                    self._define(
                        expr, _Read(expr, Magnitude({} if expr.is_size_var else below, above))
                    )
                return self._variables[expr]
            case tir.IntImm():
                return _Read(expr, Magnitude.between(expr.value, expr.value))
            case tir.Var() | tir.FloatImm():
                return _Read(expr)
        return self._reads.get((id(expr), use), (None,))[0]

    def _reading(self, expr: tir.PrimExpr, use: _Use) -> _Reading:
        match expr:
            case tir.Add() if expr.dtype in INDEX_DTYPES and (operands := tir.as_ceildiv(expr)):
                a = yield operands[0], use
                b = yield operands[1], use
                return self._ceildiv(expr, a, b, use)
            case tir.BinaryOp() if expr.a.dtype in INDEX_DTYPES:
                a = yield expr.a, use
                b = yield expr.b, use
                return self._binary(expr, a, b, use)
            case tir.Cast() if expr.dtype in INDEX_DTYPES:
                return self._cast(expr, (yield expr.value, use), use)
            case tir.Select() | tir.Call(op="if_then_else"):
                test, first, second = _operands(expr)
                parts = [(yield test, use if use is _Use.ADDRESS else _Use.CONDITION)]
                parts += (yield first, use), (yield second, use)
                return _Read(
                    _rebuilt(expr, parts),
                    parts[1].magnitude.union(parts[2].magnitude),
                    parts[1].may_wrap or parts[2].may_wrap,
                    any(part.has_loads for part in parts),
                )
            case tir.Let():
                value = yield expr.value, use
                self._define(expr.var, value)
                body = yield expr.body, use
                let = with_fields(expr, value=value.expr, body=body.expr)
                return body._replace(expr=let, has_loads=value.has_loads or body.has_loads)
            case tir.BufferLoad():
                indices = []
                for index in expr.indices:
                    indices.append(self._index((yield index, _Use.ADDRESS)))
                mask = expr.predicate
                mask = None if mask is None else (yield mask, _Use.CONDITION).expr
                return self._opaque(with_fields(expr, indices=tuple(indices), predicate=mask), True)
        parts = []
        for part in _operands(expr):
            parts.append((yield part, use))
        return self._opaque(_rebuilt(expr, parts), any(part.has_loads for part in parts))

    def _opaque(self, expr: tir.PrimExpr, has_loads: bool) -> _Read:
        if expr.dtype not in INDEX_DTYPES:
            return _Read(expr, has_loads=has_loads)
        return _Read(expr, self._unknown(expr.dtype), has_loads=has_loads)

    def _cast(self, cast: tir.Cast, value: _Read, use: _Use) -> _Read:
        source = dtype_info(cast.value.dtype)
        if source.name in INDEX_DTYPES:
            value = (
                self._exact(value, use) if cast.dtype == "int64" else value._replace(may_wrap=True)
            )
            return value._replace(expr=with_fields(cast, value=value.expr))
        result = self._opaque(with_fields(cast, value=value.expr), value.has_loads)
        if is_marked(cast):
            return result._replace(magnitude=_whole(cast.dtype))
        is_narrow = source.kind in ("int", "uint", "bool") and source.bits < 32
        return result._replace(magnitude=_whole(source.name)) if is_narrow else result

    def _binary(self, expr: tir.BinaryOp, a: _Read, b: _Read, use: _Use) -> _Read:
        has_loads = a.has_loads or b.has_loads
        if isinstance(expr, (tir.Add, tir.Sub, tir.Mul)):
            other = b.magnitude.negated() if isinstance(expr, tir.Sub) else b.magnitude
            combine = a.magnitude.times if isinstance(expr, tir.Mul) else a.magnitude.plus
            magnitude, quotient = self._capped(combine(other)), a.quotient or b.quotient
            return _Read(
                with_fields(expr, a=a.expr, b=b.expr), magnitude, True, has_loads, quotient
            )
        b = self._exact(b, use)
        if isinstance(expr, _QUOTIENTS + _REMAINDERS):
            return self._division(expr, a, b, use)._replace(has_loads=has_loads)
        a = self._exact(a, use)
        below, above = a.magnitude.union(b.magnitude)
        if isinstance(expr, tir.Min):
            above = min(a.magnitude.above, b.magnitude.above, key=self._real.evaluate)
        elif isinstance(expr, tir.Max):
            below = min(a.magnitude.below, b.magnitude.below, key=self._real.evaluate)
        rebuilt = with_fields(expr, a=a.expr, b=b.expr)
        return _Read(rebuilt, Magnitude(below, above), a.may_wrap or b.may_wrap, has_loads)

    def _ceildiv(self, expr: tir.PrimExpr, a: _Read, b: _Read, use: _Use) -> _Read:
        """The analyzer reads it as `(a + b - 1) // b`, unless that sum may wrap."""
        a, b, has_loads = self._exact(a, use), self._exact(b, use), a.has_loads or b.has_loads
        a = self._safe_to_join(a, b, expr, use)
        dividend = a.magnitude.plus(b.magnitude)
        if not (has_loads or self._fits(dividend, expr, use)):
            floor = self._division(tir.FloorDiv(a.expr, b.expr, span=expr.span), a, b, use)
            remainder = marked(tir.FloorMod(a.expr, b.expr, span=expr.span))
            rounded_up = floor.expr + tir.cast(remainder != 0, expr.dtype)
            return _Read(rounded_up, floor.magnitude.plus(Magnitude.between(0, 1)), floor.may_wrap)
        operands: Any = tir.as_ceildiv(expr)
        if a.expr is not operands[0] or b.expr is not operands[1]:
            expr = tir.ceildiv(a.expr, b.expr)
        quotient = self._quotient(expr, a._replace(magnitude=dividend), b)
        return quotient._replace(has_loads=has_loads)

    def _division(self, expr: tir.BinaryOp, a: _Read, b: _Read, use: _Use) -> _Read:
        is_whole = isinstance(a.expr, (tir.Var, tir.IntImm, tir.BufferLoad))
        a = self._exact(a, use, is_divided=not is_whole)
        if isinstance(expr, _QUOTIENTS):
            a = self._safe_to_join(a, b, expr, use)
            return self._quotient(with_fields(expr, a=a.expr, b=b.expr), a, b)
        is_floored = isinstance(expr, tir.FloorMod) or not a.magnitude.below
        is_natural = is_floored and not b.magnitude.below
        magnitude = b.magnitude if is_natural else b.magnitude.union(b.magnitude.negated())
        return _Read(with_fields(expr, a=a.expr, b=b.expr), magnitude)

    def _quotient(self, expr: tir.PrimExpr, a: _Read, b: _Read) -> _Read:
        if b.magnitude.below:
            # The least integer wraps when it is divided by minus one.
            return _Read(expr, a.magnitude.union(a.magnitude.negated()), may_wrap=True)
        divisor = b.expr.value if isinstance(b.expr, tir.IntImm) else 1
        return _Read(expr, a.magnitude.divided(divisor or 1), quotient=self._joined(a, b))

    def _safe_to_join(self, a: _Read, b: _Read, expr: tir.PrimExpr, use: _Use) -> _Read:
        """The dividend `a`, marked if joining a quotient in it with `a // b` could overflow."""
        joined = self._joined(a, b) if a.quotient and not a.has_loads else ()
        if all(self._fits(each, expr, use) for each in joined):
            return a
        return _Read(marked(a.expr), _whole(expr.dtype))

    def _joined(self, a: _Read, b: _Read) -> tuple[Magnitude, Magnitude]:
        """The dividend and the divisor of `a // b`, once it is a single division.

        The analyzer turns `(x // c + k) // b` into `(x + k * c) // (c * b)` for a constant `k`.
        If `b` is a constant too, it has first reduced `k` to less than `b`.
        """
        if a.quotient is None:
            return a.magnitude, b.magnitude
        dividend, divisor = a.quotient
        offset = b.magnitude
        if not isinstance(b.expr, tir.IntImm):
            k = int(max(bound.get((), 0) for bound in a.magnitude)) + 1
            offset = Magnitude.between(-k, k)
        dividend = dividend.plus(divisor.times(offset))
        return self._capped(dividend), self._capped(divisor.times(b.magnitude))


def _operands(expr: tir.PrimExpr) -> list[tir.PrimExpr]:
    return [part for part in children(expr) if isinstance(part, tir.PrimExpr)]


def _rebuilt(expr: tir.PrimExpr, parts: list[_Read]) -> tir.PrimExpr:
    """`expr` with `parts` as its operands."""
    if all(new.expr is old for new, old in zip(parts, _operands(expr), strict=True)):
        return expr
    new = iter(parts)
    return map_children(expr, lambda old: next(new).expr if isinstance(old, tir.PrimExpr) else old)
