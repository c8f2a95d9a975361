"""The operators that importers share, against NumPy and at the edges of half precision."""

import numpy as np
import pytest

import weft
from weft.builder import BlockBuilder
from weft.frontends import composite_ops, fourier, from_relay
from weft.ir import relax, tir


def module_of(function, *infos):
    builder, params = BlockBuilder(), [relax.Var("x", info) for info in infos]
    with builder.function("main", params):
        builder.emit_func_output(function(*params))
    return builder.get()


def run(function, *arrays):
    infos = [relax.TensorStructInfo(each.shape, each.dtype.name) for each in arrays]
    return weft.interpret(module_of(function, *infos))["main"](*arrays)


@pytest.mark.parametrize("length", [1, 6, 7, 20, 513, 600, 1024])
@pytest.mark.parametrize("given", [5, 700])
def test_transforms_are_numpys(length, given):
    x, y = np.random.default_rng(length).normal(size=(2, 3, given))
    real, imaginary = run(lambda a, b: fourier.dft(a, b, length, inverse=True), x, y)
    expected = np.fft.ifft(x + 1j * y, length) * length
    np.testing.assert_allclose(real + 1j * imaginary, expected, atol=1e-9)
    signal = run(lambda a, b: fourier.inverse_real_dft(a, b, length), x, y)
    np.testing.assert_allclose(signal, np.fft.irfft(x + 1j * y, length) * length, atol=1e-9)


def test_first_and_middle_bin_of_a_real_signal_are_exactly_real():
    size = tir.Var("n", "int64")
    signal = relax.TensorStructInfo((9, size), "float32")
    main = weft.compile(module_of(lambda x: fourier.dft(x, None, size, onesided=True), signal))
    for length in (20, 64, 10_006):
        x = np.random.default_rng(length).normal(size=(9, length)).astype("float32")
        constant = run(lambda a, n=length: fourier.dft(a, None, n, onesided=True), x)
        for real, imaginary in (map(np.asarray, main(x)), constant):
            expected = np.fft.rfft(x.astype("float64"))
            np.testing.assert_allclose(real + 1j * imaginary, expected, atol=1e-9)
            assert not imaginary[:, [0, -1]].any()


def test_gemm_scales_and_adds_before_it_rounds():
    a, c = np.full((2, 64), 40, "float16"), np.full(2, -30_000, "float16")
    assert run(lambda x, y: composite_ops.gemm(x, y, alpha=1 / 8), a, a.T)[0, 0] == 12_800
    assert run(lambda x, y, z: composite_ops.gemm(x, y, z, beta=3), a, a.T, c)[0, 0] == 12_400


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("nn.l2_normalize(%x, eps=1e-12f, axis=[1])", [0.6, 0.8]),
        ("nn.lrn(%x, size=2, bias=0f, alpha=2f, beta=0.5f)", [1, 0.8]),
        ('variance(%x, %x * cast(0.375f, dtype="float16"), axis=[1])', [48_828.125]),
        ("log2(%x)", np.log2([300, 400])),
    ],
)
def test_relay_keeps_float32_until_the_last_step(call, expected):
    mod = from_relay(f"def @main(%x: Tensor[(1, 2), float16]) {{ {call} }}")
    result = weft.interpret(mod)["main"](np.float16([[300, 400]]))
    np.testing.assert_array_equal(result.ravel(), np.float16(expected))
