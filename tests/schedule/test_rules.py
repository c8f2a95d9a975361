import numpy as np
import pytest

import weft
from support import loop_nests
from weft.builder import te
from weft.dsl import T
from weft.ir import find_all, tir
from weft.runtime.cpu import describe_cpu
from weft.schedule.rules import Choices, schedule_for_cpu, segment_kernel

CPUS = [describe_cpu("x86_64-unknown-linux-gnu", name) for name in ("haswell", "skylake-avx512")]
n, m = tir.Var("n", "int64"), tir.Var("m", "int64")


def summed(shape, extents, term, name="out"):
    steps = [te.reduce_axis((0, extent), f"k{i}") for i, extent in enumerate(extents)]
    return te.compute(shape, lambda *at: te.sum(term(*at, *steps), axis=steps), name=name)


def dense(rows, columns, depth=9):
    x, w = te.placeholder((rows, depth), name="x"), te.placeholder((depth, columns), name="w")
    return te.create_prim_func(
        [x, w, summed((rows, columns), [depth], lambda i, j, k: x[i, k] * w[k, j])]
    )


def batched_transposed():
    x, w = te.placeholder((3, n, 5), name="x"), te.placeholder((3, m, 5), name="w")
    out = summed((3, n, m), [5], lambda b, i, j, k: x[b, i, k] * w[b, j, k])
    return te.create_prim_func([x, w, out])


def grouped(size):
    x, w = te.placeholder((n, 15), name="x"), te.placeholder((5, 3 * size), name="w")
    out = summed((n, 3 * size), [5], lambda i, f, c: x[i, f // size * 5 + c] * w[c, f])
    return te.create_prim_func([x, w, te.compute(out.shape, lambda *at: out[at] + 1.0)])


def blocked_channels():
    x, w = te.placeholder((2, 7, 4), name="x"), te.placeholder((2, 2, 4, 16), name="w")

    def term(block, i, lane, c):
        f = block * 16 + lane
        return x[c // 4, i, c % 4] * w[f // 16, c // 4, c % 4, f % 16]

    return te.create_prim_func([x, w, summed((2, 7, 16), [8], term)])


def convolution():
    x, w = te.placeholder((2, 3, 7, 7), name="x"), te.placeholder((20, 3, 3, 3), name="w")

    def padding(b, c, i, j):
        inside = tir.logical_and(i >= 1, i < 8, j >= 1, j < 8)
        return tir.if_then_else(inside, x[b, c, i - 1, j - 1], 0.0)

    pad = te.compute((2, 3, 9, 9), padding, name="pad")
    conv = summed(
        (2, 20, 7, 7),
        [3, 3, 3],
        lambda b, o, i, j, c, r, s: pad[b, c, i + r, j + s] * w[o, c, r, s],
        "conv",
    )
    return te.create_prim_func(
        [x, w, te.compute(conv.shape, lambda *at: tir.maximum(conv[at], 0.0))]
    )


def attention():
    q, k, v = (te.placeholder((2, n, 3, 8), name=name) for name in "qkv")
    scores = summed(
        (2, 3, n, n), [8], lambda b, h, i, j, d: q[b, i, h, d] * k[b, j, h, d], "scores"
    )
    weights = te.compute(
        scores.shape, lambda *at: tir.intrinsic("exp", scores[at] * 0.1), name="weights"
    )
    total = summed((2, 3, n), [n], lambda b, h, i, j: weights[b, h, i, j], "total")
    mixed = summed(q.shape, [n], lambda b, i, h, d, j: weights[b, h, i, j] * v[b, j, h, d], "mixed")
    out = te.compute(q.shape, lambda b, i, h, d: mixed[b, i, h, d] / total[b, h, i])
    return te.create_prim_func([q, k, v, out])


@T.prim_func
def three_loops(A: T.Buffer((13, 9)), B: T.Buffer((9, 40)), C: T.Buffer((13, 40))):
    for i in range(13):
        for j in range(40):
            C[i, j] = T.float32(0)
            for k in range(9):
                C[i, j] = C[i, j] + A[i, k] * B[k, j]


@T.prim_func
def accumulating(A: T.Buffer((13, 9)), B: T.Buffer((9, 40)), C: T.Buffer((13, 40))):
    for i, k, j in T.grid(13, 9, 40):
        C[i, j] += A[i, k] * B[k, j]


@T.prim_func
def into_a_corner(A: T.Buffer((n, 9)), B: T.Buffer((9, 40)), C: T.Buffer((m, 50))):
    for i, j in T.grid(n, 40):
        C[i, j] = T.float32(0)
        for k in range(9):
            C[i, j] += A[i, k] * B[k, j]


PRODUCTS = {
    "symbolic rows": lambda: dense(n, 40),
    "symbolic columns": lambda: dense(13, m),
    "symbolic depth": lambda: dense(n, 40, m),
    "several panels in a copy": lambda: dense(13, 2040, 3),
    "fused epilogue": lambda: loop_nests.dense_relu,
    "batched, transposed": batched_transposed,
    "convolution": convolution,
    "blocked channels": blocked_channels,
    "groups of 4": lambda: grouped(4),
    "groups of 24": lambda: grouped(24),
    "groups of 40": lambda: grouped(40),
    "attention": attention,
    "three plain loops": lambda: three_loops,
    "accumulating": lambda: accumulating,
    "a result of unrelated sizes": lambda: into_a_corner,
}


def kinds(func):
    return {loop.kind for loop in find_all(func, tir.For)}


@pytest.mark.parametrize("cpu", CPUS, ids=lambda cpu: cpu.name)
@pytest.mark.parametrize("name", PRODUCTS)
def test_products_get_a_register_tile(name, cpu):
    original = PRODUCTS[name]()
    scheduled = schedule_for_cpu(original, cpu).func
    assert {tir.ForKind.UNROLLED, tir.ForKind.VECTORIZED} <= kinds(scheduled)
    assert any(buffer.scope() == "local" for buffer in find_all(scheduled, tir.Buffer))
    loop_nests.assert_sound(scheduled, original, size=13)


@pytest.mark.parametrize(
    "make", [lambda: dense(n, 40), lambda: dense(1, 70), convolution, lambda: grouped(12)]
)
def test_constant_weights_are_packed_by_the_caller(make):
    scheduled = schedule_for_cpu(make(), CPUS[0], constants=[1])
    assert list(scheduled.packings) == [1]
    loop_nests.assert_sound(scheduled.func, make(), packings=scheduled.packings)


@pytest.mark.parametrize("make", [lambda: loop_nests.softmax, attention])
def test_stages_share_one_parallel_loop(make):
    scheduled = schedule_for_cpu(make(), CPUS[0]._replace(cores=2)).func
    (loop,) = [each for each in tir.statements(scheduled.body) if isinstance(each, tir.For)]
    assert loop.kind is tir.ForKind.PARALLEL
    loop_nests.assert_sound(scheduled, make())


def test_tasks_that_share_a_head_read_keys_and_values_that_were_packed_once():
    scheduled = schedule_for_cpu(attention(), CPUS[0]._replace(cores=16)).func
    *copies, tasks = [x for x in tir.statements(scheduled.body) if isinstance(x, tir.For)]
    assert [each.kind for each in (*copies, tasks)] == [tir.ForKind.PARALLEL] * 3
    loop_nests.assert_sound(scheduled, attention(), size=5)


def test_a_window_that_strides_has_its_vectors_along_the_results():
    x = te.placeholder((3, 20, 40), name="x")
    pooled = summed((3, 8, 18), [5, 5], lambda c, i, j, r, s: x[c, 2 * i + r, 2 * j + s])
    func = te.create_prim_func([x, pooled])
    scheduled = schedule_for_cpu(func, CPUS[0]).func
    (remark,) = scheduled.remarks
    assert remark.rule == "window" and remark.details["lanes"] == 8
    loop_nests.assert_sound(scheduled, func)


def test_short_rows_go_through_the_stages_several_at_a_time():
    x, j = te.placeholder((35, 12), name="x"), te.reduce_axis((0, 12), "j")
    total = te.compute((35,), lambda i: te.sum(x[i, j] * x[i, j], axis=j), name="total")
    scale = te.compute((35,), lambda i: tir.intrinsic("exp", -total[i]), name="scale")
    func = te.create_prim_func([x, te.compute(x.shape, lambda i, j: x[i, j] * scale[i])])
    scheduled = schedule_for_cpu(func, CPUS[0]).func
    assert [r.details["lanes"] for r in scheduled.remarks if r.block == "scale"] == [8]
    loop_nests.assert_sound(scheduled, func)


def depthwise(batch, side, taps, channels=40):
    x = te.placeholder((batch, side, 3, channels), name="x")
    w, margin = te.placeholder((taps, taps, channels), name="w"), taps // 2

    def padding(b, i, j, c):
        inside = tir.logical_and(i >= margin, i < side + margin, j >= margin, j < 3 + margin)
        return tir.if_then_else(inside, x[b, i - margin, j - margin, c], 0.0)

    pad = te.compute((batch, side + 2 * margin, 3 + 2 * margin, channels), padding, name="pad")
    conv = summed(
        x.shape, [taps, taps], lambda b, i, j, c, r, s: pad[b, i + r, j + s, c] * w[r, s, c]
    )
    return te.create_prim_func([x, w, te.compute(x.shape, lambda *at: tir.maximum(conv[at], 0.0))])


@pytest.mark.parametrize("sizes", [(1, 8, 3), (n, 2, 3), (1, n, 3), (1, 8, 5), (n, 2, 5)], ids=str)
def test_a_window_over_channels_is_one_pass_with_its_padding_and_epilogue(sizes):
    scheduled = schedule_for_cpu(depthwise(*sizes), CPUS[0]._replace(cores=2)).func
    (kept,) = find_all(scheduled, tir.AllocBuffer)
    assert kept.buffer.scope() == "local"
    loop_nests.assert_sound(scheduled, depthwise(*sizes), size=3)


def test_the_threads_of_a_window_do_not_count_on_a_symbolic_batch():
    scheduled = schedule_for_cpu(depthwise(n, 8, 3), CPUS[0]._replace(cores=2)).func
    (shared,) = [each for each in find_all(scheduled, tir.For) if each.kind is tir.ForKind.PARALLEL]
    assert weft.analysis.arith.can_prove_equal(shared.extent, n * 8)


@pytest.mark.parametrize("name", ["blur", "hazards"])
def test_other_kernels_keep_their_results(name):
    original = getattr(loop_nests, name)
    scheduled = schedule_for_cpu(original, CPUS[0]).func
    assert tir.ForKind.VECTORIZED in kinds(scheduled)
    loop_nests.assert_sound(scheduled, original)


@pytest.mark.parametrize("sizes", [(0, 40, 9), (13, 0, 9), (13, 40, 0)])
def test_an_empty_axis_needs_no_tile(sizes):
    loop_nests.assert_same_results(schedule_for_cpu(dense(*sizes), CPUS[0]).func, dense(*sizes))


def test_a_sum_over_a_symbolic_size_that_is_zero_is_zero():
    result = np.ones((13, 40), "float32")
    weft.compile(dense(13, 40, m))(np.ones((13, 0), "float32"), np.ones((0, 40), "float32"), result)
    assert not result.any()


def test_a_kernel_of_many_stages_is_scheduled_in_segments(monkeypatch):
    monkeypatch.setattr(segment_kernel, "_MAX_STAGES", 3)
    x = first = te.placeholder((2, n, 16), name="x")
    once, often = (te.placeholder((16, 16), name=name) for name in ("once", "often"))

    def layer(x, w, number):
        y = summed(x.shape, [16], lambda b, i, j, k: x[b, i, k] * w[k, j], f"y{number}")
        return te.compute(x.shape, lambda *at: y[at] * 0.1 + first[at], f"x{number}")

    for number, w in enumerate([often, once, often, often]):
        x = layer(x, w, number)
    original = te.create_prim_func([first, once, often, x])
    assert len(segment_kernel.segments_of(original)) == 3
    scheduled = schedule_for_cpu(original, CPUS[0], constants=[1, 2])
    assert list(scheduled.packings) == [1]
    loop_nests.assert_sound(scheduled.func, original, packings=scheduled.packings)


@pytest.mark.parametrize("shape", [(131, 150), (n, 200)])
def test_a_large_transpose_goes_through_square_tiles(shape):
    x = te.placeholder(shape, name="x")
    shifted = te.compute(
        shape[::-1], lambda i, j: tir.if_then_else(i > 0, x[j, i - 1], 0.0) * 2.0, name="y"
    )
    original = te.create_prim_func([x, shifted])
    scheduled = schedule_for_cpu(original, CPUS[0]).func
    assert find_all(weft.passes.loop.lower(scheduled), tir.Shuffle)
    given, result = loop_nests.arguments(original, size=21)
    weft.compile(scheduled)(given, result)
    np.testing.assert_array_equal(result, 2 * np.pad(given, [(0, 0), (1, 0)])[:, :-1].T)


def test_every_offered_choice_is_correct():
    original, defaults = dense(50, 40), Choices()
    schedule_for_cpu(original, CPUS[0], choices=defaults)
    rng = np.random.default_rng(0)
    for _ in range(6):
        decisions = {name: int(rng.choice(offers)) for name, offers in defaults.offered.items()}
        scheduled = schedule_for_cpu(original, CPUS[0], choices=Choices(decisions))
        loop_nests.assert_same_results(scheduled.func, original)


def batch_of_rows(epilogue):
    x, w = te.placeholder((n, m, 9), name="x"), te.placeholder((9, 40), name="w")
    extra = te.placeholder((n, m, 40), name="extra")
    product = summed((n, m, 40), [9], lambda b, i, j, k: x[b, i, k] * w[k, j], "product")
    out = te.compute(product.shape, lambda b, i, j: product[b, i, j] + epilogue(extra, b, i, j))
    return te.create_prim_func([x, w, extra, out])


@pytest.mark.parametrize(
    ("epilogue", "views"),
    [
        (lambda extra, b, i, j: extra[b, i, j], 3),
        (lambda extra, b, i, j: extra[0, i, j], 0),
        (lambda extra, b, i, j: extra[b, i, j] * extra[b, 0, j], 0),
        (lambda extra, b, i, j: extra[b, i, j] + i.astype("float32"), 0),
    ],
)
def test_axes_merge_unless_something_tells_them_apart(epilogue, views):
    original = batch_of_rows(epilogue)
    scheduled = schedule_for_cpu(original, CPUS[0], constants=[1])
    assert len(find_all(scheduled.func, tir.DeclBuffer)) == views
    loop_nests.assert_sound(scheduled.func, original, size=5, packings=scheduled.packings)
