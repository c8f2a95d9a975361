"""Quantised tensors, and the operators on them.

A quantised tensor is three tensors: integers, scales and zero points. It stands for
`(integers - zero_points) * scales`. `Blocking` says which scale belongs to which integer, and how
integers of fewer than 8 bits share a byte.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from .. import ops
from ..builder import te
from ..ir import IRError, dtype_info, node, relax, tir
from ..ir.relax import Expr, Fusion, StructInfo, TensorStructInfo
from ..ir.tir import PrimExpr
from .attributes import DType
from .base import TypedOperator
from .elementwise.cast import finite_range
from .precision import widen, widen_array, working_dtype
from .rules import (
    normalize_axis,
    replaced,
    require_equal,
    require_float,
    require_kind,
    require_min_rank,
    require_rank,
    tensor_info,
    with_dtype,
)

Bits = Literal[2, 4, 8]

LARGEST_BLOCK = 1 << 15
"""The products of a longer block might overflow int32."""

_ROUNDING_BIAS = np.float32(3 << 22)
"""The sum of this and a small float32 has that number's nearest integer in its last bits."""


class Blocking(NamedTuple):
    """Runs of `size` integers that share a scale, along one axis.

    With fewer than 8 `bits`, a block is cut into `fields` equal parts. Its bytes hold the first
    part in their lowest bits, the second part in the next bits, and so on. One mask and one shift
    of a vector of bytes thus give neighbouring integers, which are unsigned.
    """

    size: int
    bits: int = 8

    @property
    def fields(self) -> int:
        """How many integers share a byte."""
        return 8 // self.bits

    @property
    def stored(self) -> int:
        """How many elements of the stored tensor make a block."""
        return self.size // self.fields

    def field(self, byte: PrimExpr, number: PrimExpr) -> PrimExpr:
        """One of the integers in `byte`."""
        if self.bits == 8:
            return byte
        shifted = tir.shift_right(byte, (number * self.bits).astype(byte.dtype))
        return tir.bitwise_and(shifted, tir.const((1 << self.bits) - 1, byte.dtype))

    def unpacked(self, data: np.ndarray, axis: int) -> np.ndarray:
        """`data` with one element for each integer."""
        if self.bits == 8:
            return data
        axis, length = axis % data.ndim, data.shape[axis]
        blocks = data.reshape(replaced(data.shape, axis, length // self.stored, self.stored))
        parts = [blocks >> shift & (1 << self.bits) - 1 for shift in range(0, 8, self.bits)]
        return np.stack(parts, axis + 1).reshape(replaced(data.shape, axis, length * self.fields))

    def packed(self, integers: np.ndarray, axis: int) -> np.ndarray:
        """The inverse of `unpacked`."""
        if self.bits == 8:
            return integers
        axis, length = axis % integers.ndim, integers.shape[axis]
        shape = replaced(integers.shape, axis, length // self.size, self.fields, self.stored)
        parts = np.moveaxis(integers.astype("uint8").reshape(shape), axis + 1, 0)
        data = reduce(np.bitwise_or, [part << n * self.bits for n, part in enumerate(parts)])
        return data.reshape(replaced(integers.shape, axis, length // self.fields))


def _check_blocking(op: TypedOperator, blocking: Blocking) -> None:
    if blocking.size < 0:
        raise IRError(f"`block_size` of R.{op.name} cannot be {blocking.size}")
    if blocking.bits < 8 and (not blocking.size or blocking.size % blocking.fields):
        problem = f"packs {blocking.bits} bits only in blocks of a multiple of {blocking.fields}"
        raise IRError(f"R.{op.name} {problem}, but `block_size` is {blocking.size}")


def _check_block_parameter(
    op: TypedOperator, name: str, parameter: TensorStructInfo, blocks: Sequence[PrimExpr]
) -> None:
    """A parameter has no axes, or the shape `blocks`, in which any size may be 1."""
    if parameter.ndim:
        require_rank(op, parameter, len(blocks), f"`{name}`")
    for size, wanted in zip(parameter.dims or (), blocks, strict=False):
        if not tir.is_const(size, 1):
            problem = f"needs `{name}` to have one element for each of {{}} blocks, not {{}}"
            require_equal(op, size, wanted, problem, blocks, parameter)


def _broadcast_load(parameter: te.Tensor, indices: Sequence[PrimExpr]) -> PrimExpr:
    pairs = zip(parameter.shape, indices, strict=False)
    return parameter(*[0 if tir.is_const(size, 1) else index for size, index in pairs])


class _Quantization(TypedOperator):
    """What `R.quantize` and `R.dequantize` share: which scale and zero point an element has."""

    fusion = Fusion.BROADCAST

    axis: int
    block_size: int
    bits: Bits

    @property
    def blocking(self) -> Blocking:
        return Blocking(self.block_size, self.bits)

    def normalize(self) -> None:
        _check_blocking(self, self.blocking)

    def inlines(self, number: np.generic) -> bool:
        # Each layer has a scale of its own, and layers that differ in no more share a kernel.
        return not dtype_info(number.dtype.name).is_float or bool(number == 1)

    def check_parameters(
        self, real: TensorStructInfo, scale: TensorStructInfo, zero_point: TensorStructInfo
    ) -> None:
        """`real` has the shape of the tensor that is quantised."""
        require_float(self, scale, "its scale")
        for name, parameter in (("scale", scale), ("zero_point", zero_point)):
            if not self.block_size:
                self._check_channels(name, parameter, real)
            elif real.dims is not None:
                axis = normalize_axis(self, self.axis, real.ndim)
                blocks = replaced(real.dims, axis, tir.ceildiv(real.dims[axis], self.block_size))
                _check_block_parameter(self, name, parameter, blocks)

    def _check_channels(self, name: str, parameter: TensorStructInfo, real: Any) -> None:
        if parameter.ndim > 1:
            problem = f"needs `{name}` to have at most one axis, not {parameter.ndim}"
            self.refuse(problem, "for a scale in each block, give `block_size`")
        if real.dims is not None and parameter.dims and not tir.is_const(parameter.dims[0], 1):
            size = real.dims[normalize_axis(self, self.axis, real.ndim)]
            problem = f"needs `{name}` to have one element for each of {{}} channels, not {{}}"
            require_equal(self, size, parameter.dims[0], problem, size, parameter.dims[0])

    def resized(self, info: TensorStructInfo, old: int, new: int) -> TensorStructInfo:
        """`info`, whose blocks have `old` elements, with blocks of `new` elements."""
        if old == new:
            return info
        if info.dims is None:
            return tensor_info(None, info.dtype, info.ndim)
        axis = normalize_axis(self, self.axis, info.ndim)
        problem = f"packs only whole blocks, and {{}} is no multiple of {old}"
        require_equal(self, info.dims[axis] % old, 0, problem, info.dims[axis])
        return tensor_info(replaced(info.dims, axis, info.dims[axis] // old * new), info.dtype)

    def aligned(self, parameter: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        """`parameter`, made to broadcast against a tensor of `shape`."""
        if parameter.size == 1:
            return parameter.reshape(())
        axis = self.axis % len(shape)
        if not self.block_size:
            return parameter.reshape(-1, *[1] * (len(shape) - 1 - axis))
        if parameter.shape[axis] == 1:
            return parameter
        return parameter.repeat(self.block_size, axis)[(*[slice(None)] * axis, slice(shape[axis]))]

    def at(self, parameter: te.Tensor, indices: Sequence[PrimExpr]) -> PrimExpr:
        if parameter.ndim == 0:
            return parameter()
        if self.block_size:
            axis = self.axis % len(indices)
            block = indices[axis] // self.block_size
            return _broadcast_load(parameter, replaced(indices, axis, block))
        return parameter(0 if tir.is_const(parameter.shape[0], 1) else indices[self.axis])


def _saturated(x: PrimExpr, zero: PrimExpr, least: int, greatest: int) -> PrimExpr:
    """`round(x) + zero`, clamped to a range of at most 16 bits. NaN gives `least`."""
    shift, info = zero.astype(x.dtype), dtype_info(zero.dtype)
    if x.dtype != "float32" or info.is_float or info.bits > 16:
        return _clamped(tir.intrinsic("round", x) + shift, least, greatest)
    # One addition rounds and converts. A bound of zero would cost an instruction more.
    bounded = _clamped(x, (least - 0.25) - shift, greatest - shift)
    bits = tir.Call("int32", "reinterpret", [bounded + float(_ROUNDING_BIAS)])
    return bits + (zero.astype("int32") - int(_ROUNDING_BIAS.view("int32")))


def _clamped(x: PrimExpr, least: Any, greatest: Any) -> PrimExpr:
    """Unlike `T.max` and `T.min`, this takes NaN to a bound."""
    value, raised = tir.Var("value", x.dtype), tir.Var("raised", x.dtype)
    lowered = tir.select(raised < greatest, raised, greatest)
    return tir.Let(value, x, tir.Let(raised, tir.select(value > least, value, least), lowered))


@node
class Quantize(_Quantization):
    """`round(data / scale) + zero_point`, saturated to `out_dtype`; float8 is not rounded first.

    NaN gives the least integer. The parameters, `block_size` and `bits` are those of
    `R.dequantize`, which is the inverse.
    """

    name = "quantize"

    axis: int = -1
    out_dtype: DType = "int8"
    block_size: int = 0
    bits: Bits = 8

    def infer(
        self, data: TensorStructInfo, scale: TensorStructInfo, zero_point: TensorStructInfo
    ) -> StructInfo:
        require_float(self, data)
        if dtype_info(self.out_dtype).bits > 16:
            self.refuse(f"gives a dtype of at most 16 bits, not {self.out_dtype}")
        if self.bits < 8 and self.out_dtype != "uint8":
            self.refuse(f"packs integers into uint8, not {self.out_dtype}")
        self.check_parameters(data, scale, zero_point)
        stored = self.resized(data, self.block_size, self.blocking.stored)
        return with_dtype(stored, self.out_dtype)

    @property
    def _range(self) -> tuple[Any, Any]:
        return (0, (1 << self.bits) - 1) if self.bits < 8 else finite_range(self.out_dtype)

    def evaluate(self, data: np.ndarray, scale: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
        wide, (least, greatest) = widen_array(data), self._range
        scaled = wide / self.aligned(scale, data.shape).astype(wide.dtype)
        shift = self.aligned(zero_point, data.shape).astype(wide.dtype)
        if dtype_info(self.out_dtype).is_float:
            return np.clip(scaled + shift, least, greatest)
        whole = np.minimum(np.fmax(np.rint(scaled) + shift, least), greatest)
        return self.blocking.packed(whole, self.axis)

    def lower(self, data: te.Tensor, scale: te.Tensor, zero_point: te.Tensor) -> te.Tensor:
        dtype, (least, greatest) = working_dtype(data.dtype), self._range

        def element(*i: PrimExpr) -> PrimExpr:
            scaled = widen(data(*i)) / self.at(scale, i).astype(dtype)
            zero = self.at(zero_point, i)
            if not dtype_info(self.out_dtype).is_float:
                return _saturated(scaled, zero, least, greatest).astype(self.out_dtype)
            raised = tir.maximum(scaled + zero.astype(dtype), least)
            return tir.minimum(raised, greatest).astype(self.out_dtype)

        def byte(*i: PrimExpr) -> PrimExpr:
            axis, stored = self.axis % data.ndim, self.blocking.stored
            first = i[axis] // stored * self.block_size + i[axis] % stored
            parts = [
                tir.shift_left(element(*replaced(i, axis, first + n * stored)), n * self.bits)
                for n in range(self.blocking.fields)
            ]
            return reduce(tir.bitwise_or, parts)

        shape = self.result(data, scale, zero_point).dims
        return te.compute(shape, element if self.bits == 8 else byte, "quantized")


@node
class Dequantize(_Quantization):
    """`(data - zero_point) * scale`, as `out_dtype`.

    `scale` and `zero_point` have one element, or one for each position along `axis`. With a
    `block_size`, they have one for each run of that length along `axis`, and the other axes of
    `data`; any of their sizes may be 1. With fewer than 8 `bits`, `data` is uint8, and the bytes of
    a block hold its first integers in their lowest bits, its next integers above those, and so on.
    """

    name = "dequantize"

    axis: int = -1
    out_dtype: DType = "float32"
    block_size: int = 0
    bits: Bits = 8

    def infer(
        self, data: TensorStructInfo, scale: TensorStructInfo, zero_point: TensorStructInfo
    ) -> StructInfo:
        require_kind(self, data, "int uint float")
        if self.bits < 8 and data.dtype not in ("", "uint8"):
            self.refuse(f"unpacks integers from uint8, not {data.dtype}")
        real = self.resized(data, self.blocking.stored, self.block_size)
        self.check_parameters(real, scale, zero_point)
        return with_dtype(real, self.out_dtype)

    def _dtypes(self, data_dtype: str) -> tuple[str, str]:
        """The dtypes of the difference and of the product."""
        product = "float64" if self.out_dtype == "float64" else "float32"
        info = dtype_info(data_dtype)
        return product if info.is_float else "int32" if info.bits < 32 else "int64", product

    def evaluate(self, data: np.ndarray, scale: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
        exact, wide = self._dtypes(data.dtype.name)
        data = self.blocking.unpacked(data, self.axis)
        centred = data.astype(exact) - self.aligned(zero_point, data.shape).astype(exact)
        return centred.astype(wide) * self.aligned(scale, data.shape).astype(wide)

    def lower(self, data: te.Tensor, scale: te.Tensor, zero_point: te.Tensor) -> te.Tensor:
        exact, wide = self._dtypes(data.dtype)

        def integer(*i: PrimExpr) -> PrimExpr:
            if self.bits == 8:
                return data(*i)
            axis, stored = self.axis % data.ndim, self.blocking.stored
            block, within = i[axis] // self.block_size, i[axis] % self.block_size
            byte = data(*replaced(i, axis, block * stored + within % stored))
            return self.blocking.field(byte.astype(exact), within // stored)

        def element(*i: PrimExpr) -> PrimExpr:
            centred = integer(*i).astype(exact) - self.at(zero_point, i).astype(exact)
            return (centred.astype(wide) * self.at(scale, i).astype(wide)).astype(self.out_dtype)

        return te.compute(self.result(data, scale, zero_point).dims, element, "dequantized")


def rounded_to_int8(x: Expr, block_size: int, dtype: str = "float32") -> Expr:
    """`x` as `dtype`, after a round trip through int8 with a scale for each block of a row.

    A matmul of that with a weight in blocks of the same size multiplies the integers.
    """
    scale, zero = ops.quantization_scale(x, block_size=block_size), relax.const(0, "int8")
    integers = ops.quantize(x, scale, zero, block_size=block_size)
    return ops.dequantize(integers, scale, zero, out_dtype=dtype, block_size=block_size)


_TINY = 2.0**-100
"""The least magnitude that a block counts as having, so that nothing is divided by zero."""


@node
class QuantizationScale(TypedOperator):
    """A scale for each block of `data`, with which `R.quantize` makes signed integers of `bits`.

    With 8 bits, the greatest magnitude becomes 127. With fewer, the element of that magnitude
    becomes the least integer, so a scale may be negative. A block of zeros gets a tiny scale, and
    one with infinity or NaN none that is finite.
    """

    name = "quantization_scale"
    fusion = Fusion.REDUCTION

    axis: int = -1
    out_dtype: DType = "float32"
    block_size: int = 32
    bits: Bits = 8

    def normalize(self) -> None:
        if self.block_size < 1:
            raise IRError(f"`block_size` of R.{self.name} is positive, not {self.block_size}")
        if self.out_dtype not in ("bfloat16", "float32"):
            raise IRError(f"R.{self.name} gives bfloat16 or float32, not {self.out_dtype}")

    def infer(self, data: TensorStructInfo) -> StructInfo:
        require_float(self, data)
        if data.dims is None:
            return tensor_info(None, self.out_dtype, data.ndim)
        axis = normalize_axis(self, self.axis, data.ndim)
        count = tir.ceildiv(data.dims[axis], self.block_size)
        return tensor_info(replaced(data.dims, axis, count), self.out_dtype)

    def evaluate(self, data: np.ndarray) -> np.ndarray:
        starts = np.arange(0, data.shape[self.axis], self.block_size)
        greatest, least = (
            extreme.reduceat(widen_array(data), starts, self.axis).astype("float32")
            for extreme in (np.maximum, np.minimum)
        )
        magnitude = np.maximum(np.maximum(greatest, -least), np.float32(_TINY))
        if self.bits == 8:
            return magnitude / np.float32(127)
        return np.where(greatest == magnitude, -magnitude, magnitude) / (1 << self.bits - 1)

    def lower(self, data: te.Tensor) -> te.Tensor:
        shape, axis = self.result(data).dims, self.axis % data.ndim
        j = te.reduce_axis((0, self.block_size), "j")
        is_whole = tir.is_const(data.shape[axis] % self.block_size, 0)

        def element(*block: PrimExpr) -> PrimExpr:
            at = block[axis] * self.block_size + j
            value = data(*replaced(block, axis, at)).astype("float32")
            return value if is_whole else tir.if_then_else(at < data.shape[axis], value, 0.0)

        magnitude = te.compute(
            shape, lambda *i: te.max(te.abs(element(*i)), j, init=_TINY), "magnitude"
        )
        if self.bits == 8:
            return te.compute(
                shape, lambda *i: (magnitude(*i) / 127).astype(self.out_dtype), "scale"
            )
        greatest = te.compute(shape, lambda *i: te.max(element(*i), j), "greatest")

        def scale(*i: PrimExpr) -> PrimExpr:
            peak = tir.select(greatest(*i) == magnitude(*i), -magnitude(*i), magnitude(*i))
            return (peak / (1 << self.bits - 1)).astype(self.out_dtype)

        return te.compute(shape, scale, "scale")


@node
class QuantizedMatmul(TypedOperator):
    """`x @ weight.T` in float32, for operands that are quantised in blocks along their last axes.

    `x` is int8 without a zero point, and `weight` is a matrix as `R.dequantize` takes it.
    The products in a block are summed as integers.
    """

    name = "quantized_matmul"
    fusion = Fusion.OUT_ELEMENTWISE_FUSABLE

    block_size: int = 32
    bits: Bits = 8

    @property
    def blocking(self) -> Blocking:
        return Blocking(self.block_size, self.bits)

    def normalize(self) -> None:
        _check_blocking(self, self.blocking)
        if not 0 < self.block_size <= LARGEST_BLOCK:
            raise IRError(f"`block_size` of R.{self.name} is from 1 to {LARGEST_BLOCK}")

    def infer(
        self,
        x: TensorStructInfo,
        x_scale: TensorStructInfo,
        weight: TensorStructInfo,
        scale: TensorStructInfo,
        zero_point: TensorStructInfo,
    ) -> StructInfo:
        require_min_rank(self, x, 1)
        require_rank(self, weight, 2, "the weight")
        require_float(self, x_scale, "`x_scale`")
        require_float(self, scale, "`scale`")
        stored = ("uint8", "int8") if self.bits == 8 else ("uint8",)
        for name, info, dtypes in (
            ("x", x, ("int8",)),
            ("weight", weight, stored),
            ("zero_point", zero_point, ("uint8", "int8")),
        ):
            if info.dtype not in ("", *dtypes):
                self.refuse(f"needs `{name}` to be {' or '.join(dtypes)}, not {info.dtype}")
        if x.dims is None or weight.dims is None:
            return tensor_info(None, "float32", x.ndim)
        (*rows, depth), (columns, length) = x.dims, weight.dims
        problem = "cannot multiply {} by a weight whose rows have {} integers"
        integers = length * self.blocking.fields
        require_equal(self, depth, integers, problem, x, integers)
        problem = f"takes whole blocks, and {{}} is no multiple of {self.block_size}"
        require_equal(self, depth % self.block_size, 0, problem, depth)
        blocks = depth // self.block_size
        _check_block_parameter(self, "x_scale", x_scale, [*rows, blocks])
        _check_block_parameter(self, "scale", scale, [columns, blocks])
        _check_block_parameter(self, "zero_point", zero_point, [columns, blocks])
        return tensor_info([*rows, columns], "float32")

    def evaluate(self, x: Any, x_scale: Any, weight: Any, scale: Any, zero_point: Any) -> Any:
        left = Dequantize(block_size=self.block_size).evaluate(x, x_scale, np.zeros((), "int8"))
        decode = Dequantize(block_size=self.block_size, bits=self.bits)
        return left @ decode.evaluate(weight, scale, zero_point).T

    def lower(
        self,
        x: te.Tensor,
        x_scale: te.Tensor,
        weight: te.Tensor,
        scale: te.Tensor,
        zero_point: te.Tensor,
    ) -> te.Tensor:
        blocking, count = self.blocking, x.shape[-1] // self.block_size
        g = te.reduce_axis((0, count), "block")
        h = te.reduce_axis((0, blocking.fields), "field")
        j = te.reduce_axis((0, blocking.stored), "j")

        def block_sum(*i: PrimExpr) -> PrimExpr:
            *row, block, column = i
            field = h.var if blocking.fields > 1 else 0
            left = x(*row, block * blocking.size + field * blocking.stored + j)
            right = blocking.field(weight(column, block * blocking.stored + j), h.var)
            zero = _broadcast_load(zero_point, [column, block]).astype("int32")
            term = left.astype("int32") * (right.astype("int32") - zero)
            return te.sum(term, [h, j] if blocking.fields > 1 else j)

        def total(*i: PrimExpr) -> PrimExpr:
            *row, column = i
            factor = _broadcast_load(x_scale, [*row, g.var]).astype("float32")
            factor *= _broadcast_load(scale, [column, g.var]).astype("float32")
            return te.sum(sums(*row, g, column).astype("float32") * factor, g)

        sums = te.compute((*x.shape[:-1], count, weight.shape[0]), block_sum, "block_sums")
        return te.compute((*x.shape[:-1], weight.shape[0]), total, "matmul")
