"""Send requests to a session's worker, and refer to the tensors and functions that stay there."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from typing_extensions import Self

from .. import errors
from ..artifacts.writing import Section
from ..devices import Device
from ..tensors import as_tensor
from . import wire
from .connection import Connection
from .wire import RemoteError

_ERRORS = {
    kind.__name__: kind
    for kind in (
        errors.ArtifactError,
        errors.AssertionFailure,
        errors.ExecutionError,
        errors.MismatchError,
    )
}


class RemoteObject:
    """Something that stays with the server until this is dropped. A closure can be called."""

    def __init__(self, session: Channel, number: int) -> None:
        self.session = session
        self.number = number

    def __call__(self, *args: Any) -> Any:
        return self.session.request("invoke", self, args)

    def __del__(self) -> None:
        self.session.dropped.append(self.number)


class RemoteTensor(RemoteObject):
    """A tensor on the server. Passing it to a remote function moves no elements."""

    def __init__(
        self, session: Channel, number: int, dtype: str, shape: Iterable[int], device: str
    ) -> None:
        super().__init__(session, number)
        self.dtype = dtype
        self.shape = tuple(shape)
        self.ndim = len(self.shape)
        self.device = device

    def numpy(self) -> np.ndarray:
        """Download the elements."""
        return np.asarray(self.session.request("download", self))

    def copyfrom(self, source_array: Any) -> Self:
        self.session.request("copy", self, source_array)
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"<weft.RemoteTensor shape={self.shape}, {self.dtype}, at {self.session.address}>"


class Channel:
    """The part of a `Session` that makes requests and keeps track of remote objects."""

    def __init__(self, connection: Connection, timeout: float | None) -> None:
        self._connection = connection
        self.address = connection.address
        self.dropped: deque[int] = deque()
        """Objects to release, which the next request mentions."""
        self.timeout = timeout
        """The most seconds that a request may take, or None."""

    def request(self, name: str, *arguments: Any) -> Any:
        """Have the worker do one thing, and give its result."""
        payload = Section()
        encoded = wire.encode(arguments, payload, self._refer)
        return self._send(name, encoded, payload.size, payload.pieces)

    def _refer(self, value: Any) -> int | None:
        if not isinstance(value, RemoteObject):
            return None
        if value.session is not self:
            raise RemoteError("a remote value can be used only in the session that made it")
        return value.number

    def _resolve(self, reference: list[Any]) -> RemoteObject:
        return (RemoteTensor if len(reference) > 1 else RemoteObject)(self, *reference)

    def _send(self, name: str, arguments: Any, size: int, pieces: Iterable[Any]) -> Any:
        released: list[int] = []
        with suppress(IndexError):
            while True:
                released.append(self.dropped.pop())
        header = {"request": name, "arguments": arguments, "release": released}
        message = wire.message_chunks(header, size, pieces)
        reply, payload = self._connection.exchange(message, self.timeout)
        if "error" in reply:
            kind, text, *details = reply["error"]
            if details and details[0]:
                details[0] = errors.Location(*details[0])
            raise _ERRORS[kind](text, *details) if kind in _ERRORS else RemoteError(text)
        return wire.decode(reply["result"], payload, self._resolve)

    def empty(
        self, shape: Iterable[int], dtype: str = "float32", device: Device | str = "cpu"
    ) -> RemoteTensor:
        return self.request("empty", [int(size) for size in shape], dtype, str(device))

    def tensor(self, array: Any, device: Device | str = "cpu") -> RemoteTensor:
        """Upload an array once, to use in any number of calls."""
        source = as_tensor(array)
        return self.empty(source.shape, source.dtype, device).copyfrom(source)
