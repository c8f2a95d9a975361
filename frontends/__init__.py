"""Importers, which turn the models of other frameworks into Weft modules.

Each importer has a folder: `onnx/`, `pytorch/` and `relay/`. Start at its `__init__.py`.
`torch_backend.py` and `onnx_backend.py` plug Weft into PyTorch's and ONNX's own interfaces, and
`python_module.py` runs modules that mix Weft functions with PyTorch code. The importers share
`composite_ops.py`, `fourier.py` and `match_decomposed.py`.
"""

from typing import TYPE_CHECKING

from ..runtime.lazy_imports import lazy_imports

if TYPE_CHECKING:
    from . import onnx_backend
    from .onnx import ONNXError, from_onnx
    from .python_module import BasePyModule, RelaxToPyFuncConverter
    from .pytorch import from_exported_program
    from .relay import RelayError, from_relay

__all__ = [
    "BasePyModule",
    "ONNXError",
    "RelaxToPyFuncConverter",
    "RelayError",
    "from_exported_program",
    "from_onnx",
    "from_relay",
    "onnx_backend",
]

_EXPORTS = {
    ".": "onnx_backend",
    ".onnx": "ONNXError from_onnx",
    ".python_module": "BasePyModule RelaxToPyFuncConverter",
    ".pytorch": "from_exported_program",
    ".relay": "RelayError from_relay",
}
__getattr__, __dir__ = lazy_imports(__name__, _EXPORTS)
