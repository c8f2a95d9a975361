"""View a tensor of any layout, such as "NHWC" or "NCHW4c", with its axes in a standard order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import ops
from ...builder import te
from ...builder.layout import BijectiveLayout, Layout
from ...ir import IRError
from ...ir.relax import Expr, TensorStructInfo
from ..base import TypedOperator
from ..rules import Dims, as_int, require_equal, require_rank

_CHANNELS = "NCOI"


class LayoutView:
    """A view of a layout in the `usual` axis order. The `arranged_*` methods convert back."""

    def __init__(self, op: TypedOperator, layout: str, usual: str) -> None:
        self._op = op
        self._layout = Layout(layout)
        self._usual = usual
        self._map = BijectiveLayout(self._layout, Layout(usual))
        self._is_usual = layout == usual
        blocked = {letter.upper() for letter in self._layout if letter.islower()}
        if self._layout.primal_letters != set(usual) or not blocked <= set(_CHANNELS):
            raise IRError(
                f"R.{op.name} needs a layout of the axes {usual}, "
                f"of which no spatial one is split, not {layout}"
            )
        self.ndim = len(self._layout)
        # Each axis of the usual order, followed by its block if it has one.
        parts = [part for letter in usual for part in (letter, letter.lower())]
        self._order = [self._layout.index_of(part) for part in parts if part in self._layout]

    def dims(self, info: TensorStructInfo, what: str) -> Dims | None:
        require_rank(self._op, info, self.ndim, f"{what}, in the layout {self._layout.name},")
        if info.dims is None or self._is_usual:
            return info.dims
        return tuple(self._map.forward_shape(info.dims))

    def arranged_shape(self, shape: Sequence[Any]) -> Sequence[Any]:
        for letter, size in zip(self._usual, shape, strict=True):
            if (factor := self._layout.factor_of(letter)) != -1:
                problem = f"cannot split {{}} elements into the blocks of {self._layout.name}"
                require_equal(self._op, size % factor, 0, problem, size)
        return shape if self._is_usual else self._map.backward_shape(shape)

    def arranged_margins(self, margins: Sequence[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        by_letter = dict(zip(self._usual, margins, strict=True))
        return [by_letter.get(letter, (0, 0)) for letter in self._layout]

    def array(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self._order).reshape(list(map(as_int, self._map.forward_shape(x.shape))))

    def arranged_array(self, x: np.ndarray) -> np.ndarray:
        shape = list(map(as_int, self._map.backward_shape(x.shape)))
        return x.reshape([shape[axis] for axis in self._order]).transpose(np.argsort(self._order))

    def tensor(self, x: te.Tensor) -> te.Tensor:
        if self._is_usual:
            return x
        shape = self._map.forward_shape(x.shape)
        return te.inlined(shape, lambda *i: x(*self._map.backward_index(i)), x.name)

    def compute(self, shape: Sequence[Any], element: Callable[..., Any], name: str) -> te.Tensor:
        """The arranged tensor whose `shape` and elements are given in the usual order."""
        if self._is_usual:
            return te.compute(shape, element, name)
        arranged = self._map.backward_shape(shape)
        return te.compute(arranged, lambda *i: element(*self._map.forward_index(i)), name)

    def expr(self, x: Expr) -> Expr:
        return self._permuted(x, self._order)

    def arranged_expr(self, x: Expr) -> Expr:
        return self._permuted(x, np.argsort(self._order).tolist())

    def _permuted(self, x: Expr, order: list[int]) -> Expr:
        if self.ndim != len(self._usual):
            self._op.refuse(f"has no gradient in the blocked layout {self._layout.name}")
        return x if self._is_usual else ops.permute_dims(x, order)
