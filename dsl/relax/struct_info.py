"""The annotations of Relax: `R.Tensor`, `R.Shape`, `R.Tuple` and the rest."""

from __future__ import annotations

from collections.abc import Callable as AnyCallable
from collections.abc import Sequence
from functools import update_wrapper
from typing import Any, Generic, ParamSpec

from ...builder.frames import IRBuilder
from ...builder.frames.struct_info import as_struct_info
from ...builder.frames.types import dtype_name, string
from ...ir import Diagnostic, IRError, VDevice, relax, tir
from ...ir.relax.expr import SINFO_BY_ARGUMENTS
from ...parser.limits import MAX_RANK
from ..ir import lookup_vdevice
from ..shared import annotation, as_size

_P = ParamSpec("_P")


class _Maker(Generic[_P]):
    """An annotation that may be called or written bare, as in `x: R.Tensor`."""

    is_struct_info_maker = True
    __iter__ = None  # Or Python would iterate by `__getitem__` for ever.

    def __init__(self, make: AnyCallable[_P, Any]) -> None:
        self._make = annotation(make)
        update_wrapper(self, make)

    def __call__(self, *args: _P.args, **keywords: _P.kwargs) -> Any:
        return self._make(*args, **keywords)

    def __getitem__(self, key: Any) -> Any:
        """The early dialect writes `Tensor[(4,), "float32"]`."""
        make: AnyCallable[..., Any] = self._make
        return make(*key) if isinstance(key, tuple) else make(key)


def as_vdevice(vdevice: Any) -> VDevice | None:
    """A virtual device from itself, or from "cuda", "cuda:1" or "vdevice:0" in a module."""
    if vdevice is None or isinstance(vdevice, VDevice):
        return vdevice
    kind, index, scope, *_ = [*str(vdevice).split(":"), "", ""]
    if not isinstance(vdevice, str) or (index and not index.isdecimal()):
        raise IRError(f'a virtual device is written like "cuda:0", not {vdevice!r}')
    if not IRBuilder.is_in_scope():
        return VDevice(kind, int(index or 0), scope or "global")
    return lookup_vdevice(kind, int(index or 0))


def _sizes(shape: Any) -> list[Any]:
    if isinstance(shape, (list, tuple, relax.ShapeExpr)):
        return [as_size(each) for each in shape]
    is_one_size = isinstance(shape, (int, str, tir.PrimExpr))
    help = f"a tuple of one size needs a comma: ({shape!r},)" if is_one_size else ""
    raise IRError(Diagnostic("a shape is a tuple or a list of sizes", help=help))


def _tensor(shape: Any = None, dtype: Any = None, vdevice: Any = None, ndim: int = -1) -> Any:
    """A tensor: `R.Tensor(("n", 4), "float32")`, or `R.Tensor(dtype="float32", ndim=2)`.

    A size is an integer, an expression, or a string that names or computes symbolic sizes.
    """
    if isinstance(shape, str) and dtype is None and _is_dtype(shape):
        shape, dtype = None, shape
    if type(vdevice) is int:
        vdevice, ndim = None, vdevice
    if isinstance(shape, (list, tuple)) and any(size is None for size in shape):
        shape, ndim = None, len(shape)
    if shape is not None and not isinstance(shape, relax.Expr):
        shape = relax.ShapeExpr(_sizes(shape))
    elif isinstance(shape, relax.Call):
        raise IRError("a shape that is computed needs a name of its own before an annotation")
    return relax.TensorStructInfo(shape, dtype_name(dtype), as_vdevice(vdevice), _rank(ndim))


def _rank(ndim: Any) -> Any:
    if isinstance(ndim, int) and ndim > MAX_RANK:
        raise IRError(f"ndim is past the limit of {MAX_RANK}")
    return -1 if ndim is None else ndim


def _is_dtype(text: str) -> bool:
    return text == "bool" or (text[-1:].isdigit() and len(text) > 3) or text.startswith("float")


def _shape(values: Any = None, ndim: int = -1) -> Any:
    """A tuple of sizes: `R.Shape(["n", 4])`, or `R.Shape(ndim=2)`."""
    return relax.ShapeStructInfo(None if values is None else _sizes(values), _rank(ndim))


def _tuple(*fields: Any) -> Any:
    """A fixed number of values: `R.Tuple(R.Tensor, R.Shape)`."""
    listed = fields[0] if len(fields) == 1 and isinstance(fields[0], (list, tuple)) else fields
    return relax.TupleStructInfo([as_struct_info(each) for each in listed])


def _object() -> Any:
    """Any value at all."""
    return relax.ObjectStructInfo()


@annotation
def Prim(dtype: Any = None, value: Any = None) -> Any:
    """A scalar: `R.Prim("int64")`, or `R.Prim(value="n")` for one that is a symbolic size."""
    if isinstance(dtype, (int, float, tir.PrimExpr)):
        dtype, value = None, dtype
    if value is None:
        if dtype is None:
            raise IRError("R.Prim needs a dtype or a value")
        return relax.PrimStructInfo(dtype_name(dtype))
    value = as_size(value)
    return relax.PrimStructInfo(dtype_name(dtype) or relax.PrimValue(value).value.dtype, value)


def _callable(
    params: Sequence[Any] | Any = None,
    ret: Any = None,
    purity: bool | None = None,
    derive_func: str | None = None,
) -> Any:
    """A function: `R.Callable((R.Tensor,), R.Tensor, purity=True)`.

    Without `params` it takes anything, and is impure unless it says otherwise.
    """
    result = relax.ObjectStructInfo() if ret is None else as_struct_info(ret)
    if derive_func is not None and string(derive_func, "`derive_func`").endswith(_BY_ARGUMENTS):
        derive_func = SINFO_BY_ARGUMENTS
    if params is None or params is Ellipsis:
        return relax.FuncStructInfo(None, result, bool(purity), derive_func)
    listed = params if isinstance(params, (list, tuple)) else [params]
    infos = [as_struct_info(each) for each in listed]
    return relax.FuncStructInfo(infos, result, purity is None or bool(purity), derive_func)


_BY_ARGUMENTS = ("infer_by_sinfo_args", "infer_by_ty_args")

# Variables, not functions, so that type checkers let them stand bare.
Tensor = _Maker(_tensor)
"""A tensor: `R.Tensor(("n", 4), "float32")`, or `R.Tensor(dtype="float32", ndim=2)`."""
Shape = _Maker(_shape)
"""A tuple of sizes: `R.Shape(["n", 4])`, or `R.Shape(ndim=2)`."""
Tuple = _Maker(_tuple)
"""A fixed number of values: `R.Tuple(R.Tensor, R.Shape)`."""
Object = _Maker(_object)
"""Any value at all."""
Callable = _Maker(_callable)
"""A function: `R.Callable((R.Tensor,), R.Tensor, purity=True)`."""

EARLY_NAMES = {
    "Tensor": Tensor,
    "Shape": Shape,
    "Tuple": Tuple,
    "Object": Object,
    "Callable": Callable,
}
"""The early dialect uses these without `R.`, and without importing them."""
