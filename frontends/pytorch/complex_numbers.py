"""Converters of the operators on complex tensors, such as those of a spectrogram.

Weft has no complex dtypes, so such a tensor becomes two: its real and its imaginary part.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from ... import ops
from ...ir import relax
from ...ir.relax import Expr
from ..fourier import dft, inverse_real_dft
from . import indexing, pointwise, reductions, shapes
from .converter_context import (
    Converter,
    Converters,
    Site,
    as_array,
    dims_of,
    permuted,
    rank_of,
    unpermuted,
)
from .internals import real_tensors


@dataclass(frozen=True)
class Complex:
    real: Expr
    imag: Expr


def as_constant(tensor: Any) -> Expr | Complex:
    if not tensor.is_complex():
        return relax.Constant(as_array(tensor))
    with real_tensors():
        return Complex(*[relax.Constant(as_array(each)) for each in (tensor.real, tensor.imag)])


def _parts(site: Site, value: Any) -> tuple[Expr, Expr]:
    if isinstance(value, Expr):
        return site.tensor(value), ops.zeros_like(value, site.dtype)
    return site.tensor(value.real), site.tensor(value.imag)


def _partwise(convert: Converter) -> Converter:
    """An operator that is linear in its first argument, a tensor or a list of tensors."""

    def on_both(site: Site, first: Any, *rest: Any) -> Any:
        several = isinstance(first, list)
        parts = zip(*[_parts(site, each) for each in (first if several else [first])], strict=True)
        real, imag = (convert(site, list(part) if several else part[0], *rest) for part in parts)
        return list(map(Complex, real, imag)) if isinstance(real, list) else Complex(real, imag)

    return on_both


_LINEAR = (
    (shapes, "view.default _unsafe_view squeeze unsqueeze permute expand repeat flip cat stack"),
    (shapes, "slice.Tensor select.int split_with_sizes split.Tensor t transpose.int"),
    (indexing, "index.Tensor index_select gather"),
    (reductions, "sum.dim_IntList mean.dim"),
    (pointwise, "alias clone detach lift_fresh_copy neg"),
)
CONVERTERS = Converters(
    {
        **{
            key: _partwise(family.CONVERTERS[key])
            for family, keys in _LINEAR
            for key in keys.split()
        },
        "complex": lambda site, *parts: Complex(*[ops.broadcast_to(x, site.dims) for x in parts]),
        "polar": lambda site, size, angle: Complex(size * ops.cos(angle), size * ops.sin(angle)),
        "view_as_complex": lambda site, x: Complex(
            *[ops.take(x, relax.PrimValue(n), -1) for n in (0, 1)]
        ),
        "view_as_real": lambda site, z: ops.stack([z.real, z.imag], -1),
        "abs": lambda site, z: ops.hypot(z.real, z.imag),
        "angle": lambda site, z: ops.atan2(z.imag, z.real),
        "exp": lambda site, z: Complex(*[ops.exp(z.real) * f(z.imag) for f in (ops.cos, ops.sin)]),
        **dict.fromkeys(("_conj", "conj_physical"), lambda site, z: Complex(z.real, -z.imag)),
    }
)


@CONVERTERS.of("_to_copy")
def _convert(site: Site, z: Any, *_: Any) -> Any:
    return Complex(*_parts(site, z)) if site.node.meta["val"].is_complex() else site.tensor(z.real)


@CONVERTERS.of("add.Tensor", "sub.Tensor")
def _add(site: Site, a: Any, b: Any, alpha: Any) -> Complex:
    convert = pointwise.CONVERTERS[str(site.node.target).removeprefix("aten.")]
    pairs = zip(_parts(site, a), _parts(site, b), strict=True)
    return Complex(*[convert(site, *pair, alpha) for pair in pairs])


@CONVERTERS.of("mul")
def _multiply(site: Site, a: Any, b: Any) -> Complex:
    (p, q), (r, s) = _parts(site, a), _parts(site, b)
    return Complex(p * r - q * s, p * s + q * r)


@CONVERTERS.of("div.Tensor")
def _divide(site: Site, a: Any, b: Any) -> Complex:
    (p, q), (r, s) = _parts(site, a), _parts(site, b)
    return Complex((p * r + q * s) / (r * r + s * s), (q * r - p * s) / (r * r + s * s))


def _along(site: Site, transform: Any, z: Any, axis: int, length: Any, normalization: int) -> Any:
    """`transform(real, imag, length)` on one axis, which gives one part or both."""
    parts = (z, None) if isinstance(z, Expr) else (z.real, z.imag)
    order = [*range(axis), *range(axis + 1, rank_of(parts[0])), axis]
    result = transform(*[each and permuted(each, order) for each in parts], length)

    def restored(part: Expr) -> Expr:
        if normalization:
            part = part / site.tensor(length, "float64") ** (normalization / 2)
        return unpermuted(site.tensor(part), order)

    return restored(result) if isinstance(result, Expr) else Complex(*map(restored, result))


@CONVERTERS.of("_fft_c2c")
def _transform(site: Site, z: Any, axes: list[int], normalization: int, forward: bool) -> Any:
    for axis in axes:
        z = _along(site, partial(dft, inverse=not forward), z, axis, site.dims[axis], normalization)
    return z


@CONVERTERS.of("_fft_r2c")
def _transform_real(
    site: Site, x: Expr, axes: list[int], normalization: int, onesided: bool
) -> Any:
    *others, last = axes
    z = _along(site, partial(dft, onesided=onesided), x, last, dims_of(x)[last], normalization)
    return _transform(site, z, others, normalization, True)


@CONVERTERS.of("_fft_c2r")
def _restore_real(site: Site, z: Complex, axes: list[int], normalization: int, length: Any) -> Expr:
    *others, last = axes
    z = _transform(site, z, others, normalization, False)
    return _along(site, inverse_real_dft, z, last, length, normalization)
