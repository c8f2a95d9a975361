"""Rotary position embeddings: which features are rotated together, and how fast."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ...builder import te
from ...ir import tir
from ...ir.tir import PrimExpr, intrinsic
from ..op.emission import refuse

_ORIGINAL = "original_max_position_embeddings"
_BANDS = ("factor", "low_freq_factor", "high_freq_factor", _ORIGINAL)
_NEEDED_KEYS = {
    "default": (),
    "gptj": (),
    "linear": ("factor",),
    "llama3": _BANDS,
    "llama4": _BANDS,
    "longrope": ("max_position_embeddings", _ORIGINAL),
    "yarn": ("factor", _ORIGINAL),
}


def scaling_kind(scaling: Mapping[str, Any]) -> str:
    """The "rope_type" of a model's `rope_scaling`, once it has all that this type needs."""
    kind = scaling.get("rope_type") or scaling.get("type") or "default"
    if kind not in _NEEDED_KEYS:
        refuse(f"there is no rope type {kind!r}", f"there are {', '.join(_NEEDED_KEYS)}")
    if missing := [repr(key) for key in _NEEDED_KEYS[kind] if key not in scaling]:
        refuse(f"the rope type {kind!r} needs {', '.join(missing)} in `rope_scaling`")
    return kind


def _real(value: Any) -> PrimExpr:
    return (
        tir.const(value, "float32") if isinstance(value, int | float) else value.astype("float32")
    )


def _clipped(share: PrimExpr) -> PrimExpr:
    return tir.maximum(tir.minimum(share, 1), 0)


@dataclass(frozen=True)
class Rotary:
    """The rotation of the first `width` features of each head. Its methods take a feature's index.

    Attributes:
        width: How many features are rotated.
        theta: The base of the frequencies.
        scaling: The model's `rope_scaling`.
        scale: A factor for the positions.
        divisors: For "longrope", the divisor of each pair's frequency.
        interleaves: Whether neighbours form the pairs, whatever the rope type.
    """

    width: int
    theta: Any
    scaling: Mapping[str, Any]
    scale: Any = 1
    divisors: Callable[[PrimExpr], PrimExpr] | None = None
    interleaves: bool = False

    def __post_init__(self) -> None:
        scaling_kind(self.scaling)
        if self.width % 2:
            refuse(f"features are rotated in pairs, so there cannot be {self.width} of them")

    @property
    def _pairs_neighbours(self) -> bool:
        return self.interleaves or scaling_kind(self.scaling) in ("gptj", "llama4")

    def _is_first(self, d: PrimExpr) -> PrimExpr:
        return d % 2 == 0 if self._pairs_neighbours else d < self.width // 2

    def partner(self, d: PrimExpr) -> PrimExpr:
        """The other feature of the pair; `d` itself if it is not rotated."""
        distance = 1 if self._pairs_neighbours else self.width // 2
        return tir.select(
            d < self.width, tir.select(self._is_first(d), d + distance, d - distance), d
        )

    def frequency(self, d: PrimExpr) -> PrimExpr:
        """The angle of one position, for a feature that is rotated."""
        pair = d // 2 if self._pairs_neighbours else d % max(self.width // 2, 1)
        plain = 1 / intrinsic("pow", _real(self.theta), _real(pair * 2) / max(self.width, 1))
        return self._stretched(plain, pair) * _real(self.scale)

    def _stretched(self, plain: PrimExpr, pair: PrimExpr) -> PrimExpr:
        options = self.scaling
        match scaling_kind(options):
            case "linear":
                kept = _real(0)
            case "llama3" | "llama4":
                turns = plain * (options[_ORIGINAL] / math.tau)
                low, high = options["low_freq_factor"], options["high_freq_factor"]
                kept = (
                    _real(turns >= low) if low == high else _clipped((turns - low) / (high - low))
                )
            case "yarn":
                low, high = self._yarn_range()
                kept = 1 - _clipped((_real(pair) - low) / max(high - low, 1e-3))
            case "longrope" if self.divisors is not None:
                return plain / _real(self.divisors(pair))
            case _:
                return plain
        return plain * kept + plain / options["factor"] * (1 - kept)

    def _yarn_range(self) -> tuple[int, int]:
        """The pairs between which YaRN goes from the plain frequencies to the stretched ones."""

        def pair_with(turns: float) -> float:
            period = self.scaling[_ORIGINAL] / turns
            return self.width * math.log(period / math.tau) / (2 * math.log(self.theta))

        low = math.floor(pair_with(self.scaling.get("beta_fast") or 32))
        high = math.ceil(pair_with(self.scaling.get("beta_slow") or 1))
        return max(low, 0), min(high, self.width - 1)

    def signed_frequency(self, d: PrimExpr) -> PrimExpr:
        """With this, `x[d]` becomes `x[d] * cos(angle) + x[partner(d)] * sin(angle)`."""
        frequency = self.frequency(tir.minimum(d, max(self.width - 1, 0)))
        return tir.select(d < self.width, tir.select(self._is_first(d), -frequency, frequency), 0)

    @property
    def amplitude(self) -> float:
        """The factor for the sines and the cosines."""
        if scaling_kind(self.scaling) != "longrope":
            return 1.0
        original = self.scaling[_ORIGINAL]
        stretch = max(self.scaling["max_position_embeddings"] / original, 1)
        return math.sqrt(1 + math.log(stretch) / math.log(original))

    def gain(self, d: PrimExpr) -> PrimExpr:
        """`amplitude` for a feature that is rotated, and 1 for the others."""
        return tir.select(d < self.width, _real(self.amplitude), 1)

    def apply(self, head: Callable[[PrimExpr], PrimExpr], position: Any, d: PrimExpr) -> PrimExpr:
        """The feature `d` of `head`, rotated for `position`."""
        angle, own = _real(position) * self.signed_frequency(d), head(d)
        mixed = own * intrinsic("cos", angle) + head(self.partner(d)) * intrinsic("sin", angle)
        return tir.select(d < self.width, (mixed * self.amplitude).astype(own.dtype), own)


def longrope_divisors(
    scaling: Mapping[str, Any], factors: Callable[[Any], PrimExpr], width: int, length: Any
) -> Callable[[PrimExpr], PrimExpr]:
    """Read `factors`, which has those for long texts first, for a text of `length` tokens."""
    return lambda pair: factors(tir.select(length > scaling[_ORIGINAL], pair, pair + width // 2))


def split_heads(
    qkv: te.Tensor, q_heads: int, kv_heads: int, rotate: Callable[..., PrimExpr]
) -> list[te.Tensor]:
    """The queries, keys and values of (..., token, head, feature).

    `rotate(head, token, d)` gives a feature of the first two, where `head(d)` reads one.
    """

    def part(name: str, first: int, count: int) -> te.Tensor:
        def element(*index: PrimExpr) -> PrimExpr:
            *outer, h, d = index
            if name == "v":
                return qkv(*outer, first + h, d)
            return rotate(lambda feature: qkv(*outer, first + h, feature), outer[-1], d)

        return te.compute((*qkv.shape[:-2], count, qkv.shape[-1]), element, name)

    starts = {"q": (0, q_heads), "k": (q_heads, kv_heads), "v": (q_heads + kv_heads, kv_heads)}
    return [part(name, *heads) for name, heads in starts.items()]
