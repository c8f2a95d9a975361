"""The keys from which programs compute random numbers.

A program calls the function `RANDOM_KEY` once for each random tensor, and its kernels hash the key
with each element's position. So kernels stay pure, and give the same values on any number of
threads. `export/interface.c` gives the same keys in a library for C.
"""

from __future__ import annotations

import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

RANDOM_KEY = "vm.builtin.random_key"
_SEED_SPACING = 0x9E3779B97F4A7C15
"""The distance between the first keys of neighbouring seeds."""

_seeded_keys: Iterator[int] | None = None


def set_seed(seed: int | None) -> None:
    """Make the random operators of all programs in this process repeatable.

    Their values still differ from call to call. After the same seed, the same calls give the same
    values again, in both modes of the VM and in the interpreter.

    Args:
        seed: Any integer, or None to return to keys from the operating system.
    """
    global _seeded_keys
    _seeded_keys = None if seed is None else count(operator.index(seed) * _SEED_SPACING)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """`set_seed` for the length of a block, after which the earlier sequence goes on."""
    global _seeded_keys
    earlier = _seeded_keys
    set_seed(seed)
    try:
        yield
    finally:
        _seeded_keys = earlier


class RandomKeys:
    """The function `RANDOM_KEY` of one VM or interpreter."""

    def __init__(self) -> None:
        self._own_keys = count()

    def __call__(self, has_own_seed: int) -> int:
        """An int64. For an operator with a seed of its own, this only counts such operators."""
        keys = self._own_keys if has_own_seed else _seeded_keys
        key = int.from_bytes(os.urandom(8), "little") if keys is None else next(keys)
        return (key + (1 << 63)) % (1 << 64) - (1 << 63)
