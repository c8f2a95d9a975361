"""Executors, which build and measure candidate schedules."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from typing_extensions import Self

from ..ir import Target
from ..runtime.cpu import CPU, host_cpu
from .errors import TuningError
from .jobs import Message
from .machine_id import target_for
from .process import Worker

DESCRIBE = Message({"kind": "describe"})
DESCRIBE_SECONDS = 60


class Executor:
    """Runs jobs, each within a time limit. All builds end before any measurement starts."""

    def __init__(self, build_timeout: float, run_timeout: float) -> None:
        if not 0 < build_timeout < 1e6 or not 0 < run_timeout < 1e6:
            raise TuningError("a timeout is a positive number of seconds, below a million")
        self.build_timeout, self.run_timeout = build_timeout, run_timeout

    def target(self) -> Target:
        """What to compile for, so that it runs where this executor measures."""
        raise NotImplementedError

    def build(self, jobs: Sequence[Message]) -> list[Message]:
        raise NotImplementedError

    def measure(self, jobs: Sequence[Message]) -> Iterator[tuple[int, Message]]:
        """Yield each job's index and reply as it finishes. A machine runs one job at a time."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def described_target(reply: Message) -> Target:
    if reply.error is not None:
        raise TuningError(f"cannot use the machine that measures: {reply.error}")
    triple, name, features = reply.header["cpu"]
    return target_for(CPU(triple, name, frozenset(features)), reply.header["threads"])


class LocalExecutor(Executor):
    """Builds candidates in worker processes, and measures them here or on a server.

    Args:
        workers: The number of processes that build.
        build_timeout: The most seconds for building one candidate.
        run_timeout: The most seconds for measuring one candidate.
        remote: The address of a `weft serve` to measure on, as "HOST:PORT".
        token: The server's token, by default `$WEFT_TOKEN`.
        ca_file: The certificate to trust for the server.
    """

    def __init__(
        self,
        workers: int | None = None,
        *,
        build_timeout: float = 60,
        run_timeout: float = 60,
        remote: str | None = None,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(build_timeout, run_timeout)
        count = min(host_cpu().cores, 8) if workers is None else workers
        if not 1 <= count <= 256:
            raise TuningError(f"the number of workers is from 1 to 256, not {count}")
        self.workers = [Worker() for _ in range(count)]
        self._remote: dict[str, Any] | None = None
        if remote is not None:
            certificate = ca_file and os.path.abspath(ca_file)
            self._remote = {"address": remote, "token": token, "ca_file": certificate}

    def _on_machine(self, job: Message, timeout: float) -> Message:
        return self.workers[0].run(
            job._replace(header={**job.header, "remote": self._remote}), timeout
        )

    def target(self) -> Target:
        if self._remote is None:
            return Target("llvm")
        return described_target(self._on_machine(DESCRIBE, DESCRIBE_SECONDS))

    def build(self, jobs: Sequence[Message]) -> list[Message]:
        idle: SimpleQueue[Worker] = SimpleQueue()
        for worker in self.workers:
            idle.put(worker)

        def run(job: Message) -> Message:
            worker = idle.get()
            try:
                return worker.run(job, self.build_timeout)
            finally:
                idle.put(worker)

        with ThreadPoolExecutor(len(self.workers)) as threads:
            return list(threads.map(run, jobs))

    def measure(self, jobs: Sequence[Message]) -> Iterator[tuple[int, Message]]:
        for position, job in enumerate(jobs):
            reply = self._on_machine(job, self.run_timeout)
            if reply.error is not None and self._remote is not None:
                # A server that has gone must stop the run, not mark each candidate as failed.
                self.target()
            yield position, reply

    def close(self) -> None:
        for worker in self.workers:
            worker.close()
