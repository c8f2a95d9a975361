"""`tvm.relax.testing.dump_ast`: a graph as nested constructors, with TVM's names for the fields."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ...ir import relax, tir
from ...ir.relax import UNDEDUCED
from ..members import as_programs_see

_FIELDS = {
    relax.Var: "name_hint",
    relax.GlobalVar: "name_hint",
    relax.ExternFunc: "global_symbol",
    relax.Tuple: "fields",
    relax.TupleGetItem: "tuple_value index",
    relax.ShapeExpr: "values",
    relax.PrimValue: "value",
    relax.StringImm: "value",
    relax.If: "cond true_branch false_branch",
    relax.SeqExpr: "blocks body",
    relax.Function: "params body ret_struct_info is_pure",
    relax.BindingBlock: "bindings",
    relax.VarBinding: "var value",
    relax.MatchCast: "var value struct_info",
    relax.ShapeStructInfo: "ndim values",
    relax.TupleStructInfo: "fields",
    relax.FuncStructInfo: "params ret purity",
    relax.ObjectStructInfo: "",
}
"""The fields of the nodes that are shown as they are."""


@dataclass
class ASTPrinter:
    """Shows the nodes of a graph."""

    indent_str: str = "    "
    include_struct_info_annotations: bool = True
    include_call_attrs: bool = True

    def visit_expr(self, value: Any) -> str:
        """The text of a node, or of one of its fields."""
        match value:
            case str():
                return f'"{value}"'
            case tuple():
                return self._joined("[", map(self.visit_expr, value), "]")
            case tir.PrimExpr():
                return f"PrimExpr(value=`{value.script()}`)"
            case relax.Operator():
                return f'Op(name="relax.{value.name}")'
            case relax.Expr() | relax.Binding() | relax.BindingBlock() | relax.StructInfo():
                kind = relax.BindingBlock if isinstance(value, relax.BindingBlock) else type(value)
                fields = (f"{name}={text}" for name, text in self._fields(value).items())
                return self._joined(f"{kind.__name__}(", fields, ")")
        return str(value)

    visit_struct_info_ = visit_binding_ = visit_binding_block_ = visit_expr

    def _fields(self, node: Any) -> dict[str, str]:
        fields = self._own_fields(node)
        is_described = isinstance(node, relax.Expr) and node.struct_info is not UNDEDUCED
        if is_described and self.include_struct_info_annotations:
            fields["struct_info"] = self.visit_expr(node.struct_info)
        return fields

    def _own_fields(self, node: Any) -> dict[str, str]:
        def shown(names: str) -> dict[str, str]:
            values = {name: getattr(node, name) for name in names.split()}
            return {k: self.visit_expr(each) for k, each in values.items() if each is not None}

        match node:
            case relax.Constant():
                return {"data": str(node.data.numpy())}
            case relax.DataTypeImm():
                return {"value": node.value}
            case relax.PrimStructInfo():
                return {"dtype": node.dtype}
            case relax.TensorStructInfo():
                return {"dtype": node.dtype} | shown("ndim" if node.shape is None else "shape")
            case relax.Call():
                attrs = as_programs_see(node, "attrs") if self.include_call_attrs else None
                fields = shown("op args sinfo_args" if node.sinfo_args else "op args")
                return fields | self._attributes(attrs or {})
        fields = shown(next(names for kind, names in _FIELDS.items() if isinstance(node, kind)))
        if isinstance(node, relax.Function):
            fields |= self._attributes({key: str(value) for key, value in node.attrs.items()})
        return fields

    def _attributes(self, attrs: Mapping[str, Any]) -> dict[str, str]:
        entries = [f'"{key}": {self.visit_expr(value)}' for key, value in attrs.items()]
        return {"attrs": self._joined("{", entries, "}")} if entries else {}

    def _joined(self, opener: str, parts: Iterable[str], closer: str) -> str:
        inside = ",\n".join(parts)
        if "\n" in inside:
            inside = f"\n{textwrap.indent(inside, self.indent_str)}\n"
        return opener + inside + closer


def dump_ast(exp: Any, *args: Any, **options: Any) -> str:
    """The text of a node. The other arguments are those of `ASTPrinter`."""
    return ASTPrinter(*args, **options).visit_expr(exp)
