"""The Dask tasks that a batch of work becomes."""

import logging
import pickle
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import dask.config
from distributed import Future, get_worker

from pmg_dask._base.devices import RuinedContext, check_context, release_gpu_memory
from pmg_dask.errors import explain
from pmg_dask.measures import engine
from pmg_dask.measures.outcome import Outcome
from pmg_dask.plan import knn_tasks, tasks, whole_runs
from pmg_dask.plan.knn_tiles import TileWork
from pmg_dask.plan.recipe import Recipe
from pmg_dask.plan.records import Record
from pmg_dask.plan.tasks import Work
from pmg_dask.plan.whole_runs import RunWork
from pmg_dask.runtime.inspection import Worker
from pmg_dask.runtime.workers import Pools
from pmg_dask.store.embeddings import Store

type Submit = Callable[..., Future[Any]]


class Tasks(NamedTuple):
    """What a batch was submitted as."""

    first: Future[Any]  # occupies the batch's worker
    result: Future[Any]  # gives the records and their time, pickled
    suppliers: frozenset[str] = frozenset()  # other workers, which hold an input of `first`


class RuinedWorker(Exception):
    """A task found its worker's GPU unusable. The arguments are its address, and the fault."""


class Stages(Protocol):
    """How one kind of work is run."""

    @property
    def uses_gpu(self) -> bool: ...

    def submit(self, submit: Submit, works: list[Any], worker: Worker, cpus: list[str]) -> Tasks:
        """Send a batch to `worker`, and any second stage to one of the `cpus`."""

    def parts(self, work: Any) -> list[Any]:
        """The pieces of one work that can be run apart."""

    def failed(self, work: Any, reason: str) -> list[Record]:
        """The records of work that could not be run at all."""


@dataclass(frozen=True)
class CellStages:
    """A batch of cells is two tasks, or three if any of its steps has a second stage.

    `read` and `geometry` are pinned to one worker, so embeddings never travel. `cpu-ripser` goes to
    the CPU pool. Dask's Groups page fails unless these names descend alphabetically.
    """

    store: str
    recipe: Recipe
    prefix: str = ""  # begins the names of the tasks, which the dashboard shows

    @property
    def uses_gpu(self) -> bool:
        return any(step.uses_gpu for step in self.recipe.steps.values())

    def submit(self, submit: Submit, works: list[Work], worker: Worker, cpus: list[str]) -> Tasks:
        token, here = uuid.uuid4().hex, [worker.address]
        # Bound arguments are opaque to Dask, which would otherwise search them for task keys.
        read = partial(tasks.read, self.store, works, _log)
        steps = {name for work in works for name in work.steps}
        goes_on = any(self.recipe.steps[name].finish for name in steps)
        measure = partial(_geometry, works, self.recipe, worker.gpu, goes_on)
        clouds = submit(read, key=f"{self.prefix}read-{token}", workers=here)
        geometry = submit(measure, clouds, key=f"{self.prefix}geometry-{token}", workers=here)
        if not goes_on:
            return Tasks(geometry, geometry)
        finish = partial(_ripser, self.recipe)
        return Tasks(geometry, submit(finish, geometry, key=f"cpu-ripser-{token}", workers=cpus))

    def parts(self, work: Work) -> list[Work]:
        passes = engine.passes([self.recipe.steps[name] for name in work.steps])
        return [work.only([step.name for step in steps]) for steps in passes]

    def failed(self, work: Work, reason: str) -> list[Record]:
        return tasks.failed(work, reason, self.recipe)


class TileStages:
    """A batch of tiles is one task, which reads the store as it goes.

    Where a search has several tiles, a task of its own reads their panel of queries. Dask sends
    that on to the other workers, and keeps it until the panel's last tile is done.
    """

    uses_gpu = True

    def __init__(self, store: str, pools: Pools) -> None:
        self._store, self._pools = store, pools
        self._latest: dict[str, tuple[str, Future[Any]]] = {}  # a panel, and who read it

    def submit(
        self, submit: Submit, works: list[TileWork], worker: Worker, cpus: list[str]
    ) -> Tasks:
        shared = [work for work in works if work.has_siblings]
        panels = {work.panel_key: self._panel(submit, work, worker) for work in shared}
        search = partial(_search, self._store, works, worker.gpu, list(panels))
        inputs = [future for _, future in panels.values()]
        key = f"neighbours-{uuid.uuid4().hex}"
        future = submit(search, *inputs, key=key, workers=[worker.address])
        readers = frozenset(reader for reader, _ in panels.values())
        return Tasks(future, future, readers - {worker.address})

    def _panel(self, submit: Submit, work: TileWork, worker: Worker) -> tuple[str, Future[Any]]:
        reader, future = self._latest.get(work.panel_key, ("", None))
        if future is None or future.status == "error" or reader in self._pools.troubled:
            read = partial(_read_panel, self._store, work, worker.gpu)
            reader, key = worker.address, f"queries-{uuid.uuid4().hex}"
            future = submit(read, key=key, workers=[reader], allow_other_workers=True)
            self._latest = {work.panel_key: (reader, future)}
        return reader, future

    def parts(self, work: TileWork) -> list[TileWork]:
        return [work]

    def failed(self, work: TileWork, reason: str) -> list[Record]:
        return [knn_tasks.record_of(work, Outcome.failed(reason))]


@dataclass(frozen=True)
class RunStages:
    """A batch of runs is one task, on any worker. It is sent their graphs."""

    store: str
    recipe: Recipe
    read_graph: Callable[[str], bytes]
    uses_gpu = False

    def submit(
        self, submit: Submit, works: list[RunWork], worker: Worker, cpus: list[str]
    ) -> Tasks:
        graphs = {key: self.read_graph(key) for work in works for key in work.graph_keys}
        compute = partial(_of_runs, self.store, works, graphs, self.recipe)
        # Only the driver can see the results folder, so Dask's advice on large tasks is of no use.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            future = submit(compute, key=f"compare-{uuid.uuid4().hex}", workers=[worker.address])
        return Tasks(future, future)

    def parts(self, work: RunWork) -> list[RunWork]:
        return [RunWork.of([each], self.recipe) for each in work.steps]

    def failed(self, work: RunWork, reason: str) -> list[Record]:
        outcome = Outcome.failed(reason)
        return [record for each in work.steps for record in each.failed(outcome, self.recipe)]


def _log(cell: str, error: Exception) -> None:
    """Dask keeps this logger's lines, for the worker's page of the dashboard and its job's log."""
    logging.getLogger("distributed.worker").error("%s failed", cell, exc_info=error)


def _log_and_check(gpu: bool, cell: str, error: Exception) -> None:
    """After some faults, every cell on this worker would fail. Then the task ends instead."""
    _log(cell, error)
    try:
        if gpu:
            check_context()
    except RuinedContext as ruin:
        raise RuinedWorker(get_worker().address, explain(ruin.__cause__ or ruin)) from None


def _geometry(
    batch: list[Work], recipe: Recipe, gpu: bool, goes_on: bool, clouds: list[Any]
) -> bytes:
    """Records travel as bytes, which Dask would otherwise size up and serialise piece by piece."""
    start = time.perf_counter()
    on_error = partial(_log_and_check, gpu)
    if gpu and any(step.name in batch[0].steps for step in recipe.custom):
        try:
            release_gpu_memory()  # the user's code may use torch
        except RuntimeError as error:
            on_error(batch[0].name, error)
    interims = tasks.geometry(clouds, batch, recipe, gpu, on_error)
    outputs = interims if goes_on else tasks.ripser(interims, recipe, _log)
    return pickle.dumps((outputs, time.perf_counter() - start))


def _ripser(recipe: Recipe, first_stage: bytes) -> bytes:
    start, (interims, seconds) = time.perf_counter(), pickle.loads(first_stage)
    records = tasks.ripser(interims, recipe, _log)
    return pickle.dumps((records, seconds + time.perf_counter() - start))


def _read_panel(store: str, work: TileWork, gpu: bool) -> Any:
    return knn_tasks.read_panel(Store(store), work, gpu, partial(_log_and_check, gpu))


def _search(store: str, batch: list[TileWork], gpu: bool, keys: list[str], *panels: Any) -> bytes:
    start, on_error = time.perf_counter(), partial(_log_and_check, gpu)
    by_key = dict(zip(keys, panels, strict=True))
    records = [
        knn_tasks.search_tile(Store(store), work, by_key.get(work.panel_key), gpu, on_error)
        for work in batch
    ]
    return pickle.dumps((records, time.perf_counter() - start))


def _of_runs(store: str, batch: list[RunWork], graphs: dict[str, bytes], recipe: Recipe) -> bytes:
    start, records = time.perf_counter(), []
    for work in batch:
        records += whole_runs.compute(Store(store), work, graphs, recipe, _log)
    return pickle.dumps((records, time.perf_counter() - start))
