"""Pack a model's weights once for `torch.compile`, and again whenever they change.

PyTorch does not record every write to a tensor: not those through `.data`, NumPy or another
process. So each call takes a checksum of the weights that it has a packed copy of. That reads them
once more, which pays only where a product uses each element many times.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ...builder import BlockBuilder, te
from ...codegen.driver import compile
from ...ir import relax, tir
from ...runtime import VirtualMachine
from . import internals
from .converter_context import as_array
from .internals import torch
from .layouts import is_view
from .partition import Segment
from .symbols import symbols_in

_MIN_REUSE = 16
"""With fewer uses of each element, a product is faster on the original than on a checked copy."""

_ROW_WORDS = 1024

_CHANNEL_AXES = {"aten.mm.default": -1, "aten.addmm.default": -1, "aten.convolution.default": 1}
"""The products, each with the axis of its result that selects a slice of the weight."""


def _readers(node: Any) -> Iterator[Any]:
    for user in node.users:
        yield from _readers(user) if is_view(user) else [user]


def _reuse(weight: Any) -> float:
    """How often products use each element of a weight, at the sizes that were traced."""
    total = 0.0
    for reader in _readers(weight):
        if (axis := _CHANNEL_AXES.get(str(reader.target))) is not None:
            sizes = [internals.example_of(each) or 1 for each in reader.meta["val"].shape]
            total += math.prod(sizes) / sizes[axis]
    return total


def weights_to_pack(segment: Segment, weights: Collection[Any], is_frozen: bool) -> list[Any]:
    """The inputs of a segment on which work is done ahead of the calls.

    Those are the matrices and kernels that gain from packing, and then also the vectors, from which
    such things as the scales of a batch norm are computed.
    """
    matrices, vectors = [], []
    for node, copy in zip(segment.inputs, segment.module.graph.nodes, strict=False):
        traced = node.meta["val"]
        if node not in weights or not isinstance(traced, torch.Tensor) or symbols_in(traced):
            continue
        if traced.ndim == 1:
            vectors.append(node)
        elif _reuse(copy) >= (1 if is_frozen else _MIN_REUSE):
            matrices.append(node)
    return matrices and matrices + vectors


def _hash_rows(words: te.Tensor, keys: te.Tensor) -> te.Tensor:
    """The NH hash of UMAC: add a key to each word, multiply its two halves, and sum."""
    j = te.reduce_axis((0, _ROW_WORDS), "j")

    def row(i: tir.PrimExpr) -> tir.PrimExpr:
        keyed = words[i, j] + keys[j]
        return te.sum((keyed & 0xFFFFFFFF) * (keyed >> 32), j)

    return te.compute(words.shape[:1], row, "hashes")


@cache
def _row_hasher() -> Callable[..., Any]:
    """Unlike the hashes of Python's library, this keeps up with memory, and uses all threads."""
    shape, builder = [tir.Var("rows", "int64"), _ROW_WORDS], BlockBuilder()
    words = relax.Var("words", relax.TensorStructInfo(shape, "uint64"))
    keys = np.random.default_rng(0).integers(1 << 64, size=_ROW_WORDS, dtype="uint64")
    with builder.function("main", [words]):
        builder.emit_func_output(builder.emit_te(_hash_rows, words, relax.const(keys)))
    return VirtualMachine(compile(builder.get()))["main"]


def checksum(tensor: Any) -> bytes:
    """Bytes that change with any change of a tensor's elements, but for a chance of about 2^-32."""
    array = as_array(tensor)
    if array.nbytes <= 8 * _ROW_WORDS:
        return array.tobytes()
    data, start = array.reshape(-1).view(np.uint8), -array.ctypes.data % 8
    stop = data.size - (data.size - start) % (8 * _ROW_WORDS)
    hashes = _row_hasher()(data[start:stop].view(np.uint64).reshape(-1, _ROW_WORDS))
    return b"".join(each.tobytes() for each in (data[:start], np.asarray(hashes), data[stop:]))


class _Entry(NamedTuple):
    state: list[Any]
    packed: list[Any]
    watchers: list[weakref.ref]


class PackedWeights:
    """The results of a `transform_params` function, for each set of weights that still exists.

    One compiled graph serves all instances of a class of modules, so there may be several sets.
    """

    def __init__(self, transform: Callable[..., Any], is_frozen: bool) -> None:
        self._transform = transform
        self._state_of = internals.version_of if is_frozen else checksum
        self._entries: dict[tuple[int, ...], _Entry] = {}

    def of(self, weights: Sequence[Any]) -> list[Any]:
        key = tuple(each.data_ptr() for each in weights)
        state = [*map(self._state_of, weights)]
        entry = self._entries.get(key)
        if entry is None or entry.state != state:
            entries = self._entries
            watchers = [
                weakref.ref(each.untyped_storage(), lambda _: entries.pop(key, None))
                for each in weights
            ]
            entry = entries[key] = _Entry(state, self._packed(weights), watchers)
        return entry.packed

    def _packed(self, weights: Sequence[Any]) -> list[Any]:
        """A weight that comes back as it is gets copied, or the entry would keep it alive."""
        arrays = tuple(map(as_array, weights))
        results = map(np.asarray, self._transform(arrays))
        return [
            x.copy() if any(np.may_share_memory(x, each) for each in arrays) else x for x in results
        ]
