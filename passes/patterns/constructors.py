"""The functions with which patterns are usually written."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...ir import relax
from .language import (
    AttrPattern,
    CallPattern,
    ConstantPattern,
    DataflowVarPattern,
    DataTypePattern,
    DFPattern,
    ExprPattern,
    ExternFuncPattern,
    GlobalVarPattern,
    NotPattern,
    OpPattern,
    PrimArrPattern,
    TupleGetItemPattern,
    TuplePattern,
    UnorderedTuplePattern,
    VarPattern,
    WildcardPattern,
)

Operands = Sequence[DFPattern] | TuplePattern | None


def wildcard() -> WildcardPattern:
    """Any value."""
    return WildcardPattern()


def is_op(op_name: str) -> OpPattern:
    """An operator, such as "nn.relu" or "relax.nn.relu". Call the result on operand patterns."""
    return OpPattern(op_name)


def is_const() -> ConstantPattern:
    """A constant tensor."""
    return ConstantPattern()


def is_var(name: str = "") -> VarPattern:
    """A variable, of any name unless one is given."""
    return VarPattern(name)


def is_dfv(name: str = "") -> DataflowVarPattern:
    """A dataflow variable, of any name unless one is given."""
    return DataflowVarPattern(name)


def is_gv(name: str = "") -> GlobalVarPattern:
    """A function of the module, of any name unless one is given."""
    return GlobalVarPattern(name)


def is_expr(expr: relax.Expr) -> ExprPattern:
    """Any expression that is structurally equal to `expr`."""
    return ExprPattern(expr)


def is_tuple(fields: Sequence[DFPattern], unordered: bool = False) -> TuplePattern:
    """A tuple of these fields."""
    return (UnorderedTuplePattern if unordered else TuplePattern)(fields)


def is_tuple_get_item(tuple_value: DFPattern, index: int | None = None) -> TupleGetItemPattern:
    """A field of a tuple: any, unless `index` is given."""
    return TupleGetItemPattern(tuple_value, index)


def is_shape(shape: Sequence[Any]) -> PrimArrPattern:
    """A shape value with these sizes."""
    return PrimArrPattern(shape)


def is_call_tir(func_name: str, args: Operands = None) -> CallPattern:
    """An `R.call_tir` of that kernel, on any inputs unless `args` is given."""
    return _destination_passing("call_tir", GlobalVarPattern(func_name), args)


def is_call_dps_packed(func_name: str, args: Operands = None) -> CallPattern:
    """An `R.call_dps_packed` of that function, on any inputs unless `args` is given."""
    return _destination_passing("call_dps_packed", ExternFuncPattern(func_name), args)


def _destination_passing(op_name: str, callee: DFPattern, args: Operands) -> CallPattern:
    inputs = [] if args is None else [args if isinstance(args, DFPattern) else TuplePattern(args)]
    return CallPattern(OpPattern(op_name), [callee, *inputs], varg_default_wildcard=True)


def is_call_packed(func_name: str, args: Sequence[DFPattern] | None = None) -> CallPattern:
    """An `R.call_packed` of that function, on any operands unless `args` is given."""
    return CallPattern(ExternFuncPattern(func_name), args)


def deny(pattern: DFPattern) -> NotPattern:
    """Any value that `pattern` does not match. It can also be written `~pattern`."""
    return NotPattern(pattern)


def has_dtype(dtype: str, pattern: DFPattern | None = None) -> DataTypePattern:
    """A value of this dtype."""
    return (wildcard() if pattern is None else pattern).has_dtype(dtype)


def has_attr(attrs: Mapping[str, Any], pattern: DFPattern | None = None) -> AttrPattern:
    """A call or a function with these attributes."""
    return (wildcard() if pattern is None else pattern).has_attr(attrs)


def make_fused_bias_activation_pattern(
    op_name: str, with_bias: bool = False, activation: str | None = None
) -> DFPattern:
    """An operator of two operands, then perhaps an `add`, then perhaps an activation."""
    pattern = is_op(op_name)(wildcard(), wildcard())
    if with_bias:
        pattern = pattern + wildcard()
    return pattern if activation is None else is_op(activation)(pattern)
