"""What a worker does with a batch of cells: `read`, `geometry`, `ripser`.

These are ordinary functions. None of them raises on account of one cell: that cell fails alone.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeVar

from pmg_dask._base.arrays import Array
from pmg_dask.errors import PmgError
from pmg_dask.measures import engine
from pmg_dask.measures.recipe import Recipe
from pmg_dask.measures.steps import Raw, Step, Subject
from pmg_dask.plan.cells import Cell

T = TypeVar("T")
R = TypeVar("R")


class Source(NamedTuple):
    """What a worker needs to know of a run."""

    axes: Mapping[str, str]
    width: int
    path: str  # of its embeddings, within the store


class Work(NamedTuple):
    """A cell, and the steps that it still lacks, with the input key of each."""

    cell: Cell
    source: Source
    steps: tuple[str, ...]
    keys: tuple[str, ...]
    extra: tuple[float, int] = (0, 0)  # the seconds and bytes of steps that state their own cost


class Record(NamedTuple):
    """One step's results for one input, a `Raw` per draw."""

    input: str
    step: str
    draws: list[Raw]


@dataclass(frozen=True)
class Failure:
    reason: str

    def draws(self) -> list[Raw]:
        return [{"failed": self.reason}]


def read(store: str, batch: Sequence[Work]) -> list[Array | Failure]:
    from pmg_dask.store.embeddings import Store  # arrays in memory need no Zarr

    def read_run(works: Sequence[Work]) -> Sequence[Array]:
        spans = [(work.cell.start, work.cell.n_samples, work.cell.digest) for work in works]
        return Store(store).read(works[0].source.path, spans)

    runs = groupby(batch, key=lambda work: work.source.path)
    return [cloud for _, works in runs for cloud in _isolated(read_run, list(works))]


def geometry(
    clouds: Sequence[Array | Failure], batch: Sequence[Work], recipe: Recipe, gpu: bool
) -> list[Record]:
    def measure(steps: list[Step], indices: Sequence[int]) -> list[dict[str, list[Raw]]]:
        works = [batch[i] for i in indices]
        subjects = [Subject(cell.size, cell.label, source.axes, gpu) for cell, source, *_ in works]
        return engine.run([clouds[i] for i in indices], subjects, steps, recipe.settings)

    records = []
    alike: dict[tuple[str, ...], list[int]] = {}
    for i, (cloud, work) in enumerate(zip(clouds, batch, strict=True)):
        if isinstance(cloud, Failure):
            records += failed(work, cloud.reason, recipe)
        else:
            alike.setdefault(work.steps, []).append(i)
    for names, indices in alike.items():
        for steps in engine.passes([recipe.steps[name] for name in names]):
            for i, found in zip(indices, _isolated(partial(measure, steps), indices), strict=True):
                for step in steps:
                    key = batch[i].keys[names.index(step.name)]
                    draws = found.draws() if isinstance(found, Failure) else found[step.name]
                    records.append(Record(key, recipe.keys[step.name], draws))
    return records


def ripser(records: Sequence[Record], recipe: Recipe) -> list[Record]:
    steps = {key: recipe.steps[name] for name, key in recipe.keys.items()}

    def finish(step: Step, raw: Raw) -> Raw:
        try:
            return engine.finish(step, raw)
        except Exception as error:
            return {"failed": _explain(error)}

    return [
        Record(key, step, [finish(steps[step], raw) for raw in draws])
        for key, step, draws in records
    ]


def failed(work: Work, reason: str, recipe: Recipe) -> list[Record]:
    return [
        Record(key, recipe.keys[step], Failure(reason).draws())
        for step, key in zip(work.steps, work.keys, strict=True)
    ]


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
