"""Choosing a sweep's cells, and estimating what they cost."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pmg_dask.arrays import Array
from pmg_dask.cells import Plan, name_of
from pmg_dask.compute import working_bytes
from pmg_dask.config import Settings, unknown
from pmg_dask.errors import InputError, StoreError
from pmg_dask.measures import DIAGRAM
from pmg_dask.recipe import Recipe, make_recipe
from pmg_dask.runs import AXES, embeddings_path, run_path
from pmg_dask.steps import Step
from pmg_dask.store import Store
from pmg_dask.sweepfile import SweepSettings
from pmg_dask.tasks import Work
from pmg_dask.tuning import representatives, resolve_k

WORKER_BYTES = 500 * 2**20
"""What a worker takes before it holds any data."""


def make_plan(store: Store, settings: SweepSettings, own: Sequence[Step]) -> Plan:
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

    def typical() -> list[Array]:
        everything = Plan(selected, Recipe(Settings(sample_size="all"))).cells
        return [
            store.read(embeddings_path(selected[c.run]), [(c.start, c.n_samples, c.digest)])[0]
            for c in representatives(everything, [cell.n_samples for cell in everything])
        ]

    return Plan(selected, make_recipe(resolve_k(settings.of_measures(), typical), own), labels)


def _check_known(kind: str, wanted: Sequence[str], present: Sequence[str]) -> None:
    known = dict.fromkeys(present)
    for name in wanted:
        if not known:
            raise InputError(f"the store's runs have no {kind} to choose by")
        if name not in known:
            raise unknown(kind, name, known)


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
