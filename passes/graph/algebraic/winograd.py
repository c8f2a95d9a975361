"""Compute a 3 x 3 convolution with 16 products for each 2 x 2 outputs, instead of 36.

This is Winograd's F(2 x 2, 3 x 3). Along one axis, with inputs `d` and taps `g`:

    m = (d0 - d2) g0,  (d1 + d2) (g0 + g1 + g2) / 2,  (d2 - d1) (g0 - g1 + g2) / 2,  (d1 - d3) g2
    y = m0 + m1 + m2,  m1 - m2 - m3

Larger tiles save more, but round worse, and mix inputs into outputs that do not depend on them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ....builder import te
from ....ir import ArrayData, relax, tir
from ....ir.relax import Call, Expr, Var
from ....ir.tir import PrimExpr
from ...manager import Pass
from ...rewriter import operator_name, tensor_dims
from ..peephole import Peephole, peephole_pass

_TAPS = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], "float32")
_MIN_CHANNELS = 48
"""With fewer channels, the transforms around the products cost as much as they save."""
_MIN_TILES = 12
"""With fewer tiles, reading the weights dominates, and they grow by seven ninths."""


def RewriteWinograd() -> Pass:
    """Replace large 3 x 3 convolutions of constant float32 weights with Winograd's algorithm.

    They must be in NHWC and HWIO, with fixed heights and widths, and no stride, dilation or groups.
    The algorithm adds and subtracts neighbouring pixels, so an infinite pixel gives NaN, and a huge
    one spoils results that only multiply it by zero. The default pipeline therefore runs this pass
    only with the option "relax.conv2d.winograd".
    """
    return peephole_pass(_RewriteWinograd, "RewriteWinograd", 2)


class _RewriteWinograd(Peephole):
    def replacement(self, call: Call, var: Var) -> Expr | None:
        if not _is_plain_convolution(call):
            return None
        data, weight = call.args[0], self.lookup(call.args[1])
        sides = _fixed_sides(call)
        if not isinstance(weight, relax.Constant) or sides is None or _fixed_sides(data) is None:
            return None
        taps, (rows, columns) = weight.data.numpy(), [-(-side // 2) for side in sides]
        if taps.shape[:2] != (3, 3) or taps.dtype != np.float32:
            return None
        if min(taps.shape[2:]) < _MIN_CHANNELS or rows * columns < _MIN_TILES:
            return None
        if self.aliases.may_be_written(var, *call.args) or not np.isfinite(taps).all():
            return None
        spread = np.kron(_TAPS, _TAPS) @ taps.reshape(9, -1)
        factors = relax.Constant(ArrayData(spread.reshape(16, *taps.shape[2:]), copy=False))
        kernel = self.builder.call_te
        tiles = partial(_tiles, counts=(rows, columns), margins=call.attrs.padding[:2])
        mixed = self.emit(kernel(tiles, data, primfunc_name_hint="winograd_tiles"), "tiles")
        products = kernel(_products, mixed, factors, primfunc_name_hint="winograd_products")
        outputs = partial(_outputs, sides=sides)
        return kernel(outputs, self.emit(products, "products"), primfunc_name_hint="winograd_sums")


def _is_plain_convolution(call: Call) -> bool:
    op = call.attrs
    return (
        operator_name(call) == "nn.conv2d"
        and (op.data_layout, op.kernel_layout, op.out_layout) == ("NHWC", "HWIO", None)
        and {*op.strides, *op.dilation, op.groups} == {1}
        and all(
            getattr(each.struct_info, "dtype", "") == "float32" for each in (call, call.args[0])
        )
    )


def _fixed_sides(images: Expr) -> tuple[int, ...] | None:
    """The height and the width, if those and the number of channels are constants."""
    dims = tensor_dims(images) or ()
    sizes = [each.value for each in dims[1:] if isinstance(each, tir.IntImm)]
    return tuple(sizes[:2]) if len(sizes) == 3 else None


def _tiles(images: te.Tensor, counts: tuple[int, int], margins: tuple[int, int]) -> te.Tensor:
    """Compute the input transform of each 4 x 4 tile: the left factors of `m` above."""
    batch, height, width, channels = images.shape

    def mixed(which: PrimExpr, tap: Callable[[PrimExpr], PrimExpr]) -> PrimExpr:
        first = tir.Select(which == 3, tir.const(1, which.dtype), which)
        second = tir.Select(which < 2, tir.const(2, which.dtype), 2 * which - 3)
        return tap(first) + _sign(which == 1) * tap(second)

    def element(
        at: PrimExpr, n: PrimExpr, row: PrimExpr, column: PrimExpr, c: PrimExpr
    ) -> PrimExpr:
        def pixel(i: PrimExpr, j: PrimExpr) -> PrimExpr:
            y, x = 2 * row + i - margins[0], 2 * column + j - margins[1]
            inside = tir.logical_and(y >= 0, y < height, x >= 0, x < width)
            return tir.if_then_else(inside, images(n, y, x, c), tir.const(0, "float32"))

        return mixed(at // 4, lambda i: mixed(at % 4, partial(pixel, i)))

    return te.compute((16, batch, *counts, channels), element, "tiles")


def _products(tiles: te.Tensor, factors: te.Tensor) -> te.Tensor:
    c = te.reduce_axis((0, factors.shape[1]), "c")

    def element(
        at: PrimExpr, n: PrimExpr, row: PrimExpr, column: PrimExpr, f: PrimExpr
    ) -> PrimExpr:
        return te.sum(tiles(at, n, row, column, c) * factors(at, c, f), c)

    return te.compute((*tiles.shape[:4], factors.shape[2]), element, "products")


def _outputs(products: te.Tensor, sides: tuple[int, ...]) -> te.Tensor:
    def summed(odd: PrimExpr, term: Callable[[PrimExpr], PrimExpr]) -> PrimExpr:
        return term(odd) + _sign(odd == 0) * (term(odd + 1) + term(odd + 2))

    def element(n: PrimExpr, y: PrimExpr, x: PrimExpr, f: PrimExpr) -> PrimExpr:
        def product(i: PrimExpr, j: PrimExpr) -> PrimExpr:
            return products(4 * i + j, n, y // 2, x // 2, f)

        return summed(y % 2, lambda i: summed(x % 2, partial(product, i)))

    return te.compute((products.shape[1], *sides, products.shape[4]), element, "sums")


def _sign(is_positive: PrimExpr) -> PrimExpr:
    return tir.Select(is_positive, tir.const(1, "float32"), tir.const(-1, "float32"))
