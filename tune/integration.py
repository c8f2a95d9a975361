"""Tune a whole module or one kernel, and compile with the results."""

from __future__ import annotations

import inspect
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from ..codegen import compile
from ..ir import BaseFunc, Diagnostic, IRModule, Target, as_target, relax, tir
from ..ir.target import TargetLike
from ..passes.apply_default_schedule import schedule_kernels
from ..passes.context import PassContext, as_tuple
from ..passes.graph.interprocedural.bind_params import BindParams
from ..passes.loop import target_cpu
from ..passes.rewriter import relax_functions
from ..runtime import Executable
from ..schedule import Schedule
from ..schedule.rules import Scheduled, schedule_for_cpu
from .database import Database, Record
from .errors import TuningError
from .executors import Executor, LocalExecutor
from .jobs import WRONG_RESULT, Message, Program, artifact_bytes, measure_job
from .machine_id import machine_key
from .spaces import replay
from .tasks import Sizes, Task, as_kernels, extract_tasks, workload_key
from .tuner import tune_tasks

FilePath = str | os.PathLike[str]


def apply_database(
    mod: IRModule,
    database: Database,
    target: TargetLike,
    on_missing: Callable[[Any], None] | None = None,
) -> IRModule:
    """`mod` with the best known schedule for each kernel that has one better than the default."""
    machine, cpu = machine_key(target), target_cpu(target)

    def scheduler(func: tir.PrimFunc, constants: frozenset[int]) -> Scheduled | None:
        if record := database.best(workload_key(func, constants), machine):
            return replay(record, func, constants, cpu)
        if constants and database.best(workload_key(func, ()), machine):
            # Otherwise this call would get the other calls' schedule, and lose its packing.
            return schedule_for_cpu(func, cpu, constants)
        if on_missing is not None and not constants:
            on_missing(func)
        return None

    return schedule_kernels(mod, scheduler)


def _bound(mod: IRModule | BaseFunc, params: Mapping[str, Any] | None) -> IRModule:
    mod = mod if isinstance(mod, IRModule) else IRModule.from_expr(mod)
    return BindParams("main", params)(mod) if params else mod


def _check_options(options: Mapping[str, Any]) -> None:
    parameters = inspect.signature(tune_tasks).parameters.values()
    known = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    for name in options.keys() - known:
        listed = ", ".join(["sizes", "op_names", "space", "executor", *known])
        raise TuningError(Diagnostic(f"tuning has no option `{name}`", help=f"it has: {listed}"))


def _named(tasks: list[Task], parts: Sequence[str]) -> list[Task]:
    chosen = [task for task in tasks if any(part in task.name for part in parts)]
    if tasks and not chosen:
        names = f"the kernels: {', '.join(task.name for task in tasks)}"
        raise TuningError(Diagnostic(f"no kernel's name holds one of {list(parts)}", help=names))
    return chosen


def tune_relax(
    mod: IRModule | BaseFunc,
    params: Mapping[str, Any] | None = None,
    target: TargetLike | None = None,
    work_dir: FilePath | Database = "weft-tuning",
    max_trials_global: int = 200,
    *,
    sizes: Mapping[str, int] | None = None,
    op_names: Iterable[str] | None = None,
    space: Callable[[Schedule], Any] | None = None,
    executor: Executor | None = None,
    **options: Any,
) -> Database:
    """Tune the kernels of a module, and record the results in a database.

    At the end, the whole model is timed with and without the tuned kernels. If they do not help,
    the database records that the default schedules should stay.

    Args:
        mod: A module or a function.
        params: Arrays by name, which first replace those parameters of `main`.
        target: What to tune for. By default it is the machine that the executor measures on.
        work_dir: A database, or the folder of one.
        max_trials_global: The total number of trials, including those that the database has
            already.
        sizes: The value at which to measure each symbolic size, by name.
        op_names: If given, only kernels whose names contain one of these are tuned.
        space: A function that schedules a `Schedule` with its sampling instructions. By default,
            the choices of the default rules are searched.
        executor: What builds and measures the candidates; a `LocalExecutor` by default.
        **options: The keyword arguments of `tune_tasks`.

    Returns:
        The database, for `compile_relax`.

    Raises:
        TuningError: If an option is invalid, or the database cannot be read.
    """
    _check_options(options)
    mod = _bound(mod, params)
    database = work_dir if isinstance(work_dir, Database) else Database(work_dir)
    tasks = extract_tasks(mod, sizes)
    if op_names is not None:
        tasks = _named(tasks, as_tuple(op_names, "op_names", "names"))
    for task in tasks:
        task.space = space
    with ExitStack() as stack:
        executor = executor or stack.enter_context(LocalExecutor())
        target = executor.target() if target is None else as_target(target)
        tune_tasks(tasks, database, executor, target, max_trials_global, **options)
        reply = confirm_on_whole_model(mod, tasks, database, executor, target, Sizes(sizes))
    if reply is not None and reply.error is not None:
        warnings.warn(f"the whole model was not timed: {reply.error}", stacklevel=2)
    return database


def tune_tir(
    mod: IRModule | tir.PrimFunc,
    target: TargetLike | None = None,
    work_dir: FilePath | Database = "weft-tuning",
    max_trials_global: int = 64,
    **options: Any,
) -> Database:
    """Tune one prim_func, or each prim_func of a module.

    Args:
        mod: The prim_func or the module.
        target: What to tune for. By default it is the machine that the executor measures on.
        work_dir: A database, or the folder of one.
        max_trials_global: The total number of trials, including those that the database has
            already.
        **options: The keyword arguments of `tune_relax`, such as `space`.

    Returns:
        The database, for `compile_tir`.
    """
    mod = _bound(mod, None)
    kernels = mod.without_functions(*(name for name, _ in relax_functions(mod)))
    return tune_relax(kernels, None, target, work_dir, max_trials_global, **options)


def compile_relax(
    database: Database,
    mod: IRModule | BaseFunc,
    target: TargetLike = "llvm",
    params: Mapping[str, Any] | None = None,
    **options: Any,
) -> Executable:
    """Compile a module with the best schedules in a database.

    Args:
        database: The result of `tune_relax`.
        mod: The module that was tuned.
        target: What to compile for.
        params: Arrays by name, which first replace those parameters of `main`.
        **options: The keyword arguments of `weft.compile`.

    Returns:
        The executable. Kernels that have no better schedule get the default one.
    """
    tuned = apply_database(as_kernels(_bound(mod, params)), database, target)
    return compile(tuned, target, **options)


def compile_tir(
    database: Database, mod: IRModule | tir.PrimFunc, target: TargetLike = "llvm"
) -> Schedule:
    """Schedule one prim_func in the best way that a database knows.

    Args:
        database: The result of `tune_tir`.
        mod: The prim_func that was tuned, or a module of it.
        target: What to schedule for.

    Returns:
        A `Schedule` that holds the result, which may be the default schedule.
    """
    func = mod["main"] if isinstance(mod, IRModule) else mod
    record, cpu = database.best(workload_key(func, ()), machine_key(target)), target_cpu(target)
    best = replay(record, func, frozenset(), cpu) if record else schedule_for_cpu(func, cpu)
    return Schedule(best.func.with_attr("tir.is_scheduled", True))


def entry_function(mod: IRModule) -> str | None:
    """The graph function by which a model is timed: "main", or else its first public one."""
    public = [name for name, func in relax_functions(mod) if not func.is_private]
    return "main" if "main" in public else next(iter(public), None)


def compare_models(
    default: Executable,
    candidate: Executable,
    func: relax.Function,
    executor: Executor,
    sizes: Sizes,
) -> Message:
    """Verify and time two builds of the function `func`, on generated arguments."""
    programs = (Program(artifact_bytes(each), {}) for each in (default, candidate))
    infos = sizes.fixed([param.struct_info for param in func.params])
    job = measure_job(next(programs), next(programs), infos, func.attrs["global_symbol"])
    ((_, reply),) = executor.measure([job])
    return reply


def confirm_on_whole_model(
    mod: IRModule,
    tasks: list[Task],
    database: Database,
    executor: Executor,
    target: Target,
    sizes: Sizes,
) -> Message | None:
    """Time the model with its tuned kernels and without, and veto them if they do not help.

    A kernel is tuned with its operands in cache, which in a model they may not be.
    If the model cannot run on made-up arguments, the kernels' own times stand.
    """
    machine, entry = machine_key(target), entry_function(mod)
    improved = [task for task in tasks if database.best(task.workload, machine)]
    if not improved or entry is None:
        return None
    with PassContext.current().replace(instruments=()):
        builds = compile(mod, target), compile_relax(database, mod, target)
    reply = compare_models(*builds, mod[entry], executor, sizes)
    if reply.error is not None and not reply.error.startswith(WRONG_RESULT):
        return reply
    if reply.error is not None or reply.header["seconds"] > reply.header["default_seconds"]:
        for task in improved:
            key = task.workload, machine, task.name, task.sizes
            database.commit(Record(*key, {}, veto=True, **reply.header))
    return reply
