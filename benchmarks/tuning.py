"""What tuning adds to the default rules: on MiniLM at 1 x 128 tokens, another model, or a matmul.

python benchmarks/tuning.py [--model NAME | --matmul M N K] [--trials 200] [--work-dir FOLDER]
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import print_table, race
from model_zoo import MODELS

import weft
from weft import tune
from weft.tune.machine_id import machine_key
from weft.tune.report import Report

sys.path.append(str(Path(__file__).parent.parent / "examples"))
from minilm import with_weights

SIZES = {"batch": 1, "length": 128}


def matmul(m, n, k):
    return weft.parse(f"""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(({m}, {k}), "float32"), w: R.Tensor(({k}, {n}), "float32")):
        return R.matmul(x, w)
""")


def published(model):
    """The model at the one size of its inputs, and those."""
    import onnx

    path, inputs = model.path(), model.inputs()
    names = [each.name for each in onnx.load(path).graph.input]
    shapes = {name: array.shape for name, array in zip(names, inputs, strict=True)}
    return weft.frontends.from_onnx(path, shapes), {}, inputs


def main(mod, sizes, arguments, trials, work_dir):
    start = time.perf_counter()
    database = tune.tune_relax(mod, None, "llvm", work_dir, trials, sizes=sizes, seed=0)
    minutes = (time.perf_counter() - start) / 60
    summaries = Report(tune.extract_tasks(mod, sizes), database, machine_key("llvm")).summaries
    rows = [(s.task, s.weight, s.trials, s.default_us, s.speedup) for s in summaries if s.trials]
    columns = ["kernel", "calls", "trials", "default (µs)", "speed-up"]
    print_table(f"{trials} trials in {minutes:.1f} minutes", columns, rows)

    arguments = arguments or weft.testing.random_arguments(mod["main"], sizes)
    default, tuned = weft.compile(mod), tune.compile_relax(database, mod)
    np.testing.assert_allclose(tuned(*arguments), default(*arguments), atol=1e-4)
    best = race({"default": lambda: default(*arguments), "tuned": lambda: tuned(*arguments)})
    rows = [(name, seconds * 1e3, seconds / best["default"]) for name, seconds in best.items()]
    print_table("The whole model", ["", "ms", "of the default's time"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS)
    parser.add_argument("--matmul", type=int, nargs=3, metavar=("M", "N", "K"))
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--work-dir", help="keep the database there (default: a temporary folder)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.model:
            work = published(MODELS[args.model])
        else:
            work = (matmul(*args.matmul), {}, ()) if args.matmul else (with_weights(), SIZES, ())
        main(*work, args.trials, args.work_dir or scratch)
