"""Compare the results of programs."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir.dtype import FLOAT_BITS

_TOLERANCES = {8: 0.25, 16: 2e-2, 32: 1e-4, 64: 1e-9}
"""For each float width, the relative difference that rounding can explain."""


def as_numpy(value: Any) -> Any:
    """A copy of a program's result in which each tensor is an array and each shape a tuple."""
    if isinstance(value, (tuple, list)):
        return tuple(map(as_numpy, value))
    if hasattr(value, "numpy"):
        return np.array(value.numpy())
    return np.array(value) if isinstance(value, np.ndarray) else value


def comparable(value: Any) -> np.ndarray:
    array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    return array.astype(np.float64) if array.dtype.name in FLOAT_BITS else array


def find_difference(expected: Any, actual: Any, tolerance: float | None = None) -> str | None:
    """Describe how two results differ by more than rounding, or return None if they do not.

    Floats may differ by `tolerance` times the largest finite element, or times 1 if that is less.
    The default tolerance depends on the dtype. All other values must be equal.
    """
    if isinstance(expected, (tuple, list)):
        if not isinstance(actual, (tuple, list)) or len(actual) != len(expected):
            return f"it is no longer a tuple of {len(expected)}"
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            if found := find_difference(*pair, tolerance):
                return f"in field {index}, {found}"
        return None
    if callable(expected):
        return None if callable(actual) else "it is no longer a function"
    expected, actual = as_numpy(expected), as_numpy(actual)
    if isinstance(actual, tuple):
        return "it is a tuple, and was not"
    if isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
        if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
            return f"it is {actual.dtype}{[*actual.shape]}, not {expected.dtype}{[*expected.shape]}"
    elif isinstance(expected, np.ndarray) or isinstance(actual, np.ndarray):
        return f"it is a {type(actual).__name__}, not a {type(expected).__name__}"
    return _element_difference(np.asarray(expected), np.asarray(actual), tolerance)


def _element_difference(
    expected: np.ndarray, actual: np.ndarray, tolerance: float | None
) -> str | None:
    if bits := FLOAT_BITS.get(expected.dtype.name):
        old, new = comparable(expected), comparable(actual)
        scale = np.abs(old[np.isfinite(old)]).max(initial=1.0)
        allowed = scale * (_TOLERANCES.get(bits, 0.5) if tolerance is None else tolerance)
        wrong = ~np.isclose(new, old, rtol=0, atol=allowed, equal_nan=True)
    else:
        wrong = np.asarray(expected != actual)
    if not wrong.any():
        return None
    first = np.unravel_index(int(wrong.argmax()), wrong.shape)
    return (
        f"{wrong.sum()} of {wrong.size} elements differ; the first, at {[*map(int, first)]}, "
        f"is {actual[first]!s} instead of {expected[first]!s}"
    )
