"""Rearrange matrix products by associativity and distributivity, as for LoRA adapters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import zip_longest
from typing import Any

from .... import ops
from ....analysis.arith import Analyzer
from ....analysis.compile_time_values import computable_at_compile_time
from ....ir import IRModule, find_all, relax, substitute, tir
from ....ir.relax import Binding, Call, Expr, Function, Var
from ...manager import Pass
from ...rewriter import dtype_of, operator_name, same_dims, tensor_dims
from ..peephole import Peephole, peephole_pass, rank_of

Dims = Sequence[tir.PrimExpr]


def AdjustMatmulOrder() -> Pass:
    """Choose between `a @ (b @ c)` and `(a @ b) @ c`, also through a transpose of the inner one.

    Two operands that depend only on weights and constants are multiplied first. Otherwise the
    order changes if it provably needs fewer operations for all positive sizes, within the
    function's "tir_var_upper_bound". The rounding differs, and so may which results overflow.

    Examples:
        >>> params = "a: R.Tensor((64, 2)), b: R.Tensor((2, 64)), c: R.Tensor((64, 1))"
        >>> mod = module("y = R.matmul(R.matmul(a, b), c)", params=params)
        >>> "R.matmul(b, c)" in passes.AdjustMatmulOrder()(mod).script()
        True
    """
    return peephole_pass(_Associate, "AdjustMatmulOrder", 1)


def ExpandMatmulOfSum() -> Pass:
    """Write `x @ (a + b)` as `x @ a + x @ b`, unless weights and constants decide the sum.

    The sum may be transposed. The rounding differs, and so may which results overflow.

    Examples:
        >>> mod = passes.ExpandMatmulOfSum()(module("y = R.matmul(x, x + x)"))
        >>> operators(passes.DeadCodeElimination()(mod))
        ['matmul', 'matmul', 'add']
    """
    return peephole_pass(_Distribute, "ExpandMatmulOfSum", 1)


def ReorderTakeAfterMatmul() -> Pass:
    """Multiply by a whole table of weights, and select from the product instead of the table.

    The `take` chooses columns of the table, or one matrix for each item of the batch.
    """
    return peephole_pass(_TakeLater, "ReorderTakeAfterMatmul", 1)


def ReorderPermuteDimsAfterConcat() -> Pass:
    """Rewrite a concatenation of identically transposed tensors as a transposed concatenation."""
    return peephole_pass(_TransposeLater, "ReorderPermuteDimsAfterConcat", 1)


def axis_order(transpose: Call) -> list[int] | None:
    """For each axis of a `permute_dims`, the operand's axis; None if the rank is unknown."""
    rank = rank_of(transpose.args[0])
    return None if rank < 0 else transpose.attrs.order(rank)


def swaps_last_axes(transpose: Call) -> bool:
    order = axis_order(transpose) or []
    return len(order) >= 2 and order == [*range(len(order) - 2), len(order) - 1, len(order) - 2]


def _swapped(matrix: Expr) -> Expr:
    rank = rank_of(matrix)
    return ops.permute_dims(matrix, None if rank == 2 else [*range(rank - 2), rank - 1, rank - 2])


class _ProductRewriter(Peephole):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self._known: set[Expr] = set()
        self._bounds: Any = {}

    def concerns(self, binding: Binding) -> bool:
        return operator_name(binding.value) == "matmul"

    def rewrite_function(self, func: Function) -> Function:
        outer = self._known, self._bounds
        self._known = set(computable_at_compile_time(func))
        self._bounds = func.attrs.get("tir_var_upper_bound", {})
        func = super().rewrite_function(func)
        self._known, self._bounds = outer
        return func

    def is_known(self, operand: Expr) -> bool:
        """Whether `operand` depends only on weights and constants."""
        return isinstance(operand, relax.Constant) or operand in self._known

    def behind_transpose(self, operand: Expr, name: str, user: Var) -> tuple[Call | None, bool]:
        """Find the call of `name` that only `user` reads, and whether a transpose lies between."""
        transpose = self.source(operand, ["permute_dims"], user)
        if transpose is not None and swaps_last_axes(transpose):
            return self.source(transpose.args[0], [name], operand), True
        return self.source(operand, [name], user), False


class _Associate(_ProductRewriter):
    def replacement(self, call: Call, var: Var) -> Expr | None:
        if operator_name(call) != "matmul":
            return None
        for side in (1, 0):
            inner, is_transposed = self.behind_transpose(call.args[side], "matmul", var)
            if inner is None or (is_transposed and min(map(rank_of, inner.args)) < 2):
                continue
            pair = inner.args[::-1] if is_transposed else inner.args
            operands = [call.args[0], *pair] if side else [*pair, call.args[1]]
            flips = [is_transposed and at != (0 if side else 2) for at in range(3)]
            dtypes = {dtype_of(each) for each in (*operands, inner, call)}
            if len(dtypes) == 1 and self._prefers_left(operands, flips) is bool(side):
                a, b, c = (_swapped(x) if f else x for x, f in zip(operands, flips, strict=True))
                outer, first = call.op, inner.op
                return outer(first(a, b), c) if side else outer(a, first(b, c))
        return None

    def _prefers_left(self, operands: Sequence[Expr], flips: Sequence[bool]) -> bool | None:
        """Whether `(a @ b) @ c` is the cheaper order.

        None if neither is, or if the results differ.
        """
        shapes = [tensor_dims(each) for each in operands]
        if any(shape is None for shape in shapes):
            return None
        a, b, c = (
            [*shape[:-2], shape[-1], shape[-2]] if flip else list(shape)
            for shape, flip in zip(filter(None, shapes), flips, strict=True)
        )
        # Next to a vector, a batch axis of the middle operand would be mistaken for a row.
        if len(b) < 2 or (len(b) > 2 and min(len(a), len(c)) < 2):
            return None
        first, middle, last = map(self.is_known, operands)
        if middle and first != last:
            return first
        one = tir.const(1, "int64")
        a, c = [one, *a] if len(a) == 1 else a, [*c, one] if len(c) == 1 else c
        rows, inner, outer, columns = a[-2], b[-2], b[-1], c[-1]
        batch = _batch(a, b, c)
        left = _batch(a, b) * rows * inner * outer + batch * rows * outer * columns
        right = _batch(b, c) * inner * outer * columns + batch * rows * inner * columns
        if _is_positive(right - left, self._bounds):
            return True
        return False if _is_positive(left - right, self._bounds) else None


def _is_positive(gain: tir.PrimExpr, bounds: Mapping[str, Any]) -> bool:
    """Whether `gain` is positive for all sizes from 1 up to their `bounds`, where they have any."""
    analyzer, sizes = Analyzer(), find_all(gain, tir.Var)
    for size in sizes:
        analyzer.assume(size >= 1)
    for size in sizes:
        # A function that is linear in a size has its minimum at one end of the size's range.
        if (
            isinstance(bound := bounds.get(size.name), int)
            and analyzer.stride(gain, size) is not None
        ):
            return all(_is_positive(substitute(gain, {size: end}), bounds) for end in (1, bound))
    return analyzer.can_prove(gain > 0)


def _batch(*shapes: Dims) -> tir.PrimExpr:
    """The number of matrices in the broadcast of some operands."""
    one = tir.const(1, "int64")
    axes = zip_longest(*(reversed(shape[:-2]) for shape in shapes), fillvalue=one)
    sizes = [next((size for size in axis if not tir.is_const(size, 1)), one) for axis in axes]
    return reduce(tir.multiply, sizes, one)


class _Distribute(_ProductRewriter):
    def replacement(self, call: Call, var: Var) -> Expr | None:
        if operator_name(call) != "matmul" or self.is_known(call.args[1]):
            return None
        total, is_transposed = self.behind_transpose(call.args[1], "add", var)
        if total is None or not all(
            same_dims(tensor_dims(x), tensor_dims(total)) for x in total.args
        ):
            return None
        # A narrow integer sum may wrap before the wider product reads it.
        if dtype_of(call) != dtype_of(total) and not dtype_of(total).startswith(
            ("float", "bfloat")
        ):
            return None
        terms = map(_swapped, total.args) if is_transposed else total.args
        return ops.add(*(call.op(call.args[0], term) for term in terms))


class _TakeLater(_ProductRewriter):
    def replacement(self, call: Call, var: Var) -> Expr | None:
        take = self.source(call.args[1], ["take"]) if operator_name(call) == "matmul" else None
        if take is None or take.attrs.axis is None or rank_of(take.args[1]) != 1:
            return None
        data, (table, indices) = call.args[0], take.args
        rank = rank_of(table)
        if rank >= 2 and take.attrs.axis % rank == rank - 1 and rank_of(call) > 0:
            return take.attrs.replace(axis=rank_of(call) - 1)(call.op(data, table), indices)
        dims, rows = tensor_dims(table), tensor_dims(data)
        if dims is None or rows is None or (rank, len(rows), take.attrs.axis % rank) != (3, 3, 0):
            return None
        if not same_dims(rows[:1], tensor_dims(indices)):
            return None
        count, inner, columns = dims
        side_by_side = ops.reshape(ops.permute_dims(table, [1, 0, 2]), [inner, count * columns])
        products = ops.reshape(call.op(data, side_by_side), [*rows[:2], count, columns])
        return ops.einsum([take.attrs.replace(axis=2)(products, indices)], "ijik->ijk")


class _TransposeLater(Peephole):
    def concerns(self, binding: Binding) -> bool:
        return operator_name(binding.value) == "concat"

    def replacement(self, call: Call, var: Var) -> Expr | None:
        parts = self.lookup(call.args[0]) if operator_name(call) == "concat" else None
        if not isinstance(parts, relax.Tuple) or call.attrs.axis is None:
            return None
        found = [self.source(part, ["permute_dims"]) for part in parts.fields]
        transposes = [each for each in found if each is not None]
        if len(transposes) < len(found) or (order := axis_order(transposes[0])) is None:
            return None
        if any(axis_order(each) != order for each in transposes):
            return None
        joined = ops.concat([each.args[0] for each in transposes], order[call.attrs.axis])
        return transposes[0].op(joined)
