"""What summing in blocks costs and gains, beside the same kernels without blocks and NumPy.

python benchmarks/sums.py
"""

import json
import sys
from functools import partial

import numpy as np
from harness import in_fresh_process, print_table, race

import weft
from weft.passes import PassContext

SUMS = {
    "sum of 16,000,000": ("R.sum(x)", np.sum, [(16_000_000,)]),
    "columns of (100,000, 64)": ("R.sum(x, 0)", partial(np.sum, axis=0), [(100_000, 64)]),
    "rows of (32, 4096)": ("R.sum(x, 1)", partial(np.sum, axis=1), [(32, 4096)]),
    "rows of (512, 384)": ("R.sum(x, 1)", partial(np.sum, axis=1), [(512, 384)]),
    "product, inner size 384": ("R.abs(x @ w)", np.matmul, [(384, 384), (384, 256)]),
    "product, inner size 16,384": ("x @ w", np.matmul, [(96, 16_384), (16_384, 64)]),
}


def module(expression, shapes):
    """The size 384 is symbolic, so that those short sums are compiled with blocks too."""
    params = [
        f'{name}: R.Tensor({["n" if size == 384 else size for size in shape]}, "float32")'
        for name, shape in zip("xw", shapes, strict=False)
    ]
    return weft.parse(f"@R.function\ndef main({', '.join(params)}):\n    return {expression}")


def measure(expression, reference, shapes):
    arrays = [np.random.default_rng(0).random(shape, "float32") for shape in shapes]
    with PassContext(disabled_pass=["tir.BlockLongSums"]):
        plain = weft.compile(module(expression, shapes))
    runs = {"blocks": weft.compile(module(expression, shapes)), "plain": plain, "numpy": reference}
    exact = reference(*[each.astype("float64") for each in arrays])
    errors = [float(np.abs(np.asarray(run(*arrays)) / exact - 1).max()) for run in runs.values()]
    times = race({name: partial(runs[name], *arrays) for name in ("blocks", "plain")})
    return [times["blocks"] / times["plain"], *errors]


def main():
    results, _ = in_fresh_process(__file__, "--measure", threads=1)
    columns = ["sum", "of the time without blocks", "error", "without blocks", "NumPy's error"]
    print_table("Float32 sums", columns, [[name, *row] for name, row in results.items()])


if __name__ == "__main__":
    if "--measure" in sys.argv:
        print(json.dumps({name: measure(*case) for name, case in SUMS.items()}))
    else:
        main()
