"""SmolLM2 at 8 and at 4 bits beside llama.cpp: reading a prompt, decoding after it, and perplexity.

pip install --no-binary llama-cpp-python llama-cpp-python
python benchmarks/quantized_llama.py [--schemes q8 q4] [--perplexity] [--profile ROWS]
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
import peers  # noqa: F401  (It puts the examples on the path.)
from harness import print_table, race, thread_counts
from llama_cpp_peer import LlamaCpp
from threadpoolctl import threadpool_limits

import weft
from weft import nn
from weft.nn.llm import state_of

# isort: split
import llama

TEXT = Path(__file__).with_name("opticks.txt")
"""The start of Isaac Newton's Opticks (1730), which is in the public domain.

It follows the transcription by Suzanne Lybarger, Steve Harris, Josephine Paolucci and the Online
Distributed Proofreading Team.
"""
CONTEXT, PROMPT = 512, 256


class Weft:
    """The example's model, with the interface of `LlamaCpp`."""

    def __init__(self, model, scheme, methods):
        if scheme != "none":
            nn.Quantize(scheme).visit("", model)
        self.bytes = sum(each.data.nbytes for each in set(model.parameters()))
        self.compiled = model.jit(methods, out_format="numpy")
        self.cache = self.compiled["create_cache"](CONTEXT)
        self.sequences = state_of(self.cache)
        self.sequences.add_sequence(0)

    def set_threads(self, count):
        weft.runtime.set_num_threads(count)

    def step(self, method, past, tokens, run=None):
        self.sequences.popn(0, self.sequences.get_total_sequence_length() - past)
        with self.sequences.step([0], [len(tokens)]):
            return (run or self.compiled[method])(np.array([tokens], "int64"), self.cache)

    def kernels(self, method, past, tokens):
        def profile(*inputs):
            return self.compiled.vm.profile(method, *inputs, *self.compiled._weights).rows

        rows = sorted(self.step(method, past, tokens, profile), key=lambda row: -row.microseconds)
        return [[row.name[:60], row.calls, row.microseconds / 1e3, row.schedule] for row in rows]


def timing(count):
    return {"clock": time.thread_time} if count == 1 else {"pause": 0.05}


def bandwidth(count):
    """The bytes a second at which NumPy's BLAS multiplies a matrix of 512 MB by a vector."""
    matrix, vector = np.ones((1 << 15, 1 << 12), "float32"), np.ones(1 << 12, "float32")
    with threadpool_limits(count):
        return matrix.nbytes / race({"": lambda: matrix @ vector}, rounds=3, **timing(count))[""]


def speeds(systems, tokens, bandwidths, profiled):
    steps = {"prefill": (0, tokens[:PROMPT]), "decode": (PROMPT, tokens[PROMPT : PROMPT + 1])}
    for count, bytes_per_second in bandwidths.items():
        for system in systems.values():
            system.set_threads(count)
        for method, (past, new) in steps.items():
            calls = {name: partial(x.step, method, past, new) for name, x in systems.items()}
            ours, theirs = (call().ravel() for call in calls.values())
            assert np.corrcoef(ours, theirs)[0, 1] > 0.99
            ours, theirs = race(calls, rounds=3, seconds=0.2, **timing(count)).values()
            share = systems["Weft"].bytes / ours / bytes_per_second if len(new) == 1 else ""
            yield [method, count, len(new) / ours, len(new) / theirs, theirs / ours, share]
            if profiled and count == 1:
                rows = systems["Weft"].kernels(method, past, new)[:profiled]
                print_table(method, ["kernel", "calls", "ms", "schedule"], rows)


def perplexity(system, tokens):
    """Over every token but the first of each whole piece of `CONTEXT`."""
    losses = []
    for piece in np.reshape(tokens[: len(tokens) // CONTEXT * CONTEXT], (-1, CONTEXT)):
        logits = system.step("forward", 0, piece.tolist()).reshape(CONTEXT, -1)[:-1]
        logits = logits - logits.max(1, keepdims=True)
        losses += list(np.log(np.exp(logits).sum(1)) - logits[np.arange(CONTEXT - 1), piece[1:]])
    return float(np.exp(np.mean(losses)))


def main(args):
    folder = llama.checkpoint_folder(llama.REPOSITORY)
    tokens = llama.load_tokenizer(folder).encode(TEXT.read_text("utf-8")).ids
    load, name = partial(llama.load, folder), llama.REPOSITORY.partition("/")[2]

    def systems(scheme, methods):
        ours = Weft(load(), scheme, methods)
        return {"Weft": ours, "llama.cpp": LlamaCpp(name, load, scheme, CONTEXT)}

    if args.perplexity:
        methods = {"forward": llama.SPEC["prefill"], "create_cache": llama.SPEC["create_cache"]}
        rows = [
            [scheme, *(f"{perplexity(x, tokens):.3f}" for x in systems(scheme, methods).values())]
            for scheme in ("none", *args.schemes)
        ]
        print_table("Perplexity", ["weights", "Weft", "llama.cpp"], rows)
        return
    bandwidths = {count: bandwidth(count) for count in thread_counts()}
    rows = [
        [scheme, *row]
        for scheme in args.schemes
        for row in speeds(systems(scheme, llama.SPEC), tokens, bandwidths, args.profile)
    ]
    columns = ["weights", "step", "threads", "Weft", "llama.cpp", "ratio", "share of bandwidth"]
    print_table("Tokens a second", columns, rows)
    print_table("Bandwidth", ["threads", "GB/s"], [[n, x / 1e9] for n, x in bandwidths.items()])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schemes", nargs="+", choices=("q8", "q4"), default=("q8", "q4"))
    parser.add_argument("--perplexity", action="store_true", help="measure that, and not speed")
    parser.add_argument("--profile", type=int, default=0, help="list so many of Weft's kernels")
    main(parser.parse_args())
