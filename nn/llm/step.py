"""One step of a paged KV cache, as a function that is being exported sees it.

`runtime/kv_cache/layout.py` defines the plan that this reads. Attention works on *rows*: for each
sequence and key head, one row for each new token and each query head that shares the key head.
Shorter sequences repeat their last token.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

from ... import ops
from ...builder import te
from ...builder.te.loops import grid, store
from ...builder.te.tensor import as_shape
from ...ir import relax, tir
from ...ir.tir import PrimExpr, intrinsic
from ...ops.precision import working_dtype
from ...runtime.kv_cache.layout import (
    PAGE_SIZE,
    Fields,
    Header,
    NodeRow,
    Sections,
    SequenceRow,
    TokenRow,
    section_shapes,
)
from .. import op
from ..tensor import IntExpr, Tensor, tensor_info, wrap_nested
from ..tracing import emitting, numbered
from .rotary import split_heads

_WORD_BYTES = 4


def cast_field(value: relax.Expr, name: str, shape: list[Any], dtype: str) -> Tensor:
    """A field of a cache as a tensor. Each string in `shape` names a new symbolic size."""
    info = tensor_info(shape, dtype, lambda size: tir.Var(size, "int64"))
    with emitting() as builder:
        return Tensor(_expr=builder.match_cast(value, info, numbered(f"kv_cache_{name}")))


def view(tensor: Tensor, name: str, shape: Any, byte_offset: IntExpr) -> Tensor:
    offset = relax.PrimValue(byte_offset)
    return wrap_nested(ops.memory.view(tensor._expr, relax.ShapeExpr(shape), None, offset), name)


def _row(kind: Any, table: te.Tensor | tir.Buffer, index: PrimExpr) -> Any:
    return kind(*(table[index, column].astype("int64") for column in range(len(kind._fields))))


def _token(sequence: SequenceRow, offset: PrimExpr) -> PrimExpr:
    return sequence.first_token + tir.minimum(offset, sequence.token_count - 1)


def _sees_node(
    nodes: te.Tensor, sequence: SequenceRow, offset: PrimExpr, cell: PrimExpr
) -> PrimExpr:
    """Whether the sequence's new token at `offset` sees `cell`, if that holds a node."""

    def node_at(cell: PrimExpr) -> NodeRow:
        inside = tir.maximum(tir.minimum(cell, sequence.end - 1) - sequence.tree_start, 0)
        return _row(NodeRow, nodes, sequence.first_node + inside)

    query, key = node_at(sequence.end - sequence.token_count + offset), node_at(cell)
    return tir.logical_and(cell < sequence.end, key.start <= query.start, query.start < key.stop)


class Step:
    """Reads the plan of a step with `tokens` new tokens. What layers share is emitted once.

    With `is_decoding`, each sequence has one token, which makes more sizes constant.
    """

    def __init__(self, fields: Fields, tokens: IntExpr, is_decoding: bool) -> None:
        self._fields = fields
        self._masks: dict[tuple[str, Any], Tensor] = {}
        self._turns: list[Tensor] = []
        plan = cast_field(fields.plan, "plan", ["plan_size"], "int32")
        self.sizes = _checked_sizes(plan, tokens, is_decoding)
        sections, start = [], len(self.sizes)
        for name, shape in section_shapes(self.sizes)._asdict().items():
            sections.append(view(plan, name, shape, start * _WORD_BYTES))
            start += shape[0] * shape[1]
        self.plan = Sections(*sections)

    def positions(self) -> Tensor:
        def compute(tokens: te.Tensor) -> te.Tensor:
            column = TokenRow._fields.index("position")
            return te.compute(tokens.shape[:1], lambda t: tokens(t, column), "positions")

        return op.tensor_expr_op(compute, "query_positions", [self.plan.tokens])

    def split_and_rotate(self, qkv: Tensor, query_heads: int, key_heads: int) -> Any:
        """The queries, the keys and the values in `qkv`, the first two rotated."""
        self._turns = self._turns or self._cosines_and_sines(qkv.shape[2])

        def compute(qkv: te.Tensor, cos: te.Tensor, sin: te.Tensor, partners: te.Tensor) -> Any:
            def rotate(head: Any, t: PrimExpr, d: PrimExpr) -> PrimExpr:
                return (head(d) * cos(t, d) + head(partners(d)) * sin(t, d)).astype(qkv.dtype)

            return split_heads(qkv, query_heads, key_heads, rotate)

        return op.tensor_expr_op(compute, "split_and_rotate", [qkv, *self._turns])

    def _cosines_and_sines(self, features: int) -> list[Tensor]:
        def compute(tokens: te.Tensor, rotation: te.Tensor) -> Any:
            def element(t: PrimExpr, d: PrimExpr) -> list[PrimExpr]:
                angle = _row(TokenRow, tokens, t).rotary_position.astype("float32") * rotation(0, d)
                return [intrinsic(name, angle) * rotation(1, d) for name in ("cos", "sin")]

            return te.compute((tokens.shape[0], features), element, "turns")

        rotation = cast_field(self._fields.rotation, "rotation", [2, features], "float32")
        turns = op.tensor_expr_op(compute, "rotary_turns", [self.plan.tokens, rotation])
        return [*turns, cast_field(self._fields.partners, "partners", [features], "int32")]

    def append(
        self, pools: list[Tensor], layer: IntExpr, keys: Tensor, values: Tensor
    ) -> list[Tensor]:
        """Write the new keys and values, of (tokens, heads, features), into `pools` in place."""
        tensors = [*pools, keys, values, self.plan.tokens, self.plan.sequences]
        kernel, operands = _append_kernel(*tensors), [*tensors, layer]
        return list(op.tensor_ir_inplace_op(kernel, "kv_cache_append", operands, [0, 1], pools))

    def as_rows(self, q: Tensor, key_heads: IntExpr, group: IntExpr, scale: float) -> Tensor:
        """Queries of (tokens, heads, features), scaled, as (batch, heads, rows, features)."""

        def compute(
            q: te.Tensor, sequences: te.Tensor, heads: Any, group: Any, longest: Any
        ) -> Any:
            def element(b: PrimExpr, h: PrimExpr, r: PrimExpr, d: PrimExpr) -> PrimExpr:
                token = _token(_row(SequenceRow, sequences, b), r // group)
                return q(token, h * group + r % group, d).astype(working_dtype(q.dtype)) * scale

            shape = sequences.shape[0], heads, longest * group, q.shape[2]
            return te.compute(shape, element, "rows")

        operands = [q, self.plan.sequences, key_heads, group, self.sizes.longest]
        return op.tensor_expr_op(compute, "query_rows", operands)

    def as_tokens(self, rows: Tensor, heads: int, group: IntExpr, dtype: str) -> Tensor:
        """A result for each row, as one for each token and each of `heads` query heads."""

        def compute(rows: te.Tensor, tokens: te.Tensor, group: Any) -> te.Tensor:
            def element(t: PrimExpr, h: PrimExpr, *rest: PrimExpr) -> PrimExpr:
                token = _row(TokenRow, tokens, t)
                row = token.offset * group + h % group
                return rows(token.sequence, h // group, row, *rest).astype(dtype)

            return te.compute((tokens.shape[0], heads, *rows.shape[3:]), element, "attended")

        return op.tensor_expr_op(compute, "token_results", [rows, self.plan.tokens, group])

    def as_pages(self, x: Tensor, slots_last: bool) -> Tensor:
        """New keys or values, of (tokens, heads, features), in one page for each sequence."""

        def compute(x: te.Tensor, sequences: te.Tensor, longest: Any) -> te.Tensor:
            def element(h: PrimExpr, b: PrimExpr, *rest: PrimExpr) -> PrimExpr:
                d, s = rest if slots_last else rest[::-1]
                return x(_token(_row(SequenceRow, sequences, b), s), h, d)

            page = (x.shape[2], longest) if slots_last else (longest, x.shape[2])
            return te.compute((x.shape[1], sequences.shape[0], *page), element, "pages")

        return op.tensor_expr_op(compute, "own_pages", [x, self.plan.sequences, self.sizes.longest])

    @cached_property
    def own_page_table(self) -> Tensor:
        """The page table for the result of `as_pages`."""
        return op.unsqueeze(op.arange(self.sizes.sequences, dtype="int32"), 1)

    def mask(self, scope: str, group: IntExpr) -> Tensor:
        """Which cells each row sees: "all" that it may, only the "past", or only the "new" ones."""

        def compute(sequences: te.Tensor, nodes: te.Tensor, group: Any, sizes: Any) -> te.Tensor:
            longest, pages = sizes

            def element(b: PrimExpr, r: PrimExpr, p: PrimExpr, s: PrimExpr) -> PrimExpr:
                sequence, cell = _row(SequenceRow, sequences, b), p * PAGE_SIZE + s
                if scope == "new":
                    cell = sequence.end - sequence.token_count + s
                in_past = tir.logical_or(cell < sequence.gap_start, cell >= sequence.gap_end)
                in_tree = _sees_node(nodes, sequence, r // group, cell)
                seen = tir.select(cell < sequence.tree_start, in_past, in_tree)
                return tir.logical_and(seen, cell < sequence.past_end) if scope == "past" else seen

            cells = (1, longest) if scope == "new" else (pages, PAGE_SIZE)
            return te.compute((sequences.shape[0], longest * group, *cells), element, "mask")

        key = scope, str(group)
        if key not in self._masks:
            sizes = [self.sizes.longest, self.sizes.pages]
            operands = [self.plan.sequences, self.plan.nodes, group, sizes]
            self._masks[key] = op.tensor_expr_op(compute, "attention_mask", operands)
        return self._masks[key]


def _checked_sizes(plan: Tensor, tokens: IntExpr, is_decoding: bool) -> Header:
    """The sizes in the plan's header, as new symbolic sizes where the caller does not know them."""

    def compute(header: te.Tensor, tokens: Any) -> te.Tensor:
        sizes = Header(*(header(index).astype("int64") for index in range(len(Header._fields))))
        demands = {
            "the KV cache is in no step; call kv_state_begin_forward first": sizes.tokens > 0,
            "the input has another number of tokens than kv_state_begin_forward was told": (
                sizes.tokens == tokens
            ),
        }
        if is_decoding:
            demands["an input of (batch, 1) needs a step of one token for each sequence"] = (
                sizes.longest == 1
            )
        copy = te.compute(header.shape, lambda i: header(i).astype("int64"), "sizes")
        return te.checked(copy, *(te.Check(holds, message) for message, holds in demands.items()))

    header = view(plan, "header", [len(Header._fields)], 0)
    found = op.tensor_expr_op(compute, "step_sizes", [header, tokens])
    sizes = Header(*(tir.Var(name, "int64") for name in Header._fields))._replace(tokens=tokens)
    if is_decoding:
        sizes = sizes._replace(sequences=tokens, longest=1)
    with emitting() as builder:
        shape = ops.tensor_to_shape(found._expr)
        builder.match_cast(shape, relax.ShapeStructInfo(sizes), numbered("step_sizes"))
    return sizes


def _append_kernel(*operands: Tensor) -> tir.PrimFunc:
    """The kernel for `Step.append`, with the constant sizes of its tensor operands."""
    sizes: dict[str, tir.Var] = {}

    def parameter(name: str, tensor: Tensor) -> tir.Buffer:
        shape = [
            size if isinstance(size, int) else sizes.setdefault(str(size), tir.Var("n", "int64"))
            for size in tensor.shape
        ]
        return tir.decl_buffer(as_shape(shape), tensor.dtype, name)

    names = "key_pool", "value_pool", "keys", "values", "tokens", "sequences"
    buffers = list(map(parameter, names, operands))
    key_pool, value_pool, keys, values, tokens, sequences = buffers
    layer, heads, features = tir.Var("layer", "int64"), keys.shape[1], value_pool.shape[4]

    def write_token(t: PrimExpr, h: PrimExpr) -> list[tir.Stmt]:
        token = _row(TokenRow, tokens, t)
        page = layer, h, token.page
        return [
            grid(keys.shape[2], lambda d: store(key_pool, [*page, d, token.slot], keys[t, h, d])),
            grid(features, lambda d: store(value_pool, [*page, token.slot, d], values[t, h, d])),
        ]

    # A hidden cell gets the weight 0, which would not hide a NaN that another sequence left there.
    def clear_rest_of_page(b: PrimExpr, h: PrimExpr) -> tir.Stmt:
        sequence = _row(SequenceRow, sequences, b)
        last = _row(TokenRow, tokens, sequence.first_token + sequence.token_count - 1)
        return grid(
            (PAGE_SIZE - 1 - last.slot, features),
            lambda s, d: store(value_pool, [layer, h, last.page, last.slot + 1 + s, d], 0),
        )

    body = [
        tir.AssertStmt(
            tir.logical_and(layer >= 0, layer < key_pool.shape[0]), "the KV cache has no such layer"
        ),
        grid((tokens.shape[0], heads), write_token),
        grid((sequences.shape[0], heads), clear_rest_of_page),
    ]
    return tir.PrimFunc([*buffers, layer], tir.seq(body), attrs={"tir.noalias": True})
