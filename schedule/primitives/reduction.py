"""Decompose a reduction into its initialisation and its update."""

from __future__ import annotations

from ...analysis.arith import conjuncts
from ...analysis.dependence import Dependence
from ...analysis.regions import with_inferred_regions
from ...ir import find_all, substitute, tir
from ..errors import refusal
from ..legality import (
    inputs_of,
    is_refreshed,
    outputs_of,
    reduction_loops,
    require_each_step_once,
    require_no_exit_between,
    require_stage,
)
from ..loop_tree import Outline, Site
from ..nest_builders import (
    mentions,
    renamed,
    with_fresh_axes,
)


def spatial_axes(block: tir.Block) -> list[tir.IterVar]:
    return [axis for axis in block.iter_vars if axis.kind is tir.IterKind.SPATIAL]


def require_separable(site: Site[tir.Block], top: Site[tir.For]) -> list[tir.For]:
    """Return the loops from `top` down to the block. Each must be purely spatial or reduction."""
    block = site.stmt
    if not block.is_reduction or block.init is None:
        raise refusal(f"block `{block.name_hint}` is not a reduction with T.init()", block)
    between = site.path[len(top.path) - 1 : -1]
    if not site.is_inside(top) or not all(isinstance(s, (tir.For, tir.SeqStmt)) for s in between):
        raise refusal(
            f"the loop must be around block `{block.name_hint}`, with only loops between", top.stmt
        )
    require_stage(site, within=top.stmt)
    require_no_exit_between(top, site)
    require_each_step_once(site)
    loops = [stmt for stmt in between if isinstance(stmt, tir.For)]
    steps = reduction_loops(site)
    if not steps <= {loop.loop_var for loop in loops}:
        raise refusal("a loop of the reduction is outside this one", top.stmt)
    spatial = [site.bindings[axis.var] for axis in spatial_axes(block)]
    kept = [(loop.min, loop.extent) for loop in loops if loop.loop_var not in steps]
    if mentions((spatial, kept), steps):
        raise refusal("one loop serves both a spatial axis and a reduced one", block)
    place = site.inner_place
    values = [place.resolve(axis.var) for axis in block.iter_vars]
    solved = place.determined(values, len(top.place.loops))
    if not all(loop.loop_var in solved for loop in loops):
        raise refusal(
            f"the loops may compute an element of block `{block.name_hint}` twice", top.stmt
        )
    return loops


def over_spatial_loops(
    site: Site[tir.Block], block: tir.Block, loops: list[tir.For], suffix: str
) -> tir.Stmt:
    """`block` under copies of those of `loops` that do not serve the reduction at `site`."""
    steps = step_loops(site)
    simplify = site.place.analyzer(len(site.place.loops)).simplify

    def apart(value: tir.PrimExpr) -> tir.PrimExpr:
        return simplify(value) if mentions(value, steps) else value

    tests = [each for each in map(apart, conjuncts(block.predicate)) if not mentions(each, steps)]
    block = block.replace(
        iter_values=map(apart, block.iter_values), predicate=tir.logical_and(*tests)
    )
    stmt: tir.Stmt = with_fresh_axes(with_inferred_regions(block))
    for loop in reversed(loops):
        if loop.loop_var not in steps:
            stmt = substitute(
                loop.replace(body=stmt), {loop.loop_var: renamed(loop.loop_var, suffix)}
            )
    return stmt


def step_loops(site: Site[tir.Block]) -> set[tir.Var]:
    """The loops of a block's reduction, with those of one iteration that only it names."""
    written = {kind: [] for kind in tir.IterKind}
    for axis, value in zip(site.stmt.iter_vars, site.stmt.iter_values, strict=True):
        written[axis.kind] += find_all(value, tir.Var)
    units = set(written[tir.IterKind.REDUCE]).difference(written[tir.IterKind.SPATIAL])
    return reduction_loops(site) | (units & site.place.depths.keys())


def require_init_apart(site: Site[tir.Block]) -> None:
    """Require that the block's `init` can run outside the loops of its reduction."""
    block = site.stmt
    values = [site.bindings[axis.var] for axis in spatial_axes(block)]
    reduced = block.bindings.keys() - {axis.var for axis in spatial_axes(block)}
    if (
        block.match_buffers
        or mentions(block.init, reduced)
        or mentions(values, reduction_loops(site))
    ):
        raise refusal("T.init() depends on the reduction's loops, or on a matched buffer", block)


def starting_nest(
    site: Site[tir.Block], block: tir.Block, loops: list[tir.For]
) -> tuple[tir.Stmt, str]:
    """Build a block that runs `init` for all the elements that `loops` reach. Also name it."""
    axes = spatial_axes(block)
    values = [block.bindings[axis.var] for axis in axes]
    name = site.outline.unused_name(f"{block.name_hint}_init")
    start = block.replace(
        name_hint=name, iter_vars=axes, iter_values=values, body=block.init, init=None
    )
    return over_spatial_loops(site, start, loops, "_init"), name


def without_init(block: tir.Block) -> tir.Block:
    """Drop the `init` of a reduction block, which then reads its results before it writes them."""
    written = {region.buffer for region in block.writes}
    others = [region for region in block.reads if region.buffer not in written]
    return block.replace(init=None, reads=[*block.writes, *others])


def decompose_reduction(site: Site[tir.Block], loop: Site[tir.For]) -> tuple[Outline, str, str]:
    """Return the new function, and the names of the init block and the update block."""
    block, outline = site.stmt, site.outline
    loops = require_separable(site, loop)
    accesses = outline.accesses
    for read in inputs_of(site):
        for write in accesses.writes(read.buffer.data) if read.in_init else ():
            if write.is_inside(loop.stmt):
                raise refusal(
                    "T.init() reads what the loop computes", block, Dependence(write, read)
                )
    for data, write in outputs_of(site).items():
        if accesses.is_allocated_inside(data, loop.stmt):
            raise refusal(f"`{write.buffer.name}` does not exist before the loop", loop.stmt)
        for read in accesses.reads(data):
            depth = read.place.shared_depth(write.place)
            if read.is_inside(loop.stmt) and not (
                read.is_inside(block)
                or accesses.is_covered(read, depth)
                or is_refreshed(outline, read)
            ):
                raise refusal(
                    "the loop would see elements start early", block, Dependence(write, read)
                )
    require_init_apart(site)
    starting, name = starting_nest(site, block, loops)
    update = without_init(block.replace(name_hint=outline.unused_name(f"{block.name_hint}_update")))
    loop = site.replaced(update).loops[loop.stmt.loop_var]
    return loop.replaced(starting, loop.stmt), name, update.name_hint
