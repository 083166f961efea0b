"""Feeding a cluster with batches of cells, and coping with what goes wrong.

A batch is three tasks. `read` and `geometry` are pinned to one worker, so embeddings never travel.
`ripser` goes to the CPU pool. Only a few batches per worker are in flight, so the scheduler's load
does not grow with the sweep.
"""

from __future__ import annotations

import itertools
import logging
import math
import pickle
import threading
import uuid
from collections import Counter, deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from distributed import Future, KilledWorker

from pmg_dask.errors import ClusterError
from pmg_dask.measures.recipe import Recipe
from pmg_dask.plan import tasks
from pmg_dask.plan.cost import Demand, input_bytes, peak_bytes
from pmg_dask.plan.tasks import Record, Work
from pmg_dask.runtime.clusters.base import Cluster
from pmg_dask.runtime.workers import Pools, Worker

_BATCH_SECONDS = 2.0  # on one core: long against Dask's overhead, short enough to lose
_LEAST_SECONDS = 0.15
_LEAST_GPU_SECONDS = 0.7  # launching a batch's kernels costs the same for one class as for many
_BATCH_BYTES = 2**28
_PIECES = 8
_DEATHS_ALONE = 2
_TICK = 0.1


def _log(cell: str, error: Exception) -> None:
    """Dask keeps this logger's lines, for the worker's page of the dashboard and its job's log."""
    logging.getLogger("distributed.worker").error("%s failed", cell, exc_info=error)


def _geometry(clouds: list[Any], batch: list[Work], recipe: Recipe, gpu: bool) -> bytes:
    """Records travel as bytes, which Dask would otherwise size up and serialise piece by piece."""
    return pickle.dumps(tasks.geometry(clouds, batch, recipe, gpu, _log))


def _ripser(records: bytes, recipe: Recipe) -> bytes:
    return pickle.dumps(tasks.ripser(pickle.loads(records), recipe, _log))


@dataclass
class Batch:
    """Cells that travel together."""

    works: list[Work]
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
    """Runs the cells that a sweep lacks on a cluster."""

    def __init__(
        self, cluster: Cluster, store: str, works: Sequence[Work], recipe: Recipe, prefix: str = ""
    ) -> None:
        """`prefix` begins the names of its tasks, which the dashboard shows."""
        self._prefix = prefix
        self._client, self._store, self._recipe = cluster.client, store, recipe
        demand = Demand.of(store, works)
        self._pools = Pools(cluster, demand, any(step.uses_gpu for step in recipe.steps.values()))
        self._fresh = deque(works)
        self._seconds_left = demand.seconds
        self._again: deque[Batch] = deque()
        self._flights: list[Flight] = []
        self._wake = threading.Event()
        self._numbers = itertools.count()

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
        share = self._seconds_left / (2 * sum(each.threads for each in self._pools.for_geometry))
        least = _LEAST_GPU_SECONDS if worker.gpu else _LEAST_SECONDS
        time_left = min(_BATCH_SECONDS, max(least, share))
        bytes_left = min(_BATCH_BYTES, worker.memory / (16 * worker.threads))
        works: list[Work] = []
        while self._fresh and (
            not works or (self._fresh[0].cost.seconds <= time_left and bytes_left > 0)
        ):
            works.append(work := self._fresh.popleft())
            time_left -= work.cost.seconds
            self._seconds_left -= work.cost.seconds
            bytes_left -= input_bytes(work)
        return Batch(works)

    def _submit(self, batch: Batch, worker: Worker) -> Flight:
        token = uuid.uuid4().hex
        works, here = batch.works, [worker.address]
        # Bound arguments are opaque to Dask, which would otherwise search them for task keys.
        read = partial(tasks.read, self._store, works, _log)
        measure = partial(_geometry, batch=works, recipe=self._recipe, gpu=worker.gpu)
        submit = partial(self._client.submit, priority=-next(self._numbers))  # first in, first out
        clouds = submit(read, key=f"{self._prefix}read-{token}", workers=here)
        geometry = submit(measure, clouds, key=f"{self._prefix}geometry-{token}", workers=here)
        there = self._pools.for_ripser if worker.in_gpu_pool else here
        finish = partial(_ripser, recipe=self._recipe)
        result = submit(finish, geometry, key=f"{self._prefix}ripser-{token}", workers=there)
        for future in geometry, result:
            future.add_done_callback(lambda _: self._wake.set())
        memory = max(map(peak_bytes, works)) + sum(map(input_bytes, works))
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
                return pickle.loads(flight.result.result(timeout=10))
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
            return tasks.failed(works[0], reason, self._recipe)
        return []
