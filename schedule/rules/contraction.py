"""Schedule a sum of products: matmul in any layout or batch, and convolution.

One operand is cut into panels a few vectors wide and packed, so that the reduction streams
through it. A tile of results, some rows by one panel, stays in registers, and each element of
the other operand is broadcast. The elementwise stage that follows runs on the finished tile.

From the outside in, the loops are: the batch, chunks of rows, groups of panels, the tiles of a
chunk, the panels of a group, the steps of the sum, and the tile's rows and lanes. What the kernel
copies or pads, it copies for one group at a time, so that the copy stays in cache.

Narrow numbers change three things. A dot product takes a few steps at once, so the panels keep
those side by side. The stage that decodes a weight takes the place of the copy. And where each
block of steps has a scale, the stage that sums the scaled blocks has the tile's loops too.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ...ir import dtype_info, find_all, tir
from ..handles import BlockRV, LoopRV
from ..nest_builders import domain
from ..primitives.annotate import PREFETCH_AHEAD, PREFETCH_PANELS
from .match_contraction import (
    MAX_UNROLLED_STEPS,
    Product,
    classify,
    is_last,
    position_of,
    product_factors,
    product_operands,
)
from .panels import Panels, sole_producer
from .register_tile import Tile, best_tile, fitting_tiles
from .stage import Axis, Plan, arrange, own_axes, variables_of, volume, work_of
from .streaming import schedule_streaming

_ROWS_PER_PANEL = 384
"""So many rows use a panel before the next one is read, which repays packing it."""
_ROWS_PER_SMALL_WEIGHT = 48
_MAX_PANELS_PER_GROUP = 8
_PREFETCH_BYTES = 4096
_SHALLOW_SUM = 256
"""Up to this many steps, writing results a panel's width at a time costs as much as the sum."""
_DECODED_STEPS = 32


def schedule_contraction(
    plan: Plan, block: BlockRV, product: Product, threads: bool
) -> list[BlockRV]:
    """Give a product a register tile, and return the other blocks that were scheduled with it."""
    sch, store = plan.sch, plan.sch.get(block).body
    assert isinstance(store, tir.BufferStore)
    taken: list[BlockRV] = []
    is_direct = is_last(store, product.columns)
    scaling = _scaling_stage(plan, block, product) if is_direct else None

    def tile(epilogue: BlockRV, transposing: BlockRV | None = None) -> None:
        taken[:] = _Tiling(plan, block, product, scaling).apply(epilogue, transposing, threads)

    if scaling is not None:
        sch.set_scope(block, 0, "local")
        return [*plan.accumulate_locally(scaling.block, tile), scaling.block, *taken]

    def tile_and_transpose(epilogue: BlockRV) -> None:
        """The tiles fill a buffer with the columns last, which `epilogue` reads across."""
        position = position_of(store, product.columns) or 0
        sch.transform_layout(
            block, ("write", 0), lambda *at: [*at[:position], *at[position + 1 :], at[position]]
        )
        tile(sch.cache_write(block, 0, "local"), epilogue)

    return plan.accumulate_locally(block, tile if is_direct else tile_and_transpose) + taken


class _Scaling(NamedTuple):
    """A stage that sums a product's results over one of its batch axes."""

    block: BlockRV
    axis: Axis
    same: dict[tir.Var, tir.PrimExpr]
    """The stage's axes, as those of the product."""


def _scaling_stage(plan: Plan, block: BlockRV, product: Product) -> _Scaling | None:
    sch = plan.sch
    store, consumers = sch.get(block).body, sch.get_consumers(block)
    if len(consumers) != 1 or plan.task is not None or not isinstance(store, tir.BufferStore):
        return None
    stage = sch.get(consumers[0])
    loads = [x for x in find_all(stage.body, tir.BufferLoad) if x.buffer is store.buffer]
    summed = [axis.var for axis in stage.iter_vars if axis.kind is tir.IterKind.REDUCE]
    if len(loads) != 1 or len(summed) != 1 or stage.init is None or product_operands(stage):
        return None
    same: dict[Any, tir.PrimExpr] = dict(zip(loads[0].indices, store.indices, strict=True))
    axis = next((each for each in product.batch if each.var is same.get(summed[0])), None)
    is_whole = all(x.var in same or tir.is_const(domain(x).extent, 1) for x in stage.iter_vars)
    is_plain = is_whole and all(isinstance(each, tir.Var) for each in same)
    return _Scaling(consumers[0], axis, same) if axis and is_plain else None


def tileable_product(plan: Plan, block: BlockRV) -> Product | None:
    stmt, axes = plan.sch.get(block), own_axes(plan.sch, block)
    return classify(plan, stmt, axes, plan.lanes(stmt)) if axes else None


class _Tiling:
    """The sizes that are chosen for one product, and the primitives that apply them."""

    def __init__(
        self, plan: Plan, block: BlockRV, product: Product, scaling: _Scaling | None
    ) -> None:
        if scaling is not None:
            batch = [axis for axis in product.batch if axis is not scaling.axis]
            product = product._replace(batch=batch, blocks=(scaling.axis,))
        self._plan, self._sch, self._block, self._product = plan, plan.sch, block, product
        self._scaling, stmt = scaling, plan.sch.get(block)
        self._name, self._lanes = stmt.name_hint, plan.lanes(stmt)
        self._pick = lambda what, *options: plan.choices.pick(f"{self._name} {what}", *options)
        self._decoder = None
        if plan.task is None and not product.slides and plan.is_weight(product.packed):
            self._decoder = sole_producer(plan, block, product.packed)
        self._is_weight = plan.can_prepack(block, product.packed) and not product.slides
        tile, self._panels_in_tile = self._choose_tile()
        self._height, self._width = tile.rows, tile.vectors // self._panels_in_tile * self._lanes
        is_digit = not any(index is product.columns.var for index in product.packed.indices)
        if is_digit and not product.slides:
            # No panel may reach from one group of columns into the next.
            self._panels_in_tile, columns = 1, product.columns.size
            self._width = max(
                n for n in range(1, tile.vectors * self._lanes + 1) if not columns % n
            )
        self._step_bytes = self._width * dtype_info(product.packed.dtype).itemsize

    def _choose_tile(self) -> tuple[Tile, int]:
        """The tile, and the number of panels that it spans."""
        cpu, product = self._plan.cpu, self._product
        rows, columns = product.rows[-1] if product.rows else None, product.columns.extent
        # A mask or a shift of the packed operand keeps a constant in a register.
        factors = product_factors(self._sch.get(self._block)) or ()
        spare = bool(find_all(factors, tir.Call)) + (product.dot.temporaries if product.dot else 0)
        panel, each = 1, product.depth * dtype_info(product.packed.dtype).itemsize
        if (self._is_weight or self._decoder) and (len(product.steps) == 1 or product.blocks):
            # A weight's panels do not depend on the rows, so one copy serves prefill and decoding.
            panel = best_tile(cpu, self._lanes, None, columns, each, spare=spare).vectors
        height = rows.usual_extent if rows else 1
        best = best_tile(cpu, self._lanes, height, columns, each, panel, spare)
        if product.blocks and not rows:
            # The scaled sums need registers too, and one panel is one stream from memory.
            best = Tile(1, panel)
        tiles = fitting_tiles(cpu, rows.size if rows else 1, spare)
        vectors = self._pick("vectors", best.vectors, [tile.vectors for tile in tiles])
        heights = [tile.rows for tile in tiles if tile.vectors == vectors]
        height = self._pick("rows", best.rows if vectors == best.vectors else max(heights), heights)
        return Tile(height, vectors), vectors // panel if panel > 1 and not vectors % panel else 1

    def apply(self, epilogue: BlockRV, transposing: BlockRV | None, threads: bool) -> list[BlockRV]:
        """Run `epilogue` on each tile, and `transposing` on the tiles of each chunk.

        Returns the earlier blocks that were moved under the product's loops.
        """
        sch, plan, block = self._sch, self._plan, self._block
        panels = Panels(plan, block, self._product, self._width)
        widening = panels.prepare_broadcast()
        product = self._product = self._product._replace(broadcast=panels.current_broadcast())
        copy = self._pack(panels)
        chunks, within = self._chunked_rows()
        rows: list[LoopRV] = []
        if within:
            within[-1], *rows = sch.split(within[-1], [None, self._height])
        factors = [self._panels_in_tile] if self._panels_in_tile > 1 else []
        group, *in_tile, lanes = sch.split(product.columns.loop, [None, *factors, self._width])
        padding = self._padding_stage() if self._pads_by_group(chunks) else None
        before_rows: list[LoopRV] = []
        after_rows: list[LoopRV] = []
        if (count := self._panels_per_group(copy is not None, padding is not None)) > 1:
            group, in_group = sch.split(group, [None, count], exact_tail=product.slides)
            (before_rows if self._is_weight and padding else after_rows).append(in_group)
        # The phases of a transposed convolution all read one image, so they go inside its chunks.
        image = variables_of(product.image.indices)
        phases = [a.loop for a in product.batch if a.var not in image and product.sliding_axes]
        outer = [*[a.loop for a in product.batch if a.loop not in phases], *chunks]
        outer, before_rows = (
            ([*outer, group], [*phases, *before_rows])
            if padding
            else ([*outer, *phases, group], before_rows)
        )
        middle, (steps, unrolled) = [*before_rows, *within, *after_rows], self._step_loops()
        blocks = [axis.loop for axis in product.blocks]
        inner = [*middle, *blocks, *steps, *unrolled, *rows, *in_tile, lanes]
        arrange(sch, [*outer, *inner])

        if self._scaling is not None:
            sch.reverse_compute_at(self._scaling.block, blocks[0])
        sch.reverse_compute_at(epilogue, [group, *middle][-1])
        if transposing is not None:
            sch.reverse_compute_at(transposing, [group, *before_rows][-1])
        summed = [*product.blocks, *product.steps]
        work = work_of([product.columns, *product.batch, *product.rows, *summed]) // 8
        is_parallel = plan.parallelize(outer, work) if threads else plan.is_parallel
        group = sch.get_loops(block)[-len(inner) - 1]
        # Where one of these moves is refused, that stage runs whole before the product.
        taken = []
        if copy is not None:
            if not self._serves_several_tasks():
                with plan.attempt("packing in cache", copy):
                    place = plan.task if plan.task is not None else group
                    place = steps[0] if self._decodes_by_steps() else place
                    if not sch.site(copy).is_inside(sch.site(place)):
                        sch.compute_at(copy, place)
            is_apart = not sch.site(copy).own_nest.loops
            panels.vectorize(copy)
            if is_apart and is_parallel:
                self._parallelize_copy(copy)
        if padding is not None:
            with plan.attempt("padding in cache", padding):
                sch.compute_at(padding, group)
                taken.append(padding)
        if widening is not None and not taken:
            if plan.task is not None and not sch.site(widening).is_inside(sch.site(plan.task)):
                sch.compute_at(widening, plan.task)
            schedule_streaming(plan, widening, threads)

        sch.vectorize(lanes)
        for loop in (*unrolled, *rows, *in_tile):
            sch.unroll(loop)
        sch.decompose_reduction(block, steps[0])
        if self._scaling is not None:
            self._unroll_scaling(self._scaling.block, blocks[0])
        self._unroll_and_prefetch(steps, within, count if after_rows else 1)
        self._report(panels, copy, is_parallel)
        self._vectorize_epilogue(epilogue)
        for stage in [*taken, *filter(None, [transposing])]:
            schedule_streaming(plan, stage, threads=False)
        return [*taken, *filter(None, [self._decoder])]

    def _serves_several_tasks(self) -> bool:
        """Whether tasks read the same panels: those for chunks of rows, or for grouped heads."""
        plan, product = self._plan, self._product
        in_chunks = any(axis.var in plan.chunk_counts for axis in product.rows)
        is_grouped = plan.task is not None and bool(find_all(product.packed.indices, tir.FloorDiv))
        return (in_chunks and plan.chunks_are_tasks) or is_grouped

    def _parallelize_copy(self, copy: BlockRV) -> None:
        sch, product = self._sch, self._product
        loops = [x for x in sch.get_loops(copy)[:2] if sch.get(x).kind is tir.ForKind.SERIAL]
        if loops:
            self._plan.parallelize(
                loops, work_of([*product.batch, product.columns, *product.steps])
            )

    def _step_loops(self) -> tuple[list[LoopRV], list[LoopRV]]:
        """The loops of the sum that stay loops, and those inside them that are unrolled."""
        sch, product = self._sch, self._product
        steps = [axis.loop for axis in product.steps]
        if self._decoder is not None and self._decodes_by_steps():
            divisions = find_all(sch.get(self._decoder).body, tir.FloorDiv)
            sizes = [each.b.value for each in divisions if isinstance(each.b, tir.IntImm)]
            steps[:1] = sch.split(steps[0], [None, max([_DECODED_STEPS, *sizes])], exact_tail=True)
        if product.dot is None:
            return steps, []
        steps[-1], in_dot = sch.split(steps[-1], [None, product.dot.depth])
        # The integers that share a byte are multiplied while it is in a register.
        stored = variables_of(product.packed.indices)
        fields = [a.loop for a in product.steps if a.var not in stored and a.size <= 4]
        return [loop for loop in steps if loop not in fields], [*fields, in_dot]

    def _decodes_by_steps(self) -> bool:
        """Whether one tile alone reads a decoded panel, so that a few steps' worth is enough."""
        product = self._product
        is_short = (
            all(axis.extent for axis in product.rows) and volume(product.rows) <= self._height
        )
        return bool(self._decoder) and is_short and len(product.steps) == 1 and not product.dot

    def _unroll_scaling(self, stage: BlockRV, blocks: LoopRV) -> None:
        """Scale the sums of a block and add them up while they are in registers."""
        sch = self._sch
        *rows, columns = [axis.loop for axis in own_axes(sch, stage) or ()]
        if not isinstance(sch.get(columns).extent, tir.IntImm) or self._panels_in_tile > 1:
            *panels, columns = sch.split(columns, [self._panels_in_tile, self._width])
            rows += panels
        sch.vectorize(columns)
        for loop in rows:
            if not isinstance(sch.get(loop).extent, tir.IntImm):
                loop = sch.split(loop, [None, self._height])[1]
            sch.unroll(loop)
        sch.decompose_reduction(stage, blocks)

    def _report(self, panels: Panels, copy: BlockRV | None, is_parallel: bool) -> None:
        product, columns = self._product, self._panels_in_tile * self._width
        notes = [f"dot products by {product.dot.instruction}"] if product.dot else []
        notes += [f"`{name}` is packed ahead of time" for name in panels.prepacked]
        verb = "decoded" if self._decoder else "packed"
        notes += [f"`{product.packed.buffer.name}` is {verb} in the kernel"] * (copy is not None)
        details = {"dot": product.dot.instruction} if product.dot else {}
        self._plan.applied(
            "product",
            self._block,
            "; ".join([f"a register tile of {self._height} x {columns}", *notes]),
            lanes=min(self._lanes, self._width),
            parallel=is_parallel,
            rows=self._height,
            columns=columns,
            prepacked=bool(panels.prepacked),
            **details,
        )

    def _pack(self, panels: Panels) -> BlockRV | None:
        """Put the operands in panels. Returns the block that does so, if the kernel must."""
        product, broadcast = self._product, self._product.broadcast
        rows = product.rows[-1] if product.rows else None
        if self._decoder is not None:
            return panels.decode(self._decoder)
        if self._is_weight:
            panels.prepack(product.packed, product.columns, self._width)
            if self._scaling is not None:
                panels.prepack_others(self._block, {})
                panels.prepack_others(self._scaling.block, self._scaling.same)
            return None
        is_plain = rows and not product.dot and any(i is rows.var for i in broadcast.indices)
        if rows and is_plain and self._plan.can_prepack(self._block, broadcast):
            panels.prepack(broadcast, rows, self._height)
        return panels.copy() if self._is_worth_copying() else None

    def _is_worth_copying(self) -> bool:
        """Whether to pack the operand in the kernel. Pages that a table picks are read in place."""
        product = self._product
        if product.slides or product.dot or not is_last(product.packed, product.columns):
            return not product.slides
        is_paged = find_all(product.packed.indices, tir.BufferLoad)
        return volume(product.rows) > self._height and not is_paged

    def _chunked_rows(self) -> tuple[list[LoopRV], list[LoopRV]]:
        """The row loops that go outside the loop over panels, and those that go inside."""
        rows, height = self._product.rows, self._height
        loops = [axis.loop for axis in rows]
        if self._product.slides:
            return [], loops
        usual = _ROWS_PER_SMALL_WEIGHT if self._is_small_weight() else _ROWS_PER_PANEL
        budget = self._pick("rows per panel", usual, (48, 96, 192, 384, 768))
        for position, axis in reversed(list(enumerate(rows))):
            if axis.limit <= budget:
                budget //= max(int(axis.limit), 1)
                continue
            if budget < 2:
                return loops[: position + 1], loops[position + 1 :]
            if axis.extent is not None:
                budget = -(-axis.extent // -(-axis.extent // budget))
            chunk = -(-budget // height) * height if axis is rows[-1] else budget
            chunks, within = self._sch.split(axis.loop, [None, chunk], exact_tail=True)
            return [*loops[:position], chunks], [within, *loops[position + 1 :]]
        return [], loops

    def _is_small_weight(self) -> bool:
        """Whether a shallow matmul's weights all stay in cache, so that it can write whole rows."""
        product = self._product
        depth, columns = product.depth, product.columns.extent or math.inf
        size = depth * columns * dtype_info(product.packed.dtype).itemsize
        is_matmul = self._is_weight and bool(product.rows) and not product.sliding_axes
        return is_matmul and depth <= _SHALLOW_SUM and size <= self._plan.cpu.l2_bytes // 4

    def _padding_stage(self) -> BlockRV | None:
        """The stage that makes the image over which the windows slide, if there is one."""
        image = self._product.image
        if self._plan.task is None and not find_all(image.indices, tir.FloorDiv):
            return sole_producer(self._plan, self._block, image)
        return None

    def _pads_by_group(self, chunks: list[LoopRV]) -> bool:
        """Whether the part of the image that a group reads is much larger than its margins."""
        along = self._product.sliding_axes
        if self._product.slides:
            return len(along) == 1
        return bool(chunks and along) and (
            len(along) == 1 or 3 * along[-1].limit <= _ROWS_PER_PANEL
        )

    def _panels_per_group(self, is_copied: bool, is_padded: bool) -> int:
        """Longer groups read and write in longer runs and pad less often, but make fewer tasks."""
        product, cpu = self._product, self._plan.cpu
        panel_bytes = product.depth * self._step_bytes
        most = _MAX_PANELS_PER_GROUP
        if product.slides:
            most = max(min(4 * most, cpu.l2_bytes // 2 // panel_bytes), 1)
            if product.columns.extent:
                most = min(most, -(-product.columns.extent // self._width))
            return self._pick("panels per copy", most, (1, 2, 4, 8, 16))
        is_shallow = self._is_weight and product.depth <= _SHALLOW_SUM and product.rows
        if product.columns.extent is None or not (is_copied or is_padded or is_shallow):
            return 1
        panels = -(-product.columns.extent // (self._width * self._panels_in_tile))
        counts = [n for n in range(1, most + 1) if panels % n == 0]
        if self._is_small_weight():
            return self._pick("panels per copy", panels, counts)
        if is_padded:
            return self._pick("panels per copy", max(counts), counts)
        tasks = panels * volume(product.batch) * -(-volume(product.rows) // _ROWS_PER_PANEL)
        room = cpu.l2_bytes // (2 if is_copied else 8)
        fitting = [n for n in counts if n * panel_bytes <= room and tasks >= 4 * cpu.cores * n]
        return self._pick("panels per copy", max(fitting, default=1), counts)

    def _unroll_and_prefetch(self, steps: list[LoopRV], tiles: list[LoopRV], panels: int) -> None:
        sch, product = self._sch, self._product
        last, step_bytes = product.steps[-1], self._step_bytes
        count = last.extent or 0
        if product.dot:
            step_bytes, count = step_bytes * product.dot.depth, -(-count // product.dot.depth)
        if len(steps) > 1 and 0 < count <= MAX_UNROLLED_STEPS:
            sch.unroll(steps.pop())
            step_bytes *= count
        elif (repeats := self._pick("unrolled steps", 1, (2, 4))) > 1:
            steps[-1], repeated = sch.split(steps[-1], [None, repeats])
            sch.unroll(repeated)
            step_bytes *= repeats
        if not self._is_weight or not (tiles or product.blocks):
            return
        # Weights come from main memory, and the processor's own prefetcher stops at each page.
        stored = variables_of(product.packed.indices)
        summed = [axis for axis in (*product.blocks, *product.steps) if axis.var in stored]
        panel_bytes = volume(summed) * self._step_bytes
        is_small = panel_bytes * self._product.columns.size <= self._width * self._plan.cpu.l1_bytes
        is_small = is_small or self._is_small_weight()
        panel_bytes *= panels
        usual = 0 if is_small else panel_bytes if len(tiles) == 1 else _PREFETCH_BYTES
        if distance := self._pick("prefetch", usual, (0, 1024, _PREFETCH_BYTES, 16384)):
            sch.annotate(steps[-1], PREFETCH_AHEAD, distance)
            if distance == panel_bytes and len(tiles) == 1 and self._panels_in_tile == 1:
                sch.annotate(tiles[0], PREFETCH_PANELS, [panel_bytes, step_bytes])

    def _vectorize_epilogue(self, block: BlockRV) -> None:
        """Vectorise a moved block along the panel, or else along its own rows."""
        if axes := own_axes(self._sch, block):
            width = self._panels_in_tile * self._width
            across = next((axis for axis in reversed(axes) if axis.extent == width), axes[-1])
            others = [axis for axis in axes if axis is not across]
            arrange(self._sch, [axis.loop for axis in (*others, across)])
            self._sch.vectorize(across.loop)
