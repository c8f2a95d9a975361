"""Emit one device kernel as C."""

from __future__ import annotations

import math
from collections.abc import Mapping
from hashlib import sha256
from typing import NamedTuple

from ...analysis.arith import can_prove
from ...ir import dtype_info, substitute, tir
from ...passes.loop.buffer_layout import allocated_memory
from ...passes.loop.devices.launches import (
    THREAD_AXES,
    has_barrier,
    is_barrier,
    launches_in,
    scope_of,
)
from ...passes.loop.rewriting import constant_extent, variables_in, walk_statements
from ...runtime.drivers import KERNEL_NAME
from ..failures import CodegenError, Failure, refusal
from ..fma import as_multiply_add
from .dialects import DYNAMIC_SHARED, Dialect
from .expressions import Expressions, Pointer
from .failure_votes import voting_statements
from .scalars import c_type

_MAX_UNROLLED = 64
_ALIGNMENT = 16


class KernelSource(NamedTuple):
    """A kernel's code, the dtype that each argument is passed as, and what its statuses mean.

    A pointer is passed as memory and a byte offset. With failures, an `int32` status follows.
    """

    dialect: Dialect
    helpers: Mapping[str, str]
    tables: list[str]
    attributes: str
    function: str
    """The parameters and the body."""
    signature: list[str]
    failures: list[Failure]
    dynamic_shared_bytes: int

    @property
    def text(self) -> str:
        """A program of this kernel alone."""
        return program_text({KERNEL_NAME: self})

    @property
    def digest(self) -> str:
        return sha256(self.text.encode()).hexdigest()


def program_text(kernels: Mapping[str, KernelSource]) -> str:
    """One source for some kernels of one dialect, by name. At most one may have tables."""
    dialect = next(iter(kernels.values())).dialect
    helpers = {name: text for each in kernels.values() for name, text in each.helpers.items()}
    parts = [dialect.preamble, *helpers.values()]
    for name, each in kernels.items():
        parts += [*each.tables, f"{dialect.kernel} {each.attributes}{name}{each.function}"]
    return "\n".join(parts)


def passed_as(dtype: str) -> str:
    info = dtype_info(dtype)
    if info.is_float:
        return "float64" if info.bits == 64 else "float32"
    return "handle" if info.kind == "handle" else "int64"


def emit_source(func: tir.PrimFunc, dialect: Dialect) -> KernelSource:
    """The source of a kernel that `SplitHostDevice` made."""
    try:
        source = _Emitter(func, dialect, set()).source()
        votes = voting_statements(func.body) if source.failures else set()
        return _Emitter(func, dialect, votes).source() if votes else source
    except CodegenError as error:
        raise error.located(func.span) from None


class _Array(NamedTuple):
    """An allocation inside a kernel. Its `size` in bytes is a multiple of its alignment."""

    pointer: tir.Var
    element: str
    length: int
    size: int
    space: str


def _array(stmt: tir.AllocBuffer | tir.Allocate) -> _Array:
    pointer, dtype, count = allocated_memory(stmt)
    if not isinstance(count, tir.IntImm):
        raise refusal(f"`{pointer.name}` needs a constant size on a device", stmt)
    info, elements = dtype_info(dtype), max(count.value, 1)
    size = -(-elements * info.itemsize // _ALIGNMENT) * _ALIGNMENT
    space = "shared" if scope_of(pointer) == "shared" else "local"
    return _Array(pointer, c_type(dtype), elements * info.lanes, size, space)


class _Emitter(Expressions):
    def __init__(self, func: tir.PrimFunc, dialect: Dialect, votes: set[tir.Stmt]) -> None:
        super().__init__(dialect, has_barrier(func.body))
        self._func = func
        self._votes = votes
        self._tables: list[str] = []
        self._dynamic_bytes = 0
        for launch in launches_in(func.body):
            self._assume_it_runs(launch.extent)

    def _assume_it_runs(self, extent: tir.PrimExpr) -> None:
        """Fused loops divide by sizes, but have no iteration if one of those is zero."""
        for size in variables_in(extent):
            if size.is_size_var and can_prove(substitute(extent, {size: 0}) <= 0):
                self.launched.assume(size > 0)

    def source(self) -> KernelSource:
        dialect, variables = self.dialect, [p for p in self._func.params if isinstance(p, tir.Var)]
        if len(variables) != len(self._func.params):
            raise refusal("the parameters of a device kernel are pointers and scalars", self._func)
        parameters = [self._receive(var) for var in variables]
        # OpenCL allows shared memory only at a kernel's outermost level.
        kinds = tir.AllocBuffer, tir.Allocate
        arrays = [_array(s) for s in walk_statements(self._func.body) if isinstance(s, kinds)]
        shared_bytes = sum(each.size for each in arrays if each.space == "shared")
        for each in arrays:
            self._allocate(each, shared_bytes > dialect.max_static_shared)
        if self._has_barriers:
            self.line("i32 failed = 0;")
        if self._votes:
            # Without `volatile`, PoCL's compiler lets each thread keep the value that it stored.
            self.line(f"{dialect.shared_array} volatile i32 any_failed;")
            self.line(f"any_failed = 0; {dialect.barrier}")
        self._statement(self._func.body)
        if self.failures:
            parameters.append(f"{dialect.pointer_spaces['global']}i32 *status")
        function = "\n".join([f"({', '.join(parameters)}) {{", *self.lines, "}\n"])
        signature = [passed_as(var.dtype) for var in variables]
        code = self.scalars.helpers, self._tables, self._block_size(), function
        return KernelSource(dialect, *code, signature, self.failures, self._dynamic_bytes)

    def _block_size(self) -> str:
        """Declare the block size.

        A compiler might otherwise use too many registers for a large block.
        """
        extents = {launch.thread_tag: launch.extent for launch in launches_in(self._func.body)}
        one = tir.const(1, "int64")
        sizes = [extents.get(tag, one) for tag in THREAD_AXES if tag.startswith("threadIdx")]
        known = [size.value for size in sizes if isinstance(size, tir.IntImm) and size.value > 0]
        if len(known) < len(sizes):
            return ""
        return self.dialect.block_size.format(*known, total=math.prod(known)) + " "

    def _receive(self, var: tir.Var) -> str:
        name, passed = self.name(var.name), passed_as(var.dtype)
        if passed != "handle":
            value = self.scalars.convert(name, passed, var.dtype)
            self.values[var] = [self.named(value, var.dtype, var.name)]
            return f"{c_type(passed)} {name}"
        space, typed = self.dialect.pointer_spaces["global"], self.name(var.name)
        has_dtype = var.pointer is not None and var.pointer.dtype not in ("void", "handle")
        element = c_type(var.pointer.dtype) if var.pointer and has_dtype else "u8"
        self.line(f"{space}{element} *{typed} = ({space}{element} *)({name} + {name}offset);")
        self.pointers[var] = Pointer(typed, element, "global")
        return f"{space}u8 *{name}, i64 {name}offset"

    def _allocate(self, array: _Array, shared_is_dynamic: bool) -> None:
        name, element = self.name(array.pointer.name), array.element
        aligned = f"__attribute__((aligned({_ALIGNMENT})))"
        prefix = f"{self.dialect.shared_array} " * (array.space == "shared")
        if prefix and shared_is_dynamic:
            self.scalars.helpers[DYNAMIC_SHARED] = (
                f"extern {prefix}u8 {DYNAMIC_SHARED}[] {aligned};\n"
            )
            self.line(
                f"{element} *{name} = ({element} *)({DYNAMIC_SHARED} + {self._dynamic_bytes});"
            )
            self._dynamic_bytes += array.size
        else:
            self.line(f"{prefix}{element} {name}[{array.length}] {aligned};")
        self.pointers[array.pointer] = Pointer(name, element, array.space)

    def _statement(self, stmt: tir.Stmt) -> None:
        try:
            self._emit_statement(stmt)
        except CodegenError as error:
            raise error.located(stmt.span) from None

    def _emit_statement(self, stmt: tir.Stmt) -> None:
        match stmt:
            case tir.SeqStmt():
                for part in stmt.seq:
                    self._statement(part)
            case tir.BufferStore():
                self._store(stmt)
            case tir.For(thread_binding=None, step=None):
                self._loop(stmt)
            case tir.LaunchThread():
                group, _, axis = stmt.thread_tag.partition(".")
                form = (
                    self.dialect.block_index if group == "blockIdx" else self.dialect.thread_index
                )
                index = form.format(axis=axis, number="xyz".index(axis))
                self.values[stmt.var] = [self.named(index, stmt.var.dtype, stmt.var.name)]
                self._statement(stmt.body)
            case tir.IfThenElse():
                condition = self.scalar(stmt.condition)
                self._vote(stmt)
                with self.braces(f"if ({condition})"):
                    self._statement(stmt.then_case)
                if stmt.else_case is not None:
                    with self.braces("else"):
                        self._statement(stmt.else_case)
            case tir.While():
                self._while(stmt)
            case tir.Bind():
                self.bind(stmt.var, stmt.value)
            case tir.AssertStmt():
                failure = Failure(stmt.message or "an assertion failed", stmt.error_kind, stmt)
                self.require(self.scalar(stmt.condition), failure)
            case tir.Evaluate() if is_barrier(stmt):
                self.line(self.dialect.barrier)
                self.forget_memory()
            case tir.Evaluate(value=tir.Call(op="assume")):
                pass
            case tir.Evaluate():
                self.value(stmt.value)
            case tir.AllocateConst():
                self._table(stmt)
            case tir.AttrStmt():
                self._statement(stmt.body)
            case tir.Break() | tir.Continue() | tir.Return():
                self.line(f"{type(stmt).__name__.lower()};")
            case tir.AllocBuffer() | tir.Allocate() | tir.DeclBuffer():
                pass
            case _:
                raise refusal(f"this {type(stmt).__name__} has not been lowered for a device", stmt)

    def _vote(self, stmt: tir.Stmt) -> None:
        """End the whole block if one of its threads has failed, where `stmt` needs that."""
        if stmt in self._votes:
            barrier = self.dialect.barrier
            self.line(f"if (failed) any_failed = 1; {barrier}")
            self.line(f"failed = any_failed; {barrier}")
            self.line("if (failed) return;")

    def _store(self, store: tir.BufferStore) -> None:
        terms = as_multiply_add(store)
        dtype = store.value.dtype
        values = self.value(store.value if terms is None else tir.Call(dtype, "fma", terms))
        elements, conditions = self.elements(store), self.conditions(store, len(values))
        for element, value, condition in zip(elements, values, conditions, strict=True):
            self.line(f"if ({condition}) " * bool(condition) + f"{element} = {value};")
        self.forget_memory()

    def _loop(self, loop: tir.For) -> None:
        dtype, counter = loop.loop_var.dtype, self.name(loop.loop_var.name)
        start, stop = self.scalar(loop.min), self.scalar(loop.min + loop.extent)
        self._vote(loop)
        is_tile = loop.kind in (tir.ForKind.UNROLLED, tir.ForKind.VECTORIZED)
        if is_tile and 0 < (constant_extent(loop) or 0) <= _MAX_UNROLLED:
            self.line("#pragma unroll")
        self.values[loop.loop_var] = [counter]
        self.forget_memory()
        with (
            self.braces(
                f"for ({c_type(dtype)} {counter} = {start}; {counter} < {stop}; ++{counter})"
            ),
            self.launched.constraint_scope(),
        ):
            self._assume_it_runs(loop.extent)
            self._statement(loop.body)

    def _while(self, loop: tir.While) -> None:
        self.forget_memory()
        with self.braces("for (;;)"):
            condition = self.scalar(loop.condition)
            self._vote(loop)
            self.line(f"if (!{condition}) break;")
            if self._has_barriers and not has_barrier(loop.body):
                # A thread that has failed stores nothing, so its condition would never change.
                self.line("if (failed) break;")
            self._statement(loop.body)

    def _table(self, stmt: tir.AllocateConst) -> None:
        array, name = stmt.data.numpy().reshape(-1), self.name(stmt.buffer_var.name)
        bits = array.itemsize * 8
        codes = ", ".join(f"{code:#x}" for code in array.view(f"uint{bits}").tolist() or [0])
        self._tables.append(f"{self.dialect.constant_array} u{bits} {name}[] = {{{codes}}};")
        self.pointers[stmt.buffer_var] = Pointer(name, f"u{bits}", "constant")
