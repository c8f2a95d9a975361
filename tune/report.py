"""Report the results of tuning: tables of tasks and trials, and a plot of the progress."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..runtime.extras import import_extra
from ..runtime.files import available_path, replacing, write_atomically
from .database import MIN_SPEEDUP, Database, Record
from .tasks import Task

_PLOT_TITLE = "Progress of weft tune"


class TaskSummary(NamedTuple):
    """Times are in microseconds, and None for a task that was never measured."""

    task: str
    weight: int
    trials: int
    failures: int
    default_us: float | None
    best_us: float | None
    speedup: float
    decisions: dict[str, Any]


class Report:
    """The trials of some tasks on one machine."""

    def __init__(self, tasks: Sequence[Task], database: Database, machine: str) -> None:
        self._tasks = {task.workload: task for task in tasks}
        histories = {t.workload: database.history(t.workload, machine, t.sizes) for t in tasks}
        self.summaries = [
            _summary(task, histories[task.workload], database.best(task.workload, machine))
            for task in tasks
        ]
        ours = {id(record) for history in histories.values() for record in history}
        self._trials = [record for record in database.records if id(record) in ours]

    def progress(self) -> list[float]:
        """The kernels' best weighted times in all, in ms: at first, and after each trial."""
        pairs = zip(self._tasks, self.summaries, strict=True)
        defaults = {key: each.weight * (each.default_us or 0) / 1e3 for key, each in pairs}
        best = dict(defaults)
        totals = [sum(best.values())]
        for record in self._trials:
            if record.speedup >= MIN_SPEEDUP:
                key = record.workload
                best[key] = min(best[key], defaults[key] / record.speedup)
            totals.append(sum(best.values()))
        return totals

    def write(self, folder: Path) -> None:
        """Write `tasks.csv`, `trials.csv` and `progress.svg`."""
        _write_csv(folder / "tasks.csv", TaskSummary._fields, self.summaries)
        columns = ("trial", "task", "seconds", "default_seconds", "decisions", "error")
        rows = (
            (
                number,
                self._tasks[r.workload].name,
                r.seconds,
                r.default_seconds,
                r.decisions,
                r.error,
            )
            for number, r in enumerate(self._trials, 1)
        )
        _write_csv(folder / "trials.csv", columns, rows)
        _plot(folder / "progress.svg", self.progress())


def _summary(task: Task, history: Sequence[Record], best: Record | None) -> TaskSummary:
    default = min((r.default_seconds * 1e6 for r in history if r.default_seconds), default=None)
    speedup = best.speedup if best else 1.0
    failures = sum(record.error is not None for record in history)
    times = default, default and default / speedup
    decisions = best.decisions if best else {}
    return TaskSummary(task.name, task.weight, len(history), failures, *times, speedup, decisions)


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, dict):
        return json.dumps(value)
    # A spreadsheet would run text that starts like a formula.
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def _write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([columns, *([_cell(value) for value in row] for row in rows)])
    path = available_path(path, ",".join(columns).encode())
    write_atomically(path, text.getvalue().encode(errors="replace"))


def figures() -> Any:
    return import_extra("matplotlib.figure", "tune")


def _plot(path: Path, totals: Sequence[float]) -> None:
    figure = figures().Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.step(range(len(totals)), totals, where="post", label="best so far")
    axes.axhline(totals[0], color="grey", linestyle="--", label="default rules")
    axes.set(
        xlabel="trials", ylabel="time in the tuned kernels (ms)", ylim=(0, totals[0] * 1.1 or 1)
    )
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.legend(loc="lower left")
    with replacing(available_path(path, _PLOT_TITLE.encode())) as file:
        figure.savefig(file, format="svg", metadata={"Title": _PLOT_TITLE})
