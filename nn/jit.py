"""Compile a model together with its weights and its state, to call its methods like functions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import codegen, runtime
from ..ir import relax
from ..runtime.extras import import_extra
from ..runtime.values import is_array
from ..runtime.vm.bytecode import Parameter
from ..runtime.vm.call_arguments import bind_arguments
from . import spec
from .exporter import INITIALIZER, export
from .extern_modules import AttachExternModules
from .tree import ModelError
from .weights import values_of

_TRANSFORM = "transform_params"


class _Signature(NamedTuple):
    """How to call one method. It does not hold the model, whose own weights can then be freed."""

    parameters: list[Parameter]
    specs: list[spec.ArgSpec]
    takes_effects: bool
    takes_weights: bool
    result: relax.StructInfo


def _unpacked(method: spec.MethodSpec) -> spec.MethodSpec:
    modes = {name: getattr(method, name) for name in ("param_mode", "effect_mode")}
    return replace(method, **{name: "plain" for name, mode in modes.items() if mode == "packed"})


def _converter(out_format: str) -> Callable[[runtime.Tensor], Any]:
    match out_format:
        case "torch":
            torch = import_extra("torch", "torch")
            return lambda tensor: torch.from_dlpack(runtime.Tensor(np.asarray(tensor)))
        case "numpy":
            return np.asarray
        case "weft":
            return lambda tensor: tensor
    raise ModelError(f'`out_format` is "torch", "numpy" or "weft", not {out_format!r}')


class CompiledModel:
    """What `Module.jit` returns: `model["forward"](x)` calls a method.

    Args:
        module_spec: The model, and the methods to compile.
        device: Where it runs.
        pipeline: The pass to compile with, or its name.
        out_format: Whether results are "torch" tensors, "numpy" arrays or "weft" tensors.
        debug: Whether `op.print_` and `op.debug_func` are allowed.

    Attributes:
        vm: The virtual machine that runs it.
        effects: The state of the model's effects, which each call takes and replaces.
    """

    def __init__(
        self,
        module_spec: spec.ModuleSpec,
        device: str | runtime.Device,
        pipeline: Any,
        out_format: str,
        debug: bool,
    ) -> None:
        self._convert, self._device = _converter(out_format), runtime.device(device)
        methods = list(map(_unpacked, module_spec.method_specs))
        mod, parameters, externs = export(replace(module_spec, method_specs=methods), debug, True)
        self._weights = list(map(self._placed, values_of(parameters)))
        target = "llvm" if self._device.kind == "cpu" else self._device.kind
        executable = codegen.compile(AttachExternModules(externs)(mod), target, pipeline=pipeline)
        self.vm = runtime.VirtualMachine(executable, self._device)
        if any(each.name == _TRANSFORM for each in executable.program.functions):
            self._weights = self.vm[_TRANSFORM](self._weights)
        self.effects = self.vm[INITIALIZER]() if INITIALIZER in mod else ()
        self._signatures = {
            name: _Signature(
                [Parameter(each, "") for each in method.arg_names],
                method.arg_specs,
                INITIALIZER in mod and method.effect_mode != "none",
                method.param_mode != "none",
                mod[name].ret_struct_info,
            )
            for name, method in zip(module_spec.method_names, methods, strict=True)
        }

    def __getitem__(self, name: str) -> Callable[..., Any]:
        if name not in self._signatures:
            raise ModelError(
                f"`{name}` is not in the spec, which has {', '.join(self._signatures)}"
            )
        return partial(self._call, name)

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        method = self._signatures[name]
        given = bind_arguments(name, method.parameters, args, kwargs)
        returned = self.vm[name](
            *map(self._argument, method.specs, given),
            *(self.effects if method.takes_effects else ()),
            *(self._weights if method.takes_weights else ()),
        )
        result = self._result(method.result, returned)
        if method.takes_effects:
            result, self.effects = result[0], returned[1]
        return result

    def _argument(self, expected: spec.ArgSpec, value: Any) -> Any:
        if isinstance(expected, spec.Int):
            return [value]
        if isinstance(expected, spec.Tuple) and isinstance(value, (tuple, list)):
            fits = len(value) == len(expected.elements)
            return list(map(self._argument, expected.elements, value)) if fits else value
        return self._placed(value) if is_array(value) else value

    def _placed(self, array: Any) -> Any:
        is_there = self._device.kind == "cpu" or getattr(array, "device", None) == self._device
        return array if is_there else runtime.tensor(array, self._device)

    def _result(self, info: relax.StructInfo, value: Any) -> Any:
        if isinstance(info, relax.TupleStructInfo):
            return tuple(map(self._result, info.fields, value))
        return self._convert(value) if isinstance(info, relax.TensorStructInfo) else value
