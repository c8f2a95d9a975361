"""Infer the regions of buffers that a block reads and writes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from ..ir import Node, children, structural_equal, substitute, tir, walk
from ..ir.tir import Buffer, BufferRegion, PrimExpr, Range
from .arith import Analyzer, simplify

Regions = tuple[BufferRegion, ...]

_READ, _WRITE = 1, 2
"""The bits of an access pointer's mode."""
_LARGEST_INDEX = 1000
"""The largest index, in nodes. A larger one is assumed to reach anywhere on its axis."""


class _Access(NamedTuple):
    buffer: Buffer
    box: tuple[Range, ...]
    writes: bool
    guards: tuple[PrimExpr, ...] = ()
    """Conditions that hold wherever the access happens."""


def infer_block_regions(
    block: tir.Block, buffers: Iterable[Buffer] = ()
) -> tuple[Regions, Regions]:
    """What one instance of `block` reads and writes, as one box for each outer buffer.

    A block with `init` does not list its outputs among its reads. Inner blocks are taken at
    their word. A buffer counts as wholly read and written if the body takes the address of one
    of its elements, or if it is one of `buffers` and the body uses its pointer.
    """
    finder = _AccessFinder(buffers)
    accesses = finder.in_block_body(block)
    writes = _merged(each for each in accesses if each.writes)
    initialised = {region.buffer for region in writes} if block.init is not None else ()
    reads = _merged(each for each in accesses if not each.writes and each.buffer not in initialised)
    return reads, writes


def with_inferred_regions(block: tir.Block, buffers: Iterable[Buffer] = ()) -> tir.Block:
    """`block` with the `reads` and `writes` that its body shows."""
    reads, writes = infer_block_regions(block, buffers)
    return block.replace(reads=reads, writes=writes)


class _AccessFinder:
    """Lists a statement's accesses in terms of the variables that are defined outside it."""

    def __init__(self, buffers: Iterable[Buffer]) -> None:
        self._unindexed = buffers
        self._by_pointer: dict[tir.Var, Buffer] | None = None

    def in_block_body(self, block: tir.Block) -> list[_Access]:
        matched = {match.buffer: match.source for match in block.match_buffers}
        if matched:
            self._pointers().update({buffer.data: buffer for buffer in matched})
        accesses = [] if block.init is None else self._in_scope(block.init)
        accesses += self._in_scope(block.body)
        for buffer, source in reversed(matched.items()):
            accesses = [_in_source(a, source) if a.buffer is buffer else a for a in accesses]
        return accesses

    def _pointers(self) -> dict[tir.Var, Buffer]:
        if self._by_pointer is None:
            self._by_pointer = {buffer.data: buffer for buffer in self._unindexed}
        return self._by_pointer

    def _in_scope(self, body: tir.Stmt) -> list[_Access]:
        accesses: list[_Access] = []
        values: dict[tir.Var, PrimExpr] = {}
        local: set[Buffer] = set()
        for stmt in tir.statements(body):
            accesses += [_with_values(each, values) for each in self._in_statement(stmt)]
            if isinstance(stmt, tir.Bind):
                values[stmt.var] = substitute(stmt.value, values)
            elif isinstance(stmt, (tir.AllocBuffer, tir.DeclBuffer)):
                local.add(stmt.buffer)
        if not local:
            return accesses
        return [_forgetting(each, local) for each in accesses if each.buffer not in local]

    def _in_statement(self, stmt: tir.Stmt) -> list[_Access]:
        match stmt:
            case tir.BufferStore():
                store = _Access(stmt.buffer, _points(stmt.indices), writes=True)
                return [store, *self._in_values(stmt.value, *stmt.indices, stmt.predicate)]
            case tir.For():
                inside = _over(self._in_scope(stmt.body), stmt.loop_var, stmt.hull)
                return self._in_values(stmt.min, stmt.extent, stmt.step) + inside
            case tir.LaunchThread():
                inside = _over(self._in_scope(stmt.body), stmt.var, Range(0, stmt.extent))
                return self._in_values(stmt.extent) + inside
            case tir.Block():
                declared = [
                    _Access(region.buffer, substitute(region.region, stmt.bindings), writes)
                    for regions, writes in ((stmt.reads, False), (stmt.writes, True))
                    for region in regions
                ]
                return self._in_values(*stmt.iter_values, stmt.predicate) + declared
            case tir.IfThenElse():
                accesses = self._in_values(stmt.condition)
                accesses += _guarded(self._in_scope(stmt.then_case), stmt.condition)
                if stmt.else_case is not None:
                    accesses += _guarded(self._in_scope(stmt.else_case), tir.Not(stmt.condition))
                return accesses
            case tir.DeclBuffer():
                return self._in_values(stmt.buffer.data)
            case _:
                accesses = []
                for part in children(stmt):
                    if isinstance(part, tir.Stmt):
                        accesses += self._in_scope(part)
                    elif isinstance(part, PrimExpr):
                        accesses += self._in_values(part)
                return accesses

    def _in_values(self, *values: PrimExpr | None) -> list[_Access]:
        accesses: list[_Access] = []
        stack: list[Node] = [value for value in reversed(values) if value is not None]
        while stack:
            match value := stack.pop():
                case tir.Var():
                    accesses += self._through_pointer(value, _READ | _WRITE)
                case tir.BufferLoad():
                    accesses.append(_Access(value.buffer, _points(value.indices), writes=False))
                    stack += reversed(children(value)[1:])
                case tir.Call(op="if_then_else", args=(condition, chosen, other)):
                    accesses += self._in_values(condition)
                    accesses += _guarded(self._in_values(chosen), condition)
                    accesses += _guarded(self._in_values(other), tir.logical_not(condition))
                case tir.Call(
                    op="tvm_access_ptr", args=(_, tir.Var() as data, *rest, tir.IntImm() as mode)
                ):
                    accesses += self._through_pointer(data, mode.value)
                    stack += reversed(rest)
                case tir.Call(op="prefetch", args=(tir.Call(op="address_of") as pointer, *rest)):
                    stack += reversed((*pointer.args, *rest))
                case tir.Call(op="address_of", args=(tir.BufferLoad() as load,)):
                    accesses += _whole(load.buffer, _READ | _WRITE)
                    stack += reversed(load.indices)
                case tir.Let():
                    accesses += self._in_values(value.value)
                    inside = self._in_values(value.body)
                    accesses += [_with_values(each, {value.var: value.value}) for each in inside]
                case _:
                    stack += reversed(children(value))
        return accesses

    def _through_pointer(self, var: tir.Var, mode: int) -> list[_Access]:
        buffer = self._pointers().get(var) if var.dtype == "handle" else None
        return [] if buffer is None else _whole(buffer, mode)


def _whole(buffer: Buffer, mode: int) -> list[_Access]:
    """The accesses that a pointer into `buffer` allows, which may reach any of its elements."""
    box = buffer.full_region().region
    return [_Access(buffer, box, bit == _WRITE) for bit in (_READ, _WRITE) if mode & bit]


def _with_values(access: _Access, values: Mapping[tir.Var, PrimExpr]) -> _Access:
    """Substitute `values` in `access`, with a size limit, since chains can grow exponentially."""
    if not values:
        return access

    def is_small(node: Node) -> bool:
        return next(islice(walk(node), _LARGEST_INDEX, None), None) is None

    box, guards = substitute((access.box, access.guards), values)
    return access._replace(
        box=tuple(axis if is_small(axis) else UNKNOWN_RANGE for axis in box),
        guards=tuple(filter(is_small, guards)),
    )


def _guarded(accesses: list[_Access], condition: PrimExpr) -> list[_Access]:
    if condition.dtype != "bool":
        return accesses
    return [access._replace(guards=(*access.guards, condition)) for access in accesses]


def _points(indices: Sequence[PrimExpr]) -> tuple[Range, ...]:
    return tuple(map(index_range, indices))


def index_range(index: PrimExpr) -> Range:
    """The elements of an axis that one scalar or vector index touches."""
    if isinstance(index, tir.Broadcast):
        return Range(index.value, 1)
    if isinstance(index, tir.Ramp) and isinstance(index.stride, tir.IntImm) and not index.scalable:
        reach = index.stride.value * (index.lanes - 1)
        return Range(index.base + min(reach, 0), abs(reach) + 1)
    return Range(index, 1) if "x" not in index.dtype else UNKNOWN_RANGE


UNKNOWN_RANGE = Range(tir.Var("unknown"), 1)
"""A placeholder for a whole axis, until the buffer's shape is known."""


def _mentions(axis: Range, wanted: set[Buffer] | set[tir.Var]) -> bool:
    def is_compound(node: Node) -> bool:
        return not isinstance(node, (Buffer, tir.Var))

    return any(each in wanted for each in walk(axis, is_compound))


def _forgetting(access: _Access, local: set[Buffer]) -> _Access:
    box = tuple(UNKNOWN_RANGE if _mentions(axis, local) else axis for axis in access.box)
    return access._replace(box=box)


def _over(accesses: list[_Access], var: tir.Var, span: Range) -> list[_Access]:
    """The accesses of all the iterations of a loop."""
    relaxed = []
    for access in accesses:
        domain = _narrowed(var, span, access.guards)
        relaxed.append(access._replace(box=tuple(_relaxed(a, var, domain) for a in access.box)))
    return relaxed


def _narrowed(var: tir.Var, span: Range, guards: Sequence[PrimExpr]) -> Range:
    """The part of a constant range in which `guards` may hold."""
    if not (guards and isinstance(span.min, tir.IntImm) and isinstance(span.extent, tir.IntImm)):
        return span
    analyzer = Analyzer()
    analyzer.bind(var, span)
    analyzer.assume(tir.logical_and(*guards))
    first, last = analyzer.const_int_bound(var)
    return Range(tir.const(first, var.dtype), last + 1 - first) if first <= last else span


def _relaxed(axis: Range, var: tir.Var, span: Range) -> Range:
    if not _mentions(axis, {var}):
        return axis
    if axis.min is var and tir.is_const(axis.extent, 1):
        return span
    analyzer = Analyzer()
    first = analyzer.bounds(axis.min, {var: span})
    last = analyzer.bounds(axis.min + axis.extent - 1, {var: span})
    if first is None or last is None:
        return UNKNOWN_RANGE
    return Range(simplify(first[0]), simplify(last[1] + 1 - first[0]))


def _in_source(access: _Access, source: BufferRegion) -> _Access:
    """An access of a matched buffer, as one of the buffer that it is a region of."""
    dropped = len(source.region) - len(access.box)
    if dropped < 0:
        return _Access(source.buffer, source.region, access.writes)
    own_sizes = {size for size in access.buffer.shape if isinstance(size, tir.Var)}
    box = [
        outer
        if inner is UNKNOWN_RANGE or _mentions(inner, own_sizes)
        else Range(simplify(outer.min + inner.min), inner.extent)
        for outer, inner in zip(source.region[dropped:], access.box, strict=True)
    ]
    return _Access(source.buffer, (*source.region[:dropped], *box), access.writes)


def _merged(accesses: Iterable[_Access]) -> Regions:
    boxes: dict[Buffer, tuple[Range, ...]] = {}
    for buffer, box, *_ in accesses:
        known = boxes.get(buffer)
        boxes[buffer] = box if known is None else tuple(map(_hull, known, box))
    return tuple(
        BufferRegion(
            buffer,
            [
                Range(0, size) if axis is UNKNOWN_RANGE else axis
                for axis, size in zip(box, buffer.shape, strict=True)
            ],
        )
        for buffer, box in boxes.items()
    )


def _hull(first: Range, second: Range) -> Range:
    """A range that covers both."""
    if first is UNKNOWN_RANGE or second is UNKNOWN_RANGE:
        return UNKNOWN_RANGE
    if first.min is second.min and structural_equal(first.extent, second.extent):
        return first
    if structural_equal(first, second):
        return first
    start = _extreme(tir.minimum, first.min, second.min)
    last = _extreme(tir.maximum, simplify(first.stop - 1), simplify(second.stop - 1))
    if start is None or last is None:
        return UNKNOWN_RANGE
    return Range(start, simplify(last + 1 - start))


def _extreme(choose: Callable[..., PrimExpr], a: PrimExpr, b: PrimExpr) -> PrimExpr | None:
    """The lesser or the greater end; None where it would read memory, or grow with each access."""
    if any(isinstance(each, tir.BufferLoad) for each in walk((a, b))):
        return None
    end = simplify(choose(a, b))
    return end if sum(isinstance(each, (tir.Min, tir.Max)) for each in walk(end)) < 3 else None
