"""Time and memory of parsing, printing, the passes and compiling, at a usual size and ten times it.

python benchmarks/scaling.py [--only NAME ...] [--scale 0.1]
"""

import argparse
import ctypes
import gc
import json
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
from harness import in_fresh_process, peak_megabytes, print_table

import weft

MATRIX = 'R.Tensor(("n", 8), "float32")'
LAYER = ("R.matmul({0}, w)", "R.add({0}, x)", "R.nn.relu({0})", "R.nn.softmax({0})")
MAX_GROWTH = 12
ROUNDS = 3
MIN_SECONDS = 0.3
"""Quicker work is repeated, and its mean time counts."""
MIN_MEGABYTES = 5
"""Less than this is lost in the allocator's own steps, so its growth says nothing."""


def indented(lines):
    return [f"    {line}" for line in lines]


def module(*definitions):
    lines = [line for each in definitions for line in each]
    return "\n".join(["@I.ir_module", "class Module:", *indented(lines)])


def graph(name, values, private=False):
    """A function that computes each of `values` from the one before."""
    lines = [f"v{i + 1} = {value.format(f'v{i}')}" for i, value in enumerate(values)]
    block = [
        "n = T.int64()",
        "with R.dataflow():",
        *indented(["v0 = x", *lines, f"R.output(v{len(lines)})"]),
    ]
    header = f'def {name}(x: {MATRIX}, w: R.Tensor((8, 8), "float32")):'
    return [f"@R.function(private={private})", header, *indented([*block, f"return v{len(lines)}"])]


def kernel(lines, size):
    buffer = f'T.Buffer(({size}, 16), "float32")'
    return module(["@T.prim_func", f"def main(A: {buffer}, B: {buffer}):", *indented(lines)])


def bindings(count):
    """One graph function. Its layers repeat, so it has few kernels."""
    return module(graph("main", [LAYER[i % len(LAYER)] for i in range(count)]))


def functions(count):
    """Graph functions that are called in turn, each of which needs a kernel of its own."""
    steps = (["R.exp({0})", f"R.add({{0}}, R.const({i}.5))"] for i in range(count))
    layers = [graph(f"f{i}", each, private=True) for i, each in enumerate(steps)]
    return module(*layers, graph("main", [f"Module.f{i}({{0}}, w)" for i in range(count)]))


def stores(count):
    """One kernel without loops."""
    return kernel(
        [f"B[{i}, 0] = A[{i}, 1] * A[{i}, 2] + T.float32({i})" for i in range(count)], count
    )


def stages(count):
    """One kernel that is a chain of loop nests, each with a buffer of its own."""
    names = ["A", *(f"S{i}" for i in range(count - 1)), "B"]
    lines = [f'{name} = T.alloc_buffer((16, 16), "float32")' for name in names[1:-1]]
    for source, target in pairwise(names):
        lines += [
            "for i, j in T.grid(16, 16):",
            f'    with T.block("{target}"):',
            '        vi, vj = T.axis.remap("SS", [i, j])',
            f"        {target}[vi, vj] = {source}[vi, vj] + {source}[vj, vi]",
        ]
    return kernel(lines, 16)


PROGRAMS = {
    "bindings": (bindings, 2000),
    "functions": (functions, 30),
    "stores": (stores, 200),
    "stages": (stages, 10),
}
"""How to write each kind of program, and its usual size."""


def measured(work, *arguments):
    """The result, the processor time, and the most megabytes that the work held. Linux only."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from what is held now
    held, start = peak_megabytes(), time.process_time()
    result = work(*arguments)
    megabytes, runs = peak_megabytes() - held, 1
    while time.process_time() < start + MIN_SECONDS:
        work(*arguments)
        runs += 1
    return result, ((time.process_time() - start) / runs, megabytes)


def costs(text):
    mod, parsing = measured(weft.parse, text)
    printing = measured(mod.script)[1]
    passes = measured(weft.passes.get_pipeline("default_build"), mod)[1]
    compiling = measured(weft.compile, mod)[1]
    return {"parse": parsing, "print": printing, "passes": passes, "compile": compiling}


def least_costs(name, counts):
    """For each count, the least time and memory of each step, over processes that take turns."""
    runs = [[] for _ in counts]
    uncached = {"WEFT_CACHE_DIR": ""}
    for _ in range(ROUNDS):
        for own, count in zip(runs, counts, strict=True):
            own.append(in_fresh_process(__file__, "--child", name, count, environment=uncached)[0])
    return [
        {step: np.min([run[step] for run in own], 0).tolist() for step in own[0]} for own in runs
    ]


def rows_of(name, size):
    few, many = least_costs(name, (size, 10 * size))
    for step in few:
        (seconds, megabytes), (more_seconds, more_megabytes) = few[step], many[step]
        ratios = more_seconds / seconds, more_megabytes / max(megabytes, MIN_MEGABYTES)
        times = seconds, more_seconds, ratios[0]
        memory = megabytes, more_megabytes, ratios[1] if megabytes >= MIN_MEGABYTES else "-"
        verdict = f"over {MAX_GROWTH}" * (max(ratios) > MAX_GROWTH)
        yield f"{size:,} {name}", step, *times, *memory, verdict


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--scale", type=float, default=1, help="of the usual sizes")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        write, _ = PROGRAMS[args.child[0]]
        costs(write(4))  # loads the compiler
        print(json.dumps(costs(write(int(args.child[1])))))
    else:
        sizes = {name: max(2, round(PROGRAMS[name][1] * args.scale)) for name in args.only}
        rows = [row for name, size in sizes.items() for row in rows_of(name, size)]
        columns = [
            "usual size",
            "",
            "seconds",
            "at 10 times",
            "ratio",
            "MB",
            "at 10 times",
            "ratio",
            "",
        ]
        print_table("Ten times the size, in processor time and added memory", columns, rows)
