"""Users' tensor intrinsics: a description of what a tile computes, and its implementation."""

from __future__ import annotations

from dataclasses import dataclass

from ..ir import tir
from ..ir.diagnostic import did_you_mean
from .errors import refusal

_REGISTERED: dict[str, TensorIntrin] = {}


@dataclass(frozen=True)
class TensorIntrin:
    """A tensor intrinsic: a description of a tile's computation, and a faster implementation.

    Weft does not check that the two compute the same. See `Schedule.tensorize` for an example.

    Attributes:
        desc: The loops that a tile must match.
        impl: The function that replaces them. It takes the same buffers.
    """

    desc: tir.PrimFunc
    impl: tir.PrimFunc

    def __post_init__(self) -> None:
        counts = {len(each) for f in (self.desc, self.impl) for each in (f.params, f.buffers)}
        if len(counts) > 1:
            raise refusal("an intrinsic's two functions take the same buffers, and nothing else")

    @staticmethod
    def register(name: str, desc: tir.PrimFunc, impl: tir.PrimFunc, override: bool = False) -> None:
        """Make an intrinsic available to `Schedule.tensorize` and to traces.

        Args:
            name: The name to register it under.
            desc: The loops that a tile must match.
            impl: The function that replaces them.
            override: Whether to replace an intrinsic that has this name already.

        Raises:
            ScheduleError: If the name is taken, or the two functions take different buffers.
        """
        if name in _REGISTERED and not override:
            raise refusal(f"an intrinsic is called {name!r} already", help="pass override=True")
        _REGISTERED[name] = TensorIntrin(desc, impl)

    @staticmethod
    def get(name: str, allow_missing: bool = False) -> TensorIntrin | None:
        """Look up a registered intrinsic.

        Args:
            name: The name that it was registered under.
            allow_missing: Whether to return None for an unknown name.

        Raises:
            ScheduleError: If the name is unknown and `allow_missing` is false.
        """
        return _REGISTERED.get(name) if allow_missing else registered_intrinsic(name)


def registered_intrinsic(name: str) -> TensorIntrin:
    if name not in _REGISTERED:
        raise refusal(f"no intrinsic is called {name!r}", help=did_you_mean(name, _REGISTERED))
    return _REGISTERED[name]
