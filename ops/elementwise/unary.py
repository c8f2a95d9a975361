"""Unary elementwise operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ... import ops
from ...ir import tir
from ...ir.relax import Expr
from ...ir.tir import PrimExpr, intrinsic
from ..precision import is_float
from .bases import Unary


class _Intrinsic(Unary):
    """A function of floats that is the intrinsic of the same name."""

    accepts = "float"

    def element(self, x: PrimExpr) -> PrimExpr:
        return intrinsic(self.name, x)


class Exp(_Intrinsic):
    """The exponential."""

    name = "exp"
    meaning = np.exp

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (upstream * self(x),)


class Log(_Intrinsic):
    """The natural logarithm."""

    name = "log"
    meaning = np.log

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (upstream / x,)


class Log2(_Intrinsic):
    """The logarithm to base 2."""

    name = "log2"
    meaning = np.log2

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (upstream / (x * math.log(2)),)


class Log10(_Intrinsic):
    """The logarithm to base 10."""

    name = "log10"
    meaning = np.log10

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (upstream / (x * math.log(10)),)


class Sqrt(_Intrinsic):
    """The square root."""

    name = "sqrt"
    meaning = np.sqrt

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (upstream * 0.5 / self(x),)


class Rsqrt(_Intrinsic):
    """One over the square root."""

    name = "rsqrt"

    def meaning(self, x: np.ndarray) -> np.ndarray:
        return 1 / np.sqrt(x)

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (upstream * -0.5 * self(x) / x,)


class Sigmoid(_Intrinsic):
    """The logistic function, `1 / (1 + exp(-x))`."""

    name = "sigmoid"

    def meaning(self, x: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        result = self(x)
        return (upstream * result * (1 - result),)


def _for_arrays(function: Callable[[float], float]) -> Callable[[Any], np.ndarray]:
    """A function of `math` that NumPy lacks, applied to each element."""

    def apply(x: Any) -> np.ndarray:
        x = np.asarray(x)
        flat = np.fromiter(map(function, x.ravel().tolist()), np.float64, x.size)
        return flat.reshape(x.shape).astype(x.dtype)

    return apply


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


erf, erfc, lgamma = map(_for_arrays, (math.erf, math.erfc, _lgamma))


class Erf(_Intrinsic):
    """The error function."""

    name = "erf"
    meaning = staticmethod(erf)

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (upstream * (2 / math.sqrt(math.pi)) * ops.exp(-(x * x)),)


class Erfc(_Intrinsic):
    """`1 - erf(x)`, accurate also where that is tiny."""

    name = "erfc"
    meaning = staticmethod(erfc)

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return Erf().gradient(-upstream, x)


class LogGamma(_Intrinsic):
    """The logarithm of the absolute value of the gamma function."""

    name = "lgamma"
    meaning = staticmethod(lgamma)


class Sin(_Intrinsic):
    """The sine."""

    name = "sin"
    meaning = np.sin

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (upstream * ops.cos(x),)


class Cos(_Intrinsic):
    """The cosine."""

    name = "cos"
    meaning = np.cos

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (-upstream * ops.sin(x),)


class Tan(_Intrinsic):
    """The tangent."""

    name = "tan"
    meaning = np.tan

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (upstream / ops.square(ops.cos(x)),)


class Asin(_Intrinsic):
    """The inverse sine."""

    name = "asin"
    meaning = np.arcsin

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (upstream * ops.rsqrt(1 - x * x),)


class Acos(_Intrinsic):
    """The inverse cosine."""

    name = "acos"
    meaning = np.arccos

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (-upstream * ops.rsqrt(1 - x * x),)


class Atan(_Intrinsic):
    """The inverse tangent."""

    name = "atan"
    meaning = np.arctan

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (upstream / (1 + x * x),)


class Sinh(_Intrinsic):
    """The hyperbolic sine."""

    name = "sinh"
    meaning = np.sinh

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (upstream * ops.cosh(x),)


class Cosh(_Intrinsic):
    """The hyperbolic cosine."""

    name = "cosh"
    meaning = np.cosh

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (upstream * ops.sinh(x),)


class Tanh(_Intrinsic):
    """The hyperbolic tangent."""

    name = "tanh"
    meaning = np.tanh

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (upstream * (1 - ops.square(self(x))),)


class Asinh(_Intrinsic):
    """The inverse hyperbolic sine."""

    name = "asinh"
    meaning = np.arcsinh

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (upstream * ops.rsqrt(x * x + 1),)


class Acosh(_Intrinsic):
    """The inverse hyperbolic cosine."""

    name = "acosh"
    meaning = np.arccosh

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (upstream * ops.rsqrt(x * x - 1),)


class Atanh(_Intrinsic):
    """The inverse hyperbolic tangent."""

    name = "atanh"
    meaning = np.arctanh

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (upstream / (1 - x * x),)


class _Rounding(Unary):
    """A step function that leaves integers as they are."""

    rounds: ClassVar[np.ufunc]

    def meaning(self, x: np.ndarray) -> np.ndarray:
        return self.rounds(x) if x.dtype.kind == "f" else x

    def element(self, x: PrimExpr) -> PrimExpr:
        return intrinsic(self.name, x) if is_float(x) else x

    def gradient(self, upstream: Expr, x: Expr) -> tuple[None]:
        return (None,)


class Floor(_Rounding):
    """Round down."""

    name = "floor"
    rounds = np.floor


class Ceil(_Rounding):
    """Round up."""

    name = "ceil"
    rounds = np.ceil


class Trunc(_Rounding):
    """Round towards zero."""

    name = "trunc"
    rounds = np.trunc


class Round(_Rounding):
    """Round to the nearest integer, and ties to the even one."""

    name = "round"
    rounds = np.rint


class Negative(Unary):
    """The opposite number."""

    name = "negative"
    meaning = np.negative

    def element(self, x: PrimExpr) -> PrimExpr:
        return -x

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (-upstream,)


class Abs(Unary):
    """The absolute value."""

    name = "abs"
    meaning = np.abs

    def element(self, x: PrimExpr) -> PrimExpr:
        return intrinsic("fabs", x) if is_float(x) else tir.select(x < 0, 0 - x, x)

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (upstream * ops.sign(x),)


class Sign(Unary):
    """-1, 0 or 1 by the sign; NaN stays NaN."""

    name = "sign"
    meaning = np.sign

    def element(self, x: PrimExpr) -> PrimExpr:
        return tir.select(x > 0, 1, tir.select(x < 0, tir.cast(-1, x.dtype), x))

    def gradient(self, upstream: Expr, x: Expr) -> tuple[None]:
        return (None,)


class Square(Unary):
    """The square."""

    name = "square"
    meaning = np.square

    def element(self, x: PrimExpr) -> PrimExpr:
        return x * x

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        return (upstream * 2 * x,)


class BitwiseNot(Unary):
    """Flip every bit; for bool, the opposite."""

    name = "bitwise_not"
    accepts = "bool int uint"
    widens = False
    meaning = np.invert

    def element(self, x: PrimExpr) -> PrimExpr:
        return tir.logical_not(x) if x.dtype == "bool" else ~x


class LogicalNot(Unary):
    """One where the element is zero and zero elsewhere, in the same dtype."""

    name = "logical_not"
    widens = False
    meaning = np.logical_not

    def element(self, x: PrimExpr) -> PrimExpr:
        return tir.logical_not(tir.cast(x, "bool"))

    def gradient(self, upstream: Expr, x: Expr) -> tuple[None]:
        return (None,)


class IsNan(Unary):
    """Whether the element is NaN."""

    name = "isnan"
    gives = "bool"
    meaning = np.isnan

    def element(self, x: PrimExpr) -> PrimExpr | bool:
        return intrinsic("isnan", x) if is_float(x) else False


class IsInf(Unary):
    """Whether the element is infinite."""

    name = "isinf"
    gives = "bool"
    meaning = np.isinf

    def element(self, x: PrimExpr) -> PrimExpr | bool:
        return intrinsic("fabs", x) == math.inf if is_float(x) else False


class IsFinite(Unary):
    """Whether the element is neither infinite nor NaN."""

    name = "isfinite"
    gives = "bool"
    meaning = np.isfinite

    def element(self, x: PrimExpr) -> PrimExpr | bool:
        return intrinsic("fabs", x) < math.inf if is_float(x) else True
