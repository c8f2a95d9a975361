"""The frame of a module, and the base class of the frames of both kinds of function."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from ...ir import (
    BaseFunc,
    GlobalVar,
    IRError,
    IRModule,
    Node,
    relax,
    rewrite,
    structural_equal,
    tir,
)
from ...ir.attrs import as_annotations, as_attrs
from ...ir.tir.function import result_dtype
from .core import Frame, innermost

if TYPE_CHECKING:
    from ..block_builder import BlockBuilder


def add_attributes(known: dict[str, Any], entries: Mapping[str, Any]) -> None:
    """Add `entries` to `known`. Tables are merged, and any other second value is an error."""
    for key, value in as_annotations(entries).items():
        if isinstance(value, Mapping) and isinstance(known.get(key), Mapping):
            merged = dict(known[key])
            add_attributes(merged, value)
            value = as_attrs(merged)
        elif key in known and not structural_equal(known[key], value):
            raise IRError(f"the attribute {key!r} is already set")
        known[key] = value


class ModuleFrame(Frame):
    """Collects a module's functions, and the signatures of those that are only declared."""

    description: ClassVar[str] = "an I.ir_module"

    def __init__(self, name: str | None = None) -> None:
        self.name = name
        """The name of the module's class, if it has one."""
        self.functions: dict[str, BaseFunc | None] = {}
        """The functions in order of declaration. Each is None until it is defined."""
        self.attrs: dict[str, Any] = {}
        self.global_infos: dict[str, Any] = {}
        self.result_dtypes: dict[str, str] = {}
        """The result dtype of each prim_func, for calls from other prim_funcs."""
        self._signatures: dict[str, relax.StructInfo] = {}

    @cached_property
    def block_builder(self) -> BlockBuilder:
        """The builder that all Relax functions share, so their kernels get distinct names."""
        from ..block_builder import BlockBuilder

        builder = BlockBuilder()
        for name in self.functions:
            builder.declare_func(name, relax.ObjectStructInfo())
        return builder

    def declare(self, name: str, signature: relax.StructInfo | None = None) -> None:
        self.functions.setdefault(name, None)
        if signature is not None:
            self._signatures[name] = signature

    def define(self, name: str, function: BaseFunc) -> None:
        if self.functions.get(name) is not None:
            raise IRError(f"the module already has a function `{name}`")
        self.functions[name] = function
        self._signatures.pop(name, None)
        if isinstance(function, tir.PrimFunc):
            self.result_dtypes[name] = result_dtype(function.ret_type)

    def global_var(self, name: str) -> GlobalVar:
        """A reference to a function, with the best signature known so far."""
        function = self.functions[name]
        if name not in self._signatures and function is not None:
            self._signatures[name] = signature_of(function)
        return GlobalVar(name, self._signatures.get(name, relax.UNDEDUCED))

    def defined(self) -> IRModule:
        """The module of the functions that are finished."""
        functions = {name: each for name, each in self.functions.items() if each is not None}
        return IRModule(functions, self.attrs, self.global_infos, span=self.span)

    def close(self) -> None:
        for name, function in self.functions.items():
            if function is None:
                raise IRError(f"the function `{name}` is declared but never defined")
        self.builder.result = self.defined()


def signature_of(function: BaseFunc) -> relax.StructInfo:
    if isinstance(function, relax.Expr):
        return function.struct_info
    from ...analysis import prim_func_struct_info

    assert isinstance(function, tir.PrimFunc)
    return prim_func_struct_info(function)


class FunctionFrame(Frame):
    """A function of either level: its name, attributes and symbolic sizes."""

    description: ClassVar[str] = "a function"

    size_dtype: ClassVar[str] = "int64"
    """The dtype of a symbolic size that is introduced by a string."""

    def __init__(self, private: bool) -> None:
        self.name: str | None = None
        self.private = private
        self.attrs: dict[str, Any] = {}
        self.symbols: dict[str, tir.Var] = {}
        """The sizes that strings and `TypeVar`s name."""
        self.function: Any = None
        """The result, once the frame has ended."""

    def symbol(self, name: str, dtype: str | None = None) -> tir.Var:
        """The symbolic size of this name, made on first use."""
        if name not in self.symbols:
            self.symbols[name] = tir.Var(name, dtype or self.size_dtype, span=self.builder.span)
        return self.symbols[name]

    def add_attributes(self, entries: Mapping[str, Any]) -> None:
        if self.private and "global_symbol" in entries:
            raise IRError('a private function cannot have a "global_symbol"')
        add_attributes(self.attrs, entries)

    def final_attributes(self) -> dict[str, Any]:
        if self.private or self.name is None:
            return self.attrs
        return {"global_symbol": self.name, **self.attrs}

    def deliver(self, function: BaseFunc) -> None:
        self.function = function
        if not self.builder.frames:
            self.builder.result = function
        elif isinstance(module := self.builder.frames[-1], ModuleFrame):
            if self.name is None:
                raise IRError("a function of a module needs a name: call `func_name`")
            module.define(self.name, function)


_LOOSE_SYMBOLS: dict[str, tir.Var] = {}
"""Sizes that were named outside any function. Each function replaces them with its own."""


def symbolic_size(name: str, dtype: str | None = None) -> tir.Var:
    """The size that `name` stands for in the function being built."""
    function = innermost(FunctionFrame)
    if function is not None:
        return function.symbol(name, dtype)
    return _LOOSE_SYMBOLS.setdefault(name, tir.Var(name, "int64"))


def with_own_symbols(value: Any) -> Any:
    """Replace the sizes in `value` that were named outside any function with this function's."""

    def own(node: Node) -> Node | None:
        if isinstance(node, tir.Var) and _LOOSE_SYMBOLS.get(node.name) is node:
            return symbolic_size(node.name)
        return node if isinstance(node, relax.Var) else None

    return rewrite(value, before=own) if _LOOSE_SYMBOLS else value
