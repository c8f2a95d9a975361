"""Weft's calls of the CUDA driver, through NVIDIA's bindings, with a stand-in for the driver.

The kernels are the CUDA source, compiled for the host. This checks the arguments, the contexts and
the lifetimes of memory; it says nothing about a GPU. Each process loads only one driver, so the
checks run as a script.
"""

import ctypes
import gc
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest

import weft
from weft.testing import requires_nvrtc

HERE = Path(__file__).parent
MODULE = """
@I.ir_module
class Module:
    @T.prim_func
    def scale(a: T.handle, factor: T.float32, step: T.int32):
        n = T.int64()
        A = T.match_buffer(a, (n,), "float32")
        for i in T.thread_binding(n, thread="threadIdx.x"):
            assert A[i] >= 0, "negative"
            A[i] = A[i] * factor + T.Cast("float32", step)

    @T.prim_func
    def mirror(A: T.Buffer((4, 5000), "float32")):
        First = T.alloc_buffer((4, 2501), "float32", scope="shared")
        Second = T.alloc_buffer((4, 2499), "float64", scope="shared")
        for block in T.thread_binding(1, thread="blockIdx.x"):
            for i in T.thread_binding(4, thread="threadIdx.x"):
                for j in range(2501):
                    First[i, j] = A[i, j]
                for j in range(2499):
                    Second[i, j] = T.Cast("float64", A[i, 2501 + j])
            for i in T.thread_binding(4, thread="threadIdx.x"):
                for j in range(2501):
                    A[i, j] = First[3 - i, j]
                for j in range(2499):
                    A[i, 2501 + j] = T.Cast("float32", Second[3 - i, j])

    @T.prim_func
    def count(a: T.handle):
        n = T.int64()
        A = T.match_buffer(a, (n,), "int64")
        for i in T.thread_binding(n, thread="blockIdx.y"):
            A[i] += i

    @R.function
    def main(x: R.Tensor(("n", 20), "float32"), w: R.Tensor((20, 40), "float32")):
        return R.nn.softmax(R.matmul(x, w))
"""


def compile_library(source, path, *flags):
    subprocess.run(
        ["c++", "-std=c++17", "-shared", "-fPIC", *flags, source, "-o", path], check=True
    )


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    if not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    path = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    compile_library(HERE / "pretend_driver.cpp", path, "-Wl,-soname,libcuda.so.1")
    return path


@requires_nvrtc
@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"PRETEND_START_STATUS": "803"}, "DRIVER_MISMATCH (the driver's library and its kernel"),
        ({"PRETEND_START_STATUS": "100"}, "there is no CUDA device 0; found 0"),
        ({"PRETEND_VERSION": "11080"}, "driver supports CUDA 11.8 at most"),
    ],
)
def test_a_device_that_cannot_be_used_says_why(setting, words, driver):
    script = """
import ctypes, sys, weft
ctypes.CDLL(sys.argv[1])
device = weft.runtime.cuda()
assert not device.exist
print(device.problem)
weft.runtime.empty((1,), "uint8", device)
"""
    command, environment = [sys.executable, "-c", script, driver], os.environ | setting
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert words in done.stdout and words in done.stderr


@requires_nvrtc
def test_the_launch_path(driver):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, __file__, driver], env=environment, check=True, timeout=300)


def for_the_host(folder, compile_cubin):
    def compile_both(source, architecture, optimize):
        assert architecture == "sm_86"
        assert compile_cubin(source, architecture, optimize).startswith(b"\x7fELF")
        launchers = [f"LAUNCHER({name})" for name in re.findall(r"(weft_kernel\w*)\(", source)]
        path = folder / f"{sha256(source.encode()).hexdigest()}.cpp"
        source = re.sub(r"extern __shared__ .*", "", source)
        path.write_text("\n".join(['#include "host_kernels.h"', source, *launchers]))
        compile_library(path, path.with_suffix(".so"), f"-I{HERE}", "-pthread")
        return bytes(path.with_suffix(".so")) + b"\0"

    return compile_both


def use_the_device(executable, device):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((35, 20), "float32"), rng.standard_normal((20, 40), "float32")
    result = executable(weft.runtime.tensor(x, device), w)
    assert result.device == device
    exponentials = np.exp(x @ w)
    np.testing.assert_allclose(result, exponentials / exponentials.sum(1, keepdims=True), 1e-4)

    values = weft.runtime.tensor(np.array([-1, 1, 2, 3], "float32"), device)
    executable["scale"](values.view((3,), byte_offset=4), 0.5, -7)
    assert values.numpy().tolist() == [-1, -6.5, -6, -5.5]
    with pytest.raises(weft.WeftError, match="negative"):
        executable["scale"](values, 1, 1)
    with pytest.raises(weft.WeftError, match=r"\(2000, 1, 1\) threads: the device allows 1024"):
        executable["scale"](np.ones(2000, "float32"), 1, 1)
    with pytest.raises(weft.WeftError, match="CUDA_ERROR_OUT_OF_MEMORY"):
        weft.runtime.empty((1 << 40,), "uint8", device)
    assert weft.runtime.empty((0,), "uint8", device).numpy().shape == (0,)
    device.sync()


def check_limits(executable, pretend):
    rows = np.arange(20000, dtype="float32").reshape(4, 5000)
    with pytest.raises(weft.WeftError, match=r"119984 bytes of shared memory, .* has 101376"):
        executable["mirror"](rows)
    smaller = weft.parse(MODULE.replace("float64", "float32"))["mirror"]
    expected = rows[::-1].copy()
    weft.compile(smaller, "cuda -opt-level=0")["mirror"](rows)
    np.testing.assert_array_equal(rows, expected)
    assert pretend.dynamic_shared_bytes() == 80000

    numbers = np.ones(70000, "int64")
    executable["count"](numbers)
    np.testing.assert_array_equal(numbers, np.arange(1, 70001))


def check_pool(device, pretend):
    def use(megabytes):
        weft.runtime.empty((megabytes << 20,), "uint8", device)
        device.sync()
        return pretend.times_mapped()

    assert use(40) == use(40)
    assert pretend.reserved_bytes() >= 40 << 20
    # The device has 64 MiB, so this fits only if the pool gives up what it has kept.
    use(50)
    device.release_memory()
    assert pretend.reserved_bytes() == 0


def check_launch_path(path):
    pretend, device = ctypes.CDLL(str(path)), weft.runtime.cuda()
    assert device.exist and not weft.runtime.cuda(1).exist
    driver = device.driver
    driver.compile_cubin = for_the_host(path.parent, driver.compile_cubin)
    executable = weft.compile(weft.parse(MODULE), "cuda -opt-level=0")

    def check():
        use_the_device(executable, device)
        gc.collect()
        assert (pretend.live_allocations(), pretend.context_depth()) == (0, 0)

    check()
    check_limits(executable, pretend)
    gc.collect()
    check_pool(device, pretend)
    os.environ["PRETEND_NO_POOLS"] = "1"
    driver._attribute.cache_clear()
    driver._pool.cache_clear()
    with ThreadPoolExecutor() as other_thread:
        other_thread.submit(check).result()


if __name__ == "__main__":
    check_launch_path(Path(sys.argv[1]))
