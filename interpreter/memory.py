"""Pointers, and the bounds-checked memory views that implement buffers.

An index may be an array, with one element for each of the iterations that run at once;
a `mask` then says which of them really make the access.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..ir import dtype_info, tir
from .errors import InterpreterError
from .scalars import Value, numpy_dtype

Mask = np.ndarray | None

_WORTH_A_STRIDED_VIEW = 4096
_ALIGNMENT = 8


def poisoned_bytes(count: int, dtype: str = "uint8") -> np.ndarray:
    """Allocate poisoned memory, which reads as NaN, -1 or true so that a use of it is noticed."""
    try:
        return np.full(count, 1 if dtype_info(dtype).kind == "bool" else 0xFF, np.uint8)
    except (MemoryError, ValueError):
        raise InterpreterError(f"cannot allocate {count} bytes") from None


def as_offset(value: Value) -> Any:
    """An integer value in a type whose arithmetic does not overflow."""
    return value.astype(np.int64, copy=False) if isinstance(value, np.ndarray) else int(value)


def active(condition: Value, mask: Mask) -> Value:
    """Where `condition` holds among the iterations that `mask` lets run."""
    return condition if mask is None else condition & mask


def first_where(value: Value, condition: Value) -> Any:
    """The element of `value` at the first place where `condition` holds."""
    value, condition = np.broadcast_arrays(value, condition)
    return value[condition][0].item()


@dataclass(frozen=True, slots=True)
class Pointer:
    """An address `offset` bytes into the allocation `memory[start : start + size]`."""

    memory: np.ndarray
    size: int
    start: Any = 0
    offset: Any = 0

    @staticmethod
    def allocate(size: int, dtype: str, copies: tuple[int, ...] = ()) -> Pointer:
        """Allocate memory, with a separate copy for each of `copies` vectorised iterations."""
        pitch = -(-size // _ALIGNMENT) * _ALIGNMENT
        count = math.prod(copies)
        start = np.arange(count).reshape(copies) * pitch if count > 1 else 0
        return Pointer(poisoned_bytes(pitch * count, dtype), size, start)

    @staticmethod
    def to(array: np.ndarray) -> Pointer:
        """The memory from the first element of `array`, whose strides are positive, to its last."""
        last = sum((size - 1) * step for size, step in zip(array.shape, array.strides, strict=True))
        size = last + array.itemsize if array.size else 0
        first = array[(*[slice(0, 1)] * array.ndim, ...)].reshape(-1).view(np.uint8)
        return Pointer(as_strided(first, (size,), (1,)), size)

    def moved(self, byte_count: Any) -> Pointer:
        return replace(self, offset=self.offset + byte_count)


class Strided(NamedTuple):
    """The addresses `first + sum(steps * position)`, for each position in `shape`."""

    first: int
    steps: tuple[int, ...]
    shape: tuple[int, ...]

    @staticmethod
    def of(terms: Sequence[Any]) -> Strided | None:
        """The sum of `terms`, if each of them is evenly spaced along every axis."""
        shape = np.broadcast_shapes(*map(np.shape, terms))
        first, steps = 0, [0] * len(shape)
        for term in map(np.asarray, terms):
            first += int(term.flat[0])
            for axis in range(-term.ndim, 0):
                if term.shape[axis] > 1:
                    gaps = np.diff(term, axis=axis)
                    if (gaps != gaps.flat[0]).any():
                        return None
                    steps[axis] += int(gaps.flat[0])
        return Strided(first, tuple(steps), shape)

    def is_one_to_one(self) -> bool:
        """Whether each stride exceeds the combined reach of all the smaller ones."""
        reach = 0
        for step, size in sorted(zip(map(abs, self.steps), self.shape, strict=True)):
            if size > 1 and step <= reach:
                return False
            reach += step * (size - 1)
        return True

    def window(self, elements: np.ndarray) -> np.ndarray:
        steps = [step * elements.itemsize for step in self.steps]
        # NumPy's array interface cannot name the dtypes that ml_dtypes adds.
        raw = elements[self.first :].view(f"V{elements.itemsize}")
        return as_strided(raw, self.shape, steps).view(elements.dtype)


class View:
    """A buffer, once its pointer and its sizes are known."""

    def __init__(
        self,
        buffer: tir.Buffer,
        pointer: Pointer,
        shape: Sequence[Any],
        strides: Sequence[Any] = (),
        elem_offset: Any = 0,
    ) -> None:
        dtype = numpy_dtype(buffer.dtype)
        self.buffer = buffer
        self.pointer = pointer
        self.shape = shape
        self.strides = strides or [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        self.elem_offset = elem_offset
        self.lanes = dtype_info(buffer.dtype).lanes
        whole = pointer.memory.size // dtype.itemsize * dtype.itemsize
        self.elements = pointer.memory[:whole].view(dtype)
        self._start = pointer.start // dtype.itemsize
        self._size = pointer.size // dtype.itemsize
        self._origin = pointer.offset // dtype.itemsize + elem_offset * self.lanes
        # Published scripts declare views larger than their memory; only an access is an error.
        end = self._origin + (self.flat_index([size - 1 for size in shape]) + 1) * self.lanes
        forwards = all(np.all(stride >= 0) for stride in self.strides)
        self._fits = forwards and bool(np.all((self._origin >= 0) & (end <= self._size)))
        self.stop = end * dtype.itemsize
        """How many bytes into its allocation the view ends."""

    @property
    def fits(self) -> bool:
        """Whether the view is empty, or lies inside its allocation."""
        sizes = [int(np.min(size)) for size in self.shape]
        return min(sizes, default=0) >= 0 and (self._fits or 0 in sizes)

    def flat_index(self, indices: Sequence[Any]) -> Any:
        return sum(index * stride for index, stride in zip(indices, self.strides, strict=True))

    def address_of(self, indices: Sequence[Any]) -> Pointer:
        position = self.elem_offset + self.flat_index(indices)
        return self.pointer.moved(position * self.lanes * self.elements.itemsize)

    def terms(self, indices: Sequence[Any]) -> list[Any]:
        """Return the terms whose sum is the offset of `indices`. Each is a small array."""
        terms = [self._start + self._origin]
        terms += [i * (step * self.lanes) for i, step in zip(indices, self.strides, strict=True)]
        if self.lanes == 1:
            return terms
        places = np.atleast_1d(sum(terms))[..., None] + np.arange(self.lanes)
        return [places.reshape(*places.shape[:-2], -1)]

    def load(self, indices: Sequence[Any], mask: Mask) -> Value:
        terms = self._checked_terms(indices, mask, "read")
        if strided := _as_strided(terms):
            return strided.window(self.elements).copy(order="K")
        return self.elements[sum(terms)]

    def store(self, indices: Sequence[Any], value: Value, mask: Mask) -> None:
        if not self.elements.flags.writeable:
            raise InterpreterError(f"cannot write `{self.buffer.name}`: its memory is read-only")
        terms = self._checked_terms(indices, mask, "write")
        strided = _as_strided(terms)
        running = active(True, mask)
        if strided and strided.shape == np.broadcast(*terms, value, running).shape:
            np.copyto(strided.window(self.elements), value, where=running)
        elif mask is None and not isinstance(value, np.ndarray):
            self.elements[sum(terms)] = value
        else:
            places, values, chosen = np.broadcast_arrays(sum(terms), value, running)
            self.elements[places[chosen]] = values[chosen]

    def _checked_terms(self, indices: Sequence[Any], mask: Mask, verb: str) -> list[Any]:
        """`terms`, with the iterations that do not run moved in bounds."""
        safe = []
        for index, size in zip(indices, self.shape, strict=True):
            outside = (index < 0) | (index >= size)
            if outside is not False and np.any(outside):
                if np.any(culprits := active(outside, mask)):
                    shape = tuple(first_where(each, culprits) for each in self.shape)
                    raise self._out_of_bounds(verb, indices, culprits, f"its shape is {shape}")
                index = np.where(outside, 0, index)
            safe.append(index)
        terms = self.terms(safe)
        if self._fits:
            return terms
        places = sum(terms) - self._start
        outside = (places < 0) | (places >= self._size)
        culprits = active(outside, mask)
        if np.any(culprits):
            if self.lanes > 1:
                culprits = culprits.any(axis=-1, keepdims=True)
            reason = f"its memory has {self.pointer.size} bytes"
            raise self._out_of_bounds(verb, indices, culprits, reason)
        return [np.where(outside, 0, places) + self._start]

    def _out_of_bounds(
        self, verb: str, indices: Sequence[Any], culprits: Value, reason: str
    ) -> InterpreterError:
        place = ", ".join(str(first_where(index, culprits)) for index in indices)
        return InterpreterError(
            f"the {verb} of `{self.buffer.name}[{place}]` is out of bounds: {reason}"
        )


def _as_strided(terms: Sequence[Any]) -> Strided | None:
    """Express the addresses by strides, if that is much cheaper than enumerating them."""
    arrays = [term for term in terms if isinstance(term, np.ndarray)]
    if len(arrays) < 2:
        return None
    count = np.broadcast(*arrays).size
    if count < _WORTH_A_STRIDED_VIEW or 4 * sum(each.size for each in arrays) > count:
        return None
    return Strided.of(terms)
