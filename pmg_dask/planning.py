"""Choosing a sweep's cells, and estimating what they cost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pmg_dask.cells import Cell, name_of
from pmg_dask.config import unknown
from pmg_dask.errors import InputError, StoreError
from pmg_dask.measures import DIAGRAM, working_bytes
from pmg_dask.results import Plan
from pmg_dask.runs import AXES, Run
from pmg_dask.store import Store, embeddings_path, landmark
from pmg_dask.sweepfile import SweepSettings
from pmg_dask.tasks import Work

WORKER_BYTES = 350 * 2**20
"""What a worker takes before it holds any data."""


def make_plan(store: Store, settings: SweepSettings) -> Plan:
    runs = store.runs()
    if not runs:
        raise StoreError(f"{store.url} holds no complete run: `pmg import` adds one")
    selected = runs
    for axis in AXES:
        if wanted := getattr(settings.select, axis):
            _check_known(axis, wanted, [run.axes[axis] for run in runs if axis in run.axes])
            selected = [run for run in selected if run.axes.get(axis) in wanted]
    if labels := settings.select.label:
        _check_known("class", labels, [label for run in runs for label in run.labels])
        selected = [run for run in selected if not set(labels).isdisjoint(run.labels)]
    if not selected:
        raise InputError("no run of the store passes all the filters at once")
    return Plan(selected, settings.of_measures(), labels)


def _check_known(kind: str, wanted: Sequence[str], present: Sequence[str]) -> None:
    known = dict.fromkeys(present)
    for name in wanted:
        if not known:
            raise InputError(f"the store's runs have no {kind} to choose by")
        if name not in known:
            raise unknown(kind, name, known)


def seconds(work: Work) -> float:
    """Roughly how long one CPU core takes."""
    n = work.cell.size
    holes = DIAGRAM.name in work.steps
    per_pair = 4e-11 * work.width + 4e-9 + holes * 2e-8
    return work.cell.draws * (n * n * per_pair + n * (1.5e-5 + 4e-9 * work.width) + 1e-4)


def input_bytes(work: Work) -> int:
    return 4 * work.cell.n_samples * work.width


def peak_bytes(work: Work) -> int:
    holes = DIAGRAM.name in work.steps
    drawing = 2 * input_bytes(work) * (work.cell.size < work.cell.n_samples)
    return input_bytes(work) + drawing + working_bytes(work.cell.size, work.width, holes)


@dataclass(frozen=True)
class Demand:
    """What some work asks of a cluster."""

    store: str
    tasks: int = 0
    seconds: float = 0  # on one CPU core
    worker_bytes: int = WORKER_BYTES
    largest: str = "the largest task"  # what needs that memory
    remedy: str = "make the task smaller"
    landmark: str = "zarr.json"  # a file of the store that every worker must see

    def check_fits(self, memory: float, holder: str) -> None:
        if self.tasks and self.worker_bytes > memory:
            raise InputError(
                f"{self.largest} needs about {self.worker_bytes / 2**30:.1f} GiB, and {holder} "
                f"has {memory / 2**30:.1f} GiB: give it more, or {self.remedy}"
            )


@dataclass(frozen=True)
class Backlog:
    """The work that a sweep still has to do, in the store's order."""

    store: str
    runs: Sequence[Run]
    works: Sequence[Work]

    @classmethod
    def of(
        cls, store: str, runs: Sequence[Run], missing: Sequence[tuple[Cell, tuple[str, ...]]]
    ) -> Backlog:
        paths = [embeddings_path(run) for run in runs]
        works = [
            Work(cell, steps, runs[cell.run].width, paths[cell.run]) for cell, steps in missing
        ]
        return cls(store, runs, works)

    @cached_property
    def demand(self) -> Demand:
        if not self.works:
            return Demand(self.store)
        largest = max(self.works, key=peak_bytes)
        return Demand(
            self.store,
            tasks=len(self.works),
            seconds=sum(map(seconds, self.works)),
            worker_bytes=int((WORKER_BYTES + peak_bytes(largest)) / 0.8),  # Dask pauses at 80%
            largest=f"{name_of(largest.cell, self.runs)}, with {largest.cell.size:,} points,",
            remedy="take seeded subsamples with --sample-size",
            landmark=landmark(self.runs[largest.cell.run]),
        )
