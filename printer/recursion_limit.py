"""Raise Python's recursion limit while parsing or printing deeply nested expressions."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..runtime.process_state import SharedSetting

_EXTRA_FRAMES = 4000


@contextmanager
def _higher_recursion_limit() -> Iterator[None]:
    sys.setrecursionlimit(sys.getrecursionlimit() + _EXTRA_FRAMES)
    try:
        yield
    finally:
        sys.setrecursionlimit(sys.getrecursionlimit() - _EXTRA_FRAMES)


HIGHER_RECURSION_LIMIT = SharedSetting(_higher_recursion_limit)
"""Raises the recursion limit enough for the deepest nesting that Python's grammar allows."""
