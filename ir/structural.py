"""Compare and hash IR by structure: bound variables are equal up to renaming.

A value is flattened to a list of tokens, in which a variable is the number of its definition.
Equality, hashing and finding the first difference all read that one list.
"""

from __future__ import annotations

import enum
import struct
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from operator import attrgetter, is_
from typing import Any

from . import lazy
from .attrs import IS_SCHEDULED, ArrayData, Attrs
from .diagnostic import IRError
from .function import BaseFunc
from .node import Node, Role, Variable, layout_of, set_field

Path = tuple[str | int, ...]
"""The way from a root to a value inside it: field names, tuple indices and `Attrs` keys."""

ON_MISMATCH: ContextVar[Callable[[Any, Any, bool], None] | None] = ContextVar(
    "weft_on_mismatch", default=None
)
"""A hook that gets the arguments when `structural_equal` finds a difference. Pytest sets it."""

_USE, _MATCH, _BIND, _CLOSE_SCOPE = range(4)
_PLANS: dict[type, tuple[bytes, tuple[tuple[str, int], ...], bool, bool]] = {}


class StructuralMismatch(IRError, ValueError, AssertionError):
    """Two values that were expected to be structurally equal are not."""


def _plan(cls: type[Node]) -> tuple[bytes, tuple[tuple[str, int], ...], bool, bool]:
    layout = layout_of(cls)
    modes = {Role.BINDS: _BIND, Role.MATCHES: _MATCH}
    fields = tuple((name, modes.get(role, _USE)) for name, role in reversed(layout.compared))
    _PLANS[cls] = layout.tag.encode(), fields, issubclass(cls, Variable), cls.opens_scope
    return _PLANS[cls]


def _flatten(
    root: Any,
    map_free_vars: bool,
    places: list[Any] | None = None,
    digest_of: Callable[[ArrayData], bytes] = attrgetter("digest"),
) -> list[Any]:
    """List the tokens of `root`; in `places`, if given, each token's path as a linked list."""
    tokens: list[Any] = []
    emit = tokens.append
    numbers: dict[int, int] = {}
    shadowed: list[tuple[int, int | None]] = []
    tracing = places is not None
    stack: list[tuple[Any, int, Any]] = [(root, _USE, None)]
    push = stack.append
    while stack:
        value, mode, place = stack.pop()
        if mode == _CLOSE_SCOPE:
            while len(shadowed) > value:
                key, number = shadowed.pop()
                if number is None:
                    del numbers[key]
                else:
                    numbers[key] = number
            continue
        if places is not None:
            places.append(place)
        cls = type(value)
        plan = _PLANS.get(cls)
        if plan is None:
            if cls is str or cls is int or value is None:
                emit(value)
                continue
            if cls is tuple or cls is list:
                emit((b"tuple", len(value)))
                for index in range(len(value) - 1, -1, -1):
                    push((value[index], mode, tracing and (place, index)))
                continue
            if cls is Attrs or cls is dict:
                keys = sorted(key for key in value if key != IS_SCHEDULED)
                emit((b"map", *keys))
                stack += [(value[key], mode, tracing and (place, key)) for key in reversed(keys)]
                continue
            if not issubclass(cls, Node):
                emit((b"array", digest_of(value)) if cls is ArrayData else _leaf_token(value))
                continue
            plan = _plan(cls)
        tag, fields, is_variable, opens_scope = plan
        if is_variable:
            key = id(value)
            number = numbers.get(key)
            if number is not None and mode != _BIND:
                emit((b"var", number))
                continue
            if mode != _USE:
                shadowed.append((key, number))
                mode = _MATCH
            elif not map_free_vars:
                emit(_Free((key, value.name_hint)))
                continue
            numbers[key] = len(tokens)
        elif mode == _BIND:
            mode = _USE
        emit(tag)
        if opens_scope:
            push((len(shadowed), _CLOSE_SCOPE, None))
        for name, field_mode in fields:
            push((getattr(value, name), field_mode or mode, tracing and (place, name)))
    return tokens


class _Free(tuple[int, str]):
    """A free variable's identity and name. Only the name enters a hash, which is thus stable."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<{self[1]}>"


def _leaf_token(value: Any) -> Hashable:
    if isinstance(value, bool):
        return b"true" if value else b"false"
    if isinstance(value, float):
        return b"float", struct.pack("<d", value)
    if isinstance(value, enum.Enum):
        return b"enum", value.name
    if isinstance(value, (int, str)):
        return value
    raise IRError(f"a value of type {type(value).__name__} is not part of the IR")


def structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> bool:
    """Whether two values differ only in names and spans. Floats are compared bit for bit.

    The attribute "tir.is_scheduled" is ignored, so a schedule's result equals its loops typed out.
    Free variables must be the same objects, unless `map_free_vars` lets them pair up.
    """
    if lhs is rhs or _are_same_items(lhs, rhs):
        return True
    if _flatten(lhs, map_free_vars) == _flatten(rhs, map_free_vars):
        return True
    if (observer := ON_MISMATCH.get()) is not None:
        observer(lhs, rhs, map_free_vars)
    return False


def _are_same_items(lhs: Any, rhs: Any) -> bool:
    return type(lhs) is tuple is type(rhs) and len(lhs) == len(rhs) and all(map(is_, lhs, rhs))


def structural_key(value: Any) -> Hashable:
    """A dictionary key that structurally equal values share. Keep `value` alive beside it."""
    return tuple(_flatten(value, False))


def structural_digest(value: Any, map_free_vars: bool = False) -> bytes:
    """A collision-resistant fingerprint of a closed value, the same in every process."""
    from hashlib import sha256

    cacheable = isinstance(value, BaseFunc) and not map_free_vars
    if cacheable and (known := getattr(value, "_digest", None)):
        return known
    digest = sha256(ascii(_flatten(value, map_free_vars)).encode(errors="replace")).digest()
    if cacheable:
        set_field(value, "_digest", digest)
    return digest


def stored_digest(value: Any) -> str:
    """A fingerprint of a closed value for users' files, which is the same in every release."""
    from hashlib import sha256

    tokens = _flatten(value, False, digest_of=lambda array: array.digest_by(sha256))
    return sha256(ascii(tokens).encode(errors="replace")).hexdigest()[:32]


def structural_hash(value: Any, map_free_vars: bool = False) -> int:
    """A 64-bit hash that structurally equal values share."""
    return int.from_bytes(structural_digest(value, map_free_vars)[:8], "little")


def first_difference(lhs: Any, rhs: Any, map_free_vars: bool = False) -> Path | None:
    """The path to the first place where two values differ, or None if they are equal."""
    places: list[Any] = []
    left, right = _flatten(lhs, map_free_vars, places), _flatten(rhs, map_free_vars)
    # Tokens encode their own lengths, so the lists differ before either ends.
    for place, left_token, right_token in zip(places, left, right, strict=False):
        if left_token != right_token:
            steps: list[str | int] = []
            while place is not None:
                place, step = place
                steps.append(step)
            return tuple(reversed(steps))
    return None


def follow(root: Any, path: Path) -> Any:
    """The value that `path` leads to."""
    for step in path:
        root = getattr(root, str(step)) if isinstance(root, Node) else root[step]
    return root


def format_path(root: Any, path: Path) -> str:
    """`path` as the Python that follows it, such as `<root>.body.seq[1]`."""
    text = "<root>"
    for step in path:
        text += f".{step}" if isinstance(root, Node) else f"[{step!r}]"
        root = follow(root, (step,))
    return text


def assert_structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> None:
    """Raise an error that shows the first difference in both values, if there is one."""
    __tracebackhide__ = True
    if structural_equal(lhs, rhs, map_free_vars):
        return
    path = first_difference(lhs, rhs, map_free_vars) or ()
    raise StructuralMismatch(
        f"not structurally equal; the first difference is at {format_path(lhs, path)}\n"
        + lazy.describe_difference(lhs, rhs, path, path)
    )
