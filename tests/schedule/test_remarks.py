"""Remarks say how each kernel was scheduled, and no product or window falls back silently."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import weft
from support.command_line import weft as run_weft
from weft import passes
from weft.ir import dtype_info, find_all, load_json, save_json, tir
from weft.passes.loop.rewriting import walk_statements
from weft.schedule import ScheduleError
from weft.schedule.rules import contraction

TARGETS = {
    "AVX2": "llvm -mtriple=x86_64-unknown-linux-gnu -mcpu=haswell",
    "AVX-512": "llvm -mtriple=x86_64-unknown-linux-gnu -mcpu=skylake-avx512",
    "NEON": "llvm -mtriple=aarch64-unknown-linux-gnu",
}
MODEL = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def scan(A: T.Buffer((50, 48), "float32"), B: T.Buffer((50, 48), "float32")):
        for j in range(48):
            B[0, j] = A[0, j]
        for i in range(49):
            for j in range(48):
                B[i + 1, j] = B[i, j] + A[i + 1, j]

    @R.function
    def main(x: R.Tensor((50, 96), "float32"), w: R.Tensor((96, 48), "float32")):
        y = R.matmul(x, w)
        return R.call_tir(Module.scan, (y,), R.Tensor((50, 48), "float32"))
"""
ARGUMENTS = np.ones((50, 96), "float32"), np.ones((96, 48), "float32")


def model():
    return weft.parse(MODEL, filename="folder/model.py")


def test_remarks_name_the_rule_the_tile_and_the_line():
    remarks = {each.rule: each for each in weft.compile(model(), TARGETS["AVX-512"]).remarks}
    product, lifting = remarks["product"], remarks["lifting"]
    assert (product.kernel, product.kind, product.location.line) == ("matmul", "applied", 14)
    assert product.details["lanes"] == 16
    assert product.details["rows"] > 1 and product.details["columns"] == 48
    assert (lifting.kernel, lifting.kind, lifting.location.line) == ("scan", "declined", 8)
    assert str(lifting).startswith("folder/model.py:8: scan: lifting declined: the loops keep")


def test_a_product_that_loses_its_tile_says_so_and_why(monkeypatch):
    def refuse(*_):
        raise ScheduleError("no room")

    monkeypatch.setattr(contraction._Tiling, "apply", refuse)
    monkeypatch.setenv("WEFT_CACHE_DIR", "")
    executable = weft.compile(model())
    said = [(each.kind, each.message) for each in executable.remarks if each.rule == "product"]
    assert said == [("declined", "no room"), ("fallback", "it has no register tile")]
    assert "FALLBACK" in weft.VirtualMachine(executable).profile("main", *ARGUMENTS).table()
    assert np.asarray(executable(*ARGUMENTS))[-1, 0] == 50 * 96


def test_remarks_last_through_json_the_cache_and_an_artifact(tmp_path):
    remarks = weft.compile(model()).remarks
    assert weft.compile(model()).remarks == remarks
    scheduled = passes.ApplyDefaultSchedule()(passes.get_pipeline("fuse")(model()))
    assert weft.compile(load_json(save_json(scheduled))).remarks == remarks
    weft.compile(model()).save(tmp_path / "model.weft")
    loaded = weft.runtime.load_module(tmp_path / "model.weft")
    assert [str(each) for each in loaded.remarks] == [
        str(r).removeprefix("folder/") for r in remarks
    ]
    rows = weft.VirtualMachine(loaded).profile("main", *ARGUMENTS).rows
    assert next(row.schedule for row in rows if row.name == "matmul").startswith("product ")


def test_the_command_line_shows_remarks(tmp_path):
    path = tmp_path / "model.py"
    path.write_text(MODEL)
    assert (
        "model.py:14: matmul, block `matmul`: product applied"
        in run_weft("compile", path, "--remarks").out
    )
    assert "product" not in run_weft("compile", path).out.replace(str(tmp_path), "")
    remarks = json.loads(run_weft("compile", path, "--remarks", "--json").out)["remarks"]
    assert {"rule": "product", "location": {"file": str(path), "line": 14}}.items() <= remarks[
        0
    ].items()
    assert "product " in run_weft("run", path, "--random", "--profile").out


# The layers of the benchmark, on targets that the host need not be able to run.


def layers():
    pytest.importorskip("onnx")
    return runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "random_layers.py"))


KINDS = (
    *("dense", "matrix_vector", "output_layer", "matmul", "batched_matmul"),
    *("attention", "masked_attention", "grouped_attention"),
    *("pointwise_conv", "conv2d", "few_channel_conv2d", "grouped_conv", "depthwise_conv", "conv3d"),
    *("conv1d", "few_channel_conv1d", "depthwise_conv1d", "transposed_conv1d", "transposed_conv2d"),
    *("max_pool", "average_pool", "global_pool", "reduction"),
)


def updates(func):
    """The stores of a lowered kernel that combine a term with what they store to."""
    stores = (each for each in walk_statements(func.body) if isinstance(each, tir.BufferStore))
    return [
        store
        for store in stores
        if any(load.buffer is store.buffer for load in find_all(store.value, tir.BufferLoad))
    ]


def assert_fast(mod, target):
    """By the remarks, and apart from them by the lowered code, each sum runs on whole vectors."""
    scheduled = passes.ApplyDefaultSchedule(target)(passes.get_pipeline("fuse")(mod))
    kernels = {name: func for name, func in scheduled.items() if isinstance(func, tir.PrimFunc)}
    for name, func in passes.loop.lower(weft.IRModule(kernels), target=target).items():
        missed = [r for r in func.remarks if r.kind != "applied" and r.rule != "padding in cache"]
        assert not [(r.kind, r.rule, r.message) for r in missed], name
        terms = [load for store in updates(func) for load in find_all(store.value, tir.BufferLoad)]
        vectors = [load.indices[0] for load in terms if dtype_info(load.dtype).is_vector]
        assert vectors or not terms, name
        assert all(isinstance(index, tir.Ramp) and int(index.stride) <= 4 for index in vectors), (
            name
        )
    return [remark for func in kernels.values() for remark in func.remarks]


def check_layer(kind, seed, target, is_symbolic):
    module = layers()
    layer = module["draw_layer"](module[kind], seed)
    mod = weft.frontends.from_onnx(layer.model, layer.symbolic_shapes if is_symbolic else None)
    remarks = assert_fast(mod, TARGETS[target])
    tiles = [each.details for each in remarks if each.rule == "product"]
    if kind in ("dense", "output_layer", "pointwise_conv", "conv2d", "conv1d"):
        assert [tile["prepacked"] for tile in tiles] == [True], layer.sizes
    if kind in ("attention", "masked_attention"):
        assert len(tiles) == 2 and all(tile["rows"] > 3 for tile in tiles), layer.sizes


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", KINDS)
def test_no_layer_falls_back(kind, target):
    seed = list(TARGETS).index(target)
    check_layer(kind, seed, target, is_symbolic=(seed + KINDS.index(kind)) % 2)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10, 20))
@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", KINDS)
def test_no_layer_of_many_falls_back(kind, target, is_symbolic, seed):
    check_layer(kind, seed, target, is_symbolic)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("queries", "keys", "features", "options"),
    [
        (1500, 1500, 64, ""),
        (315, 315, 80, ""),
        ('"n"', '"m"', 64, 'causal_mask="BottomRight"'),
        (333, 333, 64, 'causal_mask="TopLeft", window_size=64'),
    ],
)
def test_attention_with_grouped_heads_keeps_its_tiles(queries, keys, features, options, target):
    shared = f'R.Tensor((1, {keys}, 2, {features}), "float32")'
    mod = weft.parse(f"""
@R.function
def main(q: R.Tensor((1, {queries}, 8, {features}), "float32"), k: {shared}, v: {shared}):
    return R.nn.attention(q, k, v, {options})
""")
    remarks = assert_fast(weft.IRModule.from_expr(mod), TARGETS[target])
    rules = [each.rule for each in remarks if "for one row" not in each.message]
    assert rules.count("product") == 2 and "shared loops" in rules


def test_decoding_reads_the_cache_in_place_and_once_for_the_heads_that_share_it():
    shared, bias = 'R.Tensor((2, "m", 2, 16), "float32")', 'R.Tensor((8, "n", "m"), "float32")'
    func = weft.parse(f"""
@R.function
def main(q: R.Tensor((2, "n", 8, 16), "float32"), k: {shared}, v: {shared}, bias: {bias}):
    return R.nn.attention(q, k, v, bias, causal_mask="BottomRight", window_size=30)
""")
    mod = weft.IRModule.from_expr(func)
    executable = weft.compile(mod)
    for target in TARGETS.values():
        remarks = weft.compile(mod, target).remarks
        tiles = [r for r in remarks if r.rule == "product" and "for one row" in r.message]
        assert len(tiles) == 2 and all(tile.details["rows"] > 1 for tile in tiles)
        assert not any(f"`{name}` is packed" in tile.message for tile in tiles for name in "kv")
    for n, m in (1, 37), (1, 1), (1, 0), (0, 5), (3, 37):
        shapes = (2, n, 8, 16), (2, m, 2, 16), (2, m, 2, 16), (8, n, m)
        arrays = [np.random.default_rng(m).normal(size=each).astype("float32") for each in shapes]
        expected = weft.interpret(mod)["main"](*arrays)
        np.testing.assert_allclose(executable(*arrays), expected, atol=1e-5)


@pytest.mark.parametrize("kind", [*KINDS, "softmax", "transpose", "concat", "instance_norm"])
def test_a_layer_gives_onnx_runtimes_result(kind):
    """With the schedule of another target, too, which the host runs on its own vectors."""
    module, number = layers(), len(kind)
    layer = module["draw_layer"](module[kind], number, shrink=8)
    mod = weft.frontends.from_onnx(layer.model, layer.symbolic_shapes if number % 2 else None)
    target = list(TARGETS.values())[number % 3]
    scheduled = passes.ApplyDefaultSchedule(target)(passes.get_pipeline("fuse")(mod))
    session = pytest.importorskip("onnxruntime").InferenceSession(layer.model.SerializeToString())
    (expected,) = session.run(None, layer.inputs)
    actual = np.asarray(weft.compile(scheduled)(*layer.inputs.values()))
    np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max(), rtol=0)
