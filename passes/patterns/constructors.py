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
    """Match any value. If you use one wildcard twice, it must match the same value each time.

    Examples:
        >>> same = wildcard()
        >>> count(is_op("add")(wildcard(), wildcard())), count(is_op("add")(same, same))
        (1, 0)
    """
    return WildcardPattern()


def is_op(op_name: str) -> OpPattern:
    """Match an operator. Call the result on a pattern for each operand, to match a call.

    Args:
        op_name: The operator's name, such as "nn.relu" or "relax.nn.relu".

    Examples:
        >>> count(is_op("exp")(is_op("add")(wildcard(), wildcard())))
        1
    """
    return OpPattern(op_name)


def is_const() -> ConstantPattern:
    """Match a constant tensor.

    Examples:
        >>> count(wildcard() + patterns.is_const())
        1
    """
    return ConstantPattern()


def is_var(name: str = "") -> VarPattern:
    """Match a variable.

    Args:
        name: The name that it must have. By default any name matches.
    """
    return VarPattern(name)


def is_dfv(name: str = "") -> DataflowVarPattern:
    """Match a variable that is local to a dataflow block.

    Args:
        name: The name that it must have. By default any name matches.
    """
    return DataflowVarPattern(name)


def is_gv(name: str = "") -> GlobalVarPattern:
    """Match a function of the module. Call the result to match a call of it.

    Args:
        name: The name that it must have. By default any name matches.
    """
    return GlobalVarPattern(name)


def is_expr(expr: relax.Expr) -> ExprPattern:
    """Match one particular expression.

    Args:
        expr: The expression, which is compared structurally.
    """
    return ExprPattern(expr)


def is_tuple(fields: Sequence[DFPattern], unordered: bool = False) -> TuplePattern:
    """Match a tuple.

    Args:
        fields: A pattern for each field.
        unordered: Whether the fields may come in any order.
    """
    return (UnorderedTuplePattern if unordered else TuplePattern)(fields)


def is_tuple_get_item(tuple_value: DFPattern, index: int | None = None) -> TupleGetItemPattern:
    """Match a field of a tuple.

    Args:
        tuple_value: The pattern of the tuple.
        index: The field's position. By default any field matches.
    """
    return TupleGetItemPattern(tuple_value, index)


def is_shape(shape: Sequence[Any]) -> PrimArrPattern:
    """Match a shape value.

    Args:
        shape: Its sizes.
    """
    return PrimArrPattern(shape)


def is_call_tir(func_name: str, args: Operands = None) -> CallPattern:
    """Match an `R.call_tir`.

    Args:
        func_name: The name of the kernel.
        args: A pattern for each input. By default any inputs match.
    """
    return _destination_passing("call_tir", GlobalVarPattern(func_name), args)


def is_call_dps_packed(func_name: str, args: Operands = None) -> CallPattern:
    """Match an `R.call_dps_packed`.

    Args:
        func_name: The name of the registered function.
        args: A pattern for each input. By default any inputs match.
    """
    return _destination_passing("call_dps_packed", ExternFuncPattern(func_name), args)


def _destination_passing(op_name: str, callee: DFPattern, args: Operands) -> CallPattern:
    inputs = [] if args is None else [args if isinstance(args, DFPattern) else TuplePattern(args)]
    return CallPattern(OpPattern(op_name), [callee, *inputs], varg_default_wildcard=True)


def is_call_packed(func_name: str, args: Sequence[DFPattern] | None = None) -> CallPattern:
    """Match an `R.call_packed`.

    Args:
        func_name: The name of the registered function.
        args: A pattern for each operand. By default any operands match.
    """
    return CallPattern(ExternFuncPattern(func_name), args)


def deny(pattern: DFPattern) -> NotPattern:
    """Match whatever another pattern does not. This is the same as `~pattern`.

    Args:
        pattern: The other pattern.
    """
    return NotPattern(pattern)


def has_dtype(dtype: str, pattern: DFPattern | None = None) -> DataTypePattern:
    """Match a tensor or a scalar of a given dtype.

    Args:
        dtype: The dtype.
        pattern: A pattern that it must match too.
    """
    return (wildcard() if pattern is None else pattern).has_dtype(dtype)


def has_attr(attrs: Mapping[str, Any], pattern: DFPattern | None = None) -> AttrPattern:
    """Match a call or a function that has given attributes.

    Args:
        attrs: The attributes' values, by name.
        pattern: A pattern that it must match too.
    """
    return (wildcard() if pattern is None else pattern).has_attr(attrs)


def make_fused_bias_activation_pattern(
    op_name: str, with_bias: bool = False, activation: str | None = None
) -> DFPattern:
    """Match an operator of two operands, optionally followed by a bias and an activation.

    Args:
        op_name: The operator's name, such as "nn.conv2d".
        with_bias: Whether an `add` follows it.
        activation: The name of an operator that comes last, such as "nn.relu".
    """
    pattern = is_op(op_name)(wildcard(), wildcard())
    if with_bias:
        pattern = pattern + wildcard()
    return pattern if activation is None else is_op(activation)(pattern)
