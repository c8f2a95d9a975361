"""Mixed precision: run matrix products and convolutions in float16, and what follows where safe."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from .... import ops
from ....analysis.symbolic_vars import leaf_infos
from ....analysis.variables import UseDef, used_vars
from ....ir import IRModule, relax, rewrite
from ....ir.relax import (
    Binding,
    BindingBlock,
    Call,
    DataflowBlock,
    DataflowVar,
    Expr,
    Function,
    Fusion,
    Operator,
    SeqExpr,
    StructInfo,
    TensorStructInfo,
    Var,
    VarBinding,
)
from ...manager import Pass, PassError, module_pass, pass_factory
from ...rewriter import BindingRewriter, dtype_of, operator_name, relax_functions
from ..interprocedural.signatures import require_uncalled

_HALF, _SINGLE = "float16", "float32"
_PRODUCTS = ("matmul", "outer", "nn.conv", "nn.attention")
"""The name prefixes of the operators that always run in float16."""
_FOLLOWERS = ("pool", "nn.layer_norm", "nn.rms_norm", "nn.group_norm", "nn.instance_norm", "resize")
"""Name fragments of the operators that, like injective ones, follow their operands' dtype."""


@pass_factory
def ToMixedPrecision(
    out_dtype: str = "float32", fp16_input_names: Iterable[str] | None = None
) -> Pass:
    """In dataflow blocks, give products, convolutions and attention float16 operands.

    Their results are stored as float16. Elementwise operators, data movement, pooling and the
    norms run on float16 if all their operands are that already, or are constants that fit. All
    else, such as sums and softmax, runs on float32, and every output keeps its dtype.

    Args:
        out_dtype: The dtype in which products and convolutions accumulate: "float32" or "float16".
        fp16_input_names: Parameters of public functions that become float16 in the signatures.

    Raises:
        PassError: If `out_dtype` is another, or the module calls a function whose signature
            would change.

    Examples:
        >>> "float16" in passes.ToMixedPrecision()(Layer).script()
        True
    """
    if out_dtype not in (_HALF, _SINGLE):
        raise PassError(f'`out_dtype` is "{_SINGLE}" or "{_HALF}", not {out_dtype!r}')
    names = {fp16_input_names} if isinstance(fp16_input_names, str) else set(fp16_input_names or ())

    def transform(mod: IRModule, _: object) -> IRModule:
        public = ((name, func) for name, func in relax_functions(mod) if not func.is_private)
        halved = {n: [p for p in func.params if p.name_hint in names] for n, func in public}
        require_uncalled(mod, *(name for name, params in halved.items() if params))
        params = [param for each in halved.values() for param in each]
        return _Mix(mod, out_dtype, params).rewrite_module()

    return module_pass(transform, 0, "ToMixedPrecision")


def _is_product(value: Expr) -> bool:
    if not isinstance(value, Call) or not operator_name(value).startswith(_PRODUCTS):
        return False
    floats = {dtype_of(each) for each in (value, *value.args)} - {"int32", "int64"}
    return dtype_of(value.args[0]) in floats and _SINGLE in floats and floats <= {_HALF, _SINGLE}


def _follows(value: Expr) -> bool:
    if not isinstance(value, Call) or not isinstance(op := value.op, Operator):
        return isinstance(value, (Var, relax.Tuple, relax.TupleGetItem))
    return op.pure and (op.fusion <= Fusion.INJECTIVE or any(x in op.name for x in _FOLLOWERS))


def _halved(info: StructInfo) -> StructInfo:
    def visit(node: Any) -> Any:
        is_single = isinstance(node, TensorStructInfo) and node.dtype == _SINGLE
        return node.replace(dtype=_HALF) if is_single else None

    return rewrite(info, before=visit)


def _fits(constant: relax.Constant) -> bool:
    """Whether no finite element becomes infinite in float16."""
    values = constant.data.numpy()
    return bool(np.abs(values[np.isfinite(values)]).max(initial=0) <= np.finfo(_HALF).max)


class _Mix(BindingRewriter):
    def __init__(self, mod: IRModule, accumulator: str, half_params: list[Var]) -> None:
        super().__init__(mod)
        self._accumulator = accumulator
        self._stored: dict[Expr, Expr] = {
            param: param.replace(struct_info=_halved(param.struct_info)) for param in half_params
        }
        """The replacement for each variable that is no longer stored in its original dtype."""
        self._copies: dict[Expr, Expr] = {}
        """In this block, the float16 copies of the variables that only products read."""
        self._for_products: set[Var] = set()
        self._arriving: list[Var] = []
        """Those of `_for_products` that come from outside the block, until they are copied."""
        self._uses = UseDef(relax.Tuple([]))
        self._ranks: dict[Var, int] = {}

    def rewrite_function(self, func: Function) -> Function:
        outer = self._uses, self._ranks
        self._uses = UseDef(func)
        self._ranks = {var: rank for rank, var in enumerate(self._uses.users)}
        func = super().rewrite_function(func)
        self._uses, self._ranks = outer
        if self._stored.keys().isdisjoint(func.params):
            return func
        return func.replace(params=[self._stored.get(param, param) for param in func.params])

    def rewrite_block(self, block: BindingBlock) -> BindingBlock:
        outer = self._copies, self._for_products
        bindings = block.bindings if isinstance(block, DataflowBlock) else ()
        products = {each.var: each.value for each in bindings if _is_product(each.value)}
        self._copies, self._for_products = (
            {},
            {
                var
                for value in products.values()
                for var in used_vars(value)
                if dtype_of(var) == _SINGLE and all(x in products for x in self._uses.users[var])
            },
        )
        arriving = self._for_products.difference(each.var for each in bindings)
        self._arriving = sorted(arriving, key=self._ranks.__getitem__)
        block = super().rewrite_block(block)
        self._copies, self._for_products = outer
        return block

    def rewrite_binding(self, binding: Binding) -> None:
        for var in self._arriving:
            self._copy(var)
        self._arriving = []
        value, mixes = binding.value, self.in_dataflow and isinstance(binding, VarBinding)
        if mixes and isinstance(value, Call) and _is_product(value):
            self._bind(binding, self._product(value), is_product=True)
        elif mixes and _follows(value) and self._can_follow(value):
            change = self._in_half if isinstance(value, Call) else self._as_stored
            self._bind(binding, self._with_operands(value, change), is_product=False)
        else:
            restored = self._with_operands(value, self._in_own_dtype)
            self.keep(binding if restored is value else binding.replace(value=restored))
        if binding.var in self._for_products:
            self._copy(binding.var)

    def rewrite_result(self, result: Expr, seq: SeqExpr) -> Expr:
        return self._with_operands(result, self._in_own_dtype)

    def _copy(self, var: Var) -> None:
        if var not in self._stored:
            self._copies[var] = self.emit(ops.astype(var, _HALF))

    def _product(self, call: Call) -> Expr:
        call = self._with_operands(call, self._in_half)
        has_accumulator = "out_dtype" in call.attrs.attributes()
        op = call.attrs.replace(out_dtype=self._accumulator) if has_accumulator else call.op
        return Call(op, call.args, span=call.span)

    def _can_follow(self, value: Expr) -> bool:
        """Whether `value` has a float16 operand, and all its others can be float16 too."""
        operands = list(_operands(value))
        if not isinstance(value, Call):
            return any(each in self._stored for each in operands)
        if any(isinstance(each.struct_info, relax.TupleStructInfo) for each in operands):
            return False
        singles = [each for each in operands if dtype_of(each) == _SINGLE]
        others = [each for each in singles if each not in self._stored]
        fit = all(isinstance(each, relax.Constant) and _fits(each) for each in others)
        return fit and len(others) < len(singles)

    def _with_operands(self, value: Any, change: Callable[[Expr], Expr]) -> Any:
        """`value`, normalised, with `change` applied to its variables and constants."""
        if isinstance(value, relax.If):
            cond = change(value.cond)
            return value if cond is value.cond else value.replace(cond=cond)
        if isinstance(value, Function):
            return value
        changed = {each: change(each) for each in _operands(value)}
        if all(new is old for old, new in changed.items()):
            return value

        def replaced(node: Any) -> Any:
            return node if isinstance(node, (StructInfo, Operator)) else changed.get(node)

        return self.normalize(rewrite(value, before=replaced))

    def _as_stored(self, leaf: Expr) -> Expr:
        return self._stored.get(leaf, leaf)

    def _in_half(self, leaf: Expr) -> Expr:
        known = self._stored.get(leaf) or self._copies.get(leaf)
        return known or (self.emit(ops.astype(leaf, _HALF)) if dtype_of(leaf) == _SINGLE else leaf)

    def _in_own_dtype(self, leaf: Expr) -> Expr:
        if leaf not in self._stored:
            return leaf
        return self.leaf(self._converted(self._stored[leaf], leaf.struct_info))

    def _converted(self, value: Expr, wanted: StructInfo) -> Expr:
        """Cast `value` to the dtypes of `wanted`, recursing into tuples."""
        if _dtypes(value.struct_info) == _dtypes(wanted):
            return value
        if not isinstance(wanted, relax.TupleStructInfo):
            return ops.astype(value, getattr(wanted, "dtype", _SINGLE))
        fields = zip(self.leaf(value), wanted.fields, strict=True)
        return relax.Tuple([self.leaf(self._converted(self.leaf(x), info)) for x, info in fields])

    def _bind(self, binding: Binding, value: Expr, is_product: bool) -> None:
        """Bind `value` in its new dtype if the variable is local.

        Cast an output back to its own.
        """
        var, value = binding.var, self.normalize(value)
        if not isinstance(var, DataflowVar):
            value = self.normalize(self._converted(value, var.struct_info))
        elif is_product:
            value = self.normalize(self._converted(value, _halved(var.struct_info)))
        if _dtypes(value.struct_info) == _dtypes(var.struct_info):
            self.keep(binding.replace(value=value))
        else:
            self._stored[var] = self.emit(value, var.name_hint)


def _operands(value: Expr) -> Iterator[Expr]:
    """The variables and the constants that a value in normal form is made from."""
    match value:
        case Var() | relax.Constant():
            yield value
        case Call() | relax.Tuple():
            for each in value.args if isinstance(value, Call) else value.fields:
                yield from _operands(each)
        case relax.TupleGetItem():
            yield from _operands(value.tuple_value)


def _dtypes(info: StructInfo) -> list[str]:
    return [getattr(each, "dtype", "") for each in leaf_infos(info)]
