"""`ExternalModule`: one offloaded function as a back end compiled it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from ..errors import WeftError

MODULES_ATTRIBUTE = "external_mods"

Loader = Callable[["ExternalModule"], Callable[..., None]]
"""Makes a module ready to run: the result takes the inputs, and then the outputs to write."""

_BUILT_IN = ("cudnn", "cutlass", "dnnl", "library", "tensorrt")
"""The files of this folder that are runtimes. Artifacts store these names, so they must stay."""
_registered: dict[str, Loader] = {}


class ExternalError(WeftError):
    """A back end cannot compile, load or run a function."""


class ExternalModule(NamedTuple):
    """One offloaded function. Only the runtime of that name knows what the rest means."""

    symbol: str
    runtime: str
    source: str
    arrays: tuple[np.ndarray, ...] = ()

    def instantiate(self) -> Callable[..., None]:
        """Load this module. The result takes the inputs, and then the outputs to write."""
        if self.runtime in _registered:
            return _registered[self.runtime](self)
        if self.runtime in _BUILT_IN:
            return import_module(f".{self.runtime}", __package__).load(self)
        raise ExternalError(
            f"`{self.symbol}` needs the external runtime `{self.runtime}`; "
            "import the file that defines that back end"
        )

    def as_attribute(self) -> dict[str, Any]:
        """This module's entry, under its symbol, in an IR module's "external_mods"."""
        return {"runtime": self.runtime, "source": self.source, "arrays": self.arrays}


def register_runtime(name: str, load: Loader, override: bool = False) -> None:
    """Let `load` run the external modules whose `runtime` is `name`."""
    if (name in _registered or name in _BUILT_IN) and not override:
        raise ExternalError(f"the external runtime `{name}` exists already; pass override=True")
    _registered[name] = load


def modules_in(attrs: Mapping[str, Any]) -> tuple[ExternalModule, ...]:
    """The external modules among an IR module's attributes."""
    entries = attrs.get(MODULES_ATTRIBUTE, {})
    if not isinstance(entries, Mapping):
        raise ExternalError(f'"{MODULES_ATTRIBUTE}" maps each symbol to its external module')
    return tuple(_module(symbol, entry) for symbol, entry in entries.items())


def _module(symbol: str, entry: Any) -> ExternalModule:
    match entry:
        case {"runtime": str(runtime), "source": str(source), "arrays": [*arrays]}:
            return ExternalModule(symbol, runtime, source, tuple(map(np.asarray, arrays)))
        case _:
            raise ExternalError(
                f"the external module `{symbol}` needs a runtime, source and arrays"
            )
