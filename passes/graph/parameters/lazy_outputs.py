"""Pass each result of a function to a callback as soon as it is computed, to lower peak memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from ....analysis.graph_checker import FORCE_PURE
from ....analysis.variables import used_vars
from ....ir import IRModule, relax
from ....ir.relax import Binding, BindingBlock, Call, Expr, Function, SeqExpr, TupleGetItem, Var
from ....ops import find_operator
from ...manager import Pass, PassContext, PassError, pass_factory
from ...rewriter import BindingRewriter
from ..alias_analysis import Aliases
from ..interprocedural.signatures import with_result_deduced
from ..simplify.dataflow_blocks import ToNonDataflow
from .model_params import INDEX, LazyFetcher, interface_pass, split_params

_ANYTHING, _NOTHING = relax.ObjectStructInfo(), relax.TupleStructInfo(())


def LazySetOutput() -> Pass:
    """Let each public function pass its results to a callback, and return nothing.

    The function gains the input `fset_output(index, value)`, which it calls for each field of its
    result as soon as that is computed. It becomes impure, and so loses its dataflow blocks.

    Raises:
        PassError: If the module itself calls a public function.
    """

    def lazy(mod: IRModule, name: str) -> Function:
        func = _without_dataflow_blocks(mod[name])
        info = relax.FuncStructInfo([INDEX, _ANYTHING], _NOTHING, purity=False)
        setter = Var("fset_output", info, span=func.span)
        count = func.attrs.get("num_input", len(func.params))
        func = _StoreOutputs(mod, func, setter).rewritten()
        func = func.replace(params=[*func.params[:count], setter, *func.params[count:]])
        return func.with_attr("num_input", count + 1) if "num_input" in func.attrs else func

    return interface_pass("LazySetOutput", lambda _, func: not func.is_private, lazy)


@pass_factory
def LazyTransformParams(
    fget_item: str = "get_item",
    fset_item: str | None = "set_item",
    extra_get_item_params: Iterable[Var] | None = None,
    extra_set_item_params: Iterable[Var] | None = None,
) -> Pass:
    """Let the functions that `LiftTransformParams` made hold only the weights that they work on.

    Each function whose name ends in "transform_params" fetches a weight when it first needs it,
    stores each result at once, and releases a weight after its last use.

    Args:
        fget_item: The registered function `(*extra, index)` that gives a weight.
        fset_item: The registered function `(*extra, index, value)` that takes a result. With
            None, the results are returned as before.
        extra_get_item_params: Variables that become parameters, and are passed to `fget_item`.
        extra_set_item_params: The same for `fset_item`.

    Raises:
        PassError: If `fget_item` is no name, or the module itself calls such a function.
    """
    if not isinstance(fget_item, str) or not isinstance(fset_item, (str, type(None))):
        raise PassError("`fget_item` names a function, and `fset_item` names one or is None")
    for_get, for_set = list(extra_get_item_params or ()), list(extra_set_item_params or ())

    def lazy(mod: IRModule, name: str) -> Function:
        func = _without_dataflow_blocks(mod[name])
        inputs, weights = split_params(func)

        def fetch(index: int) -> Expr:
            return Call(relax.ExternFunc(fget_item), [*for_get, index], [_ANYTHING])

        def store(index: int, value: Expr) -> Expr:
            return Call(relax.ExternFunc(fset_item or ""), [*for_set, index, value], [_ANYTHING])

        apart = _Unbundle(mod, func, weights)
        func = LazyFetcher(mod, inputs, apart.weights, fetch).rewrite_function(
            apart.rewrite_function(func)
        )
        func = func.replace(params=[*inputs, *for_get, *for_set], is_pure=False)
        if fset_item is not None:
            func = _StoreOutputs(mod, func, store, apart.readers).rewritten()
        if "num_input" in func.attrs:
            func = func.with_attr("num_input", len(func.params))
        return with_result_deduced(func.without_attr(FORCE_PURE))

    return interface_pass("LazyTransformParams", lambda n, _: n.endswith("transform_params"), lazy)


def _without_dataflow_blocks(func: Function) -> Function:
    """Turn the dataflow blocks of `func` into plain ones, which can hold impure calls."""
    return ToNonDataflow().apply(IRModule({"main": func}), PassContext.current())["main"]


class _Unbundle(BindingRewriter):
    """Binds each field of a tuple of weights to its own variable, as late as possible."""

    def __init__(self, mod: IRModule, func: Function, weights: Sequence[Var]) -> None:
        super().__init__(mod)
        self.weights = weights
        self.readers: set[Var] = set()
        """The variables that the function binds the fields to."""
        self._delayed: dict[Var, Binding] = {}
        self._outermost = {binding.var for binding in func.body.bindings}
        self._outermost.difference_update(used_vars(_result_of(func)[1]))
        if len(weights) == 1 and isinstance(info := weights[0].struct_info, relax.TupleStructInfo):
            self.weights = [Var(f"weight{at}", each) for at, each in enumerate(info.fields)]
            self.replace_uses(weights[0], relax.Tuple(self.weights))

    def rewrite_block(self, block: BindingBlock) -> BindingBlock:
        outer, self._delayed = self._delayed, {}
        block = super().rewrite_block(block)
        self._delayed = outer
        return block

    def rewrite_binding(self, binding: Binding) -> None:
        value = binding.value
        if isinstance(value, TupleGetItem) and isinstance(value.tuple_value, relax.Tuple):
            binding = binding.replace(value=value.tuple_value[value.index])
            self.readers.add(binding.var)
            if binding.var in self._outermost and isinstance(binding, relax.VarBinding):
                self._delayed[binding.var] = binding
                return
        for var in used_vars(binding):
            if var in self._delayed:
                self.keep(self._delayed.pop(var))
        self.keep(binding)


def _result_of(func: Function) -> tuple[Var | None, Expr]:
    """The variable of a last binding that only packs the result, if any, and the result."""
    match func.body.bindings[-1:]:
        case [relax.VarBinding(value=relax.Tuple()) as last] if last.var is func.body.body:
            return last.var, last.value
        case _:
            return None, func.body.body


class _StoreOutputs(BindingRewriter):
    """Calls `store(index, value)` for each field of the result, and releases some variables."""

    def __init__(
        self,
        mod: IRModule,
        func: Function,
        store: Callable[[int, Expr], Expr],
        released: Iterable[Var] = (),
    ) -> None:
        super().__init__(mod)
        self._func, self._store = func, store
        self._packing, result = _result_of(func)
        self._result = result
        self._waiting: dict[Expr, list[int]] = defaultdict(list)
        """The positions in the result of each value that is not yet stored."""
        aliases = Aliases(mod.with_functions({"": func}))
        for index, field in enumerate(result.fields if isinstance(result, relax.Tuple) else ()):
            self._waiting[field].append(index)
        self._is_final = lambda var: not aliases.may_be_written(var)
        released, self._last_uses = set(released), defaultdict[Var, list[Var]](list)
        for binding in reversed(func.body.bindings):
            if binding.var is not self._packing:
                for var in released.intersection([binding.var, *used_vars(binding)]):
                    released.remove(var)
                    self._last_uses[binding.var].append(var)

    def rewritten(self) -> Function:
        func = self.rewrite_function(self._func)
        body = func.body.replace(struct_info=_NOTHING)
        return func.replace(body=body, ret_struct_info=_NOTHING, is_pure=False)

    def _hand_over(self, value: Expr) -> None:
        for index in self._waiting.pop(value, ()):
            self.emit(self._store(index, value), "_")

    def rewrite_block(self, block: BindingBlock) -> BindingBlock:
        is_own = any(block is each for each in self._func.body.blocks)
        return super().rewrite_block(block) if is_own else block

    def rewrite_binding(self, binding: Binding) -> None:
        if binding.var is self._func.body.blocks[0].bindings[0].var:
            for param in filter(self._is_final, self._func.params):
                self._hand_over(param)
        if binding.var is self._packing:
            return
        self.keep(binding)
        if self._is_final(binding.var):
            self._hand_over(binding.var)
        for var in self._last_uses.get(binding.var, ()):
            if var not in self._waiting and var is not self._result:
                self.emit(find_operator("vm.kill_object")()(var), "_")

    def rewrite_result(self, result: Expr, seq: SeqExpr) -> Expr:
        if seq is not self._func.body:
            return result
        for value in list(self._waiting):
            self._hand_over(value)
        if not isinstance(self._result, relax.Tuple):
            is_tuple = isinstance(result.struct_info, relax.TupleStructInfo)
            for index, field in enumerate(result if is_tuple else [result]):
                self.emit(self._store(index, field), "_")
        return relax.Tuple([]) if self._packing is None else self.emit(relax.Tuple([]))
