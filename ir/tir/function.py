"""Loop-level functions, and maps between index spaces."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ClassVar

from .. import lazy
from ..attrs import NO_ATTRS, Attrs, as_annotations
from ..diagnostic import IRError
from ..function import BaseFunc
from ..node import Node, Role, as_tuple, field, node, set_field
from ..traverse import substitute
from .buffer import Buffer
from .expr import PointerType, PrimExpr, Var, convert_all
from .remark import Remark
from .stmt import Block, Stmt


@node
class PrimFunc(BaseFunc):
    """A kernel. Its parameters are buffers and scalars; their shapes define symbolic sizes.

    The body has no root block: one that says nothing is removed, so that scripts with
    and without `T.block("root")` are equal.
    """

    opens_scope: ClassVar[bool] = True

    params: tuple[Buffer | Var, ...] = field(Role.BINDS, converter=as_tuple)
    body: Stmt
    ret_type: str | PointerType | None = None
    """The dtype of the result, if there is one."""
    attrs: Attrs = field(default=NO_ATTRS, converter=as_annotations)
    remarks: tuple[Remark, ...] = field(Role.HINT, default=(), converter=as_tuple, kw_only=True)
    """What the default rules did to this kernel. Like spans, they are not printed or compared."""

    def complete(self) -> None:
        while _is_plain_root(self.body) and isinstance(self.body, Block):
            set_field(self, "body", self.body.body)

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        """The parameters that are buffers."""
        return tuple(param for param in self.params if isinstance(param, Buffer))

    @property
    def buffer_map(self) -> dict[Buffer | Var, Buffer]:
        """Each buffer parameter, keyed by its entry in `params`."""
        return {buffer: buffer for buffer in self.buffers}

    def with_body(self, body: Stmt) -> PrimFunc:
        return self if body is self.body else self.replace(body=body)

    def specialize(self, param_map: Mapping[Any, Any]) -> PrimFunc:
        """This function with scalar parameters fixed, or buffers given more exact shapes."""
        return lazy.specialize(self, param_map)


def result_dtype(ret_type: str | PointerType | None) -> str:
    """The dtype of a call of a prim_func."""
    return "handle" if isinstance(ret_type, PointerType) else ret_type or "void"


def _is_plain_root(body: Stmt) -> bool:
    return (
        isinstance(body, Block)
        and body.name_hint == "root"
        and not (body.iter_vars or body.match_buffers or body.annotations)
        and body.init is None
        and body.predicate is None
    )


@node
class IndexMap(Node):
    """A function from one tuple of indices to another, such as a change of layout."""

    opens_scope: ClassVar[bool] = True

    initial_indices: tuple[Var, ...] = field(Role.BINDS, converter=as_tuple)
    final_indices: tuple[PrimExpr, ...] = field(converter=convert_all)
    inverse_index_map: IndexMap | None = None

    AXIS_SEPARATOR: ClassVar[str] = "axis_separator"
    """Among the results of a traced function, it begins a new group of axes."""

    @staticmethod
    def from_func(
        mapping_function: Callable[..., Any],
        ndim: int | None = None,
        inverse_index_map: Callable[..., Any] | IndexMap | None = None,
        *,
        index_dtype: str = "int64",
    ) -> IndexMap:
        """Trace a Python function of the indices; `ndim` is needed if it takes `*indices`."""
        import inspect

        parameters = inspect.signature(mapping_function).parameters.values()
        names = [each.name for each in parameters if each.kind is not each.VAR_POSITIONAL]
        if len(names) < len(parameters):
            if ndim is None:
                raise IRError("an index map that takes *indices needs `ndim`")
            names += [f"i{axis}" for axis in range(len(names), ndim)]
        if ndim is not None and len(names) != ndim:
            raise IRError(f"the index map takes {len(names)} indices, but there are {ndim} axes")
        indices = [Var(name, index_dtype) for name in names]
        results = mapping_function(*indices)
        results = results if isinstance(results, (list, tuple)) else [results]
        if callable(inverse_index_map):
            inverse_index_map = IndexMap.from_func(
                inverse_index_map, len(results), index_dtype=index_dtype
            )
        return IndexMap(indices, results, inverse_index_map)

    @staticmethod
    def from_func_with_separators(
        mapping_function: Callable[..., Any],
        ndim: int | None = None,
        inverse_index_map: Callable[..., Any] | IndexMap | None = None,
        *,
        index_dtype: str = "int64",
    ) -> tuple[IndexMap, list[int]]:
        """Like `from_func`, and also gives the results before which `AXIS_SEPARATOR` stands."""
        separators: list[int] = []

        @wraps(mapping_function)
        def without_separators(*indices: Var) -> list[Any]:
            results, kept = mapping_function(*indices), []
            for each in results if isinstance(results, (list, tuple)) else [results]:
                if each is IndexMap.AXIS_SEPARATOR:
                    separators.append(len(kept))
                else:
                    kept.append(each)
            return kept

        traced = IndexMap.from_func(
            without_separators, ndim, inverse_index_map, index_dtype=index_dtype
        )
        return traced, separators

    def map_indices(self, indices: Sequence[Any]) -> list[PrimExpr]:
        """Where the element at `indices` goes."""
        if len(indices) != len(self.initial_indices):
            expected = len(self.initial_indices)
            raise IRError(f"the index map takes {expected} indices, not {len(indices)}")
        values = dict(zip(self.initial_indices, indices, strict=True))
        return [lazy.simplify(index) for index in substitute(self.final_indices, values)]
