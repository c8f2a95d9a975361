"""The tuning database: one JSON object a line, in a file that survives a kill at any moment."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from ..ir import Diagnostic
from .errors import TuningError

VERSION = 1
FILE_NAME = "database.jsonl"
MAX_LINE_BYTES = 16 << 20
MIN_SPEEDUP = 1.03
"""A smaller gain may be noise, so the default schedule stays."""

_OPENING = b'{"weft-tuning": '
_CURRENT: ContextVar[Database | None] = ContextVar("database", default=None)


class Record(NamedTuple):
    """One trial. Its time and the default schedule's time come from interleaved runs.

    Attributes:
        workload: The hash that identifies the kernel.
        machine: The description of the processor.
        decisions: The choices that make up the candidate, by name.
        seconds: The candidate's time, or None if it failed.
        default_seconds: The time of the default schedule.
        error: Why the candidate failed, if it did.
    """

    workload: str
    machine: str
    task: str
    """A name for people; it is no part of the key."""
    sizes: list[int]
    """The values of the workload's symbolic sizes."""
    decisions: dict[str, Any]
    seconds: float | None = None
    default_seconds: float | None = None
    error: str | None = None
    trace: dict[str, Any] | None = None
    """The schedule, if it came from a function of the user's and not from the rules."""
    veto: bool = False
    """If set, this is not a trial: the workload's earlier records made the whole model slower."""

    @property
    def is_supplied(self) -> bool:
        """Whether this is a user's own trace, which was never timed beside the default."""
        return self.trace is not None and self.default_seconds is None and self.error is None

    @property
    def speedup(self) -> float:
        """How many times as fast as the default it ran; 0 if it failed."""
        if self.error is not None or not self.seconds or not self.default_seconds:
            return 0.0
        return self.default_seconds / self.seconds


def _is_time(value: Any) -> bool:
    return value is None or (type(value) in (int, float) and 1e-12 < value < 1e9)


def _is_integer(value: Any) -> bool:
    return type(value) is int and abs(value) < 1 << 63


def _is_decision(value: Any) -> bool:
    is_list = type(value) is list and all(map(_is_integer, value))
    return is_list or _is_integer(value) or type(value) is str


class _NotJSON(ValueError):
    """A line is not valid JSON, as when it was truncated."""


def _decoded(line: bytes) -> Record:
    """Raises `ValueError`, with the reason, unless `line` is a record."""
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        raise _NotJSON("it is not JSON") from None
    if not isinstance(fields, dict) or "weft-tuning" not in fields:
        raise ValueError("it is not a record of Weft's")
    if (version := fields.pop("weft-tuning")) != VERSION:
        raise ValueError(f"its version is {version!r:.20}, and this Weft reads {VERSION}")
    try:
        record = Record(**fields)
    except TypeError:
        raise ValueError("it has not the fields of a record") from None
    checks = {
        "workload": type(record.workload) is str,
        "machine": type(record.machine) is str,
        "task": type(record.task) is str,
        "sizes": type(record.sizes) is list and all(map(_is_integer, record.sizes)),
        "decisions": type(record.decisions) is dict
        and all(map(_is_decision, record.decisions.values())),
        "seconds": _is_time(record.seconds),
        "default_seconds": _is_time(record.default_seconds),
        "error": record.error is None or type(record.error) is str,
        "trace": record.trace is None or type(record.trace) is dict,
        "veto": type(record.veto) is bool,
    }
    for name, is_valid in checks.items():
        if not is_valid:
            raise ValueError(f"its `{name}` is not valid")
    return record


class Database:
    """The records of tuning trials. Several processes may add to one database.

    Inside `with database:`, it is the one that `MetaScheduleApplyDatabase()` uses.

    Args:
        work_dir: The folder of its file. With None, the records are kept only in memory.

    Raises:
        TuningError: If the file has a line that is not a record.
    """

    def __init__(self, work_dir: str | os.PathLike[str] | None) -> None:
        self.path = None if work_dir is None else Path(work_dir, FILE_NAME)
        self.records: list[Record] = []
        self._by_key: dict[tuple[str, str], list[Record]] = {}
        self._read_bytes = self._read_lines = 0
        self._entered: list[Token[Database | None]] = []
        if self.path is not None and os.path.lexists(self.path):
            with _opened(self.path, "rb") as file:
                self._catch_up(file)

    def __len__(self) -> int:
        return len(self.records)

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> Database:
        self._entered.append(_CURRENT.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        _CURRENT.reset(self._entered.pop())

    @staticmethod
    def current() -> Database | None:
        """Return the database of the innermost `with` block, or None."""
        return _CURRENT.get()

    def history(self, workload: str, machine: str, sizes: list[int]) -> list[Record]:
        """Return the trials of one kernel, oldest first.

        Args:
            workload: The hash that identifies the kernel.
            machine: The description of the processor.
            sizes: The values of its symbolic sizes at which it was measured.
        """
        records = self._by_key.get((workload, machine), ())
        return [each for each in records if each.sizes == sizes and not each.veto]

    def best(self, workload: str, machine: str) -> Record | None:
        """Return the trial whose schedule should be used, or None if the default is as good.

        It is chosen among the trials at the sizes that were tuned last. If the kernel has only
        schedules that a user supplied, it is the fastest of those.

        Args:
            workload: The hash that identifies the kernel.
            machine: The description of the processor.
        """
        records = self._by_key.get((workload, machine), [])
        if records and all(each.is_supplied for each in records):
            return min(records, key=lambda each: each.seconds or math.inf)
        best = None
        for record in reversed(records):
            if record.veto:
                break
            is_better = record.speedup >= (best.speedup if best else MIN_SPEEDUP)
            if is_better and record.sizes == records[-1].sizes:
                best = record
        return best

    def create_file(self) -> None:
        """Make the file if there is none, so that a run without trials counts as tuning too."""
        if self.path is not None:
            with _opened(self.path, "ab"):
                pass

    def commit(self, record: Record) -> None:
        """Add a record. It has been written to disk when this returns.

        Args:
            record: The record.
        """
        if self.path is None:
            return self._remember(record)
        defaults = Record._field_defaults
        fields = {
            k: v for k, v in record._asdict().items() if k not in defaults or v != defaults[k]
        }
        line = json.dumps({"weft-tuning": VERSION, **fields}).encode() + b"\n"
        try:
            _decoded(line)
        except ValueError as reason:
            raise TuningError(f"this record cannot be stored: {reason}") from None
        with _opened(self.path, "a+b") as file:
            self._catch_up(file)
            # Whatever is left is a line that a kill cut short.
            file.truncate(self._read_bytes)
            file.seek(max(self._read_bytes - 1, 0))
            lacks_newline = file.read(1) not in (b"", b"\n")
            file.write(b"\n" * lacks_newline + line)
            file.flush()
            os.fsync(file.fileno())
            self._read_bytes += lacks_newline
            self._catch_up(file)

    def _remember(self, record: Record) -> None:
        self.records.append(record)
        self._by_key.setdefault((record.workload, record.machine), []).append(record)

    def _catch_up(self, file: BinaryIO) -> None:
        """Read the complete lines that any process has added since the last read."""
        file.seek(self._read_bytes)
        while line := file.readline(MAX_LINE_BYTES):
            content = line.removeprefix(b"\xef\xbb\xbf").strip()
            try:
                if len(line) == MAX_LINE_BYTES:
                    raise ValueError(f"it is longer than {MAX_LINE_BYTES >> 20} MiB")
                record = _decoded(content) if content else None
            except ValueError as reason:
                if isinstance(reason, _NotJSON) and _is_cut_short(line):
                    return
                message = f"{self.path}, line {self._read_lines + 1}: {reason}"
                fix = "remove that line, or tune in another folder"
                raise TuningError(Diagnostic(message, help=fix)) from None
            self._read_bytes += len(line)
            self._read_lines += 1
            if record is not None:
                self._remember(record)


@contextmanager
def _opened(path: Path, mode: str) -> Iterator[BinaryIO]:
    import fcntl

    try:
        if mode != "rb":
            path.parent.mkdir(parents=True, exist_ok=True)
        file: Any
        with open(path, mode) as file:
            fcntl.flock(file, fcntl.LOCK_SH if mode == "rb" else fcntl.LOCK_EX)
            yield file
    except OSError as error:
        raise TuningError(f"cannot use {path}: {error.strerror or error}") from None


def _is_cut_short(line: bytes) -> bool:
    is_last = not line.endswith(b"\n") and line.count(_OPENING) <= 1
    return is_last and _OPENING.startswith(line[: len(_OPENING)].rstrip(b"\0"))
