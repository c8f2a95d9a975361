"""Report every error in programs, without compiling them.

It finds what parsing finds, what makes a module ill formed, and certain mistakes in kernels:
an access out of bounds, a read before any write, an output that is partly unwritten, a write
to an input, and a reduction over a spatial axis. It also finds a call that fits only empty
tensors. The exit code is 1 if any file has an error.
"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from ...ir import DiagnosticError
from ...runtime.errors import WeftError
from ..loading import Program, add_files_argument, as_module, definitions, display_name
from ..output import ExitCode, add_json_flag, error_records, print_error, print_json

if TYPE_CHECKING:
    from ...dsl import Definition

EXAMPLES = """
weft check model.py kernels.py lesson.ipynb README.md
weft check --import my_package.models:Encoder
weft check --json model.onnx
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_files_argument(parser)
    parser.add_argument("-q", "--quiet", action="store_true", help="print only errors")
    parser.add_argument(
        "--skip-unknown",
        action="store_true",
        help="report what the editor does: accept files without scripts and values that only "
        "running would give, and read the scripts inside Python functions too",
    )
    add_json_flag(parser)


def run(args: argparse.Namespace) -> ExitCode:
    errors = []
    for path in args.files:
        name = display_name(path)
        try:
            programs = _checked(path, args)
        except WeftError as error:
            errors += [{**each, "file": each["file"] or name} for each in error_records(error)]
            if not args.json:
                print_error(error)
        else:
            if not (args.json or args.quiet):
                count = sum(len(as_module(each).definitions) for each in programs)
                print(f"{name}: ok ({count} function{'s' * (count != 1)})")
    if args.json:
        print_json({"ok": not errors, "errors": errors})
    return ExitCode.FAILURE if errors else ExitCode.SUCCESS


def _checked(path: str, args: argparse.Namespace) -> list[Program]:
    """Load the programs of a file, and raise their parse errors and lint findings together."""
    from ...dsl import read
    from ...editor.findings import Findings
    from ...parser.ast_queries import SCRIPT_DECORATOR
    from ...parser.session import in_order

    faults = []

    def read_all(text: str, filename: str) -> list[Definition]:
        if args.skip_unknown and not SCRIPT_DECORATOR.search(text):
            return []
        reading = read(text, args.dialect, filename=filename, nested=args.skip_unknown)
        faults.extend([*reading.diagnostics, *(() if args.skip_unknown else reading.unknowns)])
        return reading.definitions

    programs = [each for _, each in definitions(path, args, on_reading=read_all)]
    if faults := in_order([*faults, *Findings().of(programs)]):
        raise DiagnosticError(*faults)
    if not (programs or args.skip_unknown):
        raise WeftError(f"{display_name(path)} defines no module and no function")
    return programs
