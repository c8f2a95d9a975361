"""Importers: models of other frameworks as readable modules."""

from typing import TYPE_CHECKING

from ..runtime.lazy_exports import lazy_exports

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

__getattr__, __dir__ = lazy_exports(__name__)
