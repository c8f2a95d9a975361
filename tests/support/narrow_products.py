"""Small modules with products of narrow numbers, and inputs that reach their extremes."""

import ml_dtypes  # noqa: F401
import numpy as np

from weft import ops
from weft.builder import BlockBuilder
from weft.ir import relax, tir
from weft.ops.quantization import rounded_to_int8


def module_of(function, *arrays, symbolic=()):
    """`main` takes arrays like these. The first has a symbolic size on each axis of `symbolic`."""
    shapes = [list(each.shape) for each in arrays]
    for axis in symbolic:
        shapes[0][axis] = tir.Var(f"n{axis}", "int64")
    params = [
        relax.Var(f"x{n}", relax.TensorStructInfo(shape, each.dtype.name))
        for n, (shape, each) in enumerate(zip(shapes, arrays, strict=True))
    ]
    builder = BlockBuilder()
    with builder.function("main", params):
        with builder.dataflow():
            result = builder.emit_output(function(*params))
        builder.emit_func_output(result)
    return builder.get()


def drawn(rng, shape, dtype):
    """Normal floats, or integers of which half are the least or the greatest."""
    if "float" in dtype:
        return rng.standard_normal(shape, "float32").astype(dtype)
    limits = np.iinfo(dtype)
    values = rng.integers(limits.min, limits.max + 1, shape)
    extremes = rng.choice([limits.min, limits.max], shape)
    return np.where(rng.random(shape) < 0.5, extremes, values).astype(dtype)


def matmul(rng, sizes, dtypes, form="constant", symbolic=()):
    """A module, its inputs and its result. The weight is a "constant", "given" or "transposed"."""
    m, n, k = sizes
    a, b = drawn(rng, (m, k), dtypes[0]), drawn(rng, (k, n), dtypes[1])
    wide = "float32" if "float" in dtypes[0] else "int32"
    expected = a.astype(wide) @ b.astype(wide)
    function, inputs = {
        "constant": (lambda x: ops.matmul(x, relax.const(b), wide), [a]),
        "given": (lambda x, w: ops.matmul(x, w, wide), [a, b]),
        "transposed": (lambda x, w: ops.matmul(x, ops.permute_dims(w), wide), [a, b.T.copy()]),
    }[form]
    return module_of(function, *inputs, symbolic=symbolic), inputs, expected


def block_matmul(rng, sizes, bits, block=32, zeros=False, rounds=True, symbolic=()):
    """The same for a weight in blocks. With `rounds`, the input is rounded to int8 as well."""
    m, n, k = sizes
    # These inputs are whole multiples of their blocks' scales, so rounding leaves them alone.
    x = drawn(rng, (m, k), "int8").clip(-127).astype("float32") / 64
    x[:, ::block] = 127 / 64
    integers = drawn(rng, (n, k), "uint8") >> (8 - bits)
    scale = drawn(rng, (n, k // block), "bfloat16")
    zero = drawn(rng, scale.shape, "uint8") >> (8 - bits) if zeros else np.uint8(2 ** (bits - 1))
    centred = integers.reshape(n, -1, block).astype("float32") - np.expand_dims(zero, -1)
    weight = (centred * scale.astype("float32")[..., None]).reshape(n, k)
    fields = integers.reshape(n, k // block, 8 // bits, -1)
    packed = sum(fields[:, :, at] << bits * at for at in range(8 // bits)).reshape(n, -1)

    def function(x):
        stored = map(relax.const, (packed, scale, zero))
        real = ops.dequantize(*stored, block_size=block, bits=bits)
        return ops.matmul(rounded_to_int8(x, block) if rounds else x, ops.permute_dims(real))

    return module_of(function, x, symbolic=symbolic), [x], x @ weight.T


def assert_product(actual, expected):
    """Integers are equal, and floats differ as sums in another order do."""
    actual = np.asarray(actual)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    limit = 1e-5 * np.abs(expected).max(initial=0) if expected.dtype.kind == "f" else 0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=limit)
