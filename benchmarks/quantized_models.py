"""Quantised models beside ONNX Runtime, and a bfloat16 one beside PyTorch.

ONNX Runtime's tools quantise the models of `model_zoo.py` once. All have symbolic sizes.

python benchmarks/quantized_models.py [--models REGEX] [--profile ROWS]
"""

import argparse
import json
import logging
import os
import re
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from harness import in_fresh_process, peak_megabytes, print_table, race, thread_counts
from model_zoo import MODELS, downloaded, kept_file
from peers import onnx_runtime

import weft.runtime

BFLOAT16 = "DistilBERT bfloat16"


def dynamic_int8(model, path):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(model.path(), path)


def four_bits(model, path, accuracy_level=None):
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    options = {"block_size": 32, "is_symmetric": True, "accuracy_level": accuracy_level}
    quantizer = MatMulNBitsQuantizer(onnx.load(model.path()), **options)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def static_int8(model, path, form, activations):
    from onnxruntime import quantization as tools

    class Samples(tools.CalibrationDataReader):
        samples = iter([{"x": model.inputs()[0]}])

        def get_next(self):
            return next(self.samples, None)

    options = {"per_channel": True, "activation_type": tools.QuantType[activations]}
    tools.quantize_static(model.path(), path, Samples(), tools.QuantFormat[form], **options)


def published_int8(model, path):
    Path(path).symlink_to(downloaded("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))


RECIPES = {
    "MiniLM int8": published_int8,
    "MiniLM 4-bit": four_bits,
    "MiniLM 4-bit, int8 inputs": partial(four_bits, accuracy_level=4),
    "DistilBERT int8": dynamic_int8,
    "DistilBERT 4-bit": four_bits,
    "DistilBERT 4-bit, int8 inputs": partial(four_bits, accuracy_level=4),
    "ResNet-50 QDQ": partial(static_int8, form="QDQ", activations="QInt8"),
    "ResNet-50 operators": partial(static_int8, form="QOperator", activations="QUInt8"),
}


def original(name):
    return MODELS[name.split()[0]]


def quantized_file(name):
    logging.disable(logging.WARNING)
    return kept_file(re.sub(r"[ ,]+", "-", name) + ".onnx", partial(RECIPES[name], original(name)))


def in_peer(path, inputs):
    session = onnx_runtime(path)
    feed = {each.name: array for each, array in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)[0]


def in_weft(machine, inputs):
    def run():
        result = machine["main"](*inputs)
        return np.asarray(result[0] if isinstance(result, tuple) else result)

    return run


def ratios(ours, make_peer):
    """Weft's milliseconds and its share of the peer's time, for each number of threads."""
    found = []
    for count in thread_counts():
        os.environ["WEFT_NUM_THREADS"] = str(count)
        weft.runtime.set_num_threads(count)
        timing = {"clock": time.thread_time} if count == 1 else {"pause": 0.05}
        seconds = race({"Weft": ours, "peer": make_peer(count)}, rounds=4, seconds=0.1, **timing)
        found += [seconds["Weft"] * 1e3, seconds["Weft"] / seconds["peer"]]
    return found


def distance(result, exact):
    return float(np.linalg.norm(result - exact) / np.linalg.norm(exact))


def kernels(machine, inputs):
    weft.runtime.set_num_threads(1)
    rows = sorted(machine.profile("main", *inputs).rows, key=lambda row: -row.microseconds)
    return [[row.name[:60], row.calls, row.microseconds / 1e3, row.schedule] for row in rows]


def measure(name, artifact):
    path, inputs = quantized_file(name), original(name).inputs()
    weft.compile(weft.frontends.from_onnx(path)).save(artifact)
    machine = weft.runtime.VirtualMachine(weft.runtime.load_module(artifact))
    ours, exact = in_weft(machine, inputs), in_peer(original(name).path(), inputs)()
    errors = [distance(run(), exact) for run in (ours, in_peer(path, inputs))]
    size = os.path.getsize(artifact) / os.path.getsize(path)
    return ratios(ours, lambda _: in_peer(path, inputs)), errors, size, kernels(machine, inputs)


def measure_bfloat16():
    import torch
    import transformers

    torch.set_grad_enabled(False)
    inputs = MODELS["DistilBERT"].inputs()
    example = tuple(map(torch.from_numpy, inputs))
    repository = "distilbert/distilbert-base-uncased"
    model = transformers.AutoModel.from_pretrained(repository, dtype="float32", return_dict=False)
    exact = model(*example)[0].numpy()
    program = torch.export.export(model.bfloat16(), example)
    machine = weft.VirtualMachine(weft.compile(weft.frontends.from_exported_program(program)))

    def theirs(count):
        torch.set_num_threads(count)
        return lambda: model(*example)[0].float().numpy()

    ours = in_weft(machine, inputs)
    errors = [distance(run().astype("float32"), exact) for run in (ours, theirs(1))]
    return ratios(ours, theirs), errors, "", kernels(machine, inputs)


def memory(name, artifact=None):
    inputs = original(name).inputs()
    if artifact is None:
        run = in_peer(quantized_file(name), inputs)
    else:
        run = in_weft(weft.runtime.VirtualMachine(weft.runtime.load_module(artifact)), inputs)
    for _ in range(3):
        run()
    return peak_megabytes()


def step(function, *arguments):
    return in_fresh_process(__file__, "--step", function.__name__, *arguments)[0]


def main(args):
    rows = []
    for name in [x for x in (*RECIPES, BFLOAT16) if re.search(args.models, x, re.IGNORECASE)]:
        if name == BFLOAT16:
            (times, errors, size, profile), peak = step(measure_bfloat16), ""
        else:
            with tempfile.TemporaryDirectory() as folder:
                artifact = Path(folder, "model.weft")
                times, errors, size, profile = step(measure, name, artifact)
                peak = step(memory, name, artifact) / step(memory, name)
        rows.append([name, *times, size, peak, *errors])
        if args.profile:
            print_table(name, ["kernel", "calls", "ms", "schedule"], profile[: args.profile])
    headings = [x for n in thread_counts() for x in (f"ms, threads: {n}", "of the peer's")]
    if onnx_rows := [row for row in rows if row[0] in RECIPES]:
        means = [
            geometric_mean(row[2 + 2 * n] for row in onnx_rows) for n in range(len(times) // 2)
        ]
        rows.insert(len(onnx_rows), ["geometric mean", *(x for mean in means for x in ("", mean))])
    columns = ["model", *headings, "size", "memory", "error", "the peer's error"]
    print_table("Size is over the ONNX file's, and memory over the peer's", columns, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", default="", help="only the models whose names match")
    parser.add_argument("--profile", type=int, default=0, help="list so many kernels of each")
    parser.add_argument("--step", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.step:
        steps = {each.__name__: each for each in (measure, measure_bfloat16, memory)}
        json.dump(steps[args.step[0]](*args.step[1:]), sys.stdout)
    else:
        main(args)
