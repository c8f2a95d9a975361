"""Translate Relay's types into struct info. Each unknown size `?` becomes a new symbolic size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...analysis.arith import can_prove_equal
from ...builder import BlockBuilder
from ...ir import ShapeError, relax, tir
from . import syntax


def struct_info(described: Any, new_size: Callable[[int], tir.Var] | None = None) -> Any:
    """Convert a Relay type. `new_size` names each unknown size, or else the shape is unknown."""
    if isinstance(described, syntax.TupleType):
        return relax.TupleStructInfo([struct_info(each, new_size) for each in described.fields])
    if isinstance(described, syntax.FunctionType):
        params = [struct_info(each) for each in described.params]
        return relax.FuncStructInfo(params, struct_info(described.result))
    if None in described.shape and new_size is None:
        return relax.TensorStructInfo(None, described.dtype, ndim=len(described.shape))
    sizes = [
        new_size(axis) if size is None and new_size else size
        for axis, size in enumerate(described.shape)
    ]
    return relax.TensorStructInfo(sizes, described.dtype)


def dims(tensor: Any) -> tuple[Any, ...]:
    info = tensor.struct_info
    if not isinstance(info, relax.TensorStructInfo) or info.dims is None:
        raise ShapeError(f"expected a tensor of known rank, not {info!r}")
    return info.dims


def dtype_of(tensor: Any) -> str:
    dims(tensor)
    return tensor.struct_info.dtype


def with_named_sizes(builder: BlockBuilder, value: relax.Expr) -> relax.Expr:
    """Bind symbolic sizes for `value` if only its rank is known, since kernels need them."""
    info = value.struct_info
    if not isinstance(info, relax.TensorStructInfo) or info.dims is not None or info.ndim < 0:
        return value
    sizes = [tir.Var("size", "int64") for _ in range(info.ndim)]
    return builder.match_cast(value, relax.TensorStructInfo(sizes, info.dtype))


def agreeing(builder: BlockBuilder, tensors: Sequence[Any], apart: int | None = None) -> list[Any]:
    """Tensors that broadcast together, cast so that their unknown sizes are the same symbols.

    Where two sizes may or may not be equal, the program checks that they are.
    The axis `apart`, counted from the end, may differ.
    """
    common: dict[int, Any] = {}
    for tensor in tensors:
        for axis, size in enumerate(reversed(dims(tensor))):
            is_better = axis not in common or isinstance(size, tir.IntImm)
            if axis != apart and is_better and not tir.is_const(size, 1):
                common[axis] = size
    agreed = []
    for tensor in tensors:
        own = dims(tensor)[::-1]
        sizes = [
            size if isinstance(size, tir.IntImm) else common.get(axis, size)
            for axis, size in enumerate(own)
        ]
        if not all(a is b or can_prove_equal(a, b) for a, b in zip(own, sizes, strict=True)):
            tensor = builder.match_cast(
                tensor, relax.TensorStructInfo(sizes[::-1], dtype_of(tensor))
            )
        agreed.append(tensor)
    return agreed
