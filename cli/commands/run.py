"""Run a function of a program or of an artifact, and print or save its results.

An INPUT is an .npy file, a number, or a shape such as [2,3]; it goes to the next parameter,
or with NAME= before it to that one. An .npz or .safetensors file gives all the parameters
that it names. A kernel's buffers that are not given start as zeros; its results are those,
and any that it changes.
"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from ..compile_flags import add_compile_flags
from ..loading import add_input_argument, add_size_flag
from ..output import ExitCode, add_json_flag, print_json

if TYPE_CHECKING:
    from ..run_setup import Runner

EXAMPLES = """
weft run model.py x.npy weights.safetensors -o y.npy
weft run model.weft x=x.npy scale=0.5 --time
weft run model.onnx --random --size batch=8 --profile --trace trace.json
WEFT_TOKEN=... weft run model.weft x.npy --remote localhost:9090
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_input_argument(parser, also="an artifact, ")
    parser.add_argument("inputs", metavar="INPUT", nargs="*", help="[NAME=]FILE or [NAME=]NUMBER")
    parser.add_argument("-f", "--function", metavar="NAME", default="main", help="(default: main)")
    parser.add_argument("-o", "--output", metavar="FILE", help="an .npy, .npz or .safetensors file")
    parser.add_argument("--random", action="store_true", help="make up inputs that are not given")
    parser.add_argument("--seed", type=int, default=0, help="for --random (default: 0)")
    add_size_flag(parser)
    add_json_flag(parser)
    where = parser.add_argument_group("where to run")
    place = where.add_mutually_exclusive_group()
    place.add_argument("--interpret", action="store_true", help="on the reference interpreter")
    place.add_argument("--remote", metavar="HOST:PORT", help="on a `weft serve` with $WEFT_TOKEN")
    where.add_argument("--ca-file", metavar="FILE", help="the certificate of --remote, for TLS")
    where.add_argument("--timeout", type=float, metavar="SECONDS", help="for each remote request")
    measuring = parser.add_argument_group("measuring")
    measuring.add_argument("--time", action="store_true", help="time repeated calls")
    measuring.add_argument("--profile", action="store_true", help="time each kernel")
    measuring.add_argument("--trace", metavar="FILE", help="write a profile that Perfetto opens")
    add_compile_flags(parser)


def run(args: argparse.Namespace) -> ExitCode:
    from ..array_files import SUFFIXES, suffix_of
    from ..results import result_record, result_text, save_results
    from ..run_setup import prepared

    if args.output is not None and suffix_of(args.output) not in SUFFIXES:
        args.usage_error(f"the output must end in one of {', '.join(SUFFIXES)}")
    if args.interpret and (args.time or args.profile or args.trace):
        args.usage_error("only compiled code is measured; leave out --interpret")
    with prepared(args) as runner:
        results = runner.results()
        if args.output is not None:
            save_results(args.output, results)
        records, texts = _measurements(runner, args)
    with_elements = args.output is None and (args.json or not texts)
    if args.json:
        outputs = [result_record(name, value, with_elements) for name, value in results.items()]
        print_json({"ok": True, "function": runner.function, "outputs": outputs, **records})
    else:
        shown = [result_text(name, value, with_elements) for name, value in results.items()]
        print(*shown, *texts, sep="\n")
    return ExitCode.SUCCESS


def _measurements(runner: Runner, args: argparse.Namespace) -> tuple[dict[str, Any], list[str]]:
    """What was asked to be measured, as data and as text."""
    records: dict[str, Any] = {}
    texts = []
    if args.time:
        timer = runner.machine.time_evaluator(
            runner.function, number=1, repeat=10, min_repeat_ms=50
        )
        times = timer(*runner.arguments)
        records["seconds"] = {"median": times.median, "min": times.min, "max": times.max}
        texts.append(str(times))
    if args.profile or args.trace:
        report = runner.machine.profile(runner.function, *runner.arguments)
        if args.trace:
            report.save_trace(args.trace)
        records["profile"] = [row._asdict() for row in report.rows]
        texts.append(report.table())
    return records, texts
