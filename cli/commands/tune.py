"""Search for faster schedules of a model's kernels, by measuring them.

Each trial goes into a database in the work folder at once. Run the same command again to
resume after an interruption, or with more trials to go on. The folder also gets tasks.csv,
trials.csv and progress.svg.
"""

from __future__ import annotations

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...ir import IRModule, Target, as_target
from ..loading import add_input_argument, add_size_flag, load_input
from ..output import ExitCode, add_json_flag, print_json, progress

if TYPE_CHECKING:
    from ...tune.executors import Executor
    from ...tune.report import TaskSummary

EXAMPLES = """
weft tune model.onnx --size batch=1 --size length=128 --trials 300 -o model.weft
weft tune model.py --remote board:9190 --ca-file board.pem
weft tune model.py --ray auto
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_input_argument(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="compile with the best schedules, into FILE")
    add("--work-dir", default="weft-tuning", metavar="FOLDER", help="default: weft-tuning")
    add("--trials", type=int, default=200, metavar="N", help="earlier ones count (default: 200)")
    add("--trials-per-task", type=int, metavar="N", help="the most that one kernel gets")
    add_size_flag(parser)
    add("--target", help="default: the processor that measures")
    add("--seed", type=int, help="makes the proposals repeatable, as far as the times repeat")
    add("--timeout", type=float, default=60, metavar="SECONDS", help="for a build or a measurement")
    add("--workers", type=int, metavar="N", help="processes that build (default: one a core)")
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--remote", metavar="HOST:PORT", help="measure on a `weft serve`")
    place.add_argument("--ray", metavar="ADDRESS", help="build and measure on a Ray cluster")
    add("--ca-file", metavar="FILE", help="the certificate of --remote; its token is $WEFT_TOKEN")
    add_json_flag(parser)


def _executor(args: argparse.Namespace) -> Executor:
    from ... import tune

    limits = {"build_timeout": args.timeout, "run_timeout": args.timeout}
    if args.ray is not None:
        return tune.RayExecutor(args.ray, **limits)
    return tune.LocalExecutor(args.workers, remote=args.remote, ca_file=args.ca_file, **limits)


def run(args: argparse.Namespace) -> ExitCode:
    from ... import tune
    from ...tune.integration import confirm_on_whole_model
    from ...tune.machine_id import machine_key
    from ...tune.report import Report, figures
    from ...tune.tasks import Sizes

    figures()  # a missing library is reported before any work is done
    mod, sizes, database = load_input(args), dict(args.size), tune.Database(args.work_dir)
    tasks = tune.extract_tasks(mod, sizes)
    _note_default_sizes(mod, sizes)
    # Ray prints its notices to standard output, which is kept for the result.
    with redirect_stdout(sys.stderr), _executor(args) as executor, progress("tuning") as show:
        target = as_target(args.target) if args.target else executor.target()

        def on_trial(task: tune.Task, record: tune.Record, done: int) -> None:
            outcome = (
                "failed" if record.error else f"{record.speedup:.2f} times the default's speed"
            )
            line = f"trial {done}/{args.trials}, {task.name}: {outcome}"
            show(line) if sys.stderr.isatty() else print(line, file=sys.stderr)

        options = {"max_trials_per_task": args.trials_per_task, "seed": args.seed}
        tune.tune_tasks(
            tasks, database, executor, target, args.trials, progress=on_trial, **options
        )
        show("timing the whole model")
        whole = confirm_on_whole_model(mod, tasks, database, executor, target, Sizes(sizes))
    report = Report(tasks, database, machine_key(target))
    if database.path is not None and database.path.exists():
        report.write(Path(args.work_dir))
    if args.output is not None:
        tune.compile_relax(database, mod, target).save(args.output)
    times = whole and whole.header
    if args.json:
        rows = [each._asdict() for each in report.summaries]
        print_json({"ok": True, "target": _spelled(target), "model": times, "tasks": rows})
    else:
        _print_table(report.summaries)
        for line in _verdict(times, target):
            print(line)
    return ExitCode.SUCCESS


def _note_default_sizes(mod: IRModule, given: dict[str, int]) -> None:
    from ...tune.tasks import DEFAULT_SIZE, symbolic_names

    if missing := [name for name in symbolic_names(mod) if name not in given]:
        note = f"note: measuring with {', '.join(missing)} at {DEFAULT_SIZE}; --size sets them"
        print(note, file=sys.stderr)


def _print_table(summaries: list[TaskSummary]) -> None:
    print("calls trials failed  default µs     best µs speed-up  kernel")
    for row in sorted(summaries, key=lambda each: -each.weight * (each.default_us or 0)):
        times = (f"{us:11.1f}" if us else f"{'-':>11}" for us in (row.default_us, row.best_us))
        counts = f"{row.weight:5} {row.trials:6} {row.failures:6}"
        print(counts, *times, f"{row.speedup:8.2f} ", row.task)


def _spelled(target: Target) -> dict[str, Any]:
    return {"kind": target.kind, **target.options}


def _verdict(times: dict[str, Any] | None, target: Target) -> list[str]:
    lines = []
    if times and "error" in times:
        lines.append(f"the whole model was not timed: {times['error']}")
    elif times:
        default, tuned = times["default_seconds"] * 1e3, times["seconds"] * 1e3
        kept = "" if tuned <= default else "; the default schedules stay"
        lines.append(f"whole model: {default:.3f} ms by default, {tuned:.3f} ms tuned{kept}")
    if target.options:
        lines.append(f"the records are for the target: {json.dumps(_spelled(target))}")
    return lines
