"""Whatever sequence of primitives is accepted computes what the original does."""

import json
import random
from collections import Counter

import pytest

from support import awkward_nests, kernels, loop_nests
from weft.ir import assert_structural_equal, find_all, rewrite, substitute, tir
from weft.schedule import Schedule, ScheduleError, Trace

KERNELS = ["dense_relu", "matmul", "blur", "softmax", "hazards"]
AWKWARD = [
    "nested",
    "several_stores",
    "odd_loops",
    "in_place",
    "aliases",
    "jumps",
    "reshapes",
    "interleaved",
    "tiles",
]
FUNCTIONS = {name: getattr(loop_nests, name) for name in KERNELS} | {
    name: getattr(awkward_nests, name) for name in AWKWARD
}


def random_step(sch, rng):
    """Try one primitive on random handles, and return its name."""
    blocks = [sch.get_block(block.name_hint) for block in find_all(sch.func, tir.Block)]
    block, other = rng.choice(blocks), rng.choice(blocks)
    loops = sch.get_loops(block) or [sch.add_unit_loop(block)]
    at = rng.randrange(len(loops))
    loop, target = loops[at], rng.choice(sch.get_loops(other) or loops)
    factor = rng.randint(1, 5)
    writes_intermediate = all(r.buffer not in sch.func.buffers for r in sch.get(block).writes[:1])
    steps = {
        "split": lambda: sch.split(
            loop, rng.choice([[None, factor], [factor, None], [None, 2, 2]])
        ),
        "split exactly": lambda: sch.split(loop, [None, factor], exact_tail=True),
        "fuse": lambda: sch.fuse(*loops[at : at + 2]),
        "reorder": lambda: sch.reorder(*rng.sample(loops, min(len(loops), rng.randint(2, 3)))),
        "compute_at": lambda: sch.compute_at(block, target, rng.random() < 0.3),
        "reverse_compute_at": lambda: sch.reverse_compute_at(block, target),
        "compute_inline": lambda: sch.compute_inline(block),
        "reverse_compute_inline": lambda: sch.reverse_compute_inline(block),
        "cache_read": lambda: sch.cache_read(block, rng.randrange(2), "local"),
        "cache_write": lambda: sch.cache_write(block, 0, "local"),
        "cache_write for one": lambda: sch.cache_write(block, 0, "local", [other]),
        "cache_inplace": lambda: sch.cache_inplace(block, rng.randrange(2), "local"),
        "read_at": lambda: sch.read_at(loop, block, rng.randrange(2), "local"),
        "write_at": lambda: sch.write_at(loop, block, 0, "local"),
        "merge": lambda: sch.merge(loop, (sch.get_loops(other)[at:] or [target])[0]),
        "loop_partition": lambda: sch.loop_partition(loop, [factor, None]),
        "reindex": lambda: sch.reindex(block, (rng.choice(["read", "write"]), 0)),
        "decompose_reduction": lambda: sch.decompose_reduction(block, loop),
        "rfactor": lambda: sch.rfactor(loop, rng.choice([0, -1])),
        "pad_einsum": lambda: sch.pad_einsum(block, [factor] * len(sch.get(block).iter_vars)),
        "blockize": lambda: sch.blockize(loop),
        "transform_block_layout": lambda: sch.transform_block_layout(
            block, lambda *at: [*at[1:], *[x for i in at[:1] for x in (i // factor, i % factor)]]
        ),
        "transform_layout": lambda: sch.transform_layout(
            block,
            ("write", 0 if writes_intermediate else 9),
            lambda *at: [at[-1] // factor, *at[:-1], at[-1] % factor] if at else [0],
            rng.choice([None, 0]),
        ),
        "rolling_buffer": lambda: sch.rolling_buffer(block, 0),
        "decompose_padding": lambda: sch.decompose_padding(block, loop),
        "cache_index": lambda: sch.cache_index(block, "local", factor % 3),
        "fuse_reduction_epilogue": lambda: sch.fuse_reduction_epilogue(block, other),
        "parallel": lambda: sch.parallel(loop),
        "vectorize": lambda: sch.vectorize(loop),
    }
    name = rng.choice([*steps, "split", "reorder", *["compute_at", "reverse_compute_at"] * 2])
    before = sch.func
    try:
        steps[name]()
    except ScheduleError:
        assert sch.func is before
        return None
    return name


def backwards(func):
    """`func` with its parallel and vectorised loops reversed, which must not matter."""

    def visit(node):
        if isinstance(node, tir.For) and node.kind in (
            tir.ForKind.PARALLEL,
            tir.ForKind.VECTORIZED,
        ):
            step = 1 if node.step is None else node.step
            last = node.min + (-(-node.extent // step) - 1) * step
            mirrored = node.min + last - node.loop_var
            body = substitute(node.body, {node.loop_var: mirrored})
            return node.replace(kind=tir.ForKind.SERIAL, body=body)
        return node

    return rewrite(func, after=visit)


def explore(name, seeds, steps=12):
    original, accepted = FUNCTIONS[name], Counter()
    for seed in seeds:
        rng, sch = random.Random(seed), Schedule(original)
        accepted.update(random_step(sch, rng) for _ in range(steps))
        try:
            loop_nests.assert_sound(sch.func, original, size=rng.randint(1, 9))
            loop_nests.assert_same_results(backwards(sch.func), original)
        except Exception as error:
            raise AssertionError(f"{name}, seed {seed}:\n{sch.trace}\n{sch.func!r}") from error
    return sch, accepted


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 60), marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_accepted_primitives_keep_the_results(name, seeds):
    sch, accepted = explore(name, seeds)
    assert len(accepted) >= (12 if len(seeds) > 6 else 6)
    replayed = Schedule(FUNCTIONS[name])
    Trace.apply_json_to_schedule(json.dumps(sch.trace.as_json()), replayed)
    assert_structural_equal(replayed.mod, sch.mod)


def random_tiling(sch, rng):
    """Tile a product's three loops, and put the parts in any order."""
    parts = [
        part
        for loop in sch.get_loops("C")
        for part in sch.split(loop, [None, *rng.choices([1, 2, 3, 5], k=rng.randint(1, 2))])
    ]
    rng.shuffle(parts)
    sch.reorder(*parts)
    return parts


@pytest.mark.parametrize("seed", range(12))
def test_a_result_is_copied_out_at_any_loop_of_any_tiling(seed):
    rng, sch = random.Random(seed), Schedule(loop_nests.matmul)
    loops = random_tiling(sch, rng)
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), rng.choice(loops))
    sch.decompose_reduction("C", loops[0])
    loop_nests.assert_sound(sch.func, loop_nests.matmul)
    arguments = loop_nests.arguments(loop_nests.matmul)
    kernels.check(sch.func, arguments, tolerance=1e-4)
