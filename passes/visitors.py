"""TVM's visitor and mutator classes for graphs, with one method for each kind of node.

They are for users' passes. The mutator runs on a `BindingRewriter`, which Weft's own passes use
directly. Both classes loop over bindings, so they take functions of any length.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from ..analysis.variables import graph_parts
from ..builder import BlockBuilder
from ..ir import IRModule, Node, relax, rewrite, structural_equal
from ..ir.relax import UNDEDUCED, Binding, BindingBlock, Expr, StructInfo, Var
from .context import PassError
from .rewriter import BindingRewriter, mentions_variable, same_items


@cache
def hook_name(kind: type[Node]) -> str:
    """The method that handles a class of nodes: `visit_seq_expr_` for `SeqExpr`."""
    if issubclass(kind, relax.Operator):
        return "visit_op_"
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind.__name__.replace("GetItem", "Getitem"))
    return f"visit_{words.lower()}_"


def _is_built_scope(expr: Expr) -> bool:
    """Whether `expr` holds bindings that are already deduced. Deducing them again is quadratic."""
    if isinstance(expr, relax.Function):
        return expr.ret_struct_info is not UNDEDUCED and _is_built_scope(expr.body)
    return isinstance(expr, (relax.SeqExpr, relax.If)) and expr.struct_info is not UNDEDUCED


class _Dispatch:
    def visit_expr(self, expr: Any) -> Any:
        return getattr(self, hook_name(type(expr)))(expr)

    def visit_binding(self, binding: Binding) -> None:
        getattr(self, hook_name(type(binding)))(binding)

    def visit_binding_block(self, block: BindingBlock) -> Any:
        return getattr(self, hook_name(type(block)))(block)

    def visit_var_def(self, var: Var) -> Any:
        return getattr(self, f"{hook_name(type(var))}def_")(var)


class PyExprVisitor(_Dispatch):
    """Visits a Relax graph, with one method for each kind of node, as in TVM.

    Override `visit_call_`, `visit_var_binding_` and the like. Calling the method of `super()` goes
    on to the node's children.

    Examples:
        >>> class Calls(passes.PyExprVisitor):
        ...     def visit_call_(self, call):
        ...         print(call.op.name)
        >>> Calls().visit_expr(Layer["main"])
        permute_dims
        matmul
        nn.relu
    """

    def _visit_parts(self, op: Any) -> None:
        for part in graph_parts(op):
            if isinstance(part, Expr):
                self.visit_expr(part)

    def _visit_leaf(self, op: Any) -> None:
        pass

    visit_tuple_ = visit_tuple_getitem_ = visit_if_ = _visit_parts
    visit_var_ = visit_dataflow_var_ = visit_global_var_ = visit_op_ = _visit_leaf
    visit_constant_ = visit_shape_expr_ = visit_extern_func_ = _visit_leaf
    visit_prim_value_ = visit_string_imm_ = visit_data_type_imm_ = _visit_leaf
    visit_var_def_ = visit_dataflow_var_def_ = _visit_leaf

    def visit_call_(self, op: relax.Call) -> None:
        for part in (op.op, *op.args):
            self.visit_expr(part)

    def visit_function_(self, op: relax.Function) -> None:
        for param in op.params:
            self.visit_var_def(param)
        self.visit_expr(op.body)

    def visit_seq_expr_(self, op: relax.SeqExpr) -> None:
        for block in op.blocks:
            self.visit_binding_block(block)
        self.visit_expr(op.body)

    def _visit_block(self, block: BindingBlock) -> None:
        for binding in block.bindings:
            self.visit_binding(binding)

    def _visit_binding(self, binding: Binding) -> None:
        self.visit_expr(binding.value)
        self.visit_var_def(binding.var)

    visit_binding_block_ = visit_dataflow_block_ = _visit_block
    visit_var_binding_ = visit_match_cast_ = _visit_binding


class _MutatorDriver(BindingRewriter):
    """Runs a mutator's hooks on each binding of a block.

    A mutator holds one of these and does not inherit from it, so that users' subclasses are free
    to have attributes such as `mod` and `emit`.
    """

    def __init__(self, mutator: _Dispatch, mod: IRModule | None) -> None:
        super().__init__(mod)
        self._mutator = mutator

    def updated(self, binding: Binding) -> Binding:
        # The hooks visit the operands themselves, and must see them as they were written.
        return binding

    def rewrite_binding(self, binding: Binding) -> None:
        self._mutator.visit_binding(binding)


class PyExprMutator(_Dispatch):
    """Rebuilds a Relax graph from what `visit_call_` and the like return, as in TVM.

    Struct info is deduced again, and a variable whose struct info changes is replaced with a new
    one. The attribute `builder_` emits new bindings before the current one.

    Args:
        mod: The module, in which called functions are looked up.
    """

    def __init__(self, mod: IRModule | None = None) -> None:
        self._driver = _MutatorDriver(self, mod)

    @property
    def builder_(self) -> BlockBuilder:
        return self._driver.builder

    @builder_.setter
    def builder_(self, builder: BlockBuilder) -> None:
        self._driver.builder = builder

    def __getattr__(self, name: str) -> Any:
        if name != "_driver":
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        # A subclass's constructor need not call this one.
        PyExprMutator.__init__(self)
        return getattr(self, name)

    def visit_expr(self, expr: Any) -> Any:
        """Rebuild an expression or a function, and return the result.

        Args:
            expr: The expression.
        """
        result = super().visit_expr(expr)
        if not isinstance(result, (Expr, relax.Operator)):
            hook = f"{type(self).__name__}.{hook_name(type(expr))}"
            raise PassError(f"{hook} must return an expression, not {type(result).__name__}")
        if isinstance(result, relax.Operator) or _is_built_scope(result):
            return result
        with self.builder_.located(expr.span):
            return self.builder_.normalize(result)

    def visit_expr_post_order(self, expr: Expr) -> Any:
        """Rebuild an expression's children, without calling the override for the node itself.

        Args:
            expr: The expression.
        """
        result = getattr(PyExprMutator, hook_name(type(expr)))(self, expr)
        return self.builder_.normalize(result) if isinstance(result, relax.Call) else result

    def set_var_remap(self, old: Var, new: Var) -> None:
        """Replace all later uses of a variable.

        Args:
            old: The variable.
            new: Its replacement.
        """
        self._driver.replace_uses(old, new, deduces=False)

    def get_var_remap(self, old: Var) -> Expr | None:
        """Return the replacement of a variable, or None if it has none.

        Args:
            old: The variable.
        """
        return self._driver.replacement_of(old)

    def lookup_binding(self, var: Var) -> Expr | None:
        """Return the value that a variable is bound to, or None for a parameter.

        Args:
            var: The variable.
        """
        return self.builder_.lookup_binding(var)

    def with_struct_info(self, var: Var, sinfo: StructInfo) -> Var:
        """Return a variable with given struct info: `var` if it has that, or else a new one.

        Args:
            var: The variable.
            sinfo: The struct info.
        """
        is_same = var.struct_info is not UNDEDUCED and structural_equal(var.struct_info, sinfo)
        return var if is_same else var.replace(struct_info=sinfo)

    def visit_with_new_scope(self, expr: Expr, params: Sequence[Var] | None = None) -> Any:
        """Rebuild the body of a branch or of a function, in a scope of its own.

        Args:
            expr: The body.
            params: The function's parameters.
        """
        with self.builder_.scope(params):
            return self.visit_expr(relax.expr.as_seq_expr(expr))

    def _visit_leaf(self, op: Any) -> Any:
        return op

    visit_global_var_ = visit_op_ = visit_constant_ = visit_shape_expr_ = _visit_leaf
    visit_extern_func_ = visit_prim_value_ = visit_string_imm_ = _visit_leaf
    visit_data_type_imm_ = _visit_leaf

    def visit_var_(self, op: Var) -> Expr:
        new = self._driver.replacement_of(op)
        return op if new is None else new

    visit_dataflow_var_ = visit_var_

    def visit_var_def_(self, var: Var) -> Var:
        info = self._visit_struct_info(var.struct_info)
        return var if info is var.struct_info else var.replace(struct_info=info)

    visit_dataflow_var_def_ = visit_var_def_

    def _visit_struct_info(self, info: StructInfo) -> StructInfo:
        if not mentions_variable(info):
            return info
        return rewrite(info, before=lambda n: self.visit_expr(n) if isinstance(n, Var) else None)

    def visit_tuple_(self, op: relax.Tuple) -> Expr:
        fields = [self.visit_expr(field) for field in op.fields]
        return op if same_items(fields, op.fields) else op.replace(fields=fields)

    def visit_tuple_getitem_(self, op: relax.TupleGetItem) -> Expr:
        source = self.visit_expr(op.tuple_value)
        return op if source is op.tuple_value else op.replace(tuple_value=source)

    def visit_call_(self, op: relax.Call) -> Expr:
        callee, *args = map(self.visit_expr, (op.op, *op.args))
        infos = [self._visit_struct_info(info) for info in op.sinfo_args]
        if same_items((callee, *args, *infos), (op.op, *op.args, *op.sinfo_args)):
            return op
        return relax.Call(callee, args, infos, op.annotations, span=op.span)

    def visit_if_(self, op: relax.If) -> Expr:
        cond = self.builder_.normalize_argument(self.visit_expr(op.cond))
        first, second = map(self.visit_with_new_scope, (op.true_branch, op.false_branch))
        is_same = same_items((cond, first, second), (op.cond, op.true_branch, op.false_branch))
        return op if is_same else self.builder_.make_if(cond, first, second, span=op.span)

    def visit_function_(self, op: relax.Function) -> Expr:
        params = [self._define(param, self.visit_var_def(param)) for param in op.params]
        body = self.visit_with_new_scope(op.body, params)
        if body is op.body and same_items(params, op.params):
            return op
        # The declared result stays valid as long as the body's struct info is unchanged.
        keeps_result = op.ret_struct_info is not UNDEDUCED and structural_equal(
            body.struct_info, op.body.struct_info
        )
        result = self._visit_struct_info(op.ret_struct_info) if keeps_result else body.struct_info
        return op.replace(params=params, body=body, ret_struct_info=result)

    def visit_seq_expr_(self, op: relax.SeqExpr) -> Expr:
        blocks = [self.visit_binding_block(block) for block in op.blocks]
        self.builder_.begin_binding_block()
        result = self.builder_.normalize_argument(self.visit_expr(op.body))
        tail = self.builder_.end_block()
        if result is op.body and not tail.bindings and same_items(blocks, op.blocks):
            return op
        return self.builder_.make_sequence([*blocks, tail], result, span=op.span)

    def visit_binding_block_(self, block: BindingBlock) -> BindingBlock:
        return self._driver.rewrite_block(block)

    visit_dataflow_block_ = visit_binding_block_

    def visit_var_binding_(self, binding: relax.VarBinding) -> None:
        value = self.visit_expr(binding.value)
        var = self.visit_var_def(binding.var)
        is_new = var.struct_info is UNDEDUCED
        if is_new or not structural_equal(value.struct_info, binding.value.struct_info):
            var = self.with_struct_info(var, value.struct_info)
        self._emit(binding, var=self._define(binding.var, var), value=value)

    def visit_match_cast_(self, binding: relax.MatchCast) -> None:
        value = self.builder_.normalize_argument(self.visit_expr(binding.value))
        var = self._define(binding.var, self.visit_var_def(binding.var))
        info = self._visit_struct_info(binding.struct_info)
        self._emit(binding, var=var, value=value, struct_info=info)

    def _define(self, old: Var, new: Var) -> Var:
        if new is not old:
            self.set_var_remap(old, new)
        return new

    def _emit(self, binding: Binding, **parts: Any) -> None:
        is_same = all(getattr(binding, name) is part for name, part in parts.items())
        self._driver.keep(binding if is_same else binding.replace(**parts))
