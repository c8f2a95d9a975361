"""Generate code: kernels through LLVM or for devices, and programs for the VM.

Start with `driver.py`, which is `weft.compile`, and then `building.py`. `llvm/` compiles kernels
for the CPU, `device/` writes OpenCL and CUDA, `vm/` compiles graph functions, and `external/`
offloads to vendors' libraries.
"""

from typing import TYPE_CHECKING

from ..runtime.lazy_imports import lazy_imports

if TYPE_CHECKING:
    from .driver import compile

__all__ = ["compile"]

_EXPORTS = {
    ".driver": "compile",
}
__getattr__, __dir__ = lazy_imports(__name__, _EXPORTS)
