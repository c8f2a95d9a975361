"""The immutable values that nodes hold besides other nodes: attribute maps and arrays."""

from __future__ import annotations

from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from .diagnostic import IRError
from .dtype import canonical_dtype
from .node import Node, NodeMap

if TYPE_CHECKING:
    import numpy as np


IS_SCHEDULED = "tir.is_scheduled"
"""A prim_func's attribute: its loops are to be compiled as written. Comparisons ignore it."""
INDEPENDENT = "independent"
"""A loop's annotation, which vouches that its iterations may run at the same time."""
COOPERATIVE = "cooperative"
"""A loop's annotation: on a GPU, the threads of one block share its independent iterations."""


@cache
def _dtype_of(element: np.dtype) -> str:
    """NumPy takes microseconds to find a name."""
    return canonical_dtype(element.name)


class ArrayData:
    """A constant's elements. They are copied unless the caller gives them up with `copy=False`."""

    def __init__(self, array: Any, *, copy: bool = True) -> None:
        import numpy as np

        owned = np.array(array, order="C") if copy else np.asarray(array, order="C").view()
        if not owned.dtype.isnative:
            owned = owned.astype(owned.dtype.newbyteorder("="))
        owned.flags.writeable = False
        self._array = owned
        self.dtype: str = _dtype_of(owned.dtype)
        self.shape: tuple[int, ...] = owned.shape

    def numpy(self) -> np.ndarray:
        """The elements, as a read-only array."""
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self._array.astype(dtype or self._array.dtype, copy=bool(copy))

    @cached_property
    def digest(self) -> bytes:
        """Identifies the dtype, the shape and every bit of the elements."""
        # Every compilation hashes all the weights, which BLAKE3 does four times as fast as SHA-256.
        from blake3 import blake3

        return self.digest_by(blake3)

    def digest_by(self, algorithm: Callable[[bytes], Any]) -> bytes:
        """The `digest` by another `algorithm`, such as a constructor from `hashlib`."""
        hasher = algorithm(f"{self.dtype}{self.shape}".encode())
        hasher.update(self._array.reshape(-1).view("uint8").data)
        return hasher.digest()

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayData, (self._array,)

    def __repr__(self) -> str:
        return f"ArrayData({self.shape}, {self.dtype!r})"


def as_array_data(array: Any) -> ArrayData:
    return array if isinstance(array, ArrayData) else ArrayData(array)


class Attrs(NodeMap, Mapping[str, Any]):
    """An immutable map from names to values. Its order matters only to the printer.

    Values are canonicalised: lists become tuples, dictionaries become `Attrs`, and constants such
    as `T.bool(True)` and `T.int64(2)` become Python's own.
    """

    __slots__ = ("_entries",)

    def __init__(self, entries: Mapping[str, Any] | None = None) -> None:
        self._entries = {key: attribute_value(value) for key, value in (entries or {}).items()}
        for key in self._entries:
            if not isinstance(key, str):
                raise IRError(f"an attribute's name is a string, not {key!r}")

    def __getitem__(self, key: str) -> Any:
        return self._entries[key]

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in self._entries:
            raise AttributeError(f"no attribute is called {key!r}")
        return self._entries[key]

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __hash__(self) -> int:
        return hash(frozenset(self._entries.items()))

    def get(self, key: str, default: Any = None) -> Any:
        return self._entries.get(key, default)

    def items(self) -> ItemsView[str, Any]:
        return self._entries.items()

    def values(self) -> ValuesView[Any]:
        return self._entries.values()

    def __or__(self, other: Mapping[str, Any]) -> Attrs:
        merged = Attrs(other)
        merged._entries = self._entries | merged._entries
        return merged

    def without(self, *keys: str) -> Attrs:
        return Attrs({key: value for key, value in self._entries.items() if key not in keys})

    def __reduce__(self) -> tuple[Any, ...]:
        return Attrs, (self._entries,)

    def __repr__(self) -> str:
        return repr(self._entries)


NO_ATTRS = Attrs()


def as_attrs(entries: Mapping[str, Any] | None) -> Attrs:
    if type(entries) is Attrs:
        return entries
    if entries is not None and not isinstance(entries, Mapping):
        raise IRError(f"attributes are given as a dictionary, not {type(entries).__name__}")
    return Attrs(entries) if entries else NO_ATTRS


def canonical_key(key: str) -> str:
    """The current dialect writes "tirx." where the IR has "tir."."""
    return "tir." + key[5:] if key.startswith("tirx.") else key


def as_annotations(entries: Mapping[str, Any] | None) -> Attrs:
    """Build the attributes of a module, a function or a statement, with canonical names."""
    attrs = as_attrs(entries)
    if attrs is NO_ATTRS or not any(key.startswith("tirx.") for key in attrs):
        return attrs
    return Attrs({canonical_key(key): value for key, value in attrs.items()})


def attribute_value(value: Any) -> Any:
    """Convert `value` to the canonical form in which the IR holds it."""
    if isinstance(value, Node):
        return value.as_attribute()
    if value is None or isinstance(value, (bool, int, str, ArrayData, Attrs)):
        return value
    if isinstance(value, float):
        return float(value)
    if isinstance(value, (list, tuple)):
        return tuple(map(attribute_value, value))
    if isinstance(value, Mapping):
        return Attrs(value)
    if hasattr(value, "__array_priority__") and not hasattr(value, "__len__"):
        return value.item()
    if hasattr(value, "__array__"):
        return ArrayData(value)
    raise IRError(f"a value of type {type(value).__name__} cannot be an attribute")
