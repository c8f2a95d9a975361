"""Make elementwise operators run in place on an operand that has no later use."""

from __future__ import annotations

from ....analysis.variables import used_vars
from ....builder import BlockBuilder
from ....ir import IRModule, relax, substitute, tir
from ....ir.relax import BindingBlock, Call, DataflowVar, Expr, Operator, Var
from ....ops.elementwise.bases import Elementwise
from ....ops.legalization import call_kernel, has_rank_and_dtype, inlined_scalars
from ...manager import Pass
from ...rewriter import BindingRewriter, dtype_of, rewriting_pass, same_dims, tensor_dims
from ..alias_analysis import is_allocation, leaf_vars, shared_with_result


def DataflowUseInplaceCalls() -> Pass:
    """In dataflow blocks, compute elementwise operators by `call_tir_inplace` where that is safe.

    The operand that is overwritten has the result's shape and dtype, was computed in the same
    block, shares its memory with nothing, and has no later use. So no argument is ever changed.
    Such calls are not fused, so this trades speed for memory.
    """
    return rewriting_pass(_Overwrite, "DataflowUseInplaceCalls")


class _Overwrite(BindingRewriter):
    def __init__(self, mod: IRModule) -> None:
        super().__init__(mod)
        self._last_users: dict[Expr, Var] = {}
        """For each tensor that has no alias, the last binding that reads it."""

    def rewrite_block(self, block: BindingBlock) -> BindingBlock:
        outer, self._last_users = self._last_users, {}
        for binding in block.bindings:
            value = binding.value
            for var in used_vars(binding):
                if var in self._last_users:
                    self._last_users[var] = binding.var
            for var in leaf_vars(shared_with_result(value)):
                self._last_users.pop(var, None)
            if isinstance(binding.var, DataflowVar) and _is_fresh(value):
                self._last_users[binding.var] = binding.var
        block = super().rewrite_block(block)
        self._last_users = outer
        return block

    def rewrite_value(self, value: Expr, var: Var) -> Expr:
        if not isinstance(value, Call) or not isinstance(value.op, Elementwise):
            return value
        if not all(_is_sized(each) for each in (value, *value.args)):
            return value
        spare = [
            arg
            for arg in value.args
            if self._last_users.get(arg) is var
            and dtype_of(arg) == dtype_of(value)
            and same_dims(tensor_dims(arg), tensor_dims(value))
        ]
        return self._overwriting(value, value.op, spare[-1]) if spare else value

    def _overwriting(self, call: Call, op: Operator, target: Expr) -> Call:
        scratch = BlockBuilder()
        with scratch.testing_scope([]), scratch.located(self.span):
            plain = call_kernel(scratch, op, list(map(inlined_scalars, call.args)))
        callee, inputs, *sizes = plain.args
        kernel: tir.PrimFunc = scratch.lookup_func(callee)  # pyright: ignore[reportArgumentType]
        given = list(inputs)
        result = kernel.params[len(given)]
        # A tensor that is given twice becomes one parameter, so that no two of them overlap.
        buffers = dict(zip(given, kernel.params, strict=False))
        same = {p: buffers[arg] for arg, p in zip(given, kernel.params, strict=False)}
        body = substitute(kernel.body, same | {result: buffers[target]})
        params = [*buffers.values(), *kernel.params[len(given) + 1 :]]
        name = f"{op.name.rpartition('.')[2]}_inplace"
        callee = self.add_function(kernel.replace(params=params, body=body), name)
        in_place = relax.CallTIRInplace([list(buffers).index(target)])
        return Call(in_place, [callee, relax.Tuple(list(buffers)), *sizes], plain.sinfo_args)


def _is_fresh(value: Expr) -> bool:
    """Whether `value` gives a tensor in new memory."""
    return (
        isinstance(value, Call)
        and isinstance(value.op, Operator)
        and not is_allocation(value)
        and not list(shared_with_result(value))
    )


def _is_sized(tensor: Expr) -> bool:
    return tensor_dims(tensor) is not None and has_rank_and_dtype(tensor.struct_info)
