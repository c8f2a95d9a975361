"""Choose the shape of the tile of results that a product keeps in registers."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import NamedTuple

from ...runtime.cpu import CPU, VectorUnit
from .stage import TYPICAL_SIZE

_MAX_ROWS = 12
"""Each row of the broadcast operand needs an address register."""
_ROUND_VECTORS = 120


class Tile(NamedTuple):
    rows: int
    vectors: int


def fitting_tiles(cpu: CPU, most_rows: int, spare: int = 0) -> list[Tile]:
    """The tiles whose results, one row of the packed operand and one broadcast fit in registers.

    They leave `spare` registers more.
    """
    return [
        Tile(rows, vectors)
        for vectors in range(1, 9)
        for rows in range(1, min(most_rows, _MAX_ROWS) + 1)
        if rows * vectors + (vectors if rows > 1 else 0) + 1 + spare <= cpu.vector_registers
    ]


def _step_cycles(unit: VectorUnit, rows: int, vectors: int) -> float:
    """The time of one step of the reduction. Loads that keep up are still not free."""
    loads = (rows + vectors) / unit.loads_per_cycle
    return max(rows * vectors / unit.fmas_per_cycle, loads, unit.fma_latency) + 0.15 * loads


def _cycles(
    cpu: CPU, lanes: int, rows: int | None, columns: int | None, column_bytes: int, tile: Tile
) -> float:
    """The time of one step for all the tiles that cover `rows` by `columns` results."""
    unit, width = cpu.vector_unit, tile.vectors * lanes
    # Of a symbolic size, half a tile is left over on average.
    if rows is None:
        full, rest = TYPICAL_SIZE / tile.rows - 0.5, tile.rows // 2
    else:
        full, rest = divmod(rows, tile.rows)
    step, again = _step_cycles(unit, *tile), 0.0
    if width * column_bytes > cpu.l1_bytes // 2:
        # Each tile after the first reads the panel again, from the second cache.
        again = tile.vectors * unit.vector_bytes / unit.l2_bytes_per_cycle
    each_panel = step + (full - 1) * max(step, again)
    each_panel += max(_step_cycles(unit, rest, tile.vectors), again) if rest else 0
    panels = TYPICAL_SIZE / width + 0.5 if columns is None else -(-columns // width)
    masks = 0.1 if columns is None or columns % width else 0
    # Of two tiles that are as quick, the narrower one leaves more of the caches to the rest.
    return each_panel * (panels + masks) * (1 + 0.02 * tile.vectors)


@lru_cache(maxsize=256)
def best_tile(
    cpu: CPU,
    lanes: int,
    rows: int | None,
    columns: int | None,
    column_bytes: int = 0,
    panel: int = 1,
    spare: int = 0,
) -> Tile:
    """The tile that covers `rows` by `columns` results soonest; None stands for a symbolic size.

    The packed operand has `column_bytes` for each column. The tile's width is a multiple of `panel`
    vectors, and it leaves `spare` registers.
    """
    # Rows that are a power of two apart share one set of the first cache.
    tiles = fitting_tiles(cpu, min(rows or TYPICAL_SIZE, cpu.vector_unit.l1_ways), spare)
    fitting = [tile for tile in tiles if tile.vectors % panel == 0]
    return min(fitting, key=partial(_cycles, cpu, lanes, rows, columns, column_bytes))


def cost_of_width(cpu: CPU, lanes: int, columns: int | None) -> float:
    """The time of each result in a row of `columns`, over that in a row that fills its tiles."""

    def each(count: int | None) -> float:
        tile = best_tile(cpu, lanes, None, count)
        return _cycles(cpu, lanes, None, count, 0, tile) / (count or TYPICAL_SIZE)

    return each(columns) / each(_ROUND_VECTORS * lanes)
