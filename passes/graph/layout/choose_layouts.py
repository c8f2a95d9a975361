"""Choose the layouts in which the default schedules run each convolution fastest.

With channels last, a vector holds several filters, which suits every size and stride. A whole
network needs only two transposes for that, at its input and its output. A single convolution would
pay for both, so it usually keeps its layout, and its schedule transposes tiles in cache.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from ....analysis.variables import used_vars
from ....ir import IRModule, tir
from ....ir.relax import Call, Expr, Var
from ...rewriter import nested_bindings, operator_name, relax_functions, tensor_dims

_PRODUCTS_THAT_HIDE_A_TRANSPOSE = 400
_ROWS_THAT_STAY_IN_CACHE = 512
"""With the channels first, a window reads a line of the cache from each row of each channel."""
_NARROWEST_ROW, _LONGEST_STRIDE = 4, 2
_FEW_CHANNELS = 4
"""An image with no more channels is read as it is, since a tile broadcasts single elements."""


def is_convolution(op: object) -> bool:
    return "kernel_layout" in getattr(op, "__dataclass_fields__", ())


class LayoutChoice:
    """Gives the layouts for a convolution and its variable, or None to leave it as it is.

    Args:
        mod: The module that holds the convolutions.
        carries_layout: Whether a call can take and give its tensors in any order of axes.
    """

    def __init__(self, mod: IRModule, carries_layout: Callable[[Call], bool]) -> None:
        self._parents: dict[Expr, Expr] = {}
        self.images: set[Expr] = set()
        """The tensors whose layout can propagate to a convolution that has the channels first."""
        members: list[Var] = []
        for _, func in relax_functions(mod):
            for binding in reversed(list(nested_bindings(func.body))):
                var, value = binding.var, binding.value
                is_call = isinstance(value, Call)
                # A transpose beside a convolution cancels the one that conversion adds.
                if is_call and (is_convolution(value.op) or operator_name(value) == "permute_dims"):
                    members.append(var)
                    operands: Sequence[Expr] = value.args[:1]
                    are_images = getattr(value.op, "data_layout", "").startswith("NC")
                else:
                    operands = used_vars(value) if not is_call or carries_layout(value) else ()
                    are_images = var in self.images
                self.images.update(operands if are_images else ())
                for operand in operands:
                    self._parents[self._region(operand)] = self._region(var)
        self._counts = Counter(map(self._region, members))

    def _region(self, tensor: Expr) -> Expr:
        """Return the representative of the connected tensors through which a layout propagates."""
        while (parent := self._parents.get(tensor, tensor)) is not tensor:
            self._parents[tensor] = self._parents.get(parent, parent)
            tensor = self._parents[tensor]
        return tensor

    def __call__(self, call: Call, var: Var) -> Sequence[str] | None:
        if not is_convolution(call.op):
            return None
        op = call.attrs
        last, kernel = f"N{op.letters}C", f"{op.letters}IO"
        shapes = [tensor_dims(each) for each in (*call.args, call)]
        if op.data_layout != f"NC{op.letters}" or None in shapes or not op.kernel_layout.isalpha():
            return last, kernel
        data: Any = shapes[0]
        weight = dict(zip(op.kernel_layout, shapes[1] or (), strict=True))
        is_forward = not operator_name(call).endswith("_transpose")
        is_alone = self._counts[self._region(var)] == 1
        if (
            is_alone
            and is_forward
            and not op.out_layout
            and _prefers_channels_first(op, weight, shapes[2])
        ):
            return None
        if is_alone and not is_forward and not op.out_layout and op.groups == 1:
            return last, kernel, "default"  # The stage that interleaves its phases transposes too.
        has_few_channels = isinstance(data[1], tir.IntImm) and data[1].value <= _FEW_CHANNELS
        return ("default", kernel, last) if has_few_channels and op.groups == 1 else (last, kernel)


def _prefers_channels_first(op: Any, weight: dict[str, tir.PrimExpr], result: Any) -> bool:
    """Whether an isolated convolution is faster with its channels first."""
    sizes = {key: size.value for key, size in weight.items() if isinstance(size, tir.IntImm)}
    if len(sizes) < len(weight):
        return True
    taps, stride = prod(sizes[letter] for letter in op.letters), op.strides[-1]
    if op.groups == 1 or sizes["O"] != op.groups:
        if sizes["I"] * taps // sizes[op.letters[-1]] > _ROWS_THAT_STAY_IN_CACHE and taps > 1:
            return False
        transposed = sizes["I"] * op.groups * prod(op.strides) + sizes["O"]
        return taps * sizes["I"] * sizes["O"] < _PRODUCTS_THAT_HIDE_A_TRANSPOSE * transposed
    # A depthwise one has its vectors along the rows.
    width = result[-1]
    is_wide = not isinstance(width, tir.IntImm) or width.value >= _NARROWEST_ROW
    return is_wide and stride <= _LONGEST_STRIDE
