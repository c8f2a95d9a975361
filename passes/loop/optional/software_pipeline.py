"""Software pipelining: start a loop's early statements some iterations before its late ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

from ....analysis.arith import simplify_stmt
from ....analysis.dependence import Access, Accesses, decided_loops
from ....analysis.regions import with_inferred_regions
from ....ir import find_all, rewrite, substitute, tir
from ...manager import Pass
from ..devices.launches import unsupported
from ..rewriting import (
    body_pass,
    escaping_pointers,
    fresh_copy,
    guarded,
    is_stable,
    jumps,
    walk_statements,
    with_replaced,
)

_STAGE, _ORDER = "software_pipeline_stage", "software_pipeline_order"
_ASYNC = "software_pipeline_async_stages"
_DOUBLE_BUFFER = "double_buffer_scope"

_Slots = list[tuple[int, int]]
"""For each statement of a loop, its stage and its position in the new body."""


def InjectSoftwarePipeline() -> Pass:
    """Pipeline each loop that has the annotation "software_pipeline_stage".

    That lists a stage for each statement of the body: stage `s` runs `s` iterations late. The
    annotation "software_pipeline_order" lists the statements' positions in the new body. A buffer
    that the body allocates gets a version for each iteration that is in flight. All copies are
    synchronous.
    """

    def slots(loop: tir.For, parts: Sequence[tir.Stmt]) -> _Slots:
        stages, order = (
            [getattr(each, "value", each) for each in loop.annotations.get(key, range(len(parts)))]
            for key in (_STAGE, _ORDER)
        )
        if len(stages) != len(parts) or sorted(order) != [*range(len(parts))] or min(stages) < 0:
            message = f"give a stage and a position to each of this loop's {len(parts)} statements"
            raise unsupported(message, loop)
        return list(zip(stages, order, strict=True))

    return _pipelining("InjectSoftwarePipeline", lambda loop: _STAGE in loop.annotations, slots)


def InjectDoubleBuffer() -> Pass:
    """Run each statement that is marked "double_buffer_scope" one iteration of its loop early.

    The mark is a `T.attr` around the statement, or an annotation of a block in it.
    """

    def slots(loop: tir.For, parts: Sequence[tir.Stmt]) -> _Slots:
        return [(int(not _is_marked(part)), at) for at, part in enumerate(parts)]

    def is_chosen(loop: tir.For) -> bool:
        return len(set(map(_is_marked, _body(loop)[1]))) == 2

    return _pipelining("InjectDoubleBuffer", is_chosen, slots)


def _has_mark(stmt: Any) -> bool:
    if isinstance(stmt, tir.AttrStmt):
        return stmt.attr_key == _DOUBLE_BUFFER
    return isinstance(stmt, tir.Block) and _DOUBLE_BUFFER in stmt.annotations


def _is_marked(root: tir.Stmt) -> bool:
    return any(map(_has_mark, walk_statements(root)))


def _unmarked(node: Any) -> Any:
    if not _has_mark(node):
        return node
    is_block = isinstance(node, tir.Block)
    return (
        node.replace(annotations=node.annotations.without(_DOUBLE_BUFFER))
        if is_block
        else node.body
    )


def _pipelining(
    name: str, is_chosen: Callable[[tir.For], bool], slots: Callable[..., _Slots]
) -> Pass:
    def pipeline(func: tir.PrimFunc) -> tir.Stmt:
        while chosen := [loop for loop in find_all(func.body, tir.For) if is_chosen(loop)]:
            # Inner loops go first, and the statements that replace one count as one.
            loop = next(a for a in chosen if not set(find_all(a.body, tir.For)) & set(chosen))
            new = _pipelined(Accesses(func), loop, slots(loop, _body(loop)[1]))
            func = func.with_body(with_replaced(func.body, loop, new))
        return func.body

    return body_pass(name, pipeline)


def _body(loop: tir.For) -> tuple[list[tir.Buffer], list[tir.Stmt]]:
    """The buffers that a loop allocates, and its other statements, also inside a plain block."""
    body = loop.body
    if isinstance(body, tir.Block) and not (body.iter_vars or body.match_buffers or body.init):
        body = body.body if tir.is_const(body.predicate, 1) else body
    parts = tir.statements(body)
    buffers = [each.buffer for each in parts if isinstance(each, tir.AllocBuffer)]
    return buffers, [each for each in parts if not isinstance(each, tir.AllocBuffer)]


def _pipelined(accesses: Accesses, loop: tir.For, slots: _Slots) -> tir.Stmt:
    buffers, parts = _body(loop)
    is_plain = loop.kind is tir.ForKind.SERIAL and loop.step is None and not jumps(loop.body)
    declares = any(isinstance(each, (tir.Bind, tir.DeclBuffer, tir.Allocate)) for each in parts)
    if not is_plain or declares or not is_stable((loop.min, loop.extent)):
        message = "a pipelined loop is serial, has fixed bounds, and declares only buffers"
        raise unsupported(message, loop)
    versioned: dict[tir.Buffer, tir.Buffer] = {}
    inside = accesses.inside(loop.body)
    for data in dict.fromkeys(each.buffer.data for each in inside if each.writes):
        touching = [each for each in inside if each.buffer.data is data]
        own = next((each for each in buffers if each.data is data), None)
        delay = _delay(touching, parts, slots, loop)
        if own is not None and delay:
            versioned[own] = _with_versions(own, delay + 1, loop)
        elif own is None and delay and not _is_apart(touching, loop):
            message = f"the stages would overwrite each other's `{touching[0].buffer.name}`"
            help = "allocate it in the loop, as PlanAndUpdateBufferAllocationLocation does"
            raise unsupported(message, loop, help)
    depth, count = max(slots)[0], loop.extent
    ordered = sorted(zip(slots, parts, strict=True), key=lambda pair: pair[0][1])
    annotations = {k: v for k, v in loop.annotations.items() if k not in (_STAGE, _ORDER, _ASYNC)}

    def steps(first: Any, extent: Any, is_steady: bool) -> tir.Stmt:
        var, body = loop.loop_var.replace(), []
        for (stage, _), part in ordered:
            turn = var + (first - stage)
            runs = None if is_steady else tir.logical_and(turn >= 0, turn < count)
            copy = rewrite(_in_version(fresh_copy(part), versioned, turn), after=_unmarked)
            body.append(guarded(runs, substitute(copy, {loop.loop_var: loop.min + turn})))
        return loop.replace(
            loop_var=var, min=0, extent=extent, body=tir.seq(body), annotations=annotations
        )

    steady, drained = tir.maximum(count - depth, 0), tir.maximum(count, depth)
    loops = [steps(depth, steady, True)]
    if depth:
        loops = [steps(0, depth, False), *loops, steps(drained, count + depth - drained, False)]
    allocations = [tir.AllocBuffer(versioned.get(each, each)) for each in buffers]
    block = tir.Block(f"{loop.loop_var.name}_pipeline", (), (), tir.seq([*allocations, *loops]))
    return with_inferred_regions(block.replace(body=simplify_stmt(block.body)))


def _delay(touching: Sequence[Access], parts: list[tir.Stmt], slots: _Slots, loop: tir.For) -> int:
    """How many stages apart some memory is used. Its uses must stay in their order."""
    users = [
        (slot, any(each.writes for each in own))
        for part, slot in zip(parts, slots, strict=True)
        if (own := [each for each in touching if each.is_inside(part)])
    ]
    for (earlier, first_writes), (later, second_writes) in combinations(users, 2):
        if later < earlier and (first_writes or second_writes):
            name = touching[0].buffer.name
            raise unsupported(
                f"the pipeline would change the order in which `{name}` is used", loop
            )
    stages = [stage for (stage, _), _ in users]
    return max(stages) - min(stages)


def _is_apart(touching: Sequence[Access], loop: tir.For) -> bool:
    """Whether no two iterations use one element."""
    depth = touching[0].place.depths[loop.loop_var]
    return not any(each.opaque for each in touching) and bool(
        decided_loops(touching, depth, depth + 1)
    )


def _with_versions(buffer: tir.Buffer, count: int, loop: tir.For) -> tir.Buffer:
    others = [b for b in find_all(loop, tir.Buffer) if b.data is buffer.data and b is not buffer]
    if others or buffer.strides or buffer.data in escaping_pointers(loop):
        raise unsupported(f"`{buffer.name}` has a view or a pointer, so it has no versions", loop)
    return buffer.replace(shape=[count, *buffer.shape])


def _in_version(
    root: tir.Stmt, versioned: dict[tir.Buffer, tir.Buffer], turn: tir.PrimExpr
) -> tir.Stmt:
    def visit(node: Any) -> Any:
        is_access = isinstance(node, (tir.BufferLoad, tir.BufferStore, tir.BufferRegion))
        if not is_access or (buffer := versioned.get(node.buffer)) is None:
            return node
        version = turn % tir.cast(buffer.shape[0], turn.dtype)
        if isinstance(node, tir.BufferRegion):
            return tir.BufferRegion(buffer, [tir.Range(version, 1), *node.region])
        return node.replace(buffer=buffer, indices=[version, *node.indices])

    return rewrite(root, after=visit)
