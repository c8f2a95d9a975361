"""Converters of elementwise operators: arithmetic, comparisons and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from .... import ops
from ....ir import dtype_info
from ....ir.relax import Expr
from ... import composite_ops
from ..errors import ONNXError
from ..node import Node, in_float32


def _same_as(name: str) -> Callable[..., Expr]:
    return lambda node, *inputs: ops.operator_function(name)(*inputs)


def _binary(name: str) -> Callable[..., Expr]:
    def convert(node: Node, a: Expr, b: Expr, *, broadcast: int = 0, axis: Any = None) -> Expr:
        return ops.operator_function(name)(a, _aligned(node, a, b, broadcast, axis))

    return convert


def _aligned(node: Node, a: Expr, b: Expr, broadcast: int, axis: int | None) -> Expr:
    """Before opset 7, the axes of `b` match those of `a` from `axis` on."""
    if not broadcast or axis is None or not node.rank(b):
        return b
    return ops.expand_dims(b, range(node.axis(axis, node.rank(a)) + node.rank(b) - node.rank(a), 0))


def _folding(name: str) -> Callable[..., Expr]:
    return lambda node, *xs: reduce(lambda a, b: node.emit(ops.operator_function(name)(a, b)), xs)


Abs, Neg, Sign = _same_as("abs"), _same_as("negative"), _same_as("sign")
Floor, Ceil, Round = _same_as("floor"), _same_as("ceil"), _same_as("round")
Exp, Log, Sqrt = _same_as("exp"), _same_as("log"), _same_as("sqrt")
Sin, Cos, Tan = _same_as("sin"), _same_as("cos"), _same_as("tan")
Asin, Acos, Atan = _same_as("asin"), _same_as("acos"), _same_as("atan")
Sinh, Cosh, Tanh = _same_as("sinh"), _same_as("cosh"), _same_as("tanh")
Asinh, Acosh, Atanh = _same_as("asinh"), _same_as("acosh"), _same_as("atanh")
Sigmoid, Relu, IsNaN = _same_as("sigmoid"), _same_as("nn.relu"), _same_as("isnan")
Add, Sub, Mul, Div = _binary("add"), _binary("subtract"), _binary("multiply"), _binary("divide")
Equal, Less, Greater = _binary("equal"), _binary("less"), _binary("greater")
LessOrEqual, GreaterOrEqual = _same_as("less_equal"), _same_as("greater_equal")
And, Or, Xor = _binary("logical_and"), _binary("logical_or"), _binary("logical_xor")
Not, Where = _same_as("logical_not"), _same_as("where")
BitwiseAnd, BitwiseOr = _same_as("bitwise_and"), _same_as("bitwise_or")
BitwiseXor, BitwiseNot = _same_as("bitwise_xor"), _same_as("bitwise_not")
Sum, Max, Min = in_float32(_folding("add")), _folding("maximum"), _folding("minimum")


def Identity(node: Node, value: Any) -> Any:
    return value


@in_float32
def Mean(node: Node, *inputs: Expr) -> Expr:
    return Sum(node, *inputs) / len(inputs)


def Erf(node: Node, x: Expr) -> Expr:
    dtype = node.dtype(x)  # Opset 9 takes integers too.
    return ops.erf(x if dtype_info(dtype).is_float else x.astype("float64")).astype(dtype)


def Reciprocal(node: Node, x: Expr) -> Expr:
    return 1 / x


def Mod(node: Node, a: Expr, b: Expr, *, fmod: int) -> Expr:
    return ops.mod(a, b) if fmod else ops.floor_mod(a, b)


def Pow(node: Node, base: Expr, exponent: Expr, *, broadcast: int = 0, axis: Any = None) -> Expr:
    exponent = _aligned(node, base, exponent, broadcast, axis)
    dtype, given = node.dtype(base), node.dtype(exponent)
    number = node.number(exponent)
    is_exact = number is not None and node.number(exponent.astype(dtype)) == number
    if is_exact or dtype == given or not any(dtype_info(t).is_float for t in (dtype, given)):
        return ops.power(base, exponent.astype(dtype))
    # The base's dtype would round the exponent, and might make an odd one even.
    return ops.power(base.astype("float64"), exponent.astype("float64")).astype(dtype)


def BitShift(node: Node, x: Expr, count: Expr, *, direction: str) -> Expr:
    return {"LEFT": ops.left_shift, "RIGHT": ops.right_shift}[direction](x, count)


def IsInf(node: Node, x: Expr, *, detect_negative: int, detect_positive: int) -> Expr:
    if detect_negative and detect_positive:
        return ops.isinf(x)
    if not (detect_negative or detect_positive):
        return ops.zeros_like(x, "bool")
    return ops.logical_and(ops.isinf(x), x > 0 if detect_positive else x < 0)


def Clip(node: Node, x: Expr, min: Any = None, max: Any = None) -> Expr:
    low, high = (node.number(b) if isinstance(b, Expr) else b for b in (min, max))
    if low is not None and high is not None and node.dtype(x) != "uint64":
        return ops.clip(x, low, high)
    x = x if min is None else ops.maximum(x, min)
    return x if max is None else ops.minimum(x, max)


def Log1p(node: Node, x: Expr) -> Expr:
    return composite_ops.log1p(x)


def Expm1(node: Node, x: Expr) -> Expr:
    return composite_ops.expm1(x)


def LeakyRelu(node: Node, x: Expr, *, alpha: float) -> Expr:
    return ops.nn.leakyrelu(x, alpha)


def PRelu(node: Node, x: Expr, slope: Expr) -> Expr:
    if node.version < 7 and node.rank(slope) == 1 and node.rank(x) > 1:
        slope = node.along(slope, 1, node.rank(x))  # There is a slope for each channel.
    return ops.where(x < 0, x * slope, x)


@in_float32
def Elu(node: Node, x: Expr, *, alpha: float) -> Expr:
    return ops.where(x < 0, Expm1(node, x) * alpha, x)


@in_float32
def Celu(node: Node, x: Expr, *, alpha: float) -> Expr:
    return ops.where(x < 0, composite_ops.expm1(x / alpha) * alpha, x)


@in_float32
def Selu(node: Node, x: Expr, *, alpha: float, gamma: float) -> Expr:
    return Elu(node, x, alpha=alpha) * gamma


@in_float32
def HardSigmoid(node: Node, x: Expr, *, alpha: float, beta: float) -> Expr:
    return ops.clip(x * alpha + beta, 0, 1)


def Softplus(node: Node, x: Expr) -> Expr:
    return ops.log_add_exp(x, 0)


@in_float32
def Softsign(node: Node, x: Expr) -> Expr:
    return x / (ops.abs(x) + 1)


@in_float32
def ThresholdedRelu(node: Node, x: Expr, *, alpha: float) -> Expr:
    return ops.where(x > alpha, x, 0)


@in_float32
def Shrink(node: Node, x: Expr, *, lambd: float, bias: float) -> Expr:
    # ONNX's own function would first make integers of the two attributes.
    wide = x if dtype_info(node.dtype(x)).is_float else x.astype("float64")
    shrunk = ops.where(wide < -lambd, wide + bias, ops.where(wide > lambd, wide - bias, 0))
    return shrunk.astype(node.dtype(x))


def Gelu(node: Node, x: Expr, *, approximate: str) -> Expr:
    return {"none": ops.nn.gelu, "tanh": ops.nn.gelu_tanh}[approximate](x)


ACTIVATIONS: dict[str, tuple[Callable[..., Expr], dict[str, float]]] = {
    "Affine": (lambda node, x, alpha, beta: x * alpha + beta, {"alpha": 1.0, "beta": 0.0}),
    "Clip": (Clip, {"min": -math.inf, "max": math.inf}),
    "Elu": (Elu, {"alpha": 1.0}),
    "HardSigmoid": (HardSigmoid, {"alpha": 0.2, "beta": 0.5}),
    "LeakyRelu": (LeakyRelu, {"alpha": 0.01}),
    "ParametricSoftplus": (
        lambda node, x, alpha, beta: Softplus(node, x * beta) * alpha,
        {"alpha": 1.0, "beta": 1.0},
    ),
    "Relu": (Relu, {}),
    "ScaledTanh": (
        lambda node, x, alpha, beta: ops.tanh(x * beta) * alpha,
        {"alpha": 1.0, "beta": 1.0},
    ),
    "Selu": (Selu, {"alpha": 1.6732632423543772, "gamma": 1.0507009873554805}),
    "Sigmoid": (Sigmoid, {}),
    "Softplus": (Softplus, {}),
    "Softsign": (Softsign, {}),
    "Tanh": (Tanh, {}),
    "ThresholdedRelu": (ThresholdedRelu, {"alpha": 1.0}),
}
"""The functions that other operators name in an attribute, with their parameters' defaults."""


def activation(name: str) -> tuple[Callable[..., Expr], dict[str, float]]:
    """The entry of `ACTIVATIONS` for a name in any case."""
    for known, entry in ACTIVATIONS.items():
        if known.lower() == name.lower():
            return entry
    raise ONNXError(f"the activation {name!r} is not supported")
