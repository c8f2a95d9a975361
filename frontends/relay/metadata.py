"""Resolve Relay's `meta[...]` references to constants, numbers and operator attributes."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from ...ir import Diagnostic, relax
from ...printer.tvm_metadata import read_metadata
from . import syntax
from .shapes import struct_info
from .syntax import RelayError

_CONSTANT = "relay.Constant"
_NUMBERS = ("runtime.BoxInt", "runtime.BoxFloat", "runtime.BoxBool", "IntImm", "FloatImm")
_REFERENCES = {
    "AllClassNonMaximumSuppressionAttrs": (),
    "DensePackAttrs": ("units", "weight_layout"),
    "ROIAlignAttrs": ("pooled_size",),
    "ScanopAttrs": ("axis", "exclusive"),
    "ScatterElementsAttrs": ("axis", "reduction"),
    "ScatterNDAttrs": ("mode",),
    "TriluAttrs": (),
}
"""The attributes that TVM prints only as `meta[...]`, with their fields that index another node.

The metadata section does not distinguish such a field from an integer.
"""
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


def as_constant(value: Any) -> relax.Constant:
    is_tensor = hasattr(value, "numpy") and not hasattr(value, "__array__")
    return relax.const(value.numpy() if is_tensor else value)


def is_attributes(node: Any) -> bool:
    """Whether an argument of a call stands for all of the call's attributes."""
    return isinstance(node, syntax.Meta) and node.kind.endswith("Attrs")


def _plain(text: str) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


def _damaged(error: Exception) -> RelayError:
    return RelayError(f"the metadata section is damaged: {error!r}"[:200])


def _no_value(meta: syntax.Meta) -> RelayError:
    help = "print the module with `astext(show_meta_data=True)`"
    help += ", or pass `constants=`" * (meta.kind == _CONSTANT)
    return RelayError(Diagnostic(f"meta[{meta.kind}][{meta.position}] has no value", help=help))


class Metadata:
    """A program's metadata section, and the constants that the caller gives in its place."""

    def __init__(self, program: syntax.Program, given: Sequence[Any] | None) -> None:
        self.may_be_parameters = False
        self.parameters: dict[int, relax.Var] = {}
        """The parameter that replaces each constant of `@main` that has a type but no value."""
        self._nodes: list[Any] = []
        self._tables: dict[str, int] = {}
        self._constants: list[Any] = []
        if program.metadata:
            self._read(program.metadata)
        if given is not None:
            self._constants = list(map(as_constant, given))
        elif not program.metadata:
            used = syntax.descendants(program.functions.get("main"))
            types = {m.position: m.type for m in used if isinstance(m, syntax.Meta) and m.type}
            self.parameters = {
                position: relax.Var(f"constant_{position}", struct_info(types[position]))
                for position in sorted(types)
            }

    def _read(self, section: str) -> None:
        try:
            graph = json.loads(section)
            self._nodes, root = graph["nodes"], graph["nodes"][graph["root"]]
            self._tables = dict(zip(root["keys"], root["data"], strict=True))
        except _DAMAGE as error:
            raise _damaged(error) from None
        if _CONSTANT in self._tables:
            # The section also lists objects that are not tensors, which are left out first.
            root["keys"], root["data"] = [_CONSTANT], [self._tables[_CONSTANT]]
            self._constants = list(read_metadata(json.dumps(graph))[_CONSTANT])

    def constant(self, meta: syntax.Meta) -> relax.Expr:
        if meta.kind == _CONSTANT and meta.position < len(self._constants):
            return self._constants[meta.position]
        if meta.kind == _CONSTANT and meta.position in self.parameters and self.may_be_parameters:
            return self.parameters[meta.position]
        raise _no_value(meta)

    def attributes(self, call: syntax.Call) -> dict[str, Any]:
        """The attributes of an operator's call, with what the section holds of them."""
        try:
            found = {name: self._unboxed(value) for name, value in call.attributes.items()}
            for meta in filter(is_attributes, call.args):
                found |= self._fields(meta)
        except RelayError:
            raise
        except _DAMAGE as error:
            raise _damaged(error) from None
        return found

    def _unboxed(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._unboxed, value))
        is_boxed = isinstance(value, syntax.Meta) and value.kind in _NUMBERS
        return self._scalar(self._entry(value)) if is_boxed else value

    def _entry(self, meta: syntax.Meta) -> Any:
        if meta.kind not in self._tables:
            raise _no_value(meta)
        return self._nodes[self._nodes[self._tables[meta.kind]]["data"][meta.position]]

    def _fields(self, meta: syntax.Meta) -> dict[str, Any]:
        references = _REFERENCES.get(meta.kind.rpartition(".")[2])
        if references is None:
            raise RelayError(f"Weft cannot read attributes of the kind {meta.kind}")
        return {
            name: self._value(self._nodes[int(text)]) if name in references else _plain(text)
            for name, text in self._entry(meta)["attrs"].items()
        }

    def _value(self, node: Any) -> Any:
        if node["type_key"] == "Array":
            return [self._scalar(self._nodes[each]) for each in node.get("data", ())]
        return self._scalar(node)

    @staticmethod
    def _scalar(node: Any) -> Any:
        if not node["type_key"]:
            return None
        text = node["attrs"]["value"] if "attrs" in node else node.get("repr_str", "")
        return {"true": True, "false": False}.get(text, _plain(text))
