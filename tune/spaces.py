"""The search space of a task. A point in it assigns a value to each named decision."""

from __future__ import annotations

import random
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from ..ir import tir
from ..runtime.cpu import CPU
from ..schedule import Schedule, ScheduleError, Trace
from ..schedule.rules import Choices, Scheduled, schedule_for_cpu
from .database import Record
from .design import DesignSpace
from .tasks import Task

Point = dict[str, Any]


class Candidate(NamedTuple):
    """A schedule, and the decisions that it actually used."""

    decisions: Point
    scheduled: Scheduled


class Space(Protocol):
    def sample(self, rng: random.Random) -> Point: ...

    def mutate(self, point: Point, rng: random.Random) -> Point:
        """A neighbour of `point`. It need not be valid."""
        ...

    def realize(self, point: Point) -> Candidate | None:
        """The schedule at `point` or near it; None if there is none."""
        ...


class RuleSpace:
    """The space of decisions that the default rules leave open, which they report as they run."""

    def __init__(self, task: Task, cpu: CPU) -> None:
        self._task, self._cpu = task, cpu
        self._offered: dict[str, list[int]] = {}
        self.default = self.realize({})

    def sample(self, rng: random.Random) -> Point:
        return {name: rng.choice(values) for name, values in self._offered.items()}

    def mutate(self, point: Point, rng: random.Random) -> Point:
        open_names = [name for name, values in self._offered.items() if len(values) > 1]
        if not open_names:
            return point
        name = rng.choice(open_names)
        return {**point, name: rng.choice([v for v in self._offered[name] if v != point.get(name)])}

    def realize(self, point: Point) -> Candidate:
        choices = Choices(point)
        scheduled = schedule_for_cpu(self._task.func, self._cpu, self._task.constants, choices)
        # One decision may enable others, so the space grows as it is explored.
        for name, values in choices.offered.items():
            self._offered[name] = sorted({*self._offered.get(name, ()), *values})
        return Candidate(dict(choices.taken), scheduled)


class FunctionSpace:
    """The space that a user's function defines with a schedule's sampling instructions."""

    def __init__(self, func: tir.PrimFunc, schedule: Callable[[Schedule], Any]) -> None:
        self._func, self._schedule = func, schedule
        self._drawn: dict[str, Candidate] = {}
        self.refusal: ScheduleError | None = None
        """Why the latest draw failed."""

    def sample(self, rng: random.Random) -> Point:
        return self._draw(self._schedule, rng)

    def mutate(self, point: Point, rng: random.Random) -> Point:
        known = self.realize(point)
        if known is None or not known.decisions:
            return self.sample(rng)
        trace, space = known.scheduled.trace, self._schedule
        if isinstance(space, DesignSpace):
            changed = space.mutated(trace, rng)
            return (
                self.sample(rng) if changed is None else self._draw(_finishing(space, changed), rng)
            )
        redrawn = trace.with_decision(rng.choice(list(trace.decisions)), None)
        return self._draw(redrawn.apply_to_schedule, rng)

    def realize(self, point: Point) -> Candidate | None:
        return self._drawn.get(point_key(point))

    def remember(self, record: Record) -> None:
        """Make an earlier run's trial a point that can be mutated."""
        if record.trace is not None:
            self._draw(Trace.from_json(record.trace).apply_to_schedule, random.Random(0))

    def _draw(self, schedule: Callable[[Schedule], Any], rng: random.Random) -> Point:
        sch = Schedule(self._func, seed=rng.getrandbits(32))
        try:
            result = schedule(sch)
        except ScheduleError as error:
            self.refusal = error
            return {"refused": 1}
        sch = result if isinstance(result, Schedule) else sch
        is_composed = isinstance(self._schedule, DesignSpace)
        point = _composed_point(sch.trace) if is_composed else _point(sch.trace, "draw")
        self._drawn[point_key(point)] = Candidate(point, Scheduled(sch.func, {}, sch.trace))
        return point


def _point(trace: Trace, prefix: str) -> Point:
    return {f"{prefix} {position}": value for position, value in trace.decisions.items()}


def _composed_point(trace: Trace) -> Point:
    """A design space has several sketches, so a draw's name says which one it belongs to."""
    steps = trace.simplified(remove_postproc=True).insts
    fixed = [(s.name, s.outputs, {**s.arguments, "decision": None}) for s in steps]
    sketch = zlib.crc32(repr(fixed).encode())
    return {"sketch": sketch, **_point(Trace(steps), f"draw of {sketch}")}


def _finishing(space: DesignSpace, trace: Trace) -> Callable[[Schedule], Schedule]:
    def replay(sch: Schedule) -> Schedule:
        trace.apply_to_schedule(sch, remove_postproc=True)
        return space.finished(sch)

    return replay


def point_key(point: Point) -> str:
    return repr(sorted(point.items()))


def replay(record: Record, func: tir.PrimFunc, constants: frozenset[int], cpu: CPU) -> Scheduled:
    """The schedule that a record measured. Each step is checked again, as any schedule's is."""
    if record.trace is None:
        return schedule_for_cpu(func, cpu, constants, Choices(record.decisions))
    sch = Schedule(func)
    Trace.from_json(record.trace).apply_to_schedule(sch)
    return Scheduled(sch.func, {}, sch.trace)
