"""The base classes of elementwise operators."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ... import ops
from ...builder import te
from ...builder.te.broadcast import broadcast_map
from ...ir import relax, structural_equal, tir
from ...ir.relax import Expr, Fusion, PrimStructInfo, StructInfo, TensorStructInfo
from ..base import TypedOperator
from ..legalization import scalar_of
from ..precision import widen, widen_array
from ..rules import Dims, broadcast_info, common_dtype, require_kind, with_dtype
from ..signature import struct_info_of

if TYPE_CHECKING:
    from ...builder import BlockBuilder

TensorOrScalar = TensorStructInfo | PrimStructInfo


class Elementwise(TypedOperator):
    """An elementwise operator. A subclass defines `element` on the IR and `meaning` on NumPy."""

    fusion: ClassVar[Fusion] = Fusion.BROADCAST
    accepts: ClassVar[str] = "bool int uint float"
    """The kinds of dtype that the operands may have."""
    gives: ClassVar[str] = ""
    """The result's dtype, if it differs from that of the operands."""
    widens: ClassVar[bool] = True
    """Whether bools and narrow floats need a wider dtype to be computed in."""
    element: Any
    """Computes one element of the result from the corresponding elements of the operands."""
    meaning: Any
    """The same function on NumPy arrays. Each is a method, or a function that does not bind."""

    def evaluate(self, *operands: Any, **_: Any) -> Any:
        return self.meaning(*map(widen_array if self.widens else np.asarray, operands))

    def lower(self, *operands: Any, **_: Any) -> te.Tensor:
        return broadcast_map(self.rounded_element, operands, f"T_{self.name.rpartition('.')[2]}")

    def rounded_element(self, *operands: tir.PrimExpr) -> tir.PrimExpr:
        result = self.element(*(map(widen, operands) if self.widens else operands))
        return tir.cast(result, self.gives or operands[0].dtype)


class Unary(Elementwise):
    """An elementwise function of one tensor."""

    fusion: ClassVar[Fusion] = Fusion.ELEMENTWISE

    def infer(self, x: TensorStructInfo) -> StructInfo:
        require_kind(self, x, self.accepts)
        return with_dtype(x, self.gives or x.dtype)


class Binary(Elementwise):
    """An elementwise function of two tensors or scalars of one dtype, which broadcast."""

    def infer(self, x1: TensorOrScalar, x2: TensorOrScalar) -> StructInfo:
        dtype = common_dtype(self, x1, x2)
        require_kind(self, x1, self.accepts, "its operands")
        if isinstance(x1, PrimStructInfo) and isinstance(x2, PrimStructInfo):
            return PrimStructInfo(self.gives or dtype)
        return broadcast_info(self, (x1, x2), self.gives or dtype)

    def legalize(self, builder: BlockBuilder, call: relax.Call) -> Expr | None:
        if not isinstance(call.struct_info, PrimStructInfo):
            return None
        return relax.PrimValue(self.rounded_element(*[scalar_of(builder, x) for x in call.args]))


def unbroadcast(gradient: Expr, operand: Expr) -> Expr | None:
    """Sum `gradient` over the axes along which `operand` was broadcast. None for a scalar."""
    info = operand.struct_info
    if not isinstance(info, TensorStructInfo):
        return None
    if info.dims is None:
        return ops.collapse_sum_like(gradient, operand)
    found = struct_info_of(gradient)
    if isinstance(found, TensorStructInfo) and structural_equal(found.dims, info.dims):
        return gradient
    return ops.collapse_sum_to(gradient, info.dims)


def shape_of(tensor: Expr) -> Expr:
    """The shape of a tensor, without reading the tensor if its struct info gives it."""
    info = struct_info_of(tensor)
    known = isinstance(info, TensorStructInfo) and info.shape
    return known or ops.shape_of(tensor)


def tensor_info_of(tensor: Expr) -> TensorStructInfo:
    """The struct info of an operand that `infer` has already seen to be a tensor."""
    info = struct_info_of(tensor)
    assert isinstance(info, TensorStructInfo)
    return info


def known_dims(op: TypedOperator, tensor: Expr) -> Dims:
    """Return the sizes of an operand for a gradient, or raise an error if they are unknown."""
    dims = tensor_info_of(tensor).dims
    if dims is None:
        op.refuse("has a gradient only for operands of known shape", "name it with R.match_cast")
    return dims
