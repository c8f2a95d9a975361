"""The `IRBuilder`: a stack of frames, each collecting the parts of one unfinished node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar, Token
from typing import Any, ClassVar, Literal, TypeVar

from typing_extensions import Self

from ...ir import IRError, Node, Span, relax, tir
from ...ir.node import set_field

Dialect = Literal["classic", "current"]

UNNAMED = ""
"""The name of a variable that a script has made but not yet assigned."""

_CURRENT: ContextVar[IRBuilder | None] = ContextVar("weft_ir_builder", default=None)
_F = TypeVar("_F", bound="Frame")
_V = TypeVar("_V")


class IRBuilder:
    """Builds IR from calls of `T`, `R` and `I` in ordinary Python code, without the parser.

    Inside `with IRBuilder() as builder:`, constructs such as `T.prim_func()` and `T.serial(n)` are
    context managers, called frames. This suits programs that generate kernels.

    Args:
        dialect: "classic" or "current", which decides where `T.alloc_buffer` allocates. A callable
            is called only if that matters.

    Examples:
        >>> with IRBuilder() as builder, T.prim_func():
        ...     A = T.arg("A", T.Buffer((4,), "int32"))
        ...     with T.serial(4) as i:
        ...         T.buffer_store(A, i, [i])
        >>> out = np.empty(4, "int32")
        >>> weft.interpret(builder.get())(out)
        >>> out
        array([0, 1, 2, 3], dtype=int32)
    """

    def __init__(self, dialect: Dialect | Callable[[], str | None] | None = None) -> None:
        self.frames: list[Frame] = []
        self.span: Span | None = None
        """The source span that new statements and bindings get."""
        self.result: Node | None = None
        self._dialect = dialect
        self._tokens: list[Token[IRBuilder | None]] = []

    def __enter__(self) -> Self:
        self._tokens.append(_CURRENT.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        _CURRENT.reset(self._tokens.pop())

    @property
    def dialect(self) -> str | None:
        """The dialect that the builder follows, if one was given."""
        return self._dialect() if callable(self._dialect) else self._dialect

    @staticmethod
    def is_in_scope() -> bool:
        """Tell whether a builder is open on this thread."""
        return _CURRENT.get() is not None

    @staticmethod
    def current() -> IRBuilder:
        """Return this thread's innermost open builder.

        Raises:
            IRError: If there is none.
        """
        builder = _CURRENT.get()
        if builder is None:
            raise IRError("this belongs in a script's function, or inside `with IRBuilder():`")
        return builder

    def get(self) -> Any:
        """Return what the outermost frame built.

        Raises:
            IRError: If that frame has not ended yet.
        """
        if self.result is None:
            raise IRError("the builder has no result until its outermost frame has ended")
        return self.result

    def find(self, kind: type[_F]) -> _F | None:
        """Return the innermost open frame of one kind, or None.

        Args:
            kind: The frame's class.
        """
        for frame in reversed(self.frames):
            if isinstance(frame, kind):
                return frame
        return None

    @staticmethod
    def name(name: str, value: _V) -> _V:
        """Name a variable or a buffer, and return it. The name matters only for printing.

        Args:
            name: The name.
            value: The variable or the buffer.
        """
        if isinstance(value, tir.Buffer):
            if value.data.name in (UNNAMED, value.name):
                set_field(value.data, "name", name)
            if isinstance(value.elem_offset, tir.Var) and value.elem_offset.name == UNNAMED:
                set_field(value.elem_offset, "name", f"{name}_elem_offset")
            set_field(value, "name", name)
        elif isinstance(value, tir.Var):
            set_field(value, "name", name)
        elif isinstance(value, tir.IterVar):
            set_field(value.var, "name", name)
        elif isinstance(value, relax.Var):
            set_field(value, "name_hint", name)
        else:
            raise IRError(f"only variables and buffers have names, not {type(value).__name__}")
        return value

    @staticmethod
    def name_many(names: Sequence[str], values: Sequence[_V]) -> list[_V]:
        """Name several variables or buffers, and return them.

        Args:
            names: The names.
            values: One variable or buffer for each name.
        """
        if len(names) != len(values):
            raise IRError(f"{len(names)} names were given for {len(values)} values")
        return list(map(IRBuilder.name, names, values))


class Frame:
    """A node under construction. Leaving its `with` block passes the node to the parent frame."""

    description: ClassVar[str] = "a frame"
    """The frame's name in the error message "... belongs inside"."""

    builder: IRBuilder
    span: Span | None

    def __enter__(self) -> Any:
        self.builder = IRBuilder.current()
        self.span = self.builder.span
        value = self.open()
        self.builder.frames.append(self)
        return value

    def __exit__(self, error_type: object = None, *_: object) -> None:
        self.builder.frames.pop()
        if error_type is None:
            self.close()
        else:
            self.abandon()

    def open(self) -> Any:
        """Check that the frame is allowed here, and return the value for `as`."""
        return self

    def close(self) -> None:
        """Build the node."""

    def abandon(self) -> None:
        """Undo `open`, after an error."""


def innermost(kind: type[_F]) -> _F | None:
    """The innermost open frame of one kind, if there is a builder and it has one."""
    builder = _CURRENT.get()
    return None if builder is None else builder.find(kind)


def enclosing(kind: type[_F], user: str) -> _F:
    """Return the innermost open frame of one kind, or raise an error that names `user`."""
    frame = innermost(kind)
    if frame is None:
        raise IRError(f"{user} belongs inside {kind.description}")
    return frame
