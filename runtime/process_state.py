"""Change a setting of the whole process for a while, from any number of threads."""

import gc
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ContextDecorator, ExitStack, contextmanager

_ALLOCATIONS_PER_COLLECTION = 1_000_000


class SharedSetting(ContextDecorator):
    """A context manager that holds a process-wide setting while any thread is inside it.

    The first thread to enter makes the change, and the last one to leave undoes it.

    Args:
        change: Gives a context manager that makes the change and undoes it.
    """

    def __init__(self, change: Callable[[], AbstractContextManager[object]]) -> None:
        self._change = change
        self._lock = threading.RLock()
        self._threads: list[int] = []
        self._undo = ExitStack()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_other_threads)

    def __enter__(self) -> None:
        with self._lock:
            if not self._threads:
                self._undo.enter_context(self._change())
            self._threads.append(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._threads.remove(threading.get_ident())
            if not self._threads:
                self._undo.close()

    def _forget_other_threads(self) -> None:
        """Drop the other threads' entries in a forked child, where those threads do not exist."""
        self._lock = threading.RLock()
        self._threads = [each for each in self._threads if each == threading.get_ident()]
        if not self._threads:
            self._undo.close()


@contextmanager
def _raised_threshold() -> Iterator[None]:
    young, *older = gc.get_threshold()
    if not 0 < young < _ALLOCATIONS_PER_COLLECTION:
        yield
        return
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION, *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)


RARE_COLLECTIONS = SharedSetting(_raised_threshold)
"""Makes garbage collections rare. The IR has no cycles, and a scan costs more than a pass."""


@contextmanager
def importing() -> Iterator[None]:
    """Import modules without the two scans by which their objects would become old.

    They last as long as the process, so they go straight to the collector's oldest generation.
    Other young objects go with them, which is why this happens only if a module was loaded.
    """
    count = len(sys.modules)
    with RARE_COLLECTIONS:
        yield
        # `unfreeze` would also release what the application has frozen.
        if len(sys.modules) > count and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
