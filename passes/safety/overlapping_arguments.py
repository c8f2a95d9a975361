"""Apply the overlap rule of `analysis/overlap.py` to calls from one kernel to another.

The same rule keeps the caller's parameters disjoint. So two arguments can overlap only if they
point into the same parameter or allocation, and their offsets then decide whether they do.
"""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

from ...analysis.call_graph import CallGraph
from ...analysis.overlap import ParameterUses, conflict_message
from ...ir import GlobalVar, IRModule, rewrite, tir
from ...schedule.nest_builders import nest
from ..loop.buffer_layout import byte_size
from ..loop.devices.launches import in_device_scope
from ..loop.rewriting import map_statements
from ..manager import Pass, module_pass
from .normalize_statements import without_nested_effects
from .pointers import Pointers


def SeparateCallArguments() -> Pass:
    """Where a kernel calls another, copy each input that overlaps an output; refuse other overlap.

    It expects kernels without blocks.
    """

    def separate(mod: IRModule, _: object) -> IRModule:
        kernels = {name: func for name, func in mod.items() if isinstance(func, tir.PrimFunc)}
        uses, sized = ParameterUses(kernels), dict[str, tuple[str, list[tir.Var]]]()
        changed = {name: _Separator(f, uses, sized).separated() for name, f in kernels.items()}
        names = {func.attrs.get("global_symbol"): name for name, func in kernels.items()}
        for variant, (name, sizes) in sized.items():
            func = changed[name if name in changed else names[name]].without_attr("global_symbol")
            changed[variant] = func.replace(params=[*func.params, *sizes])
        return mod.with_functions(changed)

    return module_pass(separate, name="tir.SeparateCallArguments")


class _ByteRange(NamedTuple):
    """The range of bytes that one argument covers."""

    memory: tir.PrimExpr
    start: tir.PrimExpr
    size: tir.PrimExpr

    def overlaps(self, other: _ByteRange) -> tir.PrimExpr:
        stop = tir.minimum(self.start + self.size, other.start + other.size)
        return tir.logical_and(
            self.memory == other.memory, tir.maximum(self.start, other.start) < stop
        )


class _Separator:
    def __init__(
        self, func: tir.PrimFunc, uses: ParameterUses, sized: dict[str, tuple[str, list[tir.Var]]]
    ) -> None:
        self._func, self._uses = func, uses
        self._sized = sized
        """Variants of callees that take their symbolic sizes as scalars, as a copy needs."""
        self._is_changed = False

    def separated(self) -> tir.PrimFunc:
        callees = self._uses.calls.reached_from(self._func.body)
        if not any(rule.conflicts or rule.copies for rule in map(self._uses.rule, callees)):
            return self._func
        body = self._visit(
            without_nested_effects(self._func.body), Pointers(self._func, self._uses.calls)
        )
        return self._func.with_body(body) if self._is_changed else self._func

    def _visit(self, stmt: tir.Stmt, pointers: Pointers) -> tir.Stmt:
        pointers.define(stmt)
        if not isinstance(stmt, (tir.Bind, tir.Evaluate)):
            return map_statements(stmt, lambda inner: self._visit(inner, pointers))
        # A call is either a whole statement, or one arm of a conditional expression.
        value, runs = stmt.value, tir.convert(True)
        while isinstance(value, tir.Call) and value.op == "if_then_else":
            runs, value = tir.logical_and(runs, value.args[0]), value.args[1]
        if not isinstance(value, tir.Call) or (callee := self._uses.calls.callee(value)) is None:
            return stmt
        before, call = self._call(value, callee, runs, pointers)
        if not before:
            return stmt
        self._is_changed = True
        return tir.seq([*before, rewrite(stmt, before=lambda n: call if n is value else None)])

    def _call(
        self, call: tir.Call, callee: tir.PrimFunc, runs: tir.PrimExpr, pointers: Pointers
    ) -> tuple[list[tir.Stmt], tir.Call]:
        """The statements that must come before `call`, and the call that then takes its place."""
        name, arguments = str(CallGraph.callee_name(call)), list(CallGraph.arguments(call))
        stretches: dict[int, _ByteRange] = {}
        for at, views in pointers.views_for(callee, call).items():
            if (pointer := pointers.of(arguments[at])) is not None:
                rest = [] if pointer.size is None else [pointer.size - pointer.offset]
                if sizes := list(map(byte_size, views)) or rest:
                    stretches[at] = _ByteRange(
                        pointer.memory, pointer.offset, reduce(tir.maximum, sizes)
                    )

        def overlap(first: int, *others: int) -> tir.PrimExpr:
            known = [stretches[at] for at in others if at in stretches and first in stretches]
            return tir.logical_and(
                runs, tir.logical_or(*[stretches[first].overlaps(e) for e in known])
            )

        rule, before = self._uses.rule(callee), list[tir.Stmt]()
        for pair in rule.conflicts:
            if not tir.is_const(clash := overlap(*pair), 0):
                message = conflict_message(name, callee, pair)
                before.append(tir.AssertStmt(tir.Not(clash), message, "ValueError", span=call.span))
        copied = {
            at: c
            for at, others in rule.copies.items()
            if not tir.is_const(c := overlap(at, *others), 0)
        }
        for at, condition in copied.items():
            steps, arguments[at] = _copy_if(condition, arguments[at], stretches[at].size)
            before += steps
        if copied and (sizes := pointers.sizes_for(callee, call)):
            variant = "_".join([name, "given", *[each.name for each in sizes]])
            self._sized[variant] = name, list(sizes)
            arguments += [tir.cast(value, var.dtype) for var, value in sizes.items()]
            return before, call.replace(op=GlobalVar(variant), args=arguments)
        return before, call.replace(args=[*call.args[: -len(arguments)], *arguments])


def _copy_if(
    condition: tir.PrimExpr, source: tir.PrimExpr, size: tir.PrimExpr
) -> tuple[list[tir.Stmt], tir.PrimExpr]:
    """Statements that copy `size` bytes if `condition` holds, and the pointer to use after them."""
    count, data = tir.Var("copied_bytes", "int64"), tir.Var("source", "handle")
    original = tir.decl_buffer([count], "uint8", "original", data)
    copy, at = tir.decl_buffer([count], "uint8", "copy"), tir.Var("at", "int64")
    steps = [
        tir.Bind(count, tir.if_then_else(condition, size, 0)),
        tir.Bind(data, source),
        tir.DeclBuffer(original),
        tir.AllocBuffer(copy, span=source.span),
        # On a device the copy is a kernel of its own, so that the loops around it stay on the host.
        in_device_scope(nest([(at, count)], tir.BufferStore(copy, original[at], [at]))),
    ]
    return steps, tir.if_then_else(count > 0, copy.data, data)
