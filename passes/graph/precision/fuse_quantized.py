"""Compute on quantised tensors as they are stored, instead of on what they stand for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .... import ops
from ....ir import IRModule, relax, structural_key, tir
from ....ir.dtype import integer_range
from ....ir.relax import Binding, Call, Expr, Var
from ....ops.quantization import LARGEST_BLOCK
from ...manager import Pass
from ...rewriter import dtype_of, operator_name, same_dims, tensor_dims
from ..peephole import LocalPeephole, Peephole, is_per_tensor, peephole_pass, rank_of
from .integer_products import BYTES, Integers, integer_convolution, integer_matmul

_MOVES = ("reshape", "flatten", "expand_dims", "squeeze", "permute_dims")
_POOLS = ("nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d")
CONVOLUTIONS = ("nn.conv1d", "nn.conv2d", "nn.conv3d")


def FuseQuantizedOps() -> Pass:
    """Make products of dequantised operands multiply the integers, and scale the result.

    That covers matmuls and convolutions of 8-bit tensors, also where they are written as
    `astype(x, "int32") - zero_point`, and matmuls of two tensors that are quantised in blocks.
    Row look-ups, reshapes, transposes, joins and max pooling move before a dequantisation, and
    a quantisation that undoes one is dropped. Integer results stay exactly as they were, unless
    they are rounded from a product of floats.
    """
    return peephole_pass(_Fuse, "FuseQuantizedOps", 1)


def block_weight(peephole: Peephole, matmul: Call) -> Call | None:
    """The `R.dequantize` behind a matmul's second operand, if `R.quantized_matmul` can read it."""
    moved = peephole.source(matmul.args[1], ["permute_dims"])
    weight = peephole.source(moved.args[0] if moved else matmul.args[1], ["dequantize"])
    if weight is None or len(dims := tensor_dims(weight) or ()) != 2:
        return None
    size, summed = weight.attrs.block_size, moved.attrs.order(2)[0] if moved else 0
    is_in_blocks = 0 < size <= LARGEST_BLOCK and tir.is_const(dims[summed] % size, 0)
    is_bytes = {dtype_of(weight.args[0]), dtype_of(weight.args[2])} <= set(BYTES)
    is_narrow = dtype_of(matmul) in ("float32", "float16", "bfloat16")
    is_along_sum = weight.attrs.axis % 2 == summed
    return weight if is_in_blocks and is_along_sum and is_bytes and is_narrow else None


class _Fuse(LocalPeephole):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self._scaled_sums: dict[Expr, tuple[Expr, Expr]] = {}
        """The products that are now a sum of integers times a scale, with those two."""
        self._rules: dict[str, Callable[[Call, Var], Expr | None]] = {
            **dict.fromkeys((*_MOVES, *_POOLS), self._move),
            **dict.fromkeys(CONVOLUTIONS, self._product),
            "matmul": lambda call, var: self._block_product(call) or self._product(call, var),
            "concat": self._concat,
            "quantize": self._requantize,
            "take": self._take,
        }

    def concerns(self, binding: Binding) -> bool:
        value: Any = binding.value
        name = operator_name(value)
        return name == "dequantize" or (name == "astype" and dtype_of(value.args[0]) in BYTES)

    def replacement(self, call: Call, var: Var) -> Expr | None:
        rule = self._rules.get(operator_name(call))
        return rule(call, var) if rule and tensor_dims(call) is not None else None

    def _dequantization(self, operand: Expr) -> Call | None:
        call = self.source(operand, ["dequantize"])
        return call if call and all(tensor_dims(each) is not None for each in call.args) else None

    def _value(self, operand: Expr) -> np.ndarray | None:
        known = self.lookup(operand)
        is_fixed = isinstance(known, relax.Constant) and not self.aliases.may_be_written(operand)
        return known.data.numpy() if isinstance(known, relax.Constant) and is_fixed else None

    def _usual_scale(self, operand: Expr) -> float | None:
        """The value of a positive constant scale that is far from overflowing or underflowing."""
        value = self._value(operand)
        is_usual = value is not None and not value.ndim and 1e-20 < float(value) < 1e20
        return float(value) if value is not None and is_usual else None

    def _move(self, call: Call, _: Var) -> Expr | None:
        source = self._dequantization(call.args[0])
        if source is None or not is_per_tensor(source) or dtype_of(source.args[0]) not in BYTES:
            return None
        if operator_name(call) in _POOLS and (
            self._usual_scale(source.args[1]) is None
            or any(window.may_miss for window in call.attrs.windows())
        ):
            return None
        return Call(source.op, [Call(call.op, [source.args[0], *call.args[1:]]), *source.args[1:]])

    def _take(self, call: Call, _: Var) -> Expr | None:
        source, indices = self._dequantization(call.args[0]), call.args[1]
        if source is None or call.attrs.axis is None or call.attrs.mode == "nan":
            return None
        op, rank = source.attrs, rank_of(source)
        taken, axis = call.attrs.axis % rank, op.axis % rank
        data, *parameters = source.args
        if not op.block_size and not is_per_tensor(source):
            # A scale for each channel is one for each block that is as long as another axis.
            parameters = [self._aligned(each, axis, rank) for each in parameters]
            axis = (taken + 1) % rank if axis == taken else axis
            op = op.replace(block_size=1)
        if op.block_size and axis == taken:
            return None

        def rows(x: Expr) -> Expr:
            if not (dims := tensor_dims(x)):
                return x
            is_shared = x is not data and tir.is_const(dims[taken], 1)
            first = relax.const(np.zeros([1] * max(rank_of(indices), 0), "int64"))
            return Call(call.op, [x, first if is_shared else indices])

        moved = axis + (rank_of(call) - rank) * (axis > taken)
        return op.replace(axis=moved)(rows(data), *map(rows, parameters))

    def _aligned(self, parameter: Expr, axis: int, rank: int) -> Expr:
        """A scale or a zero point for each position along `axis`, shaped to broadcast."""
        sizes = [-1 if each == axis % rank else 1 for each in range(rank)]
        if (value := self._value(parameter)) is not None:
            return relax.const(value.reshape(sizes if value.size > 1 else ()))
        return self.leaf(ops.reshape(parameter, sizes)) if rank_of(parameter) else parameter

    def _integers(self, operand: Expr) -> Integers | None:
        """`operand` as 8-bit integers with a zero point and perhaps a scale, if it is that."""
        rank = rank_of(operand)
        if moved := self.source(operand, ["permute_dims"]):
            inner = self._integers(moved.args[0])
            return inner and inner.permuted(moved.attrs.order(rank), self.leaf)
        if source := self._dequantization(operand):
            data, scale, zero = source.args
            if source.attrs.block_size or dtype_of(data) not in BYTES or not rank:
                return None
            scale, zero = (self._aligned(x, source.attrs.axis, rank) for x in (scale, zero))
            wide = "float64" if dtype_of(operand) == "float64" else "float32"
            return self._with_zero(data, zero)._replace(scale=self.leaf(scale.astype(wide)))
        difference = self.source(operand, ["subtract"])
        wide, zero = difference.args if difference else (operand, relax.const(0, "int32"))
        cast, dims = self.source(wide, ["astype"]), tensor_dims(zero)
        if cast is None or dtype_of(cast.args[0]) not in BYTES or dtype_of(cast) != "int32":
            return None
        if dims is None or not same_dims(tensor_dims(cast), tensor_dims(operand)):
            return None
        return self._with_zero(cast.args[0], zero)

    def _with_zero(self, data: Expr, zero: Expr) -> Integers:
        least, greatest = integer_range(dtype_of(data))
        missing = list(range(rank_of(data) - rank_of(zero) if rank_of(zero) else 0))
        if (value := self._value(zero)) is not None:
            value = np.expand_dims(value.astype("int32"), missing)
            fits = bool(np.all((least <= value) & (value <= greatest)))
            return Integers(data, relax.const(value), None, fits)
        origin = zero
        while step := self.source(origin, _MOVES):
            origin = step.args[0]
        if dtype_of(origin) == "int32" and (cast := self.source(origin, ["astype"])):
            origin = cast.args[0]
        zero = self.leaf(ops.expand_dims(zero.astype("int32"), missing))
        return Integers(data, zero, None, dtype_of(origin) == dtype_of(data))

    def _product(self, call: Call, var: Var) -> Expr | None:
        a, b = map(self._integers, call.args)
        if a is None or b is None or (a.scale is None) != (b.scale is None):
            return None
        if (dtype_of(call) != "int32") if a.scale is None else ("float" not in dtype_of(call)):
            return None
        if operator_name(call) == "matmul":
            found = integer_matmul(a, b, self.leaf)
        else:
            found = integer_convolution(call.op, a, b, self.leaf)
        if found is None or found[1] is None:
            return found and found[0]
        scale = self.leaf(found[1])
        total = self.leaf(found[0].astype(dtype_of(scale)))
        if dtype_of(scale) != dtype_of(call):
            return (total * scale).astype(dtype_of(call))
        self._scaled_sums[var] = total, scale
        return total * scale

    def _block_product(self, call: Call) -> Expr | None:
        x, weight = self._dequantization(call.args[0]), block_weight(self, call)
        if x is None or weight is None or x.attrs.block_size != weight.attrs.block_size:
            return None
        zero, is_along_rows = self._value(x.args[2]), x.attrs.axis % rank_of(x) == rank_of(x) - 1
        if dtype_of(x.args[0]) != "int8" or not is_along_rows or zero is None or zero.any():
            return None
        stored = [each if weight.attrs.axis % 2 else ops.permute_dims(each) for each in weight.args]
        options = weight.attrs.block_size, weight.attrs.bits
        return ops.quantized_matmul(*x.args[:2], *stored, *options).astype(dtype_of(call))

    def _concat(self, call: Call, _: Var) -> Expr | None:
        parts = self.lookup(call.args[0])
        sources = [self._dequantization(x) for x in parts] if isinstance(parts, relax.Tuple) else []
        found = [each for each in sources if each is not None]
        if not found or len(found) < len(sources) or call.attrs.axis is None:
            return None
        first, axis = found[0], call.attrs.axis % rank_of(call)
        if not first.attrs.block_size or axis == first.attrs.axis % rank_of(call):
            return None

        def form(part: Call) -> Any:
            data, scale, zero = part.args
            sizes, value = list(tensor_dims(scale) or ()), self._value(zero)
            if not sizes or value is None or value.ndim:
                return None
            is_own = same_dims([sizes.pop(axis)], (tensor_dims(data) or ())[axis : axis + 1])
            dtypes = [dtype_of(each) for each in part.args]
            return is_own and (structural_key((part.op, sizes)), dtypes, value.item())

        if not form(first) or any(form(each) != form(first) for each in found):
            return None
        joined = [ops.concat([each.args[n] for each in found], axis) for n in (0, 1)]
        return Call(first.op, [*joined, first.args[2]])

    def _requantize(self, call: Call, _: Var) -> Expr | None:
        x, scale, zero = call.args
        if not is_per_tensor(call) or (step := self._usual_scale(scale)) is None:
            return None
        source = self._dequantization(x)
        if source and is_per_tensor(source) and dtype_of(x) == "float32":
            data, their_scale, their_zero = source.args
            ours, theirs = self._value(zero), self._value(their_zero)
            is_same = self._usual_scale(their_scale) == step and dtype_of(data) == dtype_of(call)
            if is_same and dtype_of(data) in BYTES and ours is not None and ours == theirs:
                return data
        divided = self._divided(x, scale.astype(dtype_of(x)))
        return divided and Call(call.op, [divided, relax.const(1, dtype_of(scale)), zero])

    def _divided(self, x: Expr, divisor: Expr) -> Expr | None:
        """`x / divisor` by way of its constants, if `x` is a scaled sum with a bias and a ReLU."""
        if x in self._scaled_sums and not self.aliases.may_be_written(x):
            total, scale = self._scaled_sums[x]
            return total * (scale / divisor)
        call = self.source(x, ["add", "nn.relu"])
        if call is None or any(self._value(bias) is None for bias in call.args[1:]):
            return None
        inner = self._divided(call.args[0], divisor)
        return inner and Call(call.op, [inner, *[bias / divisor for bias in call.args[1:]]])
