"""Find the accesses of kernels that are provably out of bounds.

An access is reported only with a witness: values of the loops around it at which it runs and
misses its buffer. So an access that merely cannot be shown to be in bounds is never reported.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ..ir import (
    BaseFunc,
    Diagnostic,
    IRError,
    IRModule,
    Node,
    Note,
    Span,
    children,
    find_all,
    tir,
    walk,
)
from ..ir.tir import PrimExpr, Range, Stmt, Var
from .arith import Analyzer, has_effects
from .regions import UNKNOWN_RANGE, index_range
from .struct_info import value_text

_TRIALS_PER_ACCESS = 160
_STEPS_PER_KERNEL = 50_000
"""Bounds the search for witnesses, counted in the facts that it replays."""
_FIRST_SAMPLES = (2, 33)
"""A kernel's sizes and scalars are tried as consecutive numbers starting at each of these."""


class _Loop(NamedTuple):
    var: Var
    span: Range


class _Value(NamedTuple):
    var: Var
    value: PrimExpr


_Fact = _Loop | _Value | PrimExpr
"""A fact that holds around an access. A bare expression is a condition."""


def check_bounds(obj: IRModule | BaseFunc) -> None:
    """Raise an `IRError` that lists the provably out-of-bounds accesses of a module or kernel."""
    functions = [func for _, func in obj.items()] if isinstance(obj, IRModule) else [obj]
    faults = [
        fault
        for func in functions
        if isinstance(func, tir.PrimFunc)
        for fault in _BoundsChecker(func).faults
    ]
    if faults:
        raise IRError(*faults)


def _learn(analyzer: Analyzer, fact: _Fact) -> None:
    if isinstance(fact, PrimExpr):
        analyzer.assume(fact)
    else:
        analyzer.bind(*fact)


def _is_scalar_part(node: Node) -> bool:
    return not isinstance(node, (tir.Buffer, Var))


class _BoundsChecker:
    def __init__(self, func: tir.PrimFunc) -> None:
        self.faults: list[Diagnostic] = []
        self._sizes = [size for buffer in func.buffers for size in buffer.shape]
        given = find_all([self._sizes, [p for p in func.params if isinstance(p, Var)]], Var)
        self._given_vars = [var for var in given if var.dtype in ("int32", "int64")]
        self._facts: list[_Fact] = []
        self._analyzer = self._new_analyzer()
        self._varying: set[Var] = set()
        """The variables that may have several values in one run of the kernel."""
        self._quotients: set[Var] = set()
        """The variables whose values divide by a variable."""
        self._inputs = {buffer.data for buffer in func.buffers}
        """The memory that the kernel only reads."""
        self._sources: dict[tir.Buffer, tir.BufferRegion] = {}
        """The region that each matched buffer names."""
        self._steps_left = _STEPS_PER_KERNEL
        self._span = func.span
        self._has_jumps = False
        for each in walk(func.body, _is_scalar_part):
            match each:
                case tir.BufferStore() | tir.DeclBuffer():
                    self._inputs.discard(each.buffer.data)
                case (
                    tir.MatchBufferRegion(source=source) | tir.Call(op="address_of", args=(source,))
                ) if isinstance(source, (tir.BufferRegion, tir.BufferLoad)):
                    self._inputs.discard(source.buffer.data)
                case Var():
                    self._inputs.discard(each)
                case tir.Break() | tir.Continue() | tir.Return():
                    self._has_jumps = True
        self._sequence(func.body)

    def _new_analyzer(self) -> Analyzer:
        analyzer = Analyzer()
        analyzer.assume_sizes(self._sizes)
        return analyzer

    @contextmanager
    def _given(self, *facts: _Fact) -> Iterator[None]:
        depth = len(self._facts)
        with self._analyzer.constraint_scope():
            for fact in facts:
                self._add(fact)
            yield
        del self._facts[depth:]

    def _add(self, fact: _Fact) -> None:
        if isinstance(fact, _Loop) or (isinstance(fact, _Value) and self._varies(fact.value)):
            self._varying.add(fact.var)
        if isinstance(fact, _Value) and self._divides_by_variable(fact.value):
            self._quotients.add(fact.var)
        self._facts.append(fact)
        _learn(self._analyzer, fact)

    def _varies(self, value: PrimExpr) -> bool:
        return has_effects(value) or any(
            each in self._varying
            or (isinstance(each, tir.BufferLoad) and each.buffer.data not in self._inputs)
            for each in walk(value, _is_scalar_part)
        )

    def _divides_by_variable(self, value: PrimExpr) -> bool:
        """Whether an index divides by a variable, as after fusion. Its proofs are slow to fail."""
        return any(
            each in self._quotients
            or (isinstance(each, (tir.FloorDiv, tir.FloorMod)) and type(each.b) is not tir.IntImm)
            for each in walk(value, _is_scalar_part)
        )

    def _jumps(self, stmt: Stmt, *kinds: type) -> bool:
        return self._has_jumps and any(isinstance(each, kinds) for each in walk(stmt))

    def _sequence(self, body: Stmt | None, *facts: _Fact) -> None:
        with self._given(*facts):
            for stmt in () if body is None else tir.statements(body):
                self._span = stmt.span or self._span
                self._statement(stmt)
                if self._jumps(stmt, tir.Break, tir.Continue, tir.Return):
                    break

    def _statement(self, stmt: Stmt) -> None:
        match stmt:
            case tir.For() if not self._jumps(stmt.body, tir.Break, tir.Return):
                self._values(stmt.min, stmt.extent)
                self._sequence(stmt.body, *_loop_facts(stmt))
            case tir.For():
                self._values(stmt.min, stmt.extent)
            case tir.While():
                self._values(stmt.condition)
            case tir.LaunchThread():
                self._sequence(stmt.body, _Loop(stmt.var, Range(0, stmt.extent)))
            case tir.AttrStmt(node=tir.IterVar() as thread):
                self._sequence(stmt.body, _Loop(thread.var, Range(0, stmt.value)))
            case tir.IfThenElse():
                self._values(stmt.condition)
                self._sequence(stmt.then_case, stmt.condition)
                self._sequence(stmt.else_case, tir.logical_not(stmt.condition))
            case tir.Block():
                self._block(stmt)
            case tir.Bind():
                self._values(stmt.value)
                self._add(_Value(stmt.var, stmt.value))
            case (
                tir.AssertStmt(condition=condition)
                | tir.Evaluate(value=tir.Call(op="assume", args=(condition,)))
            ):
                self._values(condition)
                self._add(condition)
            case tir.BufferStore():
                if stmt.predicate is None:
                    self._values(stmt.value, *stmt.indices)
                    self._access(stmt.buffer, stmt.indices, "written", stmt.span)
            case _:
                for part in children(stmt):
                    if isinstance(part, Stmt):
                        self._sequence(part)
                    elif isinstance(part, PrimExpr):
                        self._values(part)

    def _block(self, block: tir.Block) -> None:
        axes = [_Value(var, tir.cast(value, var.dtype)) for var, value in block.bindings.items()]
        with self._given(*([] if block.predicate is None else [block.predicate]), *axes):
            self._values(*block.iter_values)
            self._sources |= {each.buffer: each.source for each in block.match_buffers}
            if block.init is not None:
                reduced = [axis for axis in block.iter_vars if axis.kind is tir.IterKind.REDUCE]
                self._sequence(block.init, *(a.var == a.dom.min for a in reduced if a.dom))
            self._sequence(block.body)

    def _values(self, *values: PrimExpr) -> None:
        stack = list(reversed(values))
        while stack:
            match value := stack.pop():
                case (
                    tir.Call(op="if_then_else", args=(condition, chosen, other))
                    | tir.Select(condition=condition, true_value=chosen, false_value=other)
                ):
                    self._values(condition)
                    self._value_given(condition, chosen)
                    self._value_given(tir.logical_not(condition), other)
                case tir.Logical():
                    stack.append(value.a)
                    holds = value.a if isinstance(value, tir.And) else tir.logical_not(value.a)
                    self._value_given(holds, value.b)
                case tir.Let():
                    stack.append(value.value)
                    self._value_given(_Value(value.var, value.value), value.body)
                case tir.BufferLoad():
                    if value.predicate is None:
                        self._access(value.buffer, value.indices, "read", value.span)
                        stack += value.indices
                case tir.Call(op="address_of") | tir.Reduce():
                    pass
                case _:
                    stack += [part for part in children(value)[::-1] if isinstance(part, PrimExpr)]

    def _value_given(self, fact: _Fact, value: PrimExpr) -> None:
        if any(isinstance(each, tir.BufferLoad) for each in walk(value)):
            with self._given(fact):
                self._values(value)

    def _access(
        self, buffer: tir.Buffer, indices: Sequence[PrimExpr], verb: str, span: Span | None
    ) -> None:
        for axis, (index, size) in enumerate(zip(indices, buffer.shape, strict=True)):
            touched = index_range(index)
            if touched is UNKNOWN_RANGE or not self._analyzer.is_index_arithmetic(touched.min):
                continue
            last = touched.min + (touched.extent - 1)
            for extreme, fits in ((touched.min, touched.min >= 0), (last, last < size)):
                if self._divides_by_variable(index) and not self._fails_for_a_sample(fits):
                    continue
                if self._analyzer.can_prove(fits) or (found := self._find_witness(fits)) is None:
                    continue
                where = (
                    f"axis {axis} of `{buffer.name}`" if len(indices) > 1 else f"`{buffer.name}`"
                )
                message = (
                    f"out of bounds: {where} has size {value_text(found.simplify(size))}, "
                    f"but is {verb} at index {value_text(found.simplify(extreme))}"
                )
                loops = [fact.var for fact in self._facts if isinstance(fact, _Loop)]
                values = ", ".join(f"{v.name} = {value_text(found.simplify(v))}" for v in loops)
                notes = (
                    (Note(f"`{buffer.name}` is declared here", buffer.span),) if buffer.span else ()
                )
                label = f"when {values}" if values else ""
                self.faults.append(Diagnostic(message, span or self._span, label, notes=notes))
                return
        source = self._sources.get(buffer)
        if source is not None and len(source.region) >= len(indices):
            offsets = [0] * (len(source.region) - len(indices)) + list(indices)
            outer = [axis.min + at for axis, at in zip(source.region, offsets, strict=True)]
            self._access(source.buffer, outer, verb, span)

    def _fails_for_a_sample(self, fits: PrimExpr) -> bool:
        """Try constant sizes first.

        That is quick, and an access that always fails fails there too.
        """
        samples = (
            [
                _Value(var, tir.const(first + step, var.dtype))
                for step, var in enumerate(self._given_vars)
            ]
            for first in _FIRST_SAMPLES
        )
        return any(self._find_witness(fits, sample) is not None for sample in samples)

    def _find_witness(self, fits: PrimExpr, sample: Sequence[_Value] = ()) -> Analyzer | None:
        """An analyzer that has each loop fixed at an iteration in which `fits` is false."""
        pending: list[dict[Var, Range]] = [{}]
        for _ in range(_TRIALS_PER_ACCESS):
            if not pending or self._steps_left < 0:
                break
            self._steps_left -= len(self._facts)
            narrowed = pending.pop()
            analyzer, open_loop = self._replay(narrowed, sample)
            if analyzer is None or analyzer.can_prove(fits):
                continue
            if open_loop is not None:
                parts = _parts(open_loop.span, analyzer)
                pending += [{**narrowed, open_loop.var: part} for part in reversed(parts)]
            elif analyzer.can_prove(tir.logical_not(fits)):
                return analyzer
        return None

    def _replay(
        self, narrowed: Mapping[Var, Range], sample: Sequence[_Value]
    ) -> tuple[Analyzer | None, _Loop | None]:
        """What is known in some of the iterations, and the outermost loop that is not yet fixed.

        The analyzer is None unless the access may be reached in them.
        """
        analyzer = self._new_analyzer()
        open_loop = None
        for fact in (*sample, *self._facts):
            if isinstance(fact, _Value):
                _learn(analyzer, fact)
                continue
            condition = fact.span.extent > 0 if isinstance(fact, _Loop) else fact
            outcome = analyzer.simplify(condition)
            # A condition on the kernel's inputs alone is one that a caller can meet.
            undecided = open_loop is None and not isinstance(outcome, tir.IntImm)
            if tir.is_const(outcome, 0) or (undecided and self._varies(condition)):
                return None, None
            analyzer.assume(condition)
            if isinstance(fact, _Loop):
                span = narrowed.get(fact.var, fact.span)
                is_fixed = tir.is_const(span.extent, 1)
                analyzer.bind(fact.var, span.min if is_fixed else span)
                if open_loop is None and not is_fixed:
                    open_loop = _Loop(fact.var, span)
        return analyzer, open_loop


def _loop_facts(loop: tir.For) -> list[_Fact]:
    if loop.step is None:
        return [_Loop(loop.loop_var, Range(loop.min, loop.extent))]
    count = Var(f"the iteration of {loop.loop_var.name}", loop.loop_var.dtype)
    return [
        loop.step > 0,
        _Loop(count, Range(0, tir.ceildiv(loop.extent, loop.step))),
        _Value(loop.loop_var, loop.min + count * loop.step),
    ]


def _parts(span: Range, analyzer: Analyzer) -> list[Range]:
    """Split a range of constant length into halves, and any other into its two ends."""
    extent = analyzer.simplify(span.extent)
    if not isinstance(extent, tir.IntImm) or extent.value == 1:
        return [Range(span.min, 1), Range(span.min + (extent - 1), 1)]
    half = extent.value // 2
    return [Range(span.min, half), Range(span.min + half, extent.value - half)]
