"""Run passes on a program, and print the result as TVMScript.

The pipeline lists passes and named pipelines, with options in braces. MODULE:NAME imports a pass
of your own. Without a file the program comes from standard input, so that commands can be chained.
"""

from __future__ import annotations

import argparse
import inspect
import sys
from collections.abc import Callable
from typing import Any

from ...ir.serialize import save_json
from ..loading import add_input_argument, load_input
from ..output import ExitCode, print_json, progress, write_script, write_text
from ..pass_flags import add_pass_flags, pass_context
from ..pass_table import LATER_PASSES

EXAMPLES = """
weft opt model.py -p 'FoldConstant, LegalizeOps, AnnotateTIROpPattern, FuseOps{fuse_opt_level=2}'
weft opt model.py -p fuse --print-changed -o fused.py
weft opt model.onnx -p default_build --verify --time-passes -o lowered.py
weft opt model.py -p 'my_passes:Rename{prefix=new_}, FuseOps'
weft opt --list
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_input_argument(parser, optional=True)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("-p", "--passes", metavar="PIPELINE", help="the passes to run")
    what.add_argument("--list", action="store_true", help="list the passes and the pipelines")
    parser.add_argument("-o", "--output", metavar="FILE", help="write to FILE")
    parser.add_argument("--target", default="llvm", help="for passes that take one (default: llvm)")
    parser.add_argument("--json", action="store_true", help="print the IR or the list as JSON")
    add_pass_flags(parser)


def run(args: argparse.Namespace) -> ExitCode:
    from ...passes import parse_pipeline

    if args.list:
        _print_list(args.json)
        return ExitCode.SUCCESS
    pipeline = parse_pipeline(args.passes, args.target, LATER_PASSES)
    mod = load_input(args)
    with pass_context(args) as ctx, progress("running passes"):
        mod = pipeline.apply(mod, ctx)
    if args.json:
        write_text(save_json(mod), args.output)
    else:
        for_people = args.output in (None, "-") and sys.stdout.isatty()
        write_script(mod.script(show_meta=not for_people), args.output)
    return ExitCode.SUCCESS


def _describe(name: str, factory: Callable[..., Any]) -> dict[str, Any]:
    options = [
        each.name if each.default is each.empty else f"{each.name}={each.default!r}"
        for each in inspect.signature(factory).parameters.values()
    ]
    summary = " ".join((inspect.getdoc(factory) or "").partition("\n\n")[0].split())
    return {"name": name, "options": options, "summary": summary}


def _print_list(as_json: bool) -> None:
    from ...passes.catalog import pass_factories
    from ...passes.pipelines import PIPELINES

    tables = {"pipelines": PIPELINES, "passes": {**pass_factories(), **LATER_PASSES}}
    listed = {
        kind: [_describe(n, table[n]) for n in sorted(table)] for kind, table in tables.items()
    }
    if as_json:
        print_json(listed)
        return
    for kind, entries in listed.items():
        print(f"{kind}:")
        for entry in entries:
            options = f"{{{', '.join(entry['options'])}}}" if entry["options"] else ""
            print(f"  {entry['name']}{options}\n      {entry['summary']}")
