"""Fourier transforms along the last axis, for every importer. Complex tensors are pairs of reals.

The results are float64 and are not divided by the length; the importer scales and rounds them.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import ops
from ..builder.te.broadcast import same_size
from ..ir import relax, tir
from ..ir.relax import Expr
from ..ops.elementwise.bases import tensor_info_of

_LONGEST_PRODUCT = 512
"""Up to this constant length, a product with the DFT matrix is faster than `R.dft`."""


def dft(
    real: Expr, imaginary: Expr | None, length: Any, inverse: bool = False, onesided: bool = False
) -> tuple[Expr, Expr]:
    """The discrete Fourier transform of a signal, which is cut or padded with zeros to `length`.

    Args:
        real: The real part of the signal.
        imaginary: Its imaginary part, or None for a real signal.
        length: A constant or symbolic size.
        inverse: Whether the exponent is positive.
        onesided: Whether to give only the first `length // 2 + 1` bins.

    Returns:
        The real and the imaginary part of the spectrum.
    """
    length = tir.cast(length, "int64")
    bins = length // 2 + 1 if onesided else length
    real = _resized(real.astype("float64"), length)
    imaginary = None if imaginary is None else _resized(imaginary.astype("float64"), length)
    if isinstance(length, tir.IntImm) and length.value <= _LONGEST_PRODUCT:
        cosines, sines = _dft_matrix(length.value, int(bins), inverse)
        if imaginary is None:
            return real @ cosines, real @ sines
        return real @ cosines - imaginary @ sines, real @ sines + imaginary @ cosines
    signal = ops.stack([real, ops.zeros_like(real) if imaginary is None else imaginary], -1)
    spectrum = ops.dft(signal, inverse)
    first, second = (_resized(ops.take(spectrum, part, -1), bins) for part in (0, 1))
    if imaginary is None:
        # Rounding error in place of these zeros would move a bin's angle between pi and -pi.
        second = ops.where(_is_own_mirror_image(bins, length), 0, second)
    return first, second


def inverse_real_dft(real: Expr, imaginary: Expr | None, length: Any) -> Expr:
    """The real signal of `length` samples whose spectrum starts with the given bins."""
    length = tir.cast(length, "int64")
    bins = length // 2 + 1
    counts = 2 - _is_own_mirror_image(bins, length).astype("float64")
    real = _resized(real.astype("float64"), bins) * counts
    if imaginary is not None:
        imaginary = _resized(imaginary.astype("float64"), bins) * counts
    return dft(real, imaginary, length, inverse=True)[0]


def _is_own_mirror_image(bins: tir.PrimExpr, length: tir.PrimExpr) -> Expr:
    """Which bins of a real signal's spectrum are real: the first, and the middle one."""
    doubled = ops.arange(bins) * 2
    return ops.logical_or(ops.equal(doubled, 0), ops.equal(doubled, ops.full((), length, "int64")))


def _resized(x: Expr, length: tir.PrimExpr) -> Expr:
    """`x` with its last axis cut, or padded with zeros, to `length`."""
    info = tensor_info_of(x)
    *outer, given = list(info.dims or ())
    if same_size(given, length):
        return x
    missing = tir.maximum(length - given, 0)
    if not tir.is_const(missing, 0):
        x = ops.concat([x, ops.zeros([*outer, missing], info.dtype)], -1)
    return ops.strided_slice(x, [-1], [0], [length], assume_inbound=True)


def _dft_matrix(length: int, bins: int, inverse: bool) -> tuple[Expr, Expr]:
    """The real and the imaginary part of the matrix, exact at each quarter turn."""
    steps = np.outer(np.arange(length), np.arange(bins)) % max(length, 1)
    waves = np.exp((2j if inverse else -2j) * np.pi * steps / max(length, 1))
    waves = np.where(steps * 4 % max(length, 1) == 0, waves.round(), waves)
    return relax.const(np.real(waves), "float64"), relax.const(np.imag(waves), "float64")
