"""The members of TVM's `BasePyModule` and its kin that Weft's own spell differently."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import passes
from ..analysis.struct_info import find_conflict
from ..frontends.python_module import (
    BasePyModule,
    ModuleWithPython,
    RelaxToPyFuncConverter,
    constant_shape,
    from_torch,
    to_torch,
)
from ..interpreter import interpret
from ..ir import IRModule, relax, tir
from ..runtime.values import is_array
from .members import extends, is_current

__all__ = ["BasePyModule", "RelaxToPyFuncConverter"]


@extends(BasePyModule)
class _PythonModule:
    _convert_pytorch_to_tvm = _convert_single_pytorch_to_tvm = staticmethod(from_torch)
    _convert_tvm_to_pytorch = _convert_single_tvm_to_pytorch = staticmethod(to_torch)

    def list_functions(self: Any) -> dict[str, list[str]]:
        kinds = {kind: sorted(names) for kind, names in self.list_functions().items()}
        return {"tirx": kinds.pop("tir"), **kinds} if is_current() else kinds

    def _infer_concrete_shape_from_args(self, shape: Any, in_args: Sequence[Any]) -> list[int]:
        hints = [each.shape for each in in_args or () if is_array(each)]
        return constant_shape([tir.convert(size) for size in shape], hints)


@extends(ModuleWithPython)
class _Factory:
    pyfunc_methods = property(lambda factory: list(factory.pyfuncs))
    original_class = property(lambda factory: factory._class)


def _for_any_sizes(mod: IRModule, name: str, checked: Callable[..., Any]) -> Callable[..., Any]:
    """`checked`, which also takes tensors that its parameters' annotations rule out."""

    def call(*args: Any) -> Any:
        given = {
            param: relax.TensorStructInfo(value.shape, str(value.dtype))
            for param, value in zip(mod[name].params, from_torch(args), strict=False)
            if is_array(value) and isinstance(param.struct_info, relax.TensorStructInfo)
        }
        if not any(find_conflict(param.struct_info, info) for param, info in given.items()):
            return checked(*args)
        fitted = passes.UpdateParamStructInfo(given.get)(mod)
        return to_torch(interpret(fitted)[name](*from_torch(args)))

    call.__name__ = name
    return call


@extends(RelaxToPyFuncConverter)
class _Converter:
    def convert(self: Any, relax_function_names: str | Sequence[str]) -> ModuleWithPython:
        """As in TVM, a converted function follows its arguments' shapes and dtypes."""
        converted = self.convert(names := relax_function_names)
        for name in [names] if isinstance(names, str) else names:
            converted.pyfuncs[name] = _for_any_sizes(self.ir_module, name, converted.pyfuncs[name])
        return converted
