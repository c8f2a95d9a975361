"""Schedule a sum of products: matmul in any layout or batch, and convolution.

One operand is cut into panels a few vectors wide and packed, so that the reduction streams
through it. A tile of results, some rows by one panel, stays in registers, and each element of
the other operand is broadcast. The elementwise stage that follows runs on the finished tile.

From the outside in, the loops are: the batch, chunks of rows, groups of panels, the tiles of a
chunk, the panels of a group, the steps of the sum, and the tile's rows and lanes. What the kernel
copies or pads, it copies for one group at a time, so that the copy stays in cache.
"""

from __future__ import annotations

import math

from ...ir import dtype_info, find_all, tir
from ..handles import BlockRV, LoopRV
from ..primitives.annotate import PREFETCH_AHEAD, PREFETCH_PANELS
from .match_contraction import MOST_UNROLLED_STEPS, Product, classify, is_last, position_of
from .register_tile import Tile, best_tile, fitting_tiles
from .stage import Axis, Plan, arrange, own_axes, variables_of, volume, work_of
from .streaming import schedule_streaming, vectorize_across

_ROWS_PER_PANEL = 384
"""So many rows use a panel before the next one is read, which repays packing it."""
_ROWS_PER_SMALL_WEIGHT = 48
_MOST_PANELS_PER_GROUP = 8
_PREFETCH_BYTES = 4096
_SHALLOW_SUM = 256
"""Up to this many steps, writing results a panel's width at a time costs as much as the sum."""


def schedule_contraction(
    plan: Plan, block: BlockRV, product: Product, threads: bool
) -> list[BlockRV]:
    """Give a product a register tile, and return the other blocks that were scheduled with it."""
    sch, store = plan.sch, plan.sch.get(block).body
    assert isinstance(store, tir.BufferStore)
    taken: list[BlockRV] = []

    def tile(epilogue: BlockRV, transposing: BlockRV | None = None) -> None:
        taken[:] = _Tiling(plan, block, product).apply(epilogue, transposing, threads)

    def tile_and_transpose(epilogue: BlockRV) -> None:
        """The tiles fill a buffer with the columns last, which `epilogue` reads across."""
        position = position_of(store, product.columns) or 0
        sch.transform_layout(
            block, ("write", 0), lambda *at: [*at[:position], *at[position + 1 :], at[position]]
        )
        tile(sch.cache_write(block, 0, "local"), epilogue)

    is_direct = is_last(store, product.columns)
    return plan.accumulate_locally(block, tile if is_direct else tile_and_transpose) + taken


def tileable_product(plan: Plan, block: BlockRV) -> Product | None:
    stmt, axes = plan.sch.get(block), own_axes(plan.sch, block)
    return classify(plan, stmt, axes, plan.lanes(stmt)) if axes else None


class _Tiling:
    """The sizes that are chosen for one product, and the primitives that apply them."""

    def __init__(self, plan: Plan, block: BlockRV, product: Product) -> None:
        self._plan, self._sch, self._block, self._product = plan, plan.sch, block, product
        stmt = plan.sch.get(block)
        self._name, self._lanes = stmt.name_hint, plan.lanes(stmt)
        self._pick = lambda what, *options: plan.choices.pick(f"{self._name} {what}", *options)
        self._is_weight = self._can_prepack(product.packed) and not product.slides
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
        panel = 1
        if self._is_weight and len(product.steps) == 1:
            # A weight's panels do not depend on the rows, so one copy serves prefill and decoding.
            panel = best_tile(cpu, self._lanes, None, columns).vectors
        best = best_tile(cpu, self._lanes, rows.usual_extent if rows else 1, columns, panel)
        tiles = fitting_tiles(cpu, rows.size if rows else 1)
        vectors = self._pick("vectors", best.vectors, [tile.vectors for tile in tiles])
        heights = [tile.rows for tile in tiles if tile.vectors == vectors]
        height = self._pick("rows", best.rows if vectors == best.vectors else max(heights), heights)
        return Tile(height, vectors), vectors // panel if panel > 1 and not vectors % panel else 1

    def apply(self, epilogue: BlockRV, transposing: BlockRV | None, threads: bool) -> list[BlockRV]:
        """Run `epilogue` on each tile, and `transposing` on the tiles of each chunk.

        Returns the earlier blocks that were moved under the product's loops.
        """
        sch, plan, block, product = self._sch, self._plan, self._block, self._product
        copy = self._pack()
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
        middle, steps = [*before_rows, *within, *after_rows], [axis.loop for axis in product.steps]
        inner = [*middle, *steps, *rows, *in_tile, lanes]
        arrange(sch, [*outer, *inner])

        sch.reverse_compute_at(epilogue, [group, *middle][-1])
        if transposing is not None:
            sch.reverse_compute_at(transposing, [group, *before_rows][-1])
        work = work_of([product.columns, *product.batch, *product.rows, *product.steps]) // 8
        is_parallel = plan.parallelize(outer, work) if threads else plan.is_parallel
        group = sch.get_loops(block)[-len(inner) - 1]
        # Where one of these moves is refused, that stage runs whole before the product.
        taken = []
        if copy is not None:
            with plan.attempt("packing in cache", copy):
                sch.compute_at(copy, plan.task if plan.task is not None else group)
            self._vectorize_copy(copy)
        if padding is not None:
            with plan.attempt("padding in cache", padding):
                sch.compute_at(padding, group)
                taken.append(padding)

        sch.vectorize(lanes)
        for loop in (*rows, *in_tile):
            sch.unroll(loop)
        sch.decompose_reduction(block, steps[0])
        self._unroll_and_prefetch(steps, within, count if after_rows else 1)
        self._report(copy is not None, is_parallel)
        self._vectorize_epilogue(epilogue)
        for stage in [*taken, *filter(None, [transposing])]:
            schedule_streaming(plan, stage, threads=False)
        return taken

    def _report(self, is_copied: bool, is_parallel: bool) -> None:
        product, columns = self._product, self._panels_in_tile * self._width
        weights = [
            x for x in (product.packed, product.broadcast) if x.buffer.data in self._plan.packings
        ]
        notes = [f"`{x.buffer.name}` is packed ahead of time" for x in weights]
        notes += [f"`{product.packed.buffer.name}` is packed in the kernel"] * is_copied
        self._plan.applied(
            "product",
            self._block,
            "; ".join([f"a register tile of {self._height} x {columns}", *notes]),
            lanes=min(self._lanes, self._width),
            parallel=is_parallel,
            rows=self._height,
            columns=columns,
            prepacked=bool(weights),
        )

    def _pack(self) -> BlockRV | None:
        """Put the operands in panels. Returns the block that does so, if the kernel must."""
        sch, block, product = self._sch, self._block, self._product
        rows = product.rows[-1] if product.rows else None
        if self._is_weight:
            self._prepack(product.packed, product.columns, self._width)
            return None
        is_plain = rows and any(index is rows.var for index in product.broadcast.indices)
        if rows and is_plain and self._can_prepack(product.broadcast):
            self._prepack(product.broadcast, rows, self._height)
        if not self._is_worth_copying():
            return None
        copy = sch.cache_read(block, self._position_of(product.packed), "global", [block])
        packing = self._packing(product.packed, product.columns, self._width)
        sch.transform_layout(copy, ("write", 0), packing)
        return copy

    def _can_prepack(self, operand: tir.BufferLoad) -> bool:
        data = operand.buffer.data
        accesses = self._sch.site(self._block).outline.accesses
        return data in self._plan.constants and len(accesses.of(data)) == 1

    def _prepack(self, operand: tir.BufferLoad, across: Axis, width: int) -> None:
        """Have the caller give `operand` in panels."""
        packing = self._plan.packings[operand.buffer.data] = self._packing(operand, across, width)
        self._sch.transform_layout(self._block, ("read", self._position_of(operand)), packing)

    def _position_of(self, operand: tir.BufferLoad) -> int:
        reads = self._sch.get(self._block).reads
        return [region.buffer.data for region in reads].index(operand.buffer.data)

    def _is_worth_copying(self) -> bool:
        """Whether to pack the operand in the kernel. Pages that a table picks are read in place."""
        product = self._product
        if product.slides or not is_last(product.packed, product.columns):
            return not product.slides
        is_paged = find_all(product.packed.indices, tir.BufferLoad)
        return volume(product.rows) > self._height and not is_paged

    def _packing(self, operand: tir.BufferLoad, across: Axis, width: int) -> tir.IndexMap:
        """Batch axes, then the panel, then the reduction's axes in the order of their loops."""
        indices, loops = operand.indices, [across, *self._product.steps]

        def depth(dimension: int) -> int:
            used = variables_of(indices[dimension])
            return max((i for i, axis in enumerate(loops) if axis.var in used), default=-1)

        at = [tir.Var(f"i{dimension}", "int64") for dimension in range(len(indices))]
        cut = at[position_of(operand, across) or 0]
        outer = [at[dimension] for dimension in sorted(range(len(indices)), key=depth)]
        return tir.IndexMap(at, [*[i // width if i is cut else i for i in outer], cut % width])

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
        depth, columns = volume(product.steps), product.columns.extent or math.inf
        size = depth * columns * dtype_info(product.packed.dtype).itemsize
        is_matmul = self._is_weight and bool(product.rows) and not product.sliding_axes
        return is_matmul and depth <= _SHALLOW_SUM and size <= self._plan.cpu.l2_bytes // 4

    def _padding_stage(self) -> BlockRV | None:
        """The stage that makes the image over which the windows slide, if there is one."""
        sch, image = self._sch, self._product.image
        if self._plan.task is None and not find_all(image.indices, tir.FloorDiv):
            for producer in sch.get_producers(self._block):
                stage = sch.get(producer)
                is_image = [region.buffer for region in stage.writes] == [image.buffer]
                if is_image and not stage.is_reduction and len(sch.get_consumers(producer)) == 1:
                    return producer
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
        panel_bytes = volume(product.steps) * self._step_bytes
        most = _MOST_PANELS_PER_GROUP
        if product.slides:
            most = max(min(4 * most, cpu.l2_bytes // 2 // panel_bytes), 1)
            if product.columns.extent:
                most = min(most, -(-product.columns.extent // self._width))
            return self._pick("panels per copy", most, (1, 2, 4, 8, 16))
        is_shallow = self._is_weight and volume(product.steps) <= _SHALLOW_SUM and product.rows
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
        sch, last = self._sch, self._product.steps[-1]
        step_bytes = self._step_bytes
        if len(steps) > 1 and last.extent and last.extent <= MOST_UNROLLED_STEPS:
            sch.unroll(steps.pop())
            step_bytes *= last.extent
        elif (repeats := self._pick("unrolled steps", 1, (2, 4))) > 1:
            steps[-1], repeated = sch.split(steps[-1], [None, repeats])
            sch.unroll(repeated)
            step_bytes *= repeats
        if not self._is_weight or not tiles:
            return
        # Weights come from main memory, and the processor's own prefetcher stops at each page.
        panel_bytes = volume(self._product.steps) * self._step_bytes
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

    def _vectorize_copy(self, copy: BlockRV) -> None:
        """Pack one row of a panel at a time, in the order that reads along memory."""
        sch, product = self._sch, self._product
        variables = [axis.var for axis in sch.get(copy).iter_vars]
        axes = own_axes(sch, copy) or []
        across = variables[position_of(product.packed, product.columns) or 0]
        for columns in (axis for axis in axes if axis.var is across):
            others, panels, lanes = [a for a in axes if a is not columns], [], columns.loop
            if columns.limit > self._width:
                *panels, lanes = sch.split(lanes, [None, self._width])
            loops = [axis.loop for axis in others]
            if is_last(product.packed, product.columns):
                arrange(sch, [*loops, *panels, lanes])
                sch.vectorize(lanes)
            elif others and others[-1].var is variables[-1]:
                vectorize_across(self._plan, [*panels, *loops[:-1]], loops[-1], lanes)
            else:
                arrange(sch, [*panels, *loops, lanes])
                sch.vectorize(lanes)
