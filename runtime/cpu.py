"""What code generation and schedules need to know about a processor.

Code is built for a base architecture plus an explicit set of features, under LLVM's names.
An artifact can therefore say exactly what it needs, and this module checks that without LLVM.
"""

from __future__ import annotations

import platform
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .cores import read_setting, usable_cores
from .errors import WeftError

_V2 = frozenset({"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"})
_V3 = _V2 | {"avx", "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_DOTS = {"avx512vnni", "avx512bf16"}
_X86_MODELS = {
    "x86-64 generic core2": frozenset[str](),
    "x86-64-v2 nehalem corei7 westmere silvermont goldmont tremont": _V2,
    "sandybridge ivybridge corei7-avx": _V2 | {"avx"},
    "x86-64-v3 haswell core-avx2 broadwell skylake znver1 znver2 znver3": _V3,
    "alderlake raptorlake meteorlake arrowlake lunarlake sierraforest": _V3 | {"avxvnni"},
    "x86-64-v4 skylake-avx512 cannonlake": _V4,
    "cascadelake icelake-client icelake-server tigerlake rocketlake": _V4 | {"avx512vnni"},
    "cooperlake sapphirerapids emeraldrapids graniterapids znver4 znver5": _V4 | _DOTS,
}
_USED_FEATURES = {"x86_64": _V4 | _DOTS | {"avxvnni"}, "aarch64": {"neon", "fullfp16", "dotprod"}}
"""The features that kernels benefit from. Others would only make an artifact less portable."""
_KNOWN_FEATURES = {
    "x86_64": _USED_FEATURES["x86_64"] | {"avx512vbmi", "avx512fp16"},
    "aarch64": _USED_FEATURES["aarch64"] | {"fp-armv8", "bf16", "i8mm", "sve", "sve2"},
}
"""Those that a target may name. LLVM ignores a name that it lacks, and aborts on some others."""
_LINUX_FLAGS = {
    "sse3": "pni",
    "bmi": "bmi1",
    "lzcnt": "abm",
    "neon": "asimd",
    "fullfp16": "asimdhp",
    "dotprod": "asimddp",
    "fp-armv8": "fp",
}
_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}
_SYSTEMS = {"darwin": "apple-darwin", "win32": "pc-windows-msvc"}
_CPU_FOLDER = Path("/sys/devices/system/cpu")


class VectorUnit(NamedTuple):
    """What one vector instruction set can do. Schedules read their costs here and nowhere else.

    The rates and the latency are those of a typical recent core with that instruction set.
    """

    name: str
    vector_bytes: int
    registers: int
    fmas_per_cycle: float
    fma_latency: int
    """In cycles."""
    loads_per_cycle: float
    l1_ways: int
    """How many lines one set of the first cache holds."""
    l2_bytes_per_cycle: float = 32
    has_mask_registers: bool = False
    """Whether a load or a store of some lanes is as quick as that of all."""


_VECTOR_UNITS = {
    "avx512f": VectorUnit("AVX-512", 64, 32, 2, 4, 2, 8, 48, has_mask_registers=True),
    "fma": VectorUnit("AVX2", 32, 16, 2, 4, 2, 8),
    "avx": VectorUnit("AVX", 32, 16, 1, 4, 2, 8),
    "neon": VectorUnit("NEON", 16, 32, 2, 4, 2, 8),
}
"""By the feature that a processor needs for each, the best first."""
_BASELINE_UNIT = VectorUnit("128-bit vectors", 16, 16, 1, 4, 2, 8)


class DotProduct(NamedTuple):
    """An instruction that adds `depth` products of narrow numbers to each lane of a vector."""

    name: str
    operands: tuple[str, str]
    total: str
    depth: int
    accumulates: bool = True
    """Whether it adds the total too, or leaves that to another instruction."""
    saturates: bool = False
    """If so, it serves only for operands that are known to be small enough."""
    flushes: bool = False
    """Whether it takes subnormal operands and sums for zero."""


_VNNI = (
    DotProduct("vpdpbusd", ("uint8", "int8"), "int32", 4),
    DotProduct("vpdpwssd", ("int16", "int16"), "int32", 2),
)
_DOT_PRODUCTS = {
    "avx512vnni": _VNNI,
    "avxvnni": _VNNI,
    "avx512bf16": (DotProduct("vdpbf16ps", ("bfloat16", "bfloat16"), "float32", 2, flushes=True),),
    "ssse3": (
        DotProduct("pmaddubsw", ("uint8", "int8"), "int16", 2, accumulates=False, saturates=True),
        DotProduct("pmaddwd", ("int16", "int16"), "int32", 2, accumulates=False),
    ),
    "dotprod": (
        DotProduct("sdot", ("int8", "int8"), "int32", 4),
        DotProduct("udot", ("uint8", "uint8"), "int32", 4),
    ),
}
"""By the feature that a processor needs for each, the best first."""


class CPU(NamedTuple):
    """A processor. Cache sizes are in bytes; those of a cross target are typical values."""

    triple: str
    name: str
    features: frozenset[str]
    tuning: str = "generic"
    """The model that LLVM orders instructions for; "native" stands for this machine's."""
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    l3_bytes: int = 8 << 20
    cores: int = 4

    @property
    def architecture(self) -> str:
        return _architecture(self.triple)

    @property
    def vector_unit(self) -> VectorUnit:
        """The best vector instruction set among this processor's features."""
        units = (unit for feature, unit in _VECTOR_UNITS.items() if feature in self.features)
        return next(units, _BASELINE_UNIT)

    @property
    def dot_products(self) -> tuple[DotProduct, ...]:
        """The dot-product instructions that work on this processor's vectors, the best first."""
        usable = self.features - ({"avxvnni"} if "avx512f" in self.features else set())
        return tuple(x for feature, xs in _DOT_PRODUCTS.items() if feature in usable for x in xs)

    @property
    def dot_product_bytes(self) -> int:
        """The widest vector that all of `dot_products` take."""
        return 64 if "avx512bw" in self.features else 32 if "avx2" in self.features else 16

    @property
    def vector_bytes(self) -> int:
        return self.vector_unit.vector_bytes

    @property
    def vector_registers(self) -> int:
        return self.vector_unit.registers


def _architecture(triple: str) -> str:
    name = triple.partition("-")[0].lower()
    return _ARCHITECTURES.get(name, name)


@cache
def host_cpu() -> CPU:
    """The processor that this process runs on, with the cores that it may use."""
    architecture = _architecture(platform.machine())
    triple = f"{architecture}-{_SYSTEMS.get(sys.platform, 'unknown-linux-gnu')}"
    wanted = _USED_FEATURES.get(architecture, frozenset())
    features = frozenset(wanted).difference(missing_features(wanted))
    facts = _cpu_info()
    name = facts.get("model name") or f"{architecture} {facts.get('CPU part', '')}".strip()
    return CPU(triple, name, features, "native", cores=usable_cores())._replace(**_cache_sizes())


def describe_cpu(
    triple: str | None = None, name: str | None = None, features: Iterable[str] = ()
) -> CPU:
    """The processor that LLVM's `-mtriple`, `-mcpu` and `-mattr` describe; with none, the host."""
    host = host_cpu()
    if name == "native" or (triple is None and name is None):
        if triple is not None and _architecture(triple) != host.architecture:
            raise WeftError(f"-mcpu=native describes this machine, which is not {triple}")
        base = host
    else:
        triple, name = triple or host.triple, name or "generic"
        base = CPU(triple, name, _model_features(_architecture(triple), name), tuning=name)
    chosen = set(base.features)
    known = _KNOWN_FEATURES.get(base.architecture, ())
    for feature in features:
        if feature.lstrip("+-") not in known:
            listed = ", ".join(sorted(known)) or "none"
            raise WeftError(f"{feature!r} is no feature that Weft uses on {base.triple}: {listed}")
        if feature.startswith("-"):
            chosen = {each for each in chosen if feature[1:] not in _implied(each)}
        else:
            chosen |= _implied(feature.removeprefix("+"))
    return base._replace(features=frozenset(chosen))


def _model_features(architecture: str, name: str) -> frozenset[str]:
    if architecture != "x86_64":
        return frozenset({"neon"} if architecture == "aarch64" else ())
    for names, features in _X86_MODELS.items():
        if name in names.split():
            return features
    raise WeftError(f"unknown x86-64 processor {name!r}; there are: {' '.join(_X86_MODELS)}")


def _implied(feature: str) -> frozenset[str]:
    """`feature`, and those that LLVM turns on with it."""
    if feature in _DOTS:
        return _V4 - {"bmi", "bmi2", "lzcnt"} | {feature}
    if feature == "avxvnni":
        return _implied("avx2") | {feature}
    if feature.startswith("avx512"):
        return _V2 | {"avx", "avx2", "fma", "f16c", "avx512f", feature}
    return (
        _V2 | {"avx", feature}
        if feature in ("avx", "avx2", "fma", "f16c")
        else frozenset({feature})
    )


def missing_features(features: Iterable[str]) -> list[str]:
    """Those of `features` that this machine lacks."""
    facts = _cpu_info()
    if flags := facts.get("flags") or facts.get("Features"):
        present = set(map(_plain, flags.split()))
        return sorted(f for f in features if _plain(_LINUX_FLAGS.get(f, f)) not in present)
    import llvmlite.binding as llvm

    try:
        known = llvm.get_host_cpu_features()
    except RuntimeError:  # On some systems LLVM cannot tell either.
        known = {}
    return sorted(feature for feature in features if not known.get(feature))


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name))


@cache
def _cpu_info() -> dict[str, str]:
    """What Linux says about the first core; nothing on other systems."""
    facts: dict[str, str] = {}
    try:
        with open("/proc/cpuinfo", encoding="utf-8", errors="replace") as lines:
            for line in lines:
                key, colon, value = line.partition(":")
                if not colon:
                    break
                facts[key.strip()] = value.strip()
    except OSError:
        pass
    return facts


def _cache_sizes() -> dict[str, int]:
    sizes: dict[str, int] = {}
    for folder in _CPU_FOLDER.glob("cpu0/cache/index*"):
        level = read_setting(folder / "level")
        kilobytes = read_setting(folder / "size").removesuffix("K")
        holds_data = read_setting(folder / "type") != "Instruction"
        if holds_data and level in ("1", "2", "3") and kilobytes.isdecimal():
            sizes[f"l{level}_bytes"] = int(kilobytes) << 10
    return sizes
