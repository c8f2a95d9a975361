"""`T.call_kernel`, with source in OpenCL C and in CUDA C++, and with Triton."""

import numpy as np
import pytest

import weft
from weft import runtime
from weft.dsl import I, R, T
from weft.ir import assert_structural_equal
from weft.testing import requires_cuda, requires_nvrtc, requires_opencl

SOURCES = {
    "opencl": """
__kernel void scale(__global const float* x, __global float* y, float factor, int n) {
    int i = get_global_id(0);
    if (i < n) y[i] = factor * x[i];
}
""",
    "cuda": """
extern "C" __global__ void scale(const float* x, float* y, float factor, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = factor * x[i];
}
""",
}


def scaling(source):
    @I.ir_module
    class Module:
        @T.prim_func
        def scale(x: T.handle, y: T.handle):
            n = T.int64()
            X, Y = T.match_buffer(x, (n,)), T.match_buffer(y, (n,))
            with T.block("root"):
                T.reads(X[0:n])
                T.writes(Y[0:n])
                T.call_kernel(
                    source,
                    (((n + 63) // 64,), (64,)),
                    X.data,
                    Y,
                    T.float32(1.5),
                    T.int32(n),
                    kernel_name="scale",
                )

        @R.function
        def main(x: R.Tensor(("n",), "float32")):
            n = T.int64()
            return R.exp(R.call_tir(Module.scale, (R.negative(x),), R.Tensor((n,), "float32")))

    return Module


@pytest.mark.parametrize("dialect", ["classic", "current"])
def test_a_launch_survives_printing(dialect, tmp_path):
    (tmp_path / "scale.cu").write_text(SOURCES["cuda"])
    mod = scaling(tmp_path / "scale.cu")
    assert_structural_equal(weft.parse(mod.script(dialect=dialect), dialect=dialect), mod)
    assert_structural_equal(scaling(SOURCES["cuda"]), mod)


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("opencl", marks=requires_opencl.marks()),
        pytest.param("cuda", marks=requires_cuda.marks()),
    ],
)
def test_a_saved_model_launches_its_external_kernel(kind, tmp_path):
    weft.compile(scaling(SOURCES[kind]), kind).save(tmp_path / "m.weft")
    device = runtime.device(kind)
    vm = runtime.VirtualMachine(runtime.load_module(tmp_path / "m.weft"), device)
    for n in 100, 0:
        x = np.linspace(0, 1, n, dtype="float32")
        result = vm["main"](runtime.tensor(x, device)).numpy()
        np.testing.assert_allclose(result, np.exp(-1.5 * x), rtol=1e-5)


@requires_nvrtc
def test_cuda_source_is_checked_when_it_is_compiled():
    weft.compile(scaling(SOURCES["cuda"]), "cuda -opt-level=0")
    for old, new, message in ("x[i]", "z[i]", '"z" is undefined'), ('extern "C"', "", "no kernel"):
        with pytest.raises(weft.WeftError, match=message):
            weft.compile(scaling(SOURCES["cuda"].replace(old, new)), "cuda -opt-level=0")


def test_mistakes_are_named():
    with pytest.raises(weft.WeftError, match="needs the target cuda or opencl"):
        weft.compile(scaling(SOURCES["cuda"]))
    with pytest.raises(weft.WeftError, match="does not define `scale`"):
        scaling("kernels/missing.cu")


@requires_nvrtc
def test_a_triton_kernel_is_stored_as_ptx():
    triton = pytest.importorskip("triton")
    tl = triton.language

    @triton.jit
    def scale(x, y, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + i, 2 * tl.load(x + i, mask=i < n), mask=i < n)

    @T.prim_func
    def main(x: T.handle, y: T.handle):
        n = T.int64()
        X, Y = T.match_buffer(x, (n,)), T.match_buffer(y, (n,))
        T.call_kernel(scale, (T.ceildiv(n, 256),), X.data, Y.data, n, BLOCK=256, num_warps=2)

    call = main.body.value
    ptx, threads, arguments = call.args[1].value, call.args[6].value, call.args[10:]
    declared = ptx.partition(".entry scale(")[2].partition(")")[0]
    assert threads == 64 and ".reqntid 64" in ptx and declared.count(".param") == len(arguments)
    assert_structural_equal(weft.parse(main.script()), main)
    weft.compile(main, "cuda")
