"""Follow the scopes of a kernel, to find variables and buffers that are used outside them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from ..ir import Diagnostic, Node, Note, Span, children, relax, tir, walk
from ..ir.tir import Buffer, PrimExpr, Stmt, Var
from .symbolic_vars import scalar_vars

_Step = Node | Callable[[], None] | None
"""Something to visit, or an action to take at that point of the walk."""


class ScopeChecker:
    """Visits loop-level IR in order of execution, with an explicit stack."""

    def __init__(self, defined: Iterable[Var | Buffer] = ()) -> None:
        self.undefined: dict[Var | Buffer, Span | None] = {}
        """The variables used outside any definition, with the span of their first use."""
        self.problems: list[Diagnostic] = []
        """All other scoping errors."""
        self.calls: list[tuple[tir.Call, Span | None]] = []
        self._defined: dict[Var | Buffer, None] = dict.fromkeys(defined)
        self._scope_starts: list[int] = []
        self._loops: list[tir.For | tir.While] = []
        self._hidden: dict[Var, tir.Block] = {}
        """The loop variables that a block around this point sees only through its axes."""
        self._span: Span | None = None

    def check(self, root: Node) -> ScopeChecker:
        stack: list[_Step] = [root]
        while stack:
            step = stack.pop()
            if isinstance(step, (Var, Buffer)):
                if step not in self._defined or step in self._hidden:
                    self._report_use(step)
            elif isinstance(step, PrimExpr):
                stack += reversed(self._expression_steps(step))
            elif isinstance(step, Node):
                self._span = step.span or self._span
                stack += reversed(self._steps(step))
            elif step is not None:
                step()
        return self

    def _report_use(self, used: Var | Buffer) -> None:
        if used not in self._defined:
            self.undefined.setdefault(used, self._span)
        elif isinstance(used, Var):
            block = self._hidden.pop(used)
            message = f"block `{block.name_hint}` uses the outer loop variable `{used.name}`"
            fix = f"bind it to an axis of the block, as in `v = T.axis.spatial(..., {used.name})`"
            self.problems.append(Diagnostic(message, self._span, help=fix))

    def _expression_steps(self, expr: PrimExpr) -> Sequence[_Step]:
        match expr:
            case tir.BinaryOp():
                return expr.a, expr.b
            case tir.BufferLoad():
                return expr.buffer, *expr.indices, expr.predicate
            case tir.IntImm() | tir.FloatImm():
                return ()
            case tir.Call():
                self.calls.append((expr, expr.span or self._span))
                return expr.args
            case tir.Let():
                return expr.value, *self._scoped([expr.var], expr.body)
            case tir.Reduce():
                axes = [axis.var for axis in expr.axis]
                inside = self._scoped(axes, *expr.source, expr.condition, *expr.init)
                return expr.combiner, *(axis.dom for axis in expr.axis), *inside
            case _:
                return children(expr)

    def _steps(self, node: Node) -> Sequence[_Step]:
        match node:
            case tir.BufferStore():
                return node.value, node.buffer, *node.indices, node.predicate
            case tir.Range():
                return node.min, node.extent
            case tir.BufferRegion():
                return node.buffer, *node.region
            case tir.For():
                body = self._in_loop(node, self._scoped([node.loop_var], node.body))
                return node.min, node.extent, node.step, *body
            case tir.Block():
                return *node.iter_values, node.predicate, *self._block_steps(node)
            case tir.SeqStmt():
                return self._scoped([], *node.seq)
            case tir.Bind():
                return node.value, partial(self._define, [node.var])
            case tir.AllocBuffer():
                return self._buffer_steps(node.buffer, [node.buffer.data])
            case tir.DeclBuffer():
                return node.buffer.data, *self._buffer_steps(node.buffer, [])
            case tir.Allocate():
                return *node.extents, node.condition, partial(self._define, [node.buffer_var])
            case tir.AllocateConst():
                return (partial(self._define, [node.buffer_var]),)
            case tir.While():
                return node.condition, *self._in_loop(node, self._scoped([], node.body))
            case tir.LaunchThread():
                # Launching a thread again inside itself names the same thread.
                return node.extent, *self._scoped(self._new([node.var]), node.body)
            case tir.AttrStmt(node=tir.IterVar() as thread):
                return node.value, *self._scoped(self._new([thread.var]), node.body)
            case tir.AttrStmt():
                # What the attribute is about may be defined only inside it, as a loop variable is.
                return node.value, *self._scoped([], node.body)
            case tir.CommReducer():
                return *node.identity_element, *self._scoped([*node.lhs, *node.rhs], *node.result)
            case tir.IndexMap():
                return self._scoped(node.initial_indices, *node.final_indices)
            case tir.PrimFunc():
                return self._function_steps(node)
            case tir.Break() | tir.Continue():
                self._check_jump(node)
                return ()
            case relax.GlobalVar():
                return ()
            case _:
                return [
                    step
                    for part in children(node)
                    for step in (self._scoped([], part) if isinstance(part, Stmt) else (part,))
                ]

    def _function_steps(self, func: tir.PrimFunc) -> Sequence[_Step]:
        self._define(func.params)
        # Published kernels have sizes that appear only inside another, as in `(n * 2,)`.
        sizes = [size for buffer in func.buffers for size in _sizes(buffer)]
        self._match(buffer.data for buffer in func.buffers)
        self._match(var for size in sizes if size is not None for var in scalar_vars(size))
        return *sizes, func.body

    def _buffer_steps(self, buffer: Buffer, pointers: Sequence[Var]) -> Sequence[_Step]:
        """Check a buffer. Its strides and offset may be unbound, for lowering to choose."""
        layout = (*buffer.strides, buffer.elem_offset)
        define = partial(self._define, [buffer, *pointers])
        return *buffer.shape, partial(self._match, layout), *layout, define

    def _block_steps(self, block: tir.Block) -> Sequence[_Step]:
        outer = self._hidden
        inner = outer
        if block.iter_vars:
            loops = (loop.loop_var for loop in self._loops if isinstance(loop, tir.For))
            inner = dict.fromkeys(loops, block) | outer
        steps: list[_Step] = [partial(self._hide, inner)]
        for match in block.match_buffers:
            sizes = _sizes(match.buffer)
            steps += [match.source, partial(self._match, (match.buffer.data, *sizes)), *sizes]
            steps.append(partial(self._define, [match.buffer]))
        steps += [*block.reads, *block.writes, *self._scoped([], block.init), block.body]
        axes = [axis.var for axis in block.iter_vars]
        domains = [axis.dom for axis in block.iter_vars]
        return self._scoped(axes, *domains, *steps, partial(self._hide, outer))

    def _hide(self, loop_vars: dict[Var, tir.Block]) -> None:
        self._hidden = loop_vars

    def _scoped(self, variables: Sequence[Var], *steps: _Step) -> Sequence[_Step]:
        """`steps` in a scope of their own, which defines `variables`."""
        return partial(self._open, variables), *steps, self._close

    def _open(self, variables: Sequence[Var]) -> None:
        self._scope_starts.append(len(self._defined))
        self._define(variables)

    def _close(self) -> None:
        for _ in range(len(self._defined) - self._scope_starts.pop()):
            self._defined.popitem()

    def _in_loop(self, loop: tir.For | tir.While, steps: Sequence[_Step]) -> Sequence[Any]:
        return partial(self._loops.append, loop), *steps, self._loops.pop

    def _new(self, sizes: Iterable[Any]) -> list[Var]:
        return [size for size in sizes if isinstance(size, Var) and size not in self._defined]

    def _match(self, sizes: Iterable[PrimExpr | None]) -> None:
        self._defined.update(dict.fromkeys(self._new(sizes)))

    def _define(self, variables: Iterable[Var | Buffer]) -> None:
        for variable in variables:
            if variable in self._defined:
                message = f"`{variable.name}` is defined again inside its own scope"
                self.problems.append(Diagnostic(message, self._span))
            self._defined[variable] = None

    def _check_jump(self, jump: tir.Break | tir.Continue) -> None:
        word = "break" if isinstance(jump, tir.Break) else "continue"
        loop = self._loops[-1] if self._loops else None
        if loop is None:
            self.problems.append(Diagnostic(f"`{word}` is outside any loop", self._span))
        elif word == "break" and isinstance(loop, tir.For) and loop.kind in _UNORDERED:
            message = (
                f"`break` cannot leave a T.{loop.kind.value} loop: its iterations have no order"
            )
            notes = (Note("the loop is here", loop.span),) if loop.span else ()
            self.problems.append(Diagnostic(message, self._span, notes=notes))


_UNORDERED = (tir.ForKind.PARALLEL, tir.ForKind.VECTORIZED, tir.ForKind.THREAD_BINDING)


def _sizes(buffer: Buffer) -> tuple[PrimExpr | None, ...]:
    return *buffer.shape, *buffer.strides, buffer.elem_offset


def undefined_vars(node: Node, defs: Iterable[Var | Buffer] = ()) -> list[Var]:
    """The variables that `node` uses and neither it nor `defs` define, in order of first use.

    A buffer from outside contributes its pointer and the variables of its sizes.
    """
    known = dict.fromkeys(defs)
    used = walk(list(ScopeChecker(known).check(node).undefined))
    return list({each: None for each in used if isinstance(each, Var) and each not in known})
