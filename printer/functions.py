"""Print the parts that functions of both levels have: decorator, attributes and declarations."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..ir import BaseFunc
from .context import Context
from .doc import Doc, Line, call
from .literals import quoted


class Naming(NamedTuple):
    """A function's name in Python, and its name in the module, which a local function lacks."""

    python: str
    key: str | None


def decorator(
    context: Context, name: str, func: BaseFunc, naming: Naming, **flags: Doc | None
) -> Doc:
    renamed = naming.key is not None and naming.key != naming.python
    if renamed:
        context.extension(f"a function called {naming.key!r}", func)
    named = {
        "name": quoted(naming.key or "") if renamed else None,
        "private": "True" if func.is_private and naming.key is not None else None,
        **flags,
    }
    return call(f"@{name}", **named) if any(named.values()) else f"@{name}"


def written_attributes(func: BaseFunc, naming: Naming) -> Mapping[str, Any]:
    """The attributes that do not follow from the function's name."""
    symbol, others = func.attrs.get("global_symbol"), func.attrs.without("global_symbol")
    return (
        others if func.is_private or symbol == naming.key else {"global_symbol": symbol, **others}
    )


@contextmanager
def own_declarations(context: Context) -> Iterator[None]:
    """Collect a function's declarations separately from those of the enclosing function."""
    outer, context.declarations = context.declarations, []
    yield
    for variable, _ in context.declarations:
        context.names.forget(variable)
    context.declarations = outer


def insert_declarations(context: Context, place: int, naming: Naming) -> None:
    """Put the collected declarations before line `place`, at the current depth."""
    declarations = [doc for _, doc in context.declarations]
    if context.uses_module and naming.key is not None:
        declarations.append(f"{context.options.module_alias} = {context.module_name}")
        context.uses_module = False
    context.lines[place:place] = [Line(context.depth, each) for each in declarations]
