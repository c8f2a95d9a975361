"""The random draws of a schedule's sampling instructions."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence

from .errors import refusal


def perfect_tile(
    rng: random.Random,
    extent: int | None,
    count: int,
    innermost_limit: int,
    decision: Sequence[int] | None,
) -> list[int]:
    """`count` factors whose product is `extent`; a limit of -1 leaves the last one free."""
    if count < 1:
        raise refusal("a tiling has at least one factor")
    if extent is None or extent < 1:
        return [-1, *[1] * (count - 1)]
    limit = extent if innermost_limit < 1 or count == 1 else innermost_limit
    if decision is not None:
        if len(decision) != count or min(decision) < 1 or math.prod(decision) != extent:
            raise refusal(f"{list(decision)} is not {count} factors of {extent}")
        return list(decision)
    innermost = extent if count == 1 else rng.choice([d for d in _divisors(extent) if d <= limit])
    factors = [1] * (count - 1)
    remaining = extent // innermost
    while remaining > 1:
        prime = _divisors(remaining)[1]
        factors[rng.randrange(count - 1)] *= prime
        remaining //= prime
    return [*factors, innermost]


def partitioned_tile(
    rng: random.Random,
    extent: int | None,
    count: int,
    position: int,
    inner_factor: int,
    decision: Sequence[int] | None,
) -> list[int]:
    """Factors of `extent`, of which those from `position` on make a multiple of `inner_factor`."""
    if not 0 <= position < count or inner_factor < 1:
        raise refusal(f"give a position from 0 to {count - 1}, and a positive factor")
    if extent is None or extent < 1 or extent % inner_factor:
        return perfect_tile(rng, None, count, -1, None)
    if decision is not None:
        if math.prod(decision[position:]) % inner_factor:
            raise refusal(f"{list(decision[position:])} make no multiple of {inner_factor}")
        return perfect_tile(rng, extent, count, -1, decision)
    outer = rng.choice(_divisors(extent // inner_factor)) if position else 1
    factors = perfect_tile(rng, outer, position, -1, None) if position else []
    return factors + perfect_tile(rng, extent // outer, count - position, -1, None)


def _divisors(number: int) -> list[int]:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return sorted({*small, *[number // each for each in small]})


def category(rng: random.Random, count: int, weights: Sequence[float], decision: int | None) -> int:
    """The index of one of `count` candidates."""
    if len(weights) != count or min(weights, default=-1) < 0 or sum(weights) <= 0:
        raise refusal("give one probability for each candidate, and not all zero")
    if decision is None:
        return rng.choices(range(count), weights)[0]
    if not 0 <= decision < count:
        raise refusal(f"the decision {decision} is no index of {count} candidates")
    return decision
