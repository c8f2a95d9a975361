"""Attention over a paged KV cache, in which a table lists the pages of each sequence."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...builder import te
from ...ir import node, tir
from ...ir.relax import Fusion, StructInfo, TensorStructInfo, TupleStructInfo
from ...ir.tir import PrimExpr, intrinsic, lowest
from ..base import TypedOperator
from ..precision import widen_array, working_dtype
from ..rules import (
    common_dtype,
    require_equal,
    require_float,
    require_integer,
    require_kind,
    require_rank,
    tensor_info,
)

_OPERANDS = {
    "the query": ("batch size", "number of heads", "number of rows", "key length"),
    "the key pages": ("number of heads", "number of pages", "key length", "page size"),
    "the value pages": ("number of heads", "number of pages", "page size", "value length"),
    "the page table": ("batch size", "table length"),
    "the mask": ("batch size", "number of rows", "table length", "page size"),
}
_OUTSIDE = "met a page that is out of bounds"


@node
class PagedAttention(TypedOperator):
    """`softmax(query @ keys) @ values` over the pages that `page_table` lists, read in place.

    `query` is (batch, heads, rows, features), and is scaled already. `key_pages` is (heads, pages,
    features, slots), `value_pages` is (heads, pages, slots, features), and `page_table` is
    (batch, n). A row sees the slots for which `mask`, of (batch, rows, n, slots), is true, and
    gives zeros if there are none. With `return_lse`, the logarithm of each row's sum of
    exponentials comes second.
    """

    name = "nn.paged_attention"
    fusion = Fusion.OPAQUE

    return_lse: bool = False

    def infer(
        self,
        query: TensorStructInfo,
        key_pages: TensorStructInfo,
        value_pages: TensorStructInfo,
        page_table: TensorStructInfo,
        mask: TensorStructInfo,
    ) -> StructInfo:
        operands = query, key_pages, value_pages, page_table, mask
        sizes: dict[str, PrimExpr] = {}
        for (name, axes), info in zip(_OPERANDS.items(), operands, strict=True):
            require_rank(self, info, len(axes), name)
            for axis, size in zip(axes, info.dims or (), strict=False):
                problem = f"needs one {axis}, but {name} has {{}} and an earlier operand {{}}"
                first = sizes.setdefault(axis, size)
                require_equal(self, size, first, problem, size, first)
        for name, info in zip(_OPERANDS, operands[:3], strict=False):
            require_float(self, info, name)
        common_dtype(self, key_pages, value_pages)
        require_integer(self, page_table, "the page table")
        require_kind(self, mask, "bool", "the mask")
        rows = None if query.dims is None else query.dims[:3]
        dims = None if rows is None or value_pages.dims is None else (*rows, value_pages.dims[3])
        result = tensor_info(dims, query.dtype, 4)
        if self.return_lse:
            return TupleStructInfo([result, tensor_info(rows, query.dtype, 3)])
        return result

    def evaluate(self, query: Any, keys: Any, values: Any, table: Any, mask: Any) -> Any:
        if ((table < 0) | (table >= keys.shape[1])).any():
            self.refuse(_OUTSIDE)
        query = widen_array(query)
        keys, values = (pages[:, table].astype(query.dtype) for pages in (keys, values))
        logits = np.where(mask[:, None], np.einsum("bhrd,hbpds->bhrps", query, keys), -np.inf)
        limits = np.finfo(query.dtype)
        greatest = logits.max((3, 4), initial=limits.min)
        powers = np.exp(logits - greatest[..., None, None])
        total = powers.sum((3, 4))
        weighted = np.einsum("bhrps,hbpse->bhre", powers, values)
        result = weighted / np.maximum(total, limits.tiny)[..., None]
        return (result, greatest + np.log(total)) if self.return_lse else result

    def lower(
        self,
        query: te.Tensor,
        keys: te.Tensor,
        values: te.Tensor,
        table: te.Tensor,
        mask: te.Tensor,
    ) -> Any:
        rows, wide = query.shape[:3], working_dtype(query.dtype)
        cells, slots = (*rows, *mask.shape[2:]), (*rows, mask.shape[3])
        d = te.reduce_axis((0, query.shape[3]), "d")
        p = te.reduce_axis((0, mask.shape[2]), "p")
        s = te.reduce_axis((0, mask.shape[3]), "s")

        def is_page(b: PrimExpr, p: PrimExpr) -> PrimExpr:
            return tir.logical_and(table(b, p) >= 0, table(b, p) < keys.shape[1])

        in_pool = te.check(table.shape, is_page, f"R.{self.name} {_OUTSIDE}")

        def score(b: PrimExpr, h: PrimExpr, r: PrimExpr, p: PrimExpr, s: PrimExpr) -> PrimExpr:
            key = keys(h, table(b, p), d, s)
            return te.sum(query(b, h, r, d).astype(wide) * key.astype(wide), d)

        def logit(b: PrimExpr, h: PrimExpr, r: PrimExpr, p: PrimExpr, s: PrimExpr) -> PrimExpr:
            return tir.select(mask(b, r, p, s), scores(b, h, r, p, s), lowest(wide))

        def power(b: PrimExpr, h: PrimExpr, r: PrimExpr, p: PrimExpr, s: PrimExpr) -> PrimExpr:
            return intrinsic("exp", logits(b, h, r, p, s) - greatest(b, h, r))

        def weighted_sum(b: PrimExpr, h: PrimExpr, r: PrimExpr, e: PrimExpr) -> PrimExpr:
            return te.sum(powers(b, h, r, p, s) * values(h, table(b, p), s, e).astype(wide), [p, s])

        def row_factor(*row: PrimExpr) -> PrimExpr:
            return 1 / tir.maximum(total(*row), float(np.finfo(wide).tiny))

        def result(b: PrimExpr, h: PrimExpr, r: PrimExpr, e: PrimExpr) -> PrimExpr:
            return (weighted(b, h, r, e) * factor(b, h, r)).astype(query.dtype)

        def lse(*row: PrimExpr) -> PrimExpr:
            return (greatest(*row) + intrinsic("log", total(*row))).astype(query.dtype)

        scores = te.checked(te.compute(cells, score, "scores"), in_pool)
        logits = te.compute(cells, logit, "logits")
        # Reducing over the pages first keeps the computation vectorised until the last step.
        slot_max = te.compute(
            slots, lambda b, h, r, s: te.max(logits(b, h, r, p, s), p), "slot_max"
        )
        # Starting from a finite value keeps a row of minus infinity from giving NaN.
        least = tir.min_value(wide)
        greatest = te.compute(rows, lambda *at: te.max(slot_max(*at, s), s, init=least), "row_max")
        powers = te.compute(cells, power, "powers")
        slot_sum = te.compute(
            slots, lambda b, h, r, s: te.sum(powers(b, h, r, p, s), p), "slot_sum"
        )
        total = te.compute(rows, lambda *at: te.sum(slot_sum(*at, s), s), "row_sum")
        factor = te.compute(rows, row_factor, "row_factor")
        weighted = te.compute((*rows, values.shape[3]), weighted_sum, "weighted")
        attended = te.compute(weighted.shape, result, "attention")
        return [attended, te.compute(rows, lse, "lse")] if self.return_lse else attended
