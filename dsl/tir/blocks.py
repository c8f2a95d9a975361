"""`T.block` and the statements that declare a block's regions, predicate and `init`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...builder.frames.core import enclosing
from ...builder.frames.kernel import BlockFrame, InitFrame, OwnerFrame
from ...ir import IRError
from ...ir.tir.stmt import as_condition
from .buffers import as_region


def block(name: str = "", no_realize: bool = False) -> Any:
    """`with T.block("name"):` holds a computation, its axes, and the regions it touches."""
    if not isinstance(name, str):
        raise IRError("a block's name is a string; its axes are declared inside, with T.axis")
    return BlockFrame(name)


def init() -> Any:
    """`with T.init():` runs before the first step of the block's reduction."""
    return InitFrame()


def where(predicate: Any) -> None:
    """Run the block only where `predicate` holds. To choose between values, use `T.Select`."""
    enclosing(BlockFrame, "T.where").set_part("predicate", as_condition(predicate), "T.where")


def _declare(part: str, accesses: tuple[Any, ...]) -> None:
    groups = [each if type(each) in (list, tuple) else [each] for each in accesses]
    regions = [as_region(each) for group in groups for each in group]
    enclosing(BlockFrame, f"T.{part}").set_part(part, regions, f"T.{part}")


def reads(*buffer_slices: Any) -> None:
    """Declare the regions that the block reads. Left out, they are inferred."""
    _declare("reads", buffer_slices)


def writes(*buffer_slices: Any) -> None:
    """Declare the regions that the block writes. Left out, they are inferred."""
    _declare("writes", buffer_slices)


def block_attr(attrs: Mapping[str, Any]) -> None:
    """Annotate the block."""
    enclosing(OwnerFrame, "T.block_attr").add_annotations(attrs)


sblock = block
sblock_attr = block_attr
