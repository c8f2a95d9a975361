import json
import os
import platform
import random
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import weft
from support.programs import MODES, PAIR, W, X, executable, main_reference
from weft.cli import main as weft_command
from weft.ir import relax
from weft.runtime import ArtifactError, Executable, ExecutionError, load_module
from weft.runtime.artifacts.layout import HEADER_BYTES, VERSION
from weft.runtime.artifacts.reading import read_version

SAMPLES = Path(__file__).parent / "samples"
"""`support.programs` when each version was new, compiled for "llvm -mcpu=x86-64"."""
NAME_THREADS = """
@T.prim_func
def main(A: T.Buffer((12,), "uint64")):
    for i in T.parallel(12):
        T.call_extern("int32", "usleep", 10000)
        A[i] = T.call_extern("uint64", "pthread_self")
"""
"""The source of the sample with threads."""


@pytest.fixture
def path(tmp_path):
    executable().save(tmp_path / "model.weft")
    return tmp_path / "model.weft"


def returning(*arrays):
    body = relax.Tuple([relax.Constant(each) for each in arrays])
    return weft.compile(relax.Function([], body, body.struct_info), pipeline="plain")


@pytest.mark.parametrize("mode", MODES)
def test_a_loaded_executable_is_the_saved_one(mode, tmp_path):
    executable(mode).save(tmp_path / "model.weft")
    loaded = load_module(tmp_path / "model.weft")
    (tmp_path / "model.weft").unlink()
    assert (loaded.exec_mode, loaded.as_text()) == (mode, executable(mode).as_text())
    assert loaded.program.functions == executable(mode).program.functions
    np.testing.assert_allclose(loaded(X, W).numpy(), main_reference(), rtol=1e-5)
    with pytest.raises(ExecutionError, match=r"R\.take\(table"):
        loaded["lookup"](PAIR, np.array([2]))


def test_constants_keep_their_bits(tmp_path):
    arrays = [np.float16("nan"), np.zeros((0, 3), "int8"), X > 0, X.astype(ml_dtypes.bfloat16)]
    returning(*arrays).save(tmp_path / "model.weft")
    for result, array in zip(load_module(tmp_path / "model.weft")(), arrays, strict=True):
        assert (result.dtype, result.shape) == (array.dtype.name, array.shape)
        assert result.numpy().tobytes() == array.tobytes()
        assert not np.asarray(result).flags.writeable


def test_weights_can_be_mapped(tmp_path):
    path = tmp_path / "weights.weft"
    returning(np.ones(3, "int8"), np.arange(1 << 20, dtype="int32")).save(path)
    weights = load_module(path, mmap=True)()[1]
    regions = [
        line.split()[0]
        for line in Path("/proc/self/maps").read_text().splitlines()
        if str(path) in line
    ]
    bounds = [[int(edge, 16) for edge in region.split("-")] for region in regions]
    assert any(start <= weights.data_ptr() < stop for start, stop in bounds)
    assert weights.data_ptr() % 64 == 0 and weights.numpy()[-1] == (1 << 20) - 1


@pytest.mark.parametrize("fill", [b"", b"\xff"], ids=["truncated", "overwritten"])
def test_a_loaded_model_is_unaffected_by_what_happens_to_its_file(tmp_path, fill):
    path, array = tmp_path / "weights.weft", np.arange(1 << 16, dtype="int32")
    returning(array).save(path)
    loaded = load_module(path)
    path.write_bytes(fill * path.stat().st_size)
    (weights,) = loaded()
    assert weights.data_ptr() % 64 == 0
    np.testing.assert_array_equal(weights.numpy(), array)


def test_saving_over_a_loaded_file_leaves_it_working(path):
    loaded = load_module(path, mmap=True)
    returning(PAIR).save(path)
    np.testing.assert_allclose(loaded(X, W).numpy(), main_reference(), rtol=1e-5)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the sample is x86-64 code")
@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_the_sample_of_each_version_still_runs(version):
    path = SAMPLES / f"version-{version}-x86_64.weft"
    assert read_version(path) == version
    sample = load_module(path)
    np.testing.assert_allclose(sample(X, W).numpy(), main_reference(), rtol=1e-5)
    assert sample["twice"](sample["adder"](PAIR), PAIR).numpy().tolist() == [5, 10]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the sample is x86-64 code")
@pytest.mark.parametrize("order", ["old new", "new old"])
def test_artifacts_of_two_versions_each_run_on_their_own_thread_pool(order, tmp_path):
    kernel = weft.parse(NAME_THREADS)
    weft.compile(kernel).save(tmp_path / "new")
    weft.compile(kernel, "llvm -mcpu=x86-64").save(tmp_path / "other")
    shutil.copy(SAMPLES / "version-1-threads-x86_64.weft", tmp_path / "old")
    script = """
import sys, threading
import numpy as np
from weft.runtime import load_module, native
native.set_num_threads(3)
workers, contexts = {}, {}
for name in [*sys.argv[1:], "other", *sys.argv[1:]]:
    executable, names = load_module(name), np.zeros(12, "uint64")
    executable(names)
    workers.setdefault(name, set()).update(set(names.tolist()) - {threading.get_ident()})
    contexts[name] = executable.linked.code.context
assert all(workers.values()) and not workers["old"] & workers["new"]
assert len(workers["new"] | workers["other"]) <= 2
assert contexts["old"] != contexts["new"] == contexts["other"]
native.set_num_threads(1)
for name in sys.argv[1:]:
    load_module(name)(names)
    assert set(names.tolist()) == {threading.get_ident()}
"""
    subprocess.run([sys.executable, "-c", script, *order.split()], cwd=tmp_path, check=True)


def test_it_runs_with_only_the_runtime(path, tmp_path):
    shutil.copytree(Path(weft.runtime.__file__).parent, tmp_path / "alone" / "runtime")
    script = """
import sys
sys.modules.update(dict.fromkeys(["weft", "llvmlite", "lark", "pygments", "rich"]))
import numpy as np
from alone.runtime import VirtualMachine, load_module
vm = VirtualMachine(load_module("model.weft"))
pair = np.float32([1, 2])
print(vm["count"](3, pair).numpy().tolist(), vm.profile("count", 1, pair).rows[0].calls)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stderr, done.stdout) == ("", "[4.0, 5.0] 1\n")


def test_every_mutation_is_refused(path):
    whole, chance = path.read_bytes(), random.Random(0)
    places = [*range(HEADER_BYTES), *range(len(whole) - 96, len(whole))]
    places += chance.sample(range(len(whole)), 150)
    mutants = [
        whole[:at] + bytes([whole[at] ^ 1 << chance.randrange(8)]) + whole[at + 1 :]
        for at in places
    ]
    mutants += [whole[:at] for at in (0, 5, 8, 11, 12, HEADER_BYTES - 1, *places[-20:])]
    mutants += [whole[:at] + b"\0" + whole[at:] for at in (*places[-20:], len(whole))]
    mutants.append(whole.replace(b"\n", b"\r\n"))
    for mutant in mutants:
        path.write_bytes(mutant)
        with pytest.raises(
            ArtifactError, match=r"cannot load .*model\.weft: .*(damaged|not a Weft)"
        ):
            load_module(path)


def test_the_check_of_the_weights_can_be_skipped(tmp_path):
    path = tmp_path / "model.weft"
    returning(np.uint8([1, 2])).save(path)
    path.write_bytes(path.read_bytes()[:-1] + b"\x07")
    assert load_module(path, verify_weights=False)()[0].numpy().tolist() == [1, 7]


def test_a_newer_format_is_named(path):
    whole = path.read_bytes()
    path.write_bytes(whole[:8] + (9).to_bytes(4, "little") + whole[12:])
    with pytest.raises(
        ArtifactError, match=f"version 9, but this Weft reads up to version {VERSION}"
    ):
        load_module(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "No such file"), (".", "regular file"), ("pipe", "regular file")],
)
def test_what_is_no_file_is_refused(tmp_path, name, message):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ArtifactError, match=message):
        load_module(tmp_path / name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": ("avx9000",)}, "with avx9000, which this machine lacks"),
        ({"triple": "riscv64-linux"}, "built for riscv64"),
    ],
)
def test_code_for_another_processor_is_refused_but_described(path, capsys, change, message):
    foreign = Executable(executable().program, executable().machine_code._replace(**change))
    foreign.save(path)
    for start in (lambda: load_module(path), lambda: weft.VirtualMachine(foreign)):
        with pytest.raises(ArtifactError, match=message):
            start()
    assert weft_command(["inspect", "--json", str(path)]) == 0
    assert message in json.loads(capsys.readouterr().out)["obstacle"]


def test_inspect_describes_an_artifact(path, capsys):
    assert weft_command(["inspect", "--bytecode", str(path)]) == 0
    text = capsys.readouterr().out
    assert "runs here  yes" in text and 'w: R.Tensor((4, 4), dtype="float32")' in text
    assert "call_kernel matmul" in text
    assert weft_command(["inspect", __file__]) == 1
    assert "not a Weft artifact" in capsys.readouterr().err
