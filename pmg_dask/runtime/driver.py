"""Feeding a cluster with batches of work, and coping with what goes wrong.

Only a few batches per worker are in flight, so the scheduler's load does not grow with the sweep.
"""

from __future__ import annotations

import itertools
import math
import pickle
import threading
from collections import Counter, deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from distributed import Future, KilledWorker

from pmg_dask.errors import ClusterError
from pmg_dask.plan.cost import AnyWork, Demand, peak_bytes
from pmg_dask.plan.tasks import Record
from pmg_dask.runtime.clusters.base import Cluster
from pmg_dask.runtime.stages import Stages
from pmg_dask.runtime.workers import Pools, Worker

_BATCH_SECONDS = 2.0  # on one core: long against Dask's overhead, short enough to lose
_LEAST_SECONDS = 0.15
_LEAST_GPU_SECONDS = 0.7  # launching a batch's kernels costs the same for one class as for many
_BATCH_BYTES = 2**28
_PIECES = 8
_DEATHS_ALONE = 2
_TICK = 0.1


@dataclass
class Batch:
    """Cells, or tiles, that travel together."""

    works: list[Any]
    deaths: int = 0  # of workers, while this was a single cell


@dataclass
class Flight:
    """A batch whose tasks have been submitted."""

    batch: Batch
    worker: Worker
    ripser_workers: list[str]
    memory: int
    geometry: Future[Any]
    result: Future[Any]


class Driver:
    """Runs the work that a sweep lacks on a cluster."""

    def __init__(
        self, cluster: Cluster, store: str, works: Sequence[AnyWork], stages: Stages
    ) -> None:
        self._client, self._stages = cluster.client, stages
        demand = Demand.of(store, works)
        self._pools = Pools(cluster, demand, stages.uses_gpu)
        self._fresh = deque(works)
        self._seconds_left = demand.seconds
        # How many times longer than expected the latest batches took.
        self._slowness: deque[float] = deque(maxlen=3)
        self._again: deque[Batch] = deque()
        self._flights: list[Flight] = []
        self._wake = threading.Event()
        self._numbers = itertools.count()

    def left(self) -> tuple[int, float]:
        """How many works are not finished, and the seconds that the plan expects of them."""
        batches = [*self._again, *(flight.batch for flight in self._flights)]
        begun = [work.cost.seconds for batch in batches for work in batch.works]
        return len(self._fresh) + len(begun), max(0.0, self._seconds_left) + sum(begun)

    def run(self) -> Generator[dict[str, list[Record]], None, None]:
        """Yield, several times a second, the records that have arrived, by device."""
        try:
            while self._fresh or self._again or self._flights:
                self._launch()
                self._wake.wait(_TICK if self._flights else _TICK / 10)
                self._wake.clear()
                yield self._collect()
        finally:
            self._flights.clear()  # a future that nobody holds is cancelled

    def _launch(self) -> None:
        self._pools.refresh()
        workers = self._pools.for_geometry
        tasks_on, bytes_on = Counter[str](), Counter[str]()
        for flight in self._flights:
            if not flight.geometry.done():
                tasks_on[flight.worker.address] += 1
                bytes_on[flight.worker.address] += flight.memory
        most = 4 * sum(worker.threads for worker in self._pools.workers.values())
        while workers and (self._again or self._fresh) and len(self._flights) < most:
            # A cell under suspicion runs with nothing else, so that a death can be put down to it.
            suspect = self._again and self._again[0].deaths
            if self._flights and (suspect or self._flights[0].batch.deaths):
                return
            following = self._again[0].works[0] if self._again else self._fresh[0]
            room = [
                worker
                for worker in workers
                if tasks_on[worker.address] < 2 * worker.threads
                and bytes_on[worker.address] + peak_bytes(following) < worker.memory * 0.6
            ] or [worker for worker in workers if not tasks_on[worker.address]]
            if not room:
                return
            worker = min(room, key=lambda worker: tasks_on[worker.address] / worker.threads)
            flight = self._submit(
                self._again.popleft() if self._again else self._take(worker), worker
            )
            self._flights.append(flight)
            tasks_on[worker.address] += 1
            bytes_on[worker.address] += flight.memory

    def _take(self, worker: Worker) -> Batch:
        """The next cells. Batches shrink towards the end, so that workers finish together."""
        # The least of them, since a worker's first batch also compiles. Nothing is known of the
        # user's own measures until one cell has been timed.
        slowness = min(self._slowness, default=math.inf if self._stages.recipe.custom else 1)
        slowness = min(max(slowness, 1), 1e9)
        share = (
            slowness
            * self._seconds_left
            / (2 * sum(each.threads for each in self._pools.for_geometry))
        )
        least = _LEAST_GPU_SECONDS if worker.gpu else _LEAST_SECONDS
        time_left = min(_BATCH_SECONDS, max(least, share)) / slowness
        bytes_left = min(_BATCH_BYTES, worker.memory / (16 * worker.threads))
        works: list[AnyWork] = []
        while self._fresh and (
            not works or (self._fresh[0].cost.seconds <= time_left and bytes_left > 0)
        ):
            works.append(work := self._fresh.popleft())
            time_left -= work.cost.seconds
            self._seconds_left -= work.cost.seconds
            bytes_left -= work.input_bytes
        return Batch(works)

    def _submit(self, batch: Batch, worker: Worker) -> Flight:
        works = batch.works
        submit = partial(self._client.submit, priority=-next(self._numbers))  # first in, first out
        there = self._pools.for_ripser if worker.in_gpu_pool else [worker.address]
        geometry, result = self._stages.submit(submit, works, worker, there)
        for future in geometry, result:
            future.add_done_callback(lambda _: self._wake.set())
        memory = max(map(peak_bytes, works)) + sum(work.input_bytes for work in works)
        return Flight(batch, worker, there, memory, geometry, result)

    def _collect(self) -> dict[str, list[Record]]:
        arrived: dict[str, list[Record]] = {}
        flights, self._flights = self._flights, []
        for flight in flights:
            if records := self._outcome(flight):
                arrived.setdefault(flight.worker.device, []).extend(records)
        return arrived

    def _outcome(self, flight: Flight) -> list[Record]:
        if flight.result.done():
            try:
                records, seconds = pickle.loads(flight.result.result(timeout=10))
                self._slowness.append(seconds / sum(w.cost.seconds for w in flight.batch.works))
                return records
            except KilledWorker:
                return self._retry(flight.batch)
            except TimeoutError:
                pass  # the result went down with its worker
            except Exception as error:
                raise ClusterError(f"the cluster failed a task: {error!r}") from error
        live = self._pools.workers
        if flight.worker.address not in live or not any(map(live.get, flight.ripser_workers)):
            return self._retry(flight.batch)
        self._flights.append(flight)
        return []

    def _retry(self, batch: Batch) -> list[Record]:
        """A worker died. Narrow down whether one of these cells killed it."""
        self._pools.expire()
        works = batch.works
        if len(works) > 1:
            step = math.ceil(len(works) / _PIECES)
            self._again.extendleft(Batch(works[i : i + step]) for i in range(0, len(works), step))
        elif batch.deaths < _DEATHS_ALONE:
            self._again.append(Batch(works, batch.deaths + 1))
        else:
            reason = "its worker died each time that it was tried, perhaps for lack of memory"
            return self._stages.failed(works[0], reason)
        return []
