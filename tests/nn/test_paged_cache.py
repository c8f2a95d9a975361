"""The paged KV cache against a list of keys and values for each sequence."""

import json
import os
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

import weft
from support import paged_model
from support.paged_model import FEATURES, HEADS, KEY_HEADS, LAYERS
from weft import compat, nn
from weft.ir import assert_structural_equal, find_all, relax, tir
from weft.nn.llm import PagedKVCache, RopeMode, TIRPagedKVCache, kv_cache, state_of
from weft.runtime import ExecutionError, ShapeTuple, get_global_func
from weft.testing import requires_opencl


@cache
def exported(**options):
    return paged_model.export(nn, kv_cache, relax.ShapeExpr, **options)


@cache
def machine(way="compiled"):
    if way == "interpreter":
        return weft.interpret(exported())
    if way == "opencl":
        return weft.compile(exported(target="opencl"), "opencl -opt-level=0")
    return weft.compile(exported(), exec_mode=way)


def create(vm, batch, tokens, slides=0):
    return vm["create"](*(ShapeTuple([each]) for each in (batch, tokens, slides)))


def rotated(x, positions):
    """(tokens, heads, features), with the two halves of each head as complex numbers."""
    half = FEATURES // 2
    turns = np.exp(1j * np.multiply.outer(positions, 100.0 ** (-np.arange(half) / half)))
    pairs = (x[..., :half] + 1j * x[..., half:]) * turns[:, None]
    return np.concatenate([pairs.real, pairs.imag], -1)


def attended(visible):
    """The model's result for the last of the tokens `visible`."""
    results = []
    for layer in range(LAYERS):
        q, k, v = np.split(np.array(visible) * (1 + layer), [HEADS, HEADS + KEY_HEADS], 1)
        q, k = (rotated(x, np.arange(len(visible))) for x in (q, k))
        k, v = (x.repeat(HEADS // KEY_HEADS, 1) for x in (k, v))
        weights = np.exp(np.einsum("hd,jhd->jh", q[-1], k) * 0.2)
        results.append(np.einsum("jh,jhd->hd", weights / weights.sum(0), v))
    return np.concatenate(results)


class Mirror:
    """A cache, and the tokens that each of its sequences should hold."""

    def __init__(self, vm, batch=4, tokens=400, slides=0, seed=0):
        self.vm, self.cache = vm, create(vm, batch, tokens, slides)
        self.state, self.rng = state_of(self.cache), np.random.default_rng(seed)
        self.tokens, self.windows = {}, {}

    def add(self, name):
        self.state.add_sequence(name)
        self.tokens[name] = []

    def fork(self, parent, child, position):
        self.state.fork_sequence(parent, child, position)
        self.tokens[child] = self.tokens[parent][:position]

    def pop(self, name, count):
        self.state.popn(name, count)
        del self.tokens[name][len(self.tokens[name]) - count :]

    def remove(self, name):
        self.state.remove_sequence(name)
        del self.tokens[name]

    def draw(self, count):
        return self.rng.standard_normal((count, HEADS + 2 * KEY_HEADS, FEATURES), "float32")

    def check(self, names, lengths, qkv, contexts, parents=None):
        is_decoding = max(lengths) == 1
        with self.state.step(names, lengths, parents):
            function = self.vm["decode" if is_decoding else "prefill"]
            result, positions = function(qkv[:, None] if is_decoding else qkv[None], self.cache)
        actual = np.asarray(result).reshape(len(qkv), -1, FEATURES)
        np.testing.assert_allclose(actual, list(map(attended, contexts)), atol=3e-4)
        assert np.asarray(positions).tolist() == [len(each) - 1 for each in contexts]

    def step(self, names, lengths):
        qkv, contexts = self.draw(sum(lengths)), []
        for name, token in zip(np.repeat(names, lengths), qkv, strict=True):
            self.tokens[name].append(token)
            contexts.append(list(self.tokens[name]))
        self.check(names, lengths, qkv, contexts)
        for name, (window, sinks) in self.windows.items():
            if name in names:
                del self.tokens[name][sinks : max(len(self.tokens[name]) - window + sinks, sinks)]

    def wander(self, moves, slides=False):
        rng = self.rng
        for new in range(moves):
            names = [int(each) for each in rng.permutation(list(self.tokens))]
            move, length = rng.random(), len(self.tokens[names[0]]) if names else 0
            if not names or (move < 0.1 and len(names) < 4):
                self.add(new)
                if slides:
                    self.windows[new] = int(rng.integers(20, 40)), int(rng.choice([0, 3, 16, 19]))
                    self.state.enable_sliding_window_for_seq(new, *self.windows[new])
            elif move < 0.25 and len(names) < 4:
                self.fork(names[0], new, int(rng.integers(length + 1)))
            elif move < 0.35:
                self.pop(names[0], int(rng.integers(length + 1)))
            elif move < 0.4 or length > 60:
                self.remove(names[0])
            else:
                batch = names[: rng.integers(1, len(names) + 1)]
                self.step(batch, rng.integers(1, rng.choice([2, 2, 20]), len(batch)).tolist())
            assert self.state.get_total_sequence_length() == sum(map(len, self.tokens.values()))


@pytest.mark.parametrize("way", ["interpreter", "bytecode", "compiled"])
def test_sequences_that_fork_pop_and_grow_see_their_own_past(way):
    mirror = Mirror(machine(way))
    room = mirror.state.get_num_available_pages()
    mirror.wander(120 if way == "compiled" else 16)
    mirror.state.clear()
    assert mirror.state.empty() and mirror.state.get_num_available_pages() == room


@pytest.mark.parametrize("seed", range(3))
def test_a_sliding_window_keeps_its_sinks_and_frees_its_pages(seed):
    Mirror(machine(), slides=1, seed=seed).wander(90, slides=True)
    mirror = Mirror(machine(), batch=1, tokens=32, slides=1, seed=seed)
    mirror.add(0)
    mirror.windows[0] = 20, 1 + seed
    mirror.state.enable_sliding_window_for_seq(0, 20, 1 + seed)
    for _ in range(20):
        mirror.step([0], [9])


@requires_opencl
@pytest.mark.slow
def test_the_cache_lives_on_the_device():
    mirror = Mirror(machine("opencl"))
    assert mirror.cache[0].device.kind == "opencl"
    mirror.wander(25)


def test_a_saved_artifact_runs_without_the_compiler(tmp_path):
    machine().save(tmp_path / "model.weft")
    program = """
import sys, numpy as np
from weft import runtime
vm = runtime.load_module("model.weft")
cache, qkv = vm["create"]([1], [32], [0]), np.load("qkv.npy")
call = lambda name, *args: runtime.get_global_func("vm.builtin.kv_state_" + name)(cache, *args)
call("add_sequence", 0)
for part in (qkv[:, :18], qkv[:, 18:]):
    call("begin_forward", [0], [part.shape[1]])
    result, _ = vm["prefill"](part, cache)
    call("end_forward")
np.save("result.npy", result.numpy())
assert not {"weft.ir", "weft.nn", "llvmlite"} & set(sys.modules)
"""
    qkv = Mirror(machine()).draw(20)
    np.save(tmp_path / "qkv.npy", qkv[None])
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "result.npy")[0, -1], attended(qkv), atol=3e-4)


def test_a_step_calls_no_python_function_and_reads_the_pages_in_place():
    assert_structural_equal(weft.parse(exported().script()), exported())
    called = [each.name for each in machine().program.constants if hasattr(each, "name")]
    assert called == ["vm.builtin.paged_kv_cache_create"]
    scheduled = weft.passes.ApplyDefaultSchedule()(weft.passes.get_pipeline("fuse")(exported()))
    for method in ("prefill", "decode"):
        callees = [each.name_hint for each in find_all(scheduled[method], relax.GlobalVar)]
        kernel = scheduled[next(name for name in callees if "paged_attention" in name)]
        pages = {each.data for each in kernel.buffers[1:3]}
        readers = [
            each
            for each in find_all(kernel, tir.Block)
            if pages & {read.buffer.data for read in each.reads}
        ]
        assert [each.name_hint for each in readers] == ["scores_update", "weighted_update"]
        for loop_kind in (tir.ForKind.UNROLLED, tir.ForKind.VECTORIZED):
            loops = [loop for loop in find_all(kernel, tir.For) if loop.kind is loop_kind]
            assert set(readers) <= set(find_all(loops, tir.Block))


def test_tokens_in_a_tree_see_their_ancestors_and_one_path_is_kept():
    mirror = Mirror(machine())
    for name in (0, 1):
        mirror.add(name)
    mirror.step([0, 1], [14, 3])
    past, other, nodes = mirror.tokens[0], mirror.tokens[1], mirror.draw(8)

    def path(*indices):
        return [*past, *nodes[list(indices)]]

    contexts = [path(0), path(0, 1), path(0, 2), [*other, nodes[3]], [*other, nodes[4]]]
    mirror.check([0, 1], [3, 2], nodes[:5], contexts, [-1, 0, 0, -1, -1])
    with pytest.raises(ExecutionError, match="awaits its commit"):
        mirror.state.fork_sequence(0, 5)
    contexts = [path(0, 2, 5), path(0, 1, 6), path(0, 2, 5, 7)]
    mirror.check([0], [3], nodes[5:], contexts, [-1, 0, 0, 2, 1, 3])
    mirror.state.commit_accepted_token_tree_nodes([0, 1], [5, -1])
    mirror.tokens[0] = contexts[2]
    mirror.step([1, 0], [1, 1])


def test_what_one_sequence_leaves_in_a_page_never_reaches_another():
    mirror = Mirror(machine(), batch=1, tokens=16)
    mirror.add(0)
    with mirror.state.step([0], [16]):
        mirror.vm["prefill"](np.full_like(mirror.draw(16), np.nan)[None], mirror.cache)
    mirror.remove(0)
    mirror.add(1)
    mirror.step([1], [2])


def test_a_full_cache_says_so_and_stays_usable():
    mirror = Mirror(machine(), batch=2, tokens=40)
    for name in range(3):
        mirror.add(name)
    mirror.step([0], [39])
    with pytest.raises(ExecutionError, match=r"full: it holds 40 tokens.* would have 39 \+ 2"):
        mirror.state.begin_forward([0], [2])
    with pytest.raises(ExecutionError, match=r"full: the step needs 3 more page.* 2 are free"):
        mirror.state.begin_forward([1, 2], [17, 1])
    mirror.step([0, 1], [1, 17])


def test_misuse_is_explained_and_loses_nothing():
    mirror = Mirror(machine(), batch=2)
    state, qkv = mirror.state, mirror.draw(2)[None]
    mirror.add(0)
    mirror.step([0], [3])

    def run(method, tokens, lengths):
        with state.step([0], lengths):
            mirror.vm[method](tokens, mirror.cache)

    for action, message in [
        (lambda: mirror.vm["prefill"](qkv, mirror.cache), "call kv_state_begin_forward first"),
        (lambda: run("prefill", qkv, [5]), "another number of tokens"),
        (lambda: run("decode", qkv.swapaxes(0, 1), [2]), "one token for each sequence"),
        (lambda: mirror.vm["prefill"](qkv, None), "must be a tuple"),
        (lambda: state_of(qkv), "expected a paged KV cache"),
        (lambda: state.add_sequence(0), "has a sequence 0 already"),
        (lambda: state.begin_forward([1], [1]), "has no sequence 1"),
        (lambda: state.begin_forward([0, 0], [1, 1]), "distinct sequences"),
        (lambda: state.begin_forward([0], [0]), "at least one token"),
        (lambda: state.begin_forward([0], [2], [1, -1]), "each parent before its children"),
        (lambda: state.begin_forward([0], [2], [-1]), "2 nodes, but 1 parents"),
        (lambda: state.popn(0, 4), "cannot pop 4"),
        (lambda: state.fork_sequence(0, 1, 4), "cannot fork at 4"),
        (lambda: state.enable_sliding_window_for_seq(0, 8, 0), "support_sliding_window"),
        (lambda: state.commit_accepted_token_tree_nodes([0], [0]), "no node 0"),
        (lambda: create(mirror.vm, 0, 8), "must be positive"),
    ]:
        with pytest.raises(ExecutionError, match=message):
            action()
    mirror.step([0], [1])


@pytest.mark.parametrize(
    ("mode", "dtype"), [(RopeMode.NORMAL, "float16"), (RopeMode.INLINE, "float32"), (0, "bfloat16")]
)
def test_keys_can_be_read_back_and_are_rotated_in_the_normal_mode(mode, dtype):
    mirror = Mirror(weft.interpret(exported(rope_mode=mode, dtype=dtype)))
    mirror.add(0)
    qkv = mirror.draw(18).astype(dtype)
    with mirror.state.step([0], [18]):
        mirror.vm["prefill"](qkv[None], mirror.cache)
    keys, values = np.zeros((2, LAYERS, 16, KEY_HEADS, FEATURES), dtype)
    get_global_func("vm.builtin.attention_kv_cache_debug_get_kv")(
        mirror.cache, 0, 2, 18, keys, values
    )
    _, k, v = np.split(qkv[2:].astype("float32"), [HEADS, HEADS + KEY_HEADS], 1)
    expected = rotated(k, np.arange(2, 18)) if mode == RopeMode.NORMAL else k
    np.testing.assert_allclose(keys[0].astype("float32"), expected, atol=3e-3)
    np.testing.assert_array_equal(values[1].astype("float32"), 2 * v)


def test_latent_attention_in_two_parts_is_attention_over_the_whole_sequence():
    class Latent(nn.Module):
        def create(self):
            return TIRPagedKVCache("mla", num_hidden_layers=2, qk_head_dim=12, v_head_dim=8)

        def extend(self, q, kv, cache):
            cache = cache.append_mla_kv(1, kv)
            own = cache.self_attention(1, q, kv, nn.split(kv, [8], 3)[0], 0.3)
            return cache.merge_attn_output_inplace(*own, *cache.cross_attention(1, q, 8, 0.3))

        def decode(self, q, kv, cache):
            return cache.append_mla_kv(1, kv).cross_attention(1, q, 8, 0.3)

    def step(n):
        q, kv = (nn.spec.Tensor((1, n, heads, 12), "float32") for heads in (3, 1))
        return {"q": q, "kv": kv, "cache": nn.spec.Object(PagedKVCache)}

    model = Latent().jit({"create": {}, "extend": step("n"), "decode": step(1)}, out_format="numpy")
    rng, cache = np.random.default_rng(0), model["create"]()
    q, kv = (rng.standard_normal((1, 24, heads, 12), "float32") for heads in (3, 1))
    weights = np.exp(np.einsum("ihd,jd->ihj", q[0], kv[0, :, 0]) * 0.3) * np.tri(24)[:, None]
    total = weights.sum(-1)
    state_of(cache).add_sequence(0)
    for method, part in (
        ("extend", slice(0, 5)),
        ("extend", slice(5, 23)),
        ("decode", slice(23, 24)),
    ):
        with state_of(cache).step([0], [part.stop - part.start]):
            result, lse = model[method](q[:, part], kv[:, part], cache)
        expected = weights[part] @ kv[0, :, 0, :8] / total[part, :, None]
        np.testing.assert_allclose(result[0], expected, atol=1e-5)
        np.testing.assert_allclose(lse[0], np.log2(total[part]), atol=1e-5)
    latents = np.zeros((2, 24, 12), "float32")
    state_of(cache).debug_get_kv_mla(0, 0, 24, latents)
    np.testing.assert_array_equal(latents[1], kv[0, :, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attn_kind": "mha_sliding"}, 'all "mha" or all "mla"'),
        ({"rope_scaling": {"rope_type": "dynamic"}}, "no rope type 'dynamic'"),
        ({"rope_scaling": {"rope_type": "yarn"}}, "needs 'factor'"),
        ({"rotary_dim": 32}, "cannot rotate 32"),
        ({"enable_disaggregation": True}, "no disaggregation"),
    ],
)
def test_what_a_cache_cannot_do_is_refused(options, message):
    with pytest.raises(nn.ModelError, match=message):
        paged_model.export(nn, kv_cache, relax.ShapeExpr, **options)


@pytest.mark.oracle
def test_the_same_calls_give_the_same_results_in_tvm():
    python = os.environ.get("WEFT_TVM_PYTHON", sys.executable)
    theirs = json.loads(subprocess.check_output([python, paged_model.__file__]))
    compat.install()
    try:
        ours = paged_model.play()
    finally:
        compat.uninstall()
    for our_step, their_step in zip(ours, theirs, strict=True):
        for actual, expected in zip(our_step, their_step, strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-4)
