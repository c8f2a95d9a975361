"""Hunt for users' kernels that the default rules make worse than the `plain` pipeline leaves them.

python benchmarks/against_plain.py [--seed 0] [--kernels 200]

The kernels are the fuzzer's, at large sizes, and some that people write by hand.
"""

import argparse
import json
import math
import sys
import time
import warnings
from random import Random
from statistics import geometric_mean

import numpy as np
from harness import in_fresh_process, print_table, race

import weft
from weft import passes
from weft.ir import dtype_info, find_all, tir
from weft.testing.fuzz.kernels import random_kernel

SHAPES = [(200_003,), (301, 517), (40_001, 3), (3, 40_001), (29, 61, 83), (5001, 4, 5)]
DTYPES = ["float32", "float32", "float64", "int32", "int64", "uint8"]
BY_HAND = weft.parse("""
@I.ir_module
class Module:
    @T.prim_func
    def stencil(X: T.Buffer((502, 502)), Y: T.Buffer((500, 500))):
        for i, j in T.grid(500, 500):
            Y[i, j] = X[i, j + 1] + X[i + 2, j + 1] + X[i + 1, j] + X[i + 1, j + 2]

    @T.prim_func
    def histogram(X: T.Buffer((300000,), "uint8"), Y: T.Buffer((256,), "int32")):
        for i in range(256):
            Y[i] = 0
        for i in range(300000):
            Y[T.Cast("int32", X[i])] += 1

    @T.prim_func
    def running_sums(X: T.Buffer((300, 1000)), Y: T.Buffer((300, 1000))):
        total = T.alloc_buffer((1,), "float32", scope="local")
        for i in range(300):
            total[0] = T.float32(0)
            for j in range(1000):
                total[0] += X[i, j]
                Y[i, j] = total[0]

    @T.prim_func
    def forces(X: T.Buffer((700, 2)), Y: T.Buffer((700, 2))):
        for i in range(700):
            Y[i, 0] = T.float32(0)
            Y[i, 1] = T.float32(0)
            for j in range(700):
                dx: T.float32 = X[j, 0] - X[i, 0]
                dy: T.float32 = X[j, 1] - X[i, 1]
                pull: T.float32 = T.rsqrt(dx * dx + dy * dy + T.float32(1))
                Y[i, 0] += dx * pull
                Y[i, 1] += dy * pull

    @T.prim_func
    def iterated(X: T.Buffer((300, 300)), Y: T.Buffer((300, 300))):
        z = T.alloc_buffer((1,), "float32", scope="local")
        for i, j in T.grid(300, 300):
            z[0] = X[i, j]
            for step in range(20):
                z[0] = T.min(z[0] * z[0] * T.float32(0.25) + X[i, j], T.float32(2))
            Y[i, j] = z[0]

    @T.prim_func
    def grey(X: T.Buffer((480, 640, 3), "uint8"), Y: T.Buffer((480, 640), "uint8")):
        total = T.alloc_buffer((1,), "int32", scope="local")
        for i, j in T.grid(480, 640):
            total[0] = 0
            for c in range(3):
                total[0] += T.Cast("int32", X[i, j, c])
            Y[i, j] = T.Cast("uint8", total[0] // 3)

    @T.prim_func
    def squares(A: T.Buffer((9000, 3, 3)), C: T.Buffer((9000, 3, 3))):
        for n, i, j in T.grid(9000, 3, 3):
            C[n, i, j] = T.float32(0)
            for k in range(3):
                C[n, i, j] += A[n, i, k] * A[n, k, j]

    @T.prim_func
    def nearest(X: T.Buffer((4000, 5)), C: T.Buffer((12, 5)), Y: T.Buffer((4000,))):
        distance = T.alloc_buffer((1,), "float32", scope="local")
        for i in range(4000):
            Y[i] = T.float32(1e30)
            for c in range(12):
                distance[0] = T.float32(0)
                for k in range(5):
                    distance[0] += (X[i, k] - C[c, k]) * (X[i, k] - C[c, k])
                Y[i] = T.min(Y[i], distance[0])

    @T.prim_func
    def table(X: T.Buffer((300000,), "uint8"), L: T.Buffer((256,)), Y: T.Buffer((300000,))):
        for i in range(300000):
            Y[i] = L[T.Cast("int32", X[i])]
""")


def drawn(seed):
    random = Random(seed)
    shape = [tir.IntImm("int64", size) for size in random.choice(SHAPES)]
    *inputs, output = random.choices(DTYPES, k=random.randint(2, 4))
    return random_kernel(
        random, shape, inputs, output, scalar_dtypes=(), trailing_sizes=0, callees=()
    )


def is_all_used(func):
    """Whether each stage's result is read. LLVM drops the others from serial code only."""
    read = {
        load.buffer
        for store in find_all(func, tir.BufferStore)
        for load in find_all(store.value, tir.BufferLoad)
        if load.buffer is not store.buffer
    }
    return all(each.buffer in read for each in find_all(func, tir.AllocBuffer))


def scratch_bytes(func):
    buffers = [each.buffer for each in find_all(passes.loop.lower(func), tir.AllocBuffer)]
    return sum(math.prod(map(int, b.shape)) * dtype_info(b.dtype).bits // 8 for b in buffers)


def compared(func):
    """Against `plain`: the ratio of the times, and the further seconds to compile and megabytes."""
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(0, 9, list(map(int, b.shape))).astype(b.dtype) for b in func.buffers]
    calls, compile_times, results = {}, [], []
    for pipeline in ("plain", "default"):
        start = time.process_time()
        kernel = weft.compile(func, pipeline=pipeline)
        compile_times.append(time.process_time() - start)
        calls[pipeline] = lambda kernel=kernel: kernel(*arrays)
        calls[pipeline]()
        results.append(arrays[-1].astype("float64"))
    np.testing.assert_allclose(*results, rtol=1e-3, atol=1e-2)
    times = race(calls, rounds=3, seconds=0.01, clock=time.process_time)
    scheduled = passes.ApplyDefaultSchedule()(weft.IRModule({"main": func}))["main"]
    megabytes = (scratch_bytes(scheduled) - scratch_bytes(func)) / 2**20
    return times["default"] / times["plain"], compile_times[1] - compile_times[0], megabytes


def main():
    cold = {"WEFT_CACHE_DIR": ""}
    rows = in_fresh_process(__file__, *sys.argv[1:], "--measure", threads=1, environment=cold)[0]
    columns = ["kernel", "time", "more seconds to compile", "more MB"]
    for number in (1, 2, 3):
        worst = sorted(rows, key=lambda row: -row[number])[:5]
        print_table(f"The worst by {columns[number]}, against plain", columns, worst)
    mean = geometric_mean(row[1] for row in rows)
    print_table("All", ["kernels", "geometric mean of time"], [[len(rows), mean]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="that of the first kernel")
    parser.add_argument("--kernels", type=int, default=200)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        warnings.simplefilter("ignore")
        seeds = range(args.seed, args.seed + args.kernels)
        kernels = {**dict(BY_HAND.items()), **{f"seed {seed}": drawn(seed) for seed in seeds}}
        rows = [[name, *compared(func)] for name, func in kernels.items() if is_all_used(func)]
        print(json.dumps(rows))
    else:
        main()
