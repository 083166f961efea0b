"""Measuring every class of one run in memory, with no cluster and no files."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import xarray as xr

from pmg_dask import tasks
from pmg_dask.arrays import device_name, namespace, on_gpu
from pmg_dask.cells import cells_of, check_sizes
from pmg_dask.config import Settings
from pmg_dask.inputs import as_embeddings, group_rows
from pmg_dask.runs import Run, place
from pmg_dask.table import Table

_BATCH_VALUES = 2**25


def analyze(
    embeddings: Any,
    labels: Any,
    predictions: Any = None,
    *,
    class_names: Any = None,
    measures: str | Iterable[str] | None = None,
    model: str = "model",
    seed: int | str = 0,
    split: str | None = None,
    **settings: Any,
) -> xr.Dataset:
    """The Dataset that a sweep of this one run would give, computed where the embeddings are.

    `model`, `seed` and `split` only name the run, so that several can be merged. `settings` are
    those of docs/settings.md.
    """
    parsed = Settings.parse(settings | {"measures": measures})
    x = as_embeddings(embeddings)
    classes = group_rows(len(x), labels, predictions, class_names)
    runs = [Run.of(place({"model": model, "seed": seed, "split": split}), x, classes)]
    cells = cells_of(runs, parsed)
    check_sizes(runs, cells, parsed)
    table = Table(runs, cells, parsed)
    works = [tasks.Work(cell, steps, x.shape[1]) for cell, steps in table.missing()]
    rows = namespace(x).asarray(classes.rows)
    step = max(1, _BATCH_VALUES // (x.shape[1] * max(classes.sizes)))
    for start in range(0, len(works), step):
        batch = works[start : start + step]
        clouds = [x[rows[cell.start : cell.start + cell.n_samples]] for cell, *_ in batch]
        records = tasks.ripser(tasks.geometry(clouds, batch, parsed, on_gpu(x)))
        table.add(records, device_name(on_gpu(x)))
    return table.dataset()
