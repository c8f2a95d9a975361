"""Run offloaded convolutions on cuDNN 9, through `ctypes`."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, c_double, c_float, c_int, c_size_t, c_void_p
from functools import cache
from typing import Any

from ..tensors import Tensor, empty
from .cuda_graph import StepwiseEngine
from .epilogue import Fused
from .find_library import load_library
from .modules import ExternalError, ExternalModule

_DTYPES = {"float32": 0, "float16": 2}
_FORMATS = {"NCHW": 0, "NHWC": 1}
_CROSS_CORRELATION = _RELU = _PROPAGATE_NAN = 1
_IMPLICIT_GEMM, _IMPLICIT_PRECOMPUTED_GEMM = 0, 1
_FMA_MATH = 3
"""Keeps float32 from being rounded to TF32."""


def load(module: ExternalModule) -> Callable[..., None]:
    return Engine(module)


@cache
def library() -> ctypes.CDLL:
    packages = ("nvidia-cudnn-cu13", "nvidia-cudnn-cu12")
    loaded = load_library("libcudnn.so.9", packages, "WEFT_CUDNN_LIBRARY", "cudnn")
    loaded.cudnnGetErrorString.restype = ctypes.c_char_p
    return loaded


def _call(name: str, *arguments: Any) -> None:
    if status := library()[f"cudnn{name}"](*arguments):
        reason = library().cudnnGetErrorString(status).decode()
        raise ExternalError(f"cuDNN failed in cudnn{name}: {reason}")


class _Handle:
    """An object of cuDNN, which is destroyed with this one. `ctypes` passes it as a pointer."""

    def __init__(self, kind: str = "") -> None:
        self._as_parameter_ = c_void_p()
        _call(f"Create{kind}", byref(self._as_parameter_))
        weakref.finalize(self, library()[f"cudnnDestroy{kind}"], self._as_parameter_).atexit = False


class Convolution:
    """cuDNN's descriptors for one composite at one set of shapes. Making them needs no GPU."""

    def __init__(self, node: Fused, shapes: Mapping[int, Sequence[int]], dtype: str) -> None:
        attrs, layout = node.attrs, node.attrs["data_layout"]
        kinds = _FORMATS[layout], _DTYPES[dtype]
        data, weight, result = (
            [shapes[number][layout.index(axis)] for axis in "NCHW"]
            for number in (*node.operands, node.output)
        )
        self.data, self.bias, self.result = (_Handle("TensorDescriptor") for _ in range(3))
        _call("SetTensor4dDescriptor", self.data, *kinds, *data)
        _call("SetTensor4dDescriptor", self.bias, *kinds, 1, result[1], 1, 1)
        _call("SetTensor4dDescriptor", self.result, *kinds, *result)
        self.weight = _Handle("FilterDescriptor")
        _call("SetFilter4dDescriptor", self.weight, *kinds[::-1], *weight)
        self.window = _Handle("ConvolutionDescriptor")
        geometry = (*attrs["padding"][:2], *attrs["strides"], *attrs["dilation"])
        accumulator = _DTYPES["float32"]
        _call("SetConvolution2dDescriptor", self.window, *geometry, _CROSS_CORRELATION, accumulator)
        _call("SetConvolutionGroupCount", self.window, attrs["groups"])
        if dtype == "float32":
            _call("SetConvolutionMathType", self.window, _FMA_MATH)
        self.relu = _Handle("ActivationDescriptor")
        _call("SetActivationDescriptor", self.relu, _RELU, _PROPAGATE_NAN, c_double(0))
        sizes = [c_int() for _ in result]
        operands = self.window, self.data, self.weight
        _call("GetConvolution2dForwardOutputDim", *operands, *map(byref, sizes))
        if (found := [size.value for size in sizes]) != result:
            raise ExternalError(f"cuDNN's convolution gives the NCHW shape {found}, not {result}")


def _choose_algorithm(context: _Handle, conv: Convolution) -> tuple[int, c_size_t]:
    """The faster algorithm if it takes this convolution, and the workspace that is needed."""
    size = c_size_t()
    problem = context, conv.data, conv.weight, conv.window, conv.result
    try:
        _call(
            "GetConvolutionForwardWorkspaceSize", *problem, _IMPLICIT_PRECOMPUTED_GEMM, byref(size)
        )
    except ExternalError:
        _call("GetConvolutionForwardWorkspaceSize", *problem, _IMPLICIT_GEMM, byref(size))
        return _IMPLICIT_GEMM, size
    return _IMPLICIT_PRECOMPUTED_GEMM, size


class Engine(StepwiseEngine):
    """Runs each composite as a convolution, then an addition and an activation in place."""

    def __init__(self, module: ExternalModule) -> None:
        super().__init__(module)
        self._context = cache(_Handle)
        self._workspace: Tensor | None = None

    def launch(self, index: int, node: Fused, tensors: Mapping[int, Tensor]) -> None:
        output = tensors[node.output]
        conv = Convolution(node, {n: each.shape for n, each in tensors.items()}, output.dtype)
        context, one, zero = self._context(), byref(c_float(1)), byref(c_float(0))
        data, weight = (c_void_p(tensors[number].data_ptr()) for number in node.operands)
        result = conv.result, c_void_p(output.data_ptr())
        algorithm, size = _choose_algorithm(context, conv)
        if self._workspace is None or self._workspace.nbytes < size.value:
            output.device.sync()
            self._workspace = empty((max(size.value, 1),), "uint8", output.device)
        operands = conv.data, data, conv.weight, weight, conv.window, algorithm
        workspace = c_void_p(self._workspace.data_ptr()), size
        _call("ConvolutionForward", context, one, *operands, *workspace, zero, *result)
        if node.bias is not None:
            bias = conv.bias, c_void_p(tensors[node.bias].data_ptr())
            _call("AddTensor", context, one, *bias, one, *result)
        if node.activation is not None:
            _call("ActivationForward", context, conv.relu, one, *result, zero, *result)
