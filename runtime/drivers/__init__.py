"""Accelerators: one module for each kind, and the calls through which launchers reach them.

Start with `opencl.py` or `cuda.py`. `services.py` has the functions that compiled code calls.
"""

from typing import NamedTuple

ALLOCATE = "weft.device.allocate"
RELEASE = "weft.device.release"
LAUNCH = "weft.device.launch"
LAUNCH_WITH_SHARED = "weft.device.launch_with_shared_memory"
"""Like `LAUNCH`, after the number of bytes of dynamic shared memory."""
LAUNCH_EXTERNAL = "weft.device.launch_external"
"""Launches a kernel that Weft did not generate, whose pointers are plain ones."""
KERNEL_NAME = "weft_kernel"
"""What a kernel is called in a source of its own."""


class DeviceProgram(NamedTuple):
    """Many kernels in one source, because a driver takes long to start each compilation."""

    kind: str
    source: str
    names: dict[str, str]
    """Each kernel's name here, by the digest of the source that its launcher holds."""
    optimize: bool = True
