"""Replace a node that has no converter with PyTorch's decomposition of it into other operators.

Nodes are decomposed one at a time, and not the whole graph at once. So if Weft lacks a part of a
decomposition, the original node is still there: an error can name it, or PyTorch can run it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from . import internals
from .internals import torch
from .symbols import symbols_in

_BEYOND_THE_CORE = """_addmm_activation _batch_norm_no_update _batch_norm_with_update_functional
    _weight_norm_interface addmv col2im dist im2col narrow_copy native_batch_norm permute_copy
    tril_indices triu_indices unbind_copy view_copy"""
"""Operators that PyTorch can decompose, but does not by default."""

_LOSING_CHECKS = "multi_margin_loss multilabel_margin_loss_forward"
"""Their decompositions accept indices that the operators themselves refuse."""

_FOREACH = "aten._foreach_"


@cache
def _rules() -> dict[Any, Callable[..., Any]]:
    aten = torch.ops.aten
    added = [getattr(aten, name) for name in _BEYOND_THE_CORE.split() if hasattr(aten, name)]
    rules = {**internals.core_decompositions(), **internals.decompositions_of(added)}
    lossy = {f"aten.{name}.default" for name in _LOSING_CHECKS.split()}
    return {operator: rule for operator, rule in rules.items() if str(operator) not in lossy}


def _for_each(operator: Any) -> Callable[..., Any] | None:
    """The rule of an operator such as `_foreach_mul`: `mul` of each item of its lists."""
    single = getattr(torch, str(operator).removeprefix(_FOREACH).partition(".")[0], None)
    if single is None or str(operator).startswith(_FOREACH + "addc"):
        return None

    def rule(*args: Any, **keywords: Any) -> list[Any]:
        count = max(len(each) for each in args if isinstance(each, list))
        columns = [each if isinstance(each, list) else [each] * count for each in args]
        return [single(*row, **keywords) for row in zip(*columns, strict=True)]

    return rule


def _rule_of(operator: Any) -> Callable[..., Any] | None:
    if not internals.is_operator(operator) or internals.writes_an_argument(operator):
        return None
    if str(operator).startswith(_FOREACH):
        return _for_each(operator)
    return _rules().get(operator, operator.decompose if internals.is_composite(operator) else None)


def _description(node: Any) -> Any:
    """All that a decomposition can know about an operand."""
    value = node.meta.get("val")
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout != torch.strided:
        return value.dtype, value.shape, value.layout
    identity = id(node) if internals.has_known_elements(value) else None
    return value.dtype, value.shape, value.stride(), value.storage_offset(), identity


def _key(node: Any) -> str:
    """Nodes with one key have one decomposition."""
    inputs = node.all_input_nodes
    arguments = torch.fx.node.map_arg(
        (node.args, node.kwargs), lambda each: (inputs.index(each), _description(each))
    )
    return repr((node.target, arguments))


def _symbols_of(nodes: Iterable[Any]) -> set[Any]:
    return symbols_in([node.meta.get("val") for node in nodes])


class Decomposer:
    """Traces decompositions, and only once for nodes that differ in nothing but their operands."""

    def __init__(self) -> None:
        self._known: dict[str, Any] = {}

    def decomposed(self, node: Any) -> Any:
        """A graph module from `node.all_input_nodes` to the node's result; None without a rule."""
        key = _key(node)
        if key in self._known:
            return self._known[key]
        rule = _rule_of(node.target)
        module = rule and _traced(rule, node)
        # A size that depends on data is another one in each use.
        if module is None or _symbols_of(module.graph.nodes) <= _symbols_of(node.all_input_nodes):
            self._known[key] = module
        return module


def _traced(rule: Callable[..., Any], node: Any) -> Any:
    def apply(*operands: Any) -> Any:
        values = dict(zip(node.all_input_nodes, operands, strict=True))
        args, keywords = torch.fx.node.map_arg((node.args, node.kwargs), values.get)
        result = rule(*[list(x) if isinstance(x, list) else x for x in args], **keywords)
        return list(result) if isinstance(result, tuple) else result

    try:
        module = internals.trace(apply, [each.meta["val"] for each in node.all_input_nodes])
    except Exception:
        # A rule declines operands that it does not cover, with any kind of exception.
        return None
    alike = (each for each in module.graph.nodes if each.target is node.target)
    return None if _key(node) in map(_key, alike) else module
