"""One row of the tables of TVM's import paths."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class Path(NamedTuple):
    """References are "module" or "module:attribute", inside Weft."""

    sources: tuple[str, ...] = ()
    """Their names pass through unchanged; the first that has a name gives it."""
    names: Mapping[str, str] = {}
    """Single names, which come before all the sources."""
    is_alias: bool = False
    """Whether the path is its one source itself."""


def names_from(module: str, names: str) -> dict[str, str]:
    """Entries for `names`, in which "tvm_name=weft_name" renames."""
    pairs = (name.partition("=") for name in names.split())
    return {name: f"{module}:{own or name}" for name, _, own in pairs}
