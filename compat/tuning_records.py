"""`tvm.meta_schedule.database`: TVM's workloads, records and queries, on Weft's `Database`."""

from __future__ import annotations

import math
import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .. import tune
from ..analysis import prim_func_struct_info
from ..ir import IRModule, relax, tir
from ..schedule import Schedule, Trace
from ..tune.machine_id import machine_key
from ..tune.tasks import workload_key
from .facade import facade
from .members import extends
from .target import target_or_current


def kernel_of(mod: Any) -> tir.PrimFunc:
    """A prim_func, or the "main" or only one of a module."""
    if isinstance(mod, IRModule):
        names = list(mod)
        mod = mod[names[0] if len(names) == 1 else "main"]
    if not isinstance(mod, tir.PrimFunc):
        raise tune.TuningError(f"a workload is a prim_func, not {type(mod).__name__}")
    return mod


def as_module(mod: Any) -> IRModule:
    """A module whose "main" is the kernel of `mod`."""
    return IRModule({"main": kernel_of(mod).with_attr("global_symbol", "main")})


@dataclass
class TensorInfo:
    """The dtype and the shape of an argument."""

    dtype: str
    shape: Sequence[int]

    @staticmethod
    def from_prim_func(func: tir.PrimFunc) -> list[TensorInfo]:
        infos = prim_func_struct_info(func).params or ()
        tensors = (info for info in infos if isinstance(info, relax.TensorStructInfo))
        return [
            TensorInfo(each.dtype, [getattr(n, "value", -1) for n in each.dims or ()])
            for each in tensors
        ]

    def as_json(self) -> list[Any]:
        return ["TENSOR", self.dtype, list(self.shape)]

    @staticmethod
    def from_json(json_obj: Sequence[Any]) -> TensorInfo:
        return TensorInfo(*json_obj[1:])


class Workload:
    """A kernel. A database stores only its `key`, so one that is read back has no `mod`."""

    def __init__(self, mod: Any, key: str | None = None) -> None:
        self.mod = mod
        self.key = key or workload_key(kernel_of(mod), ())


@dataclass
class TuningRecord:
    """One trial. Its `trace` is None if it holds decisions of Weft's default rules instead."""

    trace: Trace | None
    workload: Workload
    run_secs: Sequence[float] | None = None
    target: Any = None
    args_info: Any = None


def _shown(record: tune.Record, mod: Any = None, target: Any = None) -> TuningRecord:
    trace = None if record.trace is None else Trace.from_json(record.trace)
    seconds = [] if record.seconds is None else [record.seconds]
    return TuningRecord(trace, Workload(mod, record.workload), seconds, target)


def _ranked(database: tune.Database, key: str, machine: str | None = None) -> list[tune.Record]:
    """The trials of a workload that did not fail, the fastest first."""
    own = (r for r in database.records if r.workload == key and machine in (None, r.machine))
    usable = (each for each in own if each.error is None and not each.veto)
    return sorted(usable, key=lambda each: each.seconds or math.inf)


def query_schedule(
    database: tune.Database, mod: Any, target: Any, workload_name: str = "main"
) -> Schedule | None:
    """The best schedule of a kernel that has records, which may be the default one."""
    target, key = target_or_current(target), Workload(mod).key
    if not _ranked(database, key, machine_key(target)):
        return None
    best = database.best(key, machine_key(target))
    if best is None or best.trace is None:
        return tune.compile_tir(database, kernel_of(mod), target)
    sch = Schedule(as_module(mod))
    Trace.from_json(best.trace).apply_to_schedule(sch)
    return sch


@extends(tune.Database)
class _Database:
    query_schedule = query_schedule

    def query_ir_module(self: Any, mod: Any, target: Any, workload_name: str = "main") -> Any:
        sch = query_schedule(self, mod, target)
        return None if sch is None else sch.mod

    def query_tuning_record(self: Any, mod: Any, target: Any, workload_name: str = "main") -> Any:
        ranked = _ranked(self, Workload(mod).key, machine_key(target_or_current(target)))
        return _shown(ranked[0], mod, target) if ranked else None

    def query(
        self: Any, mod: Any, target: Any, *, workload_name: str = "main", kind: str = "schedule"
    ) -> Any:
        queries = {
            "schedule": query_schedule,
            "record": _Database.query_tuning_record,
            "ir_module": _Database.query_ir_module,
        }
        if kind not in queries:
            raise tune.TuningError(f"`kind` is one of {', '.join(queries)}, not {kind!r}")
        return queries[kind](self, mod, target)

    def get_all_tuning_records(self: Any) -> list[TuningRecord]:
        return [_shown(record) for record in self.records if not record.veto]

    def get_top_k(self: Any, workload: Workload, top_k: int) -> list[TuningRecord]:
        return [_shown(record, workload.mod) for record in _ranked(self, workload.key)[:top_k]]

    def commit_workload(self: Any, mod: Any) -> Workload:
        workload = Workload(mod)
        vars(self).setdefault("_workloads", set()).add(workload.key)
        return workload

    def has_workload(self: Any, mod: Any) -> bool:
        key = Workload(mod).key
        return key in vars(self).get("_workloads", ()) or any(
            r.workload == key for r in self.records
        )

    def commit_tuning_record(self: Any, record: TuningRecord) -> None:
        if record.trace is None:
            raise tune.TuningError("only a record with a trace can be committed")
        seconds = statistics.fmean(map(float, record.run_secs or [0]))
        key = record.workload.key, machine_key(target_or_current(record.target)), "main", [], {}
        self.commit(
            tune.Record(*key, seconds if 0 < seconds < 1e9 else None, trace=record.trace.as_json())
        )


@facade(tune.Database, lambda value: isinstance(value, tune.Database) and value.path is not None)
def JSONDatabase(
    path_workload: Any = None,
    path_tuning_record: Any = None,
    *,
    work_dir: Any = None,
    allow_missing: bool = True,
    module_equality: str = "structural",
) -> Any:
    """The database in `work_dir`, or else in the folder of `path_tuning_record`."""
    if work_dir is None and path_tuning_record is None:
        raise tune.TuningError("a JSONDatabase needs its `work_dir`")
    database = tune.Database(work_dir or os.path.dirname(path_tuning_record))
    if not allow_missing and database.path and not database.path.exists():
        raise tune.TuningError(f"there is no {database.path}")
    return database


@facade(tune.Database, lambda value: isinstance(value, tune.Database) and value.path is None)
def MemoryDatabase(module_equality: str = "structural") -> Any:
    """A database that is not stored."""
    return tune.Database(None)


def create(kind: str = "json", *args: Any, **options: Any) -> tune.Database:
    """A database of the kind "json" or "memory"."""
    if kind not in ("json", "memory"):
        raise tune.TuningError(f'the kind of a database is "json" or "memory", not {kind!r}')
    return (JSONDatabase if kind == "json" else MemoryDatabase)(*args, **options)


@facade(tune.Database, create=create)
def Database(work_dir: Any) -> Any:
    """The database in `work_dir`."""
    return tune.Database(work_dir)
