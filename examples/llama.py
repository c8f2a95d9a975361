"""Continue a text with a Llama-style model, written in `weft.nn` with a paged KV cache.

    python examples/llama.py "The best way to learn a language is"

The published weights of SmolLM2-135M-Instruct are fetched once (270 MB) and cached.
"""

import argparse
import json
import sys
from dataclasses import dataclass, fields
from itertools import takewhile
from pathlib import Path

import numpy as np

import weft
from weft import nn
from weft.nn import op, spec
from weft.nn.llm import PagedKVCache, TIRPagedKVCache, state_of
from weft.runtime.extras import import_extra

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass
class Config:
    """The entries of a checkpoint's `config.json` that shape the model."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int = 0
    head_dim: int = 0
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10000
    rope_scaling: dict | None = None
    tie_word_embeddings: bool = False
    eos_token_id: int | list[int] | None = None

    def __post_init__(self):
        self.num_key_value_heads = self.num_key_value_heads or self.num_attention_heads
        self.head_dim = self.head_dim or self.hidden_size // self.num_attention_heads

    @classmethod
    def read(cls, path):
        entries = json.loads(Path(path).read_bytes())
        if entries.get("model_type") != "llama" or entries.get("hidden_act", "silu") != "silu":
            raise weft.WeftError(f'{path} does not describe a "llama" model with SiLU activations')
        if rope := entries.get("rope_parameters"):
            entries |= {"rope_theta": rope["rope_theta"], "rope_scaling": rope}
        return cls(
            **{each.name: entries[each.name] for each in fields(cls) if each.name in entries}
        )


def project(x, *layers):
    """Apply linear layers as one product. Their weights are joined once, ahead of all calls."""
    return x @ op.concat([layer.weight for layer in layers], 0).permute_dims()


def norm(config):
    return nn.RMSNorm(config.hidden_size, -1, config.rms_norm_eps, bias=False)


class Attention(nn.Module):
    def __init__(self, config):
        self.heads, self.head_dim = config.num_attention_heads, config.head_dim
        width, shared_width = self.heads * self.head_dim, config.num_key_value_heads * self.head_dim
        self.q_proj = nn.Linear(config.hidden_size, width, bias=False)
        self.k_proj = nn.Linear(config.hidden_size, shared_width, bias=False)
        self.v_proj = nn.Linear(config.hidden_size, shared_width, bias=False)
        self.o_proj = nn.Linear(width, config.hidden_size, bias=False)

    def forward(self, x, cache, layer):
        tokens = x.shape[:2]
        qkv = project(x, self.q_proj, self.k_proj, self.v_proj).reshape(*tokens, -1, self.head_dim)
        attended = cache.attention_with_fused_qkv(layer, qkv, self.heads)
        return self.o_proj(attended.reshape(*tokens, -1))


class FeedForward(nn.Module):
    def __init__(self, config):
        self.gate_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, bias=False)

    def forward(self, x):
        return self.down_proj(op.silu(self.gate_proj(x)) * self.up_proj(x))


class DecoderLayer(nn.Module):
    def __init__(self, config):
        self.input_layernorm = norm(config)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = norm(config)
        self.mlp = FeedForward(config)

    def forward(self, x, cache, layer):
        x = x + self.self_attn(self.input_layernorm(x), cache, layer)
        return x + self.mlp(self.post_attention_layernorm(x))


class Decoder(nn.Module):
    def __init__(self, config):
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList([DecoderLayer(config) for _ in range(config.num_hidden_layers)])
        self.norm = norm(config)

    def forward(self, tokens, cache):
        x = self.embed_tokens(tokens)
        for number, layer in enumerate(self.layers):
            x = layer(x, cache, number)
        return self.norm(x)


class Llama(nn.Module):
    """Its parameters have the names that Hugging Face's checkpoints use."""

    def __init__(self, config):
        self.config = config
        self.model = Decoder(config)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        if config.tie_word_embeddings:
            self.lm_head.weight = self.model.embed_tokens.weight

    def forward(self, tokens, cache):
        """The logits of the token after each of `tokens`, which are added to `cache`."""
        return self.lm_head(self.model(tokens, cache))

    decode = forward

    def prefill(self, tokens, cache):
        """The logits of the token after the last of `tokens`."""
        return self.lm_head(self.model(tokens, cache)[:, -1])

    def create_cache(self, length):
        return TIRPagedKVCache(
            max_total_seq_len=length,
            num_hidden_layers=self.config.num_hidden_layers,
            num_key_value_heads=self.config.num_key_value_heads,
            qk_head_dim=self.config.head_dim,
            rope_theta=self.config.rope_theta,
            rope_scaling=self.config.rope_scaling,
        )


def step_spec(length):
    return {"tokens": spec.Tensor((1, length), "int64"), "cache": spec.Object(PagedKVCache)}


SPEC = {
    "prefill": step_spec("length"),
    "decode": step_spec(1),
    "create_cache": {"length": int, "$": {"param_mode": "none"}},
}


def checkpoint_folder(name):
    """`name` if it is a folder, or else the files of that model on the Hugging Face Hub."""
    if Path(name).is_dir():
        return Path(name)
    download = import_extra("huggingface_hub", "examples").snapshot_download
    files = ["config.json", "tokenizer*.json", "chat_template.jinja", "model*.safetensors*"]
    return Path(download(name, allow_patterns=files))


def load(folder):
    model = Llama(Config.read(folder / "config.json"))
    model.load_safetensors(folder)
    return model


def load_tokenizer(folder):
    text = (folder / "tokenizer.json").read_text("utf-8")
    return import_extra("tokenizers", "examples").Tokenizer.from_str(text)


def generate(compiled, prompt, length):
    """Yield the likeliest token after `prompt`, and so on until the text has `length` tokens."""
    cache, tokens, method = compiled["create_cache"](length), prompt, "prefill"
    sequences = state_of(cache)
    sequences.add_sequence(0)
    for _ in range(length - len(prompt)):
        with sequences.step([0], [len(tokens)]):
            logits = compiled[method](np.array([tokens], "int64"), cache)
        tokens, method = [int(logits.argmax())], "decode"
        yield tokens[0]


def main():
    parser = argparse.ArgumentParser(description=str(__doc__).partition("\n")[0])
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=30, help="how many to add (default: 30)")
    parser.add_argument("--model", default=REPOSITORY, help="a folder, or a name on the Hub")
    arguments = parser.parse_args()
    if not arguments.prompt or arguments.tokens < 1:
        parser.error("give a prompt, and at least one token to add")
    folder = checkpoint_folder(arguments.model)
    codec = load_tokenizer(folder)
    prompt, model = codec.encode(arguments.prompt).ids, load(folder)
    ends = np.array(model.config.eos_token_id, ndmin=1)
    new = generate(model.jit(SPEC, out_format="numpy"), prompt, len(prompt) + arguments.tokens)
    print(codec.decode([*prompt, *takewhile(lambda token: token not in ends, new)]))


if __name__ == "__main__":
    try:
        main()
    except (weft.WeftError, OSError) as error:
        sys.exit(str(error))
