"""Long jobs that each have a worker to themselves, and that resume when a worker is lost."""

import math
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

from distributed import Future, KilledWorker, Status, get_worker

from pmg_dask.errors import explain
from pmg_dask.plan.cost import Demand
from pmg_dask.runtime import calls
from pmg_dask.runtime.clusters.base import Cluster
from pmg_dask.runtime.inspection import Worker
from pmg_dask.runtime.workers import Pools

type Report = Callable[[float, str], None]
"""A job calls this often, with how far it has come and a few words. It raises to stop the job."""

type Job = Callable[[str, Report], Any]
"""Takes the name of a torch device, and returns its result."""

_TICK = 0.1
_REPORT_SECONDS = 0.5
_FRUITLESS_DEATHS = 3
_FROZEN_SECONDS = 50


@dataclass(frozen=True)
class JobEnd:
    job: int
    result: Any = None
    error: str | None = None


@dataclass
class _Flight:
    job: int
    future: Future[Any]
    fetched: calls.Answer | None = None


class Jobs:
    def __init__(
        self,
        cluster: Cluster,
        demand: Demand,
        jobs: Sequence[Job],
        shared_gpus: int = 0,
        name: str = "train",
    ) -> None:
        """`shared_gpus` are those of this machine, if plain workers are to take one each."""
        self._client, self._jobs, self._shared_gpus = cluster.client, jobs, shared_gpus
        self._pools, self._name = Pools(cluster, demand), name
        self._waiting = deque(range(len(jobs)))
        self._flights: dict[str, _Flight] = {}  # by worker
        self._gpu_numbers: dict[str, int] = {}
        self._reports: dict[str, tuple[float, str]] = {}  # by task
        self._furthest: dict[int, float] = {}
        self._deaths = Counter[int]()
        self._topic = f"pmg-jobs-{uuid.uuid4().hex}"

    def running(self) -> dict[int, tuple[float, str]]:
        """What each running job last reported."""
        return {
            flight.job: self._reports.get(str(flight.future.key), (0, "starting"))
            for flight in self._flights.values()
        }

    def run(self) -> Generator[list[JobEnd]]:
        """Yield, several times a second, the jobs that have ended."""
        self._client.subscribe_topic(self._topic, self._hear)
        try:
            while self._waiting or self._flights:
                self._pools.refresh()
                self._launch()
                time.sleep(_TICK)
                yield [ended for address in list(self._flights) if (ended := self._check(address))]
        finally:
            self._flights.clear()  # a future that nobody holds is cancelled
            if self._client.status == "running":
                self._client.unsubscribe_topic(self._topic)

    def _hear(self, event: tuple[float, Any]) -> None:
        key, done, note = event[1]
        self._reports[key] = done, note

    def _launch(self) -> None:
        for worker in self._pools.for_geometry:
            if self._waiting and worker.address not in self._flights:
                job, key = self._waiting.popleft(), f"{self._name}-{uuid.uuid4().hex}"
                task = partial(_perform, self._jobs[job], self._device(worker), self._topic, key)
                future = self._client.submit(task, key=key, workers=[worker.address])
                self._flights[worker.address] = _Flight(job, future)

    def _device(self, worker: Worker) -> str:
        if not self._shared_gpus:
            return "cuda:0" if worker.gpu else "cpu"  # dask-cuda lists a worker's own GPU first
        self._gpu_numbers = {
            a: number for a, number in self._gpu_numbers.items() if a in self._pools.workers
        }
        free = next(number for number in count() if number not in self._gpu_numbers.values())
        return f"cuda:{self._gpu_numbers.setdefault(worker.address, free) % self._shared_gpus}"

    def _is_frozen(self, address: str) -> bool:
        """Whether a worker has long been silent, while another has nothing to do."""
        idle = [each for each in self._pools.for_geometry if each.address not in self._flights]
        return bool(idle) and self._pools.silent_seconds(address) > _FROZEN_SECONDS

    def _check(self, address: str) -> JobEnd | None:
        flight = self._flights[address]
        job, future = flight.job, flight.future
        if future.done() and not flight.fetched:
            flight.fetched = calls.fetch(future)
        fetched = flight.fetched if flight.fetched and flight.fetched.done() else None
        if not fetched and address in self._pools.workers and not self._is_frozen(address):
            return None
        del self._flights[address]
        reached, _ = self._reports.pop(str(future.key), (0, ""))
        if fetched:
            try:
                return JobEnd(job, fetched.result())
            except KilledWorker, calls.LostResult, InterruptedError:
                pass
            except Exception as error:
                # It may have ruined the CUDA context, and so every later job on this worker.
                worker = self._pools.workers.get(address)
                on_gpu = worker and (worker.gpu or self._shared_gpus)
                if on_gpu and self._pools.can_restart(address):
                    self._pools.replace_ruined(address, explain(error))
                return JobEnd(job, error=explain(error))
        # Wall times end many workers. Only deaths that bring a job no further count against it.
        if math.floor(reached) > self._furthest.get(job, 0):
            self._furthest[job], self._deaths[job] = math.floor(reached), 0
        self._deaths[job] += 1
        if self._deaths[job] >= _FRUITLESS_DEATHS:
            return JobEnd(job, error="its worker keeps dying, perhaps for lack of memory")
        self._waiting.appendleft(job)
        return None


def _perform(job: Job, device: str, topic: str, key: str) -> Any:
    """Runs on a worker. Dask cannot stop a thread, so the job's reports look out for that."""
    worker = get_worker()
    due = 0.0

    def report(done: float, note: str) -> None:
        nonlocal due
        task = worker.state.tasks.get(key)
        leaving = worker.status in (Status.closing, Status.closed)
        if leaving or task is None or task.state == "cancelled":
            raise InterruptedError("nobody waits for this job any longer")
        if time.monotonic() > due:
            due = time.monotonic() + _REPORT_SECONDS
            worker.log_event(topic, [key, done, note])

    return job(device, report)
