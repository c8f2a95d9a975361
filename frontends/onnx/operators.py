"""Find the converter of an ONNX operator in a given opset, or the reason why there is none."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import onnx
from onnx import defs

from ...ir import Diagnostic, Note, Span
from .errors import ONNXError
from .loading import text

Converter = Callable[..., Any]
Opsets = Mapping[str, int]

CHECKED_OPSET = 29
"""The newest opset whose definitions the converters are known to follow."""

_STANDARD = (
    "attention",
    "casting",
    "control",
    "convolution_pooling",
    "creation",
    "detection",
    "elementwise",
    "fourier",
    "indexing",
    "matmul",
    "normalization",
    "random",
    "recurrent",
    "reductions",
    "resizing",
    "shapes",
)
"""The modules of `converters` for the operators that have a schema in `onnx`."""
_WITHOUT_SCHEMA = {
    "": ("experimental",),
    "com.microsoft": ("contributed", "contributed_attention", "contributed_quantized"),
}
"""By domain, the modules for operators that only ONNX Runtime defines.

The signature of such a converter stands in for the schema, and has the attributes' defaults.
"""


@cache
def _converters(families: tuple[str, ...]) -> dict[str, Converter]:
    """The functions of those modules that have an operator's capitalised name."""
    table: dict[str, Converter] = {}
    for family in families:
        module = import_module(f".converters.{family}", __package__)
        table |= {
            name: value
            for name, value in vars(module).items()
            if name[0].isupper() and inspect.isfunction(value)
        }
    return table


def domain_of(proto: Any) -> str:
    return "" if proto.domain == "ai.onnx" else text(proto.domain)


def opsets_of(proto: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(each): each.version for each in proto.opset_import}


def full_name(node: onnx.NodeProto) -> str:
    return f"{domain_of(node)}.{text(node.op_type)}".lstrip(".")


@cache
def _schema(op_type: str, domain: str, version: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op_type, min(max(version, 0), 1 << 30), domain)
    except defs.SchemaError:
        return None


class Definition(NamedTuple):
    """How to import an operator. Without a converter, the function in its schema is expanded."""

    schema: Any
    converter: Converter | None


def definition_of(node: onnx.NodeProto, opsets: Opsets) -> Definition | None:
    """What the operator of `node` means in `opsets`, or None if Weft lacks it."""
    domain = domain_of(node)
    return _definition(text(node.op_type), domain, opsets.get(domain, 0))


@cache
def _definition(name: str, domain: str, version: int) -> Definition | None:
    schema: Any = _schema(name, domain, version)
    if schema is None:
        converter = _converters(_WITHOUT_SCHEMA.get(domain, ())).get(name)
        return Definition(None, converter) if converter else None
    converter = None if domain or _is_redefined(schema) else _converters(_STANDARD).get(name)
    is_function = schema.has_function or schema.has_context_dependent_function
    return Definition(schema, converter) if converter or is_function else None


def _is_redefined(schema: Any) -> bool:
    """Whether more than an operator's dtypes has changed since `CHECKED_OPSET`."""
    if schema.since_version <= CHECKED_OPSET:
        return False
    checked = _schema(schema.name, schema.domain, CHECKED_OPSET)
    return checked is None or _wording(checked) != _wording(schema)


def _wording(schema: Any) -> list[Any]:
    values = [(each.name, each.description) for each in (*schema.inputs, *schema.outputs)]
    attributes = {
        name: (each.description, each.default_value) for name, each in schema.attributes.items()
    }
    return [schema.doc, values, attributes]


def why_missing(node: onnx.NodeProto, opsets: Opsets) -> str:
    """Advice for a node that has no `Definition`, if there is any."""
    name, domain = text(node.op_type), domain_of(node)
    if domain == "com.microsoft.nchwc":
        return (
            "the com.microsoft.nchwc operators have a layout that only the processor which saved "
            "them knows; save the model at the optimisation level ORT_ENABLE_EXTENDED"
        )
    if domain or name not in _converters(_STANDARD):
        return ""
    if schema := _schema(name, domain, opsets.get(domain, 0)):
        return f"opset {schema.since_version} changes {name}; export the model for {CHECKED_OPSET}"
    return f"{name} is newer than the model's opset, which is {opsets.get(domain, 0)}"


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def missing_operators(missing: Mapping[str, list[tuple[str, Span | None]]], help: str) -> ONNXError:
    """The one error that lists each missing operator with its nodes."""
    notes = []
    for operator, nodes in missing.items():
        names = ", ".join(repr(name) for name, _ in nodes[:3])
        more = f" and {len(nodes) - 3} more" if len(nodes) > 3 else ""
        notes.append(Note(f"{operator} is used by the node {names}{more}", nodes[0][1]))
    message = f"the model uses ONNX operators that Weft lacks: {', '.join(missing)}"
    return ONNXError(Diagnostic(message, help=help, notes=tuple(notes)))


@cache
def _parameters(converter: Converter) -> tuple[frozenset[str], bool]:
    parameters = inspect.signature(converter).parameters
    return frozenset(parameters), any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def accepted(
    converter: Converter, given: dict[str, Any], defaults: dict[str, Any]
) -> dict[str, Any]:
    """Select the attributes that `converter` takes. Any other must have its default value."""
    names, takes_any = _parameters(converter)
    for name, value in given.items():
        if (
            not takes_any
            and name not in names
            and (name not in defaults or value != defaults[name])
        ):
            raise ONNXError(f"the attribute `{name}` is not supported")
    return {name: value for name, value in (defaults | given).items() if takes_any or name in names}
