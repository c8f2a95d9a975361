"""The types that annotate a prim_func's parameters and locals."""

from __future__ import annotations

from typing import Any

from ...ir import Diagnostic, IRError, dtype_info, relax, tir
from .core import UNNAMED
from .statements import emit


class ScalarType:
    """A dtype, such as `T.int32`. As an annotation it is a type; called, it makes a value.

    `T.int32(3)` is a constant, `T.int32(x)` a cast, and `T.int32()` declares a variable.
    """

    __iter__ = None  # Or Python would iterate by `__getitem__` for ever.

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype

    def __call__(self, value: Any = None, *, is_size_var: bool = False) -> Any:
        if value is None:
            return tir.Var(UNNAMED, self.dtype, is_size_var=bool(is_size_var))
        info = dtype_info(self.dtype)
        if isinstance(value, str):
            if not info.is_float:
                raise IRError(f"an {self.dtype} constant needs a number, not {value!r}")
            from ...printer.literals import read_float

            value = read_float(value)
        if isinstance(value, (int, float)):
            return tir.const(value, self.dtype)
        is_numpy = hasattr(value, "item") and getattr(value, "shape", None) == ()
        return tir.const(value.item(), self.dtype) if is_numpy else tir.cast(value, self.dtype)

    def __getitem__(self, shape: Any) -> TypeOfLocalArray:
        return TypeOfLocalArray(self.dtype, shape if isinstance(shape, tuple) else (shape,))

    def __repr__(self) -> str:
        return f"T.{self.dtype}"


class HandleType(ScalarType):
    """A pointer. `T.handle("float32", "shared")` says what it points at."""

    def __init__(self) -> None:
        super().__init__("handle")

    def __call__(  # pyright: ignore[reportIncompatibleMethodOverride]
        self, dtype: Any = None, storage_scope: str = "global", *, is_size_var: bool = False
    ) -> Any:
        if dtype is None and storage_scope == "global":
            return tir.Var(UNNAMED, "handle", is_size_var=bool(is_size_var))
        pointer = tir.PointerType(dtype_name(dtype or "void"), string(storage_scope, "a scope"))
        return tir.Var(UNNAMED, "handle", pointer, bool(is_size_var))


def string(value: Any, what: str) -> str:
    """Return `value`, or raise an error if it is not a string."""
    if not isinstance(value, str):
        raise IRError(f"{what} is a string, not a value of type {type(value).__name__}")
    return value


def dtype_name(dtype: Any) -> str:
    """A dtype that is written as a string, as `T.float32` or as NumPy's."""
    if isinstance(dtype, ScalarType):
        return dtype.dtype
    if isinstance(dtype, tir.StringImm):
        return dtype.value
    return str(dtype) if type(dtype).__module__.startswith("numpy") else dtype


class TypeOfLet:
    """The annotation of an immutable local: `T.let`, or `T.let[T.int32]`."""

    def __init__(self, type: Any = None) -> None:
        self.type = type


class TypeOfLocalArray:
    """The annotation `T.float32[4]`, which allocates a local buffer."""

    def __init__(self, dtype: str, shape: tuple[Any, ...]) -> None:
        self._buffer = tir.decl_buffer(shape, dtype, UNNAMED, scope="local")

    def allocate(self) -> tir.Buffer:
        buffer = fresh_parameter(self._buffer)
        emit(tir.AllocBuffer(buffer))
        return buffer


def fresh_parameter(annotation: Any) -> Any:
    """A new variable or buffer of the type that `annotation` describes."""
    if isinstance(annotation, ScalarType):
        return annotation()
    if isinstance(annotation, relax.PrimStructInfo):
        return tir.Var(UNNAMED, annotation.dtype)
    if isinstance(annotation, tir.Var):
        return annotation.replace(name=UNNAMED)
    if isinstance(annotation, tir.Buffer):
        if annotation.span is not None and annotation.name == UNNAMED:
            return annotation
        # One annotation may serve several parameters, which must not share memory.
        return annotation.replace(name=UNNAMED, data=annotation.data.replace(name=UNNAMED))
    raise IRError(
        Diagnostic(
            f"expected a TensorIR type, not a value of type {type(annotation).__name__}",
            help='such as T.Buffer((16,), "float32"), T.handle or T.int32',
        )
    )
