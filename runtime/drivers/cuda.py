"""NVIDIA GPUs, through `cuda.bindings`, in the primary context and on the default stream."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np

from ..devices import Device
from ..extras import import_extra
from ..tensors import Tensor
from . import DeviceProgram
from .memory import DeviceError, DeviceTensor, byte_count, require_shared_memory
from .nvrtc import compile_cubin, nvrtc_version

cu = import_extra("cuda.bindings.driver", "cuda")

_DEFAULT_STREAM = 0
_KEEP_EVERYTHING = (1 << 64) - 1
_CAUSES = {
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": (
        "the driver's library and its kernel module have different versions; "
        "after an update of the driver, restart the machine"
    ),
    "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE": (
        "a forward-compatibility library stands in for the driver's, and this GPU does not "
        "support that; remove it from the library path, or update the driver"
    ),
    "CUDA_ERROR_STUB_LIBRARY": (
        "the toolkit's stub was loaded in the place of the driver's library; "
        "remove its `stubs` folder from the library path"
    ),
    "CUDA_ERROR_SYSTEM_NOT_READY": "a service that the driver needs is not running",
}


def _checked(action: str, returned: tuple[Any, ...]) -> Any:
    """The result of a driver call, which comes after its status."""
    status, *results = returned
    if status:
        cause = f" ({_CAUSES[status.name]})" if status.name in _CAUSES else ""
        raise DeviceError(f"CUDA cannot {action}: {status.name}{cause}")
    return results[0] if results else None


@cache
def _search() -> int | str:
    """The number of devices, or else what keeps the driver from being used."""
    try:
        started = cu.cuInit(0)
        if started[0] == cu.CUresult.CUDA_ERROR_NO_DEVICE:
            return 0
        _checked("start", started)
        version = _checked("tell its version", cu.cuDriverGetVersion())
        if version // 1000 < cu.CUDA_VERSION // 1000:
            return _too_old(version, f"cuda-bindings is for CUDA {cu.CUDA_VERSION // 1000}")
        return _checked("count its devices", cu.cuDeviceGetCount())
    except DeviceError as error:
        return str(error)
    except (RuntimeError, OSError) as error:
        # The bindings raise these where the library is missing, or lacks a function.
        return f"NVIDIA's driver cannot be loaded: {error}"


def _too_old(version: int, need: str) -> str:
    supported = f"{version // 1000}.{version % 1000 // 10}"
    return f"the NVIDIA driver supports CUDA {supported} at most, but {need}; update the driver"


def require(index: int) -> None:
    if isinstance(found := _search(), str):
        raise DeviceError(found)
    if not 0 <= index < found:
        raise DeviceError(f"there is no CUDA device {index}; found {found}")


@cache
def _context(index: int) -> Any:
    require(index)
    device = _checked("find the device", cu.cuDeviceGet(index))
    return _checked("open the device", cu.cuDevicePrimaryCtxRetain(device))


@contextmanager
def selected(index: int) -> Iterator[None]:
    """Make a device current, and then the one that this thread's other libraries were using."""
    _checked("select the device", cu.cuCtxPushCurrent(_context(index)))
    try:
        yield
    finally:
        cu.cuCtxPopCurrent()


@cache
def _attribute(name: str, index: int) -> int:
    device = _checked("find the device", cu.cuDeviceGet(index))
    attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return _checked("describe the device", cu.cuDeviceGetAttribute(attribute, device))


def compute_capability() -> tuple[int, ...]:
    """That of device 0."""
    return tuple(_attribute(f"COMPUTE_CAPABILITY_{part}", 0) for part in ("MAJOR", "MINOR"))


def synchronize(index: int) -> None:
    with selected(index):
        _checked("finish its work", cu.cuCtxSynchronize())


@cache
def _pool(index: int) -> Any:
    """Weft's own pool of stream-ordered memory, or None if the device has no such pools.

    By default a pool returns its free memory to the system whenever the device is waited for, and
    the next call would have to map all its temporaries again. Other libraries share the device's
    default pool, so that one is left as it is.
    """
    if not _attribute("MEMORY_POOLS_SUPPORTED", index):
        return None
    properties = cu.CUmemPoolProps()
    properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = index
    pool = _checked("make a memory pool", cu.cuMemPoolCreate(properties))
    threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    everything = cu.cuuint64_t(_KEEP_EVERYTHING)
    _checked("set up its memory pool", cu.cuMemPoolSetAttribute(pool, threshold, everything))
    return pool


def release_memory(index: int) -> None:
    # Memory counts as free only when the host has seen its last kernel end.
    synchronize(index)
    with selected(index):
        if (pool := _pool(index)) is not None:
            _checked("release its memory", cu.cuMemPoolTrimTo(pool, 0))


def _allocate(size: int, index: int) -> tuple[Any, ...]:
    if (pool := _pool(index)) is None:
        return cu.cuMemAlloc(size)
    made = cu.cuMemAllocFromPoolAsync(size, pool, _DEFAULT_STREAM)
    if made[0] != cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        return made
    release_memory(index)
    return cu.cuMemAllocFromPoolAsync(size, pool, _DEFAULT_STREAM)


def _free(pointer: Any, index: int, is_pooled: bool) -> None:
    # After a kernel has faulted every call fails, and there is no caller to report that to.
    with suppress(DeviceError), selected(index):
        if is_pooled:
            cu.cuMemFreeAsync(pointer, _DEFAULT_STREAM)
        else:
            cu.cuCtxSynchronize()
            cu.cuMemFree(pointer)


class _Allocation:
    """Stream-ordered memory where the device has it: freeing that need not wait for kernels."""

    def __init__(self, size: int, index: int) -> None:
        with selected(index):
            if size >> 63:
                raise DeviceError(f"CUDA cannot allocate {size} bytes")
            is_pooled = _pool(index) is not None
            pointer = _checked(f"allocate {size} bytes", _allocate(size, index))
        self.device, self.address = Device("cuda", index), int(pointer)
        weakref.finalize(self, _free, pointer, index, is_pooled).atexit = False

    def read(self, array: np.ndarray, offset: int) -> None:
        with selected(self.device.device_id):
            copied = cu.cuMemcpyDtoH(array.ctypes.data, self.address + offset, array.nbytes)
        _checked("copy from the device", copied)

    def write(self, array: np.ndarray, offset: int) -> None:
        with selected(self.device.device_id):
            copied = cu.cuMemcpyHtoD(self.address + offset, array.ctypes.data, array.nbytes)
        _checked("copy to the device", copied)


def empty(shape: tuple[int, ...], dtype: str, index: int) -> Tensor:
    return DeviceTensor(_Allocation(byte_count(shape, dtype), index), shape, dtype)


def load_program(program: DeviceProgram) -> list[Callable[..., None]]:
    """Compile a program for device 0. Each of the results launches one of its kernels."""
    with selected(0):
        major, minor = compute_capability()
        driver = _checked("tell its version", cu.cuDriverGetVersion())
        if driver // 1000 < (compiler := nvrtc_version()[0]):
            raise DeviceError(_too_old(driver, f"NVRTC writes code for CUDA {compiler}"))
        cubin = compile_cubin(program.source, f"sm_{major}{minor}", program.optimize)
    return _load(cubin, program)


def load_ptx(program: DeviceProgram) -> list[Callable[..., None]]:
    """`load_program` for a source in PTX, which the driver compiles itself."""
    return _load(program.source.encode() + b"\0", program)


def _load(code: bytes, program: DeviceProgram) -> list[Callable[..., None]]:
    image = np.frombuffer(code, np.uint8).copy()
    with selected(0):
        module = _checked("load a kernel", cu.cuModuleLoadData(image.ctypes.data))
        found = [cu.cuModuleGetFunction(module, name.encode()) for name in program.names.values()]
    return [_Kernel(_checked("find a kernel", each)) for each in found]


def plain_pointer(address: int) -> np.uint64:
    """An address as the argument of a kernel that takes no byte offset with it."""
    return np.uint64(address)


class _Kernel:
    """A function of a loaded module. Calling this launches it."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._allowed_bytes = 0

    def __call__(
        self,
        blocks: Sequence[int],
        threads: Sequence[int],
        values: Sequence[Any],
        status: int | None,
        shared_bytes: int = 0,
    ) -> None:
        action = f"launch {tuple(blocks)} blocks of {tuple(threads)} threads"
        # An address is passed with a byte offset of zero.
        scalars = [
            p for v in values for p in ((np.uint64(v), np.int64(0)) if type(v) is int else (v,))
        ]
        scalars += [] if status is None else [np.uint64(status)]
        held = [np.array(each) for each in scalars]
        addresses = np.array([each.ctypes.data for each in held], np.uint64)
        options = shared_bytes, _DEFAULT_STREAM, addresses.ctypes.data, 0
        counts = *blocks, *threads, math.prod(threads)
        for count, (what, limit) in zip(counts, _launch_limits().items(), strict=True):
            if count > limit:
                raise DeviceError(f"CUDA cannot {action}: the device allows {limit} {what}")
        with selected(0):
            if shared_bytes > self._allowed_bytes:
                self._allow(shared_bytes)
            _checked(action, cu.cuLaunchKernel(self._function, *blocks, *threads, *options))

    def _allow(self, shared_bytes: int) -> None:
        """A kernel gets more than 48 KiB of shared memory only if it asks beforehand."""
        attributes, action = cu.CUfunction_attribute, "give a kernel its shared memory"
        static = attributes.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
        needed = shared_bytes + _checked(action, cu.cuFuncGetAttribute(static, self._function))
        require_shared_memory(needed, _attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN", 0))
        dynamic = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        _checked(action, cu.cuFuncSetAttribute(self._function, dynamic, shared_bytes))
        self._allowed_bytes = shared_bytes


@cache
def _launch_limits() -> dict[str, int]:
    """Those of device 0: on the grid's three sizes, on a block's, and on their product."""
    names = {
        f"{what} along {axis}": f"MAX_{level}_DIM_{axis.upper()}"
        for what, level in (("blocks", "GRID"), ("threads", "BLOCK"))
        for axis in "xyz"
    }
    names["threads in a block"] = "MAX_THREADS_PER_BLOCK"
    return {what: _attribute(name, 0) for what, name in names.items()}
