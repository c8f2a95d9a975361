"""A module: named functions of both levels."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from typing_extensions import Self

from . import lazy
from .attrs import NO_ATTRS, Attrs, as_annotations, canonical_key
from .diagnostic import Diagnostic, IRError, did_you_mean
from .function import BaseFunc
from .node import Node, field, node, set_field
from .relax.expr import GlobalVar


class UnknownFunction(IRError, KeyError):
    """A module has no function of the given name."""


def _name(key: str | GlobalVar) -> str:
    return key.name_hint if isinstance(key, GlobalVar) else key


def _as_definitions(functions: Mapping[Any, Any] | None) -> Attrs:
    if type(functions) is Attrs:
        return functions
    for key, function in (functions or {}).items():
        if not isinstance(function, BaseFunc):
            raise IRError(f"`{_name(key)}` must be a function, not {type(function).__name__}")
    return Attrs({_name(key): function for key, function in (functions or {}).items()})


@node
class IRModule(Node):
    """A set of named Relax functions and prim_funcs, with attributes and global infos.

    A module behaves like a dictionary from names to functions. `mod[name] = func` and `update`
    change it in place. The other methods, and all passes, return a new module. Like every IR node,
    it has `script()`, which returns its TVMScript, and `show()`, which prints that in colour.

    Attributes:
        definitions: The functions, by name or by `GlobalVar`.
        attrs: The module's attributes.
        span: Where the module is in its source, if that is known.
        global_infos: Lists of module-wide information by key, such as the virtual devices under
            "vdevice".

    Examples:
        >>> mod = weft.IRModule({"double": double})
        >>> mod["main"] = Model["main"]
        >>> list(mod)
        ['double', 'main']
        >>> list(mod.without_functions("double"))
        ['main']
    """

    keeps_summary: ClassVar[bool] = False

    definitions: Attrs = field(default=NO_ATTRS, converter=_as_definitions)
    attrs: Attrs = field(default=NO_ATTRS, converter=as_annotations)
    global_infos: Attrs = field(default=NO_ATTRS, converter=as_annotations)

    @staticmethod
    def from_expr(func: BaseFunc, functions: Mapping[Any, BaseFunc] | None = None) -> IRModule:
        """Make a module of one function, named by its global symbol or else "main".

        Args:
            func: The function.
            functions: More functions to include, by name.
        """
        return IRModule({**(functions or {}), func.attrs.get("global_symbol", "main"): func})

    @property
    def functions(self) -> dict[GlobalVar, Any]:
        """The functions, by `GlobalVar`."""
        return {GlobalVar(name): function for name, function in self.items()}

    def items(self) -> ItemsView[str, Any]:
        """Each name with its function, in the order of definition."""
        return self.definitions.items()

    def functions_items(self) -> list[tuple[GlobalVar, Any]]:
        """Each `GlobalVar` with its function, in the order of definition."""
        return list(self.functions.items())

    def __getitem__(self, key: str | GlobalVar) -> Any:
        name = _name(key)
        if name not in self.definitions:
            known = did_you_mean(str(name), self) or f"it has: {', '.join(self) or 'no functions'}"
            raise UnknownFunction(Diagnostic(f"the module has no function `{name}`", help=known))
        return self.definitions[name]

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            message = f"'IRModule' object has no attribute '{name}'"
            if name != "definitions" and name in self.definitions:
                message += (
                    f'; its function is mod["{name}"], and weft.compile(mod) makes it runnable'
                )
            raise AttributeError(message, name=name, obj=self)

    def __contains__(self, key: str | GlobalVar) -> bool:
        return _name(key) in self.definitions

    def __iter__(self) -> Iterator[str]:
        return iter(self.definitions)

    def get_global_var(self, name: str) -> GlobalVar:
        """Return the `GlobalVar` by which calls refer to a function.

        Args:
            name: The function's name.

        Raises:
            KeyError: If the module has no such function.
        """
        return GlobalVar(name, span=self[name].span)

    def get_global_vars(self) -> list[GlobalVar]:
        """The `GlobalVar` of each function, in the order of definition."""
        return [GlobalVar(name) for name in self]

    def with_functions(self, functions: Mapping[Any, BaseFunc]) -> IRModule:
        """Return a copy of the module with more functions.

        Args:
            functions: The functions by name. They replace any of the same names.
        """
        return self.replace(definitions=self.definitions | _as_definitions(functions))

    def without_functions(self, *names: str | GlobalVar) -> IRModule:
        """Return a copy of the module without some functions.

        Args:
            *names: The functions to leave out. Unknown names are ignored.
        """
        dropped = set(map(_name, names))
        return self.replace(definitions={n: f for n, f in self.items() if n not in dropped})

    def with_attr(self, key: str, value: Any) -> IRModule:
        """Return a copy of the module with one attribute set.

        Args:
            key: The attribute's name.
            value: Its value.
        """
        return self.with_attrs({key: value})

    def with_attrs(self, entries: Mapping[str, Any]) -> IRModule:
        """Return a copy of the module with several attributes set.

        Args:
            entries: The attributes' values, by name.
        """
        return self.replace(attrs=self.attrs | entries)

    def without_attr(self, key: str) -> IRModule:
        """Return a copy of the module without an attribute.

        Args:
            key: The attribute's name.
        """
        return self.replace(attrs=self.attrs.without(canonical_key(key)))

    def get_attr(self, key: str) -> Any:
        """Return the value of an attribute, or None if the module does not have it.

        Args:
            key: The attribute's name.
        """
        return self.attrs.get(canonical_key(key))

    def update(self, other: IRModule | Mapping[Any, BaseFunc]) -> None:
        """Add or replace functions in this module, in place.

        Args:
            other: A module, or functions by name.
        """
        functions = other.definitions if isinstance(other, IRModule) else other
        set_field(self, "definitions", self.definitions | _as_definitions(functions))

    def __setitem__(self, key: str | GlobalVar, func: BaseFunc) -> None:
        """Add or replace one function in this module, in place.

        Args:
            key: The function's name or its `GlobalVar`.
            func: The function.
        """
        self.update({key: func})

    update_func = __setitem__

    def __delitem__(self, key: str | GlobalVar) -> None:
        set_field(
            self, "definitions", self.definitions.without(self.get_global_var(_name(key)).name_hint)
        )

    def _repr_html_(self) -> str:
        return lazy.to_html(self)

    def clone(self) -> Self:
        """Return a copy that can be changed in place without affecting this module."""
        return self.replace()

    def __copy__(self) -> Self:
        return self.clone()
