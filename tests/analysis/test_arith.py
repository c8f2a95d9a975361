import itertools
import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import weft
from weft.analysis.arith import (
    Analyzer,
    can_prove,
    can_prove_equal,
    linear_form,
    provably_different,
    simplify,
    simplify_stmt,
)
from weft.ir import find_all, structural_equal, tir

i, j, k, n, m = (tir.Var(name, "int64") for name in "ijknm")

MEANINGS = {
    tir.Add: operator.add,
    tir.Sub: operator.sub,
    tir.Mul: operator.mul,
    tir.FloorDiv: operator.floordiv,
    tir.FloorMod: operator.mod,
    tir.Div: lambda a, b: math.trunc(a / b),
    tir.Mod: lambda a, b: a - math.trunc(a / b) * b,
    tir.Min: min,
    tir.Max: max,
    tir.LT: operator.lt,
    tir.LE: operator.le,
    tir.GT: operator.gt,
    tir.GE: operator.ge,
    tir.EQ: operator.eq,
    tir.NE: operator.ne,
    tir.And: lambda a, b: a and b,
    tir.Or: lambda a, b: a or b,
}


def evaluate(expr, values):
    match expr:
        case tir.IntImm():
            return expr.value
        case tir.Var():
            return values[expr]
        case tir.Not():
            return not evaluate(expr.a, values)
        case tir.Call(op="if_then_else"):
            return evaluate(expr.args[1 if evaluate(expr.args[0], values) else 2], values)
    return MEANINGS[type(expr)](evaluate(expr.a, values), evaluate(expr.b, values))


constants = st.sampled_from([-6, -2, -1, 0, 1, 2, 3, 4, 6, 8]).map(lambda c: tir.IntImm("int64", c))
leaves = st.sampled_from([i, j, n]) | constants
ORDERS = st.sampled_from([tir.LT, tir.LE, tir.GT, tir.GE, tir.EQ, tir.NE])


def apply(kind, *operands):
    return kind(*operands)


def grown(inner):
    scaled = st.sampled_from([tir.Mul, tir.FloorDiv, tir.FloorMod, tir.Div, tir.Mod])
    summed = st.sampled_from([tir.Add, tir.Add, tir.Sub, tir.Min, tir.Max, tir.FloorDiv])
    return st.one_of(
        st.builds(apply, scaled, inner, leaves),
        st.builds(apply, summed, inner, inner),
        st.builds(lambda x, c, d: x // c % d * c + x % c, inner, leaves, leaves),
        st.builds(tir.if_then_else, st.builds(apply, ORDERS, inner, leaves), inner, leaves),
    )


integers = st.recursive(leaves, grown, max_leaves=6)
comparisons = st.builds(apply, ORDERS, integers, integers)
conditions = comparisons | st.builds(
    apply, st.sampled_from([tir.And, tir.Or]), comparisons, comparisons
)


def points(start, *exprs):
    """The values of `exprs` wherever they are defined, for `i` in a range and `j` below `n`."""
    for size, first in itertools.product(range(1, 5), range(start, start + 7)):
        for second in range(size):
            values = {n: size, i: first, j: second}
            try:
                yield values, [evaluate(expr, values) for expr in exprs]
            except ZeroDivisionError:
                continue


def analyzer_with(start):
    analyzer = Analyzer()
    analyzer.assume(n > 0)
    analyzer.bind(i, tir.Range(tir.const(start, "int64"), 7))
    analyzer.bind(j, tir.Range(0, n))
    return analyzer


@settings(max_examples=120)
@given(integers | conditions, comparisons, st.integers(-4, 2))
def test_simplifying_keeps_the_value(expr, assumed, start):
    analyzer = analyzer_with(start)
    with analyzer.constraint_scope(assumed):
        informed = analyzer.simplify(expr)
    plain, ranged = simplify(expr), analyzer.simplify(expr)
    for values, (expected, holds) in points(start, expr, assumed):
        assert evaluate(plain, values) == evaluate(ranged, values) == expected
        assert not holds or evaluate(informed, values) == expected


@pytest.mark.parametrize(
    "condition",
    [
        "T.Mul(T.int64(-2), T.int64(-9223372036854775807)) < 0",
        'T.Cast("int32", T.int64(9223372036854775807)) < 0',
        "i * 1103515245 + 12345 >= 0",
        "(i * 1103515245 + 12345) // 65536 % 4 * 3 // 3 < i",
        "T.max(i, 2147483646) + 4 > 0",
        "(i - 9) // T.max(i * 1073741824, 1) // 4 < 0",
    ],
)
def test_arithmetic_with_a_huge_constant_wraps_as_on_the_interpreter(condition):
    kernel = weft.parse(f"""
@T.prim_func
def main(A: T.Buffer((8,), "int32")):
    for i in range(8):
        if {condition}:
            A[i] = 1
""")
    expected, actual = np.zeros((2, 8), "int32")
    weft.interpret(kernel)(expected)
    weft.compile(kernel)(actual)
    assert actual.tolist() == expected.tolist()


@settings(max_examples=150)
@given(integers, st.integers(-4, 2))
def test_bounds_hold_every_value(expr, start):
    least, greatest = analyzer_with(start).const_int_bound(expr)
    outer = Analyzer()
    outer.assume(n > 0)
    ranges = {i: tir.Range(tir.const(start, "int64"), 7), j: tir.Range(0, n)}
    symbolic = outer.bounds(expr, ranges)
    for values, (value,) in points(start, expr):
        assert least <= value <= greatest
    for _, (value, low, high) in points(start, expr, *symbolic) if symbolic else ():
        assert low <= value <= high
    assert not {i, j} & set(find_all(symbolic or (), tir.Var))


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (lambda: (6 * n + 1) // 6, lambda: n),
        (lambda: (k * 8 + i) // 8, lambda: k),
        (lambda: (k * 8 + i) % 32, lambda: k % 4 * 8 + i),
        (lambda: (k * n + j) // n, lambda: k),
        (lambda: (k * (n + 1) + j) % (n + 1), lambda: j),
        (lambda: k // 4 * 4 + k % 4, lambda: k),
        (lambda: k // n * n + k % n, lambda: k),
        (lambda: k // 32 * 32 + k % 32 // 4 * 4 + k % 4, lambda: k),
        (lambda: k // 4 // 8, lambda: k // 32),
        (lambda: tir.minimum(j, n), lambda: j),
        (lambda: tir.if_then_else(i < 7, k, m), lambda: k),
        (lambda: (n + m) * 2 - m * 2, lambda: n * 2),
    ],
)
def test_normal_forms(expr, expected):
    assert structural_equal(analyzer_with(0).simplify(expr()), expected())


def test_truncating_division_needs_the_sign():
    quotient = tir.truncdiv(6 * n + 1, 6)
    assert evaluate(simplify(quotient), {n: -2}) == -1
    assert analyzer_with(0).simplify(quotient) is n


def test_tiles_start_inside_a_symbolic_range():
    analyzer = Analyzer()
    analyzer.bind(i, tir.Range(0, (n + 5) // 6))
    analyzer.bind(j, tir.Range(tir.const(0, "int64"), 6))
    assert analyzer.can_prove(i * 6 < n)
    assert not analyzer.can_prove(i * 6 + j < n)
    with analyzer.constraint_scope(i * 6 + 6 <= n):
        assert analyzer.can_prove(i * 6 + j < n)
    assert not analyzer.can_prove(i * 6 + j < n)


def test_equality_and_difference():
    assert can_prove_equal((n + 1) * (m + 1), n * m + m + n + 1)
    assert provably_different(n + 1, n)
    assert not provably_different(n, m)
    assert not can_prove(n >= 0)
    assert can_prove(tir.Var("size", "int64", is_size_var=True) >= 0)


def test_strides_and_linear_forms():
    analyzer = Analyzer()
    assert analyzer.stride(i * n + j, i) is n
    assert analyzer.stride(i * n + j, k).value == 0
    assert analyzer.stride(i // 2, i) is None
    (first, second), offset = linear_form((i + 1) * 4 - j)
    assert (first[0] is i, first[1], second[0] is j, second[1], offset) == (True, 4, True, -1, 4)


def test_floats_and_loaded_integers_are_not_rearranged():
    x = tir.Var("x", "float32")
    loaded = tir.decl_buffer((1,), "int32")[0]
    for expr in (x * 0.0, x - x, loaded * 2 // 2):
        assert simplify(expr) is expr


def test_a_chain_of_slices_keeps_a_small_size():
    size = n
    for _ in range(40):
        size = simplify(tir.maximum(size - 1, 0))
    assert structural_equal(size, tir.maximum(n - 40, 0))


def test_a_long_sum_needs_no_recursion():
    assert structural_equal(simplify(sum([n] * 5000)), n * 5000)


def test_statements_lose_what_their_loops_decide():
    out = tir.decl_buffer((8,), "int64")

    def loop(body):
        return tir.For(i, 0, 8, tir.ForKind.SERIAL, body)

    guarded = tir.IfThenElse(i < 8, tir.BufferStore(out, i // 8, [i % 8]))
    expected = tir.BufferStore(out, tir.const(0, "int64"), [i])
    assert structural_equal(simplify_stmt(loop(guarded)), loop(expected))


@settings(max_examples=150)
@given(st.lists(integers, min_size=1, max_size=3), st.integers(-4, 2))
def test_solutions_recover_the_unknowns(exprs, start):
    targets = [tir.Var("target", "int64") for _ in exprs]
    solved = analyzer_with(start).solve(zip(exprs, targets, strict=True), [i, j])
    assert analyzer_with(start).determined(exprs, [i, j]) == solved.keys()
    for values, results in points(start, *exprs):
        known = {n: values[n], **dict(zip(targets, results, strict=True))}
        for unknown, solution in solved.items():
            assert evaluate(solution, known) == values[unknown]


@pytest.mark.parametrize(
    ("exprs", "expected"),
    [
        (lambda: [i * n + j], "ij"),
        (lambda: [j * 7 - i], "ij"),
        (lambda: [(j * 7 + i) // 5, (j * 7 + i) % 5], "ij"),
        (lambda: [j // 6, j // 2 % 3, j % 2], "j"),
        (lambda: [i + j], ""),
        (lambda: [i + j, j], "ij"),
        (lambda: [j * 6 + i], ""),
        (lambda: [j // 2, i], "i"),
    ],
)
def test_which_unknowns_are_decided(exprs, expected):
    equations = [(expr, tir.Var("target", "int64")) for expr in exprs()]
    solved = analyzer_with(0).solve(equations, [i, j])
    assert "".join(sorted(var.name for var in solved)) == expected
    assert analyzer_with(0).determined([left for left, _ in equations], [i, j]) == solved.keys()


@pytest.mark.parametrize("tile", [3, 5, 7])
def test_a_row_lies_in_a_tile_of_its_chunk(tile):
    analyzer = Analyzer()
    analyzer.enter_loop(i, tir.Range(0, 315))
    rows = tir.Min(tir.const(48, "int64"), 315 - i // 48 * 48)
    assert analyzer.can_prove(i % 48 // tile < (rows + tile - 1) // tile)
    assert not analyzer.can_prove(i % 48 // tile < (rows - 1) // tile)
