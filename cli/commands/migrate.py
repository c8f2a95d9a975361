"""Rewrite the TVMScript in Python files, notebooks and Markdown for the other dialect.

All else stays as it is, comments included, and no file is run. A file with something that
the other dialect cannot say is left alone, and the exit code is 1. So it is with --check
or --diff if a file would change. Uses of tvm.* outside scripts that the other version of TVM lacks
are listed, and left as they are.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any

from ...printer.display import unified_diff, wants_colour
from ...runtime.decoding import as_text, detect_encoding
from ...runtime.errors import WeftError
from ...runtime.files import write_atomically
from ..loading import STANDARD_INPUT, add_dialect_flag, display_name, read_bytes
from ..output import ExitCode, add_json_flag, error_records, print_error, print_json

EXAMPLES = """
weft migrate --to current kernels.py model.py
weft migrate --to classic --diff model.py
weft migrate --to current --check lesson.ipynb README.md
"""
_VERSIONS = {"classic": "0.23", "current": "0.26"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", metavar="FILE", nargs="+", help="Python, notebooks or Markdown; - for a pipe"
    )
    parser.add_argument(
        "--to", choices=("classic", "current"), required=True, help="the new dialect"
    )
    parser.add_argument(
        "--check", action="store_true", help="only name the files that would change"
    )
    parser.add_argument("--diff", action="store_true", help="only show what would change")
    add_dialect_flag(parser)
    add_json_flag(parser)


def run(args: argparse.Namespace) -> ExitCode:
    dry_run = args.check or args.diff
    if args.json and (args.diff or (STANDARD_INPUT in args.files and not dry_run)):
        args.usage_error("--json needs standard output for itself")
    files, errors = [], []
    for path in args.files:
        try:
            files.append(_migrate_file(path, args, dry_run))
        except WeftError as error:
            errors += error_records(error)
            if not args.json:
                print_error(error)
    if args.json:
        print_json({"ok": not errors, "files": files, "errors": errors})
    pending = dry_run and any(each["changed"] for each in files)
    return ExitCode.FAILURE if errors or pending else ExitCode.SUCCESS


def _migrate_file(path: str, args: argparse.Namespace, dry_run: bool) -> dict[str, Any]:
    from ..migration import lacking_names, migrate_file

    content, name = read_bytes(path), display_name(path)
    old = as_text(content, name)
    if Path(path).suffix.lower() in (".json", ".relay", ".rly"):
        raise WeftError(f"{name} holds no TVMScript; `weft print --to {args.to}` converts it")
    migration, unread = migrate_file(old, args.to, dialect=args.dialect, filename=name)
    new, reprinted, unchecked = migration
    lacking = lacking_names(old if dry_run else new, args.to, name)
    if args.diff and new != old:
        print(unified_diff(old, new, name, name, colour=wants_colour(sys.stdout)))
    elif path == STANDARD_INPUT and not dry_run:
        sys.stdout.write(new)
    elif new != old and not dry_run:
        write_atomically(path, new.encode(detect_encoding(content)))
    if not args.json:
        verdict = "would be rewritten" if dry_run else "rewritten"
        if new == old:
            verdict = "nothing to rewrite in its Python" if unread else "unchanged"
        notes = {
            "printed afresh": reprinted,
            "not checked, since they need Python": unchecked,
            "not read, since they stand in strings or prose": unread,
        }
        details = "".join(f"; {what}: {', '.join(names)}" for what, names in notes.items() if names)
        print(f"{name}: {verdict}{details}", file=sys.stderr)
        for use in lacking:
            advice = f"; it has `{use['replacement']}`" if use["replacement"] else ""
            lacks = f"TVM {_VERSIONS[args.to]} has no `{use['name']}`{advice}"
            print(f"{name}, {use['place']}: {lacks}", file=sys.stderr)
    return {
        "file": name,
        "changed": new != old,
        "reprinted": reprinted,
        "unchecked": unchecked,
        "unread": unread,
        "lacking": lacking,
    }
