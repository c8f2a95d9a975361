"""Rank sentences by similarity with all-MiniLM-L6-v2, written in TVMScript.

    python examples/minilm.py "How do I bake bread?" "Knead the dough." "The train is late."

The first sentence is the query. The published weights are fetched once (90 MB) and cached.
"""

import argparse
import sys

import numpy as np

import weft
from weft.dsl import I, R, T
from weft.runtime.extras import import_extra

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
VOCABULARY, POSITIONS, WIDTH, HIDDEN, HEADS, LAYERS = 30522, 512, 384, 1536, 12, 6
MAX_TOKENS = 256

Norm = R.Tuple(R.Tensor((WIDTH,), "float32"), R.Tensor((WIDTH,), "float32"))
Square = R.Tuple(R.Tensor((WIDTH, WIDTH), "float32"), R.Tensor((WIDTH,), "float32"))
Up = R.Tuple(R.Tensor((HIDDEN, WIDTH), "float32"), R.Tensor((HIDDEN,), "float32"))
Down = R.Tuple(R.Tensor((WIDTH, HIDDEN), "float32"), R.Tensor((WIDTH,), "float32"))
Layer = R.Tuple(Square, Square, Square, Square, Norm, Up, Down, Norm)
Embeddings = R.Tuple(
    R.Tensor((VOCABULARY, WIDTH), "float32"),
    R.Tensor((POSITIONS, WIDTH), "float32"),
    R.Tensor((2, WIDTH), "float32"),
    Norm,
)


@R.macro
def linear(x, weights):
    return R.linear(x, weights[0], weights[1])


@R.macro
def norm(x, weights):
    return R.nn.layer_norm(x, weights[0], weights[1], axes=[-1], epsilon=1e-12)


@R.macro
def encoder_layer(x, padding, weights, batch, length):
    query, key, value, output, attention_norm, up, down, output_norm = weights
    q = R.reshape(linear(x, query), (batch, length, HEADS, WIDTH // HEADS))
    k = R.reshape(linear(x, key), (batch, length, HEADS, WIDTH // HEADS))
    v = R.reshape(linear(x, value), (batch, length, HEADS, WIDTH // HEADS))
    attended = R.reshape(R.nn.attention(q, k, v, padding), (batch, length, WIDTH))
    mixed = norm(linear(attended, output) + x, attention_norm)
    return norm(linear(R.nn.gelu(linear(mixed, up)), down) + mixed, output_norm)


@I.ir_module
class MiniLM:
    @R.function
    def main(
        tokens: R.Tensor(("batch", "length"), "int64"),
        mask: R.Tensor(("batch", "length"), "int64"),
        embeddings: Embeddings,
        layers: R.Tuple([Layer] * LAYERS),
    ) -> R.Tensor(("batch", WIDTH), "float32"):
        batch, length = T.int64(), T.int64()
        with R.dataflow():
            words, positions, segments, embedding_norm = embeddings
            placed = R.take(positions, R.arange(0, length, dtype="int64"), axis=0)
            first_segment = R.strided_slice(segments, axes=[0], begin=[0], end=[1])
            x = norm(R.take(words, tokens, axis=0) + first_segment + placed, embedding_norm)

            present = R.astype(mask, "float32")
            padding = R.reshape((present - 1.0) * 1e30, (batch, 1, 1, length))
            x = encoder_layer(x, padding, layers[0], batch, length)
            x = encoder_layer(x, padding, layers[1], batch, length)
            x = encoder_layer(x, padding, layers[2], batch, length)
            x = encoder_layer(x, padding, layers[3], batch, length)
            x = encoder_layer(x, padding, layers[4], batch, length)
            x = encoder_layer(x, padding, layers[5], batch, length)

            # The mean of the tokens, scaled to unit length: dividing by their number would cancel.
            total = R.sum(x * R.expand_dims(present, axis=2), axis=1)
            embedding = total / R.sqrt(R.sum(total * total, axis=1, keepdims=True))
            R.output(embedding)
        return embedding


def download(name):
    return import_extra("huggingface_hub", "examples").hf_hub_download(REPOSITORY, name)


def published_weights():
    """The parameters `embeddings` and `layers`."""
    from safetensors.numpy import load_file

    tensors = load_file(download("model.safetensors"))

    def pair(name):
        return tensors[f"{name}.weight"], tensors[f"{name}.bias"]

    parts = [
        *[f"attention.self.{name}" for name in ("query", "key", "value")],
        "attention.output.dense",
        "attention.output.LayerNorm",
        "intermediate.dense",
        "output.dense",
        "output.LayerNorm",
    ]
    tables = [f"embeddings.{kind}_embeddings.weight" for kind in ("word", "position", "token_type")]
    return {
        "embeddings": (*[tensors[name] for name in tables], pair("embeddings.LayerNorm")),
        "layers": tuple(
            tuple(pair(f"encoder.layer.{layer}.{part}") for part in parts)
            for layer in range(LAYERS)
        ),
    }


def tokenize(sentences):
    """The parameters `tokens` and `mask`, padded to the longest sentence."""
    tokenizer = import_extra("tokenizers", "examples").Tokenizer.from_file(
        download("tokenizer.json")
    )
    tokenizer.enable_truncation(MAX_TOKENS)
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(sentences)
    return (
        np.array([each.ids for each in encoded], "int64"),
        np.array([each.attention_mask for each in encoded], "int64"),
    )


def with_weights():
    """The module with its weights as constants, which the compiler then packs for the CPU."""
    return weft.passes.BindParams("main", published_weights())(MiniLM)


def main():
    parser = argparse.ArgumentParser(description=str(__doc__).partition("\n")[0])
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    arguments = parser.parse_args()
    embed = weft.VirtualMachine(weft.compile(with_weights()))["main"]
    query, *others = np.asarray(embed(*tokenize([arguments.query, *arguments.sentences])))
    scores = [float(query @ other) for other in others]
    for score, sentence in sorted(zip(scores, arguments.sentences, strict=True), reverse=True):
        print(f"{score:7.4f}  {sentence}")


if __name__ == "__main__":
    try:
        main()
    except weft.WeftError as error:
        sys.exit(str(error))
