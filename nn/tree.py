"""The tree of a model: modules hold parameters, effects and other modules under their names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from ..ir import DiagnosticError

_Part = TypeVar("_Part")


class ModelError(DiagnosticError):
    """A model, its spec or its weights cannot be used as they are."""


class Branch:
    """An inner node of a model. Its children are its attributes, and a container's items."""

    _passes: tuple[Callable[[], Any], ...] = ()
    """Factories of the passes that a model with this part needs, once it is exported."""

    def _children(self) -> Iterable[tuple[Any, Any]]:
        return vars(self).items()

    def _set_child(self, key: Any, child: Any) -> None:
        setattr(self, key, child)


def child_path(path: str, key: Any) -> str:
    return f"{path}.{key}" if path else str(key)


def named_parts(root: Branch, kind: type[_Part], prefix: str = "") -> Iterator[tuple[str, _Part]]:
    """Each instance of `kind` below `root` with its dotted path, in the order of assignment."""
    for key, child in root._children():
        if isinstance(child, kind):
            yield f"{prefix}{key}", child
        if isinstance(child, Branch):
            yield from named_parts(child, kind, f"{prefix}{key}.")


def distinct_parts(root: Branch, kind: type[_Part]) -> list[tuple[str, _Part]]:
    """`named_parts`, with a part that has several paths only under its first."""
    first: dict[int, tuple[str, _Part]] = {}
    for path, part in named_parts(root, kind):
        first.setdefault(id(part), (path, part))
    return list(first.values())
