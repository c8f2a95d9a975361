"""Operators that the VM runs itself: output, assertions and placement on devices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...ir import VDevice, node, relax
from ...ir.relax import (
    Call,
    Expr,
    ObjectStructInfo,
    PrimStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from ..base import Mark, TypedOperator
from ..rules import require_kind, require_rank

NOTHING = TupleStructInfo(())


class NullValue(TypedOperator):
    """The absent value, which is None in Python."""

    name = "null_value"

    def infer(self) -> StructInfo:
        return ObjectStructInfo()

    def evaluate(self) -> None:
        return None


class Print(TypedOperator):
    """Print values, in the `{}` of `format` or else with spaces between them."""

    name = "print"
    pure = False

    @classmethod
    def build(cls, *values: Any, format: str | Expr = "") -> Call:
        return cls()(format, *values)

    def script_arguments(self, call: Call) -> tuple[Sequence[Any], dict[str, Any]]:
        return call.args[1:], {"format": call.args[0]}

    def infer(self, format: StructInfo, *values: StructInfo) -> StructInfo:
        return NOTHING


class AssertOp(TypedOperator):
    """Stop with the message `format`, filled with `format_args`, unless `condition` holds."""

    name = "assert_op"
    pure = False

    @classmethod
    def build(cls, condition: Any, format_args: Any = None, format: str | Expr = "") -> Call:
        if not isinstance(format_args, (tuple, list)):
            format_args = () if format_args is None else (format_args,)
        return cls()(relax.as_expr(condition), format, *format_args)

    def script_arguments(self, call: Call) -> tuple[Sequence[Any], dict[str, Any]]:
        condition, format, *values = call.args
        return [condition, tuple(values)] if values else [condition], {"format": format}

    def infer(
        self, condition: TensorStructInfo | PrimStructInfo, format: StructInfo, *values: StructInfo
    ) -> StructInfo:
        require_kind(self, condition, "bool", "its condition")
        if isinstance(condition, TensorStructInfo):
            require_rank(self, condition, 0, "its condition")
        return NOTHING


@node
class ToVDevice(TypedOperator):
    """A copy of a tensor on the virtual device `dst_vdevice`."""

    name = "to_vdevice"

    dst_vdevice: VDevice

    def infer(self, data: TensorStructInfo) -> StructInfo:
        return data.replace(vdevice=self.dst_vdevice)

    def evaluate(self, data: Any) -> Any:
        return data


@node
class HintOnDevice(Mark):
    """`data`, with the hint that it lives on the device `dst_vdevice`, such as "cuda:1"."""

    name = "hint_on_device"

    dst_vdevice: Any
    memory_scope: str = "global"

    def infer(self, data: TensorStructInfo) -> StructInfo:
        return data
