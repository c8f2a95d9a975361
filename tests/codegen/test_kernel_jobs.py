"""Kernels are cached, and sent to workers, before they are scheduled."""

import shutil

import numpy as np
import pytest

import weft
from weft.codegen import kernel_jobs, workers
from weft.passes import PassContext, PassInstrument
from weft.runtime.errors import WeftError

DENSE = """@R.function
def main(x: R.Tensor(("n", 4), "float32")):
    y = R.matmul(x, R.const({weight}, "float32"))
    return R.nn.softmax(y)
"""
LOOKUP = """@T.prim_func
def main(A: T.Buffer((8,), "float32"), I: T.Buffer((4,), "int32"), B: T.Buffer((4,), "float32")):
    for i in range(4):
        with T.block("lookup"):
            v = T.axis.spatial(4, i)
            B[v] = A[I[v]]
"""


def dense(seed):
    weight = np.random.default_rng(seed).normal(size=(4, 40)).astype("float32")
    return weft.parse(DENSE.format(weight=weight.tolist())), weight


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    """The jobs that ran in this process, with a cache of the test's own."""
    monkeypatch.setenv("WEFT_CACHE_DIR", str(tmp_path))
    ran, run = [], kernel_jobs._Job.run
    monkeypatch.setattr(kernel_jobs._Job, "run", lambda job: ran.append(job) or run(job))
    return ran


def contents(executable):
    program = executable.program
    return program.kernels, program.remarks, program.sites, {*executable.machine_code.kernels}


def test_new_weights_are_packed_for_the_cached_kernels(jobs):
    x = np.random.default_rng(0).normal(size=(5, 4)).astype("float32")
    for seed in (1, 2):
        mod, weight = dense(seed)
        executable, powers = weft.compile(mod), np.exp(x @ weight)
        np.testing.assert_allclose(executable(x).numpy(), powers / powers.sum(1)[:, None], 1e-4)
        assert any(kernel.name.endswith("_packed") for kernel in executable.program.kernels)
        assert len(jobs) == len(executable.program.kernels)


def test_jobs_give_what_the_passes_give_one_after_another(jobs):
    mod, _ = dense(1)
    watched = weft.compile(mod, instruments=[PassInstrument()])
    assert not jobs
    assert contents(weft.compile(mod)) == contents(watched)
    assert jobs


def test_a_cached_kernel_shows_the_lines_that_it_has_now(jobs):
    arguments = np.zeros(8, "float32"), np.full(4, 9, "int32"), np.zeros(4, "float32")
    lines = []
    for shift, name in ((0, "first.py"), (3, "second.py")):
        executable = weft.compile(weft.parse("\n" * shift + LOOKUP, filename=name))
        with pytest.raises(WeftError, match=f"{name}:{6 + shift}"):
            executable(*arguments)
        places = [each.location for each in executable.program.remarks]
        assert {place.file for place in places} == {name}
        lines.append([place.line - shift for place in places])
    assert lines[0] == lines[1]
    assert len(jobs) == 1


def test_whatever_a_kernel_shows_or_does_is_in_its_key(jobs, tmp_path):
    def under(**settings):
        with PassContext(**settings):
            weft.compile(weft.parse(LOOKUP))

    for _ in range(2):
        under()
        under(opt_level=1)
        under(disabled_pass=["tir.VectorizeLoop"])
        under(config={"tir.disable_vectorize": True})
        weft.compile(weft.parse(LOOKUP), "llvm -mcpu=generic")
        weft.compile(weft.parse(LOOKUP.replace("A", "Table")))
        weft.compile(weft.parse(LOOKUP.replace("(8,)", "(9,)")))
        assert len(jobs) == 7
        shutil.rmtree(tmp_path / "executables")


def test_a_kernel_that_warns_is_not_kept(jobs, monkeypatch):
    def warning_remarks(func):
        weft.ir.diagnostic.warn(weft.ir.Diagnostic("a doubt"))
        return ()

    monkeypatch.setattr(kernel_jobs, "remarks_on", warning_remarks)
    for _ in range(2):
        with pytest.warns(Warning, match="a doubt"):
            weft.compile(weft.parse(LOOKUP))


def test_a_worker_gives_what_this_process_would(jobs, monkeypatch):
    def waiting(pool):
        for _, sent in pool._tasks:
            assert sent.result()
        return results(pool)

    monkeypatch.setenv("WEFT_CACHE_DIR", "")
    monkeypatch.setattr(kernel_jobs, "num_threads", lambda: 2)
    mod, results = dense(1)[0], workers.Workers.results
    with PassContext(opt_level=3):
        here = weft.compile(mod)
        jobs.clear()
        monkeypatch.setattr(kernel_jobs, "_HINTS_PER_WORKER", 1)
        monkeypatch.setattr(workers.Workers, "results", waiting)
        assert contents(weft.compile(mod)) == contents(here)
    assert not jobs
