"""Take each unscheduled kernel to machine code in one job, which is cached or sent to a worker.

A job schedules a kernel, runs the loop passes on it and compiles it. Its key is known before any
of that, so a model whose weights have changed repeats none of it. In the module, a declaration
takes the kernel's place: a prim_func that has the parameters and no code.

A job's result refers to source lines only by the numbers of the kernel's spans. It therefore
holds for the same kernel at other lines, and errors and remarks show those.
"""

from __future__ import annotations

import gc
import json
import os
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

from ..analysis.arith.statements import forget_analyzers
from ..analysis.call_graph import CallGraph
from ..analysis.overlap import ParameterUses, Use
from ..ir import IRModule, Span, Target, load_json, save_json, tir
from ..ir.attrs import IS_SCHEDULED
from ..ir.diagnostic import WARNING_COUNT
from ..ir.node import set_field
from ..passes.apply_default_schedule import default_scheduler, schedule_kernels
from ..passes.context import PassContext
from ..passes.loop import lowering_passes
from ..passes.loop.buffer_layout import symbolic_sizes
from ..passes.manager import ModulePass, Pass, Sequential
from ..runtime.errors import WeftError
from ..runtime.native.code import num_threads
from ..runtime.process_state import RARE_COLLECTIONS
from ..schedule.rules import Scheduled
from ..schedule.trace import Trace
from .cache import delaying_stores, find_entry, store_entry
from .cache_keys import Hints, cache_key, context_settings, hints_of
from .llvm.library import Check, CompiledKernel, Kernel, compile_objects, join_entry, split_entry
from .remarks import remarks_on
from .vm.program import Declared
from .workers import Workers

_COMPILED_AS = "tir.compiled_as"
"""The attribute that ties a declaration to its code. It is random, so no script can forge it."""
_HINTS_PER_WORKER = 4000
"""Kernels with so many nodes and names take about twice as long as a worker takes to start."""


class _Job(NamedTuple):
    func: tir.PrimFunc
    weights: frozenset[int]
    """The positions of the parameters that the schedule may have packed."""
    target: Target
    hints: Hints

    def key(self) -> str:
        settings = sorted(self.weights), context_settings()
        return cache_key(self.func, self.hints, self.target, "kernel", settings)

    def run(self) -> bytes:
        """The result: a cache entry that describes the compiled kernel, and holds its objects."""
        scheduled = default_scheduler(self.target)(self.func, self.weights)
        mod = IRModule({"kernel": scheduled.func.with_attr(IS_SCHEDULED, True)})
        func = Sequential(lowering_passes(self.target))(mod)["kernel"]
        kernel, objects = compile_objects({"kernel": func}, self.target)["kernel"]
        remarks = remarks_on(func)
        signature = func.params, [*scheduled.packings.items()], remarks
        description = {
            "signature": save_json(signature, spans=False),
            "uses": ParameterUses({}).of(func),
            "remark_spans": [self._number(each.span) for each in remarks],
            "symbol": kernel.symbol,
            "checks": [(*said, self._number(span)) for *said, span in kernel.checks],
        }
        return join_entry(description, objects)

    def _number(self, span: Span | None) -> int:
        """A span that is not the kernel's stands for that of the whole kernel."""
        return self.hints.spans.get(span, 0)

    def run_and_store(self, key: str) -> bytes:
        warnings_before, result = WARNING_COUNT.value, self.run()
        if WARNING_COUNT.value == warnings_before:
            store_entry(key, result)
        if gc.isenabled():
            # This is cheapest now, while the job's garbage is still in the processor's cache.
            # The analyzers' results are most of the young objects, and need no scan to be freed.
            forget_analyzers()
            gc.collect(0)
        return result

    def request(self, key: str, settings: Any) -> bytes:
        """What `run_request` takes."""
        kernel = save_json((self.func, sorted(self.weights), self.target))
        return json.dumps([key, settings, kernel]).encode()


def run_request(request: bytes) -> bytes:
    """Run a job in a worker. One that would warn or fail is declined, since no user would see."""
    key, settings, kernel = json.loads(request)
    func, weights, target = load_json(kernel)
    with suppress(WeftError), PassContext(**settings), RARE_COLLECTIONS, delaying_stores():
        job = (hints := hints_of(func)) and _Job(func, frozenset(weights), target, hints)
        # An equal key shows that this process has the same kernel, options and processor.
        if job and job.key() == key:
            warnings_before, result = WARNING_COUNT.value, job.run_and_store(key)
            return result if WARNING_COUNT.value == warnings_before else b""
    return b""


class KernelJobs:
    """The jobs of one compilation for a CPU, under a context that `context_settings` describes."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._hints: dict[tir.PrimFunc, Hints] = {}
        self._results: dict[str, bytes] = {}
        self._compiled: dict[Any, Declared] = {}

    def in_place_of(self, schedule: Pass) -> Pass:
        """A pass like `schedule`, an `ApplyDefaultSchedule`, that leaves declarations."""
        return ModulePass(self._declare_kernels, schedule.info)

    def compiled_kernels(self, mod: IRModule) -> dict[str, Declared]:
        """The code of the declarations in `mod`, by their names."""
        found = {name: self._compiled.get(f.attrs.get(_COMPILED_AS)) for name, f in mod.items()}
        return {name: compiled for name, compiled in found.items() if compiled}

    def _declare_kernels(self, mod: IRModule, _: PassContext) -> IRModule:
        hints = {func: hints_of(func) for func in _independent_kernels(mod)}
        self._hints = {func: each for func, each in hints.items() if each is not None}
        size = sum(len(each.values) for each in self._hints.values())
        if num_threads() > 1 and size >= _HINTS_PER_WORKER:
            self._run_in_parallel(self._jobs_of(mod))
        return schedule_kernels(mod, self._schedule)

    def _job(self, func: tir.PrimFunc, weights: frozenset[int]) -> _Job:
        return _Job(func, weights, self._target, self._hints[func])

    def _jobs_of(self, mod: IRModule) -> list[_Job]:
        """The jobs that scheduling will ask for, except those of a packed kernel's other calls."""
        asked: list[tuple[tir.PrimFunc, frozenset[int]]] = []
        schedule_kernels(mod, lambda *request: asked.append(request))
        with_weights = {func for func, weights in asked if weights}
        return [
            self._job(func, weights)
            for func, weights in asked
            if func in self._hints and (weights or func not in with_weights)
        ]

    def _run_in_parallel(self, jobs: Iterable[_Job]) -> None:
        # Workers take the largest first, so that none of those is left to run alone at the end.
        by_key = {job.key(): job for job in sorted(jobs, key=lambda job: -len(job.hints.values))}
        self._results = {key: result for key in by_key if (result := find_entry(key))}
        missing = {key: job for key, job in by_key.items() if key not in self._results}
        size = sum(len(job.hints.values) for job in missing.values())
        count = min(size // _HINTS_PER_WORKER, len(missing) - 1, num_threads() - 1)
        with closing(Workers(run_request, count)) as workers:
            for key, job in missing.items():
                request = partial(job.request, key, context_settings())
                workers.submit(partial(job.run_and_store, key), request)
            self._results |= zip(missing, workers.results(), strict=True)

    def _schedule(self, func: tir.PrimFunc, weights: frozenset[int]) -> Scheduled:
        if func not in self._hints:
            return default_scheduler(self._target)(func, weights)
        key = (job := self._job(func, weights)).key()
        return self._declare(
            job, self._results.get(key) or find_entry(key) or job.run_and_store(key)
        )

    def _declare(self, job: _Job, result: bytes) -> Scheduled:
        """Keep the code of a job's result, and give its declaration."""
        (description, objects), spans = split_entry(result), list(job.hints.spans)
        params, packings, remarks = load_json(description["signature"])
        for param, original in zip(params, job.func.params, strict=True):
            set_field(param, "span", original.span)
        for remark, number in zip(remarks, description["remark_spans"], strict=True):
            set_field(remark, "span", spans[number])
        declaration = job.func.replace(params=params, body=tir.Evaluate(0), remarks=remarks)
        checks = tuple(Check(text, kind, spans[at]) for text, kind, at in description["checks"])
        kernel = Kernel(description["symbol"], symbolic_sizes(declaration), checks)
        token = os.urandom(16).hex()
        self._compiled[token] = Declared(
            CompiledKernel(kernel, objects), list(map(Use, description["uses"]))
        )
        return Scheduled(declaration.with_attr(_COMPILED_AS, token), dict(packings), Trace())


def _independent_kernels(mod: IRModule) -> list[tir.PrimFunc]:
    """The kernels that neither call others nor are called by them, and take no bare pointers.

    A caller checks a bare pointer against the buffers that the kernel's body declares on it.
    """
    graph = CallGraph(dict(mod.items()))
    callees = {f: graph.reached_from(f.body) for _, f in mod.items() if isinstance(f, tir.PrimFunc)}
    called = {callee for each in callees.values() for callee in each}
    return [
        func
        for func, reached in callees.items()
        if not reached
        and func not in called
        and not any(isinstance(each, tir.Var) and each.dtype == "handle" for each in func.params)
    ]
