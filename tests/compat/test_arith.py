"""`tvm.arith.Analyzer` writes short forms and tight bounds, and never changes a value."""

import itertools
import operator
import random

import pytest

from weft.compat.arith import Analyzer
from weft.ir import assert_structural_equal, tir

x, y, z = (tir.Var(name) for name in "xyz")
low, high = tir.minimum, tir.maximum
RANGES = {x: range(-7, 8), y: range(6), z: range(1, 4)}
NUMBERS = {
    tir.Add: operator.add,
    tir.Sub: operator.sub,
    tir.Mul: operator.mul,
    tir.Min: min,
    tir.Max: max,
}
DIVISIONS = {
    tir.FloorDiv: operator.floordiv,
    tir.FloorMod: operator.mod,
    tir.Div: lambda a, b: int(a / b),
    tir.Mod: lambda a, b: a - int(a / b) * b,
}
ORDERS = {
    getattr(tir, name): getattr(operator, name.lower()) for name in "LT LE GT GE EQ NE".split()
}
MEANINGS = NUMBERS | DIVISIONS | ORDERS | {tir.And: min, tir.Or: max}


def value(expr, given, lane=0):
    match expr:
        case tir.IntImm():
            return expr.value
        case tir.Var():
            return given[expr]
        case tir.Not():
            return not value(expr.a, given)
        case tir.Select():
            return value(
                expr.true_value if value(expr.condition, given) else expr.false_value, given
            )
        case tir.Broadcast():
            return value(expr.value, given)
        case tir.Ramp():
            return value(expr.base, given) + lane * value(expr.stride, given)
    return MEANINGS[type(expr)](value(expr.a, given, lane), value(expr.b, given, lane))


def number(rng, depth):
    constant = tir.const(rng.choice([-4, -2, -1, 1, 2, 3, 4, 8]))
    if not depth or rng.random() < 0.15:
        return rng.choice([x, x, y, z, constant])
    if rng.random() < 0.05:
        return tir.Select(x < 0, number(rng, depth - 1), number(rng, depth - 1))
    kind = rng.choice([*NUMBERS, *NUMBERS, *DIVISIONS])
    other = rng.choice([constant, constant, z]) if kind in DIVISIONS else number(rng, depth - 1)
    return kind(number(rng, depth - 1), rng.choice([constant, other, other]))


def condition(rng, depth=1):
    if depth and rng.random() < 0.3:
        both = rng.choice([tir.And, tir.Or])(condition(rng, 0), condition(rng, depth - 1))
        return rng.choice([both, tir.Not(both)])
    return rng.choice(list(ORDERS))(number(rng, 2), number(rng, rng.choice([0, 0, 2])))


def vector(rng):
    ramp = tir.Ramp(number(rng, 1), rng.choice([1, 2, 4]), 4)
    return rng.choice([*NUMBERS, *DIVISIONS])(ramp, tir.Broadcast(rng.choice([2, 8, z]), 4))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 40))]
)
def test_forms_bounds_and_strides_hold_for_every_value(seed):
    rng = random.Random(seed)
    points = [dict(zip(RANGES, each, strict=True)) for each in itertools.product(*RANGES.values())]
    analyzer = Analyzer()
    for var, span in RANGES.items():
        analyzer.bind(var, tir.Range(span.start, len(span)))
    for _ in range(40):
        integer = number(rng, 3)
        (least, greatest), (step, base) = (
            analyzer.const_int_bound(integer),
            analyzer.modular_set(integer),
        )
        for expr in (integer, condition(rng), vector(rng)):
            forms = analyzer.rewrite_simplify(expr), analyzer.simplify(expr)
            for given, form in itertools.product(rng.sample(points, 15), forms):
                assert value(form, given, 3) == value(expr, given, 3), (expr, form)
        for each in (value(integer, given) for given in rng.sample(points, 30)):
            assert least <= each <= greatest, integer
            assert (each - base) % step == 0 if step else each == base, integer


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        (low(x, y - z) + z, low(x + z, y)),
        (high(y + x, z + x), high(y, z) + x),
        (x * y + x * 10, (y + 10) * x),
        (x - x // 3 * 3, x % 3),
        (x + y < x + z, y < z),
        (x * -2 >= 3, x <= -2),
        (x // 2 > 3, tir.LT(7, x)),
        (low(x, 11) < 10, x < 10),
        (tir.Ramp(x, 1, 4) + tir.Ramp(y, 2, 4), tir.Ramp(x + y, 3, 4)),
        (tir.Ramp(x * 8 + 1, 1, 4) // 8, tir.Broadcast(x, 4)),
    ],
)
def test_short_form(before, expected):
    assert_structural_equal(Analyzer().rewrite_simplify(before), expected)


def identities():
    """Pairs of an expression and the form that is preferred to it."""
    div, mod = tir.truncdiv, tir.truncmod
    for near, far in (tir.Min, tir.Max), (tir.Max, tir.Min):
        yield near(x, y) - near(x + 3, y + 3), tir.const(-3)
        yield near(3 - x, tir.const(2)), 3 - far(x, tir.const(1))
        yield near(x * -3, y * -3), far(x, y) * -3
        yield near(x // -3, y // -3), far(x, y) // -3
        yield near(div(x, -3), div(y, -3)), div(far(x, y), -3)
        yield near(near(x, tir.const(3)), y), near(near(x, y), tir.const(3))
        yield div(near(x * 6, y), 2), near(x * 3, div(y, 2))
    yield (x + 4) // 5 - x // 5, (x % 5 + 4) // 5
    yield div(x + 4, 5) - div(x, 5), div(x + 4, 5) - div(x, 5)
    yield (x - x % 3) // 3, x // 3
    yield mod(x, -3), mod(x, 3)
    yield tir.EQ(x * y, tir.const(0)), tir.Or(x == 0, y == 0)
    yield x // 3 * 3 >= x, x % 3 == 0
    yield tir.Min(x, y) < z, tir.Or(x < z, y < z)
    yield z < tir.Min(x, y), tir.And(z < x, z < y)
    yield tir.Or(x < y, y < x), x != y
    yield tir.Or(x < y, x == y), x <= y
    yield tir.And(x // 3 == -2, x % 3 == 1), x == -5


@pytest.mark.parametrize(("before", "expected"), list(identities()), ids=str)
def test_a_preferred_form_has_the_same_value(before, expected):
    assert_structural_equal(Analyzer().rewrite_simplify(before), expected)
    for numbers in itertools.product(range(-7, 8), range(-7, 8), (-2, 3)):
        given = dict(zip((x, y, z), numbers, strict=True))
        assert value(before, given) == value(expected, given)
