"""The dataflow graph of a function, with its fusion groups, laid out in layers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from ...analysis import used_vars
from ...ir import IRModule, Node, relax

_GROUP_WIDTH, _NODE_HEIGHT, _NODE_GAP, _PADDING, _GROUP_GAP, _LAYER_GAP = 280, 26, 14, 8, 30, 34


@dataclass
class _Group:
    """Nodes that are drawn in one box: those of a fused function, or a single one."""

    name: str | None
    nodes: list[int] = field(default_factory=list)
    inputs: set[int] = field(default_factory=set)
    layer: int = 0
    x: float = 0


def is_fusion_group(func: Any) -> bool:
    return isinstance(func, relax.Function) and bool(func.attrs.get("Primitive"))


def _label(value: relax.Expr) -> str:
    if not isinstance(value, relax.Call):
        return type(value).__name__.lower()
    callee = value.args[0] if isinstance(value.op, relax.DestinationPassing) else value.op
    for attribute in ("name", "name_hint", "global_symbol"):
        if name := getattr(callee, attribute, None):
            return name
    return "call"


def _summary(info: relax.StructInfo) -> str:
    if isinstance(info, relax.TensorStructInfo) and info.dims is not None:
        return (
            f"{info.dtype}[{', '.join(repr(getattr(each, 'value', each)) for each in info.dims)}]"
        )
    return repr(info).partition("(")[0]


class _GraphReader:
    def __init__(self, module: IRModule, place_of: Callable[[Node], Any]) -> None:
        self.nodes: list[dict[str, Any]] = []
        self.edges: list[tuple[int, int]] = []
        self.groups: list[_Group] = []
        self._module = module
        self._place_of = place_of
        self._group_of: list[int] = []
        self._producers: dict[relax.Var, list[int]] = {}
        self._fields: dict[relax.Expr, list[list[int]]] = {}

    def read(self, func: relax.Function) -> None:
        # Weights come as tuples or constants, and an edge from each would clutter the graph.
        for param in func.params:
            if not isinstance(param.struct_info, relax.TupleStructInfo):
                self.groups.append(_Group(None))
                self._producers[param] = [self._add("input", param.name_hint, param, param, [])]
        self._read_bindings(func.body.bindings, in_group=False)
        self.groups.append(_Group(None))
        self._add("output", "return", func.body.body, func.body, self._sources(func.body.body))

    def _sources(self, expr: relax.Expr) -> list[int]:
        found = (node for var in used_vars(expr) for node in self._producers.get(var, ()))
        return list(dict.fromkeys(found))

    def _add(
        self, kind: str, label: str, value: relax.Expr, origin: Node, sources: list[int]
    ) -> int:
        number, group = len(self.nodes), len(self.groups) - 1
        summary, place = _summary(value.struct_info), self._place_of(origin)
        self.nodes.append({"kind": kind, "label": label, "info": summary, "place": place})
        self._group_of.append(group)
        self.groups[group].nodes.append(number)
        self.groups[group].inputs |= {self._group_of[each] for each in sources} - {group}
        self.edges += [(source, number) for source in sources]
        return number

    def _read_bindings(self, bindings: Iterable[relax.Binding], in_group: bool) -> None:
        for binding in bindings:
            var, value = binding.var, binding.value
            callee = getattr(value, "op", None)
            group = self._module[callee] if isinstance(callee, relax.GlobalVar) else None
            if isinstance(value, relax.Call) and is_fusion_group(group) and not in_group:
                self._read_group(var, value, group)
            elif isinstance(value, (relax.Call, relax.If, relax.Function)):
                if not in_group:
                    self.groups.append(_Group(None))
                node = self._add("operator", _label(value), var, binding, self._sources(value))
                self._producers[var] = [node]
            else:
                self._pass_on(var, value)

    def _read_group(self, var: relax.Var, call: relax.Call, group: Any) -> None:
        self.groups.append(_Group(_label(call)))
        for param, argument in zip(group.params, call.args, strict=True):
            self._pass_on(param, argument)
        self._read_bindings(group.body.bindings, in_group=True)
        self._pass_on(var, group.body.body)

    def _pass_on(self, var: relax.Var, value: Any) -> None:
        """Route edges straight through aliases, tuples and their fields, which compute nothing."""
        self._producers[var] = self._sources(value)
        if isinstance(value, relax.Tuple):
            self._fields[var] = [self._sources(each) for each in value.fields]
        elif isinstance(value, relax.TupleGetItem) and value.tuple_value in self._fields:
            self._producers[var] = self._fields[value.tuple_value][value.index]
        elif value in self._fields:
            self._fields[var] = self._fields[value]


def _assign_layers(groups: list[_Group]) -> None:
    """Put each group below its inputs, or just above its first reader if it has no inputs."""
    readers: dict[int, list[_Group]] = defaultdict(list)
    for group in groups:
        group.layer = max((groups[each].layer + 1 for each in group.inputs), default=0)
        for each in group.inputs:
            readers[each].append(group)
    for number in reversed(range(len(groups))):
        if readers[number] and not groups[number].inputs:
            groups[number].layer = min(each.layer for each in readers[number]) - 1


def _spread(layer: list[_Group], groups: list[_Group]) -> None:
    """Put each group as nearly under its inputs as the others of its layer allow."""
    wanted = {id(g): fmean([groups[each].x for each in g.inputs] or [0]) for g in layer}
    layer.sort(key=lambda group: (not group.inputs, wanted[id(group)]))
    left = fmean(wanted.values()) - (len(layer) - 1) * (_GROUP_WIDTH + _GROUP_GAP) / 2
    for index, group in enumerate(layer):
        group.x = left + index * (_GROUP_WIDTH + _GROUP_GAP)


def function_graph(module: IRModule, name: str, place_of: Callable[[Node], Any]) -> dict[str, Any]:
    """The nodes, edges and fusion groups of a function, with boxes as `[x, y, width, height]`."""
    reader = _GraphReader(module, place_of)
    reader.read(module[name])
    groups, nodes = reader.groups, reader.nodes
    _assign_layers(groups)
    layers: dict[int, list[_Group]] = defaultdict(list)
    for group in groups:
        layers[group.layer].append(group)
    boxes, top = [], 0
    for _, layer in sorted(layers.items()):
        _spread(layer, groups)
        heights = [
            len(g.nodes) * (_NODE_HEIGHT + _NODE_GAP) - _NODE_GAP + 2 * _PADDING for g in layer
        ]
        for group, height in zip(layer, heights, strict=True):
            if group.name is not None:
                box = [group.x, top, _GROUP_WIDTH, height]
                boxes.append({"name": group.name, "nodes": group.nodes, "box": box})
            for row, number in enumerate(group.nodes):
                y = top + _PADDING + row * (_NODE_HEIGHT + _NODE_GAP)
                width = _GROUP_WIDTH - 2 * _PADDING
                nodes[number]["box"] = [group.x + _PADDING, y, width, _NODE_HEIGHT]
        top += max(heights) + _LAYER_GAP
    return {"name": name, "nodes": nodes, "edges": reader.edges, "groups": boxes}
