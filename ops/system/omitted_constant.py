"""The placeholder for a constant in a script that was printed without its constants."""

from __future__ import annotations

from typing import NoReturn

from ...analysis.variables import walk_graph
from ...ir import Diagnostic, IRError, IRModule, Span, node, relax
from ..base import TypedOperator


@node
class OmittedConstant(TypedOperator):
    """Entry `index` of a table of constants that the script lacks. It can be read, but not run."""

    name = "omitted_constant"

    index: int = 0

    def infer(self) -> relax.StructInfo:
        return relax.TensorStructInfo()

    def evaluate(self) -> NoReturn:
        raise self.error(None)

    def error(self, span: Span | None) -> IRError:
        message = f"constant {self.index} has no value: this script holds no table of constants"
        hint = "print the module again with its constants, which takes show_meta=True"
        return IRError(Diagnostic(message, span, help=hint))


def require_constants(mod: IRModule) -> None:
    """Raise an error at the first constant that was left out."""
    for _, func in mod.items():
        for each in walk_graph(func) if isinstance(func, relax.Function) else ():
            if isinstance(each, relax.Call) and isinstance(each.op, OmittedConstant):
                raise each.op.error(each.span)
