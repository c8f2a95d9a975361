"""Write `signatures.pyi`, from which editors complete and explain the operators of `R`.

Run `python -m weft.dsl.relax.signatures` after adding an operator.
"""

from __future__ import annotations

import inspect
import textwrap
import types
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ... import ops
from ...ir import relax
from ...ops.signature import signature_of
from ...runtime.files import write_atomically
from .. import R
from .operators import OperatorGroup, find_member, member_names

_HEADER = """\
# Written by `python -m weft.dsl.relax.signatures`; do not edit.
# fmt: off
# ruff: noqa
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np

from ...ir import VDevice
from ...ir.relax import Call, Expr
from ...ir.tir import PrimExpr

Size: TypeAlias = int | np.integer | PrimExpr
ScalarLike: TypeAlias = Expr | float | np.generic | PrimExpr
ShapeLike: TypeAlias = Expr | Size | Sequence[Size | Expr]
TensorLike: TypeAlias = Expr | float | np.generic | np.ndarray
Value: TypeAlias = TensorLike | ScalarLike | str | Sequence[Value]
"""
_OPERAND_TYPES = {
    relax.TensorStructInfo: "TensorLike",
    relax.ShapeStructInfo: "ShapeLike",
    relax.PrimStructInfo: "ScalarLike",
}
_WRITTEN_TYPES = {
    "Any": None,
    "Expr": "TensorLike",
    "Expr | None": "TensorLike",
    "Results": "object",
    "StructInfo | Sequence[StructInfo]": "object",
    "Mapping[str, Any] | None": "Mapping[str, object]",
}
"""The stubs' spelling of each annotation in the source. A bare `R.Tensor` is no `StructInfo`."""
_FREE = ("dst_vdevice", "index_map", "out_sinfo", "out_ty", "sinfo_args", "ty_args")
"""Parameters that take struct info, devices or functions, in several forms."""
_ATTRIBUTE_TYPES = {
    "Any": "object",
    "Attrs": "Mapping[str, object]",
    "IndexMap": "object",
    "NoneType": "None",
    "VDevice": "VDevice | str",
    "bool": "bool | Expr",
    "float": "ScalarLike",
    "int": "Size",
}


def _attribute_type(hint: Any) -> str:
    """Return the type that an attribute accepts, which is wider than the type it is stored as."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return " | ".join(map(_attribute_type, parts))
    if origin is typing.Literal:
        return f"Literal[{', '.join(map(repr, parts))}]"
    if origin is tuple:
        return f"{_attribute_type(parts[0])} | Sequence[{_attribute_type(parts[0])}]"
    name = getattr(hint, "__name__", "Any")
    return _ATTRIBUTE_TYPES.get(name, name)


def _declared_types(name: str) -> dict[str, str]:
    """The types of an operator's operands and attributes. A composite function declares none."""
    try:
        cls = ops.find_operator(name)
    except AttributeError:
        return {}
    signature, hints = signature_of(cls), typing.get_type_hints(cls)
    found = {key: _attribute_type(hints[key]) for key in signature.attributes}
    for each in signature.operands:
        found[each.name] = " | ".join(_OPERAND_TYPES.get(kind, "Value") for kind in each.kinds)
    return found


def _parameter(parameter: inspect.Parameter, declared: dict[str, str]) -> inspect.Parameter:
    written = None if parameter.annotation is parameter.empty else str(parameter.annotation)
    own = _WRITTEN_TYPES.get(written, written) if written else None
    own = declared.get(parameter.name, own) if own and own.startswith("float") else own
    text = own or declared.get(parameter.name) or ("object" if parameter.name in _FREE else "Value")
    members = [*text.split(" | "), *["None"] * (parameter.default is None)]
    default = parameter.default
    is_literal = default is parameter.empty or isinstance(default, (int, str, tuple, type(None)))
    return parameter.replace(
        annotation=_Written(" | ".join(dict.fromkeys(members))),
        default=default if is_literal else _Written("..."),
    )


class _Written(str):
    """Text that a signature shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _with_other_spellings(signature: inspect.Signature) -> list[inspect.Parameter]:
    """The parameters, with the current dialect's keywords for the struct info of results."""
    listed = list(signature.parameters.values())
    if not listed or listed[-1].name not in ("out_sinfo", "sinfo_args"):
        return listed
    last = listed[-1].replace(default=None)
    others = [last.replace(name=name, kind=last.KEYWORD_ONLY) for name in ("out_ty", "ty_args")]
    return [*listed[:-1], last, *others]


def _function(path: str, function: Any) -> str:
    signature, declared = inspect.signature(function), _declared_types(path)
    parameters = [_parameter(each, declared) for each in _with_other_spellings(signature)]
    is_call = signature.return_annotation in (signature.empty, "Call", "relax.Call")
    result = _Written("Call" if is_call else "Expr")
    heading = str(inspect.Signature(parameters, return_annotation=result))
    doc = (inspect.getdoc(function) or "").replace("\\", "\\\\").replace('"""', "'''")
    doc += " " * doc.endswith('"')
    name = path.rpartition(".")[2]
    return f"def {name}{heading}:\n" + textwrap.indent(f'"""{doc}"""', "    ") + "\n"


def _declarations(prefix: str) -> Iterator[str]:
    for name in member_names(prefix):
        member = find_member(prefix + name)
        if isinstance(member, OperatorGroup):
            inner = (f"@staticmethod\n{each}" for each in _declarations(f"{prefix}{name}."))
            yield f"class {name}:\n" + textwrap.indent("".join(inner), "    ")
        elif prefix or name not in R.__all__:
            yield _function(prefix + name, member)


if __name__ == "__main__":
    exports = f"__all__ = {[name for name in member_names('') if name not in R.__all__]}\n"
    stubs = [_HEADER, *_declarations(""), exports.replace(", ", ",\n    ")]
    write_atomically(Path(__file__).with_suffix(".pyi"), "".join(stubs))
