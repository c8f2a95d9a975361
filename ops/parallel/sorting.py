"""A stable merge sort, in which each thread gives a tile of neighbouring results in each round.

A thread finds by bisection where its tile starts in the two runs ("merge path"), and then merges.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...builder import te
from ...builder.te.loops import Local, grid, let, store, when
from ...ir import tir
from ...ir.tir import PrimExpr
from ..rules import replaced
from ..search.sort_loops import Before, bisect, bit_length, with_steps
from .rounds import in_rounds

_TILE_BITS = 3
_TILE = 1 << _TILE_BITS


def sorting_order(
    shape: Sequence[PrimExpr], axis: int, before: Before, wanted: PrimExpr | None = None
) -> te.Tensor:
    """Like `ordering.sorting_order`. With `wanted`, only that many first positions are set."""
    size = shape[axis]
    tiles = replaced(shape, axis, tir.ceildiv(size, _TILE))

    def kept(count: PrimExpr) -> PrimExpr:
        return count if wanted is None else tir.minimum(count, wanted)

    def sort_tile(order: tir.Buffer, *index: PrimExpr) -> list[Any]:
        """Each element's place is the number of those that come before it."""
        first, ranked = (
            index[axis] * _TILE,
            tir.decl_buffer([_TILE], "int64", "ranked", scope="local"),
        )
        length, rank = tir.minimum(size - first, _TILE), Local("rank")

        def at(offset: PrimExpr) -> list[PrimExpr]:
            return replaced(index, axis, first + offset)

        def count(own: PrimExpr, other: PrimExpr) -> list[Any]:
            later, earlier = tir.maximum(own, other), tir.minimum(own, other)
            steps, overtakes = with_steps(before(at(later), at(earlier)))
            return [steps, when(overtakes == (other >= own), rank.set(rank.value + 1))]

        def place(own: PrimExpr) -> list[Any]:
            others = grid([length], lambda other: count(own, other), "other")
            return [rank.declare(0), others, store(ranked, [rank.value], first + own)]

        return [
            tir.AllocBuffer(ranked),
            grid([length], place, "own"),
            grid([length], lambda k: store(order, at(k), ranked[k]), "k"),
        ]

    def merge_tile(runs: tir.Buffer, order: tir.Buffer, bits: PrimExpr, *index: PrimExpr) -> Any:
        """Give one tile of the merge of two runs of `2**bits` positions each."""
        first = index[axis] * _TILE

        def at(position: PrimExpr) -> list[PrimExpr]:
            return replaced(index, axis, position)

        def overtakes(right: PrimExpr, left: PrimExpr) -> tuple[Any, PrimExpr]:
            return with_steps(before(at(runs[at(right)]), at(runs[at(left)])))

        def from_pair(start: PrimExpr) -> tir.Stmt:
            middle = tir.minimum(start + (1 << bits), size)
            lefts, rights = kept(middle - start), kept(tir.minimum(size - middle, 1 << bits))
            done, total = first - start, kept(lefts + rights)
            least = tir.maximum(done - rights, 0)

            def is_taken(number: PrimExpr) -> tuple[Any, PrimExpr]:
                steps, holds = overtakes(middle + done - least - number - 1, start + least + number)
                return steps, tir.logical_not(holds)

            def merge(taken: PrimExpr) -> list[Any]:
                left, right, from_right = Local("left"), Local("right"), Local("from_right", "bool")

                def place(k: PrimExpr) -> list[Any]:
                    steps, holds = overtakes(middle + right.value, start + left.value)
                    source = tir.select(from_right.value, middle + right.value, start + left.value)
                    both_remain = tir.logical_and(left.value < lefts, right.value < rights)
                    return [
                        from_right.declare(left.value >= lefts),
                        when(both_remain, [steps, from_right.set(holds)]),
                        store(order, at(first + k), runs[at(source)]),
                        when(
                            from_right.value, right.set(right.value + 1), left.set(left.value + 1)
                        ),
                    ]

                tile = grid([_TILE], lambda k: when(done + k < total, place(k)), "k")
                return [left.declare(least + taken), right.declare(done - least - taken), tile]

            return when(done < total, bisect(tir.minimum(done, lefts) - least, is_taken, merge))

        return let("start", first >> (bits + 1) << (bits + 1), from_pair)

    return in_rounds(
        shape,
        "int64",
        lambda order: grid(tiles, lambda *i: sort_tile(order, *i)),
        lambda old, new, number: grid(
            tiles, lambda *i: merge_tile(old, new, number + _TILE_BITS, *i)
        ),
        bit_length(tir.maximum(tiles[axis] - 1, 0)),
        "order",
    )
