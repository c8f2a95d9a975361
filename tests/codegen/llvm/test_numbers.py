"""Arithmetic and casts of every dtype, as scalars and as vectors, against NumPy and ml_dtypes."""

import itertools
import math
from functools import partial

import numpy as np
import pytest

from support.edge_values import (
    ARITHMETIC,
    DIVISIONS,
    elementwise,
    intrinsics_of,
    numpy_type,
    pairs,
    samples,
)
from support.kernels import check, native
from weft.ir import dtype_info, tir
from weft.ir.dtype import FLOAT_BITS

INTEGERS = ["bool", "int4", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]
NARROW = [name for name, bits in FLOAT_BITS.items() if bits < 32]


@pytest.mark.parametrize("dtype", [*INTEGERS, "float16", "bfloat16", "float32", "float64"])
def test_arithmetic(dtype):
    values = samples(dtype)
    arrays = pairs(values, values)
    check(*elementwise(lambda a, b: [op(a, b) for op in ARITHMETIC], arrays), tolerance=0)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "float32", "float64"])
def test_division(dtype):
    values = samples(dtype)
    divisors = values if dtype_info(dtype).is_float else values[values != 0]

    def build(a, b):
        return [op(a, d) for op in DIVISIONS for d in (b, tir.const(4, dtype), tir.const(7, dtype))]

    check(*elementwise(build, pairs(values, divisors), tir.ForKind.SERIAL), tolerance=0)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64"])
def test_bit_intrinsics_with_every_shift_count(dtype):
    build = partial(intrinsics_of, "integer")
    check(*elementwise(build, pairs(samples(dtype), samples(dtype))))


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float16", 1e-3), ("float32", 1e-6), ("float64", 1e-12)]
)
def test_float_intrinsics_at_special_values(dtype, tolerance):
    build = partial(intrinsics_of, "float")
    arrays = pairs(samples(dtype), samples(dtype))
    check(*elementwise(build, arrays, tir.ForKind.SERIAL), tolerance=tolerance)


@pytest.mark.parametrize("source", [*INTEGERS, "float16", "bfloat16", "float32", "float64"])
def test_casts(source):
    values = samples(source)
    if dtype_info(source).is_float:
        values = np.array([0, -0.0, 0.75, 1, 2.5, 7.9], numpy_type(source))
    targets = ["bool", "int8", "uint16", "int32", "uint64", "float16", "float32", "float64"]
    check(*elementwise(lambda x: [tir.Cast(t, x) for t in targets], [values]), tolerance=0)


@pytest.mark.parametrize(
    ("dtype", "target"), [*itertools.product(NARROW, ["llvm"]), ("float16", "llvm -mcpu=generic")]
)
def test_every_code_of_a_narrow_float_converts_as_ml_dtypes_does(dtype, target):
    bits = FLOAT_BITS[dtype]
    codes = np.arange(1 << bits).astype(f"uint{max(bits, 8)}").view(numpy_type(dtype))
    exact = codes.astype("float32")
    ordered = np.unique(exact[np.isfinite(exact)]).astype("float64")
    beyond = ordered[-1] + (ordered[-1] - ordered[-2]) * np.array([0.49, 0.5, 0.51, 9])
    with np.errstate(all="ignore"):
        ties = np.concatenate([(ordered[1:] + ordered[:-1]) / 2, beyond]).astype("float32")
        near = [np.nextafter(ties, np.float32(way)) for way in (np.inf, -np.inf)]
        floats = np.concatenate([exact, ties, *near, np.float32([np.inf, -np.inf, 1e-45])])
        wanted = floats.astype(numpy_type(dtype)).astype("float32")
    if dtype == "float8_e8m0fnu":
        # Before 0.7, ml_dtypes rounds up all that lies between the two least values.
        wanted[(floats > 0) & (floats < 1.5 * 2.0**-127)] = 2.0**-127
    codes = np.resize(codes, len(floats))
    func, args = elementwise(
        lambda code, value: [tir.Cast("float32", code), tir.Cast(dtype, value)], [codes, floats]
    )
    native(func, target)(*args)
    for got, expected in ((args[2], codes.astype("float32")), (args[3].astype("float32"), wanted)):
        np.testing.assert_array_equal(got, expected)
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(expected[numbers]))


def test_a_double_is_rounded_once_on_its_way_to_float16():
    values = np.array([1 + 2.0**-11 + 2.0**-40, 1 + 3 * 2.0**-11 - 2.0**-40, 1e300, 1e-300])
    func, args = elementwise(lambda x: [tir.Cast("float16", x)], [values])
    native(func)(*args)
    assert args[1].tolist() == [1 + 2.0**-10, 1 + 2.0**-10, np.inf, 0]


def test_only_an_accumulation_is_fused():
    x = np.full(8, 1 + 2.0**-12, "float32")
    func, args = elementwise(lambda a, b, c: [a * b - c], [x, x, x * x])
    native(func)(*args)
    assert not args[-1].any()


@pytest.mark.parametrize(
    ("name", "reference", "ulps"),
    [
        ("sin", np.sin, 1),
        ("cos", np.cos, 1),
        ("exp", np.exp, 1.5),
        ("exp2", np.exp2, 1.5),
        ("log", np.log, 1.5),
        ("log2", np.log2, 2.5),
        ("log1p", np.log1p, 3),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x)), 3),
        ("tanh", np.tanh, 6),
        ("erf", np.vectorize(math.erf), 6),
    ],
)
def test_polynomials_keep_their_stated_error(name, reference, ulps):
    spread = np.arange(0, 1 << 32, 21_011).astype("uint32").view("float32")
    x = np.concatenate(
        [spread[~np.isnan(spread)], np.linspace(-10, 10, 100_001), np.linspace(-155, 90, 30_001)]
    )
    func, args = elementwise(lambda v: [tir.intrinsic(name, v)], [x.astype("float32")])
    native(func)(*args)
    with np.errstate(all="ignore"):
        exact = reference(args[0].astype("float64"))
        rounded = exact.astype("float32")
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(args[1][~finite], rounded[~finite])
    error = np.abs(args[1][finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))
    assert error.max() <= ulps


def test_sines_are_accurate_near_their_zeros():
    x = np.float32([-0.0, 0, np.inf, np.nan, *np.arange(1, 700_000, 3) * (np.pi / 2)])
    func, args = elementwise(lambda v: [tir.intrinsic(name, v) for name in ("sin", "cos")], [x])
    native(func)(*args)
    with np.errstate(invalid="ignore"):
        for result, reference in zip(args[1:], (np.sin, np.cos), strict=True):
            np.testing.assert_allclose(result, reference(x.astype("float64")), rtol=2**-23)
    assert np.signbit(args[1][:2]).tolist() == [True, False] and args[2][1] == 1


def test_polynomials_are_exact_where_users_count_on_it():
    x = np.float32([0, 1, 8, 20, -20, np.inf, -np.inf])
    names = ["exp", "exp2", "log", "log2", "tanh", "erf", "sigmoid"]
    func, args = elementwise(lambda v: [tir.intrinsic(name, v) for name in names], [x])
    native(func)(*args)
    exp, exp2, log, log2, tanh, erf, sigmoid = (each.tolist() for each in args[1:])
    assert (exp[0], exp[-1], log[1], log2[2], sigmoid[0]) == (1, 0, 0, 3, 0.5)
    assert exp2[:5] == [1, 2, 256, 2**20, 2**-20]
    assert tanh[3:] == erf[3:] == [1, -1, 1, -1]
