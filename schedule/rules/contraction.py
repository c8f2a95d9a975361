"""Schedule a sum of products: matmul in any layout or batch, and convolution.

One operand is cut into panels a few vectors wide and packed, so that the reduction streams
through it. A tile of results, some rows by one panel, stays in registers, and each element of
the other operand is broadcast. The elementwise stage that follows runs on the finished tile.
"""

from __future__ import annotations

from typing import NamedTuple

from ...analysis.arith import can_prove_equal, simplify
from ...analysis.dependence import as_reduction
from ...ir import dtype_info, find_all, tir
from ..handles import BlockRV, LoopRV
from ..primitives.annotate import PREFETCH_AHEAD
from .register_tile import Tile, best_tile, fitting_tiles
from .stage import Axis, Plan, arrange, own_axes, variables_of, volume, work_of

_ROWS_PER_PANEL = 384
"""So many rows use a panel before the next one is read, which repays packing it."""
_MOST_UNROLLED_STEPS = 4
_MOST_PANELS_PER_COPY = 8
_PREFETCH_BYTES = 4096


class _Product(NamedTuple):
    """A contraction's axes, by the operands that have them."""

    packed: tir.BufferLoad
    columns: Axis
    """The axis of the vectors; only the packed operand has it."""
    batch: list[Axis]
    """The packed operand's other spatial axes."""
    rows: list[Axis]
    steps: list[Axis]


def product_operands(block: tir.Block) -> tuple[tir.BufferLoad, tir.BufferLoad] | None:
    """The two operands of a block that sums their products."""
    reduction = as_reduction(block.body) if block.is_reduction and block.init is not None else None
    if reduction is None or reduction.combiner is not tir.Add or reduction.condition is not None:
        return None
    product = _uncast(reduction.operand)
    if not isinstance(product, tir.Mul):
        return None
    a, b = _uncast(product.a), _uncast(product.b)
    if not (isinstance(a, tir.BufferLoad) and isinstance(b, tir.BufferLoad)):
        return None
    spatial = {axis.var for axis in block.iter_vars if axis.kind is tir.IterKind.SPATIAL}
    reused = (variables_of(a.indices) ^ variables_of(b.indices)) & spatial
    return (a, b) if reused and a.buffer is not b.buffer else None


def _uncast(value: tir.PrimExpr) -> tir.PrimExpr:
    return _uncast(value.value) if isinstance(value, tir.Cast) else value


def _position(access: tir.BufferLoad | tir.BufferStore, axis: Axis) -> int | None:
    """The one index of `access` that uses the axis, if it is that axis or has it as last digit."""
    users = [i for i, index in enumerate(access.indices) if axis.var in variables_of(index)]
    if len(users) != 1:
        return None
    if (index := access.indices[users[0]]) is axis.var:
        return users[0]
    higher = simplify(index - axis.var)
    is_digit = axis.extent and axis.var not in variables_of(higher)
    return users[0] if is_digit and can_prove_equal(higher % axis.extent, 0) else None


def _is_last(access: tir.BufferLoad | tir.BufferStore, axis: Axis) -> bool:
    return _position(access, axis) == len(access.indices) - 1


def _classify(plan: Plan, block: tir.Block, axes: list[Axis], lanes: int) -> _Product | None:
    operands, store = product_operands(block), block.body
    if (
        operands is None
        or not isinstance(store, tir.BufferStore)
        or not any(a.reduces for a in axes)
    ):
        return None
    spatial = [axis for axis in axes if not axis.reduces]
    options = []
    for packed, other in (operands, operands[::-1]):
        rows = [axis for axis in spatial if axis.var not in variables_of(packed.indices)]
        for axis in spatial:
            if axis.var in variables_of(other.indices) or None in (
                _position(packed, axis),
                _position(store, axis),
            ):
                continue
            is_constant = packed.buffer.data in plan.constants
            # Without rows to reuse it, packing costs as much as the product itself.
            if not (rows or is_constant or _is_last(packed, axis)):
                continue
            batch = [each for each in spatial if each is not axis and each not in rows]
            merit = min(axis.size, lanes), is_constant, _is_last(store, axis)
            options.append((merit, _Product(packed, axis, batch, rows, _steps(axes, other))))
    best = max(options, key=lambda option: option[0], default=None)
    return best[1] if best is not None and 2 * best[1].columns.size >= lanes else None


def _steps(axes: list[Axis], broadcast: tir.BufferLoad) -> list[Axis]:
    """The reduction's axes, in the order that walks the broadcast operand through memory."""

    def depth(axis: Axis) -> int:
        users = [i for i, index in enumerate(broadcast.indices) if axis.var in variables_of(index)]
        return max(users, default=-1)

    return sorted([axis for axis in axes if axis.reduces], key=depth)


def schedule_contraction(plan: Plan, block: BlockRV, threads: bool) -> list[BlockRV] | None:
    """Tile the block if it is a product that gains from that; then, the other blocks it took."""
    sch = plan.sch
    stmt, axes = sch.get(block), own_axes(sch, block)
    if not axes or not isinstance(stmt.body, tir.BufferStore):
        return None
    lanes = max(plan.cpu.vector_bytes // dtype_info(stmt.body.buffer.dtype).itemsize, 1)
    product = _classify(plan, stmt, axes, lanes)
    if product is None:
        return None
    tile, panels = _choose_tile(plan, stmt.name_hint, product, lanes)
    width = tile.vectors // panels * lanes
    if not any(index is product.columns.var for index in product.packed.indices):
        # No panel may reach from one group of columns into the next.
        panels = 1
        width = max(each for each in range(1, width + 1) if product.columns.size % each == 0)
    return plan.accumulate_locally(
        block,
        lambda epilogue: _tile(plan, block, epilogue, product, tile.rows, width, panels, threads),
    )


def _choose_tile(plan: Plan, name: str, product: _Product, lanes: int) -> tuple[Tile, int]:
    """The tile, and the number of panels that it spans."""
    rows, columns = product.rows[-1] if product.rows else None, product.columns.extent
    panel = 1
    if product.packed.buffer.data in plan.constants and len(product.steps) == 1:
        # A weight's panels do not depend on the rows, so one copy serves prefill and decoding.
        panel = best_tile(plan.cpu, lanes, None, columns).vectors
    best = best_tile(plan.cpu, lanes, rows.extent if rows else 1, columns, panel)
    tiles = fitting_tiles(plan.cpu, rows.size if rows else 1)
    vectors = plan.choices.pick(f"{name} vectors", best.vectors, [tile.vectors for tile in tiles])
    heights = [tile.rows for tile in tiles if tile.vectors == vectors]
    default = best.rows if vectors == best.vectors else max(heights)
    tile = Tile(plan.choices.pick(f"{name} rows", default, heights), vectors)
    return tile, vectors // panel if panel > 1 and vectors % panel == 0 else 1


def _tile(
    plan: Plan,
    block: BlockRV,
    epilogue: BlockRV,
    product: _Product,
    height: int,
    width: int,
    panels: int,
    threads: bool,
) -> None:
    sch, name = plan.sch, plan.sch.get(block).name_hint
    _keep_columns_last(plan, block, product.columns)
    packing = _packing(product, width)
    is_constant = product.packed.buffer.data in plan.constants and _is_read_once(
        plan, block, product
    )
    copy = None
    if is_constant:
        sch.transform_layout(block, _operand(plan, block, product), packing)
    elif _is_worth_copying(product, height):
        copy = sch.cache_read(block, _operand(plan, block, product)[1], "global", [block])
        sch.transform_layout(copy, ("write", 0), packing)

    chunks, within = _chunked_rows(plan, name, product.rows, height)
    rows: list[LoopRV] = []
    if within:
        within[-1], *rows = sch.split(within[-1], [None, height])
    factors = [None, panels, width] if panels > 1 else [None, width]
    panel, *in_tile, lanes = sch.split(product.columns.loop, factors)
    rows += in_tile
    if copy is not None and (count := _panels_per_copy(plan, name, product, width)) > 1:
        panel, in_copy = sch.split(panel, [None, count])
        within.append(in_copy)
    outer = [*[axis.loop for axis in product.batch], *chunks, panel]
    steps = [axis.loop for axis in product.steps]
    arrange(sch, [*outer, *within, *steps, *rows, lanes])

    sch.reverse_compute_at(epilogue, [panel, *within][-1])
    _vectorize_epilogue(plan, epilogue, panels * width)
    if copy is not None:
        sch.compute_at(copy, panel)
        _vectorize_copy(plan, copy, product, width)
    if threads:
        plan.parallelize(
            outer, work_of([product.columns, *product.batch, *product.rows, *product.steps]) // 8
        )
    sch.vectorize(lanes)
    for loop in rows:
        sch.unroll(loop)
    sch.decompose_reduction(block, steps[0])
    if (
        len(steps) > 1
        and product.steps[-1].limit <= _MOST_UNROLLED_STEPS
        and product.steps[-1].extent
    ):
        sch.unroll(steps.pop())
    elif (repeats := plan.choices.pick(f"{name} unrolled steps", 1, (2, 4))) > 1:
        steps[-1], repeated = sch.split(steps[-1], [None, repeats])
        sch.unroll(repeated)
    if is_constant:
        # Weights come from far away, and the processor's own prefetcher stops at each page.
        usual = _PREFETCH_BYTES if product.rows else 0
        if distance := plan.choices.pick(f"{name} prefetch", usual, (0, 1024, 4096, 16384)):
            sch.annotate(steps[-1], PREFETCH_AHEAD, distance)
        plan.packings[product.packed.buffer.data] = packing


def _is_worth_copying(product: _Product, height: int) -> bool:
    """Whether to pack the operand inside the kernel. Pages that a table picks are read in place."""
    if not _is_last(product.packed, product.columns):
        return True
    return volume(product.rows) > height and not find_all(product.packed.indices, tir.BufferLoad)


def _panels_per_copy(plan: Plan, name: str, product: _Product, width: int) -> int:
    """Packing several panels at a time reads the operand, and writes results, in longer runs."""
    if product.columns.extent is None:
        return 1
    panels = -(-product.columns.extent // width)
    counts = [count for count in range(1, _MOST_PANELS_PER_COPY + 1) if panels % count == 0]
    panel_bytes = volume(product.steps) * width * dtype_info(product.packed.dtype).itemsize
    tasks = panels * volume(product.batch) * -(-volume(product.rows) // _ROWS_PER_PANEL)
    fitting = [
        count
        for count in counts
        if count * panel_bytes <= plan.cpu.l2_bytes // 2 and tasks >= 4 * plan.cpu.cores * count
    ]
    return plan.choices.pick(f"{name} panels per copy", max(fitting, default=1), counts)


def _operand(plan: Plan, block: BlockRV, product: _Product) -> tuple[str, int]:
    data = product.packed.buffer.data
    return "read", next(i for i, r in enumerate(plan.sch.get(block).reads) if r.buffer.data is data)


def _is_read_once(plan: Plan, block: BlockRV, product: _Product) -> bool:
    return len(plan.sch.site(block).outline.accesses.of(product.packed.buffer.data)) == 1


def _keep_columns_last(plan: Plan, block: BlockRV, columns: Axis) -> None:
    """Lay the accumulators out so that a tile's row is contiguous."""
    store = plan.sch.get(block).body
    assert isinstance(store, tir.BufferStore)
    position = _position(store, columns)
    if position is not None and position != len(store.indices) - 1:
        plan.sch.transform_layout(
            block, ("write", 0), lambda *at: [*at[:position], *at[position + 1 :], at[position]]
        )


def _packing(product: _Product, width: int) -> tir.IndexMap:
    """Batch axes, then the panel, then the reduction's axes in the order of their loops."""
    indices = product.packed.indices

    def depth(dimension: int) -> int:
        used = variables_of(indices[dimension])
        loops = [product.columns, *product.steps]
        return max((i for i, axis in enumerate(loops) if axis.var in used), default=-1)

    at = [tir.Var(f"i{dimension}", "int64") for dimension in range(len(indices))]
    cut = at[_position(product.packed, product.columns) or 0]
    outer = [at[dimension] for dimension in sorted(range(len(indices)), key=depth)]
    return tir.IndexMap(at, [*[i // width if i is cut else i for i in outer], cut % width])


def _chunked_rows(
    plan: Plan, name: str, rows: list[Axis], height: int
) -> tuple[list[LoopRV], list[LoopRV]]:
    """The row loops that go outside the loop over panels, and those that go inside."""
    budget = plan.choices.pick(f"{name} rows per panel", _ROWS_PER_PANEL, (48, 96, 192, 768))
    loops = [axis.loop for axis in rows]
    for position in reversed(range(len(rows))):
        axis = rows[position]
        if axis.limit <= budget:
            budget //= max(int(axis.limit), 1)
            continue
        if budget < 2:
            return loops[: position + 1], loops[position + 1 :]
        if axis.extent is not None:
            budget = -(-axis.extent // -(-axis.extent // budget))
        chunk = -(-budget // height) * height if axis is rows[-1] else budget
        chunks, within = plan.sch.split(axis.loop, [None, chunk], exact_tail=True)
        return [*loops[:position], chunks], [within, *loops[position + 1 :]]
    return [], loops


def _vectorize_epilogue(plan: Plan, block: BlockRV, width: int) -> None:
    """Vectorise a moved block along the panel."""
    if axes := own_axes(plan.sch, block):
        across = next((axis for axis in reversed(axes) if axis.extent == width), axes[-1])
        _vectorize_last(plan, [*[axis.loop for axis in axes if axis is not across], across.loop])


def _vectorize_copy(plan: Plan, copy: BlockRV, product: _Product, width: int) -> None:
    """Pack one row of a panel at a time, in the order that reads the operand along its memory."""
    position = _position(product.packed, product.columns) or 0
    across = plan.sch.get(copy).iter_vars[position].var
    axes = own_axes(plan.sch, copy) or []
    for columns in (axis for axis in axes if axis.var is across):
        others, panels, lanes = [a.loop for a in axes if a is not columns], [], columns.loop
        if columns.limit > width:
            *panels, lanes = plan.sch.split(lanes, [None, width])
        is_contiguous = _is_last(product.packed, product.columns)
        _vectorize_last(plan, [*(others + panels if is_contiguous else panels + others), lanes])


def _vectorize_last(plan: Plan, loops: list[LoopRV]) -> None:
    arrange(plan.sch, loops)
    plan.sch.vectorize(loops[-1])
