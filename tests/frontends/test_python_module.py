import numpy as np
import pytest

import weft
from weft.dsl import I, R, T
from weft.frontends import BasePyModule, RelaxToPyFuncConverter

torch = pytest.importorskip("torch")
VECTOR = R.Tensor(("n",), "float32")


@I.ir_module
class Mixed(BasePyModule):
    @T.prim_func(private=True)
    def halves(x: T.handle, first: T.handle, total: T.Buffer((), "float32")):
        n = T.int64()
        X = T.match_buffer(x, (n, 2), "float32")
        First = T.match_buffer(first, (n,), "float32")
        for i in range(n):
            First[i] = X[i, 0]
            total[()] += X[i, 1]

    @R.function
    def main(x: R.Tensor((2,), "float32")):
        return R.call_py_func("scaled", (x,), R.Tensor((2,), "float32")), R.const([1.0, 2.0])

    @I.pyfunc
    def scaled(self, x):
        assert isinstance(x, torch.Tensor)
        return x * self.factor()

    def factor(self):
        return 2


def test_a_graph_calls_the_methods_of_its_own_instance():
    first, second = Mixed(), Mixed(device="cpu", target="llvm")
    second.add_python_function("scaled", lambda x: x * 10)
    x = torch.ones(2, requires_grad=True)
    assert [each.main(x)[0].tolist() for each in (first, second)] == [[2, 2], [10, 10]]
    assert Mixed.pyfuncs.keys() == {"scaled"}
    assert 'R.ExternFunc("scaled")' in Mixed.script()


def test_a_returned_constant_is_a_copy():
    module = Mixed()
    module.main(np.ones(2, "float32"))[1].add_(10)
    assert module.main(x=torch.ones(2))[1].tolist() == [1, 2]


def test_outputs_get_their_sizes_from_the_kernel():
    module, x = Mixed(), torch.arange(6.0).reshape(2, 3).T
    first, total = module.call_tir(module.halves, [x], [VECTOR, R.Tensor((), "float32")])
    assert (first.tolist(), total.item()) == ([0, 1, 2], 12)


def test_a_registered_function_writes_its_output():
    weft.register_func("test.negated", lambda x, y: y.copyfrom(-x.numpy()), override=True)
    module = Mixed()
    assert module.call_dps_packed("test.negated", [torch.ones(3)], VECTOR).tolist() == [-1] * 3
    assert module.list_functions() == {
        "tir": ["halves"],
        "relax": ["main"],
        "extern": ["test.negated"],
    }
    with pytest.raises(weft.WeftError, match="do not tell the output's shape"):
        module.call_dps_packed("test.negated", [torch.ones(3, 3)], VECTOR)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Mixed().call_tir("halfs", [], VECTOR), "did you mean `halves`"),
        (lambda: Mixed().call_py_func("other", []), "there are: scaled"),
        (lambda: Mixed().call_dps_packed("nowhere", [], VECTOR), "`nowhere` is not found"),
        (lambda: RelaxToPyFuncConverter(Mixed).convert("halves"), "there are: main"),
    ],
)
def test_an_unknown_name_is_reported(call, words):
    with pytest.raises(weft.WeftError, match=words):
        call()


def test_a_converted_function_keeps_the_dtype():
    @R.function
    def main(x: R.Tensor(("n",), "bfloat16")):
        return R.add(x, x), R.sum(x)

    converted = RelaxToPyFuncConverter(weft.IRModule({"main": main})).convert(["main"])
    doubled, total = converted.pyfuncs["main"](torch.ones(3, dtype=torch.bfloat16))
    assert (doubled.dtype, doubled.tolist(), total.item()) == (torch.bfloat16, [2, 2, 2], 3)
