"""Hints on loops and blocks, which change no result."""

from __future__ import annotations

from typing import Any

from ...ir import tir
from ..errors import refusal
from ..loop_tree import Outline, Site

PREFETCH_AHEAD = "prefetch_ahead"
"""A loop's annotation: how many bytes ahead of its vector loads from parameters to prefetch."""
PREFETCH_PANELS = "prefetch_panels"
"""The annotation of a loop whose iterations all read one panel: its bytes, and those of one step.

The loop inside that has `PREFETCH_AHEAD` then prefetches the next panel once in all those
iterations together, at an even pace, instead of once in each.
"""
EDGE_ROWS = "edge_rows"
"""The annotation of an unrolled loop over the numbers of rows that an edge tile may have.

Its value is the first of them. The code generator may make it a routine that kernels share.
"""
TRANSPOSED_SIDE = 8
"""An unrolled loop around a vectorised one, both of this extent, transposes in registers."""
WIDEST_SHUFFLED_STRIDE = 4
"""A vector of elements that are at most this far apart is loaded whole and then shuffled."""
BUFFER_ALIGNMENT = "buffer_dim_align"
"""A block's annotation: tuples of a written buffer's index, an axis, a factor and an offset."""


def annotate(site: Site[Any], key: str, value: Any) -> Outline:
    return site.replaced(site.stmt.replace(annotations=site.stmt.annotations | {key: value}))


def unannotate(site: Site[Any], key: str) -> Outline:
    if key not in site.stmt.annotations:
        raise refusal(f"there is no annotation {key!r}", site.stmt)
    return site.replaced(site.stmt.replace(annotations=site.stmt.annotations.without(key)))


def storage_align(
    site: Site[tir.Block], buffer_index: int, axis: int, factor: int, offset: int
) -> Outline:
    block = site.stmt
    buffer = block.writes[buffer_index].buffer
    if site.outline.allocation_of(buffer.data) is None:
        raise refusal(f"`{buffer.name}` is not allocated by this function", block)
    if not -len(buffer.shape) <= axis < len(buffer.shape) or factor <= 0:
        raise refusal(f"give an axis of `{buffer.name}` and a positive factor", block)
    place = buffer_index, axis % len(buffer.shape)
    others = [each for each in block.annotations.get(BUFFER_ALIGNMENT, ()) if each[:2] != place]
    return annotate(site, BUFFER_ALIGNMENT, [*others, (*place, factor, offset % factor)])
