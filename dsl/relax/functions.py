"""`R.function`, and the statements of its body."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, overload

from ...builder.frames.core import enclosing
from ...builder.frames.graph import (
    ArmFrame,
    ChoiceFrame,
    DataflowFrame,
    GraphFunctionFrame,
    PendingCast,
    SequenceFrame,
    call_tensor_expression,
)
from ...builder.frames.struct_info import as_own_struct_info
from ...ir import IRModule, lazy, relax
from ...ir.relax.expr import as_exprs
from ...parser.decorated import Decorator, script_decorator
from ..shared import Decorates
from .struct_info import EARLY_NAMES, Shape, Tensor


@overload
def function(func: Callable[..., Any], /) -> relax.Function: ...
@overload
def function(
    *,
    pure: bool = True,
    private: bool = False,
    check_well_formed: bool = True,
    name: str | None = None,
    struct_info: Any = None,
) -> Decorates[relax.Function]: ...
@script_decorator
def function(
    func: Any = None,
    /,
    *,
    pure: bool = True,
    private: bool = False,
    check_well_formed: bool = True,
    name: str | None = None,
    struct_info: Any = None,
    is_pure: bool = True,
    is_private: bool = False,
) -> Any:
    """Make a function a Relax graph. Only an impure one may have effects, such as `R.print`.

    In an `IRBuilder`, `with R.function():` opens a function.
    """
    options = Decorator(
        "function",
        private=private or is_private,
        pure=bool(pure and is_pure),
        check_well_formed=check_well_formed,
        name=name,
        struct_info=struct_info,
        implicit_names=EARLY_NAMES,
    )
    return options(func)


@script_decorator
def macro(func: Any = None, /, *, hygienic: bool = True) -> Any:
    """Make a function a macro: its bindings are put in at each call, which gives its result."""
    return Decorator("graph_macro", hygienic=hygienic)(func)


@script_decorator
def rewriter(cls: Any = None, /) -> Any:
    """Make a class with the functions `pattern` and `replacement` a pass that rewrites graphs."""
    if isinstance(cls, IRModule):
        return lazy.pattern_rewriter(cls)
    return Decorator("module", finish=lazy.pattern_rewriter)(cls)


def dataflow() -> Any:
    """`with R.dataflow():` holds bindings without effects, which passes may reorder and fuse."""
    return DataflowFrame()


def output(*vars: Any) -> None:
    """Let these variables of the dataflow block be used after it."""
    frame = enclosing(DataflowFrame, "R.output")
    for var in vars:
        frame.add_output(var)


def func_attr(attrs: Mapping[str, Any]) -> None:
    """Give the function attributes, such as `{"num_input": 1}`."""
    enclosing(GraphFunctionFrame, "R.func_attr").add_attributes(attrs)


def match_cast(value: Any, struct_info: Any) -> Any:
    """Check at run time that `value` fits `struct_info`, and define its new symbolic sizes."""
    return PendingCast(relax.as_expr(value), as_own_struct_info(struct_info))


def match_shape(value: Any, pattern: Any) -> Any:
    """The early dialect's `R.match_cast`, of a tensor or a shape, to the sizes in `pattern`."""
    value = enclosing(SequenceFrame, "R.match_shape").normalizer.normalize(relax.as_expr(value))
    known = value.struct_info
    if isinstance(known, relax.ShapeStructInfo):
        return match_cast(value, Shape(pattern))
    return match_cast(value, Tensor(pattern, getattr(known, "dtype", None)))


def emit(value: Any, annotate_struct_info: Any = None) -> relax.Var:
    """Bind `value` to a new variable, and return that."""
    info = None if annotate_struct_info is None else as_own_struct_info(annotate_struct_info)
    return enclosing(SequenceFrame, "R.emit").bind(value, annotation=info)


def emit_match_cast(value: Any, struct_info: Any) -> relax.Var:
    """Bind the result of `R.match_cast` to a new variable, and return that."""
    return emit(match_cast(value, struct_info))


def emit_var_binding(value: relax.VarBinding) -> relax.Var:
    """Add a finished binding, and return its variable."""
    frame = enclosing(SequenceFrame, "R.emit_var_binding")
    frame.normalizer.emit_normalized(value.replace(value=frame.normalizer.normalize(value.value)))
    frame.last_bound = value.var
    return value.var


def emit_with_sinfo(op: str, args: Any, sinfo_args: Any = None, *, ty_args: Any = None) -> Any:
    """A call of the operator called `op`, with `sinfo_args` given outright."""
    from ... import ops

    written = ty_args if sinfo_args is None else sinfo_args
    listed = written if isinstance(written, (list, tuple)) else [] if written is None else [written]
    operator = ops.find_operator(op.removeprefix("relax."))()
    operands = as_exprs(args if isinstance(args, (list, tuple)) else [args])
    return relax.Call(operator, operands, [as_own_struct_info(each) for each in listed])


emit_with_ty = emit_with_type = emit_with_sinfo


def emit_te(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Add the kernel that `func` describes in tensor expressions to the module, and call it."""
    return call_tensor_expression(func, args, kwargs)


def func_name(name: str) -> None:
    """Name the function that an `IRBuilder` is building."""
    enclosing(GraphFunctionFrame, "R.func_name").name = name


def arg(name: str, struct_info: Any) -> relax.Var:
    """Add a parameter to the function that an `IRBuilder` is building, and return it."""
    frame = enclosing(GraphFunctionFrame, "R.arg")
    return frame.add_parameter(name, as_own_struct_info(struct_info))


def func_ret_struct_info(ret_sinfo: Any) -> None:
    """Annotate the result of the function that an `IRBuilder` is building."""
    frame = enclosing(GraphFunctionFrame, "R.func_ret_struct_info")
    frame.ret_struct_info = as_own_struct_info(ret_sinfo)


func_ret_ty = func_ret_type = func_ret_struct_info


def func_ret_value(value: Any) -> None:
    """`return`, for use with an `IRBuilder`."""
    enclosing(GraphFunctionFrame, "R.func_ret_value").set_result(value)


def If(condition: Any) -> Any:
    """`if`, for use with an `IRBuilder`: it holds `R.Then()` and `R.Else()`, and has `.var`."""
    return ChoiceFrame(condition)


def Then() -> Any:
    """The first branch of an `R.If`. Its last binding is its result."""
    return ArmFrame(0)


def Else() -> Any:
    """The second branch of an `R.If`."""
    return ArmFrame(1)
