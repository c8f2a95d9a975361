"""The part of oneDNN's C interface (version 3) that Weft uses, through `ctypes`."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence
from ctypes import byref, c_float, c_int, c_int64, c_void_p
from functools import cache
from typing import Any

from .find_library import load_library
from .modules import ExternalError

SRC, DST, WEIGHTS, BIAS = 1, 17, 33, 41
"""The roles of a primitive's arguments."""

FORWARD_INFERENCE = 96
CONVOLUTION_DIRECT = 1
POOLING_MAX = 511
ACTIVATIONS = {
    "nn.relu": (32, 0.0),
    "tanh": (33, 0.0),
    "sigmoid": (41, 0.0),
    "nn.gelu_tanh": (43, 0.0),
    "nn.silu": (44, 1.0),
    "nn.gelu": (49, 0.0),
}
"""Each operator's algorithm and its parameter alpha."""

_CPU = _IN_ORDER = _ANY_FORMAT = 1
_FLOAT32 = 3
_BINARY_ADD = 0x1FFF0
_QUERY_ARGUMENT_LAYOUT = 255
_MAX_RANK = 12
_STATUSES = ("success", "out of memory", "invalid arguments", "not implemented")

RESIDUAL = 32768 | 2
"""The role of the second operand of a primitive's first post-operation."""


class _Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


@cache
def library() -> ctypes.CDLL:
    loaded = load_library(
        "libdnnl.so.3", ("onednn-cpu-gomp", "onednn"), "WEFT_DNNL_LIBRARY", "dnnl"
    )
    loaded.dnnl_memory_desc_get_size.restype = ctypes.c_size_t
    loaded.dnnl_primitive_desc_query_md.restype = c_void_p
    return loaded


def call(name: str, *arguments: Any) -> None:
    if status := getattr(library(), f"dnnl_{name}")(*arguments):
        reason = _STATUSES[status] if 0 < status < len(_STATUSES) else f"status {status}"
        raise ExternalError(f"oneDNN failed in dnnl_{name}: {reason}")


class Handle:
    """An object of oneDNN, which is destroyed with this one. `ctypes` passes it as a pointer."""

    def __init__(self, kind: str, constructor: str, *arguments: Any) -> None:
        self._as_parameter_ = c_void_p()
        call(constructor, byref(self._as_parameter_), *arguments)
        destroy = getattr(library(), f"dnnl_{kind}_destroy")
        # At exit, the engine might be destroyed before what was made for it.
        weakref.finalize(self, destroy, self._as_parameter_).atexit = False


@cache
def engine() -> Handle:
    return Handle("engine", "engine_create", _CPU, ctypes.c_size_t(0))


def new_stream() -> Handle:
    return Handle("stream", "stream_create", engine(), _IN_ORDER)


def set_thread_count(count: int) -> None:
    """Set the threads of the calling thread's primitives, if the library was built on OpenMP."""
    if hasattr(library(), "omp_set_num_threads"):
        library().omp_set_num_threads(count)


def dims(sizes: Sequence[int]) -> Any:
    return (c_int64 * _MAX_RANK)(*sizes)


class Layout(Handle):
    """How the elements of a float32 tensor lie in memory."""

    def __init__(self, constructor: str, *arguments: Any) -> None:
        super().__init__("memory_desc", f"memory_desc_{constructor}", *arguments)

    @staticmethod
    def row_major(shape: Sequence[int]) -> Layout:
        return Layout("create_with_strides", len(shape), dims(shape), _FLOAT32, None)

    @staticmethod
    def open(shape: Sequence[int]) -> Layout:
        """A layout that a primitive may choose."""
        return Layout("create_with_tag", len(shape), dims(shape), _FLOAT32, _ANY_FORMAT)

    def renamed(self, axes: str, new_axes: str) -> Layout:
        """The same memory, with its axes in the order `new_axes` and not `axes`."""
        order = (c_int * len(axes))(*map(new_axes.index, axes))
        return self if axes == new_axes else Layout("permute_axes", self, order)

    def reshaped(self, shape: Sequence[int]) -> Layout:
        return Layout("reshape", self, len(shape), dims(shape))

    def same_as(self, other: Layout) -> bool:
        return bool(library().dnnl_memory_desc_equal(self, other))

    @property
    def nbytes(self) -> int:
        return library().dnnl_memory_desc_get_size(self)


class Recipe(Handle):
    """A primitive's description, for which oneDNN has chosen an implementation."""

    def __init__(self, kind: str, *arguments: Any) -> None:
        super().__init__("primitive_desc", f"{kind}_primitive_desc_create", *arguments)

    def layout(self, role: int) -> Layout:
        chosen = library().dnnl_primitive_desc_query_md(self, _QUERY_ARGUMENT_LAYOUT, role)
        return Layout("clone", c_void_p(chosen))


def post_operations(residual: Layout | None, activation: str | None) -> Handle:
    """The attributes of a primitive that then adds a tensor, and then applies an activation."""
    steps = Handle("post_ops", "post_ops_create")
    if residual is not None:
        call("post_ops_append_binary", steps, _BINARY_ADD, residual)
    if activation is not None:
        algorithm, alpha = ACTIVATIONS[activation]
        call("post_ops_append_eltwise", steps, algorithm, c_float(alpha), c_float(0))
    attributes = Handle("primitive_attr", "primitive_attr_create")
    call("primitive_attr_set_post_ops", attributes, steps)
    return attributes


def new_memory(layout: Layout, address: int | None) -> Handle:
    return Handle("memory", "memory_create", layout, engine(), c_void_p(address))


class Step:
    """A primitive with its arguments."""

    def __init__(self, recipe: Recipe, arguments: dict[int, Handle]) -> None:
        self._primitive = Handle("primitive", "primitive_create", recipe)
        self._memories = arguments
        pairs = [_Argument(role, each._as_parameter_) for role, each in arguments.items()]
        self._arguments = (_Argument * len(pairs))(*pairs)

    def run(self, stream: Handle) -> None:
        call("primitive_execute", self._primitive, stream, len(self._memories), self._arguments)
