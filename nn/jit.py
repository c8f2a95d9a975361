"""Compile a model together with its weights and its state, to call its methods like functions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .. import codegen, runtime
from ..runtime.extras import import_extra
from ..runtime.values import is_array
from ..runtime.vm.boundary import bind_arguments
from ..runtime.vm.bytecode import Parameter
from . import spec
from .exporter import INITIALIZER, export
from .extern_modules import AttachExternModules
from .tree import ModelError
from .weights import values_of

_TRANSFORM = "transform_params"
_FORMATS: dict[str, Callable[[], Callable[[runtime.Tensor], Any]]] = {
    "torch": lambda: import_extra("torch", "torch").from_dlpack,
    "numpy": lambda: np.asarray,
    "weft": lambda: lambda tensor: tensor,
}


class CompiledModel:
    """What `Module.jit` returns: `model["forward"](x)` calls a method.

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
        if out_format not in _FORMATS:
            raise ModelError(f'`out_format` is "torch", "numpy" or "weft", not {out_format!r}')
        self._convert = _FORMATS[out_format]()
        self._methods = dict(zip(module_spec.method_names, module_spec.method_specs, strict=True))
        self._device = runtime.device(device)
        plain = [
            replace(each, param_mode="none" if each.param_mode == "none" else "plain")
            for each in module_spec.method_specs
        ]
        mod, parameters, externs = export(replace(module_spec, method_specs=plain), debug, True)
        self._weights = self._placed(values_of(parameters))
        target = "llvm" if self._device.kind == "cpu" else self._device.kind
        executable = codegen.compile(AttachExternModules(externs)(mod), target, pipeline=pipeline)
        self.vm = runtime.VirtualMachine(executable, self._device)
        if any(each.name == _TRANSFORM for each in executable.program.functions):
            self._weights = self.vm[_TRANSFORM](self._weights)
        self.effects = self.vm[INITIALIZER]() if INITIALIZER in mod else None

    def __getitem__(self, name: str) -> Callable[..., Any]:
        if name not in self._methods:
            raise ModelError(f"`{name}` is not in the spec, which has {', '.join(self._methods)}")
        return partial(self._call, name)

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        method = self._methods[name]
        parameters = [Parameter(each, "", "") for each in method.arg_names]
        given = map(
            self._argument, method.arg_specs, bind_arguments(name, parameters, args, kwargs)
        )
        has_effects = self.effects is not None and method.effect_mode != "none"
        state = [self.effects or ()] if method.effect_mode == "packed" else self.effects or ()
        result = self.vm[name](
            *given,
            *(() if method.effect_mode == "none" else state),
            *(() if method.param_mode == "none" else self._weights),
        )
        if has_effects:
            result, self.effects = result
        return self._result(result)

    def _argument(self, expected: spec.ArgSpec, value: Any) -> Any:
        if isinstance(expected, spec.Int):
            return [value]
        if isinstance(expected, spec.Tuple) and isinstance(value, (tuple, list)):
            fits = len(value) == len(expected.elements)
            return list(map(self._argument, expected.elements, value)) if fits else value
        return self._placed([value])[0] if is_array(value) else value

    def _placed(self, arrays: list[Any]) -> list[Any]:
        if self._device.kind == "cpu":
            return arrays
        return [runtime.tensor(each, self._device) for each in arrays]

    def _result(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self._result, value))
        return self._convert(value) if isinstance(value, runtime.Tensor) else value
