"""Load the program that a command names: a script, a document, JSON, ONNX or Relay."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import runtime
from ..ir import BaseFunc, Diagnostic, IRError, IRModule
from ..ir.serialize import load_json
from ..runtime.decoding import as_text
from ..runtime.errors import WeftError
from . import user_imports
from .output import progress

if TYPE_CHECKING:
    from ..dsl import Definition

Program = IRModule | BaseFunc

STANDARD_INPUT = "-"
_LARGEST_QUICK_FILE = 200_000
_JSON_START = re.compile(r'\s*\{\s*"')


class _FileAndName(argparse.Action):
    """Splits `FILE:NAME` while parsing, so a command that protects its input knows the file."""

    def __call__(self, parser: object, namespace: argparse.Namespace, values: Any, *_: Any) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        namespace.file, name = user_imports.split_reference(values)
        namespace.definition = name or namespace.definition


def add_input_argument(
    parser: argparse.ArgumentParser, *, optional: bool = False, also: str = ""
) -> None:
    """Add `file` and the flags that `load_input` reads. An optional file is standard input."""
    parser.add_argument(
        "file",
        metavar="FILE",
        help=f"{also}a script, a notebook, Markdown, IR saved as JSON, or an .onnx model; "
        "- for standard input; FILE:NAME for one definition",
        nargs="?" if optional else None,
        default=STANDARD_INPUT,
        action=_FileAndName,
    )
    parser.add_argument(
        "--definition", metavar="NAME", help="of several in a script (default: the last module)"
    )
    add_reading_flags(parser)


def add_files_argument(parser: argparse.ArgumentParser) -> None:
    """Add `files` and the flags that `load` reads, for a command that takes any number."""
    parser.add_argument(
        "files",
        metavar="FILE",
        nargs="*",
        default=[STANDARD_INPUT],
        help="scripts, notebooks, Markdown, IR saved as JSON, or .onnx models "
        "(default: standard input)",
    )
    add_reading_flags(parser)


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `load` reads."""
    add_dialect_flag(parser)
    parser.add_argument(
        "--import",
        dest="runs_file",
        action="store_true",
        help="run the file as Python, so that it can use any value; FILE may be MODULE:NAME",
    )
    parser.add_argument(
        "--load",
        metavar="MODULE",
        action="append",
        default=[],
        help="first run this module or file of yours, for the operators that it registers",
    )


def add_dialect_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dialect",
        choices=("classic", "current"),
        help="the generation of TVMScript to read (default: detected)",
    )


def add_size_flag(parser: argparse.ArgumentParser) -> None:
    """Add `--size NAME=N`, which gathers a list of pairs."""

    def size(text: str) -> tuple[str, int]:
        name, _, number = text.partition("=")
        if not (name and number.isdecimal() and len(number) < 19):
            raise argparse.ArgumentTypeError(f"expected NAME=NUMBER, not {text!r}")
        return name, int(number)

    parser.add_argument(
        "--size", metavar="NAME=N", type=size, action="append", default=[], help="a symbolic size"
    )


def load_input(args: argparse.Namespace) -> IRModule:
    return as_module(load(args.file, args, name=args.definition))


def display_name(path: str) -> str:
    return "<stdin>" if path == STANDARD_INPUT else path


def read_bytes(path: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if path == STANDARD_INPUT else Path(path).read_bytes()
    except OSError as error:
        raise WeftError(f"cannot read {path}: {error.strerror or error}") from None


def load(
    reference: str,
    args: argparse.Namespace,
    *,
    name: str | None = None,
    check_well_formed: bool = True,
) -> Program:
    """The program that `FILE`, `FILE:NAME` or `MODULE:NAME` stands for. `name` chooses one too."""
    found = definitions(reference, args, name=name, check_well_formed=check_well_formed)
    if len(found) == 1:
        return found[0][1]
    from ..dsl.text import choose_definition

    return choose_definition(found, None, display_name(reference))


def definitions(
    reference: str,
    args: argparse.Namespace,
    *,
    name: str | None = None,
    check_well_formed: bool = True,
    on_reading: Callable[[str, str], Sequence[Definition]] | None = None,
) -> Sequence[tuple[str, Program]]:
    """Each program that `reference` stands for, with its name.

    Args:
        reference: `FILE`, `FILE:NAME`, or with `--import` also `MODULE` or `MODULE:NAME`.
        args: The flags of `add_reading_flags`.
        name: The only definition that is wanted.
        check_well_formed: Whether an ill-formed program is an error.
        on_reading: Reads a text and its file's name, in the place of `parse_definitions`.
    """
    for each in args.load:
        user_imports.run_module(each)
    path, named = user_imports.split_reference(reference)
    name, shown = named or name, display_name(path)
    if user_imports.is_module_name(path) and args.runs_file:
        return user_imports.programs_of(user_imports.run_module(path), name, path)
    if user_imports.is_module_name(path) and name:
        help = "a module must be run to be read; add --import"
        raise IRError(Diagnostic(f"there is no file {path}", help=help))
    with _reading(path):
        content = _read_program(path, check_well_formed)
        if not isinstance(content, str):
            return [("", content)]
        if args.runs_file:
            return user_imports.programs_of(user_imports.run_text(content, shown), name, shown)
        from ..dsl.text import choose_definition, parse_definitions

        read = (
            parse_definitions(
                content, args.dialect, filename=shown, check_well_formed=check_well_formed
            )
            if on_reading is None
            else on_reading(content, shown)
        )
    found = [(each.name, each.value) for each in read]
    return found if name is None else [(name, choose_definition(found, name, shown))]


def _reading(path: str) -> AbstractContextManager[object]:
    """A spinner, if the file is large enough to take a while."""
    is_large = os.path.isfile(path) and os.path.getsize(path) > _LARGEST_QUICK_FILE
    return progress(f"reading {path}") if is_large else nullcontext()


def _read_program(path: str, check_well_formed: bool) -> Program | str:
    """The program in a file; for a script, its text."""
    suffix = Path(path).suffix.lower()
    if suffix == ".onnx":
        from ..frontends import from_onnx

        return from_onnx(path)
    try:
        text = as_text(read_bytes(path), display_name(path))
    except WeftError:
        if runtime.is_artifact(path):
            raise WeftError(
                f"{path} is an artifact, which only `weft run` and `weft inspect` read"
            ) from None
        raise
    if suffix in (".relay", ".rly") or text.startswith("#[version"):
        from ..frontends.relay import from_relay

        return from_relay(text if path == STANDARD_INPUT else Path(path))
    if suffix == ".json" or _JSON_START.match(text):
        from ..parser.documents import is_notebook

        return text if is_notebook(text, path) else _load_saved(text, path, check_well_formed)
    return text


def load_module(reference: str, args: argparse.Namespace) -> IRModule:
    return as_module(load(reference, args))


def as_module(program: Program) -> IRModule:
    return program if isinstance(program, IRModule) else IRModule.from_expr(program)


def _load_saved(text: str, path: str, check: bool) -> Program:
    from ..analysis import check_well_formed

    try:
        loaded = load_json(text)
    except IRError as error:
        raise IRError(Diagnostic(f"{display_name(path)}: {error.diagnostics[0].message}")) from None
    if not isinstance(loaded, (IRModule, BaseFunc)):
        kind = type(loaded).__name__
        raise IRError(f"{display_name(path)} holds a {kind}, not a module or a function")
    if check:
        check_well_formed(loaded)
    return loaded
