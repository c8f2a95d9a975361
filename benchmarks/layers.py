"""Single layers at sizes drawn from a seed, beside ONNX Runtime; and a convolution in three forms.

python benchmarks/layers.py [--seed 0] [--rounds 4] [--kinds REGEX] [--symbolic]
"""

import argparse
import json
import re
import sys
from statistics import geometric_mean

import numpy as np
from harness import checked_race, in_fresh_process, print_table, thread_counts
from peers import onnx_runtime
from random_layers import KINDS, Builder, draw_layers

import weft
from weft.passes import ConvertLayout, PassContext

TIMING = {"rounds": 4, "seconds": 0.03, "pause": 0.05}


def runner(mod, inputs):
    main = weft.VirtualMachine(weft.compile(mod))["main"]
    return lambda: np.asarray(main(*inputs.values()))


def beside_peer(layer, symbolic):
    session = onnx_runtime(layer.model.SerializeToString())
    mod = weft.frontends.from_onnx(layer.model, layer.symbolic_shapes if symbolic else None)
    peer, ours = lambda: session.run(None, layer.inputs)[0], runner(mod, layer.inputs)
    times = checked_race({"peer": peer, "weft": ours}, **TIMING)
    return layer.kind, layer.sizes, times["weft"] * 1e6, times["weft"] / times["peer"]


def convolution_forms():
    """Each takes and gives NCHW, so each pays for its own layout."""
    builder = Builder(np.random.default_rng(0), shrink=1)
    x, weights = builder.input(1, 128, 28, 28), builder.weight(128, 128, 3, 3)
    mod = weft.frontends.from_onnx(builder.model(builder.node("Conv", x, weights, pads=[1] * 4)))
    blocked = ConvertLayout({"nn.conv2d": ["NCHW16c", "OIHW16i16o"]})(mod)
    forms = {"NHWC": runner(mod, builder.inputs), "NCHW16c": runner(blocked, builder.inputs)}
    with PassContext(config={"relax.conv2d.winograd": True}):
        forms["Winograd"] = runner(mod, builder.inputs)
    return checked_race(forms, **TIMING)


def summary(name, ratios):
    return [name, len(ratios), geometric_mean(ratios), max(ratios)]


def main():
    for count in thread_counts():
        layers, forms = in_fresh_process(__file__, *sys.argv[1:], "--measure", threads=count)[0]
        by_kind = {}
        for kind, _, _, ratio in layers:
            by_kind.setdefault(kind, []).append(ratio)
        rows = [summary(kind, ratios) for kind, ratios in by_kind.items()]
        rows.append(summary("all", [layer[-1] for layer in layers]))
        title = f"Of ONNX Runtime's time, threads: {count}"
        print_table(title, ["kind", "layers", "geometric mean", "worst"], rows)
        slowest = sorted(layers, key=lambda layer: -layer[-1])[:10]
        print_table("The slowest", ["kind", "sizes", "µs", "of ONNX Runtime's time"], slowest)
        rows = [[name, seconds * 1e6, seconds / forms["NHWC"]] for name, seconds in forms.items()]
        print_table("A 3 x 3 convolution of 128 x 28 x 28", ["form", "µs", "of NHWC's time"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=4, help="the layers of each kind")
    parser.add_argument("--kinds", default="", help="only the kinds whose names match")
    parser.add_argument("--symbolic", action="store_true", help="compile for any lengths")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        kinds = [kind for kind in KINDS if re.search(args.kinds, kind.__name__)]
        drawn = draw_layers(args.rounds, args.seed, kinds)
        print(
            json.dumps([[beside_peer(each, args.symbolic) for each in drawn], convolution_forms()])
        )
    else:
        main()
