"""Arithmetic on a device, at the awkward values of each dtype."""

import pytest

from support.devices import check_on, every_device
from support.edge_values import ARITHMETIC, DIVISIONS, elementwise, intrinsics_of, pairs, samples
from weft.ir import tir


@every_device
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64"])
def test_integers(dtype, device):
    def build(a, b):
        casts = [tir.Cast(each, a) for each in ("bool", "uint8", "int64", "float32")]
        return [
            *(op(a, b) for op in ARITHMETIC + DIVISIONS),
            *intrinsics_of("integer", a, b),
            *casts,
        ]

    values = samples(dtype)
    check_on(device, *elementwise(build, pairs(values, values[values != 0])), tolerance=0)


@every_device
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [("float16", 1e-3), ("bfloat16", 8e-3), ("float32", 2e-6), ("float64", 1e-12)],
)
def test_floats(dtype, tolerance, device):
    def build(a, b):
        calls = intrinsics_of("float", a, b)
        calls = [each for each in calls if each.op != "nextafter" or not dtype.endswith("16")]
        casts = [tir.Cast(each, a) for each in ("uint8", "int32", "uint32", "int64", "uint64")]
        return [*(op(a, b) for op in ARITHMETIC + DIVISIONS), *calls, *casts]

    check_on(
        device, *elementwise(build, pairs(samples(dtype), samples(dtype))), tolerance=tolerance
    )
