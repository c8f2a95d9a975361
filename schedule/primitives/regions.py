"""Override the regions that a block declares."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from ...analysis.dependence import Access
from ...ir import substitute, tir
from ..arguments import IndexMapLike, buffer_position
from ..errors import refusal
from ..loop_tree import Outline, Site

_FIELDS = {"read": "reads", "write": "writes"}


def checked_role(role: str) -> str:
    if role not in _FIELDS:
        raise refusal(f'`buf_type` is "read" or "write", not {role!r}')
    return role


def _annotation(role: str) -> str:
    """The key under which a block lists the positions of the regions that a user promised."""
    return f"explicit_{role}_region"


def as_ends(ranges: IndexMapLike, block: tir.Block) -> tir.IndexMap:
    """A function that gives indices or `(begin, end)` pairs, as a map to each begin and end."""
    if isinstance(ranges, tir.IndexMap):
        return ranges
    axes = [axis.var.replace() for axis in block.iter_vars]
    try:
        given = ranges(*axes)
    except TypeError as error:
        raise refusal(f"the function must take the block's {len(axes)} axes: {error}") from None
    ends: list[Any] = []
    for each in given if isinstance(given, (tuple, list)) else [given]:
        is_pair = isinstance(each, (tuple, list))
        if is_pair and len(each) != 2:
            raise refusal(f"a range is an index or a pair (begin, end), not {each!r}", block)
        ends += each if is_pair else (each, each + 1)
    return tir.IndexMap(axes, ends)


def declare(site: Site[tir.Block], role: str, index: int, ends: tir.IndexMap) -> Outline:
    block = site.stmt
    listed = list(getattr(block, _FIELDS[role]))
    buffer = listed[index].buffer
    if (len(ends.initial_indices), len(ends.final_indices)) != (
        len(block.iter_vars),
        2 * len(buffer.shape),
    ):
        raise refusal(f"give a range for each of the {len(buffer.shape)} axes of `{buffer.name}`")
    own = dict(zip(ends.initial_indices, block.bindings, strict=True))
    bounds = substitute(ends.final_indices, own)
    listed[index] = tir.BufferRegion(buffer, map(tir.Range.from_bounds, bounds[::2], bounds[1::2]))
    promised = list(dict.fromkeys([*_promised(block, role), index]))
    annotations = block.annotations | {_annotation(role): promised}
    return site.replaced(block.replace(**{_FIELDS[role]: listed}, annotations=annotations))


def _promised(block: tir.Block, role: str) -> Sequence[Any]:
    positions = block.annotations.get(_annotation(role), ())
    return positions if isinstance(positions, tuple) else (positions,)


def as_declared(read: Access) -> Access:
    """Widen `read` to the whole region that a user declared for it, if there is one."""
    block = read.block
    for position, region in enumerate(block.reads if block else ()):
        if block and region.buffer is read.buffer and position in _promised(block, "read"):
            place, indices = read.place, []
            for span in region.region:
                indices.append(tir.Var("element", span.min.dtype))
                place = place.looping(indices[-1], span)
            return dataclasses.replace(read, given_indices=tuple(indices), place=place)
    return read


def hide(site: Site[tir.Block], role: str, positions: Sequence[int]) -> Outline:
    block, field = site.stmt, _FIELDS[checked_role(role)]
    hidden = {buffer_position(block, each, role)[1] for each in positions}
    kept = [region for at, region in enumerate(getattr(block, field)) if at not in hidden]
    return site.replaced(block.replace(**{field: kept}))
