"""Run the engines that TensorRT for RTX has built."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from ..extras import import_extra
from ..tensors import Tensor
from .cuda_graph import CudaEngine, Shapes
from .modules import ExternalError, ExternalModule

_DEFAULT_STREAM = 0


def load(module: ExternalModule) -> Callable[..., None]:
    return Engine(module)


def library() -> Any:
    return import_extra("tensorrt_rtx_bindings", "tensorrt")


@cache
def logger() -> Any:
    """TensorRT allows one logger in a process. Its `take()` gives the errors since the last."""
    trt, errors = library(), []

    class Log(trt.ILogger):
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                errors.append(message)

        def take(self) -> str:
            report = "\n".join(errors)
            errors.clear()
            return report

    return Log()


def tensor_name(number: int) -> str:
    """What an engine calls the graph's value `number`, if that is an input or an output."""
    return f"value{number}"


class Engine(CudaEngine):
    """The module's one array is a serialised engine, which holds the constants too."""

    def __init__(self, module: ExternalModule) -> None:
        super().__init__(module)
        self._plan = module.arrays[-1]
        self._loaded: tuple[Any, Any, Any] | None = None

    def _checked(self, result: Any, action: str) -> Any:
        if not result:
            raise ExternalError(f"{self.title} cannot {action}: {logger().take()}")
        return result

    def _load(self) -> tuple[Any, Any, Any]:
        """Load the engine. Each of the three results needs the one before it to stay alive."""
        runtime = library().Runtime(logger())
        engine = self._checked(runtime.deserialize_cuda_engine(self._plan.data), "be loaded")
        return runtime, engine, self._checked(engine.create_execution_context(), "start")

    def compute(self, tensors: dict[int, Tensor], shapes: Shapes) -> None:
        logger().take()
        self._loaded = _, engine, context = self._loaded or self._load()
        bound = {engine.get_tensor_name(index) for index in range(engine.num_io_tensors)}
        for number, each in tensors.items():
            if (name := tensor_name(number)) in bound:
                if number not in self.graph.outputs:
                    fits = context.set_input_shape(name, each.shape)
                    self._checked(fits, f"take a tensor of the shape {each.shape}")
                self._checked(context.set_tensor_address(name, each.data_ptr()), "take a tensor")
        self._checked(context.execute_async_v3(_DEFAULT_STREAM), "run")
