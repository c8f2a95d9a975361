"""CPU code for lowered prim_funcs, through LLVM.

Start with `kernel.py`, which emits one kernel through `statements.py` and `expressions.py`.
`calling_convention.py` defines the calling convention, and `target_machine.py` runs LLVM.
"""

from typing import TYPE_CHECKING

from ...runtime.lazy_imports import lazy_imports

if TYPE_CHECKING:
    from ..failures import CodegenError
    from .library import (
        Check,
        Kernel,
        KernelLibrary,
        compile_kernels,
        kernel_assembly,
        kernel_ir,
    )
    from .object_cache import compile_ir

_EXPORTS = {
    "..failures": "CodegenError",
    ".library": "Check Kernel KernelLibrary compile_kernels kernel_assembly kernel_ir",
    ".object_cache": "compile_ir",
}
__getattr__, __dir__ = lazy_imports(__name__, _EXPORTS)

__all__ = [
    "Check",
    "CodegenError",
    "Kernel",
    "KernelLibrary",
    "compile_ir",
    "compile_kernels",
    "kernel_assembly",
    "kernel_ir",
]
