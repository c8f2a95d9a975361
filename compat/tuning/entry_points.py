"""`tvm.meta_schedule`'s everyday entry points, on `weft.tune`.

TVM's strategies, cost models and task schedulers choose among those of Weft's tuner. Their own
parameters, such as the size of a population, change nothing. If a program brings a part of its own,
such as a `PyCostModel`, `search.py` runs the search instead.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from ... import passes, tune
from ...ir import IRModule, Target
from ...schedule import Schedule
from ...tune.tasks import as_kernels
from ..members import as_programs_see
from ..target import target_or_current
from .measuring import LocalBuilder, LocalRunner
from .records import PyDatabase, apply_any_database, as_module, kernel_of, remember
from .search import SearchLoop, has_own_parts
from .spaces import TuneContext

_WITHOUT_EFFECT = ("task_name", "num_threads", "module_equality", "post_optimization")
"""These name a log, or tune how TVM's own search saves work."""
_CHOICES: dict[str, dict[Any, bool]] = {
    "strategy": {"evolutionary": True, "replay-trace": False, "replay-func": False},
    "cost_model": {"xgb": True, "mlp": True, "random": False, "none": False, None: False},
    "task_scheduler": {"gradient": True, "round-robin": False},
    "measure_callbacks": {"default": True},
}
"""For each argument, its values, the default first, and whether Weft's default serves them."""


def _takes_default(options: dict[str, Any], argument: str) -> bool:
    """Remove `argument` from `options`, and tell whether Weft's default serves its value."""
    known = _CHOICES[argument]
    given = options.pop(argument, next(iter(known)))
    kind = getattr(given, "kind", given)
    if not isinstance(kind, str | None) or kind not in known:
        raise tune.TuningError(f"`{argument}` is one of {list(known)}, not {given!r}")
    return known[kind]


def _search_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """`options`, with Weft's choice of a search in the place of TVM's."""
    native = {key: value for key, value in options.items() if key not in _WITHOUT_EFFECT}
    breeds, is_guided, is_weighted, _ = (_takes_default(native, each) for each in _CHOICES)
    strategy = "random" if not breeds else "evolutionary" if is_guided else "unguided"
    return native | {"strategy": strategy, "round_robin": not is_weighted}


def _executor(builder: Any, runner: Any) -> tune.LocalExecutor:
    builder = LocalBuilder() if builder == "local" else builder
    runner = LocalRunner() if runner == "local" else runner
    if not (isinstance(builder, LocalBuilder) and isinstance(runner, LocalRunner)):
        raise tune.TuningError('a builder or a runner is "local", or an object of its class')
    limits: Any = {"build_timeout": builder.timeout_sec, "run_timeout": runner.timeout_sec}
    return tune.LocalExecutor(builder.max_workers, **limits, **runner.server)


def _database(work_dir: Any, given: Any) -> Any:
    return (
        tune.Database(None if given == "memory" else work_dir) if isinstance(given, str) else given
    )


@contextmanager
def _tuning(
    work_dir: Any, target: Any, options: Mapping[str, Any]
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The database and the options of `weft.tune` for TVM's options."""
    native = _search_options(options)
    database = _database(work_dir, native.pop("database", "json"))
    if "space" in native:
        native["space"] = TuneContext(target=target, space_generator=native["space"]).own_space
    builder, runner = native.pop("builder", "local"), native.pop("runner", "local")
    if isinstance(cores := native.pop("num_tuning_cores", None), int) and builder == "local":
        builder = LocalBuilder(cores)
    with Profiler.timeit("Tuning"), _executor(builder, runner) as executor:
        yield database, {"executor": executor} | native


def _tune_each(tasks: list[ExtractedTask], work_dir: Any, trials: int, **options: Any) -> Any:
    shared = {key: options.pop(key) for key in ("space", "strategy", "seed") if key in options}
    contexts, weights = extracted_tasks_to_tune_contexts(tasks, work_dir, **shared)
    budget = {"work_dir": work_dir, "max_trials_global": trials}
    return tune_tasks(tasks=contexts, task_weights=weights, **budget, **options)


def tune_tir(mod: Any, target: Any, work_dir: Any, max_trials_global: int, **options: Any) -> Any:
    """Tune a prim_func, or each of a module, and return the database."""
    target = target_or_current(target)
    if has_own_parts(options.values()):
        kernels = mod if isinstance(mod, IRModule) else as_module(mod)
        return _tune_each(extract_tasks(kernels, target), work_dir, max_trials_global, **options)
    extract_tasks(mod, target)
    with _tuning(work_dir, target, options) as (database, native):
        return tune.tune_tir(mod, target, database, max_trials_global, **native)


def tune_relax(
    mod: Any, params: Any, target: Any, work_dir: Any, max_trials_global: int, **options: Any
) -> Any:
    """Tune the kernels of a model, and return the database."""
    target = target_or_current(target)
    tasks = extract_tasks(mod, target, params)
    if has_own_parts(options.values()):
        return _tune_each(tasks, work_dir, max_trials_global, **options)
    with _tuning(work_dir, target, options) as (database, native):
        return tune.tune_relax(mod, params, target, database, max_trials_global, **native)


def compile_tir(database: tune.Database, mod: Any, target: Any) -> Schedule:
    """The best known schedule of a prim_func, which may be the default one."""
    target = target_or_current(target)
    known = as_programs_see(database, "query_schedule")(as_module(mod), target, "main")
    return known or tune.compile_tir(tune.Database(None), kernel_of(mod), target)


def compile_relax(
    database: tune.Database, mod: Any, target: Any, params: Any = None, enable_warning: bool = False
) -> Any:
    """Compile a model with the database's schedules."""
    from ..build_api import compile

    target = target_or_current(target)
    mod = passes.BindParams("main", params)(mod) if params else mod
    return compile(apply_any_database(as_kernels(mod), database, target), target)


@dataclass
class ExtractedTask:
    """A kernel, as the "main" of `mod`, and how many calls of it a model makes."""

    task_name: str
    mod: IRModule
    target: Target
    dispatched: list[IRModule]
    weight: int
    native: tune.Task | None = field(default=None, repr=False)


def extract_tasks(
    mod: Any, target: Any, params: Any = None, module_equality: str = "structural"
) -> list[ExtractedTask]:
    """One task for each distinct kernel of a model. The kernels are remembered for the records."""
    mod = passes.BindParams("main", params)(mod) if params else mod
    target = target_or_current(target)
    found = [(task, as_module(task.func)) for task in tune.extract_tasks(mod)]
    for task, _ in found:
        remember(task.func, task.constants)
    return [ExtractedTask(task.name, own, target, [own], task.weight, task) for task, own in found]


def extracted_tasks_to_tune_contexts(
    extracted_tasks: Sequence[ExtractedTask],
    work_dir: Any,
    space: Any = None,
    strategy: Any = None,
    num_threads: Any = "physical",
    seed: int | None = None,
) -> tuple[list[TuneContext], list[float]]:
    """The `tasks` and the `task_weights` for `tune_tasks`."""
    contexts = []
    for task in extracted_tasks:
        contexts.append(
            TuneContext(
                task.mod,
                target=task.target,
                space_generator=space,
                search_strategy=strategy.clone() if hasattr(strategy, "clone") else strategy,
                task_name=task.task_name,
                rand_state=-1 if seed is None else seed,
            )
        )
        contexts[-1].native = task.native
    return contexts, [task.weight for task in extracted_tasks]


def tune_tasks(
    *,
    tasks: Sequence[TuneContext],
    task_weights: Sequence[float],
    work_dir: Any,
    max_trials_global: int,
    **options: Any,
) -> Any:
    """Share a budget of trials among kernels by their weights, and return the database."""
    if len(tasks) != len(task_weights) or not tasks:
        raise tune.TuningError("give one or more tasks, and a weight for each")
    if has_own_parts([*options.values(), *(each.search_strategy for each in tasks)]):
        database = _database(work_dir, options.pop("database", "json"))
        with Profiler.timeit("Tuning"):
            SearchLoop(tasks, database, **options).run(max_trials_global)
        return database
    natives = []
    for context, weight in zip(tasks, task_weights, strict=True):
        (task,) = [context.native] if context.native else tune.extract_tasks(as_module(context.mod))
        remember(task.func, task.constants)
        natives.append(
            replace(task, name=context.task_name, weight=weight, space=context.own_space)
        )
    # One search serves all the tasks, so the first chooses it.
    options.setdefault("strategy", tasks[0].search_strategy)
    options.setdefault("seed", None if tasks[0].rand_state == -1 else tasks[0].rand_state)
    with _tuning(work_dir, tasks[0].target, options) as (database, native):
        executor, target = native.pop("executor"), tasks[0].target
        tune.tune_tasks(natives, database, executor, target, max_trials_global, **native)
    return database


def _for_current_target(
    factory: Callable[..., passes.Pass], tunes: bool = True
) -> Callable[..., passes.Pass]:
    def make(*args: Any, **options: Any) -> passes.Pass:
        def run(mod: IRModule, context: Any) -> IRModule:
            if tunes:
                extract_tasks(mod, options.get("target"))
            return factory(*args, **{"target": target_or_current()} | options).apply(mod, context)

        return passes.module_pass(run, 0, factory(*args, **options).name)

    make.__name__, make.__doc__ = factory.__name__, factory.__doc__
    return make


MetaScheduleTuneTIR = _for_current_target(tune.MetaScheduleTuneTIR)
MetaScheduleTuneIRMod = _for_current_target(tune.MetaScheduleTuneIRMod)


def FewShotTuning(valid_count: int = 1, benchmark: bool = False) -> passes.Pass:
    """Schedule each kernel by the default rules, or with `benchmark` by the best of some trials."""

    def run(mod: IRModule, context: Any) -> IRModule:
        target, database = target_or_current(), tune.Database(None)
        if benchmark and (tasks := tune.extract_tasks(mod)):
            budget = {"max_trials_per_task": valid_count, "strategy": "random"}
            tune.tune_tir(mod, target, database, valid_count * len(tasks), **budget)
        tuned = apply_any_database(mod, database, target)
        return passes.ApplyDefaultSchedule(target).apply(tuned, context)

    return passes.module_pass(run, 0, "FewShotTuning")


_apply_database = _for_current_target(tune.MetaScheduleApplyDatabase, tunes=False)


def MetaScheduleApplyDatabase(*args: Any, **options: Any) -> passes.Pass:
    """Give kernels their best known schedules, from a folder or from the current database."""
    native = _apply_database(*args, **options)

    def run(mod: IRModule, context: Any) -> IRModule:
        if (own := PyDatabase.current()) is None:
            return native.apply(mod, context)
        return apply_any_database(mod, own, target_or_current(options.get("target")))

    return passes.module_pass(run, 0, native.name)


def derived_object(cls: type) -> type:
    """Leave a class as it is: in Weft, inheriting is enough."""
    return cls


class Profiler:
    """Inside `with Profiler():`, adds up the seconds of each `Profiler.timeit(name)`."""

    _open: ClassVar[list[tuple[Profiler, float]]] = []

    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}

    def __enter__(self) -> Profiler:
        self._open.append((self, time.perf_counter()))
        return self

    def __exit__(self, *_: object) -> None:
        self._add("Total", self._open.pop()[1])

    def _add(self, name: str, start: float) -> None:
        self._seconds[name] = self._seconds.get(name, 0) + time.perf_counter() - start

    @staticmethod
    def current() -> Profiler | None:
        return Profiler._open[-1][0] if Profiler._open else None

    @staticmethod
    @contextmanager
    def timeit(name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            if (profiler := Profiler.current()) is not None:
                profiler._add(name, start)

    def get(self) -> dict[str, float]:
        return dict(self._seconds)

    def table(self) -> str:
        rows = sorted(self._seconds.items(), key=lambda row: -row[1])
        return "\n".join(f"{seconds:10.3f} s  {name}" for name, seconds in rows)
