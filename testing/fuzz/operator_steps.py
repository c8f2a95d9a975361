"""The steps of a random graph that call one operator, or a few."""

from __future__ import annotations

import math
from collections.abc import Callable

from ...ir import relax, structural_equal, tir
from .data import FLOATS, INTEGERS, TAME_BOUND, any_dtype
from .pool import Accuracy, Pool, Tensor, element_count, greatest

_EXACT = Accuracy()
_FUNCTION_ERROR = 1e-5
"""The error allowed in an approximation such as `tanh`, relative to the function's bound."""


def _is_number(tensor: Tensor) -> bool:
    return tensor.is_exact and tensor.dtype != "bool"


def _is_integer(tensor: Tensor) -> bool:
    return tensor.dtype in INTEGERS


def _has_axes(tensor: Tensor) -> bool:
    return len(tensor.dims) > 0


def _constant_axes(tensor: Tensor) -> list[int]:
    """The axes that are known not to be empty."""
    return [i for i, size in enumerate(tensor.dims) if isinstance(size, tir.IntImm) and size.value]


def exact_unary(pool: Pool) -> None:
    x = pool.pick(lambda each: each.is_exact)
    if x.dtype == "bool":
        names = ["logical_not"]
    elif x.is_float:
        names = ["abs", "negative", "floor", "ceil", "round", "trunc", "nn.relu", "isnan", "isinf"]
    else:
        names = ["abs", "negative", "bitwise_not", "sign", "square", "nn.relu"]
    bound = x.accuracy.bound + 1 if x.is_float else math.inf
    pool.add(pool.call(pool.random.choice(names), x), Accuracy(bound))


def exact_binary(pool: Pool) -> None:
    x = pool.pick(lambda each: each.is_exact)
    if x.dtype == "bool":
        names = ["logical_and", "logical_or", "logical_xor", "equal"]
    else:
        names = ["add", "add", "subtract", "minimum", "maximum", "less", "equal", "greater_equal"]
        names += [] if x.is_float else ["multiply", "bitwise_and", "bitwise_xor"]
    operands = [x, pool.partner(x, lambda each: each.is_exact, edges=0.1)]
    pool.random.shuffle(operands)
    bound = sum(each.accuracy.bound for each in operands) if x.is_float else math.inf
    pool.add(pool.call(pool.random.choice(names), *operands), Accuracy(bound))


def division(pool: Pool) -> None:
    x = pool.pick(_is_number)
    y = pool.partner(x, _is_number, edges=0.1)
    if x.is_float:
        pool.add(pool.call("divide", x, pool.call("abs", y)), _EXACT)
    else:
        divisor = pool.call("maximum", y, relax.const(pool.random.randint(1, 3), x.dtype))
        name = pool.random.choice(("divide", "floor_divide", "mod", "floor_mod"))
        pool.add(pool.call(name, x, divisor), _EXACT)


def selection(pool: Pool) -> None:
    x = pool.pick(_is_number)
    condition = pool.call("greater", x, pool.constant((), x.dtype))
    y = pool.partner(x, lambda each: each.is_exact, edges=0.1)
    pool.add(pool.call("where", condition, x, y), x.accuracy.join(y.accuracy))


def conversion(pool: Pool) -> None:
    x, dtype = pool.pick(lambda each: each.is_exact), any_dtype(pool.random)
    value = x.expr
    if dtype in FLOATS[2:] and x.dtype != "float32":
        # It is unspecified whether a conversion to a narrow float rounds once or twice.
        value = pool.call("astype", value, "float32")
    pool.add(pool.call("astype", value, dtype), _EXACT)


def _clamped(pool: Pool, x: Tensor, low: float, high: float) -> relax.Expr:
    one, least, most = (relax.const(each, x.dtype) for each in (1, low, high))
    number = pool.call("where", pool.call("isnan", x), one, x)
    return pool.call("minimum", pool.call("maximum", number, least), most)


def taming(pool: Pool) -> None:
    """Bound any tensor, so that the steps that round can use it."""
    x = pool.pick(lambda each: each.is_exact and not each.is_tame)
    wide = Tensor(pool.call("astype", x, "float32"))
    pool.add(_clamped(pool, wide, -TAME_BOUND, TAME_BOUND), Accuracy(TAME_BOUND))


def _product(x: Tensor, y: Tensor) -> Accuracy:
    (a, a_error), (b, b_error) = x.accuracy, y.accuracy
    return Accuracy(a * b, a * b_error + b * a_error + a_error * b_error).rounded(x.dtype)


def _total(term: Accuracy, count: int, dtype: str) -> Accuracy:
    return Accuracy(term.bound * count, term.error * count).rounded(dtype, count)


def rounding_binary(pool: Pool) -> None:
    x = pool.pick(lambda each: each.is_tame)
    y = pool.partner(x, lambda each: each.is_tame)
    name = pool.random.choice(("add", "subtract", "multiply", "multiply", "maximum"))
    either = x.accuracy.join(y.accuracy)
    accuracy = _product(x, y) if name == "multiply" else _total(either, 2, x.dtype)
    pool.add(pool.call(name, x, y), accuracy)


def smooth_function(pool: Pool) -> None:
    x = pool.pick(lambda each: each.is_tame)
    bound, error = x.accuracy
    # Each has a bound on its value and on its slope.
    functions: dict[str, tuple[float, float]] = {}
    functions |= dict.fromkeys(("tanh", "sigmoid", "erf"), (1.0, 1.2))
    functions |= dict.fromkeys(("nn.gelu", "nn.silu", "nn.relu"), (max(bound, 1.0), 1.2))
    if bound <= 2 * TAME_BOUND:
        functions |= {"exp": (math.exp(bound), math.exp(bound + error)), "sin": (1.0, 1.0)}
        functions |= {"nn.softmax": (1.0, 2.5)} if _has_axes(x) else {}
    name = pool.random.choice([*functions])
    size, slope = functions[name]
    pool.add(pool.call(name, x), Accuracy(size, slope * error + size * _FUNCTION_ERROR))


def summation(pool: Pool) -> None:
    random = pool.random
    x = pool.pick(lambda each: _has_axes(each) and (each.is_tame or _is_integer(each)))
    axes = random.sample(range(len(x.dims)), random.randint(1, min(2, len(x.dims))))
    count = element_count([x.dims[axis] for axis in axes])
    if random.random() < 0.2:
        result = pool.call("cumsum", x, axis=axes[0])
    else:
        result = pool.call("sum", x, axis=axes, keepdims=random.random() < 0.5)
    pool.add(result, _total(x.accuracy, count, x.dtype) if x.is_float else _EXACT)


def extremum(pool: Pool) -> None:
    x = pool.pick(lambda each: each.dtype != "bool" and _constant_axes(each))
    name, axis = pool.random.choice(("max", "min")), pool.random.choice(_constant_axes(x))
    pool.add(pool.call(name, x, axis=[axis], keepdims=pool.random.random() < 0.5), x.accuracy)


def matmul(pool: Pool) -> None:
    x = pool.pick(lambda each: _has_axes(each) and (each.is_tame or _is_integer(each)))
    inner = x.dims[-1]
    if isinstance(inner, tir.IntImm) and inner.value < 100 and pool.random.random() < 0.6:
        y = pool.constant((inner.value, pool.random.choice((1, 3, 8, 17, 40))), x.dtype)
    else:
        other = pool.pick(
            lambda each: (
                (each.dtype, each.is_tame, len(each.dims)) == (x.dtype, x.is_tame, 2)
                and structural_equal(each.dims[1], inner)
            )
        )
        y = other._replace(expr=pool.call("permute_dims", other))
    accuracy = _total(_product(x, y), greatest(inner), x.dtype) if x.is_float else _EXACT
    pool.add(pool.call("matmul", x, y), accuracy)


def batched_matmul(pool: Pool) -> None:
    x = pool.pick(lambda each: each.is_tame and len(each.dims) > 2)
    *batch, rows, columns = range(len(x.dims))
    product = pool.call("matmul", x, pool.call("permute_dims", x, axes=[*batch, columns, rows]))
    pool.add(product, _total(_product(x, x), greatest(x.dims[-1]), x.dtype))


def window(pool: Pool) -> None:
    """A convolution or a pooling over the last two axes, which are padded to the window."""
    random = pool.random
    x = pool.pick(lambda each: each.is_tame and len(_constant_axes(each)) == len(each.dims) > 1)
    image = pool.call("reshape", x, relax.ShapeExpr([1, math.prod(x.dims[:-2]), *x.dims[-2:]]))
    channels, size = element_count(x.dims[:-2]), random.choice((1, 3))
    geometry = {"strides": [random.randint(1, 2)] * 2, "padding": [size // 2] * 2}
    if random.random() < 0.3:
        pool.add(pool.call("nn.max_pool2d", image, pool_size=[size] * 2, **geometry), x.accuracy)
        return
    weight = pool.constant((random.choice((1, 4, 17)), channels, size, size), x.dtype)
    accuracy = _total(_product(x, weight), channels * size * size, x.dtype)
    pool.add(pool.call("nn.conv2d", image, weight, **geometry), accuracy)


def normalization(pool: Pool) -> None:
    x = pool.pick(lambda each: each.is_tame and len(each.dims) - 1 in _constant_axes(each))
    count = greatest(x.dims[-1])
    scale, shift = (pool.constant((count,), x.dtype) for _ in range(2))
    # An epsilon of 1 keeps the slope bounded where the variance is small.
    result = pool.call("nn.layer_norm", x, scale, shift, axes=[-1], epsilon=1.0)
    bound = (math.sqrt(count) + 1) * TAME_BOUND
    moments = _total(_product(x, x), count, x.dtype).error / count + x.accuracy.error
    pool.add(result, Accuracy(bound, bound * (4 * moments + _FUNCTION_ERROR)))


def rearrangement(pool: Pool) -> None:
    random, x = pool.random, pool.pick(_has_axes)
    rank = len(x.dims)
    axis = random.randrange(rank)
    merged = [*x.dims[:axis], math.prod(x.dims[axis : axis + 2]), *x.dims[axis + 2 :]]
    ways: list[Callable[[], relax.Expr]] = [
        lambda: pool.call("permute_dims", x, axes=random.sample(range(rank), rank)),
        lambda: pool.call("reshape", x, relax.ShapeExpr(merged)),
        lambda: pool.call("reshape", x, relax.ShapeExpr(x.dims[::-1])),
        lambda: pool.call("flip", x, axis=axis),
        lambda: pool.call("repeat", x, repeats=2, axis=axis),
        lambda: pool.call("tile", x, repeats=[2]),
    ]
    if rank < 4:
        ways.append(lambda: pool.call("expand_dims", x, axis=[random.randint(0, rank)]))
        ways.append(lambda: pool.call("broadcast_to", x, relax.ShapeExpr([2, *x.dims])))
    pool.add(random.choice(ways)(), x.accuracy)


def joining(pool: Pool) -> None:
    x = pool.pick(_has_axes)
    y = pool.pick(lambda each: structural_equal(each.info, x.info) and each.is_tame == x.is_tame)
    joined = pool.call("concat", [x, y], axis=pool.random.randrange(len(x.dims)))
    pool.add(joined, x.accuracy.join(y.accuracy))


def cutting(pool: Pool) -> None:
    random, x = pool.random, pool.pick(_constant_axes)
    axis = random.choice(_constant_axes(x))
    size = greatest(x.dims[axis])
    start = random.randrange(size)
    form = random.random()
    if form < 0.35:
        stop, step = random.randint(start, size + 1), random.randint(1, 2)
        pool.add(pool.call("strided_slice", x, [axis], [start], [stop], [step]), x.accuracy)
    elif form < 0.7:
        indices = relax.const(
            [random.randrange(size) for _ in range(random.randint(1, 4))], "int64"
        )
        pool.add(pool.call("take", x, indices, axis=axis), x.accuracy)
    else:
        parts = pool.call("split", x, [start], axis=axis)
        for index in random.sample(range(2), random.randint(1, 2)):
            pool.add(pool.builder.emit(parts[index]), x.accuracy)


def creation(pool: Pool) -> None:
    x = pool.pick()
    name = pool.random.choice(("zeros", "ones"))
    if pool.random.random() < 0.5:
        pool.add(pool.call(f"{name}_like", x), Accuracy(1.0))
    else:
        pool.add(pool.call(name, pool.call("shape_of", x), any_dtype(pool.random)), Accuracy(1.0))


OPERATOR_STEPS: dict[Callable[[Pool], None], int] = {
    exact_unary: 3,
    exact_binary: 6,
    division: 1,
    selection: 2,
    conversion: 2,
    taming: 1,
    rounding_binary: 6,
    smooth_function: 4,
    summation: 3,
    extremum: 2,
    matmul: 4,
    batched_matmul: 2,
    window: 2,
    normalization: 2,
    rearrangement: 5,
    joining: 2,
    cutting: 3,
    creation: 1,
}
"""Each step, with how often it is taken."""
