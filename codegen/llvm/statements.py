"""Emit the statements of a lowered prim_func."""

from __future__ import annotations

from ...ir import children, dtype_info, find_all, tir
from ...passes.loop.buffer_layout import allocated_memory
from ...passes.loop.lower_blocks import without_step
from ...passes.loop.rewriting import constant_extent, defined_in, jumps
from ...schedule.primitives.annotate import EDGE_ROWS
from ..failures import CodegenError, Failure, refusal
from .arithmetic import to_memory
from .calls import PACKED_CALLS
from .expressions import Expressions
from .frame import Frame, Service, Unit
from .ir_builder import I32, I64, POINTER, VOID, Function, Loop, Value, global_name
from .promote_accumulators import in_registers
from .shared_routines import call_shared

_MAX_UNROLLED_COPIES = 1024
_MAX_ROW_VERSIONS = 8
_STATEMENTS_PER_BLOCK = 32
"""Outside loops. LLVM's schedulers take time and memory in the square of a block's length."""


class Statements:
    """Emits statements into one frame. `result` is where a returned value of some dtype goes."""

    def __init__(
        self, frame: Frame, result: tuple[Value, str] | None = None, is_task: bool = False
    ) -> None:
        self.frame = frame
        self.code = frame.code
        self.expressions = Expressions(frame)
        self._result = result
        self._is_task = is_task
        self._loops: list[Loop] = []
        self._last_body: tir.Stmt | None = None
        self._copies = 1

    def emit(self, stmt: tir.Stmt) -> None:
        try:
            self._emit(stmt)
        except CodegenError as error:
            raise error.located(stmt.span) from None

    def _emit(self, stmt: tir.Stmt) -> None:
        frame, code, value = self.frame, self.code, self.expressions.value
        match stmt:
            case tir.BufferStore():
                self.expressions.store(stmt)
            case tir.SeqStmt():
                for count, part in enumerate(stmt.seq, 1):
                    self.emit(part)
                    if count % _STATEMENTS_PER_BLOCK == 0 and not self._loops:
                        code.cut()
            case tir.For():
                self._loop(stmt)
            case tir.IfThenElse():
                self._branch(stmt)
            case tir.Bind():
                self.expressions.bind(stmt.var, value(stmt.value))
            case tir.AllocBuffer() | tir.Allocate():
                pointer, dtype, count = allocated_memory(stmt)
                elements = self.expressions.element_count(count)
                frame.allocate(pointer, elements, dtype_info(dtype).itemsize, stmt)
                if isinstance(stmt, tir.AllocBuffer):
                    frame.owners[pointer] = stmt.buffer
            case tir.AllocateConst():
                name = code.module.data(stmt.data.numpy().tobytes())
                frame.values[stmt.buffer_var] = Value(code, POINTER, name)
                frame.unit.constants.add(stmt.buffer_var)
            case tir.DeclBuffer():
                pass
            case tir.AssertStmt():
                message = stmt.message or "an assertion failed"
                frame.require(value(stmt.condition), Failure(message, stmt.error_kind, stmt))
            case tir.Evaluate():
                value(stmt.value)
            case tir.AttrStmt() | tir.BufferRealize():
                self.emit(stmt.body)
            case tir.LaunchThread():
                self.emit(tir.For(stmt.var, 0, stmt.extent, tir.ForKind.SERIAL, stmt.body))
            case tir.While():
                self._while(stmt)
            case tir.Break() | tir.Continue() if self._loops:
                loop = self._loops[-1]
                code.leave(loop.done if isinstance(stmt, tir.Break) else loop.next)
            case tir.Return():
                if stmt.value is not None and self._result is not None:
                    slot, dtype = self._result
                    code.store(to_memory(value(tir.cast(stmt.value, dtype)), dtype), slot)
                elif stmt.value is not None:
                    value(stmt.value)
                frame.leave()
            case tir.Block():
                raise refusal("a block is left in this kernel", stmt, "run tir.LowerOpaqueBlock")
            case _:
                raise refusal(f"a {type(stmt).__name__} cannot stand here", stmt)

    def _branch(self, branch: tir.IfThenElse) -> None:
        condition = self.expressions.value(branch.condition)
        if condition.known is not None:
            self.emit(branch.then_case if condition.known else branch.else_case or tir.Evaluate(0))
            return

        def arm(stmt: tir.Stmt) -> Value:
            self.emit(stmt)
            return self.code.fresh(VOID)

        self.frame.survey.note_branch()
        if (other := branch.else_case) is None:
            with self.code.when(condition):
                self.emit(branch.then_case)
        else:
            self.code.choose(condition, lambda: arm(branch.then_case), lambda: arm(other))

    def _while(self, stmt: tir.While) -> None:
        code = self.code
        loop, body = (
            Loop(self.frame.depth, code.label("while"), code.label("done")),
            code.label("do"),
        )
        self.frame.survey.note_while_loop()
        code.jump(loop.next)
        code.begin(loop.next)
        code.branch(self.expressions.value(stmt.condition), body, loop.done)
        code.begin(body)
        self._body(stmt.body, loop)
        code.jump(loop.next)
        code.begin(loop.done)

    def _body(self, body: tir.Stmt, loop: Loop) -> None:
        self._loops.append(loop)
        self._last_body = body
        self.emit(body)
        self._loops.pop()

    def _loop(self, loop: tir.For) -> None:
        if loop.step is not None:
            self.emit(without_step(loop))
            return
        start, extent = map(self.expressions.value, (loop.min, loop.extent))
        count = constant_extent(loop)
        is_parallel = loop.kind is tir.ForKind.PARALLEL and not self._is_task
        if is_parallel and _can_be_shared(loop, self.frame.unit):
            self._parallel(loop, start, extent)
        elif _has_row_versions(loop):
            if not call_shared(
                self.expressions, loop, lambda frame, x: Statements(frame)._versions(x)
            ):
                self._versions(loop)
        elif (
            loop.kind is tir.ForKind.UNROLLED
            and count is not None
            and count * self._copies <= _MAX_UNROLLED_COPIES
            and not jumps(loop.body)
        ):
            outer, self._copies = self._copies, self._copies * count
            for position in range(count):
                self.frame.values[loop.loop_var] = start + position
                self.emit(loop.body)
            self._copies = outer
        else:
            with in_registers(self.frame, loop):
                self._serial(loop, start, start + extent)

    def _versions(self, loop: tir.For) -> None:
        """Emit an edge tile's versions. One row has too little arithmetic to hide prefetches."""
        start = self.expressions.value(loop.min)
        for position in range(constant_extent(loop) or 0):
            self.frame.values[loop.loop_var] = start + position
            with self.frame.prefetcher.muted(position == 0 and loop.annotations[EDGE_ROWS] == 1):
                self.emit(loop.body)

    def _serial(self, loop: tir.For, start: Value, stop: Value) -> None:
        prefetcher, is_signed = self.frame.prefetcher, dtype_info(loop.loop_var.dtype).kind == "int"
        with (
            prefetcher.around(loop, stop - start),
            self.code.loop(start, stop, is_signed, loop is self._last_body) as counting,
            self.frame.survey.inside(loop),
        ):
            self.frame.values[loop.loop_var] = counting.counter
            self._body(loop.body, counting)
            prefetcher.end_iteration(loop)

    def _parallel(self, loop: tir.For, start: Value, extent: Value) -> None:
        """Hand the loop to the pool, as a task and a closure of the values that it needs."""
        frame, code = self.frame, self.code
        inner = defined_in(loop)
        used = find_all(loop.body, tir.Var)
        used += find_all([frame.owners[var].shape for var in used if var in frame.owners], tir.Var)
        needed = dict.fromkeys(var for var in used if var in frame.values and var not in inner)
        captured = [frame.depth, start, *[frame.values[var] for var in needed]]
        # Constants are written into the task, where they fold.
        passed = [value for value in captured if value.known is None]
        layout = f"{{{', '.join(str(value.type) for value in passed)}}}"
        closure = code.stack(layout, align=64)
        for position, value in enumerate(passed):
            code.store(value, _field(code, layout, closure, position))
        worker = self._worker(loop, start, list(needed))
        task = Function(code.module, f"{worker}.task", I32)
        fields, begin, end, context = map(task.parameter, (POINTER, I64, I64, POINTER))
        depth, *rest = (
            task.load(value.type, _field(task, layout, fields, position))
            for position, value in enumerate(passed)
        )
        task.emit(f"ret {task.call(I32, worker, [context, depth, begin, end, *rest])}")
        # As in a serial loop, the bounds decide: their difference may have wrapped.
        less = "slt" if dtype_info(loop.loop_var.dtype).kind == "int" else "ult"
        count = start.compare(less, start + extent).select(extent.resize("i64", signed=False), 0)
        arguments = frame.context, Value(code, POINTER, global_name(task.name)), closure, count
        frame.propagate(frame.service(Service.PARALLEL_FOR, I32, *arguments))

    def _worker(self, loop: tir.For, start: Value, needed: list[tir.Var]) -> str:
        """A function that runs some iterations. Its parameters say which pointers do not alias."""
        outer = self.frame
        name = f"{self.code.name}.loop{len(self.code.module.functions)}"
        frame = Frame(outer.unit, name, outer.stack_budget)
        code = frame.code
        code.attributes += " noinline"
        begin, end = code.parameter(I64), code.parameter(I64)

        def receive(value: Value, noalias: bool = False) -> Value:
            if value.known is None:
                return code.parameter(value.type, noalias)
            return code.constant(value.type, value.known)

        first = receive(start)
        distinct = outer.distinct if outer.derived.isdisjoint(needed) else ()
        frame.values = {var: receive(outer.values[var], var in distinct) for var in needed}
        frame.distinct.update(var for var in needed if var in distinct)
        frame.owners, frame.derived = dict(outer.owners), set(outer.derived)
        bounds = [bound.resize(first.type.scalar) + first for bound in (begin, end)]
        Statements(frame, is_task=True)._serial(loop, *bounds)
        frame.finish()
        return name


def _has_row_versions(loop: tir.For) -> bool:
    is_short = 0 < (constant_extent(loop) or 0) <= _MAX_ROW_VERSIONS
    return EDGE_ROWS in loop.annotations and is_short and not jumps(loop.body)


def _field(code: Function, layout: str, record: Value, position: int) -> Value:
    return code.pure(POINTER, f"getelementptr {layout}, {record}, i32 0, i32 {position}")


def _can_be_shared(loop: tir.For, unit: Unit) -> bool:
    """Whether other threads may run the iterations: none ends the loop, or calls Python."""
    if _breaks(loop.body) or find_all(loop.body, tir.Return):
        return False
    bodies = [loop.body, *(callee.body for callee in unit.graph.reached_from(loop.body))]
    return not any(call.op in PACKED_CALLS for call in find_all(bodies, tir.Call))


def _breaks(stmt: tir.Stmt) -> bool:
    if isinstance(stmt, (tir.For, tir.While)):
        return False
    inner = [each for each in children(stmt) if isinstance(each, tir.Stmt)]
    return isinstance(stmt, tir.Break) or any(map(_breaks, inner))
