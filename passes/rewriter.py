"""Rewrite Relax functions one binding at a time.

The work is linear, and recursion follows only the nesting of branches and local functions.
Whatever is not changed keeps its identity.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from operator import is_
from typing import Any

from ..analysis.struct_info import is_base_of, same_value
from ..analysis.variables import used_vars
from ..builder import BlockBuilder
from ..ir import BaseFunc, IRModule, Span, relax, rewrite, structural_equal, tir
from ..ir.relax import (
    Binding,
    BindingBlock,
    Call,
    DataflowBlock,
    Expr,
    Function,
    If,
    MatchCast,
    SeqExpr,
    StructInfo,
    Tuple,
    TupleGetItem,
    Var,
)
from .hash_keys import info_key
from .manager import Pass, is_optimized, module_pass


def same_items(new: Sequence[Any], old: Sequence[Any]) -> bool:
    return len(new) == len(old) and all(map(is_, new, old))


def relax_functions(mod: IRModule) -> Iterator[tuple[str, Function]]:
    return ((name, func) for name, func in mod.items() if isinstance(func, Function))


def mentions_variable(info: StructInfo) -> bool:
    """Whether `info` may hold a Relax variable, as the shape of a tensor."""
    if type(info) is relax.TensorStructInfo:
        return isinstance(info.shape, Var)
    if type(info) is relax.TupleStructInfo:
        return any(map(mentions_variable, info.fields))
    if type(info) is relax.FuncStructInfo:
        return any(map(mentions_variable, (*(info.params or ()), info.ret)))
    return False


class BindingRewriter:
    """The base class of graph rewrites. It visits each function's bindings in order.

    Override `rewrite_value` to give a binding another value of the same meaning; its variable
    stays. Override `rewrite_binding` for anything else, and call `keep`, `emit` and `replace_uses`
    from it. In both hooks the operands are already up to date, and `builder` is positioned before
    the binding. The input must be in normal form.

    Args:
        mod: The module whose functions are rewritten.

    Examples:
        >>> class ReluToGelu(passes.BindingRewriter):
        ...     def rewrite_value(self, value, var):
        ...         if passes.rewriter.operator_name(value) == "nn.relu":
        ...             return ops.nn.gelu(value.args[0])
        ...         return value
        >>> operators(ReluToGelu(Layer).rewrite_module())
        ['permute_dims', 'matmul', 'nn.gelu']
    """

    def __init__(self, mod: IRModule | None = None) -> None:
        self.mod = IRModule() if mod is None else mod
        self.builder = BlockBuilder(self.mod)
        self.in_dataflow = False
        self.span: Span | None = None
        """The source of the binding being rewritten, which new bindings inherit."""
        self._replacements: dict[Expr, Expr] = {}
        self._replaces_shapes = False
        """Whether some replaced variable may be the shape of a tensor."""
        self._origins: dict[Var, Expr] = {}
        self._refined: set[Var] = set()
        """The variables whose replacements have more exact struct info."""

    def rewrite_value(self, value: Expr, var: Var) -> Expr:
        """A hook that returns the new value of a binding. By default it returns `value`.

        Args:
            value: The binding's present value.
            var: The variable that it is bound to.

        Returns:
            An expression of the same struct info. It may nest calls, and need not be normalised.
        """
        return value

    def rewrite_binding(self, binding: Binding) -> None:
        """A hook that emits whatever replaces a binding. Emitting nothing drops it.

        Args:
            binding: The binding.
        """
        if isinstance(binding, relax.VarBinding):
            value = self.rewrite_value(binding.value, binding.var)
            if value is not binding.value:
                binding = binding.replace(value=self.normalize(value))
        self.keep(binding)

    def rewrite_result(self, result: Expr, seq: SeqExpr) -> Expr:
        """A hook that returns the new result of a body or a branch. It may emit bindings.

        Args:
            result: The present result.
            seq: The body or the branch.

        Returns:
            A leaf.
        """
        return result

    def skips(self, func: Function) -> bool:
        """A hook that tells whether to leave a function alone. By default, offloaded ones are.

        Args:
            func: A function of the module.
        """
        return not is_optimized(func) or "Codegen" in func.attrs

    def concerns(self, binding: Binding) -> bool:
        """A hook that returns False for a binding which the rewriter would not change.

        A function that has only such bindings is skipped, which is much quicker than visiting it.

        Args:
            binding: The binding.
        """
        return True

    def keep(self, binding: Binding) -> None:
        """Emit a binding unchanged.

        Args:
            binding: A binding in normal form.
        """
        self.builder.emit_normalized(binding)

    def normalize(self, value: Expr) -> Expr:
        """Give an expression struct info and a span, after emitting the calls nested in it.

        Args:
            value: The expression.
        """
        with self.builder.located(self.span):
            return self.builder.normalize(value)

    def emit(self, value: Expr, name_hint: str = "", *, is_output: bool = False) -> Var:
        """Bind an expression to a new variable, and return the variable.

        Args:
            value: The expression.
            name_hint: The variable's name.
            is_output: Whether the variable outlives the current dataflow block.
        """
        with self.builder.located(self.span):
            return self.builder.bind(self.builder.normalize(value), name_hint, is_output=is_output)

    def leaf(self, value: Expr) -> Expr:
        """Return an expression as an operand: itself if it is a leaf, or else a new variable.

        Args:
            value: The expression.
        """
        with self.builder.located(self.span):
            return self.builder.normalize_argument(value)

    def replace_uses(self, var: Var, leaf: Expr, *, deduces: bool = True) -> None:
        """Replace all later uses of a variable.

        Args:
            var: The variable.
            leaf: Its replacement, which must be in scope at all those uses.
            deduces: Whether to deduce the users' struct info again, if more is known about `leaf`
                than about `var`.
        """
        self._replacements[var] = leaf
        self._replaces_shapes |= isinstance(var.struct_info, relax.ShapeStructInfo)
        old, new = var.struct_info, leaf.struct_info
        if deduces and old is not new and info_key(old) != info_key(new):
            self._refined.add(var)

    def replacement_of(self, var: Var) -> Expr | None:
        """Return the replacement that `replace_uses` recorded for a variable, or None.

        Args:
            var: The variable.
        """
        return self._replacements.get(var)

    def forward(self, binding: Binding, leaf: Expr) -> None:
        """Drop a binding, and replace its variable's uses with a leaf.

        If the variable leaves its dataflow block and the leaf cannot, it is bound to the leaf
        instead.

        Args:
            binding: The binding.
            leaf: The expression that has its value.
        """
        is_local = any(isinstance(each, relax.DataflowVar) for each in used_vars(leaf))
        if isinstance(binding.var, relax.DataflowVar) or not is_local:
            self.replace_uses(binding.var, leaf)
        else:
            self.keep(relax.VarBinding(binding.var, leaf, span=binding.span))

    def lookup(self, expr: Expr) -> Expr:
        """Return the value that a variable is bound to, following any chain of copies.

        Args:
            expr: An operand. If it is not a bound variable, it is returned as it is.
        """
        chain = []
        while isinstance(expr, Var):
            value = self._origins.get(expr) or self.builder.lookup_binding(expr)
            if value is None:
                break
            chain.append(expr)
            expr = value
        # Remembering the end keeps a long chain of copies from being walked again.
        self._origins.update(dict.fromkeys(chain[:-1], expr))
        return expr

    def kernel(self, callee: Expr) -> tir.PrimFunc | None:
        """Return the prim_func that an expression names, or None if it names none.

        Args:
            callee: An expression, such as the first operand of a `call_tir`.
        """
        func = self.builder.lookup_func(callee) if isinstance(callee, relax.GlobalVar) else None
        return func if isinstance(func, tir.PrimFunc) else None

    def add_function(self, func: BaseFunc, name_hint: str) -> relax.GlobalVar:
        """Add a function to the module, unless a structurally equal one is there already.

        Args:
            func: The function.
            name_hint: The name to give it. If that is taken, a number is appended.

        Returns:
            The variable by which calls refer to the function.
        """
        return self.builder.add_func(func, name_hint)

    def rewrite_module(self) -> IRModule:
        """Rewrite every Relax function, and return the module with any added functions."""
        functions = {
            name: self.rewrite_function(func)
            for name, func in relax_functions(self.mod)
            if not self.skips(func) and self._has_work(func)
        }
        return self.builder.get().with_functions(functions)

    def _has_work(self, func: Function) -> bool:
        # Scanning costs a tenth of rewriting, which builds tables of all the bindings.
        overrides_concerns = type(self).concerns is not BindingRewriter.concerns
        return not overrides_concerns or any(map(self.concerns, nested_bindings(func.body)))

    def rewrite_function(self, func: Function) -> Function:
        """Rewrite one function, and return the result.

        Args:
            func: The function.
        """
        self.builder.begin_scope(func.params)
        body = self.rewrite_sequence(func.body)
        self.builder.end_scope()
        result = self.remap_struct_info(func.ret_struct_info)
        if body is func.body and result is func.ret_struct_info:
            return func
        return func.replace(body=body, ret_struct_info=result)

    def rewrite_sequence(self, seq: SeqExpr) -> SeqExpr:
        """Rewrite the body of a function or of a branch, and return the result.

        Args:
            seq: The body.
        """
        blocks = [self.rewrite_block(block) for block in seq.blocks]
        body = self.remap(seq.body)
        if type(self).rewrite_result is not BindingRewriter.rewrite_result:
            outer = self.in_dataflow, self.span
            self.in_dataflow, self.span = False, seq.body.span or seq.span or self.span
            self.builder.begin_binding_block()
            body = self.rewrite_result(body, seq)
            blocks += [last] if (last := self.builder.end_block()).bindings else []
            self.in_dataflow, self.span = outer
        if body is seq.body and same_items(blocks, seq.blocks):
            return seq
        info = self.remap_struct_info(seq.struct_info)
        return SeqExpr(blocks, body, info, span=seq.span)

    def rewrite_block(self, block: BindingBlock) -> BindingBlock:
        """Rewrite one block of bindings, and return the result.

        Args:
            block: The block.
        """
        outer = self.in_dataflow, self.span
        is_dataflow = isinstance(block, DataflowBlock)
        if is_dataflow:
            self.builder.begin_dataflow_block()
        else:
            self.builder.begin_binding_block()
        self.in_dataflow = is_dataflow
        for binding in block.bindings:
            # A variable's span points at its definition, and not at this use.
            own_span = None if isinstance(binding.value, Var) else binding.value.span
            self.span = own_span or binding.span or binding.var.span
            self.rewrite_binding(self.updated(binding))
        self.in_dataflow, self.span = outer
        bindings = self.builder.end_block().bindings
        return block if same_items(bindings, block.bindings) else block.replace(bindings=bindings)

    def remap(self, expr: Any) -> Any:
        """Apply the replacements so far to an expression, and rewrite its branches and functions.

        Args:
            expr: The expression.
        """
        if isinstance(expr, Var):
            # A variable that was refined may have been replaced again by a hook.
            leaf = self._replacements.get(expr, expr)
            return self._replacements.get(leaf, leaf) if leaf is not expr else expr
        if isinstance(expr, Call):
            return self._remap_call(expr) if self._replacements else expr
        if isinstance(expr, If):
            cond, first, second = self.remap(expr.cond), *map(self._branch, branches(expr))
            if same_items((cond, first, second), (expr.cond, *branches(expr))):
                return expr
            return If(cond, first, second, self.remap_struct_info(expr.struct_info), span=expr.span)
        if isinstance(expr, Function):
            return self.rewrite_function(expr)
        if isinstance(expr, Tuple):
            fields = [self.remap(each) for each in expr.fields]
            return expr if same_items(fields, expr.fields) else Tuple(fields, span=expr.span)
        if isinstance(expr, TupleGetItem):
            source = self.remap(expr.tuple_value)
            return expr if source is expr.tuple_value else expr.replace(tuple_value=source)
        return expr

    def _remap_call(self, call: Call) -> Call:
        op = self.remap(call.op) if isinstance(call.op, Expr) else call.op
        args = [self.remap(arg) for arg in call.args]
        infos = new_infos = (call.struct_info, *call.sinfo_args)
        if self._replaces_shapes:
            new_infos = [self.remap_struct_info(info) for info in infos]
        if op is call.op and all(map(is_, args, call.args)) and all(map(is_, new_infos, infos)):
            return call
        return Call(op, args, new_infos[1:], call.annotations, new_infos[0], span=call.span)

    def remap_struct_info(self, info: StructInfo) -> StructInfo:
        """Apply the replacements so far to struct info, whose shape may be a variable.

        Args:
            info: The struct info.
        """
        if not self._replaces_shapes or not mentions_variable(info):
            return info
        return rewrite(info, before=lambda n: self.remap(n) if isinstance(n, Var) else None)

    def _branch(self, seq: SeqExpr) -> SeqExpr:
        self.builder.begin_scope(None)
        result = self.rewrite_sequence(seq)
        self.builder.end_scope()
        return result

    def updated(self, binding: Binding) -> Binding:
        """Apply the replacements so far to a binding, and return the result.

        Args:
            binding: The binding.
        """
        var, value = binding.var, self.remap(binding.value)
        if value is binding.value and not self._replaces_shapes:
            return binding
        changes: dict[str, Any] = {}
        if (info := self.remap_struct_info(var.struct_info)) is not var.struct_info:
            changes["var"] = self._replacements[var] = var.replace(struct_info=info)
        if value is not binding.value:
            changes["value"] = value
            if self._refined and not self._refined.isdisjoint(_operand_vars(binding)):
                changes.update(self.deduced_again(binding, changes.get("var", var), value))
        if isinstance(binding, MatchCast):
            pattern = self.remap_struct_info(binding.struct_info)
            if pattern is not binding.struct_info:
                changes["struct_info"] = pattern
        return binding.replace(**changes) if changes else binding

    def deduced_again(self, binding: Binding, var: Var, value: Expr) -> dict[str, Any]:
        """Deduce a binding again, after more has become known about its operands.

        Args:
            binding: The original binding.
            var: Its variable.
            value: Its value, with the new operands.

        Returns:
            The fields of the binding that change: "value", and perhaps "var".
        """
        value = self.normalize(value)
        old, new = var.struct_info, value.struct_info
        if structural_equal(old, new) or not is_base_of(old, new):
            return {"value": value}
        refined = var.replace(struct_info=new)
        self.replace_uses(binding.var, refined)
        return {"value": value, "var": refined}


def _operand_vars(binding: Binding) -> Sequence[Var]:
    """The variables from which the struct info of a binding is deduced."""
    if isinstance(binding, MatchCast) or isinstance(binding.value, (If, Function)):
        return ()
    return used_vars(binding.value)


def branches(choice: If) -> tuple[SeqExpr, SeqExpr]:
    return choice.true_branch, choice.false_branch


def inner_sequences(value: Expr) -> tuple[SeqExpr, ...]:
    """The branches of an `if`, or the body of a function."""
    if isinstance(value, If):
        return branches(value)
    return (value.body,) if isinstance(value, Function) else ()


def nested_bindings(seq: SeqExpr) -> Iterator[Binding]:
    """Each binding of `seq`, after those of the branches or the local function that it binds."""
    for block in seq.blocks:
        for binding in block.bindings:
            if isinstance(binding.value, (If, Function)):
                for inner in inner_sequences(binding.value):
                    yield from nested_bindings(inner)
            yield binding


def operator_name(expr: Expr) -> str:
    """The name of the operator that `expr` calls, such as "nn.relu"; "" if it is no such call."""
    return expr.op.name if isinstance(expr, Call) and isinstance(expr.op, relax.Operator) else ""


def tensor_dims(expr: Expr) -> tuple[tir.PrimExpr, ...] | None:
    """The sizes of `expr`, if it is a tensor and they are known."""
    info = expr.struct_info
    return info.dims if isinstance(info, relax.TensorStructInfo) else None


def dtype_of(expr: Expr) -> str:
    """The dtype of a tensor or a scalar; "" if that is unknown, or `expr` is neither."""
    return getattr(expr.struct_info, "dtype", "")


def same_dims(a: Sequence[tir.PrimExpr] | None, b: Sequence[tir.PrimExpr] | None) -> bool:
    """Whether two shapes are known, and always equal."""
    if a is None or b is None:
        return False
    return a is b or (len(a) == len(b) and all(map(same_value, a, b)))


def rewriting_pass(
    make: Callable[[IRModule], BindingRewriter], name: str, opt_level: int = 0
) -> Pass:
    """Make a pass that runs a new rewriter, `make(mod)`, over the whole module."""
    return module_pass(lambda mod, _: make(mod).rewrite_module(), opt_level, name)
