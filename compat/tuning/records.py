"""`tvm.meta_schedule.database`: TVM's workloads, records and queries, on Weft's `Database`."""

from __future__ import annotations

import math
import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from ... import tune
from ...analysis import prim_func_struct_info
from ...ir import IRModule, relax, tir
from ...passes.loop.pipeline import target_cpu
from ...schedule import Schedule, Trace
from ...tune.integration import apply_database
from ...tune.machine_id import machine_key
from ...tune.spaces import replay
from ...tune.tasks import workload_key
from ..facade import facade
from ..members import as_programs_see, extends
from ..target import target_or_current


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


_REMEMBERED = 1024
_kernels: dict[str, tuple[tir.PrimFunc, frozenset[int]]] = {}
"""The latest kernels that a program has tuned or asked about, with their constants, by key."""


def remember(func: tir.PrimFunc, constants: frozenset[int] = frozenset()) -> str:
    """Keep a kernel, so that its records can show it and their traces. Return its key."""
    _kernels[key := workload_key(func, constants)] = func, constants
    if len(_kernels) > _REMEMBERED:
        del _kernels[next(iter(_kernels))]
    return key


class Workload:
    """A kernel. A database stores only its `key`, so `mod` is None unless it is remembered."""

    def __init__(self, mod: Any, key: str | None = None) -> None:
        self.key = key or remember(kernel_of(mod))
        is_known = mod is None and self.key in _kernels
        self.mod = as_module(_kernels[self.key][0]) if is_known else mod


@dataclass
class TuningRecord:
    """One trial."""

    trace: Trace | None
    workload: Workload
    run_secs: Sequence[float] | None = None
    target: Any = None
    args_info: Any = None

    def as_json(self) -> list[Any]:
        """The trace, the times, the target and the arguments, without the workload."""
        target = self.target and as_programs_see(self.target, "export")()
        arguments = self.args_info and [each.as_json() for each in self.args_info]
        times = self.run_secs and list(map(float, self.run_secs))
        return [self.trace and self.trace.as_json(), times, target, arguments]

    @staticmethod
    def from_json(json_obj: Sequence[Any], workload: Workload) -> TuningRecord:
        trace, times, target, arguments = json_obj
        arguments = arguments and list(map(TensorInfo.from_json, arguments))
        target = target and target_or_current(target)
        return TuningRecord(trace and Trace.from_json(trace), workload, times, target, arguments)


class _StoredRecord(TuningRecord):
    """A record of a database. One of Weft's rules holds decisions, from which a trace is made."""

    def __init__(self, record: tune.Record, mod: Any = None, target: Any = None) -> None:
        self._record, self.target = record, target
        self.workload = Workload(mod, record.workload)
        self.run_secs = [] if record.seconds is None else [record.seconds]
        if self.workload.mod is not None:
            self.args_info = TensorInfo.from_prim_func(kernel_of(self.workload.mod))

    @cached_property
    def trace(self) -> Trace | None:  # pyright: ignore[reportIncompatibleVariableOverride]
        if self._record.trace is not None:
            return Trace.from_json(self._record.trace)
        if (kernel := _kernels.get(self._record.workload)) is None:
            return None
        return replay(self._record, *kernel, target_cpu(target_or_current(self.target))).trace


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


def _query(
    database: Any, mod: Any, target: Any, *, workload_name: str = "main", kind: str = "schedule"
) -> Any:
    queries = {"schedule": "schedule", "record": "tuning_record", "ir_module": "ir_module"}
    if kind not in queries:
        raise tune.TuningError(f"`kind` is one of {', '.join(queries)}, not {kind!r}")
    return as_programs_see(database, f"query_{queries[kind]}")(mod, target, workload_name)


@extends(tune.Database)
class _Database:
    query_schedule = query_schedule

    def query_ir_module(self: Any, mod: Any, target: Any, workload_name: str = "main") -> Any:
        sch = query_schedule(self, mod, target)
        return None if sch is None else sch.mod

    def query_tuning_record(self: Any, mod: Any, target: Any, workload_name: str = "main") -> Any:
        ranked = _ranked(self, Workload(mod).key, machine_key(target_or_current(target)))
        return _StoredRecord(ranked[0], mod, target) if ranked else None

    query = _query

    def get_all_tuning_records(self: Any) -> list[TuningRecord]:
        return [_StoredRecord(record) for record in self.records if not record.veto]

    def get_top_k(self: Any, workload: Workload, top_k: int) -> list[TuningRecord]:
        return [
            _StoredRecord(record, workload.mod) for record in _ranked(self, workload.key)[:top_k]
        ]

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


class PyDatabase:
    """Your own database. Define `has_workload`, `commit_workload` and `get_top_k`, or a query."""

    _open: ClassVar[list[PyDatabase]] = []
    query = _query

    def query_tuning_record(self: Any, mod: Any, target: Any, workload_name: Any = None) -> Any:
        best = self.get_top_k(self.commit_workload(mod), 1) if self.has_workload(mod) else None
        return best[0] if best else None

    def query_schedule(self, mod: Any, target: Any, workload_name: Any = None) -> Any:
        if (record := self.query_tuning_record(mod, target, workload_name)) is None:
            return None
        record.trace.apply_to_schedule(sch := Schedule(as_module(mod)))
        return sch

    def query_ir_module(self, mod: Any, target: Any, workload_name: Any = None) -> Any:
        sch = self.query_schedule(mod, target, workload_name)
        return None if sch is None else sch.mod

    def __enter__(self) -> Any:
        PyDatabase._open.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        PyDatabase._open.pop()

    @staticmethod
    def current() -> PyDatabase | None:
        return PyDatabase._open[-1] if PyDatabase._open else None


class OrderedUnionDatabase(PyDatabase):
    """Answers each query from the first of some databases that has a record."""

    def __init__(self, *databases: Any) -> None:
        self.databases = databases

    def _rank(self, record: TuningRecord) -> float:
        return 0

    def _best(self, *query: Any) -> tuple[Any, TuningRecord | None]:
        found = ((db, as_programs_see(db, "query_tuning_record")(*query)) for db in self.databases)
        answers = [pair for pair in found if pair[1] is not None]
        return min(answers, key=lambda pair: self._rank(pair[1]), default=(None, None))

    def query_tuning_record(self, mod: Any, target: Any, workload_name: Any = "main") -> Any:
        return self._best(mod, target, workload_name)[1]

    def query_schedule(self, mod: Any, target: Any, workload_name: Any = "main") -> Any:
        database = self._best(mod, target, workload_name)[0]
        if database is None:
            return None
        return as_programs_see(database, "query_schedule")(mod, target, workload_name)


class UnionDatabase(OrderedUnionDatabase):
    """Answers each query with the fastest record of some databases."""

    def _rank(self, record: TuningRecord) -> float:
        return statistics.fmean(map(float, record.run_secs or [math.inf]))


class ScheduleFnDatabase(PyDatabase):
    """Schedules each kernel with a function, which returns whether it knew that kernel."""

    def __init__(self, schedule_fn: Any, module_equality: str = "structural") -> None:
        self.schedule_fn = schedule_fn

    def query_tuning_record(self, mod: Any, target: Any, workload_name: Any = "main") -> Any:
        sch = Schedule(as_module(mod).with_attr("task_name", workload_name))
        return (
            TuningRecord(sch.trace, Workload(mod), None, target) if self.schedule_fn(sch) else None
        )


def apply_any_database(mod: IRModule, database: Any, target: Any) -> IRModule:
    """`mod` with the schedules that Weft's database has, or that one of a program's gives."""
    if isinstance(database, tune.Database):
        return apply_database(mod, database, target)
    scheduled = {}
    for name, func in mod.items():
        if isinstance(func, tir.PrimFunc) and (
            sch := database.query_schedule(as_module(func), target, name)
        ):
            scheduled[name] = sch.func.replace(attrs=func.attrs).with_attr("tir.is_scheduled", True)
    return mod.with_functions(scheduled)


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


def create(kind: Any = "json", *args: Any, **options: Any) -> Any:
    """A database of a kind such as "json" or "memory", or that of a scheduling function."""
    if callable(kind):
        return ScheduleFnDatabase(kind, *args, **options)
    kinds = {
        "json": JSONDatabase,
        "memory": MemoryDatabase,
        "union": UnionDatabase,
        "ordered_union": OrderedUnionDatabase,
    }
    if kind not in kinds:
        raise tune.TuningError(f"the kind of a database is one of {list(kinds)}, not {kind!r}")
    return kinds[kind](*args, **options)


@facade(tune.Database, lambda value: isinstance(value, (tune.Database, PyDatabase)), create=create)
def Database(work_dir: Any) -> Any:
    """The database in `work_dir`."""
    return tune.Database(work_dir)
