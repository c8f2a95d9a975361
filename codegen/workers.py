"""Share the compilation of kernels with other processes.

Python and `llvmlite` each run one thread at a time, so threads alone would not do. A worker only
saves time: whatever one fails to deliver is done here, which also raises any error as usual.
"""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import IO

_START = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from {workers} import serve; from {module} import {function}; serve({function})"
)

Task = Callable[[], bytes]


class Workers:
    """Runs tasks, with `count` processes to help.

    Args:
        answer: A function at the top of a module, which a worker calls on each request. It
            returns no bytes to decline.
        count: The number of processes to start.
    """

    def __init__(self, answer: Callable[[bytes], bytes], count: int) -> None:
        self._workers = [worker for _ in range(count) if (worker := _start_worker(answer))]
        self._idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._waiters = ThreadPoolExecutor(len(self._workers)) if self._workers else None
        self._tasks: list[tuple[Task, Future[bytes | None] | None]] = []

    def submit(self, task: Task, request: Callable[[], bytes]) -> None:
        """Add a task. `request` writes what a worker needs to give the same result."""
        self._tasks.append((task, self._waiters and self._waiters.submit(self._delegate, request)))

    def results(self) -> list[bytes]:
        """The tasks' results, in order. Those that no worker has begun run here, last first."""
        own = {task: task() for task, sent in reversed(self._tasks) if not sent or sent.cancel()}
        return [own.get(task) or (sent and sent.result()) or task() for task, sent in self._tasks]

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()
        if self._waiters is not None:
            self._waiters.shutdown(cancel_futures=True)
        for worker in self._workers:
            with suppress(OSError), worker:
                pass

    def _delegate(self, request: Callable[[], bytes]) -> bytes | None:
        worker = self._idle.get()
        try:
            assert worker.stdin is not None and worker.stdout is not None
            _send(worker.stdin, request())
            return _receive(worker.stdout)
        except OSError:
            return None
        finally:
            self._idle.put(worker)


def _start_worker(answer: Callable[[bytes], bytes]) -> subprocess.Popen[bytes] | None:
    # In a frozen application, or an embedded interpreter, the executable is no Python.
    if not os.path.basename(sys.executable or "").startswith("python"):
        return None
    paths = [path for path in sys.path if isinstance(path, str)]
    code = _START.format(workers=__name__, module=answer.__module__, function=answer.__name__)
    command, pipe = [sys.executable, "-c", code, *paths], subprocess.PIPE
    try:
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
    except OSError:
        return None


def serve(answer: Callable[[bytes], bytes]) -> None:
    """The main function of a worker: answer each request, until the input ends."""
    while (request := _receive(sys.stdin.buffer)) is not None:
        _send(sys.stdout.buffer, answer(request))


def _send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(8, "little") + message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes | None:
    """The next message; None if it is empty, or the other side ended before all of it was sent."""
    header = pipe.read(8)
    size = int.from_bytes(header, "little") if len(header) == 8 else 0
    message = pipe.read(size)
    return message if message and len(message) == size else None
