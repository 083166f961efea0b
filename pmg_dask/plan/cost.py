"""Estimating the time and memory that a sweep's cells take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pmg_dask.errors import InputError
from pmg_dask.measures.builtin import DIAGRAM
from pmg_dask.measures.engine import working_bytes
from pmg_dask.plan.cells import name_of
from pmg_dask.plan.tasks import Work
from pmg_dask.store.runs import run_path

WORKER_BYTES = 500 * 2**20
"""What a worker takes before it holds any data."""


def _has_holes(work: Work) -> bool:
    return any(step.endswith(DIAGRAM.name) for step in work.steps)


def seconds(work: Work) -> float:
    """Roughly how long one CPU core takes."""
    n = work.cell.size
    holes = _has_holes(work)
    per_pair = 4e-11 * work.source.width + 4e-9 + holes * 2e-8
    per_draw = n * n * per_pair + n * (1.5e-5 + 4e-9 * work.source.width) + 1e-4
    return work.cell.draws * per_draw + work.extra[0]


def input_bytes(work: Work) -> int:
    return 4 * work.cell.n_samples * work.source.width


def peak_bytes(work: Work) -> int:
    holes = _has_holes(work)
    drawing = 2 * input_bytes(work) * (work.cell.size < work.cell.n_samples)
    working = working_bytes(work.cell.size, work.source.width, holes)
    return input_bytes(work) + drawing + max(working, work.extra[1])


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
    works: Sequence[Work]

    @cached_property
    def demand(self) -> Demand:
        if not self.works:
            return Demand(self.store)
        largest = max(self.works, key=peak_bytes)
        name = name_of(largest.cell, largest.source.axes)
        return Demand(
            self.store,
            tasks=len(self.works),
            seconds=sum(map(seconds, self.works)),
            worker_bytes=int((WORKER_BYTES + peak_bytes(largest)) / 0.8),  # with headroom
            largest=f"{name}, with {largest.cell.size:,} points,",
            remedy="take seeded subsamples with --sample-size",
            landmark=f"{run_path(largest.source.axes)}/zarr.json",
        )
