"""Make `os.fork` safe while other threads are compiling.

A forked child has only the thread that forked. A lock that another thread held at that moment
stays locked in the child, whether it is LLVM's, an import's or a `cached_property`'s. So a fork
waits until the other threads have left the sections that take such locks.
"""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

PATIENCE_SECONDS = 30.0
"""After this long a fork proceeds, since a user's pass may be waiting for the forking thread."""


class _Gate:
    """A readers-writer lock, in which sections are the readers and a fork is the writer."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.depths: Counter[int] = Counter()
        """For each thread that is inside a section, how many nested ones it is in."""
        self.waiting_forks = 0


_gate = _Gate()
llvm_lock = threading.RLock()
"""Held during every call into LLVM. A fork waits for it without a time limit."""


@contextmanager
def delaying_forks(*, yields: bool = True) -> Iterator[None]:
    """A section during which other threads wait before they fork. Sections run side by side.

    Args:
        yields: Whether a fork that is already waiting goes first. Code that may hold an import's
            lock passes False, since the fork may be waiting for a thread that needs that import.
    """
    thread = threading.get_ident()
    with _gate.changed:
        if yields and thread not in _gate.depths:
            _gate.changed.wait_for(lambda: not _gate.waiting_forks)
        _gate.depths[thread] += 1
    try:
        yield
    finally:
        with _gate.changed:
            _gate.depths -= Counter([thread])
            _gate.changed.notify_all()


def _before_fork() -> None:
    own = {threading.get_ident()}
    _gate.changed.acquire()
    _gate.waiting_forks += 1
    try:
        _gate.changed.wait_for(lambda: _gate.depths.keys() <= own, PATIENCE_SECONDS)
    finally:
        llvm_lock.acquire()


def _after_fork_in_parent() -> None:
    llvm_lock.release()
    _gate.waiting_forks -= 1
    _gate.changed.notify_all()
    _gate.changed.release()


def _after_fork_in_child() -> None:
    global _gate
    llvm_lock.release()
    thread, parent, _gate = threading.get_ident(), _gate, _Gate()
    _gate.depths += Counter({thread: parent.depths[thread]})


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
