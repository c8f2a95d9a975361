"""Text generation with published models, by both routes, against eager mode."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.download

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from weft.frontends.torch_backend import backend  # noqa: E402

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
MANUAL = (Path(__file__).parents[2] / "docs" / "pytorch.md").read_text()


def text(name):
    prompt = "translate English to German: The house is wonderful, and"
    return transformers.AutoTokenizer.from_pretrained(name)(prompt, return_tensors="pt")


def sound(name):
    return {"input_features": torch.randn(1, 80, 3000) * 0.3}


@pytest.mark.parametrize("cache", [None, "static"])
@pytest.mark.parametrize(
    ("name", "loader", "inputs"),
    [
        pytest.param(SMOLLM, "AutoModelForCausalLM", text, id="smollm"),
        pytest.param("google-t5/t5-small", "AutoModelForSeq2SeqLM", text, id="t5"),
        pytest.param("openai/whisper-tiny", "AutoModelForSpeechSeq2Seq", sound, id="whisper"),
    ],
)
def test_generate_under_torch_compile(name, loader, inputs, cache, caplog):
    torch.compiler.reset()
    torch.manual_seed(0)
    model = getattr(transformers, loader).from_pretrained(name, dtype=torch.float32)
    given, graphs = inputs(name), []

    def generate():
        options = {"max_new_tokens": 8, "min_new_tokens": 8, "cache_implementation": cache}
        return model.generate(**given, **options, return_dict_in_generate=True, output_logits=True)

    def counting(module, examples):
        graphs.append(module)
        return backend(module, examples)

    expected = generate()
    for part in [model, model.get_encoder()] if model.config.is_encoder_decoder else [model]:
        part.forward = torch.compile(part.forward, backend=counting)
    actual = generate()
    assert actual.sequences.tolist() == expected.sequences.tolist()
    torch.testing.assert_close(actual.logits, expected.logits, atol=2e-3, rtol=1e-4)
    assert len(graphs) >= 2
    assert [each.message for each in caplog.records if each.name == "weft.torch"] == []


@pytest.mark.parametrize("heading", ["Generate text", "Generate text with a cache"])
def test_the_manuals_recipe(heading):
    recipe, scope = re.search(f"### {heading}\n.*?```py\n(.*?)```", MANUAL, re.DOTALL)[1], {}
    torch.compiler.reset()
    exec(recipe, scope)
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    tokens = list(map(int, scope["tokens"]))
    assert model.generate(torch.tensor([tokens[:5]]), max_new_tokens=8)[0].tolist() == tokens
    assert "Paris" in scope["tokenizer"].decode(tokens)
