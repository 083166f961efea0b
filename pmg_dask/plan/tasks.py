"""What a worker does with a batch of cells: `read`, `geometry`, `ripser`.

These are ordinary functions. An exception in one cell fails that cell alone, and is passed to
`on_error`, which may log it or raise it.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

from pmg_dask._base.arrays import Array
from pmg_dask.measures import engine
from pmg_dask.measures.outcome import Outcome, Unfinished
from pmg_dask.measures.steps import ClassStep, CloudInfo, Cost
from pmg_dask.plan.cells import Cell, name_of
from pmg_dask.plan.recipe import Recipe
from pmg_dask.plan.records import OnError, Record


class RunInfo(NamedTuple):
    """What a worker needs to know of a run."""

    axes: Mapping[str, str]
    width: int
    path: str  # of its embeddings, within the store


class Work(NamedTuple):
    """A cell, and the steps that it still lacks, with the input key of each."""

    cell: Cell
    run: RunInfo
    steps: tuple[str, ...]
    input_keys: tuple[str, ...]
    cost: Cost  # of all its draws, apart from holding its rows
    host_bytes: int  # of main memory, if its kernels run on a GPU

    @property
    def name(self) -> str:
        return name_of(self.cell, self.run.axes)

    @property
    def axes(self) -> Mapping[str, str]:
        return self.run.axes

    @property
    def input_bytes(self) -> int:
        return 4 * self.cell.n_samples * self.run.width

    def only(self, steps: Container[str]) -> Work:
        """The part of this that some of its steps make up."""
        kept = [i for i, name in enumerate(self.steps) if name in steps]
        return self._replace(
            steps=tuple(self.steps[i] for i in kept),
            input_keys=tuple(self.input_keys[i] for i in kept),
            cost=Cost(self.cost.seconds * len(kept) / len(self.steps), self.cost.bytes),
        )

    def cloud_info(self, gpu: bool) -> CloudInfo:
        cell = self.cell
        return CloudInfo(cell.size, cell.label, self.run.axes, gpu, cell.left_out, cell.half)


class Interim(NamedTuple):
    """A record between `geometry` and `ripser`, whose draws may be unfinished."""

    cell_name: str
    input_key: str
    step: str
    draws: Sequence[Outcome | Unfinished]


def read(store: str, batch: Sequence[Work], on_error: OnError) -> list[Array | Outcome]:
    """Each cell's rows, or the failure to read them."""
    from pmg_dask.store.embeddings import Store  # arrays in memory need no Zarr

    def read_run(indices: Sequence[int]) -> Sequence[Array]:
        cells = [batch[i].cell for i in indices]
        spans = [(cell.start, cell.n_samples, cell.digest) for cell in cells]
        return Store(store).read(batch[indices[0]].run.path, spans)

    clouds = []
    for _, indices in groupby(range(len(batch)), key=lambda i: batch[i].run.path):
        clouds += _isolated(read_run, list(indices), batch, on_error)
    return clouds


def geometry(
    clouds: Sequence[Array | Outcome],
    batch: Sequence[Work],
    recipe: Recipe,
    gpu: bool,
    on_error: OnError,
) -> list[Interim]:
    """The first stage of every step, on this worker's device."""

    def measure(
        steps: list[ClassStep], indices: Sequence[int]
    ) -> list[dict[str, list[Outcome | Unfinished]]]:
        infos = [batch[i].cloud_info(gpu) for i in indices]
        return engine.run([clouds[i] for i in indices], infos, steps, recipe.settings)

    results: list[dict[str, list[Outcome | Unfinished]]] = [{} for _ in batch]
    alike: dict[tuple[str, ...], list[int]] = {}  # cells that lack the same steps
    for i, (cloud, work) in enumerate(zip(clouds, batch, strict=True)):
        if isinstance(cloud, Outcome):
            results[i] = {name: [cloud] for name in work.steps}
        else:
            alike.setdefault(work.steps, []).append(i)
    for names, indices in alike.items():
        for steps in engine.passes([recipe.steps[name] for name in names]):
            measured = _isolated(partial(measure, steps), indices, batch, on_error)
            for i, result in zip(indices, measured, strict=True):
                if isinstance(result, Outcome):
                    results[i] |= {step.name: [result] for step in steps}
                else:
                    results[i] |= result
    interims = []
    for work, result in zip(batch, results, strict=True):
        cell_name = work.name
        for step, key in zip(work.steps, work.input_keys, strict=True):
            interims.append(Interim(cell_name, key, step, result[step]))
    return interims


def ripser(interims: Sequence[Interim], recipe: Recipe, on_error: OnError) -> list[Record]:
    """The second stage of the steps that have one, on a CPU."""
    records = []
    for cell_name, input_key, step, draws in interims:
        try:
            outcomes = [engine.finish(recipe.steps[step], draw) for draw in draws]
        except Exception as error:
            on_error(cell_name, error)
            outcomes = [Outcome.failed(error)]
        records.append(Record(input_key, recipe.keys[step], outcomes))
    return records


def failed(work: Work, reason: str, recipe: Recipe) -> list[Record]:
    """The records of a cell that could not be run at all."""
    return [
        Record(key, recipe.keys[step], [Outcome.failed(reason)])
        for step, key in zip(work.steps, work.input_keys, strict=True)
    ]


def _isolated[T](
    function: Callable[[Sequence[int]], Sequence[T]],
    indices: Sequence[int],
    batch: Sequence[Work],
    on_error: OnError,
) -> list[T | Outcome]:
    """Apply `function` to ever smaller parts until only the cells that it raises on are left.

    This is also how a batch that runs out of GPU memory is tried again, smaller.
    """
    try:
        return list(function(indices))
    except Exception as error:
        if len(indices) == 1:
            on_error(batch[indices[0]].name, error)
            return [Outcome.failed(error)]
    half = len(indices) // 2
    first = _isolated(function, indices[:half], batch, on_error)
    return first + _isolated(function, indices[half:], batch, on_error)
