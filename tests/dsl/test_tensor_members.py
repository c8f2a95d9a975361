"""What a script reads of a tensor's description, and calls that carry their own struct info."""

import numpy as np
import pytest

import weft
from weft.ir import assert_structural_equal


def module(signature, *lines):
    body = "".join(f"        {line}\n" for line in lines)
    mod = weft.parse(f"@I.ir_module\nclass M:\n    @R.function\n    def main({signature}):\n{body}")
    assert_structural_equal(weft.parse(mod.script()), mod)
    return mod


def engines(mod):
    compiled = (weft.compile(mod, exec_mode=mode) for mode in ("bytecode", "compiled"))
    return [each["main"] for each in (weft.interpret(mod), *compiled)]


@pytest.mark.parametrize("tensor", ["R.Tensor", 'R.Tensor(("n", 3, "m"), "int16")'])
def test_fields_are_those_of_the_array(tensor):
    fields = "x.dtype.type_code, x.dtype.bits, x.dtype.lanes, x.byte_offset, x.elem_offset, x.ndim"
    by_axis = "x.shape[axis], x.strides[axis], x.shape[-1], x.strides[0]"
    mod = module(f'x: {tensor}, axis: R.Prim("int64")', f"return {fields}, {by_axis}")
    x = np.zeros((2, 3, 5), "int16")
    for main in engines(mod):
        assert [int(each) for each in main(x, 1)] == [0, 16, 1, 0, 0, 3, 3, 5, 5, 15]
        with pytest.raises(weft.WeftError, match="3 axes has no axis 3"):
            main(x, 3)


def test_an_external_function_has_a_signature():
    weft.register_func("test.doubled", lambda x: np.asarray(x) * 2, override=True)
    vector = 'R.Tensor((2,), "int32")'
    callee = f'R.ExternFunc("test.doubled", R.Callable(({vector},), {vector}))'
    mod = module(f"x: {vector}", f"return R.add({callee}(x), x)")
    assert_structural_equal(weft.ir.load_json(weft.ir.save_json(mod)), mod)
    for main in engines(mod):
        assert np.asarray(main(np.int32([1, 2]))).tolist() == [3, 6]
    with pytest.raises(weft.WeftError, match="float32"):
        module('x: R.Tensor((2,), "float32")', f"return {callee}(x)")


@pytest.mark.parametrize(
    ("operator", "operands"),
    [
        (
            "builtin.alloc_tensor",
            'R.shape([2]), R.dtype("int32"), R.prim_value(0), R.str("global")',
        ),
        ("add", "x, x"),
    ],
)
def test_a_call_keeps_its_declared_result(operator, operands):
    vector = 'R.Tensor((2,), "int32")'
    mod = module(
        f"x: {vector}", f'return R.emit_with_sinfo("relax.{operator}", ({operands}), {vector})'
    )
    assert len(mod["main"].body.bindings[0].value.sinfo_args) == 1


@pytest.mark.parametrize("pool", ["max_pool2d", "avg_pool2d"])
@pytest.mark.parametrize("options", ["", ", strides=2, padding=1, ceil_mode=True"])
def test_a_window_may_be_symbolic(pool, options):
    def pooled(size):
        signature = 'x: R.Tensor((1, 2, "h", 6), "float32"), window: R.Shape(["k"])'
        return module(signature, "k = T.int64()", f"return R.nn.{pool}(x, ({size}, 2){options})")

    x = np.random.default_rng(0).standard_normal((1, 2, 7, 6), "float32")
    for main in engines(pooled("k"))[:2]:
        for size in (1, 3, 7):
            expected = weft.interpret(pooled(size))["main"](x, (size,))
            np.testing.assert_allclose(np.asarray(main(x, (size,))), expected, atol=1e-6)
        with pytest.raises(weft.WeftError, match="at least"):
            main(x, (0,))
