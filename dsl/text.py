"""Parse TVMScript text, with `I`, `R` and `T` predefined."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache
from typing import Any

from ..ir import Diagnostic, IRModule, Source
from ..ir.diagnostic import did_you_mean
from ..parser import ParseError
from ..parser.dialect import (
    check_dialect,
    dialect_evidence,
    dialect_of_evidence,
    dialect_of_imports,
)
from ..parser.documents import code_of, shows_script
from ..parser.syntax import read_syntax
from ..parser.text import NO_COLLECTIONS, Definition, Part, Reading, read_parts
from ..parser.tracebacks import without_own_frames
from ..printer.recursion_limit import HIGHER_RECURSION_LIMIT
from ..runtime.decoding import as_text
from .text_names import names_for_text


@without_own_frames
def read(
    text: str,
    dialect: str | None = None,
    *,
    filename: str | os.PathLike[str] = "<string>",
    check_well_formed: bool = True,
    nested: bool = False,
    index: bool = False,
) -> Reading:
    """Read a text without running it, and give all that was understood, even if it has errors.

    Args:
        text: A script, a Python file, a notebook or Markdown.
        dialect: "classic" or "current", to override detection.
        filename: What messages call the text. Its suffix tells notebooks and Markdown, and files
            of constants are looked for beside it.
        check_well_formed: Whether an ill-formed definition is an error.
        nested: Whether to read the scripts inside Python's own functions and classes even if
            there are some at the top level.
        index: Whether to keep the value of each name and expression, by its span.

    Returns:
        The `definitions`, the `diagnostics`, the `unknowns` and the `index`.

    Raises:
        ParseError: If the text cannot be read at all, as when it is past a limit on its size.
    """
    if not isinstance(text, str):
        raise ParseError(f"a script is given as a string, not as {type(text).__name__}")
    text, filename, dialect = as_text(text), os.fspath(filename), check_dialect(dialect)
    cells = code_of(text, filename)
    sources = [Source(filename, text)] if cells is None else cells
    code = "\n".join(each.text for each in sources)

    def part(source: Source) -> Part:
        syntax = read_syntax(source)
        if cells is not None and not shows_script(source):
            syntax = syntax._replace(faults=[])
        return Part(syntax, cache(lambda: dialect or _detected(source.text, code)))

    with HIGHER_RECURSION_LIMIT, NO_COLLECTIONS:
        return read_parts(
            [part(source) for source in sources],
            names_for_text(os.path.dirname(filename)),
            check_well_formed=check_well_formed,
            reads_nested=nested,
            keeps_index=index,
        )


def _detected(text: str, whole: str) -> str | None:
    """The dialect of a text, or of one cell of a document whose code is `whole`."""
    return dialect_of_imports(text) or dialect_of_evidence(
        *map(dialect_evidence, dict.fromkeys([text, whole]))
    )


@without_own_frames
def parse_definitions(
    text: str,
    dialect: str | None = None,
    *,
    filename: str | os.PathLike[str] = "<string>",
    check_well_formed: bool = True,
) -> list[Definition]:
    """Each module and function at the top level of `text`, with its name and its place.

    If there is none, these are the ones inside its Python functions and classes.
    The arguments are those of `read`.

    Raises:
        ParseError: With all the independent errors.
    """
    reading = read(text, dialect, filename=filename, check_well_formed=check_well_formed)
    if (error := reading.error()) is not None:
        raise error
    return reading.definitions


@without_own_frames
def parse(
    text: str,
    dialect: str | None = None,
    *,
    filename: str | os.PathLike[str] = "<string>",
    check_well_formed: bool = True,
    name: str | None = None,
) -> Any:
    """Read a module or a function from TVMScript text. The text is never executed.

    Args:
        text: A script, a Python file, a notebook or Markdown.
        dialect: "classic" or "current". By default the dialect is detected.
        filename: The name that error messages give the text. Its suffix tells a notebook or
            Markdown from a script.
        check_well_formed: Whether an ill-formed definition is an error.
        name: The definition to return. By default that is the last module, or else the only
            function, or else a module of all the functions.

    Returns:
        An `IRModule`, a Relax function or a prim_func.

    Raises:
        ParseError: If the text has errors. All the independent ones are reported together.

    Examples:
        >>> mod = weft.parse(Model.script())
        >>> weft.ir.structural_equal(mod, Model)
        True
    """
    found = parse_definitions(text, dialect, filename=filename, check_well_formed=check_well_formed)
    return choose_definition([(each.name, each.value) for each in found], name, os.fspath(filename))


def choose_definition(found: Sequence[tuple[str, Any]], name: str | None, filename: str) -> Any:
    """Choose the definition that `parse` returns, among a file's named modules and functions."""
    values = dict(found)
    if not found:
        help = "a script has an @I.ir_module, a @T.prim_func or an @R.function"
        raise ParseError(Diagnostic(f"{filename} defines no module and no function", help=help))
    if name is not None:
        if name not in values:
            help = did_you_mean(name, values) or f"it defines: {', '.join(values)}"
            raise ParseError(Diagnostic(f"{filename} does not define `{name}`", help=help))
        return values[name]
    modules = [value for _, value in found if isinstance(value, IRModule)]
    if modules or len(values) == 1:
        return modules[-1] if modules else found[-1][1]
    return IRModule(values)
