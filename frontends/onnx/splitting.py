"""Read a model's large tensors straight into arrays, and leave the rest of its file to protobuf.

Protobuf would copy each weight three times, into memory that kernels cannot use as it is. Here only
the framing of its messages is read: each field has a tag and, unless it is a number, a length.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from ...runtime.tensors import empty

_TENSOR = {9: None}
_WAYS_TO_RAW_DATA: Mapping[int, Any] = {7: {5: _TENSOR, 1: {5: {5: _TENSOR}}}}
"""By field number: the graph, then an initializer, or the tensor in an attribute of a node."""
_NUMBER, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_LARGE_BYTES = 1 << 12
_MAX_FIELDS = 1 << 20


class _Unusual(Exception):
    """The file is damaged, or has too many fields to be worth reading here."""


def split_model(file: BinaryIO) -> tuple[bytes, dict[bytes, np.ndarray]]:
    """Return the serialised model with a key in place of each large `raw_data`, and those bytes."""
    if not file.seekable():
        return file.read(), {}
    splitter, size = _Splitter(file), file.seek(0, os.SEEK_END)
    try:
        return splitter.message(0, size, _WAYS_TO_RAW_DATA), splitter.arrays
    except _Unusual:
        file.seek(0)
        return file.read(), {}


class _Splitter:
    def __init__(self, file: BinaryIO) -> None:
        self.arrays: dict[bytes, np.ndarray] = {}
        self._file = file
        self._fields_left = _MAX_FIELDS

    def message(self, start: int, stop: int, ways: Mapping[int, Any]) -> bytes:
        """The message between two positions, less the large `raw_data` that `ways` lead to."""
        file, pieces, copied, position = self._file, [], start, start
        while position < stop:
            file.seek(position)
            number, kind = divmod(self._number(), 8)
            after_tag, size = file.tell(), self._size(kind)
            first = file.tell()
            position = first + size
            self._fields_left -= 1
            if position > stop or not number or not self._fields_left:
                raise _Unusual
            if size >= _LARGE_BYTES and number in ways:
                inner = ways[number]
                content = self.message(first, position, inner) if inner else self._key(size)
                pieces += self._read(copied, after_tag), _encoded(len(content)), content
                copied = position
        return b"".join([*pieces, self._read(copied, stop)])

    def _size(self, kind: int) -> int:
        """Read what follows a tag, and return how many more bytes the field has."""
        if kind in _FIXED_BYTES:
            return _FIXED_BYTES[kind]
        if kind not in (_NUMBER, _DELIMITED):
            raise _Unusual
        number = self._number()
        return number if kind == _DELIMITED else 0

    def _number(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            if not (byte := self._file.read(1)):
                break
            value |= (byte[0] & 127) << shift
            if byte[0] < 128:
                return value
        raise _Unusual

    def _read(self, start: int, stop: int) -> bytes:
        self._file.seek(start)
        return self._file.read(stop - start)

    def _key(self, size: int) -> bytes:
        """Read `size` bytes into an aligned array. Its key is random, so no file can forge it."""
        array, key = np.asarray(empty((size,), "uint8")), os.urandom(16)
        if self._file.readinto(array.data) != size:  # pyright: ignore[reportAttributeAccessIssue]
            raise _Unusual
        self.arrays[key] = array
        return key


def _encoded(number: int) -> bytes:
    digits = [number >> shift & 127 for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([digit | 128 for digit in digits[:-1]] + digits[-1:])
