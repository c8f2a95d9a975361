"""Converters of special functions that Relax lacks, such as `erfinv`, computed in float64."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ... import ops
from ...ir.relax import Expr
from .converter_context import Converters, Site

CONVERTERS = Converters()

_ROOT_OF_PI = math.sqrt(math.pi)


def _series(x: Expr, coefficients: Sequence[float]) -> Expr:
    """`coefficients[0] + coefficients[1] * x + ...`"""
    total = x * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        total = (total + coefficient) * x
    return total + coefficients[0]


def _scaled_erfc(x: Expr) -> Expr:
    """`exp(x * x) * erfc(x)`, by its asymptotic series where the factors leave float64's range."""
    far = _series(0.5 / (x * x), [1, -1, 3, -15, 105, -945, 10395]) / (x * _ROOT_OF_PI)
    return ops.where(x > 25, far, ops.exp(x * x) * ops.erfc(x))


@CONVERTERS.of("special_erfcx")
def _erfcx(site: Site, x: Expr) -> Expr:
    return _scaled_erfc(site.tensor(x, "float64"))


def _inverse_erf(site: Site, y: Expr, rest: Expr) -> Expr:
    """The `x` with `erf(x) == y`. `rest` is `1 - abs(y)`, which the caller may know better."""
    size, emit = ops.abs(y), site.builder.emit
    # The first guess is from a closed form that approximates erf, and is right to 0.2%.
    logarithm = ops.log(rest * (1 + size))
    middle = logarithm / 2 + 2 / (math.pi * 0.147)
    x = emit(ops.sqrt(ops.maximum(ops.sqrt(middle * middle - logarithm / 0.147) - middle, 0)))
    for _ in range(3):
        # A step of Halley's method.
        error = ops.where(size < 0.5, ops.erf(x) - size, rest - ops.erfc(x))
        step = emit(error * ops.exp(x * x) * (_ROOT_OF_PI / 2))
        x = emit(x - step / (1 + x * step))
    x = ops.where(
        rest > 0, x, ops.where(ops.equal(rest, 0), site.tensor(math.inf, "float64"), math.nan)
    )
    return ops.copysign(x, y)


@CONVERTERS.of("erfinv")
def _erfinv(site: Site, x: Expr) -> Expr:
    x = site.tensor(x, "float64")
    return _inverse_erf(site, x, 1 - ops.abs(x))


@CONVERTERS.of("special_ndtri")
def _normal_quantile(site: Site, x: Expr) -> Expr:
    x = site.tensor(x, "float64")
    return _inverse_erf(site, x * 2 - 1, ops.minimum(x, 1 - x) * 2) * math.sqrt(2)


@CONVERTERS.of("digamma")
def _digamma(site: Site, x: Expr) -> Expr:
    """By reflection to positive numbers, and recurrence up to where the asymptotic series holds."""
    x, steps = site.tensor(x, "float64"), 10
    near = site.builder.emit(ops.where(x < 0, 1 - x, x))
    far = site.builder.emit(near + steps)
    terms = [0, 1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12]
    result = ops.log(far) - 0.5 / far - _series(1 / (far * far), terms) - 1 / near
    for step in range(1, steps):
        result -= 1 / (near + step)
    fraction = x - ops.round(x)
    reflected = ops.where(
        ops.equal(fraction, 0), math.nan, result - math.pi / ops.tan(fraction * math.pi)
    )
    return ops.where(x < 0, reflected, result)
