"""Converters of `If`, `Loop` and `Scan`, and of the operators on sequences and optionals.

The length of a sequence must be known when the model is imported.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .... import ops
from ....ir import relax, tir
from ....ir.relax import Expr
from ....ops.rules import as_int
from ..errors import ONNXError
from ..loops import branch, loop, scan
from ..node import Node, Subgraph, refuse_if_given
from .shapes import pieces


def If(node: Node, condition: Expr, *, then_branch: Subgraph, else_branch: Subgraph) -> Any:
    return tuple(branch(node, condition, lambda: then_branch([]), lambda: else_branch([])))


def Loop(
    node: Node, count: Expr | None, condition: Expr | None, *carried: Any, body: Subgraph
) -> Any:
    def step(index: Expr, states: Sequence[Any]) -> list[Any]:
        proceed, *results = body([index, relax.const(True), *states])
        return [proceed if condition else relax.const(True), *results]

    return tuple(loop(node, step, count, condition or relax.const(True), carried))


def _moved(node: Node, x: Expr, source: int, target: int) -> Expr:
    rank = node.rank(x)
    order = [axis for axis in range(rank) if axis != node.axis(source, rank)]
    order.insert(node.axis(target, rank), source)
    return x if source == target else ops.permute_dims(x, order)


def Scan(node: Node, *inputs: Any, directions: Sequence[int] = (), **attributes: Any) -> Any:
    if node.version >= 9:
        return _scan(node, *inputs, **attributes)
    # In opset 8 every input and output has a batch axis first.
    lengths, *batches = inputs
    refuse_if_given(sequence_lens=lengths)

    def one_example(_: Sequence[Expr], slices: Sequence[Expr]) -> Sequence[Expr]:
        return _scan(node, *slices, scan_input_directions=directions, **attributes)

    return tuple(scan(node, one_example, [], batches))


def _scan(
    node: Node,
    *inputs: Expr,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> Any:
    count = len(inputs) - num_scan_inputs
    sequences = list(inputs[count:])
    for n, axis in enumerate(scan_input_axes):
        sequences[n] = _moved(node, sequences[n], axis, 0)
    for n, backward in enumerate(scan_input_directions):
        sequences[n] = ops.flip(sequences[n], 0) if backward else sequences[n]
    results = scan(node, lambda states, slices: body([*states, *slices]), inputs[:count], sequences)
    for n, backward in enumerate(scan_output_directions, count):
        results[n] = ops.flip(results[n], 0) if backward else results[n]
    for n, axis in enumerate(scan_output_axes, count):
        results[n] = _moved(node, results[n], 0, axis)
    return tuple(results)


def _position(node: Node, position: Expr) -> int:
    return node.ints(position, "a position in a sequence")[0]


def SequenceEmpty(node: Node, *, dtype: int = 0) -> list[Expr]:
    return []


def SequenceConstruct(node: Node, *inputs: Expr) -> list[Expr]:
    return list(inputs)


def SequenceLength(node: Node, sequence: list[Expr]) -> Expr:
    return node.scalar(len(sequence))


def SequenceAt(node: Node, sequence: list[Expr], position: Expr) -> Expr:
    return sequence[_position(node, position)]


def SequenceInsert(
    node: Node, sequence: list[Expr], tensor: Expr, position: Expr | None = None
) -> list[Expr]:
    at = len(sequence) if position is None else _position(node, position)
    return [*sequence[:at], tensor, *sequence[at:]]


def SequenceErase(node: Node, sequence: list[Expr], position: Expr | None = None) -> list[Expr]:
    remaining = list(sequence)
    del remaining[-1 if position is None else _position(node, position)]
    return remaining


def ConcatFromSequence(node: Node, sequence: list[Expr], *, axis: int, new_axis: int) -> Expr:
    return (ops.stack if new_axis else ops.concat)(sequence, axis)


def SplitToSequence(
    node: Node, x: Expr, split: Expr | None = None, *, axis: int, keepdims: int
) -> list[Expr]:
    if split is not None and node.rank(split):
        return pieces(node, x, node.sizes(split), axis)
    size = as_int(node.dims(x)[axis])
    if split is None and not keepdims:
        return [ops.take(x, position, axis) for position in range(size)]
    each = 1 if split is None else node.ints(split, "the length of the parts")[0]
    return pieces(
        node,
        x,
        [tir.const(min(each, size - start), "int64") for start in range(0, size, each)],
        axis,
    )


def Optional(node: Node, value: Any = None, *, type: Any = None) -> Any:
    return value


def OptionalHasElement(node: Node, value: Any = None) -> Expr:
    return relax.const(value is not None)


def OptionalGetElement(node: Node, value: Any) -> Any:
    if value is None:
        raise ONNXError("the optional is empty")
    return value
