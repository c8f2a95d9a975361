"""Compile one segment of a graph of `torch.compile`, and call it on PyTorch's tensors."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from ...codegen.driver import compile
from ...ir import IRModule
from ...runtime import VirtualMachine
from ...runtime.errors import ExecutionError
from .converter_context import as_array, permuted, unpermuted
from .decomposition import Decomposer
from .graph import Translator
from .internals import torch
from .layouts import memory_order
from .partition import Segment
from .weights import PackedWeights, weights_to_pack

logger = logging.getLogger("weft.torch")

FAILURE = "Weft failed, so PyTorch runs a part of a graph: %s"


def _order_of(node: Any) -> list[int] | None:
    """The order of axes in which a tensor crosses without a copy; None if that is row-major."""
    traced = node.meta["val"]
    order = memory_order(traced) if isinstance(traced, torch.Tensor) else None
    return None if order is None or order == sorted(order) else order


class TranslatedSegment:
    """A segment as a module, whose `main` takes and gives each tensor in its memory order.

    Args:
        segment: The segment.
        decomposer: Shared by the segments of a graph.
        weights: The placeholders that hold the same tensor from call to call.
        is_frozen: Whether the user promises to change those only in ways that autograd sees.

    Raises:
        UnsupportedNodes: If some of its nodes have no translation.
    """

    def __init__(
        self, segment: Segment, decomposer: Decomposer, weights: Collection[Any], is_frozen: bool
    ) -> None:
        self._segment, self._is_frozen = segment, is_frozen
        self._weights = weights_to_pack(segment, weights, is_frozen)
        self._others = [node for node in segment.inputs if node not in self._weights]
        self.module = self._translated(Translator({}, decomposer))

    def _translated(self, translator: Translator) -> IRModule:
        segment, builder, nodes = self._segment, translator.builder, self._others + self._weights
        traced = [_in_order(node.meta["val"], _order_of(node)) for node in nodes]
        params = translator.parameters({n.name: x for n, x in zip(nodes, traced, strict=True)})
        attrs = {"num_input": len(self._others)} if self._weights else {}
        with builder.function("main", params, attrs, pure=False):
            values = dict(zip(nodes, translator.allow_negative(traced, params), strict=True))
            inputs = [unpermuted(values[node], _order_of(node) or ()) for node in segment.inputs]
            inputs = [builder.normalize_argument(each) for each in inputs]
            results = zip(
                translator.translate(segment.module, inputs), segment.outputs, strict=True
            )
            builder.emit_func_output([permuted(x, _order_of(node) or ()) for x, node in results])
        return translator.finish()

    def compiled(self) -> Callable[..., list[Any]]:
        """A function that does what the segment's graph module does."""
        segment, pipeline = self._segment, "prepare_params" if self._weights else None
        vm = VirtualMachine(compile(self.module, pipeline=pipeline))
        main = vm["main"]
        others, weights = (
            [(segment.inputs.index(node), _order_of(node)) for node in nodes]
            for nodes in (self._others, self._weights)
        )
        packed = PackedWeights(vm["transform_params"], self._is_frozen) if weights else None
        outputs = [(node.meta["val"].dtype, _order_of(node)) for node in segment.outputs]

        def run_segment(*args: Any) -> list[Any]:
            given = [_in_order(args[position], order) for position, order in others]
            given = [as_array(x) if isinstance(x, torch.Tensor) else x for x in given]
            try:
                if packed:
                    given += packed.of([_in_order(args[at], order) for at, order in weights])
                results = main(*given)
            except ExecutionError as error:
                failure = error.message
            else:
                return [_as_tensor(x, *form) for x, form in zip(results, outputs, strict=True)]
            # A segment has no effects, so PyTorch can repeat it and raise its own exception.
            results = segment.module(*args)
            logger.warning(FAILURE, failure)
            return results

        return run_segment


def _in_order(value: Any, order: Sequence[int] | None) -> Any:
    return value if order is None else value.permute(order)


def _as_tensor(result: Any, dtype: Any, order: Sequence[int] | None) -> Any:
    """A copy, since a result may be a constant, an input or another result."""
    array = np.asarray(result)
    if order is None:
        tensor = target = torch.empty(array.shape, dtype=dtype, device="cpu")
    else:
        shape = [array.shape[order.index(axis)] for axis in range(len(order))]
        tensor = torch.empty_permuted(shape, order, dtype=dtype, device="cpu")
        target = tensor.permute(order)
    as_array(target)[...] = array
    return tensor
