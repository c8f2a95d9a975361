"""Published models, each compiled once for symbolic sizes, against ONNX Runtime."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.onnx_models import check_against_runtime, floats, operators
from weft.passes import FuseAttention

pytestmark = pytest.mark.download


def published(repository, path):
    return pytest.importorskip("huggingface_hub").hf_hub_download(repository, path)


def tokens(batch, length):
    ids = np.random.default_rng(length).integers(5, 20000, (batch, length))
    return [ids, np.tile(np.arange(length) < max(length - 2, 1), (batch, 1)).astype("int64")]


def test_minilm_reaches_the_fast_operators():
    sets = [[*tokens(*shape), np.zeros(shape, "int64")] for shape in [(1, 1), (3, 17), (1, 128)]]
    mod = check_against_runtime(published("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), *sets)
    used = operators(FuseAttention()(mod))
    assert [used.count(f"nn.{name}") for name in ("layer_norm", "gelu", "attention")] == [13, 6, 6]


@pytest.mark.parametrize("separate_projections", [False, True])
def test_minilm_after_the_transformer_optimizer(separate_projections):
    optimizer = pytest.importorskip("onnxruntime.transformers.optimizer")
    options = optimizer.FusionOptions("bert")
    options.use_multi_head_attention = options.enable_gelu_approximation = separate_projections
    path = published("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model = optimizer.optimize_model(path, "bert", 12, 384, optimization_options=options).model
    sets = [[*tokens(*shape), np.zeros(shape, "int64")] for shape in [(1, 1), (3, 17)]]
    assert operators(check_against_runtime(model, *sets)).count("nn.attention") == 6


def test_recipe_generates_what_pytorch_does(tmp_path):
    torch, transformers, _ = map(
        pytest.importorskip, ("torch", "transformers", "onnxruntime_genai")
    )
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    command = f"-m onnxruntime_genai.models.builder -m {name} -p fp32 -e cpu -o model"
    options = ["-c", pytest.importorskip("huggingface_hub").constants.HF_HUB_CACHE]
    options += ["--extra_options", "hf_token=false"]
    subprocess.run([sys.executable, *command.split(), *options], cwd=tmp_path, check=True)
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()
    program = "".join(re.findall(r"^```py(?:thon)?\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompt = tokenizer("The capital of France is", return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    expected = model.generate(**prompt, max_new_tokens=20, do_sample=False)[0, 5:]
    assert tokenizer.decode(expected, skip_special_tokens=True) in done.stdout, done.stderr


def test_kokoro_before_and_after_its_spectrum():
    """The model takes the angle of rounding errors in its spectrum, so each half is compared."""
    path = published("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    model = onnx.load(path)
    (stft,) = [node for node in model.graph.node if node.op_type == "STFT"]
    given = onnx.helper.make_tensor_value_info(stft.output[0], 1, [1, "frames", 11, 2])
    model.graph.input.append(given)
    stft.output[0] = "spectrum"
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info("spectrum"))
    phonemes = np.int64([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 0]])
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype("float32")
    check_against_runtime(
        model, [phonemes, style, np.float32([1]), floats(1, 8161, 11, 2)], tolerance=5e-3
    )


def test_piper_speaks_with_a_length_that_it_computes():
    path = published("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    without_noise = np.float32([0, 1, 0])
    sets = [[tokens(1, n)[0] % 100, [n], without_noise] for n in (9, 30)]
    check_against_runtime(path, *sets, tolerance=1e-3)


TEXT = [tokens(2, 7), tokens(1, 13)], {0: "batch", 1: "length"}
IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "part", "input_sets", "axes"),
    [
        ("distilbert/distilgpt2", "", *TEXT),
        ("distilbert/distilbert-base-uncased", "", *TEXT),
        ("sentence-transformers/all-mpnet-base-v2", "", *TEXT),
        ("google-t5/t5-small", "encoder", *TEXT),
        ("microsoft/resnet-50", "", [[floats(2, 3, 64, 64)], [floats(1, 3, 224, 200)]], IMAGE_AXES),
        (
            "facebook/dinov2-small",
            "",
            [[floats(2, 3, 56, 56)], [floats(1, 3, 224, 112)]],
            IMAGE_AXES,
        ),
        ("openai/whisper-tiny", "encoder", [[floats(1, 80, 3000)]], {0: "batch"}),
        ("facebook/wav2vec2-base-960h", "", [[floats(2, 4000)], [floats(1, 9000)]], TEXT[1]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_model_exported_from_pytorch(tmp_path, name, part, input_sets, axes):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))

    class FirstOutput(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = getattr(model, part) if part else model

        def forward(self, x, mask=None):
            return (self.model(x) if mask is None else self.model(x, attention_mask=mask))[0]

    config = transformers.AutoConfig.from_pretrained(name)
    config.use_cache = False
    model = FirstOutput(transformers.AutoModel.from_pretrained(name, config=config)).eval()
    example, path = tuple(map(torch.from_numpy, input_sets[0])), str(tmp_path / "model.onnx")
    names = ["x", "mask"][: len(example)]
    sizes = dict.fromkeys(names, axes)
    torch.onnx.export(model, example, path, input_names=names, dynamic_axes=sizes, dynamo=False)
    check_against_runtime(path, *input_sets)
