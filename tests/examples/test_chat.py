import json
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from weft import nn, passes
from weft.ir import find_all, relax

EXAMPLE = Path(__file__).parents[2] / "examples" / "chat.py"


@pytest.fixture
def chat(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE.parent)
    return SimpleNamespace(**runpy.run_path(str(EXAMPLE)))


def test_sampling_draws_from_the_likeliest_tokens_in_proportion(chat):
    logits, rng = np.log([0.04, 0.6, 0.06, 0.3]) * 2, np.random.default_rng(0)
    counts = np.bincount([chat.sample(logits, 2, 0.8, rng) for _ in range(900)], minlength=4)
    assert counts[0] == counts[2] == 0 and 550 < counts[1] < 650
    assert chat.sample(logits, 0, 0.8, rng) == 1


def test_every_product_is_one_of_integers_although_the_cache_is_written_in_place(chat):
    model = chat.llama.Llama(chat.llama.Config(40, 64, 96, 1, 2, 1, tie_word_embeddings=True))
    mod = nn.Quantize("q4").visit("", model).export_tvm(chat.llama.SPEC)[0]
    calls = find_all(passes.FuseQuantizedOps()(mod)["decode"], relax.Call)
    names = [getattr(call.op, "name", "") for call in calls]
    assert [names.count(each) for each in ("quantized_matmul", "matmul", "dequantize")] == [6, 0, 1]


@pytest.mark.download
def test_a_later_turn_reads_only_new_tokens_and_answers_as_pytorch_does(chat, monkeypatch):
    transformers = pytest.importorskip("transformers")
    folder = chat.llama.checkpoint_folder(chat.llama.REPOSITORY)
    talk, pieces, read = chat.Chat(folder, "none", 256), [], []
    talk.reply("My name is Ada.", 8, lambda x: int(x.argmax()), len)
    step = talk.step
    monkeypatch.setattr(talk, "step", lambda method, new: read.append(new) or step(method, new))
    answer = talk.reply("What is my name?", 8, lambda x: int(x.argmax()), pieces.append)

    codec = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    prompt = codec.apply_chat_template(
        talk.messages[:-1], add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    length = prompt["input_ids"].shape[1]
    tokens = model.generate(**prompt, max_new_tokens=8, do_sample=False)[0, length:]
    assert answer["text"] == "".join(pieces) == codec.decode(tokens, skip_special_tokens=True)
    assert len(read[0]) < 20 and answer["prompt_tokens"] == length


@pytest.mark.download
def test_the_command_prints_one_object():
    options = "--quantize", "q4", "--prompt", "What is the capital of France?", "--tokens", "12"
    done = subprocess.run([sys.executable, EXAMPLE, *options, "--json"], capture_output=True)
    answer = json.loads(done.stdout)
    assert list(answer) == ["text", "prompt_tokens", "tokens", "prefill_seconds", "decode_seconds"]
    assert "Paris" in answer["text"] and 0 < answer["tokens"] <= 12
