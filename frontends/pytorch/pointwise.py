"""Converters of elementwise operators: arithmetic, comparisons, activations and casts."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ... import ops
from ...ir import dtype_info
from ...ir.relax import Expr
from ...ops.precision import working_dtype
from ...runtime.dtypes import numpy_dtype
from ..composite_ops import expm1, log1p
from .converter_context import Converter, Converters, Site, dims_of, dtype_of, rank_of

_SAME_NAMES = (
    "abs acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor "
    "ceil copysign cos cosh erf erfc exp floor hypot lgamma log log10 log2 maximum minimum "
    "nextafter rsqrt sigmoid sin sinh sqrt square tan tanh trunc"
)
_RENAMED = {
    **{name: name for name in _SAME_NAMES.split()},
    "neg": "negative",
    "remainder": "floor_mod",
    "fmod": "mod",
    "logaddexp": "log_add_exp",
    "bitwise_left_shift": "left_shift",
    "bitwise_right_shift": "right_shift",
    "__lshift__": "left_shift",
    "__rshift__": "right_shift",
    "round.default": "round",
    "relu": "nn.relu",
    "silu": "nn.silu",
    # The result is bool, so the operands become bool first.
    **{f"logical_{name}": f"logical_{name}" for name in ("and", "or", "xor", "not")},
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}


def _promoted(function: Callable[..., Expr]) -> Converter:
    """PyTorch computes in the dtype of the result."""
    return lambda site, *operands: function(*map(site.tensor, operands))


def _compared(name: str) -> Converter:
    def convert(site: Site, a: Any, b: Any) -> Expr:
        dtype = site.common_dtype()
        return ops.operator_function(name)(site.tensor(a, dtype), site.tensor(b, dtype))

    return convert


def _float_test(name: str) -> Converter:
    def convert(site: Site, x: Expr) -> Expr:
        is_float = dtype_info(dtype_of(x)).is_float
        return (
            ops.operator_function(name)(x) if is_float else site.full(site.dims, name == "isfinite")
        )

    return convert


def _unless_nan(choose: Callable[..., Expr], a: Expr, b: Expr) -> Expr:
    return ops.where(ops.not_equal(a, a), b, ops.where(ops.not_equal(b, b), a, choose(a, b)))


def _sign(x: Expr) -> Expr:
    """That of NaN is zero."""
    return x if dtype_of(x) == "bool" else ops.where(ops.equal(x, x), ops.sign(x), 0)


def _sign_bit(x: Expr) -> Expr:
    return (ops.copysign(1, x) if dtype_info(dtype_of(x)).is_float else x) < 0


def _round_to(site: Site, x: Expr, digits: int) -> Expr:
    x, scale = site.wide(x), 10.0 ** abs(digits)
    return ops.round(x / scale) * scale if digits < 0 else ops.round(x * scale) / scale


CONVERTERS = Converters(
    {
        **{key: _promoted(ops.operator_function(name)) for key, name in _RENAMED.items()},
        **{key: _compared(name) for key, name in _COMPARISONS.items()},
        **{name: _float_test(name) for name in ("isnan", "isinf", "isfinite")},
        "prims.fma": lambda site, a, b, c: site.wide(a) * site.wide(b) + site.wide(c),
        "ldexp": lambda site, x, n: site.tensor(x, "float64") * 2 ** site.tensor(n, "float64"),
        "angle": _promoted(lambda x: ops.atan2(0, ops.where(ops.equal(x, 0), 1, x))),
        "reciprocal": _promoted(lambda x: 1 / x),
        "log1p": _promoted(log1p),
        "exp2": _promoted(lambda x: ops.power(2, x)),
        "expm1": _promoted(expm1),
        "fmax": _promoted(partial(_unless_nan, ops.maximum)),
        "fmin": _promoted(partial(_unless_nan, ops.minimum)),
        "signbit": lambda site, x: _sign_bit(x),
        "round.decimals": _round_to,
        "sign": _promoted(_sign),
        "leaky_relu": lambda site, x, slope: ops.nn.leakyrelu(x, slope),
        "softplus": lambda site, x, beta, threshold: ops.nn.softplus(x, beta, threshold),
        "prelu": lambda site, x, weight: ops.nn.prelu(
            x, ops.flatten(weight), min(1, rank_of(x) - 1)
        ),
    }
)


def _operands(site: Site, *operands: Any) -> list[Expr]:
    """As tensors of the result's dtype, or of float32 if a scalar would be rounded to a half.

    PyTorch keeps a scalar in float32, so it may even lie outside the range of float16.
    """

    def fits(value: Any) -> bool:
        if isinstance(value, Expr):
            return rank_of(value) > 0 or dtype_of(value) == site.dtype
        with np.errstate(all="ignore"):
            kind = numpy_dtype(site.dtype).type
            return isinstance(value, (int, float)) and float(kind(float(value))) == value

    is_narrow = dtype_info(site.dtype).is_float and working_dtype(site.dtype) != site.dtype
    return list(
        map(site.wide if is_narrow and not all(map(fits, operands)) else site.tensor, operands)
    )


def _sum(combine: Callable[[Expr, Expr], Expr]) -> Converter:
    def convert(site: Site, a: Any, b: Any, alpha: Any) -> Expr:
        if isinstance(alpha, (int, float)) and alpha == 1:
            return combine(*_operands(site, a, b))
        return combine(site.wide(a), site.wide(b) * site.wide(alpha))

    return convert


CONVERTERS.of("add.Tensor", "add.Scalar")(_sum(ops.add))
CONVERTERS.of("sub.Tensor", "sub.Scalar")(_sum(ops.subtract))
CONVERTERS.of("rsub")(lambda site, a, b, alpha: _sum(ops.subtract)(site, b, a, alpha))


@CONVERTERS.of("mul")
def _multiply(site: Site, a: Any, b: Any) -> Expr:
    return ops.multiply(*_operands(site, a, b))


@CONVERTERS.of("div")
def _divide(site: Site, a: Any, b: Any, rounding: str | None = None) -> Expr:
    a, b = _operands(site, a, b)
    if rounding == "floor":
        return ops.floor_divide(a, b)
    return ops.trunc(a / b) if rounding == "trunc" and dtype_info(site.dtype).is_float else a / b


@CONVERTERS.of("floor_divide")
def _floor_divide(site: Site, a: Any, b: Any) -> Expr:
    return _divide(site, a, b, "floor")


@CONVERTERS.of("pow")
def _power(site: Site, base: Any, exponent: Any) -> Expr:
    x, wide = site.tensor(base), site.wide(base)
    if not (isinstance(exponent, Expr) or dtype_info(site.dtype).is_float):
        site.require(exponent >= 0, "integers to negative integer powers are not allowed")
    if isinstance(exponent, (int, float)):
        cheaper = {1: x, 2: x * x, 3: wide * wide * wide, 0.5: ops.sqrt(x), -0.5: ops.rsqrt(x)}
        if exponent in cheaper:
            return cheaper[exponent]
    return ops.power(x, site.tensor(exponent))


@CONVERTERS.of("clamp", "hardtanh")
def _clamp(site: Site, x: Expr, least: Any, greatest: Any) -> Expr:
    x = site.tensor(x)
    x = x if least is None else ops.maximum(x, site.tensor(least))
    return x if greatest is None else ops.minimum(x, site.tensor(greatest))


@CONVERTERS.of("where.self")
def _where(site: Site, condition: Expr, a: Any, b: Any) -> Expr:
    return ops.where(site.tensor(condition, "bool"), site.tensor(a), site.tensor(b))


@CONVERTERS.of("masked_fill")
def _masked_fill(site: Site, x: Expr, mask: Expr, value: Any) -> Expr:
    return _where(site, mask, value, x)


@CONVERTERS.of("gelu")
def _gelu(site: Site, x: Expr, approximate: str) -> Expr:
    return ops.nn.gelu_tanh(x) if approximate == "tanh" else ops.nn.gelu(x)


@CONVERTERS.of("elu")
def _elu(site: Site, x: Expr, alpha: float, scale: float, input_scale: float) -> Expr:
    x = site.wide(x)
    result = ops.where(x > 0, x, expm1(x if input_scale == 1 else x * input_scale) * alpha)
    return result if scale == 1 else result * scale


@CONVERTERS.of("alias", "clone", "detach", "lift_fresh", "lift_fresh_copy")
@CONVERTERS.of("_to_copy", "prims.convert_element_type")
def _same_values(site: Site, x: Expr, *_: Any) -> Expr:
    return site.tensor(x)


@CONVERTERS.of("copy")
def _copy(site: Site, target: Expr, source: Any, *_: Any) -> Expr:
    source = site.tensor(source)
    if rank_of(source) > rank_of(target):
        source = ops.reshape(source, dims_of(source)[rank_of(source) - rank_of(target) :])
    return ops.broadcast_to(source, dims_of(target))
