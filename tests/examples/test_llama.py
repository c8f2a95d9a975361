import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import weft
from weft.nn.llm import state_of

EXAMPLE = Path(__file__).parents[2] / "examples" / "llama.py"


@pytest.fixture(scope="module")
def llama():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLE)))


def check_against_pytorch(llama, folder, prompt, count):
    """Compare the logits for each token of the prompt, and for each of `count` decoded ones."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    methods = {**llama.SPEC, "forward": llama.step_spec("length")}
    compiled = llama.load(folder).jit(methods, out_format="numpy")
    text = [*prompt, *llama.generate(compiled, prompt, len(prompt) + count)]
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        expected = reference(torch.tensor([text])).logits[0].numpy()
    assert expected[len(prompt) - 1 : -1].argmax(-1).tolist() == text[len(prompt) :]

    cache = compiled["create_cache"](len(text))
    sequences, logits = state_of(cache), []
    sequences.add_sequence(0)
    for method, tokens in [("forward", prompt), *(("decode", [t]) for t in text[len(prompt) :])]:
        with sequences.step([0], [len(tokens)]):
            logits += list(compiled[method](np.array([tokens]), cache)[0])
    errors = np.abs(logits - expected).max(-1) / np.abs(expected).max(-1)
    assert errors.max() <= 1e-4


def test_a_small_model_with_random_weights_has_pytorchs_logits(llama, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    rope = {"factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 500.0}
    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=40,
        intermediate_size=56,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=12,
        initializer_range=0.3,
        rope_parameters={"rope_type": "llama3", "original_max_position_embeddings": 32, **rope},
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path, max_shard_size="40KB")
    check_against_pytorch(llama, tmp_path, list(range(3, 22)), 16)


@pytest.mark.download
def test_smollm2_has_pytorchs_logits(llama):
    folder = llama.checkpoint_folder(llama.REPOSITORY)
    codec = pytest.importorskip("tokenizers").Tokenizer.from_file(str(folder / "tokenizer.json"))
    question = "A compiler translates programs from one language into another. " * 12 + "Why?"
    prompt = codec.encode(f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n").ids
    check_against_pytorch(llama, folder, prompt, 40)


def test_layers_that_are_subroutines_share_the_cache(llama, monkeypatch):
    model, rng = llama.Llama(llama.Config(9, 8, 8, 2, 2, 1)), np.random.default_rng(0)
    weights = [rng.standard_normal(each.shape, "float32") for each in model.parameters()]

    def logits():
        functions = weft.interpret(model.export_tvm(llama.SPEC)[0])
        cache = functions["create_cache"](weft.runtime.ShapeTuple([4]))
        state_of(cache).add_sequence(0)
        for method, tokens in (("prefill", [1, 2, 3]), ("decode", [4])):
            with state_of(cache).step([0], [len(tokens)]):
                result = functions[method](np.array([tokens]), cache, *weights)
        return result

    expected = logits()
    monkeypatch.setattr(llama.DecoderLayer, "define_subroutine", True)
    np.testing.assert_array_equal(logits(), expected)
