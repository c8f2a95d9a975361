"""The members of TVM's `BasePyModule` that Weft's own spells differently."""

from __future__ import annotations

from typing import Any

from ..frontends.python_module import BasePyModule, RelaxToPyFuncConverter, from_torch, to_torch
from .members import extends, is_current

__all__ = ["BasePyModule", "RelaxToPyFuncConverter"]


@extends(BasePyModule)
class _PythonModule:
    _convert_pytorch_to_tvm = staticmethod(from_torch)
    _convert_tvm_to_pytorch = staticmethod(to_torch)

    def list_functions(self: Any) -> dict[str, list[str]]:
        kinds = self.list_functions()
        return {"tirx": kinds.pop("tir"), **kinds} if is_current() else kinds
