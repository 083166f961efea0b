"""Feeding a cluster with batches of work, and coping with what goes wrong.

Only a few batches per worker are in flight, so the scheduler's load does not grow with the sweep.
"""

import itertools
import math
import pickle
import threading
import time
from collections import Counter, deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from distributed import Future, KilledWorker

from pmg_dask.errors import ClusterError
from pmg_dask.plan.cost import AnyWork, Demand, peak_bytes
from pmg_dask.plan.records import Record
from pmg_dask.runtime import calls
from pmg_dask.runtime.inspection import Worker
from pmg_dask.runtime.stages import RuinedWorker, Stages
from pmg_dask.runtime.workers import Pools

_BATCH_SECONDS = 2.0  # on one core: long against Dask's overhead, short enough to lose
_LEAST_SECONDS = 0.15
_LEAST_GPU_SECONDS = 0.7  # launching a batch's kernels costs the same for one class as for many
_BATCH_BYTES = 2**28
_MEMORY_SHARE = 0.6  # of a worker's, for the batches that it has been given
_PIECES = 8
_DEATHS_ALONE = 2
_COPIES = 3
_TICK = 0.1
_LONG_SECONDS = 20  # after which the user is told what their own measure is busy with


class OwnMeasure(NamedTuple):
    """The user's own code, which may be slow, hang or crash."""

    name: str
    timeout: float | None  # for one cell


@dataclass(eq=False)
class Batch:
    """Cells, or tiles, that travel together."""

    works: list[Any]
    deaths: int = 0  # of workers, while this could not be parted further


@dataclass(eq=False)
class Flight:
    """A batch whose tasks have been submitted. One that is held up gets a second flight."""

    batch: Batch
    worker: Worker
    ripser_workers: list[str]
    memory: int
    host_memory: int
    geometry: Future[Any]
    result: Future[Any]
    suppliers: frozenset[str]
    fetched: calls.Answer | None = None
    began: float = field(default_factory=time.monotonic)


class Driver:
    """Runs the work that a sweep lacks on a cluster."""

    def __init__(
        self,
        pools: Pools,
        store: str,
        works: Sequence[AnyWork],
        stages: Stages,
        own: OwnMeasure | None = None,
    ) -> None:
        self._pools, self._stages, self._own = pools, stages, own
        demand = Demand.of(store, works)
        pools.serve(demand, stages.uses_gpu, is_users_code=bool(own))
        self._fresh = deque(works)
        self._seconds_left = demand.seconds
        # How many times longer than expected the latest batches took.
        self._slowness: deque[float] = deque(maxlen=3)
        self._again: deque[Batch] = deque()
        self._flights: list[Flight] = []
        self._longest = 0.0  # the seconds of the slowest batch so far
        self._wake = threading.Event()
        self._numbers = itertools.count()

    def left(self) -> tuple[int, float]:
        """How many works are not finished, and the seconds that the plan expects of them."""
        batches = {*self._again, *(flight.batch for flight in self._flights)}
        begun = [work.cost.seconds for batch in batches for work in batch.works]
        return len(self._fresh) + len(begun), max(0.0, self._seconds_left) + sum(begun)

    def run(self) -> Generator[dict[str, list[Record]]]:
        """Yield, several times a second, the records that have arrived, by device."""
        try:
            while self._fresh or self._again or self._flights:
                self._pools.refresh()
                self._launch()
                self._wake.wait(_TICK if self._flights else _TICK / 10)
                self._wake.clear()
                yield self._collect()
        finally:
            self._flights.clear()  # a future that nobody holds is cancelled
            self._pools.cluster.notices.update("cells", [])

    def _launch(self) -> None:
        moving = [flight for flight in self._flights if not self._is_held_up(flight)]
        if not self._again and not self._fresh:
            # Only now, since a silent worker may be sound, and finish its batches after all.
            copies = Counter(flight.batch for flight in self._flights)
            held_up = copies.keys() - {flight.batch for flight in moving}
            self._again.extend(batch for batch in held_up if copies[batch] < _COPIES)
        busy: dict[str, list[Flight]] = {worker.address: [] for worker in self._pools.for_geometry}
        for flight in self._flights:
            if not flight.geometry.done():
                busy.get(flight.worker.address, []).append(flight)
        most = 4 * sum(worker.threads for worker in self._pools.workers.values())
        while (self._again or self._fresh) and len(moving) < most:
            # A cell under suspicion runs with nothing else, so that a death can be put down to it.
            suspect = self._again and self._again[0].deaths
            if moving and (suspect or moving[0].batch.deaths):
                return
            following = self._again[0].works[0] if self._again else self._fresh[0]
            workers = self._pools.for_geometry
            room = [each for each in workers if self._has_room(each, busy[each.address], following)]
            if not (room := room or [each for each in workers if not busy[each.address]]):
                return
            worker = min(room, key=lambda each: len(busy[each.address]) / each.threads)
            batch = self._again.popleft() if self._again else self._take(worker)
            flight = self._submit(batch, worker)
            for each in self._flights, moving, busy[worker.address]:
                each.append(flight)

    def _is_held_up(self, flight: Flight) -> bool:
        troubled = self._pools.troubled.keys()
        later = flight.ripser_workers if flight.geometry.done() else []
        return not troubled.isdisjoint([flight.worker.address, *later])

    def _has_room(self, worker: Worker, busy: Sequence[Flight], work: AnyWork) -> bool:
        # A batch of the user's code never queues, so that its time is its own.
        slots = worker.threads * (1 if self._own else 2)
        memory = peak_bytes(work) + sum(flight.memory for flight in busy)
        on_host = work.host_bytes + sum(flight.host_memory for flight in busy)
        fits = max(memory / worker.memory, on_host / worker.host_memory) < _MEMORY_SHARE
        return len(busy) < slots and fits

    def _take(self, worker: Worker) -> Batch:
        """The next cells. Batches shrink towards the end, so that workers finish together."""
        # The least of them, since a worker's first batch also compiles. Nothing is known of the
        # user's own measures until one cell has been timed.
        slowness = min(self._slowness, default=math.inf if self._own else 1)
        slowness = min(max(slowness, 1), 1e9)
        share = (
            slowness
            * self._seconds_left
            / (2 * sum(each.threads for each in self._pools.for_geometry))
        )
        least = _LEAST_GPU_SECONDS if worker.gpu else _LEAST_SECONDS
        time_left = min(_BATCH_SECONDS, max(least, share)) / slowness
        if self._own and not self._pools.can_restart(worker.address):
            time_left = 0  # one cell that hung would keep the others for good
        memory = min(worker.memory, worker.host_memory)
        bytes_left = min(_BATCH_BYTES, memory / (16 * worker.threads))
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
        works, client = batch.works, self._pools.cluster.client
        submit = partial(client.submit, priority=-next(self._numbers))  # first in, first out
        there = self._pools.for_ripser if worker.in_gpu_pool else [worker.address]
        tasks = self._stages.submit(submit, works, worker, there)
        for future in tasks.first, tasks.result:
            future.add_done_callback(lambda _: self._wake.set())
        inputs = sum(work.input_bytes for work in works)
        memory, on_host = max(map(peak_bytes, works)), max(work.host_bytes for work in works)
        return Flight(batch, worker, there, memory + inputs, on_host + inputs, *tasks)

    def _collect(self) -> dict[str, list[Record]]:
        arrived: dict[str, list[Record]] = {}
        for flight in list(self._flights):
            if flight in self._flights and (records := self._outcome(flight)):
                arrived.setdefault(flight.worker.device, []).extend(records)
        if self._own:
            unusual = max(_LONG_SECONDS, 3 * self._longest)
            slow = [flight.batch.works for flight in self._flights if _age(flight) > unusual]
            self._pools.cluster.notices.update("cells", [_waited_for(self._own, x) for x in slow])
        return arrived

    def _outcome(self, flight: Flight) -> list[Record]:
        if flight.result.done() and not flight.fetched:
            flight.fetched = calls.fetch(flight.result)
            flight.fetched.add_done_callback(lambda _: self._wake.set())
        if flight.fetched and flight.fetched.done():
            try:
                records, seconds = pickle.loads(flight.fetched.result())
            except KilledWorker as error:
                return self._retry(flight, lost=error.last_worker.address)
            except calls.LostResult:
                return self._retry(flight)
            except RuinedWorker as error:
                address, fault = error.args
                self._pools.replace_ruined(address, fault)
                return self._retry(flight, address, f"it ruined its GPU worker each time: {fault}")
            except Exception as error:
                self._pools.expire()
                self._pools.refresh()  # which says so if the scheduler is what has gone
                raise ClusterError(f"the cluster failed a task: {error!r}") from error
            works = flight.batch.works
            self._slowness.append(seconds / sum(work.cost.seconds for work in works))
            self._longest = max(self._longest, seconds)
            self._close(flight.batch)
            return records
        if flight.fetched:
            return []
        live = self._pools.workers
        if flight.worker.address not in live or not any(map(live.get, flight.ripser_workers)):
            return self._retry(flight)
        if silent := flight.suppliers & self._pools.troubled.keys():
            return self._retry(flight, lost=min(silent))  # it may wait for its input for ever
        if self._own and self._own.timeout and _age(flight) > self._own.timeout:
            return self._stop(flight)
        return []

    def _close(self, batch: Batch) -> None:
        """Forget every copy of a batch."""
        self._flights = [flight for flight in self._flights if flight.batch is not batch]
        if batch in self._again:
            self._again.remove(batch)

    def _retry(self, flight: Flight, lost: str = "", reason: str = "") -> list[Record]:
        """A worker is lost. Narrow down whether one of these cells did that, and in which step."""
        self._pools.expire()
        self._flights.remove(flight)
        batch, works = flight.batch, flight.batch.works
        if batch in self._again or any(each.batch is batch for each in self._flights):
            return []
        if lost in flight.suppliers:
            self._again.append(batch)
        elif len(works) > 1:
            step = math.ceil(len(works) / _PIECES)
            self._again.extendleft(Batch(works[i : i + step]) for i in range(0, len(works), step))
        elif len(parts := self._stages.parts(works[0])) > 1:
            self._again.extendleft(Batch([part]) for part in parts)
        elif batch.deaths < _DEATHS_ALONE:
            self._again.append(Batch(works, batch.deaths + 1))
        else:
            death = "its worker died each time that it was tried, perhaps for lack of memory"
            if self._own:
                death = "it crashed its worker each time: try it on this class with pmg.measure"
            return self._stages.failed(works[0], reason or death)
        return []

    def _stop(self, flight: Flight) -> list[Record]:
        """A batch that is past the timeout is parted into its cells, and a single one fails."""
        copies = [each for each in self._flights if each.batch is flight.batch]
        if flight is not copies[-1]:
            return []  # its worker may be at fault, so the latest copy decides
        for each in copies:
            if each.worker.address in self._pools.workers:
                self._pools.abandon(each.worker.address, each.geometry)
        self._close(flight.batch)
        if len(works := flight.batch.works) > 1:
            self._again.extendleft(Batch([work]) for work in reversed(works))
            return []
        reason = f"it was stopped after {_age(flight):,.0f} s, which is the measure_timeout"
        return self._stages.failed(works[0], reason)


def _waited_for(own: OwnMeasure, works: Sequence[AnyWork]) -> str:
    others = f", or on one of the {len(works) - 1:,} after it" if len(works) > 1 else ""
    advice = "" if own.timeout else ": measure_timeout would stop it"
    return f"{own.name} is still running on {works[0].name}{others}{advice}"


def _age(flight: Flight) -> float:
    """The seconds for which its first stage has been running."""
    return 0.0 if flight.geometry.done() else time.monotonic() - flight.began
