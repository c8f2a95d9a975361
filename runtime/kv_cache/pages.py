"""The memory of a paged KV cache: pages that sequences share until one of them writes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from ..devices import HOST, Device
from ..tensors import Tensor, empty
from .layout import PAGE_SIZE


def zeros(shape: Sequence[int], dtype: str, device: Device) -> Tensor:
    return empty(shape, dtype, device).copyfrom(np.broadcast_to(0, shape))


class PagePool:
    """`count` pages for keys and values of `sizes`: layers, heads, key and value features."""

    def __init__(self, count: int, sizes: Sequence[int], dtype: str, device: Device) -> None:
        layers, heads, key_features, value_features = sizes
        self.keys = zeros((layers, heads, count + 1, key_features, PAGE_SIZE), dtype, device)
        self.values = zeros((layers, heads, count + 1, PAGE_SIZE, value_features), dtype, device)
        self._users = [0] * (count + 1)
        self._free = list(range(count, 0, -1))

    @property
    def free_count(self) -> int:
        return len(self._free)

    def allocate(self) -> int:
        page = self._free.pop()
        self._users[page] = 1
        return page

    def share(self, pages: Iterable[int]) -> None:
        for page in pages:
            self._users[page] += 1

    def is_shared(self, page: int) -> bool:
        return self._users[page] > 1

    def release(self, pages: Sequence[int]) -> None:
        # In this order they are handed out again as they lie in memory.
        for page in reversed(pages):
            self._users[page] -= 1
            if not self._users[page]:
                self._free.append(page)

    def unshare(self, page: int) -> int:
        """A page with the contents of `page`, which one of its users may write."""
        if not self.is_shared(page):
            return page
        copy = self.allocate()
        with self.cells() as arrays:
            for array in arrays:
                array[copy] = array[page]
        self.release([page])
        return copy

    @contextmanager
    def cells(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The keys and the values as arrays of (page, slot, layer, head, feature), to change."""
        keys, values = np.asarray(self.keys), np.asarray(self.values)
        yield keys.transpose(2, 4, 0, 1, 3), values.transpose(2, 3, 0, 1, 4)
        if self.keys.device != HOST:
            self.keys.copyfrom(keys)
            self.values.copyfrom(values)
