"""Put a product's operands in the layouts and the dtypes that its register tile reads."""

from __future__ import annotations

from ...analysis.narrow_values import holds_every
from ...ir import dtype_info, find_all, substitute, tir
from ..handles import BlockRV, LoopRV
from .match_contraction import Product, is_last, position_of, product_factors, product_operands
from .stage import Axis, Plan, arrange, divisors_of, own_axes, split_at, variables_of
from .streaming import vectorize_across


def sole_producer(plan: Plan, block: BlockRV, operand: tir.BufferLoad) -> BlockRV | None:
    """The elementwise stage that makes `operand` for `block` alone, if there is one."""
    sch = plan.sch
    if not sch.site(block).outline.accesses.is_intermediate(operand.buffer.data):
        return None
    for producer in sch.get_producers(block):
        stage = sch.get(producer)
        is_it = [region.buffer for region in stage.writes] == [operand.buffer]
        if is_it and not stage.is_reduction and len(sch.get_consumers(producer)) == 1:
            return producer
    return None


class Panels:
    """Packs the operands of the product `block` for a tile whose panels have `width` columns."""

    def __init__(self, plan: Plan, block: BlockRV, product: Product, width: int) -> None:
        self._plan, self._sch, self._block = plan, plan.sch, block
        self._product, self._width = product, width
        self.prepacked: list[str] = []
        """The names of the parameters that the caller is to pack."""

    def prepare_broadcast(self) -> BlockRV | None:
        """Store the broadcast operand as the tile takes it. Returns any copy that this adds.

        A tile converts nothing that it broadcasts, and a dot product broadcasts neighbours at once.
        """
        sch, product, load = self._sch, self._product, self._product.broadcast
        stmt, dot = sch.get(self._block), product.dot
        dtype = dot.second if dot else stmt.writes[0].buffer.dtype
        widens = (dot or dtype_info(dtype).is_float) and dtype != load.dtype
        widens = widens and holds_every(dtype, load.dtype)
        widens = widens and any(each is load for each in product_factors(stmt) or ())
        position = position_of(load, product.steps[-1]) if dot else None
        moves = position is not None and position != len(load.indices) - 1
        if not (widens or moves):
            return None
        producer = sole_producer(self._plan, self._block, load)
        stage = producer or sch.cache_read(self._block, self._index(load), "global", [self._block])
        if widens:
            sch.unsafe_set_dtype(stage, 0, dtype)
        if position is not None and moves:
            sch.transform_layout(
                stage, ("write", 0), lambda *at: [*at[:position], *at[position + 1 :], at[position]]
            )
        return None if producer else stage

    def current_broadcast(self) -> tir.BufferLoad:
        operands = product_operands(self._sch.get(self._block)) or ()
        return next(x for x in operands if x.buffer.data is not self._product.packed.buffer.data)

    def prepack(self, operand: tir.BufferLoad, across: Axis, width: int) -> None:
        """Have the caller give an operand of the product in panels."""
        is_packed = operand is self._product.packed
        self._prepack(self._block, operand, self._packing(operand, across, width, is_packed))

    def _prepack(self, reader: BlockRV, operand: tir.BufferLoad, packing: tir.IndexMap) -> None:
        self._plan.packings[operand.buffer.data] = packing
        self._sch.transform_layout(reader, ("read", self._index(operand, reader)), packing)
        self.prepacked.append(operand.buffer.name)

    def prepack_others(self, reader: BlockRV, same: dict[tir.Var, tir.PrimExpr]) -> None:
        """Put the other weights that `reader` has for each column in panels too, such as scales.

        `same` gives the reader's axes in terms of the product's.
        """
        stmt, columns = self._sch.get(reader), self._product.columns
        for load in find_all((stmt.init, stmt.body), tir.BufferLoad):
            seen = substitute(load, same)
            is_plain = sum(index is columns.var for index in seen.indices) == 1
            is_new = load.buffer.data not in self._plan.packings
            is_across = is_plain and position_of(seen, columns) is not None
            if is_across and is_new and self._plan.can_prepack(reader, load):
                self._prepack(reader, load, self._packing(seen, columns, self._width, False))

    def copy(self) -> BlockRV:
        """Add a stage that copies the packed operand into panels."""
        stage = self._sch.cache_read(
            self._block, self._index(self._product.packed), "global", [self._block]
        )
        return self._written_in_panels(stage)

    def decode(self, decoder: BlockRV) -> BlockRV:
        """Let the stage that decodes a weight read panels, and write them."""
        store, seen = self._sch.get(decoder).body, self._product.packed.indices
        assert isinstance(store, tir.BufferStore)
        pairs = zip(store.indices, seen, strict=True)
        self.prepack_others(decoder, {own: x for own, x in pairs if isinstance(own, tir.Var)})
        return self._written_in_panels(decoder)

    def _written_in_panels(self, stage: BlockRV) -> BlockRV:
        product, store = self._product, self._sch.get(stage).body
        assert isinstance(store, tir.BufferStore)
        self._stored_at = store.indices
        packing = self._packing(product.packed, product.columns, self._width, True)
        self._sch.transform_layout(stage, ("write", 0), packing)
        return stage

    def _index(self, operand: tir.BufferLoad, reader: BlockRV | None = None) -> int:
        reads = self._sch.get(reader or self._block).reads
        return [region.buffer.data for region in reads].index(operand.buffer.data)

    def _packing(
        self, operand: tir.BufferLoad, across: Axis, width: int, is_factor: bool
    ) -> tir.IndexMap:
        """Batch axes, then the panel, then the reduction's axes in the order of their loops.

        In a factor of a dot product, the elements that one lane takes at once come last.
        """
        product = self._product
        indices, loops = operand.indices, [across, *product.blocks, *product.steps]

        def depth(dimension: int) -> int:
            used = variables_of(indices[dimension])
            return max((i for i, axis in enumerate(loops) if axis.var in used), default=-1)

        at = [tir.Var(f"i{dimension}", "int64") for dimension in range(len(indices))]
        cuts = {position_of(operand, across) or 0: width}
        if product.dot and is_factor:
            cuts[position_of(operand, product.steps[-1]) or 0] = product.dot.depth
        order = sorted(range(len(indices)), key=depth)
        outer = [at[n] // cuts[n] if n in cuts else at[n] for n in order]
        return tir.IndexMap(at, [*outer, *[at[n] % size for n, size in cuts.items()]])

    def vectorize(self, stage: BlockRV) -> None:
        """Fill one row of a panel at a time, in the order that reads along memory."""
        sch, product = self._sch, self._product
        stmt, axes = sch.get(stage), own_axes(sch, stage) or []

        def axis_for(wanted: Axis) -> Axis | None:
            index = self._stored_at[position_of(product.packed, wanted) or 0]
            return next((axis for axis in axes if axis.var is index), None)

        if (columns := axis_for(product.columns)) is None:
            return
        others, panels, lanes = [a for a in axes if a is not columns], [], columns.loop
        if columns.extent != self._width:
            *panels, lanes = sch.split(lanes, [None, self._width])
        is_decoder = any(r.buffer.data in self._plan.packings for r in stmt.reads)
        is_along = is_decoder or is_last(product.packed, product.columns)
        steps = axis_for(product.steps[-1]) if product.dot else None
        loops: list[LoopRV] = []
        for axis in others:
            if axis is not steps:
                sizes = divisors_of(stmt, axis) if is_decoder else []
                loops += split_at(sch, axis, sizes)
        if product.dot and steps:
            dots, within = sch.split(steps.loop, [None, product.dot.depth])
            if is_along:
                arrange(sch, [*loops, dots, *panels, within, lanes])
                sch.unroll(within)
            else:
                arrange(sch, [*panels, *loops, lanes, dots, within])
            sch.vectorize(lanes if is_along else within)
        elif is_decoder:
            self._unroll_fields(stmt, others, [*panels, *loops], lanes)
        elif is_along:
            arrange(sch, [*loops, *panels, lanes])
            sch.vectorize(lanes)
        elif others and others[-1].var is self._stored_at[-1]:
            vectorize_across(self._plan, [*panels, *loops[:-1]], loops[-1], lanes)
        else:
            arrange(sch, [*panels, *loops, lanes])
            sch.vectorize(lanes)

    def _unroll_fields(
        self, stmt: tir.Block, axes: list[Axis], loops: list[LoopRV], lanes: LoopRV
    ) -> None:
        """Decode all the integers of a byte after loading it once."""
        if axes and len(divisors_of(stmt, axes[-1])) == 2 and len(loops) > 1:
            *outer, fields, within = loops
            if isinstance(count := self._sch.get(fields).extent, tir.IntImm) and count.value <= 4:
                loops = [*outer, within, fields]
                arrange(self._sch, [*loops, lanes])
                self._sch.unroll(fields)
        arrange(self._sch, [*loops, lanes])
        self._sch.vectorize(lanes)
