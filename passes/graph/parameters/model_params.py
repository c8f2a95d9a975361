"""Change how a function receives its weights: bundled in one tuple, or fetched lazily."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ....analysis.symbolic_vars import used_symbolic_vars
from ....analysis.variables import used_vars
from ....ir import IRModule, Node, relax, tir
from ....ir.relax import Binding, Expr, Function, SeqExpr, Var
from ...manager import Pass, is_optimized, module_pass, pass_factory
from ...rewriter import BindingRewriter, inner_sequences, relax_functions
from ..interprocedural.signatures import require_uncalled, with_result_deduced
from ..simplify.dataflow_blocks import update_block_outputs
from ..symbolic_sizes import sizes_defined_by

INDEX = relax.PrimStructInfo("int64")


def split_params(func: Function) -> tuple[Sequence[Var], Sequence[Var]]:
    """A function's inputs, and its weights: the parameters after "num_input", or else all."""
    count = func.attrs.get("num_input", 0)
    return func.params[:count], func.params[count:]


def interface_pass(
    name: str, applies: Callable[[str, Function], bool], change: Callable[[IRModule, str], Function]
) -> Pass:
    """Make a pass that changes some functions' signatures. The module must not call them."""

    def transform(mod: IRModule, _: object) -> IRModule:
        names = [n for n, func in relax_functions(mod) if is_optimized(func) and applies(n, func)]
        require_uncalled(mod, *names)
        changed = IRModule({each: change(mod, each) for each in names})
        return mod.with_functions(update_block_outputs(changed).definitions)

    return module_pass(transform, 0, name)


@pass_factory
def BundleModelParams(param_tuple_name: str | None = None) -> Pass:
    """Pass the weights of each function that has the attribute "num_input" as one tuple.

    Args:
        param_tuple_name: The name of the new last parameter; "model_params" by default.

    Raises:
        PassError: If the module itself calls such a function.

    Examples:
        >>> [param.name_hint for param in passes.BundleModelParams()(Layer)["main"].params]
        ['x', 'model_params']
    """

    def bundled(mod: IRModule, name: str) -> Function:
        inputs, weights = split_params(mod[name])
        info = relax.TupleStructInfo([each.struct_info for each in weights])
        bundle = Var(param_tuple_name or "model_params", info, span=mod[name].span)
        func = _FromTuple(mod, weights, bundle).rewrite_function(mod[name])
        return func.replace(params=[*inputs, bundle])

    return interface_pass("BundleModelParams", lambda _, f: "num_input" in f.attrs, bundled)


def LazyGetInput() -> Pass:
    """Let each public function fetch a weight when it first needs it, instead of taking them all.

    The weights are the parameters after "num_input", or else all. In their place the function
    takes `fget_param(index, name)`, whose result is checked against the weight's struct info.

    Raises:
        PassError: If the module itself calls a public function.
    """

    def lazy(mod: IRModule, name: str) -> Function:
        func = mod[name]
        inputs, weights = split_params(func)
        anything = relax.ObjectStructInfo()
        getter = Var(
            "fget_param", relax.FuncStructInfo([INDEX, anything], anything), span=func.span
        )

        def fetch(index: int) -> Expr:
            return getter(index, relax.StringImm(weights[index].name_hint))

        func = LazyFetcher(mod, inputs, weights, fetch).rewrite_function(func)
        func = func.replace(params=[*inputs, getter]).with_attr("num_input", len(inputs) + 1)
        return with_result_deduced(func)

    return interface_pass("LazyGetInput", lambda _, func: not func.is_private, lazy)


class _LazyLoader(BindingRewriter):
    """Calls `load` before each use of a weight that has not been loaded in the same scope."""

    def __init__(self, mod: IRModule, weights: Sequence[Var]) -> None:
        super().__init__(mod)
        self.positions = {weight: index for index, weight in enumerate(weights)}
        self.loaded: dict[Var, None] = {}

    def load(self, weight: Var) -> Var:
        raise NotImplementedError

    def needs(self, user: Node) -> list[Var]:
        return [var for var in used_vars(user) if var in self.positions]

    def unload(self, count: int) -> None:
        """Forget all but the first `count` of the loaded weights."""
        while len(self.loaded) > count:
            weight, _ = self.loaded.popitem()
            self.replace_uses(weight, weight)

    def _provide(self, user: Node) -> bool:
        missing = [weight for weight in self.needs(user) if weight not in self.loaded]
        for weight in missing:
            self.loaded[weight] = None
            self.replace_uses(weight, self.load(weight))
        return bool(missing)

    def prepared(self, binding: Binding) -> Binding:
        """Emit the loads that `binding` needs, except for those in its branches, and return it."""
        value = binding.value
        user = value.cond if isinstance(value, relax.If) else binding
        if isinstance(value, Function) or not self._provide(user):
            return binding
        if inner_sequences(value):
            return binding.replace(value=value.replace(cond=self.remap(user)))
        return self.updated(binding)

    def rewrite_result(self, result: Expr, seq: SeqExpr) -> Expr:
        return self.remap(result) if self._provide(result) else result

    def rewrite_sequence(self, seq: SeqExpr) -> SeqExpr:
        count = len(self.loaded)
        seq = super().rewrite_sequence(seq)
        self.unload(count)
        return seq


class _FromTuple(_LazyLoader):
    """Reads the tuple's field at each use, which is free and keeps no weight in a variable."""

    def __init__(self, mod: IRModule, weights: Sequence[Var], bundle: Var) -> None:
        super().__init__(mod, weights)
        self._bundle = bundle

    def load(self, weight: Var) -> Var:
        return self.emit(self._bundle[self.positions[weight]], weight.name_hint)

    def rewrite_binding(self, binding: Binding) -> None:
        self.keep(self.prepared(binding))
        self.unload(0)


class LazyFetcher(_LazyLoader):
    """Gets each weight from the call `fetch(index)`, and checks it."""

    def __init__(
        self,
        mod: IRModule,
        inputs: Sequence[Var],
        weights: Sequence[Var],
        fetch: Callable[[int], Expr],
    ) -> None:
        super().__init__(mod, weights)
        self._fetch = fetch
        given = set(sizes_defined_by(inputs))
        self._definers: dict[tir.Var, Var] = {
            size: weight
            for weight in reversed(weights)
            for size in sizes_defined_by([weight])
            if size not in given
        }
        """For each size that only weights define, the first weight that defines it."""

    def needs(self, user: Node) -> list[Var]:
        weights = super().needs(user)
        own = set(sizes_defined_by(weights))
        sizes = used_symbolic_vars([user, *weights]) if self._definers else ()
        unknown = [size for size in sizes if size in self._definers and size not in own]
        return list(dict.fromkeys([*map(self._definers.__getitem__, unknown), *weights]))

    def load(self, weight: Var) -> Var:
        untyped = self.emit(self._fetch(self.positions[weight]), f"{weight.name_hint}_untyped")
        return self.builder.match_cast(
            untyped, weight.struct_info, weight.name_hint, span=self.span
        )

    def rewrite_binding(self, binding: Binding) -> None:
        self.keep(self.prepared(binding))
