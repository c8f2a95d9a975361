import numpy as np
import pytest

import weft
from weft.analysis import check_well_formed
from weft.builder import BlockBuilder, te
from weft.builder.te.loops import grid, store
from weft.dsl import T
from weft.interpreter import run_prim_func
from weft.ir import assert_structural_equal, relax, tir

DATA = np.array([[1, 7, 3], [9, 2, 9]], "float32")


def run(tensors, *inputs):
    func = te.create_prim_func(tensors)
    check_well_formed(func)
    outputs = [np.zeros([int(n) for n in t.shape], t.dtype) for t in tensors[len(inputs) :]]
    run_prim_func(func, *inputs, *outputs)
    return outputs


def test_matmul_is_one_block_with_an_init():
    n = te.var("n")
    A, B = te.placeholder((n, n), name="A"), te.placeholder((n, n), name="B")
    k = te.reduce_axis((0, n), "k")
    C = te.compute((n, n), lambda i, j: te.sum(A[i, k] * B[k][j], axis=k), name="C")

    @T.prim_func
    def main(a: T.handle, b: T.handle, c: T.handle):
        T.func_attr({"tir.noalias": True})
        n = T.int32()
        A = T.match_buffer(a, (n, n))
        B = T.match_buffer(b, (n, n))
        C = T.match_buffer(c, (n, n))
        for i, j, k in T.grid(n, n, n):
            with T.block("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = T.float32(0)
                C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]

    assert_structural_equal(te.create_prim_func([A, B, C]), main)


def test_reduction_of_several_values_reads_the_old_ones():
    argmax = te.comm_reducer(
        lambda x, y: tuple(tir.select(x[1] >= y[1], a, b) for a, b in zip(x, y, strict=True)),
        lambda index, value: (-1, tir.min_value(value)),
    )
    A, k = te.placeholder((2, 3)), te.reduce_axis((0, 3))
    position, value = run([A, *te.compute((2,), lambda i: argmax((k, A[i, k]), k))], DATA)
    assert (position.tolist(), value.tolist()) == ([1, 0], [7, 9])


def test_reduction_with_a_start_a_condition_and_a_first_value():
    A, k = te.placeholder((2, 3)), te.reduce_axis((1, 3))
    B = te.compute((2,), lambda i: te.sum(A[i, k], k, where=A[i, k] > 2, init=100))
    assert run([A, B], DATA)[0].tolist() == [110, 109]


def test_stages_may_share_an_axis_and_are_ordered_by_need():
    A, k = te.placeholder((2, 3)), te.reduce_axis((0, 3))
    top = te.compute((2,), lambda i: te.max(A[i, k], k))
    gap = te.compute((2,), lambda i: te.sum(top[i] - A[i, k], k))
    assert run([A, gap * 2 + top], DATA)[0].tolist() == [27, 23]


def test_inlined_tensor_is_not_stored_and_an_input_as_output_is_copied():
    A = te.placeholder((2, 3))
    doubled = te.inlined(A.shape, lambda *i: A[i] * 2)
    B = te.compute(A.shape, lambda *i: doubled[i] + 1)
    assert not weft.ir.find_all(te.create_prim_func([A, B]), tir.AllocBuffer)
    np.testing.assert_array_equal(run([A, B, A], DATA), [DATA * 2 + 1, DATA])


def test_extern_runs_its_statement():
    A = te.placeholder((2, 3))
    B = te.extern(
        (3, 2), [A], lambda x, y: grid((2, 3), lambda i, j: store(y[0], (j, i), x[0][i, j]))
    )
    np.testing.assert_array_equal(run([A, B], DATA)[0], DATA.T)


def test_check_stops_the_kernel():
    A = te.placeholder((2, 3))
    B = te.checked(A + 1, te.check(A.shape, lambda *i: A[i] < 10, "too great"))
    run([A, B], DATA)
    with pytest.raises(weft.WeftError, match="too great"):
        run([A, B], DATA + 1)


def test_long_chain_of_stages_does_not_recurse():
    first = last = te.placeholder((1,))
    for _ in range(1500):
        last = last + 1
    assert len(weft.ir.find_all(te.create_prim_func([first, last]), tir.Block)) == 1500


def test_misuse_is_named():
    A, k = te.placeholder((3,), name="A"), te.reduce_axis((0, 3))
    with pytest.raises(weft.WeftError, match="`A` is read, but is not a parameter"):
        te.create_prim_func([A + 1])
    with pytest.raises(weft.WeftError, match="whole body"):
        te.create_prim_func([A, te.compute((), lambda: te.sum(A[k], k) + 1)])
    with pytest.raises(weft.WeftError, match="takes 2 indices"):
        te.compute((3,), lambda i, j: A[i])


def test_the_scalar_functions_are_at_hand():
    x = te.placeholder((3,), "float32")
    y = te.compute((3,), lambda i: te.if_then_else(x[i] > 0, te.sqrt(x[i]), te.tanh(te.exp(x[i]))))
    data, result = np.array([-1, 0, 4], "float32"), np.zeros(3, "float32")
    weft.interpreter.run_prim_func(te.create_prim_func([x, y]), data, result)
    np.testing.assert_allclose(result, [np.tanh(np.exp(-1)), np.tanh(1), 2], rtol=1e-6)


def test_a_scan_runs_its_cell_at_each_step():
    x, w, state = te.placeholder((6, 3)), te.placeholder((3, 3)), te.placeholder((6, 3))
    k = te.reduce_axis((0, 3))
    scaled = te.compute((6, 3), lambda t, i: x[t, i] * 0.5)
    mixed = te.compute((6, 3), lambda t, i: te.sum(state[t - 1, k] * w[k, i], axis=k))
    update = te.compute((6, 3), lambda t, i: te.tanh(mixed[t, i] + scaled[t, i]))
    result = te.scan(te.compute((1, 3), lambda _, i: x[0, i]), update, state)
    rng = np.random.default_rng(0)
    inputs, weights = rng.random((6, 3), "float32"), rng.random((3, 3), "float32") - 0.5
    expected = inputs.copy()
    for t in range(1, 6):
        expected[t] = np.tanh(expected[t - 1] @ weights + inputs[t] * 0.5)
    np.testing.assert_allclose(run([x, w, result], inputs, weights)[0], expected, atol=1e-6)
    compiled = np.zeros_like(inputs)
    weft.compile(te.create_prim_func([x, w, result]))["main"](inputs, weights, compiled)
    np.testing.assert_allclose(compiled, expected, atol=1e-6)
    with pytest.raises(weft.WeftError, match="cannot be the init and update"):
        te.scan(te.placeholder((1, 4)), update, state)


def test_a_scan_of_two_states_from_two_steps():
    a, b = te.placeholder((7,), "int32"), te.placeholder((7,), "int32")
    ones = te.compute((2,), lambda _: 1)
    updates = [
        te.compute((7,), lambda t: a[t - 1] + a[t - 2]),
        te.compute((7,), lambda t: b[t - 1] + a[t - 1]),
    ]
    fibonacci, sums = run(te.scan([ones, ones], updates, [a, b]))
    assert (list(fibonacci), list(sums)) == ([1, 1, 2, 3, 5, 8, 13], [1, 1, 2, 4, 7, 12, 20])


def test_a_kernel_as_a_stage():
    @T.prim_func
    def accumulate(A: T.Buffer((2, 3)), B: T.Buffer((2, 3))):
        for i, j in T.grid(2, 3):
            B[i, j] += A[i, j]

    x = te.placeholder((2, 3))
    result = te.extern_primfunc([x, x * 2], accumulate) + 1
    np.testing.assert_array_equal(run([x, result], DATA)[0], DATA * 3 + 1)
    with pytest.raises(weft.WeftError, match="does not fit the parameter `A`"):
        te.extern_primfunc([te.placeholder((3, 3))], accumulate)


def test_a_traced_function_may_take_sizes_from_its_closure():
    n = tir.Var("n", "int64")
    x, builder = relax.Var("x", relax.TensorStructInfo([n, 3], "float32")), BlockBuilder()
    with builder.function("main", [x]):
        flip = lambda a: te.compute((n, 3), lambda i, j: a[n - 1 - i, j])  # noqa: E731
        builder.emit_func_output(builder.emit_te(flip, x))
    check_well_formed(builder.get())
    np.testing.assert_array_equal(weft.interpret(builder.get())["main"](DATA), DATA[::-1])
