"""Run a prim_func, whether it is made of blocks, scheduled, or lowered."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np

from ..analysis.call_graph import CallGraph
from ..ir import DiagnosticError, IRModule, dtype_info, tir, walk
from ..printer.recursion_limit import HIGHER_RECURSION_LIMIT
from . import packed
from .arguments import bound_parameters
from .errors import InterpreterError
from .expressions import Evaluator, along_axis
from .independent_loops import Loop, independent_loops, is_regular, loop_parts
from .initialization import inits_of
from .memory import Pointer, active
from .scalars import Value, convert
from .summation import LongSums

MAX_NESTED_CALLS = 256
"""How deep prim_funcs may call each other, as in compiled code."""

_WITHOUT_RESULT = ("assume", "prefetch", "tvm_storage_sync")
_PACKED_CALLS = ("call_packed", "tvm_call_packed", "call_cpacked", "tvm_call_cpacked")


class _Break(Exception):
    pass


class _Continue(Exception):
    pass


class _Return(Exception):
    pass


def run_prim_func(func: tir.PrimFunc, *args: Any, mod: IRModule | None = None) -> Any:
    """Run `func`, which writes its array arguments in place; give its result, if it has one."""
    with np.errstate(all="ignore"):
        return _run(func, args, mod, depth=0, sizes={})


def _run(
    func: tir.PrimFunc,
    args: Sequence[Any],
    mod: IRModule | None,
    depth: int,
    sizes: dict[Any, Value],
) -> Any:
    try:
        kernel = _Kernel(func, mod, depth)
        kernel.values |= sizes
        with bound_parameters(func, args, kernel, mod):
            return kernel.run()
    except DiagnosticError as error:
        raise error.located(func.span) from None


class _Kernel(Evaluator):
    """One call of one prim_func."""

    def __init__(self, func: tir.PrimFunc, mod: IRModule | None, depth: int) -> None:
        super().__init__()
        self._func = func
        self._mod = mod
        self._depth = depth
        self._plan: set[Loop] | None = None
        """The loops of the current nest that are vectorised with NumPy."""
        self._regular: dict[Loop, bool] = {}
        self._at_once: list[tuple[int, bool]] = []
        """For each loop that is running vectorised, its count and whether it is a thread loop."""
        self._threads: dict[str, Value] = {}
        self._owners = set(func.buffers)
        """The buffers that are parameters or allocations, and not views."""
        self._long_sums = LongSums(self)
        self._cooperates = any(
            isinstance(each, tir.Call) and each.op == "tvm_storage_sync" for each in walk(func.body)
        )

    def run(self) -> Any:
        try:
            self.execute(self._func.body)
        except _Return as returned:
            return returned.args[0]
        return None

    def execute(self, stmt: tir.Stmt) -> None:
        try:
            self._execute(stmt)
        except DiagnosticError as error:
            raise error.located(stmt.span) from None

    def _execute(self, stmt: tir.Stmt) -> None:
        match stmt:
            case tir.BufferStore(predicate=None):
                self._store(stmt)
            case tir.BufferStore(predicate=tir.PrimExpr() as predicate):
                with self.where(self.evaluate(predicate)) as reached:
                    if reached:
                        self._store(stmt)
            case tir.Block():
                with self.where(stmt.predicate is None or self.evaluate(stmt.predicate)) as reached:
                    if reached:
                        self._run_block(stmt)
            case tir.SeqStmt():
                for each in stmt.seq:
                    self.execute(each)
            case tir.For() | tir.LaunchThread():
                self._run_nest(stmt)
            case tir.IfThenElse():
                condition = self.evaluate(stmt.condition)
                self._execute_where(condition, stmt.then_case)
                self._execute_where(~condition, stmt.else_case)
            case tir.Bind():
                self.values[stmt.var] = self.evaluate(stmt.value)
            case tir.AllocBuffer(buffer=buffer):
                sizes = self.offsets(buffer.shape)
                if buffer.strides and all(sizes):
                    pairs = zip(sizes, self.offsets(buffer.strides), strict=True)
                    sizes = [1 + sum((size - 1) * stride for size, stride in pairs)]
                self._allocate(buffer.data, buffer.dtype, sizes)
                self._owners.add(buffer)
                self.views[buffer] = self.make_view(buffer)
            case tir.Allocate():
                self._allocate(stmt.buffer_var, stmt.dtype, self.offsets(stmt.extents))
            case tir.AllocateConst():
                self.values[stmt.buffer_var] = Pointer.to(stmt.data.numpy())
            case tir.DeclBuffer():
                self.views[stmt.buffer] = self.make_view(stmt.buffer)
            case tir.AssertStmt():
                if np.any(active(~self.evaluate(stmt.condition), self.mask)):
                    raise InterpreterError(stmt.message or "an assertion failed")
            case tir.Evaluate():
                self.evaluate(stmt.value)
            case tir.AttrStmt() | tir.BufferRealize():
                self.execute(stmt.body)
            case tir.While():
                with suppress(_Break):
                    while self._iterate_where(self.evaluate(stmt.condition), stmt.body):
                        continue
            case _:
                self._jump(stmt)

    def _jump(self, stmt: tir.Stmt) -> None:
        if self.mask is not None:
            raise InterpreterError("threads that synchronise must all leave a loop together")
        if isinstance(stmt, tir.Return):
            raise _Return(None if stmt.value is None else self.evaluate(stmt.value))
        raise _Break if isinstance(stmt, tir.Break) else _Continue

    def _execute_where(self, condition: Value, stmt: tir.Stmt | None) -> None:
        with self.where(condition) as reached:
            if reached and stmt is not None:
                self.execute(stmt)

    def _iterate_where(self, condition: Value, body: tir.Stmt) -> bool:
        """Run one iteration of a loop, and say whether there was one to run."""
        with self.where(condition) as reached, suppress(_Continue):
            if reached:
                self.execute(body)
        return reached

    def _store(self, stmt: tir.BufferStore) -> None:
        if self._long_sums.add(stmt):
            return
        value = self.evaluate(stmt.value)
        self.view(stmt.buffer).store(self.access_indices(stmt.indices), value, self.mask)

    def _allocate(self, data: tir.Var, dtype: str, sizes: Sequence[Any]) -> None:
        if any(np.any(size < 0) for size in sizes):
            raise InterpreterError(f"`{data.name}` is allocated with a negative size")
        size = int(np.max(math.prod(sizes))) * dtype_info(dtype).itemsize
        shared = data.pointer is not None and data.pointer.storage_scope.startswith("shared")
        copies = [1 if shared and threads else count for count, threads in self._at_once]
        self.values[data] = Pointer.allocate(size, dtype, (*reversed(copies), 1))

    def _run_block(self, block: tir.Block) -> None:
        for axis, value in zip(block.iter_vars, block.iter_values, strict=True):
            self.values[axis.var] = convert(self.evaluate(value), axis.var.dtype)
            if axis.dom is not None:
                at, start, extent = self.offsets([axis.var, axis.dom.min, axis.dom.extent])
                outside = (at < start) | (at - start >= extent)
                if outside is not False and np.any(active(outside, self.mask)):
                    name = f"`{axis.var.name}` of block `{block.name_hint}`"
                    raise InterpreterError(f"the axis {name} leaves its domain")
        for match in block.match_buffers:
            self.match_region(match)
        if block.init is not None:
            at_start = [
                self.values[axis.var] == (0 if axis.dom is None else self.evaluate(axis.dom.min))
                for axis in block.iter_vars
                if axis.kind is tir.IterKind.REDUCE
            ]
            self._execute_where(reduce(np.logical_and, at_start, True), block.init)
        self.execute(block.body)

    def _run_nest(self, loop: Loop) -> None:
        """Run a loop, first finding the independent loops if it is the outermost of a nest."""
        if self._plan is not None or self._at_once:
            self._run_loop(loop)
            return
        if loop not in self._regular:
            self._regular[loop] = is_regular(loop) and not self._cooperates
        self._plan = independent_loops(loop, self) if self._regular[loop] else None
        self._run_loop(loop)
        self._plan = None

    def _run_loop(self, loop: Loop) -> None:
        var, bounds, thread = loop_parts(loop)
        start, trips, step = self.loop_range(bounds)
        count = int(np.max(trips))
        if isinstance(loop, tir.For) and np.any(trips == 0):
            self._execute_where(trips == 0, inits_of(loop))
        # Threads that synchronise must advance in lockstep, as vectorised iterations do.
        in_step = self._cooperates and thread is not None and thread.startswith("threadIdx")

        def iterate(done: Any) -> None:
            self.values[var] = convert(start + done * step, var.dtype)
            self._iterate_where(done < trips, loop.body)

        if thread in self._threads:
            iterate(self._threads[thread])
        elif count > 1 and (in_step or loop in (self._plan or ())):
            positions = along_axis(np.arange(count), len(self._at_once))
            outer_threads = self._threads
            if in_step and thread is not None:
                self._threads = {**outer_threads, thread: positions}
            self._at_once.append((count, in_step))
            iterate(positions)
            self._at_once.pop()
            self._threads = outer_threads
        else:
            with suppress(_Break), self._long_sums.during(loop, count):
                for position in range(count):
                    iterate(position)

    def call_with_effects(self, expr: tir.Call) -> Value:
        match expr.op, expr.args:
            case str(name), _ if name in _WITHOUT_RESULT:
                return np.int32(0)
            case str(name), (tir.StringImm(symbol), *args) if name in _PACKED_CALLS:
                result = packed.call(symbol, list(map(self.evaluate, args)))
                return convert(result or 0, expr.dtype) if expr.dtype != "void" else None
            case "call_extern" | "call_pure_extern", (tir.StringImm(symbol), *args):
                return self._call_kernel(symbol, args, expr.dtype)
            case str(), _:
                return super().call_with_effects(expr)
            case callee, args:
                return self._call_kernel(callee.name_hint, args, expr.dtype)

    def _call_kernel(self, name: str, args: Sequence[tir.PrimExpr], dtype: str) -> Value:
        callee = None if self._mod is None else find_function(self._mod, name)
        if not isinstance(callee, tir.PrimFunc):
            raise InterpreterError(f"the interpreter cannot call `{name}`: it is no prim_func here")
        if self._depth == MAX_NESTED_CALLS:
            raise InterpreterError(f"calls of prim_funcs are nested more than {self._depth} deep")
        values = [self.evaluate(each) for each in args]
        shapes = {b.data: view.shape for b, view in self.views.items() if b in self._owners}
        sizes = {
            var: convert(size, var.dtype)
            for var, size in CallGraph.callee_sizes(callee, args, shapes).items()
        }
        with HIGHER_RECURSION_LIMIT:
            result = _run(callee, values, self._mod, self._depth + 1, sizes)
        if dtype in ("void", "handle"):
            return result
        return convert(0 if result is None else result, dtype)


def find_function(mod: IRModule, symbol: str) -> Any:
    """The function of `mod` that has the name or the global symbol `symbol`, or None."""
    if symbol in mod:
        return mod[symbol]
    return next((f for _, f in mod.items() if f.attrs.get("global_symbol") == symbol), None)
