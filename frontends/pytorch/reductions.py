"""Converters of reductions, cumulative operators, norms and matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ... import ops
from ...ir import dtype_info, relax, tir
from ...ir.relax import Expr
from ...ops.rules import product
from ..composite_ops import gemm, widened
from .converter_context import (
    Converter,
    Converters,
    Site,
    dims_of,
    dtype_of,
    positions_along,
    rank_of,
    with_an_axis,
)
from .indexing import positions_of


def _axes(x: Expr, axes: Any) -> Any:
    """PyTorch reduces all axes if none is given, and lets a scalar have an axis 0."""
    return None if axes is None or axes in ([], ()) or not rank_of(x) else axes


def _reducing(reduce: Callable[..., Expr]) -> Converter:
    def convert(site: Site, x: Expr, axes: Any = None, keep: bool = False, *_: Any) -> Expr:
        return reduce(site.tensor(x), _axes(x, axes), keep)

    return convert


def _testing(reduce: Callable[..., Expr]) -> Converter:
    """Unlike the other reductions, `any` and `all` take an empty list for no axes."""

    def convert(site: Site, x: Expr, axes: Any = None, keep: bool = False) -> Expr:
        truths = site.tensor(x, "bool")
        return truths if axes in ([], ()) else reduce(truths, _axes(x, axes), keep)

    return convert


def _reducing_all(reduce: Callable[..., Expr]) -> Converter:
    return lambda site, x, *_: reduce(site.tensor(x))


def _finding(find: Callable[..., Expr]) -> Converter:
    return lambda site, x, axis, keep: find(x, _axes(x, axis), keep)


def _with_position(reduce: Callable[..., Expr], find: Callable[..., Expr]) -> Converter:
    return lambda site, x, axis, keep: [each(x, _axes(x, axis), keep) for each in (reduce, find)]


def _scanning(scan: Callable[..., Expr]) -> Converter:
    return lambda site, x, axis, *_: scan(site.tensor(x), axis) if rank_of(x) else x


def _running(scan: Callable[..., Expr]) -> Converter:
    """A running extreme, and the last position so far that holds it."""

    def convert(site: Site, x: Expr, axis: int) -> list[Expr]:
        x = with_an_axis(x)
        places, extremes = positions_along(x, axis), site.builder.emit(scan(x, axis))
        holds = ops.logical_or(ops.equal(x, extremes), ops.isnan(x))
        return [extremes, ops.cummax(ops.where(holds, places, 0), axis)]

    return convert


CONVERTERS = Converters(
    {
        "amax": _reducing(ops.max),
        "amin": _reducing(ops.min),
        "any": _testing(ops.max),
        "all": _testing(ops.min),
        "sum.dim_IntList": _reducing(ops.sum),
        "mean.dim": _reducing(ops.mean),
        "prod.dim_int": _reducing(ops.prod),
        **{
            f"{name}.default": _reducing_all(ops.operator_function(name))
            for name in ("sum", "mean", "prod", "max", "min", "median")
        },
        "argmax": _finding(ops.argmax),
        "argmin": _finding(ops.argmin),
        "max.dim": _with_position(ops.max, ops.argmax),
        "min.dim": _with_position(ops.min, ops.argmin),
        "median.dim": lambda site, x, axis, keep: list(
            site.builder.emit(ops.median(with_an_axis(x), axis, keep))
        ),
        "cummax": _running(ops.cummax),
        "cummin": _running(ops.cummin),
        **dict.fromkeys(("logcumsumexp", "_logcumsumexp"), _scanning(ops.log_cumsum_exp)),
        "cumsum": _scanning(ops.cumsum),
        "cumprod": _scanning(ops.cumprod),
        **dict.fromkeys(("mm", "bmm", "matmul", "mv", "dot"), lambda site, a, b: a @ b),
        "_int_mm": lambda site, a, b: ops.matmul(a, b, site.dtype),
        "linear": lambda site, x, weight, bias: gemm(x, ops.permute_dims(weight), bias),
    }
)


@CONVERTERS.of("addmm", "baddbmm", "addmv")
def _add_product(site: Site, bias: Expr, a: Expr, b: Expr, beta: Any, alpha: Any) -> Expr:
    beta, alpha = site.constant([beta, alpha], "`beta` and `alpha`")
    if not dtype_info(site.dtype).is_float:
        beta, alpha = int(beta), int(alpha)
    return gemm(a, b, bias, alpha, beta)


@CONVERTERS.of("addbmm")
def _add_products(site: Site, bias: Expr, a: Expr, b: Expr, beta: Any, alpha: Any) -> Expr:
    (count, rows, inner), columns = dims_of(a), dims_of(b)[2]
    beside = ops.reshape(ops.permute_dims(a, [1, 0, 2]), [rows, count * inner])
    return _add_product(site, bias, beside, ops.reshape(b, [count * inner, columns]), beta, alpha)


@CONVERTERS.of("var.correction")
def _variance(site: Site, x: Expr, axes: Any, correction: Any, keep: bool) -> Expr:
    axes, correction = _axes(x, axes), 1 if correction is None else correction
    biased = ops.variance(site.wide(x), axes, keep)
    if correction == 0:
        return biased
    count = product(dims_of(x)[axis] for axis in axes or range(rank_of(x))).astype("float64")
    return biased * site.wide(count / tir.maximum(count - correction, 0))


@CONVERTERS.of("var_mean.correction")
def _variance_and_mean(site: Site, x: Expr, axes: Any, correction: Any, keep: bool) -> list[Expr]:
    return [_variance(site, x, axes, correction, keep), ops.mean(x, _axes(x, axes), keep)]


@CONVERTERS.of("linalg_vector_norm")
def _norm(site: Site, x: Expr, order: float, axes: Any, keep: bool, *_: Any) -> Expr:
    size, axes = ops.abs(site.wide(x)), _axes(x, axes)
    if math.isinf(order):
        return (ops.max if order > 0 else ops.min)(size, axes, keep)
    if order in (0, 1):
        return ops.sum(size if order else ops.not_equal(size, 0).astype(dtype_of(size)), axes, keep)
    if order == 2:
        return ops.sqrt(ops.sum(size * size, axes, keep))
    return ops.power(ops.sum(ops.power(size, order), axes, keep), 1 / order)


@CONVERTERS.of("_cdist_forward")
def _distances(site: Site, a: Expr, b: Expr, order: float, *_: Any) -> Expr:
    differences = ops.expand_dims(widened(a), -2) - ops.expand_dims(widened(b), -3)
    return _norm(site, differences, order, [-1], False)


@CONVERTERS.of("_pdist_forward")
def _pair_distances(site: Site, x: Expr, order: float) -> Expr:
    count = dims_of(x)[0]
    pairs = positions_of(site, ops.triu(ops.ones([count, count], "bool"), 1), site.dims[0])
    a, b = (ops.take(widened(x), ops.take(pairs, relax.PrimValue(n), 0), 0) for n in (0, 1))
    return _norm(site, a - b, order, [-1], False)


@CONVERTERS.of("bilinear")
def _bilinear(site: Site, a: Expr, b: Expr, weight: Expr, bias: Any) -> Expr:
    result = ops.einsum(list(map(site.wide, (a, weight, b))), "...i,oij,...j->...o")
    return result if bias is None else result + site.wide(bias)
