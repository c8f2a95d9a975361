"""The wire protocol between a client and its worker.

A session is one gRPC stream of bytes in each direction, which the server only relays. A message
in it is two lengths, a JSON header, and a payload that holds the elements of its tensors.
"""

from __future__ import annotations

import json
import struct
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..artifacts.writing import Section
from ..dtypes import numpy_dtype
from ..errors import WeftError
from ..tensors import Tensor, empty
from ..values import ShapeTuple, as_value, is_array

SERVICE, METHOD = "weft.v1.Runtime", "Session"
CHUNK_BYTES = 1 << 20
"""The most that one gRPC message holds; gRPC's own limit is 4 MiB."""
KEEPALIVE_OPTIONS = (
    # Each side pings a silent peer, so that a lost network ends even a request with no time limit.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    # By default a server hangs up on a client that pings more than once in five minutes.
    ("grpc.http2.min_ping_interval_without_data_ms", 30_000),
)
LENGTHS = struct.Struct("<QQ")

Read = Callable[[int], bytes]
"""Gives up to so many bytes, and none only when the stream has ended."""


class RemoteError(WeftError):
    """A session cannot begin or go on, or its server refuses a request."""


class RemoteTimeout(RemoteError, TimeoutError):
    """A request took longer than the client or the server allows."""


@contextmanager
def deadline(seconds: float | None, expire: Callable[[], Any]) -> Iterator[None]:
    """Call `expire`, on another thread, if the `with` body takes longer than `seconds`."""
    if seconds is None:
        yield
        return
    timer = threading.Timer(seconds, expire)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def stream_reader(chunks: Iterator[bytes]) -> Read:
    pending = memoryview(b"")

    def read(count: int) -> bytes:
        nonlocal pending
        if not pending:
            pending = memoryview(next(filter(None, chunks), b""))
        taken, pending = pending[:count], pending[count:]
        return bytes(taken)

    return read


def read_chunks(read: Read, count: int) -> Iterator[bytes]:
    """Exactly `count` bytes, or an `EOFError`."""
    while count:
        chunk = read(min(count, CHUNK_BYTES))
        if not chunk:
            raise EOFError
        count -= len(chunk)
        yield chunk


def read_lengths(read: Read) -> tuple[int, int]:
    return LENGTHS.unpack(b"".join(read_chunks(read, LENGTHS.size)))


def read_header(read: Read) -> tuple[Any, int]:
    """A message's header, and the size of the payload that follows."""
    header_bytes, payload_bytes = read_lengths(read)
    return json.loads(b"".join(read_chunks(read, header_bytes))), payload_bytes


def read_payload(read: Read, count: int) -> np.ndarray:
    """A payload in aligned memory, so that its tensors are used where they lie."""
    payload, position = np.asarray(empty((count,), "uint8")), 0
    for chunk in read_chunks(read, count):
        payload.data[position : position + len(chunk)] = chunk
        position += len(chunk)
    return payload


def message_chunks(header: Any, size: int, pieces: Iterable[bytes | memoryview]) -> Iterator[bytes]:
    """A message whose payload is `pieces`, which have `size` bytes together."""
    text = json.dumps(header).encode()
    chunk = bytearray(LENGTHS.pack(len(text), size))
    for part in ([text], pieces):
        for piece in map(memoryview, part):
            while len(chunk) + len(piece) > CHUNK_BYTES:
                room = CHUNK_BYTES - len(chunk)
                yield bytes(chunk + piece[:room])
                chunk, piece = bytearray(), piece[room:]
            chunk += piece
    yield bytes(chunk)


def encode(value: Any, payload: Section, refer: Callable[[Any], Any]) -> Any:
    """`value` in JSON's types. `refer` gives a reference in place of what stays put, or None."""
    if value is None or (isinstance(value, (bool, int, float, str)) and not is_array(value)):
        return value
    if isinstance(value, ShapeTuple):
        return {"shape": value}
    if isinstance(value, (tuple, list)):
        return [encode(each, payload, refer) for each in value]
    if (reference := refer(value)) is not None:
        return {"reference": reference}
    if not is_array(value):
        raise RemoteError(f"a {type(value).__name__} cannot be sent to another process")
    tensor = as_value(value)
    return {"tensor": (tensor.dtype, tensor.shape, payload.add_array(np.asarray(tensor)))}


def decode(data: Any, payload: np.ndarray, resolve: Callable[[Any], Any]) -> Any:
    match data:
        case list():
            return tuple(decode(each, payload, resolve) for each in data)
        case {"shape": sizes}:
            return ShapeTuple(sizes)
        case {"reference": reference}:
            return resolve(reference)
        case {"tensor": (dtype, shape, offset)}:
            elements = payload[offset:][: np.prod(shape, dtype=int) * numpy_dtype(dtype).itemsize]
            return Tensor(elements.view(numpy_dtype(dtype)).reshape(shape))
        case _:
            return data
