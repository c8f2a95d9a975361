"""The discrete Fourier transform, in O(n log n) time for every length n.

A power of two takes one radix-2 FFT. Any other length takes Bluestein's algorithm, which writes
the transform as a convolution with a chirp, and computes that with radix-2 FFTs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...builder import te
from ...builder.te.loops import Local, as_stmt, grid, let, store, when
from ...ir import node, tir
from ...ir.relax import Expr, StructInfo, TensorStructInfo
from ...ir.tir import PrimExpr
from ..base import TypedOperator
from ..parallel.fourier import fourier_transform
from ..rules import require_equal, require_float, require_min_rank
from .complex_numbers import Complex, conjugate, rotation, times


@node
class DFT(TypedOperator):
    """The discrete Fourier transform of `data`, which is (..., length, 2): real, then imaginary.

    `inverse` changes the sign of the exponent. Neither direction divides by the length.
    """

    name = "dft"
    lowers_for_devices = True

    inverse: bool = False

    def infer(self, data: TensorStructInfo) -> StructInfo:
        require_float(self, data)
        require_min_rank(self, data, 2)
        if data.dims is not None:
            problem = "needs a last axis of size 2, for the real and imaginary parts, not {}"
            require_equal(self, data.dims[-1], 2, problem, data.dims[-1])
        return data

    def evaluate(self, data: np.ndarray) -> np.ndarray:
        if not data.size:
            return data
        signal = np.ascontiguousarray(data, "float64").view("complex128")
        if self.inverse:
            return np.fft.ifft(signal, axis=-2, norm="forward").copy().view("float64")
        return np.fft.fft(signal, axis=-2).copy().view("float64")

    def lower(self, data: te.Tensor, on_device: bool = False) -> te.Tensor:
        sign = 1 if self.inverse else -1
        if on_device:
            return fourier_transform(data, sign)

        def body(_: Any, outputs: list[tir.Buffer]) -> tir.Stmt:
            return as_stmt(_Kernel(data, outputs[0], sign).statements())

        return te.extern(data.shape, [data], body, "dft")

    def gradient(self, upstream: Expr, data: Expr) -> tuple[Expr | None]:
        return (DFT(not self.inverse)(upstream),)


def _read(buffer: tir.Buffer, *index: Any) -> Complex:
    return buffer[(*index, 0)], buffer[(*index, 1)]


def _named(z: Complex, body: Callable[[Complex], Any]) -> tir.Stmt:
    """Evaluate both parts of `z` before `body` overwrites what they read."""
    return let("re", z[0], lambda re: let("im", z[1], lambda im: body((re, im))))


def _write(buffer: tir.Buffer, index: Sequence[Any], z: Complex) -> tir.Stmt:
    return _named(z, lambda parts: [store(buffer, [*index, n], parts[n]) for n in (0, 1)])


class _Kernel:
    """The statements that transform each row of `data` in float64."""

    def __init__(self, data: te.Tensor, result: tir.Buffer, sign: int) -> None:
        self._data, self._result, self._sign = data, result, sign
        self._length = length = data.shape[-2]
        self._size = Local("size")
        """The length of the radix-2 FFTs, which is less than four times that of a row."""
        self._twiddles = tir.decl_buffer([length * 2, 2], "float64", "twiddles")
        self._work = tir.decl_buffer([length * 4, 2], "float64", "work")

    def statements(self) -> list[Any]:
        size, length = self._size.value, self._length

        def grow_to(least: PrimExpr) -> tir.Stmt:
            return tir.While(size < least, self._size.set(size * 2))

        def twiddle(k: PrimExpr) -> tir.Stmt:
            half_turns = (k * 2 * self._sign).astype("float64") / size.astype("float64")
            return _write(self._twiddles, [k], rotation(half_turns))

        transform = [
            self._size.declare(1),
            grow_to(length),
            when(size > length, grow_to(length * 2 - 1)),
            grid([size // 2], twiddle, "k"),
            when(size > length, self._by_convolution(), self._directly()),
        ]
        buffers = map(tir.AllocBuffer, (self._twiddles, self._work))
        return [*buffers, when(length > 0, transform)]

    def _sample(self, row: Sequence[PrimExpr], k: PrimExpr) -> Complex:
        real, imaginary = (self._data(*row, k, n).astype("float64") for n in (0, 1))
        return real, imaginary

    def _directly(self) -> list[Any]:
        length, work = self._length, self._work
        reversed_bits = tir.decl_buffer([length], "int64", "reversed_bits")

        def reverse(k: PrimExpr) -> tir.Stmt:
            return store(reversed_bits, [k], reversed_bits[k // 2] // 2 + k % 2 * (length // 2))

        def transform(*row: PrimExpr) -> list[Any]:
            return [
                grid([length], lambda k: _write(work, [reversed_bits[k]], self._sample(row, k))),
                self._from_bit_reversed(work, lambda twiddle: twiddle),
                grid([length], lambda k: _write(self._result, [*row, k], _read(work, k))),
            ]

        return [
            tir.AllocBuffer(reversed_bits),
            store(reversed_bits, [0], 0),
            grid([length], reverse, "k"),
            grid(self._data.shape[:-2], transform, "row"),
        ]

    def _by_convolution(self) -> list[Any]:
        size, length, work = self._size.value, self._length, self._work
        chirp = tir.decl_buffer([length, 2], "float64", "chirp")
        response = tir.decl_buffer([length * 4, 2], "float64", "response")
        zero = tir.const(0, "float64")

        def clear(buffer: tir.Buffer) -> tir.Stmt:
            return grid([size], lambda k: _write(buffer, [k], (zero, zero)), "k")

        def prepare(k: PrimExpr) -> list[Any]:
            half_turns = (k * k % (length * 2) * self._sign).astype("float64")
            scaled = [part / size.astype("float64") for part in conjugate(_read(chirp, k))]
            return [
                _write(chirp, [k], rotation(half_turns / length.astype("float64"))),
                [_write(response, [at], (scaled[0], scaled[1])) for at in (k, (size - k) % size)],
            ]

        def transform(*row: PrimExpr) -> list[Any]:
            def modulate(k: PrimExpr) -> tir.Stmt:
                return _write(work, [k], times(self._sample(row, k), _read(chirp, k)))

            def convolve(k: PrimExpr) -> tir.Stmt:
                return _write(work, [k], times(_read(work, k), _read(response, k)))

            def demodulate(k: PrimExpr) -> tir.Stmt:
                return _write(self._result, [*row, k], times(_read(work, k), _read(chirp, k)))

            return [
                clear(work),
                grid([length], modulate, "k"),
                self._to_bit_reversed(work),
                grid([size], convolve, "k"),
                self._from_bit_reversed(work, conjugate),
                grid([length], demodulate, "k"),
            ]

        return [
            *map(tir.AllocBuffer, (chirp, response)),
            clear(response),
            grid([length], prepare, "k"),
            self._to_bit_reversed(response),
            grid(self._data.shape[:-2], transform, "row"),
        ]

    def _stage(self, half: PrimExpr, butterfly: Callable[[Any, Any, Complex], Any]) -> tir.Stmt:
        """Run `butterfly` on each two positions that are `half` apart, with their twiddle."""

        def pairs(groups: PrimExpr) -> tir.Stmt:
            def pair(group: PrimExpr, k: PrimExpr) -> Any:
                first = group * half * 2 + k
                return butterfly(first, first + half, _read(self._twiddles, k * groups))

            return grid([groups, half], pair, "pair")

        return let("groups", self._size.value // (half * 2), pairs)

    def _to_bit_reversed(self, buffer: tir.Buffer) -> list[Any]:
        """An FFT in place by decimation in frequency, which leaves the bins bit-reversed."""

        def butterfly(first: PrimExpr, second: PrimExpr, twiddle: Complex) -> tir.Stmt:
            a, b = _read(buffer, first), _read(buffer, second)
            return _named(
                (a[0] - b[0], a[1] - b[1]),
                lambda difference: [
                    _write(buffer, [first], (a[0] + b[0], a[1] + b[1])),
                    _write(buffer, [second], times(difference, twiddle)),
                ],
            )

        half = Local("half")
        stage = let("span", half.value, lambda span: self._stage(span, butterfly))
        return [
            half.declare(self._size.value // 2),
            tir.While(half.value > 0, as_stmt([stage, half.set(half.value // 2)])),
        ]

    def _from_bit_reversed(
        self, buffer: tir.Buffer, direction: Callable[[Complex], Complex]
    ) -> list[Any]:
        """An FFT in place by decimation in time. Conjugate twiddles give the other direction."""

        def butterfly(first: PrimExpr, second: PrimExpr, twiddle: Complex) -> tir.Stmt:
            a = _read(buffer, first)
            return _named(
                times(_read(buffer, second), direction(twiddle)),
                lambda b: [
                    _write(buffer, [second], (a[0] - b[0], a[1] - b[1])),
                    _write(buffer, [first], (a[0] + b[0], a[1] + b[1])),
                ],
            )

        half = Local("half")
        stage = let("span", half.value, lambda span: self._stage(span, butterfly))
        return [
            half.declare(1),
            tir.While(half.value < self._size.value, as_stmt([stage, half.set(half.value * 2)])),
        ]
