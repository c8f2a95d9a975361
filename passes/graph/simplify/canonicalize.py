"""Normalise bindings, and propagate copies and constants."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from ....analysis.struct_info import is_base_of
from ....analysis.symbolic_vars import definable_tir_vars_in_struct_info, match_symbolic_vars
from ....builder import BlockBuilder
from ....ir import IRModule, relax, tir
from ....ir.relax import Binding, Expr, Function, MatchCast, SeqExpr, Tuple, TupleGetItem, Var
from ...manager import Pass, is_optimized, module_pass, pass_factory
from ...rewriter import (
    BindingRewriter,
    inner_sequences,
    operator_name,
    relax_functions,
    tensor_dims,
)
from ..alias_analysis import Aliases
from ..interprocedural.signatures import with_exact_results
from ..symbolic_sizes import sizes_defined_by, substitute_sizes
from .dataflow_blocks import update_block_outputs
from .dead_code import without_dead_bindings


def Normalize() -> Pass:
    """Give each nested expression a binding of its own, and deduce all missing struct info."""

    def transform(mod: IRModule, _: object) -> IRModule:
        builder = BlockBuilder(mod)
        for name, func in relax_functions(mod):
            builder.update_func(name, builder.normalize(func))
        return builder.get()

    return module_pass(transform, 0, "Normalize")


@pass_factory
def CanonicalizeBindings(remove_unused: bool = False) -> Pass:
    """Propagate copies, constants and fields of known tuples, and drop casts that cannot fail.

    A size that a cast defines is replaced if its value is known, and a dataflow block outputs only
    what is used after it.

    Args:
        remove_unused: Whether to remove unused pure bindings too.

    Examples:
        >>> mod = module("a = x", "b = (a, a)", "y = R.exp(b[1])")
        >>> "R.exp(x)" in passes.CanonicalizeBindings()(mod).script()
        True
    """
    return module_pass(lambda mod, _: canonicalize(mod, remove_unused), 1, "CanonicalizeBindings")


def canonicalize(mod: IRModule, remove_unused: bool = True) -> IRModule:
    optimized = ((name, func) for name, func in relax_functions(mod) if is_optimized(func))
    sized = {name: substitute_sizes(func, _known_sizes(func)) for name, func in optimized}
    knows_more = any(func is not mod[name] for name, func in sized.items())
    result = _Canonicalize(mod.with_functions(sized), knows_more).rewrite_module()
    if remove_unused:
        result = without_dead_bindings(result)
    return with_exact_results(mod, update_block_outputs(result))


def canonicalize_changed(before: IRModule, after: IRModule) -> IRModule:
    """Canonicalise the functions of `after` that differ from those of `before`."""
    changed = [n for n, func in relax_functions(after) if n not in before or func is not before[n]]
    canonical = canonicalize(after) if changed else after
    return after.with_functions({name: canonical[name] for name in changed})


def _known_sizes(func: Function) -> dict[tir.Var, tir.PrimExpr]:
    """Find the sizes that casts define whose values follow from their operands' struct info."""
    definitions = list(_size_definitions(func, set()))
    # The two branches of an `if` may each define one size, and give it different values.
    counts = Counter(size for size, _ in definitions)
    known: dict[tir.Var, tir.PrimExpr] = {}
    for size, value in definitions:
        if value is not None and counts[size] == 1:
            known[size] = substitute_sizes(value, known)
    return known


def _size_definitions(
    scope: Function | SeqExpr, defined: set[tir.Var]
) -> Iterator[tuple[tir.Var, tir.PrimExpr | None]]:
    """Each size that `scope` defines, in order, with its value if that is known."""
    own: list[tir.Var] = []
    if isinstance(scope, Function):
        own = [size for size in sizes_defined_by(scope.params) if size not in defined]
        defined.update(own)
        yield from ((size, None) for size in own)
        scope = scope.body
    for binding in scope.bindings:
        value = binding.value
        for inner in (value,) if isinstance(value, Function) else inner_sequences(value):
            yield from _size_definitions(inner, defined)
        if isinstance(binding, MatchCast):
            values = match_symbolic_vars([binding.struct_info], [value.struct_info])
            for size in definable_tir_vars_in_struct_info(binding.struct_info):
                if size not in defined:
                    own.append(size)
                    defined.add(size)
                    yield size, values.get(size)
    defined.difference_update(own)


def _has_open_shape(binding: Binding) -> bool:
    """Whether an operator's result has an unknown shape, as when its operands seemed to differ."""
    is_operator = isinstance(binding, relax.VarBinding) and bool(operator_name(binding.value))
    return is_operator and tensor_dims(binding.value) is None


class _Canonicalize(BindingRewriter):
    def __init__(self, mod: IRModule, knows_more_sizes: bool) -> None:
        super().__init__(mod)
        self._knows_more_sizes = knows_more_sizes
        self._constants: set[relax.Constant] = set()

    @cached_property
    def _aliases(self) -> Aliases:
        return Aliases(self.mod)

    def rewrite_binding(self, binding: Binding) -> None:
        if self._knows_more_sizes and _has_open_shape(binding):
            binding = binding.replace(**self.deduced_again(binding, binding.var, binding.value))
        var, value = binding.var, self._simplest(binding.value)
        is_cast = isinstance(binding, MatchCast)
        if is_cast and not is_base_of(binding.struct_info, value.struct_info):
            self.keep(binding)
            return
        if isinstance(value, Var) and is_base_of(var.struct_info, value.struct_info):
            # If the source is local to its block, `update_block_outputs` makes it an output.
            self.replace_uses(var, value)
            return
        if isinstance(value, relax.Constant) and not self._aliases.may_be_written(var):
            self.replace_uses(var, value)
            if value in self._constants:
                return  # This was a copy of a constant's variable.
            self._constants.add(value)
        is_same = value is binding.value and not is_cast
        self.keep(binding if is_same else relax.VarBinding(var, value, span=binding.span))

    def _simplest(self, value: Expr) -> Expr:
        if isinstance(value, TupleGetItem):
            source = self.lookup(value.tuple_value)
            return source.fields[value.index] if isinstance(source, Tuple) else value
        return (self._whole(value) or value) if isinstance(value, Tuple) else value

    def _whole(self, rebuilt: Tuple) -> Expr | None:
        """Return the tuple that `rebuilt` reassembles field by field, if there is one."""
        source = None
        for index, field in enumerate(map(self.lookup, rebuilt.fields)):
            if not isinstance(field, TupleGetItem) or field.index != index:
                return None
            if source is not None and field.tuple_value is not source:
                return None
            source = field.tuple_value
        info = source and source.struct_info
        is_whole = isinstance(info, relax.TupleStructInfo) and len(info.fields) == len(rebuilt)
        return source if is_whole else None
