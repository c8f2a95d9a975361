"""TVM's nested statements as views of Weft's flat ones.

Until 0.23 a binding, an allocation or an assertion has a `body`. Here the sequence that begins with
one stands for it, and the rest of that sequence is its body. A `Block` stands for TVM's
`BlockRealize`, and its `block` is a copy whose axes have no values yet.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from itertools import dropwhile, takewhile
from typing import Any

from ...ir import IRError, Source, Span, find_all, tir, walk
from ..facade import facade
from ..members import as_programs_see, extends, is_current
from .scalars import thread_axis
from .types import result_type

_SCOPED = (tir.Bind, tir.Allocate, tir.AllocateConst, tir.DeclBuffer, tir.AssertStmt)
_THREAD_KEYS = ("thread_extent", "virtual_thread")
_IMPLIED = Span(Source("<the view of an allocation>", ""), 1, 0, 1, 0)
"""The span of a declaration that `Allocate` adds. TVM has none there, so `body` passes over it."""


def scope_head(stmt: Any) -> Any:
    """The statement that TVM would show in the place of `stmt`, with a body; or else None."""
    head = stmt.seq[0] if isinstance(stmt, tir.SeqStmt) and not is_current() else stmt
    return head if isinstance(head, _SCOPED) else None


def nested_parts(stmt: tir.SeqStmt) -> tuple[tir.Stmt, ...]:
    """The items of a sequence. The first that has a body takes all the later ones."""
    if is_current():
        return stmt.seq
    plain = tuple(takewhile(lambda each: not isinstance(each, _SCOPED), stmt.seq))
    return plain if len(plain) == len(stmt.seq) else (*plain, tir.seq(stmt.seq[len(plain) :]))


def _scoped(native: type) -> Callable[..., Any]:
    return facade(native, lambda value: isinstance(scope_head(value), native))


def _followed_by(head: tir.Stmt, body: Any) -> tir.Stmt:
    if not isinstance(body, tir.Stmt):
        raise IRError(f"a body is a statement, not {type(body).__name__}")
    return tir.seq([head, body])


@_scoped(tir.Bind)
def LetStmt(var: tir.Var, value: Any, body: tir.Stmt, span: Any = None) -> Any:
    """A binding, followed by `body`."""
    return _followed_by(tir.Bind(var, value, span=span), body)


@_scoped(tir.AssertStmt)
def AssertStmt(condition: Any, message: Any, body: Any = None, span: Any = None) -> Any:
    """An assertion followed by `body`. From 0.24 it takes a kind, a condition and strings."""
    if isinstance(condition, (str, tir.StringImm)):
        kind, condition, text = _text(condition), message, "".join(map(_text, body or ()))
        return tir.AssertStmt(condition, text, kind, span=span)
    return _followed_by(tir.AssertStmt(condition, _text(message), span=span), body)


def _text(given: Any) -> str:
    if not isinstance(text := getattr(given, "value", given), (str, int)):
        raise IRError(f"the message of an assertion is a string, not {given!r}")
    return str(text)


@_scoped(tir.Allocate)
def Allocate(
    buffer_var: tir.Var,
    dtype: str,
    extents: Sequence[Any],
    condition: Any,
    body: tir.Stmt,
    annotations: Any = None,
    span: Any = None,
) -> Any:
    """An allocation, followed by `body`. Views of it that `body` does not declare are declared."""
    head = tir.Allocate(buffer_var, dtype, extents, condition, annotations, span=span)
    declared = {each.buffer for each in find_all(body, tir.DeclBuffer)}
    views = [b for b in find_all(body, tir.Buffer) if b.data is buffer_var and b not in declared]
    implied = [tir.DeclBuffer(each, span=_IMPLIED) for each in views]
    return _followed_by(tir.seq([head, *implied]), body)


@_scoped(tir.AllocateConst)
def AllocateConst(
    buffer_var: tir.Var,
    dtype: str,
    extents: Sequence[Any],
    data_or_idx: Any,
    body: tir.Stmt,
    annotations: Any = None,
    span: Any = None,
) -> Any:
    """A pointer to the elements of a tensor, followed by `body`."""
    data = data_or_idx.numpy().astype(dtype).reshape([int(size) for size in extents])
    return _followed_by(tir.AllocateConst(buffer_var, data, annotations, span=span), body)


@_scoped(tir.DeclBuffer)
def DeclBuffer(buffer: tir.Buffer, body: tir.Stmt | None = None, span: Any = None) -> Any:
    """The declaration of a view, followed by `body`."""
    return _followed_by(tir.DeclBuffer(buffer, span=span), body or tir.Evaluate(0))


@facade(tir.SeqStmt, lambda value: isinstance(value, tir.SeqStmt) and not scope_head(value))
def SeqStmt(seq: Sequence[tir.Stmt], span: Any = None) -> Any:
    """Statements in order."""
    return tir.seq(seq)


@facade(tir.Evaluate)
def Evaluate(value: Any, span: Any = None) -> Any:
    """Evaluate an expression. In TVM `ret(x)` is one, and in Weft it is a statement already."""
    return value if isinstance(value, tir.Return) else tir.Evaluate(value, span=span)


def stmt_seq(*args: Any) -> tir.Stmt:
    """One statement that runs statements, and evaluates expressions, in order."""
    return tir.seq(each if isinstance(each, tir.Stmt) else tir.Evaluate(each) for each in args)


def stmt_list(stmt: tir.Stmt) -> list[tir.Stmt]:
    """The statements of a sequence, or else the one."""
    return list(nested_parts(stmt)) if isinstance(stmt, SeqStmt) else [stmt]  # pyright: ignore


def _condition(stmt: Any) -> tir.PrimExpr:
    return tir.convert(True) if stmt.condition is None else stmt.condition


@extends(tir.Allocate, tir.BufferRealize)
class _Conditional:
    condition = property(_condition)


@extends(tir.AssertStmt)
class _Assertion:
    message = property(lambda stmt: tir.StringImm(stmt.message))
    message_parts = property(lambda stmt: (tir.StringImm(stmt.message),))
    error_kind = property(lambda stmt: tir.StringImm(stmt.error_kind))


@extends(*_SCOPED)
class _Last:
    body = property(lambda _: tir.Evaluate(0))


def _of_head(name: str) -> property:
    def read(stmt: tir.SeqStmt) -> Any:
        head = scope_head(stmt)
        if name == "body" and head is not None:
            return tir.seq(dropwhile(lambda each: each.span is _IMPLIED, stmt.seq[1:]))
        if not hasattr(head, name):
            raise AttributeError(f"this sequence of statements has no `{name}`")
        return as_programs_see(head, name)

    return property(read)


@extends(tir.SeqStmt)
class _Sequence:
    seq = property(nested_parts)
    body, var, value, buffer = map(_of_head, ("body", "var", "value", "buffer"))
    buffer_var, dtype, extents, data = map(_of_head, ("buffer_var", "dtype", "extents", "data"))
    condition, message, annotations = map(_of_head, ("condition", "message", "annotations"))

    def __getitem__(self: Any, index: Any) -> Any:
        return nested_parts(self)[index]

    def __len__(self: Any) -> int:
        return len(nested_parts(self))


@facade(tir.BufferRealize)
def BufferRealize(
    buffer: tir.Buffer, bounds: Sequence[Any], condition: Any, body: tir.Stmt, span: Any = None
) -> Any:
    """Say that `body` uses only `bounds` of a buffer."""
    return tir.BufferRealize(tir.BufferRegion(buffer, bounds), "", body, condition, span=span)


@extends(tir.BufferRealize)
class _Realize:
    buffer = property(lambda stmt: stmt.region.buffer)
    bounds = property(lambda stmt: stmt.region.region)


@facade(tir.AttrStmt, lambda value: isinstance(value, (tir.AttrStmt, tir.LaunchThread)))
def AttrStmt(node: Any, attr_key: str, value: Any, body: tir.Stmt, span: Any = None) -> Any:
    """An attribute of `body`. The extent of a thread's axis launches that thread."""
    if attr_key in _THREAD_KEYS and isinstance(node, tir.IterVar):
        return tir.LaunchThread(node.var, node.thread_tag or "vthread", value, body, span=span)
    return tir.AttrStmt(node, attr_key, value, body, span=span)


@extends(tir.LaunchThread)
class _Launch:
    value = property(lambda stmt: stmt.extent)
    attr_key = property(lambda stmt: _THREAD_KEYS[stmt.thread_tag.startswith("vthread")])

    @property
    def node(self: Any) -> tir.IterVar:
        domain = tir.Range(0, self.extent)
        return tir.IterVar(domain, self.var, tir.IterKind.THREAD, self.thread_tag)


class ForKind(enum.IntEnum):
    """How a loop runs. Each is a number, and also equals Weft's kind of the same name."""

    SERIAL = 0
    PARALLEL = 1
    VECTORIZED = 2
    UNROLLED = 3
    THREAD_BINDING = 4

    __hash__ = int.__hash__

    def __eq__(self, other: object) -> bool:
        return other is tir.ForKind[self.name] or int(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other


@facade(tir.For)
def For(
    loop_var: tir.Var,
    min: Any,
    extent: Any,
    kind: Any,
    body: tir.Stmt,
    thread_binding: Any = None,
    annotations: Any = None,
    step: Any = None,
    span: Any = None,
) -> Any:
    """A loop, whose kind may be a number and whose thread an `IterVar`."""
    kind = kind if isinstance(kind, tir.ForKind) else tir.ForKind[ForKind(kind).name]
    thread = getattr(thread_binding, "thread_tag", thread_binding)
    return tir.For(loop_var, min, extent, kind, body, thread, annotations, step, span=span)


@extends(tir.For)
class _Loop:
    kind = property(lambda loop: ForKind[loop.kind.name])
    thread_binding = property(lambda loop: loop.thread_binding and thread_axis(loop.thread_binding))

    def replace(self: Any, **changes: Any) -> tir.For:
        fields = [
            "loop_var",
            "min",
            "extent",
            "kind",
            "body",
            "thread_binding",
            "annotations",
            "step",
            "span",
        ]
        return For(**{name: getattr(self, name) for name in fields} | changes)


class _Unrealized(str):
    """The name of a block whose axes have no values yet."""

    __slots__ = ()


def is_realized(stmt: Any) -> bool:
    return isinstance(stmt, tir.Block) and not isinstance(stmt.name_hint, _Unrealized)


def unrealized(block: tir.Block) -> tir.Block:
    """`block` without the values of its axes and its predicate."""
    axes = [axis.var for axis in block.iter_vars]
    return block.replace(name_hint=_Unrealized(block.name_hint), iter_values=axes, predicate=None)


@facade(tir.Block)
def Block(
    iter_vars: Sequence[tir.IterVar],
    reads: Sequence[tir.BufferRegion],
    writes: Sequence[tir.BufferRegion],
    name_hint: str,
    body: tir.Stmt,
    init: tir.Stmt | None = None,
    alloc_buffers: Sequence[tir.Buffer] | None = None,
    match_buffers: Sequence[tir.MatchBufferRegion] | None = None,
    annotations: Any = None,
    span: Any = None,
) -> Any:
    """A block, to which `BlockRealize` gives the values of its axes."""
    return tir.Block(
        _Unrealized(name_hint),
        iter_vars,
        [axis.var for axis in iter_vars],
        tir.seq([*map(tir.AllocBuffer, alloc_buffers or ()), body]),
        init,
        reads,
        writes,
        match_buffers=match_buffers or (),
        annotations=annotations,
        span=span,
    )


@facade(tir.Block, is_realized)
def BlockRealize(
    iter_values: Sequence[Any], predicate: Any, block: tir.Block, span: Any = None
) -> Any:
    """`block`, run with these values of its axes where `predicate` holds."""
    name = str.__str__(block.name_hint)
    return block.replace(name_hint=name, iter_values=iter_values, predicate=predicate)


def _allocations(body: tir.Stmt) -> list[Any]:
    return list(takewhile(lambda each: isinstance(each, tir.AllocBuffer), tir.statements(body)))


@extends(tir.Block)
class _Block:
    block = property(unrealized)
    alloc_buffers = property(lambda block: tuple(each.buffer for each in _allocations(block.body)))
    predicate = property(lambda b: tir.convert(True) if b.predicate is None else b.predicate)

    @property
    def body(self: Any) -> tir.Stmt:
        count = len(_allocations(self.body))
        return tir.seq(tir.statements(self.body)[count:]) if count else self.body

    def replace(self: Any, **changes: Any) -> tir.Block:
        if "body" in changes:
            changes["body"] = tir.seq([*_allocations(self.body), changes["body"]])
        return self.replace(**changes)


@facade(tir.PrimFunc)
def PrimFunc(
    params: Sequence[Any],
    body: tir.Stmt,
    ret_type: Any = None,
    buffer_map: Mapping[Any, tir.Buffer] | None = None,
    attrs: Any = None,
    span: Any = None,
) -> Any:
    """A kernel. Each handle that `buffer_map` describes is replaced by its buffer.

    From 0.26 there is no `buffer_map`, and the fourth argument is `attrs`.
    """
    if buffer_map and all(isinstance(key, str) for key in buffer_map):
        buffer_map, attrs = None, buffer_map
    given = (each.asobject() if hasattr(each, "asobject") else each for each in params)
    params = [(buffer_map or {}).get(param, param) for param in given]
    if not all(isinstance(param, (tir.Var, tir.Buffer)) for param in params):
        raise IRError("the parameters of a prim_func are variables and buffers")
    return tir.PrimFunc(params, body, result_type(ret_type), attrs, span=span)


@extends(tir.PrimFunc)
class _Kernel:
    @property
    def body(self: Any) -> tir.Stmt:
        """The body, inside a root block if it has blocks or a block's buffers."""
        body = self.body
        if isinstance(body, tir.Block) and body.name_hint == "root":
            return body
        inside = walk(body, lambda each: isinstance(each, tir.Stmt))
        has_blocks = any(isinstance(each, tir.Block) for each in inside)
        needs_root = has_blocks or (_allocations(body) and not is_current())
        return tir.Block("root", (), (), body) if needs_root else body

    def with_body(self: Any, new_body: tir.Stmt, span: Any = None) -> tir.PrimFunc:
        return self.with_body(new_body)
