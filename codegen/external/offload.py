"""Partition a module for a back end, and replace the partitions with external modules."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ...analysis import reachable_functions, referenced_functions
from ...ir import Diagnostic, DiagnosticError, IRModule, relax
from ...ir.relax import Call, Expr, Function, GlobalVar, Var
from ...passes.graph.fusion.fuse_by_pattern import FuseOpsByPattern
from ...passes.graph.fusion.merge_composites import MergeCompositeFunctions
from ...passes.graph.simplify.dead_code import without_orphans
from ...passes.manager import Pass, Sequential, module_pass, pass_factory
from ...passes.rewriter import BindingRewriter
from ...runtime.external import ExternalModule
from ...runtime.external.modules import MODULES_ATTRIBUTE
from .partition import OffloadError, Partition
from .registry import find_compiler, get_patterns_with_prefix, unknown_backend


def partition_for(mod: IRModule, backend: str, *, bind_constants: bool = True) -> IRModule:
    """Move all that `backend` has patterns for into "Codegen" functions, as large as can be."""
    patterns = get_patterns_with_prefix(f"{backend}.")
    if not patterns:
        raise unknown_backend(backend)
    steps = [FuseOpsByPattern(patterns, bind_constants), MergeCompositeFunctions()]
    return Sequential(steps, name=f"partition_for_{backend}")(mod)


@pass_factory
def RunCodegen(
    target_options: Mapping[str, Mapping[str, Any]] | None = None,
    entry_functions: Iterable[str] | None = None,
) -> Pass:
    """Compile each "Codegen" function with its back end, and call the result in its place.

    The external modules are kept in the module's attribute "external_mods".
    `target_options` holds a dictionary of options for each back end.
    """
    entries = None if entry_functions is None else list(entry_functions)

    def transform(mod: IRModule, _: object) -> IRModule:
        if not any("Codegen" in func.attrs for _, func in mod.items()):
            return mod
        rewriter = _CallExternalModules(mod, target_options or {}, entries)
        result = rewriter.rewrite_module()
        kept = {name for _, func in result.items() for name in referenced_functions(func)}
        result = result.without_functions(*(name for name in rewriter.compiled if name not in kept))
        modules = {each.symbol: each.as_attribute() for each in rewriter.compiled.values()}
        known = mod.attrs.get(MODULES_ATTRIBUTE, {})
        return without_orphans(mod, result.with_attr(MODULES_ATTRIBUTE, {**known, **modules}))

    return module_pass(transform, 0, "RunCodegen")


class _CallExternalModules(BindingRewriter):
    def __init__(
        self, mod: IRModule, options: Mapping[str, Mapping[str, Any]], entries: list[str] | None
    ) -> None:
        super().__init__(mod)
        self.compiled: dict[str, ExternalModule] = {}
        self._options = options
        names = mod if entries is None else [mod.get_global_var(n).name_hint for n in entries]
        self._chosen = {mod[name] for name in reachable_functions(mod, names)}

    def skips(self, func: Function) -> bool:
        return "Codegen" in func.attrs or func not in self._chosen

    def rewrite_value(self, value: Expr, var: Var) -> Expr:
        if not (isinstance(value, Call) and isinstance(value.op, GlobalVar)):
            return value
        func = self.mod[value.op]
        if not isinstance(func, Function) or "Codegen" not in func.attrs:
            return value
        result = value.struct_info
        outputs = result.fields if isinstance(result, relax.TupleStructInfo) else (result,)
        if not all(isinstance(i, relax.TensorStructInfo) and i.dims is not None for i in outputs):
            message = f"an offloaded function gives tensors of known shapes, not {result!r}"
            raise OffloadError(Diagnostic(message, value.span))
        external = relax.ExternFunc(self._compile(value.op.name_hint, func).symbol)
        return Call(relax.CallDPSPacked(), (external, relax.Tuple(value.args)), (result,))

    def _compile(self, name: str, func: Function) -> ExternalModule:
        if name not in self.compiled:
            symbol = func.attrs.get("global_symbol", name)
            # An earlier round of offloading may have used the name.
            while symbol in self.mod.attrs.get(MODULES_ATTRIBUTE, {}):
                symbol = self.builder.get_unique_name(name)
            backend = func.attrs["Codegen"]
            compiler = find_compiler(backend)
            try:
                module = compiler(Partition(symbol, func, self.mod), self._options.get(backend, {}))
            except DiagnosticError as error:
                raise error.located(self.span) from None
            if not isinstance(module, ExternalModule):
                kind = type(module).__name__
                raise OffloadError(f"the back end `{backend}` gave a {kind}, not an ExternalModule")
            self.compiled[name] = module._replace(symbol=symbol)
        return self.compiled[name]
