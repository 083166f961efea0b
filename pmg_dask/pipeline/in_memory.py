"""Measuring every class of one run in memory, with no cluster and no files."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import xarray as xr

from pmg_dask._base.arrays import as_embeddings, namespace, on_gpu
from pmg_dask._base.axes import place
from pmg_dask._base.devices import check_context, on_own_device
from pmg_dask._base.reference import described
from pmg_dask.importing.extras import extras_of
from pmg_dask.importing.scores import with_a_column_each
from pmg_dask.measures.settings import Settings
from pmg_dask.pipeline.conclusion import dataset_of, warn_of_failures
from pmg_dask.pipeline.loop import InProcess, Workload
from pmg_dask.plan.cells import Plan
from pmg_dask.plan.recipe import Measures, Recipe
from pmg_dask.store.classes import group_rows
from pmg_dask.store.runs import Run
from pmg_dask.store.sources import Arrays, InMemory, Source

_LOG = logging.getLogger("pmg_dask")


@described(Settings)
@on_own_device
def analyze(
    embeddings: Any,
    labels: Any,
    predictions: Any = None,
    *,
    class_names: Any = None,
    accuracy: Any = None,
    ids: Any = None,
    groups: Any = None,
    prediction_names: Any = None,
    unlabelled: Any = None,
    trust_predictions: bool = False,
    measures: Measures = None,
    dataset: str | None = None,
    model: str = "model",
    seed: int | str = 0,
    split: str | None = None,
    layer: int | str | None = None,
    epoch: int | str | None = None,
    depth: int | None = None,
    **settings: Any,
) -> xr.Dataset:
    """Measure every class of one run that is in memory, as a sweep of it would.

    Parameters
    ----------
    embeddings : array_like of shape (samples, features)
        A NumPy, CuPy or torch array, or a DataFrame. One that is on a GPU is measured there.
    labels : array_like of shape (samples,)
        Each row's class, as whole numbers, text or one-hot rows.
    predictions : array_like, optional
        Each row's predicted class, or its scores: logits, probabilities or sigmoids with a column
        per class, or a binary model's single one.
    class_names : list or dict, optional
        The names of the classes 0, 1, and so on.
    accuracy : dict or list, optional
        Each class's held-out accuracy, in place of that of `predictions`.
    ids : array_like of shape (samples,), optional
        Each row's id or path, by which the rows to look at are then named too.
    groups : array_like of shape (samples,), optional
        What each row is one of several of, such as its patient or video. Rows of a group are no
        evidence about each other, and a held-out row is a leak if its group was trained on.
    prediction_names : list or dict, optional
        The class that each number, or column, of `predictions` stands for, if the labels number
        them otherwise.
    unlabelled : list, optional
        The labels that mean "no label", whose rows are left out like those with an empty one. If
        unset, -100, and -1 unless the data show it to be a class.
    trust_predictions : bool, default False
        Take predictions even if another pairing of the classes explains them far better.
    measures : str or list, optional
        Names, and functions of your own from a cloud to a number. Only what they need is
        computed. ``"default"`` stands for the usual ones, which are also taken if this is unset.
        `measure` lists the names.
    dataset, model, seed, split, layer, epoch : str or int, optional
        The run's place in a study. The model is "model" and the seed 0 unless you say.
    depth : int, optional
        The layer's place in its network, lowest first.
    {settings}

    Returns
    -------
    xarray.Dataset
        A variable for each measure, and ``accuracy``, over ``model``, ``seed``, ``label`` and any
        other axis that is set. A cell that fails gives a warning, and its ``status`` and
        ``reason`` say what happened.

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> rng = np.random.default_rng(0)
    >>> x, labels = rng.normal(size=(300, 16)), np.arange(300) % 6
    >>> predictions = np.where(rng.random(300) < labels / 10, 0, labels)
    >>> results = pmg.analyze(x, labels, predictions, layer="pool", measures="tle")
    >>> dict(results.tle.sizes)
    {'model': 1, 'seed': 1, 'layer': 1, 'label': 6}
    """
    recipe = Recipe.of(Settings.parse(settings), measures)
    axes = dict(dataset=dataset, model=model, seed=seed, split=split, layer=layer, epoch=epoch)
    run, arrays = run_in_memory(
        place(axes),
        embeddings,
        labels,
        predictions,
        ids=ids,
        groups=groups,
        class_names=class_names,
        accuracy=accuracy,
        prediction_names=prediction_names,
        unlabelled=unlabelled,
        trust_predictions=trust_predictions,
    )
    runs = [replace(run, depth=depth)]
    source = InMemory(runs, [arrays])
    results = dataset_of(measure_here(runs, source, recipe, on_gpu(arrays.embeddings)), source)
    warn_of_failures(results, stacklevel=4)  # past `on_own_device`
    return results


def run_in_memory(
    axes: dict[str, str],
    embeddings: Any,
    labels: Any,
    predictions: Any = None,
    ids: Any = None,
    groups: Any = None,
    **labelling: Any,
) -> tuple[Run, Arrays]:
    """Check a run and sort its rows into classes. `labelling` is for `group_rows`."""
    x = as_embeddings(embeddings)
    predictions = with_a_column_each(predictions, labels)
    classes = group_rows(len(x), labels, predictions, **labelling)
    extras = extras_of(len(x), classes, predictions, ids, groups)
    clouds = (x[namespace(x).asarray(rows)] for rows in classes.members())
    return Run.of(axes, clouds, classes, extras), Arrays(x, classes, extras)


def measure_here(runs: Sequence[Run], source: Source, recipe: Recipe, gpu: bool) -> Workload:
    """Do what a sweep of these runs would, in this process, and save nothing."""
    plan = Plan(runs, recipe.given_logits(any(run.has_logits for run in runs)))
    plan = plan.with_k_chosen(lambda cell: source.clouds(runs[cell.run], [cell.position])[0])
    workload = Workload(plan)
    workload.run(InProcess(source, gpu, on_error=partial(_log, gpu)))
    return workload


def _log(gpu: bool, cell: str, error: Exception) -> None:
    """Below the level that Python shows unasked, since a warning sums the failures up."""
    if gpu:
        check_context()
    _LOG.info("%s failed", cell, exc_info=error)
