"""Converters of `RNN`, `GRU` and `LSTM`.

The inputs of all time steps are multiplied by their weights at once. `loops.scan` runs the steps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .... import ops
from ....ir.relax import Expr
from ....ops.rules import as_int
from ..loops import scan
from ..node import Node, in_float32
from .elementwise import activation

Activation = Callable[..., Expr]


def _activation(
    node: Node, name: str, given: dict[str, Iterator[float]], clip: float | None
) -> Activation:
    function, defaults = activation(name)
    values = {key: next(given[key], default) for key, default in defaults.items()}

    def apply(x: Expr, is_gate: bool = True) -> Expr:
        # As in ONNX Runtime, `clip` bounds the sums of the gates, and not an LSTM's memory.
        x = ops.clip(x, -clip, clip) if clip is not None and is_gate else x
        if name.lower() == "thresholdedrelu":  # Unlike the operator, this keeps the threshold.
            return ops.where(x >= values["alpha"], x, 0)
        return function(node, x, **values)

    return apply


@dataclass(frozen=True)
class _Direction:
    """What a cell needs besides its state: the weights and the activations of one direction."""

    index: int
    recurrence: Expr
    """The weights for the hidden state, transposed."""
    bias: Expr
    """What is added to the product with `recurrence`."""
    activations: Sequence[Activation]


Cell = Callable[[_Direction, Expr, Sequence[Expr]], list[Expr]]
"""Gives the next states, from a step's share of the input and the last states."""


def _recurrence(
    node: Node,
    cell: Cell,
    usual: Sequence[str],
    inputs: Sequence[Any],
    *,
    direction: str,
    layout: int = 0,
    hidden_size: int = 0,
    output_sequence: int = 0,
    clip: float | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
) -> tuple[Expr, ...]:
    x, weights, recurrences, biases, lengths, *initial = inputs
    if layout:
        x, *initial = (each and ops.permute_dims(each, [1, 0, 2]) for each in (x, *initial))
    (steps, batch, _), (count, width, hidden) = node.dims(x), node.dims(recurrences)
    dtype, parameters = (
        node.dtype(x),
        {"alpha": iter(activation_alpha), "beta": iter(activation_beta)},
    )
    names = activations or list(usual) * as_int(count)
    functions = [_activation(node, name, parameters, clip) for name in names]
    biases = biases or ops.zeros([count, width * 2], dtype)
    running = (
        None
        if lengths is None
        else ops.expand_dims(ops.arange(steps), [1, 2])
        < ops.expand_dims(lengths.astype("int64"), 1)
    )

    def reversed_in_time(sequence: Expr) -> Expr:
        return (
            ops.flip(sequence, 0)
            if lengths is None
            else ops.reverse_sequence(sequence, lengths, 0, 1)
        )

    results = []
    for index, backward in enumerate(
        {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    ):
        input_bias, bias = node.emit(ops.split(ops.take(biases, index, 0), 2))
        recurrence = node.emit(ops.permute_dims(ops.take(recurrences, index, 0)))
        way = _Direction(index, recurrence, bias, functions[index * len(usual) :])
        projected = ops.linear(
            reversed_in_time(x) if backward else x, ops.take(weights, index, 0), input_bias
        )

        def step(
            states: Sequence[Expr], slices: Sequence[Expr], way: _Direction = way
        ) -> list[Expr]:
            new = cell(way, slices[0], states)
            if running is None:
                return [*new, new[0]]
            kept = [ops.where(slices[1], *pair) for pair in zip(new, states, strict=True)]
            return [*kept, ops.where(slices[1], new[0], 0)]

        first = [
            ops.take(each, index, 0) if each else ops.zeros([batch, hidden], dtype)
            for each in initial
        ]
        *last, outputs = scan(node, step, first, [projected, running] if running else [projected])
        if lengths is not None and any(initial):  # ONNX Runtime ends an empty sequence with zeros.
            last = [ops.where(ops.expand_dims(lengths, 1) > 0, each, 0) for each in last]
        results.append([reversed_in_time(outputs) if backward else outputs, *last])
    outputs, *states = zip(*results, strict=True)
    joined = ops.stack(outputs, 1)
    if layout:
        return ops.permute_dims(joined, [2, 0, 1, 3]), *[ops.stack(each, 1) for each in states]
    return joined, *[ops.stack(each) for each in states]


def _padded(inputs: Sequence[Any], count: int) -> list[Any]:
    return [*inputs, *[None] * count][:count]


@in_float32
def RNN(node: Node, *inputs: Any, **attributes: Any) -> tuple[Expr, ...]:
    def cell(way: _Direction, x: Expr, states: Sequence[Expr]) -> list[Expr]:
        return [way.activations[0](states[0] @ way.recurrence + way.bias + x)]

    return _recurrence(node, cell, ["Tanh"], _padded(inputs, 6), **attributes)


@in_float32
def GRU(
    node: Node, *inputs: Any, linear_before_reset: int = 0, **attributes: Any
) -> tuple[Expr, ...]:
    def cell(way: _Direction, x: Expr, states: Sequence[Expr]) -> list[Expr]:
        (hidden,), (gate, squash, *_) = states, way.activations
        given = node.emit(ops.split(x, 3, -1))
        recurred = node.emit(ops.split(hidden @ way.recurrence + way.bias, 3, -1))
        update, reset = gate(given[0] + recurred[0]), gate(given[1] + recurred[1])
        if linear_before_reset:
            remembered = reset * recurred[2]
        else:
            weights, bias = ops.split(way.recurrence, 3, -1)[2], ops.split(way.bias, 3)[2]
            remembered = (reset * hidden) @ weights + bias
        return [(1 - update) * squash(given[2] + remembered) + update * hidden]

    return _recurrence(node, cell, ["Sigmoid", "Tanh"], _padded(inputs, 6), **attributes)


@in_float32
def LSTM(node: Node, *inputs: Any, input_forget: int = 0, **attributes: Any) -> tuple[Expr, ...]:
    *others, peepholes = _padded(inputs, 8)

    def cell(way: _Direction, x: Expr, states: Sequence[Expr]) -> list[Expr]:
        (hidden, memory), (gate, squash, reveal, *_) = states, way.activations
        sums = node.emit(ops.split(hidden @ way.recurrence + way.bias + x, 4, -1))

        def opened(position: int, seen: Expr) -> Expr:
            if peepholes is None:
                return gate(sums[position])
            return gate(
                sums[position] + ops.split(ops.take(peepholes, way.index, 0), 3)[position] * seen
            )

        admitted = opened(0, memory)
        kept = 1 - admitted if input_forget else opened(2, memory)
        memory = kept * memory + admitted * squash(sums[3])
        return [opened(1, memory) * reveal(memory, is_gate=False), memory]

    return _recurrence(node, cell, ["Sigmoid", "Tanh", "Tanh"], others, **attributes)
