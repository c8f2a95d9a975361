"""Open a session with a server, and load executables there."""

from __future__ import annotations

import os

from typing_extensions import Self

from ..artifacts.writing import Artifact
from ..cpu import CPU
from ..devices import Device
from ..executable import Executable
from . import access, wire
from .access import FilePath
from .channel import Channel
from .connection import Connection
from .proxy import RemoteVirtualMachine
from .wire import RemoteError


def connect(
    address: str,
    token: str | None = None,
    *,
    ca_file: FilePath | None = None,
    timeout: float | None = None,
    connect_timeout: float | None = 30,
) -> Session:
    """Open a session with the `weft serve` at "HOST:PORT". `token` defaults to `$WEFT_TOKEN`.

    TLS is used off loopback, and wherever `ca_file` names the certificate to trust.
    A request that takes longer than `timeout` seconds ends the session.
    """
    limits = (
        access.checked_seconds(timeout, "timeout"),
        access.checked_seconds(connect_timeout, "connect_timeout"),
    )
    return Session(Connection(address, access.checked_token(token), ca_file), *limits)


class Session(Channel):
    """One process on the server, which ends when this is closed. `connect` makes one."""

    def __init__(
        self, connection: Connection, timeout: float | None, connect_timeout: float | None
    ) -> None:
        super().__init__(connection, connect_timeout)
        triple, name, features, *sizes = self.request("hello")
        self.timeout = timeout
        self.cpu = CPU(triple, name, frozenset(features), "generic", *sizes)
        """The server's processor."""

    @property
    def target(self) -> str:
        """What to give `weft.compile` for the server's processor."""
        features = ",".join(f"+{each}" for each in sorted(self.cpu.features))
        return f"llvm -mtriple={self.cpu.triple}" + (f" -mattr={features}" if features else "")

    @property
    def is_open(self) -> bool:
        return self._connection.is_open

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def upload(self, data: Executable | FilePath, target: str | None = None) -> None:
        """Send an executable, or a saved one, which `load_module(target)` then finds."""
        if isinstance(data, Executable):
            artifact = Artifact(data)
            self._send("upload", [target or "module"], artifact.size, artifact.pieces)
            return
        try:
            with open(data, "rb") as file:
                name, size = target or os.path.basename(data), os.fstat(file.fileno()).st_size
                self._send("upload", [name], size, wire.read_chunks(file.read, size))
        except RemoteError:
            raise
        except OSError as error:
            raise RemoteError(f"cannot read {os.fspath(data)}: {error.strerror}") from None

    def load_module(self, name: str, device: Device | str = "cpu") -> RemoteVirtualMachine:
        """A virtual machine for what was uploaded as `name`."""
        return self._load(name, device, forget=False)

    def load(
        self, executable: Executable | FilePath, device: Device | str = "cpu"
    ) -> RemoteVirtualMachine:
        """Upload an executable, or a saved one, and give a virtual machine for it."""
        name = (
            "the executable" if isinstance(executable, Executable) else os.path.basename(executable)
        )
        self.upload(executable, name)
        return self._load(name, device, forget=True)

    def _load(self, name: str, device: Device | str, forget: bool) -> RemoteVirtualMachine:
        return RemoteVirtualMachine(*self.request("load", name, str(device), forget))

    def set_num_threads(self, count: int | None) -> None:
        """Size the thread pool of this session's process."""
        self.request("set_num_threads", count)
