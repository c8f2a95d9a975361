"""The handles through which a schedule refers to blocks, loops and sampled values."""

from __future__ import annotations


class BlockRV:
    """A handle of a block. It follows the block through later primitives."""

    __slots__ = ()


class LoopRV:
    """A handle of a loop. It follows the loop until that is split, fused or removed."""

    __slots__ = ()


class ExprRV(int):
    """A sampled integer. It works as a plain `int`, and a trace records where it is used."""

    __slots__ = ()


Handle = BlockRV | LoopRV | ExprRV
