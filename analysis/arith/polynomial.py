"""Polynomials with integer coefficients, the normal form of index arithmetic."""

from __future__ import annotations

import enum
from collections.abc import Hashable
from dataclasses import dataclass, field
from math import gcd
from operator import attrgetter

from ...ir import tir


class AtomKind(enum.IntEnum):
    VARIABLE = enum.auto()
    QUOTIENT = enum.auto()
    REMAINDER = enum.auto()
    MINIMUM = enum.auto()
    MAXIMUM = enum.auto()
    OPAQUE = enum.auto()


DIVISIONS = AtomKind.QUOTIENT, AtomKind.REMAINDER


@dataclass(slots=True, eq=False)
class Atom:
    """A factor that is not a sum or a product. Atoms are interned, so equal ones are identical."""

    kind: AtomKind
    serial: int
    """The order of creation, in which an atom comes after its operands."""
    variables: frozenset[tir.Var]
    operands: tuple[Polynomial, ...] = ()
    """The operands of a division or an extremum, or the values that an opaque atom may take."""
    expr: tir.PrimExpr | None = None
    """What a variable or an opaque atom stands for."""
    magnitude: int = 0
    """The magnitude of the greatest constant inside it."""
    written: dict[str, tir.PrimExpr] = field(default_factory=dict)
    """Its expression in each dtype. Results share it, so it is converted back only once."""


Monomial = tuple[Atom, ...]
"""A product of atoms in the order of their serials; the empty one is 1."""

_SERIAL = attrgetter("serial")


def monomial_product(left: Monomial, right: Monomial) -> Monomial:
    if not left or not right:
        return left or right
    return tuple(sorted(left + right, key=_SERIAL))


def monomial_quotient(dividend: Monomial, divisor: Monomial) -> Monomial | None:
    """`dividend / divisor`, or None if that is no monomial."""
    if not divisor:
        return dividend
    remaining = list(dividend)
    for atom in divisor:
        if atom not in remaining:
            return None
        remaining.remove(atom)
    return tuple(remaining)


class Polynomial:
    """A sum of monomials with non-zero coefficients, kept in the order of their appearance."""

    __slots__ = ("_key", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._key: Hashable = None

    @staticmethod
    def of(value: Polynomial | Atom | int) -> Polynomial:
        if isinstance(value, int):
            return Polynomial({(): value} if value else {})
        return Polynomial({(value,): 1}) if isinstance(value, Atom) else value

    @property
    def offset(self) -> int:
        """The constant term."""
        return self.terms.get((), 0)

    @property
    def constant(self) -> int | None:
        """The value, if there is only a constant term."""
        terms = self.terms
        return terms.get(()) if len(terms) == 1 else None if terms else 0

    @property
    def atom(self) -> Atom | None:
        """The atom that this polynomial is, if it is just one."""
        if len(self.terms) != 1:
            return None
        ((monomial, coefficient),) = self.terms.items()
        return monomial[0] if coefficient == 1 and len(monomial) == 1 else None

    @property
    def key(self) -> Hashable:
        if self._key is None:
            self._key = frozenset(self.terms.items())
        return self._key

    @property
    def variables(self) -> frozenset[tir.Var]:
        found: frozenset[tir.Var] = frozenset()
        for monomial in self.terms:
            for atom in monomial:
                found |= atom.variables
        return found

    @property
    def magnitude(self) -> int:
        """The magnitude of the greatest constant inside it."""
        greatest = 0
        for monomial, coefficient in self.terms.items():
            if abs(coefficient) > greatest:
                greatest = abs(coefficient)
            for atom in monomial:
                if atom.magnitude > greatest:
                    greatest = atom.magnitude
        return greatest

    def atoms(self) -> list[Atom]:
        return [atom for monomial in self.terms for atom in monomial]

    def __neg__(self) -> Polynomial:
        return self * -1

    def plus(self, other: Polynomial | int, scale: int = 1) -> Polynomial:
        """`self + other * scale`."""
        if not isinstance(other, Polynomial):
            others = {(): other} if other else {}
        elif self.terms or scale != 1:
            others = other.terms
        else:
            return other
        if not others:
            return self
        terms = self.terms.copy()
        add_terms(terms, others, scale)
        return Polynomial(terms)

    __add__ = plus

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self.plus(other, -1)

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        if isinstance(other, int):
            if other == 1:
                return self
            return Polynomial({m: c * other for m, c in self.terms.items()} if other else {})
        if (factor := other.constant) is not None:
            return self * factor
        if (factor := self.constant) is not None:
            return other * factor
        terms: dict[Monomial, int] = {}
        for left, scale in self.terms.items():
            add_terms(terms, {monomial_product(left, m): c for m, c in other.terms.items()}, scale)
        return Polynomial(terms)

    def without(self, monomial: Monomial) -> Polynomial:
        """The other terms."""
        terms = self.terms.copy()
        del terms[monomial]
        return Polynomial(terms)

    def split(self, divisor: Monomial, scale: int = 1) -> tuple[Polynomial, Polynomial]:
        """The quotient of the terms that `divisor * scale` divides, and the other terms."""
        quotient: dict[Monomial, int] = {}
        rest: dict[Monomial, int] = {}
        for monomial, coefficient in self.terms.items():
            may_divide = coefficient % scale == 0 and (not divisor or divisor[0] in monomial)
            reduced = monomial_quotient(monomial, divisor) if may_divide else None
            if reduced is None:
                rest[monomial] = coefficient
            else:
                quotient[reduced] = coefficient // scale
        return Polynomial(quotient), Polynomial(rest)

    def tightened(self) -> Polynomial:
        """A polynomial with least coefficients that is non-negative exactly when this one is."""
        common = 0
        for monomial, coefficient in self.terms.items():
            if monomial and (common := gcd(common, coefficient)) == 1:
                break
        if common <= 1:
            return self
        return Polynomial({m: c // common for m, c in self.terms.items() if c // common})


def add_terms(terms: dict[Monomial, int], others: dict[Monomial, int], scale: int) -> None:
    """Add `others * scale` to `terms`."""
    for monomial, coefficient in others.items():
        if monomial not in terms:
            if scaled := coefficient * scale:
                terms[monomial] = scaled
        elif total := terms[monomial] + coefficient * scale:
            terms[monomial] = total
        else:
            del terms[monomial]
