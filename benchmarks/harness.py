"""What the benchmarks share: interleaved timing, fresh processes, and a table to print."""

import json
import os
import statistics
import subprocess
import sys
import time

import numpy as np
from rich.console import Console
from rich.table import Table

from weft.runtime.cpu import host_cpu

THREAD_VARIABLES = (
    "WEFT_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "TVM_NUM_THREADS",
)
VECTOR_FEATURES = ("avx2", "fma", "avx512f", "avx512vnni", "avx512bf16", "avxvnni", "neon", "sve")


def race(contenders, rounds=7, seconds=0.15, pause=0.0, clock=time.perf_counter):
    """The seconds that one call of each contender takes, as a dictionary by name.

    The contenders take turns, so that all meet the same machine. A turn gives the median of its
    calls, and the best turn counts. A `pause` before a turn lets the last one's threads go idle.
    A turn's first call warms the caches, and counts only if it takes the whole turn.
    """
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(pause)
            samples, deadline = [], clock() + seconds
            while not samples or clock() < deadline:
                start = clock()
                call()
                samples.append(clock() - start)
            best[name] = min(best[name], statistics.median(samples[1:] or samples))
    return best


def checked_race(contenders, tolerance=1e-4, **options):
    """A `race`, once all results agree to a `tolerance` of the first one's greatest magnitude.

    On one thread it compares processor time, which other programs disturb less.
    """
    first, *others = (np.array(call()) for call in contenders.values())
    for other in others:
        np.testing.assert_allclose(other, first, rtol=0, atol=tolerance * np.abs(first).max())
    if os.environ.get("WEFT_NUM_THREADS") == "1":
        options |= {"clock": time.process_time, "pause": 0}
    return race(contenders, **options)


def thread_counts():
    """One thread, and all of them."""
    return sorted({1, host_cpu().cores})


def in_fresh_process(script, *arguments, threads=None, environment=None, python=sys.executable):
    """Run a Python file, and return the JSON on its last line and the process's wall time."""
    variables = {**os.environ, **(environment or {})}
    if threads is not None:
        variables |= dict.fromkeys(THREAD_VARIABLES, str(threads))
    start = time.perf_counter()
    command = [python, str(script), *map(str, arguments)]
    done = subprocess.run(command, env=variables, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1]), time.perf_counter() - start


def peak_megabytes():
    """The most memory that this process has had resident. Linux only."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def print_table(title, columns, rows):
    """Print rows under the machine's name. Floats get three significant digits."""
    cpu = host_cpu()
    features = [name for name in VECTOR_FEATURES if name in cpu.features]
    caption = ", ".join([cpu.name, f"{cpu.cores} cores", *features])
    table = Table(*columns, title=title, caption=caption, box=None)
    for row in rows:
        table.add_row(
            *[f"{float(f'{cell:.3g}'):g}" if isinstance(cell, float) else str(cell) for cell in row]
        )
    Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 140).print(table)
