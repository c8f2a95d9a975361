"""What the default checks cost: each program beside itself, compiled with `checked=False`.

python benchmarks/checks.py
"""

import json
import statistics
import sys
import time

import numpy as np
from harness import in_fresh_process, print_table
from minilm_latency import inputs

import weft
from weft.dsl import T

SIZES = [(64, 64, 64), (333, 777, 555), (512, 512, 512)]
TURNS = 201


@T.prim_func
def matmul(a: T.handle, b: T.handle, c: T.handle):
    """The shapes alone prove every access."""
    n, m, k = T.int64(), T.int64(), T.int64()
    A, B, C = T.match_buffer(a, (n, k)), T.match_buffer(b, (k, m)), T.match_buffer(c, (n, m))
    for i, j in T.grid(n, m):
        C[i, j] = T.float32(0)
        for r in range(k):
            C[i, j] += A[i, r] * B[r, j]


@T.prim_func
def loose_matmul(a: T.handle, b: T.handle, c: T.handle):
    """Nothing ties the rows of `B` to the columns of `A`, so its accesses need a check."""
    n, m, k, depth = T.int64(), T.int64(), T.int64(), T.int64()
    A, B, C = T.match_buffer(a, (n, k)), T.match_buffer(b, (depth, m)), T.match_buffer(c, (n, m))
    for i, j in T.grid(n, m):
        C[i, j] = T.float32(0)
        for r in range(k):
            C[i, j] += A[i, r] * B[r, j]


def compare(checked, unchecked):
    """The unchecked call's processor time, and the median ratio of the times of adjacent turns."""

    def seconds(call, repeats):
        start = time.process_time()
        for _ in range(repeats):
            call()
        return (time.process_time() - start) / repeats

    checked(), unchecked()
    repeats, times = max(1, int(0.005 / seconds(unchecked, 3))), {checked: [], unchecked: []}
    for turn in range(TURNS):
        for call in (checked, unchecked) if turn % 2 else (unchecked, checked):
            times[call].append(seconds(call, repeats))
    ratios = np.divide(times[checked], times[unchecked])
    return [statistics.median(times[unchecked]) * 1e3, statistics.median(ratios)]


def both_ways(mod):
    return [weft.compile(mod, checked=each) for each in (True, False)]


def added_checks(checked, unchecked):
    counts = [sum(len(k.checks) for k in exe.program.kernels) for exe in (checked, unchecked)]
    return counts[0] - counts[1]


def measure():
    import minilm

    feed, pair = inputs((1, 128)), both_ways(minilm.with_weights())
    arguments = feed["input_ids"], feed["attention_mask"]
    calls = [lambda main=exe["main"]: main(*arguments) for exe in pair]
    np.testing.assert_array_equal(*[np.asarray(call()) for call in calls])
    rows = [["MiniLM, 1 x 128", added_checks(*pair), *compare(*calls)]]
    rng = np.random.default_rng(0)
    for name, func in {"one depth": matmul, "separate depths": loose_matmul}.items():
        pair = both_ways(func)
        for n, m, k in SIZES:
            a, b = rng.random((n, k), "float32"), rng.random((k, m), "float32")
            arrays = a, b, np.empty((n, m), "float32")
            calls = [lambda exe=exe, arrays=arrays: exe(*arrays) for exe in pair]
            calls[0]()
            np.testing.assert_allclose(arrays[2], a @ b, rtol=1e-4)
            title = f"three loops, {name}, {n} x {m} x {k}"
            rows.append([title, added_checks(*pair), *compare(*calls)])
    return rows


if __name__ == "__main__":
    if "--measure" in sys.argv:
        print(json.dumps(measure()))
    else:
        rows, _ = in_fresh_process(__file__, "--measure", threads=1)
        rows = [[*row[:3], f"{row[3] - 1:+.1%}"] for row in rows]
        print_table("One thread", ["program", "checks added", "unchecked ms", "cost"], rows)
