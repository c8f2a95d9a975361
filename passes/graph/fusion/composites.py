"""Replace groups of bindings with calls of new functions, for external back ends to compile.

A "Composite" function holds one matched pattern. A "Codegen" function holds one or more of
them as local functions, and is what one back end compiles as a unit.
"""

from __future__ import annotations

from collections.abc import Sequence

from ....analysis import UseDef
from ....builder import BlockBuilder
from ....ir import IRModule, relax, substitute
from ....ir.relax import Binding, Call, DataflowVar, Expr, Function, GlobalVar, Var, VarBinding
from ....ir.structural import structural_digest

LONGEST_NAME = 120


def is_grouped(func: Function) -> bool:
    """Whether a function is itself the result of grouping, and so must not be grouped again."""
    return any(key in func.attrs for key in ("Primitive", "Composite", "Codegen"))


def backend_of(composite_name: str) -> str:
    """The back end that a pattern's name begins with, as "dnnl" in "dnnl.conv2d"."""
    return composite_name.partition(".")[0]


def group_outputs(group: Sequence[Binding], chains: UseDef) -> list[Var]:
    """The variables of a group that are used outside it; its last, if there are none."""
    own = {binding.var for binding in group}
    outputs = [
        var
        for var in (binding.var for binding in group)
        if not isinstance(var, DataflowVar) or not own.issuperset(chains.users[var])
    ]
    return outputs or [group[-1].var]


def bindings_of_call(
    callee: GlobalVar, arguments: Sequence[Expr], outputs: Sequence[Var], like: Binding
) -> list[Binding]:
    """Bind `outputs` to the results of one call, which gets the span of `like`."""
    span = like.value.span or like.span
    infos = [var.struct_info for var in outputs]
    info = infos[0] if len(outputs) == 1 else relax.TupleStructInfo(infos)
    call = Call(callee, arguments, struct_info=info, span=span)
    if len(outputs) == 1:
        return [VarBinding(outputs[0], call, span=span)]
    results = DataflowVar("lv", info, span=span)
    fields = [VarBinding(var, results[index], span=span) for index, var in enumerate(outputs)]
    return [VarBinding(results, call, span=span), *fields]


class CodegenFunctions:
    """Adds "Codegen" functions to a module, each distinct one once."""

    def __init__(self, builder: BlockBuilder) -> None:
        self._builder = builder
        self._known: dict[bytes, GlobalVar] = {}

    def add(self, func: Function, backend: str, name_hint: str) -> GlobalVar:
        func = func.with_attr("Codegen", backend)
        digest = structural_digest(func)
        if digest not in self._known:
            name = self._builder.get_unique_name(f"{name_hint[:LONGEST_NAME]}_{_word(backend)}")
            self._builder.update_func(name, func.with_attr("global_symbol", name))
            self._known[digest] = GlobalVar(name, func.struct_info)
        return self._known[digest]


def _word(text: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else "_" for c in text)


def with_local_composites(func: Function, composites: IRModule) -> Function:
    """Make each call of one of `composites` in `func` call a local copy of it."""
    builder = BlockBuilder()
    locals_by_name: dict[str, Var] = {}
    plain = {
        b.var: Var(b.var.name_hint, b.var.struct_info, span=b.var.span) for b in func.body.bindings
    }
    sequence = substitute(func.body, plain)
    builder.begin_binding_block()
    for binding in sequence.bindings:
        call = binding.value
        if isinstance(call, Call) and isinstance(call.op, GlobalVar):
            name = call.op.name_hint
            if name not in locals_by_name:
                local = composites[name].without_attr("Primitive").without_attr("global_symbol")
                locals_by_name[name] = builder.bind(local, "local_func")
            binding = binding.replace(value=call.replace(op=locals_by_name[name]))
        builder.emit_normalized(binding)
    return func.replace(body=sequence.replace(blocks=[builder.end_block()]))
