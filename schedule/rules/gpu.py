"""The default schedule for a GPU: inline, tile the products, and give all else to threads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...ir import Target, find_all, rewrite, substitute, tir
from ..errors import ScheduleError
from ..handles import BlockRV
from ..nest_builders import mentions
from ..schedule import Schedule
from ..trace import Trace
from .blockify_loops import as_stages
from .cpu import Scheduled
from .distinct_operands import with_distinct_operands
from .gpu_launches import ties_the_rest_to_one_kernel, with_launches
from .gpu_rows import schedule_rows
from .gpu_tiles import Applied, schedule_tiles
from .inlining import inline_elementwise
from .merge_axes import without_unit_loops

_THREADS = 128

_RULES: dict[str, Callable[[Schedule, list[BlockRV], int], Applied | None]] = {
    "product": schedule_tiles,
    "rows": schedule_rows,
}
"""The rules that move stages into each other. Each looks at the first of the pending stages."""


def schedule_for_gpu(func: tir.PrimFunc, target: Target) -> Scheduled:
    """Schedule `func` for a device. The result's `remarks` say what each of its nests got."""
    options = target.options
    limit = options.get("max_num_threads", options.get("max_threads_per_block", 1024))
    threads = min(_THREADS, limit) if isinstance(limit, int) and limit > 0 else _THREADS
    staged = with_distinct_operands(as_stages(_with_loaded_scalars_in_memory(func)))
    sch = Schedule(without_unit_loops(staged))
    inline_elementwise(sch)
    is_tied = any(map(ties_the_rest_to_one_kernel, tir.statements(sch.func.body)))
    fused = [] if is_tied else _fuse_stages(sch, threads)
    scheduled, launched = with_launches(sch.func, threads)
    remarks = [*staged.remarks, *fused, *launched]
    return Scheduled(scheduled.replace(remarks=remarks), {}, Trace())


def _fuse_stages(sch: Schedule, threads: int) -> list[tir.Remark]:
    """Apply the `_RULES` to the stages that are directly in the function."""
    blocks = sch.get_child_blocks(sch.get_block("root"))
    pending = [block for block in blocks if sch.get(block).iter_vars and _is_stage(sch, block)]
    remarks = []

    def remark(kind: Any, rule: str, block: tir.Block, message: str, details: Any = None) -> None:
        span = block.span or sch.func.span
        remarks.append(tir.Remark(kind, rule, block.name_hint, message, details or {}, span=span))

    while pending:
        first, applied = sch.get(pending[0]), None
        for name, rule in _RULES.items():
            try:
                with sch.all_or_nothing():
                    applied = rule(sch, pending, threads)
            except ScheduleError as error:
                remark("declined", name, first, error.diagnostics[0].message)
                if rule is schedule_tiles:
                    remark("fallback", name, first, "it has no tile")
            if applied is not None:
                remark("applied", name, first, applied.message, applied.details)
                break
        del pending[: applied.stages if applied else 1]
    return remarks


def _is_stage(sch: Schedule, block: BlockRV) -> bool:
    """Whether the loops around `block` hold nothing else, and nothing is around them."""
    return sch.site(block).own_nest.stmt in tir.statements(sch.func.body)


def _with_loaded_scalars_in_memory(func: tir.PrimFunc) -> tir.PrimFunc:
    """Keep in a buffer each scalar that the function loads outside its loops.

    As a variable it would live in one kernel, and so would all the statements after it.
    """
    parts = list(tir.statements(func.body))
    for position, part in enumerate(parts):
        if not isinstance(part, tir.Bind) or not ties_the_rest_to_one_kernel(part):
            continue
        rest = parts[position + 1 :]
        kinds = tir.Buffer, tir.IterVar, tir.Allocate
        sizes = [node for kind in kinds for node in find_all(rest, kind)]
        if part.var.dtype == "handle" or mentions(sizes, {part.var}):
            break
        cell = tir.decl_buffer([1], part.var.dtype, part.var.name)
        store = tir.BufferStore(cell, part.value, [0], span=part.span)
        parts[position:] = [
            tir.seq([tir.AllocBuffer(cell), store]),
            *_reading(rest, part.var, cell),
        ]
    return func if parts == list(tir.statements(func.body)) else func.with_body(tir.seq(parts))


def _reading(parts: list[tir.Stmt], var: tir.Var, cell: tir.Buffer) -> list[tir.Stmt]:
    def with_region(node: Any) -> Any:
        reads = isinstance(node, tir.Block) and mentions((node.init, node.body), {cell.data})
        return node.replace(reads=[*node.reads, cell.full_region()]) if reads else node

    return rewrite(substitute(parts, {var: cell[0]}), after=with_region)
