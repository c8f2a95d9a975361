"""Combine matrix products that share their left operand into one wider product."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from .... import ops
from ....analysis import UseDef
from ....analysis.variables import used_vars
from ....ir import IRModule, relax, structural_key, tir
from ....ir.relax import Binding, BindingBlock, Call, DataflowBlock, DataflowVar, Expr, Var
from ...manager import Pass, module_pass, pass_factory
from ...patterns.ordering import dependencies, in_dependency_order
from ...rewriter import BindingRewriter, dtype_of, operator_name, tensor_dims
from ..alias_analysis import Aliases

_ACTIVATIONS = frozenset({"nn.gelu", "nn.gelu_tanh", "nn.relu", "nn.silu"})

Check = Callable[[Var, list[Expr], list[Expr], Mapping[Var, Expr]], bool]


@pass_factory
def CombineParallelMatmul(check: Check | None = None) -> Pass:
    """Replace `x @ w1`, `x @ w2`, ... with one product by the concatenated weights, and a split.

    A bias and an activation that every branch has are applied once, before the split. With constant
    weights, `FoldConstant` then removes the concatenation.

    Args:
        check: A function `(x, weights, biases, bindings)` that returns False to leave a group
            alone.

    Examples:
        >>> params = "x: R.Tensor((4, 4)), u: R.Tensor((4, 2)), v: R.Tensor((4, 2))"
        >>> mod = module("y = R.matmul(x, u) + R.matmul(x, v)", params=params)
        >>> operators(passes.CombineParallelMatmul()(mod))
        ['concat', 'matmul', 'split', 'add']
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        return _Combine(mod, check).rewrite_module()

    return module_pass(transform, 0, "CombineParallelMatmul")


class _Branch(NamedTuple):
    """A matrix product, and the operations after it that all products of its group have."""

    steps: tuple[Binding, ...]
    weight: Expr
    width: int
    bias: Expr | None = None


class _Combine(BindingRewriter):
    def __init__(self, mod: IRModule, check: Check | None) -> None:
        super().__init__(mod)
        self._check = check
        self._aliases = Aliases(mod)

    def skips(self, func: relax.Function) -> bool:
        return super().skips(func) or "Composite" in func.attrs

    def rewrite_block(self, block: BindingBlock) -> BindingBlock:
        block = super().rewrite_block(block)
        if not isinstance(block, DataflowBlock) or not (groups := _groups(block.bindings)):
            return block
        if any(self._aliases.may_be_written(*used_vars(each)) for each in block.bindings):
            return block
        graph = _Graph(block)
        changes: dict[Var, Sequence[Binding]] = {}
        for group in groups:
            branches = [branch for branch in group if graph.is_ready(branch.weight)]
            if len(branches) > 1:
                changes.update(self._combined(graph.with_epilogues(branches), graph.values))
        if not changes:
            return block
        bindings = [new for old in block.bindings for new in changes.get(old.var, (old,))]
        return block.replace(bindings=in_dependency_order(bindings))

    def _combined(
        self, branches: Sequence[_Branch], values: Mapping[Var, Expr]
    ) -> dict[Var, Sequence[Binding]]:
        calls: list[Any] = [step.value for step in branches[0].steps]
        data = calls[0].args[0]
        weights = [branch.weight for branch in branches]
        biases = [branch.bias for branch in branches if branch.bias is not None]
        if self._check is not None and not self._check(data, weights, biases, values):
            return {}
        self.builder.begin_dataflow_block()
        with self.builder.located(calls[0].span):
            product = calls[0].op.replace(out_dtype=calls[0].struct_info.dtype or None)
            result = product(data, _joined(weights))
            for call in calls[1:]:
                result = result + _joined(biases) if call.op.name == "add" else call.op(result)
            ends = list(accumulate(branch.width for branch in branches))
            axis = calls[0].struct_info.ndim - 1
            parts = self.builder.emit(ops.split(result, ends[:-1], axis))
        shared = self.builder.end_block().bindings
        changes: dict[Var, Sequence[Binding]] = {}
        for index, branch in enumerate(branches):
            *inner, last = branch.steps
            changes.update({step.var: () for step in inner})
            changes[last.var] = [*(() if index else shared), last.replace(value=parts[index])]
        return changes


def _joined(tensors: Sequence[Expr]) -> Expr:
    return ops.concat(tensors, len(tensor_dims(tensors[0]) or ()) - 1)


def _groups(bindings: Sequence[Binding]) -> list[list[_Branch]]:
    """Group the products that differ only in their right operand and its constant last size."""
    groups: dict[Hashable, list[_Branch]] = {}
    for binding in bindings:
        call = binding.value
        if not isinstance(call, Call) or operator_name(call) != "matmul":
            continue
        data, weight = call.args
        dims = tensor_dims(weight) or ()
        if len(dims) > 1 and isinstance(dims[-1], tir.IntImm) and tensor_dims(call) is not None:
            key = data, structural_key((call.op, dims[:-1], dtype_of(weight)))
            groups.setdefault(key, []).append(_Branch((binding,), weight, dims[-1].value))
    return [group for group in groups.values() if len(group) > 1]


class _Graph:
    def __init__(self, block: BindingBlock) -> None:
        self._chains = UseDef(block)
        self.values = {binding.var: binding.value for binding in block.bindings}
        self._after_product: set[Var] = set()
        for var, needs in dependencies(block.bindings).items():
            if operator_name(self.values[var]) == "matmul" or self._after_product.intersection(
                needs
            ):
                self._after_product.add(var)

    def is_ready(self, operand: Expr) -> bool:
        """Whether `operand` needs no product of the block, so that combining makes no cycle."""
        return operand not in self._after_product

    def with_epilogues(self, branches: list[_Branch]) -> list[_Branch]:
        """Extend `branches` by a bias and then an activation, if all of them have the same ones."""
        biased = [each for branch in branches if (each := self._with_bias(branch))]
        if len(biased) == len(branches):
            branches = biased
        steps = [step for branch in branches if (step := self._only_user(branch))]
        names = {operator_name(step.value) for step in steps}
        if len(steps) < len(branches) or len(names) > 1 or not names <= _ACTIVATIONS:
            return branches
        return [b._replace(steps=(*b.steps, step)) for b, step in zip(branches, steps, strict=True)]

    def _only_user(self, branch: _Branch) -> Binding | None:
        var = branch.steps[-1].var
        users = self._chains.users[var]
        is_private = isinstance(var, DataflowVar) and len(users) == 1
        return self._chains.definitions[users[0]] if is_private else None

    def _with_bias(self, branch: _Branch) -> _Branch | None:
        step = self._only_user(branch)
        if step is None or not isinstance(step.value, Call) or operator_name(step.value) != "add":
            return None
        first, second = step.value.args
        bias = second if first is branch.steps[-1].var else first
        dims = tensor_dims(bias) or ()
        if len(dims) == 1 and tir.is_const(dims[0], branch.width) and self.is_ready(bias):
            return branch._replace(steps=(*branch.steps, step), bias=bias)
        return None
