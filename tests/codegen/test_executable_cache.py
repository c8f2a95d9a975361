import subprocess
import sys

import numpy as np
import pytest

import weft
from weft import ops
from weft.builder import BlockBuilder
from weft.cli.application import main
from weft.codegen import building
from weft.ir import ArrayData, relax
from weft.ir.relax import Operator
from weft.passes import PassContext, PassInstrument, module_pass

TEXT = """@R.function
def main(x: R.Tensor((2,), "float32")):
    return R.add(x, R.const([1, 2], "float32"))
"""
ZEROS = np.zeros(2, "float32")


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """The executables that were really built, in a cache of the test's own."""
    monkeypatch.setenv("WEFT_CACHE_DIR", str(tmp_path))
    made, build = [], building.build
    monkeypatch.setattr(building, "build", lambda *given: made.append(build(*given)) or made[-1])
    return made


def test_a_second_process_loads_none_of_the_compiler(builds):
    weft.compile(weft.parse(TEXT))
    script = f"""
import sys, numpy as np, weft
print(weft.compile(weft.parse({TEXT!r}))(np.zeros(2, "float32")).numpy().tolist())
print([*{{"llvmlite", "weft.passes.manager", "weft.schedule"}} & sys.modules.keys()])
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout == "[1.0, 2.0]\n[]\n"


def test_whatever_an_executable_shows_or_does_is_in_the_key(builds):
    def under(**settings):
        with PassContext(**settings):
            return weft.compile(weft.parse(TEXT))

    requests = [
        lambda: weft.compile(weft.parse(TEXT)),
        lambda: weft.compile(weft.parse(TEXT.replace("[1, 2]", "[1, 3]"))),
        lambda: weft.compile(weft.parse(TEXT.replace("x", "y"))),
        lambda: weft.compile(weft.parse(TEXT.replace("):", "):  # a comment"))),
        lambda: weft.compile(weft.parse(TEXT, filename="other.py")),
        lambda: weft.compile(weft.parse(TEXT), "llvm -mcpu=generic"),
        lambda: weft.compile(weft.parse(TEXT), exec_mode="bytecode"),
        lambda: weft.compile(weft.parse(TEXT), checked=False),
        lambda: weft.compile(weft.parse(TEXT), pipeline="plain"),
        lambda: under(disabled_pass=["FuseOps"]),
        lambda: under(opt_level=1),
    ]
    for _ in range(2):
        results = [request()(ZEROS).numpy().tolist() for request in requests]
        assert results == [[1, 2], [1, 3], *[[1, 2]] * 9]
        assert len(builds) == len(requests)


def test_a_users_own_code_always_runs(builds):
    class Same(Operator):
        name = "test_same"

        def infer(self, x):
            return x

        def lower(self, x):
            return weft.builder.te.compute(x.shape, lambda i: x[i])

    builder = weft.builder.BlockBuilder()
    x = weft.ir.relax.Var("x", weft.ir.relax.TensorStructInfo([2]))
    with builder.function("main", [x]):
        builder.emit_func_output(Same()(x))
    idle = module_pass(lambda mod, _: mod)
    for _ in range(2):
        weft.compile(builder.get())
        weft.compile(weft.parse(TEXT), instruments=[PassInstrument()])
        weft.compile(weft.parse(TEXT), pipeline=idle)
        with PassContext(config={"relax.add_pass": [("start", idle)]}):
            weft.compile(weft.parse(TEXT))
    assert len(builds) == 8


def test_the_command_line_uses_the_cache(builds, tmp_path):
    (tmp_path / "model.py").write_text(TEXT)
    for _ in range(2):
        assert main(["run", str(tmp_path / "model.py"), "--random"]) == 0
    assert len(builds) == 1


def test_a_damaged_entry_is_built_again(builds, tmp_path):
    weft.compile(weft.parse(TEXT))
    (entry,) = (tmp_path / "executables").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1] + b"\xff")
    for _ in range(2):
        assert weft.compile(weft.parse(TEXT))(ZEROS).numpy().tolist() == [1, 2]
    assert len(builds) == 2


def weighted(table, matrix, transposed):
    """Weights that are used as they are, packed, and packed across their rows."""
    x = relax.Var("x", relax.TensorStructInfo([3], "int64"))
    builder = BlockBuilder()
    with builder.function("main", [x]):
        rows = ops.take(relax.Constant(ArrayData(table, copy=False)), x, axis=0)
        products = [
            ops.matmul(rows, relax.const(matrix)),
            ops.linear(rows, relax.const(transposed)),
        ]
        builder.emit_func_output(relax.Tuple([builder.emit(each) for each in products]))
    return builder.get()


def test_an_entry_leaves_out_the_weights_that_the_module_gives(builds, tmp_path):
    rng, picks = np.random.default_rng(0), np.array([5, 0, 499])
    table, matrix, linear = (
        rng.standard_normal(shape, "float32") for shape in [(500, 200), (200, 301), (30, 200)]
    )
    aligned = np.asarray(weft.runtime.tensor(table))
    misaligned = np.asarray(weft.runtime.tensor(np.append(np.float32(0), table)))[1:]
    built, found, copied = (
        weft.compile(weighted(each, matrix, linear))
        for each in (aligned, aligned, misaligned.reshape(table.shape))
    )
    (entry,) = (tmp_path / "executables").iterdir()
    assert len(builds) == 1 and entry.stat().st_size < matrix.nbytes
    for name, executable in ("built", built), ("found", found), ("copied", copied):
        for result, weight in zip(executable(picks), (matrix, linear.T), strict=True):
            np.testing.assert_allclose(result.numpy(), table[picks] @ weight, atol=1e-4)
        executable.save(tmp_path / f"{name}.weft")
        assert (tmp_path / f"{name}.weft").read_bytes() == (tmp_path / "built.weft").read_bytes()
    changed = weft.compile(weighted(aligned, matrix * 2, linear))(picks)[0].numpy()
    np.testing.assert_allclose(changed, table[picks] @ matrix * 2, atol=2e-4)
