"""The frames that collect TensorIR statements: sequences, loops, branches and attributes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import filterfalse
from typing import Any, ClassVar

from ...ir import IRError, dtype_info, tir, walk
from ...ir.attrs import as_attrs
from ...ir.node import set_field
from ...ir.tir.arithmetic import unify_indices
from ...ir.tir.buffer import access_dtype, as_indices
from ...ir.tir.stmt import as_condition
from .core import UNNAMED, Frame, IRBuilder


class StatementFrame(Frame):
    """Collects the statements of one body."""

    description: ClassVar[str] = "a T.prim_func"

    def __init__(self) -> None:
        self.statements: list[tir.Stmt] = []

    def close(self) -> None:
        built = self.wrap(tir.seq(self.statements))
        if built.span is None:
            set_field(built, "span", self.span)
        emit(built)

    def wrap(self, body: tir.Stmt) -> tir.Stmt:
        """Build the statement that holds `body`."""
        return body

    def defined_variables(self) -> list[tir.Var]:
        """The scalars that the frame, and its statements so far, have defined."""
        return [each.var for each in self.statements if isinstance(each, tir.Bind)]


def emit(statement: tir.Stmt) -> None:
    """Append a statement to the body being built."""
    builder = IRBuilder.current()
    if statement.span is None:
        set_field(statement, "span", builder.span)
    if not builder.frames:
        earlier = [builder.result] if isinstance(builder.result, tir.Stmt) else []
        builder.result = tir.seq([*earlier, statement])
    elif isinstance(frame := builder.frames[-1], StatementFrame):
        frame.statements.append(statement)
    elif isinstance(frame, IfFrame):
        raise IRError("a statement inside T.If belongs inside T.Then or T.Else")
    else:
        raise IRError("a TensorIR statement belongs inside a T.prim_func")


def store(buffer: tir.Buffer, value: Any, key: Any, predicate: Any = None) -> None:
    """Emit `buffer[key] = value`, converting the value to the buffer's dtype."""
    keys = key if isinstance(key, (tuple, list)) else (key,)
    for each in keys:
        if type(each) is slice:
            target = buffer[keys]
            is_region = isinstance(target, tir.BufferRegion)
            indices = (target.as_prim_expr() if is_region else target).indices
            break
    else:
        indices = as_indices(keys)
    emit(
        tir.BufferStore(buffer, tir.cast(value, access_dtype(buffer, indices)), indices, predicate)
    )


def assertion(condition: Any, message: Any = "", error_kind: str = "RuntimeError") -> tir.Stmt:
    """An assertion, whose message is a string, its parts, or `(error_kind, parts)`."""
    match message:
        case (str() as kind, [*parts]):
            error_kind = kind
        case [*parts]:
            pass
        case _:
            parts = [message]
    parts = [part.value if isinstance(part, tir.StringImm) else part for part in parts]
    if not all(isinstance(part, str) for part in parts):
        raise IRError("the message of an assertion is a string")
    return tir.AssertStmt(condition, "".join(parts), error_kind)


class FlatFrame(Frame):
    """A statement without a body, which a script may still write with `with`."""

    def __init__(self, statement: tir.Stmt, value: Any = None) -> None:
        self.statement = statement
        self.value = value

    def __enter__(self) -> Any:
        emit(self.statement)
        return self.value

    def __exit__(self, error_type: object = None, *_: object) -> None:
        pass


class LateBindingFrame(FlatFrame):
    """Binds a variable that was declared earlier. The views that use it move after the binding."""

    def __enter__(self) -> Any:
        views = []
        for frame in IRBuilder.current().frames:
            if isinstance(frame, StatementFrame):
                views += filter(self._is_waiting, frame.statements)
                frame.statements[:] = filterfalse(self._is_waiting, frame.statements)
        for statement in (self.statement, *views):
            emit(statement)
        return self.value

    def _is_waiting(self, statement: tir.Stmt) -> bool:
        return type(statement) is tir.DeclBuffer and any(n is self.value for n in walk(statement))


class BodyFrame(StatementFrame):
    """A statement that `make` builds around its body."""

    def __init__(self, make: Callable[[tir.Stmt], tir.Stmt]) -> None:
        super().__init__()
        self._make = make

    def wrap(self, body: tir.Stmt) -> tir.Stmt:
        return self._make(body)


class LoopFrame(StatementFrame):
    """One loop, or a perfect nest of them."""

    def __init__(
        self,
        ranges: Sequence[tir.Range],
        kind: tir.ForKind = tir.ForKind.SERIAL,
        thread: str | None = None,
        annotations: Mapping[str, Any] | None = None,
        step: Any = None,
        var: tir.Var | None = None,
    ) -> None:
        """`var` is the variable of a single loop, if that is declared already."""
        super().__init__()
        if isinstance(step, (int, tir.IntImm)) and int(step) <= 0:
            raise IRError(f"this loop's step must be positive, not {int(step)}")
        for each in ranges:
            if not dtype_info(each.extent.dtype).is_integer:
                raise IRError(f"the bounds of a loop are integers, not {each.extent.dtype}")
        self.ranges = {tir.Var(UNNAMED, each.extent.dtype): each for each in ranges}
        if var is not None:
            if not isinstance(var, tir.Var):
                raise IRError(f"`var` is a declared variable, not {type(var).__name__}")
            self.ranges = {var: ranges[0]}
        self._kind = kind
        self._options = thread, as_attrs(annotations), step

    def open(self) -> Any:
        variables = list(self.ranges)
        return variables[0] if len(variables) == 1 else variables

    def wrap(self, body: tir.Stmt) -> tir.Stmt:
        for var, each in reversed(self.ranges.items()):
            body = tir.For(
                var, each.min, each.extent, self._kind, body, *self._options, span=self.span
            )
        return body

    def defined_variables(self) -> list[tir.Var]:
        return [*self.ranges, *super().defined_variables()]


class _DescendingLoopFrame(LoopFrame):
    """`range(start, stop, -stride)`. Loops count upwards, so its variable is a binding."""

    def __init__(self, start: Any, stop: Any, stride: int, annotations: Any) -> None:
        start, stop = unify_indices(start, stop)
        ends_at_zero = isinstance(stop, tir.IntImm) and stop.value in (-1, 0)
        is_counted = ends_at_zero and start.dtype in ("int32", "int64")
        if is_counted:
            count = tir.ceildiv(start - stop, stride)
            super().__init__([loop_range(count)], annotations=annotations)
        else:
            # Count the same number of steps in the other direction, since the distance itself might
            # wrap.
            super().__init__([loop_range(stop, start)], annotations=annotations, step=stride)
        (turn,) = self.ranges
        set_field(turn, "name", "turn")
        self._var = tir.Var(UNNAMED, turn.dtype)
        distance = turn * stride if is_counted else turn - stop
        self.statements.append(tir.Bind(self._var, start - distance))

    def open(self) -> Any:
        return self._var


def loop_range(start: Any, stop: Any = None) -> tir.Range:
    """The range of `T.serial(start, stop)` or of `T.serial(stop)`."""
    return tir.Range(0, start) if stop is None else tir.Range.from_bounds(start, stop)


def as_domain(written: Any) -> tir.Range | None:
    """Convert a `Range`, an extent or a `(start, stop)` pair to a range."""
    if written is None or isinstance(written, tir.Range):
        return written
    return loop_range(*written) if isinstance(written, (tuple, list)) else loop_range(written)


def serial_loop(
    start: Any, stop: Any = None, step: Any = None, annotations: Any = None, var: Any = None
) -> Any:
    """The loop that `range` stands for."""
    if isinstance(step, (int, tir.IntImm)) and int(step) < 0 and stop is not None and var is None:
        return _DescendingLoopFrame(start, stop, -int(step), annotations)
    return LoopFrame([loop_range(start, stop)], annotations=annotations, step=step, var=var)


class WhileFrame(StatementFrame):
    def __init__(self, condition: Any) -> None:
        super().__init__()
        self._loop = tir.While(condition, tir.seq(()))

    def wrap(self, body: tir.Stmt) -> tir.Stmt:
        return self._loop.replace(body=body)


class IfFrame(Frame):
    """Holds a `BranchFrame` for each of its one or two cases."""

    description: ClassVar[str] = "T.If"

    def __init__(self, condition: Any) -> None:
        self._condition = as_condition(condition)
        self.cases: list[tir.Stmt] = []

    def close(self) -> None:
        if not self.cases:
            raise IRError("T.If needs a T.Then")
        emit(tir.IfThenElse(self._condition, *self.cases, span=self.span))


class BranchFrame(StatementFrame):
    """The first or the second case of the `IfFrame` around it."""

    def __init__(self, position: int) -> None:
        super().__init__()
        self._position = position

    def open(self) -> Any:
        parent = self.builder.frames[-1] if self.builder.frames else None
        if not isinstance(parent, IfFrame) or len(parent.cases) != self._position:
            raise IRError("T.If holds one T.Then, and after it at most one T.Else")
        self._cases = parent.cases
        return self

    def close(self) -> None:
        self._cases.append(tir.seq(self.statements))

    abandon = close
