"""Find the subcommand, run it, and turn what happens into a message and an exit code."""

from __future__ import annotations

import argparse
import io
import os
import pkgutil
import sys
import textwrap
import warnings
from collections.abc import Sequence
from importlib import import_module

from .. import __version__
from ..runtime.errors import WeftError
from . import commands
from .output import ExitCode, error_records, print_error, print_json

_EPILOG = """\
examples:
  weft demo
  weft run model.py x.npy -o y.npy
  weft COMMAND --help

exit codes:
  0    success
  1    the input is at fault, a check failed, or the files differ
  2    the command line is wrong
  3    a fault in Weft; set WEFT_TRACEBACK=1 to see where
  130  interrupted
"""


def command_names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))


def _command_parser(name: str) -> argparse.ArgumentParser:
    command = import_module(f".{name}", commands.__name__)
    parser = argparse.ArgumentParser(
        prog=f"weft {name}",
        description=command.__doc__,
        epilog="examples:\n" + textwrap.indent(textwrap.dedent(command.EXAMPLES).strip(), "  "),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    command.configure(parser)
    parser.set_defaults(run_command=command.run, usage_error=parser.error)
    return parser


def _overview_parser() -> argparse.ArgumentParser:
    """Build the parser for anything but a known command.

    It prints help, the version or an error.
    """
    parser = argparse.ArgumentParser(
        prog="weft",
        description="A tensor compiler whose source language is TVMScript.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"weft {__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND", title="commands", required=True)
    for name in command_names():
        description = import_module(f".{name}", commands.__name__).__doc__ or ""
        subparsers.add_parser(name, help=description.partition("\n")[0])
    return parser


def _parse(arguments: list[str]) -> argparse.Namespace:
    if arguments and arguments[0] in command_names():
        parser, rest = _command_parser(arguments[0]), arguments[1:]
        # Flags may come between files, except where `--` passes the rest on unchanged.
        return parser.parse_args(rest) if "--" in rest else parser.parse_intermixed_args(rest)
    return _overview_parser().parse_args(arguments[:1] or ["--help"])


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, by default the process's own, and return its exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        code = _run(_parse(list(sys.argv[1:] if argv is None else argv)))
        sys.stdout.flush()
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else ExitCode.FAILURE
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED
    except BrokenPipeError:
        # The reader closed the pipe. Python would report that again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitCode.BROKEN_PIPE
    except (OSError, MemoryError) as error:
        print_error(f"error: {str(error) or 'out of memory'}")
        return ExitCode.FAILURE
    except Exception as error:
        if os.environ.get("WEFT_TRACEBACK"):
            raise
        print_error(
            f"internal error: {type(error).__name__}: {error}\n"
            "help: this is a fault in Weft; set WEFT_TRACEBACK=1 to see where"
        )
        return ExitCode.INTERNAL_ERROR
    return code


def _users_error(error: Exception) -> WeftError | None:
    """Wrap an exception from a user's pass, instrument or operator, which is not a bug in Weft."""
    if isinstance(error, BrokenPipeError) or os.environ.get("WEFT_TRACEBACK"):
        return None
    from .user_imports import users_error

    return users_error(error)


def _run(args: argparse.Namespace) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_error(f"warning: {message}")
            return args.run_command(args) or ExitCode.SUCCESS
    except Exception as raised:
        error = raised if isinstance(raised, WeftError) else _users_error(raised)
        if error is None:
            raise
        if getattr(args, "json", False):
            print_json({"ok": False, "errors": error_records(error)})
        else:
            print_error(error)
        return ExitCode.FAILURE
