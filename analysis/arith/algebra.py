"""Division, remainder and extrema of polynomials, each reduced to its normal form."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from math import gcd

from ...ir import find_all, structural_key, tir
from .polynomial import Atom, AtomKind, Monomial, Polynomial, monomial_quotient
from .prover import Prover

_MAX_CASE_SPLITS = 3
_REMAINDER = AtomKind.REMAINDER
_ONE = {(): 1}
"""The terms of the polynomial 1, by which the solver divides for each plain index."""


class Algebra:
    """Builds polynomials with as few atoms as the known facts allow, and interns the atoms."""

    def __init__(self, prover: Prover, atoms: dict[Hashable, Atom]) -> None:
        self._prover = prover
        self._atoms = atoms

    def variable(self, var: tir.Var) -> Polynomial:
        atom = self._atoms.get(var)
        if atom is None:
            atom = Atom(AtomKind.VARIABLE, len(self._atoms), frozenset((var,)), expr=var)
            self._atoms[var] = atom
        return self._folded(atom)

    def opaque(self, expr: tir.PrimExpr, choices: tuple[Polynomial, ...] = ()) -> Polynomial:
        """`expr` as an atom, whose value is one of `choices` if there are any."""
        key = structural_key(expr), *[choice.key for choice in choices]
        if key not in self._atoms:
            variables = frozenset(find_all(expr, tir.Var))
            magnitude = max((abs(each.value) for each in find_all(expr, tir.IntImm)), default=0)
            serial = len(self._atoms)
            self._atoms[key] = Atom(AtomKind.OPAQUE, serial, variables, choices, expr, magnitude)
        return Polynomial.of(self._atoms[key])

    def _composite(self, kind: AtomKind, a: Polynomial, b: Polynomial) -> Polynomial:
        commutes = kind in (AtomKind.MINIMUM, AtomKind.MAXIMUM)
        key = kind, (frozenset if commutes else tuple)((a.key, b.key))
        if (atom := self._atoms.get(key)) is None:
            variables, magnitude = a.variables | b.variables, max(a.magnitude, b.magnitude)
            atom = Atom(kind, len(self._atoms), variables, (a, b), None, magnitude)
            self._atoms[key] = atom
        return self._folded(atom)

    def _folded(self, atom: Atom) -> Polynomial:
        least, greatest = self._prover.monomial_interval(monomial := (atom,))
        return Polynomial.of(least) if least == greatest else Polynomial({monomial: 1})

    def nonnegative(self, value: Polynomial) -> bool:
        """Whether `value >= 0` can be proved. Extrema are first split into exact cases."""
        return all(map(self._prover.nonnegative, self._cases(value, _MAX_CASE_SPLITS)))

    def assume(self, nonnegative: Polynomial) -> None:
        cases = self._cases(nonnegative, _MAX_CASE_SPLITS)
        for fact in cases if len(cases) == 1 else [nonnegative, *cases]:
            self._prover.assume(fact)

    def _cases(self, value: Polynomial, splits: int) -> list[Polynomial]:
        """Polynomials that are all non-negative exactly when `value` is."""
        for monomial, scale in value.terms.items() if splits else ():
            if len(monomial) != 1 or not monomial[0].operands:
                continue
            if (atom := monomial[0]).kind is AtomKind.REMAINDER:
                continue
            a, b = atom.operands
            if atom.kind is (AtomKind.MINIMUM if scale > 0 else AtomKind.MAXIMUM):
                rest = value.without(monomial)
                cases = [self.recombined(rest.plus(each, scale)) for each in (a, b)]
                return [each for case in cases for each in self._cases(case, splits - 1)]
            if atom.kind is not AtomKind.QUOTIENT or scale < 1 or (b.constant or 0) < 1:
                continue
            rest = value.without(monomial)
            if scale == 1 and any(each.kind is AtomKind.MINIMUM for each in a.atoms()):
                return self._cases(a + rest * b, splits - 1)
            # A quotient grows with its dividend, so its minimum is at one of the dividend's cases.
            if (dividends := self._cases(a, splits - 1)) != [a]:
                return [self.recombined(rest.plus(self.quotient(x, b), scale)) for x in dividends]
        return [value]

    def minimum(self, a: Polynomial, b: Polynomial) -> Polynomial:
        return self._extremum(AtomKind.MINIMUM, a, b)

    def maximum(self, a: Polynomial, b: Polynomial) -> Polynomial:
        return self._extremum(AtomKind.MAXIMUM, a, b)

    def _extremum(self, kind: AtomKind, a: Polynomial, b: Polynomial) -> Polynomial:
        sign = 1 if kind is AtomKind.MAXIMUM else -1

        def beats(one: Polynomial, other: Polynomial) -> bool:
            return self._prover.nonnegative((one - other) * sign)

        if beats(a, b):
            return a
        if beats(b, a):
            return b
        # `max(max(n - 1, 0) - 1, 0)` is `max(n - 2, 0)`, so a chain of slices keeps a small size.
        for nested, other in ((a, b), (b, a)):
            for kept, dropped in _alternatives(nested, kind):
                if beats(other, dropped):
                    return self._extremum(kind, *((kept, b) if nested is a else (a, kept)))
        return self._composite(kind, a, b)

    def quotient(self, a: Polynomial, b: Polynomial) -> Polynomial:
        """`a // b`, where `b` is not zero."""
        if b.terms == _ONE:
            return a
        return self._prover.known.recall(("//", a.key, b.key), self._quotient, a, b)

    def remainder(self, a: Polynomial, b: Polynomial) -> Polynomial:
        """`a % b`, where `b` is not zero."""
        if b.terms == _ONE:
            return Polynomial({})
        return self._prover.known.recall(("%", a.key, b.key), self._remainder, a, b)

    def _quotient(self, a: Polynomial, b: Polynomial) -> Polynomial:
        whole, rest, done = self._divide(a, b)
        if done:
            return whole
        if self._prover.nonnegative(b):
            if factored := self._common_factor(rest, b):
                high, _, _, reduced = factored
                return whole + self.quotient(high, reduced)
            inner = (rest - rest.offset).atom
            if inner and inner.kind is AtomKind.QUOTIENT:
                dividend, divisor = inner.operands
                if self._prover.nonnegative(divisor):
                    return whole + self.quotient(dividend + divisor * rest.offset, divisor * b)
            if nested := self._remainder_by_multiple(rest, b):
                dividend, times = nested
                return whole + self.remainder(self.quotient(dividend, b), times)
        return whole + self._composite(AtomKind.QUOTIENT, rest, b)

    def _remainder(self, a: Polynomial, b: Polynomial) -> Polynomial:
        _, rest, done = self._divide(a, b)
        if done:
            return rest
        if self._prover.nonnegative(b):
            if factored := self._common_factor(rest, b):
                high, low, factor, reduced = factored
                return self.remainder(high, reduced) * factor + low
            if nested := self._remainder_by_multiple(rest, b):
                return self.remainder(nested[0], b)
        return self._composite(AtomKind.REMAINDER, rest, b)

    def _divide(self, a: Polynomial, b: Polynomial) -> tuple[Polynomial, Polynomial, bool]:
        """`q` and `r` with `a == q * b + r`, and whether `r` is the remainder itself."""
        if not b.terms:
            return Polynomial.of(0), a, False
        leading = max(b.terms, key=len)
        whole, _ = a.split(leading, b.terms[leading])
        rest = a - whole * b if whole.terms else a
        if (divisor := b.constant) is not None:
            least, greatest = self._prover.interval(rest)
            bounded = isinstance(least, int) and isinstance(greatest, int)
            exact = bounded and least // divisor == greatest // divisor
            carried = (least if exact else rest.offset) // divisor
            if carried:
                whole, rest = whole + carried, rest - carried * divisor
            if exact:
                return whole, rest, True
        if not rest.terms or self._within(rest, b):
            return whole, rest, True
        if len(b.terms) > 1:
            return Polynomial.of(0), a, bool(whole.terms) and self._within(a, b)
        return whole, rest, False

    def _within(self, value: Polynomial, limit: Polynomial) -> bool:
        return self._prover.nonnegative(value) and self._prover.nonnegative(limit - value - 1)

    def _common_factor(
        self, a: Polynomial, b: Polynomial
    ) -> tuple[Polynomial, Polynomial, Polynomial, Polynomial] | None:
        """`high, low, g, b / g` such that `a == high * g + low` and `0 <= low < g`."""
        if len(b.terms) != 1:
            return None
        ((divisor, scale),) = b.terms.items()
        candidates = {
            (_shared(monomial, divisor), gcd(coefficient, scale)): None
            for monomial, coefficient in a.terms.items()
            if monomial
        }
        for shared, common in sorted(candidates, key=lambda each: (-len(each[0]), -each[1])):
            if not shared and common == 1:
                continue
            factor = Polynomial({shared: common})
            high, low, done = self._divide(a, factor)
            if done and self._prover.nonnegative(factor):
                return high, low, factor, b.split(shared, common)[0]
        return None

    def _remainder_by_multiple(
        self, a: Polynomial, b: Polynomial
    ) -> tuple[Polynomial, Polynomial] | None:
        """`x` and `k`, if `a` is `x % (k * b)` for a positive `k`."""
        if a.atom is None or a.atom.kind is not AtomKind.REMAINDER or len(b.terms) != 1:
            return None
        dividend, modulus = a.atom.operands
        times, rest = modulus.split(*next(iter(b.terms.items())))
        return (dividend, times) if not rest.terms and self._prover.nonnegative(times) else None

    def recombined(self, value: Polynomial) -> Polynomial:
        """Recombine the quotient and remainder of one number, as in `x // 4 * 4 + x % 4`."""
        while len(value.terms) > 1 and (joined := self._join_two_digits(value)):
            value = joined
        return value

    def _join_two_digits(self, value: Polynomial) -> Polynomial | None:
        for monomial, coefficient in value.terms.items():
            for low in monomial:
                if low.kind is not _REMAINDER or len(low.operands[1].terms) != 1:
                    continue
                dividend, base = low.operands
                weight = Polynomial({monomial_quotient(monomial, (low,)) or (): coefficient})
                quotient = self.quotient(dividend, base)
                for high, joined in self._next_digits(value, dividend, base, quotient):
                    changed = value - weight * (high * base + Polynomial.of(low))
                    if len(changed.terms) == len(value.terms) - 2:
                        return changed + weight * joined
        return None

    def _next_digits(
        self, value: Polynomial, dividend: Polynomial, base: Polynomial, quotient: Polynomial
    ) -> list[tuple[Polynomial, Polynomial]]:
        """The digits that may stand above `dividend % base`, each with what both add up to."""
        digits = [(quotient, dividend)]
        for atom in value.atoms():
            if atom.kind is AtomKind.REMAINDER and atom.operands[0].terms == quotient.terms:
                modulus = atom.operands[1]
                if self._prover.nonnegative(base) and self._prover.nonnegative(modulus):
                    digits.append((Polynomial.of(atom), self.remainder(dividend, base * modulus)))
        return digits


def _alternatives(value: Polynomial, kind: AtomKind) -> Iterator[tuple[Polynomial, Polynomial]]:
    """The pairs of polynomials of which `value` is the extremum of this `kind`, in both orders."""
    opposite = AtomKind.MINIMUM if kind is AtomKind.MAXIMUM else AtomKind.MAXIMUM
    for monomial, scale in value.terms.items():
        if len(monomial) == 1 and monomial[0].kind is (kind if scale > 0 else opposite):
            rest = value.without(monomial)
            a, b = (rest.plus(each, scale) for each in monomial[0].operands)
            yield from ((a, b), (b, a))


def _shared(left: Monomial, right: Monomial) -> Monomial:
    remaining = list(right)
    shared = []
    for atom in left:
        if atom in remaining:
            remaining.remove(atom)
            shared.append(atom)
    return tuple(shared)
