"""The attributes, output sizes and padding that convolution and pooling share."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ...builder import te
from ...ir import IRError, tir
from ...ir.node import set_field
from ...ir.tir import PrimExpr
from ..base import TypedOperator


class Spatial(TypedOperator):
    """An operator on a batch of channels, each with the spatial axes `letters`."""

    letters: ClassVar[str]

    @property
    def rank(self) -> int:
        return len(self.letters)

    def per_axis(self, name: str, least: int = 1) -> None:
        """Make the attribute `name` hold a number for each spatial axis."""
        self._repeat(name, (1, self.rank), least)

    def per_side(self, name: str) -> None:
        """Normalise the attribute `name` to the amounts before each axis, then those after."""
        self._repeat(name, (1, self.rank, 2 * self.rank), 0)

    def _repeat(self, name: str, lengths: tuple[int, ...], least: int) -> None:
        given = getattr(self, name)
        if len(given) not in lengths or any(
            isinstance(each, int) and each < least for each in given
        ):
            counts = " or ".join(map(str, sorted(set(lengths))))
            raise IRError(
                f"`{name}` of R.{self.name} is {counts} number(s) of at least {least}, "
                f"not {list(given)}"
            )
        set_field(self, name, given * (lengths[-1] // len(given)))


class Window(NamedTuple):
    """How a window slides along one axis. Sizes may be numbers or expressions."""

    size: Any
    stride: int
    dilation: int
    before: int
    after: Any

    @property
    def reach(self) -> Any:
        """The distance from the window's first element to just past its last."""
        return (self.size - 1) * self.dilation + 1

    @property
    def may_miss(self) -> bool:
        """Whether the window may lie wholly in the padding at the end."""
        return not isinstance(self.size, int) or self.after >= self.reach

    def places(self, length: Any) -> Any:
        """Count the window's positions along an axis of `length` elements and its padding."""
        return (length + (self.before + self.after - self.reach)) // self.stride + 1

    def position(self, place: Any, tap: Any) -> Any:
        """Return the padded index that window element `tap` reads at output position `place`."""
        return place * self.stride + tap * self.dilation


def windows_of(
    sizes: Sequence[Any], strides: Sequence[int], dilation: Sequence[int], padding: Sequence[int]
) -> list[Window]:
    rank = len(sizes)
    return list(map(Window, sizes, strides, dilation, padding[:rank], padding[rank:]))


def taps(windows: Sequence[Window], places: Sequence[int]) -> Iterator[tuple[tuple[Any, ...], ...]]:
    """Each element of the window, with the slices of a padded array that it slides over."""
    for tap in itertools.product(*[range(window.size) for window in windows]):
        slices = [
            slice(window.position(0, at), window.position(count, at), window.stride)
            for window, at, count in zip(windows, tap, places, strict=True)
        ]
        yield tap, (..., *slices)


def tap_axes(windows: Sequence[Window], letters: str) -> list[tir.IterVar]:
    """A reduction axis over each side of the window."""
    pairs = zip(windows, letters.lower(), strict=True)
    return [te.reduce_axis((0, window.size), f"r{letter}") for window, letter in pairs]


def margins_of(windows: Sequence[Window]) -> list[tuple[Any, Any]]:
    """The padding before and after every axis of a batch of channels."""
    return [(0, 0), (0, 0), *[(window.before, window.after) for window in windows]]


def padded(x: te.Tensor, margins: Sequence[tuple[Any, Any]], value: Any) -> te.Tensor:
    """`x` with `value` before and after each axis. A negative margin removes elements."""
    sides = [[tir.cast(each, "int64") for each in pair] for pair in margins]
    if all(tir.is_const(each, 0) for pair in sides for each in pair):
        return x

    def is_padding(margin: PrimExpr) -> bool:
        return not isinstance(margin, tir.IntImm) or margin.value > 0

    def element(*indices: PrimExpr) -> PrimExpr:
        inside = []
        for index, size, (before, after) in zip(indices, x.shape, sides, strict=True):
            inside += [before <= index] if is_padding(before) else []
            inside += [index < size + before] if is_padding(after) else []
        source = x(*[index - before for index, (before, _) in zip(indices, sides, strict=True)])
        return tir.if_then_else(tir.logical_and(*inside), source, tir.cast(value, x.dtype))

    shape = [size + (before + after) for size, (before, after) in zip(x.shape, sides, strict=True)]
    return te.compute(shape, element, "padded")


def padded_array(x: np.ndarray, margins: Sequence[tuple[int, int]], value: Any) -> np.ndarray:
    """`padded`, on NumPy."""
    if not margins:
        return x
    grown = np.pad(x, np.maximum(margins, 0), constant_values=x.dtype.type(value))
    kept = [slice(max(-before, 0), after if after < 0 else None) for before, after in margins]
    return grown[tuple(kept)]
