"""Run a Llama-style checkpoint in llama.cpp, quantised by llama.cpp itself.

This needs `gguf`, and `llama-cpp-python` built from source for this processor.
"""

import ctypes
from functools import partial

import gguf
import llama_cpp as api
import numpy as np
from model_zoo import kept_file

FORMATS = {"q8": api.LLAMA_FTYPE_MOSTLY_Q8_0, "q4": api.LLAMA_FTYPE_MOSTLY_Q4_0}
_SILENCE = api.llama_log_callback(lambda *_: None)


def write_gguf(model, path):
    """Write the float32 weights of a model of `examples/llama.py`, without a vocabulary."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(8192)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_theta)
    writer.add_rope_dimension_count(config.head_dim)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        if name.startswith("lm_head") and config.tie_word_embeddings:
            continue
        values = np.asarray(parameter.data, "float32")
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbouring features, where the checkpoint pairs the two halves.
            halves = values.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            values = halves.swapaxes(1, 2).reshape(values.shape)
        writer.add_tensor(names.get_name(name, [".weight"]), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _quantize(source, scheme, path):
    options = api.llama_model_quantize_default_params()
    options.ftype = FORMATS[scheme]
    if api.llama_model_quantize(source.encode(), str(path).encode(), ctypes.byref(options)):
        raise RuntimeError(f"llama.cpp could not quantise {source}")


class LlamaCpp:
    """One sequence, with llama.cpp's default settings. `load` gives the model when it is needed."""

    def __init__(self, name, load, scheme, context):
        api.llama_log_set(_SILENCE, None)
        api.llama_backend_init()
        path = kept_file(f"{name}.gguf", lambda path: write_gguf(load(), path))
        if scheme in FORMATS:
            path = kept_file(f"{name}-{scheme}.gguf", partial(_quantize, path, scheme))
        model = api.llama_model_load_from_file(path.encode(), api.llama_model_default_params())
        options = api.llama_context_default_params()
        options.n_ctx = context
        self._context = api.llama_init_from_model(model, options)
        self._batch = api.llama_batch_init(context, 0, 1)
        self._words = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))

    def set_threads(self, count):
        api.llama_set_n_threads(self._context, count, count)

    def step(self, method, past, tokens):
        """The logits after `tokens`, which follow the first `past` ones; "forward" gives all."""
        api.llama_memory_seq_rm(api.llama_get_memory(self._context), 0, past, -1)
        batch, rows = self._batch, len(tokens) if method == "forward" else 1
        batch.n_tokens = len(tokens)
        for at, token in enumerate(tokens):
            batch.token[at], batch.pos[at], batch.n_seq_id[at] = token, past + at, 1
            batch.seq_id[at][0], batch.logits[at] = 0, at >= len(tokens) - rows
        if api.llama_decode(self._context, batch):
            raise RuntimeError("llama.cpp could not decode")
        return np.ctypeslib.as_array(api.llama_get_logits(self._context), (rows, self._words))
