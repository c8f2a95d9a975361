import sys

import numpy as np
import onnx
import pytest

import weft
from support.onnx_models import (
    check_against_runtime,
    check_round_trip,
    compiled,
    floats,
    model_of,
    operators,
)
from weft.frontends import from_onnx, onnx_backend
from weft.ir import find_all, relax

compiled_when_slow = pytest.mark.parametrize(
    "build", [weft.interpret, pytest.param(compiled, marks=pytest.mark.slow)]
)


def run(model, *inputs):
    return weft.interpret(from_onnx(model))["main"](*map(np.asarray, inputs))


def test_shape_computations_fold_and_names_stay():
    model = model_of("""g(float[batch, length, 6] "input.1") => (float[?, ?, ?] heads) {
        shape = Shape("input.1")
        zero = Constant<value_ints = [0]>()
        one = Constant<value_ints = [1]>()
        rest = Constant<value_ints = [-1, 3]>()
        b = Gather(shape, zero)
        s = Gather(shape, one)
        rows = Mul(b, s)
        wanted = Concat<axis = 0>(rows, rest)
        heads = Reshape("input.1", wanted)
    }""")
    mod = check_against_runtime(model, [floats(2, 5, 6)], [floats(1, 1, 6)])
    assert operators(mod) == ["reshape"]
    assert 'input_1: R.Tensor(("batch", "length", 6)' in mod.script()
    assert "heads: R.Tensor((batch * length, 2, 3)" in mod.script()


def test_repeated_nodes_are_converted_once_and_share_their_sizes():
    model = model_of("""g(float[n] x) => (int64[1, ?] y, float[n] z) {
        a = NonZero(x)
        b = NonZero(x)
        y = Add(a, b)
        c = LeakyRelu<alpha = 0.5>(x)
        d = LeakyRelu<alpha = 0.25>(x)
        z = Sub(c, d)
    }""")
    mod = check_against_runtime(model, [np.float32([0, -2, 0, 3])])
    assert operators(mod).count("nonzero") == 1
    assert operators(mod).count("nn.leakyrelu") == 2


def test_repeated_nodes_may_differ_in_outputs_subgraphs_and_draws():
    model = model_of("""g(float[4, 6] x, bool c) => (float[?, ?] h, float[?, ?] t, y, z) {
        h, "" = Split<axis = 1, num_outputs = 2>(x)
        "", t = Split<axis = 1, num_outputs = 2>(x)
        a = RandomUniformLike(x)
        b = RandomUniformLike(x)
        y = Equal(a, b)
        z = If<then_branch = p() => (u) { u = Neg(x) },
               else_branch = q() => (v) { v = Neg(x) }>(c)
    }""")
    x = floats(4, 6)
    head, tail, same, negated = run(model, x, False)
    np.testing.assert_array_equal(np.hstack([head, tail]), x)
    np.testing.assert_array_equal(negated, -x)
    assert not same.all()


def test_sizes_survive_int32_and_floats_and_ranges():
    model = model_of("""g(float[p] past, float[s] x) => (float[?] y, float[?] z) {
        all = Concat<axis = 0>(past, x)
        narrow = Shape(all)
        n32 = Cast<to = 6>(narrow)
        n = Cast<to = 7>(n32)
        same = Reshape(all, n)
        first = Size(past)
        last = Size(same)
        one = Constant<value_int = 1>()
        positions = Range(first, last, one)
        picked = Gather(same, positions)
        y = Add(picked, x)
        real = Cast<to = 1>(n)
        root = Sqrt(real)
        fewer = Cast<to = 7>(root)
        z = ConstantOfShape(fewer)
    }""")
    mod = check_against_runtime(model, [floats(7), floats(3)], [floats(0), floats(1)])
    main = mod["main"]
    assert main.ret_struct_info.fields[0].dims[0] is main.params[1].struct_info.dims[0]
    assert "reshape" not in operators(mod)


def test_sizes_used_as_values_are_computed():
    model = model_of("""g(float[n, m] x) => (float[n, m] y, int64[2] shape, int64[?] steps) {
        shape = Shape(x)
        count = Size(x)
        scale = Cast<to = 1>(count)
        y = Div(x, scale)
        two = Constant<value_int = 2>()
        steps = Range(two, count, two)
    }""")
    check_round_trip(check_against_runtime(model, [floats(3, 5)], [floats(1, 1)]))


def test_slice_of_a_table_keeps_the_length_and_checks_it():
    model = model_of(
        """g(float[n] x) => (float[n] y) {
        n = Shape(x)
        zero = Constant<value_ints = [0]>()
        first = Slice(table, zero, n)
        y = Add(x, first)
    }""",
        table=floats(8),
    )
    mod = check_against_runtime(model, [floats(1)], [floats(8)])
    assert mod["main"].ret_struct_info.dims[0] is mod["main"].params[0].struct_info.dims[0]
    with pytest.raises(weft.WeftError, match=r"model\.onnx:4"):
        weft.VirtualMachine(weft.compile(mod))["main"](floats(9))


@pytest.mark.parametrize(
    ("node", "shape", "indices", "expected"),
    [
        ("Gather(x, i)", "2", [-1, -4], [40, 10]),
        ("GatherElements(x, i)", "2", [-1, -4], [40, 10]),
        ("GatherND(x, i)", "2, 1", [[-1], [-4]], [40, 10]),
        ("ScatterND(x, i, pair)", "2, 1", [[-1], [-4]], [1, 20, 30, 0]),
        ("OneHot(i, depth, pair)", "2", [-1, -3], [[0, 0, 1], [1, 0, 0]]),
    ],
)
def test_negative_indices_count_from_the_end(node, shape, indices, expected):
    text = f"g(int64[4] x, int64[{shape}] i) => (int64[] y) {{ y = {node} }}"
    main = compiled(from_onnx(model_of(text, pair=[0, 1], depth=3)))["main"]
    assert np.asarray(main(np.array([10, 20, 30, 40]), np.array(indices))).tolist() == expected


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (11, "Softmax<axis = 2>(x)"),
        (11, "ReduceSum<axes = [0, -1]>(x)"),
        (11, 'Conv<auto_pad = "SAME_LOWER", strides = [2, 3]>(x, w)'),
        (11, 'ConvTranspose<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w)'),
        (
            12,
            "MaxPool<kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1>(x)",
        ),
        (19, 'AveragePool<kernel_shape = [3, 3], strides = [2, 2], auto_pad = "SAME_UPPER">(x)'),
        (
            19,
            "AveragePool<kernel_shape = [3,3], strides=[2,2], ceil_mode=1, count_include_pad=1>(x)",
        ),
        (13, 'Resize<mode = "linear">(x, , scales)'),
        (18, 'Resize<mode = "cubic", antialias = 1>(x, , scales)'),
        (18, 'Pad<mode = "reflect">(x, pads)'),
        pytest.param(
            17,
            "LayerNormalization<axis = -3>(x, one)",
            marks=pytest.mark.skipif(
                sys.version_info < (3, 11), reason="its ONNX Runtime cannot broadcast a scale"
            ),
        ),
    ],
)
@compiled_when_slow
def test_operator_on_symbolic_images(opset, node, build):
    model = model_of(
        f"g(float[n, 2, h, v] x) => (float[?,?,?,?] y) {{ y = {node} }}",
        opset,
        w=floats(2, 2, 3, 3),
        scales=np.float32([1, 1, 0.6, 1.5]),
        pads=[0, 0, 2, 1, 0, 0, 1, 2],
        one=np.float32([1]),
    )
    check_against_runtime(model, [floats(1, 2, 7, 6)], [floats(2, 2, 10, 9)], build=build)


@pytest.mark.parametrize("fill", ["fixed", "given"])
@compiled_when_slow
def test_a_constant_pad_of_computed_widths_fills_an_empty_axis_too(fill, build):
    model = model_of(
        f"g(float[2, n] x, int64[4] p, float given) => (float[?, ?] y) {{ y = Pad(x, p, {fill}) }}",
        fixed=np.float32(-2.5),
    )
    cases = [(0, 2, 1), (0, 0, 0), (3, -1, 2), (3, 2, -2)]
    inputs = [
        [floats(2, n), np.array([1, before, 0, after]), np.array(7, "float32")]
        for n, before, after in cases
    ]
    check_against_runtime(model, *inputs, build=build)


def test_if_runs_one_branch_and_sees_the_values_around_it():
    model = model_of("""g(bool[1] c, float[n, 2] x, int64[1] i) => (float[?, 2] y) {
        doubled = Add(x, x)
        chosen = If(c) <
            then_branch = first() => (float[?, 2] a) { a = Concat<axis = 0>(x, doubled) },
            else_branch = second() => (float[?, 2] b) { b = Gather(doubled, i) }
        >
        y = Relu(chosen)
    }""")
    x = floats(3, 2)
    check_round_trip(check_against_runtime(model, [[True], x, [99]], [[False], x, [1]]))


def test_loop_with_a_condition_a_growing_state_and_outputs():
    model = model_of("""g(int64 most, float[1] x) => (float[?] all, float[?] sums) {
        go = Constant<value = bool {1}>()
        all, sums = Loop(most, go, x) <body = step(int64 i, bool c, float[?] old)
                => (bool more, float[?] new, float total) {
            new = Concat<axis = 0>(old, x)
            total = ReduceSum<keepdims = 0>(new)
            limit = Constant<value_float = 20.0>()
            more = Less(total, limit)
        }>
    }""")
    sets = [[count, np.float32([step])] for count, step in [(0, 1), (1, 1), (7, 1), (99, 1.5)]]
    check_round_trip(check_against_runtime(model, *sets))


@pytest.mark.parametrize(("cell", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@compiled_when_slow
def test_recurrence_over_a_symbolic_length(cell, gates, build):
    model = model_of(
        f"""g(float[t, b, 3] x, int32[b] lengths) => (float[t, 2, b, 2] y, float[2, b, 2] h) {{
        y, h = {cell}<hidden_size = 2, direction = "bidirectional">(x, w, r, bias, lengths)
    }}""",
        w=floats(2, gates * 2, 3),
        r=floats(2, gates * 2, 2),
        bias=floats(2, gates * 4),
    )
    check_against_runtime(
        model, [floats(11, 2, 3), np.int32([11, 6])], [floats(1, 1, 3), np.int32([1])], build=build
    )


def test_functions_of_the_model_and_of_onnx_are_expanded():
    model = model_of("""g(float[n] x) => (float[n] y) { y = own.Twice<slope = 0.5>(x) }
        <domain: "own", opset_import: ["": 18]>
        Twice<slope>(a) => (c) {
            b = LeakyRelu<alpha: float = @slope>(a)
            c = Mish(b)
        }""")
    check_against_runtime(model, [floats(9)])


def test_shapes_can_be_given_and_weights_can_be_parameters():
    model = model_of("g(float[?, 3] x) => (float[?, 2] y) { y = MatMul(x, w) }", w=floats(3, 2))
    main = from_onnx(model, {"x": ["rows", 3]}, keep_params_in_input=True)["main"]
    assert main.params[0].struct_info.dims[0].name == "rows"
    assert (len(main.params), main.attrs["num_input"]) == (2, 1)
    np.testing.assert_array_equal(main.attrs["params"][0], floats(3, 2))
    assert not find_all(main.body, relax.Constant)
    with pytest.raises(weft.WeftError, match="no input 'z'"):
        from_onnx(model, {"z": [1]})


REDUCTION = (
    "g(float[2, 3] x, int64[1] axes) => (float[?] y) { y = ReduceSum<keepdims = 0>(x, axes) }"
)


def test_backend_specializes_on_axes_but_the_importer_names_them():
    prepared, x = onnx_backend.prepare(model_of(REDUCTION)), floats(2, 3)
    for axis in (0, 1, 0):
        np.testing.assert_allclose(prepared.run([x, np.array([axis])])["y"], x.sum(axis), 1e-6)
    with pytest.raises(weft.WeftError, match=r"(?s)`axes` must be a constant.*depends on 'axes'"):
        from_onnx(model_of(REDUCTION))


def test_backend_runs_a_node_and_checks_its_inputs():
    node = onnx.helper.make_node("Sub", ["a", "b"], ["c"])
    assert onnx_backend.run_node(node, [np.int32([5]), np.int32([2])])[0].tolist() == [3]
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("CUDA")
    with pytest.raises(weft.WeftError, match="2 input"):
        onnx_backend.run_model(model_of(REDUCTION), [floats(2, 3)])


def test_operands_of_a_wider_dtype_are_not_rounded():
    model = model_of(
        """g(float16[n, 1] x, float[n] v) => (float16[?, ?] p, float16[?, ?] q,
                                              float16[?, ?] y, float16[?, ?] u, float[?] w) {
            p = Pow(x, fraction)
            sign = Sign(x)
            q = Pow(sign, odd)
            y = BatchNormalization(x, one, one, one, great)
            u = LpNormalization<axis = 0>(x)
            w = BatchNormalization(v, one, one, one, great)
        }""",
        fraction=np.float32(1.3),
        odd=np.int64(4097),
        one=np.float32([1]),
        great=np.float32([1e6]),
    )
    x = np.float32([[3000], [-4000]])
    results = run(model, x.astype("float16"), x[:, 0])
    normalized = (x - 1) / 1000 + 1
    expected = [[3000**1.3], [np.nan]], [[1], [-1]], normalized, x / 5000, normalized[:, 0]
    for actual, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-3)


def test_slices_backwards_from_outside_the_axis_and_by_the_longest_step():
    model = model_of(
        """g(float[n] x, int64[1] given) => (float[?] a, float[?] b, float[?] c) {
            a = Slice(x, before, least, axes, back)
            b = Slice(x, given, least, axes, back)
            c = Slice(x, back, least, axes, least)
        }""",
        before=[-100],
        least=[-(2**63)],
        axes=[0],
        back=[-1],
    )
    check_against_runtime(model, [floats(6), [-100]], [floats(1), [-1]], [floats(200), [-2]])


def test_the_lengths_of_a_split_must_fill_the_axis():
    text = "g(float[n] x) => (float[?] a, float[?] b) { a, b = Split(x, lengths) }"
    model = model_of(text, lengths=[2, 2])
    assert [each.shape for each in run(model, floats(4))] == [(2,), (2,)]
    with pytest.raises(weft.WeftError, match="must be 4, not 6"):
        run(model, floats(6))


@pytest.mark.parametrize("build", [weft.interpret, compiled])
def test_squeeze_of_an_output_drops_the_sizes_that_are_one_at_run_time(build):
    model = model_of("g(float[n, 1, m, 3] x) => (y) { y = Squeeze(x) }")
    inputs = [[floats(n, 1, m, 3)] for n in (1, 2) for m in (1, 4)]
    check_against_runtime(model, *inputs, build=build)


@pytest.mark.parametrize(
    ("body", "refused", "message"),
    [
        ("s = Squeeze(x) y = Softmax<axis = 0>(s)", 1, "Squeeze without `axes` would drop an axis"),
        ("wide = Concat<axis = 1>(x, x) y = Squeeze(wide, none)", 1, "Squeeze has empty `axes`"),
        (
            """t = Transpose<perm = [1, 2, 0]>(x)
            y = MaxPool<kernel_shape = [2], strides = [2], auto_pad = "VALID", ceil_mode = 1>(t)""",
            5,
            "ONNX Runtime pools one more window",
        ),
    ],
)
def test_size_without_one_right_result_is_an_error_that_names_the_cause(body, refused, message):
    model = model_of(f"g(float[n, 1, 3] x) => (y) {{ {body} }}", none=np.int64([]))
    mod = check_against_runtime(model, [floats(4, 1, 3)])
    assert mod["main"].is_pure
    for build in (weft.interpret, compiled):
        with pytest.raises(weft.WeftError, match=message):
            build(mod)["main"](floats(refused, 1, 3))


def test_slice_backwards_to_the_greatest_integer_is_refused():
    text = "g(float[4] x, int64[1] end) => (y) {{ y = Slice(x, back, {}, axes, back) }}"
    constants = {"back": [-1], "axes": [0], "greatest": [2**63 - 1]}
    with pytest.raises(weft.WeftError, match="backwards to the greatest integer"):
        from_onnx(model_of(text.format("greatest"), **constants))
    model = model_of(text.format("end"), **constants)
    check_against_runtime(model, [floats(4), [1]])
    with pytest.raises(weft.WeftError, match="backwards to the greatest integer"):
        run(model, floats(4), [2**63 - 1])


@pytest.mark.parametrize("name", ["None", "-1", "?", "unk", "dynamic"])
def test_placeholders_for_sizes_are_not_one_size(name):
    model = model_of("g(float[a, a] x, float[a] v) => (y) { y = Add(x, v) }")
    for each in model.graph.input:
        for size in each.type.tensor_type.shape.dim:
            size.dim_param = name
    sets = [floats(2, 3), floats(3)], [floats(2, 3), floats(1)]
    check_against_runtime(model, *sets, build=weft.interpret)


def test_input_with_an_initializer_can_be_overridden():
    model = model_of("g(float[2] w, float[2] x) => (y) { y = Sub(x, w) }", w=np.float32([1, 2]))
    x, other = np.float32([10, 20]), np.float32([5, 5])
    assert run(model, x).tolist() == [9, 18]
    assert weft.interpret(from_onnx(model, {"w": [2]}))["main"](other, x).tolist() == [5, 15]
    prepared = onnx_backend.prepare(model)
    for inputs, expected in (([x], [9, 18]), ({"x": x, "w": other}, [5, 15]), ([x, x], [0, 0])):
        assert prepared.run(inputs)[0].tolist() == expected


def test_attention_operator_becomes_the_fast_one():
    model = model_of(
        """g(float[b, 4, s, 8] q, float[b, 2, s, 8] k, float[b, 2, p, 8] past) => (y, k2, v2) {
            y, k2, v2 = Attention<is_causal = 1>(q, k, k, , past, past)
        }""",
        23,
    )
    sets = [
        [floats(2, 4, s, 8), floats(2, 2, s, 8), floats(2, 2, p, 8)] for s, p in [(5, 2), (1, 7)]
    ]
    script = check_against_runtime(model, *sets).script()
    assert 'causal_mask="BottomRight"' in script and "matmul" not in script
