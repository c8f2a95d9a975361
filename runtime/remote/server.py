"""Accept clients, and give each a worker process. The server itself loads and runs nothing."""

from __future__ import annotations

import hmac
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NoReturn

from typing_extensions import Self

from ..extras import import_extra
from . import access, wire
from .access import FilePath
from .scratch import remove_abandoned_folders, session_folder
from .wire import RemoteError

_SPARE_THREADS = 4
"""Extra threads, which reject clients while every session is taken."""
_START_SECONDS = 60


class _WorkerProcess:
    """A worker in a folder and a process group of its own, without the server's token."""

    def __init__(self, folder: str, modules: Sequence[str]) -> None:
        environment = {k: v for k, v in os.environ.items() if k != access.TOKEN_VARIABLE}
        environment["TMPDIR"] = folder
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        self._process = subprocess.Popen(
            [sys.executable, "-u", "-m", f"{__package__}.worker", folder, *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=folder,
            env=environment,
            start_new_session=True,
        )
        self._lock = threading.Lock()

    def write(self, chunk: bytes) -> None:
        assert self._process.stdin is not None
        self._process.stdin.write(chunk)
        self._process.stdin.flush()

    def read(self, count: int) -> bytes:
        assert self._process.stdout is not None
        return self._process.stdout.read(count)

    def kill(self) -> str:
        """End the worker and all that it started, and say how it ended."""
        with self._lock:
            # Once the process has been waited for, its pid may be reused.
            if self._process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            code = self._process.wait()
        return signal.strsignal(-code) or f"signal {-code}" if code < 0 else f"exit code {code}"

    def close(self) -> None:
        self.kill()
        with suppress(OSError):
            self._process.__exit__(None, None, None)


class Server:
    """A listening server. Whoever has its token can run any code as the user that it runs as.

    Off loopback it needs TLS, and a token of at least 16 characters. `timeout` bounds the work
    of one request, and `idle_timeout` each wait for the client. `modules` are imported by each
    worker, so that they can register functions and external runtimes.
    """

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = access.DEFAULT_PORT,
        *,
        token: str | None = None,
        cert_file: FilePath | None = None,
        key_file: FilePath | None = None,
        max_upload_bytes: int = 4 << 30,
        max_sessions: int = 16,
        timeout: float | None = 600,
        idle_timeout: float | None = 3600,
        modules: Sequence[str] = (),
    ) -> None:
        self._token = access.checked_token(token)
        self._timeout = access.checked_seconds(timeout, "timeout")
        self._idle_timeout = access.checked_seconds(idle_timeout, "idle_timeout")
        if not 0 <= port < 1 << 16 or max_upload_bytes < 1 or max_sessions < 1:
            raise RemoteError("the port is from 0 to 65535, and each limit is at least 1")
        _check_exposure(host, self._token, cert_file, key_file)
        remove_abandoned_folders()
        self._max_upload_bytes = max_upload_bytes
        self._modules = tuple(modules)
        self._seats = threading.BoundedSemaphore(max_sessions)
        self._grpc = grpc = import_extra("grpc", "remote")
        self._threads = ThreadPoolExecutor(max_sessions + _SPARE_THREADS)
        session = {wire.METHOD: grpc.stream_stream_rpc_method_handler(self._session)}
        self._server = grpc.server(
            self._threads,
            [grpc.method_handlers_generic_handler(wire.SERVICE, session)],
            options=[
                # Otherwise another process could listen on the port too, and be sent the token.
                ("grpc.so_reuseport", 0),
                ("grpc.max_receive_message_length", wire.CHUNK_BYTES),
                *wire.KEEPALIVE_OPTIONS,
            ],
        )
        host = "127.0.0.1" if host == "localhost" else host
        self.port = self._listen(access.join_address(host, port), cert_file, key_file)
        self.address = access.join_address(host, self.port)
        self._server.start()

    def _listen(self, address: str, cert_file: FilePath | None, key_file: FilePath | None) -> int:
        try:
            if cert_file is None or key_file is None:
                return self._server.add_insecure_port(address)
            pair = access.read_file(key_file, "key"), access.read_file(cert_file, "certificate")
            return self._server.add_secure_port(address, self._grpc.ssl_server_credentials([pair]))
        except RuntimeError:
            keys = "" if cert_file is None else ", or the certificate and the key are not a pair"
            reason = f"the port is taken, or the host is not this machine{keys}"
            raise RemoteError(f"cannot listen on {address}: {reason}") from None

    def wait(self) -> None:
        self._server.wait_for_termination()

    def stop(self) -> None:
        """End every session, and its worker."""
        self._server.stop(None).wait()
        self._threads.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _refuse(self, context: Any, status: str, reason: str) -> NoReturn:
        context.abort(getattr(self._grpc.StatusCode, status), reason)
        raise AssertionError("abort raises")

    def _session(self, requests: Iterator[bytes], context: Any) -> Iterator[bytes]:
        given = str(dict(context.invocation_metadata()).get("authorization", ""))
        if not hmac.compare_digest(
            given.encode(errors="replace"), f"Bearer {self._token}".encode()
        ):
            self._refuse(context, "UNAUTHENTICATED", "the token is wrong")
        if not self._seats.acquire(blocking=False):
            self._refuse(context, "RESOURCE_EXHAUSTED", "it has as many clients as it allows")
        try:
            with session_folder() as folder:
                worker = _WorkerProcess(folder, self._modules)
                try:
                    if context.add_callback(worker.kill):
                        yield from self._relay(wire.stream_reader(requests), worker, context)
                finally:
                    worker.close()
        finally:
            self._seats.release()

    def _relay(self, read: wire.Read, worker: _WorkerProcess, context: Any) -> Iterator[bytes]:
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            worker.kill()

        # The first answer also waits for the worker to start.
        allowed = self._timeout and self._timeout + _START_SECONDS
        try:
            while self._forward_request(read, worker, context):
                with wire.deadline(allowed, expire):
                    lengths = wire.read_lengths(worker.read)
                allowed = self._timeout
                with wire.deadline(self._idle_timeout, context.cancel):
                    yield wire.LENGTHS.pack(*lengths)
                    yield from wire.read_chunks(worker.read, sum(lengths))
        except (EOFError, BrokenPipeError):
            if expired.is_set():
                reason = f"the request ran for more than the server's limit of {self._timeout:g} s"
                self._refuse(context, "DEADLINE_EXCEEDED", reason)
            self._refuse(context, "ABORTED", f"this session's process died ({worker.kill()})")

    def _forward_request(self, read: wire.Read, worker: _WorkerProcess, context: Any) -> bool:
        """Pass one request on to the worker; false if the client has left."""
        try:
            with wire.deadline(self._idle_timeout, context.cancel):
                lengths = wire.read_lengths(read)
                if sum(lengths) > self._max_upload_bytes:
                    limit = self._max_upload_bytes
                    reason = f"{sum(lengths):,} bytes exceed its upload limit of {limit:,}"
                    self._refuse(context, "RESOURCE_EXHAUSTED", reason)
                worker.write(wire.LENGTHS.pack(*lengths))
                for chunk in wire.read_chunks(read, sum(lengths)):
                    worker.write(chunk)
        except (EOFError, self._grpc.RpcError):
            return False
        return True


def _check_exposure(
    host: str, token: str, cert_file: FilePath | None, key_file: FilePath | None
) -> None:
    if (cert_file is None) != (key_file is None):
        raise RemoteError("TLS needs both a certificate and its key")
    if access.is_loopback(host):
        return
    if cert_file is None:
        raise RemoteError(
            f"{host!r} is not a loopback address, so the server needs TLS: "
            "give it a certificate and a key"
        )
    if len(token) < access.SHORTEST_PUBLIC_TOKEN:
        raise RemoteError(
            f"off loopback, a token has at least {access.SHORTEST_PUBLIC_TOKEN} characters"
        )
