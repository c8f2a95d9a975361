"""Recognise a sum of products, and choose the axis along which its vectors run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...analysis.arith import Analyzer, can_prove_equal, simplify
from ...analysis.dependence import as_reduction
from ...analysis.narrow_values import unwidened
from ...ir import find_all, tir
from ..primitives.annotate import TRANSPOSED_SIDE
from .dot_products import Dot, dot_for
from .register_tile import cost_of_width
from .stage import LONG_ROW, Axis, Plan, sweeps_rows, variables_of, volume

_FEWEST_COLUMNS = 4
"""Fewer results in a row fill no vector, so vectors run along the sum instead."""

MAX_UNROLLED_STEPS = 4
_LARGEST_SLIDING_STRIDE = 2
_USUAL_HEIGHT = 6
_ACROSS_PLANES_COST = 0.15
"""A tile takes this much longer if each step broadcasts from another plane of an image."""
_COPY_COST, _TRANSPOSE_COST = 6, 14
"""The time to move one element in these ways, in multiplications of a full tile."""


class Product(NamedTuple):
    """A contraction's axes, by the operands that have them."""

    packed: tir.BufferLoad
    """The operand that is loaded as vectors."""
    broadcast: tir.BufferLoad
    columns: Axis
    """The axis of the vectors; only the packed operand has it."""
    batch: list[Axis]
    """The packed operand's other spatial axes."""
    rows: list[Axis]
    steps: list[Axis]
    dot: Dot | None = None
    """The instruction that takes several values of the last of `steps` at once, if any."""
    blocks: tuple[Axis, ...] = ()
    """An axis of both operands over which the next stage sums, if there is one."""

    @property
    def depth(self) -> int:
        """How many products each result sums."""
        return volume([*self.blocks, *self.steps])

    @property
    def slides(self) -> bool:
        """Whether the columns are the places of a window, so that panels would overlap."""
        return position_of(self.packed, self.columns) is None

    @property
    def image(self) -> tir.BufferLoad:
        """If this is a convolution, the operand that is not its weights."""
        return self.packed if self.slides else self.broadcast

    @property
    def sliding_axes(self) -> list[Axis]:
        """The spatial axes along which a window slides over the image."""
        taps = {axis.var for axis in self.steps}
        windows = [used for used in map(variables_of, self.image.indices) if used & taps]
        places = [*self.batch, self.columns] if self.slides else self.rows
        return [axis for axis in places if any(axis.var in used for used in windows)]


def product_factors(block: tir.Block) -> tuple[tir.PrimExpr, tir.PrimExpr] | None:
    """The two factors, not yet widened, of a block that sums products, perhaps under a test."""
    reduction = as_reduction(block.body) if block.is_reduction and block.init is not None else None
    if reduction is None or reduction.combiner is not tir.Add or reduction.condition is not None:
        return None
    match reduction.operand:
        case tir.Call(
            op="if_then_else", args=(_, term, tir.FloatImm(value=0) | tir.IntImm(value=0))
        ):
            product = _uncast(term)
        case term:
            product = _uncast(term)
    return (unwidened(product.a), unwidened(product.b)) if isinstance(product, tir.Mul) else None


def product_operands(block: tir.Block) -> tuple[tir.BufferLoad, tir.BufferLoad] | None:
    """The `reused_loads` of a block, if they are from two buffers."""
    loads = reused_loads(block)
    return loads if loads and loads[0].buffer is not loads[1].buffer else None


def reused_loads(block: tir.Block) -> tuple[tir.BufferLoad, tir.BufferLoad] | None:
    """The loads that the factors of such a block are decoded from, if it reuses them."""
    a, b = map(_source, product_factors(block) or (None, None))
    if a is None or b is None:
        return None
    spatial = {axis.var for axis in block.iter_vars if axis.kind is tir.IterKind.SPATIAL}
    reused = (variables_of(a.indices) ^ variables_of(b.indices)) & spatial
    return (a, b) if reused else None


def _uncast(value: tir.PrimExpr) -> tir.PrimExpr:
    return _uncast(value.value) if isinstance(value, tir.Cast) else value


def _source(factor: tir.PrimExpr | None) -> tir.BufferLoad | None:
    """The load from which casts, masks and shifts make a factor."""
    match factor:
        case tir.BufferLoad():
            return factor
        case tir.Cast():
            return _source(factor.value)
        case tir.Call(op="bitwise_and" | "bitwise_xor" | "shift_right", args=(value, other)):
            return None if find_all(other, tir.BufferLoad) else _source(value)
    return None


def position_of(access: tir.BufferLoad | tir.BufferStore, axis: Axis) -> int | None:
    """The one index of `access` that uses the axis, if it is that axis or has it as last digit."""
    users = [i for i, index in enumerate(access.indices) if axis.var in variables_of(index)]
    if len(users) != 1:
        return None
    if (index := access.indices[users[0]]) is axis.var:
        return users[0]
    higher = simplify(index - axis.var)
    is_digit = axis.extent and axis.var not in variables_of(higher)
    return users[0] if is_digit and can_prove_equal(higher % axis.extent, 0) else None


def is_last(access: tir.BufferLoad | tir.BufferStore, axis: Axis) -> bool:
    return position_of(access, axis) == len(access.indices) - 1


def classify(plan: Plan, block: tir.Block, axes: list[Axis], lanes: int) -> Product | None:
    """The cheapest way to read a block as a product with a register tile, if there is one."""
    store = block.body
    if not isinstance(store, tir.BufferStore) or not any(axis.reduces for axis in axes):
        return None

    def cost(product: Product) -> tuple[float, bool]:
        columns, terms = product.columns, volume(product.steps)
        is_constant = plan.is_weight(product.packed)
        # Packing turns squares of one size, however wide the tile's vectors are.
        transpose = _TRANSPOSE_COST * max(lanes / TRANSPOSED_SIDE, 1)
        copy = _COPY_COST if is_last(product.packed, columns) else transpose
        each_term = cost_of_width(plan.cpu, lanes, columns.extent)
        each_term /= product.dot.depth if product.dot else 1
        last = variables_of(product.broadcast.indices[-1:])
        if is_constant and not any(step.var in last for step in product.steps):
            each_term += _ACROSS_PLANES_COST
        if product.slides:
            # Its vectors are not aligned, and are picked out of several if the window strides.
            loading = 2 * (_sliding_stride(product.packed, columns) or 1) ** 2
            each_term *= 1 + loading / min(volume(product.rows), _USUAL_HEIGHT) / 3
        elif not is_constant:
            chunks = max((plan.chunk_counts.get(a.var, 1) for a in product.rows), default=1)
            each_term += copy / (volume(product.rows) * chunks)
        storing = 0 if is_last(store, columns) else _TRANSPOSE_COST
        return terms * each_term + storing, not is_constant

    return min(_readings(plan, block, store, axes), key=cost, default=None)


def _readings(
    plan: Plan, block: tir.Block, store: tir.BufferStore, axes: list[Axis]
) -> Iterator[Product]:
    operands = product_operands(block)
    spatial = [axis for axis in axes if not axis.reduces]
    for packed, other in (operands, operands[::-1]) if operands else ():
        rows = [axis for axis in spatial if axis.var not in variables_of(packed.indices)]
        for axis in spatial:
            if axis.size < _FEWEST_COLUMNS or axis.var in variables_of(other.indices):
                continue
            if position_of(store, axis) is None:
                continue
            if position_of(packed, axis) is None:
                is_possible = rows and is_last(store, axis) and _sliding_stride(packed, axis)
            else:
                # Without rows to reuse it, packing costs as much as the product itself.
                is_in_place = is_last(packed, axis) and not sweeps_rows(axis, axes)
                # A few rows do not repay a transpose, if their sums are long enough for vectors.
                depth = volume(each for each in axes if each.reduces)
                is_few = volume(rows) < _FEWEST_COLUMNS and depth >= LONG_ROW
                is_reused = rows and (is_last(packed, axis) or not is_few)
                is_possible = is_reused or plan.is_weight(packed) or is_in_place
            if is_possible:
                batch = [each for each in spatial if each is not axis and each not in rows]
                product = Product(packed, other, axis, batch, rows, _steps(axes, other, rows))
                yield _with_dot(plan, block, store, product)


def _with_dot(plan: Plan, block: tir.Block, store: tir.BufferStore, product: Product) -> Product:
    """`product` with a dot product along one of its steps, if the target has one for it."""
    is_in_place = not (product.rows or plan.is_weight(product.packed))
    if product.slides or is_in_place or find_all(product.packed.indices, tir.BufferLoad):
        return product
    factors: Any = product_factors(block)
    factors = factors if _source(factors[0]) is product.packed else factors[::-1]
    dot = dot_for(plan.cpu, store.buffer.dtype, *factors)
    if dot is None or not isinstance(getattr(as_reduction(store), "operand", None), tir.Mul):
        return product

    def is_cut_evenly(axis: Axis) -> bool:
        places = [position_of(each, axis) for each in (product.packed, product.broadcast)]
        if None in places or places[0] == position_of(product.packed, product.columns):
            return False
        is_whole = any(index is axis.var for index in product.packed.indices)
        return axis.size >= dot.depth and (is_whole or axis.size % dot.depth == 0)

    along = [axis for axis in product.steps if is_cut_evenly(axis)]
    if not along:
        return product
    last = max(reversed(along), key=lambda axis: min(axis.size, 4 * dot.depth))
    return product._replace(dot=dot, steps=[*[x for x in product.steps if x is not last], last])


def _sliding_stride(operand: tir.BufferLoad, axis: Axis) -> int | None:
    """How far apart the elements are that neighbouring values of the axis read, if that is near."""
    if not operand.indices or axis.var in variables_of(operand.indices[:-1]):
        return None
    stride = Analyzer().stride(operand.indices[-1], axis.var)
    if isinstance(stride, tir.IntImm) and 0 < stride.value <= _LARGEST_SLIDING_STRIDE:
        return stride.value
    return None


def _steps(axes: list[Axis], broadcast: tir.BufferLoad, rows: list[Axis]) -> list[Axis]:
    """The reduction's axes, in the order that walks the broadcast operand through memory."""

    def depth(axis: Axis) -> int:
        users = [i for i, index in enumerate(broadcast.indices) if axis.var in variables_of(index)]
        return max(users, default=-1)

    steps = sorted([axis for axis in axes if axis.reduces], key=depth)
    used = variables_of(broadcast.indices[-1:])
    overlaps = len(steps) > 1 and rows and {rows[-1].var, steps[-1].var} <= used
    # The places of a merged image of symbolic width come from a table, so none seem to be shared.
    widths = [each.b for each in find_all(broadcast.indices[-1:], tir.FloorMod)]
    overlaps = overlaps and all(isinstance(width, tir.IntImm) for width in widths)
    if overlaps and steps[-1].size <= MAX_UNROLLED_STEPS:
        # If these taps were unrolled, the rows would share broadcasts, which take registers.
        steps[-2:] = steps[-1], steps[-2]
    return steps
