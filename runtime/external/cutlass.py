"""Run the CUTLASS kernels that were compiled into an external module."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence

from ..tensors import Tensor
from .cuda_graph import StepwiseEngine
from .epilogue import Fused
from .library import open_library
from .modules import ExternalError, ExternalModule


def load(module: ExternalModule) -> Callable[..., None]:
    return Engine(module)


def problem_sizes(node: Fused, shapes: Mapping[int, Sequence[int]]) -> list[int]:
    """The sizes of one launch, in the order in which the generated kernels read them."""
    data, weight, result = (shapes[number] for number in (*node.operands, node.output))
    if node.op == "matmul":
        return [math.prod(data[:-1]), weight[1], weight[0]]
    window = (node.attrs[key][:2] for key in ("padding", "strides", "dilation"))
    return [*data, *weight[:3], *result[1:3], *(size for pair in window for size in pair)]


class Engine(StepwiseEngine):
    """The module's last array is a shared library, with one function for each kind of composite."""

    def __init__(self, module: ExternalModule) -> None:
        super().__init__(module)
        self._library = open_library(module)

    def launch(self, index: int, node: Fused, tensors: Mapping[int, Tensor]) -> None:
        operands = (*node.operands, node.bias, node.output)
        addresses = [None if number is None else tensors[number].data_ptr() for number in operands]
        sizes = problem_sizes(node, {number: each.shape for number, each in tensors.items()})
        self._call(index, addresses, sizes, launch=True)

    def check(self, index: int, sizes: Sequence[int]) -> None:
        """Raise an error unless CUTLASS can run a composite at these sizes. It needs no GPU."""
        self._call(index, [None] * 4, sizes, launch=False)

    def _call(
        self, index: int, addresses: Sequence[int | None], sizes: Sequence[int], launch: bool
    ) -> None:
        node = self.graph.nodes[index]
        if max(sizes) >= 1 << 31:
            raise ExternalError(f"CUTLASS takes 32-bit sizes, and `{node.name}` has {max(sizes)}")
        kernel = self._library[node.attrs["kernel"]]
        kernel.restype = ctypes.c_char_p
        pointers = map(ctypes.c_void_p, addresses)
        if failure := kernel(*pointers, (ctypes.c_int * len(sizes))(*sizes), launch):
            raise ExternalError(f"CUTLASS cannot run `{node.name}`: {failure.decode()}")
