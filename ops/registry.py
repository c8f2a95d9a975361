"""Find operators by name. A family's module is imported when one of its names is first used.

A namespace (`ops`, `ops.nn`) lists the modules of its families in `FAMILIES`. A namespace without
that table defines its operators itself. A listed name is either an `Operator` subclass or a plain
function that builds calls of other operators.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, TypeVar

from ..ir import Diagnostic, IRError
from ..ir.diagnostic import did_you_mean
from ..ir.relax import Operator, core_calls
from .deduction import made
from .signature import signature_of

_O = TypeVar("_O", bound=type[Operator])
OperatorFunction = Callable[..., Any]

NAMESPACES = ("nn", "image", "vision", "grad", "builtin", "inspect", "memory", "vm")
"""The prefixes of operator names, as in "nn.relu". Each is a module of this package."""

_registered: dict[str, type[Operator]] = {}


class UnknownOperator(IRError, AttributeError):
    """No operator has the given name."""


def register_operator(cls: _O) -> _O:
    """Register `cls` by its name, so that scripts can call `R.name` and saved modules can load."""
    if not (isinstance(cls, type) and issubclass(cls, Operator) and hasattr(cls, "name")):
        raise IRError(f"an operator is a subclass of Operator with a `name`, not {cls!r}")
    if cls.name in _listing(cls.name.rpartition(".")[0]):
        raise IRError(f"R.{cls.name} is one of Weft's own operators; choose another name")
    _registered[cls.name] = cls
    operator_function.cache_clear()
    return cls


def _defined_in(module: ModuleType) -> dict[str, type[Operator]]:
    return {
        each.name: each
        for each in vars(module).values()
        if isinstance(each, type) and issubclass(each, Operator) and "name" in vars(each)
    }


_CORE_CALLS = _defined_in(core_calls)


@cache
def _listing(prefix: str) -> dict[str, str]:
    """Each name of a namespace, with the module that defines it."""
    path = f"{__package__}.{prefix}".rstrip(".")
    if prefix and (prefix not in NAMESPACES or find_spec(path) is None):
        return {}
    namespace = import_module(path)
    if "FAMILIES" not in vars(namespace):
        return {name: path for name in _defined_in(namespace) if name.startswith(f"{prefix}.")}
    return {
        f"{prefix}.{name}".lstrip("."): f"{path}.{family}"
        for family, names in namespace.FAMILIES.items()
        for name in names.split()
    }


def operator_names() -> list[str]:
    """Every name that `operator_function` knows, in alphabetical order."""
    return sorted({*_registered, *(name for each in ("", *NAMESPACES) for name in _listing(each))})


def _family(name: str) -> ModuleType:
    path = _listing(name.rpartition(".")[0]).get(name)
    if path is None:
        help = did_you_mean(name, operator_names(), "R.")
        raise UnknownOperator(Diagnostic(f"there is no operator R.{name}", help=help))
    return import_module(path)


def is_operator_name(name: str) -> bool:
    """Whether `operator_function` knows `name`."""
    return name in _registered or name in _listing(name.rpartition(".")[0])


def find_operator(name: str) -> type[Operator]:
    """The class of the operator `R.name`."""
    found = _registered.get(name) or _CORE_CALLS.get(name) or _defined_in(_family(name)).get(name)
    if found is None:
        raise UnknownOperator(f"R.{name} is no operator: it stands for calls of other operators")
    return found


def _plain_function(name: str) -> OperatorFunction:
    family, short = _family(name), name.rpartition(".")[2]
    if short not in vars(family):
        problem = f"FAMILIES lists R.{name} under {family.__name__}, which does not define it"
        raise IRError(Diagnostic(problem, help=f'its class needs the line `name = "{name}"`'))
    return vars(family)[short]


@cache
def operator_function(name: str) -> OperatorFunction:
    """Return the function `R.name`, which takes operands and attributes and builds a call."""
    if name not in _registered and (name in _CORE_CALLS or name not in _defined_in(_family(name))):
        return _plain_function(name)
    cls: Any = find_operator(name)
    signature = signature_of(cls)
    # Only an override of `build` has parameters of its own.
    custom = hasattr(cls, "build") and "keywords" not in inspect.signature(cls.build).parameters

    def function(*args: Any, **keywords: Any) -> Any:
        return made(cls.build(*args, **keywords) if custom else signature.bind(args, keywords))

    function.__name__ = function.__qualname__ = name.rpartition(".")[2]
    function.__doc__ = inspect.getdoc(cls)
    parameters = inspect.signature(cls.build) if custom else signature.as_python()
    vars(function)["__signature__"] = parameters
    return function


def namespace_exports(prefix: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` that give a namespace's module its operator functions."""

    def load(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return operator_function(f"{prefix}.{name}")

    def names() -> list[str]:
        return sorted(name.rpartition(".")[2] for name in _listing(prefix))

    return load, names
