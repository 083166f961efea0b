"""The Dask tasks that a batch of work becomes."""

from __future__ import annotations

import logging
import pickle
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeAlias

from distributed import Future

from pmg_dask._base.devices import release_gpu_memory
from pmg_dask.measures import engine
from pmg_dask.measures.recipe import Recipe
from pmg_dask.plan import run_tasks, tasks
from pmg_dask.plan.jobs import RunWork
from pmg_dask.plan.tasks import Record, Work
from pmg_dask.runtime.inspection import Worker
from pmg_dask.store.embeddings import Store

Submit: TypeAlias = Callable[..., Future[Any]]


class Stages(Protocol):
    """How one kind of work is run."""

    @property
    def uses_gpu(self) -> bool: ...

    def submit(
        self, submit: Submit, works: list[Any], worker: Worker, cpus: list[str]
    ) -> tuple[Future[Any], Future[Any]]:
        """The task that occupies `worker`, and the one that pickles the records and their time."""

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

    def submit(
        self, submit: Submit, works: list[Work], worker: Worker, cpus: list[str]
    ) -> tuple[Future[Any], Future[Any]]:
        token, here = uuid.uuid4().hex, [worker.address]
        # Bound arguments are opaque to Dask, which would otherwise search them for task keys.
        read = partial(tasks.read, self.store, works, _log)
        steps = {name for work in works for name in work.steps}
        goes_on = any(self.recipe.steps[name].finish for name in steps)
        measure = partial(_geometry, works, self.recipe, worker.gpu, goes_on)
        clouds = submit(read, key=f"{self.prefix}read-{token}", workers=here)
        geometry = submit(measure, clouds, key=f"{self.prefix}geometry-{token}", workers=here)
        if not goes_on:
            return geometry, geometry
        finish = partial(_ripser, self.recipe)
        return geometry, submit(finish, geometry, key=f"cpu-ripser-{token}", workers=cpus)

    def parts(self, work: Work) -> list[Work]:
        passes = engine.passes([self.recipe.steps[name] for name in work.steps])
        return [work.only([step.name for step in steps]) for steps in passes]

    def failed(self, work: Work, reason: str) -> list[Record]:
        return tasks.failed(work, reason, self.recipe)


@dataclass(frozen=True)
class RunStages:
    """A batch of tiles is one task, which reads the store as it goes."""

    store: str
    recipe: Recipe

    @property
    def uses_gpu(self) -> bool:
        return any(step.searches for step in self.recipe.whole_run.values())

    def submit(
        self, submit: Submit, works: list[RunWork], worker: Worker, cpus: list[str]
    ) -> tuple[Future[Any], Future[Any]]:
        compute = partial(_of_runs, self.store, works, self.recipe, worker.gpu)
        future = submit(compute, key=f"neighbours-{uuid.uuid4().hex}", workers=[worker.address])
        return future, future

    def parts(self, work: RunWork) -> list[RunWork]:
        return [work]

    def failed(self, work: RunWork, reason: str) -> list[Record]:
        return run_tasks.failed(work, reason, self.recipe)


def _log(cell: str, error: Exception) -> None:
    """Dask keeps this logger's lines, for the worker's page of the dashboard and its job's log."""
    logging.getLogger("distributed.worker").error("%s failed", cell, exc_info=error)


def _geometry(
    batch: list[Work], recipe: Recipe, gpu: bool, goes_on: bool, clouds: list[Any]
) -> bytes:
    """Records travel as bytes, which Dask would otherwise size up and serialise piece by piece."""
    start = time.perf_counter()
    if gpu and any(step.name in batch[0].steps for step in recipe.custom):
        release_gpu_memory()  # the user's code may use torch
    interims = tasks.geometry(clouds, batch, recipe, gpu, _log)
    found = interims if goes_on else tasks.ripser(interims, recipe, _log)
    return pickle.dumps((found, time.perf_counter() - start))


def _ripser(recipe: Recipe, first_stage: bytes) -> bytes:
    start, (interims, seconds) = time.perf_counter(), pickle.loads(first_stage)
    records = tasks.ripser(interims, recipe, _log)
    return pickle.dumps((records, seconds + time.perf_counter() - start))


def _of_runs(store: str, batch: list[RunWork], recipe: Recipe, gpu: bool) -> bytes:
    start = time.perf_counter()
    records = run_tasks.compute(Store(store), batch, recipe, gpu, _log)
    return pickle.dumps((records, time.perf_counter() - start))
