"""Write an expression in the shortest of several equal forms, from its leaves up.

The forms are Weft's normal form, and what factoring, distributing and recognising remainders give.
The shortest has the fewest variables in it, and then the fewest nodes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations, product
from typing import Any

from ..analysis import arith
from ..analysis.arith.analyzer import FOLDING
from ..analysis.arith.conversion import INDEX_DTYPES
from ..ir import IRError, children, dtype_info, map_children, structural_equal, substitute, tir
from .arith_comparisons import mirrored, solved
from .arith_identities import OPPOSITE, REMAINDERS, preferred_condition, preferred_integer
from .arith_sums import Sum

_EXTREMA = (tir.Min, tir.Max)
_TRUNCATING: dict[type, Any] = {tir.FloorDiv: tir.Div, tir.FloorMod: tir.Mod}
_MAX_NODES = 60
"""Larger expressions get only the normal form, since the search grows faster than they do."""


def _nodes(expr: Any) -> list[Any]:
    """The nodes of `expr`, or enough of them to show that it is too large to search."""
    found = [expr]
    for each in found:
        if len(found) > 2 * _MAX_NODES:
            break
        found += () if isinstance(each, (tir.Var, tir.Buffer)) else children(each)
    return found


def _cost(expr: tir.PrimExpr) -> tuple[int, int]:
    nodes = _nodes(expr)
    variables = sum(isinstance(each, tir.Var) for each in nodes)
    return variables if len(nodes) <= 2 * _MAX_NODES else len(nodes), len(nodes)


class Shortener:
    """Shortens expressions with what `analyzer` knows."""

    def __init__(self, analyzer: arith.Analyzer) -> None:
        self._analyzer = analyzer

    def shorten(self, expr: Any) -> Any:
        """An expression of the same value."""
        if isinstance(expr, (tir.Buffer, tir.IntImm)):
            return expr
        if isinstance(expr, tir.Var) or len(_nodes(expr)) > _MAX_NODES:
            return self._analyzer.simplify(expr)
        if isinstance(expr, tir.Call) and expr.op == "if_then_else":
            return self._choice(expr)
        if isinstance(expr, tir.Let) and isinstance(expr.value, (tir.IntImm, tir.Var)):
            return self.shorten(substitute(expr.body, {expr.var: expr.value}))
        expr = map_children(expr, self.shorten)
        if isinstance(expr, tir.BinaryOp) and dtype_info(expr.dtype).lanes > 1:
            return self._lane_by_lane(expr)
        # A form whose constants do not fit in the dtype cannot be written.
        with suppress(IRError):
            if expr.dtype == "bool":
                return self._preferring(preferred_condition, self._condition(expr))
            if self._is_exact(expr):
                return self._preferring(preferred_integer, self._integer(expr))
        return self._analyzer.simplify(expr) if isinstance(expr, (tir.Select, tir.Cast)) else expr

    def _preferring(self, identity: Any, expr: tir.PrimExpr) -> tir.PrimExpr:
        """`expr`, or the form that `identity` gives for it, with shortened operands."""
        is_exact = self._analyzer.is_index_arithmetic(expr)
        form = identity(expr, self._analyzer.can_prove) if is_exact else None
        return expr if form is None else map_children(form, self.shorten)

    def _is_exact(self, expr: tir.PrimExpr) -> bool:
        return expr.dtype in INDEX_DTYPES and self._analyzer.is_index_arithmetic(expr)

    def _choice(self, call: tir.Call) -> tir.PrimExpr:
        condition, values = self.shorten(call.args[0]), []
        for holds, value in zip((condition, tir.Not(condition)), call.args[1:], strict=True):
            with self._analyzer.constraint_scope(holds):
                values.append(self.shorten(value))
        match values:
            case [tir.Call(op="if_then_else", args=(inner, value, otherwise)), other]:
                if structural_equal(otherwise, other) and self._analyzer.is_index_arithmetic(inner):
                    return tir.if_then_else(tir.And(condition, inner), value, other)
        return tir.if_then_else(condition, *values)

    def _integer(self, expr: tir.PrimExpr) -> tir.PrimExpr:
        normal = self._analyzer.simplify(expr)
        if not any(type(each) in _TRUNCATING for each in _nodes(expr)):
            normal = self._truncating(normal)
        # Of equally short forms the first is taken.
        collected = [Sum.read(expr).write()] if isinstance(expr, (tir.Add, tir.Sub)) else []
        forms = [*collected, *self._other_forms(expr), normal, Sum.read(expr).write(), expr]
        best = min(forms, key=_cost)
        return self.shorten(best) if _cost(best) < _cost(expr) else best

    def _truncating(self, expr: Any) -> Any:
        """`expr` with truncating divisions again, which the normal form makes flooring ones."""
        if not isinstance(expr, tir.BinaryOp):
            return expr
        is_same = type(expr) in _TRUNCATING and self._analyzer.can_prove(
            tir.And(expr.a >= 0, expr.b >= 0)
        )
        kind = _TRUNCATING[type(expr)] if is_same else type(expr)
        return kind(self._truncating(expr.a), self._truncating(expr.b))

    def _other_forms(self, expr: tir.PrimExpr) -> Iterator[tir.PrimExpr]:
        match expr:
            case tir.Add() | tir.Sub():
                total = Sum.read(expr)
                yield from _factored(total)
                yield from _with_remainders(total)
                yield from self._distributed(total)
            case tir.Mul(a=tir.Sub(), b=tir.IntImm(value=scale)) if scale < 0:
                yield Sum.of([(expr.a, -1)], 0, expr.dtype).write() * -scale
            case tir.Min() | tir.Max():
                yield from _shared_outside(expr)
            case tir.Div(b=tir.IntImm(value=divisor)) | tir.Mod(b=tir.IntImm(value=divisor)):
                total = Sum.read(expr.a)
                if divisor and math.gcd(total.content, total.offset) % divisor == 0:
                    quotient = total.divided(divisor).write()
                    yield quotient if isinstance(expr, tir.Div) else tir.const(0, expr.dtype)
            case tir.Select() if structural_equal(expr.true_value, expr.false_value):
                yield expr.true_value
        match expr:
            case tir.FloorDiv(a=tir.Min() | tir.Max() as x, b=tir.IntImm(value=c)) if c > 0:
                yield type(x)(self.shorten(x.a // c), self.shorten(x.b // c))
            case tir.Div(a=tir.Div(a=x, b=tir.IntImm(value=c)), b=tir.IntImm(value=d)):
                yield tir.truncdiv(x, c * d)
            case tir.BinaryOp(a=tir.Select() as x, b=tir.Select() as y):
                if structural_equal(x.condition, y.condition):
                    pairs = (x.true_value, y.true_value), (x.false_value, y.false_value)
                    yield tir.Select(x.condition, *(FOLDING[type(expr)](*each) for each in pairs))
            case (
                tir.Add(a=tir.Min() | tir.Max() as x, b=y)
                | tir.Mul(a=tir.Min() | tir.Max() as x, b=y)
            ):
                if structural_equal(OPPOSITE[type(x)](x.a, x.b), y):
                    yield type(expr)(x.a, x.b)

    def _distributed(self, total: Sum) -> Iterator[tir.PrimExpr]:
        """The sum with its other terms moved into both branches of an extremum or a choice."""
        for term, scale in total.terms:
            rest = total.without(term)

            def added(branch: tir.PrimExpr, rest: Sum = rest, scale: int = scale) -> tir.PrimExpr:
                return Sum.of([(branch, scale), *rest.terms], rest.offset, rest.dtype).write()

            if isinstance(term, _EXTREMA):
                kind = type(term) if scale > 0 else OPPOSITE[type(term)]
                yield kind(added(term.a), added(term.b))
            elif isinstance(term, tir.Select):
                yield tir.Select(term.condition, added(term.true_value), added(term.false_value))

    def _condition(self, expr: tir.PrimExpr) -> tir.PrimExpr:
        normal = self._analyzer.simplify(expr)
        if isinstance(normal, tir.IntImm):
            return normal
        match expr:
            case tir.Comparison() if self._is_exact(expr.a) and self._is_exact(expr.b):
                return solved(mirrored(expr), self.shorten, self._analyzer.can_prove)
            case tir.Comparison():
                return expr if tir.has_effects(expr) else mirrored(expr)
            case tir.Not(a=tir.Logical() as both):
                return self.shorten(OPPOSITE[type(both)](tir.Not(both.a), tir.Not(both.b)))
            case tir.Not() if not isinstance(normal, tir.Not):
                return self.shorten(normal)
            case tir.Logical(b=tir.Logical() as last) if type(last) is type(expr):
                return self.shorten(type(expr)(type(expr)(expr.a, last.a), last.b))
            case tir.Logical() if self._analyzer.is_index_arithmetic(expr):
                if structural_equal(self.shorten(tir.Not(expr.a)), expr.b):
                    return tir.convert(isinstance(expr, tir.Or))
        return normal if _cost(normal) < _cost(expr) else expr

    def _lane_by_lane(self, expr: tir.BinaryOp) -> tir.PrimExpr:
        """An operation on ramps and broadcasts as one of them, if its lanes are evenly spaced."""
        a, b, combine = expr.a, expr.b, FOLDING.get(type(expr), type(expr))
        if isinstance(a, tir.Broadcast) and isinstance(b, tir.Broadcast):
            return a.replace(value=self.shorten(combine(a.value, b.value)))
        ramp = next((each for each in (a, b) if isinstance(each, tir.Ramp)), None)
        if ramp is None or not all(isinstance(each, (tir.Ramp, tir.Broadcast)) for each in (a, b)):
            return expr
        (x, step), (y, other_step) = _start_and_step(a), _start_and_step(b)
        start = combine(x, y)
        if isinstance(expr, (tir.Add, tir.Sub)):
            step = combine(step, other_step)
        elif isinstance(expr, tir.Mul) and type(a) is not type(b):
            step = step * y + other_step * x
        elif ramp.scalable or not self._is_exact(start):
            return expr
        else:
            lanes = [combine(x + step * n, y + other_step * n) for n in range(ramp.lanes)]
            step = self._analyzer.simplify(lanes[1] - start)
            is_even = isinstance(step, tir.IntImm) and all(
                self._analyzer.can_prove_equal(lane, start + step * n)
                for n, lane in enumerate(lanes)
            )
            if not is_even:
                return expr
        start, step = self.shorten(start), self.shorten(step)
        if tir.is_const(step, 0):
            return tir.Broadcast(start, ramp.lanes, ramp.scalable)
        return ramp.replace(base=start, stride=step)


def _start_and_step(vector: Any) -> tuple[tir.PrimExpr, tir.PrimExpr]:
    if isinstance(vector, tir.Ramp):
        return vector.base, vector.stride
    return vector.value, tir.const(0, vector.value.dtype)


def _as_products(term: tir.PrimExpr) -> list[tuple[tir.PrimExpr, Any]]:
    """The ways to read `term` as a factor times the rest."""
    return [(term, 1), *([(term.a, term.b), (term.b, term.a)] if isinstance(term, tir.Mul) else ())]


def _factored(total: Sum) -> Iterator[tir.PrimExpr]:
    """The sum with a constant taken out of all its terms, or a factor out of two."""
    content = math.gcd(total.content, total.offset)
    if content > 1:
        yield total.divided(content).write() * content
    for (first, a), (second, b) in combinations(total.terms, 2):
        for (factor, x), (other, y) in product(_as_products(first), _as_products(second)):
            if structural_equal(factor, other):
                rests = [(tir.cast(x, total.dtype), a), (tir.cast(y, total.dtype), b)]
                joined = Sum.of(rests, 0, total.dtype).write() * factor
                yield joined + total.without(first, second).write()


def _with_remainders(total: Sum) -> Iterator[tir.PrimExpr]:
    """The sum with a multiple of `x // c * c` written as one of `x - x % c`."""
    for term, coefficient in total.terms:
        match term:
            case tir.BinaryOp(a=x, b=tir.IntImm(value=c)) if type(term) in REMAINDERS:
                if c and coefficient % c == 0:
                    rest, times = total.without(term), coefficient // c
                    terms = [(REMAINDERS[type(term)](x, term.b), -times), (x, times), *rest.terms]
                    yield Sum.of(terms, rest.offset, rest.dtype).write()


def _shared_outside(extremum: tir.BinaryOp) -> Iterator[tir.PrimExpr]:
    """The extremum with what both its operands have moved outside it."""
    kind, dtype, a, b = type(extremum), extremum.dtype, extremum.a, extremum.b
    first, second = Sum.read(a), Sum.read(b)
    for (x, scale), (y, other_scale) in product(first.terms, second.terms):
        if scale == other_scale and structural_equal(x, y):
            yield _scaled(kind, first.without(x), second.without(y), Sum(((x, scale),), 0, dtype))
    yield _scaled(kind, first, second, Sum((), 0, dtype))
    if first.offset == second.offset != 0:
        bare = first._replace(offset=0), second._replace(offset=0)
        yield _scaled(kind, *bare, Sum((), first.offset, dtype))
    match a, b:
        case (tir.BinaryOp() as x, tir.BinaryOp() as y) if type(x) is type(y) in REMAINDERS:
            if isinstance(x.b, tir.IntImm) and x.b.value > 0 and structural_equal(x.b, y.b):
                yield type(x)(kind(x.a, y.a), x.b)
        case (tir.BinaryOp() as x, tir.BinaryOp() as y) if type(x) is type(y) is OPPOSITE[kind]:
            for (shared, p), (other, q) in product(_as_pairs(x), _as_pairs(y)):
                if structural_equal(shared, other):
                    yield type(x)(kind(p, q), shared)


def _as_pairs(node: tir.BinaryOp) -> list[tuple[tir.PrimExpr, tir.PrimExpr]]:
    return [(node.a, node.b), (node.b, node.a)]


def _scaled(kind: Any, first: Sum, second: Sum, added: Sum) -> tir.PrimExpr:
    """The extremum of two sums plus `added`, with their common factor outside it."""
    coefficients = [coefficient for _, coefficient in (*first.terms, *second.terms)]
    factor = math.gcd(*coefficients, first.offset, second.offset) or 1
    if coefficients and max(coefficients) < 0:
        kind, factor = OPPOSITE[kind], -factor
    inner = kind(first.divided(factor).write(), second.divided(factor).write())
    if factor < -1 and not (added.terms or added.offset):
        return inner * factor
    return Sum.of([(inner, factor), *added.terms], added.offset, added.dtype).write()
