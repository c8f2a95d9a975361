"""`T.prim_func`, macros, and the attributes of a kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, overload

from ...builder.frames import IRBuilder
from ...builder.frames.core import enclosing
from ...builder.frames.kernel import PrimFuncFrame
from ...builder.frames.types import fresh_parameter
from ...ir import Target, as_target, tir
from ...parser.decorated import Decorator, script_decorator
from ...parser.dialect import check_dialect
from ..shared import Decorates


@overload
def prim_func(func: Callable[..., Any], /) -> tir.PrimFunc: ...
@overload
def prim_func(
    *,
    private: bool = False,
    check_well_formed: bool = True,
    s_tir: bool = False,
    dialect: str | None = None,
    name: str | None = None,
) -> Decorates[tir.PrimFunc]: ...
@script_decorator
def prim_func(
    func: Any = None,
    /,
    *,
    private: bool = False,
    check_well_formed: bool = True,
    s_tir: bool = False,
    dialect: str | None = None,
    name: str | None = None,
    is_private: bool = False,
    persistent: bool = False,
) -> Any:
    """Make a function a TensorIR kernel. A private one has no global symbol.

    `dialect` is "classic" or "current", where the script itself does not tell.
    In an `IRBuilder`, `with T.prim_func():` opens a kernel.
    """
    options = Decorator(
        "prim_func",
        private=private or is_private,
        check_well_formed=check_well_formed,
        name=name,
        dialect=check_dialect(dialect),
        attrs={"tir.persistent_kernel": True} if persistent else None,
    )
    return options(func)


@script_decorator
def macro(func: Any = None, /, *, hygienic: bool = True) -> Any:
    """Make a function a macro, whose statements are put in at each call.

    A hygienic macro sees the names around its definition; another sees those at the call.
    """
    return Decorator("kernel_macro", hygienic=hygienic)(func)


@script_decorator
def inline(func: Any = None, /) -> Any:
    """The current dialect's name for a hygienic `T.macro`."""
    return Decorator("kernel_macro")(func)


def func_attr(attrs: Mapping[str, Any]) -> None:
    """Give the kernel attributes, such as `{"tir.noalias": True}`."""
    enclosing(PrimFuncFrame, "T.func_attr").add_attributes(attrs)


def func_name(name: str) -> None:
    """Name the kernel that an `IRBuilder` is building."""
    enclosing(PrimFuncFrame, "T.func_name").name = name


def func_ret(ret_type: Any) -> Any:
    """Give the kernel that an `IRBuilder` is building a scalar result."""
    result = tir.Var("", ret_type) if isinstance(ret_type, str) else fresh_parameter(ret_type)
    enclosing(PrimFuncFrame, "T.func_ret").ret_type = result.pointer or result.dtype
    return ret_type


def arg(name: str, obj: Any) -> Any:
    """Add a parameter to the kernel that an `IRBuilder` is building, and return it."""
    param = obj if isinstance(obj, (tir.Var, tir.Buffer)) else fresh_parameter(obj)
    enclosing(PrimFuncFrame, "T.arg").params.append(IRBuilder.name(name, param))
    return param


def target(target_config: Any, host: Any = None) -> Target:
    """A target, from a string such as "llvm -mcpu=znver4" or from a dictionary."""
    return as_target(target_config, host)
