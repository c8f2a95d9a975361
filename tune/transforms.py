"""Tuning as passes and as a pipeline, under TVM's names."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from ..ir import Diagnostic, IRModule
from ..ir.target import TargetLike
from ..passes.manager import Pass, Sequential, module_pass, pass_factory
from ..passes.pipelines import get_pipeline
from .database import Database
from .errors import TuningError
from .integration import apply_database, tune_relax, tune_tir


@pass_factory
def MetaScheduleTuneTIR(work_dir: str, max_trials_global: int, target: TargetLike = "llvm") -> Pass:
    """Tune the prim_funcs of a module. The module itself is unchanged.

    Args:
        work_dir: The folder of the database.
        max_trials_global: The total number of trials.
        target: What to tune for.
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        tune_tir(mod, target, work_dir, max_trials_global)
        return mod

    return module_pass(transform, 0, "MetaScheduleTuneTIR")


@pass_factory
def MetaScheduleTuneIRMod(
    params: Mapping[str, Any] | None = None,
    work_dir: str = "weft-tuning",
    max_trials_global: int = 200,
    max_trials_per_task: int | None = None,
    op_names: Iterable[str] | None = None,
    target: TargetLike = "llvm",
) -> Pass:
    """Tune a module's kernels, dividing the trials among them by their share of its time.

    Args:
        params: Arrays by name, which first replace those parameters of `main`.
        work_dir: The folder of the database.
        max_trials_global: The total number of trials, including those that the database has
            already.
        max_trials_per_task: The most trials for one kernel.
        op_names: If given, only kernels whose names contain one of these are tuned.
        target: What to tune for.
    """
    options: dict[str, Any] = {"max_trials_per_task": max_trials_per_task, "op_names": op_names}

    def transform(mod: IRModule, _: object) -> IRModule:
        tune_relax(mod, params, target, work_dir, max_trials_global, **options)
        return mod

    return module_pass(transform, 0, "MetaScheduleTuneIRMod")


@pass_factory
def MetaScheduleApplyDatabase(
    work_dir: str | None = None, enable_warning: bool = False, target: TargetLike = "llvm"
) -> Pass:
    """Give each kernel its best schedule from a database.

    A kernel that has none better than the default is left to the default rules.

    Args:
        work_dir: The folder of the database. By default, that of the enclosing `with database:`
            block is used.
        enable_warning: Whether to warn about kernels for which the database has no schedule.
        target: What the kernels will run on.
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        database = Database.current() if work_dir is None else Database(work_dir)
        if database is None:
            raise TuningError("MetaScheduleApplyDatabase needs a `work_dir`, or `with database:`")
        if work_dir is not None and database.path and not database.path.exists():
            raise TuningError(Diagnostic(f"there is no {database.path}", help="tune first"))
        missing: list[Any] = []
        tuned = apply_database(mod, database, target, missing.append)
        if enable_warning and (names := [name for name, func in mod.items() if func in missing]):
            warnings.warn(f"no tuned schedule beats the default: {', '.join(names)}", stacklevel=2)
        return tuned

    return module_pass(transform, 0, "MetaScheduleApplyDatabase")


def static_shape_tuning_pipeline(
    total_trials: int,
    target: TargetLike = "llvm",
    work_dir: str = "tuning_logs",
    cpu_weight_prepack: bool = False,
    max_trials_per_task: int | None = None,
) -> Pass:
    """Fuse a model, tune its kernels, and give each its best schedule.

    Args:
        total_trials: The budget, which includes the trials in `work_dir`. With 0, nothing is
            measured, and any earlier results are applied.
        target: The target to tune for.
        work_dir: The folder of the database.
        cpu_weight_prepack: Whether to end with the "pack_params" pipeline, which moves all work
            on the weights of each function `f` into `f_transform_params`.
        max_trials_per_task: The most trials for one kernel.
    """

    def tune(mod: IRModule, _: object) -> IRModule:
        database = Database(work_dir)
        if total_trials:
            limit = max_trials_per_task
            tune_relax(mod, None, target, database, total_trials, max_trials_per_task=limit)
        return apply_database(mod, database, target) if len(database) else mod

    packing = [get_pipeline("pack_params", target=target)] if cpu_weight_prepack else []
    steps = [get_pipeline("fuse"), module_pass(tune, 0, "TuneAndApplyDatabase"), *packing]
    return Sequential(steps, name="static_shape_tuning")
