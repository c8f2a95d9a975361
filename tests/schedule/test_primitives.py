import numpy as np
import pytest

import weft
from support.awkward_nests import in_place, interleaved, jumps, nested, tiles
from support.loop_nests import assert_sound, blur, dense_relu, hazards, matmul, softmax
from weft.dsl import I, T
from weft.interpreter import run_prim_func
from weft.ir import assert_structural_equal, find_all, tir
from weft.schedule import Schedule, ScheduleError, TensorIntrin


@T.prim_func(private=True)
def two_steps(A: T.Buffer((10,)), C: T.Buffer((10,))):
    B = T.alloc_buffer((10,))
    for i in range(10):
        with T.block("B"):
            vi = T.axis.spatial(10, i)
            B[vi] = A[vi] * T.float32(2)
    for i in range(10):
        with T.block("C"):
            vi = T.axis.spatial(10, i)
            C[vi] = B[vi] + T.float32(1)


def test_split_and_compute_at_give_the_expected_nest():
    @T.prim_func(private=True)
    def expected(A: T.Buffer((10,)), C: T.Buffer((10,))):
        B = T.alloc_buffer((10,))
        for i_0 in T.parallel(3):
            for ax0 in range(4):
                with T.block("B"):
                    vi = T.axis.spatial(10, i_0 * 4 + ax0)
                    T.where(i_0 * 4 + ax0 < 10)
                    B[vi] = A[vi] * T.float32(2)
            for i_1 in T.vectorized(4):
                with T.block("C"):
                    vi = T.axis.spatial(10, i_0 * 4 + i_1)
                    T.where(i_0 * 4 + i_1 < 10)
                    C[vi] = B[vi] + T.float32(1)

    sch = Schedule(two_steps, debug_mask="all")
    outer, inner = sch.split(*sch.get_loops("C"), factors=[None, 4])
    sch.compute_at("B", outer)
    sch.parallel(outer)
    sch.vectorize(inner)
    assert_structural_equal(sch.mod["main"], expected)


@pytest.mark.parametrize(
    ("primitive", "block"), [("compute_inline", "B"), ("reverse_compute_inline", "C")]
)
def test_inlining_leaves_one_block(primitive, block):
    @T.prim_func(private=True)
    def expected(A: T.Buffer((10,)), C: T.Buffer((10,))):
        for i in range(10):
            with T.block("C"):
                vi = T.axis.spatial(10, i)
                C[vi] = A[vi] * T.float32(2) + T.float32(1)

    sch = Schedule(two_steps)
    getattr(sch, primitive)(block)
    assert_structural_equal(sch.func, expected)


def test_a_tiled_matmul_by_hand_compiles_and_agrees_with_numpy():
    sch = Schedule(dense_relu, debug_mask="all")
    sch.compute_inline("D")
    block = sch.get_block("C")
    packed = sch.cache_read(block, 1, "global")
    sch.transform_layout(packed, ("write", 0), lambda k, j: (j // 8, k, j % 8))
    i, j, k = sch.get_loops(block)
    i0, i1 = sch.split(i, [None, 3])
    j0, j1 = sch.split(j, [None, 8])
    sch.reorder(j0, i0, k, i1, j1)
    sch.reverse_compute_at("Y", i0)
    sch.compute_at(packed, j0)
    sch.parallel(j0)
    sch.unroll(i1)
    sch.vectorize(j1)
    start = sch.decompose_reduction(block, k)
    assert (sch.get(start).name_hint, sch.get(block).name_hint) == ("C_init", "C_update")
    rng = np.random.default_rng(0)
    x, w, b = (rng.normal(size=shape).astype("float32") for shape in [(7, 10), (10, 12), (12,)])
    y = np.empty((7, 12), "float32")
    weft.compile(sch.func)(x, w, b, y)
    np.testing.assert_allclose(y, np.maximum(x @ w + b, 0), atol=1e-5)


def loop(sch, block, index):
    return sch.get_loops(block)[index]


def partial_sums(sch):
    sch.rfactor(sch.split(loop(sch, "S", 1), [None, 4])[1], -1)


def tiles_with_a_start(sch):
    i, j, k = sch.get_loops("C")
    (i0, i1), (j0, j1), (k0, k1) = (sch.split(each, [None, 4]) for each in (i, j, k))
    sch.reorder(i0, j0, k0, i1, j1, k1)
    assert sch.get(sch.blockize(i1)).init is not None


def one_tile_at_a_time(sch):
    row = sch.split(loop(sch, "C", 0), [None, 4])[1]
    tile = sch.blockize(row)
    copy = sch.cache_write(tile, 0, "local")
    sch.compute_at(tile, sch.split(loop(sch, copy, 0), [None, 4])[0])
    assert len(sch.get_loops(tile)) == 1


def inside_a_tile(sch):
    sch.compute_at("B", loop(sch, "C", 0))
    assert len(sch.get_loops("B")) == 2


def copy_back_under_a_predicate(sch):
    thread = sch.split(sch.fuse(*sch.get_loops("C")[:2]), [None, 24])[1]
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), thread)


def packed_operand(sch):
    copy = sch.reindex_cache_read("C", 1, "local", lambda i, j, k: (j // 4, k, j % 4))
    assert list(map(int, sch.get(copy).writes[0].buffer.shape)) == [4, 12, 4]


ACCEPTED = {
    "move a tile": (matmul, one_tile_at_a_time),
    "move inside a tile": (tiles, inside_a_tile),
    "fused threads with a tail": (matmul, copy_back_under_a_predicate),
    "two stores to one buffer": (interleaved, lambda sch: sch.compute_at("B", loop(sch, "D", 1))),
    "a loop inside a block": (interleaved, lambda sch: sch.compute_at("E", loop(sch, "D", 1))),
    "new axes for a matched buffer": (
        nested,
        lambda sch: sch.transform_block_layout("row", lambda i: (i // 2, i % 2)),
    ),
    "a result that is updated later": (
        in_place,
        lambda sch: (
            sch.cache_write("C", 0, "local"),
            sch.decompose_reduction("C", loop(sch, "C", 1)),
        ),
    ),
    "cache_inplace": (in_place, lambda sch: sch.cache_inplace("D", "D", "local")),
    "read_at": (matmul, lambda sch: sch.read_at(loop(sch, "C", 1), "C", 1, "local")),
    "write_at": (matmul, lambda sch: sch.write_at(loop(sch, "C", 0), "C", 0, "local")),
    "reindex_cache_read": (matmul, packed_operand),
    "reindex_cache_write": (
        matmul,
        lambda sch: sch.reindex_cache_write("C", 0, "local", lambda i, j, k: (j, i)),
    ),
    "merge": (dense_relu, lambda sch: sch.merge(loop(sch, "C", 1), loop(sch, "D", 1))),
    "loop_partition": (matmul, lambda sch: sch.loop_partition(loop(sch, "C", 2), [2, None, 3])),
    "blockize several": (dense_relu, lambda sch: sch.blockize(["C", "D"])),
    "reorder_block_iter_var": (matmul, lambda sch: sch.reorder_block_iter_var("C", [2, 0, 1])),
    "a swizzle": (blur, lambda sch: sch.transform_layout("B", "B", lambda i, j: (i, j ^ i % 4))),
    "a wider dtype": (two_steps, lambda sch: sch.unsafe_set_dtype("B", 0, "float64")),
    "sampled symbolic tiles": (
        softmax,
        lambda sch: sch.split(loop(sch, "Y", 0), sch.sample_perfect_tile(loop(sch, "Y", 0), 2)),
    ),
    "rfactor with a tail": (softmax, partial_sums),
    "blockize a reduction": (matmul, tiles_with_a_start),
    "overlapping producers": (blur, lambda sch: sch.compute_at("B", loop(sch, "C", 0))),
    "rows of a softmax": (
        softmax,
        lambda sch: [sch.compute_at(b, loop(sch, "Y", 0)) for b in "SEM"],
    ),
    "a reduction after its producer": (
        softmax,
        lambda sch: sch.reverse_compute_at("S", loop(sch, "E", 0)),
    ),
    "fuse symbolic loops": (softmax, lambda sch: sch.parallel(sch.fuse(*sch.get_loops("E")))),
    "pad_einsum": (dense_relu, lambda sch: sch.pad_einsum("C", [4, 8, 3])),
    "reindex a window": (blur, lambda sch: sch.reindex("B", ("read", 0))),
    "set_scope": (two_steps, lambda sch: sch.set_scope("B", 0, "shared")),
    "storage_align": (blur, lambda sch: sch.storage_align("P", 0, 0, 16, 1)),
    "annotate the root": (
        matmul,
        lambda sch: sch.annotate(sch.get_block("root"), "hint", [1, "a"]),
    ),
    "cross-thread reduction": (matmul, lambda sch: sch.bind(loop(sch, "C", 2), "threadIdx.x")),
    "new axes": (
        matmul,
        lambda sch: sch.transform_block_layout("C", lambda i, j, k: (i * 16 + j, k)),
    ),
}


@pytest.mark.parametrize("name", ACCEPTED)
def test_accepted(name):
    original, steps = ACCEPTED[name]
    sch = Schedule(original, debug_mask="all")
    steps(sch)
    assert not weft.ir.structural_equal(sch.func, original)
    assert_sound(sch.func, original)


@T.prim_func
def both_visible(A: T.Buffer((4,)), B: T.Buffer((4,)), C: T.Buffer((4,))):
    for i in range(4):
        with T.block("B"):
            vi = T.axis.spatial(4, i)
            B[vi] = A[vi] * T.float32(2)
    for i in range(4):
        with T.block("C"):
            vi = T.axis.spatial(4, i)
            C[vi] = B[vi] + T.float32(1)


REFUSED = {
    "ahead of a return": (jumps, lambda s: s.reverse_compute_inline("E"), "`return` may keep"),
    "behind a continue": (jumps, lambda s: s.reverse_compute_at("D", loop(s, "B", 0)), "continue"),
    "copy what was skipped": (jumps, lambda s: s.cache_write("C", 0, "local"), "continue"),
    "a consumer of the caller's values": (
        interleaved,
        lambda s: s.cache_write("C", 0, "local", ["D"]),
        "old content",
    ),
    "merge nested loops": (
        interleaved,
        lambda s: s.merge(loop(s, "B", 0), loop(s, "D", 0), loop(s, "B", 1)),
        "none inside another",
    ),
    "merge past a producer": (
        dense_relu,
        lambda s: s.merge(loop(s, "C", 0), loop(s, "Y", 0)),
        "what lies between",
    ),
    "merge a reversal": (
        in_place,
        lambda s: s.merge(loop(s, "B", 1), loop(s, "A", 1)),
        "other iter",
    ),
    "parts too long": (
        matmul,
        lambda s: s.loop_partition(loop(s, "C", 0), [8, None]),
        "fit in the extent",
    ),
    "a bare factor": (matmul, lambda s: s.split(loop(s, "C", 0), 4), "`factors` is a list"),
    "a bare buffer index": (matmul, lambda s: s.reindex("C", 0), "a buffer is given as"),
    "into an output": (both_visible, lambda s: s.reverse_compute_inline("C"), "the caller can see"),
    "move an output": (
        both_visible,
        lambda s: s.compute_at("B", loop(s, "C", 0)),
        "the caller can see",
    ),
    "parallel reduction": (matmul, lambda s: s.parallel(loop(s, "C", 2)), r"write of C\[vi, vj\]"),
    "vector reduction": (matmul, lambda s: s.vectorize(loop(s, "C", 2)), r"for k in range\(12\)"),
    "reduction across blocks": (
        matmul,
        lambda s: s.bind(loop(s, "C", 2), "blockIdx.x"),
        "depend on",
    ),
    "a wavefront": (
        hazards,
        lambda s: s.reorder(*s.get_loops("wave")[::-1]),
        r"read of A\[vi, vj \+ 1\]",
    ),
    "ordered steps": (
        hazards,
        lambda s: s.reorder(*s.get_loops("horner")[::-1]),
        "cannot change places",
    ),
    "a changed input": (hazards, lambda s: s.compute_inline("save"), "may change after"),
    "half a window": (blur, lambda s: s.reverse_compute_at("C", loop(s, "B", 0)), "may change"),
    "inline a reduction": (dense_relu, lambda s: s.compute_inline("C"), "is a reduction"),
    "short factors": (matmul, lambda s: s.split(loop(s, "C", 0), [2, 2]), "less than the extent"),
    "zero factor": (matmul, lambda s: s.split(loop(s, "C", 0), [None, 0]), "positive"),
    "distant loops": (matmul, lambda s: s.fuse(*s.get_loops("C")[::2]), "not the whole body"),
    "lossy layout": (
        two_steps,
        lambda s: s.transform_layout("B", "B", lambda i: i // 2),
        "one to one",
    ),
    "symbolic unroll": (softmax, lambda s: s.unroll(loop(s, "E", 0)), "constant extent"),
    "unknown block": (dense_relu, lambda s: s.get_block("CC"), "did you mean `C`"),
    "foreign loop": (
        matmul,
        lambda s: s.unroll(loop(Schedule(matmul), "C", 0)),
        "of this schedule",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused_and_unchanged(name):
    original, step, message = REFUSED[name]
    sch = Schedule(original)
    with pytest.raises(ScheduleError, match=message):
        step(sch)
    assert sch.func is original


def test_a_split_loop_is_gone_but_not_in_a_copy():
    sch = Schedule(matmul)
    first = loop(sch, "C", 0)
    copied = sch.copy()
    sch.split(first, [2, 4])
    with pytest.raises(ScheduleError, match="no longer"):
        sch.unroll(first)
    assert int(copied.get(first).extent) == 8


def test_padding_gets_its_value():
    sch = Schedule(two_steps)
    sch.transform_layout("C", "C", lambda i: (i // 4, i % 4), pad_value=-1)
    out = np.zeros((3, 4), "float32")
    run_prim_func(sch.func, np.arange(10, dtype="float32"), out)
    assert out.ravel().tolist() == [*range(1, 21, 2), -1, -1]


def test_relations_between_blocks():
    sch = Schedule(softmax)

    def names(blocks):
        return "".join(sch.get(block).name_hint for block in blocks)

    assert names(sch.get_child_blocks("root")) == "MESY"
    assert names(sch.get_producers("Y")) == "ES"
    assert names(sch.get_consumers("E")) == "SY"
    assert names(sch.get_output_blocks("root")) == "Y"


def test_a_module_of_several_kernels_needs_work_on():
    sch = Schedule(weft.IRModule({"first": matmul, "second": blur}))
    with pytest.raises(ScheduleError, match="work_on"):
        sch.get_block("C")
    sch.work_on("second")
    sch.unroll(loop(sch, "C", 1))
    assert sch.mod["first"] is matmul
    assert sch.mod["second"] is not blur


@I.ir_module
class OuterProduct:
    @T.prim_func
    def description(a: T.handle, b: T.handle, c: T.handle):
        A = T.match_buffer(a, (4, 1), offset_factor=1)
        B = T.match_buffer(b, (1, 4), offset_factor=1)
        C = T.match_buffer(c, (4, 4), offset_factor=1)
        for i, j in T.grid(4, 4):
            with T.block("update"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] += A[vi, 0] * B[0, vj]

    @T.prim_func
    def implementation(a: T.handle, b: T.handle, c: T.handle):
        sa, sb, sc = T.int32(), T.int32(), T.int32()
        A = T.match_buffer(a, (4, 1), strides=(sa, 1), offset_factor=1)
        B = T.match_buffer(b, (1, 4), strides=(sb, 1), offset_factor=1)
        C = T.match_buffer(c, (4, 4), strides=(sc, 1), offset_factor=1)
        for i in T.unroll(4):
            C[i, 0:4] = C[i, 0:4] + T.Broadcast(A[i, 0], 4) * B[0, 0:4]


def tiled_for_the_intrinsic(width):
    TensorIntrin.register(
        "outer", OuterProduct["description"], OuterProduct["implementation"], True
    )
    sch = Schedule(matmul, debug_mask="all")
    i, j, k = sch.get_loops("C")
    (i0, i1), (j0, j1) = sch.split(i, [None, 4]), sch.split(j, [None, width])
    sch.reorder(i0, j0, k, i1, j1)
    sch.decompose_reduction("C", k)
    return sch, i1


def test_tensorize_puts_the_implementation_in_place():
    sch, tile = tiled_for_the_intrinsic(4)
    sch.tensorize(tile, "outer")
    assert find_all(sch.func, tir.Broadcast)
    assert_sound(sch.func, matmul)
    a, b = np.random.default_rng(0).random((2, 16, 16), "float32")
    out = np.empty((8, 16), "float32")
    weft.compile(sch.func)(a[:8, :12], b[:12], out)
    np.testing.assert_allclose(out, a[:8, :12] @ b[:12], rtol=1e-5)


def test_tensorize_refuses_another_computation():
    sch, tile = tiled_for_the_intrinsic(8)
    with pytest.raises(ScheduleError, match="does not compute what the intrinsic describes"):
        sch.tensorize(tile, "outer")


def test_a_buffer_that_threads_compute_for_themselves_stays_in_their_loop():
    sch = Schedule(blur)
    copy = sch.cache_write("C", 0, "local")
    rows = loop(sch, "C", 0)
    sch.compute_at("B", rows)
    sch.parallel(rows)
    with pytest.raises(ScheduleError, match="depend on each other"):
        sch.compute_inline("C")
    with pytest.raises(ScheduleError, match="depend on each other"):
        sch.compute_at("C", loop(sch, copy, 0))


def test_two_loops_of_a_nest_cannot_share_a_thread_axis():
    sch = Schedule(matmul)
    sch.bind(loop(sch, "C", 1), "threadIdx.x")
    with pytest.raises(ScheduleError, match="of the same nest"):
        sch.bind(loop(sch, "C", 0), "threadIdx.x")


def test_new_axes_do_not_lose_the_predicate_of_a_shared_loop():
    sch = Schedule(in_place)
    sch.split(loop(sch, "B", 0), [None, 5])
    with pytest.raises(ScheduleError, match="loops to itself"):
        sch.transform_block_layout("B", lambda i, j: (j, i))
