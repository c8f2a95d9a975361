"""Devices, and the interface of their drivers."""

from __future__ import annotations

from importlib import import_module
from typing import Any, NamedTuple, Protocol

from .errors import WeftError

DLPACK_DEVICE_TYPES = {"cpu": 1, "cuda": 2, "opencl": 4}
_ALIASES = {"llvm": "cpu", "c": "cpu", "gpu": "cuda", "cl": "opencl"}


class Driver(Protocol):
    """What the runtime needs of an accelerator. The module `runtime.drivers.KIND` is one."""

    def require(self, index: int) -> None:
        """Raise a `WeftError` that says why, if the device cannot be used."""

    def empty(self, shape: tuple[int, ...], dtype: str, index: int) -> Any:
        """Allocate a `Tensor` on the device."""

    def synchronize(self, index: int) -> None: ...

    def release_memory(self, index: int) -> None: ...


class Device(NamedTuple):
    """One device of this machine.

    Attributes:
        kind: "cpu", "cuda" or "opencl".
        device_id: Its number among the devices of that kind.
    """

    kind: str
    device_id: int = 0

    @property
    def device_type(self) -> int:
        """The number that DLPack gives this kind of device."""
        return DLPACK_DEVICE_TYPES[self.kind]

    @property
    def driver(self) -> Driver:
        try:
            return import_module(f".drivers.{self.kind}", __package__)  # pyright: ignore[reportReturnType]
        except ImportError as error:
            raise WeftError(f"cannot use the device {self}: {error}") from None

    @property
    def exist(self) -> bool:
        """Whether this machine has the device, and the packages that drive it."""
        return self.problem is None

    @property
    def problem(self) -> str | None:
        """Why the device cannot be used, such as a driver that is too old; None if it can."""
        try:
            if self.kind != "cpu":
                self.driver.require(self.device_id)
        except WeftError as error:
            return str(error)
        return None

    def sync(self) -> None:
        """Wait until the device has done all its queued work."""
        if self.kind != "cpu":
            self.driver.synchronize(self.device_id)

    def release_memory(self) -> None:
        """Give the system the memory that Weft has freed on the device, and kept for reuse."""
        if self.kind != "cpu":
            self.driver.release_memory(self.device_id)

    def __str__(self) -> str:
        return f"{self.kind}:{self.device_id}"


HOST = Device("cpu")


def device(dev_type: str | int | Device = "cpu", dev_id: int = 0) -> Device:
    """Return the device that a name, a target or a DLPack device type stands for.

    Args:
        dev_type: A name such as "cpu" or "cuda:1", a target, a DLPack device type, or a `Device`.
        dev_id: The device's number, if `dev_type` does not give one.

    Raises:
        WeftError: If the kind of device is unknown.

    Examples:
        >>> runtime.device("cuda:1").device_id
        1
    """
    if isinstance(dev_type, Device):
        return dev_type
    if isinstance(dev_type, int):
        dev_type = {n: kind for kind, n in DLPACK_DEVICE_TYPES.items()}.get(dev_type, dev_type)
    name, _, number = str(getattr(dev_type, "kind", dev_type)).partition(" ")[0].partition(":")
    kind = _ALIASES.get(name, name)
    if kind not in DLPACK_DEVICE_TYPES or not (number or "0").isdecimal():
        known = ", ".join(DLPACK_DEVICE_TYPES)
        raise WeftError(f"there is no device {dev_type!r}; the kinds are {known}")
    return Device(kind, int(number or dev_id))


def cuda(dev_id: int = 0) -> Device:
    """Return an NVIDIA GPU. Its `exist` property tells whether this machine has it.

    Args:
        dev_id: The GPU's number.
    """
    return Device("cuda", dev_id)


def opencl(dev_id: int = 0) -> Device:
    """Return an OpenCL device. Its `exist` property tells whether this machine has it.

    Args:
        dev_id: The device's number.
    """
    return Device("opencl", dev_id)
