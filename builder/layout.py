"""Layout strings such as "NCHW4c", and the maps between two of them.

A capital letter is an axis. The same letter in lower case, after a factor, is the inner part
of that axis when it is split into blocks.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ..analysis.arith import simplify
from ..ir import IRError, tir
from ..ir.relax.struct_info import as_dims


class LayoutAxis(NamedTuple):
    """One position of a layout. Only a lower-case letter has a factor."""

    letter: str
    factor: int | None


@dataclass(frozen=True)
class Layout:
    """The order of a tensor's axes. It behaves as a sequence of their letters.

    Args:
        name: One capital letter for each axis. A number and a small letter add an inner block of an
            axis, as in "NCHW16c".

    Examples:
        >>> Layout("NCHW16c").index_of("W"), Layout("NCHW16c").factor_of("C")
        (3, 16)
    """

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch(
            r"([A-Z]|[1-9]\d{0,8}[a-z])*", self.name
        ):
            raise IRError(f'a layout is a string such as "NCHW" or "NCHW4c", not {self.name!r}')
        letters = list(self)
        for letter in letters:
            if letters.count(letter) > 1:
                raise IRError(f"the layout {self.name} has the axis {letter} twice")
            if letter.upper() not in letters:
                raise IRError(f"the layout {self.name} splits {letter.upper()}, which it lacks")

    @cached_property
    def axes(self) -> tuple[LayoutAxis, ...]:
        """Each axis's letter and, for an inner block, its size."""
        parts = re.findall(r"(\d*)([A-Za-z])", self.name)
        return tuple(
            LayoutAxis(letter, int(digits) if digits else None) for digits, letter in parts
        )

    def __len__(self) -> int:
        return len(self.axes)

    def __iter__(self) -> Iterator[str]:
        return (axis.letter for axis in self.axes)

    def __getitem__(self, index: int) -> str:
        return self.axes[index].letter

    def index_of(self, axis: str) -> int:
        """Return the position of an axis, or -1 if the layout does not have it.

        Args:
            axis: The axis's letter.
        """
        return list(self).index(axis) if axis in self else -1

    def factor_of(self, axis: str) -> int:
        """Return the size of an axis's inner block, or -1 if the axis is not split.

        Args:
            axis: The axis's letter, in either case.
        """
        return next((f for letter, f in self.axes if f and letter == axis.lower()), -1)

    @property
    def primal_letters(self) -> set[str]:
        """The capital letters, which name the whole axes."""
        return {letter for letter in self if letter.isupper()}


def layout(layout_str: str | Layout, dtype: str = "int64") -> Layout:
    """Read a layout string. Indices and sizes are int64 whatever `dtype` is."""
    return layout_str if isinstance(layout_str, Layout) else Layout(layout_str)


def _joined(source: Layout, values: Sequence[Any], inner_counts: bool) -> dict[str, tir.PrimExpr]:
    """Combine one value for each position of `source` into one value for each unsplit axis."""
    if len(values) != len(source):
        raise IRError(f"the layout {source.name} has {len(source)} axes, not {len(values)}")
    by_letter = dict(zip(source, as_dims(values), strict=True))
    joined = {}
    for letter in source.primal_letters:
        value, factor = by_letter[letter], source.factor_of(letter)
        if factor != -1:
            value = value * factor + (by_letter[letter.lower()] if inner_counts else 0)
        joined[letter] = value
    return joined


def _convert_index(source: Layout, target: Layout, index: Sequence[Any]) -> list[tir.PrimExpr]:
    whole = _joined(source, index, inner_counts=True)
    return [
        simplify(
            whole[letter.upper()] % factor
            if factor
            else whole[letter] // abs(target.factor_of(letter))
        )
        for letter, factor in target.axes
    ]


def _convert_shape(source: Layout, target: Layout, shape: Sequence[Any]) -> list[tir.PrimExpr]:
    whole = _joined(source, shape, inner_counts=False)
    for (letter, factor), size in zip(source.axes, as_dims(shape), strict=True):
        if factor and isinstance(size, tir.IntImm) and size.value != factor:
            raise IRError(f"the axis {letter} of {source.name} has size {factor}, not {size.value}")
    return [
        tir.const(factor, "int64")
        if factor
        else simplify(tir.ceildiv(whole[letter], abs(target.factor_of(letter))))
        for letter, factor in target.axes
    ]


@dataclass(frozen=True)
class BijectiveLayout:
    """Converts indices and shapes between two layouts of the same axes.

    An axis that its block size does not divide is padded.

    Args:
        src_layout: The layout that `forward_*` convert from.
        dst_layout: The layout that they convert to.
    """

    src_layout: Layout
    dst_layout: Layout

    def forward_index(self, index: Sequence[Any]) -> list[tir.PrimExpr]:
        """Convert an index to the destination layout.

        Args:
            index: An index in the source layout.
        """
        return _convert_index(self.src_layout, self.dst_layout, index)

    def backward_index(self, index: Sequence[Any]) -> list[tir.PrimExpr]:
        """Convert an index to the source layout.

        Args:
            index: An index in the destination layout.
        """
        return _convert_index(self.dst_layout, self.src_layout, index)

    def forward_shape(self, shape: Sequence[Any]) -> list[tir.PrimExpr]:
        """Convert a shape to the destination layout.

        Args:
            shape: A shape in the source layout.
        """
        return _convert_shape(self.src_layout, self.dst_layout, shape)

    def backward_shape(self, shape: Sequence[Any]) -> list[tir.PrimExpr]:
        """Convert a shape to the source layout.

        Args:
            shape: A shape in the destination layout.
        """
        return _convert_shape(self.dst_layout, self.src_layout, shape)


def bijective_layout(src_layout: str | Layout, dst_layout: str | Layout) -> BijectiveLayout | None:
    """Make the conversion between two layouts.

    Args:
        src_layout: The layout to convert from.
        dst_layout: The layout to convert to.

    Returns:
        The conversion, or None if the layouts do not have the same axes.

    Examples:
        >>> convert = bijective_layout("NCHW", "NCHW16c")
        >>> [size.value for size in convert.forward_shape([1, 40, 7, 7])]
        [1, 3, 7, 7, 16]
    """
    source, target = layout(src_layout), layout(dst_layout)
    same_axes = source.primal_letters == target.primal_letters and len(source) > 0
    return BijectiveLayout(source, target) if same_axes else None
