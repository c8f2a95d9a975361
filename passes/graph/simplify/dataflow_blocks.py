"""Move bindings into and out of dataflow blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain, groupby

from ....analysis.call_graph import detect_recursion
from ....analysis.purity import is_impure_call
from ....analysis.variables import used_vars
from ....ir import IRModule, relax
from ....ir.relax import Binding, BindingBlock, DataflowBlock, DataflowVar, Function, SeqExpr, Var
from ...manager import Pass, module_pass, pass_factory
from ...rewriter import (
    BindingRewriter,
    inner_sequences,
    nested_bindings,
    relax_functions,
    rewriting_pass,
    same_items,
)
from ..alias_analysis import is_allocation


def ToNonDataflow() -> Pass:
    """Turn dataflow blocks into plain ones, and their variables into ordinary ones.

    Examples:
        >>> "R.dataflow" in passes.ToNonDataflow()(Layer).script()
        False
    """
    return rewriting_pass(_Flatten, "ToNonDataflow")


@pass_factory
def ConvertToDataflow(min_size: int = 2) -> Pass:
    """Put runs of pure bindings into dataflow blocks.

    Args:
        min_size: The least number of bindings for a new block. A shorter run can still join a
            dataflow block next to it.

    Examples:
        >>> mod = passes.ToNonDataflow()(Layer)
        >>> "R.dataflow" in passes.ConvertToDataflow()(mod).script()
        True
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        return update_block_outputs(_GroupIntoDataflow(mod, min_size).rewrite_module())

    return module_pass(transform, 0, "ConvertToDataflow")


class _SetVariableKinds(BindingRewriter):
    """Makes each bound variable a `DataflowVar` or an ordinary one, as `is_local` says."""

    def __init__(self, mod: IRModule, is_local: Callable[[Var], bool] = lambda _: False) -> None:
        super().__init__(mod)
        self._is_local = is_local

    def skips(self, func: Function) -> bool:
        return False

    def rewrite_binding(self, binding: Binding) -> None:
        old = binding.var
        kind = DataflowVar if self.in_dataflow and self._is_local(old) else Var
        if type(old) is not kind:
            new = kind(old.name_hint, old.struct_info, span=old.span)
            self.replace_uses(old, new)
            # A local function may call itself through the variable.
            is_function = isinstance(binding.value, Function)
            value = self.remap(binding.value) if is_function else binding.value
            binding = binding.replace(var=new, value=value)
        self.keep(binding)


class _Flatten(_SetVariableKinds):
    def skips(self, func: Function) -> bool:
        inner = (inner_sequences(each.value) for each in nested_bindings(func.body))
        blocks = (block for seq in chain([func.body], *filter(None, inner)) for block in seq.blocks)
        return not any(isinstance(block, DataflowBlock) for block in blocks)

    def rewrite_block(self, block: BindingBlock) -> BindingBlock:
        if isinstance(block, DataflowBlock):
            block = BindingBlock(block.bindings, span=block.span)
        return super().rewrite_block(block)


def update_block_outputs(mod: IRModule) -> IRModule:
    """Make the outputs of each dataflow block exactly the variables that are used outside it."""
    escaping: set[Var] = set()
    must_change = False
    for _, func in relax_functions(mod):
        local = _find_escapes(func.body, escaping, is_outermost=True)
        must_change |= any(isinstance(var, DataflowVar) == (var in escaping) for var in local)
    return (
        _SetVariableKinds(mod, lambda var: var not in escaping).rewrite_module()
        if must_change
        else mod
    )


def _find_escapes(seq: SeqExpr, escaping: set[Var], is_outermost: bool = False) -> list[Var]:
    """List the variables of dataflow blocks, and add those used from elsewhere to `escaping`."""
    bound: list[Var] = []
    escaping.update(used_vars(seq.body))
    for block in seq.blocks:
        own: set[Var] = set()
        # Most models are a single block, which cannot read from another block.
        follows_others = bool(bound) or not is_outermost
        for binding in block.bindings:
            nested = inner_sequences(binding.value)
            for inner in nested:
                bound += _find_escapes(inner, escaping)
            if isinstance(binding.value, relax.If):
                escaping.update(used_vars(binding.value.cond), used_vars(binding.var.struct_info))
            elif follows_others and not nested:
                escaping.update([var for var in used_vars(binding) if var not in own])
            if isinstance(block, DataflowBlock):
                own.add(binding.var)
        bound += own
    return bound


class _GroupIntoDataflow(BindingRewriter):
    def __init__(self, mod: IRModule, min_size: int) -> None:
        super().__init__(mod)
        self._min_size = min_size
        self._may_recurse: set[object] = {each for group in detect_recursion(mod) for each in group}
        self._may_recurse |= {
            binding.var
            for _, func in relax_functions(mod)
            for binding in nested_bindings(func.body)
            if isinstance(binding.value, Function)
        }

    def rewrite_sequence(self, seq: SeqExpr) -> SeqExpr:
        seq = super().rewrite_sequence(seq)
        blocks = list(self._regrouped(seq))
        return seq if same_items(blocks, seq.blocks) else seq.replace(blocks=blocks)

    def _regrouped(self, seq: SeqExpr) -> Iterator[BindingBlock]:
        parts: list[tuple[bool, BindingBlock]] = []
        for block in seq.blocks:
            if isinstance(block, DataflowBlock):
                parts.append((True, block))
            else:
                runs = groupby(block.bindings, self._fits_in_dataflow)
                parts += [(flows, BindingBlock(run)) for flows, run in runs]
        for flows, group in groupby(parts, key=lambda part: part[0]):
            blocks = [block for _, block in group]
            bindings = [binding for block in blocks for binding in block.bindings]
            has_dataflow = any(isinstance(block, DataflowBlock) for block in blocks)
            if len(blocks) == 1 and has_dataflow:
                yield blocks[0]
            elif flows and (has_dataflow or len(bindings) >= self._min_size):
                yield DataflowBlock(bindings)
            else:
                yield BindingBlock(bindings)

    def _fits_in_dataflow(self, binding: Binding) -> bool:
        """Whether a binding is pure, and free of control flow and of recursion."""
        value = binding.value
        if not isinstance(value, relax.Call):
            return not inner_sequences(value)
        return not (value.op in self._may_recurse or is_impure_call(value) or is_allocation(value))
