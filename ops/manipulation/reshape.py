"""Operators that reshape, permute, add or remove axes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ... import ops
from ...builder import te
from ...ir import node, relax, structural_key, tir
from ...ir.relax import Expr, Fusion, ShapeStructInfo, StructInfo, TensorStructInfo
from ...ir.relax.struct_info import as_dims
from ...ir.tir import PrimExpr
from ..base import ShapedByOperand, TypedOperator
from ..elementwise.bases import shape_of
from ..rules import (
    ONE,
    ZERO,
    Dims,
    normalize_axes,
    product,
    require,
    require_equal,
    simplify_size,
    tensor_info,
)
from ..signature import struct_info_of


def _factors(dims: Iterable[PrimExpr]) -> tuple[int, list[PrimExpr]]:
    """The product of `dims`, as a constant and symbolic factors."""
    constant, symbolic = 1, []
    pending = list(dims)[::-1]
    while pending:
        size = pending.pop()
        if isinstance(size, tir.IntImm):
            constant *= size.value
        elif isinstance(size, tir.Mul):
            pending += [size.b, size.a]
        else:
            symbolic.append(size)
    return constant, symbolic


def _product_key(dims: Iterable[PrimExpr]) -> tuple[int, Counter[Hashable]]:
    constant, symbolic = _factors(dims)
    return constant, Counter(map(structural_key, symbolic))


def exact_quotient(dims: Iterable[PrimExpr], divisors: Iterable[PrimExpr]) -> PrimExpr:
    """The product of `dims` over that of `divisors`, with common factors cancelled."""
    constant, above = _factors(dims)
    divisor, below = _factors(divisors)
    remaining = []
    for factor in below:
        keys = list(map(structural_key, above))
        if structural_key(factor) in keys:
            del above[keys.index(structural_key(factor))]
        else:
            remaining.append(factor)
    if divisor and constant % divisor == 0:
        constant, divisor = constant // divisor, 1
    return simplify_size(product(above) * constant // (product(remaining) * divisor))


def reshaped(x: te.Tensor, shape: Sequence[Any], name: str = "T_reshape") -> te.Tensor:
    """The elements of `x`, in row-major order, with the sizes `shape`."""
    shape = as_dims(shape)
    groups = _equal_groups(x.shape, shape)

    def element(*indices: PrimExpr) -> PrimExpr:
        at: list[PrimExpr] = []
        for source, target in groups:
            at += unravel(ravel(indices[target], shape[target]), x.shape[source])
        return x(*at)

    return te.compute(shape, element, name)


def _equal_groups(source: Dims, target: Dims) -> list[tuple[slice, slice]]:
    """Split two shapes into runs of axes with equal products, which are reshaped separately."""
    cuts = [(0, 0)]
    for end in range(1, len(source)):
        start, other_start = cuts[-1]
        key = _product_key(source[start:end])
        for other_end in range(other_start, len(target) + 1):
            if key[0] and _product_key(target[other_start:other_end]) == key:
                cuts.append((end, other_end))
                break
    cuts.append((len(source), len(target)))
    return [(slice(a, c), slice(b, d)) for (a, b), (c, d) in pairwise(cuts)]


def ravel(indices: Sequence[PrimExpr], shape: Sequence[PrimExpr]) -> PrimExpr:
    """The row-major position of `indices` in `shape`."""
    flat: PrimExpr = ZERO
    for index, size in zip(indices, shape, strict=True):
        if not tir.is_const(size, 1):
            flat = index if flat is ZERO else flat * size + index
    return flat


def unravel(flat: PrimExpr, shape: Sequence[PrimExpr]) -> list[PrimExpr]:
    """The indices of the row-major position `flat` in `shape`."""
    indices: list[PrimExpr] = [ZERO] * len(shape)
    axes = [axis for axis, size in enumerate(shape) if not tir.is_const(size, 1)]
    if any(tir.is_const(size, 0) for size in shape):
        return indices
    for axis in reversed(axes):
        indices[axis] = flat if axis == axes[0] else flat % shape[axis]
        flat = flat // shape[axis]
    return indices


def flattened(x: te.Tensor) -> te.Tensor:
    """`x` as a vector, which is not stored."""
    return te.inlined([product(x.shape)], lambda i: x(*unravel(i, x.shape)))


class Reshaping(TypedOperator):
    """An operator that keeps the row-major order of its first operand, and needs only `infer`."""

    fusion = Fusion.INJECTIVE

    def evaluate(self, x: np.ndarray, *others: Any) -> np.ndarray:
        return x.reshape([int(size) for size in self.result(x, *others).dims])

    def lower(self, x: te.Tensor, *others: Any) -> te.Tensor:
        return reshaped(x, self.result(x, *others).dims)

    def gradient(self, upstream: Expr, x: Expr, *others: Expr) -> tuple[Expr | None, ...]:
        return ops.reshape(upstream, shape_of(x)), *[None] * len(others)


class Reshape(Reshaping, ShapedByOperand):
    """The same elements with the sizes `shape`, of which one may be -1 for the rest.

    In a Python sequence, 0 copies the input's size at that position, unless the input is empty.
    A -1 must be written as such: a size that is negative only at run time is an error.
    """

    name = "reshape"
    shape_operand = 1

    @classmethod
    def build(cls, x: Expr, shape: Any) -> relax.Call:
        call = cls()(x, shape)
        sizes = call.args[1]
        if sizes is shape or not isinstance(sizes, relax.ShapeExpr):
            return call
        if not any(tir.is_const(size, 0) or tir.is_const(size, -1) for size in sizes):
            return call
        info = struct_info_of(call.args[0])
        if not isinstance(info, TensorStructInfo) or (dims := info.dims) is None:
            return call
        wanted = list(sizes)
        if not any(tir.is_const(size, 0) for size in dims):
            wanted[: len(dims)] = [
                old if tir.is_const(new, 0) else new for old, new in zip(dims, sizes, strict=False)
            ]
        return cls()(x, cls().resolved(dims, tuple(wanted)))

    def resolved(self, dims: Dims, wanted: Dims) -> Dims:
        """Replace the -1 in `wanted` with the size that it stands for."""
        known = [size for size in wanted if not tir.is_const(size, -1)]
        negative = any(isinstance(size, tir.IntImm) and size.value < 0 for size in known)
        problem = "takes sizes that are not negative, and at most one -1, not {}"
        require(self, not negative and len(wanted) - len(known) <= 1, problem, wanted)
        if len(known) == len(wanted):
            return wanted
        empty = any(tir.is_const(size, 0) for size in known)
        require(self, not empty, "cannot tell what -1 stands for in the empty shape {}", wanted)
        rest = exact_quotient(dims, known)
        return tuple(rest if tir.is_const(size, -1) else size for size in wanted)

    def infer(self, x: TensorStructInfo, shape: ShapeStructInfo) -> StructInfo:
        if shape.values is None or x.dims is None:
            open_ended = any(tir.is_const(size, -1) for size in shape.values or ())
            return TensorStructInfo(None if open_ended else shape.values, x.dtype, ndim=shape.ndim)
        dims = self.resolved(x.dims, shape.values)
        problem = "cannot give the shape {} to a tensor of shape {}: the numbers of elements differ"
        require_equal(self, product(x.dims), product(dims), problem, shape.values, x)
        return TensorStructInfo(dims, x.dtype)


class Flatten(Reshaping):
    """The elements along one axis."""

    name = "flatten"

    def infer(self, x: TensorStructInfo) -> StructInfo:
        if x.ndim == 1:
            return x
        return tensor_info(None if x.dims is None else [product(x.dims)], x.dtype, 1)


@node
class ExpandDims(Reshaping):
    """Insert axes of size 1, which have the positions `axis` in the result."""

    name = "expand_dims"

    axis: tuple[int, ...]

    def infer(self, x: TensorStructInfo) -> StructInfo:
        if not self.axis:
            return x
        if x.ndim == -1:
            return tensor_info(None, x.dtype)
        ndim = x.ndim + len(self.axis)
        new = normalize_axes(self, self.axis, ndim)
        if x.dims is None:
            return tensor_info(None, x.dtype, ndim)
        old = iter(x.dims)
        return TensorStructInfo([ONE if a in new else next(old) for a in range(ndim)], x.dtype)


@node
class Squeeze(Reshaping):
    """Drop those of the axes `axis` whose size is 1; with None, every such axis."""

    name = "squeeze"

    axis: tuple[int, ...] | None = None

    def infer(self, x: TensorStructInfo) -> StructInfo:
        if x.ndim == -1:
            return tensor_info(None, x.dtype)
        axes = normalize_axes(self, self.axis, x.ndim)
        if x.dims is None:
            return tensor_info(None, x.dtype, -1 if self.axis is None else x.ndim - len(axes))
        symbolic = [axis for axis in axes if not isinstance(x.dims[axis], tir.IntImm)]
        if symbolic and self.axis is None:
            return tensor_info(None, x.dtype)
        for axis in symbolic:
            require_equal(self, x.dims[axis], 1, "needs axis {} of {} to have size 1", axis, x)
        dropped = {*symbolic, *(axis for axis in axes if tir.is_const(x.dims[axis], 1))}
        return TensorStructInfo([s for a, s in enumerate(x.dims) if a not in dropped], x.dtype)


@node
class PermuteDims(TypedOperator):
    """Reorder the axes: the result's axis `i` is the input's `axes[i]`. None reverses them."""

    name = "permute_dims"
    fusion = Fusion.INJECTIVE

    axes: tuple[int, ...] | None = None

    def order(self, ndim: int) -> list[int]:
        """The input's axis for each of the result's."""
        if self.axes is None:
            return list(reversed(range(ndim)))
        if len(self.axes) != ndim:
            self.refuse(f"is given {len(self.axes)} axes for a tensor with {ndim}")
        return normalize_axes(self, self.axes, ndim)

    def infer(self, x: TensorStructInfo) -> StructInfo:
        if x.ndim == -1:
            return tensor_info(None, x.dtype, -1 if self.axes is None else len(self.axes))
        order = self.order(x.ndim)
        dims = None if x.dims is None else [x.dims[axis] for axis in order]
        return TensorStructInfo(dims, x.dtype, ndim=x.ndim)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.transpose(x, self.axes)

    def lower(self, x: te.Tensor) -> te.Tensor:
        order = self.order(x.ndim)
        return te.compute(
            [x.shape[axis] for axis in order],
            lambda *i: x(*[i[order.index(axis)] for axis in range(x.ndim)]),
            "T_transpose",
        )

    def gradient(self, upstream: Expr, x: Expr) -> tuple[Expr]:
        if self.axes is None:
            return (self(upstream),)
        return (ops.permute_dims(upstream, np.argsort(self.order(len(self.axes)))),)
