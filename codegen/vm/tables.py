"""The tables that all the functions of a program share: constants, sites and kernels."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from ...analysis.overlap import ParameterUses
from ...ir import ArrayData, IRModule, Span, Target, relax, structural_hash, tir
from ...ir.diagnostic import excerpt
from ...passes.loop.buffer_layout import symbolic_sizes
from ...runtime.errors import Location
from ...runtime.external import modules_in
from ...runtime.vm import bytecode as bc

_COMPARED_BY_CONTENT = 1 << 12
"""Larger constants are shared only if they are one object: hashing weights takes too long."""


class Tables:
    """Each entry is added at its first use, and is known by its index from then on."""

    def __init__(self, mod: IRModule, target: Target) -> None:
        self.mod = mod
        self.target = target
        self.constants: list[Any] = []
        self.sites: dict[bc.Site, bc.SiteId] = {}
        self.kernels: dict[str, bc.KernelId] = {}
        self.prim_funcs = {n: func for n, func in mod.items() if isinstance(func, tir.PrimFunc)}
        public = ((name, func) for name, func in self.prim_funcs.items() if not func.is_private)
        self.symbols = {func.attrs["global_symbol"]: name for name, func in public}
        """The public kernels, which calls of external functions can name."""
        self.offloaded = {module.symbol for module in modules_in(mod.attrs)}
        self.uses = ParameterUses(self.prim_funcs)
        self.functions: list[str] = []
        """The graph functions, and the kernels that are called as such, in order of first use."""
        self._function_ids: dict[str, bc.FunctionId] = {}
        self._constant_ids: dict[Hashable, bc.Value] = {}
        self._sizes: dict[str, tuple[tir.Var, ...]] = {}
        self._locations: dict[Span, Location] = {}

    def constant(self, value: ArrayData | str | bc.ExternalFunction | None) -> bc.Value:
        key: Hashable = value
        if isinstance(value, ArrayData) and value.numpy().nbytes <= _COMPARED_BY_CONTENT:
            key = value.digest
        if key not in self._constant_ids:
            self._constant_ids[key] = bc.Value(~len(self.constants))
            self.constants.append(value)
        return self._constant_ids[key]

    def location(self, span: Span | None) -> Location | None:
        if span is not None and span not in self._locations:
            # Executables get shared, and a comment may be private.
            shown = excerpt(span, comments=False)
            self._locations[span] = Location(span.source.name, span.line, shown)
        return None if span is None else self._locations[span]

    def site(self, message: str, span: Span | None, note: str = "") -> bc.SiteId:
        site = bc.Site(message, self.location(span), note)
        return self.sites.setdefault(site, bc.SiteId(len(self.sites)))

    def kernel(self, name: str) -> bc.KernelId:
        return self.kernels.setdefault(name, bc.KernelId(len(self.kernels)))

    def sizes_of(self, kernel: str) -> tuple[tir.Var, ...]:
        """The symbolic sizes that a kernel takes after its parameters."""
        if kernel not in self._sizes:
            self._sizes[kernel] = symbolic_sizes(self.prim_funcs[kernel])
        return self._sizes[kernel]

    def add_kernel(self, func: tir.PrimFunc, purpose: str) -> str:
        """Add a kernel for work that no instruction does, and give its name."""
        name = f"{purpose}.{structural_hash(func) % (1 << 64):016x}"
        self.prim_funcs.setdefault(name, func)
        return name

    def function(self, name: str | relax.GlobalVar) -> bc.FunctionId:
        name = name if isinstance(name, str) else name.name_hint
        if name not in self._function_ids:
            self._function_ids[name] = bc.FunctionId(len(self.functions))
            self.functions.append(name)
        return self._function_ids[name]
