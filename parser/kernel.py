"""Read the body and the signature of a `@T.prim_func`."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from ..builder.frames import Frame, IRBuilder
from ..builder.frames.buffer_views import MutableLocal
from ..builder.frames.core import UNNAMED
from ..builder.frames.kernel import BlockFrame, PrimFuncFrame
from ..builder.frames.statements import (
    BranchFrame,
    IfFrame,
    LateBindingFrame,
    LoopFrame,
    StatementFrame,
    WhileFrame,
    assertion,
    emit,
    serial_loop,
    store,
)
from ..builder.frames.types import ScalarType, TypeOfLet, TypeOfLocalArray, fresh_parameter
from ..ir import Diagnostic, IRError, Note, find_all, structural_equal, tir
from ..ir.node import set_field
from .ast_queries import bound_names, heading_of
from .builtins import is_range
from .decorator import Decorated
from .operators import is_symbolic
from .scope import FAILED, Scope
from .session import AlreadyReported, Entry, ParseError, fault
from .statements import BodyReader, MetaValue, is_unnamed


class KernelReader(BodyReader):
    """Turns statements into TensorIR."""

    decorator = "@T.prim_func"
    macro_kind = "kernel_macro"
    remains: tir.PrimFunc | None = None
    """The parameters of a kernel with errors, against which calls of it can still be checked."""
    _awaited: dict[str, tir.Var] | None = None
    """The symbolic sizes of the signature, which the body may declare again."""

    def read_function(self, definition: Decorated) -> tir.PrimFunc:
        node, failures = definition.node, self.session.failures
        frame = PrimFuncFrame(definition.decorator.private)
        frame.name = definition.name
        frame.attrs.update(definition.decorator.attrs or {})
        self.builder.span = heading_of(node, self.source)
        parameters = self.parameters(node)
        frame.__enter__()
        self.outside = Scope(definition.scope, frame.symbols)
        scope = Scope(self.outside)
        self.declare_sizes_early(node.body, frame, definition.scope)
        self._read_signature(definition, parameters, frame, scope)
        self._awaited = {k: var for k, var in frame.symbols.items() if k not in scope.names}
        self.read_in(frame, node.body, scope)
        if self.session.failures > failures:
            if len(frame.params) == len(parameters):
                self.remains = tir.PrimFunc(
                    frame.params, tir.seq(()), frame.ret_type, span=frame.span
                )
            raise AlreadyReported
        return frame.function

    def _read_signature(
        self, definition: Decorated, listed: list[ast.arg], frame: PrimFuncFrame, scope: Scope
    ) -> None:
        # Scalars come first, since a buffer's shape may name one that stands after it.
        for each in sorted(listed, key=lambda p: not isinstance(p.annotation, ast.Attribute)):
            span = self.builder.span = self.span(each)
            try:
                if each.annotation is None:
                    help = 'such as T.Buffer((16,), "float32"), T.handle or T.int32'
                    raise ParseError(Diagnostic(f"`{each.arg}` needs an annotation", help=help))
                written = self.signature_annotation(definition, each.arg, each.annotation, scope)
                param = IRBuilder.name(each.arg, fresh_parameter(written))
                set_field(param, "span", span)
                self.define(each, param, scope)
                if isinstance(param, tir.Var):
                    frame.symbols[each.arg] = param
            except Exception as error:
                self.report_parameter(error, definition.node, each)
                scope.names[each.arg] = FAILED
        frame.params = [scope.names[p.arg] for p in listed if scope.names[p.arg] is not FAILED]
        try:
            frame.ret_type = self.result_type(definition, scope)
        except Exception as error:
            self.session.report(error, self.span(definition.node.returns))

    def result_type(self, definition: Decorated, scope: Scope) -> str | tir.PointerType | None:
        returns = definition.node.returns
        written = returns and self.signature_annotation(definition, "return", returns, scope)
        if written is None or (isinstance(written, tuple) and not written):
            return None
        result = fresh_parameter(written)
        if not isinstance(result, tir.Var):
            raise IRError("a prim_func's result is a scalar; it writes buffers in place")
        return result.pointer or (None if result.dtype == "void" else result.dtype)

    # Assignments

    def read_Assign(self, node: ast.Assign, scope: Scope) -> None:
        first = node.targets[0]
        is_alias = type(first) is ast.Name and self._mutable(first.id, scope) is None
        value = (self.evaluator.reference if is_alias else self.evaluate)(node.value, scope)
        if isinstance(value, Frame):
            value = self._allocating_declared(first, value, scope).__enter__()
        elif type(value) is tir.Var and value.span == self.span(node.value):
            # As `T.Var("n", "int32")` does, this declares a variable.
            IRBuilder.name(UNNAMED, value)
        for whole in node.targets:
            if type(whole) is ast.Subscript:
                self._store(whole, value, scope)
                continue
            pairs = list(self.evaluator.unpack(whole, value))
            if len(pairs) > 1:
                pairs = self._read_before_writing(pairs, scope)
            for target, share in pairs:
                self._assign(target, share, scope)

    def _allocating_declared(self, target: ast.expr, frame: Frame, scope: Scope) -> Frame:
        """TVM may print a pointer's declaration, and views of it, before its `T.allocate`."""
        allocation = getattr(frame, "statement", None)
        if not (isinstance(allocation, tir.Allocate) and isinstance(target, ast.Name)):
            return frame
        declared, function = scope.lookup(target.id), self.builder.find(PrimFuncFrame)
        is_alike = isinstance(declared, tir.Var) and structural_equal(
            declared.pointer, allocation.buffer_var.pointer
        )
        if not is_alike or function is None or function.has_defined(declared):
            return frame
        return LateBindingFrame(allocation.replace(buffer_var=declared), declared)

    def _read_before_writing(self, pairs: list[Any], scope: Scope) -> list[Any]:
        """In `a, b = b, a`, no value may see the effect of an earlier target."""
        writes = any(
            not isinstance(target, ast.Name) or self._mutable(target.id, scope)
            for target, _ in pairs[:-1]
        )
        if not writes:
            return pairs
        held = []
        for target, value in pairs:
            if isinstance(value, tir.PrimExpr) and not isinstance(value, _NEVER_CHANGES):
                value = _bind(tir.Var("held", value.dtype), value)
            held.append((target, value))
        return held

    def read_AugAssign(self, node: ast.AugAssign, scope: Scope) -> None:
        old = self.evaluate(node.target, scope)
        value = self.evaluator.apply(node, old, self.evaluate(node.value, scope), scope)
        self._assign(node.target, value, scope)

    def read_AnnAssign(self, node: ast.AnnAssign, scope: Scope) -> None:
        written = self.annotation(node.annotation, scope)
        value = None if node.value is None else self.evaluate(node.value, scope)
        if isinstance(value, Frame):
            value = value.__enter__()
        if isinstance(written, TypeOfLocalArray) and value is None:
            value = written.allocate()
        if not isinstance(node.target, ast.Name) or _is_declaration(value):
            self._assign(node.target, value, scope)
            return
        is_let = isinstance(written, TypeOfLet)
        if is_let:
            if value is None:
                raise IRError("a `T.let` needs a value")
            written = ScalarType(tir.convert(value).dtype) if written.type is None else written.type
        var = fresh_parameter(written)
        if not isinstance(var, tir.Var):
            raise fault("expected the type of a scalar", node.annotation, self.source)
        if value is None and var.dtype == "handle":
            self._name(node.target, var, scope)
        elif not is_let and (value is None or self._is_mutable_here(var.dtype)):
            self._new_mutable(node.target, var.dtype, value, scope)
        else:
            self._new_binding(node.target, var, value, scope)

    def _assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        if type(target) is ast.Subscript:
            self._store(target, value, scope)
            return
        target = self.as_name(target)
        name = target.id
        if isinstance(value, Frame):
            value = value.__enter__()
        if self._awaited and type(value) is tir.Var and is_unnamed(value):
            known = self._awaited.pop(name, value)
            self._name(target, known if known.dtype == value.dtype else value, scope)
        elif _is_declaration(value) or not _is_scalar(value):
            self._name(target, value, scope)
        elif (local := self._mutable(name, scope)) is not None:
            local.assign(value)
        else:
            value = tir.convert(value)
            if self._is_mutable_here(value.dtype):
                self._new_mutable(target, value.dtype, value, scope)
            else:
                self._new_binding(target, tir.Var(name, value.dtype), value, scope)

    def _store(self, target: ast.Subscript, value: Any, scope: Scope) -> None:
        buffer = self.evaluator.reference(target.value, scope)
        if type(buffer) is not tir.Buffer:
            buffer = self.evaluator.as_buffer(buffer)
        if not isinstance(buffer, tir.Buffer):
            is_handle = isinstance(buffer, tir.Var) and buffer.dtype == "handle"
            help = "give it a shape with T.match_buffer or T.decl_buffer" if is_handle else ""
            raise fault("only a buffer can be written to", target.value, self.source, help=help)
        store(buffer, value, self.evaluate(target.slice, scope))

    def _name(self, target: ast.Name, value: Any, scope: Scope) -> None:
        """Bind a name to `value`. A variable that has no name yet takes this one."""
        if type(value) is MetaValue:
            value = value.value
        variable = value.buffer if type(value) is MutableLocal else value
        if is_unnamed(variable):
            IRBuilder.name(target.id, variable)
            set_field(variable, "span", self.span(target))
            if isinstance(variable, tir.Buffer) and (function := self.builder.find(PrimFuncFrame)):
                function.declare_if_view(variable)
        elif isinstance(value, list) and all(map(is_unnamed, value)):
            IRBuilder.name_many([f"{target.id}_{index}" for index in range(len(value))], value)
        self.define(target, value, scope)

    def record(self, target: ast.AST, value: Any) -> None:
        """The variable of a block's axis is recorded as that axis, which has its kind and range."""
        block = self.builder.find(BlockFrame)
        axis = next((each for each in block.axes if each.var is value), None) if block else None
        super().record(
            target, value.as_prim_expr() if type(value) is MutableLocal else axis or value
        )

    def _mutable(self, name: str, scope: Scope) -> MutableLocal | None:
        value = scope.lookup(name)
        if self.evaluator.is_scalar_buffer(value):
            return MutableLocal(value)
        return value if type(value) is MutableLocal else None

    def _is_mutable_here(self, dtype: str) -> bool:
        return dtype != "handle" and self.builder.dialect == "current"

    def _new_mutable(self, target: ast.Name, dtype: str, value: Any, scope: Scope) -> None:
        local = MutableLocal.allocate(dtype)
        self._name(target, local, scope)
        if value is not None:
            local.assign(value)

    def _new_binding(self, target: ast.Name, var: tir.Var, value: Any, scope: Scope) -> None:
        self._refuse_ambiguous(target, scope)
        set_field(var, "name", target.id)
        set_field(var, "span", self.span(target))
        self.define(target, _bind(var, value), scope)

    def _refuse_ambiguous(self, target: ast.Name, scope: Scope) -> None:
        """Reject reassignment in an inner scope, which makes a new variable in only one dialect."""
        owner = next((each for each in scope.chain(self.outside) if target.id in each.names), scope)
        if owner is scope or self.builder.dialect is not None:
            return
        outer = owner.names[target.id]
        is_local = any(
            isinstance(statement, tir.Bind) and statement.var is outer
            for frame in self.builder.frames
            if isinstance(frame, StatementFrame)
            for statement in frame.statements
        )
        if is_local:
            raise ParseError(
                Diagnostic(
                    f"assigning `{target.id}` again means two things, and nothing says which",
                    self.span(target),
                    "a new variable in the classic dialect, an update in the current one",
                    'give dialect="classic" or dialect="current", to the decorator or to `parse`',
                    (Note(f"`{target.id}` is first assigned here", outer.span),),
                )
            )

    # Simple statements

    def read_Expr(self, node: ast.Expr, scope: Scope) -> None:
        value = self.evaluate(node.value, scope)
        if value is None or value is Ellipsis or isinstance(value, (str, tir.Buffer)):
            return
        if isinstance(value, Frame):
            if isinstance(value, (LoopFrame, BlockFrame, WhileFrame)):
                raise IRError("this needs a body: use it in a `for` or a `with`")
            value.__enter__()
        elif isinstance(value, tir.Stmt):
            emit(value)
        elif _is_scalar(value):
            if not is_unnamed(value):
                emit(tir.Evaluate(value))
        elif not isinstance(value, (list, MutableLocal)):
            help = "it must be called" if callable(value) else ""
            raise ParseError(Diagnostic(f"a {type(value).__name__} is no statement", help=help))

    def read_Assert(self, node: ast.Assert, scope: Scope) -> None:
        message = "" if node.msg is None else self.evaluate(node.msg, scope)
        emit(assertion(self.evaluate(node.test, scope), message))

    def read_Return(self, node: ast.Return, scope: Scope) -> None:
        value = None if node.value is None else self.evaluate(node.value, scope)
        if self.is_macro:
            if scope.parent is not self.outside:
                raise IRError("a macro returns only from its outermost level")
            self.macro_result, self.has_returned = value, True
        else:
            function = self.builder.find(PrimFuncFrame)
            assert function is not None
            emit(function.returning(value))

    def read_Break(self, node: ast.Break | ast.Continue, scope: Scope) -> None:
        is_break = isinstance(node, ast.Break)
        if not any(isinstance(frame, (LoopFrame, WhileFrame)) for frame in self.builder.frames):
            raise IRError(f"`{'break' if is_break else 'continue'}` belongs inside a loop")
        emit(tir.Break() if is_break else tir.Continue())

    read_Continue = read_Break

    # Statements with bodies

    def read_For(self, node: ast.For, scope: Scope) -> None:
        self._refuse_else(node)
        inner = Scope(scope)
        try:
            frame = self._loop(node.iter, scope)
            if not isinstance(frame, Frame):
                self.unroll(node, frame, scope)
                return
            if not isinstance(frame, LoopFrame):
                raise fault("this goes with `with`, not with `for`", node.iter, self.source)
            self._name_all(node.target, frame.open(), inner)
            self._record_loops(frame)
        except Exception as error:
            frame = self._recovery_frame(error, node, inner, LoopFrame(()))
        self._read_frame(frame, node.body, inner)

    def _record_loops(self, frame: LoopFrame) -> None:
        """Record each loop, without its body, at the name of its variable."""
        if self.session.index is not None:
            frame.span = self.builder.span
            for loop in find_all(frame.wrap(tir.seq(())), tir.For):
                if loop.loop_var.span is not None:
                    self.session.index.append(Entry(loop.loop_var.span, loop))

    def _loop(self, node: ast.expr, scope: Scope) -> Any:
        match node:
            case ast.Call(func=ast.Name(id=name)) if is_range(scope.lookup(name)):
                args, keywords = self.evaluator.arguments(node, scope)
                scalar = self.evaluator.is_scalar_buffer
                return serial_loop(*[a[0] if scalar(a) else a for a in args], **keywords)
            case _:
                return self.evaluate(node, scope)

    def _name_all(self, whole: ast.expr, value: Any, scope: Scope) -> None:
        for target, share in self.evaluator.unpack(whole, value):
            self._name(self.as_name(target), share, scope)

    def _recovery_frame(
        self, error: Exception, node: ast.stmt, scope: Scope, frame: Frame
    ) -> Frame:
        """Report a header that failed, and return a frame in which its body can still be read."""
        self.session.report(self.evaluator.explain(error, node, scope), self.span(node))
        scope.names.update(dict.fromkeys(bound_names(node), FAILED))
        return frame

    def _read_frame(self, frame: Frame, body: Sequence[ast.stmt], scope: Scope) -> None:
        frame.__enter__()
        self.read_in(frame, body, scope)

    def _refuse_else(self, node: ast.For | ast.While) -> None:
        if node.orelse:
            raise fault("a loop cannot have an `else`", node.orelse[0], self.source)

    def read_While(self, node: ast.While, scope: Scope) -> None:
        self._refuse_else(node)
        try:
            frame = WhileFrame(self.evaluate(node.test, scope))
        except Exception as error:
            frame = self._recovery_frame(error, node, Scope(scope), LoopFrame(()))
        self._read_frame(frame, node.body, Scope(scope))

    def read_If(self, node: ast.If, scope: Scope) -> None:
        try:
            condition = self.evaluate(node.test, scope)
            if not is_symbolic(condition):
                self.read_body(node.body if condition else node.orelse, scope)
                return
            frame = IfFrame(condition)
        except Exception as error:
            if self.session.is_unknown(error):
                raise  # The branch that Python would leave out may make no sense.
            frame = self._recovery_frame(error, node, Scope(scope), IfFrame(True))
        depth, failures = len(self.builder.frames), self.session.failures
        frame.__enter__()
        try:
            self._read_frame(BranchFrame(0), node.body, Scope(scope))
            if node.orelse:
                self._read_frame(BranchFrame(1), node.orelse, Scope(scope))
            self.close_frames(depth, self.session.failures == failures)
        finally:
            self.close_frames(depth, is_sound=False)

    def read_With(self, node: ast.With, scope: Scope) -> None:
        inner, depth, failures = Scope(scope), len(self.builder.frames), self.session.failures
        try:
            try:
                for item in node.items:
                    frame = self.evaluate(item.context_expr, inner)
                    if not isinstance(frame, Frame) or isinstance(frame, LoopFrame):
                        raise fault("this cannot follow `with`", item.context_expr, self.source)
                    value = frame.__enter__()
                    if item.optional_vars is not None:
                        self._name_all(item.optional_vars, value, inner)
            except Exception as error:
                self._recovery_frame(error, node, inner, BlockFrame(UNNAMED)).__enter__()
            self.read_body(node.body, inner)
            self.close_frames(depth, self.session.failures == failures)
        finally:
            self.close_frames(depth, is_sound=False)
        if self.session.index is not None and self.session.failures == failures:
            for built in getattr(self.builder.frames[-1], "statements", ())[-1:]:
                if isinstance(built, tir.Block):
                    self.session.record(node.items[0].context_expr, self.source, built)


_NEVER_CHANGES = (tir.Var, tir.IntImm, tir.FloatImm)


def _bind(var: tir.Var, value: Any) -> tir.Var:
    emit(tir.Bind(var, tir.cast(value, var.dtype)))
    return var


def _is_declaration(value: Any) -> bool:
    return is_unnamed(value) or isinstance(value, (tir.Buffer, MetaValue, MutableLocal))


def _is_scalar(value: Any) -> bool:
    return isinstance(value, (tir.PrimExpr, int, float, tir.BufferRegion))
