"""Build and measure on a Ray cluster. Weft must be installed on each of its nodes."""

from __future__ import annotations

import os
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Any

from ..ir import Target, structural_equal
from ..runtime.extras import import_extra
from .errors import TuningError
from .executors import DESCRIBE, DESCRIBE_SECONDS, Executor, described_target
from .jobs import Message, failure
from .process import Worker

NAMESPACE = "weft-tune"
_MAX_BUILDERS_PER_NODE = 8
_MAX_ATTEMPTS = 3


class _Agent:
    """The Ray actor. It runs jobs in a worker, so a candidate can be killed without killing it."""

    def __init__(self) -> None:
        self._worker = Worker()

    def run(self, job: Message, timeout: float) -> Message:
        return self._worker.run(job, timeout)

    def pid(self) -> int:
        return os.getpid()


class RayExecutor(Executor):
    """Builds and measures candidates on a Ray cluster.

    It uses the nodes that have the same processor as the first. Each has several builders and one
    measurer. All tuners on the cluster share the measurers, so a node measures one thing at a time.
    If an actor dies, its job is run again.

    Args:
        address: The cluster's address.
        build_timeout: The most seconds for building one candidate.
        run_timeout: The most seconds for measuring one candidate.
    """

    def __init__(self, address: str, *, build_timeout: float = 60, run_timeout: float = 60) -> None:
        super().__init__(build_timeout, run_timeout)
        if address in ("", "local"):
            raise TuningError('give the address of a running Ray cluster, or "auto" to find it')
        self._ray = ray = import_extra("ray", "ray")
        self._connects = not ray.is_initialized()
        try:
            if self._connects:
                ray.init(address, logging_level="error", log_to_driver=False)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise TuningError(f"cannot join the Ray cluster at {address}: {error}") from None
        self.builders: list[Any] = []
        self.measurers: list[Any] = []
        try:
            self._target = self._enlist()
        except BaseException:
            self.close()
            raise

    def _enlist(self) -> Target:
        first: Target | None = None
        for node in self._ray.nodes():
            cores = int(node["Resources"].get("CPU", 0))
            if not node["Alive"] or not cores:
                continue
            name = f"measurer-{node['NodeID']}"
            measurer = self._agent(
                node, name=name, namespace=NAMESPACE, get_if_exists=True, lifetime="detached"
            )
            ((_, reply),) = self._share_out([measurer], [DESCRIBE], DESCRIBE_SECONDS)
            target = described_target(reply)
            first = first or target
            if structural_equal(first, target):
                self.measurers.append(measurer)
                self.builders += [
                    self._agent(node) for _ in range(min(cores, _MAX_BUILDERS_PER_NODE))
                ]
        if first is None:
            raise TuningError("the Ray cluster has no node with a processor to spare")
        return first

    def _agent(self, node: dict[str, Any], **options: Any) -> Any:
        strategies = import_extra("ray.util.scheduling_strategies", "ray")
        place = strategies.NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        actor = self._ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=2)(_Agent)
        return actor.options(scheduling_strategy=place, **options).remote()

    def _share_out(
        self, agents: list[Any], jobs: Sequence[Message], timeout: float
    ) -> Iterator[tuple[int, Message]]:
        """Give each idle agent the next job. One that Ray cannot restart leaves `agents`."""
        waiting, idle = deque(range(len(jobs))), list(agents)
        running: dict[Any, tuple[Any, int]] = {}
        attempts: Counter[int] = Counter()
        while waiting or running:
            while waiting and idle:
                agent, position = idle.pop(), waiting.popleft()
                running[agent.run.remote(jobs[position], timeout)] = agent, position
            if not running:
                raise TuningError("the Ray cluster has lost all its workers; run again to resume")
            (done,), _ = self._ray.wait(list(running))
            agent, position = running.pop(done)
            try:
                reply = self._ray.get(done)
            except self._ray.exceptions.RayTaskError as error:
                raise TuningError(f"a worker of the Ray cluster cannot run Weft: {error}") from None
            except self._ray.exceptions.RayError:
                agents.remove(agent)
                attempts[position] += 1
                if attempts[position] < _MAX_ATTEMPTS:
                    waiting.append(position)
                else:
                    yield position, failure("it brought down each worker that took it")
            else:
                idle.append(agent)
                yield position, reply

    def target(self) -> Target:
        return self._target

    def build(self, jobs: Sequence[Message]) -> list[Message]:
        replies = dict(self._share_out(self.builders, jobs, self.build_timeout))
        return [replies[position] for position in range(len(jobs))]

    def measure(self, jobs: Sequence[Message]) -> Iterator[tuple[int, Message]]:
        return self._share_out(self.measurers, jobs, self.run_timeout)

    def close(self) -> None:
        """End the builders. The measurers stay, for other tuners."""
        while self.builders:
            self._ray.kill(self.builders.pop())
        if self._connects:
            self._ray.shutdown()
