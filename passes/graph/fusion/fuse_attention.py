"""Fuse decomposed attention into one operator, so that its scores are never stored in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce

from .... import ops
from ....ir import dtype_info, relax, tir
from ....ir.relax import Binding, Call, Expr, Var
from ...manager import Pass
from ...rewriter import dtype_of, operator_name, same_dims, tensor_dims
from ..peephole import Peephole, peephole_pass, rank_of

_MAX_BIASES = 3
_TINY = 2.0**-126
_SCALINGS = ("multiply", "divide")
_SWAP_HEADS = (0, 2, 1, 3)


def FuseAttention() -> Pass:
    """Replace `softmax(q @ k * scale + bias) @ v`, on three or four axes, with `R.nn.attention`.

    The scale and the bias may be absent, and a `where(isnan(p), 0, p)` may follow the softmax.
    Keys and values that the model repeats for several heads are read without that copy.
    Infinities and NaN reach the same results as before.

    Examples:
        >>> scores = "p = R.nn.softmax(R.matmul(x, R.permute_dims(x, [0, 2, 1])))"
        >>> mod = module(scores, "y = R.matmul(p, x)", params='x: R.Tensor((2, 4, 8), "float32")')
        >>> "nn.attention" in operators(passes.FuseAttention()(mod))
        True
    """
    return peephole_pass(_FuseAttention, "FuseAttention", 2)


def _number(expr: Expr) -> float | None:
    array = expr.data.numpy() if isinstance(expr, relax.Constant) else None
    return float(array.item()) if array is not None and array.size == 1 else None


def _scaling(call: Call) -> tuple[Expr, float] | None:
    """Match a multiplication or division by a normal float. Return the tensor and the factor."""
    is_product = operator_name(call) == "multiply"
    for tensor, other in (call.args, call.args[::-1])[: 1 + is_product]:
        number = _number(other)
        if number and _TINY <= abs(number) <= 1 / _TINY and rank_of(tensor) == rank_of(call):
            return tensor, number if is_product else 1 / number
    return None


class _FuseAttention(Peephole):
    def concerns(self, binding: Binding) -> bool:
        return operator_name(binding.value) == "nn.softmax"

    def replacement(self, call: Call, var: Var) -> Expr | None:
        rank = rank_of(call)
        if operator_name(call) != "matmul" or rank not in (3, 4):
            return None
        weights, users = self._without_nan_guard(call.args[0], var)
        undefined = "nan" if weights is call.args[0] else "zero"
        softmax = self.source(weights, ["nn.softmax"], *users)
        if softmax is None or softmax.attrs.axis not in (-1, rank - 1):
            return None
        for logits, user, biases in self._score_splits(softmax.args[0], weights, ()):
            if attention := self._attention(call, logits, user, biases, undefined):
                return attention
        return None

    def _without_nan_guard(self, weights: Expr, user: Expr) -> tuple[Expr, tuple[Expr, ...]]:
        """Look through `where(isnan(p), 0, p)`, with which exporters zero the fully masked rows."""
        guard = self.source(weights, ["where"], user)
        test = guard and self.source(guard.args[0], ["isnan"], weights)
        if (
            not guard
            or not test
            or test.args[0] is not guard.args[2]
            or _number(guard.args[1]) != 0
        ):
            return weights, (user,)
        return guard.args[2], (weights, guard.args[0])

    def _score_splits(
        self, logits: Expr, user: Expr, biases: tuple[Expr, ...]
    ) -> Iterator[tuple[Expr, Expr, tuple[Expr, ...]]]:
        """Yield each way to split `logits` into scores, their user, and added biases."""
        yield logits, user, biases
        total = self.source(logits, ["add"], user) if len(biases) < _MAX_BIASES else None
        for scores, bias in (total.args, total.args[::-1]) if total else ():
            yield from self._score_splits(scores, logits, (bias, *biases))

    def _attention(
        self, result: Call, logits: Expr, user: Expr, biases: Sequence[Expr], undefined: str
    ) -> Expr | None:
        scaling = self.source(logits, _SCALINGS, user)
        scores, scale = (scaling and _scaling(scaling)) or (logits, 1.0)
        product = self.source(scores, ["matmul"], user if scores is logits else logits)
        if product is None or not all(_fits(bias, scores) for bias in biases):
            return None
        (query, key), value = product.args, result.args[1]
        if not _are_heads(result, product, query, key, value):
            return None
        if len(biases) > 1 and dtype_info(dtype_of(result)).bits < 32:
            return None  # In a narrow float, the order of two masks decides what overflows.
        bias = reduce(ops.add, biases) if biases else None
        if rank_of(result) == 3:
            operands = [query, self._permuted(key, (0, 2, 1)), value]
            operands = [ops.expand_dims(each, 2) for each in operands]
            bias = ops.expand_dims(bias, 1) if 3 in map(rank_of, biases) else bias
        else:
            keys, values = self._unrepeated(key), self._unrepeated(value)
            if keys is not None and values is not None and _are_heads(keys, values):
                key, value = keys, values
            orders = (query, _SWAP_HEADS), (key, (0, 3, 1, 2)), (value, _SWAP_HEADS)
            operands = [self._permuted(each, order) for each, order in orders]
        attended = ops.nn.attention(*operands, bias, scale=scale, undefined_weights=undefined)
        return (
            ops.squeeze(attended, 2)
            if rank_of(result) == 3
            else ops.permute_dims(attended, _SWAP_HEADS)
        )

    def _unrepeated(self, tensor: Expr) -> Expr | None:
        """`tensor` with one of each run of equal heads, if the model made those by repeating."""
        call = self.source(tensor, [*_SCALINGS, "permute_dims", "repeat", "reshape"])
        if call is None or rank_of(call) != 4:
            return None
        operand = call.args[0]
        match operator_name(call):
            case "repeat":
                return operand if call.attrs.axis in (1, -3) else None
            case "reshape":
                return self._before_broadcast(call)
            case "permute_dims":
                if call.attrs.order(4)[1] != 1:
                    return None
            case _:
                if (found := _scaling(call)) is None:
                    return None
                operand = found[0]
        if (inner := self._unrepeated(operand)) is None:
            return None
        return self.emit(Call(call.op, [inner if arg is operand else arg for arg in call.args]))

    def _before_broadcast(self, reshape: Call) -> Expr | None:
        """The heads of which `reshape` merges copies, if a new axis after theirs counts those."""
        if (copies := self.source(reshape.args[0], ["broadcast_to"])) is None:
            return None
        own, full, merged = (tensor_dims(each) or () for each in (copies.args[0], copies, reshape))
        if len(own) != 5 or not merged or not tir.is_const(own[2], 1):
            return None
        dims = [*own[:2], *own[3:]]
        is_repeat = same_dims(dims, [*full[:2], *full[3:]])
        is_merge = same_dims([dims[0], *dims[2:]], [merged[0], *merged[2:]])
        return self.emit(ops.reshape(copies.args[0], dims)) if is_repeat and is_merge else None

    def _permuted(self, tensor: Expr, order: Sequence[int]) -> Expr:
        """Transpose `tensor` before its scaling, so that the model's own transpose cancels."""
        call = self.source(tensor, _SCALINGS)
        if call is None or (found := _scaling(call)) is None:
            return ops.permute_dims(tensor, order)
        inner = self._permuted(found[0], order)
        return Call(call.op, [inner if arg is found[0] else arg for arg in call.args])


def _fits(bias: Expr, scores: Expr) -> bool:
    """Whether `bias` is sure to broadcast to the shape of `scores`."""
    own, full = tensor_dims(bias), tensor_dims(scores)
    if own is None or full is None or len(own) > len(full):
        return False
    pairs = zip(reversed(own), reversed(full), strict=False)
    return all(tir.is_const(size, 1) or same_dims([size], [goal]) for size, goal in pairs)


def _are_heads(*tensors: Expr) -> bool:
    """Whether all are float tensors of one dtype, with the same batch axes."""
    dtypes = set(map(dtype_of, tensors))
    first, *others = (dims and dims[:-2] for dims in map(tensor_dims, tensors))
    is_float = len(dtypes) == 1 and dtype_info(dtypes.pop()).is_float
    return is_float and all(same_dims(first, each) for each in others)
