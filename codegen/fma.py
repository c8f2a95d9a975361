"""Decide when a multiplication and an addition become one FMA. All back ends use this rule."""

from __future__ import annotations

from ..ir import dtype_info, structural_equal, tir


def as_multiply_add(store: tir.BufferStore) -> tuple[tir.PrimExpr, ...] | None:
    """`a`, `b` and the element, if `store` is `element += a * b` in float32 or float64.

    No other product is fused: `x * s - max(x * s)` must be zero at the maximum.
    """
    total = store.value
    if not isinstance(total, tir.Add) or dtype_info(total.dtype).scalar not in (
        "float32",
        "float64",
    ):
        return None
    for kept, product in ((total.a, total.b), (total.b, total.a)):
        if (
            isinstance(product, tir.Mul)
            and isinstance(kept, tir.BufferLoad)
            and kept.buffer is store.buffer
            and structural_equal(kept.indices, store.indices)
        ):
            return product.a, product.b, kept
    return None
