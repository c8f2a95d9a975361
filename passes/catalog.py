"""Find the built-in passes by name, for textual pipelines and for prerequisites given as strings.

The names are those that `weft.passes` and `weft.passes.loop` export. Both packages load an export
on first use, so looking up one pass does not import the others.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Any

from ..ir import Diagnostic
from ..ir.diagnostic import did_you_mean
from .context import PassError

Factory = Callable[..., Any]
"""A function, such as `FuseOps`, that takes a pass's options and returns the pass."""
Factories = Mapping[str, Factory]

_PACKAGES = {"": __package__, "tir.": f"{__package__}.loop"}


def _is_factory(name: str, value: Any) -> bool:
    return name[0].isupper() and inspect.isfunction(value)


def find_factory(name: str, others: Factories | None = None) -> Factory:
    """The function that makes the pass `name`; those of loop passes begin with "tir."."""
    others = others or {}
    if name in others:
        return others[name]
    prefix = "tir." if name.startswith("tir.") else ""
    package, short = import_module(str(_PACKAGES[prefix])), name.removeprefix(prefix)
    if short in package.__all__ and _is_factory(short, getattr(package, short)):
        return getattr(package, short)
    hint = did_you_mean(name, [*pass_factories(), *others]) or "`weft opt --list` shows them all"
    raise PassError(Diagnostic(f"there is no pass called `{name}`", help=hint))


@cache
def pass_factories() -> dict[str, Factory]:
    """Every built-in pass by name. This loads them all."""
    found = {}
    for prefix, path in _PACKAGES.items():
        package = import_module(str(path))
        for name in package.__all__:
            if name[0].isupper() and _is_factory(name, value := getattr(package, name)):
                found[prefix + name] = value
    return found


def takes_target(factory: Factory) -> bool:
    return "target" in inspect.signature(factory).parameters


def check_options(name: str, factory: Factory, options: Mapping[str, Any]) -> None:
    """Raise an error that lists the factory's parameters, unless `options` fit them."""
    signature = inspect.signature(factory)
    try:
        signature.bind(**options)
    except TypeError as error:
        known = ", ".join(signature.parameters) or "none"
        raise PassError(Diagnostic(f"{name}: {error}", help=f"its options: {known}")) from None
