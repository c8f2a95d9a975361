"""`tvm.tir.ir_builder`: build a kernel's body with Python's `with` statements."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from ...dsl import T
from ...ir import IRError, tir
from . import statements

_KINDS = {
    "serial": tir.ForKind.SERIAL,
    "parallel": tir.ForKind.PARALLEL,
    "vectorize": tir.ForKind.VECTORIZED,
    "unroll": tir.ForKind.UNROLLED,
}

_Wrap = Callable[[tir.Stmt], tir.Stmt]


class BufferVar:
    """A buffer whose assignments are emitted. One index counts elements in row-major order."""

    def __init__(self, builder: IRBuilder, buffer: tir.Buffer) -> None:
        self._builder, self._buffer = builder, buffer
        self.dtype = buffer.dtype

    def asobject(self) -> tir.Buffer:
        return self._buffer

    def _indices(self, index: Any) -> list[Any]:
        indices = list(index) if isinstance(index, (tuple, list)) else [index]
        if len(indices) == 1:
            for size in reversed(self._buffer.shape[1:]):
                indices[:1] = indices[0] // size, indices[0] % size
        return indices if self._buffer.shape else []

    def __getitem__(self, index: Any) -> tir.PrimExpr:
        return tir.BufferLoad(self._buffer, self._indices(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(value, (int, float)):
            value = tir.cast(value, self[index].dtype)
        self._builder.emit(tir.BufferStore(self._buffer, value, self._indices(index)))


class IRBuilder:
    """Collects statements; `get()` gives them as one."""

    def __init__(self) -> None:
        self._scopes: list[list[tir.Stmt | _Wrap]] = [[]]

    def emit(self, stmt: Any) -> None:
        """Add a statement, an expression to evaluate, or a function that wraps all that follows."""
        self._scopes[-1].append(tir.Evaluate(stmt) if isinstance(stmt, tir.PrimExpr) else stmt)

    def _close(self) -> tir.Stmt:
        later: list[tir.Stmt] = []
        for item in reversed(self._scopes.pop()):
            later = [*later, item] if isinstance(item, tir.Stmt) else [item(tir.seq(later[::-1]))]
        return tir.seq(later[::-1])

    @contextmanager
    def _scope(self, wrap: _Wrap, value: Any = None) -> Iterator[Any]:
        self._scopes.append([])
        yield value
        body = self._close()
        self.emit(wrap(body))

    def scope_attr(self, node: Any, attr_key: str, value: Any) -> None:
        """Give the rest of the scope an attribute, such as the extent of a thread."""
        self.emit(lambda body: statements.AttrStmt(node, attr_key, value, body))

    def for_range(
        self,
        begin: Any,
        end: Any,
        name: str = "i",
        dtype: str | None = None,
        kind: str = "serial",
        step: Any = None,
    ) -> AbstractContextManager[tir.Var]:
        """A loop, whose variable `with` gives."""
        if kind not in _KINDS:
            raise IRError(f"the kind of a loop is one of {', '.join(_KINDS)}, not {kind!r}")
        span = T.Range(begin, end)
        var = tir.Var(name, dtype or span.extent.dtype)
        return self._scope(
            lambda body: tir.For(var, span.min, span.extent, _KINDS[kind], body, step=step), var
        )

    def while_loop(self, condition: Any) -> AbstractContextManager[None]:
        return self._scope(lambda body: tir.While(condition, body))

    def if_scope(self, cond: Any) -> AbstractContextManager[None]:
        return self._scope(lambda body: tir.IfThenElse(cond, body))

    def else_scope(self) -> AbstractContextManager[None]:
        """The other branch of the `if_scope` just before."""
        choice = self._scopes[-1][-1] if self._scopes[-1] else None
        if not isinstance(choice, tir.IfThenElse) or choice.else_case is not None:
            raise IRError("else_scope can only follow an if_scope")
        self._scopes[-1].pop()
        return self._scope(lambda body: choice.replace(else_case=body))

    def new_scope(self) -> AbstractContextManager[None]:
        """A scope that ends the attributes given inside it."""
        return self._scope(lambda body: body)

    def let(self, var_name: str, value: Any) -> tir.Var:
        """Bind `value` to a new variable."""
        var = tir.Var(var_name, tir.convert(value).dtype)
        self.emit(tir.Bind(var, value))
        return var

    def allocate(
        self,
        dtype: str,
        shape: Any,
        name: str = "buf",
        axis_separators: Sequence[int] | None = None,
        scope: str = "",
    ) -> BufferVar:
        """Allocate a buffer for the rest of the scope."""
        shape = shape if isinstance(shape, (tuple, list)) else [shape]
        buffer = tir.decl_buffer(
            shape, dtype, name, None, scope, axis_separators=axis_separators or ()
        )
        self.emit(lambda body: statements.Allocate(buffer.data, dtype, shape, True, body))
        return BufferVar(self, buffer)

    def pointer(self, content_type: str, name: str = "ptr", scope: str = "") -> BufferVar:
        """A vector of any length, to be a parameter of the function."""
        length = tir.Var(f"{name}_length", is_size_var=True)
        return BufferVar(self, tir.decl_buffer([length], content_type, name, None, scope))

    def buffer_ptr(self, buf: tir.Buffer) -> BufferVar:
        """`buf`, in the form that can be assigned to."""
        return BufferVar(self, buf)

    def likely(self, expr: Any) -> tir.PrimExpr:
        return T.likely(expr)

    def get(self) -> tir.Stmt:
        """All that was emitted."""
        if len(self._scopes) != 1:
            raise IRError("get() comes after all scopes have ended")
        body = self._close()
        self._scopes.append([])
        return body


def create() -> IRBuilder:
    """A new builder."""
    return IRBuilder()
