"""Estimating the time and memory that a sweep's cells take."""

from collections.abc import Sequence
from dataclasses import dataclass

from pmg_dask.errors import InputError
from pmg_dask.measures import engine
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import ClassStep, Cost, PerCloud, Sees
from pmg_dask.plan.cells import Cell
from pmg_dask.plan.knn_tiles import TileWork
from pmg_dask.plan.tasks import Work
from pmg_dask.plan.whole_runs import RunWork
from pmg_dask.store.runs import run_path

type AnyWork = Work | TileWork | RunWork

WORKER_BYTES = 500 * 2**20
"""What a worker takes before it holds any data."""

_USABLE_SHARE = 0.8  # of a worker's memory


def cell_cost(steps: Sequence[ClassStep], cell: Cell, width: int, settings: Settings) -> Cost:
    """Passes and draws run one after another, so their times add up and their memory does not."""
    seconds, memory = 0.0, 0
    for group in engine.passes(steps):
        n, draws = (cell.n_samples, 1) if group[0].sees is Sees.STORED else (cell.size, cell.draws)
        cost = engine.cost(group, n, width, settings)
        float64_copy = 8 * cell.n_samples * width if n < cell.n_samples else 0  # to draw from
        seconds += draws * cost.seconds
        memory = max(memory, cost.bytes + float64_copy)
    return Cost(seconds, memory)


def host_bytes(steps: Sequence[ClassStep], cell: Cell, width: int, settings: Settings) -> int:
    """What a GPU worker needs beside its GPU: the rows, their copies, and steps that use none."""
    on_host = cell_cost(
        [step for step in steps if isinstance(step, PerCloud)], cell, width, settings
    )
    return 4 * cell.n_samples * width + max(8 * cell.n_samples * width, on_host.bytes)


def peak_bytes(work: AnyWork) -> int:
    return work.input_bytes + work.cost.bytes


@dataclass(frozen=True)
class Demand:
    """What some work asks of a cluster."""

    folder: str  # that every worker must see: a sweep's store, or a study's checkpoints
    tasks: int = 0
    seconds: float = 0  # on one CPU core
    worker_bytes: int = WORKER_BYTES
    host_bytes: int = WORKER_BYTES  # of main memory, where the worker has a GPU
    largest: str = "the largest task"  # what needs that memory
    remedy: str = "make the task smaller"
    probe_file: str = "zarr.json"  # in the folder; each worker shows that it can read this

    @classmethod
    def of(cls, store: str, works: Sequence[AnyWork]) -> Demand:
        """The demand of a sweep that has these cells left to do."""
        if not works:
            return cls(store)
        largest = max(works, key=peak_bytes)
        on_host = max(min(work.host_bytes, peak_bytes(work)) for work in works)
        name, remedy = largest.name, "leave out the measures between classes with --measures"
        if isinstance(largest, Work):
            name += f", with {largest.cell.size:,} points,"
            remedy = "take seeded subsamples with --sample-size"
        return cls(
            store,
            tasks=len(works),
            seconds=sum(work.cost.seconds for work in works),
            worker_bytes=int((WORKER_BYTES + peak_bytes(largest)) / _USABLE_SHARE),
            host_bytes=int((WORKER_BYTES + on_host) / _USABLE_SHARE),
            largest=name,
            remedy=remedy,
            probe_file=f"{run_path(largest.axes)}/zarr.json",
        )

    def fits(self, memory: float, host_memory: float) -> bool:
        return self.worker_bytes <= memory and self.host_bytes <= host_memory

    def check_fits(self, memory: float, holder: str) -> None:
        self._require(self.worker_bytes, memory, holder)

    def check_host(self, memory: float, holder: str) -> None:
        self._require(self.host_bytes, memory, holder)

    def _require(self, needed: int, memory: float, holder: str) -> None:
        if self.tasks and needed > memory:
            raise InputError(
                f"{self.largest} needs about {needed / 2**30:.1f} GiB, and {holder} "
                f"has {memory / 2**30:.1f} GiB: give it more, or {self.remedy}"
            )
