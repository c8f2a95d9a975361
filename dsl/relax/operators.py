"""The operators as members of `R`. They are found by name, and loaded on first use."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache, wraps
from typing import Any

from ...builder.frames.graph import take_results
from ...builder.frames.struct_info import as_own_struct_info
from ...ir import Diagnostic, relax
from ...ir.diagnostic import did_you_mean, respelling
from ...parser.evaluator import MissingOperator
from ...parser.name_suggestions import graph_spelling
from ..shared import UnknownName, out_of_scope
from .struct_info import as_vdevice

_DISTRIBUTED = frozenset({"DTensor", "ccl", "device_mesh", "dist"})
_ALIASES = {"stop_lift_params": "builtin.stop_lift_params"}
_RESULT_KEYWORDS = ("sinfo_args", "ty_args", "type_args", "out_sinfo", "out_ty")


class OperatorGroup:
    """The operators that share a prefix, such as `R.nn`."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def __getattr__(self, name: str) -> Any:
        return find_member(f"{self._prefix}.{name}")

    script_attribute = __getattr__

    def __dir__(self) -> list[str]:
        return member_names(self._prefix + ".")

    def __repr__(self) -> str:
        return f"R.{self._prefix}"


@cache
def _operators() -> Any:
    from ... import ops

    return ops


def member_names(prefix: str) -> list[str]:
    """What can follow `R.` and `prefix`."""
    names = [name for name in _operators().operator_names() if name.startswith(prefix)]
    return sorted({name.removeprefix(prefix).partition(".")[0] for name in names})


def find_member(name: str, other_names: Iterable[str] = ()) -> Any:
    """The operator `R.name`, or the group of that name."""
    if name.rpartition(".")[2].startswith("_"):
        raise UnknownName(f"there is no `R.{name}`")
    ops, name = _operators(), _ALIASES.get(name, name)
    if name in ops.NAMESPACES:
        return OperatorGroup(name)
    if ops.is_operator_name(name):
        return _as_member(name, ops.operator_function(name))
    if name in _DISTRIBUTED:
        raise out_of_scope(f"R.{name}", "distributed tensors")
    if member_names(name + "."):
        return OperatorGroup(name)
    raise MissingOperator(
        Diagnostic(f"there is no `R.{name}`", help=_nearest(name, other_names)), name
    )


def _nearest(name: str, other_names: Iterable[str]) -> str:
    """Prefer what the name means elsewhere, as in `R.nn.relu` for `R.relu`."""
    known = [*_operators().operator_names(), *other_names]
    by_last_part = {each.rpartition(".")[2]: each for each in known}
    last_part = name.rpartition(".")[2]
    if meant := graph_spelling(last_part) or by_last_part.get(last_part):
        return respelling(f"R.{name}", f"R.{meant}")
    return did_you_mean(name, known, "R.")


# How scripts, and TVM's printer, write the arguments of a few operators

_Function = Callable[..., Any]


def _without_results(keywords: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keywords.items() if key not in _RESULT_KEYWORDS}


def _with_results(function: _Function, keyword: str = "sinfo_args") -> _Function:
    """Accept each dialect's keyword for the struct info of a call's results."""

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        others = _without_results(keywords)
        for written in (value for key, value in keywords.items() if key not in others):
            listed = written if isinstance(written, (list, tuple)) else [written] * bool(written)
            return function(*args, **others, **{keyword: [*map(as_own_struct_info, listed)]})
        return function(*args, **others)

    return call


def _calling_python(function: _Function) -> _Function:
    @wraps(function)
    def call(func_name: Any, args: Any, *rest: Any, **keywords: Any) -> Any:
        # TVM prints the tuple of arguments inside another.
        is_doubled = "ty_args" in keywords and len(args) == 1 and isinstance(args[0], tuple)
        operands = args[0] if is_doubled else args
        return _with_results(function, "out_sinfo")(func_name, operands, *rest, **keywords)

    return call


def _keeping_results(function: _Function) -> _Function:
    """Accept `sinfo_args` on any call, even one whose operands determine its result."""

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        results = take_results(keywords) if keywords else ()
        made = function(*args, **keywords)
        return made.replace(sinfo_args=results) if results else made

    return call


def _asserting(function: _Function) -> _Function:
    @wraps(function)
    def call(condition: Any, *args: Any, **keywords: Any) -> Any:
        # TVM prints the values one by one, and not as a list.
        is_spread = len(args) > 1 and "format" in keywords
        return function(condition, *((args,) if is_spread else args), **keywords)

    return call


def _moving(function: _Function) -> _Function:
    return wraps(function)(lambda data, dst_vdevice: function(data, as_vdevice(dst_vdevice)))


def _padding(function: _Function) -> _Function:
    @wraps(function)
    def call(data: Any, *args: Any, **keywords: Any) -> Any:
        # Earlier releases of TVM printed the value as a constant tensor, in the second operand.
        if args and isinstance(args[0], relax.Constant):
            keywords["pad_value"], args = args[0], args[1:]
        value = keywords.get("pad_value")
        if isinstance(value, relax.Constant) and not value.data.shape:
            keywords["pad_value"] = float(value.data.numpy())
        return function(data, *args, **keywords)

    return call


_ADAPTERS: dict[str, Callable[[_Function], _Function]] = {
    "assert_op": _asserting,
    "call_builtin_with_ctx": _with_results,
    "call_py_func": _calling_python,
    "invoke_closure": _with_results,
    "invoke_pure_closure": _with_results,
    "nn.pad": _padding,
    "to_vdevice": _moving,
}
_DECLARING = (_with_results, _calling_python)


@cache
def _as_member(name: str, function: _Function) -> _Function:
    adapt = _ADAPTERS.get(name, lambda same: same)
    return adapt(function) if adapt in _DECLARING else _keeping_results(adapt(function))
