"""Reductions, and the layers of networks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from ...builder import te
from ...ir import tir
from ...ops.rules import normalize_axes, product, replaced
from .elementwise import apply, divide, multiply, stage, subtract
from .table import is_wide_float, lowers


def _sum(x: te.Tensor, axes: Sequence[int], keepdims: bool = False) -> te.Tensor:
    steps = {axis: te.reduce_axis((0, x.shape[axis]), f"k{axis}") for axis in sorted(axes)}
    outer = [axis for axis in range(x.ndim) if keepdims or axis not in steps]

    def element(*i: tir.PrimExpr) -> tir.PrimExpr:
        indices: dict[int, Any] = dict(zip(outer, i, strict=True)) | steps
        return te.sum(x(*map(indices.get, range(x.ndim))), axis=list(steps.values()))

    shape = [1 if axis in steps else x.shape[axis] for axis in outer]
    return te.compute(shape, element, f"{x.name}_red")


def _mean(x: te.Tensor, axes: Sequence[int], keepdims: bool) -> te.Tensor:
    return divide(_sum(x, axes, keepdims), product(x.shape[axis] for axis in axes))


def _reduces(call: Any) -> bool:
    return is_wide_float(call) and call.op.axis != () and call.args[0].struct_info.ndim > 0


@lowers("variance", "std", when=_reduces)
def _variance(op: Any, x: te.Tensor) -> te.Tensor:
    axes = normalize_axes(op, op.axis, x.ndim)
    deviation = subtract(x, _mean(x, axes, keepdims=True))
    variance = _mean(multiply(deviation, deviation), axes, op.keepdims)
    return apply("sqrt", variance) if op.name == "std" else variance


def _is_batch(call: Any) -> bool:
    return is_wide_float(call) and call.struct_info.ndim == 0 < call.args[0].struct_info.ndim


@lowers("nn.cross_entropy_with_logits", when=_is_batch)
def _cross_entropy(op: Any, predictions: te.Tensor, labels: te.Tensor) -> te.Tensor:
    terms = multiply(predictions, labels)
    total = multiply(_sum(terms, range(terms.ndim)), -1.0)
    return divide(total, terms.shape[0]) if terms.ndim > 1 else total


def _along(reducer: Any, x: te.Tensor, axis: int, term: Callable[..., Any], name: str) -> Any:
    """A function of the indices of `x`, which gives the reduction of `term` over their row."""
    k = te.reduce_axis((0, x.shape[axis]), "k")
    rows = te.compute(
        replaced(x.shape, axis), lambda *i: reducer(term(*i[:axis], k, *i[axis:]), axis=k), name
    )
    return lambda *i: rows(*replaced(i, axis))


_finite_max = te.comm_reducer(tir.Max, te.min_value, "max")
"""It starts from the least finite number. A row of only -inf has a softmax of NaN either way."""


@lowers("nn.softmax", when=is_wide_float)
def _softmax(op: Any, x: te.Tensor) -> te.Tensor:
    axis = op.axis % x.ndim
    greatest = _along(_finite_max, x, axis, x, "T_softmax_maxelem")
    powers = te.compute(x.shape, lambda *i: te.exp(x(*i) - greatest(*i)), "T_softmax_exp")
    total = _along(te.sum, x, axis, powers, "T_softmax_expsum")
    name, attrs = "T_softmax_norm", {"axis": axis}
    return te.compute(x.shape, lambda *i: powers(*i) / total(*i), name, attrs=attrs)


@lowers("nn.log_softmax", when=is_wide_float)
def _log_softmax(op: Any, x: te.Tensor) -> te.Tensor:
    axis = op.axis % x.ndim
    greatest = _along(_finite_max, x, axis, x, "T_softmax_maxelem")
    total = _along(te.sum, x, axis, lambda *i: te.exp(x(*i) - greatest(*i)), "compute")
    return te.compute(
        x.shape, lambda *i: x(*i) - greatest(*i) - te.log(total(*i)), attrs={"axis": axis}
    )


def _cast(x: te.Tensor, dtype: str) -> te.Tensor:
    return stage("T_cast", lambda value: value.astype(dtype), x)


@lowers("nn.rms_norm", when=lambda call: call.struct_info.dtype in ("float16", "float32"))
def _rms_norm(op: Any, data: te.Tensor, weight: te.Tensor) -> te.Tensor:
    axes = normalize_axes(op, op.axes, data.ndim)
    x, scale = _cast(data, "float32"), _cast(weight, "float32")
    count = reduce(tir.multiply, [x.shape[axis].astype("float32") for axis in axes])
    squares = _sum(multiply(x, x), axes)
    factor = stage("rsqrt", lambda total: te.rsqrt(total / count + op.epsilon), squares)

    def element(*i: tir.PrimExpr) -> tir.PrimExpr:
        row = [index for axis, index in enumerate(i) if axis not in axes]
        return factor(*row) * x(*i) * scale(*[i[axis] for axis in axes])

    return _cast(te.compute(x.shape, element, "T_rms_norm"), data.dtype)


def _padded(x: te.Tensor, margins: dict[int, tuple[int, int]]) -> te.Tensor:
    """A copy of `x`, with zeros before and after the axes of `margins`."""

    def element(*i: tir.PrimExpr) -> tir.PrimExpr:
        indices, inside = list(i), []
        for axis, (before, after) in margins.items():
            indices[axis] -= before
            inside += [tir.LE(tir.const(before, "int64"), i[axis])] * bool(before)
            inside += [i[axis] < x.shape[axis] + before] * bool(after)
        value, zero = x(*indices), tir.const(0, x.dtype)
        return tir.if_then_else(te.all(*inside), value, zero) if inside else value

    shape = [size + sum(margins.get(axis, ())) for axis, size in enumerate(x.shape)]
    return te.compute(shape, element, "pad_temp")


def _keeps_plain_layout(call: Any, layout: str) -> bool:
    return is_wide_float(call) and layout.isupper() and call.op.out_layout in (None, layout)


def _is_plain_convolution(call: Any) -> bool:
    op = call.op
    is_plain = op.groups == 1 and f"{op.data_layout}{op.kernel_layout}".isalpha()
    return is_plain and _keeps_plain_layout(call, op.data_layout)


@lowers("nn.conv1d", "nn.conv2d", "nn.conv3d", when=_is_plain_convolution)
def _convolution(op: Any, data: te.Tensor, weight: te.Tensor) -> te.Tensor:
    layout, sizes = op.data_layout, dict(zip(op.kernel_layout, weight.shape, strict=True))
    rank = len(op.strides)
    margins = zip(op.padding[:rank], op.padding[rank:], strict=True)
    image = _padded(data, dict(zip(map(layout.index, op.letters), margins, strict=True)))
    names = dict(zip(op.letters, ["ry", "rx", "rz"], strict=False)) | {"C": "rc"}
    steps = {
        letter: te.reduce_axis((0, sizes[letter.replace("C", "I")]), names[letter])
        for letter in layout.replace("N", "")
    }

    def element(*i: tir.PrimExpr) -> tir.PrimExpr:
        at: dict[str, Any] = dict(zip(layout, i, strict=True))
        taps = steps | {"O": at["C"], "I": steps["C"]}
        at["C"] = steps["C"]
        for letter, stride, dilation in zip(op.letters, op.strides, op.dilation, strict=True):
            at[letter] = at[letter] * stride + steps[letter] * dilation
        term = image(*map(at.get, layout)) * weight(*map(taps.get, op.kernel_layout))
        return te.sum(term, axis=list(steps.values()))

    return te.compute(op.result(data, weight).dims, element, f"conv{rank}d_{layout.lower()}")


def _has_equal_windows(call: Any) -> bool:
    pairs = zip(call.args[0].struct_info.dims, call.struct_info.dims, strict=True)
    return _keeps_plain_layout(call, call.op.layout) and all(
        a is b or (isinstance(a, tir.IntImm) and isinstance(b, tir.IntImm) and _divides(b, a))
        for a, b in pairs
    )


def _divides(part: tir.IntImm, whole: tir.IntImm) -> bool:
    return 0 < part.value <= whole.value and whole.value % part.value == 0


@lowers(*(f"nn.adaptive_avg_pool{rank}d" for rank in (1, 2, 3)), when=_has_equal_windows)
def _adaptive_average(op: Any, x: te.Tensor) -> te.Tensor:
    shape = op.result(x).dims
    axes = [axis for axis, letter in enumerate(op.layout) if letter not in "NC"]
    sides = [1 if x.shape[axis] is shape[axis] else x.shape[axis] // shape[axis] for axis in axes]
    steps = [te.reduce_axis((0, side), f"rv{number}") for number, side in enumerate(sides)]

    def total(*i: tir.PrimExpr) -> tir.PrimExpr:
        indices = list(i)
        for axis, side, step in zip(axes, sides, steps, strict=True):
            indices[axis] = i[axis] * side + step
        return te.sum(x(*indices), axis=steps)

    sums, count = te.compute(shape, total, "adaptive_pool_sum"), product(sides).astype(x.dtype)
    attrs = {"schedule_rule": "meta_schedule.adaptive_pool_avg"}
    return te.compute(shape, lambda *i: sums(*i) / count, "adaptive_pool_avg", attrs=attrs)
