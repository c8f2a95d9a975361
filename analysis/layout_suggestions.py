"""Suggest layouts for a kernel's blocks and inputs that suit new layouts of its outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from ..ir import DiagnosticError, find_all, tir, walk
from .arith import Analyzer

_Axes = list[tir.Var | None]
"""For each dimension of a buffer or a block, the one spatial axis that moves along it, if any."""


def suggest_layout_transforms(
    func: tir.PrimFunc, write_buffer_transforms: Sequence[tir.IndexMap | Callable[..., Any]]
) -> dict[tir.Block, dict[tir.Block | tir.Buffer, tir.IndexMap]]:
    """Carry the layouts of a kernel's outputs over to the blocks that write them, and their inputs.

    A block gets a suggestion if its spatial axes index its one output in their own order, and the
    output's map needs no padding. An input gets one if the block indexes it in that order too,
    and no earlier block has suggested one for it.

    Args:
        func: The kernel.
        write_buffer_transforms: An index map, or a function, for each of the last parameters.

    Returns:
        For each block, the maps to give to `transform_block_layout` and `transform_layout`.

    Raises:
        DiagnosticError: If the maps do not fit the last parameters.
    """
    buffers = [param for param in func.params if isinstance(param, tir.Buffer)]
    if len(write_buffer_transforms) > len(buffers):
        raise DiagnosticError(f"there are more index maps than the {len(buffers)} buffers")
    outputs = {
        buffer: given
        if isinstance(given, tir.IndexMap)
        else tir.IndexMap.from_func(given, len(buffer.shape))
        for buffer, given in zip(buffers[::-1], write_buffer_transforms[::-1], strict=False)
    }
    suggestions, settled = {}, set(outputs)
    for block in find_all(func.body, tir.Block):
        if len(block.writes) == 1 and block.writes[0].buffer in outputs:
            found = _for_block(block, outputs[block.writes[0].buffer], settled)
            suggestions.update({block: found} if found else {})
    return suggestions


def _for_block(
    block: tir.Block, mapping: tir.IndexMap, settled: set[tir.Buffer]
) -> dict[tir.Block | tir.Buffer, tir.IndexMap]:
    own: _Axes = [a.var if a.kind is tir.IterKind.SPATIAL else None for a in block.iter_vars]
    spatial, output = [axis for axis in own if axis is not None], block.writes[0].buffer
    written = _axes_of(block, output, spatial)
    if written is None or not _needs_no_padding(mapping, output.shape):
        return {}
    found: dict[tir.Block | tir.Buffer, tir.IndexMap | None] = {
        block: _carried(mapping, written, own),
        output: mapping,
    }
    for buffer in dict.fromkeys(region.buffer for region in block.reads):
        if buffer not in settled and (read := _axes_of(block, buffer, spatial)) is not None:
            found[buffer] = _carried(mapping, written, read)
            settled.add(buffer)
    return {key: each for key, each in found.items() if each is not None}


def _needs_no_padding(mapping: tir.IndexMap, shape: Sequence[tir.PrimExpr]) -> bool:
    if len(shape) != len(mapping.initial_indices):
        raise DiagnosticError(f"`{mapping!r}` does not take the {len(shape)} indices of its buffer")
    analyzer = Analyzer()
    analyzer.assume_sizes(shape)
    ranges = {
        var: tir.Range(0, size.astype(var.dtype))
        for var, size in zip(mapping.initial_indices, shape, strict=True)
    }
    ends = [analyzer.bounds(index, ranges) for index in mapping.final_indices]
    sizes = [each[1] - each[0] + 1 for each in ends if each is not None]
    return len(sizes) == len(ends) and analyzer.can_prove_equal(prod(sizes), prod(shape))


def _axes_of(block: tir.Block, buffer: tir.Buffer, spatial: Sequence[tir.Var]) -> _Axes | None:
    """None if the block's accesses to `buffer` disagree, or take the axes in another order."""
    rank = {axis: position for position, axis in enumerate(spatial)}
    patterns = []
    for access in walk((block.body, block.init)):
        if isinstance(access, (tir.BufferLoad, tir.BufferStore)) and access.buffer is buffer:
            used = [{rank[v] for v in find_all(i, tir.Var) if v in rank} for i in access.indices]
            patterns.append([each.pop() if len(each) == 1 else None for each in used])
    if not patterns or any(each != patterns[0] for each in patterns):
        return None
    order = [position for position in patterns[0] if position is not None]
    if order != sorted(set(order)):
        return None
    return [None if position is None else spatial[position] for position in patterns[0]]


def _carried(mapping: tir.IndexMap, source: _Axes, target: _Axes) -> tir.IndexMap | None:
    """Transfer `mapping` to other dimensions. Those that `source` lacks keep their positions."""
    index_of = dict(zip(source, mapping.initial_indices, strict=True))
    dtype = mapping.initial_indices[0].dtype if source else "int64"
    initial = [
        tir.Var("d", dtype) if axis is None or axis not in index_of else index_of[axis]
        for axis in target
    ]
    kept, final = set(initial), []
    for index in mapping.final_indices:
        present = [var in kept for var in find_all(index, tir.Var)]
        if any(present) and not all(present):
            return None
        final += [index] if any(present) else []
    for position, var in enumerate(initial):
        if var not in set(mapping.initial_indices):
            final.insert(position, var)
    return tir.IndexMap(initial, final)
