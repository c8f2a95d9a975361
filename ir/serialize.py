"""Save any IR as JSON, and load it again. The layout is described in docs/formats.md.

Nodes stand in one flat list, each after its parts, so neither direction recurses on the depth
of a program, and shared nodes stay shared. Loading builds nodes and runs nothing else.
"""

from __future__ import annotations

import enum
import json
import math
import struct
from typing import Any

from ..runtime.decoding import as_text
from ..runtime.errors import WeftError
from .attrs import ArrayData, Attrs
from .diagnostic import IRError
from .node import Node, Variable, layout_of
from .relax import UNDEDUCED
from .serialize_arrays import decode_entry, encode_entry
from .serialize_schema import ENUMS, check_fields, node_class
from .span import Source, Span
from .traverse import children

FORMAT = "weft-ir"
VERSION = 1

_EXPANSION_ALLOWANCE = 1_000_000
_EXPANSION_PER_NODE = 200
"""A limit on sharing, with which a small file could describe a tree too large to walk."""


def save_json(value: Any, *, spans: bool = True) -> str:
    """`value`, which is a node or holds nodes, as JSON. Spans keep their place but no text."""
    writer = _Writer(spans)
    root = writer.encode(value)
    heading = {"format": FORMAT, "version": VERSION, "root": root, "sources": [*writer.sources]}
    fields = [f"{json.dumps(key)}: {json.dumps(each)}" for key, each in heading.items()]
    for key, rows in (("nodes", writer.nodes), ("arrays", writer.arrays)):
        fields.append(f'"{key}": [' + ",".join(f"\n  {json.dumps(row)}" for row in rows) + "]")
    return "{" + ",\n ".join(fields) + "}\n"


class _Writer:
    def __init__(self, spans: bool) -> None:
        self.nodes: list[dict[str, Any]] = []
        self.arrays: list[Any] = []
        self.sources: dict[str, int] = {}
        self._spans = spans
        self._numbers: dict[int, int] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, Node):
            if value is UNDEDUCED:
                return {"undeduced": True}
            if id(value) not in self._numbers:
                self._add_with_parts(value)
            return {"node": self._numbers[id(value)]}
        if isinstance(value, enum.Enum):
            return {"enum": f"{type(value).__name__}.{value.name}"}
        if value is None or isinstance(value, (bool, int, str)):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": struct.pack(">d", value).hex()}
        if isinstance(value, (tuple, list)):
            return [self.encode(each) for each in value]
        if isinstance(value, (Attrs, dict)):
            return {"map": {key: self.encode(each) for key, each in value.items()}}
        if isinstance(value, ArrayData):
            if id(value) not in self._numbers:
                self._numbers[id(value)] = len(self.arrays)
                self.arrays.append(encode_entry(value))
            return {"array": self._numbers[id(value)]}
        raise IRError(f"a value of type {type(value).__name__} is not part of the IR")

    def _add_with_parts(self, root: Node) -> None:
        stack = [(root, False)]
        while stack:
            current, parts_done = stack.pop()
            if id(current) in self._numbers or current is UNDEDUCED:
                continue
            if parts_done:
                record = self._record(current)
                self._numbers[id(current)] = len(self.nodes)
                self.nodes.append(record)
            else:
                stack.append((current, True))
                stack += [(part, False) for part in reversed(children(current))]

    def _record(self, node: Node) -> dict[str, Any]:
        layout = layout_of(type(node))
        fields = zip(layout.names, layout.values(node), strict=True)
        record: dict[str, Any] = {
            "type": layout.tag,
            "fields": {name: self.encode(each) for name, each in fields if name != "span"},
        }
        if self._spans and node.span is not None:
            source = self.sources.setdefault(node.span.source.name, len(self.sources))
            record["span"] = [source, *node.span[1:]]
        return record


def load_json(text: str | bytes) -> Any:
    """The value that `save_json` saved. Anything else is refused with an `IRError`."""
    try:
        document = json.loads(as_text(text))
    except (ValueError, RecursionError, WeftError) as error:
        raise IRError(f"this is not JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise IRError(f'this JSON is not Weft\'s IR: it lacks "format": "{FORMAT}"')
    if document.get("version") != VERSION:
        found = repr(document.get("version"))[:20]
        raise IRError(f"this is version {found} of Weft's IR as JSON; this Weft reads {VERSION}")
    reader = _Reader()
    try:
        return reader.read(document)
    except KeyError as error:
        raise IRError(f"damaged IR in {reader.place}: {error} is missing or unknown") from None
    except (IRError, *_MALFORMED) as error:
        cause = error.diagnostics[0].message if isinstance(error, IRError) else error
        raise IRError(f"damaged IR in {reader.place}: {cause}") from None


# What constructors raise on values of the right types but the wrong form.
_MALFORMED = (TypeError, ValueError, AttributeError, LookupError, RecursionError, struct.error)


def _numbered(items: list[Any], number: Any, what: str) -> Any:
    if type(number) is not int or not 0 <= number < len(items):
        raise IRError(f"it refers to {what} {str(number)[:20]}, which does not come before it")
    return items[number]


class _Reader:
    def __init__(self) -> None:
        self.place = "the top level"
        self._nodes: list[Node] = []
        self._arrays: list[ArrayData] = []
        self._sources: list[Source] = []
        self._tree_sizes: list[int] = []
        self._size = 0

    def read(self, document: dict[str, Any]) -> Any:
        records, arrays, sources = (document[key] for key in ("nodes", "arrays", "sources"))
        if not all(isinstance(each, list) for each in (records, arrays, sources)):
            raise IRError('"nodes", "arrays" and "sources" are lists')
        self._sources = [Source(str(name)) for name in sources]
        for number, entry in enumerate(arrays):
            self.place = f"array {number}"
            self._arrays.append(decode_entry(entry))
        limit = _EXPANSION_ALLOWANCE + _EXPANSION_PER_NODE * len(records)
        for number, record in enumerate(records):
            self.place, self._size = f"node {number}", 1
            node = self._node(record)
            if self._size > limit:
                raise IRError(f"its shared parts expand to more than {limit:,} nodes")
            self._nodes.append(node)
            self._tree_sizes.append(1 if isinstance(node, Variable) else self._size)
        self.place = "the root"
        return self._decode(document["root"])

    def _node(self, record: Any) -> Node:
        cls = node_class(record["type"])
        fields = {name: self._decode(each) for name, each in record["fields"].items()}
        check_fields(cls, fields)
        return cls.from_fields({**fields, "span": self._span(record.get("span"))})

    def _span(self, numbers: Any) -> Span | None:
        if numbers is None:
            return None
        if len(numbers) != 5 or not all(type(each) is int for each in numbers):
            raise IRError("a span is five integers")
        return Span(_numbered(self._sources, numbers[0], "source"), *numbers[1:])

    def _decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple([self._decode(each) for each in value])
        if not isinstance(value, dict):
            return value
        match [*value.items()]:
            case [("node", number)]:
                self._size += _numbered(self._tree_sizes, number, "node")
                return self._nodes[number]
            case [("map", entries)]:
                return Attrs({key: self._decode(each) for key, each in entries.items()})
            case [("array", number)]:
                return _numbered(self._arrays, number, "array")
            case [("enum", name)]:
                return ENUMS[name]
            case [("float", bits)]:
                return struct.unpack(">d", bytes.fromhex(bits))[0]
            case [("undeduced", _)]:
                return UNDEDUCED
        raise IRError(f"{str(value)[:60]} is no kind of value")
