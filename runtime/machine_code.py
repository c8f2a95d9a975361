"""The object code of an executable, and the check that this processor can run it."""

from __future__ import annotations

from typing import NamedTuple

from .cpu import host_cpu, missing_features
from .drivers import DeviceProgram
from .errors import ArtifactError


class MachineCode(NamedTuple):
    """Relocatable objects, and the processor that they need."""

    triple: str
    features: tuple[str, ...]
    kernels: tuple[bytes, ...]
    support: bytes
    """The kernels' thread pool and allocator."""
    program: tuple[bytes, ...] = ()
    """In compiled mode, the program's functions and the routines that they call."""
    python_bridge: tuple[bytes, ...] = ()
    """In compiled mode, what turns Python's objects into the program's values and back."""
    device_programs: tuple[DeviceProgram, ...] = ()


def check_machine(code: MachineCode) -> None:
    """Refuse code that this machine's processor cannot run."""
    host = host_cpu()
    if code.triple.partition("-")[0].replace("arm64", "aarch64") != host.architecture:
        raise ArtifactError(f"this was built for {code.triple}, but the machine is {host.triple}")
    if missing := missing_features(code.features):
        raise ArtifactError(
            f"this was built for a processor with {', '.join(missing)}, which this machine lacks; "
            'compile it here, or for an older processor, as with target="llvm -mcpu=x86-64-v2"'
        )
