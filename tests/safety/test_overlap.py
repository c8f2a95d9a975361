"""Arguments that overlap mean the same, however a kernel is called."""

import numpy as np
import pytest

import weft
from weft.runtime.vm import bytecode as bc

REVERSE = """
@T.prim_func
def main(A: T.Buffer((4,), "int32"), B: T.Buffer((4,), "int32")):
    for i in range(4):
        B[i] = A[3 - i]
"""

SWAP = """
@T.prim_func
def main(A: T.Buffer((4,), "int32"), B: T.Buffer((4,), "int32")):
    for i in range(4):
        old = A[i]
        A[i] = B[i]
        B[i] = old
"""

ADD_TRANSPOSED = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def add(A: T.Buffer((256, 256), "int32"), B: T.Buffer((256, 256), "int32")):
        T.func_attr({{"tir.noalias": True}})
        for i, j in T.grid(256, 256):
            A[i, j] = A[i, j] + B[j, i]

    @R.function
    def main(x: R.Tensor((256, 256), "int32"), y: R.Tensor((256, 256), "int32")):
        z = R.call_tir_inplace(Module.add, (x, {second}), [0], R.Tensor((256, 256), "int32"))
        return R.call_tir_inplace(Module.add, (z, y), [0], R.Tensor((256, 256), "int32"))
"""


def test_an_input_is_read_as_it_was_at_the_call(caller):
    main = caller(REVERSE)
    for source, target in [(0, 0), (0, 2), (3, 1), (0, 4)]:
        memory, expected = np.arange(8, dtype="int32"), np.arange(8)
        expected[target : target + 4] = memory[source : source + 4][::-1]
        main(memory[source : source + 4], memory[target : target + 4])
        assert memory.tolist() == expected.tolist()
    memory = np.arange(8, dtype="int32")
    main(memory[::2], memory[:4])
    assert memory.tolist() == [6, 4, 2, 0, 4, 5, 6, 7]


def test_outputs_that_overlap_are_refused(caller):
    main, memory = caller(SWAP), np.arange(8, dtype="int32")
    for first, second in [(memory[:4], memory[3:7]), (memory[::2], memory[:4])]:
        with pytest.raises(weft.WeftError, match="writes both `A` and `B`, which overlap"):
            main(first, second)
        assert memory.tolist() == list(range(8))
    main(memory[::2], memory[1::2])
    assert memory.tolist() == [1, 0, 3, 2, 5, 4, 7, 6]


BETWEEN_KERNELS = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def inner(a: T.handle, b: T.handle, n: T.int32):
        A = T.match_buffer(a, (n,), "int32")
        B = T.match_buffer(b, (n,), "int32")
        for i in range(n):
            {statement}

    @T.prim_func
    def main(M: T.Buffer((8,), "int32"), source: T.int32, target: T.int32):
        for _ in range(target // 8 + 1):
            Module.inner(T.address_of(M[source]), T.address_of(M[target]), 4)
"""


def test_a_call_between_kernels_follows_the_rule(caller):
    main = caller(BETWEEN_KERNELS.format(statement="B[i] = A[n - 1 - i]"))
    for source, target in [(0, 0), (0, 2), (3, 1), (0, 4)]:
        memory, expected = np.arange(8, dtype="int32"), np.arange(8)
        expected[target : target + 4] = memory[source : source + 4][::-1]
        main(memory, source, target)
        assert memory.tolist() == expected.tolist()
    main = caller(BETWEEN_KERNELS.format(statement="A[i] = 1; B[i] = 2"))
    with pytest.raises(weft.WeftError, match="writes both `A` and `B`, which overlap"):
        main(memory, 1, 4)
    main(memory, 4, 0)
    assert memory.tolist() == [2, 2, 2, 2, 1, 1, 1, 1]


@pytest.mark.parametrize("second", ["x", "y"])
def test_a_graph_shares_memory_and_each_kernel_follows_the_rule(caller, second):
    main = caller(ADD_TRANSPOSED.format(second=second))
    a = np.arange(256 * 256, dtype="int32").reshape(256, 256)
    once = a + a.T
    main(a, a)
    assert np.array_equal(a, once + once.T)


@pytest.mark.parametrize("mode", ["bytecode", "compiled"])
def test_tensors_that_a_script_places_in_one_storage_are_tested(mode):
    main = weft.compile(
        weft.parse("""
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def reverse(A: T.Buffer((32,), "int32"), B: T.Buffer((32,), "int32")):
        for i in range(32):
            B[i] = A[31 - i]

    @R.function(pure=False)
    def main(x: R.Tensor((32,), "int32")):
        storage = R.memory.alloc_storage(R.shape([256]), 0, "global", "uint8")
        a = R.memory.alloc_tensor(storage, 0, R.shape([32]), "int32")
        b = R.memory.alloc_tensor(storage, 64, R.shape([32]), "int32")
        Module.reverse(x, a)
        Module.reverse(a, b)
        return b
"""),
        exec_mode=mode,
    )
    assert main(np.arange(32, dtype="int32")).numpy().tolist() == list(range(32))


def test_a_model_tests_no_overlap():
    exe = weft.compile(
        weft.parse("""
@R.function
def main(x: R.Tensor(("n", 24), "float32"), w: R.Tensor((24, 24), "float32")):
    a = R.matmul(x, w)
    b = R.nn.softmax(R.matmul(a, w))
    c = R.matmul(R.permute_dims(b), a)
    return R.matmul(R.matmul(b, c), R.nn.softmax(c))
""")
    )
    kinds = [type(op) for op in exe.program.functions[0].code]
    assert kinds.count(bc.CallKernel) > 4 and not {bc.Overlap, bc.CopyIf} & set(kinds)


def test_a_kernel_of_a_version_1_artifact_follows_the_rule():
    exe = weft.compile(weft.parse(REVERSE), exec_mode="bytecode")
    (function,) = exe.program.functions
    code = [bc.Move(op.out, op.source) if isinstance(op, bc.CopyIf) else op for op in function.code]
    old = function._replace(code=tuple(code), tests_overlap=False)
    a = np.arange(4, dtype="int32")
    weft.runtime.Executable(exe.program._replace(functions=(old,)), exe.machine_code)(a, a)
    assert a.tolist() == [3, 2, 1, 0]


CONSTANT = """
@R.function
def main():
    return R.const([1, 2, 3], "float32")
"""


def test_a_returned_constant_cannot_be_changed_through_dlpack():
    torch = pytest.importorskip("torch")
    main = weft.compile(weft.parse(CONSTANT))
    assert torch.from_dlpack(main()).add_(10).tolist() == [11, 12, 13]
    assert main().numpy().tolist() == [1, 2, 3]
    with pytest.raises(BufferError, match="only as a copy"):
        main().__dlpack__(copy=False)


def test_autograd_is_not_bypassed():
    torch = pytest.importorskip("torch")
    kernel = weft.parse(REVERSE.replace("int32", "float32"))
    weights, scale = torch.ones(4, requires_grad=True), torch.ones(4)
    for main in (weft.compile(kernel), weft.interpret(kernel)):
        with pytest.raises(weft.WeftError, match=r"requires grad|read-only"):
            main(torch.arange(4.0), weights)
    assert weights.tolist() == [1] * 4
    loss = (weights * scale).sum()
    weft.compile(kernel)(weights * 2, scale)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
