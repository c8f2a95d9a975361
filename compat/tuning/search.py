"""TVM's search strategies, and a search in which a program may replace any part.

Unlike Weft's tuner, this one neither compares a candidate with the default schedule nor checks its
results. A record that it commits counts as one that the user supplied.
"""

from __future__ import annotations

import copy
import random
import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any, ClassVar

from ... import tune
from ...schedule import Schedule, ScheduleError, Trace
from ..members import as_programs_see
from .measuring import (
    BuilderInput,
    LocalBuilder,
    LocalRunner,
    PyBuilder,
    PyRunner,
    RunnerInput,
    RunnerResult,
)
from .records import PyDatabase, TensorInfo, TuningRecord

_TRIES_FOR_EACH = 20
_DRAWN_FOR_EACH = 4
"""How many candidates a cost model ranks for each one that is measured."""


@dataclass
class MeasureCandidate:
    sch: Schedule
    args_info: Sequence[TensorInfo] | None


class _Choice:
    """One of TVM's strategies, cost models or schedulers. `kind` selects Weft's counterpart."""

    kind: ClassVar[str]

    def __init__(self, *args: Any, **options: Any) -> None:
        pass

    def clone(self) -> Any:
        return copy.copy(self)


def _choice(name: str, kind: str) -> type[_Choice]:
    return type(name, (_Choice,), {"kind": kind, "__module__": __name__})


XGBModel, RandomModel = _choice("XGBModel", "xgb"), _choice("RandomModel", "random")
GradientBased = _choice("GradientBased", "gradient")
RoundRobin = _choice("RoundRobin", "round-robin")


class PyCostModel:
    """A cost model of your own. Define `update` and `predict`, whose best score is the highest."""


class SearchStrategy(_Choice):
    """Proposes candidates by drawing the decisions of a space's schedules again."""

    @staticmethod
    def create(kind: Any = "evolutionary", *args: Any, **options: Any) -> SearchStrategy:
        if isinstance(kind, SearchStrategy):
            return kind
        kinds = {each.kind: each for each in (EvolutionarySearch, ReplayTrace, ReplayFunc)}
        if not isinstance(kind, str) or kind not in kinds:
            raise tune.TuningError(f"`strategy` is one of {list(kinds)}, not {kind!r}")
        return kinds[kind](*args, **options)

    def _initialize_with_tune_context(self, context: Any) -> None:
        self._context = context
        self._rng = random.Random(None if context.rand_state == -1 else context.rand_state)

    def pre_tuning(
        self,
        max_trials: int,
        num_trials_per_iter: int,
        design_spaces: Sequence[Schedule],
        database: Any = None,
        cost_model: Any = None,
    ) -> None:
        self._left, self._batch, self._cost_model = max_trials, num_trials_per_iter, cost_model
        self._sketches = [each.trace for each in design_spaces]
        self._space = self._context.space_generator.native()
        self._measured: list[tuple[float, Trace]] = []

    def post_tuning(self) -> None:
        self._left = 0

    def generate_measure_candidates(self) -> list[MeasureCandidate] | None:
        return self._chosen(min(self._left, self._batch)) or None

    def notify_runner_results(self, measure_candidates: Any, results: Any) -> None:
        self._left = max(self._left - len(results), 0)
        for candidate, result in zip(measure_candidates, results, strict=True):
            if result.run_secs:
                seconds = statistics.fmean(map(float, result.run_secs))
                self._measured.append((seconds, candidate.sch.trace))

    def _chosen(self, count: int) -> list[MeasureCandidate]:
        return list(islice(self._candidates(count * _TRIES_FOR_EACH), count))

    def _candidates(self, tries: int) -> Iterator[MeasureCandidate]:
        for _ in range(tries):
            sch = Schedule(self._context.mod, seed=self._rng.getrandbits(32))
            with suppress(ScheduleError):
                self._proposal().apply_to_schedule(sch, remove_postproc=True)
                arguments = TensorInfo.from_prim_func(sch.func)
                yield MeasureCandidate(self._space.finished(sch), arguments)

    def _proposal(self) -> Trace:
        trace = self._rng.choice(self._sketches)
        for position in trace.decisions:
            trace = trace.with_decision(position, None)
        return trace


class PySearchStrategy(SearchStrategy):
    """A strategy of your own."""


class ReplayTrace(SearchStrategy):
    kind = "replay-trace"


class ReplayFunc(SearchStrategy):
    kind = "replay-func"

    def _proposal(self) -> Trace:
        return self._rng.choice(self._context.generate_design_space()).trace


class EvolutionarySearch(SearchStrategy):
    """Also mutates the fastest candidates, and lets a `PyCostModel` choose among the results."""

    kind = "evolutionary"

    def _proposal(self) -> Trace:
        fastest = sorted(self._measured, key=lambda pair: pair[0])[: self._batch]
        parent = self._rng.choice(fastest)[1] if fastest and self._rng.random() < 0.8 else None
        return (parent and self._space.mutated(parent, self._rng)) or super()._proposal()

    def _chosen(self, count: int) -> list[MeasureCandidate]:
        if not hasattr(self._cost_model, "predict") or not count:
            return super()._chosen(count)
        drawn = super()._chosen(count * _DRAWN_FOR_EACH)
        scores = zip(self._cost_model.predict(self._context, drawn), drawn, strict=True)
        return [each for _, each in sorted(scores, key=lambda pair: -pair[0])[:count]]


class MeasureCallback:
    """Sees each round's results. Its first argument is the `SearchLoop`."""

    def apply(
        self, task_scheduler: Any, task_id: int, candidates: Any, builds: Any, results: Any
    ) -> None:
        raise NotImplementedError


class AddToDatabase(MeasureCallback):
    def apply(
        self, task_scheduler: Any, task_id: int, candidates: Any, builds: Any, results: Any
    ) -> None:
        task, database = task_scheduler.tasks_[task_id], task_scheduler.database_
        workload = as_programs_see(database, "commit_workload")(task.mod)
        for each, result in zip(candidates, results, strict=True):
            if result.run_secs:
                facts = result.run_secs, task.target, each.args_info
                record = TuningRecord(each.sch.trace, workload, *facts)
                as_programs_see(database, "commit_tuning_record")(record)


class UpdateCostModel(MeasureCallback):
    def apply(
        self, task_scheduler: Any, task_id: int, candidates: Any, builds: Any, results: Any
    ) -> None:
        if hasattr(model := task_scheduler.cost_model_, "update"):
            model.update(task_scheduler.tasks_[task_id], candidates, results)


class RemoveBuildArtifact(MeasureCallback):
    def apply(
        self, task_scheduler: Any, task_id: int, candidates: Any, builds: Any, results: Any
    ) -> None:
        for path in (Path(each.artifact_path) for each in builds if each.artifact_path):
            path.unlink(missing_ok=True)
            with suppress(OSError):
                path.parent.rmdir()


def has_own_parts(values: Iterable[Any]) -> bool:
    """Whether some arguments of a tuning function need a `SearchLoop`."""
    own = PyBuilder, PyRunner, PyCostModel, PySearchStrategy, PyDatabase, MeasureCallback
    flat = (part for each in values for part in (each if isinstance(each, list) else [each]))
    return any(isinstance(each, own) for each in flat)


class SearchLoop:
    """Gives each task in turn a round of proposing, building and measuring."""

    def __init__(
        self,
        tasks: Sequence[Any],
        database: Any,
        *,
        max_trials_per_task: int | None = None,
        num_trials_per_iter: int = 64,
        builder: Any = "local",
        runner: Any = "local",
        cost_model: Any = None,
        measure_callbacks: Any = "default",
        task_scheduler: Any = None,
        module_equality: str = "structural",
    ) -> None:
        self.tasks_, self.database_, self.cost_model_ = tasks, database, cost_model
        self._limit, self._batch = max_trials_per_task, num_trials_per_iter
        self._builder: Any = LocalBuilder() if builder == "local" else builder
        self._runner: Any = LocalRunner() if runner == "local" else runner
        defaults = AddToDatabase(), RemoveBuildArtifact(), UpdateCostModel()
        self._callbacks = defaults if measure_callbacks == "default" else measure_callbacks

    def run(self, trials: int) -> None:
        for task in self.tasks_:
            limit = trials if self._limit is None else self._limit
            task.pre_tuning(limit, self._batch, None, self.database_, self.cost_model_)
        finished: set[int] = set()
        for number, task in cycle(enumerate(self.tasks_)):
            if trials <= 0 or len(finished) == len(self.tasks_):
                break
            if number not in finished and (candidates := task.generate_measure_candidates()):
                self._measure(number, candidates[:trials])
                trials -= len(candidates)
            else:
                finished.add(number)
        for task in self.tasks_:
            task.post_tuning()

    def _measure(self, number: int, candidates: list[MeasureCandidate]) -> None:
        task = self.tasks_[number]
        builds = self._builder.build(
            [BuilderInput(each.sch.mod, task.target) for each in candidates]
        )
        inputs = [
            RunnerInput(build.artifact_path, task.target.kind, each.args_info or ())
            for each, build in zip(candidates, builds, strict=True)
            if build.error_msg is None
        ]
        futures = iter(self._runner.run(inputs))
        results = [
            next(futures).result() if each.error_msg is None else RunnerResult(None, each.error_msg)
            for each in builds
        ]
        task.notify_runner_results(candidates, results)
        for callback in self._callbacks:
            callback.apply(self, number, candidates, builds, results)
