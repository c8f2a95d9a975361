"""List a kernel's memory accesses in program order."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from ...ir import Node, children, tir
from ...ir.node import summary_of
from ...ir.tir.intrinsics import PURE_INTRINSICS
from ...ir.traverse import summary
from .access import Access, Place

OUTSIDE_WORLD = tir.decl_buffer((), "int32", "the_outside_world")
"""A pseudo-buffer for the state that a call with effects, or an early exit, may access."""

_ALWAYS_UNKNOWN = tir.Var("unknown", "bool")
_MAY_ACCESS = summary_of((tir.BufferLoad, tir.Call, tir.Cast, tir.Let))
"""Without one of these, an expression that is no pointer can neither use one nor let it escape."""


def _is_pointer(expr: Node) -> bool:
    return getattr(expr, "dtype", None) == "handle"


def _entered(place: Place, parent: tir.Stmt, child: tir.Stmt) -> Place:
    """The place of `child`, which is directly inside `parent`."""
    match parent:
        case tir.For():
            inner = place.looping(parent.loop_var, parent.hull)
            if parent.step is None:
                return inner
            if not parent.counts_up:
                return inner.under(_ALWAYS_UNKNOWN)
            return inner.under((parent.loop_var - parent.min) % parent.step == 0)
        case tir.LaunchThread():
            return place.looping(parent.var, tir.Range(0, parent.extent))
        case tir.While():
            return place.under(_ALWAYS_UNKNOWN)
        case tir.IfThenElse():
            taken = child is parent.then_case
            return place.under(parent.condition if taken else tir.Not(parent.condition))
        case tir.Block():
            return place.under(parent.predicate).binding(parent.bindings)
        case _:
            return place


def _after(place: Place, stmt: tir.Stmt) -> Place:
    """The place of the sibling that follows `stmt`."""
    return place.binding({stmt.var: stmt.value}) if isinstance(stmt, tir.Bind) else place


def place_of(func: tir.PrimFunc, path: Sequence[tir.Stmt]) -> Place:
    """The place of the last of `path`, a chain of statements that starts at `func`'s body."""
    place = Place(func)
    for parent, child in pairwise(path):
        for sibling in parent.seq if isinstance(parent, tir.SeqStmt) else ():
            if sibling is child:
                break
            place = _after(place, sibling)
        place = _entered(place, parent, child)
    return place


class Allocated(NamedTuple):
    """Where a function allocates some memory. `path` ends in the statement that does."""

    path: tuple[tir.Stmt, ...]
    place: Place


def collect_accesses(func: tir.PrimFunc) -> list[Access]:
    return Collector(func).found


class Collector:
    """Finds a function's accesses and allocations."""

    def __init__(self, func: tir.PrimFunc) -> None:
        self.found: list[Access] = []
        self.allocations: dict[tir.Var, Allocated] = {}
        self._buffers = {buffer.data: buffer for buffer in func.buffers}
        self._sources: dict[tir.Var, tir.BufferRegion] = {}
        self._starts: tir.Block | None = None
        self._visit(func.body, Place(func), ())

    def _visit(self, stmt: tir.Stmt, place: Place, above: tuple[tir.Stmt, ...]) -> None:
        path = (*above, stmt)
        match stmt:
            case tir.For():
                self._read((stmt.min, stmt.extent, stmt.step), place, path)
                self._visit(stmt.body, _entered(place, stmt, stmt.body), path)
            case tir.SeqStmt():
                for part in stmt.seq:
                    self._visit(part, place, path)
                    place = _after(place, part)
            case tir.BufferStore():
                self._read((stmt.value, *stmt.indices, stmt.predicate), place, path)
                self._add(stmt.buffer, stmt.indices, True, place, path, stmt.predicate is not None)
            case tir.Block():
                self._read((stmt.predicate, *stmt.iter_values), place, path)
                self._sources |= {each.buffer.data: each.source for each in stmt.match_buffers}
                inner = _entered(place, stmt, stmt.body)
                if stmt.init is not None:
                    outer, self._starts = self._starts, stmt
                    self._visit(stmt.init, inner.under(_first_iteration(stmt)), path)
                    self._starts = outer
                self._visit(stmt.body, inner, path)
            case tir.AllocBuffer() | tir.DeclBuffer():
                self._buffers.setdefault(stmt.buffer.data, stmt.buffer)
                if isinstance(stmt, tir.AllocBuffer):
                    self.allocations[stmt.buffer.data] = Allocated(path, place)
            case tir.Break() | tir.Continue() | tir.Return():
                self._add(OUTSIDE_WORLD, (), True, place, path, True)
            case _:
                if isinstance(stmt, tir.Allocate):
                    self.allocations[stmt.buffer_var] = Allocated(path, place)
                parts = children(stmt)
                self._read([part for part in parts if isinstance(part, tir.PrimExpr)], place, path)
                for part in parts:
                    if isinstance(part, tir.Stmt):
                        self._visit(part, _entered(place, stmt, part), path)

    def _read(self, exprs: Sequence[Node | None], place: Place, path: tuple[tir.Stmt, ...]) -> None:
        pending = [(expr, place) for expr in reversed(exprs)]
        while pending:
            expr, place = pending.pop()
            if expr is None or not (summary(expr) & _MAY_ACCESS or _is_pointer(expr)):
                continue
            match expr:
                case tir.Var():
                    if expr.dtype == "handle":
                        self._touch(expr, place, path)
                case tir.BufferLoad():
                    self._add(expr.buffer, expr.indices, False, place, path)
                    pending += [(part, place) for part in (*expr.indices, expr.predicate)]
                case tir.Call(op="if_then_else", args=(condition, chosen, other)):
                    pending += [
                        (other, place.under(tir.Not(condition))),
                        (chosen, place.under(condition)),
                        (condition, place),
                    ]
                case tir.Logical(dtype="bool"):
                    pending.append((tir.as_choice(expr), place))
                case tir.Call(op="address_of", args=(tir.BufferLoad() as load,)):
                    pending += [(part, place) for part in (load.buffer.data, *load.indices)]
                case tir.Let():
                    pending += [
                        (expr.body, place.binding({expr.var: expr.value})),
                        (expr.value, place),
                    ]
                case _:
                    if isinstance(expr, tir.Call) and _acts_outside(expr, path):
                        self._add(OUTSIDE_WORLD, (), True, place, path, True)
                    pending += [(part, place) for part in reversed(children(expr))]

    def _touch(self, data: tir.Var, place: Place, path: tuple[tir.Stmt, ...]) -> None:
        """Record an escaping pointer.

        Its block's regions say what is accessed, or else all may be.
        """
        source = self._sources.get(data)
        buffer = self._buffers.get(data) or tir.decl_buffer((), data=data, name=data.name)
        region = source or buffer.full_region()
        block = next((stmt for stmt in reversed(path) if isinstance(stmt, tir.Block)), None)
        declared = [
            (source or each, writes)
            for writes, regions in (((False, block.reads), (True, block.writes)) if block else ())
            for each in regions
            if each.buffer.data is region.buffer.data
        ]
        for touched, writes in declared or [(region, False), (region, True)]:
            indices, inner = [], place
            for span in touched.region:
                indices.append(tir.Var("element", span.min.dtype))
                inner = inner.looping(indices[-1], span)
            self._add(touched.buffer, indices, writes, inner, path, not declared)

    def _add(
        self,
        buffer: tir.Buffer,
        indices: Sequence[tir.PrimExpr],
        writes: bool,
        place: Place,
        path: tuple[tir.Stmt, ...],
        opaque: bool = False,
    ) -> None:
        indices = list(indices)
        if indices and isinstance(ramp := indices[-1], tir.Ramp) and not ramp.scalable:
            lane = tir.Var("lane", ramp.base.dtype)
            place = place.looping(lane, tir.Range(0, ramp.lanes))
            indices[-1] = ramp.base + lane * ramp.stride
        while source := self._sources.get(buffer.data):
            offsets = [0] * (len(source.region) - len(indices)) + indices
            indices = [span.min + at for span, at in zip(source.region, offsets, strict=False)]
            buffer = source.buffer
        self.found.append(
            Access(
                buffer, tuple(indices), writes, place, path, len(self.found), self._starts, opaque
            )
        )


def _first_iteration(block: tir.Block) -> tir.PrimExpr:
    return tir.logical_and(
        *[
            axis.var == axis.dom.min
            for axis in block.iter_vars
            if axis.kind is tir.IterKind.REDUCE and axis.dom is not None
        ]
    )


def _acts_outside(call: tir.Call, path: tuple[tir.Stmt, ...]) -> bool:
    """Whether a call may have effects beyond the regions that its block says it writes."""
    if call.op in PURE_INTRINSICS:
        return False
    return not any(isinstance(stmt, tir.Block) and stmt.writes for stmt in path)
