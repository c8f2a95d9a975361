"""Edit one dataflow block by hand: add bindings, redirect uses, and remove what is unused."""

from __future__ import annotations

from typing import Any

from ...analysis import UseDef, used_vars
from ...builder import BlockBuilder
from ...ir import IRError, IRModule, Node, rewrite, walk
from ...ir.relax import Binding, DataflowBlock, DataflowVar, Function, StructInfo, Var, VarBinding
from ..rewriter import same_items
from .ordering import in_dependency_order


class DataflowBlockRewrite:
    """Edits a copy of one dataflow block. The original block and function never change.

    Args:
        dfb: The block.
        root_fn: The function that contains it.
    """

    def __init__(self, dfb: DataflowBlock, root_fn: Function) -> None:
        nodes = walk(root_fn, lambda node: not isinstance(node, (Var, StructInfo)))
        if not isinstance(dfb, DataflowBlock) or not any(node is dfb for node in nodes):
            raise IRError("the block to rewrite must be a dataflow block of the function")
        self._original = root_fn
        self._block = dfb
        self._function = root_fn
        self._bindings = list(dfb.bindings)
        self._builder = BlockBuilder()
        self._variables = set(UseDef(root_fn).users)
        self._names = {var.name_hint for var in self._variables}

    def add(self, expr: Any, name: str | None = None, is_dfvar: bool = False) -> Var:
        """Bind an expression to a new variable, and return the variable.

        Args:
            expr: The expression.
            name: The variable's name.
            is_dfvar: Whether the variable is local to the block, instead of being an output.
        """
        while not name:
            candidate = self._builder.get_unique_name("tmp")
            name = None if candidate in self._names else candidate
        self._builder.begin_dataflow_block()
        try:
            var = (self._builder.emit if is_dfvar else self._builder.emit_output)(expr, name)
        finally:
            added = self._builder.end_block().bindings
        for binding in added:
            self.add_binding(binding)
        return var

    def add_binding(self, binding: Binding) -> None:
        """Add a binding. It is placed last, or else before the first binding that uses it.

        Args:
            binding: The binding.
        """
        if binding.var in self._variables:
            raise IRError(f"`{binding.var.name_hint}` is defined already")
        self._bindings.append(binding)
        self._variables.add(binding.var)
        self._names.add(binding.var.name_hint)

    def replace_all_uses(self, old_var: Var, new_var: Var) -> None:
        """Replace every use of a variable, except in the computation of its replacement.

        Args:
            old_var: The variable.
            new_var: Its replacement.
        """
        self._require(old_var)
        self._require(new_var)
        if old_var is new_var:
            return
        function = self.mutated_root_fn()
        chains = UseDef(function)
        spared = _sources(new_var, chains)
        own = {binding.var for binding in self._bindings}
        redirected = [user for user in chains.users[old_var] if user not in spared]
        leaves_block = old_var in chains.outputs or not own.issuperset(redirected)
        if leaves_block and isinstance(new_var, DataflowVar):
            raise IRError(
                f"`{old_var.name_hint}` is used outside the block, where the dataflow variable "
                f"`{new_var.name_hint}` is not in scope"
            )

        def redirect(node: Node) -> Node | None:
            if isinstance(node, Binding) and (node.var in spared or node.var is old_var):
                return node
            return new_var if node is old_var else None

        self._block, body = rewrite((self._block, function.body), before=redirect)
        self._function = function.replace(body=body)
        self._bindings = in_dependency_order(self._block.bindings)

    def remove_unused(self, var: Var, allow_undef: bool = False) -> None:
        """Remove the binding of an unused variable.

        Args:
            var: The variable.
            allow_undef: Whether to ignore a variable that the block does not bind.

        Raises:
            WeftError: If the variable is still used.
        """
        if not any(binding.var is var for binding in self._bindings):
            if allow_undef:
                return
            raise IRError(f"the block does not define `{var.name_hint}`")
        if UseDef(self.mutated_root_fn()).is_used(var):
            raise IRError(f"`{var.name_hint}` is still used, so it cannot be removed")
        self._bindings = [binding for binding in self._bindings if binding.var is not var]
        self._variables.remove(var)

    def remove_all_unused(self) -> None:
        """Remove each plain binding of the block that the rest of the function does not need."""
        chains = UseDef(self.mutated_root_fn())
        removed: set[Var] = set()
        for binding in reversed(self._bindings):
            var = binding.var
            is_needed = var in chains.outputs or not removed.issuperset(chains.users[var])
            if not is_needed and isinstance(binding, VarBinding):
                removed.add(var)
        self._bindings = [binding for binding in self._bindings if binding.var not in removed]
        self._variables -= removed

    def mutated_dfb(self) -> DataflowBlock:
        """The block as edited so far."""
        self.mutated_root_fn()
        return self._block

    def mutated_root_fn(self) -> Function:
        """The function with the edited block."""
        if not same_items(self._bindings, self._block.bindings):
            old = self._block
            self._bindings = in_dependency_order(self._bindings)
            self._block = old.replace(bindings=self._bindings)
            self._function = rewrite(
                self._function, before=lambda node: self._block if node is old else None
            )
        return self._function

    def mutate_irmodule(self, irmodule: IRModule) -> IRModule:
        """Return a copy of a module in which the edited function replaces the original.

        Args:
            irmodule: A module that contains the original function.
        """
        names = [name for name, func in irmodule.items() if func is self._original]
        return irmodule.with_functions(dict.fromkeys(names, self.mutated_root_fn()))

    def _require(self, var: Var) -> None:
        if var not in self._variables:
            raise IRError(f"the function has no variable `{var.name_hint}`")


def _sources(var: Var, chains: UseDef) -> set[Var]:
    """`var` and all that it is computed from."""
    found: set[Var] = set()
    pending = [var]
    while pending:
        if (current := pending.pop()) not in found:
            found.add(current)
            if current in chains.definitions:
                pending += used_vars(chains.definitions[current])
    return found
