"""Read the assignments of an `@R.function` as Relax bindings."""

from __future__ import annotations

import ast
from itertools import islice
from typing import Any

from ..builder.frames import IRBuilder
from ..builder.frames.core import enclosing
from ..builder.frames.graph import (
    GraphFunctionFrame,
    PendingCast,
    SequenceFrame,
)
from ..builder.frames.struct_info import as_struct_info
from ..ir import Diagnostic, IRError, Note, relax, tir, walk
from .early_relax import new_sizes, with_early_sizes
from .limits import WorkMeter
from .operators import as_graph_value
from .scope import Scope
from .session import AlreadyReported, ParseError
from .statements import BodyReader, MetaValue, is_unnamed

_FREE_NODES = 256
"""How large the computed parts of a binding's struct info may be before they count as work."""


class BindingReader(BodyReader):
    """Turns assignments into bindings."""

    decorator = "@R.function"
    macro_kind = "graph_macro"

    @property
    def sequence(self) -> SequenceFrame:
        return enclosing(SequenceFrame, "a Relax binding")

    def _as_info(self, written: Any, node: ast.expr) -> relax.StructInfo:
        try:
            return as_struct_info(written)
        except IRError as error:
            raise error.located(self.span(node)) from None

    def _value(self, node: ast.expr, scope: Scope) -> Any:
        """The value of a statement. The early dialect's `match_shape` declares its new names."""
        if type(node) is ast.Call and getattr(node.func, "attr", "") == "match_shape":
            for pattern in node.args[1:]:
                scope.names.update(new_sizes(pattern, scope))
        return self.evaluate(node, scope)

    def read_Assign(self, node: ast.Assign, scope: Scope) -> None:
        value = self._value(node.value, scope)
        for whole in node.targets:
            if type(whole) is ast.Name:
                value = self.assign(whole, value, None, scope)
                continue
            if isinstance(value, (relax.Call, relax.TupleGetItem, PendingCast)):
                value = self.sequence.bind(value)
            for target, share in self.evaluator.unpack(whole, value):
                self.assign(target, share, None, scope)

    def read_AugAssign(self, node: ast.AugAssign, scope: Scope) -> None:
        old = self.evaluate(node.target, scope)
        value = self.evaluator.apply(node, old, self.evaluate(node.value, scope), scope)
        self.assign(node.target, value, None, scope)

    def read_AnnAssign(self, node: ast.AnnAssign, scope: Scope) -> None:
        value, annotation = self.annotated_value(node, scope)
        self.assign(node.target, value, annotation, scope)

    def annotated_value(self, node: ast.AnnAssign, scope: Scope) -> tuple[Any, relax.StructInfo]:
        if node.value is None:
            raise IRError("a Relax variable needs a value")
        try:
            written = self.annotation(node.annotation, with_early_sizes(node.annotation, scope))
            annotation = self._as_info(written, node.annotation)
        except Exception as error:
            self.session.report(error, self.span(node.annotation))
            self.evaluate(node.value, scope)
            raise AlreadyReported from None
        return self._value(node.value, scope), annotation

    def assign(self, target: ast.expr, value: Any, annotation: Any, scope: Scope) -> Any:
        target = self.as_name(target)
        if type(value) is not relax.Call:
            if type(value) is MetaValue:
                self.define(target, value.value, scope)
                return value
            if is_unnamed(value):
                return self.define(target, self._declare_size(target.id, value), scope)
            value = as_graph_value(value, annotation)
            if not isinstance(value, (relax.Expr, PendingCast)):
                return self.define(target, value, scope)
        var = self.sequence.bind(value, target.id, annotation, self.span(target))
        self.define(target, var, scope)
        if self.session.meter is not None:
            _charge_for_growth(self.session.meter, var.struct_info)
        return var

    def _declare_size(self, name: str, var: tir.Var) -> tir.Var:
        symbols = enclosing(GraphFunctionFrame, "a symbolic size").symbols
        if self.is_macro or name not in symbols:
            IRBuilder.name(name, var)
            return var if self.is_macro else symbols.setdefault(name, var)
        if symbols[name].dtype != var.dtype:
            message = f"`{name}` is already a symbolic size of dtype {symbols[name].dtype}"
            raise ParseError(
                Diagnostic(message, notes=(Note("it is declared here", symbols[name].span),))
            )
        return symbols[name]


def _charge_for_growth(meter: WorkMeter, info: relax.StructInfo) -> None:
    """Charge the meter for deduced struct info, which can double in size at each binding."""
    if type(info) is relax.TensorStructInfo:
        computed = [size for size in info.dims or () if type(size) not in (tir.IntImm, tir.Var)]
    else:
        computed = [each for each in getattr(info, "fields", ()) if hasattr(each, "fields")]
    if computed:
        for _ in islice(walk(computed), _FREE_NODES, None):
            meter.spend(1)
