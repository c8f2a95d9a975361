"""Evolutionary search: generate points, rank them with the cost model, and propose the best."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal

from .cost_model import CostModel
from .spaces import Candidate, Point, Space, point_key

_FEWEST_FOR_A_MODEL = 6
_POPULATION = 48
_PARENTS = 8
_GENERATIONS = 3
_SHARE_AT_RANDOM = 0.15
_MAX_REPEATS = 60
"""After so many proposals in a row that were tried already, the space counts as exhausted."""


Strategy = Literal["evolutionary", "unguided", "random"]
"""Breed points and rank them by the cost model; breed them without it; or only sample them."""


class Search:
    """Proposes candidates that have not been tried, and learns from their measurements."""

    def __init__(
        self, space: Space, rng: random.Random, strategy: Strategy = "evolutionary"
    ) -> None:
        self._space, self._rng, self._strategy = space, rng, strategy
        self._points: list[Point] = []
        self._speeds: list[float] = []
        self._tried: set[str] = set()

    def learn(self, point: Point, speed: float) -> None:
        self._points.append(point)
        self._speeds.append(speed)
        self._tried.add(point_key(point))

    def propose(self, count: int) -> list[Candidate]:
        """Up to `count` new candidates; none once the space is exhausted."""
        return list(islice(self._new_candidates(), count))

    def _new_candidates(self) -> Iterator[Candidate]:
        ranked, repeats = iter(self._evolved()), 0
        while repeats < _MAX_REPEATS:
            point = None if self._rng.random() < _SHARE_AT_RANDOM else next(ranked, None)
            candidate = self._untried(self._explored() if point is None else point)
            repeats = 0 if candidate else repeats + 1
            if candidate:
                yield candidate

    def _explored(self) -> Point:
        """Sample a random point or, half the time, one near the best so far."""
        if self._strategy == "random" or not self._points or self._rng.random() < 0.5:
            return self._space.sample(self._rng)
        return self._space.mutate(self._fastest(1)[0], self._rng)

    def _untried(self, point: Point) -> Candidate | None:
        if point_key(point) in self._tried:
            return None
        candidate = self._space.realize(point)
        is_new = candidate is not None and point_key(candidate.decisions) not in self._tried
        self._tried.add(point_key(point))
        if candidate is not None:
            self._tried.add(point_key(candidate.decisions))
        return candidate if is_new else None

    def _fastest(self, count: int) -> list[Point]:
        return _best(self._points, self._speeds)[:count]

    def _evolved(self) -> list[Point]:
        """Untried points, the most promising first."""
        if self._strategy != "evolutionary" or len(self._points) < _FEWEST_FOR_A_MODEL:
            return []
        model = CostModel(self._points, self._speeds, self._rng.getrandbits(31))
        parents = [
            *self._fastest(_PARENTS),
            *(self._space.sample(self._rng) for _ in range(_PARENTS)),
        ]
        found: dict[str, Point] = {}
        ranked: list[Point] = []
        for _ in range(_GENERATIONS):
            children = (self._child(parents) for _ in range(_POPULATION))
            found |= {k: child for child in children if (k := point_key(child)) not in self._tried}
            if not found:
                break
            ranked = _best(list(found.values()), model.optimistic_speeds(list(found.values())))
            parents = ranked[:_PARENTS]
        return ranked

    def _child(self, parents: Sequence[Point]) -> Point:
        return self._space.mutate(self._rng.choice(parents), self._rng)


def _best(points: Sequence[Point], scores: Sequence[float]) -> list[Point]:
    return [points[index] for index in sorted(range(len(points)), key=lambda i: -scores[i])]
