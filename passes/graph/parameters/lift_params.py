"""Lift the computation that depends only on weights into a separate function that runs once."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence

from ....analysis.purity import is_impure_call
from ....analysis.symbolic_vars import used_symbolic_vars
from ....analysis.variables import used_vars
from ....ir import (
    Diagnostic,
    IRModule,
    Span,
    children,
    relax,
    rewrite,
    structural_equal,
    substitute,
    tir,
)
from ....ir.relax import Binding, Function, Var, VarBinding
from ...context import as_tuple
from ...hash_keys import value_key
from ...manager import Pass, PassError, module_pass, pass_factory
from ...rewriter import (
    BindingRewriter,
    inner_sequences,
    mentions_variable,
    operator_name,
    relax_functions,
)
from ..alias_analysis import Aliases, is_allocation
from ..interprocedural.signatures import graph_function, require_uncalled
from ..simplify.dataflow_blocks import update_block_outputs
from ..simplify.fold_constant import expands_weights
from ..symbolic_sizes import sizes_defined_by

_STOP = "builtin.stop_lift_params"


@pass_factory
def LiftTransformParams(
    shared_transform: bool | Sequence[str] = False, only_common: bool = True
) -> Pass:
    """Move the work that depends only on weights into a function that is called once.

    In a function `f` with the attribute "num_input", the parameters after that many are weights.
    The new function `f_transform_params` takes them as one tuple, and returns the tuple of values
    that `f` now takes instead. `R.builtin.stop_lift_params` keeps what follows it in `f`.

    Args:
        shared_transform: True or a list of names, for one `transform_params` that serves all
            functions with weights or the listed ones. They must take the same weights.
        only_common: Whether the shared function does only the work that they all have in common.
            Otherwise it does the work of any of them, and each takes all its results.

    Examples:
        >>> mod = passes.LiftTransformParams()(Layer)
        >>> sorted(mod), operators(mod)
        (['main', 'main_transform_params'], ['matmul', 'nn.relu'])
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        names = [name for name, func in relax_functions(mod) if "num_input" in func.attrs]
        if shared_transform is True:
            names = [name for name in names if _weights(mod[name])]
        elif shared_transform is not False:
            names = list(as_tuple(shared_transform, "shared_transform", "names of functions"))
        if not names:
            return mod
        groups = {f"{name}_transform_params": [name] for name in names}
        if shared_transform:
            groups = {"transform_params": names}
        require_uncalled(mod, *names)
        for new_name in groups:
            if new_name in mod:
                message = f"the module has a `{new_name}` already"
                raise PassError(Diagnostic(message, mod[new_name].span))
        mod = mod.with_functions(
            {name: f for group in groups.values() for name, f in _with_same_weights(mod, group)}
        )
        aliases, functions = Aliases(mod, weights_apart=True), {}
        for new_name, group in groups.items():
            sharing = {name: mod[name] for name in group}
            functions |= _split(sharing, new_name, aliases, only_common)
        return update_block_outputs(mod.with_functions(functions))

    return module_pass(transform, 0, "LiftTransformParams")


def liftable_values(mod: IRModule) -> set[Var]:
    """Find the weights of a module's functions, and the values that need no other input."""
    functions = [func for _, func in relax_functions(mod) if "num_input" in func.attrs]
    aliases, found = Aliases(mod, weights_apart=True), set[Var]()
    for func in functions:
        work = _LiftedValues(_weights(func), aliases)
        found.update(var for var, held in work.add(func).items() if held in work.needs_weights)
    return {var for var in found if not aliases.may_be_written(var)}


def _inputs(func: Function) -> Sequence[Var]:
    count = func.attrs.get("num_input")
    if type(count) is not int or not 0 <= count <= len(func.params):
        message = f'"num_input" is from 0 to {len(func.params)}, the number of parameters'
        raise PassError(Diagnostic(message, func.span))
    return func.params[:count]


def _weights(func: Function) -> Sequence[Var]:
    return func.params[len(_inputs(func)) :]


def _with_same_weights(mod: IRModule, names: Sequence[str]) -> Iterator[tuple[str, Function]]:
    """Rewrite the functions `names` to use the first one's variables for their weights."""
    shared = _weights(graph_function(mod, names[0]))
    _require_self_contained(shared)
    for name in names:
        own = _weights(graph_function(mod, name))
        if own == shared:
            continue
        if not structural_equal(own, shared, map_free_vars=True):
            message = f"`{name}` cannot share a transform with `{names[0]}`: their weights differ"
            raise PassError(Diagnostic(message, mod[name].span))
        old, new = ([*each, *sizes_defined_by(each)] for each in (own, shared))
        yield name, substitute(mod[name], dict(zip(old, new, strict=True)))


def _require_self_contained(weights: Sequence[Var]) -> None:
    defined = set(sizes_defined_by(weights))
    for weight in weights:
        info = weight.struct_info
        if used_vars(info) or not defined.issuperset(used_symbolic_vars(info)):
            message = f"the shape of the weight `{weight.name_hint}` depends on an input"
            raise PassError(Diagnostic(message, weight.span))


class _LiftedValues:
    """Collects the distinct values that some functions compute from weights and constants alone."""

    def __init__(self, weights: Sequence[Var], aliases: Aliases) -> None:
        self._weights, self._aliases = weights, aliases
        self._sizes = set(sizes_defined_by(weights))
        self._bindings: dict[Hashable, Binding] = {}
        self.needs_weights = set(weights)
        """The values that depend on weights. The rest are constant, and stay in their functions."""

    def add(self, func: Function) -> dict[Var, Var]:
        """Map each variable of `func` that needs no input to the one that holds its value here."""
        known = {weight: weight for weight in self._weights}
        for binding in func.body.bindings:
            operands = used_vars(binding)
            if all(each in known for each in operands) and self._can_move(binding, operands):
                renamed = {each: known[each] for each in operands if known[each] is not each}
                own = substitute(binding, renamed)
                var = self._bindings.setdefault(value_key(own.value), own).var
                known[binding.var] = var
                if any(known[each] in self.needs_weights for each in operands):
                    self.needs_weights.add(var)
        return known

    def _can_move(self, binding: Binding, operands: Sequence[Var]) -> bool:
        value = binding.value
        attributes = [part for part in children(value) if not isinstance(part, Var)]
        return not (
            isinstance(binding, relax.MatchCast)
            or mentions_variable(binding.var.struct_info)
            or inner_sequences(value)
            or is_impure_call(value)
            or is_allocation(value)
            or (isinstance(value, relax.Call) and expands_weights(value, value.struct_info))
            or operator_name(value) == _STOP
            or self._aliases.may_be_written(binding.var, *operands)
            or not self._sizes.issuperset(used_symbolic_vars(attributes))
        )

    def variables(self) -> list[Var]:
        return [*self._weights, *(binding.var for binding in self._bindings.values())]

    def function(self, result: relax.Tuple, span: Span | None) -> Function:
        """The function from the tuple of weights to `result`."""
        live, needed = set(used_vars(result)), []
        for binding in reversed(self._bindings.values()):
            if binding.var in live:
                live.update(used_vars(binding))
                needed.append(binding)
        packed = Var("params", relax.TupleStructInfo([each.struct_info for each in self._weights]))
        output = Var("gv", result.struct_info)
        unread, bindings = {weight: i for i, weight in enumerate(self._weights)}, []
        for binding in (*reversed(needed), VarBinding(output, result, span=span)):
            # Each weight is taken from the tuple just before its first use.
            for weight in used_vars(binding):
                if weight in unread:
                    field = packed[unread.pop(weight)]
                    bindings.append(VarBinding(weight, field, span=weight.span))
            bindings.append(binding)
        body = relax.SeqExpr([relax.DataflowBlock(bindings)], output, output.struct_info)
        return Function([packed], body, output.struct_info, span=span)


def _split(
    functions: Mapping[str, Function], name: str, aliases: Aliases, only_common: bool
) -> dict[str, Function]:
    """Split `functions`, which share their weights, into the transform `name` and the rest."""
    weights = _weights(next(iter(functions.values())))
    work = _LiftedValues(weights, aliases)
    known = [work.add(func) for func in functions.values()]
    common = work.needs_weights.intersection(*(each.values() for each in known if only_common))
    rests = []
    for func, own in zip(functions.values(), known, strict=True):
        lifted = {var: held for var, held in own.items() if held in common}
        rest = _DropLifted(lifted).rewrite_function(func.replace(params=_inputs(func)))
        rests.append(substitute(rest, {old: new for old, new in lifted.items() if old is not new}))
    used = common.intersection(var for rest in rests for var in used_vars(rest))
    passed = [var for var in work.variables() if var in used]
    shapes = _sizes_to_pass(rests, passed, weights)
    new_params = *passed, *(Var("tir_vars", shape.struct_info) for shape in shapes)
    first, *others = (_with_parameters(rest, new_params) for rest in rests)
    transform = work.function(relax.Tuple([*passed, *shapes]), first.span).with_attr("num_input", 0)
    if not all(func.is_private for func in functions.values()):
        transform = transform.with_attr("global_symbol", name)
    results = [first, *map(with_own_variables, (*others, transform))]
    return dict(zip([*functions, name], results, strict=True))


def _with_parameters(func: Function, variables: Sequence[Var]) -> Function:
    """Append a parameter to `func` for each of `variables`, which may be dataflow variables."""
    rewriter, params = BindingRewriter(), list(func.params)
    for var in variables:
        params.append(Var(var.name_hint, var.struct_info, span=var.span))
        rewriter.replace_uses(var, params[-1])
    return rewriter.rewrite_function(func.replace(params=params))


def _sizes_to_pass(
    rests: Sequence[Function], passed: Sequence[Var], weights: Sequence[Var]
) -> list[relax.ShapeExpr]:
    """Return a shape of the sizes that only the weights defined, if any is still needed."""
    available = set(sizes_defined_by(weights))
    missing: dict[tir.Var, None] = {}
    for rest in rests:
        if undefined := available.difference(sizes_defined_by([*rest.params, *passed])):
            used = used_symbolic_vars((rest, *passed))
            missing |= {size: None for size in used if size in undefined}
    return [relax.ShapeExpr(list(missing))] if missing else []


def with_own_variables(func: Function) -> Function:
    """Copy `func` with fresh variables, since no two functions may share a variable."""
    return rewrite(
        func,
        before=lambda node: node if isinstance(node, relax.GlobalVar) else None,
        after=lambda node: node.replace() if isinstance(node, (Var, tir.Var)) else node,
    )


class _DropLifted(BindingRewriter):
    """Drops the bindings of the lifted variables, and the `stop_lift_params` markers."""

    def __init__(self, lifted: Collection[Var]) -> None:
        super().__init__()
        self._lifted = lifted

    def rewrite_binding(self, binding: Binding) -> None:
        value = binding.value
        if isinstance(value, relax.Call) and operator_name(value) == _STOP:
            self.keep(binding.replace(value=value.args[0]))
        elif binding.var not in self._lifted:
            self.keep(binding)
