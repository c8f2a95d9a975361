"""`R.layout_transform`, which moves each element to the position that an index map gives."""

from __future__ import annotations

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from ...analysis.arith import Analyzer
from ...builder import te
from ...builder.te.loops import as_stmt, grid, store
from ...ir import node, substitute, tir, walk
from ...ir.node import set_field
from ...ir.relax import Call, Expr, Fusion, StructInfo, TensorStructInfo
from ...ir.tir import IndexMap, PrimExpr
from ...runtime.tensors import empty
from ..attributes import python_value
from ..base import TypedOperator
from ..rules import ZERO, Dims, require_rank, tensor_info
from ..signature import struct_info_of

_LEAST_RUN_BYTES = 32
_ON_ARRAYS: dict[type, np.ufunc] = {
    tir.Add: np.add,
    tir.Sub: np.subtract,
    tir.Mul: np.multiply,
    tir.FloorDiv: np.floor_divide,
    tir.FloorMod: np.mod,
}


def _digit(index: PrimExpr) -> tuple[PrimExpr, int]:
    """Match `base // weight % size`, where either step may be absent. Return base and weight."""
    if isinstance(index, tir.FloorMod) and isinstance(index.b, tir.IntImm):
        index = index.a
    if isinstance(index, tir.FloorDiv) and isinstance(index.b, tir.IntImm):
        return index.a, index.b.value
    return index, 1


@node
class LayoutTransform(TypedOperator):
    """Put the element at `i` at `index_map(*i)`; positions left over hold `pad_value`, or zero.

    The map must be one-to-one, and made of `+`, `-`, `*`, `//` and `%`. The axis separators
    are hints for devices with memory of several dimensions; they do not change the result.
    """

    name = "layout_transform"
    fusion = Fusion.INJECTIVE

    index_map: IndexMap
    pad_value: int | float | None = None
    axis_separators: tuple[int, ...] | None = None
    input_axis_separators: tuple[int, ...] | None = None

    @classmethod
    def build(
        cls,
        x: Expr,
        index_map: Any,
        pad_value: Any = None,
        axis_separators: Any = None,
        input_axis_separators: Any = None,
    ) -> Call:
        if callable(index_map):
            info = struct_info_of(x)
            ndim = info.ndim if isinstance(info, TensorStructInfo) and info.ndim != -1 else None
            index_map = IndexMap.from_func(index_map, ndim)
        return cls(index_map, python_value(pad_value), axis_separators, input_axis_separators)(x)

    def normalize(self) -> None:
        if (
            isinstance(self.pad_value, float)
            and self.pad_value.is_integer()
            and abs(self.pad_value) < 2**53
        ):
            set_field(self, "pad_value", int(self.pad_value))
        for name in ("axis_separators", "input_axis_separators"):
            set_field(self, name, getattr(self, name) or None)

    def _forward(self, indices: Any) -> Dims:
        """Apply the index map to `indices`, in int64 whatever the dtype of the map."""
        values: dict[PrimExpr, Any] = dict(
            zip(self.index_map.initial_indices, indices, strict=True)
        )

        def widened(index: PrimExpr) -> PrimExpr:
            if isinstance(index, tir.BinaryOp) and type(index) in _ON_ARRAYS:
                return type(index)(widened(index.a), widened(index.b))
            if isinstance(index, tir.Cast):
                return widened(index.value)
            if not isinstance(index, (tir.Var, tir.IntImm)):
                self.refuse(f"cannot use `{index!r}` in an index map")
            return tir.cast(values.get(index, index), "int64")

        return tuple(map(widened, self.index_map.final_indices))

    def _mapped_dims(self, dims: Dims) -> list[PrimExpr]:
        names, sizes = _symbolic_dims(self)
        return substitute(list(sizes), dict(zip(names, dims, strict=True)))

    def infer(self, x: TensorStructInfo) -> StructInfo:
        require_rank(self, x, len(self.index_map.initial_indices))
        dims = None if x.dims is None else self._mapped_dims(x.dims)
        return tensor_info(dims, x.dtype, len(self.index_map.final_indices))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        shape = [int(size) for size in self.result(x).dims]
        if (blocked := self._blocked(x, shape)) is not None:
            return blocked
        names = [tir.Var("i", "int64") for _ in x.shape]
        grids = dict(zip(names, np.indices(x.shape), strict=True))

        def on_arrays(index: Any) -> Any:
            if isinstance(index, tir.BinaryOp):
                return _ON_ARRAYS[type(index)](on_arrays(index.a), on_arrays(index.b))
            return np.full(x.shape, index.value) if isinstance(index, tir.IntImm) else grids[index]

        result = np.full(shape, self.pad_value or 0, x.dtype)
        result[tuple(map(on_arrays, self._forward(names)))] = x
        return result

    def copies_runs(self, result: np.ndarray) -> bool:
        """Whether `evaluate` gave `result` by copying runs of neighbours, which is quick."""
        digits = list(map(_digit, self.index_map.final_indices))
        if not digits or not all(isinstance(base, tir.Var) for base, _ in digits):
            return False
        is_along_rows = digits[-1][0] is self.index_map.initial_indices[-1] and digits[-1][1] == 1
        return is_along_rows and result.shape[-1] * result.itemsize >= _LEAST_RUN_BYTES

    def _blocked(self, x: np.ndarray, shape: list[int]) -> np.ndarray | None:
        """Compute the result by a pad and a transpose, if the map only splits and reorders axes."""
        names = [tir.Var("i", "int64") for _ in x.shape]
        digits = list(map(_digit, self._forward(names)))
        order, splits = [], []
        for name in names:
            places = [at for at, (base, _) in enumerate(digits) if base is name]
            places.sort(key=lambda at: -digits[at][1])
            sizes = [shape[at] for at in places]
            if any(digits[at][1] != prod(sizes[count:]) for count, at in enumerate(places, 1)):
                return None
            order += places
            splits.append(sizes)
        if len(order) < len(shape) or any(map(int.__lt__, map(prod, splits), x.shape)):
            return None
        # The runtime takes a constant without a copy if it is aligned as its own tensors are.
        result = np.asarray(empty(shape, x.dtype.name))
        _copy_padded(result.transpose(order), x, splits, self.pad_value or 0)
        return result

    def _backward(self, dims: Dims, indices: Dims) -> list[PrimExpr] | None:
        """Invert a map that only splits indices by division, and reorders the parts."""
        names = [tir.Var("i", "int64") for _ in dims]
        forward = self._forward(names)

        def joined(name: tir.Var, values: Dims) -> PrimExpr:
            digits = zip(map(_digit, forward), values, strict=True)
            return sum((value * weight for (base, weight), value in digits if base is name), ZERO)

        analyzer = Analyzer()
        for name, size in zip(names, dims, strict=True):
            analyzer.bind(name, tir.Range(ZERO, size))
        only_digits = all(isinstance(_digit(index)[0], tir.Var) for index in forward)
        if only_digits and all(analyzer.can_prove_equal(joined(n, forward), n) for n in names):
            return [joined(name, indices) for name in names]
        return None

    def lower(self, x: te.Tensor) -> te.Tensor:
        shape = self.result(x).dims
        padding = tir.const(self.pad_value or 0, x.dtype)
        names = tuple(tir.Var("j", "int64") for _ in shape)
        source = self._backward(x.shape, names)
        if source is None:

            def scatter(_: Any, outputs: list[tir.Buffer]) -> tir.Stmt:
                fill = grid(shape, lambda *j: store(outputs[0], j, padding))
                move = grid(x.shape, lambda *i: store(outputs[0], self._forward(i), x(*i)))
                return as_stmt([fill, move])

            return te.extern(shape, [x], scatter, "T_layout_transform")
        analyzer = Analyzer()
        for name, size in zip(names, shape, strict=True):
            analyzer.bind(name, tir.Range(ZERO, size))
        inside = tir.logical_and(*[i < size for i, size in zip(source, x.shape, strict=True)])
        template = (analyzer.simplify(inside), source)

        def element(*j: PrimExpr) -> PrimExpr:
            holds, at = substitute(template, dict(zip(names, j, strict=True)))
            return tir.if_then_else(holds, x(*at), padding)

        return te.compute(shape, element, "T_layout_transform")


def _copy_padded(target: np.ndarray, x: np.ndarray, splits: list[list[int]], pad: Any) -> None:
    """Fill `target`, whose shape is that of `x` with each axis padded and split into `splits`.

    Only the last, partial blocks go through a padded copy, since `x` may be a large weight.
    """
    position = 0
    for axis, sizes in enumerate(splits):
        block = prod(sizes[1:])
        if block <= x.shape[axis] < prod(sizes):
            whole = x.shape[axis] // block
            targets, parts = np.split(target, [whole], position), np.split(x, [whole * block], axis)
            for inner, part in zip(targets, parts, strict=True):
                own = [inner.shape[position], *sizes[1:]]
                _copy_padded(inner, part, [*splits[:axis], own, *splits[axis + 1 :]], pad)
            return
        position += len(sizes)
    if (padded_shape := tuple(map(prod, splits))) != x.shape:
        padded = np.full(padded_shape, pad, x.dtype)
        padded[tuple(map(slice, x.shape))] = x
        x = padded
    target[...] = x.reshape(target.shape)


@lru_cache(maxsize=256)
def _symbolic_dims(op: LayoutTransform) -> tuple[list[tir.Var], list[PrimExpr]]:
    """Variables for the sizes of the operand, and the sizes of the result in terms of them.

    With variables, the analyzer does not treat an empty axis as a contradiction.
    """
    names = [tir.Var("n", "int64") for _ in op.index_map.initial_indices]
    ranges = {tir.Var("i", "int64"): tir.Range(ZERO, name) for name in names}
    analyzer, sizes = Analyzer(), []
    for index in op._forward(list(ranges)):
        if isinstance(index, tir.FloorMod) and not any(v in ranges for v in walk(index.b)):
            sizes.append(index.b)
        elif bounds := analyzer.bounds(index, ranges):
            sizes.append(bounds[1] + 1)
        else:
            op.refuse(f"cannot tell how far the index `{index!r}` reaches")
    return names, sizes
