"""`tvm.tir.tensor_intrin`: the dot products of bytes. Importing this registers them.

TVM has one for each instruction. Here each is `T.dot_product`, which every target lowers to the
best instructions that it has, so all of them run on any processor.
"""

from __future__ import annotations

from ..dsl import parse
from ..ir import tir
from ..schedule import TensorIntrin

_SIGNATURE = """
@T.prim_func
def dot_product(
    A: T.Buffer((4,), "{left}", offset_factor=1),
    B: T.Buffer(({lanes}, 4), "{right}", offset_factor=1),
    C: T.Buffer(({lanes},), "{total}", offset_factor=1),
):
    with T.block("root"):
        T.reads(C[0:{lanes}], A[0:4], B[0:{lanes}, 0:4])
        T.writes(C[0:{lanes}])
"""
_LOOPS = """\
        for i, k in T.grid({lanes}, 4):
            with T.block("update"):
                vi, vk = T.axis.remap("SR", [i, k])
                C[vi] = C[vi] + T.Cast("{total}", A[vk]) * T.Cast("{total}", B[vi, vk])
"""
_VECTORS = """\
        C[T.Ramp(0, 1, {lanes})] = T.dot_product(
            C[T.Ramp(0, 1, {lanes})],
            T.Shuffle([A[T.Ramp(0, 1, 4)]], {repeated}),
            T.Shuffle([{rows}], {in_order}),
        )
"""


def _register(name: str, lanes: int, left: str, right: str, total: str = "int32") -> str:
    """Register `C[i] += A[k] * B[i, k]`, for `i` below `lanes` and `k` below 4, as `name`."""
    values = {"lanes": lanes, "left": left, "right": right, "total": total}
    values["rows"] = ", ".join(f"B[{row}, T.Ramp(0, 1, 4)]" for row in range(lanes))
    values |= {"repeated": [0, 1, 2, 3] * lanes, "in_order": list(range(4 * lanes))}
    desc, impl = (
        parse((_SIGNATURE + body).format(**values), dialect="classic")
        for body in (_LOOPS, _VECTORS)
    )
    TensorIntrin.register(name, desc, impl, override=True)
    return name


def _description(name: str) -> tir.PrimFunc | None:
    return getattr(TensorIntrin.get(name), "desc", None)


VNNI_DOT_16x4_INTRIN = _register("dot_16x4_vnni", 16, "uint8", "int8")
AVX512_DOT_16x4_INTRIN = _register("dot_16x4_avx512", 16, "uint8", "int8")
ARM_DOT_4x4_i8_NEON_INTRIN = _register("dot_4x4_i8i8s32_neon", 4, "int8", "int8")
ARM_DOT_4x4_i8_SDOT_INTRIN = _register("dot_4x4_i8i8s32_sdot", 4, "int8", "int8")
ARM_DOT_4x4_u8_UDOT_INTRIN = _register("dot_4x4_u8u8u32_udot", 4, "uint8", "uint8", "uint32")
ARM_DOT_4x4_u8_HDOT_INTRIN = _register("dot_4x4_u8u8i32_hdot", 4, "uint8", "uint8")
dot_product_16x4_u8i8i32_desc = _description(VNNI_DOT_16x4_INTRIN)
neon_4x4_i8i8i32_desc = _description(ARM_DOT_4x4_i8_NEON_INTRIN)

__all__ = [
    "ARM_DOT_4x4_i8_NEON_INTRIN",
    "ARM_DOT_4x4_i8_SDOT_INTRIN",
    "ARM_DOT_4x4_u8_HDOT_INTRIN",
    "ARM_DOT_4x4_u8_UDOT_INTRIN",
    "AVX512_DOT_16x4_INTRIN",
    "VNNI_DOT_16x4_INTRIN",
    "dot_product_16x4_u8i8i32_desc",
    "neon_4x4_i8i8i32_desc",
]
