"""The table's rows for operators that make, move, reduce and index elements."""

import numpy as np

from support.operator_table import (
    EVERY,
    INTEGERS,
    NONEMPTY,
    NUMBERS,
    ODD,
    SIZES,
    Case,
    Input,
    indices,
    same_named,
    torch,
)
from weft import ops
from weft.ir import relax

FULL_B = SIZES[:3]
"""The sizes for operators that need the axis `b` to have elements."""
TIES = Input("a e", make=lambda rng, shape, _: rng.integers(0, 5, shape))
WITH_NAN = Input("a e", make=lambda rng, shape, _: rng.choice([0, 1, 2, np.nan], shape))


def by_dft_matrix(x, sign):
    steps = np.arange(x.shape[-2])
    matrix = np.exp(sign * 2j * np.pi * np.outer(steps, steps) / max(len(steps), 1))
    spectrum = (x.astype("float64") @ [1, 1j]) @ matrix
    return np.stack([spectrum.real, spectrum.imag], -1)


def moves(name, call, inputs, twin=None, **options):
    """A case that only moves elements, and so suits every dtype."""
    return Case(name, call, inputs, twin, **{"dtypes": EVERY, **options})


def bounds(*values):
    return Input(str(len(values)), dtype="int64", make=lambda *_: values)


def permutations(shape):
    """Indices along the last axis, of which no two in a row are the same."""
    return Input(shape, dtype="int64", make=lambda rng, dims, _: rng.random(dims).argsort(-1))


CREATION = [
    Case(
        "full",
        lambda x, v, a: ops.full((a, 2), v),
        ["a", ""],
        lambda x, v, a: v.expand(a, 2),
        dtypes=EVERY,
    ),
    Case(
        "full-size",
        lambda x, a: ops.full((2,), a, "float32"),
        ["a"],
        lambda x, a: torch.full((2,), a),
    ),
    Case(
        "full_like",
        lambda x: ops.full_like(x, 3),
        ["a b"],
        lambda x: torch.full_like(x, 3),
        dtypes=NUMBERS,
    ),
    Case("zeros", lambda x, a: ops.zeros((a, 3), "int8"), ["a"], lambda x, a: torch.zeros(a, 3)),
    Case("ones", lambda x, a: ops.ones((2, a), "bool"), ["a"], lambda x, a: torch.ones(2, a)),
    same_named("zeros_like", "a b", dtypes=EVERY),
    same_named("ones_like", "a b", dtypes=EVERY),
    Case("arange", lambda x, a: ops.arange(a), ["a"], lambda x, a: torch.arange(a)),
    Case(
        "arange-down",
        lambda x, a: ops.arange(a * 3, 1, -2, "int32"),
        ["a"],
        reference=lambda x, a: np.arange(a * 3, 1, -2),
    ),
    Case("arange-floats", lambda: ops.arange(0.5, 3, 0.3), [], lambda: torch.arange(0.5, 3, 0.3)),
    Case(
        "eye", lambda x, a, b: ops.eye(a, b, 1), ["a b"], reference=lambda x, a, b: np.eye(a, b, 1)
    ),
    Case(
        "eye_like",
        lambda x: ops.eye_like(x, -1),
        ["a b"],
        reference=lambda x: np.eye(*x.shape, -1),
        dtypes=EVERY,
    ),
    Case(
        "hamming_window",
        lambda x, a: ops.hamming_window(a, True, 0.54, 0.46, "float32"),
        ["a"],
        lambda x, a: torch.hamming_window(a),
    ),
    Case(
        "one_hot",
        lambda i: ops.one_hot(i, 1.0, 0.0, 4, axis=1),
        [Input("a b", 0, 3)],
        lambda i: torch.nn.functional.one_hot(i.long(), 4).movedim(-1, 1),
        dtypes=INTEGERS,
    ),
    moves(
        "meshgrid",
        lambda *x: ops.meshgrid(x, "xy"),
        ["a", "b", "c"],
        lambda *x: torch.meshgrid(*x, indexing="xy"),
    ),
    Case("size", ops.size, ["a b"], lambda x: torch.tensor(x.numel()), differentiable=False),
    Case(
        "shape_to_tensor",
        lambda x: ops.shape_to_tensor(ops.shape_of(x)),
        ["a b"],
        lambda x: torch.tensor(x.shape),
        differentiable=False,
    ),
]

MOVEMENT = [
    moves(
        "reshape",
        lambda x, a, b: ops.reshape(x, (b, 2, a * 3)),
        ["a b 6"],
        lambda x, a, b: x.reshape(b, 2, a * 3),
    ),
    moves(
        "reshape-rest",
        lambda x: ops.reshape(x, (0, -1, 2)),
        ["a b 6"],
        lambda x, a, b: x.reshape(a, b * 3, 2),
    ),
    moves(
        "reshape-at-run-time",
        lambda x, s: ops.reshape(x, ops.tensor_to_shape(s)),
        ["a b", Input("2", dtype="int64", make=lambda _, __, n: [n["b"], n["a"]])],
        lambda x, s: x.reshape(s.tolist()),
    ),
    same_named("flatten", "a 1 b", dtypes=EVERY),
    moves(
        "expand_dims", lambda x: ops.expand_dims(x, [-1, 1]), ["a b"], lambda x: x[:, None, :, None]
    ),
    moves("squeeze", lambda x: ops.squeeze(x, [1, -1]), ["a 1 b 1"], lambda x: x.squeeze((1, -1))),
    moves(
        "permute_dims",
        lambda x: ops.permute_dims(x, [2, 0, -2]),
        ["a b c"],
        lambda x: x.permute(2, 0, 1),
    ),
    moves("permute_dims-reversed", ops.permute_dims, ["a e"], lambda x: x.T),
    moves(
        "broadcast_to",
        lambda x, a, b: ops.broadcast_to(x, (2, a, 3, b)),
        ["a 1 b"],
        lambda x, a, b: x.expand(2, a, 3, b),
    ),
    moves("repeat", lambda x: ops.repeat(x, 3, -1), ["a b"], lambda x: x.repeat_interleave(3, -1)),
    moves("repeat-flat", lambda x: ops.repeat(x, 2), ["a b"], lambda x: x.repeat_interleave(2)),
    moves("tile", lambda x: ops.tile(x, [2, 1, 3]), ["a b"], lambda x: x.tile(2, 1, 3)),
    moves("flip", lambda x: ops.flip(x, -1), ["a b"], lambda x: x.flip(-1)),
    moves(
        "reverse_sequence",
        ops.reverse_sequence,
        ["a b", indices("a", "b", negative=False)],
        reference=lambda x, lengths: np.array(
            [[*row[:n][::-1], *row[n:]] for row, n in zip(x, lengths, strict=True)]
        ).reshape(x.shape),
    ),
    moves(
        "concat", lambda *x: ops.concat(x, -1), ["a b", "a 2", "a c"], lambda *x: torch.cat(x, -1)
    ),
    moves("stack", lambda *x: ops.stack(x, 1), ["a b"] * 3, lambda *x: torch.stack(x, 1)),
    moves("split-sections", lambda x: ops.split(x, 3, 1), ["a 8"], lambda x: x.chunk(3, 1)),
    moves(
        "split-indices",
        lambda x: ops.split(x, [1, 4], -1),
        ["a b"],
        lambda x: x.tensor_split([1, 4], -1),
    ),
    moves(
        "strided_slice",
        lambda x: ops.strided_slice(x, [1, 0], [1, -2], [2**63 - 1, 9], [2, 1]),
        ["a b"],
        lambda x: x[-2:9, 1::2],
    ),
    moves(
        "strided_slice-backward",
        lambda x: ops.strided_slice(x, [-1], [-2], [-100], [-3]),
        ["a b"],
        reference=lambda x: x[:, -2:-100:-3],
    ),
    moves(
        "strided_slice-by-size",
        lambda x, y, b: ops.strided_slice(x, [0], [0], [b], assume_inbound=True),
        ["9 a", "b"],
        lambda x, y, b: x[:b],
    ),
    moves(
        "dynamic_strided_slice",
        ops.dynamic_strided_slice,
        ["a b", bounds(1, -1), bounds(9, -9), bounds(1, -2)],
        reference=lambda x, *_: x[1:9, -1:-9:-2],
        differentiable=False,
    ),
    moves(
        "slice_scatter",
        lambda x, y: ops.slice_scatter(x, y, 1, -1, 2, axis=1),
        ["a 8", "a 3"],
        lambda x, y: x.slice_scatter(y, 1, 1, -1, 2),
    ),
    moves(
        "layout_transform",
        lambda x: ops.layout_transform(x, lambda i, j: (j // 4, i, j % 4), pad_value=1),
        ["a b"],
        lambda x, a, b: (
            torch.nn.functional.pad(x, (0, -b % 4), value=1)
            .reshape(a, -(-b // 4), 4)
            .transpose(0, 1)
        ),
        differentiable=False,
    ),
    moves(
        "layout_transform-fused",
        lambda x: ops.layout_transform(x, lambda i, j: (j * 3 + i,)),
        ["3 b"],
        lambda x: x.T.flatten(),
        differentiable=False,
    ),
]

INDEXING = [
    moves(
        "take",
        lambda x, i: ops.take(x, i, 1),
        ["a b c", indices("d 3", "b")],
        lambda x, i: x[:, i],
        sizes=FULL_B,
    ),
    moves("take-scalar", lambda x: ops.take(x, -1, 1), ["a b"], lambda x: x[:, -1], sizes=FULL_B),
    moves(
        "take-flat",
        ops.take,
        ["c b", indices("a", "b", dtype="int32")],
        lambda x, i: x.take(i.long()),
        sizes=FULL_B,
    ),
    *[
        moves(
            f"take-{mode}",
            lambda x, i, mode=mode: ops.take(x, i, -1, mode),
            ["a b", Input("e", -9, 9, "int32")],
            reference=lambda x, i, mode=mode: x.take(i, -1, mode=mode),
            sizes=FULL_B,
        )
        for mode in ("clip", "wrap")
    ],
    Case(
        "take-nan",
        lambda x, i: ops.take(x, i, 0, "nan"),
        ["5 a", Input("e", -3, 7, "int64")],
        reference=lambda x, i: np.where(((i < 0) | (i > 4))[:, None], np.nan, x[i.clip(0, 4)]),
        differentiable=False,
    ),
    moves(
        "gather_elements",
        lambda x, i: ops.gather_elements(x, i, 1),
        ["a b", indices("a c", "b")],
        lambda x, i, b: x.gather(1, i % b),
        sizes=FULL_B,
    ),
    moves(
        "gather_nd",
        ops.gather_nd,
        ["b b c", indices("a d 2", "b")],
        lambda x, i: x[i[..., 0], i[..., 1]],
        sizes=FULL_B,
    ),
    moves(
        "gather_nd-batched",
        lambda x, i: ops.gather_nd(x, i, 1),
        ["a b c", indices("a d 1", "b")],
        lambda x, i, a: x[torch.arange(a)[:, None], i[..., 0]],
        sizes=FULL_B,
    ),
    moves(
        "index_tensor",
        lambda x, *i: ops.index_tensor(x, i),
        ["b c d", indices("a 1", "b"), indices("e", "c")],
        lambda x, i, j: x[i, j],
        sizes=FULL_B,
    ),
    moves(
        "scatter_elements",
        lambda *x: ops.scatter_elements(*x, axis=1),
        ["a b", permutations("a b"), "a b"],
        lambda x, i, u: x.scatter(1, i, u),
    ),
    *[
        Case(
            f"scatter_elements-{ours}",
            lambda *x, ours=ours: ops.scatter_elements(*x, 1, ours),
            ["a b", indices("a c", "b"), "a c"],
            lambda x, i, u, b, theirs=theirs: x.scatter_reduce(1, i % b, u, theirs),
            dtypes=NUMBERS,
            sizes=FULL_B,
            differentiable=ours == "add",
        )
        for ours, theirs in {
            "add": "sum",
            "mul": "prod",
            "mean": "mean",
            "max": "amax",
            "min": "amin",
        }.items()
    ],
    Case(
        "scatter_nd",
        lambda *x: ops.scatter_nd(*x, "add"),
        ["b c", indices("a d 1", "b"), "a d c"],
        lambda x, i, u: x.index_put((i[..., 0],), u, True),
        dtypes=NUMBERS,
        sizes=FULL_B,
    ),
    moves(
        "index_put",
        lambda x, i, u: ops.index_put(x, [i], u),
        ["b c", permutations("b"), "c"],
        lambda x, i, u: x.index_put((i,), u),
    ),
    Case(
        "index_put-accumulate",
        lambda x, i, j, u: ops.index_put(x, [i, j], u, True),
        ["b c", indices("a 1", "b"), indices("e", "c"), "a e"],
        lambda x, i, j, u: x.index_put((i, j), u, True),
        dtypes=NUMBERS,
        sizes=FULL_B,
    ),
]

REDUCTIONS = [
    Case("sum", lambda x: ops.sum(x, [0, -1]), ["a b e"], lambda x: x.sum((0, -1)), dtypes=EVERY),
    Case(
        "sum-all",
        lambda x: ops.sum(x, keepdims=True),
        ["a b"],
        lambda x: x.sum((0, 1), keepdim=True),
        dtypes=NUMBERS,
    ),
    Case("sum-no-axis", lambda x: ops.sum(x, []), ["a b"], lambda x: x),
    Case("prod", lambda x: ops.prod(x, 1), ["a b"], lambda x: x.prod(1), dtypes=EVERY),
    Case(
        "max",
        lambda x: ops.max(x, -1, True),
        ["a b"],
        lambda x: x.amax(-1, True),
        dtypes=EVERY,
        sizes=FULL_B,
    ),
    Case(
        "min",
        lambda x: ops.min(x, [0, 2]),
        ["b a e"],
        lambda x: x.amin((0, 2)),
        dtypes=EVERY,
        sizes=FULL_B,
    ),
    Case(
        "max-of-nothing",
        lambda x: ops.max(x, 1),
        ["a b"],
        reference=lambda x: x.max(1, initial=-np.inf),
    ),
    Case("mean", lambda x: ops.mean(x, 1), ["a b c"], lambda x: x.mean(1)),
    Case(
        "mean-integers",
        lambda x: ops.mean(x, 1),
        [Input("a b", -99, 99)],
        lambda x: x.double().mean(1).trunc(),
        dtypes=INTEGERS,
        sizes=FULL_B,
    ),
    Case(
        "variance",
        lambda x: ops.variance(x, [0, 2], True),
        [Input("b a e", 100, 104)],
        lambda x: x.var((0, 2), correction=0, keepdim=True),
        sizes=FULL_B,
    ),
    Case("std", lambda x: ops.std(x, -1), ["a e"], lambda x: x.std(-1, correction=0)),
    Case("argmax", lambda x: ops.argmax(x, 1), [TIES], lambda x: x.argmax(1), dtypes=EVERY),
    Case(
        "argmin",
        lambda x: ops.argmin(x, keepdims=True),
        ["a b"],
        lambda x: x.argmin().reshape(1, 1),
        dtypes=NUMBERS,
        sizes=NONEMPTY,
    ),
    Case(
        "collapse_sum_to",
        lambda x, b: ops.collapse_sum_to(x, (b, 1)),
        ["a b c"],
        lambda x, b: x.sum((0, 2))[:, None],
        dtypes=NUMBERS,
    ),
    Case(
        "collapse_sum_like",
        ops.collapse_sum_like,
        ["a b", "c d"],
        lambda x, y: x.sum_to_size(y.shape),
        sizes=(ODD | {"c": 3, "d": 1}, ODD | {"c": 1, "d": 5}),
    ),
    *(
        Case(
            f"dft-{direction}",
            lambda x, inverse=direction == "inverse": ops.dft(x, inverse),
            ["a e 2"],
            reference=lambda x, sign=sign: by_dft_matrix(x, sign),
            sizes=(*SIZES[:3], ODD | {"e": 0}, ODD | {"e": 16}, ODD | {"e": 6}),
            special=False,
        )
        for direction, sign in (("forward", -1), ("inverse", 1))
    ),
    Case("cumsum", lambda x: ops.cumsum(x, 0), ["a b"], lambda x: x.cumsum(0), dtypes=NUMBERS),
    Case(
        "cumsum-exclusive",
        lambda x: ops.cumsum(x, None, "float64", True),
        ["a b"],
        lambda x: x.flatten().double().cumsum(0) - x.flatten(),
        dtypes=EVERY[:-1],
        special=False,
    ),
    Case(
        "cummax",
        lambda x: ops.cummax(x, 0),
        ["a b"],
        lambda x: x.cummax(0)[0],
        dtypes=EVERY,
        differentiable=False,
    ),
    Case(
        "cummin",
        lambda x: ops.cummin(x, -1),
        ["a b"],
        lambda x: x.cummin(-1)[0],
        dtypes=EVERY,
        differentiable=False,
    ),
    Case(
        "log_cumsum_exp",
        lambda x: ops.log_cumsum_exp(x, 1),
        [Input("a b", -200, 200)],
        lambda x: x.logcumsumexp(1),
        differentiable=False,
    ),
    Case("cumprod", lambda x: ops.cumprod(x, -1), ["a b"], lambda x: x.cumprod(-1), dtypes=NUMBERS),
    Case(
        "multinomial_from_uniform",
        ops.multinomial_from_uniform,
        [Input("b c", 0, 0.3), Input("a 1", 0, 1), indices("a 1", "b")],
        lambda p, u, i, c: torch.searchsorted(p[i[:, 0]].cumsum(1), u, right=True).clip(max=c - 1),
        sizes=FULL_B,
        special=False,
    ),
]

PRODUCTS = [
    same_named("matmul", "a b", "b e", dtypes=NUMBERS),
    Case("matmul-batched", ops.matmul, ["d 1 a b", "c b e"], lambda x, y: x @ y),
    Case(
        "matmul-vectors",
        lambda v, m: (v @ m, m @ v, v @ v),
        ["b", "a b b"],
        lambda v, m: (v @ m, m @ v, v @ v),
    ),
    Case(
        "matmul-wider",
        lambda x, y: ops.matmul(x, y, "int32"),
        [Input("a b", -99, 99), Input("b c", -99, 99)],
        lambda x, y: x.int() @ y.int(),
        dtypes=("int8", "uint8"),
    ),
    Case(
        "linear",
        ops.linear,
        ["d a b", "c b", "c"],
        lambda *x: torch.nn.functional.linear(*x),
        tolerance=4,
    ),
    same_named("outer", "a", "b", dtypes=NUMBERS),
    *[
        Case(
            f"einsum-{name}",
            lambda *x, s=subscripts: ops.einsum(x, s),
            inputs,
            lambda *x, s=subscripts: torch.einsum(s, *x),
            dtypes=NUMBERS,
            special=False,
        )
        for name, subscripts, inputs in [
            ("implicit", "kj, ik", ["a b", "c a"]),
            ("ellipsis", "...ij,...jk->...ik", ["d 1 a b", "c b 2"]),
            ("diagonal", "iij->i", ["a a b"]),
            ("chain", "ij,jk,kl->li", ["a b", "b c", "c d"]),
        ]
    ],
]


def unique(x, axis=None, in_order=True):
    _, index, inverse, counts = np.unique(x.astype("float64"), True, True, True, axis)
    order = np.arange(len(index)) if in_order else index.argsort()
    return x.take(index[order], axis), index[order], order.argsort()[inverse.ravel()], counts[order]


ORDERING = [
    Case("sort", lambda x: ops.sort(x, 0), ["e a"], lambda x: x.sort(0)[0], dtypes=EVERY),
    Case("argsort", ops.argsort, [TIES], lambda x: x.argsort(stable=True), dtypes=EVERY),
    Case(
        "argsort-descending",
        lambda x: ops.argsort(x, descending=True),
        [WITH_NAN],
        lambda x: x.argsort(stable=True, descending=True),
    ),
    Case(
        "topk",
        lambda x: ops.topk(x, 3),
        ["a e"],
        lambda x: [y[:, :3] for y in x.sort(stable=True, descending=True)],
        dtypes=NUMBERS,
    ),
    Case(
        "topk-smallest",
        lambda x: ops.topk(x, 2, 0, "values", False),
        ["6 a"],
        lambda x: x.topk(2, 0, False)[0],
        dtypes=NUMBERS,
    ),
    Case(
        "median",
        lambda x: ops.median(x, 1, True),
        ["a 6"],
        lambda x: tuple(x.median(1, True)),
        special=False,
    ),
    Case("median-all", ops.median, ["a b"], lambda x: x.median(), dtypes=NUMBERS, sizes=NONEMPTY),
    *[
        Case(
            f"bucketize-{right}",
            lambda x, y, right=right: ops.bucketize(x, y, right=right),
            [TIES, Input("b", make=lambda rng, shape, _: np.sort(rng.integers(0, 5, shape)))],
            lambda x, y, right=right: torch.bucketize(x, y, right=right),
            dtypes=NUMBERS,
        )
        for right in (False, True)
    ],
    Case("nonzero", ops.nonzero, [TIES], lambda x: x.nonzero().T, dtypes=EVERY),
    Case("unique", ops.unique, [TIES], lambda x: x.unique(), dtypes=EVERY, differentiable=False),
    Case(
        "unique-unsorted",
        lambda x: ops.unique(x, False, True, True, True),
        [WITH_NAN],
        reference=lambda x: unique(x, in_order=False),
        differentiable=False,
    ),
    Case(
        "unique-columns",
        lambda x: ops.unique(x, True, True, True, True, relax.PrimValue(1)),
        [Input("d e", 0, 2)],
        reference=lambda x: unique(x, 1),
        dtypes=INTEGERS,
    ),
]

CASES = CREATION + MOVEMENT + INDEXING + REDUCTIONS + PRODUCTS + ORDERING
