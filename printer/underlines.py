"""Underline or annotate chosen nodes in the printed text.

A node may be printed in many places, or not at all. So a mark is the path of nodes from the root to
its target. Each printed node on the path is a candidate. The deepest one is chosen, at the
occurrence that lies inside most of its ancestors.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from ..ir import Node
from ..ir.structural import Path, follow
from .doc import Doc, Marked, width_of
from .line_breaking import Extent, Row
from .options import Options

_UNMARKED = nullcontext()


def _trail(root: Any, path: Path) -> list[Node]:
    values = [root]
    for step in path:
        try:
            values.append(follow(values[-1], (step,)))
        except (AttributeError, LookupError, TypeError):
            break
    return [value for value in values if isinstance(value, Node)]


class Marks:
    """The marks that the options ask for. False if there are none."""

    def __init__(self, root: Any, options: Options) -> None:
        wanted: list[tuple[list[Node], str | None]] = [
            *(([target], None) for target in options.obj_to_underline),
            *((_trail(root, path), None) for path in options.path_to_underline),
            *(([target], note) for target, note in options.obj_to_annotate.items()),
            *((_trail(root, path), note) for path, note in options.path_to_annotate.items()),
        ]
        self._notes = [note for _, note in wanted]
        self._steps: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for mark, (trail, _) in enumerate(wanted):
            for step, each in enumerate(trail):
                self._steps[id(each)].append((mark, step))
        self._open = [0] * len(wanted)

    def __bool__(self) -> bool:
        return bool(self._notes)

    def inside(self, node: Node) -> AbstractContextManager[None]:
        """Record that whatever is printed inside the block is part of `node`."""
        steps = self._steps.get(id(node))
        return self._opened(steps) if steps else _UNMARKED

    @contextmanager
    def _opened(self, steps: list[tuple[int, int]]) -> Iterator[None]:
        for mark, _ in steps:
            self._open[mark] += 1
        yield
        for mark, _ in steps:
            self._open[mark] -= 1

    def offer(self, node: Node | None, doc: Doc) -> Doc:
        """Make `doc` a candidate for each mark whose path includes `node`."""
        for mark, step in self._steps.get(id(node), ()):
            doc = Marked(doc, mark, (step, self._open[mark]), width_of(doc))
        return doc

    def place(
        self, rows: Sequence[Row], extents: Sequence[Extent]
    ) -> tuple[dict[int, str], dict[int, str]]:
        """By row: the carets to put under it, and the comment to put after it."""
        best: dict[int, tuple[int, int]] = {}
        for marked, _, _ in extents:
            best[marked.mark] = max(marked.rank, best.get(marked.mark, marked.rank))
        columns: dict[int, set[int]] = defaultdict(set)
        comments: dict[int, str] = {}
        for marked, (first, start), (last, stop) in extents:
            if marked.rank != best[marked.mark]:
                continue
            if (note := self._notes[marked.mark]) is not None:
                comments[last] = "; ".join(filter(None, (comments.get(last), *note.splitlines())))
                continue
            for index in range(first, last + 1):
                text = rows[index].text
                left = start if index == first else len(text) - len(text.lstrip())
                columns[index].update(range(left, stop if index == last else len(text)))
        carets = {
            index: "".join("^" if column in marked else " " for column in range(max(marked) + 1))
            for index, marked in columns.items()
            if marked
        }
        return carets, comments
