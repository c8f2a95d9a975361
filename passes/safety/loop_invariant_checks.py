"""Derive a test of a kernel's sizes under which a condition holds in all iterations of its loops.

The minimum and maximum of an index are derived in exact arithmetic, but the kernel's own arithmetic
wraps. So the test also estimates, in floats, that no intermediate value overflows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...analysis.arith import analyzer_for, conjuncts
from ...ir import dtype_info, rewrite, substitute, tir
from ..loop.rewriting import is_stable, may_fail, variables_in
from .normalize_statements import without_marks
from .scopes import Guard, Loop, Scope, Value, is_small

_SAFE_MAGNITUDES = {"int32": 2.14e9, "int64": 2.0**60}
"""Limits below each dtype's maximum, by more than the rounding error of a float32 estimate."""


class _NoTest(Exception):
    """An expression holds more than integer arithmetic on loop variables and parameters."""


def quick_test(
    func: tir.PrimFunc, scopes: Sequence[Scope], condition: tir.PrimExpr
) -> tir.PrimExpr | None:
    """A condition on the parameters of `func` that implies `condition` throughout `scopes`."""
    try:
        return _Extremes(func, scopes).test(condition)
    except _NoTest:
        return None


class _Extremes:
    def __init__(self, func: tir.PrimFunc, scopes: Sequence[Scope]) -> None:
        self._func = func
        self._values: dict[tir.Var, tir.PrimExpr] = {}
        self._loops: dict[tir.Var, tir.Range] = {}
        self._guards: list[tir.PrimExpr] = []
        for scope in scopes:
            match scope:
                case Value():
                    self._values[scope.var] = self._resolved(scope.value)
                case Loop():
                    self._loops[scope.var] = self._resolved(tir.Range(scope.start, scope.extent))
                case Guard():
                    self._guards += conjuncts(self._resolved(scope.condition))
        self._counters = {var: tir.Var(var.name, "int64") for var in self._loops}

    def _resolved(self, node: Any) -> Any:
        node = substitute(node, self._values)
        if not is_small(node):
            raise _NoTest
        return without_marks(node)

    def test(self, condition: tir.PrimExpr) -> tir.PrimExpr:
        parts = conjuncts(self._resolved(condition))
        if not is_stable(parts) or may_fail([p for p in parts if not self._varies(p)]):
            raise _NoTest
        return tir.logical_and(*[self._throughout(p) if self._varies(p) else p for p in parts])

    def _varies(self, expr: tir.PrimExpr) -> bool:
        return not variables_in(expr).isdisjoint(self._loops)

    def _throughout(self, comparison: tir.PrimExpr) -> tir.PrimExpr:
        """A test under which `comparison` holds in each iteration that passes the guards."""
        excess, ways = self._excess(comparison), []
        for guard in (None, *filter(self._varies, self._guards)):
            try:
                # Where a guard holds, its own excess is at most zero.
                rest = excess if guard is None else excess - self._excess(guard)
                used = [comparison] if guard is None else [comparison, guard]
                greatest, signs = self._greatest(rest)
                is_exact = [self._never_wraps(side) for e in used for side in (e.a, e.b)]  # type: ignore
            except _NoTest:
                continue
            way = tir.logical_and(*signs, *is_exact, greatest <= 0)
            if guard is None or not self._varies_exactly(rest):
                ways.append(way)
        if not ways:
            raise _NoTest
        return tir.logical_or(*ways)

    def _excess(self, comparison: tir.PrimExpr) -> tir.PrimExpr:
        """An int64 that is not positive exactly when `comparison` holds."""
        if not isinstance(comparison, (tir.LT, tir.LE, tir.GT, tir.GE)):
            raise _NoTest
        a, b = self._exact(comparison.a), self._exact(comparison.b)
        difference = a - b if isinstance(comparison, (tir.LT, tir.LE)) else b - a
        return difference + 1 if isinstance(comparison, (tir.LT, tir.GT)) else difference

    def _exact(self, expr: tir.PrimExpr) -> tir.PrimExpr:
        """Recompute `expr` in int64. Its loop-invariant parts are used as they are."""

        def leaf(node: Any) -> Any:
            if not self._varies(node) and isinstance(node, (tir.Var, tir.IntImm, tir.Call)):
                return tir.cast(_integer(node), "int64")
            if not isinstance(node, (tir.Var, tir.BinaryOp, tir.Cast)):
                raise _NoTest
            return self._counters.get(_integer(node))

        return rewrite(expr, before=leaf, after=lambda n: n.value if type(n) is tir.Cast else n)

    def _varies_exactly(self, value: tir.PrimExpr) -> bool:
        simplified = analyzer_for(self._func).simplify(value)
        return not variables_in(simplified).isdisjoint(self._counters.values())

    def _greatest(self, value: tir.PrimExpr) -> tuple[tir.PrimExpr, list[tir.PrimExpr]]:
        """An upper bound of an exact value, and the conditions that it was found under."""
        ranges = {
            self._counters[var]: tir.Range(self._exact(span.min), self._exact(span.extent))
            for var, span in self._loops.items()
        }
        used = variables_in(value)
        scalars = [each for each in self._func.params if isinstance(each, tir.Var) and each in used]
        # The direction in which `i * stride` grows is known only with the sign of `stride`.
        for signs in ([], [each >= 0 for each in scalars]):
            analyzer = analyzer_for(self._func)
            analyzer.assume(tir.logical_and(*signs))
            ends = analyzer.bounds(value, ranges)
            if ends is not None and not may_fail(ends[1]):
                return analyzer.simplify(ends[1]), signs
        raise _NoTest

    def _never_wraps(self, expr: tir.PrimExpr) -> tir.PrimExpr:
        """Whether every step of `expr`, and of the bounds of the loops it uses, fits its dtype."""
        dtypes: set[str] = set()
        magnitude = self._magnitude(expr, dtypes)
        if not dtypes:
            return tir.convert(True)
        return magnitude < min(_SAFE_MAGNITUDES[each] for each in dtypes)

    def _magnitude(self, expr: tir.PrimExpr, dtypes: set[str]) -> tir.PrimExpr:
        """Bound every intermediate value of `expr` in floats.

        Add those that may wrap to `dtypes`.
        """
        match expr:
            case tir.Var() if expr in self._loops:
                span = self._loops[expr]
                stop = span.extent if tir.is_const(span.min, 0) else tir.Add(span.min, span.extent)
                return self._magnitude(stop, dtypes)
            case tir.Cast():
                if dtype_info(expr.dtype).bits < dtype_info(expr.value.dtype).bits:
                    dtypes.add(expr.dtype)
                return self._magnitude(expr.value, dtypes)
            case tir.BinaryOp():
                dtypes.add(expr.dtype)
                a, b = self._magnitude(expr.a, dtypes), self._magnitude(expr.b, dtypes)
                return a * b if isinstance(expr, tir.Mul) else a + b
            case tir.IntImm():
                return tir.const(max(abs(expr.value), 1), "float32")
            case _:
                return tir.Call("float32", "fabs", [tir.cast(expr, "float32")]) + 1


def _integer(expr: tir.PrimExpr) -> Any:
    if expr.dtype not in _SAFE_MAGNITUDES:
        raise _NoTest
    return expr
