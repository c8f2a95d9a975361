"""Convert convolutions to another layout, and propagate it to the operators that follow."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .... import ops
from ....ir import IRModule, find_all, relax, tir
from ....ir.relax import Binding, Call, Expr, Var
from ....ops.reduction.reduce import Reduction
from ...manager import Pass, PassError, pass_factory
from ...rewriter import operator_name, tensor_dims
from ..peephole import RESHAPES, Peephole, is_pointwise, peephole_pass, rank_of
from .axis_orders import Order, channels_last, permuted
from .choose_layouts import LayoutChoice, is_convolution

Layouts = Mapping[str, Sequence[str]]

_Rule = Callable[["LayoutConverter", Call, Var, Order], Expr | None]


@pass_factory
def ConvertLayout(
    desired_layouts: Mapping[str, Sequence[str]] | None = None,
    layout_cb: Callable[[Call], Layouts] | None = None,
) -> Pass:
    """Change the data layouts of convolutions, and of the operators around them.

    Elementwise operators, pooling, resizing, padding, slices, concatenations, norms and reductions
    adopt the new layout, so transposes remain only where a tensor enters or leaves that part of the
    graph. Without arguments, each convolution gets the layouts in which the default schedules run
    fastest. The layout then also passes reshapes, and starts at a transpose that makes an image of
    a sequence, so a network that mixes convolutions and attention needs no transposes between them.

    Args:
        desired_layouts: For each operator name, the layouts of its data, its kernel and optionally
            its result. A layout is an order of axes, or "default" to keep the call's own. It may
            end in blocks, as "NCHW16c" does; a tensor whose size they do not divide goes without
            them.
        layout_cb: A function that returns such a table for each convolution call, instead of
            `desired_layouts`.

    Examples:
        >>> params = "x: R.Tensor((1, 3, 8, 8)), w: R.Tensor((4, 3, 3, 3))"
        >>> mod = module("y = R.nn.relu(R.nn.conv2d(x, w))", params=params)
        >>> operators(passes.ConvertLayout({"nn.conv2d": ["NHWC", "HWIO"]})(mod))
        ['permute_dims', 'permute_dims', 'nn.conv2d', 'nn.relu', 'permute_dims']
    """
    if desired_layouts is None and layout_cb is None:
        return peephole_pass(_ConvertForSpeed, "ConvertLayout", 2)
    return conversion_pass(LayoutConverter, desired_layouts, layout_cb)


def conversion_pass(
    converter: type[LayoutConverter],
    desired_layouts: Layouts | None,
    layout_cb: Callable[[Call], Layouts] | None,
) -> Pass:
    """The pass in which `converter` gives convolutions the layouts that the user asks for."""
    desired = _checked({} if desired_layouts is None else desired_layouts)

    def layouts_for(call: Call, _: Var) -> Sequence[str] | None:
        table = _checked(layout_cb(call)) if layout_cb and is_convolution(call.op) else desired
        return table.get(operator_name(call))

    return peephole_pass(lambda mod: converter(mod, layouts_for), "ConvertLayout", 2)


def _checked(table: Layouts) -> Layouts:
    if not isinstance(table, Mapping):
        raise PassError(f"ConvertLayout needs a dict from operators to layouts, not {table!r}")
    desired = {name.removeprefix("relax."): layouts for name, layouts in table.items()}
    for name, layouts in desired.items():
        if not is_convolution(ops.find_operator(name)):
            raise PassError(f"ConvertLayout starts from convolutions, and R.{name} is none")
        is_list = isinstance(layouts, (list, tuple)) and all(isinstance(x, str) for x in layouts)
        if not is_list or len(layouts) not in (2, 3):
            raise PassError(f"R.{name} needs a list of two or three layouts, not {layouts!r}")
    return desired


def _is_plain(layout: str) -> bool:
    """Whether a layout has no split axis, as "NCHW4c" has."""
    return layout.isalpha() and layout.isupper()


class LayoutConverter(Peephole):
    """Computes each result in the new layout, and binds its variable to that transposed back."""

    def __init__(
        self, mod: IRModule, layouts_for: Callable[[Call, Var], Sequence[str] | None]
    ) -> None:
        super().__init__(mod)
        self._layouts_for = layouts_for
        self._converted: dict[Expr, tuple[Expr, Order]] = {}
        self._parts: dict[Expr, list[tuple[Expr, Order]]] = {}

    def concerns(self, binding: Binding) -> bool:
        return isinstance(binding.value, Call) and is_convolution(binding.value.op)

    def rewrite_value(self, value: Expr, var: Var) -> Expr:
        if isinstance(value, relax.TupleGetItem) and value.tuple_value in self._parts:
            self._converted[var] = self._parts[value.tuple_value][value.index]
        return super().rewrite_value(value, var)

    def replacement(self, call: Call, var: Var) -> Expr | None:
        if wanted := self._layouts_for(call, var):
            return None if self._is_written(call, var) else self._convolution(call, var, wanted)
        operands = (
            [leaf for arg in call.args for leaf in self._fields(arg)] if self._converted else ()
        )
        orders = [self._converted[each][1] for each in operands if each in self._converted]
        order = max(orders, key=lambda each: len(each.axes), default=None)
        if order is None or (rule := self._rule_for(call)) is None:
            return None
        return None if self._is_written(call, var) else rule(self, call, var, order)

    def _rule_for(self, call: Call) -> _Rule | None:
        return _rule_for(call)

    def _is_written(self, call: Call, var: Var) -> bool:
        """Whether a tensor may be written, and so cannot have a copy in another layout."""
        return self.aliases.may_be_written(var, *call.args)

    def _fields(self, operand: Expr) -> Sequence[Expr]:
        value = self.lookup(operand)
        return value.fields if isinstance(value, relax.Tuple) else (operand,)

    def _in_order(self, tensor: Expr, order: Order) -> Expr:
        """Convert `tensor` to `order`, after adding leading axes if its rank is too low."""
        converted, present = self._converted.get(tensor, (tensor, Order(())))
        if len(present.axes) == len(order.axes) and present.blocks == order.blocks:
            leading = list(map(present.axes.index, order.axes))
            return permuted(converted, [*leading, *range(len(leading), rank_of(converted))])
        missing = len(order.axes) - rank_of(tensor)
        dims = [*[1] * missing, *(tensor_dims(tensor) or ())]
        padded = ops.expand_dims(tensor, list(range(missing))) if missing else tensor
        return order.applied(padded, dims)

    def _result(self, var: Var, op: Any, operands: Sequence[Expr], order: Order) -> Expr | None:
        if order.is_identity:
            return Call(op, operands)
        if order.fitted(tensor_dims(var)) != order:
            return None
        result = self.emit(Call(op, operands), f"{var.name_hint}_converted")
        self._converted[var] = result, order
        return order.undone(result, tensor_dims(var) or ())

    def _convolution(self, call: Call, var: Var, wanted: Sequence[str]) -> Expr | None:
        op = call.attrs
        old = op.data_layout, op.kernel_layout, op.out_layout or op.data_layout
        if not all(map(_is_plain, old)) or -1 in map(rank_of, call.args):
            return None
        orders = [
            Order.between(own, own if new == "default" else new).fitted(tensor_dims(tensor))
            for own, new, tensor in zip(old, (*wanted, wanted[0]), (*call.args, var), strict=False)
        ]
        if all(order.is_identity for order in orders):
            return None
        data, kernel, result = map(Order.layout, orders, old)
        op = op.replace(data_layout=data, kernel_layout=kernel, out_layout=result)
        return self._result(var, op, list(map(self._in_order, call.args, orders)), orders[2])

    def _pointwise(self, call: Call, var: Var, order: Order) -> Expr | None:
        tensors = [arg for arg in call.args if isinstance(arg.struct_info, relax.TensorStructInfo)]
        if rank_of(call) != len(order.axes) or -1 in map(rank_of, tensors):
            return None
        operands = [self._broadcast(arg, order) if rank_of(arg) > 0 else arg for arg in call.args]
        known = [each for each in operands if each is not None]
        return self._result(var, call.op, known, order) if len(known) == len(operands) else None

    def _broadcast(self, tensor: Expr, order: Order) -> Expr | None:
        """Convert a broadcast operand to `order`. Its axes of size 1 get blocks of size 1."""
        if (own := tensor_dims(tensor)) is None:
            return None if order.blocks else self._in_order(tensor, order)
        dims = [*[tir.convert(1)] * (len(order.axes) - len(own)), *own]
        blocks = [(axis, 1 if tir.is_const(dims[axis], 1) else size) for axis, size in order.blocks]
        order = order._replace(blocks=tuple(blocks))
        return self._in_order(tensor, order) if order.fitted(dims) == order else None

    def _on_data(self, call: Call, var: Var, order: Order, **attributes: Any) -> Expr | None:
        """Convert a call whose other operands do not depend on the order of its first."""
        data, *others = call.args
        if data not in self._converted or self._converted[data][1] != order:
            return None
        op = call.attrs.replace(**attributes)
        return self._result(var, op, [self._in_order(data, order), *others], order)

    def _along_axis(self, call: Call, var: Var, order: Order) -> Expr | None:
        axis = call.attrs.axis
        if not isinstance(axis, int) or order.splits(axis := axis % len(order.axes)):
            return None
        return self._on_data(call, var, order, axis=order.axes.index(axis))

    def _norm(self, call: Call, var: Var, order: Order) -> Expr | None:
        if order.blocks:
            return None
        moved: dict[str, Any] = {"axes": [order.position(axis) for axis in call.attrs.axes]}
        if hasattr(call.op, "channel_axis"):
            moved["channel_axis"] = order.position(call.attrs.channel_axis)
        return self._on_data(call, var, order, **moved)

    def _slice(self, call: Call, var: Var, order: Order) -> Expr | None:
        data, axes, *bounds = call.args
        if order.blocks or not isinstance(axes, relax.Tuple):
            return None
        infos: list[Any] = [axis.struct_info for axis in axes]
        moved = relax.Tuple([relax.PrimValue(order.position(int(each.value))) for each in infos])
        return self._result(var, call.op, [self._in_order(data, order), moved, *bounds], order)

    def _split(self, call: Call, var: Var, order: Order) -> Expr | None:
        if order.blocks or not isinstance(var.struct_info, relax.TupleStructInfo):
            return None
        op = call.attrs.replace(axis=order.position(call.attrs.axis))
        whole = self.emit(Call(op, [self._in_order(call.args[0], order), *call.args[1:]]))
        self._parts[var] = [(self.emit(part), order) for part in whole]
        return relax.Tuple([order.undone(part, ()) for part, _ in self._parts[var]])

    def _pad(self, call: Call, var: Var, order: Order) -> Expr | None:
        widths = call.attrs.pad_width
        if len(widths) != 2 * len(order.axes):
            return None
        if any(widths[2 * axis] or widths[2 * axis + 1] for axis, _ in order.blocks):
            return None
        moved = [widths[2 * axis + side] for axis in order.axes for side in (0, 1)]
        return self._on_data(call, var, order, pad_width=[*moved, *[0, 0] * len(order.blocks)])

    def _with_layout(self, call: Call, var: Var, order: Order) -> Expr | None:
        layout = call.attrs.layout
        result_layout = getattr(call.op, "out_layout", None) or layout
        if not _is_plain(layout) or result_layout != layout or len(call.args) > 1 + _has_size(call):
            return None
        if any(layout[axis] not in "NC" for axis, _ in order.blocks):
            return None
        names = [name for name in ("layout", "out_layout") if hasattr(call.op, name)]
        return self._on_data(call, var, order, **dict.fromkeys(names, order.layout(layout)))

    def _concat(self, call: Call, var: Var, order: Order) -> Expr | None:
        parts, axis, rank = self._fields(call.args[0]), call.attrs.axis, len(order.axes)
        if axis is None or any(rank_of(part) != rank for part in parts):
            return None
        if any(order.fitted(tensor_dims(part)) != order for part in parts):
            return None
        op = call.attrs.replace(axis=order.axes.index(axis % rank))
        joined = relax.Tuple([self._in_order(part, order) for part in parts])
        return self._result(var, op, [joined], order)

    def _reshape(self, call: Call, var: Var, order: Order) -> Expr | None:
        old, new = tensor_dims(call.args[0]), tensor_dims(var)
        if old is None or new is None or (result := order.reshaped(old, new)) is None:
            return None
        shape = relax.ShapeExpr([new[axis] for axis in result.axes])
        reshape = ops.reshape(self._in_order(call.args[0], order), shape)
        return self._result(var, reshape.op, reshape.args, result)

    def _reduction(self, call: Call, var: Var, order: Order) -> Expr | None:
        listed = call.attrs.axis
        if isinstance(listed, int):
            return None
        axes = set(order.axes) if listed is None else {axis % len(order.axes) for axis in listed}
        if any(map(order.splits, axes)):
            return None
        op = call.attrs.replace(axis=sorted(map(order.axes.index, axes)))
        kept = [axis for axis in order.axes if call.attrs.keepdims or axis not in axes]
        number = sorted(kept).index
        result = Order(tuple(map(number, kept)), tuple((number(a), n) for a, n in order.blocks))
        return self._result(var, op, [self._in_order(call.args[0], order)], result)


class _ConvertForSpeed(LayoutConverter):
    """Converts to the layouts of a `LayoutChoice`."""

    def __init__(self, mod: IRModule) -> None:
        self._choice = LayoutChoice(mod, _carries_layout)
        super().__init__(mod, self._choice)

    def replacement(self, call: Call, var: Var) -> Expr | None:
        is_image = var in self._choice.images and rank_of(call) > 2
        if is_image and operator_name(call) == "permute_dims" and not self._is_written(call, var):
            order = channels_last(rank := rank_of(call))
            if [order.axes[axis] for axis in call.attrs.order(rank)] == sorted(order.axes):
                self._converted[var] = call.args[0], order
        return super().replacement(call, var)

    def rewrite_binding(self, binding: Binding) -> None:
        """A `match_cast` that names the sizes of a converted tensor names them in its order."""
        var, value = binding.var, binding.value
        if isinstance(binding, relax.MatchCast) and value in self._converted:
            info, (converted, order) = binding.struct_info, self._converted[value]
            dims = _named_sizes(info, value)
            if dims is not None and not self.aliases.may_be_written(var, value):
                pattern = info.replace(shape=[dims[axis] for axis in order.axes])
                with self.builder.located(self.span):
                    self._converted[var] = self.builder.match_cast(converted, pattern), order
                undone = self.normalize(order.undone(self._converted[var][0], dims))
                self.has_changed = True
                return self.keep(relax.VarBinding(var, undone, span=binding.span))
        super().rewrite_binding(binding)

    def _rule_for(self, call: Call) -> _Rule | None:
        return LayoutConverter._reshape if operator_name(call) in RESHAPES else _rule_for(call)


_RULES: dict[str, _Rule] = {
    **dict.fromkeys(
        ("nn.softmax", "nn.log_softmax", "nn.prelu", "flip"), LayoutConverter._along_axis
    ),
    **dict.fromkeys(("nn.layer_norm", "nn.rms_norm", "nn.instance_norm"), LayoutConverter._norm),
    "concat": LayoutConverter._concat,
    "nn.pad": LayoutConverter._pad,
    "split": LayoutConverter._split,
    "strided_slice": LayoutConverter._slice,
}


def _rule_for(call: Call) -> _Rule | None:
    name = operator_name(call)
    if is_pointwise(call):
        return LayoutConverter._pointwise
    if isinstance(call.op, Reduction):
        return LayoutConverter._reduction
    return LayoutConverter._with_layout if name and hasattr(call.op, "layout") else _RULES.get(name)


def _carries_layout(call: Call) -> bool:
    if operator_name(call) not in RESHAPES:
        return _rule_for(call) is not None
    old, new = tensor_dims(call.args[0]) or (), tensor_dims(call) or ()
    return len(old) > 2 and channels_last(len(old)).reshaped(old, new) is not None


def _named_sizes(pattern: relax.StructInfo, tensor: Expr) -> Sequence[tir.PrimExpr] | None:
    """The sizes in `pattern`, if those of `tensor` are unknown and none depends on another."""
    if not isinstance(pattern, relax.TensorStructInfo) or tensor_dims(tensor) is not None:
        return None
    if pattern.dims is None or len(pattern.dims) != rank_of(tensor):
        return None
    formulas = [size for size in pattern.dims if not isinstance(size, tir.Var)]
    return pattern.dims if set(find_all(formulas, tir.Var)).isdisjoint(pattern.dims) else None


def _has_size(call: Call) -> bool:
    """Whether the call's last operand is a shape, as that of a resize is."""
    return isinstance(call.args[-1].struct_info, relax.ShapeStructInfo)
