"""`tvm.meta_schedule`'s everyday entry points, on `weft.tune`.

TVM's strategies, cost models and task schedulers choose among those of Weft's tuner. Their own
parameters, such as the size of a population, change nothing.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from .. import passes, tune
from ..ir import IRModule, Target
from ..schedule import Schedule
from ..tune.integration import apply_database
from ..tune.tasks import as_kernels
from .target import target_or_current
from .tuning_records import as_module, kernel_of, query_schedule

_WITHOUT_EFFECT = ("task_name", "num_threads", "module_equality", "post_optimization")
"""These name a log, or tune how TVM's own search saves work."""
_CHOICES: dict[str, dict[Any, bool]] = {
    "strategy": {"evolutionary": True, "replay-trace": False, "replay-func": False},
    "cost_model": {"xgb": True, "mlp": True, "random": False, "none": False, None: False},
    "task_scheduler": {"gradient": True, "round-robin": False},
    "measure_callbacks": {"default": True},
}
"""For each argument, its values, the default first, and whether Weft's default serves them."""


class _Choice:
    """One of TVM's search strategies, cost models or task schedulers, given as an object."""

    kind: ClassVar[str]

    def __init__(self, *args: Any, **options: Any) -> None:
        pass


def _choice(name: str, kind: str) -> type[_Choice]:
    return type(name, (_Choice,), {"kind": kind, "__module__": __name__})


EvolutionarySearch = _choice("EvolutionarySearch", "evolutionary")
ReplayTrace, ReplayFunc = (
    _choice("ReplayTrace", "replay-trace"),
    _choice("ReplayFunc", "replay-func"),
)
XGBModel, RandomModel = _choice("XGBModel", "xgb"), _choice("RandomModel", "random")
GradientBased, RoundRobin = (
    _choice("GradientBased", "gradient"),
    _choice("RoundRobin", "round-robin"),
)


def _takes_default(options: dict[str, Any], argument: str) -> bool:
    """Remove `argument` from `options`, and tell whether Weft's default serves its value."""
    known = _CHOICES[argument]
    given = options.pop(argument, next(iter(known)))
    kind = given.kind if isinstance(given, _Choice) else given
    if not isinstance(kind, str | None) or kind not in known:
        raise tune.TuningError(f"`{argument}` is one of {list(known)}, not {given!r}")
    return known[kind]


def _search_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """`options`, with Weft's choice of a search in the place of TVM's."""
    native = {key: value for key, value in options.items() if key not in _WITHOUT_EFFECT}
    breeds, is_guided, is_weighted, _ = (_takes_default(native, each) for each in _CHOICES)
    strategy = "random" if not breeds else "evolutionary" if is_guided else "unguided"
    return native | {"strategy": strategy, "round_robin": not is_weighted}


class PostOrderApply:
    """The space of Weft's default rules."""

    def generate_design_space(self, mod: IRModule, target: Any = None) -> list[Schedule]:
        return [compile_tir(tune.Database(None), mod, target)]


@dataclass
class ScheduleFn:
    """The space of what a function draws with a schedule's sampling instructions."""

    sch_fn: Callable[[Schedule], Any]
    sch_rules: Any = None
    postprocs: Any = None
    mutator_probs: Any = None

    def generate_design_space(self, mod: IRModule, target: Any = None) -> list[Schedule]:
        result = self.sch_fn(sch := Schedule(mod))
        return list(result) if isinstance(result, (list, tuple)) else [result or sch]


def _generator(space: Any) -> PostOrderApply | ScheduleFn:
    if isinstance(space, (PostOrderApply, ScheduleFn)):
        return space
    if callable(space):
        return ScheduleFn(space)
    if space not in (None, "post-order-apply"):
        raise tune.TuningError(f'a space is "post-order-apply" or a function, not {space!r}')
    return PostOrderApply()


@dataclass
class LocalBuilder:
    """How many processes build candidates, and how long each may take."""

    max_workers: int | None = None
    timeout_sec: float = 60


@dataclass
class EvaluatorConfig:
    """TVM's numbers of runs. Weft chooses its own, and times the default in turn."""

    number: int = 3
    repeat: int = 1
    min_repeat_ms: int = 100
    enable_cpu_cache_flush: bool = False


@dataclass
class LocalRunner:
    """How long the measurement of one candidate may take."""

    timeout_sec: float = 60
    evaluator_config: EvaluatorConfig | None = None


def _executor(builder: Any, runner: Any) -> tune.LocalExecutor:
    builder = LocalBuilder() if builder == "local" else builder
    runner = LocalRunner() if runner == "local" else runner
    if not (isinstance(builder, LocalBuilder) and isinstance(runner, LocalRunner)):
        raise tune.TuningError(
            "the builder and the runner are local; for a server or a cluster, see weft.tune"
        )
    limits: Any = {"build_timeout": builder.timeout_sec, "run_timeout": runner.timeout_sec}
    return tune.LocalExecutor(builder.max_workers, **limits)


@contextmanager
def _tuning(work_dir: Any, options: Mapping[str, Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The database and the options of `weft.tune` for TVM's options."""
    native = _search_options(options)
    database = native.pop("database", "json")
    if not isinstance(database, tune.Database):
        database = tune.Database(None if database == "memory" else work_dir)
    if "space" in native:
        native["space"] = getattr(_generator(native["space"]), "sch_fn", None)
    builder, runner = native.pop("builder", "local"), native.pop("runner", "local")
    if isinstance(cores := native.pop("num_tuning_cores", None), int) and builder == "local":
        builder = LocalBuilder(cores)
    with Profiler.timeit("Tuning"), _executor(builder, runner) as executor:
        yield database, {"executor": executor} | native


def tune_tir(mod: Any, target: Any, work_dir: Any, max_trials_global: int, **options: Any) -> Any:
    """Tune a prim_func, or each of a module, and return the database."""
    with _tuning(work_dir, options) as (database, native):
        return tune.tune_tir(mod, target_or_current(target), database, max_trials_global, **native)


def tune_relax(
    mod: Any, params: Any, target: Any, work_dir: Any, max_trials_global: int, **options: Any
) -> Any:
    """Tune the kernels of a model, and return the database."""
    target = target_or_current(target)
    with _tuning(work_dir, options) as (database, native):
        return tune.tune_relax(mod, params, target, database, max_trials_global, **native)


def compile_tir(database: tune.Database, mod: Any, target: Any) -> Schedule:
    """The best known schedule of a prim_func, which may be the default one."""
    target = target_or_current(target)
    return query_schedule(database, mod, target) or tune.compile_tir(
        database, kernel_of(mod), target
    )


def compile_relax(
    database: tune.Database, mod: Any, target: Any, params: Any = None, enable_warning: bool = False
) -> Any:
    """Compile a model with the database's schedules."""
    from .build_api import compile

    target = target_or_current(target)
    mod = passes.BindParams("main", params)(mod) if params else mod
    return compile(apply_database(as_kernels(mod), database, target), target)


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
    """One task for each distinct kernel of a model."""
    mod = passes.BindParams("main", params)(mod) if params else mod
    target = target_or_current(target)
    found = [(task, as_module(task.func)) for task in tune.extract_tasks(mod)]
    return [ExtractedTask(task.name, own, target, [own], task.weight, task) for task, own in found]


class TuneContext:
    """A kernel to tune, with its target and its space."""

    def __init__(
        self,
        mod: Any = None,
        *,
        target: Any = None,
        space_generator: Any = None,
        search_strategy: Any = None,
        task_name: str = "main",
        rand_state: int = -1,
        num_threads: Any = "physical",
        logger: Any = None,
    ) -> None:
        self.mod = None if mod is None else as_module(mod)
        self.target = target_or_current(target)
        self.space_generator = _generator(space_generator)
        self.search_strategy, self.task_name = search_strategy, task_name
        self.rand_state, self.num_threads = rand_state, num_threads
        self.native: tune.Task | None = None

    def generate_design_space(self) -> list[Schedule]:
        """One schedule from the space."""
        return self.space_generator.generate_design_space(as_module(self.mod), self.target)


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
                search_strategy=strategy,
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
    natives = []
    for context, weight in zip(tasks, task_weights, strict=True):
        (task,) = [context.native] if context.native else tune.extract_tasks(as_module(context.mod))
        space = getattr(context.space_generator, "sch_fn", None)
        natives.append(replace(task, name=context.task_name, weight=weight, space=space))
    # One search serves all the tasks, so the first chooses it.
    options.setdefault("strategy", tasks[0].search_strategy or "evolutionary")
    options.setdefault("seed", None if tasks[0].rand_state == -1 else tasks[0].rand_state)
    with _tuning(work_dir, options) as (database, native):
        executor, target = native.pop("executor"), tasks[0].target
        tune.tune_tasks(natives, database, executor, target, max_trials_global, **native)
    return database


def _for_current_target(factory: Callable[..., passes.Pass]) -> Callable[..., passes.Pass]:
    def make(*args: Any, **options: Any) -> passes.Pass:
        def run(mod: IRModule, context: Any) -> IRModule:
            return factory(*args, **{"target": target_or_current()} | options).apply(mod, context)

        return passes.module_pass(run, 0, factory(*args, **options).name)

    make.__name__, make.__doc__ = factory.__name__, factory.__doc__
    return make


MetaScheduleTuneTIR = _for_current_target(tune.MetaScheduleTuneTIR)
MetaScheduleTuneIRMod = _for_current_target(tune.MetaScheduleTuneIRMod)
MetaScheduleApplyDatabase = _for_current_target(tune.MetaScheduleApplyDatabase)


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
