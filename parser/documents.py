"""Find the Python in notebooks, in Markdown, and in what was pasted from an interactive session."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from ..ir import Source
from .ast_queries import SCRIPT_DECORATOR
from .session import ParseError

LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
"""Finds each line of a text, with its end."""
_PROMPT = re.compile(r"[ \t]*(?:>>>|In \[\d*\]:)(?: |(?=\s*$))")
_CONTINUATION = re.compile(r"[ \t]*\.\.\.:?(?: |(?=\s*$))")
_PYTHON_FENCE = re.compile(r"\W*(?:$|code-cell|i?python|py(?:con|3)?\b|tvm|weft)", re.IGNORECASE)
_MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdx", ".qmd")


def without_prompts(text: str) -> str:
    """Blank out the prompts and the output of a pasted interactive session.

    The code keeps its lines and columns. Text without prompts is returned as it is.
    """
    lines = LINE.findall(text)
    if not any(map(_PROMPT.match, lines)):
        return text
    kept, is_input = [], False
    for line in lines:
        prompt = _PROMPT.match(line) or (_CONTINUATION.match(line) if is_input else None)
        is_input = prompt is not None
        kept.append(" " * prompt.end() + line[prompt.end() :] if prompt else "\n")
    return "".join(kept)


def is_notebook(text: str, name: str) -> bool:
    """Whether a file is a Jupyter notebook, by its name or else by how it begins."""
    begins_so = re.match(r'\s*\{\s*"(?:cells|nbformat|metadata)"', text) and '"nbformat"' in text
    return PurePath(name).suffix.lower() == ".ipynb" or bool(begins_so)


def is_markdown(text: str, name: str) -> bool:
    """Whether a file is Markdown: by its name, or else by a fence before any string or script."""
    suffix = PurePath(name).suffix.lower()
    if suffix in _MARKDOWN_SUFFIXES or suffix == ".py":
        return suffix != ".py"
    first = re.search(r"""^[ \t]*(?:(```|~~~)|@|.*?(?:"{3}|'{3}))""", text[:100_000], re.MULTILINE)
    return first is not None and first[1] is not None


def code_of(text: str, name: str) -> list[Source] | None:
    """The code cells of a notebook or the Python fences of Markdown; None for any other file."""
    if is_notebook(text, name):
        cells = enumerate(load_notebook(text, name).cells, 1)
        return [Source(name, c.source, cell=n) for n, c in cells if c.cell_type == "code"]
    return list(_fences(text, name)) if is_markdown(text, name) else None


def shows_script(cell: Source) -> bool:
    """Whether a cell has a script. Other cells may be in any language, and get no errors."""
    return SCRIPT_DECORATOR.search(cell.text) is not None


def load_notebook(text: str, name: str) -> Any:
    """A notebook in version 4 of its format, as `nbformat` gives it."""
    import nbformat

    try:
        notebook = nbformat.convert(nbformat.reader.reads(text), 4)
        if not all(isinstance(cell.source, str) and cell.cell_type for cell in notebook.cells):
            raise ValueError("a cell has no source")
    except Exception as error:  # Which kind `nbformat` raises depends on what is missing.
        cause = str(error.__cause__ or error).partition("\n")[0][:200]
        raise ParseError(f"{name} is not a notebook: {cause}") from None
    return notebook


def _fences(text: str, name: str) -> Iterator[Source]:
    from markdown_it import MarkdownIt

    lines = LINE.findall(text)
    for token in MarkdownIt().disable("html_block").disable("inline").parse(text):
        if token.type == "fence" and token.map and _PYTHON_FENCE.match(token.info):
            start = token.map[0] + 1
            quotes = lines[start - 1].partition(token.markup)[0].count(">")
            margin = re.compile(rf"(?:[ \t]*>){{0,{quotes}}}")
            inside = lines[start : start + len(LINE.findall(token.content))]
            code = (margin.sub(lambda found: " " * len(found[0]), each, 1) for each in inside)
            yield Source(name, "".join(code), start + 1)
