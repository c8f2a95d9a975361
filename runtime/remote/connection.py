"""The client's end of a session's stream: one request at a time, each under a time limit."""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..extras import import_extra
from . import access, wire
from .access import FilePath
from .wire import RemoteError, RemoteTimeout


def needs_tls(host: str, ca_file: FilePath | None) -> bool:
    """Whether to use TLS. A token never leaves this machine unencrypted."""
    return ca_file is not None or not access.is_loopback(host)


def _drain(messages: queue.SimpleQueue[Iterable[bytes] | None]) -> Iterator[bytes]:
    for message in iter(messages.get, None):
        yield from message


class Connection:
    """One stream to a server. A failure or a timeout closes it, and the server ends its worker."""

    def __init__(self, address: str, token: str, ca_file: FilePath | None) -> None:
        host, port = access.split_address(address)
        self.address = access.join_address(host, port)
        self._grpc = grpc = import_extra("grpc", "remote")
        options = [("grpc.use_local_subchannel_pool", 1), *wire.KEEPALIVE_OPTIONS]
        if access.is_loopback(host):
            options.append(("grpc.enable_http_proxy", 0))
        # The scheme keeps a host called "unix" from being read as one.
        target = f"dns:///{self.address}"
        if needs_tls(host, ca_file):
            roots = None if ca_file is None else access.read_file(ca_file, "certificate")
            self._channel = grpc.secure_channel(
                target, grpc.ssl_channel_credentials(roots), options
            )
        else:
            self._channel = grpc.insecure_channel(target, options)
        self._messages: queue.SimpleQueue[Iterable[bytes] | None] = queue.SimpleQueue()
        open_stream = self._channel.stream_stream(f"/{wire.SERVICE}/{wire.METHOD}")
        metadata = [("authorization", f"Bearer {token}")]
        self._stream = open_stream(_drain(self._messages), metadata=metadata)
        self._read = wire.stream_reader(self._stream)
        self._lock = threading.Lock()
        self.is_open = True

    def close(self) -> None:
        self.is_open = False
        self._messages.put(None)
        self._stream.cancel()
        self._channel.close()

    def exchange(self, message: Iterable[bytes], timeout: float | None) -> tuple[Any, np.ndarray]:
        """Send a request, and give the header and the payload of its reply."""
        with self._lock:
            if not self.is_open:
                raise RemoteError(f"the session with {self.address} is closed")
            expired = threading.Event()
            try:
                with wire.deadline(timeout, lambda: (expired.set(), self._stream.cancel())):
                    self._messages.put(message)
                    header, size = wire.read_header(self._read)
                    return header, wire.read_payload(self._read, size)
            except BaseException as error:
                # Half a reply may be unread, so the stream cannot serve another request.
                self.close()
                if not isinstance(error, (self._grpc.RpcError, EOFError, ValueError)):
                    raise
                if expired.is_set():
                    raise RemoteTimeout(f"{self.address} gave no answer in {timeout:g} s") from None
                raise self._failure(error) from None

    def _failure(self, error: Any) -> RemoteError:
        if not isinstance(error, self._grpc.RpcError):
            return RemoteError(f"{self.address} broke off the session, or does not speak Weft")
        status, details = error.code().name, error.details()
        if status == "UNAVAILABLE":
            return RemoteError(f"cannot reach {self.address}: {details}")
        if status == "CANCELLED":
            return RemoteError(f"{self.address} ended the session: it stopped, or was left idle")
        kind = RemoteTimeout if status == "DEADLINE_EXCEEDED" else RemoteError
        return kind(f"{self.address} ended the session: {details}")
