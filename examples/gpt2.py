"""Continue a text with distilgpt2, written in TVMScript with a cache of keys and values.

    python examples/gpt2.py "The best way to learn a language is"

One compiled function reads the prompt and then makes each further token. The published
weights are fetched once (350 MB) and cached.
"""

import argparse
import sys
from itertools import takewhile

import numpy as np

import weft
from weft.dsl import I, R, T
from weft.runtime.extras import import_extra

REPOSITORY = "distilbert/distilgpt2"
VOCABULARY, POSITIONS, WIDTH, HIDDEN, HEADS, LAYERS = 50257, 1024, 768, 3072, 12, 6
END_OF_TEXT = VOCABULARY - 1

Norm = R.Tuple(R.Tensor((WIDTH,), "float32"), R.Tensor((WIDTH,), "float32"))
Square = R.Tuple(R.Tensor((WIDTH, WIDTH), "float32"), R.Tensor((WIDTH,), "float32"))
Up = R.Tuple(R.Tensor((WIDTH, HIDDEN), "float32"), R.Tensor((HIDDEN,), "float32"))
Down = R.Tuple(R.Tensor((HIDDEN, WIDTH), "float32"), R.Tensor((WIDTH,), "float32"))
Layer = R.Tuple(Norm, Square, Square, Square, Square, Norm, Up, Down)
Table = R.Tensor((POSITIONS, WIDTH), "float32")
"""A row for each position: its embedding, or one layer's keys or values."""


@R.macro
def linear(x, weights):
    return R.matmul(x, weights[0]) + weights[1]


@R.macro
def norm(x, weights):
    return R.nn.layer_norm(x, weights[0], weights[1], axes=[-1])


@R.macro
def decoder_layer(x, weights, cache, append, past, length):
    attention_norm, query, key, value, output, feed_norm, up, down = weights
    h = norm(x, attention_norm)
    keys = R.call_tir_inplace(append, (cache[0], linear(h, key)), [0], Table, tir_vars=[past])
    values = R.call_tir_inplace(append, (cache[1], linear(h, value)), [0], Table, tir_vars=[past])
    # The filled rows start each table, so attention reads them where they are.
    attended = R.nn.attention(
        R.reshape(linear(h, query), (1, length, HEADS, WIDTH // HEADS)),
        R.memory.view(keys, R.shape([1, past + length, HEADS, WIDTH // HEADS])),
        R.memory.view(values, R.shape([1, past + length, HEADS, WIDTH // HEADS])),
        causal_mask="BottomRight",
    )
    mixed = x + linear(R.reshape(attended, (length, WIDTH)), output)
    return mixed + linear(R.nn.gelu_tanh(linear(norm(mixed, feed_norm), up)), down)


@I.ir_module
class GPT2:
    @T.prim_func(private=True)
    def append(table: T.Buffer((POSITIONS, WIDTH), "float32"), new: T.handle, past: T.int64):
        length = T.int64()
        rows = T.match_buffer(new, (length, WIDTH), "float32")
        assert past >= 0 and past + length <= POSITIONS, "the text is longer than the cache"
        for i, j in T.grid(length, WIDTH):
            with T.block("append"):
                vi, vj = T.axis.remap("SS", [i, j])
                table[past + vi, vj] = rows[vi, vj]

    @R.function
    def main(
        tokens: R.Tensor(("length",), "int64"),
        start: R.Prim(value="past"),
        cache: R.Tuple([R.Tuple(Table, Table)] * LAYERS),
        words: R.Tensor((VOCABULARY, WIDTH), "float32"),
        positions: Table,
        layers: R.Tuple([Layer] * LAYERS),
        final_norm: Norm,
    ) -> R.Tensor((1, VOCABULARY), "float32"):
        """The scores of the token after `tokens`, which are written into `cache` at `start`."""
        length, past = T.int64(), T.int64()
        with R.dataflow():
            placed = R.strided_slice(positions, [0], [past], [past + length], assume_inbound=True)
            x = R.take(words, tokens, axis=0) + placed
            x = decoder_layer(x, layers[0], cache[0], GPT2.append, past, length)
            x = decoder_layer(x, layers[1], cache[1], GPT2.append, past, length)
            x = decoder_layer(x, layers[2], cache[2], GPT2.append, past, length)
            x = decoder_layer(x, layers[3], cache[3], GPT2.append, past, length)
            x = decoder_layer(x, layers[4], cache[4], GPT2.append, past, length)
            x = decoder_layer(x, layers[5], cache[5], GPT2.append, past, length)
            last = R.strided_slice(x, [0], [length - 1], [length], assume_inbound=True)
            scores = R.linear(norm(last, final_norm), words)
            R.output(scores)
        return scores


def download(name):
    return import_extra("huggingface_hub", "examples").hf_hub_download(REPOSITORY, name)


def published_weights():
    """The parameters from `words` on."""
    from safetensors.numpy import load_file

    tensors = load_file(download("model.safetensors"))

    def pair(name):
        return tensors[f"transformer.{name}.weight"], tensors[f"transformer.{name}.bias"]

    def layer(name):
        query_key_value = zip(
            *[np.split(x, 3, -1) for x in pair(f"{name}.attn.c_attn")], strict=True
        )
        rest = ("attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")
        return pair(f"{name}.ln_1"), *query_key_value, *[pair(f"{name}.{part}") for part in rest]

    return {
        "words": tensors["transformer.wte.weight"],
        "positions": tensors["transformer.wpe.weight"],
        "layers": tuple(layer(f"h.{number}") for number in range(LAYERS)),
        "final_norm": pair("ln_f"),
    }


def with_weights():
    """The module with its weights as constants, which the compiler then packs for the CPU."""
    return weft.passes.BindParams("main", published_weights())(GPT2)


def tokenizer():
    return import_extra("tokenizers", "examples").Tokenizer.from_file(download("tokenizer.json"))


def empty_cache():
    return tuple(
        tuple(weft.runtime.empty((POSITIONS, WIDTH), "float32") for _ in "kv")
        for _ in range(LAYERS)
    )


def generate(step, prompt, count):
    """Yield the `count` likeliest tokens after `prompt`, each given those before it."""
    cache, past, tokens = empty_cache(), 0, prompt
    for _ in range(count):
        token = int(np.asarray(step(np.array(tokens, "int64"), past, cache)).argmax())
        yield token
        past, tokens = past + len(tokens), [token]


def main():
    parser = argparse.ArgumentParser(description=str(__doc__).partition("\n")[0])
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=30, help="how many to add (default: 30)")
    arguments = parser.parse_args()
    codec = tokenizer()
    tokens = codec.encode(arguments.prompt).ids or [END_OF_TEXT]
    if len(tokens) + arguments.tokens > POSITIONS:
        parser.error(f"the prompt's {len(tokens)} tokens and the new ones exceed {POSITIONS}")
    step = weft.VirtualMachine(weft.compile(with_weights()))["main"]
    new = takewhile(END_OF_TEXT.__ne__, generate(step, tokens, arguments.tokens))
    print(codec.decode([*tokens, *new]))


if __name__ == "__main__":
    try:
        main()
    except weft.WeftError as error:
        sys.exit(str(error))
