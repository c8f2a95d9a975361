"""The base class of the runtimes for NVIDIA's libraries, which keeps a graph's tensors on a GPU."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from ..devices import Device, cuda
from ..tensors import Tensor, as_tensor, empty, tensor
from .epilogue import Fused, as_fused
from .graph import Graph
from .modules import ExternalError, ExternalModule

Shapes = Sequence[tuple[int, ...]]


class CudaEngine:
    """Takes the inputs, and then the outputs to write. Host tensors are copied in and out."""

    def __init__(self, module: ExternalModule) -> None:
        self.graph = Graph.from_json(module.source)
        self.title = f"`{module.symbol}`, which was offloaded to {module.runtime},"
        self._arrays = self.graph.constants_from(module)
        self._constants: dict[int, Tensor] | None = None
        # A handle of cuDNN, or a context of TensorRT, serves one thread at a time.
        self._lock = threading.Lock()

    def compute(self, tensors: dict[int, Tensor], shapes: Shapes) -> None:
        """Queue the work on the default stream. `tensors` has the inputs, constants and outputs."""
        raise NotImplementedError

    def __call__(self, *arguments: Any) -> None:
        graph, device = self.graph, cuda()
        given, shapes = graph.bind(arguments)
        if problem := device.problem:
            raise ExternalError(f"{self.title} needs an NVIDIA GPU: {problem}")
        results = list(
            zip(graph.outputs, map(as_tensor, arguments[len(graph.inputs) :]), strict=True)
        )
        driver: Any = device.driver
        with self._lock, driver.selected(device.device_id):
            if self._constants is None:
                self._constants = {n: tensor(array, device) for n, array in self._arrays.items()}
            tensors = dict(self._constants)
            for number, value in given.items():
                if graph.values[number].kind == "tensor":
                    tensors[number] = _on_device(as_tensor(value), device)
            for number, result in results:
                if number not in tensors:
                    is_here = result.device == device
                    tensors[number] = (
                        result if is_here else empty(result.shape, result.dtype, device)
                    )
            self.compute(tensors, shapes)
            device.sync()
        for number, result in results:
            if tensors[number] is not result:
                tensors[number].copyto(result)


class StepwiseEngine(CudaEngine):
    """Runs one composite at a time."""

    def __init__(self, module: ExternalModule) -> None:
        super().__init__(module)
        self._nodes = [as_fused(node, self.graph) for node in self.graph.nodes]

    def launch(self, index: int, node: Fused, tensors: Mapping[int, Tensor]) -> None:
        """Queue the graph's composite `index` on the default stream."""
        raise NotImplementedError

    def compute(self, tensors: dict[int, Tensor], shapes: Shapes) -> None:
        for index, node in enumerate(self._nodes):
            if node.output not in tensors:
                dtype = self.graph.values[node.output].dtype
                tensors[node.output] = empty(shapes[node.output], dtype, cuda())
            if math.prod(shapes[node.output]):
                self.launch(index, node, tensors)


def _on_device(given: Tensor, device: Device) -> Tensor:
    return given if given.device == device else given.copyto(device)
