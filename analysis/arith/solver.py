"""Invert index expressions, by reading them as numbers in a mixed radix."""

from __future__ import annotations

from ...ir import tir
from .algebra import Algebra
from .polynomial import Atom, AtomKind, Monomial, Polynomial
from .prover import Prover

Equation = tuple[Polynomial, Polynomial]
"""A polynomial in the unknowns, and its value."""

_ONE = Polynomial.of(1)


class Solver:
    """Finds the unknowns that a set of equations determines uniquely."""

    def __init__(self, prover: Prover, algebra: Algebra, unknowns: frozenset[tir.Var]) -> None:
        self._prover = prover
        self._algebra = algebra
        self._unknowns = unknowns
        self._known: dict[Atom, Polynomial] = {}

    def solve(self, equations: list[Equation]) -> dict[tir.Var, Polynomial]:
        joined: set[Atom] = set()
        while True:
            progress = len(self._known), len(joined)
            equations = [rest for equation in equations if (rest := self._peel(*equation))]
            for atom, digit in list(self._known.items()):
                if atom.kind is AtomKind.REMAINDER and atom not in joined:
                    dividend, base = atom.operands
                    upper = self._evaluate(self._algebra.quotient(dividend, base))
                    if upper is not None and base.variables.isdisjoint(self._unknowns):
                        equations.append((dividend, upper * base + digit))
                        joined.add(atom)
            if progress == (len(self._known), len(joined)):
                break
        values = {var: self._evaluate(self._algebra.variable(var)) for var in self._unknowns}
        return {var: self._algebra.recombined(v) for var, v in values.items() if v is not None}

    def _evaluate(self, value: Polynomial) -> Polynomial | None:
        """`value` in terms of the right sides, if all its atoms are known."""
        total = Polynomial({})
        for monomial, coefficient in value.terms.items():
            if (term := self._evaluate_monomial(monomial)) is None:
                return None
            total = total.plus(term, coefficient)
        return total

    def _evaluate_monomial(self, monomial: Monomial) -> Polynomial | None:
        product = _ONE
        for atom in monomial:
            if (factor := self._evaluate_atom(atom)) is None:
                return None
            product = factor if product is _ONE else product * factor
        return product

    def _evaluate_atom(self, atom: Atom) -> Polynomial | None:
        if atom.variables.isdisjoint(self._unknowns):
            return Polynomial.of(atom)
        if atom in self._known or atom.expr is not None:
            return self._known.get(atom)
        a, b = map(self._evaluate, atom.operands)
        if a is None or b is None:
            return None
        return {
            AtomKind.QUOTIENT: self._algebra.quotient,
            AtomKind.REMAINDER: self._algebra.remainder,
            AtomKind.MINIMUM: self._algebra.minimum,
            AtomKind.MAXIMUM: self._algebra.maximum,
        }[atom.kind](a, b)

    def _peel(self, left: Polynomial, right: Polynomial) -> Equation | None:
        """Solve for the leading terms of `left`, and return the rest of the equation, if any."""
        for monomial, coefficient in left.terms.items():
            if (value := self._evaluate_monomial(monomial)) is not None:
                left, right = left.without(monomial), right.plus(value, -coefficient)
        while left.terms:
            digits = dict.fromkeys(a for a in left.atoms() if a.variables & self._unknowns)
            rest = next(filter(None, (self._peel_digit(a, left, right) for a in digits)), None)
            if rest is None:
                return left, right
            left, right = rest
        return None

    def _peel_digit(self, digit: Atom, left: Polynomial, right: Polynomial) -> Equation | None:
        weight, lower = left.split((digit,))
        if not weight.variables.isdisjoint(self._unknowns):
            return None
        sign = 1 if self._prover.nonnegative(weight) else -1
        weight *= sign
        least = self._prover.interval(lower)[0]
        if not isinstance(least, int) or not self._prover.nonnegative(weight - lower + (least - 1)):
            return None
        self._known[digit] = self._algebra.quotient(right - least, weight) * sign
        return lower, self._algebra.remainder(right - least, weight) + least
