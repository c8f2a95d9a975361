"""Real builds and measurements: in local workers, on a server, and on a Ray instance."""

import json
import os
import signal

import pytest

import weft
from support.tuning import model
from weft import cli, testing, tune
from weft.tune.jobs import Program, build_job, measure_job

pytest.importorskip("sklearn")

TARGET = weft.ir.as_target("llvm")


def kernel(*lines):
    body = "".join(f"    {line}\n" for line in lines)
    return weft.parse(f'@T.prim_func\ndef main(A: T.Buffer((4,), "float32")):\n{body}')


def test_bad_candidates_cost_only_themselves():
    kernels = [
        kernel("A[0] = T.float32(7)"),
        kernel("A[0] = T.float32(8)"),
        kernel("while A[1] < T.float32(5):", "    A[0] = A[0] + T.float32(1)"),
        kernel('T.call_extern("int32", "raise", 9)'),
        kernel("assert A[0] > T.float32(5), 'too small'"),
    ]
    infos = weft.analysis.prim_func_struct_info(kernels[0]).params
    with tune.LocalExecutor(1) as executor:
        built = executor.build([build_job(each, TARGET) for each in kernels])
        good, *bad = (Program(reply.blobs[0], {}) for reply in built)

        def measure(candidate):
            return next(executor.measure([measure_job(good, candidate, infos)]))[1]

        assert "wrong result" in measure(bad[0]).error
        assert "too small" in measure(bad[3]).error
        assert measure(bad[2]).error == "its process crashed"
        assert measure(good).header["seconds"] > 0
        os.kill(executor.workers[0].pid, signal.SIGKILL)
        assert measure(good).error is None
        executor.run_timeout = 0.3
        assert measure(bad[1]).error == "timed out after 0.3 s"


@pytest.fixture
def tune_command(tmp_path, monkeypatch, capsys):
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(model().script())

    def run(*flags):
        capsys.readouterr()
        code = cli.main(["tune", "model.py", "--size=n=8", "--workers=1", "--json", *flags])
        return code, json.loads(capsys.readouterr().out)

    return run


def test_the_command_tunes_reports_and_compiles(tune_command, tmp_path):
    code, result = tune_command("--trials=3", "-o", "model.weft")
    assert code == 0
    assert [(row["trials"], row["failures"]) for row in result["tasks"]] == [(2, 0), (1, 0)]
    written = {path.name for path in (tmp_path / "weft-tuning").iterdir()}
    assert written == {"database.jsonl", "tasks.csv", "trials.csv", "progress.svg"}
    arguments = testing.random_arguments(model()["main"])
    actual = weft.runtime.load_module("model.weft")(*arguments)
    testing.assert_allclose(actual, weft.interpret(model())["main"](*arguments), 1e-4, 1e-4)


@testing.requires_rpc
def test_measuring_on_a_server(tune_command, monkeypatch):
    from weft.runtime.remote import Server

    monkeypatch.setenv("WEFT_TOKEN", "the-token-of-this-test")
    with Server(port=0) as server:
        code, result = tune_command("--trials=1", "--remote", server.address)
        assert code == 0 and result["tasks"][0]["default_us"] > 0
        monkeypatch.setenv("WEFT_TOKEN", "a-mistyped-token")
        code, result = tune_command("--trials=2", "--remote", server.address)
    assert code == 1 and "cannot use the machine that measures" in result["errors"][0]["message"]


@pytest.fixture
def ray_address(tmp_path, monkeypatch):
    """A Ray instance of this test's own, which talks to nothing but the loopback address."""
    # Without this file, Ray asks the cloud providers' metadata services where it is running.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    ray = pytest.importorskip("ray")
    options = {"include_dashboard": False, "object_store_memory": 80 << 20, "log_to_driver": False}
    try:
        context = ray.init("local", num_cpus=1, **options)
    except Exception as error:
        # Ray's own node now and then fails to come up, before any of Weft's code has run.
        if "timed out during startup" not in str(error):
            raise
        ray.shutdown()
        context = ray.init("local", num_cpus=1, **options)
    yield context.address_info["address"]
    ray.shutdown()


def test_no_record_is_lost_when_rays_workers_are_killed(ray_address, tune_command, tmp_path):
    import ray

    with tune.RayExecutor(ray_address) as executor:
        agents = [*executor.measurers, *executor.builders]
        pids = ray.get([agent.pid.remote() for agent in agents])

        def kill_after_the_first(task, record, done):
            for pid in pids if done == 1 else ():
                os.kill(pid, signal.SIGKILL)

        options = {"executor": executor, "progress": kill_after_the_first, "sizes": {"n": 8}}
        tune.tune_relax(model(), None, None, tmp_path, 4, **options)
        assert set(pids).isdisjoint(ray.get([agent.pid.remote() for agent in agents]))
    trials = [each for each in tune.Database(tmp_path).records if not each.veto]
    assert len({str((each.task, each.decisions)) for each in trials}) == len(trials) == 4
    assert all(each.seconds > 0 for each in trials)

    code, result = tune_command("--trials=5", "--ray", ray_address, "--work-dir", str(tmp_path))
    assert code == 0 and sum(row["trials"] for row in result["tasks"]) == 5
