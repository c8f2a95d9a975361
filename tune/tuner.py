"""Share a budget of trials among tasks, and run each trial: propose, build, check, time, record."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Sequence
from math import inf
from typing import get_args

from ..ir import Diagnostic, Target
from ..passes.loop import target_cpu
from .cost_model import forests
from .database import MIN_SPEEDUP, Database, Record
from .errors import TuningError
from .executors import Executor
from .jobs import Message, Program, build_job, measure_job
from .machine_id import machine_key
from .search import Search, Strategy
from .spaces import Candidate, FunctionSpace, RuleSpace
from .tasks import Task

Progress = Callable[[Task, Record, int], None]
"""A callback that gets each trial, and the total number of trials so far."""

_FIRST_TRIALS = 2
"""Enough trials to learn what a task costs, and so what share of the budget it deserves."""


class _TaskTuner:
    def __init__(
        self, task: Task, target: Target, database: Database, rng: random.Random, strategy: Strategy
    ) -> None:
        self.task, self._target, self._database = task, target, database
        self._machine = machine_key(target)
        rules = RuleSpace(task, target_cpu(target))
        self._default = rules.default
        self._default_program: Program | None = None
        self._own_space = task.space and FunctionSpace(task.func, task.space)
        self._search = Search(self._own_space or rules, rng, strategy)
        if self._own_space is None:
            self._search.learn(self._default.decisions, 1.0)
        self.history = database.history(task.workload, self._machine, task.sizes)
        for record in self.history:
            if (record.trace is None) == (self._own_space is None):
                self._search.learn(record.decisions, record.speedup)
                if self._own_space is not None:
                    self._own_space.remember(record)

    @property
    def priority(self) -> float:
        """The task's priority: its weighted time, divided by its number of trials so far."""
        if len(self.history) < _FIRST_TRIALS:
            return inf
        times = [each.default_seconds for each in self.history if each.default_seconds]
        return self.task.weight * min(times, default=0) / self._best_speedup() / len(self.history)

    def _best_speedup(self) -> float:
        best = self._database.best(self.task.workload, self._machine)
        return best.speedup if best is not None and best.sizes == self.task.sizes else 1.0

    def run(self, count: int, executor: Executor) -> Iterator[Record]:
        """Up to `count` trials; none if there is nothing left to try."""
        candidates = self._search.propose(count)
        if not candidates:
            if self._own_space and self._own_space.refusal and not self.history:
                raise self._own_space.refusal
            return
        default = self._built_default(executor)
        built = executor.build(
            [build_job(each.scheduled.func, self._target) for each in candidates]
        )
        runnable, jobs = [], []
        infos, bar = self.task.argument_infos(), max(self._best_speedup(), MIN_SPEEDUP)
        for candidate, reply in zip(candidates, built, strict=True):
            if reply.error is not None:
                yield self._record(candidate, reply)
                continue
            program = Program(reply.blobs[0], candidate.scheduled.packings)
            runnable.append(candidate)
            jobs.append(measure_job(default, program, infos, confirm_above=bar))
        for position, reply in executor.measure(jobs):
            yield self._record(runnable[position], reply)

    def _built_default(self, executor: Executor) -> Program:
        if self._default_program is None:
            scheduled = self._default.scheduled
            (reply,) = executor.build([build_job(scheduled.func, self._target)])
            if reply.error is not None:
                message = f"cannot build `{self.task.name}` by the default rules: {reply.error}"
                raise TuningError(Diagnostic(message, self.task.func.span))
            self._default_program = Program(reply.blobs[0], scheduled.packings)
        return self._default_program

    def _record(self, candidate: Candidate, reply: Message) -> Record:
        task = self.task
        trace = self._own_space and candidate.scheduled.trace.as_json()
        key = task.workload, self._machine, task.name, task.sizes
        record = Record(*key, candidate.decisions, trace=trace, **reply.header)
        self._database.commit(record)
        self.history.append(record)
        self._search.learn(record.decisions, record.speedup)
        return record


def tune_tasks(
    tasks: Sequence[Task],
    database: Database,
    executor: Executor,
    target: Target,
    max_trials_global: int,
    *,
    max_trials_per_task: int | None = None,
    num_trials_per_iter: int = 8,
    strategy: Strategy = "evolutionary",
    round_robin: bool = False,
    seed: int | None = None,
    progress: Progress | None = None,
) -> None:
    """Run trials of some tasks, and record them in a database.

    Each round of trials goes to the task with the greatest product of weight and time, divided by
    the number of trials that it has had.

    Args:
        tasks: Results of `extract_tasks`.
        database: Where the trials are recorded.
        executor: What builds and measures the candidates.
        target: What to tune for.
        max_trials_global: The total number of trials, including those that the database has
            already.
        max_trials_per_task: The most trials for one kernel.
        num_trials_per_iter: The number of trials in one round.
        seed: The seed of the search.
        strategy: "evolutionary" mutates the best candidates and ranks the results with a cost
            model, "unguided" mutates without one, and "random" only samples.
        round_robin: Whether each round goes to the task that has had the fewest trials instead.
        progress: A function `(task, record, trials_done)` that is called after each trial.

    Raises:
        TuningError: If a number of trials or the strategy is invalid.
    """
    limit = max_trials_global if max_trials_per_task is None else max_trials_per_task
    for count in (max_trials_global, limit, num_trials_per_iter - 1):
        if not isinstance(count, int) or count < 0:
            raise TuningError("a number of trials is an integer, and a round has at least one")
    if strategy not in get_args(Strategy):
        raise TuningError(f"the strategy is one of {get_args(Strategy)}, not {strategy!r}")
    if strategy == "evolutionary":
        forests()  # a missing library is reported before any work is done
    database.create_file()
    rng = random.Random(seed)
    tuners = [_TaskTuner(task, target, database, rng, strategy) for task in tasks]
    done = sum(len(tuner.history) for tuner in tuners)
    while done < max_trials_global and (tuners := [t for t in tuners if len(t.history) < limit]):
        tuner = max(
            tuners, key=lambda t: (-len(t.history) if round_robin else t.priority, t.task.weight)
        )
        had = len(tuner.history)
        wanted = num_trials_per_iter if had >= _FIRST_TRIALS else _FIRST_TRIALS - had
        for record in tuner.run(min(wanted, limit - had, max_trials_global - done), executor):
            done += 1
            if progress is not None:
                progress(tuner.task, record, done)
        if len(tuner.history) == had:
            tuners.remove(tuner)
