"""TVM's `Target`, which is also a scope (`with Target("llvm"):`), and what it tells of LLVM."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

from .. import ir
from ..runtime.cpu import CPU, host_cpu
from .facade import facade
from .members import as_programs_see, extends
from .nodes.values import DictAttrs
from .runtime_objects import device

_OPEN: ContextVar[tuple[ir.Target, ...]] = ContextVar("weft_compat_targets", default=())

_GPUS = ("cuda", "opencl", "metal", "rocm", "vulkan", "webgpu")
_KEYS = {"llvm": ("cpu",), "c": ("cpu",)} | {kind: (kind, "gpu") for kind in _GPUS}
_DEFAULT_OPTIONS: dict[str, dict[str, Any]] = {
    "metal": {"max_num_threads": 256, "thread_warp_size": 16},
    "vulkan": {"max_num_threads": 256, "thread_warp_size": 1},
    "cuda": {"max_num_threads": 1024, "thread_warp_size": 32},
    "opencl": {"max_num_threads": 256, "thread_warp_size": 1},
}
_UNSET_OPTIONS = {"mcpu": "", "mtriple": "", "mattr": (), "model": "unknown", "libs": ()}
_TAGS = {"nvidia/": "cuda", "apple/": "metal"}


class _Kind(str):
    """A kind of target, which programs read as `target.kind.name`."""

    __slots__ = ()
    name = property(str.__str__)


def read_target(target: Any, host: Any = None) -> ir.Target:
    """Like `as_target`. The tag of a card, such as "nvidia/nvidia-a100", stands for its kind."""
    found = ir.as_target(target, host)
    kinds = (kind for prefix, kind in _TAGS.items() if found.kind.startswith(prefix))
    return found.replace(kind=next(kinds, found.kind))


def current_target(allow_none: bool = True) -> ir.Target | None:
    """The target of the innermost `with`."""
    if not _OPEN.get() and not allow_none:
        raise ir.IRError("no target is current; use `with Target(...):`")
    return _OPEN.get()[-1] if _OPEN.get() else None


def target_or_current(target: Any = None, host: Any = None) -> ir.Target:
    """`target`, or else the current one, or else this machine's processor."""
    return read_target(target or current_target() or "llvm", host)


def _from_device(device: Any) -> ir.Target:
    kind = str(getattr(device, "kind", device)).partition(":")[0]
    return read_target("llvm" if kind == "cpu" else kind)


def _with_host_apart(target: Any, target_host: Any = None) -> tuple[Any, Any]:
    joined = None if target is None else read_target(target, target_host)
    return joined, joined and joined.host


def _each_with_host(targets: Any, target_host: Any = None) -> list[ir.Target]:
    listed = targets if isinstance(targets, (list, tuple)) else [targets]
    return [read_target(each, target_host) for each in listed]


def _keys_with_host(targets: Any, target_host: Any = None) -> dict[ir.Target, Any]:
    return {read_target(target, target_host): mod for target, mod in targets.items()}


@facade(
    ir.Target,
    canon_multi_target_and_host=_each_with_host,
    canon_target_map_and_host=_keys_with_host,
    current=current_target,
    from_device=_from_device,
    target_or_current=target_or_current,
    canon_target_and_host=_with_host_apart,
    list_kinds=lambda: list(_KEYS),
)
def Target(target: Any, host: Any = None) -> Any:
    """A target, from a string such as "llvm -mcpu=znver4" or from a dictionary."""
    return read_target(target, host)


def _exported(target: ir.Target) -> dict[str, Any]:
    host = {} if target.host is None else {"host": _exported(target.host)}
    return {"kind": target.kind, **target.options, **host}


def _with_defaults(target: ir.Target) -> dict[str, Any]:
    return {**_DEFAULT_OPTIONS.get(target.kind, {}), **target.options}


@extends(ir.Target)
class _Target:
    kind = property(lambda target: _Kind(target.kind))
    attrs = property(lambda target: DictAttrs(_with_defaults(target)))
    keys = property(lambda target: list(target.options.get("keys", _KEYS.get(target.kind, ()))))
    tag = property(lambda target: target.options.get("tag", ""))
    export = _exported

    def with_host(self: Any, host: Any = None) -> ir.Target:
        return read_target(self, host)

    def get_target_device_type(self: Any) -> int:
        return as_programs_see(
            device("cpu" if self.kind == "c" else self.kind), "dlpack_device_type"
        )()

    def __enter__(self: Any) -> ir.Target:
        _OPEN.set((*_OPEN.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _OPEN.set(_OPEN.get()[:-1])

    def __getattr__(self: Any, name: str) -> Any:
        """`target.max_num_threads` and the like: an option, or its default for the kind."""
        known = _UNSET_OPTIONS | _with_defaults(self)
        if name not in known:
            raise AttributeError(f"the target {self.kind!r} has no option `{name}`")
        return known[name]

    def __str__(self: Any) -> str:
        return json.dumps(_exported(self), separators=(",", ":"))


def _of_kind(kind: str) -> Callable[..., ir.Target]:
    def make(model: str = "unknown", arch: str | None = None, options: Any = None) -> ir.Target:
        flags = [options] if isinstance(options, str) else list(options or ())
        return read_target(" ".join([kind, *([f"-arch={arch}"] if arch else ()), *flags]))

    return make


cuda, rocm = _of_kind("cuda"), _of_kind("rocm")


def _opencl_on(name: str) -> Callable[..., ir.Target]:
    def make(model: str = "unknown", options: Any = None) -> ir.Target:
        return _of_kind(f"opencl -device={name} -model={model}")(options=options)

    return make


mali, bifrost, intel_graphics = map(_opencl_on, ("mali", "bifrost", "intel_graphics"))


class VirtualDevice:
    """A device, a target and a memory scope, of which each may be left open."""

    def __init__(self, device: Any = None, target: Any = None, memory_scope: str = "") -> None:
        self.target, self.memory_scope = target and read_target(target), memory_scope
        self.virtual_device_id = -1 if device is None else device.device_id
        self.device_type_int = (
            -1 if device is None else as_programs_see(device, "dlpack_device_type")()
        )


def _processor(target: Any) -> CPU:
    from ..passes.loop import target_cpu

    return target_cpu(target_or_current(target))


def llvm_version_major(allow_none: bool = False) -> int:
    from llvmlite.binding import llvm_version_info

    return llvm_version_info[0]


def llvm_get_system_cpu() -> str:
    from llvmlite.binding import get_host_cpu_name

    return get_host_cpu_name()


def llvm_get_intrinsic_name(intrin_id: str) -> str:
    """The name that `llvm_lookup_intrinsic_id` was given, which in Weft is also its result."""
    return intrin_id


def llvm_get_targets() -> list[str]:
    """The architectures that Weft generates code for."""
    return ["aarch64", "hexagon", "x86_64"]


def llvm_get_system_x86_vendor() -> str:
    """ "amd", "intel", or "" for another architecture."""
    if host_cpu().architecture != "x86_64":
        return ""
    return (
        "amd" if llvm_get_system_cpu().startswith(("znver", "bdver", "btver", "amd")) else "intel"
    )


def llvm_get_system_triple() -> str:
    return host_cpu().triple


def llvm_get_cpu_features(target: Any = None) -> list[str]:
    """The features of the target's processor that Weft's code generator uses."""
    return sorted(_processor(target).features)


def target_has_features(cpu_features: str | Iterable[str], target: Any = None) -> bool:
    """Whether the target's processor has all of `cpu_features`."""
    wanted = {cpu_features} if isinstance(cpu_features, str) else set(cpu_features)
    return wanted <= _processor(target).features


def llvm_get_vector_width(target: Any = None) -> int:
    """The bits in one of the target's vector registers."""
    return 8 * _processor(target).vector_bytes
