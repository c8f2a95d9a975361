"""The Fourier transform in Stockham's form, where each round gathers from the one before."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...builder import te
from ...builder.te.loops import grid, store
from ...ir import tir
from ...ir.tir import PrimExpr
from ..linalg.complex_numbers import Complex, conjugate, rotation, times
from ..search.sort_loops import bit_length
from .rounds import in_rounds

Signal = Callable[..., Complex]
"""Gives the sample at the indices of a row and a position in it."""


def fourier_transform(data: te.Tensor, sign: int) -> te.Tensor:
    """The DFT of `data`, in float64. Unless its length is a constant power of two, Bluestein's."""
    *rows, length, _ = data.shape

    def sample(*i: PrimExpr) -> Complex:
        return data(*i, 0).astype("float64"), data(*i, 1).astype("float64")

    def stored(signal: Signal) -> te.Tensor:
        return te.compute(
            data.shape,
            lambda *i: tir.select(i[-1] == 0, *signal(*i[:-1])).astype(data.dtype),
            "dft",
        )

    if isinstance(length, tir.IntImm) and length.value.bit_count() == 1:
        return stored(_radix_2(rows, bit_length(length - 1), sample, sign))
    bits = bit_length(tir.maximum(length * 2 - 2, 0))
    size = 1 << bits

    def angle(k: PrimExpr) -> Complex:
        half_turns = (k * k % (tir.maximum(length, 1) * 2) * sign).astype("float64")
        return rotation(half_turns / length.astype("float64"))

    chirp = _table(length, angle, "chirp")

    def response(k: PrimExpr) -> Complex:
        distance = tir.minimum(k, size - k)
        return _padded(distance < length, conjugate(chirp(distance)))

    def modulated(*i: PrimExpr) -> Complex:
        return _padded(i[-1] < length, times(sample(*i), chirp(i[-1])))

    gains, spectrum = _radix_2([], bits, response, -1), _radix_2(rows, bits, modulated, -1)
    convolved = _radix_2(rows, bits, lambda *i: times(spectrum(*i), gains(i[-1])), 1)

    def demodulated(*i: PrimExpr) -> Complex:
        real, imaginary = times(convolved(*i), chirp(i[-1]))
        return real / size.astype("float64"), imaginary / size.astype("float64")

    return stored(demodulated)


def _padded(is_inside: PrimExpr, z: Complex) -> Complex:
    return tir.if_then_else(is_inside, z[0], 0), tir.if_then_else(is_inside, z[1], 0)


def _as_signal(parts: te.Tensor) -> Signal:
    return lambda *i: (parts(*i, 0), parts(*i, 1))


def _table(length: PrimExpr, signal: Signal, name: str) -> Signal:
    parts = te.compute([length, 2], lambda k, part: tir.select(part == 0, *signal(k)), name)
    return _as_signal(parts)


def _radix_2(rows: Sequence[PrimExpr], bits: PrimExpr, signal: Signal, sign: int) -> Signal:
    """The transform of `2**bits` samples in each row."""
    size = 1 << bits
    half = size >> 1
    twiddle = _table(
        half, lambda k: rotation((k * sign).astype("float64") / half.astype("float64")), "twiddles"
    )

    def filled(buffer: tir.Buffer, values: Signal) -> tir.Stmt:
        def write(*i: PrimExpr) -> list[tir.Stmt]:
            return [store(buffer, [*i, part], value) for part, value in enumerate(values(*i))]

        return grid([*rows, size], write)

    def step(old: tir.Buffer, new: tir.Buffer, done: PrimExpr) -> tir.Stmt:
        """Join the transforms of `2**done` samples in pairs."""

        def butterfly(*i: PrimExpr) -> Complex:
            *row, k = i
            within = k & ((1 << done) - 1)
            first = (k >> (done + 1) << done) + within
            a, b = ([old[(*row, at, part)] for part in (0, 1)] for at in (first, first + half))
            turned = times((b[0], b[1]), twiddle(within << (bits - done - 1)))
            adds = (k >> done) & 1 == 0
            real, imaginary = (
                tir.select(adds, x + y, x - y) for x, y in zip(a, turned, strict=True)
            )
            return real, imaginary

        return filled(new, butterfly)

    shape = [*rows, size, tir.const(2, "int64")]
    return _as_signal(in_rounds(shape, "float64", lambda b: filled(b, signal), step, bits, "fft"))
