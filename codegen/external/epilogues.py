"""The patterns that vendor libraries share: a main operator, a bias, a residual, an activation."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import product
from typing import Any

from ...ir import relax, tir
from ...passes.graph.fusion.fuse_by_pattern import FusionPattern, PatternCheckContext
from ...passes.patterns import DFPattern, is_op, wildcard
from ...passes.rewriter import same_dims, tensor_dims
from ...runtime.external.epilogue import channel_axis, is_bias

Supports = Callable[[Any], bool]
"""Whether a library takes one call of the heavy operator, given its shapes and attributes."""


def epilogue_patterns(
    backend: str,
    op: str,
    supports: Supports,
    activations: Sequence[str],
    *,
    residual: bool = False,
) -> list[FusionPattern]:
    """Patterns with names like "BACKEND.conv2d_bias_relu", the longest first."""
    patterns = []
    addends = [("bias", "residual"), ("bias",), ("residual",)] if residual else [("bias",)]
    for added, activation in product([*addends, ()], [*activations, None]):
        root = pattern = is_op(op)(wildcard(), wildcard())
        parts: dict[str, DFPattern] = {name: wildcard() for name in added}
        for addend in parts.values():
            pattern = pattern + addend
        words = [op, *added]
        if activation is not None:
            pattern = is_op(activation)(pattern)
            words.append(activation)
        name = "_".join(word.removeprefix("nn.") for word in words)
        check = partial(_check, supports)
        patterns.append(FusionPattern(f"{backend}.{name}", pattern, {"root": root, **parts}, check))
    return patterns


def _check(supports: Supports, context: PatternCheckContext) -> bool:
    parts = context.annotated_expr
    root = parts["root"]
    addends = [parts[name] for name in ("bias", "residual") if name in parts]
    if context.has_leaking_intermediates() or any(a in context.matched_bindings for a in addends):
        return False
    if not (is_uniform(root, *root.args, *addends) and supports(root)):
        return False
    if "residual" in parts and not same_dims(tensor_dims(parts["residual"]), tensor_dims(root)):
        return False
    axis = channel_axis(root.op.name, root.op.attributes())
    return "bias" not in parts or is_bias(sizes_of(parts["bias"]), sizes_of(root), axis)


def sizes_of(tensor: relax.Expr) -> list[Any]:
    """A tensor's sizes, the constant ones as integers."""
    return [s.value if isinstance(s, tir.IntImm) else s for s in tensor_dims(tensor) or ()]


def is_uniform(*tensors: Any) -> bool:
    """Whether all are tensors of one dtype, whose shapes are known and not known to be empty."""
    if any(tensor_dims(each) is None or 0 in sizes_of(each) for each in tensors):
        return False
    return len({each.struct_info.dtype for each in tensors}) == 1


def has_layouts(call: Any, data_layouts: Collection[str]) -> bool:
    """Whether a convolution keeps one of these layouts, with its kernel in the matching order."""
    attrs = call.attrs
    matching = attrs.data_layout.translate(str.maketrans("NC", "OI"))
    return (
        attrs.data_layout in data_layouts
        and attrs.out_layout in (None, "", attrs.data_layout)
        and attrs.kernel_layout == matching
    )


def has_even_padding(call: Any) -> bool:
    """Whether a window is padded as much after each axis as before it."""
    return tuple(call.attrs.padding[:2]) == tuple(call.attrs.padding[2:])


def is_plain_window(call: Any) -> bool:
    """Whether windows have no gaps, and none can lie wholly in the padding or past it."""
    attrs = call.attrs
    pairs = zip(attrs.padding, attrs.pool_size * 2, strict=True)
    is_dense = all(step == 1 for step in attrs.dilation)
    fits = all(isinstance(size, int) and pad < size for pad, size in pairs)
    return is_dense and not attrs.ceil_mode and fits
