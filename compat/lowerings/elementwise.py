"""Elementwise operators. TVM computes an activation in a stage for each step of its formula."""

from __future__ import annotations

import math
from typing import Any

from ...builder import te
from ...builder.te.broadcast import broadcast_map
from ...ir import tir
from .table import is_wide_float, lowers

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def stage(name: str, element: Any, *operands: Any) -> te.Tensor:
    """A stage that applies `element` to tensors, and to numbers of the first tensor's dtype."""
    dtype = next(each.dtype for each in operands if isinstance(each, te.Tensor))
    typed = [x if isinstance(x, te.Tensor) else tir.cast(x, dtype) for x in operands]
    return broadcast_map(element, typed, name)


def add(a: Any, b: Any) -> te.Tensor:
    return stage("T_add", tir.Add, a, b)


def subtract(a: Any, b: Any) -> te.Tensor:
    return stage("T_subtract", tir.Sub, a, b)


def multiply(a: Any, b: Any) -> te.Tensor:
    return stage("T_multiply", tir.Mul, a, b)


def divide(a: Any, b: Any) -> te.Tensor:
    return stage("T_divide", tir.Div, a, b)


def apply(intrinsic: str, x: te.Tensor) -> te.Tensor:
    return stage("compute", lambda value: tir.intrinsic(intrinsic, value), x)


@lowers("nn.silu", when=is_wide_float)
def _silu(op: Any, x: te.Tensor) -> te.Tensor:
    return multiply(x, apply("sigmoid", x))


@lowers("nn.gelu", when=is_wide_float)
def _gelu(op: Any, x: te.Tensor) -> te.Tensor:
    return multiply(x, add(0.5, multiply(apply("erf", multiply(x, 0.5**0.5)), 0.5)))


@lowers("nn.gelu_tanh", when=is_wide_float)
def _gelu_tanh(op: Any, x: te.Tensor) -> te.Tensor:
    cubic = add(1.0, multiply(multiply(0.044715, x), x))
    inner = multiply(multiply(math.sqrt(2 / math.pi), x), cubic)
    return multiply(multiply(0.5, x), add(1.0, apply("tanh", inner)))


@lowers("nn.selu", when=is_wide_float)
def _selu(op: Any, x: te.Tensor) -> te.Tensor:
    below = multiply(_SELU_ALPHA, subtract(apply("exp", x), 1.0))
    parts = stage("T_maximum", tir.Max, x, 0.0), stage("T_minimum", tir.Min, 0.0, below)
    return multiply(_SELU_SCALE, add(*parts))


def _has_ordered_bounds(call: Any) -> bool:
    low, high = (getattr(each.struct_info.value, "value", math.nan) for each in call.args[1:])
    return is_wide_float(call) and low <= high


@lowers("clip", when=_has_ordered_bounds)
def _clip(op: Any, x: te.Tensor, low: tir.PrimExpr, high: tir.PrimExpr) -> te.Tensor:
    return stage("compute", lambda x, low, high: tir.Max(tir.Min(x, high), low), x, low, high)


@lowers("where")
def _where(op: Any, *operands: te.Tensor) -> te.Tensor:
    def element(condition: Any, a: Any, b: Any) -> tir.PrimExpr:
        return tir.Select(tir.LT(tir.const(0, "int64"), tir.Cast("int64", condition)), a, b)

    return broadcast_map(element, operands, "T_where")


@lowers("logical_and", "logical_or", when=lambda call: call.args[0].struct_info.dtype == "bool")
def _logical(op: Any, a: te.Tensor, b: te.Tensor) -> te.Tensor:
    return stage(f"T_{op.name}", tir.And if op.name == "logical_and" else tir.Or, a, b)


def _is_infinite(x: tir.PrimExpr) -> tir.PrimExpr:
    size = tir.intrinsic("fabs", x)
    return tir.And(tir.EQ(size, tir.const(math.inf, x.dtype)), tir.Not(te.isnan(x)))


@lowers("isinf", when=lambda call: call.args[0].struct_info.dtype in ("float32", "float64"))
def _isinf(op: Any, x: te.Tensor) -> te.Tensor:
    return stage("compute", _is_infinite, x)


@lowers("isfinite", when=lambda call: call.args[0].struct_info.dtype in ("float32", "float64"))
def _isfinite(op: Any, x: te.Tensor) -> te.Tensor:
    def element(value: tir.PrimExpr) -> tir.PrimExpr:
        is_other = tir.NE(tir.intrinsic("fabs", value), tir.const(math.inf, value.dtype))
        return tir.And(tir.Or(is_other, te.isnan(value)), tir.Not(te.isnan(value)))

    return stage("compute", element, x)
