"""Find which nodes of a PyTorch graph are views, and in what order a tensor's axes are stored.

Weft's own tensors are always contiguous and row-major, so the importer has to account for both.
"""

from __future__ import annotations

from operator import getitem
from typing import Any

from .internals import example_of, is_operator

_UNSAFE = ("aten._unsafe_view.", "aten.unsafe_split")
"""These give views, though their schemas hide that from autograd."""


def is_view(node: Any) -> bool:
    """Whether the result of a node shares the memory of its first argument."""
    if node.target is getitem:
        return is_view(node.args[0])
    return is_operator(node.target) and (
        node.target.is_view or str(node.target).startswith(_UNSAFE)
    )


def base_of(node: Any) -> Any:
    """The node that owns the memory of `node`."""
    while is_view(node):
        node = node.args[0]
    return node


def memory_order(tensor: Any) -> list[int] | None:
    """The axes of a traced tensor, from the outermost in memory to the innermost.

    Returns:
        None if the tensor has gaps or overlaps, or if its strides depend on data.
    """
    sizes, strides = ([*map(example_of, each)] for each in (tensor.shape, tensor.stride()))
    if None in sizes or None in strides:
        return None
    order = sorted(range(len(sizes)), key=lambda axis: (-strides[axis], sizes[axis] == 1))
    expected = 1
    for axis in reversed(order):
        if sizes[axis] > 1 and strides[axis] != expected:
            return None
        expected *= max(sizes[axis], 1)
    return order
