"""Choose the shape of the tile of results that a product keeps in registers."""

from __future__ import annotations

from typing import NamedTuple

from ...runtime.cpu import CPU, VectorUnit
from .stage import TYPICAL_SIZE


class Tile(NamedTuple):
    rows: int
    vectors: int


def fitting_tiles(cpu: CPU, most_rows: int) -> list[Tile]:
    """The tiles whose results, one row of the packed operand and one broadcast fit in registers."""
    return [
        Tile(rows, vectors)
        for vectors in range(1, 9)
        for rows in range(1, min(most_rows, cpu.vector_unit.address_registers) + 1)
        if rows * vectors + (vectors if rows > 1 else 0) + 1 <= cpu.vector_registers
    ]


def _step_cycles(unit: VectorUnit, tile: Tile) -> float:
    """The time of one step of the reduction. Loads that keep up are still not free."""
    loads = (tile.rows + tile.vectors) / unit.loads_per_cycle
    fmas = tile.rows * tile.vectors / unit.fmas_per_cycle
    return max(fmas, loads, unit.fma_latency) + 0.15 * loads


def best_tile(cpu: CPU, lanes: int, rows: int | None, columns: int | None, panel: int = 1) -> Tile:
    """The tile that covers `rows` by `columns` results soonest; None stands for a symbolic size.

    Its width is a multiple of `panel` vectors.
    """
    height = TYPICAL_SIZE if rows is None else rows
    width = TYPICAL_SIZE if columns is None else columns

    def cycles(tile: Tile) -> float:
        # Of a symbolic number of rows, half a tile is left over on average.
        full, rest = (
            (height / tile.rows - 0.5, tile.rows // 2) if rows is None else divmod(rows, tile.rows)
        )
        edge = _step_cycles(cpu.vector_unit, Tile(rest, tile.vectors)) if rest else 0
        panel = full * _step_cycles(cpu.vector_unit, tile) + edge
        panels, masked = divmod(width, tile.vectors * lanes)
        # A wider row of the packed operand costs more to stream from the second cache.
        return panel * (panels + (1.25 if masked else 0)) * (1 + 0.02 * tile.vectors)

    return min([t for t in fitting_tiles(cpu, height) if t.vectors % panel == 0], key=cycles)
