"""Turn plain loop nests into one block for each store, which is what the rules work on."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...analysis.arith import analyzer_for, can_prove_equal, has_effects, mark_wrapping
from ...analysis.dependence import as_reduction, decided_loops
from ...analysis.regions import with_inferred_regions
from ...ir import find_all, rewrite, structural_equal, substitute, tir
from ..building import buffer_like, mentions, nest, renamed
from ..outline import Outline, paths_below, with_distinct_block_names


class _Store(NamedTuple):
    loops: tuple[tir.For, ...]
    store: tir.BufferStore


class _NotPlain(Exception):
    """The statement is more than rectangular serial loops around stores."""


def as_stages(func: tir.PrimFunc) -> tir.PrimFunc:
    """`func` with its plain nests as blocks. A nest that does not come apart stays as it is."""
    func = mark_wrapping(func)
    parts: list[tir.Stmt] = []
    for stmt in tir.statements(func.body):
        if not isinstance(stmt, tir.For) or _is_stage(stmt):
            parts.append(stmt)
            continue
        try:
            buffers: list[tir.Buffer] = []
            plain = _without_locals(_with_natural_extents(stmt, func), (), buffers)
            _require_distributable(func.with_body(plain))
            stages = _stages(_stores(plain, ()), buffers)
        except _NotPlain:
            parts.append(stmt)
        else:
            parts += [*map(tir.AllocBuffer, buffers), *stages]
    changed = len(parts) != len(tir.statements(func.body)) or any(
        new is not old for new, old in zip(parts, tir.statements(func.body), strict=True)
    )
    return with_distinct_block_names(func.with_body(tir.seq(parts)))[0] if changed else func


def _is_stage(stmt: tir.Stmt) -> bool:
    while isinstance(stmt, tir.For):
        stmt = stmt.body
    return isinstance(stmt, tir.Block)


def _with_natural_extents(stmt: tir.Stmt, func: tir.PrimFunc) -> tir.Stmt:
    """Extents become the shapes of buffers, where a negative one would be an error."""
    analyzer = analyzer_for(func)

    def clamped(node: Any) -> Any:
        if isinstance(node, tir.For) and not analyzer.can_prove(node.extent >= 0):
            return node.replace(extent=tir.maximum(node.extent, 0))
        return node

    return rewrite(stmt, after=clamped)


def _without_locals(
    stmt: tir.Stmt, loops: tuple[tir.For, ...], buffers: list[tir.Buffer]
) -> tir.Stmt:
    """Only loops and stores: a scalar accumulator gets an element for each iteration around it."""
    parts, done = list(tir.statements(stmt)), []
    while parts:
        match part := parts.pop(0):
            case tir.For(kind=tir.ForKind.SERIAL, step=None) if _is_rectangular(part, loops):
                done.append(part.replace(body=_without_locals(part.body, (*loops, part), buffers)))
            case tir.BufferStore(predicate=None):
                done.append(part)
            case tir.Bind() if not find_all(part.value, tir.BufferLoad) and not has_effects(
                part.value
            ):
                parts = substitute(parts, {part.var: part.value})
            case tir.Block(init=None, predicate=None, match_buffers=()) if not part.annotations:
                parts[:0] = tir.statements(substitute(part.body, part.bindings))
            case tir.AllocBuffer() if all(tir.is_const(size, 1) for size in part.buffer.shape):
                shape = [loop.extent for loop in loops]
                buffers.append(buffer_like(part.buffer, part.buffer.name, "global", shape))
                parts = _expanded(
                    parts, part.buffer, buffers[-1][[loop.loop_var for loop in loops]]
                )
            case _:
                raise _NotPlain
    return tir.seq(done)


def _is_rectangular(loop: tir.For, outer: tuple[tir.For, ...]) -> bool:
    return (
        tir.is_const(loop.min, 0)
        and not (loop.annotations or find_all(loop.extent, tir.BufferLoad))
        and not mentions(loop.extent, {each.loop_var for each in outer})
    )


def _expanded(parts: list[tir.Stmt], scalar: tir.Buffer, element: tir.BufferLoad) -> list[tir.Stmt]:
    def visit(node: Any) -> Any:
        if isinstance(node, (tir.BufferLoad, tir.BufferStore)) and node.buffer is scalar:
            return node.replace(buffer=element.buffer, indices=element.indices)
        return node

    return rewrite(parts, after=visit)


def _require_distributable(func: tir.PrimFunc) -> None:
    """Each loop around several statements may run them one after the other instead."""
    outline = Outline(func)
    if any(access.opaque for access in outline.accesses.all):
        raise _NotPlain
    for site in outline.loops.values():
        if sum(isinstance(path[-1], tir.BufferStore) for path in paths_below((site.stmt,))) < 2:
            continue
        depth = len(site.place.loops)
        for accesses in outline.accesses.written_inside(site.stmt).values():
            if site.stmt.loop_var not in decided_loops(accesses, depth, depth + 1):
                raise _NotPlain


def _stores(stmt: tir.Stmt, loops: tuple[tir.For, ...]) -> list[_Store]:
    if isinstance(stmt, tir.For):
        return _stores(stmt.body, (*loops, stmt))
    if isinstance(stmt, tir.BufferStore):
        return [_Store(loops, stmt)]
    return [each for part in tir.statements(stmt) for each in _stores(part, loops)]


def _stages(stores: list[_Store], buffers: list[tir.Buffer]) -> list[tir.Stmt]:
    stages: list[tir.Stmt] = []
    previous: _Store | None = None
    for loops, store in stores:
        spatial = tuple(loop for loop in loops if mentions(store.indices, {loop.loop_var}))
        _require_own_elements(spatial, store)
        if len(spatial) == len(loops):
            stages.append(_stage(loops, store))
        elif (reduction := as_reduction(store)) is None:
            raise _NotPlain
        elif previous is not None and _starts(previous, spatial, store):
            stages[-1] = _stage(loops, store, previous.store)
        else:
            # The terms are combined on their own, and then with what the element held.
            shape = [loop.extent for loop in spatial]
            buffers.append(buffer_like(store.buffer, f"{store.buffer.name}_terms", "global", shape))
            total = buffers[-1][[loop.loop_var for loop in spatial]]
            step = tir.BufferStore(
                total.buffer, reduction.combiner(total, reduction.operand), total.indices
            )
            stages.append(_stage(loops, step, step.replace(value=reduction.identity)))
            old = store.buffer[store.indices]
            stages.append(_stage(spatial, store.replace(value=reduction.combiner(old, total))))
        previous = _Store(loops, store)
    return stages


def _require_own_elements(spatial: tuple[tir.For, ...], store: tir.BufferStore) -> None:
    """Each instance writes an element of its own, and reads no other of that buffer."""
    direct = {index for index in store.indices if isinstance(index, tir.Var)}
    loads = [
        each
        for each in find_all(store.value, tir.BufferLoad)
        if each.buffer.data is store.buffer.data
    ]
    if not all(loop.loop_var in direct for loop in spatial) or not all(
        load.buffer is store.buffer and structural_equal(load.indices, store.indices)
        for load in loads
    ):
        raise _NotPlain


def _starts(earlier: _Store, spatial: tuple[tir.For, ...], store: tir.BufferStore) -> bool:
    """Whether `earlier` sets the elements that `store` accumulates into, to a constant."""
    return (
        earlier.store.buffer is store.buffer
        and isinstance(earlier.store.value, (tir.IntImm, tir.FloatImm))
        and {loop.loop_var for loop in earlier.loops} == {loop.loop_var for loop in spatial}
        and all(map(can_prove_equal, earlier.store.indices, store.indices))
    )


def _stage(
    loops: tuple[tir.For, ...], store: tir.BufferStore, init: tir.Stmt | None = None
) -> tir.Stmt:
    axes = {
        loop.loop_var: tir.IterVar(
            tir.Range(0, loop.extent),
            tir.Var(f"v{loop.loop_var.name}", loop.loop_var.dtype),
            tir.IterKind.SPATIAL
            if mentions(store.indices, {loop.loop_var})
            else tir.IterKind.REDUCE,
        )
        for loop in loops
    }
    body, init = substitute((store, init), {var: axis.var for var, axis in axes.items()})
    values = [renamed(var) for var in axes]
    block = tir.Block(store.buffer.name, axes.values(), values, body, init, span=store.span)
    return nest(
        zip(values, [loop.extent for loop in loops], strict=True), with_inferred_regions(block)
    )
