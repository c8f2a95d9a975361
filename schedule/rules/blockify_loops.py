"""Convert plain loop nests to one block for each store, since the rules work on blocks.

A nest that cannot be distributed, or only at a cost in memory or time, becomes a single block.
"""

from __future__ import annotations

import math
from itertools import takewhile
from typing import Any, NamedTuple

from ...analysis.arith import Analyzer, analyzer_for, can_prove_equal, has_effects, mark_wrapping
from ...analysis.dependence import Accesses, as_reduction, decided_loops
from ...analysis.regions import with_inferred_regions
from ...ir import children, find_all, rewrite, structural_equal, substitute, tir
from ..loop_tree import Outline, paths_below, with_distinct_block_names
from ..nest_builders import (
    buffer_like,
    domain,
    mentions,
    nest,
    predicated,
    renamed,
)

_LARGEST_FORMULA = 512
"""The largest formula, in nodes."""
_MIN_STEPS_PER_ELEMENT = 16
"""Around a shorter inner loop, the arrays of several locals would take more room than the data."""


class _Store(NamedTuple):
    loops: tuple[tir.For, ...]
    store: tir.BufferStore


class _NotPlain(Exception):
    """The nest cannot be distributed into stages. The argument says why."""


def as_stages(func: tir.PrimFunc) -> tir.PrimFunc:
    """`func` with its plain nests as blocks, and with a remark on each nest that stays whole."""
    func = _with_scalars_in_loops(mark_wrapping(func))
    parts: list[tir.Stmt] = []
    remarks = []
    for stmt in tir.statements(func.body):
        if not isinstance(stmt, tir.For) or _is_stage(stmt):
            parts.append(stmt)
            continue
        try:
            parts += _taken_apart(_with_natural_extents(stmt, func), func)
        except _NotPlain as reason:
            parts.append(_as_one_block(stmt, func))
            message = f"the loops keep their body, since {reason}"
            remarks.append(tir.Remark("declined", "lifting", "", message, span=stmt.span))
    parts = [each for part in parts for each in _with_results_of_its_own(part, func)]
    changed = len(parts) != len(tir.statements(func.body)) or any(
        new is not old for new, old in zip(parts, tir.statements(func.body), strict=True)
    )
    func = with_distinct_block_names(func.with_body(tir.seq(parts)))[0] if changed else func
    return func.replace(remarks=remarks) if remarks or func.remarks else func


def _with_results_of_its_own(stmt: tir.Stmt, func: tir.PrimFunc) -> list[tir.Stmt]:
    """Let a reduction into a buffer of unrelated sizes fill one of its own sizes, and copy that.

    The copy then runs on each finished tile, which needs a stage with the reduction's own domain.
    """
    loops: tuple[tir.For, ...] = ()
    block = stmt
    while isinstance(block, tir.For) and _is_rectangular(block, loops):
        loops, block = (*loops, block), block.body
    if not isinstance(block, tir.Block) or not isinstance(init := block.init, tir.BufferStore):
        return [stmt]
    is_whole = {*block.iter_values} == {loop.loop_var for loop in loops}
    if not is_whole or not all(tir.is_const(domain(axis).min, 0) for axis in block.iter_vars):
        return [stmt]
    target, point = init.buffer, substitute(list(init.indices), block.bindings)
    spatial = _spatial_loops(_Store(loops, init.replace(indices=point)))
    extents: dict[Any, tir.PrimExpr] = {loop.loop_var: loop.extent for loop in spatial}
    if {*point} != extents.keys() or block.predicate is not None or block.match_buffers:
        return [stmt]
    shape = [extents[index] for index in point]
    if all(map(can_prove_equal, shape, target.shape)) or not (step := as_reduction(block.body)):
        return [stmt]
    is_same = step.store.buffer is target and structural_equal(step.store.indices, init.indices)
    is_box = all(analyzer_for(func).can_prove(size >= 0) for size in shape)
    if not (is_same and is_box) or mentions(init.value, {target.data}):
        return [stmt]
    own = buffer_like(target, f"{target.name}_results", "global", shape)
    copy = _stage(spatial, init.replace(value=own[point], indices=point))
    return [tir.AllocBuffer(own), substitute(stmt, {target: own}), copy]


def _with_scalars_in_loops(func: tir.PrimFunc) -> tir.PrimFunc:
    """`func` with each scalar allocated in the innermost loop whose iterations do not share it."""
    parts = tir.statements(func.body)
    scalars = [part for part in parts if isinstance(part, tir.AllocBuffer) and _is_scalar(part)]
    if not scalars:
        return func
    accesses = Accesses(func)
    homes: dict[tir.Stmt, tir.Var] = {}
    for scalar in scalars:
        uses = accesses.of(data := scalar.buffer.data)
        if uses and all(use.buffer is scalar.buffer and not use.opaque for use in uses):
            outside_blocks = takewhile(lambda stmt: not isinstance(stmt, tir.Block), uses[0].path)
            for stmt in outside_blocks:
                if isinstance(stmt, tir.For) and accesses.is_private(data, stmt):
                    homes[scalar] = stmt.loop_var

    def with_own(node: Any) -> Any:
        own = [s for s, var in homes.items() if isinstance(node, tir.For) and node.loop_var is var]
        return node.replace(body=tir.seq([*own, *tir.statements(node.body)])) if own else node

    others = tir.seq([part for part in parts if part not in homes])
    return func.with_body(rewrite(others, after=with_own)) if homes else func


def _is_scalar(allocation: tir.AllocBuffer) -> bool:
    return all(tir.is_const(size, 1) for size in allocation.buffer.shape)


def _taken_apart(stmt: tir.Stmt, func: tir.PrimFunc) -> list[tir.Stmt]:
    """One stage for each store of a nest, after the buffers that carry values between them."""
    locals_ = _Locals({store.buffer.data for store in find_all(stmt, tir.BufferStore)})
    plain = locals_.removed_from(stmt, ())
    stores = _stores(plain, ())
    is_elementwise = all(len(_spatial_loops(each)) == len(each.loops) for each in stores)
    if locals_.count and len(stores) > 1 and is_elementwise:
        raise _NotPlain("its stores share locals")
    _require_distributable(func.with_body(plain))
    stages = _stages(stores, locals_.arrays)
    return [*map(tir.AllocBuffer, locals_.arrays), *stages]


def _as_one_block(stmt: tir.For, func: tir.PrimFunc) -> tir.Stmt:
    """A nest whose independent outer loops, if it has some, run one block that holds the rest."""
    outline = Outline(func.with_body(stmt))
    exits = [site for site in outline.exits if not isinstance(site.stmt, tir.AssertStmt)]
    loops: tuple[tir.For, ...] = ()
    body: tir.Stmt = stmt
    while (
        isinstance(body, tir.For)
        and _is_rectangular(body, loops)
        and not (exits or find_all(body, tir.Block) or outline.accesses.carried_by(body))
    ):
        loops, body = (*loops, body), body.body
    return _block_nest("body", loops, body, None, set()) if loops else stmt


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


class _Locals:
    """Rewrites a nest as only loops and stores.

    A local that is assigned once is replaced by its value. One that lives across an inner loop, as
    an accumulator does, is expanded to an array with an element for each iteration of the loops
    around it.
    """

    def __init__(self, written: set[tir.Var]) -> None:
        self._written = written
        self.arrays: list[tir.Buffer] = []
        self.count = 0

    def removed_from(self, stmt: tir.Stmt, loops: tuple[tir.For, ...]) -> tir.Stmt:
        parts, done = list(tir.statements(stmt)), []
        while parts:
            match part := parts.pop(0):
                case tir.For() if _is_rectangular(part, loops):
                    done.append(part.replace(body=self.removed_from(part.body, (*loops, part))))
                case tir.BufferStore(predicate=None) if not self.count or _is_small(part):
                    done.append(part)
                case tir.Bind() if self._can_repeat(part.value):
                    self.count += not Analyzer().is_index_arithmetic(part.value)
                    parts = substitute(parts, {part.var: part.value})
                case tir.Block(init=None, predicate=None, match_buffers=()) if not part.annotations:
                    parts[:0] = tir.statements(substitute(part.body, part.bindings))
                case tir.AllocBuffer() if _is_scalar(part):
                    self.count += 1
                    parts = self._without_scalar(part.buffer, parts, loops)
                case tir.BufferStore() | tir.Bind():
                    raise _NotPlain("a value in it would be computed many times")
                case _:
                    raise _NotPlain("it holds more than rectangular loops, stores and scalars")
        return tir.seq(done)

    def _can_repeat(self, value: tir.PrimExpr) -> bool:
        """Whether `value` is the same anywhere later in the nest, and is small enough to copy."""
        if not _is_small(value) or has_effects(value):
            return False
        return all(
            load.buffer.data not in self._written for load in find_all(value, tir.BufferLoad)
        )

    def _without_scalar(
        self, scalar: tir.Buffer, parts: list[tir.Stmt], loops: tuple[tir.For, ...]
    ) -> list[tir.Stmt]:
        first, *others = [s for s in find_all(parts, tir.BufferStore) if s.buffer is scalar] or [
            None
        ]
        if first is not None and not others and first in parts and self._can_repeat(first.value):
            return _redirected([each for each in parts if each is not first], scalar, first.value)
        inner = [loop.extent for loop in find_all(parts, tir.For)]
        steps = math.prod(
            each.value if isinstance(each, tir.IntImm) else math.inf for each in inner
        )
        if not inner or (self.arrays and steps < _MIN_STEPS_PER_ELEMENT):
            raise _NotPlain(f"its local `{scalar.name}` would become an array")
        array = buffer_like(scalar, scalar.name, "global", [loop.extent for loop in loops])
        self.arrays.append(array)
        self._written.add(array.data)
        return _redirected(parts, scalar, array[[loop.loop_var for loop in loops]])


def _is_small(value: tir.PrimExpr | tir.Stmt) -> bool:
    """Whether the tree of `value` is small. Putting values for locals can double it each time."""
    pending, size = [value], 0
    while pending and size <= _LARGEST_FORMULA:
        size += 1
        pending += [each for each in children(pending.pop()) if isinstance(each, tir.PrimExpr)]
    return not pending


def _is_rectangular(loop: tir.For, outer: tuple[tir.For, ...]) -> bool:
    return (
        loop.kind is tir.ForKind.SERIAL
        and loop.step is None
        and tir.is_const(loop.min, 0)
        and not (loop.annotations or find_all(loop.extent, tir.BufferLoad))
        and not mentions(loop.extent, {each.loop_var for each in outer})
    )


def _redirected(parts: list[tir.Stmt], scalar: tir.Buffer, value: Any) -> list[tir.Stmt]:
    """Read `value` instead of `scalar`. If that is written too, `value` is an element."""

    def visit(node: Any) -> Any:
        if isinstance(node, tir.BufferStore) and node.buffer is scalar:
            return node.replace(buffer=value.buffer, indices=value.indices)
        return value if isinstance(node, tir.BufferLoad) and node.buffer is scalar else node

    return rewrite(parts, after=visit)


def _require_distributable(func: tir.PrimFunc) -> None:
    """Each loop around several statements may run them one after the other instead."""
    outline = Outline(func)
    if any(access.opaque for access in outline.accesses.all):
        raise _NotPlain("it calls a function that has effects")
    for site in outline.loops.values():
        if sum(isinstance(path[-1], tir.BufferStore) for path in paths_below((site.stmt,))) < 2:
            continue
        depth = len(site.place.loops)
        for accesses in outline.accesses.written_inside(site.stmt).values():
            if site.stmt.loop_var not in decided_loops(accesses, depth, depth + 1):
                raise _NotPlain(
                    f"the iterations of `{site.stmt.loop_var.name}` depend on each other"
                )


def _stores(stmt: tir.Stmt, loops: tuple[tir.For, ...]) -> list[_Store]:
    if isinstance(stmt, tir.For):
        return _stores(stmt.body, (*loops, stmt))
    if isinstance(stmt, tir.BufferStore):
        return [_Store(loops, stmt)]
    return [each for part in tir.statements(stmt) for each in _stores(part, loops)]


def _spatial_loops(each: _Store) -> tuple[tir.For, ...]:
    return tuple(loop for loop in each.loops if mentions(each.store.indices, {loop.loop_var}))


def _stages(stores: list[_Store], buffers: list[tir.Buffer]) -> list[tir.Stmt]:
    stages: list[tir.Stmt] = []
    previous: _Store | None = None
    for loops, store in stores:
        spatial = _spatial_loops(_Store(loops, store))
        _require_own_elements(spatial, store)
        if len(spatial) == len(loops):
            stages.append(_stage(loops, store))
        elif (reduction := as_reduction(store)) is None:
            raise _NotPlain(f"it updates `{store.buffer.name}` in a way that is no reduction")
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
            finish = _stage(spatial, store.replace(value=reduction.combiner(old, total)))
            # Without terms the elements are not touched, so they need not exist.
            steps = [loop.extent > 0 for loop in loops if loop not in spatial]
            is_safe = _is_inside(store, spatial)
            stages.append(finish if is_safe else predicated(finish, tir.logical_and(*steps)))
        previous = _Store(loops, store)
    return stages


def _is_inside(store: tir.BufferStore, loops: tuple[tir.For, ...]) -> bool:
    """Whether the store's indices lie in its buffer throughout `loops`."""
    analyzer = Analyzer()
    analyzer.assume_sizes(store.buffer.shape)
    for loop in loops:
        analyzer.enter_loop(loop.loop_var, loop.hull)
    pairs = zip(store.indices, store.buffer.shape, strict=True)
    return all(analyzer.can_prove(tir.logical_and(at >= 0, at < size)) for at, size in pairs)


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
        raise _NotPlain(f"its iterations may share elements of `{store.buffer.name}`")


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
    reduced = set(loops) - set(_spatial_loops(_Store(loops, store)))
    return _block_nest(store.buffer.name, loops, store, init, reduced)


def _block_nest(
    name: str,
    loops: tuple[tir.For, ...],
    body: tir.Stmt,
    init: tir.Stmt | None,
    reduced: set[tir.For],
) -> tir.Stmt:
    axes = {
        loop.loop_var: tir.IterVar(
            tir.Range(0, loop.extent),
            tir.Var(f"v{loop.loop_var.name}", loop.loop_var.dtype),
            tir.IterKind.REDUCE if loop in reduced else tir.IterKind.SPATIAL,
        )
        for loop in loops
    }
    span = body.span or (loops[0].span if loops else None)
    body, init = substitute((body, init), {var: axis.var for var, axis in axes.items()})
    values = [renamed(var) for var in axes]
    block = tir.Block(name, axes.values(), values, body, init, span=span)
    return nest(
        zip(values, [loop.extent for loop in loops], strict=True), with_inferred_regions(block)
    )
