"""What operators refuse: when a script is read if its sizes show the fault, or else when run."""

import numpy as np
import pytest

import weft
from weft.passes.graph.lowering.legalize_ops import LegalizeOps

SCRIPT = """
@I.ir_module
class Module:
    @R.function
    def main(
        x: R.Tensor((2, 3), "float32"),
        u: R.Tensor(("n", "m"), "float32"),
        v: R.Tensor(("k",), "float32"),
        i: R.Tensor((2,), "int64"),
    ):
        n, m, k = T.int64(), T.int64(), T.int64()
        result = {}
        return result
"""
LINE = SCRIPT[: SCRIPT.index("{}")].count("\n") + 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("R.add(x)", "needs the argument `x2`"),
        ("R.exp(x, x)", "at most 1 argument"),
        ("R.sum(x, axes=1)", "did you mean `axis`"),
        ("R.sum(x, axis='a')", "`axis` of R.sum is a list, each item an integer or None"),
        ("R.take(x, i, 0, 'raise')", "one of 'fast', 'clip'"),
        ("R.exp(R.shape([1]))", "`x` of R.exp must be a tensor"),
        ("R.exp(i)", "kind float, not int64"),
        ("R.add(v, i)", "one dtype, not float32 and int64"),
        ("R.add(x, R.permute_dims(x))", r"shapes \(2, 3\) and \(3, 2\)"),
        ("R.matmul(x, x)", "inner sizes 3 and 2 differ"),
        ("R.sum(x, [1, -1])", "an axis twice"),
        ("R.argmax(x, 2)", "axis 2 of a tensor with 2 axes"),
        ("R.reshape(x, (4, -1))", "numbers of elements differ"),
        ("R.reshape(x, (-1, -1))", "at most one -1"),
        ("R.reshape(v, (k + 1,))", "numbers of elements differ"),
        ("R.permute_dims(x, [0])", "1 axes for a tensor with 2"),
        ("R.concat((x, v))", "one number of axes"),
        ("R.concat(())", "one or more tensors"),
        ("R.split(x, 0)", "from 1 to"),
        ("R.full((2, -1), 1.0)", "negative size -1"),
        ("R.zeros((-2,), 'float32')", "negative size -2"),
        ("R.strided_slice(x, [0], [0], [1], [0])", "step other than zero"),
        ("R.strided_slice(x, [0], [0, 1], [1])", "needs 1 scalars"),
        ("R.broadcast_to(x, (2, 6))", "cannot broadcast"),
        ("R.einsum((x, x), 'ij,ji')", "sizes 3 and 2"),
        ("R.einsum((x,), 'ij->k')", "in an operand too"),
        ("R.arange(0, 5, 0)", "step other than zero"),
        ("R.layout_transform(x, lambda i: (i,))", "indices"),
        ("R.memory.view(x, (7,))", "28 bytes"),
    ],
)
def test_fault_in_the_script_is_named_at_its_line(call, message):
    with pytest.raises(weft.WeftError, match=message) as caught:
        weft.parse(SCRIPT.format(call))
    assert caught.value.diagnostics[0].span.line == LINE


def interpreted(mod):
    return weft.interpret(mod)


def legalized(mod):
    return weft.interpret(LegalizeOps()(mod))


def compiled(mod):
    return weft.VirtualMachine(weft.compile(mod, exec_mode="bytecode"))


@pytest.mark.parametrize("runner", [interpreted, legalized, compiled])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("R.add(u, v)", "broadcast"),
        ("R.matmul(u, v)", "inner sizes"),
        ("R.reshape(u, (k,))", "numbers of elements differ"),
        ("R.reshape(u, (4, -1))", "numbers of elements differ"),
        ("R.broadcast_to(v, (m,))", "cannot broadcast"),
        ("R.stack((v, R.flatten(u)))", "differ along axis 0"),
        ("R.take(v, i, 0)", "out of bounds"),
        ("R.take(x, R.negative(i), 1)", "out of bounds"),
        ("R.gather_nd(x, i)", "out of bounds"),
        ("R.index_put(v, (i,), R.const(1.0))", "out of bounds"),
        ("R.scatter_elements(v, i, R.astype(i, 'float32'))", "out of bounds"),
        ("R.floor_divide(i, i)", "division by zero"),
        ("R.mod(i, 0)", "division by zero"),
        ("R.dynamic_strided_slice(x, i, i, i)", "step other than zero"),
    ],
)
def test_fault_in_the_inputs_is_named_at_its_line(call, message, runner):
    assert_refused_when_run(call, message, runner)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("R.squeeze(v, 0)", "size 1"),
        ("R.strided_slice(x, [1], [0], [k], assume_inbound=True)", "lies in an axis"),
        ("R.strided_slice(x, [1], [k - 6], [2], assume_inbound=True)", "negative"),
    ],
)
def test_kernel_checks_what_a_rule_assumed_of_symbolic_sizes(call, message):
    assert_refused_when_run(call, message, legalized)


def assert_refused_when_run(call, message, runner):
    main = runner(weft.parse(SCRIPT.format(call), filename="model.py"))["main"]
    matrix = np.ones((2, 3), "float32")
    with pytest.raises(weft.WeftError, match=message) as caught:
        main(matrix, matrix, np.ones(5, "float32"), np.array([0, 5]))
    assert f"model.py:{LINE}" in str(caught.value)


def test_the_longest_step_does_not_overflow_the_length():
    mod = weft.parse(SCRIPT.format(f"R.strided_slice(v, [0], [1], [{2**63 - 1}], [{2**63 - 1}])"))
    matrix = np.ones((2, 3), "float32")
    for runner in (interpreted, compiled):
        result = runner(mod)["main"](matrix, matrix, np.float32([5, 6, 7, 8]), np.array([0, 0]))
        assert np.asarray(result).tolist() == [6]


@pytest.mark.parametrize("info", ['R.Tensor(dtype="float32")', "R.Tensor(ndim=1)"])
def test_an_unknown_rank_or_dtype_is_interpreted_but_not_compiled(info):
    script = SCRIPT.replace('R.Tensor(("k",), "float32")', info).replace("n, m, k =", "n, m, _ =")
    mod = weft.parse(script.format("R.negative(v)"), filename="model.py")
    matrix = np.ones((2, 3), "float32")
    assert interpreted(mod)["main"](matrix, matrix, np.float32([5]), np.array([0, 0])) == -5
    with pytest.raises(weft.WeftError, match=rf"(?s)R.negative.*model.py:{LINE}.*R.match_cast"):
        compiled(mod)
