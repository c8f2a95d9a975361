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


def merged(*tables: Mapping[str, Path]) -> dict[str, Path]:
    """One table. Where several have a path, its names are those of all, and the later ones win."""
    rows: dict[str, Path] = {}
    for table in tables:
        for path, row in table.items():
            if (known := rows.get(path)) is not None:
                row = Path(row.sources + known.sources, {**known.names, **row.names})
            rows[path] = row
    return rows


def with_submodules(rows: Mapping[str, Path], submodules: Mapping[str, str]) -> dict[str, Path]:
    """`rows`, and for each package the submodules in which TVM defines that package's names."""
    return {
        f"{package}.{name}": rows[package]
        for package, names in submodules.items()
        for name in names.split()
    } | dict(rows)
