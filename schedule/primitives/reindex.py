"""Give a block a copy of an operand that its axes index directly, and pad such blocks."""

from __future__ import annotations

from collections.abc import Sequence

from ...analysis.dependence import Dependence, as_reduction
from ...analysis.regions import with_inferred_regions
from ...ir import find_all, structural_equal, substitute, tir
from ..errors import refusal
from ..legality import (
    inputs_of,
    require_each_step_once,
    require_final_values,
    require_plain_accesses,
    require_single_store,
    require_stage,
    require_whole_domain,
)
from ..loop_tree import Outline, Site
from ..nest_builders import (
    buffer_like,
    domain,
    mentions,
    over_box,
    spatial_axis,
    with_accesses_changed,
    with_fresh_axes,
)


def _require_own_nest(site: Site[tir.Block]) -> tir.BufferStore:
    """Require the block to be a stage that runs once over its whole domain, in its own loops."""
    store = require_single_store(site)
    require_stage(site)
    require_final_values(site.outline, inputs_of(site))
    if site.own_nest.loops or any(not tir.is_const(domain(a).min, 0) for a in site.stmt.iter_vars):
        raise refusal(
            "the block must have its loops to itself, and axes that start at 0", site.stmt
        )
    require_whole_domain(site, site.stmt.iter_vars)
    return store


def _stage(
    site: Site[tir.Block], name: str, axes: Sequence[tir.IterVar], store: tir.BufferStore
) -> tir.Stmt:
    """A loop nest that runs `store` for all values of `axes`."""
    axes = [axis.replace(kind=tir.IterKind.SPATIAL) for axis in axes]
    block = tir.Block(name, axes, [0] * len(axes), store, span=site.stmt.span)
    block = with_fresh_axes(with_inferred_regions(block))
    return over_box(block, list(map(domain, axes)), site.own_nest.place.analyzer(), True)


def reindex(site: Site[tir.Block], buffer: tir.Buffer) -> tuple[Outline, str]:
    block = site.stmt
    store = _require_own_nest(site)
    own = [a for a in require_plain_accesses(site.outline, buffer) if a.is_inside(block)]
    indices = own[0].given_indices
    for access in own:
        if not structural_equal(access.given_indices, indices):
            reason = f"the block must use `{buffer.name}` at one index"
            raise refusal(reason, block, Dependence(own[0], access))
        if len(access.place.conditions) > len(site.inner_place.conditions) + access.in_init:
            raise refusal(f"the block reads `{buffer.name}` only under a condition", block)
    axes = [axis for axis in block.iter_vars if mentions(indices, {axis.var})]
    shape = [domain(axis).extent for axis in axes]
    staged = buffer_like(buffer, f"{buffer.name}_reindex", buffer.scope(), shape)
    point = [axis.var for axis in axes]
    name = site.outline.unused_name(staged.name)
    redirected = site.replaced(with_accesses_changed(block, buffer, lambda _: (staged, point)))
    top = redirected.blocks[block.name_hint].own_nest
    if buffer is store.buffer:
        parts = top.stmt, _stage(site, name, axes, tir.BufferStore(buffer, staged[point], indices))
    else:
        parts = _stage(site, name, axes, tir.BufferStore(staged, buffer[indices], point)), top.stmt
    return top.replaced(*parts).allocating(staged, name), name


def pad_einsum(site: Site[tir.Block], multiples: Sequence[int]) -> Outline:
    block, outline = site.stmt, site.outline
    store = _require_own_nest(site)
    if len(multiples) != len(block.iter_vars) or min(multiples, default=1) < 1:
        raise refusal(f"give a positive multiple for each of {len(block.iter_vars)} axes", block)
    analyzer = site.place.analyzer(0)
    axes = {axis.var: axis for axis in block.iter_vars}
    padded = {
        var: analyzer.simplify(tir.ceildiv(domain(axis).extent, multiple) * multiple)
        for (var, axis), multiple in zip(axes.items(), multiples, strict=True)
    }
    grown = {
        v
        for v, size in padded.items()
        if not analyzer.can_prove_equal(size, domain(axes[v]).extent)
    }
    _require_einsum(site, store, {var for var in grown if axes[var].kind is tir.IterKind.REDUCE})
    before: list[tir.Stmt] = []
    after: list[tir.Stmt] = []
    buffers = []
    operands_first = sorted(site.accesses, key=lambda access: access.buffer is store.buffer)
    for buffer, indices in {a.buffer: a.given_indices for a in operands_first}.items():
        if not mentions(indices, grown):
            continue
        require_plain_accesses(outline, buffer)
        own = [axes[var] for var in find_all(indices, tir.Var)]
        copy = buffer_like(
            buffer, f"{buffer.name}_pad", buffer.scope(), [padded[a.var] for a in own]
        )
        buffers.append(copy)
        name = outline.unused_name(copy.name)
        block = substitute(block, {buffer: copy})
        if buffer is store.buffer:
            after.append(_stage(site, name, own, tir.BufferStore(buffer, copy[indices], indices)))
            continue
        inside = tir.logical_and(*[a.var < domain(a).extent for a in own if a.var in grown])
        value = tir.if_then_else(inside, buffer[indices], tir.const(0, buffer.dtype))
        wider = [axis.replace(dom=tir.Range(0, padded[axis.var])) for axis in own]
        before.append(_stage(site, name, wider, tir.BufferStore(copy, value, indices)))
    block = block.replace(
        iter_vars=[a.replace(dom=spatial_axis("", padded[v]).dom) for v, a in axes.items()]
    )
    loops = over_box(block, list(map(domain, block.iter_vars)), analyzer, True)
    outline = site.own_nest.replaced(*before, loops, *after)
    for buffer in buffers:
        outline = outline.allocating(buffer, block.name_hint)
    return outline


def _require_einsum(
    site: Site[tir.Block], store: tir.BufferStore, grown_steps: set[tir.Var]
) -> None:
    """Require operands to be indexed by distinct axes, and a step of zeros to add nothing."""
    block = site.stmt
    first: dict[tir.Buffer, tuple[tir.PrimExpr, ...]] = {}
    for access in site.accesses:
        indices = first.setdefault(access.buffer, access.given_indices)
        direct = len({index for index in indices if index in block.bindings}) == len(indices)
        if not direct or not structural_equal(indices, access.given_indices):
            raise refusal(
                f"`{access.buffer.name}` must be indexed by distinct axes, in one way", block
            )
    reduction = as_reduction(store)
    factors = _factors(reduction.operand) if reduction and reduction.combiner is tir.Add else None
    # Zero times an unpadded infinity would be NaN, so every factor must be padded.
    if factors is None or not all(mentions(f.indices, {v}) for f in factors for v in grown_steps):
        raise refusal(
            "the block must sum products, each factor of which has the padded steps", block
        )
    require_each_step_once(site)


def _factors(value: tir.PrimExpr) -> list[tir.BufferLoad] | None:
    match value:
        case tir.BufferLoad():
            return [value]
        case tir.Cast():
            return _factors(value.value)
        case tir.Mul():
            left, right = _factors(value.a), _factors(value.b)
            return left and right and left + right
        case _:
            return None
