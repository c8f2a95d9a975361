"""Print a program as TVMScript, highlighted on a terminal.

What is printed parses back to an equal program. Large constants are part of it,
except on a terminal, where nobody reads them.
"""

from __future__ import annotations

import argparse
import os
import sys

from ...ir.serialize import save_json
from ...printer import dump_ast, highlight, script
from ..loading import add_input_argument, as_module, load
from ..output import ExitCode, write_script, write_text

EXAMPLES = """
weft print model.py
weft print model.onnx -o model.py --constants model.safetensors
weft print model.py --to current
weft print model.py --to json -o model.json
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_input_argument(parser, optional=True)
    parser.add_argument("-o", "--output", metavar="FILE", help="write to FILE")
    parser.add_argument(
        "--to",
        choices=("classic", "current", "json", "html", "ast"),
        default="classic",
        help="a dialect of TVMScript (default: classic), IR as JSON, HTML, or the tree of nodes",
    )
    parser.add_argument("--json", action="store_true", help="as --to json; errors are JSON too")
    parser.add_argument("-f", "--function", metavar="NAME", help="print only this function")
    constants = parser.add_mutually_exclusive_group()
    constants.add_argument("--no-constants", action="store_true", help="leave large constants out")
    constants.add_argument(
        "--constants", metavar="FILE", help="put them in this safetensors file, beside the output"
    )
    parser.add_argument("--style", help="light, dark, ansi (default), or a style of Pygments")
    parser.add_argument("--width", type=int, default=100, help="wrap here (default: 100; 0: never)")
    parser.add_argument("-n", "--line-numbers", action="store_true", help="number the lines")
    parser.add_argument("--no-sugar", action="store_true", help="no T.grid or T.axis.remap")
    parser.add_argument("--no-check", action="store_true", help="accept an ill-formed program")


def run(args: argparse.Namespace) -> ExitCode:
    to_file = args.output not in (None, "-")
    if args.constants and to_file and _folder(args.constants) != _folder(args.output):
        args.usage_error("the file of --constants must be in the same folder as the output")
    program = load(args.file, args, name=args.definition, check_well_formed=not args.no_check)
    if args.function is not None:
        program = as_module(program)[args.function]
    form = "json" if args.json else args.to
    if form in ("json", "ast"):
        write_text(save_json(program) if form == "json" else dump_ast(program) + "\n", args.output)
        return ExitCode.SUCCESS
    for_people = form == "html" or (not to_file and sys.stdout.isatty())
    text = script(
        program,
        dialect="current" if form == "current" else "classic",
        show_meta=not (args.no_constants or for_people),
        constants_file=args.constants,
        line_width=args.width or None,
        print_line_numbers=args.line_numbers,
        syntax_sugar=not args.no_sugar,
    )
    if form == "html":
        write_text(highlight(text, args.style, html=True), args.output)
    else:
        write_script(text, args.output, args.style)
    return ExitCode.SUCCESS


def _folder(path: str) -> str:
    return os.path.realpath(os.path.dirname(path))
