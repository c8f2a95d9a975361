"""The base of all IR nodes, and the roles that their fields play.

Traversal, rebuilding, structural equality, hashing and JSON all read the roles,
so a new kind of node needs no code for them.

A node lists its children when it is constructed, and keeps a summary of all that is below it: an
integer with a bit for each class of node, and a Bloom filter of the variables. A search or a
substitution skips the subtrees whose summaries rule them out.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Iterable
from functools import cache
from itertools import count, cycle
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

from typing_extensions import Self, dataclass_transform

from . import lazy
from .node_methods import (
    WrittenOnFirstUse,
    listing_children,
    write_child_lister,
    write_constructor,
    write_field_reader,
)
from .span import Span

_N = TypeVar("_N")

set_field = object.__setattr__
"""Set a field of a node that is still being constructed. See also `set_child`."""

ANYTHING = -1
"""The summary that rules nothing out."""
_VARIABLE_BITS = 119
_variable_bits = cycle([1 << position for position in range(_VARIABLE_BITS)])
_MUTABLE_BIT = 1 << _VARIABLE_BITS
_class_positions = count(_VARIABLE_BITS + 1)


class Role(enum.Enum):
    """What a field means to the generic algorithms."""

    CHILD = enum.auto()
    """Traversed and compared; the default. Holds nodes, tuples, `Attrs` or plain values."""
    DATA = enum.auto()
    """Compared, and holds no nodes."""
    BINDS = enum.auto()
    """Introduces variables, and the symbolic sizes that first appear inside them.

    They are equal up to renaming, and last until the nearest node that opens a scope ends:
    this node itself, or one around it, in which case they reach its later siblings.
    """
    MATCHES = enum.auto()
    """A pattern: variables that are not yet in scope are defined by their first use here."""
    DERIVED = enum.auto()
    """Follows from the other fields. Traversed, but not compared."""
    HINT = enum.auto()
    """For people, such as a name. Neither traversed nor compared."""


def field(
    role: Role = Role.CHILD,
    *,
    default: Any = dataclasses.MISSING,
    converter: Callable[[Any], Any] | None = None,
    init: bool = True,
    kw_only: bool = False,
) -> Any:
    """Declare a node's field. One with `init=False` is computed by the node's `complete`."""
    return dataclasses.field(
        default=default,
        init=init,
        kw_only=kw_only,
        compare=role is not Role.HINT,
        metadata={"role": role, "converter": converter},
    )


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def node(cls: type[_N]) -> type[_N]:
    """Make a class an immutable, slotted node whose `==` and `hash` are left as inherited."""
    made: Any = dataclasses.dataclass(init=False, slots=True, eq=False, repr=False)(cls)
    if "__init__" not in vars(made):
        made.__init__ = WrittenOnFirstUse(made, "__init__", _constructor)
    return made


def _constructor(cls: type[Node]) -> Callable[..., None]:
    if not cls.keeps_summary:
        return write_constructor(cls, (), {})
    own_bit = ["_bit = next(_variable_bits)", "_set_bit(_self, _bit)", "_summary |= _bit"]
    summarizing = [
        *listing_children(layout_of(cls).traversed_names),
        "_summary = _self._class_bits",
        *(own_bit if issubclass(cls, Variable) else ()),
        "for _value in _found: _summary |= _value._summary",
        "_set_children(_self, tuple(_found))",
        "_set_summary(_self, _summary)",
    ]
    return write_constructor(cls, summarizing, _NAMES)


def as_tuple(values: Iterable[Any]) -> tuple[Any, ...]:
    """The converter for fields that hold several values."""
    return tuple(values)


def as_optional_tuple(values: Iterable[Any] | None) -> tuple[Any, ...] | None:
    return None if values is None else tuple(values)


class _Summarized:
    """The slots of a node that are not fields."""

    __slots__ = ("_children", "_summary")
    _children: tuple[Any, ...]
    _summary: int


@node
class Node(_Summarized):
    """An immutable piece of IR, which may know the source that it came from."""

    span: Span | None = field(Role.HINT, default=None, kw_only=True)

    opens_scope: ClassVar[bool] = False
    """Whether variables introduced inside this node end with it."""
    keeps_summary: ClassVar[bool] = True
    """False for the classes whose children may change after a parent has been constructed."""

    _class_bit: ClassVar[int] = ANYTHING
    _class_bits: ClassVar[int] = 1 << next(_class_positions)
    """The bits of the class and of its bases."""

    def __init_subclass__(cls) -> None:
        if "_class_bit" in vars(cls):  # `dataclass` makes each class again, to add its slots.
            return
        if cls.keeps_summary:
            cls._class_bit = cls._class_bits = 1 << next(_class_positions)
            for base in cls.__bases__:
                cls._class_bits |= getattr(base, "_class_bits", 0)
        else:
            cls._class_bit = _MUTABLE_BIT
            setattr(cls, "_summary", ANYTHING)  # noqa: B010
            setattr(cls, "_children", property(_current_children))  # noqa: B010

    def __setattr__(self, name: str, value: Any) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")

    def __delattr__(self, name: str) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot delete field {name!r}")

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        cls = type(self)
        return cls.from_fields(_field_reader(cls)(self) | changes)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Any:
        """Construct a node from its fields' values, in its normal form."""
        return cls(**fields)

    def as_attribute(self) -> Any:
        """The form that this node takes as a value in `Attrs`."""
        return self

    def same_as(self, other: object) -> bool:
        return self is other

    def script(self, **options: Any) -> str:
        """This node as TVMScript. The options are those of `weft.printer.script`."""
        return lazy.script(self, **options)

    def show(self, style: str | None = None, **options: Any) -> None:
        """Print this node as highlighted TVMScript."""
        lazy.show(self, style, **options)

    def __repr__(self) -> str:
        return lazy.describe(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_fields, (_field_reader(type(self))(self),)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.__copy__()


class Variable(Node):
    """A node that is referred to by identity; its name is only a hint."""

    __slots__ = ("_bit",)

    if TYPE_CHECKING:

        @property
        def name_hint(self) -> str: ...

    def conform(self, value: Any) -> Node:
        """`value` in the form that can stand in this variable's place."""
        return value


class Layout(NamedTuple):
    """The constructor fields of a node class, grouped by role."""

    tag: str
    """The class's stable name, such as "tir.For" or "op.nn.relu"."""
    names: tuple[str, ...]
    roles: tuple[Role, ...]
    values: Callable[[Any], tuple[Any, ...]]
    traversed_names: tuple[str, ...]
    """Fields that may hold nodes, definitions first."""
    compared: tuple[tuple[str, Role], ...]
    """Fields that structural equality reads, definitions first."""


@cache
def layout_of(cls: type[Node]) -> Layout:
    """Read a node class's field declarations."""
    declared: list[tuple[str, Role]] = [
        (each.name, each.metadata.get("role", Role.CHILD))
        for each in dataclasses.fields(cls)
        if each.init
    ]
    ordered = sorted(declared, key=lambda each: each[1] not in (Role.BINDS, Role.MATCHES))
    traversed = tuple(name for name, role in ordered if role not in (Role.DATA, Role.HINT))
    names = tuple(name for name, _ in declared)
    return Layout(
        tag=_tag(cls),
        names=names,
        roles=tuple(role for _, role in declared),
        values=_getter(names),
        traversed_names=traversed,
        compared=tuple(each for each in ordered if each[1] not in (Role.DERIVED, Role.HINT)),
    )


def _tag(cls: type[Node]) -> str:
    if isinstance(operator_name := getattr(cls, "name", None), str):
        return f"op.{operator_name}"
    level = next((part for part in cls.__module__.split(".") if part in ("tir", "relax")), "ir")
    return f"{level}.{cls.__name__}"


def _getter(names: tuple[str, ...]) -> Callable[[Any], tuple[Any, ...]]:
    if len(names) > 1:
        return attrgetter(*names)
    if not names:
        return lambda _: ()
    only = attrgetter(*names)
    return lambda instance: (only(instance),)


def gather_nodes(value: Any, found: list[Node]) -> None:
    """Add to `found` the nodes in the value of a field, if that is a sequence or `Attrs`."""
    if type(value) is not tuple and type(value) is not list:
        if not isinstance(value, NodeMap):
            return
        value = value.values()
    for item in value:
        if isinstance(item, Node):
            found.append(item)
        elif item:
            gather_nodes(item, found)


class NodeMap:
    """The base of `Attrs`, by which traversal knows a mapping whose values may be nodes."""

    __slots__ = ()

    def values(self) -> Any:
        raise NotImplementedError


def summary_of(wanted: Iterable[type | Variable]) -> int:
    """Return a mask that intersects the summary of every node that is or holds one of `wanted`."""
    summary = 0
    for each in wanted:
        if isinstance(each, Variable):
            summary |= getattr(each, "_bit", _MUTABLE_BIT)
        else:
            summary |= getattr(each, "_class_bit", ANYTHING)
    return summary


def set_child(parent: Node, name: str, value: Any) -> None:
    """Like `set_field` after the constructor, for a field that holds nodes.

    The summaries of nodes that already hold `parent` do not learn of `value`.
    """
    set_field(parent, name, value)
    set_field(parent, "_children", _current_children(parent))
    for child in parent._children:
        set_field(parent, "_summary", parent._summary | child._summary)


_NAMES = {
    "_Node": Node,
    "_gather": gather_nodes,
    "_variable_bits": _variable_bits,
    "_set_bit": vars(Variable)["_bit"].__set__,
    "_set_children": vars(_Summarized)["_children"].__set__,
    "_set_summary": vars(_Summarized)["_summary"].__set__,
}
"""What the methods that are written for each class refer to."""


def _current_children(parent: Node) -> tuple[Node, ...]:
    return _child_lister(type(parent))(parent)


@cache
def _child_lister(cls: type[Node]) -> Callable[[Any], tuple[Node, ...]]:
    return write_child_lister(cls, layout_of(cls).traversed_names, _NAMES)


@cache
def _field_reader(cls: type[Node]) -> Callable[[Any], dict[str, Any]]:
    return write_field_reader(cls, layout_of(cls).names)
