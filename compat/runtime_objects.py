"""TVM's runtime objects: devices, tensors, modules and the VM, on this machine or on a server."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .. import runtime
from ..runtime import Device, Executable, WeftError
from ..runtime.devices import DLPACK_DEVICE_TYPES
from ..runtime.remote.channel import RemoteTensor
from ..runtime.remote.client import Session
from .facade import facade
from .members import extends
from .nodes.values import DataType


class DLDeviceType(enum.IntEnum):
    """DLPack's numbers for the kinds of device."""

    kDLCPU = 1
    kDLCUDA = 2
    kDLOpenCL = 4
    kDLVulkan = 7
    kDLMetal = 8
    kDLVPI = 9
    kDLROCM = 10
    kDLExtDev = 12
    kDLWebGPU = 15
    kDLHexagon = 16


_NUMBERS = {each.name[3:].lower().replace("extdev", "ext_dev"): each for each in DLDeviceType}
_WITHOUT_DRIVER = _NUMBERS.keys() - DLPACK_DEVICE_TYPES


def device(device_type: Any = "cpu", index: int | None = None, *, dev_id: int = 0) -> Device:
    """A device. One of a kind that Weft cannot drive, such as "vulkan", does not `exist`."""
    name = str(getattr(device_type, "kind", device_type)).partition(" ")[0]
    name = next((kind for kind, number in _NUMBERS.items() if number == device_type), name)
    number = dev_id if index is None else index
    return Device(name, number) if name in _WITHOUT_DRIVER else runtime.device(device_type, number)


cpu, cuda, opencl = partial(device, "cpu"), partial(device, "cuda"), partial(device, "opencl")
vulkan, metal, rocm = partial(device, "vulkan"), partial(device, "metal"), partial(device, "rocm")
hexagon, ext_dev = partial(device, "hexagon"), partial(device, "ext_dev")


@extends(Device)
class _Device:
    type = property(lambda place: place.kind)
    index = property(lambda place: place.device_id)

    def dlpack_device_type(self: Any) -> int:
        return _NUMBERS[self.kind]


class RemoteDevice(NamedTuple):
    """A device of the server that `session` is with."""

    session: Session
    device: Device

    def sync(self) -> None:
        """Do nothing: a remote call returns when its work is done."""


def tensor(arr: Any, device: Any = "cpu", mem_scope: str | None = None) -> Any:
    """A new tensor with a copy of the elements of `arr`."""
    _check_scope(mem_scope)
    if isinstance(device, RemoteDevice):
        return device.session.tensor(arr, device.device)
    return runtime.tensor(arr, device or "cpu")


def empty(
    shape: Any, dtype: Any = "float32", device: Any = "cpu", mem_scope: str | None = None
) -> Any:
    """A new tensor whose elements are not set. The lanes of a vector dtype are its last axis."""
    _check_scope(mem_scope)
    element = DataType(dtype if isinstance(dtype, str) else np.dtype(dtype))
    shape = [*shape, element.lanes] if element.lanes > 1 else shape
    if isinstance(device, RemoteDevice):
        return device.session.empty(shape, str(element.with_lanes(1)), device.device)
    return runtime.empty(shape, str(element.with_lanes(1)), device or "cpu")


def _check_scope(mem_scope: str | None) -> None:
    if mem_scope not in (None, "", "global"):
        raise WeftError(f'a tensor is in "global" memory, not in {mem_scope!r}')


@facade(runtime.Tensor, lambda value: isinstance(value, (runtime.Tensor, RemoteTensor)))
def Tensor(*args: Any) -> NoReturn:
    """A tensor, which `tensor`, `empty` and `from_dlpack` make."""
    raise WeftError("make a tensor with tvm.runtime.tensor, tvm.runtime.empty or from_dlpack")


@extends(runtime.Tensor)
class _Tensor:
    def numel(self: Any) -> int:
        return math.prod(self.shape)

    @property
    def strides(self: Any) -> tuple[int, ...]:
        return tuple(math.prod(self.shape[axis + 1 :]) for axis in range(self.ndim))

    def is_contiguous(self) -> bool:
        return True

    def same_as(self: Any, other: Any) -> bool:
        """Whether both are the same memory in the same form."""
        identity = lambda each: (each.device, each.data_ptr(), each.shape, each.dtype)  # noqa: E731
        return isinstance(other, runtime.Tensor) and identity(self) == identity(other)

    def asnumpy(self: Any) -> Any:
        return self.numpy()

    def _create_view(
        self: Any, shape: Any, dtype: Any = None, relative_byte_offset: int = 0
    ) -> Any:
        return self.view(shape, dtype, relative_byte_offset)


@extends(Executable)
class _Module:
    """The members of TVM's module. There an executable wraps a module, and here they are one."""

    mod = property(lambda executable: executable)

    kind = type_key = "llvm"

    def is_runnable(self) -> bool:
        return True

    def jit(self, **options: Any) -> Any:
        return self

    def get_function(self: Any, name: str, query_imports: bool = False) -> Any:
        return self[name]

    def implements_function(self: Any, name: str, query_imports: bool = False) -> bool:
        return name in self.function_names


@extends(runtime.VirtualMachine)
class _Machine:
    module = property(lambda machine: machine)
    imports = imported_modules = property(lambda machine: [machine.executable])
    _get_function_arity = runtime.VirtualMachine.get_function_arity
    _get_function_param_name = runtime.VirtualMachine.get_function_param_name


@facade(runtime.VirtualMachine, NAIVE_ALLOCATOR=1, POOLED_ALLOCATOR=2)
def VirtualMachine(
    rt_mod: Any, device: Any = "cpu", memory_cfg: Any = None, profile: bool = False
) -> Any:
    """A VM for an executable, or for a module on a server. Any VM can `profile`."""
    if hasattr(rt_mod, "remote_machine"):
        return rt_mod.remote_machine(device)
    return runtime.VirtualMachine(rt_mod, device)


@facade(object, callable)
def Function(function: Callable[..., Any]) -> Any:
    """A function that programs can call by name: in Weft, any callable."""
    return function


def register_object(type_key: Any = None, **options: Any) -> Any:
    """Leave the decorated class as it is: any Python object can pass through a program."""
    return type_key if isinstance(type_key, type) else lambda cls: cls


def enabled(target: Any) -> bool:
    """Whether this machine can run code for `target`."""
    kind = str(getattr(target, "kind", target)).partition(" ")[0]
    try:
        return kind == "rpc" or device(kind).exist
    except WeftError:
        return False
