"""Compare two programs by structure, and show where they differ.

Names of variables, layout, comments, the order of functions, the dialect and the file format
make no difference. The exit code is 0 if the programs are equal and 1 if they are not.
"""

from __future__ import annotations

import argparse
import sys
import textwrap
from typing import Any

from ...ir import IRModule
from ...ir.structural import first_difference, format_path, structural_equal
from ...printer import describe, describe_difference
from ...printer.display import unified_diff, wants_colour
from ..loading import add_reading_flags, load_module
from ..output import ExitCode, add_json_flag, print_json

EXAMPLES = """
weft diff before.py after.py
weft print model.py --to current | weft diff model.py -
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("left", metavar="A", help="a script, IR as JSON, or an .onnx model; or -")
    parser.add_argument("right", metavar="B", help="another")
    add_reading_flags(parser)
    parser.add_argument(
        "-u", "--unified", action="store_true", help="show all changed lines, not only the first"
    )
    add_json_flag(parser)


def _parts(module: IRModule) -> dict[str, Any]:
    functions = {f"function {name}": func for name, func in module.items()}
    return {"attributes": module.attrs, "global infos": module.global_infos, **functions}


def run(args: argparse.Namespace) -> ExitCode:
    left, right = (_parts(load_module(path, args)) for path in (args.left, args.right))
    records, reports = [], []
    for part in {**left, **right}:
        if part not in left or part not in right:
            holder = args.left if part in left else args.right
            records.append({"part": part, "only_in": holder, "path": None})
            reports.append(f"{part}: only in {holder}")
        elif not structural_equal(left[part], right[part]):
            path = first_difference(left[part], right[part]) or ()
            place = format_path(left[part], path)
            records.append({"part": part, "only_in": None, "path": place})
            shown = _changed_lines(left[part], right[part], args) if args.unified else ""
            shown = shown or describe_difference(left[part], right[part], path, path)
            reports.append(f"{part}: first differs at {place}\n{textwrap.indent(shown, '  ')}")
    if args.json:
        print_json({"ok": True, "equal": not records, "differences": records})
    else:
        print("\n\n".join(reports) or "structurally equal")
    return ExitCode.FAILURE if records else ExitCode.SUCCESS


def _changed_lines(left: Any, right: Any, args: argparse.Namespace) -> str:
    colour = wants_colour(sys.stdout)
    return unified_diff(describe(left), describe(right), args.left, args.right, colour=colour)
