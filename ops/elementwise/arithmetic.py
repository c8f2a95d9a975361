"""Binary arithmetic, with broadcasting."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from ... import ops
from ...builder import te
from ...builder.te.broadcast import broadcast_map
from ...builder.te.loops import Local, as_stmt, grid, store, when
from ...ir import dtype_info, tir
from ...ir.relax import Expr, StructInfo, TensorStructInfo
from ...ir.tir import PrimExpr, intrinsic
from ..base import Gradients
from ..precision import is_float
from ..rules import broadcast_info, common_dtype
from .bases import Binary, Elementwise, unbroadcast


class Add(Binary):
    """The sum."""

    name = "add"
    meaning = np.add
    element = staticmethod(tir.add)

    def gradient(self, upstream: Expr, x1: Expr, x2: Expr) -> Gradients:
        return unbroadcast(upstream, x1), unbroadcast(upstream, x2)


class Subtract(Binary):
    """The difference."""

    name = "subtract"
    meaning = np.subtract
    element = staticmethod(tir.subtract)

    def gradient(self, upstream: Expr, x1: Expr, x2: Expr) -> Gradients:
        return unbroadcast(upstream, x1), unbroadcast(-upstream, x2)


class Multiply(Binary):
    """The product."""

    name = "multiply"
    meaning = np.multiply
    element = staticmethod(tir.multiply)

    def gradient(self, upstream: Expr, x1: Expr, x2: Expr) -> Gradients:
        return unbroadcast(upstream * x2, x1), unbroadcast(upstream * x1, x2)


class EwiseFma(Elementwise):
    """`x1 * x2 + x3`."""

    name = "ewise_fma"

    def infer(self, x1: TensorStructInfo, x2: TensorStructInfo, x3: TensorStructInfo) -> StructInfo:
        return broadcast_info(self, (x1, x2, x3), common_dtype(self, x1, x2, x3))

    def element(self, x1: Any, x2: Any, x3: Any) -> Any:
        return x1 * x2 + x3

    meaning = element

    def gradient(self, upstream: Expr, x1: Expr, x2: Expr, x3: Expr) -> Gradients:
        return *Multiply().gradient(upstream, x1, x2), unbroadcast(upstream, x3)


class _Division(Binary):
    """A quotient or a remainder. An integer divisor of zero is an error."""

    def evaluate(self, x1: Any, x2: Any) -> Any:
        if not dtype_info(np.asarray(x2).dtype.name).is_float and not np.all(x2):
            self.refuse("met an integer division by zero")
        return super().evaluate(x1, x2)

    def lower(self, x1: Any, x2: Any) -> te.Tensor:
        result = super().lower(x1, x2)
        if is_float(x2):
            return result
        divisor = x2 if isinstance(x2, te.Tensor) else te.inlined((), lambda: x2)
        message = f"R.{self.name} met an integer division by zero"
        return te.checked(result, te.check(divisor.shape, lambda *i: divisor(*i) != 0, message))


class Divide(_Division):
    """The quotient; of integers, rounded towards zero."""

    name = "divide"
    element = staticmethod(tir.truncdiv)

    def meaning(self, x1: np.ndarray, x2: np.ndarray) -> np.ndarray:
        return x1 / x2 if x1.dtype.kind == "f" else (x1 - np.fmod(x1, x2)) // x2

    def gradient(self, upstream: Expr, x1: Expr, x2: Expr) -> Gradients:
        scaled = upstream / x2
        return unbroadcast(scaled, x1), unbroadcast(-scaled * self(x1, x2), x2)


class FloorDivide(_Division):
    """The quotient, rounded down."""

    name = "floor_divide"
    meaning = np.floor_divide
    element = staticmethod(tir.floordiv)

    def gradient(self, upstream: Expr, x1: Expr, x2: Expr) -> Gradients:
        return None, None


class Mod(_Division):
    """The remainder that has the sign of `x1`, as in C."""

    name = "mod"
    meaning = np.fmod

    def element(self, x1: PrimExpr, x2: PrimExpr) -> PrimExpr:
        return intrinsic("fmod", x1, x2) if is_float(x1) else tir.truncmod(x1, x2)

    def gradient(self, upstream: Expr, x1: Expr, x2: Expr) -> Gradients:
        return unbroadcast(upstream, x1), unbroadcast(-upstream * ops.trunc(x1 / x2), x2)


class FloorMod(_Division):
    """The remainder that has the sign of `x2`, as in Python."""

    name = "floor_mod"
    meaning = np.mod
    element = staticmethod(tir.floormod)

    def gradient(self, upstream: Expr, x1: Expr, x2: Expr) -> Gradients:
        return unbroadcast(upstream, x1), unbroadcast(-upstream * (x1 // x2), x2)


_MULTIPLIED_OUT = (1, 2, 3, 4)


def float_power(base: Any, exponent: Any) -> Any:
    """C's `pow`. NumPy takes a root for a lone 0.5, which differs at -0 and at minus infinity."""
    has_no_sign = (exponent == 0.5) & ((base == 0) | np.isinf(base))
    return np.power(np.where(has_no_sign, np.abs(base), base), exponent)


class Power(Binary):
    """`x1` to the power `x2`. An integer to a negative power is rounded towards zero."""

    name = "power"

    def meaning(self, x1: np.ndarray, x2: np.ndarray) -> np.ndarray:
        if x1.dtype.kind == "f":
            return float_power(x1, x2)
        return np.where((x2 < 0) & (np.abs(x1) != 1), 0, np.power(x1, np.where(x2 < 0, x2 & 1, x2)))

    def element(self, x1: PrimExpr, x2: PrimExpr) -> PrimExpr:
        if isinstance(x2, (tir.IntImm, tir.FloatImm)) and x2.value in _MULTIPLIED_OUT:
            return reduce(tir.multiply, [x1] * int(x2.value))
        return intrinsic("pow", *(x if is_float(x) else x.astype("float64") for x in (x1, x2)))

    def lower(self, x1: Any, x2: Any) -> te.Tensor:
        known = x2() if isinstance(x2, te.Tensor) and x2.ndim == 0 else x2
        if is_float(x1) or (isinstance(known, tir.IntImm) and known.value in _MULTIPLIED_OUT):
            return super().lower(x1, x2)
        bases = broadcast_map(lambda base, _: base, (x1, x2), "base")
        exponents = broadcast_map(lambda _, exponent: exponent, (x1, x2), "exponent")
        return te.extern(
            bases.shape,
            [bases, exponents],
            lambda _, outputs: grid(
                bases.shape, lambda *i: _power_by_squaring(outputs[0], i, bases(*i), exponents(*i))
            ),
            "T_power",
        )

    def gradient(self, upstream: Expr, x1: Expr, x2: Expr) -> Gradients:
        x1, x2 = (ops.full_like(upstream, x) if _is_scalar(x) else x for x in (x1, x2))
        # Both formulas give NaN at a zero, where the limit is zero.
        by_base = ops.where(ops.equal(x2, 0), 0, upstream * x2 * self(x1, x2 - 1))
        by_exponent = ops.where(ops.equal(x1, 0), 0, upstream * self(x1, x2) * ops.log(x1))
        return unbroadcast(by_base, x1), unbroadcast(by_exponent, x2)


def _is_scalar(operand: Expr) -> bool:
    return not isinstance(operand.struct_info, TensorStructInfo)


def _power_by_squaring(
    output: tir.Buffer, indices: tuple[PrimExpr, ...], base: PrimExpr, exponent: PrimExpr
) -> list[tir.Stmt]:
    result, square, bits = Local("result"), Local("square"), Local("bits", "uint64")
    step = [
        when(bits.value & 1 == 1, result.set(result.value * square.value)),
        square.set(square.value * square.value),
        bits.set(bits.value >> 1),
    ]
    vanishes = tir.logical_and(exponent < 0, base != 1, base != -1)
    return [
        result.declare(1),
        square.declare(base),
        bits.declare(exponent),
        tir.While(bits.value != 0, as_stmt(step)),
        store(output, indices, tir.select(vanishes, 0, result.value)),
    ]


class _Intrinsic(Binary):
    """A function of two floats that is the intrinsic of the same name."""

    accepts = "float"

    def element(self, x1: PrimExpr, x2: PrimExpr) -> PrimExpr:
        return intrinsic(self.name, x1, x2)


class Hypot(_Intrinsic):
    """`sqrt(x1 * x1 + x2 * x2)`, without overflow or underflow in the squares."""

    name = "hypot"
    meaning = np.hypot

    def gradient(self, upstream: Expr, x1: Expr, x2: Expr) -> Gradients:
        scaled = upstream / self(x1, x2)
        return unbroadcast(scaled * x1, x1), unbroadcast(scaled * x2, x2)


class CopySign(_Intrinsic):
    """The magnitude of `x1` with the sign of `x2`, which zeros and NaN have too."""

    name = "copysign"
    meaning = np.copysign

    def gradient(self, upstream: Expr, x1: Expr, x2: Expr) -> Gradients:
        return unbroadcast(upstream * ops.sign(x1) * ops.sign(self(x1, x2)), x1), None


class NextAfter(_Intrinsic):
    """The float that follows `x1` in the direction of `x2`."""

    name = "nextafter"
    widens = False
    meaning = np.nextafter

    def gradient(self, upstream: Expr, x1: Expr, x2: Expr) -> Gradients:
        return unbroadcast(upstream, x1), None


class Atan2(_Intrinsic):
    """The angle of the point whose y is `x1` and whose x is `x2`."""

    name = "atan2"
    meaning = np.arctan2

    def gradient(self, upstream: Expr, x1: Expr, x2: Expr) -> Gradients:
        scaled = upstream / (x1 * x1 + x2 * x2)
        return unbroadcast(scaled * x2, x1), unbroadcast(-scaled * x1, x2)


class LogAddExp(Binary):
    """`log(exp(x1) + exp(x2))`, without overflow."""

    name = "log_add_exp"
    accepts = "float"
    meaning = np.logaddexp

    def element(self, x1: PrimExpr, x2: PrimExpr) -> PrimExpr:
        lesser = intrinsic("log1p", intrinsic("exp", -intrinsic("fabs", x1 - x2)))
        # The difference of equal infinities is NaN, so that case is selected separately.
        return tir.maximum(x1, x2) + tir.select(x1 == x2, math.log(2), lesser)

    def gradient(self, upstream: Expr, x1: Expr, x2: Expr) -> Gradients:
        first, second = ops.sigmoid(x1 - x2), ops.sigmoid(x2 - x1)
        return unbroadcast(upstream * first, x1), unbroadcast(upstream * second, x2)
