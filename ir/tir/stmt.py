"""Statements.

Bindings, allocations and assertions have no body: they reach to the end of the sequence
that holds them, so a long kernel is a flat list and not a deep tree.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import Any, ClassVar

from ..attrs import (
    NO_ATTRS,
    ArrayData,
    Attrs,
    as_annotations,
    as_array_data,
    attribute_value,
    canonical_key,
)
from ..diagnostic import Diagnostic, IRError
from ..dtype import canonical_dtype, dtype_info
from ..node import Node, Role, as_tuple, field, node, set_field
from .arithmetic import cast, is_const, maximum, minimum
from .buffer import Buffer, BufferRegion, MatchBufferRegion, access_dtype
from .expr import (
    Add,
    IntImm,
    IterKind,
    IterVar,
    PrimExpr,
    Range,
    Var,
    convert,
    convert_all,
    convert_optional,
)


class Stmt(Node):
    """Something that a kernel does."""

    __slots__ = ()


def as_condition(value: Any) -> PrimExpr:
    condition = convert(value)
    if condition.dtype == "bool":
        return condition
    info = dtype_info(condition.dtype)
    if (info.is_integer or info.is_float) and not info.is_vector:
        return condition != 0
    raise IRError(Diagnostic(f"a condition must be bool, not {condition.dtype}", condition.span))


def _guard(value: Any) -> PrimExpr | None:
    """Canonicalise a condition, so that one that is always true becomes None."""
    condition = None if value is None else as_condition(value)
    return None if is_const(condition, 1) else condition


@node
class Evaluate(Stmt):
    """Evaluate an expression for its effects. `Evaluate(0)` does nothing."""

    value: PrimExpr = field(converter=convert)


@node
class SeqStmt(Stmt):
    """Two or more statements in order, none of them a sequence. Build one with `seq`."""

    opens_scope: ClassVar[bool] = True

    seq: tuple[Stmt, ...] = field(converter=as_tuple)

    def complete(self) -> None:
        set_field(self, "seq", _flattened(self.seq))
        if len(self.seq) < 2:
            raise IRError("a SeqStmt holds at least two statements; `seq` takes any number")

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Stmt:
        return seq(fields["seq"])

    def __getitem__(self, index: int) -> Stmt:
        return self.seq[index]

    def __len__(self) -> int:
        return len(self.seq)


def is_no_op(stmt: Stmt) -> bool:
    return isinstance(stmt, Evaluate) and is_const(stmt.value, 0) and stmt.value.dtype == "int32"


def statements(stmt: Stmt) -> tuple[Stmt, ...]:
    """The statements that `stmt` runs in order: the inverse of `seq`."""
    if isinstance(stmt, SeqStmt):
        return stmt.seq
    return () if is_no_op(stmt) else (stmt,)


def _flattened(parts: Iterable[Stmt]) -> tuple[Stmt, ...]:
    return tuple([stmt for part in parts for stmt in statements(part)])


def seq(parts: Iterable[Stmt]) -> Stmt:
    """One statement that runs `parts` in order."""
    flat = _flattened(parts)
    if len(flat) > 1:
        return SeqStmt(flat)
    return flat[0] if flat else Evaluate(0)


@node
class BufferStore(Stmt):
    """Write a buffer. Lanes whose `predicate` is false are left as they are."""

    buffer: Buffer
    value: PrimExpr = field(converter=convert)
    indices: tuple[PrimExpr, ...] = field(converter=convert_all)
    predicate: PrimExpr | None = field(default=None, converter=convert_optional)

    def complete(self) -> None:
        dtype = access_dtype(self.buffer, self.indices)
        if self.value.dtype != dtype:
            raise IRError(f"cannot store {self.value.dtype} in `{self.buffer.name}` as {dtype}")


@node
class Bind(Stmt):
    """Give `var` a value that never changes."""

    var: Var = field(Role.BINDS)
    value: PrimExpr = field(converter=convert)

    def complete(self) -> None:
        if self.var.dtype != self.value.dtype:
            raise IRError(f"`{self.var.name}` is {self.var.dtype}, its value {self.value.dtype}")


@node
class AllocBuffer(Stmt):
    """Allocate a buffer, and define its `data`. A mutable local is one of a single element."""

    buffer: Buffer = field(Role.BINDS)
    annotations: Attrs = field(default=NO_ATTRS, converter=as_annotations)


@node
class DeclBuffer(Stmt):
    """Declare a view of memory that `buffer.data` already points at."""

    buffer: Buffer = field(Role.BINDS)


@node
class Allocate(Stmt):
    """Allocate memory and give only a pointer to it."""

    buffer_var: Var = field(Role.BINDS)
    dtype: str = field(Role.DATA, converter=canonical_dtype)
    extents: tuple[PrimExpr, ...] = field(converter=convert_all)
    condition: PrimExpr | None = field(default=None, converter=_guard)
    annotations: Attrs = field(default=NO_ATTRS, converter=as_annotations)


@node
class AllocateConst(Stmt):
    """Give a pointer to constant data."""

    buffer_var: Var = field(Role.BINDS)
    data: ArrayData = field(Role.DATA, converter=as_array_data)
    annotations: Attrs = field(default=NO_ATTRS, converter=as_annotations)


@node
class BufferRealize(Stmt):
    """Say that `body` uses only a region of a buffer. It has no effect on the result."""

    region: BufferRegion
    storage_scope: str = field(Role.DATA)
    body: Stmt
    condition: PrimExpr | None = field(default=None, converter=_guard)


@node
class AssertStmt(Stmt):
    """Stop with an error unless `condition` holds."""

    condition: PrimExpr = field(converter=as_condition)
    message: str = field(Role.DATA, default="")
    error_kind: str = field(Role.DATA, default="RuntimeError")


@node
class AttrStmt(Stmt):
    """Attach a key and a value about `node` to `body`."""

    opens_scope: ClassVar[bool] = True

    node: Any = field(Role.MATCHES, converter=attribute_value)
    attr_key: str = field(Role.DATA, converter=canonical_key)
    value: PrimExpr = field(converter=convert)
    body: Stmt


class ForKind(enum.Enum):
    """How a loop runs. The values are the names after `T.`."""

    SERIAL = "serial"
    PARALLEL = "parallel"
    VECTORIZED = "vectorized"
    UNROLLED = "unroll"
    THREAD_BINDING = "thread_binding"


@node
class For(Stmt):
    """Run `body` for `loop_var` in `range(min, min + extent, step)`; no step stands for 1.

    A step may be negative. It is then never a bare constant, which a script could not say: one
    that a substitution makes becomes `step + 0`.
    """

    opens_scope: ClassVar[bool] = True

    loop_var: Var = field(Role.BINDS)
    min: PrimExpr = field(converter=convert)
    extent: PrimExpr = field(converter=convert)
    kind: ForKind = field(Role.DATA)
    body: Stmt
    thread_binding: str | None = field(Role.DATA, default=None)
    annotations: Attrs = field(default=NO_ATTRS, converter=as_annotations)
    step: PrimExpr | None = field(default=None, converter=convert_optional)

    def complete(self) -> None:
        if (self.kind is ForKind.THREAD_BINDING) != (self.thread_binding is not None):
            raise IRError("a loop names a thread exactly when its kind is THREAD_BINDING")
        dtype = self.loop_var.dtype
        if self.step is None and self.min.dtype == self.extent.dtype == dtype == "int64":
            return
        if is_const(self.step, 1):
            set_field(self, "step", None)
        for name, bound in (("min", self.min), ("extent", self.extent), ("step", self.step)):
            if bound is None:
                continue
            if not dtype_info(bound.dtype).is_integer:
                raise IRError(f"the bounds of a loop are integers, not {bound.dtype}")
            if bound.dtype != dtype:
                # IntImm refuses a constant that the loop variable cannot hold.
                fitted = IntImm(dtype, bound.value) if isinstance(bound, IntImm) else bound
                set_field(self, name, cast(fitted, dtype))
        if isinstance(self.step, IntImm) and self.step.value <= 0:
            set_field(self, "step", Add(self.step, IntImm(dtype, 0)))

    @property
    def counts_up(self) -> bool:
        """Whether the step is sure to be positive."""
        return self.step is None or isinstance(self.step, IntImm)

    @property
    def hull(self) -> Range:
        """A range that holds every value of the variable."""
        if self.counts_up:
            return Range(self.min, self.extent)
        return Range(self.min + minimum(self.extent + 1, 0), maximum(self.extent, 0 - self.extent))


@node
class LaunchThread(Stmt):
    """Run `body` on `extent` threads along `thread_tag`, each with its index in `var`."""

    opens_scope: ClassVar[bool] = True

    var: Var = field(Role.BINDS)
    thread_tag: str = field(Role.DATA)
    extent: PrimExpr = field(converter=convert)
    body: Stmt

    def complete(self) -> None:
        set_field(self, "extent", cast(self.extent, self.var.dtype))


@node
class While(Stmt):
    """Run `body` for as long as `condition` holds."""

    opens_scope: ClassVar[bool] = True

    condition: PrimExpr = field(converter=as_condition)
    body: Stmt


@node
class IfThenElse(Stmt):
    """Run one of two statements."""

    opens_scope: ClassVar[bool] = True

    condition: PrimExpr = field(converter=as_condition)
    then_case: Stmt
    else_case: Stmt | None = None


@node
class Break(Stmt):
    """Leave the innermost loop."""


@node
class Continue(Stmt):
    """Go on with the innermost loop's next iteration."""


@node
class Return(Stmt):
    """Leave the function, with a result if it has one."""

    value: PrimExpr | None = field(default=None, converter=convert_optional)


@node
class Block(Stmt):
    """A unit of computation, whose axes `iter_vars` take the values `iter_values`.

    It runs where `predicate` holds; that and the values belong to the scope around it.
    `init` runs first when every reduction axis is at the start of its domain, and also
    where a loop that serves only such axes is empty.
    `reads` and `writes` are declarations: analyses that must be sound read the body.
    """

    opens_scope: ClassVar[bool] = True

    name_hint: str = field(Role.HINT)
    iter_vars: tuple[IterVar, ...] = field(Role.BINDS, converter=as_tuple)
    iter_values: tuple[PrimExpr, ...] = field(converter=convert_all)
    body: Stmt
    init: Stmt | None = None
    reads: tuple[BufferRegion, ...] = field(default=(), converter=as_tuple)
    writes: tuple[BufferRegion, ...] = field(default=(), converter=as_tuple)
    predicate: PrimExpr | None = field(default=None, converter=_guard)
    match_buffers: tuple[MatchBufferRegion, ...] = field(Role.BINDS, default=(), converter=as_tuple)
    annotations: Attrs = field(default=NO_ATTRS, converter=as_annotations)

    def complete(self) -> None:
        if len(self.iter_vars) != len(self.iter_values):
            raise IRError(
                f"block `{self.name_hint}` has {len(self.iter_vars)} axes "
                f"but {len(self.iter_values)} values for them"
            )

    @property
    def bindings(self) -> dict[Var, PrimExpr]:
        """Each axis variable with its value."""
        return {axis.var: v for axis, v in zip(self.iter_vars, self.iter_values, strict=True)}

    @property
    def is_reduction(self) -> bool:
        return any(axis.kind is IterKind.REDUCE for axis in self.iter_vars)
