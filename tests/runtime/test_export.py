import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import weft
from support.narrow_products import assert_product, block_matmul, matmul
from support.passes import module
from support.programs import FILE, W, X, executable, line_of, main_reference
from weft.runtime import load_module

CALLER = Path(__file__).parent / "samples" / "caller.c"
CROSS_COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"


def needs(*programs):
    absent = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(absent), reason=f"needs {', '.join(absent)}")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("target", "compiler", "launcher"),
    [
        pytest.param("llvm", "cc", [], marks=needs("cc"), id="host"),
        pytest.param(
            "llvm -mtriple=aarch64-linux-gnu",
            CROSS_COMPILER,
            [EMULATOR, "-L", "/usr/aarch64-linux-gnu"],
            marks=needs(CROSS_COMPILER, EMULATOR),
            id="aarch64",
        ),
    ],
)
def test_a_c_program_calls_the_library(tmp_path, target, compiler, launcher):
    executable("compiled", target).export_library(tmp_path / "libmodel.so")
    strict = "-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"
    run(
        compiler,
        *strict,
        "-pthread",
        "-I.",
        CALLER,
        "-L.",
        "-lmodel",
        "-Wl,-rpath,$ORIGIN",
        cwd=tmp_path,
    )
    lines = run(*launcher, tmp_path / "a.out").splitlines()
    for line in lines[:2]:
        np.testing.assert_allclose(
            np.array(line.split(), float), main_reference().ravel(), rtol=1e-5
        )
    assert [line.split() for line in lines[2:5]] == [["5", "10"], ["6", "7"], ["15", "2", "0.5"]]
    assert "axis 0 of the parameter `w` of `main` must be 4, but it is 3" in lines[5]
    assert "rank 2, but it is a tensor of float32 with shape (2,)" in lines[6]
    assert f"{FILE}:{line_of('R.take')}:" in lines[7]
    assert "nested more than 10,000 deep" in lines[8]
    assert lines[9] == "error: an argument is NULL"


@needs(CROSS_COMPILER, EMULATOR)
def test_scheduled_kernels_run_on_aarch64_with_threads(tmp_path):
    weights = np.random.default_rng(0).normal(size=(70, 90)).astype("float32")
    mod = module("""
        @R.function
        def main(x: R.Tensor(("n", 70), "float32"), w: R.Tensor((70, 90), "float32")):
            return R.nn.softmax(R.nn.gelu(R.matmul(x, w)))
    """)
    mod = weft.passes.BindParams("main", {"w": weights})(mod)
    weft.compile(mod, "llvm -mtriple=aarch64-linux-gnu").export_library(tmp_path / "net.so")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "net.h"
        static float x[201 * 70];
        int main(void) {
          for (int i = 0; i < 201 * 70; i++) x[i] = (i % 13 - 6) / 16.0f;
          float *y = net_data(net_call_main(net_tensor(x, NET_FLOAT32, 2, (int64_t[]){201, 70})));
          for (int i = 0; i < 201 * 90; i++) printf("%.9g ", y[i]);
        }
    """)
    run(CROSS_COMPILER, "main.c", "./net.so", cwd=tmp_path)
    command = shutil.which(EMULATOR), "-L", "/usr/aarch64-linux-gnu", "./a.out"
    printed = run(*command, cwd=tmp_path, env={"WEFT_NUM_THREADS": "3"})
    x = ((np.arange(201 * 70) % 13 - 6) / 16).astype("float32").reshape(201, 70)
    expected = weft.interpret(mod)["main"](x).ravel()
    np.testing.assert_allclose(np.array(printed.split(), float), expected, rtol=1e-4, atol=1e-7)


@needs(CROSS_COMPILER, EMULATOR)
@pytest.mark.parametrize(
    "problem",
    [
        lambda rng: matmul(rng, (13, 37, 70), ("int8", "int8")),
        pytest.param(
            lambda rng: matmul(rng, (9, 20, 64), ("uint8", "int8")), marks=pytest.mark.slow
        ),
        pytest.param(lambda rng: block_matmul(rng, (7, 40, 96), 4), marks=pytest.mark.slow),
        pytest.param(lambda rng: block_matmul(rng, (1, 40, 96), 8), marks=pytest.mark.slow),
    ],
    ids=["int8", "mixed signs", "4-bit blocks", "8-bit blocks"],
)
def test_dot_products_are_exact_on_aarch64(problem, tmp_path):
    mod, (x,), expected = problem(np.random.default_rng(0))
    compiled = weft.compile(mod, "llvm -mtriple=aarch64-linux-gnu -mattr=+dotprod")
    assert {each.details.get("dot") for each in compiled.remarks} & {"sdot", "udot"}
    compiled.export_library(tmp_path / "net.so")
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include "net.h"
        static _Alignas(64) char x[{x.nbytes}];
        int main(void) {{
          int64_t shape[] = {{{x.shape[0]}, {x.shape[1]}}};
          fread(x, 1, sizeof x, stdin);
          void *y = net_data(net_call_main(net_tensor(x, NET_{x.dtype.name.upper()}, 2, shape)));
          fwrite(y, 1, {expected.nbytes}, stdout);
        }}
    """)
    run(CROSS_COMPILER, "main.c", "./net.so", cwd=tmp_path)
    command = EMULATOR, "-cpu", "max", "-L", "/usr/aarch64-linux-gnu", "./a.out"
    result = subprocess.check_output(command, input=x.tobytes(), cwd=tmp_path, timeout=60)
    assert_product(np.frombuffer(result, expected.dtype).reshape(expected.shape), expected)


@needs("cc")
def test_python_loads_a_library_too(tmp_path):
    path = tmp_path / "model.so"
    executable().export_library(path)
    np.testing.assert_allclose(load_module(path)(X, W).numpy(), main_reference(), rtol=1e-5)
    whole = path.read_bytes()
    for damaged in (whole[:30], whole[:-100], whole.replace(b".weft_artifact", b".weft_artefact")):
        path.write_bytes(damaged)
        with pytest.raises(weft.runtime.ArtifactError, match="library"):
            load_module(path)


@needs("cc")
def test_names_and_messages_stay_text(tmp_path):
    source = """def main(int: VEC, 名: VEC): '"); } */ %s %n \\\\ ??/'; return int"""
    mod = weft.parse(
        "@R.function\n" + source.replace("VEC", 'R.Tensor((4,), "float32")'), filename='a"*/.py'
    )
    weft.compile(
        weft.IRModule({"x */ y": mod.with_attr("global_symbol", "x */ y")})
    ).export_library(tmp_path / "2 nets.so")
    library = ctypes.CDLL(str(tmp_path / "2 nets.so"))
    library.model_2_nets_integer.restype = ctypes.c_void_p
    library.model_2_nets_last_error.restype = ctypes.c_char_p
    one = ctypes.c_void_p(library.model_2_nets_integer(ctypes.c_int64(1)))
    assert library.model_2_nets_call_x____y(one, one) == 0
    assert '"); } */ %s %n \\\\ ??/' in library.model_2_nets_last_error().decode()
    assert not hasattr(library, "weft_context")


def test_what_cannot_be_exported_is_refused(tmp_path):
    printing = module("@R.function(pure=False)\ndef main(x: VEC):\n    R.print(x)\n    return x")
    for exe, options, message in (
        (executable("bytecode"), {}, 'exec_mode="compiled"'),
        (weft.compile(printing), {}, r"through Python: relax\.run\.print"),
        (executable(), {"cc": "no-such-compiler"}, "`no-such-compiler` is not installed"),
        (executable(), {"cc": "false"}, "could not link"),
    ):
        with pytest.raises(weft.WeftError, match=message):
            exe.export_library(tmp_path / "model.so", **options)
    assert list(tmp_path.iterdir()) == []
