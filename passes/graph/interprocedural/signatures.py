"""Helpers that change a function's parameters or result, and update its callers to match."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from ....analysis.call_graph import referenced_functions
from ....analysis.erasure import erase_to_well_defined
from ....analysis.struct_info import is_base_of
from ....analysis.variables import walk_graph
from ....ir import Diagnostic, IRModule, Node, relax, rewrite
from ....ir.relax import Function
from ...manager import PassError, is_optimized
from ...rewriter import relax_functions
from ..symbolic_sizes import sizes_defined_by


def graph_function(mod: IRModule, name: str) -> Function:
    func = mod[name]
    if not isinstance(func, Function):
        raise PassError(Diagnostic(f"`{name}` is not a Relax function", func.span))
    return func


def require_uncalled(mod: IRModule, *names: str) -> None:
    """Refuse to change the parameters of functions that the module itself uses."""
    changing = set(names)
    for caller, func in mod.items():
        for name in filter(changing.__contains__, referenced_functions(func)):
            message = f"the parameters of `{name}` cannot change, because `{caller}` uses it"
            raise PassError(Diagnostic(message, func.span))


def only_called(mod: IRModule) -> set[str]:
    """Find the functions that are only called by name, and that passes are allowed to change."""
    calls, mentions = Counter[str](), Counter[str]()
    for _, func in relax_functions(mod):
        for node in walk_graph(func):
            if isinstance(node, relax.GlobalVar):
                mentions[node.name_hint] += 1
            elif isinstance(node, relax.Call) and isinstance(node.op, relax.GlobalVar):
                calls[node.op.name_hint] += is_optimized(func) and "Codegen" not in func.attrs
    return {name for name, count in mentions.items() if calls[name] == count and name in mod}


def with_signatures(mod: IRModule, changed: Mapping[str, Function]) -> IRModule:
    """Put the `changed` functions in `mod`, and update their signatures at every reference."""

    def refreshed(node: Node) -> Node | None:
        if isinstance(node, relax.GlobalVar) and node.name_hint in changed:
            return node.replace(struct_info=changed[node.name_hint].struct_info)
        return node if isinstance(node, (relax.StructInfo, relax.Var)) else None

    mod = mod.with_functions(changed)
    return mod.with_functions(
        {
            name: rewrite(func, before=refreshed)
            for name, func in relax_functions(mod)
            if not changed.keys().isdisjoint(referenced_functions(func))
        }
    )


def with_result_deduced(func: Function) -> Function:
    """Set the declared result of `func` to that of its body, in terms of its parameters' sizes."""
    sizes = {size: size for size in sizes_defined_by(func.params)}
    result = erase_to_well_defined(func.body.body.struct_info, sizes)
    return func.replace(body=func.body.replace(struct_info=result), ret_struct_info=result)


def with_exact_results(before: IRModule, after: IRModule) -> IRModule:
    """Refine the declared result of each function that differs between `before` and `after`.

    A function that the module itself calls keeps its signature, since its callers' struct info was
    deduced from it.
    """
    refined = {}
    for name, func in relax_functions(after):
        if name in before and func is before[name]:
            continue
        declared, exact = func.ret_struct_info, with_result_deduced(func)
        result = exact.ret_struct_info
        if is_base_of(declared, result) and not is_base_of(result, declared):
            refined[name] = exact
    for _, func in after.items() if refined else ():
        for name in referenced_functions(func):
            refined.pop(name, None)
    return after.with_functions(refined)
