"""Source code for OpenCL and CUDA kernels, and the host code that launches them.

Start with `kernel.py`, which emits one kernel. `dialects.py` holds the differences between the two
languages, and `launchers.py` writes the host code.
"""

from .launchers import with_embedded_kernels
from .programs import device_programs, kernel_sources

__all__ = ["device_programs", "kernel_sources", "with_embedded_kernels"]
