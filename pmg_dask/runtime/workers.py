"""Sorting a cluster's workers into a GPU pool and a CPU pool, as they come, go and fall silent.

Workers need no tags. One that dask-cuda started, or that has a `GPU` resource, is a GPU worker.
"""

import math
import time
import uuid
from collections import Counter
from dataclasses import replace
from typing import Any

from distributed import Future

from pmg_dask.errors import ClusterError
from pmg_dask.plan.cost import Demand
from pmg_dask.runtime import calls
from pmg_dask.runtime.clusters.base import Cluster
from pmg_dask.runtime.inspection import Inspection, Worker, check_python, check_scheduler

_REFRESH_SECONDS = 0.5
_HURRIED_SECONDS = 0.02  # while there is no worker to use, or one is being inspected
_SETTLE_SECONDS = 10
_SILENT_SECONDS = 20  # after which a worker's tasks are given to others too
_LOST_SECONDS = 60  # after which, if there are no others, it is restarted
_SHUNNED_SECONDS = 600
_SLOWEST_TRANSFER = 1e7  # bytes a second, when many workers fetch one panel of queries


class Pools:
    """The workers that are up, by what they are used for.

    Attributes
    ----------
    workers
        All that are connected and have been inspected.
    troubled
        What is wrong with those that are given no work for now.
    """

    def __init__(self, cluster: Cluster, demand: Demand, sends_code: bool = False) -> None:
        self.cluster, self._sends_code = cluster, sends_code
        self.workers: dict[str, Worker] = {}
        self.troubled: dict[str, str] = {}
        self.for_geometry: list[Worker] = []
        self.for_ripser: list[str] = []
        self._present: dict[str, calls.Presence] = {}
        self._inspections: dict[str, Inspection] = {}
        self._unstarted: dict[str, tuple[str, float]] = {}  # a task, and since when
        self._shunned: dict[str, float] = {}  # until when
        self._restarting: set[str] = set()
        self._ruined: dict[str, str] = {}  # the fault of each that has no nanny
        self._abandoned: list[tuple[str, Future[Any]]] = []
        self._wake_up_task: Future[Any] | None = None
        self._refreshed = -math.inf
        self.serve(demand)
        check_scheduler(cluster.client, sends_code)

    def serve(self, demand: Demand, uses_gpus: bool = True, is_users_code: bool = False) -> None:
        """Work that `uses_gpus` goes to the GPU pool if there is one, and other work to all.

        The user's code may hold Python's lock for minutes, which silences a sound worker.
        """
        self._demand, self._uses_gpus, self._is_users_code = demand, uses_gpus, is_users_code
        self._last_usable = self._last_empty = time.monotonic()
        self.for_geometry = []
        self.expire()

    def refresh(self) -> None:
        """Notice arrivals and losses. Raises if the work cannot go on."""
        now, client = time.monotonic(), self.cluster.client
        is_settled = self.for_geometry and self._inspections.keys() <= self.troubled.keys()
        is_new = now - self._last_usable < _SETTLE_SECONDS
        pause = _HURRIED_SECONDS if is_new and not is_settled else _REFRESH_SECONDS
        if now - self._refreshed < pause:
            return
        self._refreshed = now
        self.cluster.keep_alive()
        self._present = present = calls.roll_call(client)
        self.workers = {address: w for address, w in self.workers.items() if address in present}
        self._restarting &= present.keys()
        self._abandoned = [(a, task) for a, task in self._abandoned if a in present]
        self._inspect()
        self.troubled = {a: trouble for a in present if (trouble := self._trouble(a, now))}
        self.cluster.notices.update("workers", self.troubled.values())
        self._sort()
        if self.for_geometry:
            self._last_usable, self._wake_up_task = now, None
        else:
            self._wait_for_one(now - self._last_usable)

    def expire(self) -> None:
        """Make the next `refresh` ask the scheduler, as a worker is known to have changed."""
        self._refreshed = -math.inf

    def silent_seconds(self, address: str) -> float:
        return self._present[address].silent_seconds

    def can_restart(self, address: str) -> bool:
        return self._present[address].has_nanny

    def abandon(self, address: str, task: Future[Any]) -> None:
        """Dask cannot stop a thread. Restart its worker, or else do without it until it ends."""
        if self.can_restart(address):
            self._restart(address)
        else:
            self._abandoned.append((address, task))
        self.expire()

    def replace_ruined(self, address: str, fault: str) -> None:
        """Only a new process can use a GPU again after a fault that lasts."""
        if address in self._present and self.can_restart(address):
            self._restart(address)
        else:
            self._ruined[address] = fault
        self.expire()

    def _restart(self, address: str) -> None:
        if address not in self._restarting:
            self._restarting.add(address)
            calls.restart(self.cluster.client, address)

    def _inspect(self) -> None:
        self._inspections = {a: each for a, each in self._inspections.items() if a in self._present}
        for address in self._present.keys() - self.workers.keys() - self._inspections.keys():
            if self._sends_code:
                check_python(f"the worker at {address}", self._present[address].python)
            self._inspections[address] = Inspection(self.cluster.client, address, self._demand)
        for address, inspection in list(self._inspections.items()):
            if worker := inspection.outcome():
                self.workers[address] = worker
                del self._inspections[address]

    def _trouble(self, address: str, now: float) -> str:
        presence, who = self._present[address], f"the worker at {address}"
        if fault := self._ruined.get(address):
            return f"{who} has lost its GPU, and has no nanny to restart it: {fault}"
        if presence.silent_seconds > _SILENT_SECONDS:
            self._unstarted.pop(address, None)
            return f"{who} has stopped answering"
        if inspection := self._inspections.get(address):
            if not inspection.has_answered and now - inspection.began > _SILENT_SECONDS / 2:
                port = address.rpartition(":")[2]
                return f"{who} has joined, but its port {port} is closed to the scheduler"
            return ""
        task, since = self._unstarted.get(address, ("", now))
        if not presence.unstarted or presence.unstarted != task:
            self._unstarted[address] = presence.unstarted, now
            if not self.for_geometry:  # with no other, it deserves another chance
                self._shunned.pop(address, None)
        elif now - since > _SILENT_SECONDS + presence.bytes_to_fetch / _SLOWEST_TRANSFER:
            self._shunned[address] = now + _SHUNNED_SECONDS
        if now < self._shunned.get(address, 0):
            return f"{who} does not start its tasks: other workers' ports may be closed to it"
        if self._free_threads(self.workers[address]) < 1:
            return f"{who} is held by a measure that hangs, and has no nanny to restart it"
        return ""

    def _free_threads(self, worker: Worker) -> int:
        held = Counter(address for address, task in self._abandoned if not task.done())
        return worker.threads - held[worker.address]

    def _sort(self) -> None:
        left_out = self.troubled.keys() | self._restarting
        everyone = [
            replace(worker, threads=self._free_threads(worker))
            for address, worker in self.workers.items()
            if address not in left_out
        ]
        gpu_pool = [worker for worker in everyone if worker.in_gpu_pool]
        gpus_only = self._uses_gpus and (gpu_pool or self.cluster.needs_gpu)
        candidates = gpu_pool if gpus_only else everyone
        unknown = self._inspections.keys() - left_out
        if not everyone:
            self._last_empty = time.monotonic()
        elif self._uses_gpus and unknown and not self.for_geometry:
            # The other pool may be among the workers that are still being asked.
            candidates = candidates if time.monotonic() - self._last_empty > _SETTLE_SECONDS else []
        self.for_geometry = [w for w in candidates if self._demand.fits(w.memory, w.host_memory)]
        if candidates and not self.for_geometry and not unknown and not left_out:
            self._demand.check_fits(max(w.memory for w in candidates), "the largest worker")
            self._demand.check_host(min(w.host_memory for w in candidates), "a GPU worker's host")
        cpu_pool = [worker for worker in everyone if not worker.in_gpu_pool]
        self.for_ripser = [worker.address for worker in cpu_pool or everyone]

    def _wait_for_one(self, waited: float) -> None:
        cluster = self.cluster
        silent = [a for a in self._present if self.silent_seconds(a) > _SILENT_SECONDS]
        if silent and self._is_users_code:
            return
        for address in silent:
            if self.silent_seconds(address) > _LOST_SECONDS and self.can_restart(address):
                self._restart(address)
        mendable = {address for address in silent if self.can_restart(address)}
        beyond_help = [why for address, why in self.troubled.items() if address not in mendable]
        lasting = set(beyond_help).intersection(cluster.notices.current(_LOST_SECONDS / 2))
        if lasting and waited > _LOST_SECONDS / 2:
            raise ClusterError(f"no worker can be used: {min(lasting)}")
        kind = "GPU worker" if cluster.needs_gpu else "worker"
        if waited > cluster.wait:
            causes = "; ".join(cluster.notices.current(0)) or "start one, or set a longer wait"
            raise ClusterError(f"no {kind} joined in {cluster.wait:g} s: {causes}")
        if waited > _SETTLE_SECONDS and not cluster.notices.current(0):
            cluster.notices.tell(f"no {kind} has joined yet")
        if not self._present and self._wake_up_task is None:
            # An adaptive cluster grows only for a waiting task.
            self._wake_up_task = cluster.client.submit(int, key=f"wake-{uuid.uuid4().hex}")
