"""The flags of `opt`, `compile` and `run` that configure and instrument the passes."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from .. import passes
from ..ir import Diagnostic
from ..passes.context import PassContext, PassError, PassInstrument
from ..runtime.errors import WeftError
from .output import print_error
from .pass_table import LATER_PASSES
from .user_imports import named_value


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _setting(text: str) -> tuple[str, Any]:
    key, _, value = text.partition("=")
    if value.lower() in ("true", "false"):
        return key, value.lower() == "true"
    try:
        return key, int(value)
    except ValueError:
        raise argparse.ArgumentTypeError("write KEY=true, KEY=false or KEY=INTEGER") from None


def add_pass_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `pass_context` reads."""
    group = parser.add_argument_group("passes (what they print goes to standard error)")

    def add_names(flag: str, help: str) -> None:
        group.add_argument(
            flag, action="extend", type=_names, default=[], metavar="PASS", help=help
        )

    def add_switch(flag: str, help: str) -> None:
        group.add_argument(flag, action="store_true", help=help)

    add_names("--print-before", "print the module before this pass; may be repeated")
    add_names("--print-after", "print the module after this pass")
    add_switch("--print-before-all", "print the module before each pass")
    add_switch("--print-after-all", "print the module after each pass")
    add_switch("--print-changed", "print a diff for each pass that changes the module")
    add_switch("--time-passes", "print how long each pass took")
    add_switch("--verify", "run the module after each pass; name the first that changes a result")
    add_names("--disable-pass", "skip this pass")
    group.add_argument("--opt-level", type=int, default=2, metavar="N", help="default: 2")
    group.add_argument(
        "--config",
        action="append",
        type=_setting,
        default=[],
        metavar="KEY=VALUE",
        help="an option of the pass context",
    )
    group.add_argument(
        "--instrument",
        action="append",
        default=[],
        metavar="MODULE:CLASS",
        help="import an instrument of yours, also from the current folder, and use it",
    )
    group.add_argument("--dump-ir", metavar="FOLDER", help="write each pass's result there")
    group.add_argument(
        "--reproducer", metavar="FOLDER", help="where a crash's input goes (default: a new one)"
    )


@contextmanager
def pass_context(
    args: argparse.Namespace, arguments: Mapping[str, Sequence[Any]] | None = None
) -> Iterator[PassContext]:
    """Run passes as the flags say. `--verify` uses `arguments`, by function, if there are any."""
    _check_pass_names([*args.print_before, *args.print_after, *args.disable_pass])
    reproducer = passes.CrashReproducer(args.reproducer)
    timing = passes.PassTimingInstrument()
    watchers = _watchers(args)
    verifier = None
    if args.verify:
        from ..testing import VerifyInstrument

        watchers.append(verifier := VerifyInstrument(arguments))
    if args.time_passes:
        # The clock starts after the other instruments' hooks, and stops before them.
        watchers = [_Stop(timing), *watchers, _Start(timing)]
    instruments = [reproducer, *watchers]
    try:
        with PassContext(
            args.opt_level, None, args.disable_pass, instruments, dict(args.config)
        ) as ctx:
            yield ctx
    finally:
        if args.time_passes:
            print(timing.render(), file=sys.stderr)
        if reproducer.path is not None:
            print_error(reproducer.note)
    if verifier is not None:
        print(f"verified: {len(verifier.verified)} passes changed the module", file=sys.stderr)


class _Start(PassInstrument):
    def __init__(self, timing: PassInstrument) -> None:
        self.run_before_pass = timing.run_before_pass


class _Stop(PassInstrument):
    def __init__(self, timing: PassInstrument) -> None:
        self.run_after_pass = timing.run_after_pass
        self.run_after_pass_failed = timing.run_after_pass_failed


def _watchers(args: argparse.Namespace) -> list[PassInstrument]:
    chosen: list[PassInstrument] = []
    if args.print_before_all:
        chosen.append(passes.PrintBeforeAll(sys.stderr))
    if args.print_after_all:
        chosen.append(passes.PrintAfterAll(sys.stderr))
    if args.print_before or args.print_after:
        chosen.append(
            passes.PassPrintingInstrument(args.print_before, args.print_after, sys.stderr)
        )
    if args.print_changed:
        chosen.append(passes.PrintChanged(sys.stderr))
    if args.dump_ir:
        chosen.append(passes.DumpIR(args.dump_ir))
    return [*chosen, *map(_load_instrument, args.instrument)]


def _check_pass_names(names: Sequence[str]) -> None:
    from ..passes.catalog import find_factory

    for name in names:
        if name not in ("_pipeline", "sequential"):
            find_factory(name, LATER_PASSES)


def _load_instrument(reference: str) -> PassInstrument:
    made = named_value(reference, "--instrument takes MODULE:CLASS")
    try:
        made = made() if callable(made) else made
    except TypeError as error:
        raise WeftError(f"cannot make {reference}: {error}") from None
    if not isinstance(made, PassInstrument):
        hint = "decorate the class with @weft.passes.pass_instrument"
        raise PassError(Diagnostic(f"{reference} is not an instrument", help=hint))
    return made
