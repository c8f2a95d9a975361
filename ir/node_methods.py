"""Write the methods of a node class from its field declarations, as `dataclasses` does.

A compile constructs and visits millions of nodes, and code that names each field is several times
faster than a loop over the fields. Only the names of fields enter the text that is compiled here.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from functools import cache
from types import CodeType
from typing import Any

Method = Callable[..., Any]

UNCONVERTED: dict[Any, type | tuple[type, ...]] = {}
"""For some converters, the types that they return as they are, for which no call is needed."""


class WrittenOnFirstUse:
    """A descriptor that generates a method on first use, so that unused classes import quickly."""

    def __init__(self, owner: type, name: str, write: Callable[[Any], Method]) -> None:
        self._owner, self._name, self._write = owner, name, write

    def __get__(self, instance: Any, cls: type | None = None) -> Any:
        method = self._write(self._owner)
        setattr(self._owner, self._name, method)
        return method.__get__(instance, cls)


@cache
def _compiled(text: str) -> CodeType:
    """Classes with the same fields, such as most operators, have the same text."""
    return compile(text, "<node method>", "exec")


def _function(cls: type, heading: str, body: Sequence[str], names: dict[str, Any]) -> Method:
    name = heading.partition("(")[0]
    text = "\n    ".join([f"def {heading}:", *body])
    scope = {"__name__": __name__, **names}
    exec(_compiled(text), scope)
    # The interpreter specialises each copy for the types that it meets.
    scope[name].__code__ = scope[name].__code__.replace(co_filename=f"<{cls.__name__}.{name}>")
    scope[name].__qualname__ = f"{cls.__qualname__}.{name}"
    return scope[name]


def _setter(cls: type, name: str) -> Method:
    """Sets a slot, which plain assignment refuses to do."""
    return next(vars(base)[name] for base in cls.__mro__ if name in vars(base)).__set__


def write_constructor(cls: Any, finish: Sequence[str], names: dict[str, Any]) -> Method:
    """`__init__`, which converts and sets each field, calls `complete`, then runs `finish`."""
    names, positional, keywords, body = dict(names), ["_self"], [], []
    for each in dataclasses.fields(cls):
        name, has_default = each.name, each.default is not dataclasses.MISSING
        convert = each.metadata.get("converter")
        names |= {f"_set_{name}": _setter(cls, name), f"_convert_{name}": convert}
        names[f"_default_{name}"] = each.default
        if each.init:
            parameter = f"{name}=_default_{name}" if has_default else name
            (keywords if each.kw_only else positional).append(parameter)
            value = f"_convert_{name}({name})" if convert else name
            if convert in UNCONVERTED:
                names[f"_kept_{name}"] = UNCONVERTED[convert]
                value = f"{name} if isinstance({name}, _kept_{name}) else {value}"
            body.append(f"_set_{name}(_self, {value})")
        elif has_default:
            body.append(f"_set_{name}(_self, _default_{name})")
    if complete := getattr(cls, "complete", None):
        names["_complete"] = complete
        body.append("_complete(_self)")
    heading = f"__init__({', '.join([*positional, '*', *keywords])})"
    return _function(cls, heading, [*body, *finish], names)


def listing_children(fields: Sequence[str]) -> list[str]:
    """Statements that collect the nodes in the `fields` of `_self` in the list `_found`."""
    lines = ["_found = []"]
    for name in fields:
        lines += [
            f"_value = _self.{name}",
            "if isinstance(_value, _Node): _found.append(_value)",
            "elif _value is not None: _gather(_value, _found)",
        ]
    return lines


def write_child_lister(cls: type, fields: Sequence[str], names: dict[str, Any]) -> Method:
    """A function that gives the nodes in a node's `fields`."""
    body = [*listing_children(fields), "return tuple(_found)"]
    return _function(cls, "children(_self)", body, names)


def write_field_reader(cls: type, fields: Sequence[str]) -> Method:
    """A function that gives a node's `fields` as a dictionary."""
    entries = ", ".join(f"{name!r}: _self.{name}" for name in fields)
    return _function(cls, "fields(_self)", [f"return {{{entries}}}"], {})


def write_child_mapper(
    cls: type, fields: Sequence[str], mapped: Sequence[str], names: dict[str, Any]
) -> Method:
    """A function that applies `change` to the nodes in the fields `mapped`, and rebuilds."""
    body = []
    for name in mapped:
        body += [
            f"_old = _self.{name}",
            f"if isinstance(_old, _Node): {name} = _change(_old)",
            f"else: {name} = None if _old is None else _map_value(_old, _change)",
        ]
    unchanged = " and ".join(f"{name} is _self.{name}" for name in mapped) or "True"
    values = ", ".join(f"{name}={name if name in mapped else f'_self.{name}'}" for name in fields)
    body.append(f"return _self if {unchanged} else _build({values})")
    return _function(cls, "map_children(_self, _change)", body, names)
