"""Compile a program to an artifact, which runs without the compiler.

An output that ends in .so is a shared library with a C header beside it.
"""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from time import perf_counter
from typing import Any

from ...ir import IRModule
from ...runtime.artifacts.layout import MAGIC
from ...runtime.files import available_path
from ...runtime.remarks import Remark
from ..compile_flags import add_compile_flags, compile_module
from ..loading import STANDARD_INPUT, add_input_argument, load_input
from ..output import ExitCode, add_json_flag, print_json, progress

EXAMPLES = """
weft compile model.py -o model.weft
weft compile model.onnx -o model.so
weft compile model.onnx --quantize q8 --inputs sample.npz
weft compile model.py --print-after FuseTIR --time-passes
weft compile model.onnx --remarks --target 'llvm -mcpu=skylake-avx512'
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_input_argument(parser)
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="where to write (default: FILE, ending in .weft)"
    )
    parser.add_argument("--cc", help="the C compiler that links a shared library")
    parser.add_argument(
        "--strip", action="store_true", help="leave out the lines of source that errors show"
    )
    parser.add_argument(
        "--remarks",
        action="store_true",
        help="say how each kernel was scheduled, or why it was not",
    )
    quantizing = parser.add_argument_group("quantising")
    quantizing.add_argument(
        "--quantize", choices=("q8", "q4"), help="store the weights in 8 or in 4 bits"
    )
    quantizing.add_argument(
        "--inputs",
        metavar="INPUT",
        nargs="+",
        default=[],
        help="report how far the outputs move on these, which are given as to `weft run`",
    )
    quantizing.add_argument(
        "-f", "--function", metavar="NAME", default="main", help="what takes them (default: main)"
    )
    add_json_flag(parser)
    add_compile_flags(parser)


def run(args: argparse.Namespace) -> ExitCode:
    if args.output is None and args.file == STANDARD_INPUT:
        args.usage_error("a program on standard input needs -o FILE")
    if args.inputs and not args.quantize:
        args.usage_error("--inputs needs --quantize")
    module = load_input(args)
    output = args.output or str(available_path(Path(args.file).with_suffix(".weft"), MAGIC))
    if os.path.realpath(output) == os.path.realpath(args.file):
        args.usage_error(f"the output would replace the program {args.file}")
    module, report = _quantized(module, args) if args.quantize else (module, None)
    start = perf_counter()
    executable = compile_module(module, args, args.target)
    seconds = perf_counter() - start
    if output.endswith(".so"):
        executable.export_library(output, cc=args.cc, strip=args.strip)
    else:
        executable.save(output, strip=args.strip)
    size, names = os.path.getsize(output), executable.function_names
    kernels = len(executable.program.kernels)
    if args.json:
        facts = {"bytes": size, "functions": names, "kernels": kernels, "seconds": seconds}
        if args.remarks:
            facts["remarks"] = [_record(remark) for remark in executable.remarks]
        if report is not None:
            from ..results import plain

            outputs = [{k: plain(v) for k, v in x._asdict().items()} for x in report.outputs]
            facts["quantization"] = {**report._asdict(), "outputs": outputs}
        print_json({"ok": True, "output": output, **facts})
    else:
        for remark in executable.remarks if args.remarks else ():
            print(remark)
        if report is not None:
            print(report)
        print(f"{output}: {', '.join(names)}; {kernels} kernels, {size:,} bytes, {seconds:.2f} s")
    return ExitCode.SUCCESS


def _quantized(module: IRModule, args: argparse.Namespace) -> tuple[IRModule, Any]:
    """The module with its weights quantised, and the report on that."""
    from ...passes import QuantizeWeights, quantization_report
    from ..run_setup import function_with_inputs

    runner = function_with_inputs(module, args.function, args.inputs) if args.inputs else None
    with progress("quantising"):
        quantized = QuantizeWeights(args.quantize)(module)
        sample: Any = () if runner is None else (runner.arguments, runner.function)
        return quantized, quantization_report(module, quantized, *sample)


def _record(remark: Remark) -> dict[str, Any]:
    place = remark.location and {"file": remark.location.file, "line": remark.location.line}
    return {**remark._asdict(), "location": place}
