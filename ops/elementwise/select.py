"""Elementwise selection: `where`, `minimum`, `maximum`, `clip` and triangular masks."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from ... import ops
from ...builder import te
from ...builder.te.broadcast import broadcast_map
from ...ir import dtype_info, relax, tir
from ...ir.dtype import integer_range
from ...ir.relax import Expr, Fusion, PrimStructInfo, StructInfo, TensorStructInfo
from ..base import Gradients, TypedOperator
from ..precision import is_float, widen, widen_array
from ..rules import broadcast_info, common_dtype, require_kind, require_min_rank
from .bases import Binary, unbroadcast


class Where(TypedOperator):
    """`x1` where `condition` holds and `x2` elsewhere; all three broadcast."""

    name = "where"
    fusion = Fusion.BROADCAST

    def infer(
        self, condition: TensorStructInfo, x1: TensorStructInfo, x2: TensorStructInfo
    ) -> StructInfo:
        require_kind(self, condition, "bool", "its condition")
        return broadcast_info(self, (condition, x1, x2), common_dtype(self, x1, x2))

    def evaluate(self, condition: np.ndarray, x1: np.ndarray, x2: np.ndarray) -> np.ndarray:
        return np.where(condition, x1, x2)

    def lower(self, condition: te.Tensor, x1: te.Tensor, x2: te.Tensor) -> te.Tensor:
        return broadcast_map(tir.select, (condition, x1, x2), "T_where")

    def gradient(self, upstream: Expr, condition: Expr, x1: Expr, x2: Expr) -> Gradients:
        first, second = self(condition, upstream, 0), self(condition, 0, upstream)
        return None, unbroadcast(first, x1), unbroadcast(second, x2)


def masked_fill(x: Expr, mask: Expr, value: Any) -> Expr:
    """`x`, with `value` where `mask` holds: `R.where` of `R.full_like`."""
    return ops.where(mask, ops.full_like(x, value), x)


def _gradient_of_extreme(upstream: Expr, first_wins: Expr, x1: Expr, x2: Expr) -> Gradients:
    """A tie gives the whole gradient to `x1`."""
    return Where().gradient(upstream, first_wins, x1, x2)[1:]


class Maximum(Binary):
    """The greater element; NaN if either is NaN."""

    name = "maximum"
    meaning = np.maximum
    element = staticmethod(tir.maximum)

    def gradient(self, upstream: Expr, x1: Expr, x2: Expr) -> Gradients:
        return _gradient_of_extreme(upstream, x1 >= x2, x1, x2)


class Minimum(Binary):
    """The lesser element; NaN if either is NaN."""

    name = "minimum"
    meaning = np.minimum
    element = staticmethod(tir.minimum)

    def gradient(self, upstream: Expr, x1: Expr, x2: Expr) -> Gradients:
        return _gradient_of_extreme(upstream, x1 <= x2, x1, x2)


def _saturated(bound: Any, dtype: str) -> Any:
    """Clamp a bound to the range of an integer `dtype`. NaN becomes the dtype's minimum."""
    if isinstance(bound, (tir.IntImm, tir.FloatImm)):
        bound = bound.value
    if dtype_info(dtype).is_float:
        return bound
    least, greatest = integer_range(dtype)
    if not isinstance(bound, tir.PrimExpr):
        return int(min(max(least, np.asarray(bound).item()), greatest))
    if is_float(bound):
        wide = bound.astype("float64")
        inside = tir.select(wide < float(greatest), wide.astype(dtype), tir.const(greatest, dtype))
        return tir.select(wide > float(least), inside, tir.const(least, dtype))
    own_least, own_greatest = integer_range(bound.dtype)
    bound = tir.maximum(bound, least) if own_least < least else bound
    return tir.minimum(bound, greatest) if own_greatest > greatest else bound


class Clip(TypedOperator):
    """Each element, raised to the scalar `min` and then lowered to the scalar `max`."""

    name = "clip"
    fusion = Fusion.ELEMENTWISE

    def infer(self, x: TensorStructInfo, min: PrimStructInfo, max: PrimStructInfo) -> StructInfo:
        return x

    def evaluate(self, x: np.ndarray, min: Any, max: Any) -> np.ndarray:
        wide = widen_array(x)
        low, high = (np.asarray(_saturated(b, wide.dtype.name), wide.dtype) for b in (min, max))
        return np.minimum(np.maximum(wide, low), high)

    def lower(self, x: te.Tensor, min: tir.PrimExpr, max: tir.PrimExpr) -> te.Tensor:
        def clipped(value: tir.PrimExpr) -> tir.PrimExpr:
            wide = widen(value)
            low, high = (tir.cast(_saturated(b, wide.dtype), wide.dtype) for b in (min, max))
            return tir.minimum(tir.maximum(wide, low), high).astype(x.dtype)

        return broadcast_map(clipped, (x,), "T_clip")

    def gradient(self, upstream: Expr, x: Expr, min: Expr, max: Expr) -> Gradients:
        return ops.where(ops.equal(self(x, min, max), x), upstream, 0), None, None


class _Triangle(TypedOperator):
    """Keeps one side of the `k`th diagonal of the last two axes, and zeroes the other."""

    fusion = Fusion.INJECTIVE
    side: ClassVar[int]
    """The sign of `column - row - k` for the elements that are kept."""

    @classmethod
    def build(cls, x: Expr, k: Any = 0) -> relax.Call:
        return cls()(x, k)

    def infer(self, x: TensorStructInfo, k: PrimStructInfo) -> StructInfo:
        require_min_rank(self, x, 2)
        require_kind(self, k, "int", "`k`")
        return x

    def evaluate(self, x: np.ndarray, k: int) -> np.ndarray:
        rows, columns = np.indices(x.shape[-2:])
        return np.where((columns - rows - k) * self.side >= 0, x, np.zeros((), x.dtype))

    def lower(self, x: te.Tensor, k: tir.PrimExpr) -> te.Tensor:
        def element(*i: tir.PrimExpr) -> tir.PrimExpr:
            kept = i[-1] >= i[-2] + k if self.side > 0 else i[-1] <= i[-2] + k
            return tir.select(kept, x(*i), tir.const(0, x.dtype))

        return te.compute(x.shape, element, self.name)

    def gradient(self, upstream: Expr, x: Expr, k: Expr) -> Gradients:
        return self(upstream, k), None


class Tril(_Triangle):
    """The elements on and below the `k`th diagonal of the last two axes, and zero above."""

    name = "tril"
    side = -1


class Triu(_Triangle):
    """The elements on and above the `k`th diagonal of the last two axes, and zero below."""

    name = "triu"
    side = 1
