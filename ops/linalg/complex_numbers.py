"""Complex arithmetic on pairs of expressions, for the lowerings of the Fourier transform."""

from __future__ import annotations

import math
from typing import Any

from ...ir import tir

Complex = tuple[Any, Any]
"""The real and the imaginary part of a number."""


def times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def conjugate(z: Complex) -> Complex:
    return z[0], -z[1]


def rotation(half_turns: tir.PrimExpr) -> Complex:
    """The number of size one at the angle `half_turns * pi`."""
    angle = half_turns * math.pi
    return tir.intrinsic("cos", angle), tir.intrinsic("sin", angle)
