"""Run functions in another process, so that a crash or a hang is reported and fuzzing goes on."""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
from collections.abc import Callable
from typing import Any, TypeVar

_R = TypeVar("_R")
_ALLOCATIONS_PER_COLLECTION = 100_000


class WorkerLost(Exception):
    """The process died, or was killed for taking too long."""


def _serve(connection: Any, cache_folder: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Thousands of kernels that are run once would push the user's own out of the cache.
    os.environ["WEFT_CACHE_DIR"] = cache_folder
    # A finding is its own reproducer.
    os.environ["WEFT_CRASH_DIR"] = ""
    # The IR has no cycles, so most of the collector's passes over it find nothing.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    while True:
        try:
            function, arguments = connection.recv()
        except EOFError:
            return
        connection.send(function(*arguments))


class Worker:
    """A process that starts when it is first needed, and again after it is lost."""

    def __init__(self, cache_folder: str, timeout: float) -> None:
        self._cache_folder = cache_folder
        self._timeout = timeout
        self._process: Any = None
        self._connection: Any = None

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(theirs, self._cache_folder), daemon=True
        )
        self._process.start()
        theirs.close()

    def call(self, function: Callable[..., _R], *arguments: Any) -> _R:
        if self._process is None:
            self._start()
        try:
            self._connection.send((function, arguments))
            if self._connection.poll(self._timeout):
                return self._connection.recv()
            cause = f"there was no answer within {self._timeout:g} s"
        except (EOFError, OSError):
            cause = self._cause_of_death()
        self.close()
        raise WorkerLost(cause)

    def _cause_of_death(self) -> str:
        self._process.join()
        code = self._process.exitcode
        return f"the process ended with {signal.Signals(-code).name if code < 0 else code}"

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None
