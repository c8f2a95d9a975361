"""The compilation flags that several commands share."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..ir import IRModule
from .output import progress
from .pass_flags import add_pass_flags, pass_context

if TYPE_CHECKING:
    from ..runtime.executable import Executable


def add_compile_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("compiling")
    group.add_argument(
        "--target",
        help='such as "llvm -mcpu=znver4" (default: the CPU that will run it)',
    )
    group.add_argument(
        "--exec-mode",
        choices=("bytecode", "compiled"),
        help="interpret the graph between kernels, or make it native code (default where possible)",
    )
    group.add_argument(
        "--checked",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="prove or check the accesses of your own kernels",
    )
    group.add_argument(
        "--schedule",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="apply the default schedules; without them, all loops are compiled as written",
    )
    add_pass_flags(parser)


def compile_module(
    module: IRModule,
    args: argparse.Namespace,
    target: str | None,
    arguments: Mapping[str, Sequence[Any]] | None = None,
) -> Executable:
    """Compile as the flags say. `--verify` runs the functions on `arguments`, if given."""
    from ..codegen import compile

    with pass_context(args, arguments), progress("compiling"):
        return compile(
            module, target, exec_mode=args.exec_mode, checked=args.checked, schedule=args.schedule
        )
