"""Find the places in programs that compute what a dataflow pattern describes.

A pattern is written like the calls it matches: _ is any value, const a constant, $name a
value that is the same wherever it appears, and | & ! combine patterns. The exit code is 0
if anything matches and 1 if nothing does.
"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from ...ir import relax
from ...printer import describe
from ..loading import add_files_argument, display_name, load_module
from ..output import ExitCode, add_json_flag, print_json

if TYPE_CHECKING:
    from ...passes.patterns.text import Occurrence, TextPattern

EXAMPLES = """
weft grep 'nn.relu(add(matmul(_, const), _))' model.py
weft grep --count 'nn.conv2d(_, _, groups=1):float32' model.onnx
weft grep --json 'multiply($x, sigmoid($x))' model.py
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pattern", metavar="PATTERN", help="what to find, as in the examples")
    add_files_argument(parser)
    parser.add_argument("-c", "--count", action="store_true", help="print only how many match")
    add_json_flag(parser)


def run(args: argparse.Namespace) -> ExitCode:
    from ...passes.patterns import find_matches, parse_pattern

    query = parse_pattern(args.pattern)
    records = [
        _record(found, query, display_name(path))
        for path in args.files
        for found in find_matches(query.pattern, load_module(path, args))
    ]
    if args.json:
        print_json({"ok": True, "count": len(records), "matches": records})
    elif args.count:
        print(len(records))
    else:
        for record in records:
            print(_line(record))
    return ExitCode.SUCCESS if records else ExitCode.FAILURE


def _record(found: Occurrence, query: TextPattern, path: str) -> dict[str, Any]:
    binding = found.binding
    span = binding.value.span or binding.span
    return {
        "file": path,
        "line": span.line if span is not None and span.source.name == path else None,
        "function": found.function,
        "variable": binding.var.name_hint,
        "value": _text(binding.value),
        "captures": {
            name: _text(found.match.operand(part))
            for name, part in query.captures.items()
            if part in found.match
        },
    }


def _text(value: relax.Expr) -> str:
    text = value.name_hint if isinstance(value, relax.Var) else describe(value)
    return " ".join(text.split())


def _line(record: dict[str, Any]) -> str:
    place = record["file"] if record["line"] is None else f"{record['file']}:{record['line']}"
    captures = ", ".join(f"${name} = {text}" for name, text in record["captures"].items())
    line = f"{place}: in {record['function']}: {record['variable']} = {record['value']}"
    line += f"  # {captures}" if captures else ""
    # Names come from the user's model, and must not send control codes to the terminal.
    return "".join(c if c.isprintable() else "\ufffd" for c in line)
