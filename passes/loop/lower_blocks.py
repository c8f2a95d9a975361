"""Turn blocks into plain loops, branches and stores."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ...analysis.arith import INDEX_DTYPES, is_marked, marked
from ...ir import rewrite, substitute, tir
from ..manager import Pass
from .buffer_layout import DIM_ALIGN, flat_index, strides_of
from .hoist_init import at_start, hoist_init
from .rewriting import (
    body_pass,
    constant_extent,
    guarded,
    is_stable,
    jumps,
    map_statements,
    rewrite_statements,
    walk_code,
    walk_statements,
)


def LowerOpaqueBlock() -> Pass:
    """Replace each block with its body, and normalise each loop that has a step.

    An `init` moves before the outermost loop of its reduction, or else goes under a condition.
    """
    return body_pass("LowerOpaqueBlock", lambda func: _lower(_with_alignments(func.body), []))


def _with_alignments(body: tir.Stmt) -> tir.Stmt:
    """Move `storage_align` annotations from blocks to allocations, as (axis, factor, offset)."""
    wanted: defaultdict[tir.Buffer, list[tuple[int, ...]]] = defaultdict(list)
    for block in walk_statements(body):
        if not isinstance(block, tir.Block):
            continue
        entries = block.annotations.get(DIM_ALIGN)
        for entry in entries if isinstance(entries, tuple) else ():
            match entry:
                case (int(at), *alignment) if 0 <= at < len(block.writes):
                    wanted[block.writes[at].buffer].append(tuple(alignment))

    def annotated(stmt: tir.Stmt) -> tir.Stmt:
        if isinstance(stmt, tir.AllocBuffer) and stmt.buffer in wanted:
            return stmt.replace(annotations=stmt.annotations | {DIM_ALIGN: wanted[stmt.buffer]})
        return stmt

    return rewrite_statements(body, annotated) if wanted else body


def _lower(stmt: tir.Stmt, outer: list[tir.For]) -> tir.Stmt:
    match stmt:
        case tir.Block():
            block = without_matches(stmt)
            init = None if block.init is None else _lower(block.init, outer)
            parts = [] if init is None else [guarded(at_start(block), init)]
            return _instantiate(block, tir.seq([*parts, _lower(block.body, outer)]))
        case tir.For():
            if hoisted := hoist_init(stmt, outer):
                return tir.seq([_lower(part, outer) for part in hoisted])
            return _plain_loop(stmt.replace(body=_lower(stmt.body, [*outer, stmt])))
        case tir.BufferRealize():
            return _lower(stmt.body, outer)
        case _:
            return map_statements(stmt, lambda inner: _lower(inner, outer))


def _instantiate(block: tir.Block, body: tir.Stmt) -> tir.Stmt:
    """Substitute the values of the block's axes in `body`, and guard it with the predicate."""
    return guarded(block.predicate, _with_values(block.bindings, body))


def _with_values(values: dict[tir.Var, tir.PrimExpr], body: tir.Stmt) -> tir.Stmt:
    stable = {var: value for var, value in values.items() if is_stable(value)}
    bound = [
        tir.Bind(var, tir.cast(value, var.dtype), span=value.span)
        for var, value in values.items()
        if var not in stable
    ]
    return tir.seq([*bound, substitute(body, stable)])


def _plain_loop(loop: tir.For) -> tir.Stmt:
    if loop.step is not None:
        return without_step(loop)
    plain = not loop.annotations and loop.thread_binding is None
    if constant_extent(loop) == 1 and plain and not jumps(loop.body):
        return _with_values({loop.loop_var: loop.min}, loop.body)
    return loop


def without_step(loop: tir.For) -> tir.Stmt:
    """Rewrite `loop` to count from zero in steps of one."""
    dtype = loop.loop_var.dtype
    start, extent, step = (tir.Var(name, dtype) for name in ("start", "extent", "step"))
    values = {start: loop.min, extent: loop.extent, step: tir.convert(loop.step)}
    if loop.counts_up and dtype in INDEX_DTYPES and not is_marked(loop.extent):
        count, trips = tir.Var(loop.loop_var.name, dtype), tir.ceildiv(extent, step)
        position = start + count * step
    else:
        count, trips = tir.Var(loop.loop_var.name, "int64"), _trip_count(start, extent, step)
        position = start + tir.cast(count, dtype) * step
        position = marked(position) if dtype in INDEX_DTYPES else position
    body = substitute(loop.body, {loop.loop_var: position})
    counted = loop.replace(loop_var=count, min=0, extent=trips, step=None, body=body)
    check = tir.AssertStmt(step != 0, "a loop's step cannot be zero", "ValueError", span=loop.span)
    return _with_values(values, counted if loop.counts_up else tir.seq([check, counted]))


def _trip_count(start: tir.Var, extent: tir.Var, step: tir.Var) -> tir.PrimExpr:
    """Compute a loop's trip count without overflow, for a step of either sign."""
    stop, rises = start + extent, step > 0
    first, last, stride = (tir.cast(each, "uint64") for each in (start, stop, step))
    distance = tir.select(rises, last - first, first - last)
    trips = tir.ceildiv(distance, tir.select(rises, stride, 0 - stride))
    stop = marked(stop) if stop.dtype in INDEX_DTYPES else stop
    runs = tir.select(rises, start < stop, start > stop)
    return tir.select(runs, tir.cast(tir.minimum(trips, (1 << 62)), "int64"), 0)


def without_matches(block: tir.Block) -> tir.Block:
    """Rewrite `block` to access the sources of its `match_buffer`s directly."""
    while block.match_buffers:
        match, *others = block.match_buffers
        others, init, body = _resolve(match, [others, block.init, block.body])
        pointer = match.buffer.data
        if any(node is pointer for node in walk_code([init, body])) or _has_views(pointer, body):
            first = tir.BufferLoad(match.source.buffer, [r.min for r in match.source.region])
            bind = tir.Bind(pointer, tir.Call("handle", "address_of", [first]), span=match.span)
            parts = [] if init is None else [guarded(at_start(block), init)]
            init, body = None, tir.seq([bind, *parts, body])
        block = block.replace(match_buffers=others, init=init, body=body, reads=(), writes=())
    return block


def _has_views(pointer: tir.Var, body: tir.Stmt) -> bool:
    return any(isinstance(n, tir.DeclBuffer) and n.buffer.data is pointer for n in walk_code(body))


def _resolve(match: tir.MatchBufferRegion, code: Any) -> Any:
    view, source, region = match.buffer, match.source.buffer, match.source.region
    skipped = len(region) - len(view.shape)
    starts = [span.min for span in region]
    pairs = [
        *zip(view.shape, [span.extent for span in region[skipped:]], strict=True),
        *zip(view.strides, strides_of(source)[skipped:], strict=False),
    ]
    if isinstance(view.elem_offset, tir.Var):
        pairs += [(view.elem_offset, flat_index(source, starts)), (view.data, source.data)]
    values = {var: var.conform(value) for var, value in pairs if isinstance(var, tir.Var)}

    def shifted(start: tir.PrimExpr, index: tir.PrimExpr) -> tir.PrimExpr:
        if isinstance(index, tir.Ramp):
            return index.replace(base=start + index.base)
        return start + index

    def redirect(node: Any) -> Any:
        if isinstance(node, (tir.BufferLoad, tir.BufferStore)) and node.buffer is view:
            moved = map(shifted, starts[skipped:], node.indices)
            return node.replace(buffer=source, indices=[*starts[:skipped], *moved])
        if isinstance(node, tir.BufferRegion) and node.buffer is view:
            inner = zip(starts[skipped:], node.region, strict=True)
            moved = [tir.Range(start + span.min, span.extent) for start, span in inner]
            return tir.BufferRegion(source, [*region[:skipped], *moved])
        return node

    def known(node: Any) -> Any:
        return node if node is view or node is source else values.get(node)

    return rewrite(code, before=known, after=redirect)
