"""Give Weft's classes the attributes that TVM's have, for programs outside Weft only.

An extension is a plain class whose members are lent to one of Weft's while `weft.compat` is
installed. Each is a descriptor that looks at who asks: Weft's own code, and the standard library
that works for it, get the native attribute, so no pass depends on whether `compat` is in use.
An extension's own code is Weft's, and so `self.body` inside it is the native `body`.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeVar

from ..parser.evaluator import Evaluator

_C = TypeVar("_C", bound=type)
_WEFT = __name__.partition(".")[0]
_CURRENT_PATHS = ("tvm.tirx", "tvm.s_tir", "tvm.script.tirx")
_current_frame: Any = inspect.currentframe
_BOOKKEEPING = ("__module__", "__qualname__", "__doc__", "__dict__", "__weakref__")
_BOOKKEEPING += ("__annotations__", "__firstlineno__", "__static_attributes__")
_FOR_ALL_CODE = ("__hash__", "__enter__", "__exit__")
"""An object has one hash, and the standard library may enter a context for a program."""
_ABSENT: Any = object()
_IN_SCRIPT = Evaluator._member.__code__
"""The parser reads attributes here on behalf of a program's decorated functions."""

_extensions: list[tuple[type, dict[str, Any], bool]] = []
_is_lent = False


def is_current() -> bool:
    """Whether the program is for TVM 0.24 or later, which it shows by importing `tirx`."""
    return any(path in sys.modules for path in _CURRENT_PATHS)


_native_modules: set[str] = set()
"""The modules that are known to see only native attributes."""


def _is_program(caller: FrameType) -> bool:
    """Whether the code that reads an attribute is a program's, and not Weft's own."""
    module = caller.f_globals.get("__name__", "")
    if module == Evaluator.__module__:
        return caller.f_code is _IN_SCRIPT
    package = module.partition(".")[0]
    if package != _WEFT and package not in sys.stdlib_module_names:
        return True
    _native_modules.add(module)
    return False


def _bound(member: Any, instance: Any, cls: type) -> Any:
    return member.__get__(instance, cls) if hasattr(type(member), "__get__") else member


class _Lent:
    """A descriptor for an attribute that programs for TVM see in another form."""

    native: Any
    outside: Any


class _Member(_Lent):
    """A method, a property or a class attribute."""

    def __init__(self, owner: type, name: str, outside: Any) -> None:
        self._owner, self._name, self.outside = owner, name, outside
        self.native = vars(owner).get(name, _ABSENT)

    def __get__(self, instance: Any, cls: type) -> Any:
        member = self.outside if _is_program(_current_frame().f_back) else self.native
        if member is _ABSENT:
            return getattr(super(self._owner, cls if instance is None else instance), self._name)
        return _bound(member, instance, cls)


class _Field(_Lent, property):
    """A member that replaces a slot. Passes read slots constantly, so this is kept minimal."""

    def __init__(self, owner: type, name: str, outside: Any) -> None:
        self.native, self.outside = vars(owner)[name], outside
        read_slot = self.native.__get__

        def read(instance: Any) -> Any:
            caller = _current_frame().f_back
            if caller.f_globals.get("__name__") in _native_modules or not _is_program(caller):
                return read_slot(instance)
            return _bound(outside, instance, type(instance))

        super().__init__(read, self.native.__set__)


def _family(cls: type) -> Iterator[type]:
    yield cls
    for subclass in type.__subclasses__(cls):
        yield from _family(subclass)


class _Universal(_Member):
    """A member that Weft's own code sees too."""

    def __get__(self, instance: Any, cls: type) -> Any:
        return self.outside.__get__(instance, cls)


def lend(cls: type, name: str, outside: Any, *, everywhere: bool = False) -> None:
    """Make programs, or with `everywhere` all code, see `outside` as an attribute of `cls`."""
    native = vars(cls).get(name)
    if not isinstance(native, _Lent):
        kind = _Universal if everywhere else _Field if hasattr(native, "__set__") else _Member
        setattr(cls, name, kind(cls, name, outside))


def _lend_all(native: type, members: dict[str, Any], everywhere: bool) -> None:
    for name, outside in members.items():
        for cls in _family(native):
            # Only a field is lent again where a subclass declares it; an overriding method stays.
            if cls is native or (isinstance(outside, property) and name in vars(cls)):
                lend(cls, name, outside, everywhere=everywhere or name in _FOR_ALL_CODE)


def extends(*natives: type, everywhere: bool = False) -> Callable[[_C], _C]:
    """Lend the members of the decorated class to each of `natives`. See `lend`."""

    def register(extension: _C) -> _C:
        members = {k: v for k, v in vars(extension).items() if k not in _BOOKKEEPING}
        if members.get("__hash__", True) is None:
            del members["__hash__"]
        for native in natives:
            _extensions.append((native, members, everywhere))
            if _is_lent:
                _lend_all(native, members, everywhere)
        return extension

    return register


def lend_members() -> None:
    """Put every extension into effect, those that are loaded later included."""
    global _is_lent
    _is_lent = True
    for extension in _extensions:
        _lend_all(*extension)


def take_back() -> None:
    """Restore Weft's classes to their native form."""
    global _is_lent
    _is_lent = False
    for cls in {each for native, *_ in _extensions for each in _family(native)}:
        for name, member in list(vars(cls).items()):
            if isinstance(member, _Lent):
                if member.native is _ABSENT:
                    delattr(cls, name)
                else:
                    setattr(cls, name, member.native)


def as_programs_see(owner: Any, name: str) -> Any:
    """An attribute of an object or of a class, in the form that it has outside Weft."""
    instance, cls = (None, owner) if isinstance(owner, type) else (owner, type(owner))
    member = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    is_lent = isinstance(member, _Lent)
    return _bound(member.outside, instance, cls) if is_lent else getattr(owner, name)
