"""Replace the weights of a model's layers with quantised ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..ir import relax
from ..passes.checking.quantization import QuantizationReport
from ..passes.graph.precision.quantize_weights import QuantizeMatmulInputs, WeightFormat, bits_of
from .layers import Conv1D, Conv2D, Conv3D, Embedding, Linear
from .module import Module
from .mutator import Mutator
from .spec import ModuleSpec
from .tensor import Parameter, Tensor, wrap_nested
from .tree import distinct_parts

_LAYERS = (Linear, Embedding, Conv1D, Conv2D, Conv3D)
_PIECE = 1 << 18
"""So many elements are quantised at a time, which keeps NumPy's temporaries in cache."""


class QuantizedWeight(Module, Tensor):
    """A quantised weight. It replaces a layer's `Parameter`, and has the same shape and dtype.

    Args:
        weight: The parameter to replace. If it has a value, that is quantised.
        form: How the integers and the scales are stored.
        quantize_inputs: Whether products with this weight round their inputs to int8.

    Attributes:
        integers: The parameter that holds the packed integers.
        scale: The parameter that holds a scale for each block.
    """

    def __init__(self, weight: Parameter, form: WeightFormat, quantize_inputs: bool) -> None:
        Tensor.__init__(self, _expr=weight._value)
        self._format = form
        self._passes = (QuantizeMatmulInputs,) if quantize_inputs else ()
        scale = form.scale(weight._value)
        scale_info: Any = scale.attrs.deduce(scale)
        integers = form.integers(weight._value, relax.Var("scale", scale_info))
        integers_info: Any = integers.attrs.deduce(integers)
        self.integers = Parameter(integers_info.dims, integers_info.dtype)
        self.scale = Parameter(scale_info.dims, scale_info.dtype)
        if weight.data is not None:
            values, zero = np.asarray(weight.data), form.zero_point.data.numpy()
            pieces = np.array_split(values, min(-(-values.size // _PIECE), len(values)))
            scales = [scale.attrs.run(each) for each in pieces]
            codes = [integers.attrs.run(*each, zero) for each in zip(pieces, scales, strict=True)]
            self.integers.data, self.scale.data = np.concatenate(codes), np.concatenate(scales)

    @property
    def _expr(self) -> relax.Expr:
        call = self._format.restored(self.integers._expr, self.scale._expr, self.dtype)
        return wrap_nested(call, "dequantize")._expr

    def to(self, dtype: str | None = None) -> None:
        """Change the dtype that the weight is decoded to. What is stored stays as it is.

        Args:
            dtype: The new dtype. None changes nothing.
        """
        self._info = self._info.replace(dtype=dtype or self.dtype)


class Quantize(Mutator):
    """Quantises the weights of a model's linear layers, embeddings and convolutions, in place.

    It uses the formats of `weft.passes.QuantizeWeights`. Each `weight` becomes a `QuantizedWeight`,
    whose parameters have values if the weight had one. Layers that share a weight still do.

    Args:
        scheme: "q8" for 8 bits, or "q4" for 4. An embedding always gets 8.
        quantize_inputs: Whether products round their inputs to int8 as they run.

    Raises:
        PassError: If there is no such scheme.
    """

    def __init__(self, scheme: str = "q8", quantize_inputs: bool = True) -> None:
        self._bits, self._quantize_inputs = bits_of(scheme), quantize_inputs

    def visit(self, name: str, node: Any) -> Any:
        """Quantise the layers of a model or of a part of one, and return that.

        Args:
            name: The part's dotted path, which is "" for the whole model.
            node: The part.
        """
        parts = [node, *(each for _, each in distinct_parts(node, Module))]
        layers: list[Any] = [each for each in parts if isinstance(each, _LAYERS)]
        made: dict[Parameter, Tensor] = {}
        # An embedding decides the format of a weight that it shares.
        for layer in sorted(layers, key=lambda each: not isinstance(each, Embedding)):
            if isinstance(weight := layer.weight, Parameter):
                if weight not in made:
                    made[weight] = self._quantized(layer, weight)
                layer.weight = made[weight]
        return node

    def _quantized(self, layer: Module, weight: Parameter) -> Tensor:
        bits = 8 if isinstance(layer, Embedding) else self._bits
        form = WeightFormat.fitting(weight.shape, weight.dtype, 1, bits)
        if form is None or (weight.data is not None and not np.isfinite(weight.data).all()):
            return weight
        return QuantizedWeight(weight, form, self._quantize_inputs)

    def measure(
        self,
        model: Module,
        spec: ModuleSpec | Mapping[str, Any],
        *inputs: Any,
        method: str = "forward",
    ) -> QuantizationReport:
        """Quantise `model`, and say how far that moved the result of a method.

        Args:
            model: A model whose parameters have values.
            spec: Its methods and their arguments; see `nn.spec`.
            *inputs: The arguments to call the method with, before and after.
            method: The method's name.

        Raises:
            WeightsError: If a parameter has no value.
        """

        def state() -> tuple[int, Any]:
            result = model.jit(spec, out_format="numpy")[method](*inputs)
            weights = [each.data for _, each in distinct_parts(model, Parameter)]
            return sum(each.nbytes for each in weights if each is not None), result

        size, before = state()
        self.visit("", model)
        new_size, after = state()
        return QuantizationReport.of((size, new_size), before, after)
