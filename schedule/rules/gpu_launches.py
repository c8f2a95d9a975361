"""Give the independent loops of each nest to the threads of a GPU.

A loop whose iterations depend on each other runs in each thread, or else on the host, where it
launches the nests inside it. An estimate of the time that the longest thread takes decides which.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from ...analysis.arith import analyzer_for
from ...analysis.dependence import Access, Accesses, decided_loops, dependence_among
from ...ir import find_all, map_children, rewrite, tir
from ...ir.attrs import COOPERATIVE
from ..loop_tree import inner_statements, paths_below
from ..nest_builders import mentions
from .gpu_grids import FusedLoops, typical_count, within
from .gpu_reductions import ReductionNest, as_reduction_nest
from .stage import TYPICAL_SIZE

_LAUNCH_STEPS = 64
"""A launch takes about as long as this many statements of one thread."""
_DECIDED_ON_THE_DEVICE = "what it does depends on a value in the device's memory"


class Launches(NamedTuple):
    """One way to run a statement."""

    stmt: tir.Stmt
    steps: float
    """An estimate of its time, in statements of one thread."""
    remarks: tuple[tir.Remark, ...] = ()
    moved: frozenset[tir.Stmt] = frozenset()
    """The allocations that it repeats for each thread, which must leave their old places."""


class _Nest(NamedTuple):
    """Perfectly nested loops whose bounds are known before any of them starts."""

    independent: list[tir.For]
    serial: list[tir.For]
    body: tir.Stmt
    private: list[tir.Stmt]
    """The allocations outside the nest of which each thread needs a copy."""
    obstacle: str
    """Why the outermost loop is serial, if it is."""


def with_launches(func: tir.PrimFunc, threads: int) -> tuple[tir.PrimFunc, tuple[tir.Remark, ...]]:
    """`func` with threads for each of its nests, and the remarks on those.

    A nest that starts with parallel loops has its threads already, and gets a block for each
    iteration of those.
    """
    launches = LaunchPlanner(func, threads).plan(func.body, "")
    body = launches.stmt
    if launches.moved:
        body = rewrite(body, before=lambda n: tir.seq([]) if n in launches.moved else None)
    return func.with_body(body), launches.remarks


def ties_the_rest_to_one_kernel(stmt: tir.Stmt) -> bool:
    """Whether the statements after `stmt` need what only the device can know of it."""
    if isinstance(stmt, tir.Bind):
        return not _is_known_to_the_host(stmt.value)
    return _holds(stmt, tir.Return) and _holds(stmt, tir.BufferLoad, tir.BufferStore)


def _holds(stmt: tir.Stmt, *kinds: type[tir.Stmt | tir.PrimExpr]) -> bool:
    return any(find_all(stmt, kind) for kind in kinds)


def _is_known_to_the_host(value: Any) -> bool:
    return not find_all(value, tir.BufferLoad) and not any(
        map(tir.has_effects, find_all(value, tir.Call))
    )


class LaunchPlanner:
    """Schedules the statements of one function."""

    def __init__(self, func: tir.PrimFunc, threads: int) -> None:
        self._func, self._threads = func, threads
        self._accesses, self._analyzer = Accesses(func), analyzer_for(func)

    def reduction(self, outermost: tir.For) -> ReductionNest | None:
        """The reduction that a nest is, if it is one."""
        return self._as_reduction(self._nest(outermost))

    def plan(self, stmt: tir.Stmt, name: str) -> Launches:
        """Schedule a statement that the host reaches. `name` is that of the block around it."""
        if isinstance(stmt, tir.SeqStmt):
            return self._sequence(stmt.seq, name)
        if isinstance(stmt, tir.For) and stmt.kind is not tir.ForKind.SERIAL:
            return Launches(self._with_blocks(stmt), _LAUNCH_STEPS)
        if not _holds(stmt, tir.For, tir.While):
            return Launches(stmt, _LAUNCH_STEPS * _holds(stmt, tir.BufferStore))
        if isinstance(stmt, tir.For):
            return self._loop(stmt, name)
        if isinstance(stmt, tir.Block) and stmt.init is None:
            header, name = (stmt.iter_values, stmt.predicate), stmt.name_hint
            if _is_known_to_the_host(header):
                return self._on_host(stmt, name)
        if isinstance(stmt, tir.IfThenElse) and _is_known_to_the_host(stmt.condition):
            return self._on_host(stmt, name)
        return self._on_one_thread(stmt, name, _DECIDED_ON_THE_DEVICE)

    def _sequence(self, parts: Sequence[tir.Stmt], name: str) -> Launches:
        free = list(takewhile(lambda part: not ties_the_rest_to_one_kernel(part), parts))
        plans = [self.plan(part, name) for part in free]
        if rest := parts[len(free) :]:
            plans.append(self._on_one_thread(tir.seq(rest), name, _DECIDED_ON_THE_DEVICE))
        return _joined(tir.seq([each.stmt for each in plans]), plans)

    def _with_blocks(self, stmt: tir.Stmt) -> tir.Stmt:
        """A nest that another rule has scheduled, with its parallel loops bound to blocks."""
        outer = []
        while isinstance(stmt, tir.For) and stmt.kind is tir.ForKind.PARALLEL:
            outer.append(stmt)
            stmt = stmt.body
        has_grid = isinstance(stmt, tir.For) and "blockIdx" in (stmt.thread_binding or "")
        axis = "blockIdx.z" if has_grid else "blockIdx.x"
        return FusedLoops(outer, self._analyzer).over_blocks(stmt, axis) if outer else stmt

    def _on_host(self, stmt: tir.Stmt, name: str) -> Launches:
        """`stmt` as code of the host, which launches the statements inside it."""
        plans = {part: self.plan(part, name) for part in inner_statements(stmt)}
        changed = map_children(stmt, lambda part: plans[part].stmt if part in plans else part)
        return _joined(changed, list(plans.values()))

    def _loop(self, loop: tir.For, name: str) -> Launches:
        nest = self._nest(loop)
        if isinstance(nest.body, tir.Block):
            name = nest.body.name_hint
        if any(COOPERATIVE in each.annotations for each in find_all(nest.body, tir.For)):
            return self._cooperatively(nest, loop, name)
        reduction = self._as_reduction(nest)
        if reduction and (reduction.needs_two_steps or reduction.suits_a_block):
            return self._reduced(reduction, loop, name)
        if nest.independent:
            best = self._by_elements(nest, loop, name)
        else:
            best = self._on_one_thread(loop, name, nest.obstacle)
        if best.steps > typical_count(loop) * _LAUNCH_STEPS and _may_run_on_the_host(loop):
            repeated = self._on_host(loop, name)
            message = f"the host runs loop `{loop.loop_var.name}`, and launches the nests in it"
            remarks = self._remark("applied", "host loop", name, message, loop), *repeated.remarks
            steps = repeated.steps * typical_count(loop)
            if steps < best.steps:
                return repeated._replace(steps=steps, remarks=remarks)
        return best

    def _as_reduction(self, nest: _Nest) -> ReductionNest | None:
        if nest.private:
            return None
        return as_reduction_nest(nest.independent, nest.serial, nest.body, self._analyzer)

    def _reduced(self, reduction: ReductionNest, loop: tir.For, name: str) -> Launches:
        if reduction.needs_two_steps:
            stmt = reduction.in_two_steps(self._threads, self._analyzer)
            rule, message = (
                "split reduction",
                "threads reduce parts, which a second launch combines",
            )
        else:
            stmt = reduction.on_blocks(self._threads)
            rule, message = "reduction", "one block shares the terms of each result"
        return Launches(stmt, 2 * _LAUNCH_STEPS, self._applied(rule, name, message, loop))

    def _by_elements(self, nest: _Nest, loop: tir.For, name: str) -> Launches:
        body = _with_own_memory(nest, within(nest.serial, nest.body))
        stmt = FusedLoops(nest.independent, self._analyzer).over_grid(body, self._threads)
        remarks = self._applied("elements", name, "one thread computes each result", loop)
        return Launches(stmt, _LAUNCH_STEPS + _steps(body), remarks, frozenset(nest.private))

    def _cooperatively(self, nest: _Nest, loop: tir.For, name: str) -> Launches:
        def shared(node: Any) -> Any:
            if isinstance(node, tir.For) and COOPERATIVE in node.annotations:
                return FusedLoops([node], self._analyzer).over_threads(node.body, self._threads)
            return node

        body = _with_own_memory(nest, rewrite(within(nest.serial, nest.body), after=shared))
        stmt = FusedLoops(nest.independent, self._analyzer).over_blocks(body)
        message = "one block runs each iteration, and its threads share the inner loops"
        remarks = self._applied("cooperative", name, message, loop)
        return Launches(stmt, _LAUNCH_STEPS, remarks, frozenset(nest.private))

    def _on_one_thread(self, stmt: tir.Stmt, name: str, reason: str) -> Launches:
        """That is a fall-back unless the work is too little to repay more launches."""
        steps = _steps(stmt)
        is_bounded = not find_all(stmt, tir.While) and all(
            isinstance(loop.extent, tir.IntImm) for loop in find_all(stmt, tir.For)
        )
        kind = "applied" if is_bounded and steps <= TYPICAL_SIZE * _LAUNCH_STEPS else "fallback"
        message = f"it runs on one thread of the device, since {reason}"
        remark = self._remark(kind, "one thread", name, message, stmt, threads=1)
        return Launches(stmt, _LAUNCH_STEPS + steps, (remark,))

    def _applied(self, rule: str, name: str, what: str, stmt: tir.Stmt) -> tuple[tir.Remark]:
        message = f"{what}; blocks of {self._threads} threads"
        return (self._remark("applied", rule, name, message, stmt, threads=self._threads),)

    def _remark(
        self, kind: Any, rule: str, name: str, message: str, stmt: tir.Stmt, **details: Any
    ) -> tir.Remark:
        return tir.Remark(kind, rule, name, message, details, span=stmt.span or self._func.span)

    def _nest(self, outermost: tir.For) -> _Nest:
        loops: list[tir.For] = []
        body: tir.Stmt = outermost
        while isinstance(body, tir.For) and _is_rectangular(body, loops):
            loops.append(body)
            body = body.body
        if not loops:
            return _Nest([], [], body, [], "the bounds of its loop are not known before it starts")
        # Even with one iteration, such a loop would make its block a reduction across threads.
        reducing = _reduction_variables(body)
        free, private, obstacles = {loop.loop_var for loop in loops} - reducing, [], {}
        for data, touching in self._accesses.written_inside(outermost).items():
            touching = [each for each in touching if not _jumps_within(each, body)]
            if not touching:
                continue
            start = touching[0].place.depths[outermost.loop_var]
            allowed = decided_loops(touching, start, start + len(loops))
            if own := self._own_loops(data, loops, allowed):
                allowed |= own
                private.append(self._accesses.allocations[data].path[-1])
            obstacles |= dict.fromkeys(free - allowed, touching)
            free &= allowed
        serial = [loop for loop in loops if loop.loop_var not in free]
        accesses = obstacles.get(loops[0].loop_var)
        obstacle = str(dependence_among(accesses)) if accesses else "its loop is a reduction"
        return _Nest([x for x in loops if x.loop_var in free], serial, body, private, obstacle)

    def _own_loops(
        self, data: tir.Var, loops: list[tir.For], decided: set[tir.Var]
    ) -> set[tir.Var]:
        """The further loops that are independent if each thread has its own copy of some memory."""
        allocated = self._accesses.allocations.get(data)
        if allocated is None or not isinstance(allocation := allocated.path[-1], tir.AllocBuffer):
            return set()
        uses = self._accesses.of(data)
        views = [each for each in find_all(self._func, tir.Buffer) if each.data is data]
        if views != [allocation.buffer] or any(u.opaque or not u.is_inside(loops[0]) for u in uses):
            return set()
        # The regions of a block between the two would name a buffer that is no longer outside it.
        between = uses[0].path[len(allocated.path) - 1 : uses[0].path.index(loops[0])]
        if any(isinstance(each, tir.Block) for each in between):
            return set()
        undecided = [loop for loop in loops if loop.loop_var not in decided]
        return {loop.loop_var for loop in undecided if self._accesses.is_private(data, loop)}


def _joined(stmt: tir.Stmt, parts: Sequence[Launches]) -> Launches:
    remarks = tuple(remark for part in parts for remark in part.remarks)
    moved = frozenset().union(*[part.moved for part in parts])
    return Launches(stmt, sum(part.steps for part in parts), remarks, moved)


def _with_own_memory(nest: _Nest, body: tir.Stmt) -> tir.Stmt:
    return tir.seq([*[each.replace() for each in nest.private], body])


def _is_rectangular(loop: tir.For, outer: Sequence[tir.For]) -> bool:
    bounds = loop.min, loop.extent
    return (
        loop.step is None
        and COOPERATIVE not in loop.annotations
        and _is_known_to_the_host(bounds)
        and not mentions(bounds, {each.loop_var for each in outer})
    )


def _jumps_within(access: Access, body: tir.Stmt) -> bool:
    """Whether `access` stands for a `break` or a `continue` of a loop inside `body`."""
    if not isinstance(access.path[-1], (tir.Break, tir.Continue)):
        return False
    return _has_a_loop(access.path[access.path.index(body) :])


def _has_a_loop(path: Sequence[tir.Stmt]) -> bool:
    return any(isinstance(each, (tir.For, tir.While)) for each in path)


def _reduction_variables(stmt: tir.Stmt) -> set[tir.Var]:
    """The variables that the reduction axes of the blocks in `stmt` are bound to."""
    reduced = [
        value
        for block in find_all(stmt, tir.Block)
        for axis, value in zip(block.iter_vars, block.iter_values, strict=True)
        if block.init is not None and axis.kind is not tir.IterKind.SPATIAL
    ]
    return set(find_all(reduced, tir.Var))


def _may_run_on_the_host(loop: tir.For) -> bool:
    """Not if the device decides when it ends, or if it runs over the terms of a reduction."""
    jumps = [p for p in paths_below((loop.body,)) if isinstance(p[-1], (tir.Break, tir.Continue))]
    return (
        _is_known_to_the_host((loop.min, loop.extent, loop.step))
        and loop.loop_var not in _reduction_variables(loop)
        and all(map(_has_a_loop, jumps))
    )


def _steps(stmt: tir.Stmt) -> float:
    """About how many statements one thread runs for `stmt`."""
    inside = sum(map(_steps, inner_statements(stmt))) or 1
    if isinstance(stmt, tir.For):
        return inside * typical_count(stmt)
    return inside * TYPICAL_SIZE if isinstance(stmt, tir.While) else inside
