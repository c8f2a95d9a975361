"""The widening dot product, which targets lower to the instructions that they have."""

from __future__ import annotations

from functools import reduce
from typing import Any

from ..diagnostic import IRError
from ..dtype import dtype_info, with_lanes
from .expr import Add, Call, Cast, Let, Mul, PrimExpr, Shuffle, Var, convert

DOT_PRODUCTS = ("dot_product", "dp4a")
"""The second is TVM's name for four products of bytes; it takes the total last."""


def dot_product(total: Any, a: Any, b: Any) -> Call:
    """`total` plus the products of `a` and `b`, of which each lane takes as many in a row.

    The operands are converted to the dtype of `total` first, and integers wrap. Floats are summed
    in an unspecified order.

    Args:
        total: A number or a vector.
        a: A vector with a multiple of the lanes of `total`, of integers if that has integers.
        b: A vector with the lanes of `a`.

    Raises:
        IRError: If the operands do not fit each other.
    """
    operands = [convert(each) for each in (total, a, b)]
    wide, left, right = infos = [dtype_info(each.dtype) for each in operands]
    is_one_kind = all(each.is_integer for each in infos) or all(each.is_float for each in infos)
    if not is_one_kind or left.lanes != right.lanes or left.lanes % wide.lanes:
        problem = f"cannot add the products of {left.name} and {right.name} to {wide.name}"
        raise IRError(f"T.dot_product {problem}")
    return Call(wide.name, "dot_product", operands)


def dot_operands(call: Call) -> tuple[PrimExpr, ...]:
    """The total and the two factors of a call of one of `DOT_PRODUCTS`."""
    operands = list(call.args)
    if call.op == "dp4a" and len(operands) in (2, 3):
        operands = [operands[2] if operands[2:] else convert(0), *operands[:2]]
    if len(operands) != 3 or operands[0].dtype != call.dtype:
        raise IRError(f"T.{call.op} takes two vectors and a total of {call.dtype}")
    return dot_product(*operands).args


def expanded_dot_product(call: Call) -> PrimExpr:
    """What a call of one of `DOT_PRODUCTS` means, in plain arithmetic."""
    total, a, b = dot_operands(call)
    info, lanes = dtype_info(total.dtype), dtype_info(a.dtype).lanes
    products, depth = Var("products", with_lanes(info.scalar, lanes)), lanes // info.lanes
    terms = [Shuffle([products], range(j, lanes, depth)) for j in range(depth)]
    value = Mul(Cast(products.dtype, a), Cast(products.dtype, b))
    return Let(products, value, reduce(Add, terms if lanes > 1 else [products], total))
