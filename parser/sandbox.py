"""The sandbox for script text, which can reach only listed names and values passed in."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from contextvars import ContextVar
from functools import cache, partial
from types import ModuleType
from typing import Any

from ..ir import Attrs, Diagnostic, IRError, Node, relax, tir
from ..ir.diagnostic import did_you_mean
from ..ir.node import layout_of
from ..ir.relax.expr import TENSOR_MEMBERS
from .limits import MAX_INTEGER_BITS, LimitExceeded, WorkMeter
from .session import needs_python

IS_READING_TEXT = ContextVar("weft_is_reading_text", default=False)

_NODE_MEMBERS = frozenset(
    {"astype", "dims", "dtype", "equal", "name_hint", "scope", "struct_info"}
    | {"with_attr", "without_attr"}
)
"""The attributes that text may read on a node, besides the node's own fields."""
_METHODS: dict[type, tuple[str, ...]] = {
    dict: ("copy", "get", "items", "keys", "pop", "setdefault", "update", "values"),
    list: ("append", "copy", "extend", "index", "insert", "pop", "reverse"),
    str: ("endswith", "startswith"),
    tuple: ("index",),
}
"""The allowed methods of Python's own values. None costs more than making its inputs did."""


class Namespace:
    """A fixed set of names that a script reaches with a dot, such as `tvm.script`."""

    is_complete = False
    """Whether a name that is missing here is also missing from the real Python module."""

    def __init__(self, name: str, /, **members: Any) -> None:
        self.name = name
        self.members = members

    def __repr__(self) -> str:
        return self.name

    def member(self, name: str) -> Any:
        if name not in self.members:
            if not self.is_complete:
                raise needs_python(
                    f"`{self.name}.{name}` is not available in a text, which is never run"
                )
            help = did_you_mean(name, self.members, f"{self.name}.")
            raise IRError(Diagnostic(f"there is no `{self.name}.{name}`", help=help))
        return self.members[name]


@cache
def _exports(module: ModuleType) -> frozenset[str]:
    return frozenset(module.__all__)


def _call_method(meter: WorkMeter, owner: Any, name: str, /, *args: Any, **keywords: Any) -> Any:
    meter.spend(len(owner) // 8)
    result = getattr(owner, name)(*args, **keywords)
    return list(result) if name in ("items", "keys", "values") else result


def read_attribute(owner: Any, name: str, meter: WorkMeter | None = None) -> Any:
    """`owner.name`, if text may read it. An owner with a `script_attribute` decides by itself."""
    if isinstance(owner, Namespace):
        return owner.member(name)
    if hasattr(type(owner), "script_attribute"):
        return owner.script_attribute(name)
    if name.startswith("_"):
        raise needs_python(f"a text cannot use `{name}`: it begins with an underscore")
    if meter is not None and name in _METHODS.get(type(owner), ()):
        return partial(_call_method, meter, owner, name)
    if isinstance(owner, ModuleType):
        if name in _exports(owner):
            return getattr(owner, name)
        if "__getattr__" in vars(owner):
            return owner.__getattr__(name)
        readable: Iterable[str] = _exports(owner)
    elif isinstance(owner, Node):
        readable = {*layout_of(type(owner)).names, *_NODE_MEMBERS} - {"span"}
        readable |= TENSOR_MEMBERS if isinstance(owner, relax.Expr) else set()
        if name in readable and hasattr(type(owner), name):
            member = getattr(owner, name)
            if meter is not None:
                meter.charge_for(member)
            return member
    elif isinstance(owner, Attrs):
        return owner[name]
    else:
        readable = ()
    kind = "this namespace" if isinstance(owner, ModuleType) else f"a {type(owner).__name__}"
    if hasattr(owner, name):
        raise needs_python(f"{kind} has no `{name}` that a text can use")
    if isinstance(owner, (relax.Expr, tir.PrimExpr)):
        raise AttributeError(name, name=name, obj=owner)  # As in decorated Python.
    raise IRError(Diagnostic(f"{kind} has no `{name}`", help=did_you_mean(name, readable)))


def check_operation(operation: type[ast.operator], left: Any, right: Any, meter: WorkMeter) -> None:
    """Refuse an operation on plain Python values whose result would be enormous."""
    if isinstance(left, int) and isinstance(right, int):
        bits = max(left.bit_length(), right.bit_length())
        if operation is ast.Mult:
            bits = left.bit_length() + right.bit_length()
        elif operation is ast.Pow:
            bits = (left.bit_length() - 1) * right
        elif operation is ast.LShift:
            bits = left.bit_length() + right
        if bits > MAX_INTEGER_BITS:
            raise LimitExceeded(f"an integer is past the limit of {MAX_INTEGER_BITS} bits")
    elif operation is ast.Mod and isinstance(left, (str, bytes)):
        raise needs_python("a text cannot format strings with `%`")
    elif operation is ast.Mult:
        for sequence, count in ((left, right), (right, left)):
            if isinstance(sequence, (list, tuple, str)) and isinstance(count, (int, tir.IntImm)):
                meter.charge_for(sequence, max(1, int(count)))
    elif operation is ast.Add and isinstance(left, (list, tuple, str)):
        meter.spend(len(left) // 8)
