"""Converters of the random operators.

Each time that a node runs, it draws one key from the generator. The value of an element is a hash
of that key and the element's position.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

from .... import ops
from ....ir import relax
from ....ir.relax import Expr
from ....ops.precision import working_dtype
from ....ops.rules import product
from ...composite_ops import widened
from ..loading import dtype_of
from ..loops import branch
from ..node import Node, in_float32

_GOLDEN_RATIO = 0x9E3779B97F4A7C15
"""The step between the states of the SplitMix64 generator."""


def _mixed(bits: Expr) -> Expr:
    """The output function of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = ops.bitwise_xor(bits, ops.right_shift(bits, shift)) * factor
    return ops.bitwise_xor(bits, ops.right_shift(bits, 31))


def _uniform(node: Node, dims: Sequence[Any], seed: float | None, dtype: str = "float32") -> Expr:
    """Values in [0, 1), as float32 or float64, which are new at each run."""
    key = node.emitter.random_key(has_own_seed=seed is not None)
    if seed is not None:
        key = _mixed(key) + int.from_bytes(struct.pack("<d", seed), "little")
    bits = _mixed(ops.arange(product(dims), dtype="uint64") * _GOLDEN_RATIO + _mixed(key))
    precision = 53 if dtype == "float64" else 24
    fractions = ops.right_shift(bits, 64 - precision).astype(dtype) * 2.0**-precision
    return node.emit(node.reshape(fractions, dims))


def _random_uniform(
    node: Node, dims: Any, dtype: str, *, low: float, high: float, seed: float | None = None
) -> Expr:
    return _uniform(node, dims, seed, dtype) * (high - low) + low


def _random_normal(
    node: Node, dims: Any, dtype: str, *, mean: float, scale: float, seed: float | None = None
) -> Expr:
    # The Box-Muller transform.
    radius = ops.sqrt(ops.log(1 - _uniform(node, dims, seed, dtype)) * -2)
    return radius * ops.cos(_uniform(node, dims, seed, dtype) * (2 * math.pi)) * scale + mean


def _distribution(sample: Callable[..., Expr]) -> Callable[..., Expr]:
    """The converter of an operator that has a `shape`, or an input whose shape it takes."""

    def convert(
        node: Node, x: Any = None, *, shape: Any = (), dtype: int = 0, **others: Any
    ) -> Expr:
        name = dtype_of(dtype) if dtype else node.dtype(x)
        dims = shape if x is None else node.dims(x)
        return sample(node, dims, working_dtype(name), **others).astype(name)

    return convert


RandomUniform = RandomUniformLike = _distribution(_random_uniform)
RandomNormal = RandomNormalLike = _distribution(_random_normal)


def Bernoulli(node: Node, x: Expr, *, dtype: int = 0, seed: float | None = None) -> Expr:
    is_one = _uniform(node, node.dims(x), seed, working_dtype(node.dtype(x))) < widened(x)
    return is_one.astype(dtype_of(dtype) if dtype else node.dtype(x))


def Multinomial(
    node: Node, logits: Expr, *, dtype: int, sample_size: int, seed: float | None = None
) -> Expr:
    batch, _ = node.dims(logits)
    probabilities = ops.nn.softmax(logits.astype("float64"))
    uniform = _uniform(node, [batch * sample_size, 1], seed, "float64")
    rows = ops.expand_dims(ops.arange(batch * sample_size) // sample_size, 1)
    classes = ops.multinomial_from_uniform(probabilities, uniform, rows, dtype_of(dtype))
    return node.reshape(classes, [batch, sample_size])


@in_float32
def _dropped(node: Node, x: Expr, ratio: Any, seed: int | None) -> tuple[Expr, Expr]:
    ratio = ratio if isinstance(ratio, Expr) else relax.const(0.5 if ratio is None else ratio)
    mask = _uniform(node, node.dims(x), seed) >= node.scalar(ratio, "float32")
    return x * mask.astype(node.dtype(x)) / (1 - node.scalar(ratio, node.dtype(x))), mask


def Dropout(
    node: Node,
    x: Expr,
    ratio: Any = None,
    training: Expr | None = None,
    *,
    seed: int | None = None,
    is_test: int = 1,
) -> Any:
    result, mask = branch(
        node,
        training or relax.const(not is_test),
        lambda: _dropped(node, x, ratio, seed),
        lambda: (x, ops.ones_like(x, "bool")),
    )
    return result, mask if node.version >= 10 else mask.astype(node.dtype(x))
