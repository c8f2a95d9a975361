"""Choose Python names for variables: as close to their hints as possible, and never shadowing."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ..ir import Node

_KEYWORDS = frozenset(keyword.kwlist)


def identifier(hint: str) -> str:
    """Turn `hint` into a valid identifier that Python does not mangle, even inside a class."""
    name = hint
    if not (name.isidentifier() and (name.isascii() or unicodedata.is_normalized("NFKC", name))):
        name = re.sub(r"[^A-Za-z0-9_]", "_", name)
        name = name if name.isidentifier() else "v" + name
    if name.startswith("__"):
        name = "_" + name.lstrip("_")
    return name + "_" if name in _KEYWORDS else name


class Names:
    """The names in scope. A name becomes free again when the scope that defined it ends."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._by_variable: dict[int, str] = {}
        self._taken = set(reserved)
        self._ever_taken = set(self._taken)
        self._last_suffix: dict[str, int] = {}
        # An undo log of the definitions in the open scopes.
        self._undo: list[tuple[int, str | None, str, str]] = []

    def get(self, variable: Node) -> str | None:
        """What `variable` is called here, or None if it has not been introduced."""
        return self._by_variable.get(id(variable))

    def _take(self, base: str, avoided: set[str]) -> str:
        name = base
        while name in avoided:
            suffix = self._last_suffix[base] = self._last_suffix.get(base, 0) + 1
            name = f"{base}{suffix}" if base == "_" else f"{base}_{suffix}"
        self._taken.add(name)
        self._ever_taken.add(name)
        return name

    def fresh(self, hint: str) -> str:
        """Reserve a name that has never been used."""
        return self._take(identifier(hint), self._ever_taken)

    def define(self, variable: Node, hint: str) -> str:
        """Name `variable` until the current scope ends."""
        base, key = identifier(hint), id(variable)
        name = self._take(base, self._taken)
        self._undo.append((key, self._by_variable.get(key), name, base))
        self._by_variable[key] = name
        return name

    def define_outermost(self, variable: Node, hint: str) -> str:
        """Name `variable` for a declaration that will be inserted above the lines so far."""
        name = self._by_variable[id(variable)] = self.fresh(hint)
        return name

    def alias(self, variable: Node, text: str) -> None:
        """Spell `variable` as an expression, such as `A.data`, until the current scope ends."""
        key = id(variable)
        # An alias takes no name, so it must free none.
        self._undo.append((key, self._by_variable.get(key), "", ""))
        self._by_variable[key] = text

    def forget(self, variable: Node) -> None:
        """Remove an outermost definition. Its name is not reused."""
        self._by_variable.pop(id(variable), None)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Open a scope, whose definitions are undone when it ends."""
        start = len(self._undo)
        yield
        while len(self._undo) > start:
            key, outer, name, base = self._undo.pop()
            self._taken.discard(name)
            if name != base and self._last_suffix.get(base):
                self._last_suffix[base] -= 1
            if outer is None:
                self._by_variable.pop(key, None)
            else:
                self._by_variable[key] = outer
