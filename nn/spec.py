"""Specs say which methods of a model are exported, and what their arguments are.

A raw spec is a dictionary: `{"forward": {"x": spec.Tensor(["n", 4], "float32"), "step": int}}`.
A method's entry "$" may hold its "param_mode" and "effect_mode".
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..ir import Diagnostic
from ..ir.diagnostic import did_you_mean
from ..runtime.tensors import as_tensor
from .tracing import user_span
from .tree import ModelError

_OPTIONS = "$"
_MODES = ("plain", "packed", "none")


class Int:
    """An integer, which the method gets as a symbolic size. It is passed as a shape of one size."""

    def __repr__(self) -> str:
        return "int"


class Tensor:
    """A tensor.

    Args:
        shape: Its sizes. A string names a symbolic size, which the method's arguments share.
        dtype: Its dtype.
    """

    def __init__(self, shape: Sequence[Any], dtype: str) -> None:
        self.shape = list(shape)
        self.dtype = dtype

    def __repr__(self) -> str:
        return f"Tensor([{', '.join(map(str, self.shape))}], '{self.dtype}')"


@dataclass(repr=False)
class Object:
    """An object, such as a KV cache.

    Args:
        object_type: A subclass of `nn.Object`. The method gets an instance of it.
    """

    object_type: type

    def __repr__(self) -> str:
        return "object"


@dataclass(repr=False)
class Tuple:
    """The argument `name`, which is a tuple or a list, as `elements` is, of further specs."""

    name: str
    elements: Sequence[Any]

    def __repr__(self) -> str:
        return repr(self.elements)


ArgSpec = Int | Tensor | Object | Tuple


def _refuse(message: str, hint: str = "") -> ModelError:
    return ModelError(Diagnostic(message, user_span(), help=hint))


def _argument(raw: Any, name: str) -> ArgSpec:
    if raw is int or raw is Int or (isinstance(raw, str) and raw == "int"):
        return Int()
    if isinstance(raw, Tuple):
        raw = raw.elements
    if isinstance(raw, (tuple, list)):
        elements = [_argument(each, f"{name}_{index}") for index, each in enumerate(raw)]
        return Tuple(name, tuple(elements) if isinstance(raw, tuple) else elements)
    if not isinstance(raw, (Int, Tensor, Object)):
        hint = "use spec.Tensor(shape, dtype), spec.Object(type), int, or a tuple of those"
        raise _refuse(f"the spec of `{name}` is {raw!r}, which describes no argument", hint)
    return raw


def _example(value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return type(value)(map(_example, value))
    if isinstance(value, int):
        return int
    tensor = as_tensor(value)
    return Tensor(tensor.shape, tensor.dtype)


@dataclass(repr=False)
class MethodSpec:
    """One exported method.

    Attributes:
        method: The bound method.
        arg_names: The names of the arguments that the function takes, in order.
        arg_specs: The spec of each.
        param_mode: How the function takes the model's parameters: one by one ("plain"),
            as one tuple ("packed"), or not at all ("none").
        effect_mode: The same, for the state of the model's effects.
    """

    method: Callable[..., Any]
    arg_names: list[str]
    arg_specs: list[ArgSpec]
    param_mode: str = "plain"
    effect_mode: str = "plain"

    def __post_init__(self) -> None:
        for option in ("param_mode", "effect_mode"):
            if (mode := getattr(self, option)) not in _MODES:
                raise _refuse(f'"{option}" is "plain", "packed" or "none", not {mode!r}')

    def __repr__(self) -> str:
        pairs = zip(self.arg_names, self.arg_specs, strict=True)
        return f"({', '.join(f'{name}: {spec!r}' for name, spec in pairs)})"

    @staticmethod
    def from_raw(spec: MethodSpec | Mapping[str, Any], method: Callable[..., Any]) -> MethodSpec:
        """The spec of `method` from `spec`, a dictionary with an entry for each argument.

        An argument that has a default may be left out.

        Raises:
            ModelError: If an argument lacks an entry, or an entry is not a spec.
        """
        if isinstance(spec, MethodSpec):
            return spec
        title = f"`{getattr(method, '__name__', 'the method')}`"
        if not isinstance(spec, Mapping):
            raise _refuse(f"the spec of {title} is a dictionary of its arguments, not {spec!r}")
        options = spec.get(_OPTIONS, {})
        for option in options.keys() - {"param_mode", "effect_mode"}:
            raise _refuse(f'"$" holds "param_mode" and "effect_mode", not {option!r}')
        parameters = inspect.signature(method).parameters
        for name, parameter in parameters.items():
            is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if name not in spec and parameter.default is parameter.empty and not is_variadic:
                given = ", ".join(f"`{key}`" for key in spec if key != _OPTIONS) or "none"
                raise _refuse(f"the spec of {title} lacks its argument `{name}`; it has {given}")
        names = [name for name in parameters if name in spec]
        return MethodSpec(method, names, [_argument(spec[name], name) for name in names], **options)

    @staticmethod
    def from_torch(args: Sequence[Any], method: Callable[..., Any]) -> MethodSpec:
        """The spec of `method` for calls like the one with `args`: tensors, arrays and integers."""
        names = list(inspect.signature(method).parameters)
        if len(args) > len(names):
            raise _refuse(f"the method takes {len(names)} argument(s), but is given {len(args)}")
        return MethodSpec.from_raw(dict(zip(names, map(_example, args), strict=False)), method)


@dataclass(repr=False)
class ModuleSpec:
    """The exported methods of `module`: their names, and the spec of each."""

    module: Any
    method_names: list[str]
    method_specs: list[MethodSpec]

    def __repr__(self) -> str:
        pairs = zip(self.method_names, self.method_specs, strict=True)
        return "\n".join(["ModuleSpec:", *(f"  {name}{spec!r}" for name, spec in pairs)])

    @staticmethod
    def from_raw(spec: ModuleSpec | Mapping[str, Any], module: Any) -> ModuleSpec:
        """The spec of `module` from `spec`, a dictionary with an entry for each method.

        Raises:
            ModelError: If the module lacks a method, or a method's entry is faulty.
        """
        if isinstance(spec, ModuleSpec):
            return spec
        if not isinstance(spec, Mapping):
            hint = 'for example, {"forward": {"x": spec.Tensor((1, 4), "float32")}}'
            raise _refuse(f"a spec is a dictionary of methods, not {spec!r}", hint)
        for name in spec:
            if not callable(getattr(module, name, None)):
                message = f"the spec names the method `{name}`, which {type(module).__name__} lacks"
                raise _refuse(message, did_you_mean(name, dir(module)))
        methods = [MethodSpec.from_raw(raw, getattr(module, name)) for name, raw in spec.items()]
        return ModuleSpec(module, list(spec), methods)
