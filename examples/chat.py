"""Chat with a Llama-style model. The model is that of `llama.py`, compiled once.

    python examples/chat.py
    python examples/chat.py --quantize q4 --prompt "Why is the sky blue?" --tokens 64 --json

The published weights of SmolLM2-135M-Instruct are fetched once (270 MB) and cached.
"""

import argparse
import json
import sys
from time import perf_counter

import llama
import numpy as np

import weft
from weft import nn
from weft.nn.llm import state_of
from weft.runtime.extras import import_extra

PROMPT_STEP = 256
"""A longer prompt is read in steps of this many tokens."""


def chat_template(folder):
    """A function that spells out messages as the model was trained to read them, or None."""
    settings = folder / "tokenizer_config.json"
    settings = json.loads(settings.read_bytes()) if settings.exists() else {}
    own = folder / "chat_template.jinja"
    source = own.read_text("utf-8") if own.exists() else settings.get("chat_template")
    if not isinstance(source, str):
        return None
    sandbox = import_extra("jinja2.sandbox", "examples").ImmutableSandboxedEnvironment
    template = sandbox(trim_blocks=True, lstrip_blocks=True).from_string(source)
    tokens = {name: settings.get(name) or "" for name in ("bos_token", "eos_token")}
    tokens = {name: x["content"] if isinstance(x, dict) else x for name, x in tokens.items()}
    return lambda messages: template.render(messages=messages, add_generation_prompt=True, **tokens)


def sample(logits, temperature, top_p, rng):
    """Draw from the likeliest tokens that together have the probability `top_p`."""
    if not temperature:
        return int(logits.argmax())
    weights = np.exp((logits.astype("float64") - logits.max()) / temperature)
    # A token below this bound cannot be among them, which saves sorting the whole vocabulary.
    (likely,) = np.nonzero(weights >= (1 - top_p) / len(weights))
    order = likely[np.argsort(-weights[likely])]
    totals = np.cumsum(weights[order])
    kept = totals[: np.searchsorted(totals, top_p * weights.sum()) + 1]
    return int(order[np.searchsorted(kept, rng.uniform(0, kept[-1]))])


class Chat:
    """A conversation. The cache keeps the tokens of earlier turns, so each is read only once."""

    def __init__(self, folder, quantize, context):
        model = llama.load(folder)
        if quantize != "none":
            nn.Quantize(quantize).visit("", model)
        self.ends, self.context = np.array(model.config.eos_token_id, ndmin=1).tolist(), context
        self.compiled = model.jit(llama.SPEC, out_format="numpy")
        self.cache = self.compiled["create_cache"](context)
        self.sequences = state_of(self.cache)
        self.sequences.add_sequence(0)
        self.tokenizer, self.template = llama.load_tokenizer(folder), chat_template(folder)
        self.messages, self.cached = [], []

    def step(self, method, tokens):
        """Add `tokens` to the cache, and return the logits of the next one."""
        with self.sequences.step([0], [len(tokens)]):
            logits = self.compiled[method](np.array([tokens], "int64"), self.cache)
        self.cached += tokens
        return logits.ravel()

    def reply(self, message, limit, choose, show):
        """Answer with at most `limit` tokens, and give `show` each new piece of text."""
        messages = [*self.messages, {"role": "user", "content": message}]
        # A model without a template continues the text.
        text = self.template(messages) if self.template else "".join(x["content"] for x in messages)
        prompt = self.tokenizer.encode(text, add_special_tokens=not self.template).ids
        if not 0 < len(prompt) < self.context:
            raise weft.WeftError(f"the text has {len(prompt)} tokens; --context is {self.context}")
        known = min(len(self.cached), len(prompt) - 1)
        known = next((at for at in range(known) if self.cached[at] != prompt[at]), known)
        self.sequences.popn(0, len(self.cached) - known)
        del self.cached[known:]

        start = perf_counter()
        logits = self.step("prefill", prompt[known : known + PROMPT_STEP])
        for at in range(known + PROMPT_STEP, len(prompt), PROMPT_STEP):
            logits = self.step("prefill", prompt[at : at + PROMPT_STEP])
        middle = perf_counter()
        decoders = import_extra("tokenizers.decoders", "examples")
        stream = decoders.DecodeStream(skip_special_tokens=True)
        for _ in range(min(limit, self.context - len(prompt))):
            if (token := choose(logits)) in self.ends:
                break
            show(stream.step(self.tokenizer, token) or "")
            logits = self.step("decode", [token])
        end = perf_counter()

        answer = self.cached[len(prompt) :]
        text = self.tokenizer.decode(answer)
        self.messages = [*messages, {"role": "assistant", "content": text}]
        counts = {"text": text, "prompt_tokens": len(prompt), "tokens": len(answer)}
        return {**counts, "prefill_seconds": middle - start, "decode_seconds": end - middle}


def typed_messages():
    print("Type a message. End the chat with Ctrl-D.", file=sys.stderr)
    while True:
        try:
            message = input("> ")
        except EOFError:
            return
        if message.strip():
            yield message


def main():
    parser = argparse.ArgumentParser(description="Chat with a Llama-style model.")
    parser.add_argument("--model", default=llama.REPOSITORY, help="a folder, or a name on the Hub")
    parser.add_argument("--quantize", choices=("none", "q8", "q4"), default="none")
    parser.add_argument("--prompt", help="answer this one message")
    parser.add_argument("--tokens", type=int, default=512, help="the most in an answer")
    parser.add_argument("--context", type=int, default=4096, help="the most tokens in the chat")
    parser.add_argument(
        "--temperature", type=float, default=0.6, help="0 takes the likeliest token"
    )
    parser.add_argument("--top-p", type=float, default=0.9)
    parser.add_argument("--seed", type=int, help="makes the draws repeatable")
    parser.add_argument("--json", action="store_true", help="decode greedily, and print timings")
    args = parser.parse_args()
    if args.json and args.prompt is None:
        parser.error("--json needs --prompt")
    if min(args.tokens, args.context) < 1:
        parser.error("--tokens and --context must be positive")
    if not (args.temperature >= 0 and 0 < args.top_p <= 1):
        parser.error("--temperature cannot be negative, and --top-p must be in (0, 1]")
    chat = Chat(llama.checkpoint_folder(args.model), args.quantize, args.context)
    if args.json:
        print(json.dumps(chat.reply(args.prompt, args.tokens, lambda x: int(x.argmax()), len)))
        return
    rng = np.random.default_rng(args.seed and abs(args.seed))
    for message in typed_messages() if args.prompt is None else [args.prompt]:
        chat.reply(
            message,
            args.tokens,
            lambda logits: sample(logits, args.temperature, args.top_p, rng),
            lambda text: print(text, end="", flush=True),
        )
        print()


if __name__ == "__main__":
    try:
        main()
    except (weft.WeftError, OSError, ValueError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
