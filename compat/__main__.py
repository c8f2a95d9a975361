"""`python -m weft.compat script.py [ARGS]`: run a program in which `tvm` is Weft."""

import argparse
import os
import runpy
import sys
import traceback

from .importer import install


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m weft.compat",
        description="Run a Python program in which `import tvm` gives Weft.",
        epilog="example: python -m weft.compat tutorial.py --size 128",
    )
    parser.add_argument("-m", action="store_true", help="the program is a module, not a file")
    parser.add_argument(
        "--schedule",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="apply Weft's default schedules; without them, all loops are compiled as written",
    )
    parser.add_argument("program")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the program")
    options = parser.parse_args()
    if not options.m and not os.path.exists(options.program):
        parser.error(f"there is no file {options.program}")
    install(schedule=options.schedule)
    sys.argv = [options.program, *options.arguments]
    try:
        if options.m:
            runpy.run_module(options.program, run_name="__main__", alter_sys=True)
        else:
            sys.path[0] = os.path.dirname(os.path.realpath(options.program))
            runpy.run_path(options.program, run_name="__main__")
    except Exception as error:
        # As Python itself would, show the program's frames and not those that started it.
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__file__") in (__file__, runpy.__file__):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)


if __name__ == "__main__":
    main()
