"""Find the loops of a nest whose iterations can run at once, as NumPy index arrays.

The analysis trusts neither a loop's kind nor a block's axes, and it needs no proofs: all sizes are
known at run time, so it computes the addresses. A loop is independent if no element that it writes
is accessed by two of its iterations.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ..analysis.arith import conjuncts
from ..ir import dtype_info, find_all, tir, walk
from ..ir.tir.intrinsics import PURE_INTRINSICS
from .errors import InterpreterError
from .expressions import Evaluator, along_axis
from .initialization import inits_of
from .memory import Pointer, Strided, View
from .scalars import Value, convert

_MAX_ELEMENTS = 1 << 26
_MAX_AXES = 24

Loop = tir.For | tir.LaunchThread


class _Unknown(Exception):
    """A value depends on the contents of memory, or has too many elements to enumerate."""


class _Level(NamedTuple):
    """One visit of a loop, whose axis is its position among the loops around it."""

    loop: Loop
    extent: int
    axis: int


class _Access(NamedTuple):
    view: View
    terms: list[Any]
    conditions: tuple[np.ndarray, ...]
    writes: bool


def loop_parts(loop: Loop) -> tuple[tir.Var, tuple[tir.PrimExpr, ...], str | None]:
    """A loop's variable; its start, extent and step; and the thread that it is bound to."""
    zero, one = tir.const(0), tir.const(1)
    if isinstance(loop, tir.LaunchThread):
        return loop.var, (zero, loop.extent, one), loop.thread_tag
    step = one if loop.step is None else loop.step
    return loop.loop_var, (loop.min, loop.extent, step), loop.thread_binding


def is_regular(loop: Loop) -> bool:
    """Whether every effect of `loop` is a store, and all its control flow is loops and tests."""
    return not any(
        isinstance(each, (tir.While, tir.Break, tir.Continue, tir.Return))
        or (isinstance(each, tir.Call) and each.op not in PURE_INTRINSICS)
        for each in walk(loop)
    )


def independent_loops(nest: Loop, state: Evaluator) -> set[Loop] | None:
    """The independent loops of a regular nest, or None if that is too costly to find out."""
    survey = _AddressCollector(nest, state)
    try:
        survey.visit(nest)
        return survey.verdict()
    except (_Unknown, InterpreterError):
        # If the program is at fault, running it step by step reports where.
        return None


def _require_small(*values: Value) -> None:
    if np.broadcast(*values).size > _MAX_ELEMENTS:
        raise _Unknown


class _AddressCollector(Evaluator):
    """Walks a nest once, with an array axis for every loop, and records the addresses."""

    def __init__(self, nest: Loop, state: Evaluator) -> None:
        super().__init__(dict(state.values))
        self.views = dict(state.views)
        self._nest = nest
        self._levels: list[_Level] = []
        self._conditions: tuple[np.ndarray, ...] = ()
        self._accesses: list[tuple[_Access, tuple[_Level, ...]]] = []
        self._allocated_inside: dict[int, int] = {}
        """For the memory of each allocation in the nest, the number of loops around it."""
        self._dependent: set[Loop] = set()

    def load(self, expr: tir.BufferLoad) -> Value:
        raise _Unknown

    def variable(self, var: tir.Var) -> Value:
        if var not in self.values:
            raise _Unknown
        return self.values[var]

    def combine(self, expr: tir.BinaryOp, a: Value, b: Value) -> Value:
        _require_small(a, b)
        return super().combine(expr, a, b)

    def visit(self, stmt: tir.Stmt) -> None:
        match stmt:
            case tir.SeqStmt():
                for each in stmt.seq:
                    self.visit(each)
            case tir.For() | tir.LaunchThread():
                self._visit_loop(stmt)
            case tir.Block():
                self._visit_block(stmt)
            case tir.IfThenElse():
                self._note_reads(stmt.condition)
                self._visit_under(stmt.condition, stmt.then_case)
                self._visit_under(tir.Not(stmt.condition), stmt.else_case)
            case tir.AttrStmt() | tir.BufferRealize():
                self.visit(stmt.body)
            case tir.BufferStore():
                self._note_reads(stmt)
                self._note(stmt, writes=True)
            case tir.Bind():
                self._bind(stmt.var, stmt.value)
            case tir.AllocBuffer(buffer=buffer):
                self._allocate(buffer.data, buffer.dtype, buffer.shape)
                self.views.pop(buffer, None)
            case tir.Allocate():
                self._allocate(stmt.buffer_var, stmt.dtype, stmt.extents)
            case tir.AllocateConst():
                self.values[stmt.buffer_var] = Pointer.to(stmt.data.numpy())
            case tir.DeclBuffer():
                self.views[stmt.buffer] = self.make_view(stmt.buffer)
            case _:
                self._note_reads(stmt)

    def _bind(self, var: tir.Var, value: tir.PrimExpr) -> None:
        self._note_reads(value)
        self.values.pop(var, None)
        with suppress(_Unknown):
            self.values[var] = self.evaluate(value)

    def _allocate(self, data: tir.Var, dtype: str, shape: Sequence[tir.PrimExpr]) -> None:
        sizes = self.offsets(shape)
        if not all(isinstance(size, int) and size >= 0 for size in sizes):
            raise _Unknown
        copied = math.prod(sizes)
        if copied > _MAX_ELEMENTS:
            raise _Unknown
        memory = np.empty(copied * dtype_info(dtype).itemsize, np.uint8)
        self.values[data] = Pointer(memory, memory.size)
        self._allocated_inside[id(memory)] = len(self._levels)
        # Each vectorised iteration needs its own copy.
        for level in reversed(self._levels):
            copied *= level.extent
            if copied > _MAX_ELEMENTS:
                self._dependent.add(level.loop)

    def _visit_loop(self, loop: Loop) -> None:
        var, bounds, _ = loop_parts(loop)
        self._note_reads(bounds)
        self.values.pop(var, None)
        try:
            start, trips, step = self.loop_range(bounds)
        except _Unknown:
            self._dependent.add(loop)
            self.visit(loop.body)
            return
        count, outer = int(np.max(trips)), self._conditions
        if count <= 1:
            self._dependent.add(loop)
            self.values[var] = convert(start, var.dtype)
            if count == 1:
                self.visit(loop.body)
            elif isinstance(loop, tir.For) and (inits := inits_of(loop)) is not None:
                self.visit(inits)
            return
        if count > _MAX_ELEMENTS or len(self._levels) == _MAX_AXES:
            raise _Unknown
        done = along_axis(np.arange(count), len(self._levels))
        _require_small(start, done, trips, step)
        self.values[var] = convert(start + done * step, var.dtype)
        if isinstance(trips, np.ndarray):
            self._conditions += (done < trips,)
        self._levels.append(_Level(loop, count, len(self._levels)))
        self.visit(loop.body)
        self._levels.pop()
        self._conditions = outer

    def _visit_block(self, block: tir.Block) -> None:
        for var, value in block.bindings.items():
            self._bind(var, value)
        for match in block.match_buffers:
            self.match_region(match)
        self._note_reads(block.predicate)
        self._visit_under(block.predicate, block.init)
        self._visit_under(block.predicate, block.body)

    def _visit_under(self, condition: tir.PrimExpr | None, stmt: tir.Stmt | None) -> None:
        outer = self._conditions
        self._conditions += self._known_parts(condition)
        if stmt is not None and all(each.any() for each in self._conditions[len(outer) :]):
            self.visit(stmt)
        self._conditions = outer

    def _known_parts(self, condition: tir.PrimExpr | None) -> tuple[np.ndarray, ...]:
        known = []
        for part in conjuncts(condition):
            with suppress(_Unknown):
                known.append(np.asarray(self.evaluate(part)))
        return tuple(each for each in known if not each.all())

    def _note_reads(self, root: Any) -> None:
        for each in walk(root):
            if isinstance(each, tir.Let):
                self.values.pop(each.var, None)
            elif isinstance(each, tir.BufferLoad):
                self._note(each, writes=False)

    def _note(self, access: tir.BufferLoad | tir.BufferStore, writes: bool) -> None:
        view = self.view(access.buffer)
        conditions = self._conditions + self._known_parts(access.predicate)
        indices = []
        for axis, (index, size) in enumerate(zip(access.indices, view.shape, strict=True)):
            try:
                indices.append(self.access_indices([index])[0])
            except _Unknown:
                # An index into an empty axis is out of bounds, which running the loop reports.
                choices = np.arange(np.max(size, initial=1))
                indices.append(along_axis(choices, len(self._levels) + axis))
        private_to = self._allocated_inside.get(id(view.pointer.memory), 0)
        noted = _Access(view, view.terms(indices), conditions, writes)
        self._accesses.append((noted, tuple(self._levels[private_to:])))

    def verdict(self) -> set[Loop]:
        inside: dict[_Level, dict[Any, list[_Access]]] = defaultdict(lambda: defaultdict(list))
        for access, levels in self._accesses:
            elements = access.view.elements
            for level in levels:
                inside[level][elements.ctypes.data, elements.itemsize, elements.size].append(access)
        for level, groups in inside.items():
            if level.loop not in self._dependent and not _independent(level, list(groups.values())):
                self._dependent.add(level.loop)
        loops = [*find_all(self._nest, tir.For), *find_all(self._nest, tir.LaunchThread)]
        return set(loops) - self._dependent


def _is_written(group: list[_Access]) -> bool:
    return any(access.writes for access in group)


def _independent(level: _Level, groups: list[list[_Access]]) -> bool:
    """`groups` are the accesses inside the loop, sorted by the memory that they touch."""
    for one, other in combinations(groups, 2):
        overlap = np.may_share_memory(one[0].view.elements, other[0].view.elements)
        if overlap and _is_written(one + other):
            return False
    return all(
        _is_disjoint_across_iterations(level, group) for group in groups if _is_written(group)
    )


def _is_disjoint_across_iterations(level: _Level, accesses: list[_Access]) -> bool:
    """Whether each element is touched by at most one iteration of the loop."""
    positions = along_axis(np.arange(level.extent), level.axis)
    for access in accesses:
        shape = np.broadcast(*access.terms).shape
        if len(shape) < positions.ndim or shape[-positions.ndim] == 1:
            return False
    form, *others = {Strided.of(access.terms) for access in accesses}
    if form is not None and not others and form.is_one_to_one():
        return True
    owners = np.full(accesses[0].view.elements.size, -1, np.int32)
    claims = [_touched_elements(access, positions) for access in accesses]
    for places, claimants in claims:
        owners[places] = claimants
    return all((owners[places] == claimants).all() for places, claimants in claims)


def _touched_elements(access: _Access, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List the elements that `access` may touch, each with the iteration that touches it."""
    _require_small(*access.terms)
    places = np.asarray(sum(access.terms))
    made = (places >= 0) & (places < access.view.elements.size)
    for condition in access.conditions:
        if np.broadcast(condition, places).shape == places.shape:
            made &= condition
    return places[made], np.broadcast_to(positions, places.shape)[made]
