import numpy as np
import pytest

import weft
from weft.analysis import suggest_layout_transforms
from weft.dsl import T
from weft.interpreter import run_prim_func
from weft.ir import assert_structural_equal, tir
from weft.schedule import Schedule


@T.prim_func
def pool(A: T.Buffer((8, 7)), Bias: T.Buffer((8,)), Swapped: T.Buffer((3, 8)), B: T.Buffer((8, 3))):
    for c, w, r in T.grid(8, 3, 3):
        with T.block("B"):
            vc, vw, vr = T.axis.remap("SSR", [c, w, r])
            with T.init():
                B[vc, vw] = Bias[vc] + Swapped[vw, vc]
            B[vc, vw] = B[vc, vw] + A[vc, vw * 2 + vr]


def in_blocks(c, w):
    return c // 4, w, c % 4


def by_name(suggestions):
    (found,) = suggestions.values()
    return {getattr(key, "name", "block"): each for key, each in found.items()}


def test_inputs_in_the_order_of_the_output_follow_its_layout():
    expected = {
        "block": lambda c, w, r: (c // 4, w, r, c % 4),
        "B": in_blocks,
        "A": in_blocks,
        "Bias": lambda c: (c // 4, c % 4),
    }
    found = by_name(suggest_layout_transforms(pool, [in_blocks]))
    assert found.keys() == expected.keys()
    for name, each in expected.items():
        assert_structural_equal(found[name], tir.IndexMap.from_func(each))


def test_a_schedule_takes_the_suggestions():
    found, sch = by_name(suggest_layout_transforms(pool, [in_blocks])), Schedule(pool)
    sch.transform_block_layout("B", found.pop("block"))
    for name, each in found.items():
        sch.transform_layout("B", name, each)
    a, bias, swapped = (np.random.default_rng(0).random(s, "float32") for s in [(8, 7), 8, (3, 8)])
    plain, blocked = np.empty((8, 3), "float32"), np.empty((2, 3, 4), "float32")
    run_prim_func(pool, a, bias, swapped, plain)
    a = a.reshape(2, 4, 7).transpose(0, 2, 1).copy()
    run_prim_func(sch.mod["main"], a, bias.reshape(2, 4), swapped, blocked)
    np.testing.assert_array_equal(blocked.transpose(0, 2, 1).reshape(8, 3), plain)


def test_a_layout_that_needs_padding_gives_no_suggestion():
    assert suggest_layout_transforms(pool, [lambda c, w: (c // 3, w, c % 3)]) == {}


@pytest.mark.parametrize(
    ("maps", "words"),
    [([in_blocks] * 5, "more index maps"), ([tir.IndexMap.from_func(lambda i: i)], "2 indices")],
)
def test_maps_that_do_not_fit_are_refused(maps, words):
    with pytest.raises(weft.WeftError, match=words):
        suggest_layout_transforms(pool, maps)
