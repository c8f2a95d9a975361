"""Refute a claim by trying it at a point, which costs far less than a proof that fails."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...ir import tir
from .facts import Interval, Knowledge
from .polynomial import DIVISIONS, Atom, AtomKind, Monomial, Polynomial

_WHOLE_TILES = 2**12 * 3**2 * 5 * 7
"""A size that leaves no partial tile, so that the guards of tiles hold in the last iteration."""
_POINTS = (1, False), (_WHOLE_TILES, True), (1, True), (_WHOLE_TILES + 1, False)
"""The sizes and ends of loops that refute most false claims about a loop nest."""


class _Impossible(Exception):
    """The point contradicts what is known."""


def is_refuted(
    nonnegative: Polynomial, known: Knowledge, interval: Callable[[Monomial], Interval]
) -> bool:
    """Whether `nonnegative` is negative at one of a few points that satisfy all known facts."""
    if known.samples is None:
        known.samples = [{} for _ in _POINTS]
    for point, values in zip(_POINTS, known.samples, strict=True):
        if values.get(None, True) and _Sample(known, interval, *point, values).refutes(nonnegative):
            return True
    return False


class _Sample:
    """A point at which each size is near `size`, and each loop is at its start or at its end."""

    def __init__(
        self,
        known: Knowledge,
        interval: Callable[[Monomial], Interval],
        size: int,
        is_last: bool,
        values: dict[Any, int | None],
    ) -> None:
        self._known = known
        self._interval = interval
        self._size = size
        self._is_last = is_last
        self._values = values
        """The value of each atom so far, and under None, whether the facts hold."""

    def refutes(self, nonnegative: Polynomial) -> bool:
        values = self._values
        try:
            if self._value(nonnegative) >= 0:
                return False
            if None not in values:
                values[None] = False
                values[None] = all(self._value(fact) >= 0 for fact in self._known.facts)
        except _Impossible:
            return False
        return bool(values[None])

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
            if atom.kind in DIVISIONS:
                if b == 0:
                    raise _Impossible
                return a // b if atom.kind is AtomKind.QUOTIENT else a % b
            return max(a, b) if atom.kind is AtomKind.MAXIMUM else min(a, b)
        least, greatest = self._interval((atom,))
        wanted = self._size
        if isinstance(atom.expr, tir.Var) and atom.expr in self._known.ranges:
            first, last = map(self._value, self._known.ranges[atom.expr][:2])
            least, greatest = max(least, first), min(greatest, last)
            wanted = greatest if self._is_last else least
        if least > greatest:
            raise _Impossible
        return min(max(wanted, least), greatest)
