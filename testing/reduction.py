"""Test-case reduction: shrink a module for as long as it still shows a fault."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..analysis import well_formed
from ..analysis.call_graph import referenced_functions
from ..analysis.variables import used_vars
from ..ir import IRModule, Node, find_all, relax, rewrite, substitute, tir, walk
from ..ir.relax import Binding, Function, Var
from ..ir.structural import structural_digest
from ..passes.graph.simplify.dataflow_blocks import update_block_outputs
from ..passes.rewriter import branches, nested_bindings, relax_functions, same_items
from ..runtime.errors import WeftError


class _Step(NamedTuple):
    """One way to shrink: the parts of a module that it can remove, and how it removes some."""

    parts: Callable[[IRModule], Sequence[Any]]
    remove: Callable[[IRModule, Sequence[Any]], IRModule]


def module_size(mod: IRModule) -> int:
    """The number of nodes, in which a constant tensor counts for more than a parameter."""
    return sum(100 if isinstance(node, relax.Constant) else 1 for node in walk(mod))


def reduce_module(
    mod: IRModule,
    still_fails: Callable[[IRModule], bool],
    on_progress: Callable[[IRModule], None] | None = None,
) -> IRModule:
    """A small module for which `still_fails` is true, as it is for `mod`.

    Each candidate is smaller than the last, and is well formed if `mod` is. The result is
    minimal in that removing any one function, binding or statement loses the fault.
    """
    must_be_well_formed = well_formed(mod)
    refused: set[bytes] = set()

    def attempt(step: _Step, chunk: Sequence[Any]) -> IRModule | None:
        try:
            candidate = step.remove(mod, chunk)
        except WeftError:
            return None
        digest = structural_digest(candidate)
        if digest in refused or module_size(candidate) >= module_size(mod):
            return None
        if (well_formed(candidate) or not must_be_well_formed) and still_fails(candidate):
            return candidate
        refused.add(digest)
        return None

    previous = None
    while mod is not previous:
        previous = mod
        for step in _STEPS:
            parts = step.parts(mod)
            width = len(parts)
            while width:
                # Backwards, since a late part's removal leaves the earlier ones where they are.
                stop = len(parts)
                while stop > 0:
                    if smaller := attempt(step, parts[max(0, stop - width) : stop]):
                        mod, parts = smaller, step.parts(smaller)
                        if on_progress is not None:
                            on_progress(mod)
                    stop = min(stop - width, len(parts))
                width //= 2
    return mod


def _without_functions(mod: IRModule, names: Sequence[str]) -> IRModule:
    return mod.without_functions(*names) if len(names) < len(list(mod)) else mod


def _uncalled(mod: IRModule) -> Iterator[tuple[str, Function]]:
    """The graph functions whose signatures are free to change."""
    called = {name for _, func in mod.items() for name in referenced_functions(func)}
    return ((name, func) for name, func in relax_functions(mod) if name not in called)


def _bindings(mod: IRModule) -> list[Binding]:
    return [binding for _, func in relax_functions(mod) for binding in nested_bindings(func.body)]


def _without_bindings(mod: IRModule, bindings: Sequence[Binding]) -> IRModule:
    """Drop bindings. Those still used become parameters, and a lost result the last value."""
    dropped = set(bindings)

    def visit(node: Any) -> Any:
        if isinstance(node, relax.BindingBlock):
            return node.replace(bindings=[b for b in node.bindings if b.var not in lost])
        return node

    lost = {binding.var: None for binding in bindings}
    functions = {
        name: rewrite(func, after=visit)
        for name, func in relax_functions(mod)
        if not dropped.isdisjoint(nested_bindings(func.body))
    }
    for name, _ in _uncalled(mod):
        if name in functions:
            func = functions[name]
            if func.body.bindings and not lost.keys().isdisjoint(used_vars(func.body.body)):
                func = _returning(func, func.body.bindings[-1].var)
            functions[name] = _with_parameters(func, [v for v in used_vars(func) if v in lost])
    return _without_orphans(mod, update_block_outputs(mod.with_functions(functions)))


def _without_orphans(before: IRModule, after: IRModule) -> IRModule:
    was_used, is_used = (
        {name for _, func in mod.items() for name in referenced_functions(func)}
        for mod in (before, after)
    )
    return after.without_functions(*(n for n in was_used - is_used if after[n].is_private))


def _returning(func: Function, result: Var) -> Function:
    body = relax.SeqExpr(func.body.blocks, result, result.struct_info)
    return func.replace(body=body, ret_struct_info=result.struct_info)


def _with_parameters(func: Function, values: Sequence[Any]) -> Function:
    """`func` with a new parameter in the place of each of `values`."""
    params = {old: Var(getattr(old, "name_hint", "weight"), old.struct_info) for old in values}
    func = rewrite(func, before=params.get)
    return func.replace(params=(*func.params, *params.values()))


def _constants(mod: IRModule) -> list[relax.Constant]:
    return [each for _, func in _uncalled(mod) for each in find_all(func, relax.Constant)]


def _without_constants(mod: IRModule, constants: Sequence[relax.Constant]) -> IRModule:
    chosen = set(constants)
    return mod.with_functions(
        {
            name: _with_parameters(func, [c for c in find_all(func, relax.Constant) if c in chosen])
            for name, func in _uncalled(mod)
        }
    )


def _unused_parameters(mod: IRModule) -> list[Var]:
    used = {var for _, func in _uncalled(mod) for var in used_vars(func)}
    return [param for _, func in _uncalled(mod) for param in func.params if param not in used]


def _without_parameters(mod: IRModule, params: Sequence[Var]) -> IRModule:
    chosen = set(params)
    return mod.with_functions(
        {n: f.replace(params=[p for p in f.params if p not in chosen]) for n, f in _uncalled(mod)}
    )


def _branches(mod: IRModule) -> list[relax.SeqExpr]:
    return [branch for choice in find_all(mod, relax.If) for branch in branches(choice)]


def _taking_branches(mod: IRModule, taken: Sequence[relax.SeqExpr]) -> IRModule:
    chosen = set(taken)

    def inlined(binding: Binding) -> list[Binding]:
        for branch in branches(binding.value) if isinstance(binding.value, relax.If) else ():
            if branch in chosen:
                return [*branch.bindings, binding.replace(value=branch.body)]
        return [binding]

    def visit(node: Any) -> Any:
        if type(node) is not relax.BindingBlock:
            return None
        bindings = [new for old in node.bindings for new in inlined(old)]
        return None if same_items(bindings, node.bindings) else node.replace(bindings=bindings)

    return update_block_outputs(rewrite(mod, before=visit))


def _kernel_nodes(kind: Any) -> Callable[[IRModule], list[Any]]:
    def parts(mod: IRModule) -> list[Any]:
        bodies = [func.body for _, func in mod.items() if isinstance(func, tir.PrimFunc)]
        inside = walk(bodies, lambda node: not isinstance(node, (tir.Buffer, tir.BufferRegion)))
        return list({id(node): node for node in inside if isinstance(node, kind)}.values())

    return parts


def _replacing(change: Callable[[Any], Node]) -> Callable[[IRModule, Sequence[Any]], IRModule]:
    def remove(mod: IRModule, nodes: Sequence[Any]) -> IRModule:
        chosen = set(map(id, nodes))
        return rewrite(mod, before=lambda node: change(node) if id(node) in chosen else None)

    return remove


def _inside(stmt: tir.For | tir.IfThenElse) -> tir.Stmt:
    if isinstance(stmt, tir.IfThenElse):
        return stmt.then_case
    return substitute(stmt.body, {stmt.loop_var: stmt.min})


def _operand(index: int) -> Callable[[Any], Node]:
    def pick(expr: tir.BinaryOp | tir.Call) -> Node:
        operands = expr.args if isinstance(expr, tir.Call) else (expr.a, expr.b)
        fitting = [each for each in operands if each.dtype == expr.dtype]
        return fitting[index] if fitting else expr

    return pick


_STEPS = (
    _Step(list, _without_functions),
    _Step(_bindings, _without_bindings),
    _Step(_branches, _taking_branches),
    _Step(_constants, _without_constants),
    _Step(_unused_parameters, _without_parameters),
    _Step(_kernel_nodes(tir.Stmt), _replacing(lambda _: tir.seq([]))),
    _Step(_kernel_nodes((tir.For, tir.IfThenElse)), _replacing(_inside)),
    _Step(_kernel_nodes((tir.BinaryOp, tir.Call)), _replacing(_operand(0))),
    _Step(_kernel_nodes((tir.BinaryOp, tir.Call)), _replacing(_operand(-1))),
)
