"""Relay's elementwise, reducing and reshaping operators, as calls of Relax's.

A converter takes the builder, the operands, and then the attributes with Relay's own defaults.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ... import ops
from ...analysis.arith import simplify
from ...builder import BlockBuilder, bijective_layout
from ...ir import ShapeError, dtype_info, relax, tir
from ...ir.dtype import integer_range, round_float
from ...ops.legalization import sizes_from_tensor
from ...ops.rules import product
from ..composite_ops import arg_extreme, narrowed_like, widened
from .shapes import agreeing, dims, dtype_of

Converter = Callable[..., Any]

_UNARY = """abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh erf exp floor isfinite
    isinf isnan log log2 log10 logical_not negative rsqrt sigmoid sign sin sinh sqrt tan tanh
    trunc ones_like zeros_like nn.relu nn.batch_flatten"""
_BINARY = """add subtract multiply divide floor_divide floor_mod mod power maximum minimum equal
    not_equal less less_equal greater greater_equal logical_and logical_or logical_xor bitwise_and
    bitwise_or bitwise_xor left_shift right_shift"""
ANNOTATIONS = [
    "copy",
    "device_copy",
    "on_device",
    "annotation.cast_hint",
    "annotation.checkpoint",
    "annotation.compiler_begin",
    "annotation.compiler_end",
    "annotation.stop_fusion",
]
"""The operators that return their operand, whatever their attributes."""


def _unary(name: str) -> Converter:
    return lambda builder, data: ops.operator_function(name)(data)


def _binary(name: str) -> Converter:
    return lambda builder, lhs, rhs: ops.operator_function(name)(*agreeing(builder, [lhs, rhs]))


def number(constant: Any) -> Any:
    """Return the value of an operand that must be a constant at import time."""
    if isinstance(constant, (int, float)):
        return constant
    if not isinstance(constant, relax.Constant) or constant.data.numpy().size != 1:
        raise ShapeError("this operand must be a scalar constant")
    return constant.data.numpy().item()


def axis_of(data: Any, axis: int) -> int:
    rank = len(dims(data))
    if not -rank <= axis < rank:
        raise ShapeError(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def _round(builder: BlockBuilder, data: Any) -> Any:
    """Round ties away from zero, as Relay does. Relax rounds them to even."""
    if not dtype_info(dtype_of(data)).is_float:
        return data
    whole = builder.emit(ops.trunc(data))
    return ops.where(ops.greater_equal(ops.abs(data - whole), 0.5), whole + ops.sign(data), whole)


def _clip(builder: BlockBuilder, data: Any, *, a_min: float, a_max: float) -> Any:
    dtype = dtype_of(data)
    if dtype_info(dtype).is_float:
        bounds = [round_float(float(each), dtype) for each in (a_min, a_max)]
    else:
        least, greatest = integer_range(dtype)
        bounds = [int(min(max(each, least), greatest)) for each in (a_min, a_max)]
    return ops.clip(data, *(tir.const(each, dtype) for each in bounds))


def _reduced_axes(data: Any, axis: Any, exclude: bool) -> list[int]:
    every = range(len(dims(data)))
    listed = [axis] if isinstance(axis, int) else axis
    if not listed:
        return list(every)
    named = {axis_of(data, each) for each in listed}
    return [each for each in every if (each in named) != bool(exclude)]


def _reduction(name: str) -> Converter:
    def convert(
        builder: BlockBuilder, data: Any, *, axis: Any = None, keepdims: Any = 0, exclude: Any = 0
    ) -> Any:
        axes = _reduced_axes(data, axis, exclude)
        return ops.operator_function(name)(data, axes, bool(keepdims)) if axes else data

    return convert


def _variance(
    builder: BlockBuilder,
    data: Any,
    mean: Any,
    *,
    axis: Any = None,
    keepdims: Any = False,
    exclude: Any = False,
    unbiased: Any = False,
) -> Any:
    axes = _reduced_axes(data, axis, exclude)
    total = builder.emit(ops.sum(ops.square(widened(data) - widened(mean)), axes, bool(keepdims)))
    count = _product([dims(data)[each] for each in axes]) - int(unbiased)
    return narrowed_like(total / ops.full((), count, dtype_of(total)), data)


def _search(name: str) -> Converter:
    def convert(
        builder: BlockBuilder,
        data: Any,
        *,
        axis: Any = None,
        keepdims: Any = False,
        exclude: Any = False,
        select_last_index: Any = False,
    ) -> Any:
        axes = _reduced_axes(data, axis, exclude)
        if len(axes) not in (1, len(dims(data))):
            raise ShapeError(f"{name} is translated along one axis, or all")
        find, along = ops.operator_function(name), axes[0] if len(axes) == 1 else None
        return arg_extreme(find, data, along, bool(keepdims), select_last_index).astype("int32")

    return convert


def _product(sizes: Sequence[Any]) -> Any:
    return simplify(product(sizes))


def _reshape(builder: BlockBuilder, data: Any, *, newshape: Any, allowzero: Any = False) -> Any:
    """In `newshape`, 0 copies a size, -1 is inferred, -2 copies all the remaining sizes,
    -3 joins two, and -4 splits one into the two numbers that follow."""
    old, wanted = list(dims(data)), [newshape] if isinstance(newshape, int) else list(newshape)
    sizes: list[Any] = []
    while wanted:
        code, taken = wanted.pop(0), 1
        if code == 0 and not allowzero:
            sizes.append(old[0])
        elif code == -2:
            sizes, taken = sizes + old, len(old)
        elif code == -3:
            sizes, taken = [*sizes, old[0] * old[1]], 2
        elif code == -4:
            first, second = wanted.pop(0), wanted.pop(0)
            sizes += [
                old[0] // second if first < 0 else first,
                old[0] // first if second < 0 else second,
            ]
        else:
            sizes.append(None if code == -1 else code)
        del old[:taken]
    known = [size for size in sizes if size is not None]
    if len(sizes) - len(known) > 1:
        raise ShapeError("only one size of `newshape` can be -1")
    if len(known) < len(sizes):
        rest = simplify(_product(dims(data)) // _product(known))
        sizes = [rest if size is None else size for size in sizes]
    return ops.reshape(data, relax.ShapeExpr(sizes))


def _reshape_like(
    builder: BlockBuilder,
    data: Any,
    like: Any,
    *,
    lhs_begin: int = 0,
    lhs_end: int | None = None,
    rhs_begin: int = 0,
    rhs_end: int | None = None,
) -> Any:
    after = () if lhs_end is None else dims(data)[lhs_end:]
    return ops.reshape(data, dims(data)[:lhs_begin] + dims(like)[rhs_begin:rhs_end] + after)


def _expand_dims(builder: BlockBuilder, data: Any, *, axis: int, num_newaxis: int = 1) -> Any:
    first = axis + len(dims(data)) + 1 if axis < 0 else axis
    if not 0 <= num_newaxis <= 64:
        raise ShapeError(f"cannot add {num_newaxis} axes")
    return ops.expand_dims(data, list(range(first, first + num_newaxis)))


def fields(builder: BlockBuilder, tensors: Any) -> list[Any]:
    return [builder.normalize_argument(each) for each in tensors]


def _concatenate(builder: BlockBuilder, tensors: Any, *, axis: int = 0) -> Any:
    parts = fields(builder, tensors)
    from_end = len(dims(parts[0])) - 1 - axis_of(parts[0], axis)
    return ops.concat(agreeing(builder, parts, from_end), axis)


def _split(builder: BlockBuilder, data: Any, *, indices_or_sections: Any, axis: int = 0) -> Any:
    if isinstance(indices_or_sections, int) and indices_or_sections > 65536:
        raise ShapeError(f"cannot split into {indices_or_sections} parts")
    return (data,) if indices_or_sections in (1, []) else ops.split(data, indices_or_sections, axis)


def _strided_slice(
    builder: BlockBuilder,
    data: Any,
    *,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int] | None = None,
    slice_mode: str = "end",
    axes: Sequence[int] | None = None,
) -> Any:
    axes = range(max(len(begin), len(end))) if axes is None else axes
    whole = (1 << 63) - 1

    def padded(values: Sequence[int] | None, filler: int) -> list[int]:
        return [*(values or ()), *[filler] * len(axes)][: len(axes)]

    starts = padded(begin, 0)
    if slice_mode == "size":
        stops = [whole if n < 0 else a + n for a, n in zip(starts, padded(end, -1), strict=True)]
        return ops.strided_slice(data, list(axes), starts, stops)
    return ops.strided_slice(data, list(axes), starts, padded(end, whole), padded(strides, 1))


def _slice_like(builder: BlockBuilder, data: Any, like: Any, *, axes: Any = None) -> Any:
    axes = axes or list(range(min(len(dims(data)), len(dims(like)))))
    stops = [dims(like)[axis_of(data, each)] for each in axes]
    return ops.strided_slice(data, axes, [0] * len(axes), stops, assume_inbound=True)


def _take(
    builder: BlockBuilder,
    data: Any,
    indices: Any,
    *,
    axis: int | None = None,
    batch_dims: int = 0,
    mode: str = "clip",
) -> Any:
    if batch_dims:
        raise ShapeError("take is translated only for batch_dims=0")
    return ops.take(ops.flatten(data) if axis is None else data, indices, axis or 0, mode)


def _tuples_last(indices: Any) -> Any:
    """Move the coordinates from the first axis, as in Relay, to the last, as in Relax."""
    return ops.permute_dims(indices, [*range(1, len(dims(indices))), 0]).astype("int64")


def _gather_nd(
    builder: BlockBuilder, data: Any, indices: Any, *, batch_dims: int = 0, index_rank: Any = None
) -> Any:
    return ops.gather_nd(data, _tuples_last(indices), batch_dims)


def _scatter_nd(builder: BlockBuilder, data: Any, indices: Any, updates: Any, *, mode: str) -> Any:
    return ops.scatter_nd(data, _tuples_last(indices), updates, mode)


def _scatter_elements(
    builder: BlockBuilder, *operands: Any, axis: int = 0, reduction: str = "update"
) -> Any:
    return ops.scatter_elements(*operands, axis, reduction)


def _advanced_index(builder: BlockBuilder, operands: Any) -> Any:
    data, *indices = fields(builder, operands)
    return ops.index_tensor(data, agreeing(builder, indices))


def _argwhere(builder: BlockBuilder, data: Any) -> Any:
    info = relax.TensorStructInfo((len(dims(data)), tir.Var("count", "int64")), "int64")
    return ops.permute_dims(builder.match_cast(ops.nonzero(data), info)).astype("int32")


def _one_hot(
    builder: BlockBuilder,
    indices: Any,
    on: Any,
    off: Any,
    *,
    depth: int,
    dtype: str,
    axis: int = -1,
) -> Any:
    return ops.one_hot(
        indices, *(tir.const(number(each), dtype) for each in (on, off)), depth, axis
    )


def _layout_transform(builder: BlockBuilder, data: Any, *, src_layout: str, dst_layout: str) -> Any:
    mapping = bijective_layout(src_layout, dst_layout)
    if mapping is None:
        raise ShapeError(f"the layout {src_layout} cannot be turned into {dst_layout}")
    index_map = tir.IndexMap.from_func(lambda *i: mapping.forward_index(i), len(dims(data)))
    return ops.layout_transform(data, index_map)


def _shape_of(builder: BlockBuilder, data: Any, *, dtype: str = "int32") -> Any:
    return ops.astype(ops.shape_to_tensor(relax.ShapeExpr(dims(data))), dtype)


def _arange(builder: BlockBuilder, *bounds: Any, dtype: str = "float32", **_: Any) -> Any:
    if all(isinstance(each, relax.Constant) for each in bounds):
        return ops.arange(*map(number, bounds), dtype=dtype)
    start, stop, step = (ops.reshape(each, []).astype("float64") for each in bounds)
    steps = ops.maximum(ops.ceil((stop - start) / step), 0).astype("int64")
    (count,) = sizes_from_tensor(builder, ops.flatten(steps), 1)
    return (start + ops.arange(count, dtype="float64") * step).astype(dtype)


def _scan(name: str) -> Converter:
    def convert(
        builder: BlockBuilder, data: Any, *, axis: Any = None, dtype: str = "", exclusive: Any = 0
    ) -> Any:
        return ops.operator_function(name)(data, axis, dtype or None, bool(exclusive))

    return convert


def _topk(
    builder: BlockBuilder,
    data: Any,
    *,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: Any = False,
    dtype: str = "int32",
) -> Any:
    return ops.topk(data, k, axis, ret_type, not is_ascend, dtype)


CONVERTERS: dict[str, Converter] = {
    **{name: _unary(name) for name in _UNARY.split()},
    **{f"fast_{name}": _unary(name) for name in ("erf", "exp", "tanh")},
    **{name: _binary(name) for name in _BINARY.split()},
    "trunc_mod": _binary("mod"),
    **{name: _reduction(name) for name in ("max", "mean", "min", "prod", "sum")},
    "all": _reduction("min"),
    "any": _reduction("max"),
    **{name: _search(name) for name in ("argmax", "argmin")},
    **{name: _scan(name) for name in ("cumprod", "cumsum")},
    **dict.fromkeys(ANNOTATIONS, lambda _, data: data),
    "adv_index": _advanced_index,
    "arange": _arange,
    "argsort": lambda _, data, *, axis=-1, is_ascend=True, dtype="int32": ops.argsort(
        data, axis, not is_ascend, dtype
    ),
    "argwhere": _argwhere,
    "broadcast_to": lambda _, data, *, shape, dtype=None: ops.broadcast_to(data, shape),
    "broadcast_to_like": lambda _, data, like: ops.broadcast_to(data, dims(like)),
    "cast": lambda _, data, *, dtype: ops.astype(data, dtype),
    "cast_like": lambda _, data, like: ops.astype(data, dtype_of(like)),
    "clip": _clip,
    "collapse_sum_like": lambda _, data, like: ops.collapse_sum_like(data, like),
    "collapse_sum_to": lambda _, data, sizes, *, shape: ops.collapse_sum_to(data, shape),
    "concatenate": _concatenate,
    "einsum": lambda _, operands, *, equation: ops.einsum(operands, equation),
    "expand_dims": _expand_dims,
    "full": lambda _, value, *, shape, dtype="": ops.full(shape, value, dtype or dtype_of(value)),
    "full_like": lambda _, data, value: ops.full_like(data, value),
    "gather": lambda _, data, indices, *, axis: ops.gather_elements(data, indices, axis),
    "gather_nd": _gather_nd,
    "layout_transform": _layout_transform,
    "meshgrid": lambda _, vectors, *, indexing="ij": ops.meshgrid(vectors, indexing),
    "ndarray_size": lambda _, data, *, dtype="int32": ops.full((), _product(dims(data)), dtype),
    "one_hot": _one_hot,
    "ones": lambda _, *, shape, dtype: ops.ones(shape, dtype),
    "repeat": lambda _, data, *, repeats, axis: ops.repeat(data, repeats, axis),
    "reshape": _reshape,
    "reshape_like": _reshape_like,
    "reverse": lambda _, data, *, axis: ops.flip(data, axis),
    "reverse_sequence": lambda _, data, lengths, *, seq_axis=1, batch_axis=0: ops.reverse_sequence(
        data, lengths, seq_axis, batch_axis
    ),
    "round": _round,
    "scatter_elements": _scatter_elements,
    "scatter_nd": _scatter_nd,
    "shape_of": _shape_of,
    "slice_like": _slice_like,
    "sort": lambda _, data, *, axis=-1, is_ascend=True: ops.sort(data, axis, not is_ascend),
    "split": _split,
    "squeeze": lambda _, data, *, axis=None: ops.squeeze(data, axis),
    "stack": lambda builder, tensors, *, axis=0: ops.stack(
        agreeing(builder, fields(builder, tensors)), axis
    ),
    "strided_slice": _strided_slice,
    "take": _take,
    "tile": lambda _, data, *, reps: ops.tile(data, reps),
    "topk": _topk,
    "transpose": lambda _, data, *, axes=None: ops.permute_dims(data, axes or None),
    "trilu": lambda _, data, k, *, upper=True: (ops.triu if upper else ops.tril)(data, number(k)),
    "variance": _variance,
    "where": lambda builder, condition, x, y: ops.where(
        *agreeing(builder, [builder.emit(ops.astype(condition, "bool")), x, y])
    ),
    "zeros": lambda _, *, shape, dtype: ops.zeros(shape, dtype),
}
