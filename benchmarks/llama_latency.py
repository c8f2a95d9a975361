"""The Llama example beside PyTorch, in float32: reading a prompt, and decoding a token after it.

Weft runs with its weights as prepared parameters, and with them as constants.

python benchmarks/llama_latency.py
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from harness import print_table, race, thread_counts

import weft
from weft.nn.llm import state_of

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import llama

PROMPT = np.random.default_rng(0).integers(0, 40000, (1, 256))
STEPS = {"prefill": (0, PROMPT), "decode": (PROMPT.size, PROMPT[:, :1])}
"""For each method, how many tokens come before its own."""


def with_constants(model):
    mod, parameters = model.export_tvm(llama.SPEC)
    values = {name.replace(".", "_"): np.asarray(each.data) for name, each in parameters}
    constants = {name: weft.ir.relax.const(value) for name, value in values.items()}
    for method in STEPS:
        mod = weft.passes.BindParams(method, constants)(mod)
    return weft.compile(mod)


def in_weft(functions, cache):
    sequences = state_of(cache)
    sequences.add_sequence(0)

    def run(method):
        past, tokens = STEPS[method]
        sequences.popn(0, sequences.get_total_sequence_length() - past)
        with sequences.step([0], [tokens.size]):
            return np.asarray(functions[method](tokens, cache)).ravel()

    return run


def in_pytorch(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    cache = None

    @torch.inference_mode()
    def run(method):
        nonlocal cache
        past, tokens = STEPS[method]
        result = model(
            torch.from_numpy(tokens), past_key_values=cache if past else None, logits_to_keep=1
        )
        cache = result.past_key_values
        if past:
            cache.crop(-1)
        return result.logits.numpy().ravel()

    return run


def main():
    folder = llama.checkpoint_folder(llama.REPOSITORY)
    model = llama.load(folder)
    prepared, constant = model.jit(llama.SPEC, out_format="weft"), with_constants(model)
    contenders = {
        "prepared": in_weft(prepared, prepared["create_cache"](2048)),
        "constant": in_weft(constant, constant["create_cache"]([2048])),
        "PyTorch": in_pytorch(folder),
    }
    rows = []
    for threads in thread_counts():
        weft.runtime.set_num_threads(threads)
        torch.set_num_threads(threads)
        for method, (_, tokens) in STEPS.items():
            *ours, theirs = (run(method) for run in contenders.values())
            for each in ours:
                np.testing.assert_allclose(each, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max())
            calls = {name: lambda run=run, m=method: run(m) for name, run in contenders.items()}
            seconds = race(calls, rounds=3, pause=0.1)
            ratios = [seconds["prepared"] / seconds[peer] for peer in ("constant", "PyTorch")]
            rows.append([method, threads, tokens.size / seconds["prepared"], *ratios])
    columns = ["step", "threads", "tokens a second", "time / constants'", "time / PyTorch's"]
    print_table("SmolLM2-135M with prepared weights, 256 tokens of prompt", columns, rows)


if __name__ == "__main__":
    main()
