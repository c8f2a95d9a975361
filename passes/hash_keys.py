"""Hashable keys that are equal for structurally equal operators, struct infos and values.

They distinguish everything that `structural_key` does, and are several times faster in the common
cases. As with that function, the caller must keep the original alive while it uses the key.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from math import prod

from ..ir import relax, structural_key, tir
from ..ir.node import layout_of
from ..ir.relax import Call, Expr, Operator, StructInfo, Var

_LARGEST_COMPARED_CONSTANT = 1 << 12
"""Larger constants are told apart by identity: hashing a model's weights is slow."""


def operator_key(op: Operator) -> Hashable:
    return structural_key(op) if layout_of(type(op)).compared else type(op)


def _size_key(size: tir.PrimExpr) -> Hashable:
    if type(size) is tir.IntImm:
        return size.value
    return size if isinstance(size, tir.Var) else structural_key(size)


def info_key(info: StructInfo) -> Hashable:
    if type(info) is relax.TensorStructInfo:
        if type(info.shape) is relax.ShapeExpr and info.vdevice is None:
            return info.dtype, *map(_size_key, info.shape.values)
    elif type(info) is relax.ShapeStructInfo and info.values is not None:
        return relax.ShapeStructInfo, *map(_size_key, info.values)
    elif type(info) is relax.TupleStructInfo:
        return relax.TupleStructInfo, *map(info_key, info.fields)
    return structural_key(info)


def _same_operand(leaf: Var | relax.Constant) -> Hashable:
    if isinstance(leaf, Var):
        return leaf
    is_large = prod(leaf.data.shape) > _LARGEST_COMPARED_CONSTANT
    return leaf.data if is_large else leaf.data.digest


def value_key(
    value: Expr, operand_key: Callable[[Var | relax.Constant], Hashable] = _same_operand
) -> Hashable:
    """Return a key that is equal for normalised values with the same operator and operands.

    `operand_key` decides which variables and constants count as the same.
    """
    if isinstance(value, (Var, relax.Constant)):
        return operand_key(value)
    if isinstance(value, Call):
        op = value.op
        head = operator_key(op) if isinstance(op, Operator) else value_key(op, operand_key)
        extra = structural_key(value.annotations) if value.annotations else None
        operands = [value_key(arg, operand_key) for arg in value.args]
        return Call, head, extra, tuple(map(info_key, value.sinfo_args)), *operands
    if isinstance(value, relax.Tuple):
        return relax.Tuple, *[value_key(field, operand_key) for field in value.fields]
    if isinstance(value, relax.TupleGetItem):
        return relax.TupleGetItem, value.index, value_key(value.tuple_value, operand_key)
    if isinstance(value, relax.ShapeExpr):
        return info_key(value.struct_info)
    return value if isinstance(value, relax.GlobalVar) else structural_key(value)
