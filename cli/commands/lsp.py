"""Serve an editor: errors, shapes and completion for TVMScript as it is typed.

It speaks the Language Server Protocol on standard input and output, so an editor starts it.
It never runs the files that it reads.
"""

from __future__ import annotations

import argparse

from ..output import ExitCode

EXAMPLES = """
weft lsp
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stdio", action="store_true", help="ignored; some editors pass it")


def run(args: argparse.Namespace) -> ExitCode:
    from ...editor.server import serve

    serve()
    return ExitCode.SUCCESS
