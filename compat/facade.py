"""Classes that are Weft's own for `isinstance`, but are constructed with TVM's arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .members import as_programs_see


class _Facade(type):
    native: Any
    construct: Any
    matches: Any

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> Any:
        if not bases:
            return super().__new__(cls, name, bases, namespace)
        # A user's subclass of a facade is one of the class that it stands for.
        natives = (base.native if isinstance(base, _Facade) else base for base in bases)
        return type(name, tuple(natives), namespace)

    def __call__(cls, *args: Any, **keywords: Any) -> Any:
        return cls.construct(*args, **keywords)

    def __instancecheck__(cls, instance: object) -> bool:
        return cls.matches(instance) if cls.matches else isinstance(instance, cls.native)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(getattr(subclass, "native", subclass), cls.native)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.native

    def __hash__(cls) -> int:
        return hash(cls.native)

    def __getattr__(cls, name: str) -> Any:
        return as_programs_see(cls.native, name)


def facade(
    native: type, matches: Callable[[Any], bool] | None = None, **members: Any
) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function into a class that stands for `native`, and that it constructs.

    Args:
        native: Weft's class.
        matches: The test for `isinstance`, if that is not being an instance of `native`.
        members: More attributes of the class.
    """

    def make(construct: Callable[..., Any]) -> Any:
        namespace = {"native": native, "construct": construct, "matches": matches}
        return _Facade(construct.__name__, (), namespace | members | {"__doc__": construct.__doc__})

    return make
