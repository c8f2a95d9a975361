"""`Order`: a permutation of a tensor's axes, optionally with blocked axes, and its inverse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .... import ops
from ....analysis.arith import can_prove_equal
from ....builder.layout import Layout
from ....ir import tir
from ....ir.relax import Expr
from ...manager import PassError


class Order(NamedTuple):
    """Describes how the axes of a converted tensor derive from those of the original."""

    axes: tuple[int, ...]
    """For each outer axis, the original axis that it is, or whose blocks it counts."""
    blocks: tuple[tuple[int, int], ...] = ()
    """For each inner axis, the original axis that was split to make it, and the block size."""

    @staticmethod
    def between(old: str, new: str) -> Order:
        """Return the order from an unblocked layout, such as "NCHW", to one like "NCHW16c"."""
        parts = Layout(new).axes
        if sorted(old) != sorted(letter for letter, _ in parts[: len(old)]):
            raise PassError(
                f"the layout {new!r} is no order of the axes of {old!r}, followed by any blocks"
            )
        blocks = [(old.find(letter.upper()), size or 0) for letter, size in parts[len(old) :]]
        if any(axis < 0 for axis, _ in blocks):
            raise PassError(f"the layout {new!r} has an axis that {old!r} lacks")
        return Order(tuple(old.index(letter) for letter, _ in parts[: len(old)]), tuple(blocks))

    @property
    def is_identity(self) -> bool:
        return not self.blocks and list(self.axes) == sorted(self.axes)

    def position(self, axis: int) -> int:
        """Return the new position of an original axis, which may be counted from the end."""
        return self.axes.index(axis % len(self.axes))

    def splits(self, axis: int) -> bool:
        return axis in dict(self.blocks)

    def layout(self, old: str) -> str:
        """The layout of the converted tensor, if the original's is `old`."""
        blocks = [f"{size}{old[axis].lower()}" for axis, size in self.blocks]
        return "".join([*[old[axis] for axis in self.axes], *blocks])

    def fitted(self, dims: Sequence[Any] | None) -> Order:
        """Drop the blocks that are not known to divide their axes, in a tensor of shape `dims`."""
        sizes = dict(enumerate(dims or ()))
        kept = [
            (axis, size)
            for axis, size in self.blocks
            if isinstance(whole := sizes.get(axis), tir.IntImm) and whole.value % size == 0
        ]
        return self._replace(blocks=tuple(kept))

    def reshaped(self, old: Sequence[Any], new: Sequence[Any]) -> Order | None:
        """The order after a reshape from `old` to `new`, if the axes that change are neighbours."""
        spare = min(len(old), len(new)) - 1
        if self.blocks or spare < 0:
            return None
        first = _count_equal(old[:spare], new)
        kept = _count_equal(old[::-1][: spare - first], new[::-1])
        start, stop, growth = self.axes.index(first), len(old) - kept, len(new) - len(old)
        before, rest = self.axes[:start], self.axes[start:]
        if rest[: stop - first] != tuple(range(first, stop)):
            return None

        def moved(axes: Sequence[int]) -> list[int]:
            return [axis + growth * (axis >= stop) for axis in axes]

        return Order((*moved(before), *range(first, stop + growth), *moved(rest[stop - first :])))

    def applied(self, tensor: Expr, dims: Sequence[Any]) -> Expr:
        """Convert `tensor`, whose shape is `dims`, to this order."""
        if self.blocks:
            tensor = ops.reshape(tensor, self._split_shape(dims))
        return permuted(tensor, self._permutation())

    def undone(self, converted: Expr, dims: Sequence[Any]) -> Expr:
        """Convert a tensor in this order back to the original, whose shape is `dims`."""
        order = self._permutation()
        tensor = permuted(converted, [order.index(axis) for axis in range(len(order))])
        return ops.reshape(tensor, list(dims)) if self.blocks else tensor

    def _split_shape(self, dims: Sequence[Any]) -> list[Any]:
        blocks = dict(self.blocks)
        return [
            part
            for axis, size in enumerate(dims)
            for part in ((size // blocks[axis], blocks[axis]) if axis in blocks else (size,))
        ]

    def _permutation(self) -> list[int]:
        """Return the permutation of the axes, counted with each block right after its own axis."""
        owners = sorted([*self.axes, *dict(self.blocks)])
        return [*map(owners.index, self.axes), *[owners.index(a) + 1 for a, _ in self.blocks]]


def channels_last(rank: int) -> Order:
    return Order((0, *range(2, rank), 1))


def _count_equal(a: Sequence[Any], b: Sequence[Any]) -> int:
    """How many leading sizes are provably equal."""
    pairs = enumerate(zip(a, b, strict=False))
    return next((count for count, pair in pairs if not can_prove_equal(*pair)), len(a))


def permuted(tensor: Expr, axes: Sequence[int]) -> Expr:
    return tensor if list(axes) == sorted(axes) else ops.permute_dims(tensor, tuple(axes))
