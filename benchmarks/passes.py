"""How the time of each graph pass grows with the graph, and legalising and fusing beside TVM.

python benchmarks/passes.py [--bindings 100000] [--only growth|tvm] [--passes NAME ...]
"""

import argparse
import gc
import importlib.util
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from harness import print_table, race

from weft import ops, passes
from weft.builder import BlockBuilder
from weft.ir import relax, tir
from weft.passes import patterns

MAX_GROWTH = 12
SECONDS_FOR_A_PASS = 4.0
MAX_ROUNDS = 7
RARE = 50
"""One layer in this many holds the operators that only a few passes look for."""


def constant(*shape):
    return relax.const(np.ones(shape, "float32"))


def residual_layer(builder, y, weight, bias, shared):
    """Ten bindings."""
    n = y.struct_info.dims[0]
    hidden = ops.nn.relu(y @ ops.permute_dims(weight) + ops.negative(bias))
    hidden = ops.reshape(ops.reshape(hidden, (n, 2, 4)), (n, 8))
    return builder.emit(builder.emit(hidden * shared + y))


def rare_layer(builder, y):
    """Twenty bindings: a convolution, a norm, attention, a closure and an external call."""
    n, info = y.struct_info.dims[0], y.struct_info
    image = ops.nn.conv2d(ops.reshape(y, (n, 2, 2, 2)), constant(2, 2, 1, 1))
    normal = builder.emit(ops.nn.batch_norm(image, *[constant(2)] * 4, axis=1, training=False))
    tokens = builder.emit(ops.reshape(normal[0], (n, 2, 4)))
    query, key, value = (tokens @ constant(4, 4) for _ in range(3))
    attended = ops.nn.softmax(query @ ops.permute_dims(key, (0, 2, 1))) @ value
    param = relax.Var("p", info)
    closure = builder.emit(relax.Function([param], ops.tanh(param) + y))
    called = closure(ops.reshape(attended, (n, 8)))
    external = relax.Call(relax.CallPurePacked(), [relax.ExternFunc("f"), called], [info])
    return builder.emit(external)


def layers(bindings):
    """A stack of layers with work for every pass, and one value that all of them read."""
    n = tir.Var("n", "int64")
    x, mask = (relax.Var(name, relax.TensorStructInfo((n, 8), "float32")) for name in "xm")
    weight, bias = relax.Var("w", relax.TensorStructInfo((8, 8), "float32")), constant(8)
    builder = BlockBuilder()
    with builder.function("main", [x, mask, weight], {"num_input": 2}):
        with builder.dataflow():
            shared, y = builder.emit(ops.exp(mask)), x
            for position in range(bindings // 10):
                if position % RARE > 1:
                    y = residual_layer(builder, y, weight, bias, shared)
                elif position % RARE:
                    y = rare_layer(builder, y)
            y = builder.emit_output(y)
        builder.emit_func_output(y)
    return builder.get()


def passes_outside_the_pipeline():
    pattern = patterns.make_fused_bias_activation_pattern("matmul", True, "nn.relu")
    return [
        passes.Normalize(),
        passes.BindParams("main", {"w": np.eye(8, dtype="float32")}),
        passes.BindSymbolicVars({"n": 4}),
        passes.RemoveUnusedFunctions(),
        passes.DecomposeOpsForInference(),
        passes.LiftTransformParams(),
        passes.RewriteFMA(),
        passes.FuseFMA(),
        passes.FuseOpsByPattern([("library.dense", pattern)]),
        passes.CombineParallelMatmul(),
        passes.AttachGlobalSymbol(),
    ]


def timed(transform, mod):
    """The pass's result and its processor time, with the collector's look at what it made."""
    gc.freeze()
    start = time.process_time()
    result = transform(mod)
    gc.collect(0)
    return result, time.process_time() - start


def compared(transform, small, large):
    """The pass's results on both graphs, and its two times in the round of the median ratio.

    A round runs the large graph between runs of the small one, so that both meet the same load.
    The best of a few short runs would be luckier than one long run, so the mean counts.
    """
    rounds = []
    while len(rounds) < MAX_ROUNDS and sum(many for _, many in rounds) < SECONDS_FOR_A_PASS:
        few = [timed(transform, small)[1] for _ in range(2)]
        large_result, many = timed(transform, large)
        few.append(timed(transform, small)[1])
        small_result, last = timed(transform, small)
        rounds.append((statistics.mean([*few, last]), many))
    rounds.sort(key=lambda times: times[1] / times[0])
    return (small_result, large_result), rounds[len(rounds) // 2]


def growth(bindings, names):
    apart, pipeline = passes_outside_the_pipeline(), passes.get_pipeline("default_build")
    for each in [*apart, pipeline]:
        each(layers(100))  # loads all that it needs
    graphs, times = (layers(bindings // 10), layers(bindings)), []
    steps = [*apart, *pipeline.passes]
    # Loop passes see only the few distinct kernels, whatever the graph's size.
    wanted = [each for each in steps if (each.name in names if names else "tir." not in each.name)]
    for each in steps[: steps.index(wanted[-1]) + 1]:
        if each in wanted:
            results, (few, many) = compared(each, *graphs)
            times.append((each.name, few, many))
        elif each not in apart:
            results = tuple(map(each, graphs))
        graphs = graphs if each in apart else results
    times.append(("all", sum(row[1] for row in times), sum(row[2] for row in times)))
    rows = [
        (
            name,
            few * 1e3,
            many * 1e3,
            many / few,
            f"over {MAX_GROWTH}" * (many > MAX_GROWTH * few),
        )
        for name, few, many in times
    ]
    columns = ["pass", f"{bindings // 10:,} bindings (ms)", f"{bindings:,} (ms)", "ratio", ""]
    print_table("Processor time of each pass", columns, rows)


def beside_tvm():
    if importlib.util.find_spec("tvm") is None:
        print('TVM is not installed; to compare with it, run: pip install ".[tvm]"')
        return
    import tvm

    sys.path.append(str(Path(__file__).parent.parent / "examples"))
    from minilm import MiniLM

    names = ["LegalizeOps", "AnnotateTIROpPattern", "FuseOps", "FuseTIR"]
    theirs = tvm.script.from_source(MiniLM.script(dialect="current"))
    their_passes = tvm.transform.Sequential([getattr(tvm.relax.transform, n)() for n in names])
    our_passes = passes.parse_pipeline(", ".join(names))
    contenders = {"Weft": lambda: our_passes(MiniLM), "TVM": lambda: their_passes(theirs)}
    kernels = {name: len(call().functions) - 1 for name, call in contenders.items()}
    best = race(contenders, rounds=5)
    rows = [(name, best[name] * 1e3, best[name] / best["TVM"], kernels[name]) for name in best]
    print_table("Legalising and fusing MiniLM", ["", "ms", "of TVM's time", "functions made"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bindings", type=int, default=100_000, help="the larger graph's size")
    parser.add_argument("--only", choices=("growth", "tvm"))
    parser.add_argument("--passes", nargs="+", metavar="NAME", help="time only these")
    args = parser.parse_args()
    if args.only != "tvm":
        growth(args.bindings, args.passes)
    if args.only != "growth":
        beside_tvm()
