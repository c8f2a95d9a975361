"""Bound polynomials, and prove them non-negative, from ranges and assumed facts."""

from __future__ import annotations

from math import inf
from typing import Any

from ...ir import tir
from ...ir.dtype import integer_range
from .counterexamples import is_refuted
from .facts import Interval, Knowledge
from .polynomial import Atom, AtomKind, Monomial, Polynomial

_UNBOUNDED: Interval = (-inf, inf)
_HUGE = 1 << 128
_STEPS_PER_PROOF = 48


def _times(a: Any, b: Any) -> Any:
    if not a or not b:
        return 0
    if isinstance(a, float) or isinstance(b, float):
        return inf if (a > 0) == (b > 0) else -inf
    return a * b


def _floor_divide(a: Any, positive: Any) -> Any:
    if isinstance(a, float):
        return a
    return (0 if a >= 0 else -1) if isinstance(positive, float) else a // positive


class Prover:
    """Proves inequalities from the facts at one program point. A failed proof means unknown."""

    def __init__(self, known: Knowledge) -> None:
        self.known = known
        self._steps = 0

    def bind(self, var: tir.Var, least: Polynomial, greatest: Polynomial) -> None:
        known, lesson = self.known, ("range", id(var), least.key, greatest.key)
        if lesson not in known.answers and (var in least.variables or var in greatest.variables):
            return
        self.known = known.learning(
            lesson, lambda: {"ranges": {**known.ranges, var: (least, greatest, known.depth + 1)}}
        )

    def assume(self, nonnegative: Polynomial) -> None:
        known = self.known

        def changes() -> dict[str, Any]:
            fact = nonnegative.tightened()
            variable_part, limits = fact - fact.offset, dict(known.limits)
            if atom := variable_part.atom:
                least, greatest = limits.get(atom, _UNBOUNDED)
                limits[atom] = max(least, -fact.offset), greatest
            elif atom := (-variable_part).atom:
                least, greatest = limits.get(atom, _UNBOUNDED)
                limits[atom] = least, min(greatest, fact.offset)
            is_limit = atom is not None and atom.kind is AtomKind.VARIABLE
            return {"limits": limits, "facts": known.facts if is_limit else (*known.facts, fact)}

        if nonnegative.constant is None:
            self.known = known.learning(("fact", nonnegative.key), changes)

    def scope(self) -> Scope:
        """Forget, on leaving, what was learnt inside."""
        return Scope(self)

    def interval(self, value: Polynomial) -> Interval:
        """Constant bounds of `value`."""
        least = greatest = 0
        answers = self.known.answers
        for monomial, coefficient in value.terms.items():
            if not monomial:
                least += coefficient
                greatest += coefficient
                continue
            low, high = answers.get(monomial) or self.monomial_interval(monomial)
            if coefficient < 0:
                low, high = high, low
            least += low * coefficient
            greatest += high * coefficient
        return least, greatest

    def monomial_interval(self, monomial: Monomial) -> Interval:
        answers = self.known.answers
        if (answer := answers.get(monomial)) is not None:
            return answer
        # Ends the recursion if a variable was bound again in terms of one that depends on it.
        answers[monomial] = _UNBOUNDED
        low = high = 1
        if len(monomial) == 1:
            low, high = self._natural_interval(monomial[0])
            if limit := self.known.limits.get(monomial[0]):
                low, high = max(low, limit[0]), min(high, limit[1])
        else:
            for atom in monomial:
                factor = self.monomial_interval((atom,))
                ends = [_times(a, b) for a in (low, high) for b in factor]
                low, high = min(ends), max(ends)
        # Python cannot add an infinity to an integer that no float can hold.
        answer = low if abs(low) < _HUGE else -inf, high if abs(high) < _HUGE else inf
        answers[monomial] = answer
        return answer

    def _natural_interval(self, atom: Atom) -> Interval:
        if isinstance(atom.expr, tir.Var) and atom.expr in self.known.ranges:
            least, greatest, _ = self.known.ranges[atom.expr]
            return self.interval(least)[0], self.interval(greatest)[1]
        if not atom.operands:
            return _leaf_interval(atom.expr)
        (a_low, a_high), (b_low, b_high) = map(self.interval, atom.operands)
        match atom.kind:
            case AtomKind.MINIMUM:
                return min(a_low, b_low), min(a_high, b_high)
            case AtomKind.MAXIMUM:
                return max(a_low, b_low), max(a_high, b_high)
            case AtomKind.OPAQUE:
                return min(a_low, b_low), max(a_high, b_high)
            case AtomKind.QUOTIENT if b_low >= 0 and b_high > 0:
                ends = [_floor_divide(a, b) for a in (a_low, a_high) for b in (b_low or 1, b_high)]
                return min(ends), max(ends)
            case AtomKind.REMAINDER if b_low >= 0 and b_high > 0:
                return 0, min(b_high - 1, a_high if a_low >= 0 else inf)
            case _:
                return _UNBOUNDED

    def nonnegative(self, value: Polynomial) -> bool:
        """Whether `value >= 0` can be shown, in a bounded number of steps."""
        if (constant := value.constant) is not None:
            return constant >= 0
        answers, key = self.known.answers, value.key
        if (answer := answers.get(key)) is None:
            answer = answers[key] = self._decide(value)
        return answer

    def _decide(self, value: Polynomial) -> bool:
        least, greatest = self.interval(value)
        if least >= 0 or greatest < 0:
            return least >= 0
        known = self.known
        # Most claims are false, and a proof that fails takes the most steps.
        if is_refuted(value, known, self.monomial_interval):
            return False
        self._steps = _STEPS_PER_PROOF
        return self._prove(value, known.facts)

    def _prove(self, value: Polynomial, facts: tuple[Polynomial, ...]) -> bool:
        least, greatest = self.interval(value)
        if least >= 0:
            return True
        if greatest < 0 or self._steps <= 0:
            return False
        self._steps -= 1
        value = value.tightened()
        reduced = [(fact, rest) for fact in facts if (rest := _without_fact(value, fact))]
        return (
            any(self.interval(rest)[0] >= 0 for _, rest in reduced)
            or self._prove_by_factoring(value, facts)
            or ((joined := _with_digits_joined(value)) is not value and self._prove(joined, facts))
            or self._prove_by_elimination(value, facts)
            or any(
                self._prove(rest, tuple(other for other in facts if other is not fact))
                for fact, rest in reduced
            )
        )

    def _prove_by_factoring(self, value: Polynomial, facts: tuple[Polynomial, ...]) -> bool:
        """Compare digit by digit in a symbolic base, as in `i * m + j < n * m`."""
        products = [monomial for monomial in value.terms if len(monomial) > 1]
        for atom in products[0] if len(products) > 1 else ():
            base = Polynomial.of(atom)
            if not all(atom in monomial for monomial in products) or self.interval(base)[0] < 0:
                continue
            high, low = value.split((atom,))
            if self._prove(high - 1, facts) and self._prove(low + base, facts):
                return True
        return False

    def _depth(self, atom: Atom) -> tuple[int, bool, int]:
        """Atoms are eliminated innermost first, since inner bounds mention outer variables."""
        orders = [self.known.ranges[var][2] for var in atom.variables if var in self.known.ranges]
        return max(orders, default=0), bool(atom.operands), atom.serial

    def _prove_by_elimination(self, value: Polynomial, facts: tuple[Polynomial, ...]) -> bool:
        """Try a proof that replaces one atom with its worst-case bound."""
        bounded = [
            atom for atom in value.atoms() if atom.operands or atom.expr in self.known.ranges
        ]
        if not bounded:
            return False
        atom = max(bounded, key=self._depth)
        scale, rest = value.split((atom,))
        if atom in scale.atoms():
            return False
        rising = self._prove(scale, facts)
        if not rising and not self._prove(-scale, facts):
            return False

        def holds_at(bound: Polynomial) -> bool:
            return self._prove(scale * bound + rest, facts)

        if isinstance(atom.expr, tir.Var):
            least, greatest, _ = self.known.ranges[atom.expr]
            return holds_at(least if rising else greatest)
        if atom.kind in (AtomKind.MINIMUM, AtomKind.MAXIMUM, AtomKind.OPAQUE):
            one_suffices = atom.kind is (AtomKind.MAXIMUM if rising else AtomKind.MINIMUM)
            return (any if one_suffices else all)(map(holds_at, atom.operands))
        dividend, divisor = atom.operands
        if not self._prove(divisor, facts):
            return False
        if atom.kind is AtomKind.REMAINDER:
            if rising:
                return holds_at(Polynomial.of(0))
            return holds_at(divisor - 1) or (self._prove(dividend, facts) and holds_at(dividend))
        # An integer is non-negative if its multiple by the divisor is above minus the divisor.
        worst = dividend - divisor + 1 if rising else dividend
        return self._prove(scale * worst + rest * divisor + divisor - 1, facts)


class Scope:
    """Restores what a prover knew when this was made."""

    __slots__ = ("_known", "_prover")

    def __init__(self, prover: Prover) -> None:
        self._prover, self._known = prover, prover.known

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._prover.known = self._known


def _leaf_interval(expr: tir.PrimExpr | None) -> Interval:
    if isinstance(expr, tir.Var) and expr.is_size_var:
        return 0, inf
    narrow = expr.value if isinstance(expr, tir.Cast) else expr
    if narrow is not None and narrow.dtype in ("bool", "int8", "uint8", "int16", "uint16"):
        return integer_range(narrow.dtype)
    return _UNBOUNDED


def _with_digits_joined(value: Polynomial) -> Polynomial:
    """`value` with `a - a // b * b` for each `a % b`, where it has that quotient too."""
    atoms = list(value.atoms())
    for low in [atom for atom in atoms if atom.kind is AtomKind.REMAINDER]:
        dividend, base = low.operands
        for high in [atom for atom in atoms if atom.kind is AtomKind.QUOTIENT]:
            if [each.key for each in high.operands] == [dividend.key, base.key]:
                scale, rest = value.split((low,))
                value = scale * (dividend - Polynomial.of(high) * base) + rest
    return value


def _without_fact(value: Polynomial, fact: Polynomial) -> Polynomial | None:
    """A positive multiple of `value`, less the multiple of `fact` that cancels a term."""
    for monomial, coefficient in fact.terms.items():
        wanted = value.terms.get(monomial, 0)
        if monomial and wanted * coefficient > 0:
            return (value * abs(coefficient)).plus(fact, -abs(wanted))
    return None
