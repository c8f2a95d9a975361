"""Source files, and spans of text in them."""

from __future__ import annotations

import re
from functools import cached_property
from typing import NamedTuple

_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""


class Source:
    """A named text that spans point into.

    Args:
        name: What messages call it, usually a file's path.
        text: The text, or only some of its lines.
        first_line: The number of the first line of `text`.
        comment: A regular expression for the comments within one line of its language.
        cell: If the text is a cell of the notebook `name`, its number, counted from 1.
    """

    def __init__(
        self,
        name: str,
        text: str = "",
        first_line: int = 1,
        comment: str = "#.*",
        cell: int | None = None,
    ) -> None:
        self.comment = comment
        self.name = name
        self.text = text
        self.first_line = first_line
        self.cell = cell

    @property
    def label(self) -> str:
        """The name, with the cell if there is one."""
        return self.name if self.cell is None else f"{self.name}:cell {self.cell}"

    @cached_property
    def _lines(self) -> list[str]:
        # `str.splitlines` also breaks at form feeds, which Python's parser does not.
        return re.split(r"\r\n|\r|\n", self.text)

    def line(self, number: int) -> str | None:
        """The text of a line, or None if this source does not hold it."""
        index = number - self.first_line
        return self._lines[index] if self.text and 0 <= index < len(self._lines) else None

    def without_comments(self, line: str) -> str:
        """A line of this source with its comments blanked, so that the code keeps its columns."""
        return re.sub(
            f"({self.comment})|{_STRING}",
            lambda found: " " * len(found[0]) if found[1] else found[0],
            line,
        ).rstrip()

    def __repr__(self) -> str:
        return f"Source({self.name!r})"


class Span(NamedTuple):
    """A stretch of source. As in `ast`, lines count from 1 and columns are UTF-8 offsets from 0."""

    source: Source
    line: int
    column: int
    end_line: int
    end_column: int

    def characters(self) -> tuple[int, int]:
        """Where the span starts and stops on its first line, counted in characters."""
        text = self.source.line(self.line)
        if text is None:
            return self.column, self.end_column
        encoded = text.encode(errors="replace")
        stop = self.end_column if self.end_line == self.line else len(encoded.rstrip())
        return (
            len(encoded[: self.column].decode(errors="ignore")),
            len(encoded[:stop].decode(errors="ignore")),
        )

    def __str__(self) -> str:
        return f"{self.source.label}:{self.line}:{self.characters()[0] + 1}"
