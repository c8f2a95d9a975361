"""`tvm.rpc`: sessions with this process, or with a `weft serve`."""

from __future__ import annotations

import os
import secrets
from contextlib import suppress
from functools import partialmethod
from pathlib import Path
from typing import Any, ClassVar

from .. import runtime
from ..runtime import remote
from ..runtime.remote import RemoteError
from ..runtime.remote.access import TOKEN_VARIABLE, is_loopback, join_address
from .runtime_objects import RemoteDevice, device
from .utilities import TempDirectory


class RPCSession:
    """Takes files, and loads those that are modules."""

    def __init__(self) -> None:
        self._folder = TempDirectory()

    def _path(self, name: Any) -> Path:
        return Path(self._folder.relpath(os.path.basename(name)))

    def _uploaded(self, name: str) -> Path:
        if not self._path(name).is_file():
            raise RemoteError(f"nothing was uploaded as {name!r}")
        return self._path(name)

    def upload(self, data: Any, target: str | None = None) -> None:
        """Give the session a file, or bytes under the name `target`."""
        is_bytes = isinstance(data, (bytes, bytearray))
        if is_bytes and not target:
            raise RemoteError("bytes are uploaded under a name; give `target`")
        try:
            content = data if is_bytes else Path(data).read_bytes()
        except OSError as error:
            raise RemoteError(f"cannot read {data}: {error.strerror}") from None
        self._path(target or data).write_bytes(content)

    def download(self, path: str) -> bytearray:
        """The content of an uploaded file."""
        return bytearray(self._uploaded(path).read_bytes())

    def remove(self, path: str) -> None:
        """Forget an uploaded file."""
        self._uploaded(path).unlink()

    def load_module(self, path: str) -> Any:
        """The module in an uploaded file."""
        raise NotImplementedError

    def device(self, dev_type: Any, dev_id: int = 0) -> Any:
        """One of the session's devices."""
        return device(dev_type, dev_id)

    def _of_kind(self, kind: str, dev_id: int = 0) -> Any:
        return self.device(kind, dev_id)

    cpu, cuda = partialmethod(_of_kind, "cpu"), partialmethod(_of_kind, "cuda")
    cl = partialmethod(_of_kind, "opencl")


class LocalSession(RPCSession):
    """A session with this process itself, for trying a program that is meant for a server."""

    def load_module(self, path: str) -> runtime.Executable:
        return runtime.load_module(self._uploaded(path))

    def get_function(self, name: str) -> Any:
        """A registered function."""
        return runtime.get_global_func(name)


class _RemoteModule:
    """A module on a server."""

    entry_name = "main"

    def __init__(self, session: remote.Session, name: str) -> None:
        self._session, self._name = session, name
        self._machine = session.load_module(name)
        self.time_evaluator = self._machine.time_evaluator

    def remote_machine(self, place: RemoteDevice | list[RemoteDevice]) -> Any:
        """A VM of its own for this module."""
        place = place[0] if isinstance(place, list) else place
        if not isinstance(place, RemoteDevice):
            raise RemoteError("a remote module runs on a remote device, such as session.cpu()")
        return self._session.load_module(self._name, place.device)

    def __getitem__(self, name: str) -> Any:
        return self._machine[name]

    get_function = __getitem__

    def __call__(self, *args: Any) -> Any:
        return self[self.entry_name](*args)


class _RemoteSession(RPCSession):
    """A server keeps no files, so each stays here until it is loaded."""

    def __init__(self, session: remote.Session) -> None:
        super().__init__()
        self._session = session

    def load_module(self, path: str) -> _RemoteModule:
        file = self._uploaded(path)
        self._session.upload(file)
        return _RemoteModule(self._session, file.name)

    def device(self, dev_type: Any, dev_id: int = 0) -> RemoteDevice:
        return RemoteDevice(self._session, device(dev_type, dev_id))


class Server:
    """A `weft serve` inside this process, on the first free port from `port` to `port_end`.

    Its token is `$WEFT_TOKEN`, or else a new one that only `connect` in this process knows.
    """

    tokens: ClassVar[dict[int, str]] = {}
    """Those of the running servers, by port."""

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 9091,
        port_end: int = 9199,
        *,
        key: str = "",
        silent: bool = False,
    ) -> None:
        if not is_loopback(host):
            raise RemoteError(f"to serve on {host}, run `weft serve` with TLS and a token")
        token = os.environ.get(TOKEN_VARIABLE) or secrets.token_urlsafe()
        self._server = _listening(host, range(port, max(port + 1, port_end)), token)
        self.host, self.port = host, int(self._server.address.rpartition(":")[2])
        Server.tokens[self.port] = token

    def terminate(self) -> None:
        """Stop the server, and end its sessions."""
        if Server.tokens.pop(self.port, None) is not None:
            self._server.stop()


def _listening(host: str, ports: range, token: str) -> remote.Server:
    for port in ports[:-1]:
        with suppress(RemoteError):
            return remote.Server(host, port, token=token)
    return remote.Server(host, ports[-1], token=token)


def connect(url: str, port: int, key: str = "", session_timeout: float = 0) -> RPCSession:
    """Open a session with a `weft serve`, whose token is `key` or else `$WEFT_TOKEN`."""
    token = (Server.tokens.get(port) if is_loopback(url) else None) or key or None
    return _RemoteSession(
        remote.connect(join_address(url, port), token, timeout=session_timeout or None)
    )
