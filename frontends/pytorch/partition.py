"""Split a graph of `torch.compile` into segments that Weft compiles and nodes that PyTorch runs.

Weft's tensors have no strides and never alias. So when PyTorch needs a view, as an output or as
an operand, Weft computes the base tensor in eager mode's layout, and PyTorch takes the view of it.
A segment that needs the same view computes its elements for itself. Arithmetic on sizes is also
repeated on each side that needs it. As a result, neither views nor sizes split a segment.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from operator import getitem
from typing import Any

from . import internals
from .converter_context import dtype_name
from .errors import TorchImportError
from .input_mutations import WRITES
from .internals import torch
from .layouts import is_view, memory_order
from .symbols import is_number, is_symbolic, numbers_in, symbols_in

_KEPT_BY_PYTORCH = (
    # These address the storage under a tensor.
    "aten.as_strided",
    # The strides that tracing gives their results are not those of eager mode.
    "aten.max_unpool",
    # These check numbers that Python has at hand.
    "aten._assert_scalar",
    "aten.sym_constrain_range",
)


class _Place(Enum):
    WEFT = auto()
    PYTORCH = auto()
    EITHER = auto()


@dataclass(frozen=True)
class Segment:
    """Consecutive nodes that one Weft program computes.

    Attributes:
        module: A graph module of copies of the nodes. Each copy has its original's name.
        inputs: The original of each of its placeholders.
        outputs: The original of each of its outputs.
    """

    module: Any
    inputs: list[Any]
    outputs: list[Any]


def _tensors(traced: Any) -> list[Any]:
    if isinstance(traced, (tuple, list)):
        return [tensor for each in traced for tensor in _tensors(each)]
    return [traced] if isinstance(traced, torch.Tensor) else []


def _can_cross(tensor: Any) -> bool:
    """Whether Weft can be given such a tensor, and give one back."""
    try:
        dtype_name(tensor.dtype)
    except TorchImportError:
        return False
    return tensor.device.type == "cpu" and tensor.layout == torch.strided and not tensor.is_nested


def _has_effects(node: Any) -> bool:
    return node.is_impure(impure_random=False)


def _place_of(node: Any, refused: Collection[str]) -> _Place:
    traced = node.meta.get("val")
    if node.op == "placeholder" or node.name in refused or node.meta.get("unbacked_bindings"):
        return _Place.PYTORCH
    if is_number(traced):
        return _Place.PYTORCH if internals.reads_elements(node.target) else _Place.EITHER
    tensors = _tensors([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    if not all(map(_can_cross, tensors)) or str(node.target).startswith(_KEPT_BY_PYTORCH):
        return _Place.PYTORCH
    if internals.is_operator(node.target) and internals.writes_an_argument(node.target):
        return _Place.PYTORCH
    return _Place.EITHER if node.op == "get_attr" or is_view(node) else _Place.WEFT


def _operator_name(node: Any) -> str:
    """AOTAutograd wraps operators with effects, and passes each to its wrapper as an argument."""
    return str(next(filter(internals.is_operator, node.args), node.target))


def _fills_its_storage(node: Any) -> bool:
    return all(
        memory_order(each) is not None and internals.example_of(each.storage_offset()) == 0
        for each in _tensors(node.meta.get("val"))
    )


class Partition:
    """A graph module's nodes in the order of running: those of PyTorch, and segments.

    Attributes:
        steps: The nodes and the segments.
        lacking: The operators that PyTorch runs only because Weft cannot.
    """

    def __init__(self, module: Any, refused: Collection[str]) -> None:
        """`refused` holds the names of the nodes that Weft cannot translate."""
        *self._nodes, self._output = module.graph.nodes
        self._module = module
        self._places: dict[Any, _Place] = {}
        for node in self._nodes:
            follows = node.target is getitem and node.name not in refused
            self._places[node] = self._places[node.args[0]] if follows else _place_of(node, refused)
        self.lacking = sorted({_operator_name(n) for n in self._nodes if self._is_lacking(n)})
        self._needed = self._needed_by_pytorch()
        self.steps = self._in_order()

    def _is_lacking(self, node: Any) -> bool:
        """Updates of inputs, views and numbers are left to PyTorch by design."""
        return (
            node.op == "call_function"
            and self._places[node] is _Place.PYTORCH
            and bool(_tensors(node.meta.get("val")))
            and node.target not in (getitem, *WRITES)
            and not is_view(node)
        )

    def _needed_by_pytorch(self) -> set[Any]:
        """The nodes whose results PyTorch must hold. It computes those with odd layouts itself."""
        needed = set(self._output.all_input_nodes)
        for node in reversed(self._nodes):
            is_odd = node in needed and node.target is not getitem and not _fills_its_storage(node)
            if self._places[node] is _Place.WEFT and is_odd:
                self._places[node] = _Place.PYTORCH
            place = self._places[node]
            if place is _Place.PYTORCH or (place is _Place.EITHER and node in needed):
                needed.update([node, *node.all_input_nodes])
        return needed

    def _in_order(self) -> list[Any]:
        before: dict[int, list[Any]] = defaultdict(list)
        members: dict[int, list[Any]] = defaultdict(list)
        # How many segments must have run before PyTorch can hold each result.
        stages: dict[Any, int] = {}
        current = 0
        for node in self._nodes:
            stage = max([current, *(stages[each] for each in node.all_input_nodes)])
            place = self._places[node]
            if place is _Place.WEFT:
                members[current].append(node)
                stage = current + 1
            elif place is _Place.PYTORCH:
                current = stage = current + 1 if members[current] and _has_effects(node) else stage
            stages[node] = stage
            if place is not _Place.WEFT and node in self._needed:
                before[stage].append(node)
        contents = {stage: self._with_operands(nodes) for stage, nodes in members.items() if nodes}
        crossing = self._needed.union(*(inputs for inputs, _ in contents.values()))
        steps: list[Any] = []
        for stage in range(current + 2):
            steps += before[stage]
            if stage in contents:
                outputs = [node for node in members[stage] if node in crossing]
                steps.append(self._segment(*contents[stage], outputs))
        return steps

    def _with_operands(self, members: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The inputs of a segment, and its nodes with the views and the numbers that they need."""
        inside, inputs, pending = set(members), set(), list(members)
        while pending:
            for each in set(pending.pop().all_input_nodes) - inside:
                if self._places[each] is _Place.EITHER:
                    inside.add(each)
                    pending.append(each)
                else:
                    inputs.add(each)
        missing = symbols_in([each.meta.get("val") for each in inside | inputs])
        missing -= {symbol for each in inputs for symbol in _defined_symbols(each)}
        for node in self._nodes:
            if missing and self._places[node] is _Place.PYTORCH:
                defined = _defined_symbols(node)
                inputs.update([node] if missing & defined else [])
                missing -= defined
        return [n for n in self._nodes if n in inputs], [n for n in self._nodes if n in inside]

    def _segment(self, inputs: list[Any], nodes: list[Any], outputs: list[Any]) -> Segment:
        graph, copies = torch.fx.Graph(), {}
        for node in inputs:
            copies[node] = graph.placeholder(node.name)
            copies[node].meta = node.meta
        for node in nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([copies[node] for node in outputs])
        return Segment(torch.fx.GraphModule(self._module, graph), inputs, outputs)

    def joined(self, functions: Sequence[Callable[..., Any]]) -> Callable[..., Any]:
        """The whole graph as a function, given one that stands for each segment."""
        graph, copies, remaining = torch.fx.Graph(), {}, map(_plain_function, functions)
        for step in self.steps:
            if isinstance(step, Segment):
                results = graph.call_function(next(remaining), tuple(map(copies.get, step.inputs)))
                for position, node in enumerate(step.outputs):
                    copies[node] = graph.call_function(getitem, (results, position))
            else:
                copies[step] = graph.node_copy(step, copies.__getitem__)
        graph.node_copy(self._output, copies.__getitem__)
        return torch.fx.GraphModule(self._module, graph).forward


def _plain_function(callee: Callable[..., Any]) -> Callable[..., Any]:
    """A graph can call only what has a name and a module."""

    def segment(*args: Any) -> Any:
        return callee(*args)

    return segment


def _defined_symbols(node: Any) -> set[Any]:
    """The symbols that are themselves a size of the node's result, or its value."""
    traced = node.meta.get("val")
    numbers = [] if isinstance(traced, (tuple, list)) else numbers_in(traced)
    expressions = [internals.expression_of(each) for each in numbers if is_symbolic(each)]
    return {each for each in expressions if each.is_Symbol}
