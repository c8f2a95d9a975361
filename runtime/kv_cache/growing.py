"""The cache of `nn.KVCache`: entries along the first axis of one tensor, which grows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import ExecutionError
from ..tensors import Tensor, as_tensor, empty


class GrowingCache:
    """Holds the first `length` entries of `initial` (all if negative), with room for `shape[0]`."""

    def __init__(self, initial: Any, shape: Sequence[int], length: int) -> None:
        initial = as_tensor(initial)
        self._storage = empty(shape, initial.dtype, initial.device)
        self._length = 0
        self._oldest = 0
        """In a full window, how far past the sinks the next entry to be replaced lies."""
        self.append(initial)
        if length > self._length:
            raise ExecutionError(f"the cache is to start with {length} of {self._length} entries")
        self._length = self._length if length < 0 else length

    def _checked(self, entries: Any) -> Tensor:
        entries, own = as_tensor(entries), self._storage
        if not entries.ndim or (entries.shape[1:], entries.dtype) != (own.shape[1:], own.dtype):
            raise ExecutionError(
                f"the cache holds {own.dtype} entries of shape {own.shape[1:]}, "
                f"but is given {entries.dtype} of shape {entries.shape}"
            )
        return entries

    def append(self, entries: Any) -> GrowingCache:
        """Add `entries`. The room doubles when it runs out, so most calls copy nothing else."""
        entries, old = self._checked(entries), self._storage
        length = self._length + entries.shape[0]
        if length > old.shape[0]:
            shape = max(length, 2 * old.shape[0]), *old.shape[1:]
            self._storage = empty(shape, old.dtype, old.device)
            self.view().copyfrom(_rows(old, 0, self._length))
        _rows(self._storage, self._length, length).copyfrom(entries)
        self._length = length
        return self

    def update(self, entries: Any) -> GrowingCache:
        """Replace all entries with as many new ones."""
        self.view().copyfrom(self._checked(entries))
        return self

    def override_window(self, entries: Any, window: int, sinks: int = 0) -> GrowingCache:
        """Append up to `window` entries; then replace the oldest, but never the first `sinks`."""
        entries = self._checked(entries)
        count, ring = entries.shape[0], window - sinks
        if count > ring or sinks < 0:
            raise ExecutionError(
                f"{count} entries do not fit a window of {window} with {sinks} sinks"
            )
        done = min(count, max(window - self._length, 0))
        self.append(_rows(entries, 0, done))
        while done < count:
            start = sinks + self._oldest % ring
            run = min(count - done, window - start)
            _rows(self._storage, start, start + run).copyfrom(_rows(entries, done, done + run))
            done, self._oldest = done + run, (self._oldest + run) % ring
        return self

    def view(self, shape: Sequence[int] | None = None) -> Tensor:
        """The last `shape[0]` entries, or all, over the cache's own memory."""
        count = self._length if shape is None else shape[0]
        self._require_held(count, "view")
        return _rows(self._storage, self._length - count, self._length)

    def pop(self, count: int) -> None:
        """Forget the last `count` entries."""
        self._require_held(count, "pop")
        self._length -= count

    def clear(self) -> None:
        self._length = self._oldest = 0

    def _require_held(self, count: int, verb: str) -> None:
        if not 0 <= count <= self._length:
            raise ExecutionError(
                f"cannot {verb} {count} entries of a cache that has {self._length}"
            )


def _rows(tensor: Tensor, start: int, stop: int) -> Tensor:
    unit = tensor.shape[1:]
    offset = start * tensor.nbytes // tensor.shape[0] if math.prod(tensor.shape) else 0
    return tensor.view((stop - start, *unit), byte_offset=offset)


def _cache(value: Any) -> GrowingCache:
    if not isinstance(value, GrowingCache):
        raise ExecutionError(f"expected the state of an nn.KVCache, not a {type(value).__name__}")
    return value


def _method(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda cache, *args: method(_cache(cache), *args)


def _for_each(method: Callable[..., None]) -> Callable[..., None]:
    def apply(caches: Sequence[Any], *args: Any) -> None:
        for cache in caches:
            method(_cache(cache), *args)

    return apply


FUNCTIONS: dict[str, Callable[..., Any]] = {
    f"vm.builtin.attention_kv_cache_{name}": function
    for name, function in {
        "append": _method(GrowingCache.append),
        "array_clear": _for_each(GrowingCache.clear),
        "array_popn": _for_each(GrowingCache.pop),
        "create": GrowingCache,
        "update": _method(GrowingCache.update),
        "view": _method(GrowingCache.view),
        "window_override": _method(GrowingCache.override_window),
        "window_override_with_sinks": _method(GrowingCache.override_window),
    }.items()
}
