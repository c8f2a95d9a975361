import weft
from support.graphs import assert_same_results, graph
from weft.ir import IRModule, assert_structural_equal
from weft.passes.graph.fusion.fuse_fma import FuseFMA, RewriteFMA

SHAPES = {"x": ("n", 4), "y": ("n", 4), "row": (4,)}


def module(body, outputs="z"):
    return IRModule.from_expr(graph(body, outputs, **SHAPES))


def test_either_operand_of_the_sum_may_be_the_product():
    before = module("p = x * y\nq = p + x\nz = q + p")
    after = RewriteFMA()(before)
    assert_structural_equal(
        after, module("p = x * y\nq = R.ewise_fma(x, y, x)\nz = R.ewise_fma(x, y, q)")
    )
    assert_same_results(before, after)


def test_broadcasts_and_plain_blocks_are_left_alone():
    for before in (
        module("z = x * row + y"),
        module("z = x * y + row"),
        module("return x * y + y", None),
    ):
        assert_structural_equal(RewriteFMA()(before), before)


FUSED = """
@I.ir_module
class Module:
    @R.function(private=True)
    def ewise_fma_fused(a: MATRIX, b: MATRIX, c: MATRIX):
        R.func_attr({"Primitive": True})
        with R.dataflow():
            result = R.ewise_fma(a, b, c)
            R.output(result)
        return result

    @R.function
    def main(x: MATRIX, y: MATRIX, row: R.Tensor((4,), "float32")):
        with R.dataflow():
            a = R.exp(x)
            unused = x * y
            q = Module.ewise_fma_fused(x, y, a)
            unused = q * y
            z = Module.ewise_fma_fused(q, y, a)
            R.output(z)
        return z
""".replace("MATRIX", 'R.Tensor(("n", 4), "float32")')


def test_fused_calls_share_one_primitive_function():
    before = module("a = R.exp(x)\nq = x * y + a\nz = q * y + a")
    after = FuseFMA()(before)
    assert_structural_equal(after, weft.parse(FUSED))
    assert_same_results(before, after)
