"""Tile a block's loops so that the innermost ones are those of a tensor intrinsic."""

from __future__ import annotations

from collections.abc import Hashable

from ..ir import find_all, tir, walk
from .handles import BlockRV, LoopRV
from .intrinsics import registered_intrinsic
from .nest_builders import domain, mentions
from .schedule import Schedule


def tile_with_tensor_intrin(
    sch: Schedule, block: BlockRV, intrin_name: str, allow_padding: bool = False
) -> LoopRV | None:
    """Split and reorder a block's loops into the tile that an intrinsic describes.

    An axis of the description is matched with the innermost axis of the block that has the same
    kind and indexes the same operands.

    Args:
        sch: The schedule.
        block: A block that has one loop for each axis.
        intrin_name: The name under which the `TensorIntrin` was registered.
        allow_padding: Whether to round axes up with `pad_einsum` where the tile does not divide
            them.

    Returns:
        The outermost loop of the tile, ready for `tensorize`. None, with nothing changed, if the
        axes do not match.
    """
    described = find_all(registered_intrinsic(intrin_name).desc.body, tir.Block)[-1:]
    stmt = sch.get(block)
    sizes = _tile_sizes(stmt, described[0]) if described else None
    loops = [sch.get(each).loop_var for each in sch.get_loops(block)]
    if not sizes or not all(any(stmt.iter_values[at] is var for var in loops) for at in sizes):
        return None
    analyzer = sch.site(block).place.analyzer(0)
    with sch.all_or_nothing():
        extents = [domain(axis).extent for axis in stmt.iter_vars]
        if not all(analyzer.can_prove(extents[at] % size == 0) for at, size in sizes.items()):
            if not allow_padding:
                return None
            sch.pad_einsum(block, [sizes.get(at, 1) for at in range(len(extents))])
        handles = {sch.get(each).loop_var: each for each in sch.get_loops(block)}
        chosen = [handles[sch.get(block).iter_values[at]] for at in sizes]  # pyright: ignore[reportArgumentType]
        pairs = zip(chosen, sizes.values(), strict=True)
        tile = [sch.split(loop, [None, size])[1] for loop, size in pairs]
        inner = {sch.get(each).loop_var for each in tile}
        sch.reorder(*[e for e in sch.get_loops(block) if sch.get(e).loop_var not in inner], *tile)
    return tile[0]


def _tile_sizes(block: tir.Block, described: tir.Block) -> dict[int, int] | None:
    """Map each axis of the description to the position of the block's axis and its extent."""
    free = dict(enumerate(_role(block, axis) for axis in block.iter_vars))
    sizes: dict[int, int] = {}
    for axis in reversed(described.iter_vars):
        extent, role = domain(axis).extent, _role(described, axis)
        at = max((at for at, own in free.items() if own == role), default=None)
        if at is None or not isinstance(extent, tir.IntImm):
            return None
        del free[at]
        sizes = {at: extent.value, **sizes}
    return sizes


def _role(block: tir.Block, axis: tir.IterVar) -> Hashable:
    """An axis's kind, and which of the block's loads and stores it indexes."""
    uses = [n for n in walk(block.body) if isinstance(n, (tir.BufferLoad, tir.BufferStore))]
    return axis.kind, tuple(mentions(each.indices, {axis.var}) for each in uses)
