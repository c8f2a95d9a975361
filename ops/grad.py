"""`R.grad`: markers for the Gradient pass, and backward operators that need their own kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..builder import BlockBuilder, te
from ..ir import node, relax, tir
from ..ir.relax import Expr, Fusion, StructInfo, TensorStructInfo
from ..ir.relax.struct_info import as_dims
from ..ir.tir import PrimExpr, lowest
from .base import Mark, TypedOperator
from .legalization import with_named_sizes
from .manipulation.gather import Take
from .manipulation.reshape import ravel
from .nn.losses import NllLossBase
from .nn.pooling import Pooling, Pooling1D, Pooling2D, Pooling3D
from .nn.windows import Window, margins_of, padded_array, tap_axes, taps
from .precision import narrowed, widen, widen_array
from .registry import namespace_exports
from .rules import (
    common_dtype,
    replaced,
    require_float,
    require_rank,
    require_same_sizes,
)


class NoGrad(Mark):
    """`input` itself, through which no gradient flows."""

    name = "grad.no_grad"

    def gradient(self, upstream: Expr, input: Expr) -> tuple[None]:
        return (None,)


class StartCheckpoint(Mark):
    """`input` itself. The backward pass recomputes what follows, instead of keeping it."""

    name = "grad.start_checkpoint"


class EndCheckpoint(Mark):
    """`input` itself, which the backward pass keeps. It ends `R.grad.start_checkpoint`."""

    name = "grad.end_checkpoint"


def _check_upstream(op: TypedOperator, given: TensorStructInfo, result: StructInfo) -> None:
    assert isinstance(result, TensorStructInfo)
    require_float(op, given, "`output_grad`")
    common_dtype(op, given, result)
    if result.ndim != -1:
        require_rank(op, given, result.ndim, "`output_grad`")
    problem = "needs `output_grad` of shape {}, not {}"
    require_same_sizes(op, given.dims, result.dims, problem, result, given)


@node
class TakeBackward(TypedOperator):
    """The gradient of `x` in `R.take(x, indices, axis)`."""

    name = "grad.take_backward"

    axis: int | None = None
    mode: str = "fast"

    @property
    def forward(self) -> Take:
        mode: Any = self.mode or "fast"
        return Take(self.axis, mode)

    def infer(
        self, output_grad: TensorStructInfo, x: TensorStructInfo, indices: TensorStructInfo
    ) -> StructInfo:
        _check_upstream(self, output_grad, self.forward.infer(x, indices))
        return x

    def evaluate(self, output_grad: np.ndarray, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        places = np.arange(x.size, dtype=np.float64).reshape(x.shape)
        # The mode "nan" marks the results of out-of-range indices in the same way.
        sources = np.asarray(self.forward.evaluate(places, indices))
        found = ~np.isnan(sources)
        weights = output_grad[found].astype(np.float64)
        return np.bincount(sources[found].astype(np.int64), weights, x.size).reshape(x.shape)

    def legalize(self, builder: BlockBuilder, call: relax.Call) -> Expr:
        return self.forward.gradient(*[with_named_sizes(builder, arg) for arg in call.args])[0]


class NllLossBackward(NllLossBase):
    """The gradient of `predictions` in `R.nn.nll_loss`."""

    name = "grad.nll_loss_backward"

    def infer(
        self,
        output_grad: TensorStructInfo,
        predictions: TensorStructInfo,
        targets: TensorStructInfo,
        weights: TensorStructInfo | None = None,
    ) -> StructInfo:
        _check_upstream(self, output_grad, self.loss_info(predictions, targets, weights))
        return predictions

    def evaluate(
        self, output_grad: Any, predictions: Any, targets: Any, weights: Any = None
    ) -> Any:
        _, factors = self.weight_arrays(predictions, targets, weights)
        upstream = widen_array(output_grad)
        if self.reduction == "none":
            upstream = np.expand_dims(upstream, self.class_axis(predictions.ndim))
        if self.reduction == "mean":
            upstream = upstream / factors.sum()
        return np.where(factors != 0, -upstream * factors, 0)

    def lower(
        self,
        output_grad: te.Tensor,
        predictions: te.Tensor,
        targets: te.Tensor,
        weights: Any = None,
    ) -> te.Tensor:
        axis = self.class_axis(predictions.ndim)
        factors = self.target_weights(predictions, targets, weights)
        total = self.total_weight(factors)

        def element(*i: PrimExpr) -> PrimExpr:
            at = replaced(i, axis)
            upstream = widen(output_grad(*at) if self.reduction == "none" else output_grad())
            upstream = upstream / total() if self.reduction == "mean" else upstream
            chosen = tir.logical_and(targets(*at).astype("int64") == i[axis], factors(*at) != 0)
            return tir.select(chosen, -upstream * factors(*at), 0).astype(predictions.dtype)

        return te.compute(predictions.shape, element, "nll_loss_backward")


class _PoolBackward(Pooling):
    """Each element of the data collects its share from every window that covers it."""

    fusion = Fusion.OPAQUE

    def infer(self, output_grad: TensorStructInfo, data: TensorStructInfo) -> StructInfo:
        if self.symbolic_sizes:
            self.refuse("needs a window of constant size")
        _check_upstream(self, output_grad, self.pooled_info(data))
        return data

    def share_arrays(self, upstream: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
        """Return, for each position in the window, its share of the gradient at every output."""
        raise NotImplementedError

    def share(self, upstream: te.Tensor, data: te.Tensor) -> Any:
        """Return a function from an output index and a window position to its gradient."""
        raise NotImplementedError

    def evaluate(self, output_grad: np.ndarray, data: np.ndarray) -> np.ndarray:
        of_data, of_result = self.layout_views()
        upstream, x = widen_array(of_result.array(output_grad)), widen_array(of_data.array(data))
        margins, shares = margins_of(self.windows()), self.share_arrays(upstream, x)
        total = padded_array(np.zeros_like(x), margins, 0)
        for (_, under), share in zip(taps(self.windows(), upstream.shape[2:]), shares, strict=True):
            total[under] += share
        return of_data.arranged_array(padded_array(total, np.negative(margins).tolist(), 0))

    def lower(self, output_grad: te.Tensor, data: te.Tensor) -> te.Tensor:
        of_data, of_result = self.layout_views()
        upstream, windows = of_result.tensor(output_grad), self.windows()
        share = self.share(upstream, data)
        steps = [te.reduce_axis((0, -(-each.reach // each.stride)), "step") for each in windows]

        def element(n: PrimExpr, c: PrimExpr, *i: PrimExpr) -> PrimExpr:
            place, tap, covers = [], [], []
            for window, index, step, count in zip(
                windows, i, steps, upstream.shape[2:], strict=True
            ):
                position = index + window.before
                place.append(position // window.stride - step)
                offset = position - place[-1] * window.stride
                tap.append(offset // window.dilation)
                covers += [place[-1] >= 0, place[-1] < count, offset < window.reach]
                covers += [offset % window.dilation == 0] if window.dilation > 1 else []
            return te.sum(share((n, c, *place), tap), steps, tir.logical_and(*covers))

        shape = of_data.tensor(data).shape
        return narrowed(of_data.compute(shape, element, "pool_backward"), data.dtype)


class _MaxPoolBackward(_PoolBackward):
    """The first of a window's greatest elements gets all of its gradient."""

    def share_arrays(self, upstream: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
        image = padded_array(x, margins_of(self.windows()), -np.inf)
        candidates = [image[under] for _, under in taps(self.windows(), upstream.shape[2:])]
        winner = np.argmax(candidates, 0)
        return [np.where(winner == number, upstream, 0) for number in range(len(candidates))]

    def share(self, upstream: te.Tensor, data: te.Tensor) -> Any:
        image, windows = self.padded_image(data, lowest(data.dtype)), self.windows()
        tap = tap_axes(windows, self.letters)

        def under(n: PrimExpr, c: PrimExpr, *place: PrimExpr) -> PrimExpr:
            return widen(image(n, c, *map(Window.position, windows, place, tap)))

        def number(indices: Sequence[Any]) -> PrimExpr:
            return ravel(as_dims(indices), as_dims(self.pool_size))

        def first_greatest(*i: PrimExpr) -> PrimExpr:
            wins = tir.logical_or(under(*i) == greatest(*i), tir.intrinsic("isnan", under(*i)))
            return te.min(
                tir.select(wins, number([each.var for each in tap]), tir.max_value("int64")), tap
            )

        greatest = te.compute(upstream.shape, lambda *i: te.max(under(*i), tap), "pool_max")
        winner = te.compute(upstream.shape, first_greatest, "winner")
        return lambda i, at: tir.select(winner(*i) == number(at), widen(upstream(*i)), 0)


class _AvgPoolBackward(_PoolBackward):
    def share_arrays(self, upstream: np.ndarray, x: np.ndarray) -> list[np.ndarray]:
        return [upstream / np.maximum(self.count_array(x.shape), 1)] * math.prod(
            window.size for window in self.windows()
        )

    def share(self, upstream: te.Tensor, data: te.Tensor) -> Any:
        shape = self.layout_views()[0].tensor(data).shape
        return lambda i, _: widen(upstream(*i)) / tir.maximum(self.count(shape, i[2:]), 1)


class MaxPool1DBackward(_MaxPoolBackward, Pooling1D):
    """The gradient of `data` in `R.nn.max_pool1d`."""

    name = "grad.max_pool1d_backward"


class MaxPool2DBackward(_MaxPoolBackward, Pooling2D):
    """The gradient of `data` in `R.nn.max_pool2d`."""

    name = "grad.max_pool2d_backward"


class MaxPool3DBackward(_MaxPoolBackward, Pooling3D):
    """The gradient of `data` in `R.nn.max_pool3d`."""

    name = "grad.max_pool3d_backward"


class AvgPool1DBackward(_AvgPoolBackward, Pooling1D):
    """The gradient of `data` in `R.nn.avg_pool1d`."""

    name = "grad.avg_pool1d_backward"


class AvgPool2DBackward(_AvgPoolBackward, Pooling2D):
    """The gradient of `data` in `R.nn.avg_pool2d`."""

    name = "grad.avg_pool2d_backward"


class AvgPool3DBackward(_AvgPoolBackward, Pooling3D):
    """The gradient of `data` in `R.nn.avg_pool3d`."""

    name = "grad.avg_pool3d_backward"


__getattr__, __dir__ = namespace_exports("grad")
