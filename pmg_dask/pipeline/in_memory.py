"""Measuring every class of one run in memory, with no cluster and no files."""

from __future__ import annotations

from typing import Any

import xarray as xr

from pmg_dask._base.arrays import Array, as_embeddings, device_name, namespace, on_gpu
from pmg_dask._base.axes import place
from pmg_dask.analysis import sensitivity
from pmg_dask.measures.auto_k import representatives, resolve_k
from pmg_dask.measures.recipe import Measures, make_recipe, name_measures
from pmg_dask.measures.settings import Settings
from pmg_dask.plan import tasks
from pmg_dask.plan.cells import Plan
from pmg_dask.plan.variants import variants_of
from pmg_dask.results.table import Table
from pmg_dask.store.classes import group_rows
from pmg_dask.store.runs import Run

_BATCH_VALUES = 2**25


def analyze(
    embeddings: Any,
    labels: Any,
    predictions: Any = None,
    *,
    class_names: Any = None,
    accuracy: Any = None,
    measures: Measures = None,
    model: str = "model",
    seed: int | str = 0,
    split: str | None = None,
    **settings: Any,
) -> xr.Dataset:
    """The Dataset that a sweep of this one run would give, computed where the embeddings are.

    `predictions` may be logits. `accuracy` maps each class to its held-out accuracy, in their
    place. `model`, `seed` and `split` name the run. `settings` are those of docs/settings.md.
    """
    names, own = name_measures(measures)
    parsed = Settings.parse(settings | {"measures": names})
    x = as_embeddings(embeddings)
    xp = namespace(x)
    classes = group_rows(len(x), labels, predictions, class_names, accuracy)
    members = classes.members()
    typical = representatives(members, classes.sizes)
    parsed = resolve_k(parsed, lambda: [x[xp.asarray(rows)] for rows in typical])
    axes = place({"model": model, "seed": seed, "split": split})
    run = Run.of(axes, (x[xp.asarray(rows)] for rows in members), classes)
    plan = Plan([run], make_recipe(parsed, own))
    variants = variants_of(plan)
    for each in plan, *variants.values():
        each.check_sizes()
    order = xp.asarray(classes.rows)
    others = {name: _compute(each, x, order) for name, each in variants.items()}
    return sensitivity.attach(_compute(plan, x, order), others)


def _compute(plan: Plan, x: Array, order: Array) -> xr.Dataset:
    table = Table(plan)
    works = table.missing()
    step = max(1, _BATCH_VALUES // (x.shape[1] * max(plan.runs[0].sizes)))
    for start in range(0, len(works), step):
        batch = works[start : start + step]
        clouds = [x[order[cell.start : cell.start + cell.n_samples]] for cell, *_ in batch]
        records = tasks.geometry(clouds, batch, plan.recipe, on_gpu(x))
        table.add(tasks.ripser(records, plan.recipe), device_name(on_gpu(x)))
    return table.dataset()
