"""The base class of Weft's operators, which checks operands and attributes by their annotations."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np

from ..builder import te
from ..ir import Diagnostic, ShapeError, node, relax, structural_equal, tir
from ..ir.node import set_field
from ..ir.relax import (
    Call,
    Expr,
    ObjectStructInfo,
    Operator,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from .attributes import normalized_attributes
from .remembering import recall_deduction
from .signature import signature_of

if TYPE_CHECKING:
    from ..builder import BlockBuilder

Gradients = tuple[Expr | None, ...]
"""The result of `gradient`: an expression for each operand, or None where it has none."""


@node
class TypedOperator(Operator):
    """An operator whose type annotations are enforced.

    The annotations of its fields check and normalise the attributes. Those of `infer` give the kind
    of each operand, which also decides how a Python list or number is converted to one.
    """

    lowers_for_devices: ClassVar[bool] = False
    """Whether `lower` or `legalize` takes `on_device=True`, and then gives parallel loops."""

    def complete(self) -> None:
        for name, value in normalized_attributes(self).items():
            set_field(self, name, value)
        self.normalize()

    def normalize(self) -> None:
        """Check the attributes further, or rewrite them with `set_field`."""

    @classmethod
    def build(cls, *args: Any, **keywords: Any) -> Expr:
        """Build the call `R.name(...)`. An override takes operands, then attributes by name."""
        return signature_of(cls).bind(args, keywords)

    def __call__(self, *operands: Any) -> Call:
        return Call(self, signature_of(type(self)).convert(operands))

    def deduce(self, call: Call) -> StructInfo:
        operands = [arg.struct_info for arg in call.args]
        return recall_deduction(self, operands, self._deduce)

    def _deduce(self, operands: Sequence[StructInfo]) -> StructInfo:
        signature_of(type(self)).check(operands)
        return self._placed(self.infer(*operands), operands)

    def _placed(self, result: StructInfo, operands: Sequence[StructInfo]) -> StructInfo:
        """Put `result` on the virtual device of the operands."""
        placed = [each.vdevice for each in tensors_in(operands) if each.vdevice is not None]
        if not placed:
            return result
        if not all(structural_equal(each, placed[0]) for each in placed):
            self.refuse("has operands on different virtual devices", "move one with R.to_vdevice")
        if isinstance(result, TupleStructInfo):
            return TupleStructInfo([self._placed(each, operands) for each in result.fields])
        unplaced = isinstance(result, TensorStructInfo) and result.vdevice is None
        return result.replace(vdevice=placed[0]) if unplaced else result

    def refuse(self, problem: str, help: str = "") -> NoReturn:
        """Raise the error "R.name `problem`"."""
        raise ShapeError(Diagnostic(f"R.{self.name} {problem}", help=help))

    def result(self, *operands: Any) -> Any:
        """Return the struct info of the result, for the operands of `lower` or of `evaluate`."""
        signature = signature_of(type(self))
        infos = [describe(value, signature.operand(i).kinds) for i, value in enumerate(operands)]
        return self.infer(*infos)

    def run(self, *operands: Any) -> Any:
        """Check the operands' actual shapes, call `evaluate`, and return the results as arrays."""
        expected = self.result(*operands)
        with np.errstate(all="ignore"):
            return _as_described(self.evaluate(*operands), expected)

    def inlines(self, number: np.generic) -> bool:
        """Whether its kernel has this constant operand written in, or else takes it as a tensor."""
        return True

    def facts_for_lowering(self, operands: Sequence[Expr]) -> dict[str, bool]:
        """Keywords that tell `lower` what holds for constant operands, for a quicker kernel."""
        return {}

    def legalize(self, builder: BlockBuilder, call: Call) -> Expr | None:
        """Expand `call` to other calls, if one kernel cannot do it. Return None to use `lower`."""
        return None


class ShapedByOperand(TypedOperator):
    """An operator whose result has the shape that one operand gives, even if that is a variable."""

    shape_operand: ClassVar[int]

    def deduce(self, call: Call) -> StructInfo:
        result = super().deduce(call)
        for size in getattr(result, "dims", None) or ():
            if isinstance(size, tir.IntImm) and size.value < 0:
                self.refuse(f"cannot give a tensor the negative size {size.value}")
        shape = call.args[self.shape_operand]
        unshaped = isinstance(result, TensorStructInfo) and result.shape is None
        # A dataflow variable would not be in scope for the block's outputs.
        return result.replace(shape=shape) if unshaped and type(shape) is relax.Var else result


class Mark(TypedOperator):
    """An identity operator that only carries a marker for a pass."""

    def infer(self, input: Any, /) -> StructInfo:
        return input

    def evaluate(self, input: Any) -> Any:
        return input

    def legalize(self, builder: BlockBuilder, call: Call) -> Expr:
        return call.args[0]

    def gradient(self, upstream: Expr, input: Expr) -> tuple[Expr | None]:
        return (upstream,)


def tensors_in(infos: Sequence[StructInfo]) -> list[TensorStructInfo]:
    """The tensors among `infos`, those inside tuples included."""
    found: list[TensorStructInfo] = []
    for info in infos:
        if isinstance(info, TensorStructInfo):
            found.append(info)
        elif isinstance(info, TupleStructInfo):
            found += tensors_in(info.fields)
    return found


_dtype_text = cache(str)
"""NumPy takes microseconds to write a dtype's name."""


def describe(value: Any, kinds: tuple[type, ...] = ()) -> StructInfo:
    """The struct info of an array or a `te.Tensor`, of a scalar, or of a tuple of such."""
    if isinstance(value, (te.Tensor, np.ndarray)):
        return TensorStructInfo(value.shape, _dtype_text(value.dtype))
    if isinstance(value, (tuple, list)):
        if ShapeStructInfo in kinds:
            return ShapeStructInfo(value)
        return TupleStructInfo(map(describe, value))
    if isinstance(value, np.generic):
        if kinds[:1] == (TensorStructInfo,) and PrimStructInfo not in kinds:
            return TensorStructInfo((), str(value.dtype))
        return PrimStructInfo(str(value.dtype), tir.const(value.item(), str(value.dtype)))
    if isinstance(value, (tir.PrimExpr, int, float)):
        return relax.PrimValue(value).struct_info
    return ObjectStructInfo()


def _as_described(value: Any, info: StructInfo) -> Any:
    if isinstance(info, TupleStructInfo):
        return tuple(map(_as_described, value, info.fields))
    if isinstance(info, TensorStructInfo):
        return np.asarray(value).astype(info.dtype or np.asarray(value).dtype, copy=False)
    return np.asarray(value)[()] if isinstance(info, PrimStructInfo) else value
