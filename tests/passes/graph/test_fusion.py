"""AnnotateTIROpPattern, FuseOps, FuseTIR and RewriteDataflowReshape."""

import numpy as np
import pytest

import weft
from support.passes import BUMP, calls, check, module, run
from weft import passes
from weft.ir import IRModule, find_all, tir
from weft.ir.relax import Fusion
from weft.passes.checking.results import as_numpy

MATRIX = 'R.Tensor((4, 4), "float32")'


def graph(*lines, params=f"x: {MATRIX}, w: {MATRIX}, b: VEC", result="y", extra=""):
    body = "".join(f"        {line}\n" for line in lines)
    function = (
        f"@R.function\ndef main({params}):\n    n = T.int64()\n    with R.dataflow():\n"
        f"{body}        R.output({result})\n    return {result}"
    )
    return module(extra, function)


def annotated(mod):
    return passes.AnnotateTIROpPattern()(passes.LegalizeOps()(mod))


def fused(mod):
    return check(passes.FuseTIR(), check(passes.FuseOps(), annotated(mod)))


@pytest.mark.parametrize(
    ("line", "pattern"),
    [
        ("y = R.exp(x)", Fusion.ELEMENTWISE),
        ("y = R.add(x, b)", Fusion.ELEMENTWISE),
        ("y = R.broadcast_to(b, (4, 4))", Fusion.BROADCAST),
        ("y = R.permute_dims(x)", Fusion.INJECTIVE),
        ("y = R.reshape(x, (2, 8))", Fusion.INJECTIVE),
        ("y = R.take(x, R.const([0, 1]), axis=0)", Fusion.INJECTIVE),
        ("y = R.sum(x, axis=1)", Fusion.REDUCTION),
        ("y = R.matmul(x, w)", Fusion.OUT_ELEMENTWISE_FUSABLE),
        ("y = R.scatter_elements(b, R.const([1]), R.const([2.0]))", Fusion.OPAQUE),
    ],
)
def test_patterns_are_read_from_the_loops(line, pattern):
    legal = passes.LegalizeOps()(graph(line))
    (name,) = calls(legal)
    bare = IRModule({name: legal[name].without_attr("op_pattern")})
    assert passes.AnnotateTIROpPattern()(bare)[name].attrs["op_pattern"] == pattern


KERNEL = """
    @T.prim_func(private=True)
    def twice(a: T.handle, b: T.handle):
        T.func_attr({"op_pattern": 0})
        k = T.int64()
        A = T.match_buffer(a, (k,), "float32")
        B = T.match_buffer(b, (k,), "float32")
        for i in range(k):
            with T.block("B"):
                v = T.axis.spatial(k, i)
                B[v] = A[v] * T.float32(2)
"""


def test_a_kernel_gains_its_pattern_and_nothing_else():
    main = "@R.function\ndef main(x: VEC):\n    return R.call_tir(Module.twice, (x,), VEC)"
    bare = KERNEL.replace('T.func_attr({"op_pattern": 0})', "")
    check(passes.AnnotateTIROpPattern(), module(bare, main), module(KERNEL, main))


def test_a_group_becomes_a_function_and_then_a_kernel():
    before = module(KERNEL, """
        @R.function
        def main(x: R.Tensor(("n",), "float32")):
            n = T.int64()
            with R.dataflow():
                a = R.call_tir(Module.twice, (x,), R.Tensor((n,), "float32"))
                y = R.call_tir(Module.twice, (a,), R.Tensor((n,), "float32"))
                R.output(y)
            return y
    """)  # fmt: skip
    grouped = module(KERNEL, """
        @R.function(private=True)
        def fused_twice_twice(x: R.Tensor(("n",), "float32")):
            R.func_attr({"Primitive": True})
            n = T.int64()
            with R.dataflow():
                a = R.call_tir(Module.twice, (x,), R.Tensor((n,), "float32"))
                y = R.call_tir(Module.twice, (a,), R.Tensor((n,), "float32"))
                R.output(y)
            return y
        @R.function
        def main(x: R.Tensor(("n",), "float32")):
            with R.dataflow():
                y = Module.fused_twice_twice(x)
                R.output(y)
            return y
    """)  # fmt: skip
    expected = module("""
        @T.prim_func(private=True)
        def fused_twice_twice(x: T.handle, y: T.handle):
            T.func_attr({"tir.noalias": True})
            n = T.int64()
            X = T.match_buffer(x, (n,), "float32")
            Y = T.match_buffer(y, (n,), "float32")
            A = T.alloc_buffer((n,), "float32")
            for i in range(n):
                with T.block("B"):
                    v = T.axis.spatial(n, i)
                    A[v] = X[v] * T.float32(2)
            for i in range(n):
                with T.block("B_1"):
                    v = T.axis.spatial(n, i)
                    Y[v] = A[v] * T.float32(2)
        @R.function
        def main(x: R.Tensor(("n",), "float32")):
            n = T.int64()
            with R.dataflow():
                y = R.call_tir(Module.fused_twice_twice, (x,), R.Tensor((n,), "float32"))
                R.output(y)
            return y
    """)
    check(passes.FuseTIR(), check(passes.FuseOps(), before, grouped), expected)
    check(passes.FuseOps(fuse_opt_level=0), before, before)


@pytest.mark.parametrize(
    ("lines", "kernels"),
    [
        (["y = R.nn.relu(R.matmul(x, w) + b) + x"], ["fused_matmul_add_relu_add1"]),
        (["m = R.matmul(x, w)", "y = R.exp(m) * R.tanh(m)"], ["fused_matmul_exp_tanh_multiply"]),
        (["y = R.matmul(R.exp(x), w)"], ["exp", "matmul"]),
        (["y = R.matmul(x, w) + R.matmul(w, x)"], ["matmul", "fused_matmul_add"]),
        (["y = R.permute_dims(R.matmul(x, w) + b)"], ["fused_matmul_add", "permute_dims"]),
        (["y = R.exp(R.sum(x * x, axis=1))"], ["fused_multiply_sum", "exp"]),
        (["y = R.add(x, R.permute_dims(x))"], ["fused_permute_dims_add"]),
        (["t = R.split(x, 2)", "y = R.exp(t[0]) + t[1]"], ["fused_split_exp_add"]),
        (["t = R.split(R.exp(x), 2)", "y = R.matmul(t[0], w)"], ["fused_exp_split", "matmul"]),
        (["y = R.concat([R.exp(x), R.tanh(w)])"], ["fused_exp_tanh_concat"]),
        (["e = R.exp(x)", "y = R.matmul(e, w) + e"], ["exp", "fused_matmul_add"]),
    ],
)
def test_what_fuses(lines, kernels):
    after = fused(graph(*lines))
    assert calls(after) == kernels
    assert set(after) == {"main", *kernels}


def test_an_output_ends_its_group():
    after = fused(graph("e = R.exp(x)", "y = R.tanh(e)", result="e, y"))
    assert calls(after) == ["exp", "tanh"]


def test_equal_groups_share_a_kernel():
    layer = "y = R.nn.relu(R.matmul({}, w) + b)"
    after = fused(graph(layer.format("x"), layer.format("y"), layer.format("y")))
    assert calls(after) == ["fused_matmul_add_relu"] * 3


def test_the_depth_is_bounded():
    with passes.PassContext(config={"relax.FuseOps.max_depth": 2}):
        after = fused(graph("y = R.tanh(R.tanh(R.tanh(R.tanh(R.tanh(x)))))"))
    assert calls(after) == ["fused_tanh_tanh", "fused_tanh_tanh", "tanh"]


def test_a_size_that_no_axis_gives_is_passed():
    params = 'x: R.Tensor(("n * 2",), "float32"), size: R.Shape(["n"])'
    before = graph("y = R.exp(R.tanh(x))", params=params)
    arguments = [np.ones(6, "float32"), (3,)]
    after = check(passes.FuseOps(), annotated(before), arguments=arguments)
    after = check(passes.FuseTIR(), after, arguments=arguments)
    assert isinstance(after["fused_tanh_exp"].params[-1], tir.Var)


def test_a_kernels_fixed_shape_is_still_checked():
    fixed = KERNEL.replace("k = T.int64()", "k = T.meta_var(4)")
    call = 'R.call_tir(Module.twice, (x,), R.Tensor((n,), "float32"))'
    before = graph(f"y = R.exp({call})", params='x: R.Tensor(("n",), "float32")', extra=fixed)
    after = check(passes.get_pipeline("zero"), before, arguments=[np.ones(4, "float32")])
    assert calls(after) == ["fused_twice_exp"]
    with pytest.raises(weft.WeftError, match="shape that its kernel declares"):
        run(after, [np.ones(5, "float32")])


def test_a_read_is_not_delayed_past_a_write():
    lines = "a = R.exp(b)", "c = R.call_tir_inplace(Module.bump, (b,), [0], VEC)", "y = a + c"
    assert calls(fused(graph(*lines, extra=BUMP))) == ["exp", "bump", "add"]


def test_a_group_keeps_the_line_that_can_fail():
    params = 'x: VEC, i: R.Tensor((2,), "int64"), j: R.Tensor((2,), "int64")'
    before = graph("p = R.take(x, i)", "q = R.take(x, j)", "y = R.add(p, q)", params=params)
    after = fused(before)
    assert len(calls(after)) == 2
    good, bad = np.array([0, 1]), np.array([0, 9])
    lines = [binding.value.span.line for binding in after["main"].body.bindings]
    assert sorted(lines) == [b.value.span.line for b in before["main"].body.bindings[:2]]
    with pytest.raises(weft.WeftError):
        run(after, [np.ones(4, "float32"), good, bad])


def with_group(*lines, call="Module.group(x, z)", private=True):
    """`main` calls a hand-written group of `lines`, and returns its arguments too."""
    body = "".join(f"    {line}\n" for line in lines)
    body = body.replace("TWICE(", "R.call_tir(Module.twice, out_sinfo=VEC, args=")
    body = body.replace(
        "BUMP(", "R.call_tir_inplace(Module.bump, inplace_indices=[0], out_sinfo=VEC, args="
    )
    header = f"@R.function(private={private})\ndef group(a: VEC, b: VEC):\n"
    group = f'{header}    R.func_attr({{"Primitive": 1}})\n{body}'
    main = f"@R.function\ndef main(x: VEC, z: VEC):\n    y = {call}\n    return (y, x, z)"
    return module(KERNEL, BUMP, group, main)


@pytest.mark.parametrize("private", [True, False])
@pytest.mark.parametrize(
    ("lines", "reused"),
    [
        (["return TWICE(TWICE(a))"], None),
        (["return TWICE(BUMP(TWICE(a)))"], None),
        (["return BUMP(BUMP(TWICE(b)))"], None),
        (["return BUMP(BUMP(b))"], (1,)),
        (["return TWICE(BUMP(a))"], (-1, 0)),
        (["c = TWICE(a)", "d = BUMP(a)", "return (TWICE(c), TWICE(d))"], (-1, -1, 0)),
        (["c = BUMP(a)", "d = BUMP(b)", "return (d, TWICE(c))"], (1, -1, 0)),
    ],
)
def test_groups_that_are_public_or_write_in_place_become_one_kernel(lines, reused, private):
    before = with_group(*lines, private=private)
    after = check(passes.FuseTIR(), before)
    assert calls(after) == ["group" if private else "group_kernel"]
    assert getattr(after["main"].body.bindings[0].value.op, "inplace_indices", None) == reused
    compiled = weft.VirtualMachine(weft.compile(after))
    for name in ["main"] if private else ["main", "group"]:
        expected, actual = (
            as_numpy((program[name](*arrays), arrays))
            for program in (weft.interpret(before), compiled)
            for arrays in [[np.arange(4, dtype="float32"), np.ones(4, "float32")]]
        )
        assert weft.testing.find_difference(expected, actual) is None


def test_a_group_that_writes_what_it_also_reads_by_another_name_stays():
    before = with_group("c = TWICE(b)", "d = BUMP(a)", "return TWICE(c)", call="Module.group(x, x)")
    check(passes.FuseTIR(), before, before)
    before = with_group("c = BUMP(a)", "return (c, TWICE(b))")
    check(passes.FuseTIR(), before, before)


def test_block_names_in_a_fused_kernel_are_unique():
    after = fused(graph("y = R.exp(R.exp(R.exp(x)))"))
    names = [block.name_hint for block in find_all(after[calls(after)[0]], tir.Block)]
    assert len(set(names)) == 3


def test_a_copy_in_order_becomes_a_reshape():
    copy = KERNEL.replace(" * T.float32(2)", "").replace("twice", "copy")
    before = graph("c = R.call_tir(Module.copy, (b,), VEC)", "y = R.exp(c)", extra=copy)
    check(passes.RewriteDataflowReshape(), before, graph("c = R.reshape(b, (4,))", "y = R.exp(c)"))


def test_reshaping_kernels_become_views():
    params = 'x: R.Tensor(("n", 1, 6), "float32")'
    lines = "a = R.squeeze(R.exp(x), 1)", "c = R.reshape(a, (n, 2, 3))", "y = R.flatten(c)"
    legal = passes.LegalizeOps()(graph(*lines, params=params))
    after = check(passes.RewriteDataflowReshape(), legal)
    assert [binding.value.op.name for binding in after["main"].body.bindings] == [
        "call_tir",
        "reshape",
        "reshape",
        "call_tir",
    ]
    assert set(check(passes.RewriteDataflowReshape(outputs=True), legal)) == {"main", "exp"}


@pytest.mark.parametrize(
    "lines",
    [
        ["y = R.exp(R.strided_slice(b, [0], [0], [3]))"],
        ["y = R.exp(R.permute_dims(x))"],
        ["y = R.flatten(x)"],
        ["v = R.flatten(b)", "y = R.call_tir_inplace(Module.bump, (v,), [0], VEC) + b"],
    ],
    ids=["slice", "transpose", "returned argument", "written"],
)
def test_other_copies_stay(lines):
    legal = passes.DeadCodeElimination()(passes.LegalizeOps()(graph(*lines, extra=BUMP)))
    check(passes.RewriteDataflowReshape(outputs=True), legal, legal)
