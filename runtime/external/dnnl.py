"""Run offloaded graphs on oneDNN.

A plan of primitives is made for each set of input shapes. Values between primitives stay in the
layouts that oneDNN likes, and constant weights are reordered once for all plans.
"""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Sequence
from ctypes import c_void_p
from functools import lru_cache
from typing import Any, NamedTuple

from ..native import num_threads
from ..tensors import Tensor, as_tensor, empty
from . import dnnl_api as api
from .dnnl_api import Layout, Recipe, Step
from .epilogue import Fused, as_fused, output_layout
from .graph import Graph
from .modules import ExternalError, ExternalModule

_PLANS_KEPT = 8
_FIRST_PROCESS = os.getpid()

Shapes = Sequence[tuple[int, ...]]


def load(module: ExternalModule) -> Callable[..., None]:
    return Engine(module)


def _thread_count() -> int:
    """Choose the thread count. OpenMP's threads do not survive a fork, so a child must not wait."""
    return num_threads() if os.getpid() == _FIRST_PROCESS else 1


class _Storage:
    """Memory, and oneDNN's views of it. That of an argument is elsewhere at each call."""

    def __init__(self, tensor: Tensor | None = None, *, is_constant: bool = False) -> None:
        self.tensor = tensor
        self.is_constant = is_constant
        self._views: list[api.Handle] = []

    def view(self, layout: Layout) -> api.Handle:
        if self.tensor is not None:
            return api.new_memory(layout, self.tensor.data_ptr())
        self._views.append(api.new_memory(layout, None))
        return self._views[-1]

    def point_at(self, tensor: Tensor) -> None:
        for view in self._views:
            api.call("memory_set_data_handle", view, c_void_p(tensor.data_ptr()))


class _Placed(NamedTuple):
    storage: _Storage
    layout: Layout

    def view(self) -> api.Handle:
        return self.storage.view(self.layout)


def _reorder(source: _Placed, target: _Placed) -> Step:
    recipe = Recipe("reorder", source.layout, api.engine(), target.layout, api.engine(), None)
    return Step(recipe, {api.SRC: source.view(), api.DST: target.view()})


class Engine:
    """One offloaded function. It takes the inputs, and then the outputs to write."""

    def __init__(self, module: ExternalModule) -> None:
        self.graph = Graph.from_json(module.source)
        self.stream = api.new_stream()
        self.constants: dict[int, _Storage] = {}
        for number, array in self.graph.constants_from(module).items():
            self.constants[number] = _Storage(as_tensor(array), is_constant=True)
        self.reordered: dict[_Storage, list[tuple[Layout, _Placed]]] = {}
        """For each constant, the copies that primitives wanted, by the layout they started from."""
        # A primitive keeps the number of threads that it was made for.
        self._plan_for = lru_cache(_PLANS_KEPT)(lambda shapes, _threads: _Plan(self, shapes))
        self._lock = threading.Lock()

    def __call__(self, *arguments: Any) -> None:
        given, shapes = self.graph.bind(arguments)
        results = arguments[len(self.graph.inputs) :]
        if not any(math.prod(result.shape) for result in results):
            return
        with self._lock:
            threads = _thread_count()
            api.set_thread_count(threads)
            plan = self._plan_for(tuple(shapes), threads)
            # The tensors are held here until the primitives have run.
            tensors = [(storage, _on_host(given[n])) for n, storage in plan.inputs.items()]
            tensors += zip(plan.outputs, map(_on_host, results), strict=True)
            for storage, tensor in tensors:
                storage.point_at(tensor)
            for step in plan.steps:
                step.run(self.stream)
            api.call("stream_wait", self.stream)

    def constant_in(self, source: _Placed, layout: Layout) -> _Placed:
        """A constant in another layout, reordered at the first request."""
        copies = self.reordered.setdefault(source.storage, [])
        for origin, copy in copies:
            if origin.same_as(source.layout) and copy.layout.same_as(layout):
                return copy
        copy = _Placed(_Storage(empty((layout.nbytes,), "uint8"), is_constant=True), layout)
        _reorder(source, copy).run(self.stream)
        api.call("stream_wait", self.stream)
        copies.append((source.layout, copy))
        return copy


def _on_host(value: Any) -> Tensor:
    tensor = as_tensor(value)
    if tensor.device.kind != "cpu":
        raise ExternalError(f"oneDNN runs on the CPU, but is given a tensor on {tensor.device}")
    return tensor


class _Plan:
    """The primitives that run a graph at one set of shapes."""

    def __init__(self, engine: Engine, shapes: Shapes) -> None:
        graph = engine.graph
        self.steps: list[Step] = []
        self.inputs: dict[int, _Storage] = {}
        self.outputs = [_Storage() for _ in graph.outputs]
        self._engine = engine
        self._shapes = shapes
        self._values: dict[int, _Placed] = {}
        self._results = dict(zip(graph.outputs, self.outputs, strict=True))
        self._scratch: list[_Storage] = []
        self._unused: list[_Storage] = []
        nodes = [as_fused(node, graph) for node in graph.nodes]
        last_uses = {number: index for index, node in enumerate(nodes) for number in node.inputs}
        for index, node in enumerate(nodes):
            if not all(math.prod(shapes[number]) for number in node.inputs):
                raise ExternalError(f"oneDNN cannot run `{node.op}` on an empty tensor")
            _PRIMITIVES[node.op](self, node)
            for number in node.inputs:
                if last_uses[number] == index and number not in self._results:
                    self._values.pop(number, None)
            held = {placed.storage for placed in self._values.values()}
            self._unused = [storage for storage in self._scratch if storage not in held]
        for number, storage in zip(graph.outputs, self.outputs, strict=True):
            if (placed := self._value(number)).storage is not storage:
                self.steps.append(_reorder(placed, _Placed(storage, self._row_major(number))))

    def _row_major(self, number: int) -> Layout:
        return Layout.row_major(self._shapes[number])

    def _value(self, number: int) -> _Placed:
        if number in self._values:
            return self._values[number]
        storage = self._engine.constants.get(number) or self.inputs.setdefault(number, _Storage())
        return _Placed(storage, self._row_major(number))

    def _allocate(self, layout: Layout) -> _Storage:
        for storage in self._unused:
            if storage.tensor is not None and storage.tensor.nbytes >= layout.nbytes:
                self._unused.remove(storage)
                return storage
        self._scratch.append(_Storage(empty((layout.nbytes,), "uint8")))
        return self._scratch[-1]

    def _in_layout(self, source: _Placed, layout: Layout) -> _Placed:
        if source.layout.same_as(layout):
            return source
        if source.storage.is_constant:
            return self._engine.constant_in(source, layout)
        target = _Placed(self._allocate(layout), layout)
        self.steps.append(_reorder(source, target))
        return target

    def _flat(self, number: int, shape: Sequence[int]) -> _Placed:
        """A value in row-major order, seen with `shape`."""
        plain = self._in_layout(self._value(number), self._row_major(number))
        return _Placed(plain.storage, Layout.row_major(shape))

    def _image(self, number: int, axes: str) -> _Placed:
        """A value with its axes in oneDNN's order."""
        storage, layout = self._value(number)
        return _Placed(storage, layout.renamed(axes, "NCHW"))

    def _image_shape(self, number: int, axes: str, new_axes: str = "NCHW") -> list[int]:
        return [self._shapes[number][axes.index(axis)] for axis in new_axes]

    def _add_step(
        self, recipe: Recipe, inputs: dict[int, _Placed], number: int, own: Layout
    ) -> None:
        """Run `recipe` for the value `number`, whose layout in its own axes is `own`."""
        arguments = {
            r: self._in_layout(each, recipe.layout(r)).view() for r, each in inputs.items()
        }
        is_direct = number in self._results and own.same_as(self._row_major(number))
        storage = self._results[number] if is_direct else self._allocate(own)
        arguments[api.DST] = storage.view(recipe.layout(api.DST))
        self.steps.append(Step(recipe, arguments))
        self._values[number] = _Placed(storage, own)

    def conv2d(self, node: Fused) -> None:
        attrs, (data, weight) = node.attrs, node.operands
        axes, kernel_axes, out_axes = (
            attrs["data_layout"],
            attrs["kernel_layout"],
            output_layout(attrs),
        )
        channels, *window = kernel_shape = self._image_shape(weight, kernel_axes, "OIHW")
        storage, layout = self._flat(weight, self._shapes[weight])
        layout = layout.renamed(kernel_axes, "OIHW")
        if (groups := attrs["groups"]) > 1:
            kernel_shape = [groups, channels // groups, *window]
            layout = layout.reshaped(kernel_shape)
        inputs = {api.SRC: self._image(data, axes), api.WEIGHTS: _Placed(storage, layout)}
        if node.bias is not None:
            inputs[api.BIAS] = self._flat(node.bias, [channels])

        def describe(result: Layout, residual: Layout | None) -> Recipe:
            return Recipe(
                "convolution_forward",
                api.engine(),
                api.FORWARD_INFERENCE,
                api.CONVOLUTION_DIRECT,
                Layout.open(self._image_shape(data, axes)),
                Layout.open(kernel_shape),
                inputs[api.BIAS].layout if node.bias is not None else None,
                result,
                api.dims(attrs["strides"]),
                *_window_arguments(attrs),
                api.post_operations(residual, node.activation),
            )

        recipe = describe(Layout.open(self._image_shape(node.output, out_axes)), None)
        result = recipe.layout(api.DST)
        if node.residual is not None:
            # The fast implementations want the added tensor in the layout of the result.
            recipe = describe(result, result)
            inputs[api.RESIDUAL] = self._image(node.residual, out_axes)
        self._add_step(recipe, inputs, node.output, result.renamed("NCHW", out_axes))

    def max_pool2d(self, node: Fused) -> None:
        attrs, out_axes = node.attrs, output_layout(node.attrs)
        data = self._image(node.operands[0], attrs["layout"])
        recipe = Recipe(
            "pooling_forward",
            api.engine(),
            api.FORWARD_INFERENCE,
            api.POOLING_MAX,
            data.layout,
            Layout.open(self._image_shape(node.output, out_axes)),
            api.dims(attrs["strides"]),
            api.dims(attrs["pool_size"]),
            *_window_arguments(attrs),
            None,
        )
        result = recipe.layout(api.DST).renamed("NCHW", out_axes)
        self._add_step(recipe, {api.SRC: data}, node.output, result)

    def matmul(self, node: Fused) -> None:
        data, weight = node.operands
        left, right, result = (self._shapes[each] for each in (data, weight, node.output))
        if len(right) == 2:
            left, result = (math.prod(left[:-1]), left[-1]), (math.prod(result[:-1]), result[-1])
        left, right = ((1,) * (len(result) - len(shape)) + shape for shape in (left, right))
        inputs = {api.SRC: self._flat(data, left), api.WEIGHTS: self._flat(weight, right)}
        if node.bias is not None:
            inputs[api.BIAS] = self._flat(node.bias, (1,) * (len(result) - 1) + result[-1:])
        if node.residual is not None:
            inputs[api.RESIDUAL] = self._flat(node.residual, result)
        layouts = {role: placed.layout for role, placed in inputs.items()}
        is_constant = inputs[api.WEIGHTS].storage.is_constant
        recipe = Recipe(
            "matmul",
            api.engine(),
            layouts[api.SRC],
            Layout.open(right) if is_constant else layouts[api.WEIGHTS],
            layouts.get(api.BIAS),
            Layout.row_major(result),
            api.post_operations(layouts.get(api.RESIDUAL), node.activation),
        )
        self._add_step(recipe, inputs, node.output, self._row_major(node.output))


def _window_arguments(attrs: Any) -> list[Any]:
    """The gaps between a window's elements, the padding before, and the padding after."""
    gaps = [step - 1 for step in attrs["dilation"]]
    return [api.dims(each) for each in (gaps, attrs["padding"][:2], attrs["padding"][2:])]


_PRIMITIVES = {"nn.conv2d": _Plan.conv2d, "nn.max_pool2d": _Plan.max_pool2d, "matmul": _Plan.matmul}
