"""The worker process, which isolates candidates that crash or hang from the tuner."""

from __future__ import annotations

import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from ..ir.serialize import load_json
from ..ops.manipulation.layout_transform import LayoutTransform
from ..passes.checking.arguments import random_values
from ..passes.checking.results import as_numpy, find_difference
from ..runtime import VirtualMachine, WeftError, load_module, tensor
from ..runtime.cpu import host_cpu
from ..runtime.native.code import num_threads
from .jobs import WRONG_RESULT, Message, artifact_bytes, failure

_ROUNDS = 5
_MILLISECONDS_PER_ROUND = 4
_CONFIRMING_ROUNDS = 15


class _Machine:
    """Runs artifacts here, or on the `weft serve` that `remote` describes."""

    def __init__(self, remote: dict[str, Any] | None) -> None:
        self._remote = remote

    @contextmanager
    def _session(self) -> Iterator[Any]:
        """Open a session for one job, since the server ends one in which a candidate crashes."""
        if self._remote is None:
            yield None
            return
        from ..runtime.remote import connect

        with connect(**self._remote) as session:
            yield session

    def describe(self) -> Message:
        with self._session() as session:
            cpu = host_cpu() if session is None else session.cpu
        threads = num_threads() if self._remote is None else cpu.cores
        return Message({"cpu": [cpu.triple, cpu.name, sorted(cpu.features)], "threads": threads})

    def measure(self, job: Message) -> Message:
        header = job.header
        with self._session() as session:
            if session is not None:
                session.set_num_threads(session.cpu.cores)
            default, candidate = (
                _LoadedProgram(session, artifact, header, packings)
                for artifact, packings in zip(job.blobs, header["packings"], strict=True)
            )
            packed = default.packed | candidate.packed
            if difference := find_difference(default.outcome(packed), candidate.outcome(packed)):
                return failure(WRONG_RESULT + difference)
            times = _time_interleaved(default.time, candidate.time, _ROUNDS)
            if times[0] / times[1] > header["confirm_above"]:
                again = _time_interleaved(default.time, candidate.time, _CONFIRMING_ROUNDS)
                times = min(times, again, key=lambda pair: pair[0] / pair[1])
        return Message({"default_seconds": times[0], "seconds": times[1]})


@lru_cache(maxsize=1)
def _arguments(text: str) -> list[Any]:
    return random_values(load_json(text).fields)


class _LoadedProgram:
    """One artifact, loaded, with its own copy of the arguments."""

    def __init__(
        self, session: Any, artifact: bytes, header: dict[str, Any], packings: Any
    ) -> None:
        path = Path("contender.weft")
        path.write_bytes(artifact)
        self._vm = VirtualMachine(load_module(path)) if session is None else session.load(path)
        self._name = header["function"]
        values = list(_arguments(header["arguments"]))
        for position, packing in packings:
            values[position] = LayoutTransform(load_json(packing)).evaluate(values[position])
        self.packed = {position for position, _ in packings}
        place = tensor if session is None else session.tensor
        self._values = [_placed(value, place) for value in values]

    def outcome(self, skipped: set[int]) -> Any:
        """The result of one call, and the arguments after it."""
        result = self._vm[self._name](*self._values)
        return as_numpy([result, [v for i, v in enumerate(self._values) if i not in skipped]])

    def time(self) -> float:
        timer = self._vm.time_evaluator(self._name, number=1, min_repeat_ms=_MILLISECONDS_PER_ROUND)
        return timer(*self._values).min


def _placed(value: Any, place: Callable[[Any], Any]) -> Any:
    """`value` with a copy of each array on the machine that runs it."""
    if type(value) is tuple:
        return tuple(_placed(each, place) for each in value)
    return place(value) if isinstance(value, np.ndarray) else value


def _time_interleaved(
    first: Callable[[], float], second: Callable[[], float], rounds: int
) -> Sequence[float]:
    """Return the best time of each. Their runs are interleaved, so both see the same load."""
    firsts, seconds = zip(*[(first(), second()) for _ in range(rounds)], strict=True)
    return min(firsts), min(seconds)


def _build(job: Message) -> Message:
    from ..codegen import compile

    func, target = (load_json(blob.decode()) for blob in job.blobs)
    return Message({}, [artifact_bytes(compile(func, target))])


def _reply(job: Message) -> Message:
    try:
        if job.header["kind"] == "build":
            return _build(job)
        machine = _Machine(job.header.get("remote"))
        return machine.describe() if job.header["kind"] == "describe" else machine.measure(job)
    except WeftError as error:
        return failure(str(error).removeprefix("error: "))
    except Exception as error:
        return failure(f"{type(error).__name__}: {error}")


def _leave(folder: str) -> NoReturn:
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _exit_when_orphaned(parent: int, folder: str) -> None:
    """Exit if the tuner dies, so that a candidate that hangs cannot outlive it."""
    while os.getppid() == parent:
        time.sleep(1)
    _leave(folder)


def serve(folder: str) -> NoReturn:
    """Answer jobs from standard input until it ends, and then remove the scratch `folder`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_when_orphaned, args=(os.getppid(), folder), daemon=True).start()
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    # What a program prints must not mix with the replies.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    with suppress(EOFError, BrokenPipeError):
        Message({}).write(replies)
        while True:
            _reply(Message.read(sys.stdin.buffer)).write(replies)
    _leave(folder)
