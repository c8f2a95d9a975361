"""Hunt for faults in Weft with random programs, and reduce those that show one.

Each program is printed and parsed, saved as JSON and loaded, put through passes in a random
order, and compiled for both modes of the VM; the reference interpreter judges the results.
A seed always stands for the same program. The exit code is 1 if anything was found.
"""

from __future__ import annotations

import argparse
import itertools
import os
from contextlib import closing
from time import monotonic
from typing import TYPE_CHECKING, Any

from ...runtime.errors import WeftError
from ...runtime.files import available_path, write_atomically
from ..output import ExitCode, add_json_flag, print_json, progress

if TYPE_CHECKING:
    from ...testing.fuzz import Finding

EXAMPLES = """
weft fuzz --seconds 600 -o findings
weft fuzz --seed 1234 --count 1
weft fuzz --count 20000 --checks text,json
"""

_DEFAULT_SECONDS = 60


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seconds", type=float, help=f"(default: {_DEFAULT_SECONDS}, or as long as --count takes)"
    )
    parser.add_argument("--count", type=int, metavar="N", help="stop after this many programs")
    parser.add_argument(
        "--seed", type=int, default=0, help="that of the first program (default: 0)"
    )
    parser.add_argument(
        "--checks",
        metavar="A,B",
        help="some of reference, text, json, passes, bytecode, compiled (default: all)",
    )
    parser.add_argument("--max-findings", type=int, default=10, metavar="N", help="(default: 10)")
    parser.add_argument(
        "--reduce-seconds",
        type=float,
        default=60,
        metavar="S",
        help="for each finding (default: 60)",
    )
    parser.add_argument(
        "-o", "--output", metavar="FOLDER", default="weft-findings", help="(default: weft-findings)"
    )
    add_json_flag(parser)


def run(args: argparse.Namespace) -> ExitCode:
    from ...testing.fuzz import CHECKS, hunt

    checks = args.checks.split(",") if args.checks else [*CHECKS]
    for name in set(checks) - set(CHECKS):
        args.usage_error(f"there is no check `{name}`; there are: {', '.join(CHECKS)}")
    seconds = _DEFAULT_SECONDS if args.seconds is None and args.count is None else args.seconds
    seeds = (
        itertools.count(args.seed)
        if args.count is None
        else range(args.seed, args.seed + args.count)
    )
    start, done, findings = monotonic(), 0, []
    with progress("fuzzing") as show, closing(hunt(seeds, checks, args.reduce_seconds)) as outcomes:
        for seed, finding in outcomes:
            done += 1
            if finding is not None:
                findings.append(_save(seed, finding, args.output))
                if not args.json:
                    print(
                        "{script}: the check `{check}` failed\n{report}\n".format_map(findings[-1]),
                        flush=True,
                    )
            show(f"{done} programs, {len(findings)} findings")
            out_of_time = seconds is not None and monotonic() - start >= seconds
            if out_of_time or len(findings) >= args.max_findings:
                break
    elapsed = monotonic() - start
    if args.json:
        print_json({"ok": not findings, "programs": done, "seconds": elapsed, "findings": findings})
    else:
        print(f"{done} programs from seed {args.seed} in {elapsed:.0f} s: {len(findings)} findings")
    return ExitCode.FAILURE if findings else ExitCode.SUCCESS


def _save(seed: int, finding: Finding, folder: str) -> dict[str, Any]:
    """Write the reduced module, with the report in comments, and the arguments of each call."""
    from ...testing.fuzz.checks import pass_order
    from ..array_files import write_arrays

    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise WeftError(f"cannot make the folder {folder}: {error.strerror}") from None
    failure, (module, calls, *_) = finding
    script = available_path(os.path.join(folder, f"seed{seed}.py"), None)
    notes = [
        f"weft fuzz --seed {seed} --count 1 --checks {failure.check}",
        f"the passes of this seed: {', '.join(pass_order(seed))}",
        *failure.report.splitlines(),
    ]
    write_atomically(script, module.script() + "\n\n" + "".join(f"# {n}\n" for n in notes))
    names = [param.name_hint for param in module["main"].params]
    for index, arguments in enumerate(calls):
        path = available_path(script.with_name(f"{script.stem}_call{index}.safetensors"), None)
        write_arrays(str(path), dict(zip(names, arguments, strict=True)))
    return {"seed": seed, "script": str(script), **failure._asdict()}
