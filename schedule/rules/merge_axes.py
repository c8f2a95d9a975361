"""Merge neighbouring axes that a kernel never tells apart, such as batch and sequence.

Longer loops leave fewer tiles and vectors half full, and a weight is read once for all rows.
The rows and columns of a small image merge too, although its convolution tells them apart: it
divides to find each pixel, which costs less than a short tile at the end of every row.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from ...analysis.arith import can_prove_equal, simplify
from ...analysis.regions import with_inferred_regions
from ...ir import find_all, rewrite, substitute, tir, walk
from ..nest_builders import domain, nest
from .match_contraction import product_operands
from .stage import stage_block, variables_of

_WIDEST_MERGED_IMAGE = 64
_MIN_TERMS, _MIN_FILTERS = 192, 8
"""A shorter sum would not repay the divisions, and fewer filters would not fill the vectors."""

_Access = tir.BufferLoad | tir.BufferStore


class _Merge(NamedTuple):
    """The first of two axes in each buffer that has them, and the pair in each block."""

    positions: dict[tir.Buffer, int]
    pairs: dict[tir.Block, tuple[tir.IterVar, tir.IterVar]]


def with_axes_merged(func: tir.PrimFunc, fixed: Collection[tir.Var]) -> tir.PrimFunc:
    """A kernel on the same memory, whose buffers have fewer axes. Those on `fixed` keep theirs.

    Its parameters may no longer define its sizes; `with_parameters` mends that.
    """
    while merge := next(_merges(func, fixed), None):
        func = _merged(func, merge)
    return func


def without_unit_loops(func: tir.PrimFunc) -> tir.PrimFunc:
    """The same kernel without its stages' loops of one iteration, which would part the others."""

    def visit(stmt: tir.Stmt) -> tir.Stmt:
        if not isinstance(stmt, tir.For):
            return stmt
        if tir.is_const(stmt.extent, 1):
            return visit(substitute(stmt.body, {stmt.loop_var: stmt.min}))
        return stmt if (body := visit(stmt.body)) is stmt.body else stmt.replace(body=body)

    parts = tir.statements(func.body)
    changed = [visit(stmt) if stage_block(stmt) else stmt for stmt in parts]
    return func if changed == list(parts) else func.with_body(tir.seq(changed))


def with_parameters(func: tir.PrimFunc, originals: tuple[tir.Buffer, ...]) -> tir.PrimFunc:
    """`func`, taking the parameters that had axes merged in their original shapes."""
    views = {
        merged: original
        for merged, original in zip(func.buffers, originals, strict=True)
        if len(merged.shape) < len(original.shape)
    }
    params = [
        views.get(param, param) if isinstance(param, tir.Buffer) else param for param in func.params
    ]
    return func.replace(params=params, body=tir.seq([*map(tir.DeclBuffer, views), func.body]))


def _merges(func: tir.PrimFunc, fixed: Collection[tir.Var]) -> Iterator[_Merge]:
    accesses: dict[tir.Block, list[_Access]] = {}
    frozen = set(fixed)
    for stmt in tir.statements(func.body):
        if block := stage_block(stmt):
            nodes = list(
                walk((block.init, block.body), lambda node: not isinstance(node, tir.Buffer))
            )
            accesses[block] = [node for node in nodes if isinstance(node, _Access)]
            frozen.update(node for node in nodes if isinstance(node, tir.Var))
        elif not isinstance(stmt, tir.AllocBuffer):
            frozen.update(find_all(stmt, tir.Var))
    for block in accesses:
        for pair in pairwise(block.iter_vars):
            if merge := _spread(block, pair, accesses, frozen):
                yield merge
    for block in accesses:
        image, places = _image_and_its_places(block)
        for pair in list(pairwise(places))[::-1]:
            if merge := _spread(block, pair, accesses, frozen, image):
                yield merge


def _image_and_its_places(block: tir.Block) -> tuple[tir.BufferLoad | None, list[tir.IterVar]]:
    """For a convolution whose places are worth merging, its image and the axes of the places."""
    operands = product_operands(block)

    def extent(axis: tir.IterVar) -> float:
        size = domain(axis).extent
        return size.value if isinstance(size, tir.IntImm) else math.inf

    def only_in(load: tir.BufferLoad, other: tir.BufferLoad) -> list[tir.IterVar]:
        own = variables_of(load.indices) - variables_of(other.indices)
        return [a for a in block.iter_vars if a.var in own and a.kind is tir.IterKind.SPATIAL]

    terms = math.prod(extent(axis) for axis in block.iter_vars if axis.kind is tir.IterKind.REDUCE)
    for image, weights in (operands, operands[::-1]) if operands else ():
        places, filters = only_in(image, weights), only_in(weights, image)
        if len(places) < 2 or terms < _MIN_TERMS or math.prod(map(extent, filters)) < _MIN_FILTERS:
            continue
        has_begun = any(each.a is places[-1].var for each in find_all(image.indices, tir.FloorMod))
        # A signal of symbolic length may be long, and the row of an image seldom is.
        is_image = extent(places[-1]) == math.inf and len(places) > 2
        if has_begun or is_image or extent(places[-1]) <= _WIDEST_MERGED_IMAGE:
            return image, places
    return None, []


def _spread(
    start: tir.Block,
    pair: tuple[tir.IterVar, tir.IterVar],
    accesses: dict[tir.Block, list[_Access]],
    frozen: set[tir.Var],
    image: tir.BufferLoad | None = None,
) -> _Merge | None:
    """All that must merge if this pair does; None if something but `image` tells the two apart."""
    merge = _Merge({}, {start: pair})
    pending = [start]
    while pending:
        block = pending.pop()
        positions = _positions(
            block, *merge.pairs[block], accesses[block], image if block is start else None
        )
        if positions is None:
            return None
        for buffer, position in positions:
            if buffer.data in frozen or merge.positions.setdefault(buffer, position) != position:
                return None
            for other, its_accesses in accesses.items():
                axes: dict[tir.PrimExpr, tir.IterVar] = {a.var: a for a in other.iter_vars}
                for access in (each for each in its_accesses if each.buffer is buffer):
                    first, second = (
                        axes.get(index) for index in access.indices[position : position + 2]
                    )
                    if first is None or second is None:
                        if image is not None and isinstance(access, tir.BufferLoad):
                            continue
                        return None
                    if other not in merge.pairs:
                        merge.pairs[other] = first, second
                        pending.append(other)
                    if merge.pairs[other][0] is not first or merge.pairs[other][1] is not second:
                        return None
    return merge


def _positions(
    block: tir.Block,
    first: tir.IterVar,
    second: tir.IterVar,
    accesses: list[_Access],
    image: tir.BufferLoad | None,
) -> list[tuple[tir.Buffer, int]] | None:
    """Where buffers have the two axes side by side and whole, if they are used nowhere else."""
    found = [
        (access.buffer, position)
        for access in accesses
        for position, (a, b) in enumerate(pairwise(access.indices))
        if access is not image
        and a is first.var
        and b is second.var
        and not access.buffer.strides
        and can_prove_equal(access.buffer.shape[position + 1], domain(second).extent)
    ]
    nodes = walk((block.init, block.body), lambda node: node is not image)
    uses = sum(node is first.var or node is second.var for node in nodes)
    neighbours = any(a is first and b is second for a, b in pairwise(block.iter_vars))
    return (
        found
        if found and neighbours and first.kind is second.kind and uses == 2 * len(found)
        else None
    )


def _merged(func: tir.PrimFunc, merge: _Merge) -> tir.PrimFunc:
    buffers = {
        buffer: buffer.replace(
            shape=[
                *buffer.shape[:at],
                simplify(buffer.shape[at] * buffer.shape[at + 1]),
                *buffer.shape[at + 2 :],
            ]
        )
        for buffer, at in merge.positions.items()
    }

    def redirected(block: tir.Block) -> tir.Block:
        pair: list[tir.PrimExpr] = [axis.var for axis in merge.pairs.get(block, ())]
        digits: dict[Any, tir.PrimExpr] = {}
        if pair:
            # With a size of zero nothing runs. Saying so lets the division leave the loops.
            size = tir.maximum(domain(merge.pairs[block][1]).extent, 1)
            digits = {pair[0]: pair[0] // size, pair[1]: pair[0] % size}

        def in_digits(indices: list[tir.PrimExpr]) -> list[tir.PrimExpr]:
            """A load inside an index has been visited already."""
            return rewrite(indices, before=lambda n: n if isinstance(n, _Access) else digits.get(n))

        def visit(node: Any) -> Any:
            if not isinstance(node, _Access):
                return node
            given = list(node.indices)
            indices = in_digits(given)
            if node.buffer not in buffers:
                return node if indices is given else node.replace(indices=indices)
            at = merge.positions[node.buffer]
            is_pair = bool(pair) and given[at] is pair[0] and given[at + 1] is pair[1]
            high, low = indices[at : at + 2]
            indices[at : at + 2] = [pair[0] if is_pair else high * node.buffer.shape[at + 1] + low]
            return node.replace(buffer=buffers[node.buffer], indices=indices)

        init, body = rewrite((block.init, block.body), after=visit)
        return block if body is block.body else block.replace(init=init, body=body)

    def rebuilt(stmt: tir.Stmt) -> tir.Stmt:
        if isinstance(stmt, tir.AllocBuffer):
            return stmt.replace(buffer=buffers.get(stmt.buffer, stmt.buffer))
        block = stage_block(stmt)
        if block is None or (changed := redirected(block)) is block:
            return stmt
        if block not in merge.pairs:
            return rewrite(
                stmt, before=lambda n: with_inferred_regions(changed) if n is block else None
            )
        first, second = merge.pairs[block]
        joined = first.replace(
            dom=tir.Range(0, simplify(domain(first).extent * domain(second).extent))
        )
        kept = [
            (joined if axis is first else axis, value)
            for axis, value in zip(block.iter_vars, block.iter_values, strict=True)
            if axis is not second and isinstance(value, tir.Var)
        ]
        axes, loops = zip(*kept, strict=True)
        block = with_inferred_regions(changed.replace(iter_vars=axes, iter_values=loops))
        return nest([(loop, domain(axis).extent) for axis, loop in kept], block)

    params = [
        buffers.get(param, param) if isinstance(param, tir.Buffer) else param
        for param in func.params
    ]
    return func.replace(params=params, body=tir.seq(map(rebuilt, tir.statements(func.body))))
