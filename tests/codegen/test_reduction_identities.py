"""A maximum or a minimum starts from the true end of its dtype, with or without infinities."""

import ml_dtypes
import numpy as np
import pytest

import weft


@pytest.mark.parametrize("loop", ["range", "T.vectorized"])
@pytest.mark.parametrize(
    ("dtype", "combine", "end"),
    [
        ("float8_e5m2", "max", -np.inf),
        ("float8_e4m3", "min", np.inf),
        ("float8_e4m3fn", "max", -448),
    ],
)
def test_a_reduction_of_extreme_values_keeps_them(dtype, combine, end, loop):
    func = weft.parse(f"""
@T.prim_func
def main(A: T.Buffer((3, 8), "{dtype}"), Out: T.Buffer((3,), "{dtype}")):
    for i in range(3):
        for k in {loop}(8):
            Out[i] = T.{combine}(Out[i], A[i, k])
""")
    out = np.full(3, end, getattr(ml_dtypes, dtype))
    weft.compile(func)(np.full((3, 8), end, out.dtype), out)
    assert out.astype("float32").tolist() == [end] * 3
