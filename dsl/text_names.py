"""The names that script text can use or import. It has access to nothing else."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from inspect import isfunction
from typing import Any, TypeVar

from ..ir import IRError, relax
from ..parser.builtins import product
from ..parser.sandbox import Namespace, read_attribute
from ..parser.scope import Unusable
from ..parser.session import NeedsPython
from . import ir as I
from . import relax as R
from . import tir as T
from .relax.struct_info import EARLY_NAMES
from .shared import out_of_scope


class _Metadata:
    """A script's table of constants, as in `metadata["relax.expr.Constant"][0]`."""

    __iter__ = None

    def __init__(self, table: Mapping[str, Sequence[Any]]) -> None:
        self._table = table

    def __getitem__(self, key: Any) -> _Constants:
        # Each dialect has its own key for tensors.
        tensors = [name for name in self._table if "Const" in name]
        if key not in self._table and not (tensors and "Const" in str(key)):
            raise IRError(f"the table of constants has no key {key!r}")
        return _Constants(self._table[key if key in self._table else tensors[0]])


class _Constants:
    __iter__ = None

    def __init__(self, constants: Sequence[Any]) -> None:
        self._constants = constants

    def __getitem__(self, index: int) -> Any:
        if not isinstance(index, int) or not 0 <= index < len(self._constants):
            raise IRError(f"the table has {len(self._constants)} constant(s), so none is {index!r}")
        found = self._constants[index]
        if found is None:
            raise IRError("this entry is an object of TVM's own, and no tensor or string")
        # A new node, so that each use has a span of its own.
        return relax.Constant(found.data) if isinstance(found, relax.Constant) else found


def _load_json(text: str) -> _Metadata:
    from ..printer.tvm_metadata import read_metadata

    return _Metadata(read_metadata(text))


def constants(entries: Any = None, *, file: Any = None, directory: Any = None) -> _Metadata:
    from ..printer.constants import read_table

    return _Metadata(read_table(entries, file=file, directory=directory))


class _TextModule(Namespace):
    """The `I` that script text sees, which looks for files of constants next to the script."""

    is_complete = True

    def __init__(self, directory: str) -> None:
        members = {name: getattr(I, name) for name in I.__all__}
        members["constants"] = lambda entries=None, *, file=None: constants(
            entries, file=file, directory=directory
        )
        super().__init__("I", **members)


class _Lowerings(Namespace):
    """`topi`, for `R.emit_te`."""

    def member(self, name: str) -> Any:
        from ..ops import topi

        owner: Any = topi.nn if self.name == "topi.nn" else topi
        if self.name == "topi" and name == "nn":
            return _Lowerings("topi.nn")
        found = None if name.startswith("_") else getattr(owner, name, None)
        is_imported = name in vars(owner) and getattr(found, "__module__", "") != owner.__name__
        return found if isfunction(found) and not is_imported else super().member(name)


class _Relax(Namespace):
    """`relax`: a few constructors, and as in the early dialect all of `R`."""

    def member(self, name: str) -> Any:
        try:
            return super().member(name)
        except NeedsPython:
            if not hasattr(R, name):
                raise
            return read_attribute(R, name)


_GRAPH = _Relax(
    "relax",
    Constant="Constant",
    PrimValue=R.prim_value,
    StringImm=R.str,
    DataTypeImm=R.dtype,
    TensorStructInfo=R.Tensor,
    Tuple=lambda fields: R.tuple(*fields),
    op=R,
)


def _members(owner: Any, names: str) -> dict[str, Any]:
    return {name: getattr(owner, name) for name in names.split()}


_NUMBERS = _members(math, "e inf nan pi")
_MATH = Namespace(
    "math",
    **_NUMBERS,
    prod=product,
    **_members(math, "ceil cos erf exp fabs floor log log2 log10 pow sin sqrt tan tanh"),
)
_NUMPY = Namespace("numpy", **_NUMBERS)
_TENSOR_EXPRESSIONS = Namespace(
    "te",
    var=lambda name, dtype="int32": T.Var(name, dtype),
    size_var=T.SizeVar,
    **_members(T, "all any const exp floordiv floormod if_then_else log max min sqrt tanh"),
)


def names_for_text(directory: str) -> dict[str, Any]:
    """Return the predefined names and the importable packages for a script in `directory`."""
    module = _TextModule(directory)
    decorators = {"ir_module": I.ir_module, "prim_func": T.prim_func, "function": R.function}
    levels = {"ir": module, "relax": R, "tir": T, "tirx": T}
    parser = Namespace("tvm.script.parser", **levels, **decorators)
    topi = _Lowerings("topi")
    type_var = Namespace("typing", TypeVar=TypeVar)
    tvm = Namespace(
        "tvm",
        script=Namespace("tvm.script", **parser.members, parser=parser),
        ir=Namespace(
            "tvm.ir",
            load_json=_load_json,
            Range=I.Range,
            Op=Namespace("tvm.ir.Op", get=lambda name: name),
        ),
        target=Namespace("tvm.target", Target=T.target),
        relax=_GRAPH,
        tir=T,
        tirx=T,
        te=_TENSOR_EXPRESSIONS,
        topi=topi,
        runtime=Namespace("tvm.runtime", const=T.const),
        cpu=R.cpu,
        cuda=R.cuda,
        device=R.device,
    )
    return {
        "I": module,
        "R": R,
        "T": T,
        "Tx": Unusable(out_of_scope("Tx", "the tile primitives").diagnostics[0]),
        **decorators,
        **EARLY_NAMES,
        "TypeVar": type_var.member("TypeVar"),
        # TVM prints a constant that is not finite as a bare name.
        **_members(math, "inf nan"),
        "math": _MATH,
        "np": _NUMPY,
        "numpy": _NUMPY,
        "te": _TENSOR_EXPRESSIONS,
        "relax": _GRAPH,
        "relay": Namespace("relay", Constant="Constant"),
        "tir": T,
        "topi": topi,
        "tvm": tvm,
        "typing": type_var,
        "weft": Namespace("weft", dsl=Namespace("weft.dsl", I=module, R=R, T=T, **decorators)),
    }
