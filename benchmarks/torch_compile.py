"""`torch.compile(backend="weft")` beside Inductor, on DistilBERT and ResNet-50 at batch 1.

python benchmarks/torch_compile.py [--threads 1 2]

The time to the first result runs from the call of `torch.compile`, in a fresh process: once with
empty caches, and once more with the caches that the first process left. Both back ends have their
default options. Inductor needs a C++ compiler.
"""

import argparse
import json
import logging
import sys
import tempfile
import time

import torch
import transformers
from harness import in_fresh_process, print_table, race, thread_counts
from peers import threads

BACKENDS = ("weft", "inductor")
MODELS = {
    "DistilBERT, 128 tokens": (
        lambda: transformers.AutoModel.from_pretrained("distilbert/distilbert-base-uncased"),
        lambda: torch.randint(5, 2000, (1, 128)),
    ),
    "ResNet-50": (
        lambda: transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50"),
        lambda: torch.randn(1, 3, 224, 224),
    ),
}


def forbid_fallback(record):
    """The back end warns if PyTorch runs a part of the model, which would spoil the timing."""
    sys.exit(record.getMessage())


def first_result(model, x, backend):
    start = time.perf_counter()
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    result = compiled(x)[0]
    seconds = time.perf_counter() - start
    expected = model(x)[0]
    torch.testing.assert_close(result, expected, rtol=0, atol=1e-4 * expected.abs().max().item())
    return compiled, seconds


def measure(name, task):
    """The seconds to the first result of one back end, or the latencies of all."""
    torch.set_num_threads(threads())
    torch.set_grad_enabled(False)
    logging.getLogger("weft.torch").addFilter(forbid_fallback)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, x = (make() for make in MODELS[name])
    if task in BACKENDS:
        return first_result(model, x, task)[1]
    functions = {each: first_result(model, x, each)[0] for each in BACKENDS} | {"eager": model}
    calls = {key: lambda function=function: function(x) for key, function in functions.items()}
    return race(calls, rounds=5, seconds=0.6, pause=0.2)


def rows_of(name, count):
    with tempfile.TemporaryDirectory() as folder:
        # Inductor keeps its precompiled headers in the temporary folder.
        variables = ("WEFT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
        caches = {each: f"{folder}/{each}" for each in variables} | {"TMPDIR": folder}

        def run(task):
            arguments = "--measure", name, task
            return in_fresh_process(__file__, *arguments, threads=count, environment=caches)[0]

        for measured in ("first result, cold (s)", "first result, warm (s)"):
            ours, theirs = map(run, BACKENDS)
            yield [name, count, measured, ours, theirs, "", ours / theirs]
        ours, theirs, eager = (each * 1e3 for each in run("latency").values())
        yield [name, count, "latency (ms)", ours, theirs, eager, ours / theirs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=thread_counts())
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(*arguments.measure)))
        return
    rows = [row for count in arguments.threads for name in MODELS for row in rows_of(name, count)]
    columns = ["model", "threads", "measure", "Weft", "Inductor", "eager", "Weft / Inductor"]
    print_table("torch.compile", columns, rows)


if __name__ == "__main__":
    main()
