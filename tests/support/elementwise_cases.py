"""The table's rows for operators on matching elements."""

import numpy as np

from support.operator_table import (
    EVERY,
    INTEGERS,
    NUMBERS,
    ODD,
    Case,
    Input,
    same_named,
    torch,
)
from weft import ops
from weft.ir import relax

POSITIVE, UNIT = Input("a b", 0.1, 4), Input("a b", -0.9, 0.9)
MASK = Input("a 1 c", dtype="bool")
BROADCASTING = ("a 1 c", "b 1")
DIVISOR = Input("b 1", make=lambda rng, shape, _: rng.choice([-3, -2, 1, 2, 3.5], shape))
DIVIDEND = Input("a 1 c", -20, 20)
SHIFT = Input("b 1", 0, 6)
SCALES, ZERO_POINTS = Input("b", 0.01, 0.1, "float32"), Input("b", -9, 9, "int8")
BITS = (*INTEGERS, "bool")

CASES = [
    *[
        same_named(name, "a e")
        for name in "exp sigmoid erf erfc sin cos atan sinh cosh tanh asinh".split()
    ],
    *[same_named(name, POSITIVE) for name in ("log", "log2", "log10", "sqrt", "rsqrt")],
    same_named("lgamma", "a b", differentiable=False),
    *[same_named(name, UNIT) for name in ("asin", "acos", "atanh", "tan")],
    same_named("acosh", Input("a b", 1.1, 4)),
    *[
        same_named(name, "a b", dtypes=NUMBERS)
        for name in "abs negative square floor ceil round trunc isnan isinf isfinite".split()
    ],
    # PyTorch gives 0 for the sign of NaN.
    same_named("sign", "a b", twin=lambda x: torch.where(x != x, x, x.sign()), dtypes=NUMBERS),
    Case(
        "round-ties",
        lambda x: ops.round(ops.floor(x) + 0.5),
        ["a b"],
        lambda x: (x.floor() + 0.5).round(),
    ),
    same_named("logical_not", "a b", dtypes=EVERY),
    same_named("bitwise_not", "a b", dtypes=BITS),
    *[
        same_named(name, *BROADCASTING, dtypes=EVERY)
        for name in "add multiply maximum minimum".split()
    ],
    same_named("subtract", *BROADCASTING, dtypes=NUMBERS),
    Case("add-scalar", lambda x: 1 - x * 3, ["a b"], lambda x: 1 - x * 3, dtypes=NUMBERS),
    Case(
        "add-size",
        lambda x, a: ops.add(x, relax.PrimValue(a)),
        ["a b"],
        lambda x, a: x + a,
        dtypes=("int64",),
    ),
    Case(
        "add-open-broadcast",
        ops.add,
        ["a b", "c d"],
        lambda x, y: x + y,
        sizes=(ODD | {"c": 3, "d": 1}, ODD | {"a": 1, "d": 5}, ODD | {"a": 1, "c": 0, "b": 1}),
    ),
    same_named("divide", DIVIDEND, DIVISOR),
    Case(
        "divide-integers",
        ops.divide,
        [DIVIDEND, DIVISOR],
        lambda x, y: x.div(y, rounding_mode="trunc"),
        dtypes=INTEGERS,
    ),
    same_named("floor_divide", DIVIDEND, DIVISOR, dtypes=NUMBERS),
    same_named("mod", DIVIDEND, DIVISOR, twin="fmod", dtypes=NUMBERS),
    same_named("floor_mod", DIVIDEND, DIVISOR, twin="remainder", dtypes=NUMBERS),
    same_named("power", Input("a 1 c", 0.2, 3), Input("b 1", -2, 2), twin="pow"),
    Case(
        "power-integers",
        ops.power,
        ["a 1 c", Input("b 1", -2, 9)],
        lambda x, y: x**y,
        dtypes=INTEGERS,
    ),
    Case("power-cube", lambda x: x**3, ["a b"], lambda x: x**3, dtypes=NUMBERS),
    *[same_named(name, *BROADCASTING) for name in ("atan2", "hypot", "copysign", "nextafter")],
    same_named("log_add_exp", Input("a 1 c", -200, 200), "b 1", twin="logaddexp"),
    same_named("ewise_fma", "a b", "a b", "b", twin=lambda x, y, z: x * y + z, dtypes=NUMBERS),
    same_named("equal", *BROADCASTING, twin="eq", dtypes=EVERY),
    *[
        same_named(name, *BROADCASTING, dtypes=EVERY)
        for name in "not_equal less less_equal greater greater_equal".split()
    ],
    *[
        same_named(f"logical_{name}", *BROADCASTING, dtypes=EVERY[::-1])
        for name in ("and", "or", "xor")
    ],
    *[same_named(f"bitwise_{name}", *BROADCASTING, dtypes=BITS) for name in ("and", "or", "xor")],
    same_named("left_shift", "a 1 c", SHIFT, twin="bitwise_left_shift", dtypes=INTEGERS),
    same_named("right_shift", DIVIDEND, SHIFT, twin="bitwise_right_shift", dtypes=INTEGERS),
    Case(
        "shift-too-far",
        lambda x, y: (ops.left_shift(x, y), ops.right_shift(x, y)),
        ["a e", Input("e", -3, 70)],
        reference=lambda x, y: (x << y, x >> y),
        dtypes=INTEGERS,
    ),
    same_named("where", MASK, "b 1", "c", dtypes=EVERY),
    Case(
        "masked_fill",
        lambda x, m: ops.masked_fill(x, m, -np.inf),
        ["a b c", MASK],
        lambda x, m: x.masked_fill(m, -np.inf),
    ),
    Case("clip", lambda x: ops.clip(x, 1, 3), ["a b"], lambda x: x.clip(1, 3), dtypes=NUMBERS),
    Case(
        "clip-open",
        lambda x: ops.clip(x, -np.inf, 2.0),
        ["a b"],
        lambda x: x.clip(max=2),
        dtypes=NUMBERS,
    ),
    Case("tril", lambda x: ops.tril(x, -1), ["d a b"], lambda x: x.tril(-1), dtypes=EVERY),
    Case(
        "triu",
        lambda x, a, b: ops.triu(x, b - a),
        ["a b"],
        lambda x, a, b: x.triu(b - a),
        dtypes=EVERY,
    ),
    *[
        Case(
            f"astype-{dtype}",
            lambda x, to=dtype: x.astype(to),
            [Input("a b", 0, 100)],
            reference=lambda x, to=dtype: x.astype("float64").astype(to),
            dtypes=EVERY,
            special=False,
            differentiable=dtype == "float64",
        )
        for dtype in ("float64", "float16", "bfloat16", "int8", "uint64", "bool")
    ],
    Case(
        "wrap_param",
        ops.wrap_param,
        ["a b"],
        lambda x: x.float(),
        dtypes=("float64", "float16", "float32"),
        differentiable=False,
    ),
    Case(
        "quantize",
        lambda x, s, z: ops.quantize(x, s, z, axis=1),
        ["a b c", SCALES, ZERO_POINTS],
        lambda x, s, z: ((x / s[:, None]).round() + z[:, None]).clip(-128, 127),
        special=False,
    ),
    Case(
        "quantize-scalars",
        lambda x: ops.quantize(x, relax.const(0.25), relax.const(7, "int8"), out_dtype="uint8"),
        [Input("a b", -9, 90)],
        lambda x: ((x * 4).round() + 7).clip(0, 255),
        special=False,
    ),
    Case(
        "dequantize",
        ops.dequantize,
        [Input("a b", -100, 100), SCALES, ZERO_POINTS],
        lambda x, s, z: (x.int() - z) * s,
        dtypes=("int8", "uint8", "int16", "int32"),
        differentiable=False,
    ),
]
