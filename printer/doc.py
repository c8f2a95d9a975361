"""The document tree, which holds a script's text and the places where its lines may break.

A string is a document that never breaks. The constructors join short pieces into one string
immediately, so only long expressions need a tree. `line_breaking.py` chooses the breaks.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..ir import Node

UNBROKEN_WIDTH = 44
"""A document up to this wide reads better whole than wrapped."""


class Concat(NamedTuple):
    """Documents side by side."""

    parts: Sequence[Doc]
    width: int


class Bracketed(NamedTuple):
    """Items between brackets, with commas. It may break after the opener and each comma."""

    opener: str
    items: Sequence[Doc]
    closer: str
    width: int
    lone_comma: bool = False
    """Whether a single item needs a comma after it, as in a tuple."""
    eager: bool = False
    """Whether to break here rather than later in the line."""


class Chain(NamedTuple):
    """Operands with infix operators between them. It may break before each operator."""

    operands: Sequence[Doc]
    operators: Sequence[str]
    width: int


class Marked(NamedTuple):
    """A candidate position for the mark numbered `mark`. The best-ranked candidates are used."""

    doc: Doc
    mark: int
    rank: tuple[int, int]
    width: int


Doc = str | Concat | Bracketed | Chain | Marked


class Line(NamedTuple):
    """A statement, or the heading of one, and the node that it shows."""

    depth: int
    doc: Doc
    origin: Node | None = None


def width_of(doc: Doc) -> int:
    """The width of `doc` on one line."""
    return len(doc) if isinstance(doc, str) else doc.width


def _joined(separator: str, docs: Sequence[Doc]) -> str | None:
    """The documents as one string, if each is a string."""
    try:
        return separator.join(docs)  # pyright: ignore[reportArgumentType, reportCallIssue]
    except TypeError:
        return None


def concat(*parts: Doc) -> Doc:
    """`parts` side by side."""
    return _joined("", parts) or Concat(parts, sum(map(width_of, parts)))


def bracketed(opener: str, items: Sequence[Doc], closer: str, lone_comma: bool = False) -> Doc:
    """`items` between `opener` and `closer`."""
    comma = "," if lone_comma and len(items) == 1 else ""
    inside = _joined(", ", items)
    width = sum(map(width_of, items)) + 2 * (len(items) - 1) if inside is None else len(inside)
    width += len(opener) + len(comma) + len(closer)
    if inside is None and len(items) == 1 and not comma:
        only = items[0]
        if isinstance(only, Bracketed) and only.opener in ("[", "{"):
            # A lone list or dictionary hugs the brackets around it.
            return only._replace(
                opener=opener + only.opener, closer=only.closer + closer, width=width
            )
    if inside is not None and (width <= UNBROKEN_WIDTH or not items):
        return f"{opener}{inside}{comma}{closer}"
    return Bracketed(opener, items, closer, width, lone_comma)


def keywords(pairs: Iterable[tuple[str, Doc | None]]) -> list[Doc]:
    """`name=value` for each pair that has a value."""
    return [concat(f"{name}=", value) for name, value in pairs if value is not None]


def call(callee: str, /, *arguments: Doc, **named: Doc | None) -> Doc:
    """A call. Keywords whose value is None are left out."""
    items = [*arguments, *keywords(named.items())] if named else arguments
    return bracketed(callee + "(", items, ")")


def breakable_call(callee: str, arguments: Sequence[Doc]) -> Doc:
    """A call that may break however short it is: the best place for its statement to break."""
    made = bracketed(callee + "(", arguments, ")")
    is_joined = isinstance(made, str) and arguments
    return Bracketed(callee + "(", arguments, ")", width_of(made)) if is_joined else made


def tuple_of(items: Sequence[Doc]) -> Doc:
    return bracketed("(", items, ")", lone_comma=True)


def list_of(items: Sequence[Doc]) -> Doc:
    return bracketed("[", items, "]")


def parenthesized(doc: Doc) -> Doc:
    return bracketed("(", (doc,), ")")


def chain(operands: Sequence[Doc], operators: Sequence[str]) -> Doc:
    """`operands` with one of `operators` between each two."""
    width = sum(map(width_of, operands)) + sum(map(len, operators)) + 2 * len(operators)
    if width > UNBROKEN_WIDTH:
        return Chain(operands, operators, width)
    parts = [operands[0]]
    for operator, operand in zip(operators, operands[1:], strict=True):
        parts += f" {operator} ", operand
    return concat(*parts)


def definition(name: str, parameters: Sequence[Doc], result: Doc | None) -> Doc:
    """The heading of a function. A long one breaks among its parameters first."""
    heading = bracketed(f"def {name}(", parameters, ")")
    if isinstance(heading, Bracketed):
        heading = heading._replace(eager=True)
    return concat(heading, ":") if result is None else concat(heading, " -> ", result, ":")
