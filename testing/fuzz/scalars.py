"""Random scalar expressions whose value is defined, and does not depend on how they are compiled.

No integer is divided by zero, unless `and` or `or` guards the division. A product of floats never
feeds a sum, since a compiler may fuse the two.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple

from ...analysis.arith import INDEX_DTYPES
from ...ir import relax, tir
from ...ir.dtype import dtype_info, integer_range
from .data import DTYPES, FLOATS, INTEGERS, any_dtype, any_number

Expr = tir.PrimExpr

COMPARISONS = (tir.EQ, tir.NE, tir.LT, tir.LE, tir.GT, tir.GE)
DIVISIONS = (tir.FloorDiv, tir.FloorMod, tir.Div, tir.Mod, tir.ceildiv)
_FACTORS = (2, 3, 4, 12, 1000, 65536, 1664525, 40_000_000)
_ROUNDINGS = ("floor", "ceil", "trunc", "round", "fabs")
MAX_RECURSION_DEPTH = 3


class Recursion(NamedTuple):
    """A prim_func of an int64 depth and a value of `dtype`, which returns another such value."""

    callee: relax.GlobalVar
    dtype: str

    def call(self, depth: Expr, value: Expr) -> tir.Call:
        return tir.Call(self.dtype, self.callee, [depth, value])


class ScalarMaker:
    """Makes expressions over `variables` and the elements of `buffers`, which are not empty."""

    def __init__(
        self,
        random: Random,
        buffers: Sequence[tir.Buffer],
        variables: Sequence[tir.Var],
        callees: Sequence[Recursion] = (),
    ) -> None:
        self.random = random
        self.buffers = tuple(buffers)
        self.variables = tuple(variables)
        self.callees = tuple(callees)
        self.counters: tuple[tir.Var, ...] = ()
        """The loop variables and axes in scope. They are small and not negative."""
        self._made: list[Expr] = []

    def extended(
        self,
        *,
        buffers: Sequence[tir.Buffer] = (),
        variables: Sequence[tir.Var] = (),
        counters: Sequence[tir.Var] = (),
    ) -> ScalarMaker:
        """A maker for an inner scope."""
        inner = ScalarMaker(
            self.random, (*self.buffers, *buffers), (*self.variables, *variables), self.callees
        )
        inner.counters = (*self.counters, *counters)
        return inner

    def expression(self, dtype: str, depth: int) -> Expr:
        random = self.random
        shared = [each for each in self._made if each.dtype == dtype]
        if shared and random.random() < 0.15:
            return random.choice(shared)
        if depth <= 0 or random.random() < 0.1:
            return self._leaf(dtype)
        by_kind: dict[str, Callable[[str, int], Expr]] = {"float": self._float, "bool": self._bool}
        own = by_kind.get(dtype_info(dtype).kind, self._integer)
        makers = own, self._choice, self._conversion, self._call, self._computed
        make = random.choices(makers, (6, 1, 1, 3 * len(self.callees), 1.5))[0]
        self._made.append(make(dtype, depth - 1))
        return self._made[-1]

    def index(self, size: Expr) -> Expr:
        """A position along an axis of `size`."""
        random, counters = self.random, self.counters
        if not counters or random.random() < 0.1:
            return random.choice((tir.const(0, size.dtype), size - 1))
        first, second = (tir.cast(random.choice(counters), size.dtype) for _ in range(2))
        step = random.randint(2, 5)
        return random.choice(
            (
                first % size,
                tir.minimum(first, size - 1),
                size - 1 - first % size,
                (first * step + second) % size,
                (first - step) % size,
                tir.cast(self.arithmetic(random.choice(INDEX_DTYPES), 3), size.dtype) % size,
                tir.minimum(first // step + second % step, size - 1),
                tir.maximum(tir.minimum(first + second - step, size - 1), 0),
            )
        )

    def arithmetic(self, dtype: str, depth: int) -> Expr:
        """Arithmetic that reads no memory, which the simplifier rearranges. It often overflows."""
        random = self.random
        sources = [each for each in (*self.variables, *self.counters) if each.dtype in INTEGERS]
        if depth <= 0 or not sources:
            is_constant = not sources or random.random() < 0.15
            return (
                self._constant(dtype) if is_constant else converted(random.choice(sources), dtype)
            )
        a, b = self.arithmetic(dtype, depth - 1), self.arithmetic(dtype, random.randrange(depth))
        factor = tir.const(random.choice(_FACTORS) << random.choice((0, 0, _shift(dtype))), dtype)
        divisor = random.choice(
            (factor, tir.const(random.choice(_FACTORS), dtype), self._divisor(b))
        )
        forms = [
            lambda: a * factor + b,
            lambda: random.choice((tir.Add, tir.Sub, tir.Mul, tir.Min, tir.Max))(a, b),
            lambda: random.choice(DIVISIONS)(a, divisor),
            lambda: random.choice(DIVISIONS)(a * factor + b, divisor),
            lambda: converted(random.choice(COMPARISONS)(a + b, random.choice((a, factor))), dtype),
            lambda: converted(self.arithmetic(random.choice(INDEX_DTYPES), depth - 1), dtype),
        ]
        return random.choice(forms)()

    def _computed(self, dtype: str, depth: int) -> Expr:
        wide = dtype if dtype in INDEX_DTYPES else self.random.choice(INDEX_DTYPES)
        value = self.arithmetic(wide, depth + 1)
        if dtype == "bool":
            return self.random.choice(COMPARISONS)(value, self.arithmetic(wide, depth))
        return converted(value, dtype)

    def _guarded(self, depth: int) -> Expr:
        """Generate a short-circuit test whose second operand fails if evaluated early."""
        random, dtype = self.random, any_dtype(self.random, INTEGERS)
        vectors = [each for each in self.buffers if len(each.shape) > 0]
        if vectors and self.counters and random.random() < 0.5:
            buffer = random.choice(vectors)
            *leading, size = buffer.shape
            last = tir.cast(random.choice(self.counters), size.dtype) + random.randint(1, 3)
            is_safe, risky = last < size, buffer[[*map(self.index, leading), last]]
        else:
            divisor = self.expression(dtype, depth)
            is_safe, risky = divisor != 0, tir.FloorDiv(self._leaf(dtype), divisor)
        test = random.choice(COMPARISONS)(risky, self._leaf(risky.dtype))
        return tir.And(is_safe, test) if random.random() < 0.5 else tir.Or(tir.Not(is_safe), test)

    def load(self, buffer: tir.Buffer) -> tir.BufferLoad:
        return tir.BufferLoad(buffer, [self.index(size) for size in buffer.shape])

    def _constant(self, dtype: str) -> Expr:
        return tir.const(any_number(self.random, dtype, edges=0.15), dtype)

    def _leaf(self, dtype: str) -> Expr:
        random = self.random
        sources = [*self.buffers, *self.buffers, *self.variables, *self.counters]
        if not sources or random.random() < 0.2:
            return self._constant(dtype)
        source = random.choice([each for each in sources * 3 if each.dtype == dtype] + sources)
        return converted(self.load(source) if isinstance(source, tir.Buffer) else source, dtype)

    def _pair(self, dtype: str, depth: int) -> tuple[Expr, Expr]:
        return self.expression(dtype, depth), self.expression(dtype, depth)

    def _choice(self, dtype: str, depth: int) -> Expr:
        choose = self.random.choice((tir.Select, tir.if_then_else))
        return choose(self.expression("bool", depth), *self._pair(dtype, depth))

    def _conversion(self, dtype: str, depth: int) -> Expr:
        if self.random.random() < 0.2:
            var = tir.Var("let", any_dtype(self.random))
            body = self.extended(variables=[var] * 3).expression(dtype, depth)
            return tir.Let(var, self.expression(var.dtype, depth), body)
        return converted(self.expression(any_dtype(self.random), depth), dtype)

    def _call(self, dtype: str, depth: int) -> Expr:
        callee = self.random.choice(self.callees)
        calls = self.index(tir.const(MAX_RECURSION_DEPTH + 1, "int64"))
        return converted(callee.call(calls, self.expression(callee.dtype, depth)), dtype)

    def _bool(self, dtype: str, depth: int) -> Expr:
        random = self.random
        form = random.random()
        if form < 0.45:
            return random.choice(COMPARISONS)(*self._pair(any_dtype(random, DTYPES[:-1]), depth))
        if form < 0.65:
            return self._guarded(depth)
        if form < 0.8:
            return random.choice((tir.And, tir.Or))(*self._pair(dtype, depth))
        if form < 0.9:
            return tir.Not(self.expression(dtype, depth))
        return tir.intrinsic("isnan", self.expression(any_dtype(random, FLOATS), depth))

    def _float(self, dtype: str, depth: int) -> Expr:
        random = self.random
        a, b = self._pair(dtype, depth)
        form = random.random()
        if form < 0.6:
            return random.choice((tir.Add, tir.Sub, tir.Min, tir.Max))(a, b)
        if form < 0.75:
            return tir.Max(tir.Mul(a, b), self.expression(dtype, 0))
        if form < 0.85:
            # The sign of a zero, which `min` and `max` leave unspecified, must not matter.
            return tir.Div(a, tir.intrinsic("fabs", b))
        return tir.intrinsic(random.choice((*_ROUNDINGS, "sqrt")), a)

    def _integer(self, dtype: str, depth: int) -> Expr:
        random = self.random
        a, b = self._pair(dtype, depth)
        form = random.random()
        if form < 0.5:
            return random.choice((tir.Add, tir.Sub, tir.Mul, tir.Min, tir.Max))(a, b)
        if form < 0.75:
            return random.choice(DIVISIONS)(a, self._divisor(b))
        if form < 0.85:
            return tir.intrinsic(random.choice(("bitwise_and", "bitwise_or", "bitwise_xor")), a, b)
        if form < 0.95:
            places = random.choice((b, tir.bitwise_and(b, dtype_info(dtype).bits - 1)))
            return tir.intrinsic(random.choice(("shift_left", "shift_right")), a, places)
        return tir.intrinsic(random.choice(("bitwise_not", "popcount")), a)

    def _divisor(self, value: Expr) -> Expr:
        """Anything but zero."""
        signed = integer_range(value.dtype)[0] < 0
        options = [
            tir.const(self.random.choice((2, 3, 4, 7, 16)), value.dtype),
            tir.maximum(value, 1),
        ]
        if signed:
            options += [tir.const(-3, value.dtype), tir.minimum(value, -1)]
        return self.random.choice(options)


def _shift(dtype: str) -> int:
    """Return the shift that scales the factors to `dtype` as they are scaled to int32."""
    return dtype_info(dtype).bits - 32


def converted(value: Expr, dtype: str) -> Expr:
    """`value` as `dtype`."""
    if value.dtype == dtype:
        return value
    if dtype in FLOATS[2:] and value.dtype != "float32":
        # It is unspecified whether a conversion to a narrow float rounds once or twice.
        value = tir.Cast("float32", value)
    return tir.Cast(dtype, value)
