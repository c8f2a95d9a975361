"""The argument types of schedule instructions, and their validation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

from ..ir import tir
from .errors import refusal
from .handles import BlockRV, LoopRV

BlockLike = BlockRV | str
BufferChoice = int | str | tir.Buffer
"""One of the buffers that a block reads, or of those that it writes: its index, name or self."""
BufferLike = tuple[str, int] | str | tir.Buffer
"""One of a block's buffers: ("read", index), ("write", index), its name, or itself."""
IndexMapLike = tir.IndexMap | Callable[..., Any]

_TEXT = (str,), "a string"
_NUMBER = (Integral,), "an integer"
_LIST = (list, tuple, range), "a list"
_KINDS: dict[str, tuple[tuple[Any, ...], str]] = {
    **dict.fromkeys(("name", "thread_axis", "storage_scope", "dtype", "tensor_intrin"), _TEXT),
    **dict.fromkeys(("n", "index", "axis", "factor", "offset", "factor_axis"), _NUMBER),
    **dict.fromkeys(("factors", "padding", "new_order", "candidates", "probs"), _LIST),
    "target": ((LoopRV, list, tuple), "a loop or a list of blocks"),
    "ann_key": _TEXT,
    **dict.fromkeys(("max_innermost_factor", "partition_pos", "innerpart_factor"), _NUMBER),
    "cse_thresh": _NUMBER,
    "buf_index_array": _LIST,
    "axis_separators": ((list, tuple, type(None)), "a list of axes"),
    "gen_new_ranges": ((tir.IndexMap, Callable), "a function of the block's axes"),
    "consumer_blocks": ((list, tuple, type(None)), "a list of blocks"),
    "index_map": ((tir.IndexMap, Callable), "a function of the indices"),
}
"""The kind of each parameter, by its name, which means the same in all instructions."""


def check_kinds(arguments: Mapping[str, Any]) -> None:
    for name, value in arguments.items():
        if name in _KINDS and not isinstance(value, _KINDS[name][0]):
            raise refusal(f"`{name}` is {_KINDS[name][1]}, not {type(value).__name__}")


def buffer_position(block: tir.Block, which: Any, role: str | None = None) -> tuple[str, int]:
    """Find the position in a block's regions of a `BufferLike`, or a `BufferChoice` of `role`."""
    listed = {"read": block.reads, "write": block.writes}
    match which:
        case str() | tir.Buffer():
            found = {
                region.buffer: (kind, index)
                for kind in ([role] if role else listed)
                for index, region in enumerate(listed[kind])
                if region.buffer is which or region.buffer.name == which
            }
            if len(found) != 1:
                name = which if isinstance(which, str) else which.name
                raise refusal(f"the block does not {role or 'use'} exactly one `{name}`", block)
            return found.popitem()[1]
        case Integral() if role is not None:
            index = int(which)
        case ("read" | "write" as kind, int() as index) if role is None:
            role = kind
        case _:
            forms = "an index" if role else '("read", index), ("write", index)'
            raise refusal(f"a buffer is given as {forms} or its name, not as {which!r}", block)
    assert role is not None
    if not 0 <= index < len(listed[role]):
        raise refusal(f"the block has no {role} buffer number {index}", block)
    return role, index
