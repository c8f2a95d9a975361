"""The cost model: a random forest that predicts a schedule's speed from its decisions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import copysign, log2
from typing import Any

import numpy as np

from ..runtime.extras import import_extra
from .spaces import Point

_TREES = 32


def forests() -> Any:
    return import_extra("sklearn.ensemble", "tune")


def _numbers(point: Point) -> Iterator[tuple[tuple[str, int], float]]:
    """Turn a point into features. Sizes are taken as logarithms, since their ratios matter."""
    for name, decision in point.items():
        for index, value in enumerate(decision if isinstance(decision, list) else [decision]):
            if isinstance(value, int):
                yield (name, index), copysign(log2(1 + abs(value)), value)


class CostModel:
    """Fitted to points and their speeds, in which a failure counts as zero."""

    def __init__(self, points: Sequence[Point], speeds: Sequence[float], seed: int) -> None:
        self._columns = sorted({key for point in points for key, _ in _numbers(point)})
        self._forest = forests().ExtraTreesRegressor(_TREES, random_state=seed)
        self._forest.fit(self._features(points), speeds)

    def _features(self, points: Sequence[Point]) -> np.ndarray:
        rows = (dict(_numbers(point)) for point in points)
        return np.array(
            [[0, *(row.get(key, -1) for key in self._columns)] for row in rows], "float32"
        )

    def optimistic_speeds(self, points: Sequence[Point]) -> list[float]:
        """Predict speeds, with a bonus where the trees disagree, to encourage exploration."""
        features = self._features(points)
        votes = np.array([tree.predict(features) for tree in self._forest.estimators_])
        return (votes.mean(axis=0) + 0.5 * votes.std(axis=0)).tolist()
