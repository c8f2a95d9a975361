"""Batch, layer, group, instance and RMS normalisation.

The variance is computed from the centred elements, so a large mean costs no precision.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import ops
from ...builder import te
from ...ir import IRError, node, relax
from ...ir.relax import Expr, Fusion, StructInfo, TensorStructInfo, TupleStructInfo
from ...ir.tir import PrimExpr, intrinsic
from ..base import TypedOperator
from ..elementwise.bases import known_dims, shape_of, tensor_info_of
from ..precision import sum_array, widen, widen_array
from ..reduction.reduce import outside, reduce_over
from ..rules import (
    common_dtype,
    normalize_axes,
    product,
    replaced,
    require_equal,
    require_float,
    require_rank,
)

Element = Callable[..., PrimExpr]


def _average(shape: Sequence[PrimExpr], axes: Sequence[int], element: Element, name: str) -> Any:
    total = reduce_over(te.sum, shape, axes, element, f"{name}_sum")
    count = product(shape[axis] for axis in axes).astype(total.dtype)
    return te.compute(total.shape, lambda *i: total(*i) / count, name)


def _moments(x: te.Tensor, axes: Sequence[int]) -> tuple[te.Tensor, te.Tensor]:
    mean = _average(x.shape, axes, lambda *i: widen(x(*i)), "mean")

    def squared_distance(*i: PrimExpr) -> PrimExpr:
        distance = widen(x(*i)) - mean(*outside(i, axes))
        return distance * distance

    return mean, _average(x.shape, axes, squared_distance, "variance")


def _inverse_root(x: te.Tensor, epsilon: float) -> te.Tensor:
    return te.compute(x.shape, lambda *i: intrinsic("rsqrt", widen(x(*i)) + epsilon), "inverse_std")


def _standardized(x: te.Tensor, axes: Sequence[int], moments: Any, epsilon: float) -> Element:
    mean, factor = moments[0], _inverse_root(moments[1], epsilon)
    return lambda *i: (widen(x(*i)) - widen(mean(*outside(i, axes)))) * factor(*outside(i, axes))


def _mean_array(x: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    return sum_array(x, tuple(axes), keepdims=True) / x.dtype.type(
        math.prod(x.shape[a] for a in axes)
    )


def _moment_arrays(x: np.ndarray, axes: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    mean = _mean_array(x, axes)
    return mean, _mean_array(np.square(x - mean), axes)


def _standardized_array(x: np.ndarray, axes: Sequence[int], epsilon: float) -> np.ndarray:
    mean, variance = _moment_arrays(x, axes)
    return (x - mean) / np.sqrt(variance + epsilon)


def _standardize_backward(
    upstream: Expr, x: Expr, axes: Sequence[int], epsilon: float, centred: bool = True
) -> tuple[Expr, Expr]:
    """Backpropagate through standardisation. Return the gradient and the standardised `x`."""
    distance = x - ops.mean(x, axes, keepdims=True) if centred else x
    factor = ops.rsqrt(ops.mean(distance * distance, axes, keepdims=True) + epsilon)
    standard = distance * factor
    kept = upstream - ops.mean(upstream, axes, keepdims=True) if centred else upstream
    return (kept - standard * ops.mean(upstream * standard, axes, keepdims=True)) * factor, standard


class _Placement(NamedTuple):
    """Where the axes of a parameter, such as `gamma`, lie among the `ndim` of the data."""

    axes: Sequence[int]
    ndim: int

    @property
    def others(self) -> list[int]:
        return [axis for axis in range(self.ndim) if axis not in self.axes]

    def check(self, op: TypedOperator, data: TensorStructInfo, **given: TensorStructInfo) -> None:
        for name, parameter in given.items():
            require_rank(op, parameter, len(self.axes), f"`{name}`")
            for axis, size in zip(self.axes, parameter.dims or (), strict=False):
                if data.dims is not None:
                    problem = f"needs `{name}` to match axes {list(self.axes)} of {{}}, not {{}}"
                    require_equal(op, size, data.dims[axis], problem, data, parameter)

    def element(self, parameter: te.Tensor, indices: Sequence[PrimExpr]) -> PrimExpr:
        return widen(parameter(*[indices[axis] for axis in self.axes]))

    def array(self, parameter: np.ndarray) -> np.ndarray:
        return np.expand_dims(widen_array(parameter).transpose(np.argsort(self.axes)), self.others)

    def spread(self, parameter: Expr) -> Expr:
        """Reshape `parameter` to broadcast against the data."""
        if list(self.axes) != sorted(self.axes):
            parameter = ops.permute_dims(parameter, np.argsort(self.axes))
        return ops.expand_dims(parameter, self.others) if self.others else parameter

    def gather(self, gradient: Expr) -> Expr:
        """Reduce the gradient of a broadcast parameter to the parameter's own shape."""
        total = ops.sum(gradient, self.others) if self.others else gradient
        ranks = np.argsort(np.argsort(self.axes))
        return total if list(self.axes) == sorted(self.axes) else ops.permute_dims(total, ranks)


class _AffineNorm(TypedOperator):
    """Standardise, multiply by `gamma` if `scale`, and add `beta` if `center`."""

    fusion = Fusion.OUT_ELEMENTWISE_FUSABLE
    epsilon: float
    center: bool
    scale: bool

    def placement(self, ndim: int) -> _Placement:
        raise NotImplementedError

    def averaged_axes(self, ndim: int) -> list[int]:
        raise NotImplementedError

    def check(self, data: TensorStructInfo, **parameters: TensorStructInfo) -> None:
        require_float(self, data)
        common_dtype(self, data, *parameters.values())
        if data.ndim != -1:
            self.averaged_axes(data.ndim)
            self.placement(data.ndim).check(self, data, **parameters)

    def affine_array(self, x: np.ndarray, gamma: np.ndarray, beta: np.ndarray) -> np.ndarray:
        placement = self.placement(x.ndim)
        x = x * placement.array(gamma) if self.scale else x
        return x + placement.array(beta) if self.center else x

    def affine(self, data: te.Tensor, standard: Element, gamma: te.Tensor, beta: te.Tensor) -> Any:
        placement = self.placement(data.ndim)

        def element(*i: PrimExpr) -> PrimExpr:
            x = standard(*i) * placement.element(gamma, i) if self.scale else standard(*i)
            return (x + placement.element(beta, i) if self.center else x).astype(data.dtype)

        return te.compute(data.shape, element, self.name.removeprefix("nn."))

    def through_standardizing(self, upstream: Expr, data: Expr) -> tuple[Expr, Expr]:
        axes = self.averaged_axes(tensor_info_of(data).ndim)
        return _standardize_backward(upstream, data, axes, self.epsilon)

    def affine_gradients(
        self, upstream: Expr, data: Expr, gamma: Expr, through: Callable[..., tuple[Expr, Expr]]
    ) -> tuple[Expr, Expr | None, Expr | None]:
        placement = self.placement(tensor_info_of(data).ndim)
        scaled = upstream * placement.spread(gamma) if self.scale else upstream
        by_data, standard = through(scaled, data)
        by_gamma = placement.gather(upstream * standard) if self.scale else None
        return by_data, by_gamma, placement.gather(upstream) if self.center else None


class _SampleNorm(_AffineNorm):
    """A norm whose statistics always come from the data itself."""

    def infer(
        self, data: TensorStructInfo, gamma: TensorStructInfo, beta: TensorStructInfo
    ) -> StructInfo:
        self.check(data, gamma=gamma, beta=beta)
        return data

    def standardized_array(self, x: np.ndarray) -> np.ndarray:
        return _standardized_array(x, self.averaged_axes(x.ndim), self.epsilon)

    def standardized(self, x: te.Tensor) -> Element:
        axes = self.averaged_axes(x.ndim)
        return _standardized(x, axes, _moments(x, axes), self.epsilon)

    def evaluate(self, data: np.ndarray, gamma: np.ndarray, beta: np.ndarray) -> np.ndarray:
        return self.affine_array(self.standardized_array(widen_array(data)), gamma, beta)

    def lower(self, data: te.Tensor, gamma: te.Tensor, beta: te.Tensor) -> te.Tensor:
        return self.affine(data, self.standardized(data), gamma, beta)

    def gradient(self, upstream: Expr, data: Expr, gamma: Expr, beta: Expr) -> tuple[Any, ...]:
        return self.affine_gradients(upstream, data, gamma, self.through_standardizing)


@node
class LayerNorm(_SampleNorm):
    """Standardise over `axes`, then apply `gamma` and `beta`, which have the sizes of those."""

    name = "nn.layer_norm"

    axes: tuple[int, ...]
    epsilon: float = 1e-5
    center: bool = True
    scale: bool = True

    def averaged_axes(self, ndim: int) -> list[int]:
        return normalize_axes(self, self.axes, ndim)

    def placement(self, ndim: int) -> _Placement:
        return _Placement(self.averaged_axes(ndim), ndim)


class _ChannelNorm(_SampleNorm):
    channel_axis: int
    axes: tuple[int, ...]

    def placement(self, ndim: int) -> _Placement:
        return _Placement(normalize_axes(self, [self.channel_axis], ndim), ndim)

    def averaged_axes(self, ndim: int) -> list[int]:
        return normalize_axes(self, [self.channel_axis, *self.axes], ndim)[1:]


@node
class InstanceNorm(_ChannelNorm):
    """Standardise over `axes`, then apply the `gamma` and `beta` of each channel."""

    name = "nn.instance_norm"

    channel_axis: int
    axes: tuple[int, ...]
    epsilon: float = 1e-5
    center: bool = True
    scale: bool = True


@node
class GroupNorm(_ChannelNorm):
    """Like `R.nn.instance_norm`, with statistics shared in `num_groups` runs of channels."""

    name = "nn.group_norm"

    num_groups: int
    channel_axis: int
    axes: tuple[int, ...]
    epsilon: float = 1e-5
    center: bool = True
    scale: bool = True

    def normalize(self) -> None:
        if self.num_groups < 1:
            raise IRError(f"`num_groups` of R.{self.name} is positive, not {self.num_groups}")

    def check(self, data: TensorStructInfo, **parameters: TensorStructInfo) -> None:
        _ChannelNorm.check(self, data, **parameters)
        if data.dims is not None:
            channels = data.dims[self.channel_axis]
            problem = f"cannot divide {{}} channels into {self.num_groups} groups"
            require_equal(self, channels % self.num_groups, 0, problem, channels)

    def _grouped(self, shape: Sequence[Any]) -> tuple[list[Any], list[int], int]:
        """The shape with its channels split in two, the axes to average, and the groups' axis."""
        groups = self.channel_axis % len(shape)
        axes = [axis + (axis > groups) for axis in self.averaged_axes(len(shape))]
        split = replaced(shape, groups, self.num_groups, shape[groups] // self.num_groups)
        return split, [groups + 1, *axes], groups

    def standardized_array(self, x: np.ndarray) -> np.ndarray:
        shape, axes, _ = self._grouped(x.shape)
        return _standardized_array(x.reshape(shape), axes, self.epsilon).reshape(x.shape)

    def standardized(self, x: te.Tensor) -> Element:
        shape, axes, at = self._grouped(x.shape)
        size = shape[at + 1]
        grouped = te.inlined(shape, lambda *i: x(*i[:at], i[at] * size + i[at + 1], *i[at + 2 :]))
        mean, variance = _moments(grouped, axes)
        factor = _inverse_root(variance, self.epsilon)

        def element(*i: PrimExpr) -> PrimExpr:
            group = outside(replaced(i, at, i[at] // size, 0), axes)
            return (widen(x(*i)) - mean(*group)) * factor(*group)

        return element

    def through_standardizing(self, upstream: Expr, data: Expr) -> tuple[Expr, Expr]:
        shape, axes, _ = self._grouped(known_dims(self, data))
        by_data, standard = _standardize_backward(
            ops.reshape(upstream, shape), ops.reshape(data, shape), axes, self.epsilon
        )
        return ops.reshape(by_data, shape_of(data)), ops.reshape(standard, shape_of(data))


@node
class BatchNorm(_AffineNorm):
    """Normalise each channel along `axis`; give the result and the two moving statistics.

    In `training` it uses the batch's own statistics, and moves the others towards them
    by `momentum`. Otherwise it uses the moving ones, and returns them unchanged.
    """

    name = "nn.batch_norm"
    fusion = Fusion.OPAQUE

    axis: int
    epsilon: float = 1e-5
    center: bool = True
    scale: bool = True
    momentum: float = 0.1
    training: bool = True

    def placement(self, ndim: int) -> _Placement:
        return _Placement(normalize_axes(self, [self.axis], ndim), ndim)

    def averaged_axes(self, ndim: int) -> list[int]:
        return self.placement(ndim).others

    def infer(
        self,
        data: TensorStructInfo,
        gamma: TensorStructInfo,
        beta: TensorStructInfo,
        moving_mean: TensorStructInfo,
        moving_var: TensorStructInfo,
    ) -> StructInfo:
        self.check(data, gamma=gamma, beta=beta, moving_mean=moving_mean, moving_var=moving_var)
        return TupleStructInfo([data, moving_mean, moving_var])

    def _moved(self, old: Any, new: Any) -> Any:
        return old * (1 - self.momentum) + new * self.momentum

    def evaluate(
        self, data: np.ndarray, gamma: np.ndarray, beta: np.ndarray, *moving: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        x, placement = widen_array(data), self.placement(data.ndim)
        mean, variance = map(placement.array, moving)
        if self.training:
            batch = _moment_arrays(x, placement.others)
            moving = tuple(each.ravel() for each in map(self._moved, (mean, variance), batch))
            mean, variance = batch
        standard = (x - mean) / np.sqrt(variance + self.epsilon)
        return self.affine_array(standard, gamma, beta), *moving

    def lower(
        self, data: te.Tensor, gamma: te.Tensor, beta: te.Tensor, *moving: te.Tensor
    ) -> tuple[te.Tensor, ...]:
        def moved(old: te.Tensor, new: te.Tensor) -> te.Tensor:
            return te.compute(
                old.shape, lambda c: self._moved(widen(old(c)), new(c)).astype(old.dtype), "moving"
            )

        axes = self.averaged_axes(data.ndim)
        moments = _moments(data, axes) if self.training else moving
        result = self.affine(data, _standardized(data, axes, moments, self.epsilon), gamma, beta)
        return result, *(map(moved, moving, moments) if self.training else moving)

    def gradient(
        self, upstream: relax.Tuple, data: Expr, gamma: Expr, beta: Expr, mean: Expr, variance: Expr
    ) -> tuple[Any, ...]:
        by_result, by_mean, by_variance = upstream
        placement = self.placement(tensor_info_of(data).ndim)
        if self.training:
            by_data, *others = self.affine_gradients(
                by_result, data, gamma, self.through_standardizing
            )
            for statistic, moved in ((ops.mean, by_mean), (ops.variance, by_variance)):
                call = statistic(data, placement.others)
                by_data += call.op.gradient(moved * self.momentum, data)[0]
            kept = 1 - self.momentum
            return by_data, *others, by_mean * kept, by_variance * kept
        factor = placement.spread(ops.rsqrt(variance + self.epsilon))
        standard = (data - placement.spread(mean)) * factor
        by_data, *others = self.affine_gradients(
            by_result, data, gamma, lambda scaled, _: (scaled * factor, standard)
        )
        by_variance -= placement.gather(by_data * standard * factor) * 0.5
        return by_data, *others, by_mean - placement.gather(by_data), by_variance


@node
class RmsNorm(TypedOperator):
    """Divide by the root of the mean square over `axes`, then multiply by `weight`."""

    name = "nn.rms_norm"
    fusion = Fusion.OUT_ELEMENTWISE_FUSABLE

    axes: tuple[int, ...] = (-1,)
    epsilon: float = 1e-5

    def placement(self, ndim: int) -> _Placement:
        return _Placement(normalize_axes(self, self.axes, ndim), ndim)

    def infer(self, data: TensorStructInfo, weight: TensorStructInfo) -> StructInfo:
        require_float(self, data)
        common_dtype(self, data, weight)
        if data.ndim != -1:
            self.placement(data.ndim).check(self, data, weight=weight)
        return data

    def evaluate(self, data: np.ndarray, weight: np.ndarray) -> np.ndarray:
        x, placement = widen_array(data), self.placement(data.ndim)
        return (
            x / np.sqrt(_mean_array(x * x, placement.axes) + self.epsilon) * placement.array(weight)
        )

    def lower(self, data: te.Tensor, weight: te.Tensor) -> te.Tensor:
        placement = self.placement(data.ndim)
        axes = placement.axes
        squares = _average(data.shape, axes, lambda *i: widen(data(*i)) * widen(data(*i)), "square")
        factor = _inverse_root(squares, self.epsilon)

        def element(*i: PrimExpr) -> PrimExpr:
            scaled = widen(data(*i)) * factor(*outside(i, axes))
            return (scaled * placement.element(weight, i)).astype(data.dtype)

        return te.compute(data.shape, element, "rms_norm")

    def gradient(self, upstream: Expr, data: Expr, weight: Expr) -> tuple[Expr, Expr]:
        placement = self.placement(tensor_info_of(data).ndim)
        by_data, standard = _standardize_backward(
            upstream * placement.spread(weight), data, placement.axes, self.epsilon, centred=False
        )
        return by_data, placement.gather(upstream * standard)
