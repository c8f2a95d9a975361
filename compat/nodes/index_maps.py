"""The members of TVM's `IndexMap` that Weft has as parts of its operators and its analyses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ... import runtime
from ...analysis.arith import Analyzer, can_prove_equal
from ...ir import IRError, relax, tir
from ...ops.manipulation.layout_transform import LayoutTransform
from ..members import extends


def _transform(index_map: tir.IndexMap) -> Any:
    return LayoutTransform(index_map)


@extends(tir.IndexMap)
class _IndexMap:
    def map_shape(self: Any, shape: Sequence[Any]) -> list[tir.PrimExpr]:
        """The shape that holds the images of all indices of `shape`."""
        dims = _transform(self).infer(relax.TensorStructInfo(shape)).dims
        return [
            tir.cast(size, index.dtype)
            for size, index in zip(dims, self.final_indices, strict=True)
        ]

    def map_tensor(self: Any, arr_src: Any) -> runtime.Tensor:
        """A tensor in the new layout."""
        return runtime.tensor(_transform(self).run(arr_src.numpy()))

    def is_equivalent_to(self: Any, other_map: tir.IndexMap) -> bool:
        """Whether both maps provably send each index to the same place."""
        sides = ("initial_indices", "final_indices")
        if any(len(getattr(self, side)) != len(getattr(other_map, side)) for side in sides):
            return False
        others = other_map.map_indices(self.initial_indices)
        return all(map(can_prove_equal, self.final_indices, others))

    def inverse(self: Any, shape: Sequence[Any]) -> tir.IndexMap:
        """The map back, for indices within `shape`, which must fill the new shape."""
        if self.inverse_index_map is not None:
            return self.inverse_index_map
        inverse, is_padding = _IndexMap.non_surjective_inverse(self, shape)
        if not tir.is_const(is_padding, 0):
            raise IRError(f"{self!r} has no inverse on the shape {tuple(shape)}: it adds padding")
        return inverse

    def non_surjective_inverse(
        self: Any, shape: Sequence[Any]
    ) -> tuple[tir.IndexMap, tir.PrimExpr]:
        """The map back, and the condition under which a new index is padding."""
        sizes = [each.extent if isinstance(each, tir.Range) else each for each in shape]
        places = [tir.Var(f"axis{n}", index.dtype) for n, index in enumerate(self.final_indices)]
        new_sizes, analyzer = _IndexMap.map_shape(self, sizes), Analyzer()
        for var, size in zip((*self.initial_indices, *places), (*sizes, *new_sizes), strict=True):
            analyzer.bind(var, tir.Range(0, size))
        solved = analyzer.solve(zip(self.final_indices, places, strict=True), self.initial_indices)
        if len(solved) < len(self.initial_indices):
            raise IRError(f"{self!r} has no inverse on the shape {tuple(shape)}")
        values = [analyzer.simplify(solved[var].astype(var.dtype)) for var in self.initial_indices]
        if can_prove_equal(math.prod(sizes), math.prod(new_sizes)):
            return tir.IndexMap(places, values), tir.convert(False)
        outside = [tir.logical_or(x < 0, size <= x) for x, size in zip(values, sizes, strict=True)]
        skipped = map(tir.not_equal, self.map_indices(values), places)
        return tir.IndexMap(places, values), analyzer.simplify(tir.logical_or(*outside, *skipped))
