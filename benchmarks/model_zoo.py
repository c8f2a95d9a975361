"""Published float32 models as ONNX files of symbolic sizes, with inputs of uneven sizes.

A model is downloaded, or exported from its PyTorch checkpoint, the first time that it is needed.
Exported files are kept in `$WEFT_BENCHMARK_MODELS`, or else in `~/.cache/weft-benchmarks`.
"""

import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

TEXT_AXES = {0: "batch", 1: "length"}
IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}


class Model(NamedTuple):
    """`path` gives the ONNX file, and `inputs` its arguments in order."""

    size: str
    path: Callable[[], str]
    inputs: Callable[[], list[np.ndarray]]


def tokens(length, types=False):
    ids = np.random.default_rng(length).integers(5, 20000, (1, length))
    return [ids, np.ones_like(ids), *([np.zeros_like(ids)] if types else [])]


def signal(*shape):
    return [np.random.default_rng(0).standard_normal(shape, "float32")]


def phonemes(length):
    """Piper's inputs, with its noise turned off so that the results can be compared."""
    return [tokens(length)[0] % 100, np.array([length]), np.float32([0, 1, 0])]


def downloaded(repository, file):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, file)


def kept_file(name, write):
    """The path of a file that `write(path)` makes, the first time that it is needed."""
    folder = Path(os.environ.get("WEFT_BENCHMARK_MODELS") or Path.home() / ".cache/weft-benchmarks")
    path = folder / name
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}.partial")
        write(unfinished)
        unfinished.replace(path)
    return str(path)


def exported(repository, inputs, axes, loader="AutoModel", part=None):
    """The ONNX file of a checkpoint's first output, or that of its submodule `part`."""
    write = partial(_export, repository, inputs, axes, loader, part)
    return kept_file(f"{repository.partition('/')[2]}.onnx", write)


def _export(repository, inputs, axes, loader, part, path):
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = getattr(model, part) if part else model

        def forward(self, x, mask=None):
            return (self.model(x) if mask is None else self.model(x, attention_mask=mask))[0]

    config = transformers.AutoConfig.from_pretrained(repository)
    config.use_cache = False
    model = getattr(transformers, loader).from_pretrained(
        repository, config=config, dtype="float32"
    )
    example = tuple(map(torch.from_numpy, inputs()))
    names = ["x", "mask"][: len(example)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            FirstOutput(model).eval(),
            example,
            path,
            input_names=names,
            dynamic_axes=dict.fromkeys(names, axes),
            dynamo=False,
        )


def text_model(repository, length, **options):
    inputs = partial(tokens, length)
    path = partial(exported, repository, inputs, TEXT_AXES, **options)
    return Model(f"{length} tokens", path, inputs)


def signal_model(repository, shape, axes, **options):
    inputs = partial(signal, 1, *shape)
    path = partial(exported, repository, inputs, axes, **options)
    return Model(" x ".join(map(str, shape)), path, inputs)


def voice(file, length):
    path = partial(downloaded, "rhasspy/piper-voices", f"en/{file}.onnx")
    return Model(f"{length} phonemes", path, partial(phonemes, length))


MODELS = {
    "MiniLM": Model(
        "150 tokens",
        partial(downloaded, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        partial(tokens, 150, types=True),
    ),
    "DistilBERT": text_model("distilbert/distilbert-base-uncased", 77),
    "MPNet": text_model("sentence-transformers/all-mpnet-base-v2", 45),
    "T5-small encoder": text_model("google-t5/t5-small", 203, part="encoder"),
    "distilgpt2": text_model("distilbert/distilgpt2", 59, loader="AutoModelForCausalLM"),
    "SmolLM2": text_model("HuggingFaceTB/SmolLM2-135M-Instruct", 91, loader="AutoModelForCausalLM"),
    "ResNet-50": signal_model("microsoft/resnet-50", (3, 211, 237), IMAGE_AXES),
    "ViT-base": signal_model("google/vit-base-patch16-224", (3, 224, 224), {0: "batch"}),
    "DINOv2-small": signal_model("facebook/dinov2-small", (3, 210, 266), IMAGE_AXES),
    "Whisper-tiny encoder": signal_model(
        "openai/whisper-tiny", (80, 3000), {0: "batch"}, part="encoder"
    ),
    "wav2vec2-base": signal_model("facebook/wav2vec2-base-960h", (37_123,), TEXT_AXES),
    "Piper medium": voice("en_US/ljspeech/medium/en_US-ljspeech-medium", 83),
    "Piper high": voice("en_GB/cori/high/en_GB-cori-high", 29),
}
