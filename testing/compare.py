"""Assertions about results, sizes and gradients."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..analysis.arith import can_prove_equal
from ..passes.checking.results import comparable


def assert_allclose(
    actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7, verbose: bool = True
) -> None:
    """Like NumPy's, but it takes Weft's tensors and tuples of them, and never broadcasts."""
    __tracebackhide__ = True
    if isinstance(actual, tuple) and isinstance(desired, (tuple, list)):
        if len(actual) != len(desired):
            raise AssertionError(f"a tuple of {len(actual)} is not one of {len(desired)}")
        for one, other in zip(actual, desired, strict=True):
            assert_allclose(one, other, rtol, atol, verbose)
        return
    actual, desired = comparable(actual), comparable(desired)
    if actual.shape != desired.shape:
        raise AssertionError(f"the shape is {actual.shape}, not {desired.shape}")
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol, verbose=verbose)


def assert_prim_expr_equal(lhs: Any, rhs: Any) -> None:
    """Raise `AssertionError` unless two scalar expressions are provably equal."""
    __tracebackhide__ = True
    if not can_prove_equal(lhs, rhs):
        raise AssertionError(f"{lhs!r} is not provably equal to {rhs!r}")


def check_numerical_grads(
    function: Callable[..., Any],
    input_values: Sequence[Any] | Mapping[str, Any],
    grad_values: Sequence[Any] | Mapping[str, Any],
    function_value: float | None = None,
    delta: float = 1e-3,
    atol: float = 1e-2,
    rtol: float = 0.1,
) -> None:
    """Compare gradients with finite differences.

    Args:
        function: Takes arrays, by position or by name like `input_values`, and gives a number.
        input_values: The point.
        grad_values: The gradients to check. A dictionary may leave inputs out.
        function_value: The function's value at the point, if it is known.
        delta: The step.
        atol: The tolerance for one element; that of a gradient grows with the root of its size.
        rtol: The tolerance relative to the gradient's norm.

    Raises:
        AssertionError: If a gradient has the wrong shape, is not finite, or is too far off.
    """
    __tracebackhide__ = True
    is_named = isinstance(input_values, Mapping)
    point: dict[Any, Any]
    point, claimed = (
        dict(each if isinstance(each, Mapping) else enumerate(each))
        for each in (input_values, grad_values)
    )

    def at(changes: Mapping[Any, Any]) -> float:
        values = point | dict(changes)
        return float(function(**values) if is_named else function(*values.values()))

    centre = at({}) if function_value is None else function_value
    for name, gradient in claimed.items():
        gradient, original = comparable(gradient), np.asarray(point[name])
        if gradient.shape != original.shape:
            raise AssertionError(
                f"the gradient of {name} is {gradient.shape}, not {original.shape}"
            )
        estimate = np.zeros(original.shape)
        for index in np.ndindex(original.shape):
            slopes = []
            for step in (delta, -delta):
                moved = original.copy()
                moved[index] += step
                slopes.append((at({name: moved}) - centre) / step)
            # At a kink, any slope between the two one-sided derivatives is valid.
            estimate[index] = np.clip(gradient[index], min(slopes), max(slopes))
        distance = np.linalg.norm(estimate - gradient)
        if not distance <= atol * np.sqrt(gradient.size) + rtol * np.linalg.norm(estimate):
            raise AssertionError(
                f"the gradient of {name} is {distance:g} away from its finite differences\n"
                f"given: {gradient}\nestimated: {estimate}"
            )
