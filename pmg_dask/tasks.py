"""What a worker does with a batch of cells: `read`, `geometry`, `ripser`.

These are ordinary functions. None of them raises on account of one cell: that cell fails alone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, TypeVar

from pmg_dask import compute
from pmg_dask.arrays import Array, device_namespace
from pmg_dask.cells import Cell, draw
from pmg_dask.config import Settings
from pmg_dask.errors import PmgError
from pmg_dask.measures import STEPS, Raw

T = TypeVar("T")
R = TypeVar("R")


class Work(NamedTuple):
    """A cell, and the steps that it still lacks."""

    cell: Cell
    steps: tuple[str, ...]
    width: int
    path: str = ""  # of its run's embeddings, within the store


class Record(NamedTuple):
    """One step's results for one input, a `Raw` per draw."""

    cell: str
    step: str
    draws: list[Raw]


@dataclass(frozen=True)
class Failure:
    reason: str


def read(store: str, batch: Sequence[Work]) -> list[Array | Failure]:
    from pmg_dask.store import Store  # arrays in memory need no Zarr

    def read_run(works: Sequence[Work]) -> Sequence[Array]:
        spans = [(work.cell.start, work.cell.n_samples, work.cell.digest) for work in works]
        return Store(store).read(works[0].path, spans)

    runs = groupby(batch, key=lambda work: work.path)
    return [cloud for _, works in runs for cloud in _isolated(read_run, list(works))]


def geometry(
    clouds: Sequence[Array | Failure], batch: Sequence[Work], settings: Settings, gpu: bool
) -> list[Record]:
    def measure(indices: Sequence[int]) -> Sequence[list[dict[str, Raw]]]:
        drawn = [
            draw(clouds[i], batch[i].cell.size, batch[i].cell.label, settings) for i in indices
        ]
        flat = [sample for samples in drawn for sample in samples]
        steps = batch[indices[0]].steps
        found = iter(compute.geometry(flat, steps, settings, device_namespace(gpu)))
        return [[next(found) for _ in samples] for samples in drawn]

    records = []
    alike: dict[tuple[str, ...], list[int]] = {}
    for i, (cloud, work) in enumerate(zip(clouds, batch, strict=True)):
        if isinstance(cloud, Failure):
            records += failed(work, cloud.reason, settings)
        else:
            alike.setdefault(work.steps, []).append(i)
    for steps, indices in alike.items():
        keys = {step: STEPS[step].key(settings) for step in steps}
        for i, found in zip(indices, _isolated(measure, indices), strict=True):
            if isinstance(found, Failure):
                records += failed(batch[i], found.reason, settings)
            else:
                cell = batch[i].cell.key
                records += [Record(cell, keys[step], [x[step] for x in found]) for step in steps]
    return records


def ripser(records: Sequence[Record]) -> list[Record]:
    def finish(raw: Raw) -> Raw:
        try:
            return compute.homology(raw)
        except Exception as error:
            return {"failed": _explain(error)}

    return [record._replace(draws=list(map(finish, record.draws))) for record in records]


def failed(work: Work, reason: str, settings: Settings) -> list[Record]:
    steps = [STEPS[step].key(settings) for step in work.steps]
    return [Record(work.cell.key, step, [{"failed": reason}]) for step in steps]


def _isolated(
    function: Callable[[Sequence[T]], Sequence[R]], items: Sequence[T]
) -> list[R | Failure]:
    """Apply `function` to ever smaller parts until only the items that it raises on are left.

    This is also how a batch that runs out of GPU memory is tried again, smaller.
    """
    try:
        return list(function(items))
    except Exception as error:
        if len(items) == 1:
            return [Failure(_explain(error))]
    half = len(items) // 2
    return _isolated(function, items[:half]) + _isolated(function, items[half:])


def _explain(error: Exception) -> str:
    message = " ".join(str(error).split())
    return message if isinstance(error, PmgError) else f"{type(error).__name__}: {message}"
