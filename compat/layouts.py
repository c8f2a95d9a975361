"""`ConvertLayout` in TVM's form: blocks come from `layout_transform`, and transposes are merged."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .. import ops, passes
from ..ir import relax, tir
from ..ir.relax import Call, Expr, Var
from ..passes.graph.layout.axis_orders import Order
from ..passes.graph.layout.convert_layout import LayoutConverter, conversion_pass
from ..passes.graph.peephole import rank_of
from ..passes.rewriter import operator_name


def _transformed(tensor: Expr, mapping: Callable[..., Any]) -> Expr:
    index_map = tir.IndexMap.from_func(mapping, rank_of(tensor), index_dtype="int32")
    return ops.layout_transform(tensor, index_map)


class _ByIndexMap(Order):
    """An order whose blocks are made and undone in one call."""

    __slots__ = ()

    def applied(self, tensor: Expr, dims: Sequence[Any]) -> Expr:
        if not (blocks := dict(self.blocks)) or not isinstance(tensor, Var):
            return super().applied(tensor, dims)

        def mapping(*i: Any) -> list[Any]:
            outer = [i[axis] // blocks.get(axis, 1) for axis in self.axes]
            return outer + [i[axis] % size for axis, size in self.blocks]

        return _transformed(tensor, mapping)

    def undone(self, converted: Expr, dims: Sequence[Any]) -> Expr:
        if not self.blocks:
            return super().undone(converted, dims)

        def mapping(*i: Any) -> list[Any]:
            original = dict(zip(self.axes, i, strict=False))
            for (axis, size), inner in zip(self.blocks, i[len(self.axes) :], strict=True):
                original[axis] = original[axis] * size + inner
            return [original[axis] for axis in sorted(original)]

        return _transformed(converted, mapping)


class _Converter(LayoutConverter):
    def _in_order(self, tensor: Expr, order: Order) -> Expr:
        return super()._in_order(tensor, _ByIndexMap(*order))

    def _result(self, var: Var, op: Any, operands: Sequence[Expr], order: Order) -> Expr | None:
        return super()._result(var, op, operands, _ByIndexMap(*order))

    def _rule_for(self, call: Call) -> Any:
        own = _RULES.get(operator_name(call))
        has_blocks = any(self._converted[x][1].blocks for x in call.args if x in self._converted)
        return own if own and not has_blocks else super()._rule_for(call)

    def _transpose(self, call: Call, var: Var, order: Order) -> Expr:
        axes = map(order.position, call.attrs.order(len(order.axes)))
        return ops.permute_dims(self._in_order(call.args[0], order), list(axes))

    def _expand(self, call: Call, var: Var, order: Order) -> Expr | None:
        new = {axis % rank_of(var) for axis in call.attrs.axis}
        old = [axis for axis in range(rank_of(var)) if axis not in new]
        moved = (old[axis] for axis in order.axes)
        result = Order(tuple(axis if axis in new else next(moved) for axis in range(rank_of(var))))
        return self._result(var, call.op, [self._in_order(call.args[0], order)], result)

    def _squeeze(self, call: Call, var: Var, order: Order) -> Expr | None:
        dropped = {axis % len(order.axes) for axis in call.attrs.axis or ()}
        kept = [axis for axis in order.axes if axis not in dropped]
        if len(kept) != rank_of(var):
            return None
        op = call.attrs.replace(axis=sorted(map(order.position, dropped)))
        result = Order(tuple(map(sorted(kept).index, kept)))
        return self._result(var, op, [self._in_order(call.args[0], order)], result)

    def _batch_norm(self, call: Call, var: Var, order: Order) -> Expr | None:
        data, *others = call.args
        if data not in self._converted:
            return None
        op = call.attrs.replace(axis=order.position(call.attrs.axis))
        whole = self.emit(Call(op, [self._in_order(data, order), *others]))
        return self._tuple(var, whole, [order, Order((0,)), Order((0,))])

    def _split(self, call: Call, var: Var, order: Order) -> Expr | None:
        if not isinstance(var.struct_info, relax.TupleStructInfo):
            return None
        op = call.attrs.replace(axis=order.position(call.attrs.axis))
        whole = self.emit(Call(op, [self._in_order(call.args[0], order), *call.args[1:]]))
        return self._tuple(var, whole, [order] * len(var.struct_info.fields))

    def _tuple(self, var: Var, whole: Var, orders: Sequence[Order]) -> Expr:
        """The fields of `whole`, which are in `orders`, each converted back in turn."""
        self._parts[var], fields = [], []
        for field, order in zip(whole, orders, strict=True):
            self._parts[var].append((part := self.emit(field), order))
            fields.append(self.leaf(order.undone(part, ())))
        return relax.Tuple(fields)


_RULES = {
    "expand_dims": _Converter._expand,
    "nn.batch_norm": _Converter._batch_norm,
    "nn.group_norm": _Converter._norm,
    "permute_dims": _Converter._transpose,
    "split": _Converter._split,
    "squeeze": _Converter._squeeze,
}


def ConvertLayout(
    desired_layouts: Mapping[str, Sequence[str]] | None = None, layout_cb: Any = None
) -> passes.Pass:
    """Weft's `ConvertLayout`. If layouts are given, its result has TVM's form."""
    if desired_layouts is None and layout_cb is None:
        return passes.ConvertLayout()
    return conversion_pass(_Converter, desired_layouts, layout_cb)
