"""The graphs that TVM's PyTorch importers give, where they differ from Weft's and are as right.

Each converter here takes the simple case of an ATen operator, and leaves the rest to Weft's own.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import accumulate
from typing import Any

from .. import ops
from ..frontends.pytorch.converter_context import Converters, Site, dims_of, dtype_of, rank_of
from ..frontends.pytorch.graph import converter_of
from ..ir import IRModule, relax, tir
from ..passes.rewriter import BindingRewriter

DECOMPOSED, TRACED = Converters(), Converters()
"""The converters for `from_exported_program`, and those for `from_fx`."""

_WITH_ACCUMULATOR = ("matmul", "nn.conv")
_CHEAPER_POWERS = (2, 3, 0.5, -0.5)


def _converts(*names: str, tables: tuple[Converters, ...] = (DECOMPOSED, TRACED)) -> Any:
    """Register a converter that returns None for the cases that it leaves to Weft's own."""

    def record(convert: Callable[..., Any]) -> Callable[..., Any]:
        def converter(site: Site, *arguments: Any) -> Any:
            result = convert(site, *arguments)
            native: Any = converter_of(site.node.target, {})
            return native(site, *arguments) if result is None else result

        for table in tables:
            table.of(*names)(converter)
        return convert

    return record


def _are_numbers(*values: Any) -> bool:
    return all(isinstance(each, (int, float)) for each in values)


def _is_single(site: Site, *tensors: Any) -> bool:
    """Whether the result and `tensors` are all float32."""
    dtypes = {dtype_of(each) if isinstance(each, relax.Expr) else None for each in tensors}
    return dtypes | {site.dtype} == {"float32"}


def _is_static(x: relax.Expr) -> bool:
    return rank_of(x) > 0 and all(isinstance(size, tir.IntImm) for size in dims_of(x))


@_converts("clamp.default", "hardtanh.default")
def _clip(site: Site, x: Any, low: Any, high: Any) -> Any:
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    is_simple = _is_single(site, x) and _are_numbers(low, high) and low <= high
    return ops.clip(x, low, high) if is_simple else None


@TRACED.of("hardsigmoid.default")
def _hard_sigmoid(site: Site, x: Any) -> Any:
    return ops.clip(site.wide(x) + 3, 0, 6) / 6


@TRACED.of("hardswish.default")
def _hard_swish(site: Site, x: Any) -> Any:
    return site.wide(x) * _hard_sigmoid(site, x)


TRACED.of("selu.default")(lambda site, x: ops.nn.selu(x))


@_converts("pow.Tensor_Scalar")
def _power(site: Site, x: Any, exponent: Any) -> Any:
    is_simple = _is_single(site, x) and _are_numbers(exponent) and exponent not in _CHEAPER_POWERS
    return ops.power(x, site.tensor(exponent)) if is_simple else None


@_converts("select.int")
def _select(site: Site, x: Any, axis: int, index: Any) -> Any:
    return ops.take(x, relax.const(index, "int64"), axis) if _are_numbers(index) else None


@_converts("slice.Tensor", tables=(DECOMPOSED,))
def _slice(site: Site, x: Any, axis: int, start: Any, end: Any, step: Any) -> Any:
    start = 0 if start is None else start
    if not (_is_static(x) and _are_numbers(start, end, step)):
        return None
    is_whole = start == 0 and end >= 2**63 - 1 and step == 1
    return x if is_whole else ops.strided_slice(x, [axis], [start], [end], [step])


@_converts("squeeze.dim", "squeeze.dims")
def _squeeze(site: Site, x: Any, axes: Any) -> Any:
    listed = [axes] if isinstance(axes, int) else axes
    is_simple = _is_static(x) and rank_of(x) == len(site.dims) + len(listed)
    return ops.squeeze(x, listed) if is_simple and listed else None


@_converts("split_with_sizes.default", "split.Tensor")
def _split(site: Site, x: Any, _: Any, axis: int) -> Any:
    count = len(site.node.meta["val"])
    if not _is_static(x) or count < 2:
        return None
    sizes: list[Any] = [site.dims_at(position)[axis] for position in range(count - 1)]
    if not all(isinstance(size, tir.IntImm) for size in sizes):
        return None
    parts = site.builder.emit(ops.split(x, list(accumulate(map(int, sizes))), axis))
    return [parts[position] for position in range(count)]


@_converts("arange.start_step")
def _arange(site: Site, start: Any, end: Any, step: Any, *_: Any) -> Any:
    is_simple = site.dtype == "int32" and all(type(each) is int for each in (start, end, step))
    return ops.arange(start, end, step, site.dtype) if is_simple else None


@_converts("arange.start")
def _arange_from(site: Site, start: Any, end: Any, *_: Any) -> Any:
    return _arange(site, start, end, 1)


@_converts("full_like.default")
def _full_like(site: Site, x: Any, value: Any, *_: Any) -> Any:
    is_simple = _is_single(site, x) and _are_numbers(value) and abs(value) < 2**31
    return ops.full_like(x, relax.const(value)) if is_simple else None


for _name, _value in {"zeros_like": 0, "ones_like": 1}.items():
    _converts(f"{_name}.default", tables=(DECOMPOSED,))(
        lambda site, x, *_, value=_value: _full_like(site, x, value)
    )
    _converts(f"{_name}.default", tables=(TRACED,))(
        lambda site, x, *_, name=_name: getattr(ops, name)(x) if _is_single(site, x) else None
    )


@_converts("convolution.default")
def _convolution(site: Site, x: Any, weight: Any, bias: Any, *options: Any) -> Any:
    if not _is_single(site, x, weight, bias):
        return None
    native: Any = converter_of(site.node.target, {})
    result = site.builder.emit(native(site, x, weight, None, *options))
    return result + ops.reshape(bias, [1, *dims_of(bias)] + [1] * (rank_of(x) - 2))


@_converts("addmm.default")
def _addmm(site: Site, bias: Any, a: Any, b: Any, beta: Any, alpha: Any) -> Any:
    is_simple = _is_single(site, bias, a, b) and _are_numbers(beta, alpha) and beta == alpha == 1
    return bias + a @ b if is_simple else None


@_converts("linear.default", tables=(DECOMPOSED,))
def _linear(site: Site, x: Any, weight: Any, bias: Any) -> Any:
    if not (_is_single(site, x, weight) and rank_of(x) == rank_of(weight) == 2):
        return None
    product = x @ ops.permute_dims(weight, [1, 0])
    return product if bias is None else bias + product


@_converts("adaptive_avg_pool2d.default", tables=(DECOMPOSED,))
def _global_average(site: Site, x: Any, size: Any) -> Any:
    is_global = _are_numbers(*size) and list(size) == [1, 1]
    return ops.mean(x, [-1, -2], keepdims=True) if is_global and _is_single(site, x) else None


class _Respeller(BindingRewriter):
    def rewrite_binding(self, binding: relax.Binding) -> None:
        if isinstance(binding.value, relax.Constant) and type(binding.var) is relax.DataflowVar:
            self.forward(binding, binding.value)
        else:
            super().rewrite_binding(binding)

    def rewrite_value(self, value: relax.Expr, var: relax.Var) -> relax.Expr:
        match value:
            case relax.Call(op=relax.Operator() as op) if op.name.startswith(_WITH_ACCUMULATOR):
                if getattr(value.struct_info, "dtype", None) == "float32":
                    return value.replace(op=op.replace(out_dtype="float32"))
        return value


def respelled(mod: IRModule) -> IRModule:
    """`mod` with its weights where they are used, and the `out_dtype` of float32 products given."""
    return _Respeller(mod).rewrite_module()
