"""Masked loads and stores touch only their lanes, also where a part of the mask is a constant.

LLVM splits a wide access into registers, and has taken one whose lanes were all off for a full one.
"""

import itertools

import numpy as np
import pytest

from support.kernels import native
from weft.runtime.cpu import describe_cpu, host_cpu, missing_features

COPY = """
    for r in range(rows):
        for i in T.vectorized({lanes}):
            Loaded[{n}, r, i] = T.if_then_else({holds}, A[r, i], T.{dtype}(0))
        for i in T.vectorized({lanes}):
            if {holds}:
                Stored[{n}, r, i] = A[0, i]
"""


def check_masks(dtype, lanes, processor, step):
    if host_cpu().architecture != "x86_64" or missing_features(
        describe_cpu(name=processor).features
    ):
        pytest.skip(f"this processor cannot run code for {processor}")
    ranges = list(itertools.combinations(range(0, lanes + 1, step), 2))
    result = f'T.Buffer(({len(ranges)}, 4, {lanes}), "{dtype}")'
    script = f"""
@T.prim_func
def main(A: T.Buffer((4, {lanes}), "{dtype}"), Loaded: {result}, Stored: {result}, rows: T.int32):
"""
    for n, (start, stop) in enumerate(ranges):
        holds = f"1 <= r and r < 3 and {start} <= i and i < {stop}"
        script += COPY.format(n=n, lanes=lanes, dtype=dtype, holds=holds)
    a = np.arange(1, 4 * lanes + 1).reshape(4, lanes).astype(dtype)
    loaded, stored = np.full((2, len(ranges), 4, lanes), -1, dtype)
    native(script, f"llvm -mcpu={processor}")(a, loaded, stored, 4)
    masks = np.zeros(loaded.shape, bool)
    for mask, (start, stop) in zip(masks, ranges, strict=True):
        mask[1:3, start:stop] = True
    np.testing.assert_array_equal(loaded, np.where(masks, a, 0))
    np.testing.assert_array_equal(stored, np.where(masks, a[0], -1))


@pytest.mark.parametrize(("dtype", "lanes"), [("int64", 8), ("float32", 16)])
def test_whole_registers_are_masked_off(dtype, lanes):
    check_masks(dtype, lanes, "haswell", lanes // 4)


@pytest.mark.parametrize(("dtype", "lanes"), [("int8", 96), ("float16", 128)])
def test_many_narrow_lanes_are_masked_in_a_loop(dtype, lanes):
    check_masks(dtype, lanes, "haswell", lanes // 2)


@pytest.mark.slow
@pytest.mark.parametrize("processor", ["sandybridge", "haswell", "skylake-avx512"])
@pytest.mark.parametrize("lanes", [2, 3, 4, 6, 8, 12, 16, 24])
@pytest.mark.parametrize("dtype", ["int16", "int32", "float32", "int64", "float64"])
def test_every_range_of_lanes(dtype, lanes, processor):
    check_masks(dtype, lanes, processor, -(-lanes // 6))
