"""Calls of external functions, runtime built-ins and vendors' intrinsics."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ...builder.frames.types import ScalarType, dtype_name
from ...ir import GlobalVar, IRError, tir
from ...ir.tir.opaque_intrinsics import OPAQUE_INTRINSICS, SHORT_NAMES, VENDORS, OpaqueIntrinsic
from ..shared import UnknownName

_BY_CURRENT_NAME = {row.current_name: name for name, row in OPAQUE_INTRINSICS.items()}
_TYPED_BY_SECOND = ("cuda.ldg", "ptx.ld", "ptx.ld_global_nc")
_UNLISTED = OpaqueIntrinsic("fixed")


def _operands(args: Iterable[Any]) -> Iterator[Any]:
    for each in args:
        if isinstance(each, (list, tuple)):
            yield from _operands(each)
        elif isinstance(each, tir.Buffer):
            yield each.data
        elif isinstance(each, tir.Range):
            yield from (each.min, each.extent)
        elif isinstance(each, ScalarType):
            yield each.dtype
        elif isinstance(each, GlobalVar):
            yield each.name_hint
        else:
            yield "" if each is None else each


def call_intrin(dtype: Any, func_name: Any, *args: Any, attrs: Any = None) -> tir.PrimExpr:
    """A call of any intrinsic by its name, such as "tir.exp", or of a function of the module."""
    if isinstance(func_name, GlobalVar):
        func_name = GlobalVar(func_name.name_hint)
    elif isinstance(func_name, str):
        level, _, name = func_name.partition(".")
        func_name = name if level in ("tir", "tirx") else func_name
    else:
        raise IRError(f"expected an intrinsic's name, not {type(func_name).__name__}")
    return tir.Call(dtype_name(dtype), func_name, _operands(args), attrs)


def Call(dtype: Any, op: Any, args: Iterable[Any], attrs: Any = None) -> tir.PrimExpr:
    """`T.call_intrin`, with the arguments in a list."""
    return call_intrin(dtype, op, *args, attrs=attrs)


def llvm_lookup_intrinsic_id(name: str) -> str:
    """Names an intrinsic for `T.call_llvm_intrin`. Unlike LLVM's numbers, names are stable."""
    return name


class Intrinsic:
    """An opaque intrinsic, or a prefix of vendors' names such as `T.ptx.cp_async`."""

    def __init__(self, spelling: str) -> None:
        self._spelling = spelling
        self._name = _BY_CURRENT_NAME.get(spelling) or SHORT_NAMES.get(spelling, spelling)
        self._is_vendors = spelling.partition(".")[0] in VENDORS

    def __getattr__(self, name: str) -> Intrinsic:
        if name.endswith("_") or not self._is_vendors:
            raise UnknownName(f"`T.{self._spelling}` has no `{name}`")
        return Intrinsic(f"{self._spelling}.{name}")

    script_attribute = __getattr__

    def __call__(self, *args: Any, dtype: Any = None, **keywords: Any) -> Any:
        row, listed = OPAQUE_INTRINSICS.get(self._name, _UNLISTED), list(args)
        if self._name == "call_ffi_kernel":
            dtype = keywords.pop("ret_ty", dtype)
        elif "." not in self._name:
            # The table has no names for operands, so they are taken in the order written.
            listed, keywords = [*args, *keywords.values()], {}
        elif len(listed) > 1 and self._name in _TYPED_BY_SECOND:
            dtype = dtype or listed[1]
        if row.convention in ("leading", "trailing") and dtype is None:
            if not listed:
                raise IRError(f"T.{self._spelling} needs a dtype")
            dtype = listed.pop(0 if row.convention == "leading" else -1)
        operands = [tir.convert(each) for each in _operands(listed)]
        if row.convention == "operand":
            if len(operands) <= row.operand:
                raise IRError(f"T.{self._spelling} takes at least {row.operand + 1} argument(s)")
            dtype = operands[row.operand].dtype
        elif row.convention == "fixed" and (dtype is None or row is not _UNLISTED):
            dtype = row.dtype
        if self._name == "address_of" and args and isinstance(args[0], tir.Buffer):
            operands[0] = tir.BufferLoad(args[0], [0] * len(args[0].shape))
        return tir.Call(dtype_name(dtype), self._name, operands, _attributes(keywords))

    def __repr__(self) -> str:
        return f"T.{self._spelling}"


def _attributes(keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {key: dtype_name(value) for key, value in keywords.items() if value is not None}


def find_intrinsic(name: str) -> Intrinsic | None:
    is_known = name in OPAQUE_INTRINSICS or name in SHORT_NAMES or name in VENDORS
    return Intrinsic(name) if is_known or name == "call_ffi_kernel" else None


def intrinsic_names() -> list[str]:
    return [name for name in (*OPAQUE_INTRINSICS, *SHORT_NAMES, *VENDORS) if "." not in name]


call_extern = Intrinsic("call_extern")
"""`T.call_extern(dtype, "name", *args)` calls a C function."""
call_pure_extern = Intrinsic("call_pure_extern")
"""`T.call_pure_extern(dtype, "name", *args)` calls a C function that has no effects."""
call_packed = Intrinsic("call_packed")
"""`T.call_packed("name", *args)` calls a registered function."""
address_of = Intrinsic("address_of")
"""`T.address_of(A[i])` is a pointer to an element."""
assume = Intrinsic("assume")
"""`T.assume(condition)` promises that the condition holds."""
vscale = Intrinsic("vscale")
"""`T.vscale()` is the factor by which a scalable vector's lanes are multiplied."""
