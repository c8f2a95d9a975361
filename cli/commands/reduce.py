"""Shrink a program for as long as a command still fails on it.

In the command, {} stands for the candidate's file; without one, the file comes last.
A candidate counts if the command ends with the exit code that it first did, and, with
--match, if its output holds that text. Each smaller program is saved at once, so the
search can be interrupted.
"""

from __future__ import annotations

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...ir import IRModule
from ...runtime.errors import WeftError
from ...runtime.files import write_atomically
from ..loading import add_input_argument, load_input
from ..output import ExitCode, add_json_flag, print_json, progress, write_script

EXAMPLES = """
weft reduce model.py -o small.py -- weft compile {} --verify -o /dev/null
weft reduce crash.py --match KeyError -- weft opt {} -p FuseOps
weft reduce model.py 'python check.py {}'
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_input_argument(parser)
    parser.add_argument("command", nargs="+", metavar="COMMAND", help="its words, or one string")
    parser.add_argument("-o", "--output", metavar="FILE", help="write to FILE")
    parser.add_argument("--match", metavar="TEXT", default="", help="text that the failure prints")
    parser.add_argument(
        "--timeout", type=float, default=60, metavar="SECONDS", help="for each run (default: 60)"
    )
    add_json_flag(parser)


class _Outcome(NamedTuple):
    code: int | None
    """None if the command ran out of time."""
    output: str


class _Command:
    """Runs the user's command on candidates, with no shell."""

    def __init__(self, words: Sequence[str], folder: str, timeout: float) -> None:
        self._folder, self._timeout = folder, timeout
        self._path = Path(folder, "candidate.py")
        if not any("{}" in word for word in words):
            words = [*words, "{}"]
        self._words = [word.replace("{}", str(self._path)) for word in words]
        self.runs = 0

    def __call__(self, mod: IRModule) -> _Outcome:
        self.runs += 1
        self._path.write_text(mod.script() + "\n", encoding="utf-8")
        # Temporary files that failing runs leave, such as reproducers, are deleted with our folder.
        environment = {**os.environ, "TMPDIR": self._folder, "WEFT_CRASH_DIR": ""}
        with tempfile.TemporaryFile() as output:
            try:
                process = subprocess.Popen(
                    self._words,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=environment,
                    start_new_session=True,
                )
            except OSError as error:
                raise WeftError(f"cannot run {self._words[0]}: {error.strerror}") from None
            code = _wait(process, self._timeout)
            output.seek(0)
            return _Outcome(code, output.read().decode(errors="replace"))


def _wait(process: subprocess.Popen[bytes], timeout: float) -> int | None:
    try:
        return process.wait(timeout)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                # Windows has no process groups that can be killed.
                os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
            process.wait()


def _words(args: argparse.Namespace) -> list[str]:
    try:
        words = shlex.split(args.command[0]) if len(args.command) == 1 else args.command
    except ValueError as error:
        raise WeftError(f"cannot read the command: {error}") from None
    if not words or not args.timeout > 0:
        args.usage_error("the command cannot be empty, and --timeout must be positive")
    return words


def run(args: argparse.Namespace) -> ExitCode:
    from ...testing.reduction import module_size, reduce_module

    words, mod = _words(args), load_input(args)
    to_file = args.output not in (None, "-")
    with tempfile.TemporaryDirectory(prefix="weft-reduce-") as folder, progress("reducing") as show:
        command = _Command(words, folder, args.timeout)
        first = command(mod)
        if first.code == 0 or args.match not in first.output:
            problem = "does not fail" if first.code == 0 else f"does not print {args.match!r}"
            raise WeftError(f"the command {problem} on {args.file}, so there is nothing to reduce")

        def still_fails(candidate: IRModule) -> bool:
            outcome = command(candidate)
            return outcome.code == first.code and args.match in outcome.output

        def save(smaller: IRModule) -> None:
            show(f"reducing: {module_size(smaller)} nodes after {command.runs} runs")
            if to_file:
                write_atomically(args.output, smaller.script() + "\n")

        reduced = reduce_module(mod, still_fails, save)
    sizes = module_size(mod), module_size(reduced)
    if to_file or not args.json:
        write_script(reduced.script(), args.output)
    if args.json:
        counts = {"runs": command.runs, "nodes_before": sizes[0], "nodes_after": sizes[1]}
        print_json({"ok": True, **counts, "script": reduced.script()})
    else:
        print(f"reduced {sizes[0]} nodes to {sizes[1]} in {command.runs} runs", file=sys.stderr)
    return ExitCode.SUCCESS
