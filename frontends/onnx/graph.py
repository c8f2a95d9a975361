"""Convert the nodes of an ONNX graph in order.

A node that has no converter is expanded into the ONNX function that defines it, if there is one.
"""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Hashable, Iterable, MutableMapping, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto, NodeProto, defs, helper

from ...ir import DiagnosticError, Source, Span, relax, tir
from ...ir.node import set_field
from ...ops.elementwise.bases import tensor_info_of
from ..composite_ops import widened
from .emitter import Emitter
from .errors import ONNXError
from .loading import ModelFile, text
from .loops import MAX_UNROLLED
from .node import Node, is_half
from .operators import (
    Opsets,
    accepted,
    definition_of,
    domain_of,
    full_name,
    missing_operators,
    opsets_of,
    subgraphs,
    why_missing,
)

MAX_NODES = 1_000_000
"""How many nodes a model may have once its functions are expanded and its loops unrolled."""
MAX_DEPTH = 40
"""How deep functions and subgraphs may nest."""
_MAX_COMPARED_BYTES = 1024


def identifier(name: str) -> str:
    """Convert a name in the model to a Python identifier."""
    cleaned = re.sub(r"\W+", "_", text(name), flags=re.ASCII).strip("_") or "value"
    return f"_{cleaned}" if cleaned[0].isdigit() else cleaned


def _label(node: NodeProto) -> str:
    return text(node.name or (node.output[0] if node.output else ""))


def _nodes_within(nodes: Iterable[NodeProto]) -> list[NodeProto]:
    found = list(nodes)
    for node in found:
        for graph in subgraphs(node):
            found.extend(graph.node)
    return found


def _names_read(graph: onnx.GraphProto) -> set[str]:
    """The values that a node or a subgraph takes, as against those that `graph` only returns."""
    nodes = _nodes_within(graph.node)
    returned = (each.name for node in nodes for inner in subgraphs(node) for each in inner.output)
    return {*returned, *(name for node in nodes for name in node.input)}


def _listing(file: ModelFile) -> list[Span]:
    """A span for each node of the main graph, in a text that has one line for each."""
    lines = []
    for node in file.proto.graph.node:
        inputs, outputs = (", ".join(map(text, names)) for names in (node.input, node.output))
        lines.append(" ".join(f"{outputs} = {full_name(node)}({inputs})".splitlines()))
    source = Source(file.name, "\n".join(lines))
    return [Span(source, n, 0, n, len(line.encode())) for n, line in enumerate(lines, 1)]


def _too_many_nodes() -> ONNXError:
    return ONNXError(f"the model expands to more than {MAX_NODES:,} nodes")


class _Scope(NamedTuple):
    values: MutableMapping[str, Any]
    opsets: Opsets
    attributes: dict[str, AttributeProto]
    """Those of the function being expanded, to which its nodes may refer."""
    depth: int


class GraphWalker:
    """Imports the graphs of one model."""

    def __init__(self, file: ModelFile, opsets: Opsets) -> None:
        self._file = file
        self._opsets = opsets
        self._functions = {(domain_of(f), f.name, f.overload): f for f in file.proto.functions}
        self._nodes_left = MAX_NODES
        self._named: set[relax.Var] = set()
        self._emitter = Emitter({})
        self._read: set[str] = set()
        self._converted: dict[Hashable, tuple[list[Any], list[Any]]] = {}
        """The outputs of the main graph's nodes, and the inputs, whose `id`s are in the keys."""

    @cached_property
    def _spans(self) -> list[Span]:
        return _listing(self._file)

    def _local_function(self, node: NodeProto) -> onnx.FunctionProto | None:
        if not self._functions:
            return None
        return self._functions.get((domain_of(node), node.op_type, node.overload))

    def check_operators(self) -> None:
        """Raise one error for all the operators that cannot be converted."""
        missing: dict[str, list[tuple[str, Span | None]]] = {}
        entered: set[int] = set()
        help = ""
        for position, top in enumerate(self._file.proto.graph.node):
            pending = [(node, self._opsets) for node in _nodes_within([top])]
            for node, opsets in pending:
                if (function := self._local_function(node)) is not None:
                    if id(function) not in entered:
                        entered.add(id(function))
                        inner = {**opsets, **opsets_of(function)}
                        pending.extend((each, inner) for each in _nodes_within(function.node))
                elif definition_of(node, opsets) is None:
                    place = _label(node), self._spans[position]
                    missing.setdefault(full_name(node), []).append(place)
                    help = help or why_missing(node, opsets)
        if missing:
            raise missing_operators(missing, help)
        if self._expanded_size(self._file.proto.graph.node, {}, 0) > MAX_NODES:
            raise _too_many_nodes()

    def _expanded_size(self, nodes: Iterable[NodeProto], sizes: dict[int, int], depth: int) -> int:
        """Count without expanding, since nested loops and functions multiply."""
        total = 0
        for node in nodes:
            repeats = MAX_UNROLLED if node.op_type in ("Loop", "Scan") else 1
            for graph in subgraphs(node):
                total += repeats * self._expanded_size(graph.node, sizes, depth + 1)
            function = self._local_function(node)
            if function is not None and id(function) not in sizes and depth < MAX_DEPTH:
                sizes[id(function)] = 0
                sizes[id(function)] = self._expanded_size(function.node, sizes, depth + 1)
            total += 1 + sizes.get(id(function), 0)
        return total

    def walk(self, emitter: Emitter, inputs: dict[str, Any]) -> list[Any]:
        """Emit the main graph, and give its outputs."""
        self._emitter = emitter
        self._named.update(each for each in inputs.values() if isinstance(each, relax.Var))
        graph = self._file.proto.graph
        self._read, self._converted = _names_read(graph), {}
        scope = _Scope(dict(inputs), self._opsets, {}, 0)
        self._add_initializers(graph, scope)
        for node, span in zip(graph.node, self._spans, strict=True):
            try:
                self._main_node(node, scope, span)
            except DiagnosticError as error:
                where = f"cannot import the {full_name(node)} node {_label(node)!r}: "
                error.diagnostics = tuple(
                    d._replace(message=where + d.message) for d in error.diagnostics
                )
                raise error.located(span) from None
        return self._values([each.name for each in graph.output], scope)

    def _main_node(self, node: NodeProto, scope: _Scope, span: Span) -> None:
        """Convert a node of the main graph, unless an earlier one has computed the same.

        Exporters repeat the arithmetic on sizes in each layer. And if the size of a result depends
        on data, only one conversion shows that the sizes of both results are equal.
        """
        inputs, names = self._values(node.input, scope), node.output[:]
        key = _computation(node, inputs, not self._read.isdisjoint(names))
        if (earlier := self._converted.get(key)) is not None:
            scope.values.update(pair for pair in zip(names, earlier[0], strict=True) if pair[0])
            return
        draws = self._emitter.draws
        with self._emitter.builder.located(span):
            self._node(node, scope)
        if key is not None and self._emitter.draws == draws:
            self._converted[key] = self._values(names, scope), inputs

    def _add_initializers(self, graph: onnx.GraphProto, scope: _Scope) -> None:
        tensors = [(each.name, each) for each in graph.initializer]
        tensors += [(each.values.name, each) for each in graph.sparse_initializer]
        for name, tensor in tensors:
            if scope.depth or name not in scope.values:
                scope.values[name] = self._emitter.constant(self._file.array(tensor))

    def _values(self, names: Iterable[str], scope: _Scope) -> list[Any]:
        try:
            return [scope.values[name] if name else None for name in names]
        except KeyError as error:
            raise ONNXError(f"nothing earlier in the graph gives the value {error}") from None

    def _nested(self, scope: _Scope, **changes: Any) -> _Scope:
        if scope.depth == MAX_DEPTH:
            raise ONNXError(f"functions and subgraphs nest more than {MAX_DEPTH} deep")
        return scope._replace(depth=scope.depth + 1, **changes)

    def _subgraph(self, graph: onnx.GraphProto, outer: _Scope, inputs: Sequence[Any]) -> list[Any]:
        self._spend()
        leaves = list(map(self._emitter.emit, inputs))
        scope = self._nested(outer, values=ChainMap({}, outer.values))
        self._add_initializers(graph, scope)
        scope.values.update(zip([each.name for each in graph.input], leaves, strict=False))
        for node in graph.node:
            self._node(node, scope)
        return self._values([each.name for each in graph.output], scope)

    def _spend(self) -> None:
        self._nodes_left -= 1
        if self._nodes_left < 0:
            raise _too_many_nodes()

    def _node(self, node: NodeProto, scope: _Scope) -> None:
        self._spend()
        with self._emitter.own_calls():
            self._define_outputs(node, scope)

    def _define_outputs(self, node: NodeProto, scope: _Scope) -> None:
        inputs = self._values(node.input, scope)
        attributes = _resolved_attributes(node, scope)
        if (function := self._local_function(node)) is not None:
            outputs = self._expand(function, node, inputs, attributes, scope)
        else:
            outputs = self._operator(node, inputs, attributes, scope)
        for position, name in enumerate(node.output):
            if name and position >= len(outputs):
                raise ONNXError(f"its output {text(name)!r} is not supported")
            if name:
                scope.values[name] = self._name(outputs[position], name, scope)

    def _name(self, value: Any, name: str, scope: _Scope) -> Any:
        if isinstance(value, list):
            return list(map(self._emitter.emit, value))
        leaf = self._emitter.emit(value)
        if isinstance(leaf, relax.Var) and leaf not in self._named:
            # A name is only a hint, and nothing has printed or compared this variable yet.
            set_field(leaf, "name_hint", identifier(name))
            if not scope.depth:
                self._named.add(leaf)
        return leaf

    def _operator(
        self,
        node: NodeProto,
        inputs: list[Any],
        attributes: dict[str, AttributeProto],
        scope: _Scope,
    ) -> Sequence[Any]:
        definition = definition_of(node, scope.opsets)
        if definition is None:
            raise ONNXError(f"it needs the operator {full_name(node)}, which Weft lacks")
        schema, converter = definition
        defaults = {}
        if schema is not None:
            _check_against(schema, node, attributes)
            defaults = _formals(schema).defaults
        if converter is not None:
            given, usual = (
                {name: self._attribute(each, scope) for name, each in group.items()}
                for group in (attributes, defaults)
            )
            is_read = bool(scope.depth) or not self._read.isdisjoint(node.output)
            view = Node(self._emitter, schema.since_version if schema else 1, node.output, is_read)
            result = _convert(converter, view, inputs, accepted(converter, given, usual))
            return result if isinstance(result, tuple) else [result]
        return self._expand_definition(schema, node, inputs, attributes, defaults, scope)

    def _expand_definition(
        self,
        schema: Any,
        node: NodeProto,
        inputs: list[Any],
        attributes: dict[str, AttributeProto],
        defaults: dict[str, AttributeProto],
        scope: _Scope,
    ) -> list[Any]:
        """Expand the function by which ONNX defines `node`. It rounds half floats only once."""
        resolved = helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
        resolved.attribute.extend(attributes.values())
        dtypes = _dtypes_to_restore(schema, inputs)
        inputs = [self._emitter.emit(widened(x)) if dtypes and is_half(x) else x for x in inputs]
        function = _function(schema, resolved, inputs, scope.opsets[domain_of(node)])
        outputs = self._expand(function, node, inputs, defaults | attributes, scope)
        for position, (value, formal) in enumerate(zip(outputs, schema.outputs, strict=False)):
            if dtypes and value and tensor_info_of(value).dtype == "float32":
                # A type that no input decides is that of the first input.
                dtype = dtypes.get(formal.type_str, dtypes[schema.inputs[0].type_str])
                outputs[position] = value.astype(dtype)
        return outputs

    def _expand(
        self,
        function: onnx.FunctionProto,
        node: NodeProto,
        inputs: list[Any],
        attributes: dict[str, AttributeProto],
        outer: _Scope,
    ) -> list[Any]:
        scope = self._nested(
            outer,
            values=dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False)),
            opsets={**outer.opsets, **opsets_of(function)},
            attributes={each.name: each for each in function.attribute_proto} | attributes,
        )
        for each in function.node:
            self._node(each, scope)
        wanted = zip(function.output, node.output, strict=False)
        return self._values([inner if name else "" for inner, name in wanted], scope)

    def _attribute(self, attribute: AttributeProto, scope: _Scope) -> Any:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, onnx.GraphProto):
            return lambda inputs: self._subgraph(value, scope, inputs)
        if isinstance(value, (onnx.TensorProto, onnx.SparseTensorProto)):
            return self._emitter.constant(self._file.array(value))
        if isinstance(value, list):
            return tuple(text(each) if isinstance(each, bytes) else each for each in value)
        return text(value) if isinstance(value, bytes) else value


def _computation(node: NodeProto, inputs: list[Any], is_read: bool) -> Hashable:
    """A key for what a node computes; None if it has a subgraph, or attributes of much data."""
    attributes = []
    for each in node.attribute:
        if each.HasField("g") or each.graphs or each.ByteSize() > _MAX_COMPARED_BYTES:
            return None
        attributes.append(each.SerializeToString())
    operator = node.domain, node.op_type, node.overload, *attributes
    return operator, tuple(map(bool, node.output)), is_read, *map(id, inputs)


def _resolved_attributes(node: NodeProto, scope: _Scope) -> dict[str, AttributeProto]:
    """The node's attributes, with those of the enclosing function where it refers to them."""
    attributes = {}
    for each in node.attribute:
        if not each.ref_attr_name:
            attributes[text(each.name)] = each
        elif each.ref_attr_name in scope.attributes:
            renamed = attributes[text(each.name)] = AttributeProto()
            renamed.CopyFrom(scope.attributes[each.ref_attr_name])
            renamed.name = text(each.name)
    return attributes


class _Formals(NamedTuple):
    attributes: dict[str, Any]
    defaults: dict[str, AttributeProto]


@cache
def _formals(schema: Any) -> _Formals:
    """The attributes of a schema, which `onnx` converts again at each access."""
    declared = schema.attributes
    defaults = {name: each.default_value for name, each in declared.items()}
    return _Formals(declared, {name: value for name, value in defaults.items() if value.type})


def _check_against(schema: Any, node: NodeProto, attributes: dict[str, AttributeProto]) -> None:
    if not schema.min_input <= len(node.input) <= schema.max_input:
        raise ONNXError(f"{schema.name} cannot have {len(node.input)} input(s)")
    for formal, name in zip(schema.inputs if "" in node.input else (), node.input, strict=False):
        if not name and formal.option == defs.OpSchema.FormalParameterOption.Single:
            raise ONNXError(f"{schema.name} needs the input `{formal.name}`")
    declared = _formals(schema).attributes
    for name, formal in declared.items():
        if formal.required and name not in attributes:
            raise ONNXError(f"{schema.name} needs the attribute `{name}`")
    for name, attribute in attributes.items():
        if name not in declared or attribute.type != int(declared[name].type):
            raise ONNXError(
                f"{schema.name}-{schema.since_version} has no such attribute as `{name}`"
            )


def _convert(converter: Any, node: Node, inputs: list[Any], attributes: dict[str, Any]) -> Any:
    try:
        return converter(node, *inputs, **attributes)
    except DiagnosticError:
        raise
    except (
        ArithmeticError,
        AssertionError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        # Converters unpack shapes and lists as the operator's definition promises them.
        described = ", ".join(repr(getattr(each, "struct_info", each)) for each in inputs)
        raise ONNXError(
            f"its attributes or inputs do not fit the operator ({error}): {described}"
        ) from error


def _type_of(value: Any) -> onnx.TypeProto:
    if isinstance(value, list) and value:
        return helper.make_sequence_type_proto(_type_of(value[0]))
    if not isinstance(value, relax.Expr):
        return onnx.TypeProto()
    info = tensor_info_of(value)
    code = helper.np_dtype_to_tensor_dtype(relax.const(0, info.dtype).data.numpy().dtype)
    dims = [size.value if isinstance(size, tir.IntImm) else None for size in info.dims or ()]
    return helper.make_tensor_type_proto(code, None if info.dims is None else dims)


def _dtypes_to_restore(schema: Any, inputs: list[Any]) -> dict[str, str]:
    """The dtype of each type variable, if ONNX's function is to get float32 for half floats."""
    takes_graph = any(int(each.type) == AttributeProto.GRAPH for each in schema.attributes.values())
    if takes_graph or not inputs or not is_half(inputs[0]):
        return {}
    pairs = zip(schema.inputs, inputs, strict=False)
    return {formal.type_str: tensor_info_of(value).dtype for formal, value in pairs if value}


def _function(schema: Any, node: NodeProto, inputs: list[Any], opset: int) -> onnx.FunctionProto:
    """The function by which ONNX defines `node`, for the nearest opset that has one."""

    def nearest(versions: Sequence[int]) -> int:
        return max([each for each in versions if each <= opset], default=min(versions))

    serialized = b""
    try:
        if schema.has_context_dependent_function:
            serialized = schema.get_context_dependent_function_with_opset_version(
                nearest(schema.context_dependent_function_opset_versions),
                node.SerializeToString(),
                [_type_of(each).SerializeToString() for each in inputs],
            )
        elif schema.has_function:
            serialized = schema.get_function_with_opset_version(
                nearest(schema.function_opset_versions)
            )
    except Exception as error:  # ONNX's C++ raises several classes that share no other base.
        raise ONNXError(f"ONNX cannot expand it: {error}") from None
    function = onnx.FunctionProto.FromString(serialized)
    if not function.node:
        raise ONNXError("this use of the operator is not supported")
    return function
