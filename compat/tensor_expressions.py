"""`tvm.te` and `tvm.topi`, where they differ from Weft's own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from ..builder import te
from ..builder.te.tensor import ComputeStage, ExternStage, Stage, TensorLoad
from ..ir import IRError, IRModule, dtype_info, find_all, rewrite, tir
from ..ops.topi.lowering import lowered
from ..passes import PassContext
from ..passes.loop.optional.narrow_indices import ForceNarrowIndexToInt32
from .arith_comparisons import mirrored
from .facade import facade
from .members import extends

AXIS_SEPARATOR = tir.IndexMap.AXIS_SEPARATOR

_NARROW: WeakSet[Stage] = WeakSet()
"""The placeholders whose sizes were given as int32, which Weft's own would make int64."""
_TAGS: WeakKeyDictionary[Stage, str] = WeakKeyDictionary()
_OPEN_TAG = ContextVar("weft_compat_tag", default="")


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> te.Tensor:
    """An input of the kernel."""
    sizes = [tir.convert(size) for size in (shape if hasattr(shape, "__len__") else [shape])]
    tensor = te.placeholder(sizes, dtype and str(dtype), name)
    if all(size.dtype == "int32" for size in sizes):
        _NARROW.add(tensor.op)
    return tensor


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Any = None,
    varargs_names: Any = None,
) -> Any:
    """The tensor whose element at each index is `fcompute(*index)`."""
    result = te.compute(shape, fcompute, name, tag, attrs)
    _TAGS[(result[0] if isinstance(result, tuple) else result).op] = _OPEN_TAG.get() or tag
    return result


@contextmanager
def tag_scope(tag: str) -> Iterator[None]:
    """Give `tag` to the tensors that are computed inside; also a decorator."""
    if _OPEN_TAG.get():
        raise IRError("a tag scope cannot be inside another")
    token = _OPEN_TAG.set(tag)
    try:
        yield
    finally:
        _OPEN_TAG.reset(token)


def _without_greater(node: Any) -> Any:
    return (
        mirrored(node) if isinstance(node, tir.Comparison) and not tir.has_effects(node) else node
    )


def create_prim_func(ops: Sequence[Any], index_dtype_override: str | None = None) -> tir.PrimFunc:
    """The kernel whose parameters are `ops`. Its indices are int32 if its inputs' sizes are."""
    func = rewrite(te.create_prim_func(ops), after=_without_greater)
    inputs = [each.op for each in ops if isinstance(each, te.Tensor) and type(each.op) is Stage]
    is_narrow = bool(inputs) and all(stage in _NARROW for stage in inputs)
    if (index_dtype_override or ("int32" if is_narrow else "int64")) == "int64":
        return func
    with PassContext():
        return ForceNarrowIndexToInt32()(IRModule({"main": func}))["main"]


@facade(Stage, lambda value: type(value) is Stage)
def PlaceholderOp(*args: Any) -> Any:
    """The stage of a placeholder."""
    return Stage(*args)


@extends(te.Tensor)
class _Tensor:
    def __eq__(self: Any, other: object) -> bool:
        return isinstance(other, te.Tensor) and self.buffer is other.buffer

    def __hash__(self: Any) -> int:
        return hash(self.buffer)

    same_as = __eq__


@extends(Stage)
class _Stage:
    tag = property(lambda stage: _TAGS.get(stage, ""))
    num_outputs = property(lambda stage: len(stage.outputs))

    @property
    def input_tensors(self: Any) -> list[te.Tensor]:
        if isinstance(self, ExternStage):
            return list(self.inputs)
        loads = find_all(self.body, TensorLoad) if isinstance(self, ComputeStage) else ()
        return list(dict.fromkeys(load.producer for load in loads))


def ceil_log2(x: Any) -> tir.PrimExpr:
    """The least power to which 2 is raised to reach `x`."""
    x = tir.convert(x)
    real = x if dtype_info(x.dtype).is_float else x.astype("float64")
    return te.ceil(te.log2(real)).astype(x.dtype)


def adaptive_pool(data: te.Tensor, output_size: Any, pool_type: str, layout: str = "NCHW") -> Any:
    return lowered(f"nn.adaptive_{pool_type}_pool2d", data, output_size, layout)


def resize2d(
    data: te.Tensor,
    roi: Any,
    size: Any,
    layout: str = "NCHW",
    method: str = "linear",
    **options: Any,
) -> te.Tensor:
    names = {"bicubic_alpha": "cubic_alpha", "bicubic_exclude": "cubic_exclude"}
    named = {names.get(key, key): value for key, value in options.items()}
    return lowered("image.resize2d", data, size, roi, layout, method, **named)


def upsampling(
    data: te.Tensor,
    scale_h: float,
    scale_w: float,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
) -> te.Tensor:
    """`data`, with its height and its width multiplied."""
    sides = [data.shape[layout.index(axis)] for axis in "HW"]
    size = [
        side * scale if isinstance(scale, int) else round(int(side) * scale)  # pyright: ignore[reportArgumentType]
        for side, scale in zip(sides, (scale_h, scale_w), strict=True)
    ]
    mode = "align_corners" if align_corners else "asymmetric"
    method = method.removeprefix("bi")
    return resize2d(data, None, size, layout, method, coordinate_transformation_mode=mode)
