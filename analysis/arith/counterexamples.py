"""Refute a claim by trying it at a point, which costs far less than a proof that fails."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ...ir import tir
from .facts import Interval, Knowledge
from .polynomial import Atom, AtomKind, Polynomial

_WHOLE_TILES = 2**12 * 3**2 * 5 * 7
"""A size that leaves no partial tile, so that the guards of tiles hold in the last iteration."""


class _Impossible(Exception):
    """The point contradicts what is known."""


class Sample:
    """A point at which each size is near `size`, and each loop is at its start or at its end."""

    def __init__(
        self, known: Knowledge, interval: Callable[[Polynomial], Interval], size: int, is_last: bool
    ) -> None:
        self._known = known
        self._interval = interval
        self._size = size
        self._is_last = is_last
        self._values: dict[Atom, int | None] = known.recall(("sample", size, is_last), dict)

    def refutes(self, nonnegative: Polynomial) -> bool:
        """Whether the point satisfies all known facts, and `nonnegative` is negative there."""
        try:
            return self._value(nonnegative) < 0 and all(
                self._value(fact) >= 0 for fact in self._known.facts
            )
        except _Impossible:
            return False

    def _value(self, value: Polynomial) -> int:
        total, values = 0, self._values
        for monomial, term in value.terms.items():
            for atom in monomial:
                if atom not in values:
                    # It stays None if it is impossible, or is defined in terms of itself.
                    values[atom] = None
                    values[atom] = self._atom_value(atom)
                if (factor := values[atom]) is None:
                    raise _Impossible
                term *= factor
            total += term
        return total

    def _atom_value(self, atom: Atom) -> int:
        if atom.operands:
            a, b = map(self._value, atom.operands)
            if atom.kind in (AtomKind.QUOTIENT, AtomKind.REMAINDER):
                if b == 0:
                    raise _Impossible
                return a // b if atom.kind is AtomKind.QUOTIENT else a % b
            return max(a, b) if atom.kind is AtomKind.MAXIMUM else min(a, b)
        least, greatest = self._interval(Polynomial.of(atom))
        wanted = self._size
        if isinstance(atom.expr, tir.Var) and atom.expr in self._known.ranges:
            first, last = map(self._value, self._known.ranges[atom.expr][:2])
            least, greatest = max(least, first), min(greatest, last)
            wanted = greatest if self._is_last else least
        if least > greatest:
            raise _Impossible
        return min(max(wanted, least), greatest)


def samples_of(known: Knowledge, interval: Callable[[Polynomial], Interval]) -> Iterator[Sample]:
    """Choose the points that refute most false claims about a loop nest."""
    choices = (1, False), (_WHOLE_TILES, True), (_WHOLE_TILES, False)
    return (Sample(known, interval, size, is_last) for size, is_last in choices)
