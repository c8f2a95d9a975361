"""Run compiled programs. This package imports nothing else of Weft.

Start with `executable.py`, which is what the compiler returns, and `tensors.py`. `vm/` runs
programs, `native/` loads machine code, `artifacts/` saves and loads executables, and `drivers/` has
the accelerators.
"""

import os
import time
from typing import TYPE_CHECKING

from .errors import ArtifactError, AssertionFailure, ExecutionError, MismatchError, WeftError
from .lazy_imports import lazy_imports

if TYPE_CHECKING:
    from . import remote
    from .artifacts.reading import is_artifact, load_module
    from .devices import Device, cuda, device, opencl
    from .executable import Executable
    from .native import num_threads, set_num_threads
    from .random import set_seed
    from .registry import get_global_func, list_global_func_names, register_func, remove_global_func
    from .remarks import Remark
    from .tensors import Tensor, empty, from_dlpack, tensor
    from .values import ShapeTuple
    from .vm.closures import Closure
    from .vm.interpreter import VMInstrumentReturnKind
    from .vm.machine import VirtualMachine

__all__ = [
    "ArtifactError",
    "AssertionFailure",
    "Closure",
    "Device",
    "Executable",
    "ExecutionError",
    "MismatchError",
    "Remark",
    "ShapeTuple",
    "Tensor",
    "VMInstrumentReturnKind",
    "VirtualMachine",
    "WeftError",
    "cuda",
    "device",
    "empty",
    "from_dlpack",
    "get_global_func",
    "is_artifact",
    "list_global_func_names",
    "load_module",
    "num_threads",
    "opencl",
    "register_func",
    "remote",
    "remove_global_func",
    "set_num_threads",
    "set_seed",
    "tensor",
]

IMPORT_TIME_NS = time.time_ns()
"""When this process began to load Weft."""
IMPORTED_FILE = os.stat(__file__) if os.path.isfile(__file__) else None
"""The status of the file that it began to load, or None for a package inside an archive."""

_EXPORTS = {
    ".": "remote",
    ".artifacts.reading": "is_artifact load_module",
    ".devices": "Device cuda device opencl",
    ".executable": "Executable",
    ".native": "num_threads set_num_threads",
    ".random": "set_seed",
    ".registry": "get_global_func list_global_func_names register_func remove_global_func",
    ".remarks": "Remark",
    ".tensors": "Tensor empty from_dlpack tensor",
    ".values": "ShapeTuple",
    ".vm.closures": "Closure",
    ".vm.interpreter": "VMInstrumentReturnKind",
    ".vm.machine": "VirtualMachine",
}
__getattr__, __dir__ = lazy_imports(__name__, _EXPORTS)
