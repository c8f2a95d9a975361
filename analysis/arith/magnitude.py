"""How far an integer expression can be from zero, in terms of a kernel's sizes.

Constant intervals cannot show that `i * m + j` fits in 64 bits, since `n` and `m` may each be
huge. A bound that is the polynomial `n * m + m` can, since a buffer has `n * m` elements.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

Number = int | Fraction

Term = tuple[int, ...]
"""A product of symbols, in order. A symbol is the number of a quantity that is never negative."""

Bound = Mapping[Term, Number]
"""A sum of terms with positive coefficients."""


class Volume(NamedTuple):
    """The number of a buffer's elements, or of a loop's iterations: `term * coefficient`."""

    term: Term
    coefficient: Number


class Magnitude(NamedTuple):
    """The exact value of an expression lies between minus `below` and `above`."""

    below: Bound
    above: Bound

    @staticmethod
    def between(least: int, greatest: int) -> Magnitude:
        return Magnitude({(): -least} if least < 0 else {}, {(): greatest} if greatest > 0 else {})

    def negated(self) -> Magnitude:
        return Magnitude(self.above, self.below)

    def plus(self, other: Magnitude) -> Magnitude:
        return Magnitude(_sum(self.below, other.below), _sum(self.above, other.above))

    def times(self, other: Magnitude) -> Magnitude:
        if not self.below and not other.below:
            return Magnitude({}, _product(self.above, other.above))
        return Magnitude(
            either(_product(self.below, other.above), _product(self.above, other.below)),
            either(_product(self.above, other.above), _product(self.below, other.below)),
        )

    def divided(self, divisor: int) -> Magnitude:
        """The quotient by a positive constant, rounded either way."""
        factor = {(): Fraction(1, divisor)}
        rounding = {(): 1} if self.below else {}
        return Magnitude(_sum(_product(self.below, factor), rounding), _product(self.above, factor))

    def union(self, other: Magnitude) -> Magnitude:
        return Magnitude(either(self.below, other.below), either(self.above, other.above))


def _sum(a: Bound, b: Bound) -> Bound:
    if not a or not b:
        return a or b
    return {**a, **{term: a.get(term, 0) + value for term, value in b.items()}}


def either(a: Bound, b: Bound) -> Bound:
    """A bound that is no less than `a`, and no less than `b`."""
    if not a or not b:
        return a or b
    return {**a, **{term: max(a.get(term, 0), value) for term, value in b.items()}}


def _product(a: Bound, b: Bound) -> Bound:
    product: dict[Term, Number] = {}
    for left, left_value in a.items():
        for right, right_value in b.items():
            term = tuple(sorted(left + right)) if left and right else left or right
            product[term] = product.get(term, 0) + left_value * right_value
    return product


class Scale:
    """Evaluates bounds, given that no volume exceeds `greatest`, and no symbol its own limit."""

    def __init__(self, greatest: int, limits: Sequence[int]) -> None:
        self._greatest = greatest
        self._limits = limits
        self._volumes: dict[Term, Number] = {}
        self._values: dict[Term, Number] = {(): 1}

    def add(self, volumes: Iterable[Volume]) -> None:
        for term, coefficient in volumes:
            if term and coefficient > self._volumes.get(term, 0):
                self._volumes[term] = coefficient
                self._values = {(): 1}

    def evaluate(self, bound: Bound) -> Number:
        return sum(self._value(term) * coefficient for term, coefficient in bound.items())

    def _value(self, term: Term) -> Number:
        """Cover as much of `term` as one volume does, and go on with the rest."""
        if term not in self._values:
            options = [(_without(term, each), value) for each, value in self._volumes.items()]
            rest, coefficient = min(options, key=lambda o: (len(o[0]), -o[1]), default=(term, 1))
            value = self._limits[term[0]] * self._value(term[1:])
            if rest != term:
                value = min(value, -(-self._greatest // coefficient) * self._value(rest))
            self._values[term] = value
        return self._values[term]


def _without(term: Term, factors: Term) -> Term:
    rest = list(term)
    for symbol in factors:
        if symbol in rest:
            rest.remove(symbol)
    return tuple(rest)
