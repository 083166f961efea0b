"""Keeping each pool at its number of jobs, as wall times end and nodes are lost.

A job is replaced only once it is known to have ended, or has been cancelled here. So there are
never more than the settings ask for.
"""

import re
import time
import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pmg_dask.errors import ClusterError
from pmg_dask.runtime.clusters import slurm_commands as commands
from pmg_dask.runtime.clusters.slurm_commands import JobId, Listed, PassingFault
from pmg_dask.runtime.notices import Notices

_LEAST_POLL_SECONDS, _MOST_POLL_SECONDS = 2, 30
_ABSENT_SECONDS = 20  # for which a job may be missing from squeue, or have lost its workers
_SLOW_START_SECONDS = 60
_FALSE_STARTS = 3

_ENDED = re.compile(
    "COMPLET|CANCELLED|FAILED|TIMEOUT|NODE_FAIL|BOOT_FAIL|PREEMPTED|DEADLINE|OUT_OF"
)
_NEVER_STARTS = re.compile(r"PartitionTimeLimit|PerJob|Invalid(Account|QOS)|NeverSatisfied")


@dataclass
class _Job:
    pool: str
    has_joined: bool = False
    in_order_at: float = field(
        default_factory=lambda: time.monotonic()
    )  # last queued, or with workers


class Jobs:
    """`scripts` and `counts` are by pool. `worker_names` gives those that are connected."""

    def __init__(
        self,
        scripts: Mapping[str, str],
        counts: Mapping[str, int],
        logs: Path,
        worker_names: Callable[[], list[str]],
        notices: Notices,
    ) -> None:
        self._scripts, self._counts, self._logs = scripts, counts, logs
        self._worker_names, self._notices = worker_names, notices
        sweep = uuid.uuid4().hex[:8]
        self._names = {pool: f"pmg-{sweep}-{pool}" for pool in scripts}
        self._jobs: dict[JobId, _Job] = {}
        self._ended: set[JobId] = set()
        self._clusters: set[str] = set()
        self._connected: set[tuple[str, ...]] = set()  # pools and job numbers
        self._false_starts = Counter[str]()
        self._last_failure: dict[str, str] = {}
        self._waits: list[str] = []
        self._has_tried = self._has_answered = False
        self._began = self._changed = time.monotonic()
        self._next_poll = 0.0

    def look(self) -> None:
        """Call it every second. It asks SLURM less often the longer nothing changes."""
        now = time.monotonic()
        connected = {tuple(name.split("-")[:2]) for name in self._worker_names()}
        if connected != self._connected:
            self._connected, self._changed, self._next_poll = connected, now, 0
        for which, job in self._jobs.items():
            if (job.pool, which.number) in connected:
                job.has_joined, job.in_order_at = True, now
        if now >= self._next_poll:
            self._waits = []
            try:
                if self._has_tried:
                    self._review(commands.squeue(self._names.values(), self._clusters or [""]))
                self._has_tried = True
                self._top_up()
            except PassingFault as fault:
                if not self._has_answered and now - self._began > _SLOW_START_SECONDS:
                    raise
                self._waits.append(str(fault))
            pause = min(max((now - self._changed) / 4, _LEAST_POLL_SECONDS), _MOST_POLL_SECONDS)
            self._next_poll = time.monotonic() + pause
        self._notices.update("queue", self._waits)

    def cancel(self) -> None:
        for name in self._names.values():
            for cluster in self._clusters or [""]:
                try:
                    commands.scancel(f"--name={name}", cluster)
                except ClusterError as error:
                    self._notices.tell(f"the jobs named {name} will end by themselves: {error}")

    def _review(self, listing: Mapping[JobId, Listed]) -> None:
        self._has_answered = True
        pools = {name: pool for pool, name in self._names.items()}
        for which in listing.keys() - self._jobs.keys() - self._ended:
            self._jobs[which] = _Job(pools[listing[which].name])  # its sbatch had timed out
        for which, job in list(self._jobs.items()):
            listed, seconds = listing.get(which), time.monotonic() - job.in_order_at
            if listed and _ENDED.match(listed.state):
                self._forget(which, f"SLURM gives their state as {listed.state}")
            elif listed and listed.state != "RUNNING":
                job.has_joined, job.in_order_at = False, time.monotonic()
                self._note_wait(job.pool, listed.reason)
            elif (job.has_joined or not listed) and seconds > _ABSENT_SECONDS:
                commands.scancel(which.number, which.cluster)
                self._forget(which, "squeue does not list them")
            elif seconds > _SLOW_START_SECONDS:
                last = self._last_line(which) or "its log is empty"
                self._waits.append(f"job {which.number} runs, but no worker has joined: {last}")

    def _note_wait(self, pool: str, reason: str) -> None:
        if _NEVER_STARTS.search(reason) and not self._has_workers(pool):
            raise ClusterError(f"SLURM will never start the {pool} pool's jobs: {reason}")
        if reason != "None":
            self._waits.append(f"the {pool} pool has jobs in SLURM's queue: {reason}")

    def _forget(self, which: JobId, otherwise: str) -> None:
        job = self._jobs.pop(which)
        self._ended.add(which)
        self._changed = time.monotonic()
        self._false_starts[job.pool] = 0 if job.has_joined else self._false_starts[job.pool] + 1
        no_log = f"{otherwise}, and they left no log: can the nodes write to {self._logs}?"
        self._last_failure[job.pool] = self._last_line(which) or no_log

    def _last_line(self, which: JobId) -> str:
        log = self._logs / f"{which.number}.log"
        with suppress(OSError, IndexError):
            return f"{log.read_text(errors='replace').strip().splitlines()[-1]} ({log})"
        return ""

    def _has_workers(self, pool: str) -> bool:
        return any(name == pool for name, *_ in self._connected)

    def _top_up(self) -> None:
        """One job of each pool comes first, so that a limit on jobs leaves no pool without."""
        have = Counter(job.pool for job in self._jobs.values())
        wanted = [(i, p) for p, count in self._counts.items() for i in range(have[p], count)]
        for _, pool in sorted(wanted, key=lambda entry: entry[0]):
            if self._false_starts[pool] >= max(_FALSE_STARTS, self._counts[pool] + 1):
                failure = self._last_failure[pool]
                failure = f"the {pool} pool's jobs end before their workers join: {failure}"
                if not self._has_workers(pool):
                    raise ClusterError(failure)
                self._waits.append(failure)
                continue
            name = f"--job-name={self._names[pool]}"
            try:
                which = commands.sbatch(self._scripts[pool], pool, self._logs, name)
            except ClusterError as error:
                if isinstance(error, PassingFault) or not have[pool]:
                    raise
                self._waits.append(str(error))  # the sweep goes on with fewer
                return
            self._has_answered = True
            self._jobs[which] = _Job(pool)
            self._clusters.add(which.cluster)
            have[pool] += 1
