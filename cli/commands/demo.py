"""Show a small model, compile it, run it, and check the result against NumPy.

The model mixes graph operators with a loop kernel, and is compiled once for any batch size.
It needs no download and no C compiler. Where native code cannot run, the interpreter runs it.
The exit code is 1 if a result is wrong.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from time import perf_counter
from typing import Any

from ...runtime.files import write_atomically
from ..output import ExitCode, add_json_flag, print_json, progress, write_script

EXAMPLES = """
weft demo
weft demo --save model.py
"""

_BATCH_SIZES = (1, 7, 128)
_TOLERANCE = 1e-4


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--save", metavar="FILE", help="also write the model's script to FILE")
    parser.add_argument("--style", help="light, dark, ansi (default), or a style of Pygments")
    add_json_flag(parser)


def run(args: argparse.Namespace) -> ExitCode:
    import numpy as np

    from ...dsl import parse
    from .. import demo_model
    from ..fallback import falls_back_to_interpreter

    say = (lambda _: None) if args.json else print
    if args.save:
        write_atomically(args.save, demo_model.SCRIPT)
    module = parse(demo_model.SCRIPT, filename=args.save or "<demo>")
    if not args.json:
        write_script(module.script(name="Classifier") + "\n", style=args.style)

    if is_interpreted := falls_back_to_interpreter():
        from ...interpreter import interpret

        machine, seconds = interpret(module), None
    else:
        machine, seconds = _compiled(module, say)

    runs = []
    for rows in _BATCH_SIZES:
        arrays, start = demo_model.inputs(rows), perf_counter()
        result = np.asarray(machine["main"](*arrays))
        took = perf_counter() - start if is_interpreted else _median_seconds(machine, arrays)
        error = float(np.abs(result - demo_model.reference(*arrays)).max())
        say(f"  n = {rows:<4} {took * 1e3:7.3f} ms   greatest difference from NumPy {error:.1e}")
        runs.append({"n": rows, "seconds": took, "error": error if np.isfinite(error) else None})

    agrees = all(each["error"] is not None and each["error"] <= _TOLERANCE for each in runs)
    say(f"The results {'match' if agrees else 'DO NOT match'} NumPy within {_TOLERANCE:g}.")
    if args.json:
        print_json({"ok": agrees, "compile_seconds": seconds, "runs": runs})
    return ExitCode.SUCCESS if agrees else ExitCode.FAILURE


def _compiled(module: Any, say: Callable[[str], None]) -> tuple[Any, float]:
    """A virtual machine for `module`, and the seconds that compiling took."""
    from ...codegen import compile
    from ...runtime import VirtualMachine

    start = perf_counter()
    with progress("compiling"):
        executable = compile(module)
    seconds = perf_counter() - start
    say(f"Compiled {len(executable.program.kernels)} kernels for this CPU in {seconds:.2f} s.")
    return VirtualMachine(executable), seconds


def _median_seconds(machine: Any, arrays: Any) -> float:
    return machine.time_evaluator("main", number=1, repeat=10)(*arrays).median
