"""Reductions over axes, for the body of a `compute`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...ir import IRError, tir
from .tensor import as_index


def reduce_axis(dom: Any, name: str = "rv") -> tir.IterVar:
    """Make an axis for `te.sum` or another reduction to run over.

    Args:
        dom: The pair `(start, stop)`, or a `tir.Range`.
        name: The axis's name.

    Examples:
        >>> a, k = te.placeholder((2, 4)), te.reduce_axis((0, 4), "k")
        >>> te.compute((2,), lambda i: te.sum(a[i, k], axis=k)).ndim
        1
    """
    if not isinstance(dom, tir.Range):
        start, stop = dom
        stop = as_index(stop)
        dom = tir.Range.from_bounds(tir.cast(start, stop.dtype), stop)
    return tir.IterVar(dom, tir.Var(f"v_{name}", dom.extent.dtype), tir.IterKind.REDUCE)


def _several(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, (tuple, list)) else (value,)


def comm_reducer(
    fcombine: Callable[[Any, Any], Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    """Define a reduction, to be used like `te.sum`.

    Args:
        fcombine: A commutative and associative function of two values. For a reduction of several
            values at once, it takes and returns tuples.
        fidentity: A function from the dtypes of the values to the identity of `fcombine`.
        name: The name that error messages give the reduction.

    Returns:
        A function `(expr, axis, where=None, init=None)`.

    Examples:
        >>> bitwise_or = te.comm_reducer(lambda a, b: a | b, lambda dtype: 0)
        >>> a, k = te.placeholder((8,), "int32"), te.reduce_axis((0, 8))
        >>> te.compute((), lambda: bitwise_or(a[k], axis=k)).dtype
        'int32'
    """

    def reduce(expr: Any, axis: Any, where: Any = None, init: Any = None) -> Any:
        if not all(isinstance(each, tir.IterVar) for each in _several(axis)):
            raise IRError(f"te.{name} reduces over axes that te.reduce_axis made")
        several = isinstance(expr, (tuple, list))
        source = [tir.convert(each) for each in _several(expr)]
        dtypes = [each.dtype for each in source]
        lhs, rhs = (tuple(tir.Var(side, dtype) for dtype in dtypes) for side in "xy")
        combined = fcombine(lhs, rhs) if several else fcombine(lhs[0], rhs[0])
        identity = map(tir.cast, _several(fidentity(*dtypes)), dtypes)
        combiner = tir.CommReducer(lhs, rhs, _several(combined), identity)
        first = () if init is None else tuple(map(tir.cast, _several(init), dtypes))
        results = tuple(
            tir.Reduce(combiner, source, _several(axis), where, index, first)
            for index in range(len(source))
        )
        return results if several else results[0]

    return reduce


sum = comm_reducer(tir.add, lambda _: 0, "sum")
"""`sum(expr, axis, where=None, init=None)`: the sum of `expr` over `axis`.

`axis` is a result of `reduce_axis`, or a list of them. Only the points at which the condition
`where` holds take part, and `init` replaces the value that the reduction starts from.
"""
prod = comm_reducer(tir.multiply, lambda _: 1, "prod")
"""`prod(expr, axis, where=None, init=None)`: the product of `expr` over `axis`."""
max = comm_reducer(tir.maximum, tir.lowest, "max")
"""`max(expr, axis, where=None, init=None)`: the greatest value of `expr` over `axis`."""
min = comm_reducer(tir.minimum, tir.highest, "min")
"""`min(expr, axis, where=None, init=None)`: the least value of `expr` over `axis`."""
