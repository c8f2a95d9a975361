"""Find the in-place updates of inputs in a graph of `torch.compile`, and make them cheaper.

AOTAutograd turns such an update into a computation of the input's whole new value, and a `copy_`
of that value at the end of the graph.
"""

from __future__ import annotations

from typing import Any

from .internals import torch
from .layouts import base_of

_aten = torch.ops.aten

_IN_PLACE = {
    _aten.index_copy.default: _aten.index_copy_.default,
    _aten.index_put.default: _aten.index_put_.default,
}

WRITES = (_aten.copy_.default, *_IN_PLACE.values())


def is_written(node: Any) -> bool:
    return any(user.target in WRITES and user.args[0] is node for user in node.users)


def narrow_writes(module: Any) -> None:
    """Where a graph replaces a few elements of an input, such as a KV cache, write only those."""
    for write in list(module.graph.nodes):
        if write.target is not _aten.copy_.default:
            continue
        target, update = write.args[:2]
        if update.target not in _IN_PLACE or update.args[0] is not target:
            continue
        operands: list[Any] = []
        torch.fx.node.map_arg(update.args[1:], operands.append)
        # By the time of this write, another may have changed an input.
        if any(is_written(base_of(each)) for each in operands):
            continue
        write.target, write.args, write.kwargs = (
            _IN_PLACE[update.target],
            update.args,
            update.kwargs,
        )
        if not update.users:
            module.graph.erase_node(update)
