"""Converters of reductions and cumulative sums."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .... import ops
from ....ir import dtype_info, tir
from ....ir.relax import Expr
from ....ops.precision import working_dtype
from ...composite_ops import arg_extreme
from ..node import Node, in_float32


def _reduction(reduce: Callable[..., Expr], in_floats: bool = False) -> Callable[..., Expr]:
    """The converter for `reduce(x, axes, keepdims)`, which may need wide floats."""

    def convert(
        node: Node, x: Expr, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Expr:
        listed = [] if axes is None or _is_empty(node, axes) else node.ints(axes, "`axes`")
        dtype = wide = node.dtype(x)
        if in_floats:
            wide = working_dtype(dtype) if dtype_info(dtype).is_float else "float64"
        chosen = listed if listed or noop_with_empty_axes else None
        return reduce(x.astype(wide), chosen, bool(keepdims)).astype(dtype)

    return convert


def _is_empty(node: Node, axes: Any) -> bool:
    return isinstance(axes, Expr) and any(tir.is_const(size, 0) for size in node.dims(axes))


def _log_sum_exp(x: Expr, axes: Any, keepdims: bool) -> Expr:
    def shift(keepdims: bool) -> Expr:
        greatest = ops.max(x, axes, keepdims)
        return ops.where(ops.isfinite(greatest), greatest, 0)

    return ops.log(ops.sum(ops.exp(x - shift(True)), axes, keepdims)) + shift(keepdims)


ReduceSum, ReduceProd, ReduceMean = _reduction(ops.sum), _reduction(ops.prod), _reduction(ops.mean)
ReduceMax, ReduceMin = _reduction(ops.max), _reduction(ops.min)
ReduceL1 = _reduction(lambda x, *where: ops.sum(ops.abs(x), *where))
ReduceSumSquare = in_float32(_reduction(lambda x, *where: ops.sum(ops.square(x), *where)))
ReduceL2 = _reduction(lambda x, *where: ops.sqrt(ops.sum(ops.square(x), *where)), in_floats=True)
ReduceLogSum = _reduction(lambda x, *where: ops.log(ops.sum(x, *where)), in_floats=True)
ReduceLogSumExp = _reduction(_log_sum_exp, in_floats=True)


def _search(find: Callable[..., Expr]) -> Callable[..., Expr]:
    def convert(
        node: Node, x: Expr, *, axis: int, keepdims: int, select_last_index: int = 0
    ) -> Expr:
        return arg_extreme(find, x, axis, bool(keepdims), bool(select_last_index))

    return convert


ArgMax, ArgMin = _search(ops.argmax), _search(ops.argmin)


def _scan(accumulate: Callable[..., Expr]) -> Callable[..., Expr]:
    def convert(node: Node, x: Expr, axis: Expr, *, exclusive: int, reverse: int) -> Expr:
        (along,) = node.ints(axis, "`axis`")
        if not reverse:
            return accumulate(x, along, exclusive=exclusive)
        return ops.flip(accumulate(ops.flip(x, along), along, exclusive=exclusive), along)

    return convert


CumSum, CumProd = _scan(ops.cumsum), _scan(ops.cumprod)


def LogCumSumExp(node: Node, x: Expr, *, axis: int) -> Expr:
    return ops.log_cumsum_exp(x, axis)
