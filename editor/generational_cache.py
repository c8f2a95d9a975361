"""A cache that drops unused entries, so that its size is bounded over any number of edits."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

_T = TypeVar("_T")


class Generations(Generic[_T]):
    """Keeps only what was used in this generation or in the last."""

    def __init__(self) -> None:
        self._old: dict[Hashable, _T] = {}
        self._new: dict[Hashable, _T] = {}

    def advance(self) -> None:
        self._old, self._new = self._new, {}

    def get(self, key: Hashable) -> _T | None:
        found = self._old.pop(key, None)
        return self._new.get(key) if found is None else self._new.setdefault(key, found)

    def put(self, key: Hashable, value: _T) -> _T:
        self._new[key] = value
        return value

    def recall(self, key: Hashable, compute: Callable[[], _T]) -> _T:
        found = self.get(key)
        return self.put(key, compute()) if found is None else found
