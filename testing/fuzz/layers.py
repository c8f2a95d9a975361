"""Random layers that are larger than a tile, a chunk or a block, with infinities and NaN.

Their tensors hold small integers, so a sum of any length is exact in any order. A single lost or
repeated term then changes the result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import numpy as np

from ... import ops
from ...builder import BlockBuilder
from ...ir import IRModule, relax, tir

_LENGTHS = (1, 2, 7, 16, 31, 49, 64, 65, 97, 130)
_LONG = (193, 385, 401, 1030, 4100)
"""Sizes just above a chunk of queries or rows, and above the length at which sums are blocked."""
_MAX_ELEMENTS = 40_000
_ROUNDING = 2e-3
"""The error allowed in a layer that divides or exponentiates."""

Size = int | tir.Var


class Layer:
    """A function of one layer, while it is being made."""

    def __init__(self, random: Random) -> None:
        self.random = random
        self.dtype = random.choice(("float32", "float32", "float32", "float64"))
        self.params: list[relax.Var] = []
        self._arrays = np.random.default_rng(random.getrandbits(32))
        self._values: dict[tir.Var, tuple[int, int]] = {}
        self._specials = random.choice(((), (math.inf,), (-math.inf, math.inf, math.nan)))

    def size(self, among: Sequence[int]) -> Size:
        """One of `among`, or a symbolic size that is that in one call, and less in the other."""
        value = self.random.choice(among)
        if self.random.random() < 0.6:
            return value
        var = tir.Var(f"n{len(self._values)}", "int64")
        self._values[var] = value, self.random.randint(min(among), value)
        return var

    def sizes(self, count: int) -> list[Size]:
        """Sizes in any order, of which one may be long, for tensors of any two of them."""
        first = self.random.choice((*_LENGTHS, *_LONG * 2))
        room = _MAX_ELEMENTS // first
        others = [each for each in _LENGTHS if each <= room ** (1 if count < 4 else 0.5)]
        sizes = [
            self.size((1, first, first, first)),
            *(self.size(others) for _ in range(count - 1)),
        ]
        self.random.shuffle(sizes)
        return sizes

    def parameter(self, shape: Sequence[Size]) -> relax.Var:
        self.params.append(relax.Var("x", relax.TensorStructInfo(shape, self.dtype)))
        return self.params[-1]

    def weight(self, shape: Sequence[Size]) -> relax.Expr:
        """Mostly a constant, if it can be one."""
        if any(isinstance(size, tir.Var) for size in shape) or self.random.random() < 0.3:
            return self.parameter(shape)
        return relax.Constant(self._array(shape, ()))

    def number(self, value: float) -> relax.Expr:
        return relax.const(value, self.dtype)

    def arguments(self, call: int) -> tuple[np.ndarray, ...]:
        """Generate the arguments of one call.

        Weights are finite, since padding may multiply them.
        """

        def value(size: Any) -> int:
            return self._values[size][call] if isinstance(size, tir.Var) else size.value

        shapes = [[*map(value, getattr(each.struct_info, "dims", ()))] for each in self.params]
        return tuple(self._array(s, () if at else self._specials) for at, s in enumerate(shapes))

    def _array(self, shape: Any, specials: Sequence[float]) -> np.ndarray:
        array = self._arrays.integers(-2, 3, shape).astype(self.dtype)
        for value in specials:
            array.flat[self._arrays.integers(array.size)] = value
        return array


def _with_epilogue(layer: Layer, x: relax.Expr, last: Size) -> relax.Expr:
    if layer.random.random() < 0.5:
        x = ops.add(x, layer.weight([last]))
    return ops.nn.relu(x) if layer.random.random() < 0.5 else x


def _product(layer: Layer) -> tuple[relax.Expr, float]:
    rows, inner, columns = layer.sizes(3)
    x = layer.parameter([*layer.random.choice(((), (), (2,))), rows, inner])
    is_transposed = layer.random.random() < 0.4
    weight = layer.weight([columns, inner] if is_transposed else [inner, columns])
    product = ops.linear(x, weight) if is_transposed else ops.matmul(x, weight)
    return _with_epilogue(layer, product, columns), 0


def _convolution(layer: Layer) -> tuple[relax.Expr, float]:
    random = layer.random
    channels, features = (random.choice((3, 8, 17, 48, 50)) for _ in range(2))
    side, groups = random.choice((1, 3, 3)), random.choice((1, 1, channels))
    features = features if groups == 1 else channels
    image = layer.parameter([1, channels, *(layer.size((3, 7, 8, 15)) for _ in range(2))])
    weight = layer.weight([features, channels // groups, side, side])
    strides = random.choice((1, 1, 2))
    result = ops.nn.conv2d(image, weight, strides, padding=side // 2, groups=groups)
    if random.random() < 0.5:
        return ops.nn.relu(result), 0
    gamma, beta, mean, spread = (layer.weight([features]) for _ in range(4))
    variance = relax.Constant(np.full(features, 3, layer.dtype))
    variance = variance if random.random() < 0.7 else ops.abs(spread) + layer.number(1)
    return ops.nn.batch_norm(result, gamma, beta, mean, variance, 1, training=False)[0], _ROUNDING


def _pooling(layer: Layer) -> tuple[relax.Expr, float]:
    random, side = layer.random, layer.random.choice((2, 3, 9))
    sides = [layer.size((9, 10, 17, 30)) for _ in range(2)]
    image = layer.parameter([1, random.choice((1, 8, 35)), *sides])
    pool = random.choice((ops.nn.max_pool2d, ops.nn.avg_pool2d))
    return pool(image, side, random.randint(1, 2), padding=random.choice((0, 1))), _ROUNDING


def _reduction(layer: Layer) -> tuple[relax.Expr, float]:
    random = layer.random
    x = layer.parameter([*random.choice(((), (3,))), *layer.sizes(2)])
    axis = random.choice((-1, -2))
    exact = [
        ops.sum(x, random.choice((axis, None, [0, -1]))),
        ops.sum(x * x, axis) + ops.max(x, axis),
        ops.cumsum(x, axis, exclusive=random.random() < 0.3),
        ops.argmax(x, axis),
        ops.permute_dims(x),
    ]
    rounding = [ops.mean, ops.variance, ops.nn.softmax, ops.nn.log_softmax]
    if random.random() < 0.5:
        return random.choice(exact), 0
    return random.choice(rounding)(x, axis), _ROUNDING


def _attention(layer: Layer) -> tuple[relax.Expr, float]:
    random, heads = layer.random, layer.random.choice(((2,), (1, 2)))
    queries, keys = layer.size((1, 7, 50, 193)), layer.size((1, 7, 65, 130))
    features = random.choice((4, 16, 24))
    shapes = {
        "query": [*heads, queries, features],
        "key": [*heads, features, keys],
        "value": [*heads, keys, features],
        "mask": random.choice(([queries, keys], [queries, 1], [keys])),
    }
    # The first parameter is the one that gets infinities and NaN.
    given = {name: layer.parameter(shapes[name]) for name in random.sample([*shapes], len(shapes))}
    scores = ops.matmul(given["query"] * layer.number(0.5), given["key"]) / layer.number(4)
    weights = ops.nn.softmax(scores + given["mask"])
    if random.random() < 0.5:
        weights = ops.where(ops.isnan(weights), layer.number(0), weights)
    return ops.matmul(weights, given["value"]), _ROUNDING


_LAYERS: dict[Callable[[Layer], tuple[relax.Expr, float]], int] = {
    _product: 3,
    _convolution: 2,
    _pooling: 1,
    _reduction: 3,
    _attention: 2,
}


def random_layer(random: Random) -> tuple[IRModule, list[tuple[Any, ...]], tuple[float]]:
    """Generate a module of one layer, the arguments of two calls, and the tolerance."""
    layer, builder = Layer(random), BlockBuilder()
    result, tolerance = random.choices([*_LAYERS], [*_LAYERS.values()])[0](layer)
    with builder.function("main", layer.params):
        with builder.dataflow():
            output = builder.emit_output(result)
        builder.emit_func_output(relax.Tuple([output]))
    return builder.get(), [layer.arguments(call) for call in range(2)], (tolerance,)
