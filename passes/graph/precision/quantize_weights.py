"""Quantise the weights of a module. That changes its results, so no pipeline does it unasked."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .... import ops
from ....analysis.variables import all_bindings
from ....ir import Diagnostic, IRModule, relax, tir
from ....ir.relax import Binding, Call, Expr, Var
from ....ops.quantization import rounded_to_int8
from ...manager import Pass, PassError, Sequential, pass_factory
from ...rewriter import dtype_of, operator_name, relax_functions, tensor_dims
from ..algebraic.fold_batch_norm import FoldBatchnormToConv2D
from ..parameters.lift_params import liftable_values
from ..peephole import LocalPeephole, peephole_pass, rank_of
from ..simplify.common_subexpr import EliminateCommonSubexpr
from ..simplify.fold_constant import FoldConstant
from .fuse_quantized import CONVOLUTIONS, FuseQuantizedOps, block_weight

SCHEMES = {"q8": 8, "q4": 4}
"""The bits of an integer in each scheme."""

_BLOCK_SIZES = (32, 16)
_FEWEST_WEIGHTS = 1024
_DTYPES = ("float32", "float16", "bfloat16", "float64")


def bits_of(scheme: str) -> int:
    if scheme not in SCHEMES:
        known = f"there are: {', '.join(SCHEMES)}"
        raise PassError(Diagnostic(f"there is no quantisation scheme {scheme!r}", help=known))
    return SCHEMES[scheme]


class WeightFormat(NamedTuple):
    """Unsigned integers in blocks along `axis`, which are centred on zero, with bfloat16 scales."""

    axis: int
    block_size: int
    bits: int

    @staticmethod
    def fitting(dims: Any, dtype: str, axis: int, bits: int) -> WeightFormat | None:
        """The format for a weight that is summed along `axis`; None if it stays as it is."""
        if dtype not in _DTYPES or not all(isinstance(n, (int, tir.IntImm)) for n in dims):
            return None
        sizes = [int(size) for size in dims]
        if np.prod(sizes) < _FEWEST_WEIGHTS or sizes[axis] < min(_BLOCK_SIZES):
            return None
        size = next((each for each in _BLOCK_SIZES if sizes[axis] % each == 0), None)
        # Only whole blocks can be packed.
        return WeightFormat(axis, size or _BLOCK_SIZES[0], bits if size else 8)

    @property
    def zero_point(self) -> relax.Constant:
        return relax.const(1 << self.bits - 1, "uint8")

    def scale(self, weight: Any) -> Call:
        return ops.quantization_scale(weight, self.axis, "bfloat16", self.block_size, self.bits)

    def integers(self, weight: Any, scale: Any) -> Call:
        options = self.axis, "uint8", self.block_size, self.bits
        return ops.quantize(weight, scale, self.zero_point, *options)

    def restored(self, integers: Any, scale: Any, dtype: str) -> Call:
        options = self.axis, dtype, self.block_size, self.bits
        return ops.dequantize(integers, scale, self.zero_point, *options)


@pass_factory
def QuantizeWeights(scheme: str = "q8", quantize_inputs: bool = True) -> Pass:
    """Store the weights of matmuls and convolutions, and embedding tables, as small integers.

    A weight is a constant, or a parameter after "num_input". Each run of 32 along the summed axis
    gets a bfloat16 scale. `quantization_report` says how far that moves the outputs.

    Args:
        scheme: "q8" for 8 bits, or "q4" for 4. A table whose rows are looked up always gets 8.
        quantize_inputs: Whether to run `QuantizeMatmulInputs` too.

    Raises:
        PassError: If there is no such scheme.
    """
    bits = bits_of(scheme)
    return Sequential(
        [
            # Folding would give a product that reads a table a transposed copy of it.
            peephole_pass(lambda mod: _Weights(mod, None), "_QuantizeTables", 0),
            FoldConstant(),
            FoldBatchnormToConv2D(),
            FoldConstant(),
            peephole_pass(lambda mod: _Weights(mod, bits), "_QuantizeWeights", 0),
            FoldConstant(),
            *([QuantizeMatmulInputs()] if quantize_inputs else []),
        ],
        name="QuantizeWeights",
    )


def QuantizeMatmulInputs() -> Pass:
    """Round the input of each matmul whose weight is quantised in blocks to int8, as it runs.

    Each block of each row gets a scale of its own, and the product is then one of integers.
    """
    rounding = peephole_pass(_Inputs, "_QuantizeMatmulInputs", 0)
    steps = [FuseQuantizedOps(), rounding, EliminateCommonSubexpr()]
    return Sequential(steps, name="QuantizeMatmulInputs")


class _Weights(LocalPeephole):
    """Quantises tables to 8 bits, and other weights to `bits` unless that is None."""

    def __init__(self, mod: IRModule, bits: int | None) -> None:
        super().__init__(mod)
        self._bits = bits
        self._parameters = liftable_values(mod)
        values = [each.value for _, func in relax_functions(mod) for each in all_bindings(func)]
        lookups: list[Any] = [each for each in values if operator_name(each) == "take"]
        self._tables = {_identity(each.args[0]) for each in lookups}

    def replacement(self, call: Call, var: Var) -> Expr | None:
        name, operands = operator_name(call), list(call.args)
        if name == "matmul":
            axes = {n: 1 - n for n in (0, 1) if rank_of(operands[n]) == 2}
        elif name in CONVOLUTIONS and call.attrs.kernel_layout.isalpha():
            axes = {1: call.attrs.kernel_layout.index("I")}
        elif name == "take" and rank_of(operands[0]) == 2 and call.attrs.axis in (0, -2):
            axes = {0: 1}
        else:
            return None
        if var in self._parameters:
            return None
        for position, axis in axes.items():
            operands[position] = self._quantized(operands[position], axis) or operands[position]
        is_same = all(new is old for new, old in zip(operands, call.args, strict=True))
        return None if is_same else Call(call.op, operands)

    def _quantized(self, weight: Expr, axis: int) -> Expr | None:
        if moved := self.source(weight, ["permute_dims"]):
            inner = self._quantized(moved.args[0], moved.attrs.order(rank_of(weight))[axis])
            return inner and Call(moved.op, [inner])
        known, dims = self.lookup(weight), tensor_dims(weight)
        bits = 8 if _identity(weight) in self._tables else self._bits
        form = WeightFormat.fitting(dims, dtype_of(weight), axis, bits) if dims and bits else None
        if form is None:
            return None
        if isinstance(known, relax.Constant):
            if self.aliases.may_be_written(weight) or not np.isfinite(known.data.numpy()).all():
                return None
        elif weight not in self._parameters:
            return None
        scale = self.emit(form.scale(weight), "scale")
        return form.restored(form.integers(weight, scale), scale, dtype_of(weight))


def _identity(weight: Expr) -> object:
    return id(weight.data) if isinstance(weight, relax.Constant) else weight


class _Inputs(LocalPeephole):
    def concerns(self, binding: Binding) -> bool:
        return operator_name(binding.value) == "dequantize"

    def replacement(self, call: Call, var: Var) -> Expr | None:
        if operator_name(call) != "matmul" or (weight := block_weight(self, call)) is None:
            return None
        x, size = call.args[0], weight.attrs.block_size
        if dtype_of(x) not in _DTYPES or self.source(x, ["dequantize"]):
            return None
        return Call(call.op, [rounded_to_int8(x, size, dtype_of(x)), call.args[1]])
