"""Fix a function's parameters, or its symbolic sizes, to given values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from ....analysis.struct_info import find_conflict
from ....analysis.symbolic_vars import (
    definable_tir_vars_in_struct_info,
    leaf_infos,
    match_symbolic_vars,
)
from ....ir import Diagnostic, IRModule, ShapeError, Variable, relax, tir
from ....ir.diagnostic import did_you_mean
from ....ir.relax import Expr, Function
from ...manager import Pass, PassError, module_pass, pass_factory
from ...rewriter import BindingRewriter, relax_functions
from ..symbolic_sizes import sizes_defined_by, substitute_sizes
from .signatures import graph_function, require_uncalled, with_exact_results, with_signatures

_V = TypeVar("_V", bound=Variable)


@pass_factory
def BindParams(func_name: str, params: Mapping[Any, Any]) -> Pass:
    """Replace parameters of a function with constants.

    The symbolic sizes that those values determine are fixed too.

    Args:
        func_name: The function to change.
        params: An array or a scalar for each parameter to replace, by its name or its variable.

    Raises:
        WeftError: If the function has no such parameter, or a value does not fit its annotation.

    Examples:
        >>> mod = passes.BindParams("main", {"w": np.eye(8, dtype="float32")})(Layer)
        >>> [param.name_hint for param in mod["main"].params]
        ['x']
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        func = graph_function(mod, func_name)
        require_uncalled(mod, func_name)
        bound = mod.with_functions({func_name: bind_params(func, params, mod)})
        return with_exact_results(mod, bound)

    return module_pass(transform, 0, "BindParams")


@pass_factory
def BindSymbolicVars(binding_map: Mapping[Any, Any], func_name: str | None = None) -> Pass:
    """Replace symbolic sizes that parameters define with given values.

    Args:
        binding_map: The value of each size, by its name or its variable.
        func_name: The function to change. By default, every function that has such a size is
            changed.

    Raises:
        WeftError: If no function has a size of one of those names.

    Examples:
        >>> passes.BindSymbolicVars({"n": 3})(Layer)["main"].ret_struct_info
        R.Tensor((3, 8), dtype="float32")
    """

    def transform(mod: IRModule, _: object) -> IRModule:
        names = [func_name] if func_name else [name for name, _ in relax_functions(mod)]
        sizes = {name: sizes_defined_by(graph_function(mod, name).params) for name in names}
        every = [size for each in sizes.values() for size in each]
        _require_mapping(binding_map, "symbolic size")
        for key in binding_map:
            _require_known(key, every, "symbolic size")
        changed = {}
        for name in names:
            own = {k: value for k, value in binding_map.items() if _matching(k, sizes[name])}
            if own:
                changed[name] = bind_symbolic_vars(mod[name], own)
        return with_signatures(mod, changed)

    return module_pass(transform, 0, "BindSymbolicVars")


def bind_symbolic_vars(func: Function, binding_map: Mapping[Any, Any]) -> Function:
    """Substitute values for some of the symbolic sizes that the parameters of `func` define."""
    values = _resolve(binding_map, sizes_defined_by(func.params), "symbolic size")
    infos = leaf_infos(param.struct_info for param in func.params)
    sized = [info for info in infos if not isinstance(info, relax.PrimStructInfo)]
    axes = set(definable_tir_vars_in_struct_info(sized))
    for size, value in values.items():
        is_integer = hasattr(value, "__index__") and not isinstance(value, bool)
        if size.dtype == "int64" and not (is_integer or isinstance(value, tir.PrimExpr)):
            raise PassError(f"the size `{size.name}` takes an integer, not {value!r}")
        if is_integer and value < 0 and size in axes:
            raise PassError(f"the size `{size.name}` cannot be negative, as {value} is")
    return substitute_sizes(func, values)


def bind_params(func: Function, params: Mapping[Any, Any], mod: IRModule | None = None) -> Function:
    """Remove the parameters in `params` from `func`, and substitute their values."""
    given = _resolve(params, func.params, "parameter")
    values = {var: _as_argument(value, var.struct_info) for var, value in given.items()}
    sizes = match_symbolic_vars(
        [var.struct_info for var in values], [value.struct_info for value in values.values()]
    )
    sized = substitute_sizes(func, sizes)
    rewriter = BindingRewriter(mod)
    remaining = []
    for original, param in zip(func.params, sized.params, strict=True):
        if original not in values:
            remaining.append(param)
            continue
        value = values[original]
        if reason := find_conflict(param.struct_info, value.struct_info):
            message = (
                f"`{param.name_hint}` is {param.struct_info!r}, but is given {value.struct_info!r}"
            )
            raise ShapeError(Diagnostic(message, param.span, reason))
        rewriter.replace_uses(param, value)
    if (count := func.attrs.get("num_input")) is not None:
        sized = sized.with_attr("num_input", sum(p not in values for p in func.params[:count]))
    for index, param in enumerate(remaining):
        if (info := rewriter.remap_struct_info(param.struct_info)) is not param.struct_info:
            remaining[index] = param.replace(struct_info=info)
            rewriter.replace_uses(param, remaining[index])
    return rewriter.rewrite_function(sized.replace(params=remaining))


def _as_argument(value: Any, info: relax.StructInfo) -> Expr:
    if isinstance(value, Expr):
        return value
    is_sequence = isinstance(value, (tuple, list))
    if is_sequence and isinstance(info, relax.TupleStructInfo) and len(value) == len(info.fields):
        return relax.Tuple(list(map(_as_argument, value, info.fields)))
    if is_sequence and isinstance(info, relax.ShapeStructInfo):
        return relax.ShapeExpr(value)
    if isinstance(info, relax.PrimStructInfo) and tir.expr.is_convertible(value):
        return relax.PrimValue(tir.const(value, info.dtype))
    if isinstance(info, relax.TensorStructInfo) and not hasattr(value, "dtype"):
        return relax.const(value, info.dtype or None)
    return relax.as_expr(value)


def _matching(key: Any, candidates: Sequence[_V]) -> list[_V]:
    return [c for c in candidates if c is key or (isinstance(key, str) and c.name_hint == key)]


def _require_mapping(given: object, what: str) -> None:
    if not isinstance(given, Mapping):
        raise PassError(f"give a dict from each {what} to its value, not a {type(given).__name__}")


def _require_known(key: Any, candidates: Sequence[Variable], what: str) -> None:
    if not _matching(key, candidates):
        name, names = getattr(key, "name_hint", key), [each.name_hint for each in candidates]
        hint = did_you_mean(str(name), names) or f"there are: {', '.join(names) or 'none'}"
        raise PassError(Diagnostic(f"there is no {what} `{name}`", help=hint))


def _resolve(given: Mapping[Any, Any], candidates: Sequence[_V], what: str) -> dict[_V, Any]:
    """Replace the names among the keys of `given` with the variables that they refer to."""
    _require_mapping(given, what)
    by_key: dict[Any, list[_V]] = {}
    for each in candidates:
        by_key[each] = [each]
        by_key.setdefault(each.name_hint, []).append(each)
    resolved: dict[_V, Any] = {}
    for key, value in given.items():
        if key not in by_key:
            _require_known(key, candidates, what)
        var, *others = by_key[key]
        if others:
            raise PassError(f"more than one {what} is called `{key}`; give the variable itself")
        if var in resolved:
            raise PassError(f"the {what} `{var.name_hint}` is given twice")
        resolved[var] = value
    return resolved
