"""Prove that a kernel writes memory before it reads it, and that it writes all of an output."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from ..ir import dtype_info, find_all, structural_equal, tir
from .arith import Analyzer, can_prove_equal
from .dependence import Access, Accesses, Place, place_of


class Initialization:
    """Proves initialisation for one kernel whose accesses are in bounds. It may fail to."""

    def __init__(self, func: tir.PrimFunc) -> None:
        self.accesses = Accesses(func)
        self.func = func
        self._jumps = [each for each in self.accesses.all if each.is_jump]

    def writes_all(self, buffer: tir.Buffer) -> bool:
        """Whether every run that ends without an error writes each element of a parameter."""
        return any(
            _spans(write.buffer, buffer) and self._fills(write, 0, 0)
            for write in self._certain_writes(buffer.data)
        )

    def reads_only_written(self, data: tir.Var) -> bool:
        """Whether the kernel reads no element of some memory before it has written it."""
        writes = list(self._certain_writes(data))
        return all(self._is_covered(read, writes) for read in self.accesses.reads(data))

    def _is_covered(self, read: Access, writes: Sequence[Access]) -> bool:
        stores = [each for each in self.accesses.writes(read.buffer.data) if _is_store(each)]
        if not read.opaque and any(_comes_just_before(each, read) for each in reversed(stores)):
            return True
        is_plain = not self._jumps and len(stores) == len(self.accesses.writes(read.buffer.data))
        if is_plain and not read.opaque and self.accesses.is_covered(read, 0):
            return True
        return any(write.order < read.order and self._covers(write, read) for write in writes)

    def _covers(self, write: Access, read: Access) -> bool:
        common = [a for a, b in zip(write.path, read.path, strict=False) if a is b]
        shared = place_of(self.func, write.path[: len(common) + 1])
        depth, known = write.place.shared_depth(read.place), len(shared.conditions)
        if not isinstance(common[-1], tir.SeqStmt):
            return False
        if _spans(write.buffer, read.buffer) and self._fills(write, depth, known):
            return True
        if write.buffer is not read.buffer or read.opaque:
            return False
        threads = _threads_that_share(write.buffer, common)
        first = min((write.place.depths[var] for var in threads), default=depth)
        # Any thread of the block may be the writer, in the same iteration of all other loops.
        same = [loop.var for loop in write.place.loops[first:depth] if loop.var not in threads]
        place = write.place if threads else _without_conditions(write.place, known)
        analyzer = _assuming_steps(read.place.analyzer(), write)
        return place.reaches([*write.indices, *same], [*read.indices, *same], first, analyzer)

    def _fills(self, write: Access, depth: int, known: int) -> bool:
        """Whether the loops from `depth` on write all of the buffer, given `known` conditions."""
        analyzer = _assuming_steps(write.place.analyzer(depth), write)
        point = [tir.Var("point", "int64") for _ in write.buffer.shape]
        for var, size in zip(point, write.buffer.shape, strict=True):
            analyzer.enter_loop(var, tir.Range(0, size))
        place = _without_conditions(write.place, known)
        return place.reaches(write.indices, point, depth, analyzer)

    def _certain_writes(self, data: tir.Var) -> Iterator[Access]:
        """Yield the stores that no jump skips.

        One in both arms of a branch counts outside it too.
        """
        for write in self.accesses.writes(data):
            if not _is_store(write) or any(_may_skip(jump, write) for jump in self._jumps):
                continue
            yield write
            for length, stmt in enumerate(write.path, 1):
                if isinstance(stmt, tir.IfThenElse) and _always_stores(stmt, write.path[-1]):
                    outside = place_of(self.func, write.path[:length])
                    last = self.accesses.inside(stmt)[-1].order
                    place = replace(write.place, conditions=outside.conditions)
                    yield replace(write, place=place, path=write.path[:length], order=last)
                    break


def _is_store(access: Access) -> bool:
    """Whether this is a real store. A callee need not write all that its block declares."""
    is_store = isinstance(access.path[-1], tir.BufferStore)
    return is_store and not access.opaque and not access.is_beside_pointer


def _comes_just_before(write: Access, read: Access) -> bool:
    """Whether `write` is an earlier statement of a sequence around `read`, to the same element."""
    around = write.path[:-1]
    if write.order > read.order or write.buffer is not read.buffer or not around:
        return False
    is_sibling = isinstance(around[-1], tir.SeqStmt) and read.is_inside(around[-1])
    is_fixed = not find_all(write.indices, tir.BufferLoad)
    return is_sibling and is_fixed and all(map(can_prove_equal, write.indices, read.indices))


def _may_skip(jump: Access, write: Access) -> bool:
    loops = [each for each in jump.path if isinstance(each, (tir.For, tir.While))]
    if isinstance(jump.path[-1], tir.Return):
        return jump.order < write.order or any(map(write.is_inside, loops))
    return bool(loops) and write.is_inside(loops[-1])


def _always_stores(stmt: tir.Stmt | None, like: Any) -> bool:
    """Whether each way through `stmt` stores to the element that the store `like` does."""
    match stmt:
        case tir.BufferStore(predicate=None):
            return stmt.buffer is like.buffer and structural_equal(stmt.indices, like.indices)
        case tir.SeqStmt():
            return any(_always_stores(each, like) for each in stmt.seq)
        case tir.IfThenElse():
            return _always_stores(stmt.then_case, like) and _always_stores(stmt.else_case, like)
    return False


def _without_conditions(place: Place, count: int) -> Place:
    return replace(place, conditions=place.conditions[count:])


def _assuming_steps(analyzer: Analyzer, write: Access) -> Analyzer:
    """Assume that the reduction loops are nonempty, since an `init` runs even if they are empty."""
    if (block := write.starts) is None:
        return analyzer
    pairs = list(zip(block.iter_vars, block.iter_values, strict=True))
    spatial = find_all([v for axis, v in pairs if axis.kind is not tir.IterKind.REDUCE], tir.Var)
    steps = set(find_all(block.iter_values, tir.Var)) - set(spatial)
    for stmt in reversed(write.path[: write.path.index(block)]):
        if not isinstance(stmt, tir.For) or stmt.thread_binding:
            break
        if stmt.loop_var in steps:
            analyzer.assume(write.place.resolve(stmt.extent) > 0)
    return analyzer


def _threads_that_share(buffer: tir.Buffer, path: Sequence[tir.Stmt]) -> set[tir.Var]:
    """The variables of the loops on `path` whose iterations all see one copy of `buffer`."""
    threads: set[tir.Var] = set()
    for stmt in path if buffer.scope().startswith("shared") else ():
        if isinstance(stmt, tir.For) and "threadIdx" in (stmt.thread_binding or ""):
            threads.add(stmt.loop_var)
        elif isinstance(stmt, tir.LaunchThread) and "threadIdx" in stmt.thread_tag:
            threads.add(stmt.var)
    return threads


def _byte_count(buffer: tir.Buffer) -> tir.PrimExpr | None:
    """The bytes of a buffer that is dense and starts where its pointer does."""
    if buffer.strides or buffer.elem_offset is not None:
        return None
    itemsize = tir.const(dtype_info(buffer.dtype).itemsize, "int64")
    return reduce(tir.multiply, [tir.cast(size, "int64") for size in buffer.shape], itemsize)


def _spans(view: tir.Buffer, buffer: tir.Buffer) -> bool:
    """Whether two buffers over one pointer have the same bytes."""
    own, other = _byte_count(view), _byte_count(buffer)
    return view is buffer or (own is not None and other is not None and can_prove_equal(own, other))
