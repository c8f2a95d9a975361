"""Converters of matrix products: `MatMul`, `Gemm`, `Einsum` and their quantised forms."""

from __future__ import annotations

from .... import ops
from ....ir import dtype_info, tir
from ....ir.relax import Expr
from ....ops.linalg.matmul import transposed
from ...composite_ops import gemm, narrowed_like, widened
from ..node import Node
from .casting import quantized


def MatMul(node: Node, a: Expr, b: Expr) -> Expr:
    return ops.matmul(a, b)


def Einsum(node: Node, *inputs: Expr, equation: str) -> Expr:
    if len(inputs) < 3:
        return ops.einsum(inputs, equation)
    return narrowed_like(ops.einsum(list(map(widened, inputs)), equation), inputs[0])


def Gemm(
    node: Node,
    a: Expr,
    b: Expr,
    c: Expr | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    broadcast: int = 0,
) -> Expr:
    a = transposed(a) if transA and node.rank(a) > 1 else a
    return gemm(a, transposed(b) if transB else b, c, alpha, beta)


def _per_row(node: Node, parameter: Expr) -> Expr:
    """A scale or a zero point of the left matrix, where a vector has an element for each row."""
    dims = node.dims(parameter)
    return (
        ops.expand_dims(parameter, 1)
        if len(dims) == 1 and not tir.is_const(dims[0], 1)
        else parameter
    )


def centred(x: Expr, zero_point: Expr | None, dtype: str = "int32") -> Expr:
    return x.astype(dtype) if zero_point is None else x.astype(dtype) - zero_point.astype(dtype)


def MatMulInteger(
    node: Node, a: Expr, b: Expr, a_zero: Expr | None = None, b_zero: Expr | None = None
) -> Expr:
    dtype = "float32" if dtype_info(node.dtype(a)).is_float else "int32"
    return ops.matmul(
        centred(a, a_zero and _per_row(node, a_zero), dtype), centred(b, b_zero, dtype)
    )


def QLinearMatMul(node: Node, *inputs: Expr) -> Expr:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    factor = widened(_per_row(node, a_scale)) * widened(b_scale) / widened(scale)
    scaled = MatMulInteger(node, a, b, a_zero, b_zero).astype("float64") * factor.astype("float64")
    return quantized(node, scaled, zero, node.dtype(zero))
