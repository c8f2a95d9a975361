"""The operators' lowerings under TVM's `topi` names, for `emit_te` and `te.create_prim_func`.

The functions here are those whose name or arguments differ from the operator's. Every other
operator with a lowering, such as `topi.add` or `topi.sum`, takes the arguments of its `R.` name.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ...builder import te
from ...builder.layout import bijective_layout
from ...ir import IRError, tir
from . import nn
from .lowering import lowered, lowering_exports


def cast(x: Any, dtype: str) -> Any:
    return lowered("astype", x, dtype) if isinstance(x, te.Tensor) else tir.cast(x, dtype)


def _map(x: te.Tensor, element: Any, name: str) -> te.Tensor:
    return te.compute(x.shape, lambda *i: element(x(*i)), name)


def identity(x: te.Tensor) -> te.Tensor:
    return _map(x, lambda value: value, "T_identity")


def log2(x: te.Tensor) -> te.Tensor:
    return _map(x, lambda value: tir.intrinsic("log2", value), "T_log2")


def log10(x: te.Tensor) -> te.Tensor:
    return _map(x, lambda value: tir.intrinsic("log10", value), "T_log10")


def reinterpret(x: te.Tensor, dtype: str) -> te.Tensor:
    return _map(x, lambda value: tir.Call(dtype, "reinterpret", [value]), "T_reinterpret")


def elemwise_sum(xs: Sequence[te.Tensor]) -> te.Tensor:
    return te.compute(xs[0].shape, lambda *i: functools.reduce(tir.add, [x(*i) for x in xs]))


def clip(x: te.Tensor, a_min: Any, a_max: Any) -> te.Tensor:
    return lowered("clip", x, a_min, a_max)


def all(data: te.Tensor, axis: Any = None, keepdims: bool = False) -> te.Tensor:
    return lowered("min", data, axis, keepdims)


def any(data: te.Tensor, axis: Any = None, keepdims: bool = False) -> te.Tensor:
    return lowered("max", data, axis, keepdims)


def collapse_sum(data: te.Tensor, target_shape: Any) -> te.Tensor:
    return lowered("collapse_sum_to", data, target_shape)


def full(shape: Any, dtype: str, fill_value: Any) -> te.Tensor:
    return lowered("full", shape, fill_value, dtype)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: str = "float32") -> te.Tensor:
    return lowered("arange", start, stop, step, dtype)


def one_hot(
    indices: te.Tensor, on_value: Any, off_value: Any, depth: int, axis: int, dtype: str
) -> te.Tensor:
    values = (tir.cast(each, dtype) for each in (on_value, off_value))
    return lowered("one_hot", indices, *values, depth, axis)


def trilu(data: te.Tensor, k: Any, upper: bool) -> te.Tensor:
    return lowered("triu" if upper else "tril", data, k)


def reshape(a: te.Tensor, newshape: Any) -> te.Tensor:
    return lowered("reshape", a, newshape)


def transpose(a: te.Tensor, axes: Any = None) -> te.Tensor:
    return lowered("permute_dims", a, axes)


def expand_dims(a: te.Tensor, axis: int, num_newaxis: int = 1) -> te.Tensor:
    first = axis if axis >= 0 else axis + a.ndim + 1
    return lowered("expand_dims", a, range(first, first + num_newaxis))


def squeeze(a: te.Tensor, axis: Any = None) -> te.Tensor:
    """By default, drop the axes of the constant size 1. A symbolic size stays."""
    units = [position for position, size in enumerate(a.shape) if tir.is_const(size, 1)]
    return lowered("squeeze", a, units if axis is None else axis)


def concatenate(a_tuple: Sequence[te.Tensor], axis: int = 0) -> te.Tensor:
    return lowered("concat", a_tuple, axis)


def flip(a: te.Tensor, axis: int = 0) -> te.Tensor:
    return lowered("flip", a, axis)


def tile(a: te.Tensor, reps: Any) -> te.Tensor:
    return lowered("tile", a, reps)


def strided_slice(
    a: te.Tensor, begin: Any, end: Any, strides: Any = None, axes: Any = None
) -> te.Tensor:
    axes = list(range(len(begin))) if axes is None else axes
    return lowered("strided_slice", a, axes, begin, end, strides or None)


def take(
    a: te.Tensor, indices: Any, axis: int | None = None, batch_dims: int = 0, mode: str = "fast"
) -> te.Tensor:
    if batch_dims:
        raise IRError("topi.take has no batch axes here; use topi.gather_nd")
    return lowered("take", a, indices, axis, mode)


def gather(data: te.Tensor, axis: int, indices: te.Tensor) -> te.Tensor:
    return lowered("gather_elements", data, indices, axis)


def adv_index(data: te.Tensor, indices: Sequence[te.Tensor]) -> te.Tensor:
    return lowered("index_tensor", data, indices)


def _tuples_last(indices: te.Tensor) -> te.Tensor:
    """Move the index tuples from the first axis, where topi has them, to the last."""
    return te.inlined((*indices.shape[1:], indices.shape[0]), lambda *i: indices(i[-1], *i[:-1]))


def gather_nd(a: te.Tensor, indices: te.Tensor, batch_dims: int = 0) -> te.Tensor:
    return lowered("gather_nd", a, _tuples_last(indices), batch_dims)


def scatter_nd(data: te.Tensor, indices: te.Tensor, updates: te.Tensor, mode: str) -> te.Tensor:
    return lowered("scatter_nd", data, _tuples_last(indices), updates, mode)


def matmul(a: te.Tensor, b: te.Tensor, transp_a: bool = False, transp_b: bool = False) -> te.Tensor:
    return nn.matmul(a, b, transpose_a=transp_a, transpose_b=transp_b)


def einsum(subscripts: str, *operand: te.Tensor) -> te.Tensor:
    return lowered("einsum", operand, subscripts)


def sort(data: te.Tensor, axis: int = -1, is_ascend: bool = True) -> te.Tensor:
    return lowered("sort", data, axis, not is_ascend)


def argsort(
    data: te.Tensor, *, axis: int = -1, is_ascend: bool = True, dtype: str = "float32"
) -> te.Tensor:
    return lowered("argsort", data, axis, not is_ascend, dtype)


def topk(
    data: te.Tensor,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: str = "int64",
) -> Any:
    return lowered("topk", data, k, axis, ret_type, not is_ascend, dtype)


def layout_transform(array: te.Tensor, src_layout: str, dst_layout: str) -> te.Tensor:
    change = bijective_layout(src_layout, dst_layout)
    if change is None:
        raise IRError(f"the layouts {src_layout} and {dst_layout} have different axes")
    return lowered("layout_transform", array, lambda *indices: change.forward_index(indices))


__getattr__ = lowering_exports("")
