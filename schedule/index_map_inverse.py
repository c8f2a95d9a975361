"""Compute the shape that an index map produces from a given shape, and the inverse map."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..analysis.arith import analyzer_for
from ..analysis.dependence import Loop, Place
from ..ir import find_all, substitute, tir
from .binding_forms import as_digits, with_constants_apart
from .errors import refusal
from .nest_builders import at_point, in_dtype, nest

_LARGEST_ENUMERATED_BOX = 1 << 20


class InvertibleIndexMap:
    """A one-to-one index map over a box of indices. `shape` is that of the resulting box."""

    def __init__(
        self, func: tir.PrimFunc, index_map: tir.IndexMap, box: Sequence[tir.Range]
    ) -> None:
        if len(index_map.initial_indices) != len(box):
            raise refusal(f"the map takes {len(index_map.initial_indices)} indices, not {len(box)}")
        self._dtype = max((span.extent.dtype for span in box), default="int32")
        self._analyzer = analyzer_for(func)
        self._box = {
            tir.Var(index.name, self._dtype): span
            for index, span in zip(index_map.initial_indices, box, strict=True)
        }
        place = Place(func, tuple(Loop(*each) for each in self._box.items()))
        own = dict(zip(index_map.initial_indices, self._box, strict=True))
        results = substitute(index_map.final_indices, own)
        bounded = place.analyzer()
        self._map = tir.IndexMap(
            self._box, [as_digits(in_dtype(each, self._dtype, bounded)) for each in results]
        )
        self._targets, self._inverse = place.solve(self._map.final_indices, 0)
        if len(self._inverse) < len(box):
            sizes = [tir.const(size, self._dtype) for size in _enumerated_shape(index_map, box)]
        else:
            sizes = list(map(self._extent, results))
        self.shape = [in_dtype(size, self._dtype) for size in sizes]

    def _extent(self, index: tir.PrimExpr) -> tir.PrimExpr:
        ends = self._analyzer.bounds(index, self._box)
        if ends is None or not self._analyzer.can_prove(ends[0] >= 0):
            raise refusal(f"cannot show that the index {index!r} is bounded and not negative")
        match index:
            case tir.FloorMod(b=tir.IntImm() as modulus):
                # A short axis is padded too, so that every tile has the same shape.
                return modulus
        return self._analyzer.simplify(ends[1] + 1)

    def forward(self, indices: Sequence[tir.PrimExpr]) -> list[tir.PrimExpr]:
        mapped = substitute(self._map.final_indices, dict(zip(self._box, indices, strict=True)))
        return [as_digits(self._analyzer.simplify(index)) for index in mapped]

    def backward(self, point: Sequence[tir.PrimExpr]) -> tuple[list[tir.PrimExpr], tir.PrimExpr]:
        """Return the indices that map to `point`, and the condition under which they exist."""
        if len(self._inverse) < len(self._box):
            raise refusal(f"cannot invert the map {self._map!r}")
        with self._analyzer.constraint_scope():
            for each, size in zip(point, self.shape, strict=True):
                if isinstance(each, tir.Var):
                    self._analyzer.bind(each, tir.Range(0, size))
            values = at_point(self._inverse, self._targets, point, self._analyzer)
            indices = [as_digits(values[var]) for var in self._box]
            inside = [
                tir.logical_and(index >= span.min, index < span.stop)
                for index, span in zip(indices, self._box.values(), strict=True)
            ]
            returns = [a == b for a, b in zip(self.forward(indices), point, strict=True)]
            exists = self._analyzer.simplify(tir.logical_and(*inside, *returns))
            return indices, with_constants_apart(exists)


def _enumerated_shape(index_map: tir.IndexMap, box: Sequence[tir.Range]) -> list[int]:
    """Find by enumeration the extents of a map that the solver cannot invert, such as a swizzle."""
    import numpy as np

    from ..interpreter import run_prim_func

    extents = [span.extent.value for span in box if isinstance(span.extent, tir.IntImm)]
    variables, results = index_map.initial_indices, index_map.final_indices
    if (
        len(extents) < len(box)
        or not 0 < math.prod(extents) <= _LARGEST_ENUMERATED_BOX
        or not all(tir.is_const(span.min, 0) for span in box)
        or not set(find_all(results, tir.Var)) <= set(variables)
    ):
        raise refusal(f"cannot show that the map is one to one: {index_map!r}")
    table = tir.decl_buffer([*extents, len(results)], "int64")
    stores = [
        tir.BufferStore(table, tir.cast(index, "int64"), [*variables, axis])
        for axis, index in enumerate(results)
    ]
    points = np.empty([*extents, len(results)], "int64")
    loops = nest(zip(variables, extents, strict=True), tir.seq(stores))
    run_prim_func(tir.PrimFunc([table], loops), points)
    points = points.reshape(-1, len(results))
    if points.min() < 0 or len(np.unique(points, axis=0)) < len(points):
        raise refusal(f"the map is not one to one, or gives a negative index: {index_map!r}")
    return (points.max(axis=0) + 1).tolist()
