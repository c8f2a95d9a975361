"""Small kernels to schedule, and a check that a scheduled one computes the same."""

import numpy as np

import weft
from weft.dsl import T
from weft.interpreter import run_prim_func
from weft.ir import assert_structural_equal, tir
from weft.ops.manipulation.layout_transform import LayoutTransform


def arguments(func, size=7, seed=0):
    """Random arrays for a kernel's buffers; every symbolic size is `size`."""
    rng = np.random.default_rng(seed)
    shapes = [
        [int(s) if isinstance(s, tir.IntImm) else size for s in b.shape] for b in func.buffers
    ]
    return [
        rng.uniform(-2, 2, s).astype(b.dtype) for s, b in zip(shapes, func.buffers, strict=True)
    ]


def assert_same_results(scheduled, original, size=7, packings=None):
    expected, actual = arguments(original, size), arguments(original, size)
    for position, packing in (packings or {}).items():
        actual[position] = LayoutTransform(packing).evaluate(actual[position])
    run_prim_func(original, *expected)
    run_prim_func(scheduled, *actual)
    for position, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if position not in (packings or {}):
            np.testing.assert_allclose(got, wanted, rtol=2e-4, atol=2e-4)


def assert_sound(scheduled, original, **options):
    """The scheduled kernel is well formed, round-trips, and computes the same."""
    assert_structural_equal(weft.parse(scheduled.script()), scheduled)
    assert_same_results(scheduled, original, **options)


@T.prim_func
def dense_relu(a: T.handle, W: T.Buffer((10, 12)), b: T.Buffer((12,)), y: T.handle):
    n = T.int64()
    X = T.match_buffer(a, (n, 10))
    Y = T.match_buffer(y, (n, 12))
    C = T.alloc_buffer((n, 12))
    D = T.alloc_buffer((n, 12))
    for i, j, k in T.grid(n, 12, 10):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = T.float32(0)
            C[vi, vj] += X[vi, vk] * W[vk, vj]
    for i, j in T.grid(n, 12):
        with T.block("D"):
            vi, vj = T.axis.remap("SS", [i, j])
            D[vi, vj] = C[vi, vj] + b[vj]
    for i, j in T.grid(n, 12):
        with T.block("Y"):
            vi, vj = T.axis.remap("SS", [i, j])
            Y[vi, vj] = T.max(D[vi, vj], T.float32(0))


@T.prim_func
def matmul(A: T.Buffer((8, 12)), B: T.Buffer((12, 16)), C: T.Buffer((8, 16))):
    for i, j, k in T.grid(8, 16, 12):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = T.float32(0)
            C[vi, vj] += A[vi, vk] * B[vk, vj]


@T.prim_func
def blur(A: T.Buffer((9, 10)), C: T.Buffer((7, 10))):
    P = T.alloc_buffer((9, 12))
    B = T.alloc_buffer((9, 10))
    for i, j in T.grid(9, 12):
        with T.block("P"):
            vi, vj = T.axis.remap("SS", [i, j])
            P[vi, vj] = T.if_then_else(vj >= 1 and vj < 11, A[vi, vj - 1], T.float32(0))
    for i, j, k in T.grid(9, 10, 3):
        with T.block("B"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                B[vi, vj] = T.float32(1)
            B[vi, vj] += P[vi, vj + vk]
    for i, j in T.grid(7, 10):
        with T.block("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = B[vi, vj] + B[vi + 2, vj]


@T.prim_func
def softmax(a: T.handle, y: T.handle):
    n, m = T.int64(), T.int64()
    X = T.match_buffer(a, (n, m))
    Y = T.match_buffer(y, (n, m))
    M = T.alloc_buffer((n,))
    E = T.alloc_buffer((n, m))
    S = T.alloc_buffer((n,))
    for i, k in T.grid(n, m):
        with T.block("M"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                M[vi] = T.min_value("float32")
            M[vi] = T.max(M[vi], X[vi, vk])
    for i, j in T.grid(n, m):
        with T.block("E"):
            vi, vj = T.axis.remap("SS", [i, j])
            E[vi, vj] = T.exp(X[vi, vj] - M[vi])
    for i, k in T.grid(n, m):
        with T.block("S"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                S[vi] = T.float32(0)
            S[vi] += E[vi, vk]
    for i, j in T.grid(n, m):
        with T.block("Y"):
            vi, vj = T.axis.remap("SS", [i, j])
            Y[vi, vj] = E[vi, vj] / S[vi]


@T.prim_func
def hazards(A: T.Buffer((6, 6)), B: T.Buffer((6, 6)), C: T.Buffer((6,))):
    """Every block here claims to be simpler than it is."""
    Old = T.alloc_buffer((6, 6))
    for i, j in T.grid(6, 6):
        with T.block("save"):
            vi, vj = T.axis.remap("SS", [i, j])
            Old[vi, vj] = A[vj, vi] * T.float32(2)
    for i, j in T.grid(5, 5):
        with T.block("wave"):
            vi, vj = T.axis.remap("SS", [i, j])
            A[vi + 1, vj] = A[vi, vj + 1] + T.float32(1)
    for i, j in T.grid(6, 6):
        with T.block("use"):
            vi, vj = T.axis.remap("SS", [i, j])
            T.where(j < 5)
            B[vi, vj] = Old[vi, vj] + A[vi, vj]
    for i, j, k in T.grid(6, 3, 2):
        with T.block("horner"):
            vi, vj, vk = T.axis.remap("SRR", [i, j, k])
            with T.init():
                C[vi] = T.float32(0)
            C[vi] = C[vi] * T.float32(0.5) + B[vi, vj * 2 + vk]
