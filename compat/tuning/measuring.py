"""TVM's builders and runners.

Given to a tuning function, they configure Weft's worker processes. Their own `build` and `run`,
for a program's own loop, work in this process and have no time limit.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import codegen, runtime
from ..rpc import connect


@dataclass
class BuilderInput:
    mod: Any
    target: Any
    params: Any = None


@dataclass
class BuilderResult:
    artifact_path: str | None
    error_msg: str | None


@dataclass
class RunnerInput:
    artifact_path: str
    device_type: str
    args_info: Sequence[Any]


@dataclass
class RunnerResult:
    run_secs: Sequence[float] | None
    error_msg: str | None


class PyBuilder:
    """A builder of your own. Define `build(build_inputs)`."""


class PyRunner:
    """A runner of your own. Define `run(runner_inputs)`, which returns futures."""


class RunnerFuture:
    """A measurement that may not have ended. Define `done()` and `result()`."""


@dataclass
class _Finished(RunnerFuture):
    outcome: RunnerResult

    def done(self) -> bool:
        return True

    def result(self) -> RunnerResult:
        return self.outcome


@dataclass
class LocalBuilder:
    """How many processes build candidates, and how long each may take."""

    max_workers: int | None = None
    timeout_sec: float = 60

    def build(self, build_inputs: Sequence[BuilderInput]) -> list[BuilderResult]:
        """Compile each module as it is scheduled, into a new temporary folder."""
        return list(map(_built, build_inputs))


def _built(given: BuilderInput) -> BuilderResult:
    try:
        executable = codegen.compile(given.mod, given.target, schedule=False)
    except runtime.WeftError as error:
        return BuilderResult(None, str(error))
    executable.save(path := os.path.join(tempfile.mkdtemp(), "candidate.weft"))
    return BuilderResult(path, None)


@dataclass
class EvaluatorConfig:
    """The numbers of runs for `run`. Weft's tuner chooses its own."""

    number: int = 3
    repeat: int = 1
    min_repeat_ms: int = 100
    enable_cpu_cache_flush: bool = False


def default_alloc_argument(device: Any, args_info: Sequence[Any], alloc_repeat: int) -> list[Any]:
    """Several lists of random arguments, for descriptions such as `["TENSOR", "int8", [4]]`."""
    rng = np.random.default_rng(0)
    return [
        [runtime.tensor(rng.random(shape).astype(dtype), device) for _, dtype, shape in args_info]
        for _ in range(alloc_repeat)
    ]


@dataclass
class LocalRunner:
    """How long the measurement of one candidate may take."""

    timeout_sec: float = 60
    evaluator_config: EvaluatorConfig | None = None

    @property
    def server(self) -> dict[str, Any]:
        """The options of `weft.tune.LocalExecutor` that say where to measure."""
        return {}

    def run(self, runner_inputs: Sequence[RunnerInput]) -> list[RunnerFuture]:
        """Time the function "main" of each artifact on random arguments."""
        return [_Finished(self._result(each)) for each in runner_inputs]

    def _result(self, given: RunnerInput) -> RunnerResult:
        device = runtime.device("cpu" if given.device_type == "llvm" else given.device_type)
        [arguments] = default_alloc_argument(device, [a.as_json() for a in given.args_info], 1)
        config = self.evaluator_config or EvaluatorConfig()
        counts = config.number, config.repeat, config.min_repeat_ms
        try:
            timer = self._load(given.artifact_path).time_evaluator("main", device, *counts)
            return RunnerResult(list(timer(*arguments).results), None)
        except runtime.WeftError as error:
            return RunnerResult(None, str(error))

    def _load(self, path: str) -> Any:
        return runtime.load_module(path)


@dataclass
class RPCConfig:
    """The address of a `weft serve`, where TVM has that of a tracker. The key is its token."""

    tracker_host: str
    tracker_port: int | str
    tracker_key: str | None = None
    session_priority: int = 1
    session_timeout_sec: float = 60


class RPCRunner(LocalRunner):
    """Measures on a `weft serve`."""

    def __init__(
        self, rpc_config: RPCConfig, evaluator_config: EvaluatorConfig | None = None
    ) -> None:
        super().__init__(rpc_config.session_timeout_sec, evaluator_config)
        self.rpc_config = rpc_config

    @property
    def server(self) -> dict[str, Any]:
        config = self.rpc_config
        return {
            "remote": f"{config.tracker_host}:{config.tracker_port}",
            "token": config.tracker_key,
        }

    def _load(self, path: str) -> Any:
        config = self.rpc_config
        session = connect(config.tracker_host, int(config.tracker_port), config.tracker_key or "")
        session.upload(path)
        return session.load_module(os.path.basename(path))
