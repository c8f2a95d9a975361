"""What every rule works with: the `Plan` of a kernel, and the axes of each of its stages."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...analysis.arith import Analyzer, can_prove_equal
from ...ir import dtype_info, find_all, tir
from ...runtime.cpu import CPU
from ..errors import ScheduleError
from ..handles import BlockRV, LoopRV
from ..nest_builders import domain
from ..schedule import Schedule
from .choices import Choices

TYPICAL_SIZE = 128
"""The value that a rule assumes for a symbolic size when it must guess."""

LONG_ROW, _MANY_ROWS = 256, 64

_MIN_PARALLEL_WORK = 16_384
"""Below this many operations, waking the threads costs more than it saves."""


@dataclass
class Plan:
    """A kernel being scheduled, and what is known about its setting."""

    sch: Schedule
    cpu: CPU
    choices: Choices
    constants: set[tir.Var]
    """The memory of the parameters whose layout the rules may choose."""
    packings: dict[tir.Var, tir.IndexMap] = field(default_factory=dict)
    remarks: list[tir.Remark] = field(default_factory=list)
    task: LoopRV | None = None
    """The innermost of the loops that several stages share among the threads, if there are any."""
    is_parallel: bool = False
    """Whether those loops are worth threads."""
    chunk_counts: dict[tir.Var, int] = field(default_factory=dict)
    """For each stage's axis of rows that the shared loops cut into chunks, how many those are."""
    chunks_are_tasks: bool = False
    """Whether the threads share out those chunks, so that what all of them read is packed first."""

    def lanes(self, block: tir.Block) -> int:
        """How many of the block's results fill a vector."""
        itemsize = max((dtype_info(each.buffer.dtype).itemsize for each in block.writes), default=4)
        return max(self.cpu.vector_bytes // itemsize, 1)

    def can_prepack(self, reader: BlockRV, load: tir.BufferLoad) -> bool:
        """Whether `load` is the only access of a parameter whose layout the rules may choose."""
        accesses = self.sch.site(reader).outline.accesses
        return load.buffer.data in self.constants and len(accesses.of(load.buffer.data)) == 1

    def is_weight(self, load: tir.BufferLoad) -> bool:
        """Whether `load` reads such a parameter, or what one stage decodes from such parameters."""
        if load.buffer.data in self.constants:
            return True
        writes = self.sch.site(self.sch.get_block("root")).outline.accesses.writes(load.buffer.data)
        reads = [r.buffer for each in writes if each.block for r in each.block.reads]
        matrices = [buffer.data for buffer in reads if len(buffer.shape) > 1]
        return len(writes) == 1 and bool(matrices) and self.constants.issuperset(matrices)

    @contextmanager
    def attempt(self, rule: str, block: BlockRV) -> Iterator[None]:
        """Run some steps of a rule.

        If one is rejected, undo them all and record why in a remark.
        """
        stmt, count, packings = self.sch.get(block), len(self.remarks), dict(self.packings)
        try:
            with self.sch.all_or_nothing():
                yield
        except ScheduleError as error:
            self.packings = packings
            del self.remarks[count:]
            reason = error.diagnostics[0]
            notes = [note.message for note in reason.notes]
            self.remark("declined", rule, stmt, "; ".join([reason.message, *notes]))

    def remark(self, kind: Any, rule: str, stmt: tir.Stmt, message: str, **details: Any) -> None:
        name = stmt.name_hint.removesuffix("_update") if isinstance(stmt, tir.Block) else ""
        span = stmt.span or self.sch.func.span
        self.remarks.append(tir.Remark(kind, rule, name, message, details, span=span))

    def applied(
        self, rule: str, block: BlockRV, what: str, lanes: int, parallel: bool, **details: Any
    ) -> None:
        """Make a remark of the schedule that a block got."""
        vectors = f"vectors of {lanes}" if lanes > 1 else "no vectors"
        message = f"{what}; {vectors}; {'all threads' if parallel else 'one thread'}"
        stmt = self.sch.get(block)
        self.remark("applied", rule, stmt, message, lanes=lanes, parallel=parallel, **details)

    def parallelize(self, loops: Sequence[LoopRV], work: int) -> bool:
        """Fuse `loops` and run them in parallel, if `work` operations are enough for that."""
        is_single = all(tir.is_const(self.sch.get(loop).extent, 1) for loop in loops)
        if is_single or not is_worth_threads(work):
            return False
        try:
            with self.sch.all_or_nothing():
                self.sch.parallel(self.sch.fuse(*loops) if len(loops) > 1 else loops[0])
        except ScheduleError:
            # The digits of symbolic sizes can hide that the iterations are independent.
            extents = [Analyzer().const_int_bound(self.sch.get(x).extent).max_value for x in loops]
            self.sch.parallel(max(reversed(loops), key=lambda x: extents[loops.index(x)]))
        return True

    def accumulate_locally(self, block: BlockRV, tile: Callable[[BlockRV], None]) -> list[BlockRV]:
        """Give a reduction local results, and call `tile` with the block that takes them on.

        That is the elementwise stage that follows, which is then returned, or else a new copy.
        """
        sch = self.sch
        consumers = sch.get_consumers(block)
        if len(consumers) == 1 and _is_epilogue(sch.get(consumers[0]), sch.get(block)):
            with self.attempt("epilogue", consumers[0]):
                sch.set_scope(block, 0, "local")
                tile(consumers[0])
                return consumers
        tile(sch.cache_write(block, 0, "local"))
        return []


def _is_epilogue(consumer: tir.Block, producer: tir.Block) -> bool:
    """Whether each instance of `consumer` reads one result, at indices that it does not divide."""
    results = {region.buffer for region in producer.writes}
    reads = [each for each in find_all(consumer.body, tir.BufferLoad) if each.buffer in results]
    return not consumer.is_reduction and not find_all([x.indices for x in reads], tir.FloorMod)


def is_worth_threads(work: int) -> bool:
    return work >= _MIN_PARALLEL_WORK


class Axis(NamedTuple):
    """One of a block's axes, with the loop that runs over it."""

    var: tir.Var
    loop: LoopRV
    extent: int | None
    """None if it is symbolic."""
    reduces: bool
    limit: float
    """What the extent never exceeds, perhaps infinity."""

    @property
    def size(self) -> int:
        return int(min(TYPICAL_SIZE, self.limit)) if self.extent is None else self.extent

    @property
    def usual_extent(self) -> int | None:
        """The extent, or that of all but the last piece of an axis that was cut into pieces."""
        return int(self.limit) if self.extent is None and self.limit < 1 << 20 else self.extent


def volume(axes: Iterable[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def work_of(axes: Sequence[Axis]) -> int:
    """The number of instances; with a symbolic size, enough to be worth threads."""
    known = all(axis.extent is not None for axis in axes)
    return volume(axes) if known else max(volume(axes), _MIN_PARALLEL_WORK)


def sweeps_rows(columns: Axis, axes: Sequence[Axis]) -> bool:
    """Whether a reduction down `columns` should read whole rows, and not a strip at a time.

    The processor prefetches along a row, but not from one long row to the next.
    """
    steps = [axis for axis in axes if axis.reduces]
    return bool(steps) and columns.limit >= LONG_ROW and steps[-1].size >= _MANY_ROWS


def own_axes(sch: Schedule, block: BlockRV) -> list[Axis] | None:
    """The axes of a block's own loops, outermost first, without those of one iteration.

    None unless each of these loops runs, over one axis, and no axis has two.
    """
    site = sch.site(block)
    count = len(site.path) - len(site.own_nest.path)
    axes = []
    for handle in sch.get_loops(block)[-count:] if count else ():
        loop = sch.get(handle)
        if tir.is_const(loop.extent, 1):
            continue
        users = [
            axis
            for axis, value in zip(site.stmt.iter_vars, site.stmt.iter_values, strict=True)
            if any(var is loop.loop_var for var in find_all(value, tir.Var))
        ]
        if (
            tir.is_const(loop.extent, 0)
            or len(users) != 1
            or any(axis.var is users[0].var for axis in axes)
        ):
            return None
        extent = loop.extent.value if isinstance(loop.extent, tir.IntImm) else None
        reduces = users[0].kind is not tir.IterKind.SPATIAL
        limit = Analyzer().const_int_bound(loop.extent).max_value
        axes.append(Axis(users[0].var, handle, extent, reduces, limit))
    return axes


def stage_block(stmt: tir.Stmt, dtypes: Sequence[str] = ("int64",)) -> tir.Block | None:
    """The block in `stmt`, if serial loops run it over its axes, which have those `dtypes`."""
    loops = []
    while isinstance(stmt, tir.For) and stmt.step is None and not stmt.annotations:
        loops.append(stmt)
        stmt = stmt.body
    if (
        not isinstance(stmt, tir.Block)
        or len(loops) != len(stmt.iter_vars)
        or stmt.predicate is not None
    ):
        return None
    is_plain = all(
        value is loop.loop_var
        and axis.var.dtype in dtypes
        and tir.is_const(loop.min, 0)
        and tir.is_const(domain(axis).min, 0)
        and can_prove_equal(loop.extent, domain(axis).extent)
        for loop, axis, value in zip(loops, stmt.iter_vars, stmt.iter_values, strict=True)
    )
    return (
        stmt
        if is_plain and isinstance(stmt.body, tir.BufferStore) and not stmt.match_buffers
        else None
    )


def divisors_of(block: tir.Block, axis: Axis) -> list[int]:
    """The constants by which the indices of a block's loads divide an axis, the greatest first."""
    indices = [load.indices for load in find_all(block.body, tir.BufferLoad)]
    found = {
        each.b.value
        for kind in (tir.FloorDiv, tir.FloorMod)
        for each in find_all(indices, kind)
        if isinstance(each.b, tir.IntImm) and variables_of(each.a) == {axis.var}
    }
    return sorted(found, reverse=True)


def split_at(sch: Schedule, axis: Axis, sizes: Sequence[int]) -> list[LoopRV]:
    """A loop for each digit of an axis, as far as `sizes` divide its extent and each other."""
    loops, extent = [axis.loop], axis.extent
    for size in sizes:
        if extent and 1 < size < extent and extent % size == 0:
            loops[-1:], extent = sch.split(loops[-1], [None, size]), size
    return loops


def variables_of(value: object) -> set[tir.Var]:
    return set(find_all(value, tir.Var))


def arrange(sch: Schedule, loops: Sequence[LoopRV]) -> None:
    """Put `loops` in this order, unless they are."""
    depths = [len(sch.site(loop).path) for loop in loops]
    if depths != sorted(depths):
        sch.reorder(*loops)
