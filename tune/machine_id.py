"""Identify the processor on which a measurement was taken."""

from __future__ import annotations

from ..ir import Target, as_target
from ..ir.target import TargetLike
from ..passes.loop import target_cpu
from ..runtime.cpu import CPU, host_cpu
from ..runtime.native.code import num_threads
from .errors import TuningError


def machine_key(target: TargetLike) -> str:
    """The processor's model, features and number of threads, as far as `target` tells."""
    target = as_target(target)
    if target.kind != "llvm":
        raise TuningError(f'only the target "llvm" can be tuned, not "{target.kind}"')
    cpu = target_cpu(target)
    threads = num_threads() if cpu == host_cpu() else cpu.cores
    model = target.options.get("model", cpu.name)
    return f"{model}; {cpu.triple}; {' '.join(sorted(cpu.features))}; {threads} threads"


def target_for(cpu: CPU, threads: int) -> Target:
    """Return the target for a measuring machine, which is plain "llvm" if it matches this one."""
    features = [f"+{feature}" for feature in sorted(cpu.features)]
    options = {"mtriple": cpu.triple, "mattr": features, "model": cpu.name, "num-cores": threads}
    exact = Target("llvm", options)
    return Target("llvm") if machine_key(exact) == machine_key("llvm") else exact
