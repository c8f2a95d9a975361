"""Published models at uneven sizes, beside the faster of ONNX Runtime and OpenVINO.

python benchmarks/published_models.py [--models REGEX] [--static] [--profile ROWS]
"""

import argparse
import json
import re
import sys
from statistics import geometric_mean

import numpy as np
from harness import checked_race, in_fresh_process, print_table, thread_counts
from model_zoo import MODELS
from peers import onnx_runtime, openvino

import weft


def measure(model, static, profile):
    """The seconds that each system takes, and Weft's kernels from the slowest down."""
    path, inputs = model.path(), model.inputs()
    session, request = onnx_runtime(path), openvino(path)
    feed = {each.name: array for each, array in zip(session.get_inputs(), inputs, strict=True)}
    shapes = {name: array.shape for name, array in feed.items()} if static else None
    machine = weft.VirtualMachine(weft.compile(weft.frontends.from_onnx(path, shapes)))

    def ours():
        result = machine["main"](*inputs)
        return np.asarray(result[0] if isinstance(result, tuple) else result)

    contenders = {
        "ONNX Runtime": lambda: session.run(None, feed)[0],
        "OpenVINO": lambda: request(inputs),
        "Weft": ours,
    }
    times = checked_race(contenders, tolerance=2e-3, rounds=5, seconds=0.15, pause=0.1)
    rows = machine.profile("main", *inputs).rows if profile else []
    rows = sorted(rows, key=lambda row: -row.microseconds)[:profile]
    return times, [[row.name[:60], row.calls, row.microseconds / 1e3, row.schedule] for row in rows]


def main(args):
    names = [name for name in MODELS if re.search(args.models, name, re.IGNORECASE)]
    for count in thread_counts():
        rows = []
        for name in names:
            arguments = [*sys.argv[1:], "--measure", name]
            times, kernels = in_fresh_process(__file__, *arguments, threads=count)[0]
            ratio = times["Weft"] / min(times["ONNX Runtime"], times["OpenVINO"])
            rows.append([name, MODELS[name].size, *[t * 1e3 for t in times.values()], ratio])
            if args.profile:
                print_table(name, ["kernel", "calls", "ms", "schedule"], kernels)
        rows.append(["geometric mean", "", "", "", "", geometric_mean(row[-1] for row in rows)])
        columns = ["model", "size", "ONNX Runtime", "OpenVINO", "Weft", "of the faster peer's"]
        print_table(f"Milliseconds, threads: {count}", columns, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default="", help="only the models whose names match")
    parser.add_argument("--static", action="store_true", help="compile for the one size")
    parser.add_argument("--profile", type=int, default=0, help="list so many kernels of each")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(MODELS[args.measure], args.static, args.profile)))
    else:
        main(args)
