"""The small graphs that `tvm.relax.testing` builds, for tests of back ends."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from ... import ops
from ...builder import BlockBuilder
from ...ir import IRError, IRModule, relax


def _module(shapes: Mapping[str, Any], dtypes: Sequence[Any], body: Callable[..., Any]) -> IRModule:
    """A "main" whose parameters are those of `shapes` that are not None."""
    params = {
        name: relax.Var(name, relax.TensorStructInfo(shape, str(dtype)))
        for (name, shape), dtype in zip(shapes.items(), dtypes, strict=True)
        if shape is not None
    }
    builder = BlockBuilder()
    with builder.function("main", list(params.values())):
        with builder.dataflow():
            result = builder.emit_output(body(*map(params.get, shapes)))
        builder.emit_func_output(result)
    return builder.get()


def get_relax_matmul_module(
    x_shape: Any,
    y_shape: Any,
    in_dtype: str,
    out_dtype: str | None = None,
    transposed_y: bool = False,
    bias_shape: Any = None,
    activation: Any = None,
    residual_bin_op: Any = None,
    residual_activation: Any = None,
) -> IRModule:
    """A matmul, and each of a bias, an activation and a residual of `x` that is given."""
    out_dtype = out_dtype or in_dtype

    def body(x: Any, y: Any, bias: Any) -> Any:
        axes = [*range(len(y_shape) - 2), -1, -2]
        result = ops.matmul(x, ops.permute_dims(y, axes) if transposed_y else y, out_dtype)
        result = result if bias is None else ops.add(result, bias)
        result = activation(result) if activation else result
        if not residual_bin_op:
            return result
        result = residual_bin_op(result, x)
        return residual_activation(result) if residual_activation else result

    shapes = {"x": x_shape, "y": y_shape, "bias": bias_shape}
    return _module(shapes, (in_dtype, in_dtype, out_dtype), body)


def get_relax_attention_module(
    q_shape: Any,
    k_shape: Any,
    v_shape: Any,
    *,
    dtype: str,
    bias_shape: Any = None,
    qk_scale: float | None = None,
    causal_mask: str | None = None,
    window_size: int | None = None,
) -> IRModule:
    """One call of `R.nn.attention`."""
    shapes = {"q": q_shape, "k": k_shape, "v": v_shape, "bias": bias_shape}
    options = qk_scale, causal_mask, window_size
    return _module(shapes, [dtype] * 4, lambda *tensors: ops.nn.attention(*tensors, *options))


def get_relax_stacked_attention_module(
    qkv: Any,
    b: int,
    s: int,
    n: int,
    h: int,
    h_v: int,
    op: str,
    bias: Any = None,
    qk_scale: float | None = None,
    single_shape: bool = False,
    layout: str = "BS3NH",
) -> IRModule:
    """Attention over the queries, keys and values that `op` takes from one array like `qkv`."""
    if op not in ("split", "strided_slice") or layout not in ("BS3NH", "SBN3H"):
        raise IRError('`op` is "split" or "strided_slice", and `layout` is "BS3NH" or "SBN3H"')
    axis, heads = (2, n) if layout == "BS3NH" else (3, 1)
    ends = [0, heads * h, heads * 2 * h, heads * (2 * h + h_v)]

    def body(stacked: Any, bias: Any) -> Any:
        if op == "split":
            whole = ops.split(stacked, ends[1:3], axis)
            parts = [relax.TupleGetItem(whole, at) for at in range(3)]
        else:
            parts = [ops.strided_slice(stacked, [axis], [a], [z], [1]) for a, z in pairwise(ends)]
        if layout == "SBN3H":
            parts = [ops.permute_dims(each, [1, 0, 2, 3]) for each in parts]
        else:
            parts = [ops.reshape(p, (b, s, n, w)) for p, w in zip(parts, (h, h, h_v), strict=True)]
        return ops.nn.attention(*parts, bias, qk_scale)

    shapes = {"qkv": qkv.shape, "bias": None if bias is None else bias.shape}
    return _module(shapes, [qkv.dtype] * 2, body)
