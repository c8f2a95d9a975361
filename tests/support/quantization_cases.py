"""Rows of the operator table for tensors that are quantised in blocks."""

import numpy as np

from support.operator_table import Case, Input
from weft import ops
from weft.ir import relax

BYTES = {"low": 0, "high": 255, "dtype": "uint8"}


def unpack(data, bits, block):
    """The integers along the last axis, written out from the documented layout."""
    stored = block * bits // 8
    places = [
        (k // block * stored + k % stored, k % block // stored)
        for k in range(data.shape[-1] * 8 // bits)
    ]
    columns = [
        data[..., byte].astype(int) // 2 ** (bits * field) % 2**bits for byte, field in places
    ]
    return np.stack(columns, -1).astype("int32")


def spread(parameter, block, length):
    return parameter.repeat(block, -1)[..., :length]


def scales_of(x, bits):
    blocks = np.pad(x.astype("float32"), [(0, 0), (0, -x.shape[1] % 8)])
    blocks = blocks.reshape(len(x), blocks.shape[1] // 8, 8)
    peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(-1, keepdims=True), -1)[..., 0]
    return np.abs(peaks) / 127 if bits == 8 else peaks / -(2 ** (bits - 1))


def round_trip(x, scale, bits):
    zero, options = relax.const(2 ** (bits - 1), "uint8"), {"block_size": 8, "bits": bits}
    return ops.dequantize(
        ops.quantize(x, scale, zero, -1, "uint8", **options), scale, zero, **options
    )


CASES = [
    Case(
        "quantize-blocks",
        lambda x, s, z: ops.quantize(x, s, z, 0, block_size=4),
        ["10 b", Input("3 b", 0.01, 1), Input("3 1", -9, 9, "int8")],
        reference=lambda x, s, z: (np.rint(x / s.repeat(4, 0)[:10]) + z.repeat(4, 0)[:10]).clip(
            -128, 127
        ),
        special=False,
    ),
    *[
        Case(
            f"quantize-{bits}-bits",
            lambda x, s, bits=bits: round_trip(x, s, bits),
            ["a 16", Input("a 2", 0.3, 1)],
            reference=lambda x, s, half=2 ** (bits - 1): (
                np.rint(x / spread(s, 8, 16)).clip(-half, half - 1) * spread(s, 8, 16)
            ),
            special=False,
            differentiable=False,
        )
        for bits in (2, 4)
    ],
    *[
        Case(
            f"dequantize-{bits}-bits",
            lambda x, s, z, bits=bits: ops.dequantize(x, s, z, block_size=8, bits=bits),
            [Input(f"a {3 * bits}", **BYTES), "a 3", Input("a 3", 0, 3, "uint8")],
            reference=lambda x, s, z, bits=bits: (
                (unpack(x, bits, 8) - spread(z, 8, 24)) * spread(s, 8, 24)
            ),
            special=False,
            differentiable=False,
        )
        for bits in (2, 4, 8)
    ],
    *[
        Case(
            f"quantization_scale-{bits}-bits",
            lambda x, bits=bits: ops.quantization_scale(x, block_size=8, bits=bits),
            ["a e"],
            reference=lambda x, bits=bits: scales_of(x, bits),
            dtypes=("float32", "float64"),
            differentiable=False,
            special=False,
        )
        for bits in (4, 8)
    ],
    *[
        Case(
            f"quantized_matmul-{bits}-bits",
            lambda x, xs, w, s, z, bits=bits: ops.quantized_matmul(x, xs, w, s, z, 8, bits),
            [
                Input("a b 24", -128, 127, "int8"),
                Input("a b 3", 0, 0.01),
                Input(f"e {3 * bits}", **BYTES),
                Input("e 3", 0, 0.01),
                Input("e 3", 0, 15, "uint8"),
            ],
            reference=lambda x, xs, w, s, z, bits=bits: (
                (x * spread(xs, 8, 24))
                @ ((unpack(w, bits, 8) - spread(z, 8, 24)) * spread(s, 8, 24)).T
            ),
            special=False,
            differentiable=False,
        )
        for bits in (4, 8)
    ],
]
