"""Report every error in programs, without compiling them.

It finds what parsing finds, what makes a module ill formed, and certain mistakes in kernels:
an access out of bounds, a read before any write, an output that is partly unwritten, a write
to an input, and a reduction over a spatial axis. The exit code is 1 if any file has an error.
"""

from __future__ import annotations

import argparse

from ...ir import DiagnosticError, IRModule
from ...runtime.errors import WeftError
from ..loading import add_files_argument, display_name, load_all
from ..output import ExitCode, add_json_flag, error_records, print_error, print_json

EXAMPLES = """
weft check model.py kernels.py
weft check --json model.onnx
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_files_argument(parser)
    parser.add_argument("-q", "--quiet", action="store_true", help="print only errors")
    add_json_flag(parser)


def run(args: argparse.Namespace) -> ExitCode:
    errors = []
    for path in args.files:
        try:
            modules = load_all(path, args.dialect)
            _check_kernels(modules)
        except WeftError as error:
            name = display_name(path)
            errors += [{**each, "file": each["file"] or name} for each in error_records(error)]
            if not args.json:
                print_error(error)
        else:
            if not (args.json or args.quiet):
                count = sum(len(each.definitions) for each in modules)
                print(f"{display_name(path)}: ok ({count} function{'s' * (count != 1)})")
    if args.json:
        print_json({"ok": not errors, "errors": errors})
    return ExitCode.FAILURE if errors else ExitCode.SUCCESS


def _check_kernels(modules: list[IRModule]) -> None:
    from ...analysis import check_bounds, find_mistakes

    faults = []
    for module in modules:
        try:
            check_bounds(module)
        except DiagnosticError as error:
            faults += error.diagnostics
        faults += find_mistakes(module)
    if faults:
        raise DiagnosticError(*faults)
