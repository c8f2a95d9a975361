"""The one way in which commands read a program: a script, IR as JSON, ONNX or Relay."""

from __future__ import annotations

import argparse
import os
import re
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from .. import runtime
from ..ir import BaseFunc, Diagnostic, IRError, IRModule
from ..ir.serialize import load_json
from ..runtime.decoding import as_text
from ..runtime.errors import WeftError
from .output import progress

Program = IRModule | BaseFunc

STANDARD_INPUT = "-"
_LARGEST_QUICK_FILE = 200_000
_JSON_START = re.compile(r'\s*\{\s*"')


def add_input_argument(
    parser: argparse.ArgumentParser, *, optional: bool = False, also: str = ""
) -> None:
    """Add `file` and the flags that `load_input` reads. An optional file is standard input."""
    parser.add_argument(
        "file",
        metavar="FILE",
        help=f"{also}a script, IR saved as JSON, or an .onnx model; - for standard input",
        nargs="?" if optional else None,
        default=STANDARD_INPUT,
    )
    parser.add_argument(
        "--definition", metavar="NAME", help="of several in a script (default: the last module)"
    )
    add_dialect_flag(parser)


def add_files_argument(parser: argparse.ArgumentParser) -> None:
    """Add `files` and `--dialect`, for a command that reads any number of programs."""
    parser.add_argument(
        "files",
        metavar="FILE",
        nargs="*",
        default=[STANDARD_INPUT],
        help="scripts, IR saved as JSON, or .onnx models (default: standard input)",
    )
    add_dialect_flag(parser)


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
    return as_module(load(args.file, args.dialect, name=args.definition))


def display_name(path: str) -> str:
    return "<stdin>" if path == STANDARD_INPUT else path


def read_bytes(path: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if path == STANDARD_INPUT else Path(path).read_bytes()
    except OSError as error:
        raise WeftError(f"cannot read {path}: {error.strerror or error}") from None


def load(
    path: str,
    dialect: str | None = None,
    *,
    name: str | None = None,
    check_well_formed: bool = True,
) -> Program:
    """What the file at `path` holds. Of a script's definitions, `name` chooses one."""
    with _reading(path):
        content = _read_program(path, check_well_formed)
        if not isinstance(content, str):
            return content
        from ..dsl import parse

        filename = display_name(path)
        return parse(
            content, dialect, filename=filename, check_well_formed=check_well_formed, name=name
        )


def load_all(path: str, dialect: str | None = None) -> list[IRModule]:
    """Each definition of the file at `path`, as a module."""
    with _reading(path):
        content = _read_program(path, check_well_formed=True)
        if not isinstance(content, str):
            return [as_module(content)]
        from ..dsl import parse_definitions

        found = parse_definitions(content, dialect, filename=display_name(path))
    if not found:
        raise WeftError(f"{display_name(path)} defines no module and no function")
    return [as_module(each.value) for each in found]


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
    is_json = suffix == ".json" or _JSON_START.match(text)
    return _load_saved(text, path, check_well_formed) if is_json else text


def load_module(path: str, dialect: str | None = None) -> IRModule:
    return as_module(load(path, dialect))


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
