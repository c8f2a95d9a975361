"""Write one offline page that shows what each pass does to a program.

It has the passes with their times and side-by-side diffs, the dataflow graph with its fusion
groups, and each kernel's remarks and assembly. Every line links to the source that it came from.
If a pass reports an error, the page shows the passes before it, and the exit code is 1.
"""

from __future__ import annotations

import argparse
import os

from ...ir import IRModule
from ...runtime.files import available_path, write_atomically
from ..loading import add_input_argument, display_name, load_input
from ..output import ExitCode, add_json_flag, print_json, progress
from ..pass_table import LATER_PASSES

EXAMPLES = """
weft explore model.py -o report.html
weft explore model.onnx -p 'LegalizeOps, AnnotateTIROpPattern, FuseOps, FuseTIR'
"""
_REPORT_SIGNATURE = b'<meta name="generator" content="weft explore">'


def configure(parser: argparse.ArgumentParser) -> None:
    add_input_argument(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="(default: report.html)")
    parser.add_argument(
        "-p",
        "--passes",
        metavar="PIPELINE",
        help="as for `weft opt` (default: those of `weft compile`)",
    )
    parser.add_argument("--target", default="llvm", help="as for `weft compile` (default: llvm)")
    add_json_flag(parser)


def run(args: argparse.Namespace) -> ExitCode:
    from ...passes import get_pipeline, parse_pipeline
    from ..explorer import record, render_report

    args.output = args.output or str(available_path("report.html", _REPORT_SIGNATURE))
    if os.path.realpath(args.output) == os.path.realpath(args.file):
        args.usage_error(f"the output would replace the program {args.file}")
    name = display_name(args.file)
    module = _with_source(load_input(args), name)
    is_whole = args.passes is None
    pipeline = (
        get_pipeline("default_build", target=args.target)
        if is_whole
        else parse_pipeline(args.passes, args.target, LATER_PASSES)
    )
    with progress("running passes") as show:
        recording = record(module, pipeline, show)
        show("writing the page")
        page = render_report(recording, os.path.basename(name), args.target if is_whole else None)
    write_atomically(args.output, page)
    if not args.json:
        print(f"{args.output}: {len(recording.steps)} passes, {len(page) / 1e6:.1f} MB")
    if recording.error is not None:
        raise recording.error
    if args.json:
        steps = [{"name": step.name, "seconds": step.seconds} for step in recording.steps]
        print_json({"ok": True, "output": args.output, "passes": steps})
    return ExitCode.SUCCESS


def _with_source(module: IRModule, name: str) -> IRModule:
    """Give `module` spans into its own printed script, if it was not read from a script."""
    from ...dsl import parse

    if any(func.span is not None and func.span.source.text for _, func in module.items()):
        return module
    return parse(module.script(), filename=f"{name}, as TVMScript")
