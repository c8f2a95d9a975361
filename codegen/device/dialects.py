"""The differences between OpenCL C and CUDA C++, as one table for each language."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

DYNAMIC_SHARED = "dynamic_shared"
"""The array of CUDA's shared memory whose size is given at the launch."""


class Dialect(NamedTuple):
    """Spellings. The preamble defines the type names and the macros that the emitter uses."""

    preamble: str
    kernel: str
    block_size: str
    """A format string for a block's three sizes and their `total`."""
    helper: str
    """The qualifiers of a function that kernels call."""
    pointer_spaces: Mapping[str, str]
    shared_array: str
    max_static_shared: float
    """A kernel with more bytes of shared memory than this takes them from `DYNAMIC_SHARED`."""
    constant_array: str
    block_index: str
    thread_index: str
    """Formats of the `axis` name and its `number`."""
    barrier: str
    float_suffix: str
    """The suffix that turns the name of a function of doubles into that for floats."""
    half: str
    """The definitions of `from_float16` and `to_float16`."""


OPENCL = Dialect(
    preamble="""\
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
typedef char i8; typedef short i16; typedef int i32; typedef long i64;
typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64;
#define bits_of_float(x) as_uint(x)
#define float_of_bits(x) as_float((u32)(x))
#define bits_of_double(x) as_ulong(x)
#define double_of_bits(x) as_double((u64)(x))
#define count_ones(x) popcount((u64)(x))
#define leading_zeros(x) clz((u64)(x))
""",
    kernel="__kernel void",
    block_size="__attribute__((reqd_work_group_size({}, {}, {})))",
    helper="static inline",
    pointer_spaces={
        "global": "__global ",
        "shared": "__local ",
        "local": "__private ",
        "constant": "__constant ",
    },
    shared_array="__local",
    max_static_shared=math.inf,
    constant_array="__constant",
    block_index="get_group_id({number})",
    thread_index="get_local_id({number})",
    barrier="barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
    float_suffix="",
    half="""\
static inline float from_float16(u16 code) { return vload_half(0, (__private half *)&code); }
static inline u16 to_float16(float x) {
  u16 code;
  vstore_half_rte(x, 0, (__private half *)&code);
  return code;
}
""",
)

CUDA = Dialect(
    preamble="""\
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef unsigned long long u64;
#define bits_of_float(x) __float_as_uint(x)
#define float_of_bits(x) __uint_as_float(x)
#define bits_of_double(x) ((u64)__double_as_longlong(x))
#define double_of_bits(x) __longlong_as_double((i64)(x))
#define count_ones(x) __popcll((u64)(x))
#define leading_zeros(x) __clzll((i64)(x))
""",
    kernel='extern "C" __global__ void',
    block_size="__launch_bounds__({total})",
    helper="static __device__ inline",
    pointer_spaces=dict.fromkeys(("global", "shared", "local", "constant"), ""),
    shared_array="__shared__",
    # A kernel with checks has one more shared variable.
    max_static_shared=(48 << 10) - 16,
    constant_array="__device__ const",
    block_index="blockIdx.{axis}",
    thread_index="threadIdx.{axis}",
    barrier="__syncthreads();",
    float_suffix="f",
    half="""\
static __device__ inline float from_float16(u16 code) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(code));
  return x;
}
static __device__ inline u16 to_float16(float x) {
  u16 code;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(code) : "f"(x));
  return code;
}
""",
)

DIALECTS = {"opencl": OPENCL, "cuda": CUDA}
