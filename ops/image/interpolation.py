"""Coordinate and interpolation formulas that work on both NumPy arrays and IR expressions.

Python's operators serve both. A formula receives the few other functions in an `Arithmetic`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...ir import relax, tir


class Arithmetic(NamedTuple):
    """The functions that a formula needs, either for NumPy arrays or for IR expressions."""

    cast: Callable[[Any, str], Any]
    where: Callable[[Any, Any, Any], Any]
    minimum: Callable[[Any, Any], Any]
    maximum: Callable[[Any, Any], Any]
    floor: Callable[[Any], Any]
    ceil: Callable[[Any], Any]
    round: Callable[[Any], Any]
    abs: Callable[[Any], Any]
    exp: Callable[[Any], Any]

    def clip(self, x: Any, least: Any, greatest: Any) -> Any:
        return self.minimum(self.maximum(x, least), greatest)

    def nearest_index(self, coordinate: Any, length: Any) -> Any:
        """Clamp an integral coordinate, or NaN, to an index below `length`."""
        # Far enough out to be beyond any axis, and exact in every working dtype.
        finite = self.where(coordinate > 0, self.minimum(coordinate, 2.0**62), 0)
        return self.minimum(self.cast(finite, "int64"), length - 1)


ARRAYS = Arithmetic(
    lambda x, dtype: np.asarray(x).astype(dtype),
    *(np.where, np.minimum, np.maximum, np.floor, np.ceil, np.rint, np.abs, np.exp),
)
EXPRESSIONS = Arithmetic(
    tir.cast,
    tir.select,
    tir.minimum,
    tir.maximum,
    *[partial(tir.intrinsic, name) for name in ("floor", "ceil", "round", "fabs", "exp")],
)

Tap = tuple[Any, Any]
"""An integral coordinate that an interpolation reads, and its weight."""


def linear_taps(m: Arithmetic, x: Any) -> list[Tap]:
    base = m.floor(x)
    return [(base, 1 - (x - base)), (base + 1, x - base)]


def cubic_taps(m: Arithmetic, x: Any, alpha: float) -> list[Tap]:
    """Keys's cubic convolution."""

    def near(d: Any) -> Any:
        return (d * (alpha + 2) - (alpha + 3)) * d * d + 1

    def far(d: Any) -> Any:
        return (((d - 5) * d + 8) * d - 4) * alpha

    base = m.floor(x)
    t = x - base
    return [
        (base - 1, far(t + 1)),
        (base, near(t)),
        (base + 1, near(1 - t)),
        (base + 2, far(2 - t)),
    ]


def with_size_per_axis(call: relax.Call, rank: int) -> relax.Call:
    """In a call on data and a size, a single number stands for all `rank` axes."""
    data, size = call.args
    if isinstance(size, relax.ShapeExpr) and len(size) == 1:
        return call.replace(args=(data, relax.ShapeExpr(size.values * rank)))
    return call
