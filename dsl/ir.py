"""`I`: modules and their global attributes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, overload

from ..builder.frames.core import enclosing, innermost
from ..builder.frames.function import ModuleFrame, add_attributes, signature_of
from ..builder.frames.types import string
from ..ir import BaseFunc, Diagnostic, GlobalVar, IRError, IRModule, VDevice, relax, tir
from ..ir.diagnostic import did_you_mean
from ..ir.target import DummyGlobalInfo
from ..ir.tir.function import result_dtype
from ..parser.decorated import Decorator, script_decorator
from ..parser.dialect import check_dialect
from ..parser.module import Renamed
from .shared import Decorates, UnknownName, meta_var

if TYPE_CHECKING:

    class ScriptModule(IRModule):
        """Inside its own class, a module's functions are its attributes."""

        def __getattr__(self, name: str) -> Any: ...


__all__ = [
    "DeclareFunc",
    "Range",
    "StringType",
    "decl_function",
    "def_function",
    "dummy_global_info",
    "ir_module",
    "lookup_name",
    "lookup_vdevice",
    "meta_var",
    "module_attrs",
    "module_get_attr",
    "module_global_infos",
    "module_set_attr",
    "pyfunc",
    "vdevice",
]


@overload
def ir_module(cls: type, /) -> ScriptModule: ...
@overload
def ir_module(
    *, check_well_formed: bool = True, s_tir: bool = False, dialect: str | None = None
) -> Decorates[ScriptModule]: ...
@script_decorator
def ir_module(
    cls: Any = None,
    /,
    *,
    check_well_formed: bool = True,
    s_tir: bool = False,
    dialect: str | None = None,
) -> Any:
    """Make a class of `@T.prim_func`s and `@R.function`s an `IRModule`.

    In an `IRBuilder`, `with I.ir_module():` opens a module.
    """
    options = Decorator(
        "module", check_well_formed=check_well_formed, dialect=check_dialect(dialect)
    )
    return options(cls)


class PythonMethod(Renamed):
    """An `@I.pyfunc` method. The module holds an external function of its name."""

    def __init__(self, method: Callable[..., Any]) -> None:
        super().__init__(method.__name__, relax.ExternFunc(method.__name__))
        self.method = method


def pyfunc(method: Callable[..., Any]) -> Any:
    """Mark a method that stays Python, for `R.call_py_func` to call.

    In a subclass of `BasePyModule` it is a method of the instances. Any other module keeps only
    its name, under which `weft.register_func` can register a function.
    """
    return PythonMethod(method)


def module_attrs(attrs: Mapping[str, Any], allow_overwrite: bool = False) -> None:
    """Give the module attributes."""
    # Python runs a class's body before its decorator does, and then there is no module yet.
    if (module := innermost(ModuleFrame)) is not None:
        if allow_overwrite:
            module.attrs.clear()
        add_attributes(module.attrs, attrs)


def module_get_attr(attr_key: str) -> Any:
    """One of the module's attributes, or None."""
    return enclosing(ModuleFrame, "I.module_get_attr").attrs.get(attr_key)


def module_set_attr(attr_key: str, attr_value: Any, allow_overwrite: bool = False) -> None:
    """Set one of the module's attributes; None removes it."""
    if (module := innermost(ModuleFrame)) is not None:
        if allow_overwrite or attr_value is None:
            module.attrs.pop(attr_key, None)
        if attr_value is not None:
            add_attributes(module.attrs, {attr_key: attr_value})


def module_global_infos(global_infos: Mapping[str, Any]) -> None:
    """Give the module lists of global infos, such as `{"vdevice": [I.vdevice("llvm")]}`."""
    if (module := innermost(ModuleFrame)) is not None:
        add_attributes(module.global_infos, global_infos)


def vdevice(target: Any, vdevice_id: int = 0, memory_scope: str = "global") -> VDevice:
    """A virtual device: a target, which of its devices, and a memory scope."""
    return VDevice(target, int(vdevice_id), string(memory_scope, "a scope"))


def dummy_global_info() -> DummyGlobalInfo:
    """A global info that says nothing."""
    return DummyGlobalInfo()


def lookup_vdevice(target_kind: str = "vdevice", device_index: int = 0) -> VDevice:
    """The module's virtual device at an index among those of one kind, or among all."""
    listed = enclosing(ModuleFrame, "a named virtual device").global_infos.get("vdevice", ())
    devices = [each for each in listed if isinstance(each, VDevice)]
    matching = [each for each in devices if target_kind in ("vdevice", each.target.kind)]
    if not 0 <= device_index < len(matching):
        raise IRError(
            Diagnostic(
                f'the module has no virtual device "{target_kind}:{device_index}"',
                help='list them in I.module_global_infos({"vdevice": [I.vdevice("llvm"), ...]})',
            )
        )
    return matching[device_index]


def lookup_name(name: str) -> bool:
    """Whether the module being built has a function of this name."""
    return name in enclosing(ModuleFrame, "I.lookup_name").functions


def decl_function(func_name: str, func_signature: BaseFunc) -> GlobalVar:
    """Declare a function by one with the same signature, so that others can call it."""
    module = enclosing(ModuleFrame, "I.decl_function")
    module.declare(func_name, signature_of(func_signature))
    if isinstance(func_signature, tir.PrimFunc):
        module.result_dtypes[func_name] = result_dtype(func_signature.ret_type)
    return module.global_var(func_name)


DeclareFunc = decl_function


def def_function(func_name: str, func: BaseFunc) -> None:
    """Add a finished function to the module being built."""
    enclosing(ModuleFrame, "I.def_function").define(func_name, func)


def Range(start: Any, stop: Any = None) -> tir.Range:
    """The integers from `start` up to `stop`."""
    return tir.Range(0, start) if stop is None else tir.Range.from_bounds(start, stop)


def StringType() -> relax.StructInfo:
    """How the current dialect annotates an `R.str`."""
    return relax.ObjectStructInfo()


def __getattr__(name: str) -> Any:
    help = did_you_mean(name, __all__, "I.")
    raise UnknownName(Diagnostic(f"there is no `I.{name}`", help=help))
