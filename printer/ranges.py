"""Print ranges, which the IR holds as a start and an extent, as a start and a stop."""

from __future__ import annotations

from collections.abc import Iterator

from ..ir import lazy, structural_equal, tir
from . import scalars
from .context import Context
from .doc import Doc


def _plain_stops(start: tir.PrimExpr, extent: tir.PrimExpr) -> Iterator[tir.PrimExpr]:
    if isinstance(start, tir.IntImm) and isinstance(extent, tir.IntImm):
        yield start + extent
    elif isinstance(extent, (tir.Add, tir.Sub)):
        yield lazy.simplify_value(start + extent)


def _stop(start: tir.PrimExpr, extent: tir.PrimExpr) -> tir.PrimExpr:
    """Find the simplest stop from which `Range.from_bounds` recovers exactly this extent."""
    if tir.is_const(start, 0):
        return extent
    for stop in _plain_stops(start, extent):
        if structural_equal(tir.Range.from_bounds(start, stop).extent, extent):
            return stop
    return tir.Add(start, extent)


def bounds(context: Context, start: tir.PrimExpr, extent: tir.PrimExpr) -> tuple[Doc, Doc]:
    """The start and the stop. A constant start is bare, since it takes the stop's dtype."""
    return scalars.typed_operand(context, start), scalars.scalar(context, _stop(start, extent))


def needs_no_start(start: tir.PrimExpr) -> bool:
    """Whether the start can be omitted. Omitting it would widen a narrow dtype."""
    return tir.is_const(start, 0) and start.dtype in scalars.INDEX_DTYPES
