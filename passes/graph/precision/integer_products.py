"""Build products of 8-bit integers that have zero points, without widening the operands.

`(a - p) @ (b - q)` is `a @ b`, less terms in the sums of `a` and of `b`. The sums of a weight
fold to a constant. The left operand is made unsigned and the right one signed, which is what x86's
dot products take. All of it is exact, since integers wrap.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .... import ops
from ....ir import relax, tir
from ....ir.dtype import integer_range
from ....ir.relax import Expr
from ....ops.elementwise.bases import tensor_info_of
from ....ops.rules import Dims, as_int, product, replaced
from ...rewriter import dtype_of, tensor_dims
from ..layout.axis_orders import permuted

Emit = Callable[[Expr], Expr]
"""Gives the leaf for an expression, with its struct info."""

BYTES = ("int8", "uint8")
_MAX_EXACT_TERMS = (1 << 31) // 255**2
_DOT_DEPTH = 4


class Integers(NamedTuple):
    """`(data - zero) * scale`, for 8-bit `data`. The others have no axes, or as many as it has."""

    data: Expr
    zero: Expr
    """It is int32."""
    scale: Expr | None = None
    is_zero_in_range: bool = True
    """Whether the zero point is known to be a value of the dtype of `data`."""

    @property
    def dims(self) -> Dims:
        return tensor_dims(self.data) or ()

    @property
    def has_zero(self) -> bool:
        return not isinstance(self.zero, relax.Constant) or bool(self.zero.data.numpy().any())

    def is_uniform(self, *axes: int) -> bool:
        """Whether neither parameter varies along these axes."""
        shapes = [tensor_dims(each) for each in (self.zero, self.scale) if each is not None]
        return all(tir.is_const(dims[axis], 1) for dims in shapes if dims for axis in axes)

    def sums_exactly(self, terms: tir.PrimExpr) -> bool:
        """Whether a sum of so many products, if it stands for one of floats, cannot wrap."""
        is_short = isinstance(terms, tir.IntImm) and terms.value <= _MAX_EXACT_TERMS
        return self.scale is None or (is_short and self.is_zero_in_range)

    def permuted(self, order: list[int], emit: Emit) -> Integers:
        def move(x: Any) -> Any:
            if isinstance(x, relax.Constant) and x.data.shape and x is self.zero:
                return relax.const(x.data.numpy().transpose(order))
            return emit(permuted(x, order)) if x is not None and tensor_dims(x) else x

        return self._replace(data=move(self.data), zero=move(self.zero), scale=move(self.scale))

    def stored_as(self, dtype: str, emit: Emit) -> Integers:
        """The same values, in the other dtype of 8 bits if `dtype` is that."""
        if dtype == dtype_of(self.data):
            return self
        shift = integer_range(dtype)[0] - integer_range(dtype_of(self.data))[0]
        if isinstance(self.zero, relax.Constant):
            zero: Expr = relax.const(self.zero.data.numpy() + np.int32(shift))
        else:
            zero = emit(self.zero + shift)
        flipped = ops.bitwise_xor(self.data.astype("uint8"), relax.const(128, "uint8"))
        return self._replace(data=emit(flipped.astype(dtype)), zero=zero)


def integer_matmul(a: Integers, b: Integers, emit: Emit) -> tuple[Expr, Expr | None] | None:
    """`a @ b` in int32, and the scale of that; None if a parameter varies along the sum."""
    if len(a.dims) < 2 or len(b.dims) < 2 or not (a.is_uniform(-1) and b.is_uniform(-2)):
        return None
    depth = a.dims[-1]
    if not (a.sums_exactly(depth) and b.sums_exactly(depth)):
        return None
    if a.has_zero or b.has_zero:
        a, b = a.stored_as("uint8", emit), b.stored_as("int8", emit)
    total = ops.matmul(a.data, b.data, "int32")
    if a.has_zero:
        total -= a.zero * ops.matmul(ops.ones([1, depth], "uint8"), b.data, "int32")
    if b.has_zero:
        rows = ops.sum(a.data.astype("int32"), -1, keepdims=True)
        total -= (rows - a.zero * ops.full((), depth, "int32")) * b.zero
    return total, None if a.scale is None or b.scale is None else a.scale * b.scale


def integer_convolution(
    op: Any, image: Integers, weight: Integers, emit: Emit
) -> tuple[Expr, Expr | None] | None:
    """The convolution `op` in int32, and the scale of that; None if it has no such form."""
    rank, layout = len(image.dims), op.out_layout or op.data_layout
    if rank != len(op.data_layout) or sorted(op.data_layout) != sorted(layout):
        return None
    if rank != len(op.kernel_layout) or not all(isinstance(n, tir.IntImm) for n in weight.dims):
        return None
    filters = op.kernel_layout.index("O")
    summed = [axis for axis in range(rank) if axis != filters]
    terms = product(weight.dims[axis] for axis in summed)
    is_uniform = image.is_uniform(*range(rank)) and weight.is_uniform(*summed)
    if not (is_uniform and image.is_zero_in_range and weight.sums_exactly(terms)):
        return None
    if not image.sums_exactly(terms):
        return None
    image, weight = image.stored_as("uint8", emit), weight.stored_as("int8", emit)
    op = op.replace(out_dtype="int32")
    if image.has_zero and any(op.padding):
        op, image = op.replace(padding=[0] * len(op.padding)), _padded(op, image, emit)

    def per_filter(x: Expr) -> Expr:
        sizes = [-1 if letter == "C" else 1 for letter in layout]
        return ops.reshape(x, sizes) if tensor_dims(x) else x

    total = op(*_with_whole_dots(op, image, weight))
    if image.has_zero:
        rows = ops.reshape(permuted(weight.data, [filters, *summed]), [weight.dims[filters], terms])
        sums = emit(ops.matmul(rows, ops.ones([terms], "uint8"), "int32"))
        total -= ops.reshape(image.zero, []) * per_filter(sums)
    if weight.has_zero:
        windows = op(image.data, ops.ones(replaced(weight.dims, filters, op.groups), "int8"))
        if 1 < op.groups < (count := as_int(weight.dims[filters]) or 0):
            windows = ops.repeat(windows, count // op.groups, layout.index("C"))
        total -= (windows - ops.reshape(image.zero, []) * as_int(terms)) * per_filter(weight.zero)
    if image.scale is None or weight.scale is None:
        return total, None
    return total, ops.reshape(image.scale, []) * per_filter(weight.scale)


def _padded(op: Any, image: Integers, emit: Emit) -> Integers:
    """The image with the padding of the convolution `op`, which holds its zero point."""
    sides = zip(op.padding, op.padding[len(op.letters) :], strict=False)
    margins = dict(zip(op.letters, sides, strict=True))
    widths = [width for letter in op.data_layout for width in margins.get(letter, (0, 0))]
    if isinstance(image.zero, relax.Constant):
        padded = ops.nn.pad(image.data, widths, pad_value=image.zero.data.numpy().item())
    else:
        zero = emit(ops.reshape(image.zero, []).astype("uint8"))
        padded = ops.nn.pad(image.data - zero, widths) + zero
    return image._replace(data=emit(padded))


def _with_whole_dots(op: Any, image: Integers, weight: Integers) -> list[Expr]:
    """The operands, with channels of zeros added so that dot products cover them all."""
    axes = op.data_layout.index("C"), op.kernel_layout.index("I")
    channels = as_int(weight.dims[axes[1]]) or 1
    spare = -channels % _DOT_DEPTH
    if op.groups > 1 or not spare or channels == 1:
        return [image.data, weight.data]
    rank = tensor_info_of(image.data).ndim
    return [
        ops.nn.pad(each.data, replaced([0] * 2 * rank, 2 * axis + 1, spare))
        for each, axis in zip((image, weight), axes, strict=True)
    ]
