"""Split a composite function into its main operator and the elementwise steps fused after it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .graph import Composite, Graph, Size


class Fused(NamedTuple):
    """`activation(op(*operands) + bias + residual)`. Operands are numbers of values."""

    op: str
    attrs: Mapping[str, Any]
    operands: Sequence[int]
    bias: int | None
    residual: int | None
    activation: str | None
    output: int

    @property
    def inputs(self) -> list[int]:
        return [each for each in (*self.operands, self.bias, self.residual) if each is not None]


def channel_axis(op: str, attrs: Mapping[str, Any]) -> int:
    """The axis of an operator's result that a bias runs along, counted from the end."""
    return output_layout(attrs).index("C") - 4 if op == "nn.conv2d" else -1


def output_layout(attrs: Mapping[str, Any]) -> str:
    """The layout of the result of a convolution or a pooling."""
    return attrs.get("out_layout") or attrs.get("data_layout") or attrs["layout"]


def is_bias(shape: Sequence[Size], result: Sequence[Size], axis: int) -> bool:
    """Whether a tensor of `shape` holds one element for each channel of `result`."""
    if not -axis <= len(shape) <= len(result):
        return False
    wanted = [result[axis] if each == axis else 1 for each in range(-len(shape), 0)]
    return list(shape) == wanted


def as_fused(node: Composite, graph: Graph) -> Fused:
    """The parts of a composite that one of `epilogue_patterns` matched."""
    first, *steps = node.operations
    fused = Fused(first.op, first.attrs, first.inputs, None, None, None, first.output)
    for step in steps:
        if step.op == "add":
            other = step.inputs[1] if step.inputs[0] == fused.output else step.inputs[0]
            shapes = graph.values[other].shape, graph.values[step.output].shape
            if fused.bias is None and is_bias(*shapes, channel_axis(first.op, first.attrs)):
                fused = fused._replace(bias=other)
            else:
                fused = fused._replace(residual=other)
        else:
            fused = fused._replace(activation=step.op)
        fused = fused._replace(output=step.output)
    return fused
