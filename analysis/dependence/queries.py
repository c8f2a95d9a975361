"""Dependence queries: which of a kernel's accesses must keep their order."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import takewhile
from typing import NamedTuple

from ...ir import find_all, structural_equal, tir
from ..arith import Analyzer
from .access import Access, Loop, Place
from .collect import OUTSIDE_WORLD, Collector, place_of


class Dependence(NamedTuple):
    """Two accesses that may touch one element; the first writes it."""

    write: Access
    other: Access

    def __str__(self) -> str:
        if self.write.buffer is OUTSIDE_WORLD:
            return f"`{self.write.path[-1]!r}` has effects whose order matters"
        if self.other is self.write:
            return f"several iterations of {self.write} may touch one element"
        return f"{self.write} and {self.other} may touch one element in different iterations"


class Accesses:
    """The accesses of one function. Every answer is conservative, and may report a dependence.

    Memory is identified by a buffer's `data`. Callers ensure that outputs do not overlap other
    parameters.
    """

    def __init__(self, func: tir.PrimFunc) -> None:
        self.func = func
        collected = Collector(func)
        self.all, self.allocations = collected.found, collected.allocations
        self._by_data: dict[tir.Var, list[Access]] = {}
        for access in self.all:
            self._by_data.setdefault(access.buffer.data, []).append(access)

    def of(self, data: tir.Var) -> list[Access]:
        return self._by_data.get(data, [])

    def writes(self, data: tir.Var) -> list[Access]:
        return [access for access in self.of(data) if access.writes]

    def reads(self, data: tir.Var) -> list[Access]:
        return [access for access in self.of(data) if not access.writes]

    def inside(self, stmt: tir.Stmt) -> list[Access]:
        return [access for access in self.all if access.is_inside(stmt)]

    def is_intermediate(self, data: tir.Var) -> bool:
        """Whether the function allocates this memory, so that its caller cannot see it."""
        return data in self.allocations

    def is_allocated_inside(self, data: tir.Var, stmt: tir.Stmt) -> bool:
        return data in self.allocations and stmt in self.allocations[data].path[:-1]

    def written_inside(self, loop: tir.For) -> dict[tir.Var, list[Access]]:
        """The accesses in `loop` to the memory that it writes, and that outlives an iteration."""
        grouped: dict[tir.Var, list[Access]] = {}
        for access in self.all:
            if loop.loop_var in access.place.depths:
                grouped.setdefault(access.buffer.data, []).append(access)
        return {
            data: accesses
            for data, accesses in grouped.items()
            if any(access.writes for access in accesses)
            and not self.is_allocated_inside(data, loop)
        }

    def carried_by(
        self, loop: tir.For, memory: Container[tir.Var] | None = None
    ) -> list[Dependence]:
        """Find the dependences that `loop` carries, at most one for each buffer.

        If `memory` is given, only that is considered.
        """
        carried = []
        for data, accesses in self.written_inside(loop).items():
            if memory is not None and data not in memory:
                continue
            depth = accesses[0].place.depths[loop.loop_var]
            if loop.loop_var not in decided_loops(accesses, depth, depth + 1) and not (
                self.is_private(data, loop)
            ):
                carried.append(dependence_among(accesses))
        return carried

    def is_private(self, data: tir.Var, loop: tir.For) -> bool:
        """Whether each iteration of `loop` could have this memory to itself."""
        accesses = self.of(data)
        if not self.is_intermediate(data) or not all(
            loop.loop_var in a.place.depths for a in accesses
        ):
            return False
        return all(
            self.is_covered(read, read.place.depths[loop.loop_var] + 1) for read in self.reads(data)
        )

    def is_covered(self, read: Access, depth: int, by: tir.Stmt | None = None) -> bool:
        """Whether the element was written before, within the same `depth` outer iterations.

        With `by`, only the writes inside that statement count.
        """
        analyzer = read.place.analyzer()
        for write in reversed(self.writes(read.buffer.data)):
            shared = write.place.shared_depth(read.place)
            if write.order > read.order or shared < depth:
                continue
            if write.opaque or write.buffer is not read.buffer:
                continue
            if by is not None and not write.is_inside(by):
                continue
            if write.starts is not None and read.is_inside(write.starts):
                if _init_precedes(write.starts, write, read, depth):
                    return True
            elif _where_it_runs(write).reaches(write.indices, read.indices, shared, analyzer):
                return True
        return False


def _where_it_runs(write: Access) -> Place:
    """Return the point of a write. An `init` runs even if its reduction loops are empty."""
    if write.starts is None:
        return write.place
    above = takewhile(lambda stmt: stmt is not write.starts, write.path)
    nest = takewhile(lambda stmt: isinstance(stmt, tir.For), reversed(list(above)))
    spatial, reducing = set[tir.Var](), set[tir.Var]()
    for axis, value in zip(write.starts.iter_vars, write.starts.iter_values, strict=True):
        (reducing if axis.kind is tir.IterKind.REDUCE else spatial).update(find_all(value, tir.Var))
    steps = {loop.loop_var for loop in nest if isinstance(loop, tir.For)} & (reducing - spatial)
    loops = [
        Loop(var, span.replace(extent=tir.maximum(span.extent, 1)) if var in steps else span)
        for var, span in write.place.loops
    ]
    return replace(write.place, loops=tuple(loops))


def _init_precedes(block: tir.Block, init: Access, read: Access, depth: int) -> bool:
    """Whether a block reads an element that its `init` sets, and starts after `depth` loops."""
    axes = [axis for axis in block.iter_vars if axis.kind is tir.IterKind.REDUCE]
    if init.block is not read.block or not structural_equal(init.given_indices, read.given_indices):
        # A tile: `init` must set the element whichever step of the reduction this is.
        steps = set(find_all(init.place.resolve([axis.var for axis in axes]), tir.Var))
        instance = place_of(init.place.func, init.path)
        if steps & instance.depths.keys() & set(find_all(init.indices, tir.Var)):
            return False
        shared = instance.shared_depth(read.place)
        if not instance.reaches(init.indices, read.indices, shared, read.place.analyzer()):
            return False
    analyzer = read.place.analyzer(depth)
    inner = read.place.ranges_from(depth)
    for axis in axes:
        ends = analyzer.bounds(read.place.resolve(axis.var), inner)
        if ends is None or axis.dom is None or not analyzer.can_prove_equal(ends[0], axis.dom.min):
            return False
    return True


def dependence_among(accesses: Sequence[Access]) -> Dependence:
    write = [access for access in accesses if access.writes][-1]
    return Dependence(write, next((each for each in accesses if not each.writes), write))


def decided_loops(accesses: Sequence[Access], start: int, stop: int) -> set[tir.Var]:
    """Find the shared loops whose iteration is determined by the accessed element.

    Only the loops from depth `start` to `stop` are considered. Two accesses to one element, in the
    same iteration of the outer loops, are in the same iteration of these.
    """
    first = min(accesses, key=lambda access: len(access.place.conditions))
    shared = first.place.loops[start:stop]
    if any(access.buffer is not first.buffer for access in accesses) or first.buffer.strides:
        return {var for var, span in shared if tir.is_const(span.extent, 1)}
    if all(_same_elements(access, first) for access in accesses):
        place, indices = first.place, list(first.indices)
    else:
        place, indices = _common_footprint(accesses, stop)
    solved = place.determined(indices, start)
    return {var for var, _ in shared if var in solved}


def _same_elements(access: Access, wider: Access) -> bool:
    conditions = access.place.conditions[: len(wider.place.conditions)]
    return (
        access.place.depths == wider.place.depths
        and all(a is b for a, b in zip(conditions, wider.place.conditions, strict=True))
        and structural_equal(access.indices, wider.indices)
    )


def _common_footprint(accesses: Sequence[Access], depth: int) -> tuple[Place, list[tir.PrimExpr]]:
    """One access, under the `depth` shared loops, that touches all that `accesses` touch."""
    first = accesses[0]
    place = Place(first.place.func, first.place.loops[:depth])
    analyzer = place.analyzer()
    indices = []
    for axis in range(len(first.indices)):
        ends = union_bounds(
            analyzer, [(access.indices[axis], access.place) for access in accesses], depth
        )
        if ends is None:
            continue
        width = analyzer.simplify(ends[1] - ends[0] + 1)
        if any(var in place.depths for var in find_all(width, tir.Var)):
            width = analyzer.const_int_bound(width).max_value
            if not isinstance(width, int):
                continue
        offset = tir.Var("offset", "int64")
        place = place.looping(offset, tir.Range(0, width))
        indices.append(ends[0] + offset)
    return place, indices


def union_bounds(
    analyzer: Analyzer, values: Iterable[tuple[tir.PrimExpr, Place]], depth: int
) -> tuple[tir.PrimExpr, tir.PrimExpr] | None:
    """Inclusive bounds of values, each at its place, while the loops from `depth` on run."""
    found = []
    for value, place in values:
        ends = analyzer.bounds(value, place.ranges_from(depth))
        if ends is None or not all(map(analyzer.is_index_arithmetic, ends)):
            return None
        found.append(ends)
    least, greatest = zip(*found, strict=True)
    return analyzer.simplify(reduce(tir.minimum, least)), analyzer.simplify(
        reduce(tir.maximum, greatest)
    )
