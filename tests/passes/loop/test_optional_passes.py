"""The loop passes that the default pipeline does not run keep what random kernels compute."""

import random

import numpy as np
import pytest

import weft
from support import kernels
from support.loop_nests import matmul
from weft import analysis, passes
from weft.ir import IRModule, assert_structural_equal, find_all, tir
from weft.passes import loop

PASSES = {
    "RemoveNoOp": lambda: loop.RemoveNoOp(use_dataflow_analysis=True),
    "LoopPartition": lambda: loop.LoopPartition(partition_const_loop=True),
    "HoistIfThenElse": loop.HoistIfThenElse,
    "HoistExpression": loop.HoistExpression,
    "CommonSubexprElim": lambda: loop.CommonSubexprElim(identify_equiv_terms=True),
    "NarrowDataType": lambda: loop.NarrowDataType(16),
    "ForceNarrowIndexToInt32": loop.ForceNarrowIndexToInt32,
    "CanonicalizeLoop": loop.CanonicalizeLoop,
}
SCALARS = [0, 1, 3, 7, -2, 2**31 - 1, -(2**31)]


def random_kernel(rng):
    """Loops, branches and stores, over arithmetic that often wraps."""
    dtype = rng.choice(["int32", "int64"])
    constants = [0, 1, 2, 3, 4, 7, -1, 40_000, 2**30, 2**62 if dtype == "int64" else 2**31 - 1]
    made = []

    def value(names, depth=2):
        if (known := [x for x, used in made if used <= set(names)]) and rng.random() < 0.2:
            return rng.choice(known)
        if depth == 0 or rng.random() < 0.3:
            return rng.choice([*names, *names, f"T.{dtype}({rng.choice(constants)})"])
        a, b = value(names, depth - 1), value(names, depth - 1)
        text = rng.choice([f"({a} + {b})", f"({a} - {b})", f"({a} * {b})", f"({a} // 3)"])
        made.append((text, set(names)))
        return text

    def condition(names):
        test = f"{value(names, 1)} {rng.choice(['<', '<=', '==', '>='])} {value(names, 1)}"
        joined = f"{test} {rng.choice(['and', 'or'])} {rng.choice(names)} < 3"
        return rng.choice([test, f"T.likely({test})", f"T.likely({test})", joined])

    def statements(names, depth):
        for _ in range(rng.choice([1, 1, 2])):
            kind = rng.choice(["for", "for", "if", "let", "store"]) if depth else "store"
            name, index = f"v{len(made)}_{depth}", f"{rng.choice(names)} % 8"
            made.append((f"T.{dtype}(5)", set()))
            if kind == "for":
                stop = rng.choice([f"T.{dtype}({rng.randrange(7)})", f"{value(names)} % 7"])
                yield f"for {name} in range(T.{dtype}({rng.choice([0, 0, 2])}), {stop}):"
                yield from (f"    {line}" for line in statements([*names, name], depth - 1))
            elif kind == "if":
                for head in [f"if {condition(names)}:", "else:"][: rng.randint(1, 2)]:
                    yield head
                    yield from (f"    {line}" for line in statements(names, depth - 1))
            elif kind == "let":
                yield f"{name}: T.{dtype} = {value(names)}"
                yield from statements([*names, name], depth - 1)
            else:
                choice = f"T.if_then_else({condition(names)}, {value(names)}, A[{index}])"
                stored = rng.choice([value(names), choice, f"A[{index}]", f"A[{index}] * 3 + 1"])
                yield f"A[{rng.choice([index, f'{value(names)} % 8'])}] = {stored}"

    body = "".join(f"    {line}\n" for line in statements(["n"], 4))
    head = f'@T.prim_func\ndef main(A: T.Buffer((8,), "{dtype}"), n: T.{dtype}):\n'
    return kernels.as_module(weft.parse(head + body, dialect="classic")), dtype


@pytest.mark.parametrize("seeds", [range(25), pytest.param(range(25, 600), marks=pytest.mark.slow)])
def test_random_kernels_keep_their_results(seeds):
    changed = set()
    for seed in seeds:
        before, dtype = random_kernel(random.Random(seed))
        cases = [(np.arange(8, dtype=dtype), n) for n in SCALARS]
        expected = [kernels.interpreted(before, each)[0] for each in cases]
        for name, make in PASSES.items():
            after = make()(before)
            if after["main"] is not before["main"]:
                changed.add(name)
                analysis.check_well_formed(after)
                actual = [kernels.interpreted(after, each)[0] for each in cases]
                np.testing.assert_array_equal(actual, expected, f"{name}, seed {seed}")
    assert changed == PASSES.keys()


@pytest.mark.parametrize("phase", [0, 1, 3])
def test_the_passes_run_inside_the_lowering(phase):
    sch = weft.Schedule(matmul)
    i, j, _ = sch.get_loops("C")
    sch.annotate(sch.split(i, [None, 3])[0], "pragma_loop_partition_hint", 1)
    sch.split(j, [None, 5])
    added = [(phase, make()) for make in (*PASSES.values(), loop.BindTarget, loop.ConvertSSA)]
    with passes.PassContext(config={"tir.add_lower_pass": added}):
        kernels.check(sch.func, [kernels.floats(*shape) for shape in [(8, 12), (12, 16), (8, 16)]])


def test_many_conditions_do_not_double_a_loop_without_end():
    tests = " + ".join(f"T.if_then_else(n > {k}, {k}, i)" for k in range(20))
    head = '@T.prim_func\ndef main(A: T.Buffer((8,), "int32"), n: T.int32):\n'
    before = kernels.as_module(f"{head}    for i in range(8):\n        A[i] = {tests}")
    after = loop.HoistExpression()(before)
    assert 1 < len(find_all(after["main"].body, tir.For)) <= 64


def test_definitions_are_made_distinct():
    twice = IRModule({"main": matmul.with_body(tir.seq([matmul.body] * 2)), "other": matmul})
    after = loop.ConvertSSA()(twice)
    assert analysis.verify_ssa(after["main"]) and not analysis.verify_ssa(twice["main"])
    assert set(find_all(after["main"], tir.Var)).isdisjoint(find_all(after["other"], tir.Var))
    assert_structural_equal(after, twice)


def test_kernels_are_changed_and_chosen_by_functions():
    mod = IRModule({"a": matmul, "b": matmul.without_attr("global_symbol")})
    steps = [loop.Filter(lambda f: f.is_private), loop.Apply(lambda f: f.with_attr("seen", 1))]
    assert_structural_equal(
        passes.Sequential(steps)(mod), IRModule({"b": mod["b"].with_attr("seen", 1)})
    )
