"""Rotary embeddings against Hugging Face's frequencies."""

import numpy as np
import pytest

import weft
from weft import nn
from weft.builder import te
from weft.interpreter import run_prim_func
from weft.ir import tir
from weft.nn.llm import TIRPagedKVCache, position_embedding

WIDTH, THETA, ORIGINAL = 16, 1000.0, {"original_max_position_embeddings": 64}
LONG, SHORT = np.linspace(1, 9, 8), np.linspace(1, 2, 8)
SCALINGS = {
    "linear": {"factor": 4.0},
    "llama3": {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL},
    "yarn": {"factor": 4.0, "beta_fast": 8, "beta_slow": 1, "attention_factor": 1.0, **ORIGINAL},
    "longrope": {"long_factor": list(LONG), "short_factor": list(SHORT), "factor": 4.0, **ORIGINAL},
}
QKV = np.random.default_rng(0).standard_normal((5, 4, WIDTH + 2), "float32")


@pytest.mark.parametrize("length", [64, 65])
@pytest.mark.parametrize("kind", SCALINGS)
def test_a_cache_has_the_frequencies_of_the_reference(kind, length):
    transformers = pytest.importorskip("transformers")
    scaling = {"rope_type": kind, **SCALINGS[kind]}
    config = transformers.LlamaConfig(
        head_dim=WIDTH,
        max_position_embeddings=256,
        rope_parameters={**scaling, "rope_theta": THETA},
    )
    reference = transformers.modeling_rope_utils.ROPE_INIT_FUNCTIONS[kind]
    frequencies, amplitude = reference(config, seq_len=length)

    class Model(nn.Module):
        def create(self, length):
            return TIRPagedKVCache(
                max_total_seq_len=length,
                num_hidden_layers=1,
                num_key_value_heads=1,
                qk_head_dim=WIDTH,
                rope_theta=THETA,
                rope_scaling={**scaling, "max_position_embeddings": 256},
                rope_ext_factors=nn.Tensor.from_const(np.concatenate([LONG, SHORT])),
            )

    mod, _ = Model().export_tvm({"create": {"length": int}})
    angles, gains = weft.interpret(mod)["create"](weft.runtime.ShapeTuple([length]))[3]
    np.testing.assert_allclose(angles, np.concatenate([-frequencies, frequencies]), rtol=1e-5)
    np.testing.assert_allclose(gains, amplitude, rtol=1e-6)


def expected_parts(positions, pairs):
    """Two query heads, a key head and a value head, whose last two features are not rotated."""
    turns = np.exp(1j * np.multiply.outer(positions, THETA ** (-np.arange(8) / 8)))[:, None]
    result, (first, second) = QKV.copy(), pairs
    turned = (QKV[:, :3, first] + 1j * QKV[:, :3, second]) * turns
    result[:, :3, first], result[:, :3, second] = turned.real, turned.imag
    return np.split(result, [2, 3], 1)


HALVES, NEIGHBOURS = (slice(0, 8), slice(8, 16)), (slice(0, 16, 2), slice(1, 16, 2))


@pytest.mark.parametrize(
    ("make", "scaling", "pairs"),
    [
        (position_embedding.llama_rope_with_position_map, {}, HALVES),
        (position_embedding.llama_rope_with_position_map, {"rope_type": "gptj"}, NEIGHBOURS),
        (position_embedding.llama4_rope_with_position_map, {}, NEIGHBOURS),
    ],
)
def test_the_kernels_rotate_for_a_map_of_positions(make, scaling, pairs):
    kernel = make(THETA, 0.5, WIDTH + 2, 2, 1, "float32", scaling, WIDTH)
    positions = np.array([3, 0, 9, 9, 40], "int32")
    for is_on in (1, 0):
        expected = expected_parts(positions * 0.5 * is_on, pairs)
        parts = [np.zeros_like(each) for each in expected]
        run_prim_func(kernel, QKV, positions, *parts, is_on)
        np.testing.assert_allclose(np.concatenate(parts, 1), np.concatenate(expected, 1), atol=1e-5)


def test_llama_rope_rotates_the_last_tokens_of_a_text():
    class Model(nn.Module):
        def forward(self, qkv, total):
            return nn.llm.llama_rope(qkv, total, THETA, 1.0, 2, 1, {}, WIDTH)

    methods = {"forward": {"qkv": nn.spec.Tensor((1, "n", 4, WIDTH + 2), "float32"), "total": int}}
    parts = Model().jit(methods, out_format="numpy")["forward"](QKV[None], 12)
    for actual, expected in zip(parts, expected_parts(np.arange(7, 12), HALVES), strict=True):
        np.testing.assert_allclose(actual[0], expected, atol=1e-5)


def test_a_kernel_of_ones_own_gets_the_cosine_and_the_sine():
    frequency = position_embedding.switch_rope_freq_func({})
    outputs = te.compute(
        (3, WIDTH), lambda s, d: frequency(tir.cast(s, "float32"), d, WIDTH, THETA, "float32")[:2]
    )
    cos, sin = np.zeros((2, 3, WIDTH), "float32")
    run_prim_func(te.create_prim_func(outputs), cos, sin)
    angles = np.outer(range(3), np.tile(THETA ** (-np.arange(8) / 8), 2))
    np.testing.assert_allclose(cos + 1j * sin, np.exp(1j * angles), atol=1e-6)
