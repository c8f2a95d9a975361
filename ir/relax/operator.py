"""The base class of the Relax operators. Each operator is defined by one subclass."""

from __future__ import annotations

import enum
from typing import Any, ClassVar

from ..node import Node, layout_of
from .expr import Call
from .struct_info import StructInfo


class Fusion(enum.IntEnum):
    """How an operator's output depends on its input. The values are those of "op_pattern"."""

    ELEMENTWISE = 0
    BROADCAST = 1
    INJECTIVE = 2
    REDUCTION = 3
    OUT_ELEMENTWISE_FUSABLE = 4
    TUPLE = 7
    OPAQUE = 8


class Operator(Node):
    """An operator with its attributes, which are the subclass's fields.

    The parameters of `infer` name the operands. `evaluate`, `lower` and `gradient`
    take the same operands in other forms.
    """

    __slots__ = ()

    # There are too many operators for each to have a bit.
    keeps_summary: ClassVar[bool] = False
    name: ClassVar[str]
    """As after `R.`, such as "nn.relu"."""
    fusion: ClassVar[Fusion] = Fusion.OPAQUE
    pure: ClassVar[bool] = True

    def attributes(self) -> dict[str, Any]:
        """The attributes by name, in the order of their declaration."""
        return {key: getattr(self, key) for key in layout_of(type(self)).names if key != "span"}

    def __call__(self, *operands: Any) -> Call:
        return Call(self, operands)

    def deduce(self, call: Call) -> StructInfo:
        """The struct info of `call`. Override it if the operands' struct info is not enough."""
        return self.infer(*[arg.struct_info for arg in call.args])

    def infer(self, *operands: Any, **_: Any) -> StructInfo:
        """The result's struct info from the operands'. Raises `ShapeError` if they do not fit."""
        raise NotImplementedError

    def evaluate(self, *operands: Any, **_: Any) -> Any:
        """The meaning on NumPy: tensors are arrays, shapes and tuples are tuples."""
        raise NotImplementedError

    def lower(self, *operands: Any, **_: Any) -> Any:
        """The result as tensor expressions: tensors are `te.Tensor`s, shapes are tuples."""
        raise NotImplementedError

    def gradient(self, *upstream_and_operands: Any, **_: Any) -> Any:
        """Each operand's gradient, from the result's gradient and the operands, as expressions."""
        raise NotImplementedError
