"""`T.part` and `T.assemble`, for expressions nested too deeply for Python's parser."""

from __future__ import annotations

from typing import Any

from ...builder.frames.types import dtype_name
from ...ir import IRError, Node, rewrite, tir

_PLACEHOLDER = "T.part"


def part(number: int, dtype: Any) -> tir.PrimExpr:
    """Inside `T.assemble`, stands for the later argument at `number`, which has `dtype`."""
    return tir.Call(dtype_name(dtype), _PLACEHOLDER, (tir.IntImm("int64", number),))


def assemble(whole: Any, *parts: Any) -> tir.PrimExpr:
    """`whole`, with each `T.part(n, dtype)` replaced by the n-th of `parts`, counted from 1.

    A part may hold later parts, and each is used once.
    """
    waiting: dict[int, tir.PrimExpr] = {}

    def take(node: Node) -> Node | None:
        match node:
            case tir.Call(op=str() as op, args=(tir.IntImm(value=number),)) if op == _PLACEHOLDER:
                found = waiting.pop(number, None)
                if found is None or found.dtype != node.dtype:
                    raise IRError(f"there is no later, unused part {number} of dtype {node.dtype}")
                return found
            case tir.Var() | tir.Buffer():
                return node
            case _:
                return None

    for number, written in reversed(list(enumerate((whole, *parts)))):
        waiting[number] = rewrite(tir.convert(written), before=take)
    if len(waiting) > 1:
        raise IRError(f"part {max(waiting)} is never used")
    return waiting[0]
