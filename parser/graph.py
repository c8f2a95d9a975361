"""Read the body and the signature of an `@R.function`."""

from __future__ import annotations

import ast
from typing import Any

from ..builder.frames import Frame
from ..builder.frames.graph import (
    ArmFrame,
    DataflowFrame,
    GraphFunctionFrame,
    PendingCast,
)
from ..builder.frames.struct_info import as_struct_info
from ..ir import Diagnostic, IRError, Note, Span, relax, walk
from ..ir.diagnostic import Fix
from ..ir.node import set_field
from .ast_queries import heading_of
from .bindings import BindingReader
from .branches import read_choice
from .decorator import Decorated
from .early_relax import is_early, with_early_sizes
from .scope import FAILED, MISSING, Scope, Unusable
from .session import AlreadyReported, ParseError


class GraphReader(BindingReader):
    """Turns a function's signature and statements into a Relax function."""

    remains: relax.Function | None = None
    """The part of a function with errors that could be read. It is checked for further errors."""

    # Functions

    def read_function(self, definition: Decorated, *, is_local: bool = False) -> relax.Function:
        failures = self.session.failures
        frame, scope = self._open_function(definition)
        if is_local:
            self.variable = _declared_variable(definition, frame)
            definition.scope.names[definition.node.name] = self.variable
        depth = len(self.builder.frames) - 1
        try:
            self.read_body(definition.node.body, scope)
            self.builder.span = frame.span
            if self.session.failures > failures:
                self.remains = frame.so_far()
            self.close_frames(depth, self.session.failures == failures)
        finally:
            self.close_frames(depth, is_sound=False)
        if self.session.failures > failures:
            raise AlreadyReported
        return frame.function

    def read_signature(self, definition: Decorated) -> relax.FuncStructInfo:
        """Return a function's struct info, as far as it is known without reading its body."""
        failures = self.session.failures
        frame, _ = self._open_function(definition)
        frame.__exit__(AlreadyReported)
        if self.session.failures > failures:
            raise AlreadyReported
        return _signature(frame)

    def _open_function(self, definition: Decorated) -> tuple[GraphFunctionFrame, Scope]:
        node = definition.node
        parameters = self.parameters(node)
        frame = GraphFunctionFrame(definition.decorator.pure, definition.decorator.private)
        frame.name = definition.name
        self.builder.span = heading_of(node, self.source)
        frame.__enter__()
        frame.is_early = any(is_early(each.annotation) for each in parameters)
        frame.checks_result = definition.decorator.check_well_formed and self.session.is_checking
        frame.result_is_any_tuple = _says_any_tuple(node)
        implicit = definition.decorator.implicit_names or {}
        missing = {n: each for n, each in implicit.items() if definition.scope.lookup(n) is MISSING}
        self.outside = Scope(Scope(definition.scope, missing), frame.symbols)
        scope = Scope(self.outside)
        self.declare_sizes_early(node.body, frame, definition.scope)
        for each in parameters:
            self.builder.span = self.span(each)
            try:
                if each.annotation is None:
                    help = 'such as R.Tensor((16,), "float32"), or R.Object for any value'
                    raise ParseError(Diagnostic(f"`{each.arg}` needs an annotation", help=help))
                info = self._signature_info(definition, each.arg, each.annotation, scope)
                self.define(each, frame.add_parameter(each.arg, info), scope)
            except Exception as error:
                self.report_parameter(error, node, each)
                scope.names[each.arg] = FAILED
        if has_result_annotation(node):
            try:
                frame.ret_struct_info = self._signature_info(
                    definition, "return", node.returns, scope
                )
            except Exception as error:
                self.session.report(error, self.span(node.returns))
        return frame, scope

    def _signature_info(self, definition: Decorated, name: str, node: Any, scope: Scope) -> Any:
        scope = with_early_sizes(node, scope)
        return self._as_info(self.signature_annotation(definition, name, node, scope), node)

    def read_local_function(self, node: ast.FunctionDef, found: Any, scope: Scope) -> None:
        if found is None or found.decorator.kind != "function":
            raise IRError("a function inside an R.function needs the decorator @R.function")
        span, reader = self.builder.span, GraphReader(self.session, self.source)
        function = reader.read_function(found, is_local=True)
        var = reader.variable
        is_inferred = found.decorator.struct_info is None
        if is_inferred and (
            has_result_annotation(node) or not any(each is var for each in walk(function))
        ):
            set_field(var, "struct_info", function.struct_info)
        if self.sequence.normalizer.current_block_is_dataflow():
            set_field(var, "__class__", relax.DataflowVar)
        self.sequence.normalizer.emit_normalized(relax.VarBinding(var, function, span=span))

    # Simple statements

    def read_Expr(self, node: ast.Expr, scope: Scope) -> None:
        is_output = getattr(getattr(node.value, "func", None), "attr", "") == "output"
        if is_output and not self.is_macro and self.builder.find(DataflowFrame) is None:
            help = "indent it, so that it ends the `with R.dataflow():`"
            for each in getattr(node.value, "args", ()):
                scope.names[getattr(each, "id", "")] = FAILED
            raise ParseError(Diagnostic("R.output stands outside a dataflow block", help=help))
        value = self._value(node.value, scope)
        if isinstance(value, Frame):
            raise IRError("this needs a body: use it in a `with`")
        if isinstance(value, PendingCast):
            self.sequence.bind(value, "_")
        elif isinstance(value, relax.Expr) and not isinstance(value, relax.Var):
            from ..analysis import is_impure_call

            normalizer = self.sequence.normalizer
            value = normalizer.normalize(value)
            if isinstance(value.struct_info, relax.TensorStructInfo) and not is_impure_call(value):
                help = "assign it to a name; to drop it on purpose, write `_ = ...`"
                raise ParseError(Diagnostic("this computes a tensor that is not used", help=help))
            normalizer.bind(value, "_", span=self.builder.span)

    def read_Return(self, node: ast.Return, scope: Scope) -> None:
        value = () if node.value is None else self.evaluate(node.value, scope)
        if self.is_macro:
            self.macro_result = value
        elif isinstance(self.sequence, ArmFrame):
            help = "assign one name at the end of both branches, and return that"
            raise ParseError(Diagnostic("a branch cannot return early", help=help))
        else:
            self.sequence.set_result(value)
        self.has_returned = True

    def read_For(self, node: ast.For, scope: Scope) -> None:
        items = self.evaluate(node.iter, scope)
        if isinstance(items, Frame) or node.orelse:
            help = "a loop over Python values is unrolled; use recursion or a prim_func for others"
            raise ParseError(Diagnostic("an R.function has no loops at run time", help=help))
        self.unroll(node, items, scope)

    # Dataflow blocks

    def read_With(self, node: ast.With, scope: Scope) -> None:
        frame = self.evaluate(node.items[0].context_expr, scope)
        if len(node.items) > 1 or not isinstance(frame, DataflowFrame):
            raise IRError("the only `with` of an R.function is `with R.dataflow():`")
        if self.is_macro and self.sequence.normalizer.current_block_is_dataflow():
            # The macro's block joins the one that it is used in.
            frame = _JoinedDataflowFrame()
        inner = Scope(scope)
        frame.__enter__()
        returns, failures = isinstance(node.body[-1], ast.Return), self.session.failures
        self.read_in(frame, node.body[:-1] if returns else node.body, inner)
        for name, value in inner.names.items():
            if type(value) is relax.DataflowVar and self.session.failures > failures:
                # The block's R.output may be among what could not be read.
                frame.add_output(value)
            if type(value) is not relax.DataflowVar or isinstance(frame, _JoinedDataflowFrame):
                scope.names[name] = value
            elif not isinstance(scope.lookup(name), relax.Var):
                scope.names[name] = self._local_to_block(name, value, node)
        if returns:
            self.read_body(node.body[-1:], scope)

    def _local_to_block(self, name: str, var: relax.Var, block: ast.With) -> Unusable:
        message, help = f"`{name}` is local to its dataflow block", "add it to the block's outputs"
        last = block.body[-1]
        match last:
            case ast.Expr(ast.Call(ast.Attribute(attr="output"), [*_, final])):
                after, new = final, f", {name}"
            case _:
                margin = (self.source.line(last.lineno) or "")[: last.col_offset]
                after, new = last, f"\n{margin}R.output({name})"
        end = self.span(after)[3:]
        fix = Fix(f"{help}: R.output({name})", new, span=Span(self.source, *end, *end))
        return Unusable(
            Diagnostic(message, help=fix, notes=(Note(f"`{name}` is defined here", var.span),))
        )

    def read_If(self, node: ast.If, scope: Scope) -> None:
        read_choice(self, node, scope)


class _JoinedDataflowFrame(DataflowFrame):
    def open(self) -> Any:
        return self

    def add_output(self, var: Any) -> None:
        pass

    def close(self) -> None:
        pass

    abandon = close


def has_result_annotation(node: ast.FunctionDef) -> bool:
    """Whether the result is annotated. `-> None` is a Python habit, and is ignored."""
    return node.returns is not None and getattr(node.returns, "value", True) is not None


def _says_any_tuple(node: ast.FunctionDef) -> bool:
    """Whether this is a bare `R.Tuple`, which prints the empty tuple but is written for any."""
    return isinstance(node.returns, ast.Attribute) and node.returns.attr == "Tuple"


def has_known_result(node: ast.FunctionDef) -> bool:
    """Whether callers can tell a function's result without its body."""
    return has_result_annotation(node) and not _says_any_tuple(node)


def _signature(frame: GraphFunctionFrame) -> relax.FuncStructInfo:
    params = [param.struct_info for param in frame.params]
    result = frame.ret_struct_info or relax.ObjectStructInfo()
    return relax.FuncStructInfo(params, result, frame.is_pure)


def _declared_variable(definition: Decorated, frame: GraphFunctionFrame) -> relax.Var:
    written = definition.decorator.struct_info
    info = _signature(frame) if written is None else as_struct_info(written)
    return relax.Var(definition.node.name, info, span=frame.span)
