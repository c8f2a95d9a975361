"""Searches and substitutions that skip subtrees find what a plain walk over the fields finds."""

import dataclasses
import random

import pytest

import weft
from weft.ir import Attrs, Node, Variable, find_all, relax, rewrite, substitute, tir, walk

SCRIPT = """
@I.ir_module
class Module:
    @T.prim_func
    def helper(n: T.int32):
        T.evaluate(n)

    @T.prim_func
    def kernel(a: T.handle, b: T.handle):
        n = T.int64()
        A = T.match_buffer(a, (n, 8), "float32", offset_factor=4)
        B = T.match_buffer(b, (n,), "float32")
        Module.helper(3)
        for i, k in T.grid(n, 8):
            with T.block("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    B[vi] = 0.0
                B[vi] = B[vi] + T.if_then_else(vk < 7, T.exp(A[vi, vk + 1]), 0.0)

    @R.function
    def main(x: R.Tensor(("m", 8), "float32")):
        with R.dataflow():
            y = R.sum(R.exp(x), axis=[1])
            R.output(y)
        return y
"""


def by_fields(value, found):
    if isinstance(value, Node):
        if found.setdefault(id(value), value) is value:
            for each in dataclasses.fields(value):
                if each.init:
                    by_fields(getattr(value, each.name), found)
    elif isinstance(value, (tuple, Attrs)):
        for item in value.values() if isinstance(value, Attrs) else value:
            by_fields(item, found)
    return list(found.values())


def identities(nodes):
    return set(map(id, nodes))


def test_every_class_and_variable_is_found_from_every_node():
    nodes = by_fields(weft.parse(SCRIPT), {})
    kinds = {base for node in nodes for base in type(node).__mro__ if issubclass(base, Node)}
    assert {tir.Block, tir.PointerType, relax.GlobalVar, relax.Operator} <= kinds
    for root in nodes:
        inside = by_fields(root, {})
        for kind in kinds:
            expected = [each for each in inside if isinstance(each, kind)]
            assert identities(find_all(root, kind)) == identities(expected)
        for var in (each for each in inside if isinstance(each, Variable)):
            assert id(var) in identities(walk(root, toward=[var]))


def test_substitution_tells_apart_variables_whose_summaries_are_equal():
    draw, variables = random.Random(0), [tir.Var(f"v{number}") for number in range(500)]
    for _ in range(200):
        used = draw.sample(variables, 12)
        total = sum(var * weight for weight, var in enumerate(used, 2))
        values = dict.fromkeys(draw.sample(variables, draw.choice([1, 30, 200])), tir.convert(1))
        remaining = find_all(substitute(total, values), tir.Var)
        assert identities(remaining) == identities(used) - identities(values)


def test_a_rewrite_toward_a_class_leaves_the_other_subtrees_unseen():
    x, seen = tir.Var("x"), []
    rewrite(tir.Add(x * 3, x // 2), before=seen.append, toward=[tir.FloorDiv])
    assert list(map(type, seen)) == [tir.Add, tir.FloorDiv]


def test_a_node_cannot_be_changed():
    total = tir.Var("x") + 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        total.a = total.b
    with pytest.raises(dataclasses.FrozenInstanceError):
        del total.a
