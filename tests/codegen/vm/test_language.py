"""Each construct of the language gives the interpreter's result in both of the VM's modes."""

import itertools

import numpy as np
import pytest

import weft
from support.passes import BUMP, module
from support.programs import MODES
from weft.runtime import AssertionFailure, ExecutionError, MismatchError, ShapeTuple
from weft.runtime.vm.arithmetic import INT64_MIN
from weft.testing import as_numpy, find_difference

V = np.array([3, -1, 4, -1], "float32")


@pytest.fixture(params=MODES)
def build(request):
    def build(*definitions, **options):
        options.setdefault("pipeline", "plain")
        return weft.compile(module(*definitions), exec_mode=request.param, **options)

    return build


@pytest.fixture
def registered():
    names = []

    def register(name, function):
        names.append(name)
        weft.runtime.register_func(name, function)

    yield register
    for name in names:
        weft.runtime.remove_global_func(name)


PROGRAMS = {
    "branches": (
        """
        @R.function
        def main(c: R.Tensor((), "bool"), k: R.Tensor((1,), "int8"), x: VEC):
            a = R.exp(x)
            if c:
                b = R.negative(a)
                if k:
                    y = b
                else:
                    y = R.add(b, a)
                z = (y, a)
            else:
                z = (x, R.abs(x))
            w = R.multiply(z[0], z[1])
            return w
        """,
        [(np.array(c), np.array([k], "int8"), V) for c in (True, False) for k in (0, -1)],
    ),
    "floats as conditions": (
        """
        @R.function
        def main(c: R.Tensor((), "float16"), k: R.Prim("float64"), x: VEC):
            if c:
                y = x
            else:
                y = R.negative(x)
            if k:
                z = y
            else:
                z = R.add(y, y)
            return z
        """,
        [(np.float16(c), k, V) for c, k in ((0.0, -0.0), (-0.0, -1e-300), (np.nan, 0.0))],
    ),
    "cast": (
        """
        @R.function
        def main(x: R.Object):
            n, m = T.int64(), T.int64()
            p = R.match_cast(x, R.Tuple(R.Tensor((n * m,), "float32"), R.Tensor((n, m), "int64")))
            y = R.reshape(R.exp(p[0]), (m, n))
            return (R.permute_dims(y), R.shape_of(y))
        """,
        [((V, np.zeros(shape, "int64")),) for shape in ((1, 4), (2, 2))],
    ),
    "shapes as data": (
        """
        @R.function
        def main(x: VEC, dims: R.Tensor((2,), "int64")):
            s = R.tensor_to_shape(dims)
            y = R.reshape(x, s)
            return (y, R.shape_to_tensor(s))
        """,
        [(V, np.array(dims)) for dims in ([2, 2], [4, 1])],
    ),
    "unknown rank": (
        """
        @R.function
        def main(x: R.Tensor(dtype="float32")):
            s = R.shape_of(x)
            y = R.match_cast(x, R.Tensor(s, "float32"))
            return (s, R.reshape(y, (4,)), R.reshape(y, (-1, 2)))
        """,
        [(V,), (V.reshape(2, 1, 2),)],
    ),
    "scalars that need a kernel": (
        """
        @R.function
        def main(x: R.Tensor(("n",), "float32"), k: R.Prim(value="k")):
            n, k = T.int64(), T.int64()
            root = R.prim_value(T.sqrt(T.Cast("float64", n)))
            safe = R.prim_value(T.if_then_else(k != 0, n // k, T.int64(-1)))
            return (root, safe, R.prim_value(T.Select(n > k, n, k)))
        """,
        [(V, 0), (V, 300)],
    ),
    "a value that is not chosen is not computed": (
        """
        @R.function
        def main(k: R.Prim(value="k")):
            k = T.int64()
            square = R.prim_value(T.if_then_else(k < 1000, k * k, T.if_then_else(k < 2000, k, -k)))
            return (square, R.prim_value(T.if_then_else(k > 5, k + 1, k - 1) + (k + 1)))
        """,
        [(3,), (1500,), (2**40,)],
    ),
    "storage by hand": (
        """
        @T.prim_func(private=True)
        def shift(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32"), by: T.int64):
            for i in range(4):
                B[i] = A[i] + T.Cast("float32", by)

        @R.function(pure=False)
        def main(x: VEC):
            storage = R.memory.alloc_storage(R.shape([32]), 0, "global", "float32")
            low = R.memory.alloc_tensor(storage, 0, R.shape([4]), "float32")
            high = R.memory.alloc_tensor(storage, 16, R.shape([4]), "float32")
            both = R.memory.alloc_tensor(storage, 8, R.shape([2, 2]), "float32")
            R.memory.kill_storage(storage)
            R.memory.kill_tensor(low)
            Module.shift(x, low, R.prim_value(1))
            R.vm.call_tir_dyn(Module.shift, (low, high, R.shape([10])))
            bits = R.memory.view(high, R.shape([2]), "int32", 4)
            return (both, bits, R.null_value())
        """,
        [(V,)],
    ),
    "several outputs, one in place": (
        """
        @T.prim_func(private=True)
        def swap(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
            for i in range(4):
                B[i] = A[i]
                A[i] = -A[i]

        @R.function
        def main(x: VEC):
            y = R.exp(x)
            both = R.call_tir_inplace(Module.swap, (y,), [0, -1], [VEC, VEC])
            return R.subtract(R.abs(both[0]), R.negative(both[1]))
        """,
        [(V,)],
    ),
    "narrow tensors side by side": (
        """
        @R.function
        def main(x: R.Tensor(("n",), "float32")):
            small = R.astype(x, "int8")
            half = R.astype(x, "float16")
            return R.add(R.astype(small, "float32"), R.astype(half, "float32"))
        """,
        [(V[:3],), (V[:0],)],
    ),
    "a closure over a size": (
        """
        @R.function
        def main(x: R.Tensor(("n",), "float32")):
            n = T.int64()
            y = R.exp(x)

            @R.function
            def inner(z: R.Tensor((n,), "float32")) -> R.Tensor((n,), "float32"):
                return R.add(z, y)

            held = (inner, x)
            f = held[0]
            return f(f(x))
        """,
        [(V,), (V[:1],)],
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_both_modes_agree_with_the_interpreter(build, name):
    text, cases = PROGRAMS[name]
    exe, reference = build(text), weft.interpret(module(text))["main"]
    for case in cases:
        assert find_difference(as_numpy(reference(*case)), as_numpy(exe(*case))) is None


def test_size_arithmetic_is_pythons(build):
    exe = build("""
        @R.function
        def main(s: R.Shape(["a", "b"])):
            a, b = T.int64(), T.int64()
            sizes = R.shape(
                [a // b, a % b, T.truncdiv(a, b), T.truncmod(a, b), T.min(a, b), T.max(a, b)]
            )
            return (sizes, R.prim_value(a >= b), R.prim_value(T.Or(a == 7, T.Not(b < 0))))

        @R.function
        def quotient(a: R.Prim(value="m"), b: R.Prim(value="n")):
            m, n = T.int64(), T.int64()
            return R.prim_value(m // n)
    """)
    for a, b in itertools.product((-7, -6, 0, 6, 7), (-3, -1, 1, 3)):
        sizes = (a // b, a % b, int(a / b), int(np.fmod(a, b)), min(a, b), max(a, b))
        result = exe((a, b))
        assert result == (sizes, a >= b, a == 7 or b >= 0)
        assert list(map(type, result)) == [ShapeTuple, bool, bool]
    with pytest.raises(ExecutionError, match="division by zero"):
        exe["quotient"](1, 0)
    assert exe["quotient"](INT64_MIN, -1) == INT64_MIN


def test_a_kernels_size_is_solved_for(build):
    evens = build("""
        @T.prim_func
        def evens(a: T.handle, b: T.handle):
            n = T.int64()
            A = T.match_buffer(a, (2 * n + 2,), "float32")
            B = T.match_buffer(b, (n + 1,), "float32")
            for i in range(n + 1):
                B[i] = A[2 * i]
    """)
    out = np.zeros(2, "float32")
    evens(V, out)
    assert out.tolist() == [3, 4]
    with pytest.raises(MismatchError, match="`A` of `evens` must be 2, but it is 3"):
        evens(V[:3], out[:1])


def test_a_kernel_is_called_by_its_symbol(build):
    exe = build("""
        @T.prim_func
        def copy(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
            T.func_attr({"global_symbol": "mirror"})
            for i in range(4):
                B[i] = A[3 - i]

        @R.function
        def main(x: VEC):
            return R.call_dps_packed("mirror", (x,), out_sinfo=VEC)
    """)
    out = np.zeros(4, "float32")
    exe["mirror"](exe(V), out)
    assert out.tolist() == V.tolist()


def test_a_graph_function_does_not_hide_a_registered_one(build, registered):
    registered("answer", lambda: 42)
    exe = build('@R.function(pure=False)\ndef answer():\n    return R.call_packed("answer")')
    assert exe() == 42


def test_print_and_assert_show_their_values(build, capsys):
    exe = build("""
        @R.function(pure=False)
        def main(ok: R.Tensor((), "bool"), x: R.Tensor((2,), "int64")):
            y = R.add(x, x)
            R.print(y, (R.shape_of(x), R.prim_value(7)), format="{} and {}")
            R.assert_op(ok, [y], format="not fine: {}")
            return x
    """)
    exe(np.array(True), np.array([1, 2]))
    assert capsys.readouterr().out == "[2 4] and (ShapeTuple([2]), 7)\n"
    with pytest.raises(AssertionFailure, match=r"not fine: \[2 4\]\n.*\n.*R\.assert_op"):
        exe(np.array(False), np.array([1, 2]))


def test_registered_functions_are_called_and_checked(build, registered):
    exe = build("""
        @R.function(pure=False)
        def main(x: VEC, thing: R.Object):
            y = R.call_dps_packed("test.vm.square", (R.exp(x),), out_sinfo=VEC)
            z = R.call_packed(
                "test.vm.choose", y, thing, R.str("text"), R.dtype("int8"), sinfo_args=VEC
            )
            return R.negative(z)
    """)
    with pytest.raises(ExecutionError, match=r"no function is registered as `test\.vm\.square`"):
        exe(V, None)
    kept, thing = [], object()
    registered("test.vm.square", lambda x, out: (kept.append(x), out.copyfrom(x.numpy() ** 2)))
    registered("test.vm.choose", lambda y, *rest: y if rest == (thing, "text", "int8") else V[:2])
    np.testing.assert_allclose(exe(V, thing).numpy(), -np.exp(2 * V), rtol=1e-5)
    with pytest.raises(MismatchError, match="axis 0 of `z` must be 4, but it is 2"):
        exe(V + 1, None)
    np.testing.assert_allclose(kept[0].numpy(), np.exp(V), rtol=1e-5)


def test_an_external_module_is_saved_and_loaded(tmp_path):
    from weft.runtime.external import ExternalModule, register_runtime

    def load(external):
        return lambda x, out: out.copyfrom(
            np.asarray(x) * external.arrays[0] + len(external.source)
        )

    register_runtime("test.vm.affine", load, override=True)
    external = ExternalModule("affine", "test.vm.affine", "abc", (V,))
    mod = module("""
        @R.function
        def main(x: VEC):
            return R.call_dps_packed("affine", (x,), out_sinfo=VEC)
    """).with_attr("external_mods", {"affine": external.as_attribute()})
    weft.compile(mod).save(tmp_path / "model.weft")
    assert weft.runtime.load_module(tmp_path / "model.weft")(V).numpy().tolist() == [12, 4, 19, 4]


def test_work_in_place_reaches_the_callers_array_if_it_can(build):
    exe = build(
        BUMP,
        """
        @R.function(private=True)
        def step(x: VEC) -> VEC:
            return R.call_tir_inplace(Module.bump, (x,), out_sinfo=VEC, inplace_indices=[0])

        @R.function
        def main(held: R.Tuple(VEC)):
            return Module.step(held[0])
        """,
    )
    strided, frozen = np.zeros(8, "float32"), np.frombuffer(bytes(16), "float32")
    exe((strided[::2],))
    assert strided.tolist() == [1, 0] * 4
    assert exe((frozen,)).numpy().tolist() == [1] * 4 and frozen.tolist() == [0] * 4


def test_constants_and_read_only_results_are_never_written(build, registered):
    bumped = "return R.call_tir_inplace(Module.bump, (x,), out_sinfo=VEC, inplace_indices=[0])"
    exe = build(
        BUMP,
        f"""
        @R.function
        def weights():
            return R.const([1, 2, 3, 4], "float32")

        @R.function
        def own():
            x = R.memory.view(Module.weights(), R.shape([4]))
            {bumped}

        @R.function(pure=False)
        def hosts():
            x = R.call_packed("test.vm.frozen", sinfo_args=VEC)
            {bumped}
        """,
    )
    frozen = bytes(bytearray(16))
    registered("test.vm.frozen", lambda: np.frombuffer(frozen, "float32"))
    for name in ("own", "hosts"):
        with pytest.raises(MismatchError, match="`A` of `bump` is written, but it is a constant"):
            exe[name]()
    assert exe["weights"]().numpy().tolist() == [1, 2, 3, 4] and not any(frozen)


def test_a_number_takes_its_declared_dtype(build):
    exe = build("""
        @R.function
        def main(a: R.Prim("float16"), b: R.Tuple(R.Prim("bool"), R.Prim("float64")), c: R.Object):
            d = R.match_cast(c, R.Prim("bfloat16"))
            return (a, b, d)
    """)
    assert repr(exe(0.1, (1, 2), 1.001)) == repr((float(np.float16(0.1)), (True, 2.0), 1.0))
    assert exe(1e6, (True, 0.1), 3) == (np.inf, (True, 0.1), 3)


FAULTS = {
    "an annotation that is wrong": (
        'x: R.Tensor(ndim=1, dtype="float32")',
        'y: R.Tensor((9,), "float32") = x',
        (V,),
        "axis 0 of `y` must be 9, but it is 4",
    ),
    "a failed cast": (
        "x: R.Object",
        "y = R.match_cast(x, R.Shape(ndim=2))",
        (V,),
        "`y` must be a shape of 2, but it is a tensor",
    ),
    "integer division by zero": (
        'x: R.Tensor((2,), "int32")',
        "y = R.floor_divide(x, x)",
        (np.array([1, 0], "int32"),),
        "zero",
    ),
    "too much memory": (
        's: R.Shape(["n"])',
        'y = R.zeros(s, "float32")',
        ((1 << 58,),),
        "cannot allocate 1152921504606846976 bytes",
    ),
    "negative sizes": (
        's: R.Shape(["n", "m"])',
        'y = R.zeros(s, "float32")',
        ((-2, -2),),
        "a size cannot be -2",
    ),
    "a reshape that loses elements": (
        "x: VEC, s: R.Shape(ndim=2)",
        "y = R.reshape(x, s)",
        (V, (3, 2)),
        "reshape",
    ),
    "a -1 in the shape that a result is declared to have": (
        "x: VEC, s: R.Shape(ndim=2)",
        "y = R.reshape(x, s)",
        (V, (-1, 2)),
        "a size cannot be -1",
    ),
    "an int32 size that overflows": (
        'x: R.Prim("int32")',
        "n = T.int32(); k = R.match_cast(x, R.Prim(value=n)); y = R.shape([n * n])",
        (46341,),
        "does not fit in int32",
    ),
    "a view past the end": (
        'x: VEC, at: R.Prim("int64")',
        "y = R.memory.view(x, R.shape([2]), relative_byte_offset=at)",
        (V, 12),
        "out of bounds",
    ),
    "a view before the start": (
        'x: VEC, at: R.Prim("int64")',
        "y = R.memory.view(x, R.shape([2]), relative_byte_offset=at)",
        (V, -4),
        "offset is negative",
    ),
    "a condition of several elements": (
        'x: R.Tensor(dtype="bool")',
        "y = R.assert_op(x)",
        (V > 0,),
        "one bool or integer",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_an_error_at_its_line(build, name):
    parameters, line, arguments, message = FAULTS[name]
    exe = build(f"@R.function(pure=False)\ndef main({parameters}):\n    {line}\n    return y")
    with pytest.raises(ExecutionError, match=message) as caught:
        exe(*arguments)
    assert line in caught.value.location.excerpt


def test_a_result_that_numpy_cannot_describe_is_an_error(build):
    exe = build('@R.function\ndef main(s: R.Shape(ndim=3)):\n    return R.zeros(s, "float32")')
    with pytest.raises(ExecutionError):
        exe((0, 1 << 62, 1 << 62))


def test_checked_mode_stops_a_users_kernel(build):
    text = """
        @T.prim_func
        def pick(A: T.Buffer((4,), "float32"), at: T.int32) -> T.float32:
            return A[at]
    """
    pick = build(text)
    assert pick(V, 2) == 4
    with pytest.raises(ExecutionError, match="out of bounds") as caught:
        pick(V, 4)
    assert "A[at]" in caught.value.location.excerpt
    with pytest.raises(MismatchError, match="`at` of `pick` must be a scalar of int32"):
        pick(V, 1 << 32)


def test_a_module_compiles_at_any_stage():
    text, cases = PROGRAMS["branches"]
    mod = module(text)
    expected = weft.interpret(mod)["main"](*cases[0])
    for name in ("zero", "plain", "default_build"):
        mod = weft.passes.get_pipeline(name, target="llvm")(mod)
        np.testing.assert_allclose(weft.compile(mod)(*cases[0]).numpy(), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("text",), {}, "weft.parse"),
        ((weft.IRModule(),), {"exec_mode": "jit"}, "exec_mode"),
        ((weft.IRModule(),), {"pipeline": 3}, "pipeline"),
        ((weft.IRModule(),), {"instruments": weft.passes.PrintAfterAll()}, "is a list"),
    ],
)
def test_misuse_of_compile_is_refused(arguments, options, message):
    with pytest.raises(weft.WeftError, match=message):
        weft.compile(*arguments, **options)


@pytest.mark.parametrize(
    ("annotation", "call", "message"),
    [
        ('R.Tensor(dtype="float32")', "R.add(known, x)", "the rank of `x` is unknown"),
        ("R.Tensor((2,))", "R.add(known, x)", "the dtype of `x` is unknown"),
        ('R.Tensor(dtype="float32")', "R.concat((known, x))", "the rank of `x` is unknown"),
    ],
)
def test_an_operand_that_is_too_vague_to_compile_is_named(annotation, call, message):
    func = weft.parse(f"""
@R.function
def main(known: R.Tensor((2,), "float32"), x: {annotation}):
    return {call}
""")
    with pytest.raises(weft.WeftError, match=message):
        weft.compile(func)
