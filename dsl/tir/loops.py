"""Loops, branches, threads, and the other statements that are not about blocks or buffers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from ...builder.frames.core import UNNAMED, enclosing, innermost
from ...builder.frames.kernel import LaunchFrame, PrimFuncFrame
from ...builder.frames.statements import (
    BodyFrame,
    BranchFrame,
    FlatFrame,
    IfFrame,
    LateBindingFrame,
    LoopFrame,
    WhileFrame,
    assertion,
    emit,
    loop_range,
    serial_loop,
)
from ...builder.frames.types import TypeOfLet, fresh_parameter, string
from ...ir import Diagnostic, IRError, tir

Annotations = Mapping[str, Any] | None


class Loops(Protocol):
    """One loop or several: a script writes `for`, and an `IRBuilder` writes `with`."""

    def __iter__(self) -> Iterator[Any]: ...
    def __enter__(self) -> Any: ...
    def __exit__(self, *_: object) -> None: ...


def _annotated(annotations: Annotations, unroll: bool | int | None) -> Annotations:
    if unroll is None:
        return annotations
    hint = {"disable_unroll": True} if unroll is False else {"pragma_unroll": unroll}
    return {**(annotations or {}), **hint}


def serial(
    start: Any,
    stop: Any = None,
    step: Any = None,
    *,
    annotations: Annotations = None,
    unroll: bool | int | None = None,
    var: tir.Var | None = None,
) -> Loops:
    """A loop whose iterations run in order, like `range`.

    `unroll` is a hint for the back end, and `var` a declared variable for the loop to bind.
    """
    return serial_loop(start, stop, step, _annotated(annotations, unroll), var)


class _Loop(Protocol):
    def __call__(
        self,
        start: Any,
        stop: Any = None,
        *,
        annotations: Annotations = None,
        step: Any = None,
        unroll: bool | int | None = None,
        var: tir.Var | None = None,
    ) -> Loops: ...


def _loop(kind: tir.ForKind) -> _Loop:
    def loop(
        start: Any,
        stop: Any = None,
        *,
        annotations: Annotations = None,
        step: Any = None,
        unroll: bool | int | None = None,
        var: tir.Var | None = None,
    ) -> Any:
        return LoopFrame(
            [loop_range(start, stop)], kind, None, _annotated(annotations, unroll), step, var
        )

    loop.__doc__ = f"A loop of the kind {kind.value}, from `start` up to `stop`."
    return loop


parallel = _loop(tir.ForKind.PARALLEL)
"""A loop whose iterations are independent, and are shared among the CPU's threads."""
vectorized = _loop(tir.ForKind.VECTORIZED)
"""A loop whose iterations become the lanes of vectors."""
unroll = _loop(tir.ForKind.UNROLLED)
"""A loop whose body is written out once for each iteration."""


def thread_binding(
    start: Any,
    stop: Any = None,
    thread: str | None = None,
    *,
    annotations: Annotations = None,
    step: Any = None,
    unroll: bool | int | None = None,
    var: tir.Var | None = None,
) -> Loops:
    """A loop whose iterations are a device's threads along an axis such as "threadIdx.x"."""
    if thread is None and isinstance(stop, str):
        stop, thread = None, stop
    if not isinstance(thread, str):
        raise IRError('T.thread_binding needs a thread, such as thread="threadIdx.x"')
    kind, annotations = tir.ForKind.THREAD_BINDING, _annotated(annotations, unroll)
    frame: Any = LoopFrame([loop_range(start, stop)], kind, thread, annotations, step, var)
    return frame


def grid(*extents: Any) -> Loops:
    """Nested serial loops: `for i, j in T.grid(4, 8):`. An extent may be `(start, stop)`."""
    frame: Any = LoopFrame(
        [
            loop_range(*each) if isinstance(each, (tuple, list)) else loop_range(each)
            for each in extents
        ]
    )
    return frame


def env_thread(thread_tag: str, dtype: str = "int32") -> tir.Var:
    """Declare a thread's index, for `T.launch_thread`."""
    var = tir.Var(UNNAMED, dtype)
    enclosing(PrimFuncFrame, "T.env_thread").thread_tags[var] = string(thread_tag, "a thread")
    return var


def launch_thread(thread: Any, extent: Any) -> Any:
    """Run what follows on `extent` threads; `thread` is a tag or a `T.env_thread`."""
    if isinstance(thread, str):
        return LaunchFrame(tir.Var(UNNAMED, tir.convert(extent).dtype), thread, extent)
    if isinstance(thread, tir.IterVar):
        return LaunchFrame(thread.var, thread.thread_tag, extent)
    tags = enclosing(PrimFuncFrame, "T.launch_thread").thread_tags
    if not isinstance(thread, tir.Var) or thread not in tags:
        raise IRError('T.launch_thread takes a tag such as "threadIdx.x", or a T.env_thread')
    return LaunchFrame(thread, tags[thread], extent)


def attr(node: Any, attr_key: str | None = None, value: Any = None) -> Any:
    """Attach `attr_key` and `value`, about `node`, to what follows. Also `T.attr({key: value})`."""
    if isinstance(node, Mapping) and attr_key is None:
        node, entries = 0, dict(node)
    elif not isinstance(attr_key, str) or value is None:
        raise IRError("T.attr takes a node, a key and a value, or else one dictionary")
    elif attr_key in ("thread_extent", "virtual_thread") and _is_thread(node):
        return launch_thread(node, value)
    else:
        node, entries = _subject(node), {attr_key: value}
    return _attributes(node, entries)


def AttrStmt(node: Any, attr_key: str, value: Any) -> Any:
    """Like `T.attr`, but it launches no thread, and keeps a buffer that is defined nowhere."""
    return _attributes(node, {attr_key: value})


def _attributes(node: Any, entries: Mapping[str, Any]) -> BodyFrame:
    for key in entries:
        string(key, "an attribute's name")
    empty = tir.seq(())
    layers = [tir.AttrStmt(node, key, each, empty) for key, each in entries.items()]

    def make(body: tir.Stmt) -> tir.Stmt:
        for layer in reversed(layers):
            body = layer.replace(body=body)
        return body

    return BodyFrame(make)


def _subject(node: Any) -> Any:
    """Keep only the name of an undefined buffer, about which TVM sometimes prints attributes."""
    function = innermost(PrimFuncFrame) if isinstance(node, tir.Buffer) else None
    return node if function is None or function.has_declared(node) else node.name


def _is_thread(node: Any) -> bool:
    if isinstance(node, tir.Var):
        return node in enclosing(PrimFuncFrame, "T.attr of a thread").thread_tags
    return isinstance(node, tir.IterVar) and bool(node.thread_tag)


def hint(message: str = "", **attributes: Any) -> Any:
    """Attach a note for tools to what follows. It does not change the result."""
    return attr({"message": message, **attributes} if message else attributes, "tirx_hint", 1)


def evaluate(value: Any) -> None:
    """Evaluate an expression for its effects. `T.evaluate(0)` does nothing."""
    value = value.data if isinstance(value, tir.Buffer) else value
    emit(value if isinstance(value, tir.Stmt) else tir.Evaluate(value))


def _binding(value: Any, type_annotation: Any, var: tir.Var | None) -> tir.Bind:
    if var is None and type_annotation is None:
        var = tir.Var(UNNAMED, tir.convert(value).dtype)
    elif var is None:
        var = fresh_parameter(type_annotation)
    if not isinstance(var, tir.Var):
        raise IRError("only a scalar variable can be bound")
    return tir.Bind(var, tir.cast(value, var.dtype))


def LetStmt(value: Any, type_annotation: Any = None, *, var: tir.Var | None = None) -> Any:
    """`with T.LetStmt(value) as x:` gives `x` a value that never changes."""
    binding = _binding(value, type_annotation, var)
    return (FlatFrame if var is None else LateBindingFrame)(binding, binding.var)


def bind(value: Any, type_annotation: Any = None, *, var: tir.Var | None = None) -> Any:
    """A variable whose value never changes, in either dialect."""
    return LetStmt(value, type_annotation, var=var).__enter__()


class _Let(TypeOfLet):
    """An annotation, and in the early dialect a statement or an expression."""

    __iter__ = None

    def __call__(self, var: tir.Var, value: Any, body: Any = None) -> Any:
        if body is None:
            return LetStmt(value, var=var)
        return tir.Let(var, tir.cast(value, var.dtype), body)

    def __getitem__(self, type: Any) -> TypeOfLet:
        return TypeOfLet(type)


let = _Let()
"""`x: T.let[T.int32] = value` is an immutable local. The early dialect has `T.let(x, value)`."""


def ret(value: Any = None, dtype: Any = None) -> tir.Stmt:
    """Return from the kernel, as `return` does."""
    return enclosing(PrimFuncFrame, "T.ret").returning(value)


def break_loop() -> tir.Stmt:
    """Leave the innermost loop, as `break` does."""
    return tir.Break()


def continue_loop() -> tir.Stmt:
    """Go on with the innermost loop's next iteration, as `continue` does."""
    return tir.Continue()


def static_assert(condition: Any, message: str = "") -> None:
    """Refuse the script unless `condition` holds while it is read."""
    if not condition:
        raise IRError(Diagnostic("a static assertion failed", label=str(message)))


def Assert(condition: Any, message: Any = "", error_kind: str = "RuntimeError") -> Any:
    """`assert`, for use with an `IRBuilder`."""
    return FlatFrame(assertion(condition, message, error_kind))


def While(condition: Any) -> Any:
    """`while`, for use with an `IRBuilder`."""
    return WhileFrame(condition)


def If(condition: Any) -> Any:
    """`if`, for use with an `IRBuilder`. It holds `T.Then()` and perhaps `T.Else()`."""
    return IfFrame(condition)


def Then() -> Any:
    """The first branch of a `T.If`."""
    return BranchFrame(0)


def Else() -> Any:
    """The second branch of a `T.If`."""
    return BranchFrame(1)


def Return(value: Any = None) -> None:
    """`return`, for use with an `IRBuilder`."""
    emit(ret(value))


def Break() -> None:
    """`break`, for use with an `IRBuilder`."""
    emit(tir.Break())


def Continue() -> None:
    """`continue`, for use with an `IRBuilder`."""
    emit(tir.Continue())
