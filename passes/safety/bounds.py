"""Prove or check that a kernel stays inside its buffers, and its views inside their memory."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

from ...analysis.arith import conjuncts, marked
from ...analysis.call_graph import CallGraph
from ...analysis.overlap import ParameterUses, Use
from ...ir import (
    Diagnostic,
    IRModule,
    Span,
    children,
    dtype_info,
    substitute,
    tir,
)
from ..loop.buffer_layout import byte_size, fits_in, flat_index, strides_of
from ..loop.rewriting import (
    eager_operands,
    is_stable,
    jumps,
    map_statements,
    variables_in,
    walk_statements,
)
from ..loop.schedule_status import is_check, needs_schedule
from ..manager import Pass, PassContext, PassError, module_pass
from .checks import check_at_entry, check_in_place, check_key
from .normalize_statements import for_proofs, without_nested_effects
from .pointers import Pointer, Pointers
from .scopes import Axis, Guard, Irregular, Loop, Scope, Scopes, Step, Value

_Access = tir.BufferLoad | tir.BufferStore
_JUMPS = (tir.Break, tir.Continue, tir.Return)


def InsertBoundChecks() -> Pass:
    """Check each access that cannot be proved in bounds, at the kernel's entry where possible."""
    return module_pass(lambda mod, _: _checked(mod, proves=True), name="tir.InsertBoundChecks")


def InstrumentBoundCheckers() -> Pass:
    """Check every access in place, if the option "tir.instrument_bound_checkers" is set.

    It relies on no proof and also covers Weft's own kernels, so it can expose faults in passes.
    """

    def instrument(mod: IRModule, ctx: PassContext) -> IRModule:
        is_wanted = ctx.config.get("tir.instrument_bound_checkers")
        return _checked(mod, proves=False) if is_wanted else mod

    return module_pass(instrument, name="tir.InstrumentBoundCheckers")


def _checked(mod: IRModule, proves: bool) -> IRModule:
    kernels = {name: func for name, func in mod.items() if isinstance(func, tir.PrimFunc)}
    uses = ParameterUses(kernels)
    return mod.with_functions(
        {name: _Checker(func, uses, proves).checked() for name, func in kernels.items()}
    )


class _Checker:
    """Walks one kernel in the order of its execution, and collects the checks that it needs."""

    def __init__(self, func: tir.PrimFunc, uses: ParameterUses, proves: bool) -> None:
        self._func, self._uses, self._proves = func, uses, proves
        pairs = zip(func.params, uses.of(func), strict=True)
        inputs = {p for p, use in pairs if use is Use.READ and isinstance(p, tir.Buffer)}
        self._scopes = Scopes(func, inputs)
        self._pointers = Pointers(func, uses.calls)
        # In a scheduled kernel, a data-dependent check runs on the same threads as its access.
        self._hoists_data = needs_schedule(func)
        self._has_jumps = jumps(func.body)
        self._sources: dict[tir.Buffer, tir.BufferRegion] = {}
        self._entry: dict[Hashable, tir.Stmt] = {}
        self._before: dict[Hashable, tir.Stmt] = {}
        """The checks that go before the current statement."""
        self._depth = 0
        """The number of scopes around the current statement."""
        self._masks: list[tir.PrimExpr] = []
        """The vectors that say which lanes of the current expression are evaluated."""
        self._span = func.span

    def checked(self) -> tir.PrimFunc:
        plain = for_proofs(self._func.with_body(without_nested_effects(self._func.body))).body
        body = self._sequence(plain)
        parts = tir.statements(self._func.body if body is plain else body)
        prologue = takewhile(
            lambda each: isinstance(each, tir.AllocBuffer) or is_check(each), parts
        )
        new = _missing(self._entry, prologue)
        if body is plain and not new:
            return self._func
        leading = (isinstance(each, tir.AllocBuffer) and is_stable(each) for each in parts)
        first = [*leading, False].index(False)
        return self._func.with_body(tir.seq([*parts[:first], *new, *parts[first:]]))

    # Statements

    def _sequence(self, body: tir.Stmt, *scopes: Scope) -> tir.Stmt:
        old, new = tir.statements(body), []
        with self._scopes.entering(*scopes):
            for stmt in old:
                self._span = stmt.span or self._span
                self._depth, self._before = len(self._scopes.stack), (checks := {})
                checked = self._statement(stmt)
                new += _missing(checks, takewhile(is_check, reversed(new)))
                new.append(checked)
                self._follow_jumps(stmt)
        is_same = len(new) == len(old) and all(a is b for a, b in zip(new, old, strict=True))
        return body if is_same else tir.seq(new)

    def _statement(self, stmt: tir.Stmt) -> tir.Stmt:
        if isinstance(stmt, tir.Block):
            return self._block(stmt)
        if isinstance(stmt, tir.BufferStore):
            self._expressions(stmt.value, *stmt.indices, stmt.predicate)
            self._access(stmt)
            return stmt
        self._expressions(*[each for each in children(stmt) if isinstance(each, tir.PrimExpr)])
        self._pointers.define(stmt)
        inside: Sequence[Scope] = ()
        match stmt:
            case tir.Bind():
                self._scopes.add(Value(stmt.var, stmt.value))
            case tir.AssertStmt() if is_stable(stmt.condition) and stmt.error_kind != "IndexError":
                self._scopes.add(Guard(stmt.condition))
            case tir.AssertStmt():
                self._scopes.assume(stmt.condition)
            case tir.IfThenElse():
                taken, other = Guard(stmt.condition), Guard(tir.logical_not(stmt.condition))
                then_case = self._sequence(stmt.then_case, taken)
                else_case = (
                    None if stmt.else_case is None else self._sequence(stmt.else_case, other)
                )
                is_same = then_case is stmt.then_case and else_case is stmt.else_case
                return stmt if is_same else stmt.replace(then_case=then_case, else_case=else_case)
            case tir.For():
                self._require_length(stmt)
                ends_early = self._has_jumps and _leaves(stmt.body, (tir.Break, tir.Return))
                inside = [*self._iterations(stmt), *[Irregular()] * ends_early]
            case tir.LaunchThread():
                inside = [Loop(stmt.var, tir.const(0, stmt.var.dtype), stmt.extent)]
            case tir.While():
                inside = [Irregular(), Guard(stmt.condition)]
        return map_statements(stmt, lambda body: self._sequence(body, *inside))

    def _require_length(self, loop: tir.For) -> None:
        """Require a valid extent. A negative start plus extent may wrap to a huge stop."""
        start, extent, proves = loop.min, loop.extent, self._scopes.proves
        if start.dtype not in ("int32", "int64") or proves(start >= 0) or proves(extent >= 0):
            return
        if self._proves and (loop.step is None or proves(loop.step > 0)):
            message = f"the length of the loop over `{loop.loop_var.name}` overflows {start.dtype}"
            is_sane = tir.logical_or(extent >= 0, marked(start + extent) <= start)
            self._check(is_sane, message, loop.span)

    def _iterations(self, loop: tir.For) -> list[Scope]:
        if loop.step is None:
            return [Loop(loop.loop_var, loop.min, loop.extent)]
        if not self._scopes.proves(loop.step > 0):
            return [Irregular()]
        count = loop.loop_var.replace()
        return [
            Guard(loop.min < loop.min + loop.extent),
            Loop(count, tir.const(0, count.dtype), (loop.extent - 1) // loop.step + 1),
            Step(loop.loop_var, loop.min + count * loop.step),
        ]

    def _follow_jumps(self, stmt: tir.Stmt) -> None:
        """Record the conditions under which the statements after `stmt` run."""
        if not self._has_jumps or not _leaves(stmt, _JUMPS):
            return
        match stmt:
            case tir.IfThenElse(else_case=None) if _ends_in_jump(stmt.then_case):
                self._scopes.add(Guard(tir.logical_not(stmt.condition)))
            case _:
                self._scopes.add(Irregular())

    def _block(self, block: tir.Block) -> tir.Stmt:
        self._expressions(block.predicate)
        with self._scopes.entering(*map(Guard, conjuncts(block.predicate))):
            self._expressions(*block.iter_values)
            axes = {var: tir.cast(value, var.dtype) for var, value in block.bindings.items()}
            for axis in block.iter_vars if self._proves else ():
                self._require_in_domain(block, axis, axes)
            for var, value in axes.items():
                self._scopes.add(Axis(var, value))
            for match in block.match_buffers:
                self._match(match)
            body = self._sequence(block.body)
            init = None if block.init is None else self._init(block, block.init)
        is_same = body is block.body and init is block.init
        return block if is_same else block.replace(body=body, init=init)

    def _require_in_domain(self, block: tir.Block, axis: tir.IterVar, axes: Any) -> None:
        """Require an axis to stay in its domain, since schedules rebuild loops from the domains."""
        if axis.dom is not None:
            value, span = axes[axis.var], substitute(axis.dom, axes)
            message = f"the axis `{axis.var.name}` of block `{block.name_hint}` leaves its domain"
            if not self._holds(_within(value, span.min, span.stop)):
                self._check(self._exactly_within(value, span.min, span.stop), message, block.span)

    def _init(self, block: tir.Block, init: tir.Stmt) -> tir.Stmt:
        """An `init` runs at the start of the reduction, even if a loop of that is empty."""
        pairs = list(zip(block.iter_vars, block.iter_values, strict=True))
        reduced = {axis.var: axis for axis, _ in pairs if axis.kind is tir.IterKind.REDUCE}
        spatial = variables_in([value for axis, value in pairs if axis.var not in reduced])
        steps = variables_in([value for axis, value in pairs if axis.var in reduced]) - spatial
        outer, self._scopes = self._scopes, Scopes(self._func, self._scopes.inputs)
        steps &= {each.var for each in outer.stack if isinstance(each, Loop)}
        for scope in outer.stack:
            if isinstance(scope, Loop) and scope.var in steps:
                self._scopes.add(Value(scope.var, scope.start))
            elif (
                isinstance(scope, Value)
                and scope.var in reduced
                and (dom := reduced[scope.var].dom)
            ):
                self._scopes.add(Axis(scope.var, tir.cast(dom.min, scope.var.dtype)))
            elif not isinstance(scope, Guard) or variables_in(scope.condition).isdisjoint(steps):
                self._scopes.add(scope)
        init = self._sequence(init)
        self._scopes = outer
        return init

    def _match(self, match: tir.MatchBufferRegion) -> None:
        view, source, region = match.buffer, match.source.buffer, match.source.region
        self._sources[view] = match.source
        self._expressions(*[part for span in region for part in (span.min, span.extent)])
        first, dropped = source[[span.min for span in region]], len(region) - len(view.shape)
        pairs = [
            *zip(view.shape, [span.extent for span in region[dropped:]], strict=False),
            *zip(view.strides, strides_of(source)[dropped:], strict=False),
            (view.elem_offset, flat_index(source, first.indices)),
        ]
        for var, value in pairs:
            if isinstance(var, tir.Var) and var not in variables_in(value):
                self._scopes.add(Value(var, tir.cast(value, var.dtype)))
        has_offset = isinstance(view.elem_offset, tir.Var)
        start = source.data if has_offset else tir.Call("handle", "address_of", [first])
        self._pointers.bind(view.data, start)

    # Expressions

    def _expressions(self, *values: tir.PrimExpr | None) -> None:
        """Visit the accesses and calls in `values`, each after its operands."""
        pending: list[tuple[Any, bool]] = [(v, False) for v in reversed(values) if v is not None]
        while pending:
            value, is_ready = pending.pop()
            if is_ready:
                self._operation(value)
            elif isinstance(value, tir.Call) and value.op == "address_of":
                inside = children(value.args[0])
                pending += [(e, False) for e in inside if isinstance(e, tir.PrimExpr)]
            elif not isinstance(value, (tir.Var, tir.IntImm, tir.FloatImm)):
                pending.append((value, True))
                pending += [(each, False) for each in reversed(eager_operands(value))]

    def _operation(self, value: tir.PrimExpr) -> None:
        match value:
            case tir.BufferLoad():
                self._access(value)
            case tir.Call(op="if_then_else", args=(condition, chosen, other)):
                self._expression_if(condition, chosen)
                self._expression_if(tir.Not(condition), other)
            case tir.Logical() if len(eager_operands(value)) == 1:
                is_and = isinstance(value, tir.And)
                self._expression_if(value.a if is_and else tir.Not(value.a), value.b)
            case tir.Let():
                self._pointers.define(tir.Bind(value.var, value.value))
                with self._scopes.entering(Value(value.var, value.value)):
                    self._expressions(value.body)
            case tir.Call() if (callee := self._uses.calls.callee(value)) is not None:
                self._call(value, callee)

    def _expression_if(self, condition: tir.PrimExpr, value: tir.PrimExpr) -> None:
        if is_stable(value):
            return
        if dtype_info(condition.dtype).is_vector:
            self._masks.append(condition)
            self._expressions(value)
            self._masks.pop()
        else:
            with self._scopes.entering(Guard(tir.cast(condition, "bool"))):
                self._expressions(value)

    @contextmanager
    def _each_lane(self, access: _Access) -> Iterator[list[tir.PrimExpr]]:
        """Enter the scope of the active lanes of `access`, and yield one lane's scalar indices."""
        lanes = max(dtype_info(each.dtype).lanes for each in (tir.convert(0), *access.indices))
        masks = [*self._masks, *([] if access.predicate is None else [access.predicate])]
        lane = tir.Var("lane", "int32")
        scopes: list[Scope] = [Loop(lane, tir.convert(0), tir.convert(lanes))] * (lanes > 1)
        for mask in masks:
            count = dtype_info(mask.dtype).lanes
            if count not in (1, lanes):
                # An element is accessed if any active lane of a vector of another length may need
                # it.
                scopes.append(Loop(other := lane.replace(), tir.convert(0), tir.convert(count)))
                if mask is access.predicate:
                    scopes.append(
                        Guard(other // (count // lanes or 1) == (lane if lanes > 1 else 0))
                    )
                scopes.append(Guard(self._scopes.lane_of(mask, other)))
            else:
                scopes.append(Guard(self._scopes.lane_of(mask, lane)))
        with self._scopes.entering(*scopes):
            yield [self._scopes.lane_of(index, lane) for index in access.indices]

    def _access(self, access: _Access) -> None:
        buffer, is_store = access.buffer, isinstance(access, tir.BufferStore)
        problem = f"a {'store' if is_store else 'load'} is out of bounds"
        with self._each_lane(access) as indices:
            while source := self._sources.get(buffer):
                dropped = len(source.region) - len(indices)
                extents = [span.extent for span in source.region[dropped:]]
                self._require_indices(access, buffer, indices, extents, problem)
                padded = zip(source.region, [0] * dropped + indices, strict=True)
                buffer, indices = source.buffer, [span.min + at for span, at in padded]
            self._require_indices(access, buffer, indices, buffer.shape, problem)
            pointer = self._pointers.of(buffer.data)
            if pointer is not None and is_store and pointer.is_constant:
                raise self._refusal(f"cannot write `{buffer.name}`: its memory is constant", access)
            if pointer is not None and not self._fits(buffer, pointer, access):
                start = pointer.moved(flat_index(buffer, indices), buffer.dtype).offset
                last = self._size(pointer, access) - dtype_info(buffer.dtype).itemsize
                message = f"{problem} of the memory under `{buffer.name}`"
                self._require(tir.logical_and(start >= 0, start <= last), message, access.span)

    def _require_indices(
        self,
        access: _Access,
        buffer: tir.Buffer,
        indices: Sequence[tir.PrimExpr],
        shape: Sequence[tir.PrimExpr],
        problem: str,
    ) -> None:
        for axis, (index, size) in enumerate(zip(indices, shape, strict=True)):
            if not self._holds(_within(index, tir.convert(0), size)):
                message = f"{problem} on axis {axis} of `{buffer.name}`, whose size is {size!r}"
                self._check(self._exactly_within(index, tir.convert(0), size), message, access.span)

    def _fits(self, buffer: tir.Buffer, pointer: Pointer, access: _Access) -> bool:
        """Whether each element of `buffer` lies in its memory, so that no access needs a check."""
        if buffer in self._pointers.fitting:
            return True
        is_dense = not buffer.strides and buffer.elem_offset is None
        inside = pointer.offset + byte_size(buffer) <= self._size(pointer, access)
        return is_dense and tir.is_const(pointer.offset, 0) and self._scopes.proves(inside)

    def _call(self, call: tir.Call, callee: tir.PrimFunc) -> None:
        """Check a call's arguments, since the callee assumes that its buffers fit their memory."""
        arguments, name = CallGraph.arguments(call), CallGraph.callee_name(call)
        for at, views in self._pointers.views_for(callee, call).items():
            if (pointer := self._pointers.of(arguments[at])) is None:
                continue
            if pointer.is_constant and self._uses.of(callee)[at] is Use.WRITTEN:
                raise self._refusal(f"`{name}` writes its argument, which is constant", call)
            for view in views:
                is_placed = _within(pointer.offset, tir.convert(0), self._size(pointer, call) + 1)
                left = tir.if_then_else(is_placed, self._size(pointer, call) - pointer.offset, 0)
                message = (
                    f"`{view.name}` of `{name}` is out of bounds of the memory that it is given"
                )
                self._require(fits_in(view, left), message, call.span)

    def _size(self, pointer: Pointer, user: Any) -> tir.PrimExpr:
        if pointer.size is None:
            fix = "give the parameter a shape with T.match_buffer, or compile with checked=False"
            raise self._refusal("cannot tell how much memory this pointer has", user, fix)
        return pointer.size

    def _refusal(self, message: str, node: Any, help: str = "") -> PassError:
        return PassError(Diagnostic(message, node.span or self._span, help=help))

    # Requirements

    def _require(self, condition: tir.PrimExpr, message: str, span: Span | None) -> None:
        if not self._holds(condition):
            self._check(condition, message, span)

    def _holds(self, condition: tir.PrimExpr) -> bool:
        """Whether all of `condition` is proved.

        A partial proof is unsafe, since values may wrap.
        """
        return self._scopes.proves(condition) if self._proves else tir.is_const(condition, 1)

    def _exactly_within(self, *values: tir.PrimExpr) -> tir.PrimExpr:
        """Like `_within`, and false if the first value gets there only by overflowing int32."""
        value, start, stop = map(self._scopes.widened, values)
        is_narrow = values[2].dtype == "int32" and isinstance(stop, (tir.Cast, tir.IntImm))
        if values[0].dtype == "int32" and not is_narrow and not isinstance(value, tir.Cast):
            stop = tir.minimum(stop, tir.const(1 << 31, "int64"))
        return _within(value, start, stop)

    def _check(self, condition: tir.PrimExpr, message: str, span: Span | None) -> None:
        scopes = self._scopes
        assertion = tir.AssertStmt(condition, message, "IndexError", span=span or self._span)
        checks = self._entry
        check = check_at_entry(scopes, assertion, self._hoists_data) if self._proves else None
        if check is None:
            checks, check = self._before, check_in_place(scopes.stack[self._depth :], assertion)
        checks.setdefault(check_key(check), check)


def _within(value: tir.PrimExpr, start: tir.PrimExpr, stop: tir.PrimExpr) -> tir.PrimExpr:
    if value.dtype != stop.dtype or value.dtype not in ("int32", "int64"):
        value, stop = tir.cast(value, "int64"), tir.cast(stop, "int64")
    return tir.logical_and(value >= tir.cast(start, value.dtype), value < stop)


def _missing(checks: dict[Hashable, tir.Stmt], present: Iterable[tir.Stmt]) -> list[tir.Stmt]:
    """Drop the checks that the kernel already has from an earlier run of the pass."""
    keys = set(map(check_key, present)) if checks else ()
    return [check for key, check in checks.items() if key not in keys]


def _leaves(stmt: tir.Stmt, kinds: tuple[type, ...]) -> bool:
    """Whether a jump of one of `kinds` may go from inside `stmt` to a place outside it."""
    if isinstance(stmt, (tir.For, tir.While)):
        return any(isinstance(each, tir.Return) for each in walk_statements(stmt))
    inside = [each for each in children(stmt) if isinstance(each, tir.Stmt)]
    return isinstance(stmt, kinds) or any(_leaves(each, kinds) for each in inside)


def _ends_in_jump(body: tir.Stmt) -> bool:
    return any(isinstance(each, _JUMPS) for each in tir.statements(body))
