"""Every server here is the test's own, on a free port of loopback."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import weft
from support.passes import module
from support.programs import PAIR, W, X, executable, line_of, main_reference
from weft.cli import main as weft_command
from weft.runtime import ArtifactError, ExecutionError, MismatchError, ShapeTuple
from weft.runtime.remote import RemoteError, RemoteTensor, RemoteTimeout, Server, connect
from weft.runtime.remote.access import split_address
from weft.runtime.remote.connection import needs_tls
from weft.runtime.remote.scratch import session_folder

pytest.importorskip("grpc")

TOKEN = "a-token-for-the-tests"

HELPERS = """
import os
from weft.runtime import register_func
register_func("pid", os.getpid)
register_func("token", lambda: os.environ.get("WEFT_TOKEN"))
register_func("crash", os.abort)
"""


def serving(**options):
    return Server(port=0, token=TOKEN, **options)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("helpers")
    (folder / "remote_helpers.py").write_text(HELPERS)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("WEFT_TOKEN", TOKEN)
        with Server(port=0, modules=["remote_helpers"]) as running:
            yield running


@pytest.fixture(scope="module")
def session(server):
    with connect(server.address, TOKEN) as opened:
        yield opened


@pytest.fixture(scope="module")
def vm(session):
    return session.load(executable())


@pytest.fixture(scope="module")
def unruly():
    calls = [
        f'@R.function(pure=False)\ndef {name}():\n    return R.call_packed("{name}")'
        for name in ("pid", "token", "crash")
    ]
    spin = """
        @T.prim_func
        def spin(A: T.Buffer((1,), "uint32")):
            while A[0] != T.uint32(1):
                A[0] = A[0] * T.uint32(2)
    """
    return weft.compile(module(*calls, spin), pipeline="plain")


def wait_until_gone(pid):
    for _ in range(500):
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z":
                return
        except OSError:
            return
        time.sleep(0.01)
    pytest.fail("the worker is still there")


def test_results_stay_remote_until_asked_for(vm):
    first = vm["main"](X, w=W)
    assert (type(first), first.shape, first.dtype) == (RemoteTensor, (3, 4), "float32")
    second = vm["main"](first, vm.session.tensor(W))
    np.testing.assert_allclose(second.numpy(), main_reference(main_reference()), rtol=1e-4)


def test_every_kind_of_value_crosses(vm):
    doubled, (sizes, difference), k = vm["parts"]((PAIR, ShapeTuple([5, 3])), float("inf"))
    assert (doubled.numpy().tolist(), sizes, difference, k) == ([2, 4], (15, 3), 2, float("inf"))
    assert type(sizes) is ShapeTuple
    add = vm["adder"](PAIR)
    assert vm["twice"](add, vm.invoke_closure(add, PAIR)).numpy().tolist() == [7, 14]
    out = np.zeros(2, "float32")
    vm["scale"](PAIR, out, np.float32(3))
    assert out.tolist() == [6, 3]
    with pytest.raises(RemoteError, match="cannot be sent"):
        vm["twice"](len, PAIR)


def test_a_tensor_larger_than_a_grpc_message_is_streamed(session):
    large = np.arange(3_000_001, dtype="int32")
    np.testing.assert_array_equal(session.tensor(large).numpy(), large)
    assert session.tensor(np.zeros((0, 2))).numpy().shape == (0, 2)


def test_stateful_calls_timing_and_profiles_work(vm):
    with pytest.raises(ExecutionError, match="call set_input first"):
        vm.invoke_stateful("main")
    vm.set_input("main", x=X, w=W)
    vm.invoke_stateful("main")
    vm.save_function("main", "saved", X, W)
    for result in (vm.get_outputs("main"), vm["saved"]()):
        np.testing.assert_allclose(np.asarray(result), main_reference(), rtol=1e-5)
    assert (vm.get_function_arity("main"), vm.get_function_param_name("main", 1)) == (2, "w")
    assert len(vm.time_evaluator("main", number=2, repeat=3)(X, W).results) == 3
    assert vm.time_evaluator("saved")().mean > 0
    assert {row.name for row in vm.profile("main").rows} >= {"matmul", "exp"}


def test_errors_keep_their_kind_and_their_line(vm):
    with pytest.raises(MismatchError, match="`w` of `main` must be 4"):
        vm["main"](X, X)
    with pytest.raises(ExecutionError) as caught:
        vm["lookup"](PAIR, np.array([5]))
    assert caught.value.location.line == line_of("R.take")


def test_a_session_says_what_to_compile_for(session):
    mod = module("@R.function\ndef main(x: VEC):\n    return R.negative(x)")
    exe = weft.compile(mod, session.target, pipeline="plain")
    assert exe.machine_code.features == executable().machine_code.features
    assert session.load(exe)["main"](X[0]).numpy().tolist() == (-X[0]).tolist()


def test_the_run_command_uses_a_server(server, tmp_path):
    model, x, w, out = (str(tmp_path / name) for name in ("m.weft", "x.npy", "w.npy", "out.npy"))
    executable().save(model)
    np.save(x, X)
    np.save(w, W)
    assert (
        weft_command(["run", model, x, w, "--remote", server.address, "--profile", "-o", out]) == 0
    )
    np.testing.assert_allclose(np.load(out), main_reference(), rtol=1e-5)


def test_uploads_have_plain_names_and_whole_contents(session, tmp_path):
    path = tmp_path / "model.weft"
    executable().save(path)
    session.upload(path)
    assert session.load_module("model.weft")["count"](1, PAIR).numpy().tolist() == [2, 3]
    for name in ("../x", "a/b", ".."):
        with pytest.raises(RemoteError, match="plain file name"):
            session.upload(path, name)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ArtifactError, match="damaged"):
        session.load(path)


def test_a_crash_costs_only_its_own_client(server, vm, unruly):
    with connect(server.address, TOKEN) as other:
        functions = other.load(unruly)
        assert functions["token"]() is None
        with pytest.raises(RemoteError, match="only in the session that made it"):
            vm["main"](other.tensor(X), W)
        with pytest.raises(RemoteError, match=r"process died \(Aborted\)"):
            functions["crash"]()
        with pytest.raises(RemoteError, match="is closed"):
            functions["pid"]()
    assert vm["count"](1, PAIR).numpy().tolist() == [2, 3]


def test_the_clients_timeout_ends_a_hung_worker(server, vm, unruly):
    with connect(server.address, TOKEN) as other:
        functions = other.load(unruly)
        pid, other.timeout = functions["pid"](), 0.3
        with pytest.raises(RemoteTimeout, match=r"no answer in 0\.3 s"):
            functions["spin"](np.uint32([0]))
    wait_until_gone(pid)
    assert vm["count"](1, PAIR).numpy().tolist() == [2, 3]


def test_the_servers_timeout_ends_a_hung_worker(unruly):
    with serving(timeout=0.5) as strict, connect(strict.address, TOKEN) as opened:
        with pytest.raises(RemoteTimeout, match=r"server's limit of 0\.5 s"):
            opened.load(unruly)["spin"](np.uint32([0]))


def test_sessions_are_limited_in_number_and_uploads_in_size():
    with serving(max_sessions=1, max_upload_bytes=10_000) as small:
        with connect(small.address, TOKEN) as first:
            with pytest.raises(RemoteError, match="as many clients"):
                connect(small.address, TOKEN)
            with pytest.raises(RemoteError, match="upload limit of 10,000"):
                first.tensor(np.zeros(5_000_000, "int8"))
        with connect(small.address, TOKEN) as second:
            assert second.tensor(PAIR).numpy().tolist() == [1, 2]


def test_an_idle_session_is_ended():
    with serving(idle_timeout=1) as strict, connect(strict.address, TOKEN) as opened:
        time.sleep(2)
        with pytest.raises(RemoteError, match="idle"):
            opened.empty((1,))


def test_a_token_is_always_needed(server, monkeypatch):
    monkeypatch.delenv("WEFT_TOKEN")
    for token in (TOKEN[:-1], TOKEN + "x"):
        with pytest.raises(RemoteError, match="the token is wrong"):
            connect(server.address, token)
    for start in (
        lambda: connect(server.address),
        lambda: Server(port=0),
        lambda: Server(port=0, token=""),
    ):
        with pytest.raises(RemoteError, match="a token is required"):
            start()


def test_it_listens_on_loopback_and_shares_its_port_with_nobody(server):
    assert server.address.startswith("127.0.0.1:")
    with pytest.raises(RemoteError, match="cannot listen"):
        Server(port=server.port, token=TOKEN)


def test_off_loopback_needs_tls_and_a_long_token(monkeypatch):
    monkeypatch.setattr("grpc.server", lambda *_, **__: pytest.fail("it went on to listen"))
    for host in ("0.0.0.0", "::", "", "localhost.invalid"):
        with pytest.raises(RemoteError, match="needs TLS"):
            Server(host, 0, token=TOKEN)
        assert needs_tls(host, None)
    with pytest.raises(RemoteError, match="at least 16 characters"):
        Server("0.0.0.0", 0, token="short", cert_file="cert", key_file="key")
    with pytest.raises(RemoteError, match="both a certificate and its key"):
        serving(cert_file="cert")


@pytest.mark.parametrize(
    "address", ["", "host:", "host:0", "host:70000", "a b:1", "scheme://host:1"]
)
def test_an_address_is_a_host_and_a_port(address):
    with pytest.raises(RemoteError, match="HOST:PORT"):
        split_address(address)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_tls_admits_only_clients_that_trust_the_certificate(tmp_path):
    def make(name):
        cert, key = tmp_path / f"{name}.pem", tmp_path / f"{name}.key"
        request = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        )
        options = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
        subprocess.run([*request.split(), *options], check=True, capture_output=True)
        return cert, key

    (cert, key), (stranger, _) = make("server"), make("stranger")
    with serving(cert_file=cert, key_file=key) as secure:
        with connect(secure.address, TOKEN, ca_file=cert) as opened:
            assert opened.tensor(PAIR).numpy().tolist() == [1, 2]
        for ca_file in (None, stranger):
            with pytest.raises(RemoteError, match="cannot reach"):
                connect(secure.address, TOKEN, ca_file=ca_file)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_the_command_makes_a_token_and_takes_its_workers_with_it(tmp_path, unruly, ending):
    # The second way needs nothing of Weft but a copy of `runtime/`.
    package = "weft" if ending == signal.SIGTERM else "alone"
    shutil.copytree(Path(weft.runtime.__file__).parent, tmp_path / "alone" / "runtime")
    (tmp_path / "helpers.py").write_text(HELPERS.replace("weft.", f"{package}."))
    start = ["weft", "serve"] if package == "weft" else ["alone.runtime.remote"]
    command = [sys.executable, "-m", *start, "--port", "0", "--import", "helpers"]
    environment = {**os.environ, "WEFT_TOKEN": "", "TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            address = process.stdout.readline().split()[-1]
            token = process.stdout.readline().strip().removeprefix("WEFT_TOKEN=")
            with closing(connect(address, token)) as opened:
                pid = opened.load(unruly)["pid"]()
                process.send_signal(ending)
                assert process.wait(20) == (-ending if ending == signal.SIGKILL else 0)
                wait_until_gone(pid)
                assert not list(tmp_path.glob("weft-serve-*"))
        finally:
            process.kill()


def test_a_new_server_removes_only_abandoned_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (abandoned := tmp_path / f"weft-serve-{'a' * 24}").mkdir()
    (abandoned / "upload").touch()
    (users := tmp_path / "weft-serve-logs").mkdir()
    with session_folder() as in_use, serving():
        assert set(tmp_path.iterdir()) == {users, Path(in_use)}
