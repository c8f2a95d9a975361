"""The names that a script can see."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..ir import Diagnostic, Note
from .ast_queries import Statement, heading_of
from .session import RUN_IT

MISSING: Any = object()


class Unusable(NamedTuple):
    """A placeholder for a name that has no value here.

    Using it raises `reason`, or fails silently if the error that caused it is already reported.
    """

    reason: Diagnostic | None = None
    needs_python: bool = False
    """Whether running the file would give it a value."""


FAILED = Unusable()


def not_run(name: str, what: str, statement: Statement) -> Unusable:
    """Make the placeholder for a name that needs `statement`, described as `what`, to run."""
    note = Note(f"it would need {what}", heading_of(statement.node, statement.source))
    message = f"`{name}` is not available, because a text is read and never run"
    return Unusable(Diagnostic(message, help=RUN_IT, notes=(note,)), needs_python=True)


class Scope:
    """The names bound in one body, inside those of `parent`."""

    __slots__ = ("names", "parent")

    def __init__(self, parent: Scope | None, names: Mapping[str, Any] | None = None) -> None:
        self.parent = parent
        self.names: Any = {} if names is None else names

    def lookup(self, name: str) -> Any:
        """The value of `name`, or `MISSING`."""
        scope = self
        while scope is not None:
            if name in scope.names:
                return scope.names[name]
            scope = scope.parent
        return MISSING

    def chain(self, stop: Scope | None = None) -> Iterator[Scope]:
        """This scope and those around it, up to but not including `stop`."""
        scope = self
        while scope is not None and scope is not stop:
            yield scope
            scope = scope.parent

    def visible_names(self) -> set[str]:
        return {name for scope in self.chain() for name in scope.names}
