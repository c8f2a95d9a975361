"""Profile one call: a table of times by kernel, and a trace of every kernel call."""

from __future__ import annotations

import csv
import io
import json
import os
import time
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from ..files import write_atomically
from ..remarks import Remark, summarize
from ..tensors import Tensor
from .interpreter import CallEvent


class ProfiledCall(NamedTuple):
    """One call of a kernel, of a function of the program, or of the host's. Times are in µs."""

    kind: str
    name: str
    source: str
    shapes: str
    start: float
    duration: float
    schedule: str = ""
    """A summary of the remarks on a kernel."""


class ProfileRow(NamedTuple):
    """The calls of one kernel, or of one function of the host, together."""

    name: str
    calls: int
    microseconds: float
    percent: float
    shapes: str
    sources: tuple[str, ...]
    schedule: str


class Recorder:
    """A hook for the interpreter that times each call."""

    def __init__(self, wait: Callable[[], None], remarks: Sequence[Remark]) -> None:
        self._wait = wait
        self._schedules = {
            kernel: summarize(own) for kernel, own in groupby(remarks, attrgetter("kernel"))
        }
        self._origin = time.perf_counter_ns()
        self._starts: list[int] = []
        self.calls: list[ProfiledCall] = []

    def __call__(self, event: CallEvent, before_run: bool, result: Any) -> None:
        self._wait()
        now = time.perf_counter_ns()
        if before_run:
            self._starts.append(now)
            return
        start, place = self._starts.pop(), event.site.location
        tensors = (each for each in event.arguments if isinstance(each, Tensor))
        shapes = ", ".join(f"{each.dtype}{list(each.shape)}" for each in tensors)
        source = f"{place.file}:{place.line}" if place else ""
        times = (start - self._origin) / 1e3, (now - start) / 1e3
        schedule = self._schedules.get(event.name, "")
        self.calls.append(ProfiledCall(event.kind, event.name, source, shapes, *times, schedule))


class Report:
    """The result of `VirtualMachine.profile`. Printing it shows its table.

    Args:
        function: The name of the function that was profiled.
        calls: Every call that it made, with its start and its duration.
    """

    def __init__(self, function: str, calls: Sequence[ProfiledCall]) -> None:
        self.function = function
        self.calls = sorted(calls, key=lambda call: call.start)

    @property
    def rows(self) -> list[ProfileRow]:
        """One row for each kernel and function of the host, the slowest first."""
        groups: dict[str, list[ProfiledCall]] = {}
        for call in self.calls:
            if call.kind != "function":
                groups.setdefault(call.name, []).append(call)
        times = {name: sum(call.duration for call in calls) for name, calls in groups.items()}
        total = sum(times.values()) or 1
        return [
            ProfileRow(
                name,
                len(groups[name]),
                times[name],
                100 * times[name] / total,
                groups[name][0].shapes,
                tuple({call.source: None for call in groups[name] if call.source}),
                groups[name][0].schedule,
            )
            for name in sorted(times, key=lambda name: -times[name])
        ]

    def table(self) -> str:
        """Return the rows as a table of text."""
        rows = self.rows
        cells = [
            ("Name", "Calls", "Duration (us)", "Percent", "Source", "Schedule", "Argument shapes")
        ]
        for row in rows:
            others = f" (+{len(row.sources) - 1})" if len(row.sources) > 1 else ""
            source = os.path.basename(row.sources[0]) + others if row.sources else ""
            figures = str(row.calls), f"{row.microseconds:,.1f}", f"{row.percent:.1f}"
            cells.append((row.name, *figures, source, row.schedule, row.shapes))
        total = sum(row.microseconds for row in rows)
        cells.append(("Sum", str(sum(row.calls for row in rows)), f"{total:,.1f}", "", "", "", ""))
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return "\n".join(
            "  ".join(
                f"{cell:{side}{width}}"
                for cell, side, width in zip(line, "<>>><<<", widths, strict=True)
            ).rstrip()
            for line in cells
        )

    def csv(self) -> str:
        """Return the rows as CSV."""
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(ProfileRow._fields)
        for row in self.rows:
            writer.writerow(map(_inert, (*row[:-2], " ".join(row.sources), row.schedule)))
        return text.getvalue()

    def json(self) -> str:
        """Return the rows as JSON."""
        return json.dumps({"function": self.function, "rows": [r._asdict() for r in self.rows]})

    def trace(self) -> dict[str, Any]:
        """Every call, in Chrome's trace event format."""
        events = [
            {
                "name": call.name,
                "cat": call.kind,
                "ph": "X",
                "ts": call.start,
                "dur": call.duration,
                "pid": 1,
                "tid": 1,
                "args": {"source": call.source, "shapes": call.shapes},
            }
            for call in self.calls
        ]
        title = {"name": "thread_name", "ph": "M", "pid": 1, "tid": 1}
        return {"traceEvents": [*events, {**title, "args": {"name": self.function}}]}

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write every call to a trace file, which Perfetto and Chrome can open.

        Args:
            path: The file to write.
        """
        write_atomically(path, json.dumps(self.trace()))

    def __str__(self) -> str:
        return self.table()


def _inert(cell: Any) -> Any:
    """Keep a spreadsheet from reading a user's name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
