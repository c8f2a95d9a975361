"""The frames of prim_funcs, blocks and thread launches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, ClassVar

from ...ir import Diagnostic, IRError, find_all, substitute, tir
from ...ir.node import set_child, set_field
from .core import UNNAMED, enclosing
from .function import FunctionFrame, add_attributes
from .statements import LoopFrame, StatementFrame, emit

_DECLARATIONS = (tir.AllocBuffer, tir.DeclBuffer)


class OwnerFrame(StatementFrame):
    """A function or a block, which owns buffers that are allocated before its body runs."""

    def __init__(self) -> None:
        StatementFrame.__init__(self)
        self.allocations: list[tir.AllocBuffer | tir.DeclBuffer] = []
        self.annotations: dict[str, Any] = {}

    def add_annotations(self, entries: Mapping[str, Any]) -> None:
        add_attributes(self.annotations, entries)


def allocate_at_top(allocation: tir.AllocBuffer) -> None:
    """Allocate at the top of the block or function, unless the size depends on inner values."""
    owner = enclosing(OwnerFrame, "T.alloc_buffer")
    frames = owner.builder.frames
    buffer = allocation.buffer
    sizes = [size for size in (*buffer.shape, *buffer.strides) if type(size) is not tir.IntImm]
    if sizes:
        inner = {
            id(var)
            for frame in frames[frames.index(owner) :]
            if isinstance(frame, StatementFrame)
            for var in frame.defined_variables()
        }
        if find_all(sizes, tir.BufferLoad) or any(id(v) in inner for v in find_all(sizes, tir.Var)):
            emit(allocation)
            return
    set_field(allocation, "span", owner.builder.span)
    owner.allocations.append(allocation)


class PrimFuncFrame(OwnerFrame, FunctionFrame):
    """A prim_func under construction."""

    description: ClassVar[str] = "a T.prim_func"
    size_dtype: ClassVar[str] = "int32"

    def __init__(self, private: bool = False) -> None:
        OwnerFrame.__init__(self)
        FunctionFrame.__init__(self, private)
        self.params: list[tir.Buffer | tir.Var] = []
        self.ret_type: str | tir.PointerType | None = None
        self.thread_tags: dict[tir.Var, str] = {}
        self.launched: set[tir.Var] = set()
        self.undeclared_views: set[tir.Buffer] = set()
        """The views made by `T.Buffer(..., data=...)`, which emits no statement."""
        self._pointer_views: dict[tir.Var, tir.Buffer] = {}

    def position_of(self, param: object) -> int | None:
        return next((index for index, each in enumerate(self.params) if each is param), None)

    def match_parameter(self, handle: tir.Var, buffer: tir.Buffer) -> tir.Buffer:
        """Put `buffer` in the place of the parameter `handle`, which becomes its pointer."""
        position = self.position_of(handle)
        if position is None or handle.dtype != "handle":
            raise IRError(
                Diagnostic(
                    f"`{handle.name}` is not a T.handle parameter that still lacks a buffer",
                    help="for a view of a pointer, use T.decl_buffer(..., data=...)",
                )
            )
        if buffer.data.name == UNNAMED:
            # The function is still being built, so the handle can be completed in place. That keeps
            # every use of it valid without a pass over the body.
            set_child(handle, "pointer", buffer.data.pointer)
            set_field(handle, "name", UNNAMED)
            set_child(buffer, "data", handle)
        self.params[position] = buffer
        return buffer

    def declare_if_view(self, buffer: tir.Buffer) -> None:
        if buffer in self.undeclared_views:
            self.undeclared_views.remove(buffer)
            emit(tir.DeclBuffer(buffer))

    def view_of(self, pointer: tir.Var) -> tir.Buffer | None:
        """The buffer that an allocation's pointer stands for, as it did in the early dialect."""
        if pointer not in self._pointer_views:
            for statements, index, statement in self.open_statements():
                if isinstance(statement, tir.Allocate) and statement.buffer_var is pointer:
                    shape, dtype = statement.extents, statement.dtype
                elif isinstance(statement, tir.AllocateConst) and statement.buffer_var is pointer:
                    shape, dtype = statement.data.shape, statement.data.dtype
                else:
                    continue
                view = tir.Buffer(pointer.name, dtype, shape, pointer, span=pointer.span)
                statements.insert(index + 1, tir.DeclBuffer(view, span=statement.span))
                self._pointer_views[pointer] = view
                break
        return self._pointer_views.get(pointer)

    def open_statements(self) -> Iterator[tuple[list[tir.Stmt], int, tir.Stmt]]:
        """Yield each statement that is in scope here, with its list and its index in that list."""
        for frame in self.builder.frames:
            for listed in (getattr(frame, "allocations", []), getattr(frame, "statements", [])):
                for index, statement in enumerate(listed):
                    yield listed, index, statement

    def has_declared(self, buffer: tir.Buffer) -> bool:
        blocks = [frame for frame in self.builder.frames if isinstance(frame, BlockFrame)]
        declarations = chain(
            (match for block in blocks for match in block.match_buffers),
            (each for _, _, each in self.open_statements() if isinstance(each, _DECLARATIONS)),
        )
        is_parameter = self.position_of(buffer) is not None
        return is_parameter or any(each.buffer is buffer for each in declarations)

    def has_defined(self, pointer: tir.Var) -> bool:
        """Whether a parameter, or a statement whose scope is open, gives `pointer` its value."""
        definers = chain(self.params, (each for _, _, each in self.open_statements()))
        return any(_defined_by(each) is pointer for each in definers)

    def returning(self, value: Any) -> tir.Return:
        """Build a `return`, converting a Python number to the function's result type."""
        if isinstance(value, (int, float)) and isinstance(self.ret_type, str):
            value = tir.cast(value, self.ret_type)
        return tir.Return(value)

    def close(self) -> None:
        body = tir.seq([*self.allocations, *self.statements])
        if self.annotations:
            body = tir.Block("root", (), (), body, annotations=self.annotations, span=self.span)
        attrs = self.final_attributes()
        self.deliver(tir.PrimFunc(self.params, body, self.ret_type, attrs, span=self.span))


def _defined_by(definer: tir.Stmt | tir.Buffer | tir.Var) -> Any:
    match definer:
        case tir.Buffer(data=var) | tir.AllocBuffer(buffer=tir.Buffer(data=var)):
            return var
        case tir.Bind(var=var) | tir.Allocate(buffer_var=var) | tir.AllocateConst(buffer_var=var):
            return var
        case _:
            return definer


class BlockFrame(OwnerFrame):
    """A block. The regions that it does not declare are inferred from its body."""

    description: ClassVar[str] = "a `with T.block(...):`"

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.axes: list[tir.IterVar] = []
        self.values: list[tir.PrimExpr] = []
        self.match_buffers: list[tir.MatchBufferRegion] = []
        self.parts: dict[str, Any] = {}
        """Those of init, reads, writes and predicate that are given."""

    def add_axis(self, kind: tir.IterKind, domain: tir.Range | None, value: Any, dtype: str) -> Any:
        var = tir.Var(UNNAMED, dtype)
        self.axes.append(tir.IterVar(domain, var, kind, span=self.builder.span))
        self.values.append(value)
        return var

    def set_part(self, part: str, value: Any, spelling: str) -> None:
        if part in self.parts:
            raise IRError(f"the block `{self.name}` already has a {spelling}")
        self.parts[part] = value

    def domain_of(self, var: Any) -> tir.Range:
        """The range of a loop, or of an outer block's axis, around this block."""
        for frame in reversed(self.builder.frames):
            if isinstance(frame, LoopFrame):
                if isinstance(var, tir.Var) and var in frame.ranges:
                    return frame.ranges[var]
            elif isinstance(frame, LaunchFrame):
                if frame.var is var:
                    return tir.Range(0, frame.extent)
            elif isinstance(frame, BlockFrame):
                for axis in frame.axes:
                    if axis.var is var and axis.dom is not None:
                        return axis.dom
        raise IRError(
            Diagnostic(
                f"T.axis.remap takes loop variables, and `{var!r}` is not one",
                help="bind an expression with T.axis.spatial(extent, value) or T.axis.reduce",
            )
        )

    def _settle_own_buffers(self) -> None:
        """Drop a block's own buffers from its regions, which may mention only outer buffers."""
        own = {
            each.buffer
            for each in (*self.allocations, *self.statements)
            if isinstance(each, _DECLARATIONS)
        }
        if not own:
            return
        for part in self.parts.keys() & {"reads", "writes"}:
            self.parts[part] = [each for each in self.parts[part] if each.buffer not in own]
        needed = set(find_all([self.parts.get("init"), self.match_buffers], tir.Buffer))
        for allocation in self.allocations:
            if allocation.buffer in needed:
                emit(allocation)
        self.allocations = [each for each in self.allocations if each.buffer not in needed]

    def _widen_regions(self) -> None:
        """A declared range that mentions a variable of the body becomes the whole axis."""
        own = {id(var) for var in self.defined_variables()}

        def widened(extent: tir.PrimExpr, each: tir.Range) -> tir.Range:
            is_inner = any(id(var) in own for var in find_all(each, tir.Var))
            return tir.Range(0, extent) if is_inner else each

        for part in self.parts.keys() & {"reads", "writes"} if own else ():
            self.parts[part] = [
                each.replace(region=list(map(widened, each.buffer.shape, each.region)))
                for each in self.parts[part]
            ]

    def wrap(self, body: tir.Stmt) -> tir.Stmt:
        self._settle_own_buffers()
        self._widen_regions()
        block = tir.Block(
            self.name,
            self.axes,
            self.values,
            tir.seq([*self.allocations, body]) if self.allocations else body,
            match_buffers=self.match_buffers,
            annotations=self.annotations,
            span=self.span,
            **self.parts,
        )
        if "reads" not in self.parts or "writes" not in self.parts:
            from ...analysis import infer_block_regions

            for part, regions in zip(("reads", "writes"), infer_block_regions(block), strict=True):
                if part not in self.parts:
                    set_child(block, part, tuple(regions))
        return block


class InitFrame(StatementFrame):
    """The `init` statement of a reduction block."""

    def open(self) -> Any:
        self._block = enclosing(BlockFrame, "T.init")
        self._block.set_part("init", None, "T.init")
        return self

    def close(self) -> None:
        self._block.parts["init"] = tir.seq(self.statements)


class LaunchFrame(StatementFrame):
    """Threads along one axis. A script may launch one `T.env_thread` several times."""

    def __init__(self, var: tir.Var, thread_tag: str, extent: Any) -> None:
        super().__init__()
        self.var = var
        self.extent = tir.cast(extent, var.dtype)
        self._thread_tag = thread_tag

    def open(self) -> Any:
        function = self.builder.find(PrimFuncFrame)
        self._is_repeat = function is not None and self.var in function.launched
        if function is not None:
            function.launched.add(self.var)
        return self.var

    def wrap(self, body: tir.Stmt) -> tir.Stmt:
        var = self.var
        if self._is_repeat:
            var = var.replace()
            body = substitute(body, {self.var: var})
        return tir.LaunchThread(var, self._thread_tag, self.extent, body)

    def defined_variables(self) -> list[tir.Var]:
        return [self.var, *super().defined_variables()]
