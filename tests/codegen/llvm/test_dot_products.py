"""Products of narrow numbers are exact on every target, and use its instructions."""

import re

import numpy as np
import pytest

import weft
from support.emulated_targets import TARGETS, compile_emulated
from support.narrow_products import assert_product, block_matmul, drawn, matmul, module_of
from weft import ops
from weft.analysis import check_well_formed
from weft.codegen.llvm import kernel_assembly
from weft.ir import IRError, assert_structural_equal, relax, tir

BYTES = ("int8", "uint8")
ZEN4 = TARGETS["AVX-512 VNNI BF16"]
EACH_TARGET = [
    name if name in ("AVX2", "AVX-512 VNNI BF16") else pytest.param(name, marks=pytest.mark.slow)
    for name in TARGETS
]


def intrinsic_kernel(total, a, b, lanes, depth, mask=""):
    count = lanes * depth
    return f"""
    @T.prim_func(private=True)
    def {total}_{a}_{b}_{lanes}_{depth}{mask and "_masked"}(
        A: T.Buffer({count}, "{a}"), B: T.Buffer({count}, "{b}"), C: T.Buffer({lanes}, "{total}")
    ):
        C[0:{lanes}] = T.dot_product(C[0:{lanes}], A[0:{count}]{mask}, B[0:{count}])
    """


INTRINSIC_USES = [
    *[("int32", a, b, 16, 4) for a in BYTES for b in BYTES],
    ("int32", "uint8", "int8", 3, 4),
    ("int32", "uint8", "int8", 24, 4, " & T.uint8(15)"),
    ("int16", "uint8", "int8", 16, 2),
    ("int16", "uint8", "int8", 16, 2, " & T.uint8(127)"),
    ("int32", "int16", "int16", 40, 2),
    ("int32", "uint16", "int8", 8, 2),
    ("float32", "bfloat16", "bfloat16", 20, 2),
    ("float32", "float16", "bfloat16", 4, 3),
]


@pytest.mark.parametrize("processor", EACH_TARGET)
def test_the_intrinsic_has_numpys_value_at_the_extremes(processor):
    target = TARGETS[processor]
    kernels = "".join(intrinsic_kernel(*use) for use in INTRINSIC_USES)
    mod = weft.parse("@I.ir_module\nclass Module:" + kernels.replace("(private=True)", ""))
    assert_structural_equal(weft.parse(mod.script()), mod)
    rng, executable = np.random.default_rng(0), compile_emulated(mod, target)[0]
    weft.compile(mod, target)
    for name, (total, a, b, lanes, depth, *mask) in zip(mod, INTRINSIC_USES, strict=True):
        for run in (executable[name], weft.interpret(mod)[name]):
            x, y = (drawn(rng, lanes * depth, dtype) for dtype in (a, b))
            result = drawn(rng, lanes, total)
            masked = x & int(re.findall(r"\d+", mask[0])[-1]) if mask else x
            terms = (masked.astype(total) * y.astype(total)).reshape(lanes, depth)
            expected = result + terms.sum(1, dtype=total)
            run(x, y, result)
            assert_product(result, expected)


DP4A = """
@T.prim_func
def main(A: T.Buffer((32,), "int8"), B: T.Buffer((32,), "int8"), C: T.Buffer((8,), "int32")):
    for i in range(8):
        C[i] = T.dp4a(A[4 * i : 4 * i + 4], B[4 * i : 4 * i + 4], C[i])
"""


def test_dp4a_is_a_dot_product_of_four_bytes():
    a, b = (drawn(np.random.default_rng(seed), 32, "int8") for seed in (0, 1))
    func = weft.parse(DP4A)
    for run in (weft.compile(func), weft.interpret(weft.IRModule({"main": func}))["main"]):
        run(a, b, result := np.ones(8, "int32"))
        assert_product(result, 1 + (a.astype("int32") * b).reshape(8, 4).sum(1, dtype="int32"))


@pytest.mark.parametrize(
    "dtypes", [("int32x2", "int8x3", "int8x3"), ("int32", "int8x4", "float16x4")]
)
def test_operands_that_do_not_fit_are_refused(dtypes):
    with pytest.raises(IRError, match=r"T\.dot_product cannot add the products of"):
        tir.dot_product(*[tir.Var("x", dtype) for dtype in dtypes])


NEST = """
@T.prim_func
def main(a: T.handle, B: T.Buffer(({k}, {n}), "{1}"), c: T.handle):
    m = T.int64()
    A = T.match_buffer(a, (m, {k}), "{0}")
    C = T.match_buffer(c, (m, {n}), "int32")
    for i, j in T.grid(m, {n}):
        C[i, j] = 5
        for k in range({k}):
            C[i, j] += (T.int32(A[i, k]) - {zeros[0]}) * (T.int32(B[k, j]) - {zeros[1]})
"""


def check_nest(rng, target, sizes, dtypes, zeros):
    m, n, k = sizes
    func = weft.parse(NEST.format(*dtypes, n=n, k=k, zeros=zeros))
    executable, used = compile_emulated(func, target)
    a, b = drawn(rng, (m, k), dtypes[0]), drawn(rng, (k, n), dtypes[1])
    executable(a, b, result := np.zeros((m, n), "int32"))
    assert_product(result, 5 + (a.astype("int32") - zeros[0]) @ (b.astype("int32") - zeros[1]))
    return used


def convolution(rng, layout, dtypes, channels, stride=1):
    x, w = drawn(rng, (1, channels, 9, 8), dtypes[0]), drawn(rng, (20, channels, 3, 3), dtypes[1])
    zero = drawn(rng, (20, 1, 1, 1), dtypes[1]).astype("int32")
    x = x.transpose(["NCHW".index(letter) for letter in layout]).copy()

    def function(x):
        centred = x.astype("int32") - 7, relax.const(w).astype("int32") - relax.const(zero)
        return ops.nn.conv2d(*centred, stride, 1, data_layout=layout)

    mod = module_of(function, x)
    return mod, [x], weft.interpret(mod)["main"](x)


INSTRUCTIONS = {
    "AVX2": ("pmadd.wd", "pmadd.ub.sw"),
    "AVX-VNNI": ("vpdpbusd.256", "vpdpbusd.256"),
    "AVX-512": ("pmaddw.d.512", "pmaddubs.w.512"),
    "AVX-512 VNNI BF16": ("vpdpbusd.512", "vpdpbusd.512"),
    "NEON dot": ("dot.v4i32", "sdot"),
}


def check(problem, target):
    mod, inputs, expected = problem
    executable, used = compile_emulated(mod, target)
    assert_product(executable(*inputs), expected)
    assert not [each for each in executable.remarks if each.kind != "applied"]
    return " ".join(used)


@pytest.mark.parametrize("name", EACH_TARGET)
def test_each_kind_of_product_is_exact_and_uses_the_instruction(name):
    rng, target, (bytes_, nibbles) = np.random.default_rng(0), TARGETS[name], INSTRUCTIONS[name]
    assert bytes_ in check(matmul(rng, (13, 37, 70), ("int8", "int8")), target)
    assert bytes_ in " ".join(check_nest(rng, target, (7, 40, 39), ("uint8", "uint8"), (3, 200)))
    assert bytes_ in check(convolution(rng, "NHWC", ("int8", "uint8"), 8), target)
    assert nibbles in check(block_matmul(rng, (7, 40, 256), 4, block=128, zeros=True), target)
    assert nibbles in check(block_matmul(rng, (13, 24, 96), 4, symbolic=(0,)), target)
    used = check(matmul(rng, (9, 48, 33), ("bfloat16", "bfloat16")), target)
    assert ("dpbf16ps.512" in used) == ("BF16" in name)


@pytest.mark.parametrize("is_weight", [True, False])
@pytest.mark.parametrize("depth", [64, 333])
def test_tiny_bfloat16_factors_count_wherever_they_are(depth, is_weight):
    """The emulated instruction flushes as the real one does."""

    def run(a, b):
        if is_weight:
            mod = module_of(lambda x: ops.matmul(x, relax.const(b), "float32"), a)
        else:
            mod = module_of(lambda x, y: ops.matmul(x, y, "float32"), a, b)
        executable, used = compile_emulated(mod, ZEN4)
        assert any("dpbf16ps" in name for name in used)
        inputs = [a] if is_weight else [a, b]
        return [each(*inputs) for each in (executable, weft.compile(mod))]

    cases = [(0, 2.0**-130, 2.0**127), (-1, 2.0**100, -(2.0**-133)), (17, 2.0**-64, 2.0**-63)]
    for at, left, right in cases:
        a, b = np.zeros((21, depth), "bfloat16"), np.zeros((depth, 50), "bfloat16")
        a[at, at], b[at, at] = left, right
        expected = np.zeros((21, 50), "float32")
        expected[at, at] = left * right
        for result in run(a, b):
            np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("formula", "exponent", "expected"),
    [
        ("T.dot_product(zero, a * a * a, a)", -35, 2.0**-139),
        (
            "T.dot_product(zero, T.dot_product(T.Broadcast(T.bfloat16(0), 32), a, a), a)",
            -45,
            2.0**-134,
        ),
        ('T.call_intrin("float32x16", "tir.dp4a", a, a, zero)', -70, 2.0**-139),
    ],
)
def test_a_users_bfloat16_dot_product_keeps_subnormals(formula, exponent, expected):
    kernel = weft.parse(f"""
@T.prim_func
def main(A: T.Buffer((32,), "bfloat16"), C: T.Buffer((64,), "float32")):
    a = A[T.Ramp(0, 1, 32)]
    zero = T.Broadcast(T.float32(0), 16)
    C[T.Ramp(0, 1, 16)] = {formula}
""")
    executable, _ = compile_emulated(weft.IRModule({"main": kernel}), ZEN4)
    result = np.zeros(64, "float32")
    executable(np.full(32, 2.0**exponent, "bfloat16"), result)
    np.testing.assert_array_equal(result[:16], np.float32(expected))


def random_problem(seed):
    rng = np.random.default_rng(seed)

    def one_of(*options):
        return options[rng.integers(len(options))]

    sizes = one_of(1, 2, *rng.integers(1, 30, 3), 400), *map(int, rng.integers(1, 150, 2))
    sizes, symbolic = tuple(map(int, sizes)), one_of((), (0,))
    form = one_of("constant", "given", "transposed")
    match seed % 5:
        case 0:
            return matmul(rng, sizes, (one_of(*BYTES), one_of(*BYTES, "int16")), form, symbolic)
        case 1:
            halves = one_of("bfloat16", "float16")
            return matmul(rng, sizes, (one_of(halves, halves, "float32"), halves), form, symbolic)
        case 2:
            dtypes = one_of(*BYTES), one_of(*BYTES)
            layout, channels = one_of("NCHW", "NHWC"), one_of(1, 3, 4, 6, 16, 24)
            return convolution(rng, layout, dtypes, channels, one_of(1, 2))
    block = one_of(16, 32, 32, 64, 128)
    sizes = *sizes[:2], block * one_of(1, 2, 3, 7)
    options = one_of(2, 4, 4, 8), block, one_of(False, True), seed % 5 == 3, symbolic
    return block_matmul(rng, sizes, *options)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(300))
def test_random_products(seed):
    mod, inputs, expected = random_problem(seed)
    target = list(TARGETS.values())[(seed + seed // 5) % len(TARGETS)]
    assert_product(compile_emulated(mod, target)[0](*inputs), expected)
    weft.compile(mod, target)


def test_the_lowered_kernel_prints_and_means_the_same():
    mod, inputs, expected = block_matmul(np.random.default_rng(0), (6, 16, 64), 4)
    lowered = weft.passes.get_pipeline("default", target=TARGETS["AVX2"])(mod)
    check_well_formed(lowered)
    assert "T.dot_product(" in lowered.script()
    assert_structural_equal(weft.parse(lowered.script(show_meta=True)), lowered)
    assert_product(weft.interpret(lowered)["main"](*inputs), expected)


def hottest_loop(mod, target, instruction):
    """The instructions of the innermost loop that has `instruction` most often."""
    lowered = weft.passes.get_pipeline("default", target=target)(mod)
    kernels = {name: func for name, func in lowered.items() if isinstance(func, tir.PrimFunc)}
    loop = r"^(\.LBB\w+):[^\n]*\n((?:(?!\.LBB)[^\n]*\n)*?)\s+(?:j\w+|b\.\w+)\s+\1\n"
    text = "\n".join(kernel_assembly(kernels, target).values())
    bodies = [found[2] for found in re.finditer(loop, text, re.MULTILINE)]
    return max(bodies, key=lambda body: body.count(instruction)).splitlines()


@pytest.mark.parametrize(
    ("problem", "instruction"),
    [
        (lambda rng: matmul(rng, (48, 192, 256), ("int8", "int8")), "vpdpbusd"),
        (lambda rng: matmul(rng, (48, 192, 256), ("bfloat16", "bfloat16")), "vdpbf16ps"),
        (lambda rng: block_matmul(rng, (48, 192, 256), 4), "vpdpbusd"),
    ],
    ids=["int8", "bfloat16", "4 bits"],
)
def test_the_hot_loop_for_avx512_is_mostly_dot_products_and_spills_nothing(problem, instruction):
    lines = hottest_loop(problem(np.random.default_rng(0))[0], ZEN4, instruction)
    dots = [line for line in lines if instruction in line and "zmm" in line]
    assert len(dots) >= 12 and 2 * len(dots) >= len(lines)
    assert not [line for line in lines if "zmm" in line and "(%rsp)" in line]
