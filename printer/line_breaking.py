"""Turn a document into rows of text, breaking what is too wide in the style of Black."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..ir import Node
from .doc import Bracketed, Chain, Concat, Doc, Line, Marked, width_of

_FILLED_ITEM_WIDTH = 24
"""Many items that are all at most this wide, such as numbers, share rows."""
_FILLED_ITEM_COUNT = 8


class Row(NamedTuple):
    """One row of text, and the statement that it is part of."""

    text: str
    origin: Node | None = None


class Extent(NamedTuple):
    """The position of a marked document: the row and column of its start and of its end."""

    marked: Marked
    start: tuple[int, int]
    stop: tuple[int, int]


def lay_out(lines: Iterable[Line], width: int, indent: int) -> tuple[list[Row], list[Extent]]:
    """The rows of `lines`, and the extent of each marked document in them."""
    writer = _Writer(width, indent)
    for line in lines:
        writer.write_line(line)
    return writer.rows, writer.extents


def flat_text(doc: Doc) -> str:
    """`doc` on one line."""
    if isinstance(doc, str):
        return doc
    return lay_out([Line(0, doc)], doc.width, 0)[0][0].text


def _unbreakable_start(doc: Doc) -> tuple[int, bool]:
    """The width of `doc` up to its first possible break, and whether it has one."""
    if isinstance(doc, str):
        return len(doc), False
    if isinstance(doc, Bracketed):
        return len(doc.opener), True
    if isinstance(doc, Marked):
        return _unbreakable_start(doc.doc)
    return _start_of_parts(doc.parts) if isinstance(doc, Concat) else (1, True)


def _start_of_parts(parts: Sequence[Doc]) -> tuple[int, bool]:
    total = 0
    for part in parts:
        width, breaks = _unbreakable_start(part)
        total += width
        if breaks:
            return total, True
    return total, False


class _Writer:
    """Writes documents. `after` is always the width that must still fit on the last row."""

    def __init__(self, width: int, indent: int) -> None:
        self.rows: list[Row] = []
        self.extents: list[Extent] = []
        self._width = width
        self._step = " " * indent
        self._text = ""
        self._origin: Node | None = None

    def write_line(self, line: Line) -> None:
        depth, doc, self._origin = line
        self._text = self._step * depth if doc else ""
        self._write(doc, depth, 0, enclosed=False)
        self.rows.append(Row(self._text, self._origin))

    def _new_row(self, depth: int) -> None:
        self.rows.append(Row(self._text, self._origin))
        self._text = self._step * depth

    def _fits(self, width: int) -> bool:
        return len(self._text) + width <= self._width

    def _write(self, doc: Doc, depth: int, after: int, enclosed: bool) -> None:
        if isinstance(doc, str) or self._fits(doc.width + after):
            self._write_flat(doc)
        elif isinstance(doc, Concat):
            self._break_concat(doc, depth, after, enclosed)
        elif isinstance(doc, Bracketed):
            self._break_bracketed(doc, depth)
        elif isinstance(doc, Chain):
            self._break_chain(doc, depth, after, enclosed)
        else:
            start = self._place()
            self._write(doc.doc, depth, after, enclosed)
            self.extents.append(Extent(doc, start, self._place()))

    def _place(self) -> tuple[int, int]:
        return len(self.rows), len(self._text)

    def _write_flat(self, doc: Doc) -> None:
        if isinstance(doc, str):
            self._text += doc
        elif isinstance(doc, Concat):
            for part in doc.parts:
                self._write_flat(part)
        elif isinstance(doc, Bracketed):
            self._text += doc.opener
            self._write_items_flat(doc)
            self._text += doc.closer
        elif isinstance(doc, Chain):
            self._write_flat(doc.operands[0])
            for operator, operand in zip(doc.operators, doc.operands[1:], strict=True):
                self._text += f" {operator} "
                self._write_flat(operand)
        else:
            start = self._place()
            self._write_flat(doc.doc)
            self.extents.append(Extent(doc, start, self._place()))

    def _write_items_flat(self, doc: Bracketed) -> None:
        for index, item in enumerate(doc.items):
            if index:
                self._text += ", "
            self._write_flat(item)
        if doc.lone_comma and len(doc.items) == 1:
            self._text += ","

    def _break_concat(self, doc: Concat, depth: int, after: int, enclosed: bool) -> None:
        for index, part in enumerate(doc.parts):
            if isinstance(part, str):
                self._text += part
                continue
            rest = doc.parts[index + 1 :]
            if isinstance(part, Bracketed) and part.eager:
                needed = sum(map(width_of, rest)) + after
            else:
                needed, breaks = _start_of_parts(rest)
                needed += 0 if breaks else after
            self._write(part, depth, needed, enclosed)

    def _break_bracketed(self, doc: Bracketed, depth: int) -> None:
        self._text += doc.opener
        self._new_row(depth + 1)
        if self._fits(doc.width - len(doc.opener) - len(doc.closer)):
            self._write_items_flat(doc)
        else:
            filled = len(doc.items) > _FILLED_ITEM_COUNT and all(
                width_of(item) <= _FILLED_ITEM_WIDTH for item in doc.items
            )
            comma = "," if doc.lone_comma or len(doc.items) > 1 else ""
            for index, item in enumerate(doc.items):
                if index and filled and self._fits(width_of(item) + 2):
                    self._text += " "
                elif index:
                    self._new_row(depth + 1)
                self._write(item, depth + 1, len(comma), enclosed=True)
                self._text += comma
        self._new_row(depth)
        self._text += doc.closer

    def _break_chain(self, doc: Chain, depth: int, after: int, enclosed: bool) -> None:
        if not enclosed:
            # Python continues a line only inside brackets.
            self._break_bracketed(Bracketed("(", (doc,), ")", doc.width + 2), depth)
            return
        last = len(doc.operators)
        for index, operand in enumerate(doc.operands):
            if index:
                self._new_row(depth)
                self._text += doc.operators[index - 1] + " "
            self._write(operand, depth, after if index == last else 0, enclosed)
