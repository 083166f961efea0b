"""Comparisons at one sample size, for which the larger side may have to be measured again."""

import json
import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmg_dask.analysis.comparison import Comparison, Side, comparisons
from pmg_dask.analysis.groups import Group, cells_of, groups, with_selected_axes
from pmg_dask.diagnosis.changes import accuracy_changes
from pmg_dask.errors import StoreError
from pmg_dask.measures.builtin import STEPS
from pmg_dask.pipeline.from_results import Results, combine
from pmg_dask.pipeline.in_memory import analyze
from pmg_dask.results.folder import ResultsFolder
from pmg_dask.store.embeddings import Store
from pmg_dask.store.runs import Run


def compare(results: Results, a: Side, b: Side, *, by_class: bool = False) -> pd.DataFrame:
    """Compare two models, layers or epochs, class by class.

    Parameters
    ----------
    results : xarray.Dataset, path, or a list of them
        From `analyze` or `sweep`.
    a, b : str, int or dict
        The name of a model, layer, epoch or split, or a place such as ``"model=vit,epoch=10"``.
        The rest is the last layer and epoch, and the training split if both have one. Where no
        model is named, each is compared with itself.
    by_class : bool, default False
        Give each class's values and their difference instead, the largest change first. For
        accuracy, ``ci_low``, ``ci_high`` and ``p_value`` are corrected for the number of classes.

    Returns
    -------
    pandas.DataFrame
        A row for ``accuracy`` and for each measure, on ``split_a`` and ``split_b``. ``difference``
        is b − a, with the 95% interval ``ci_low`` to ``ci_high`` over classes and seeds.
        ``rose_most`` and ``fell_most`` name classes. ``r_a`` and ``r_b`` are the correlations with
        accuracy, and ``r_difference`` has its own interval and ``r_p_value``. Sides of unequal size
        are measured again at one, given the folder of a sweep. Otherwise a measure that changes
        with size has no difference, and its ``note`` says so.

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> x, labels = np.random.default_rng(0).normal(size=(600, 16)), np.arange(600) % 10
    >>> wide = pmg.analyze(x, labels, model="wide", measures="tle")
    >>> narrow = pmg.analyze(x[:, :4], labels, model="narrow", measures="tle")
    >>> table = pmg.compare([wide, narrow], "wide", "narrow").set_index("measure")
    >>> bool(table.ci_high["tle"] < 0)
    True
    """
    dataset = with_selected_axes(combine(results))
    folder = ResultsFolder(results) if isinstance(results, str | os.PathLike) else None
    tables = []
    for pair in compared(dataset, a, b, folder):
        if by_class:
            tables += [accuracy_changes(dataset, pair), *map(pair.by_class, pair.measures)]
        else:
            tables.append(pair.table())
    return pd.concat(tables, ignore_index=True)


def compared(
    dataset: xr.Dataset, a: Side, b: Side, folder: ResultsFolder | None
) -> list[Comparison]:
    """Only a `folder` knows its store, from which sides of unequal size are measured again."""
    pairs = comparisons(dataset, a, b)
    if not folder or not any(pair.unequal for pair in pairs) or not (place := folder.store()):
        return pairs
    try:
        return [_at_one_size(dataset, x, folder, Store(place)) if x.unequal else x for x in pairs]
    except StoreError:  # results are often copied without it
        return pairs


def _at_one_size(
    dataset: xr.Dataset, pair: Comparison, folder: ResultsFolder, store: Store
) -> Comparison:
    """Each class is cut to its rows on the smaller side, so that purity is comparable too."""
    names = [name for step in STEPS for name in step.measures if name in pair.unequal]
    sides, swept = (pair.first, pair.second), folder.plan().runs
    runs = [[run for run in swept if _is_of(run, group)] for group in sides]
    sizes = pd.DataFrame([dict(zip(x.labels, x.sizes, strict=True)) for x in runs[0] + runs[1]])
    sizes = sizes.dropna(axis=1).min().astype(int).to_dict()
    if not names or not sizes:
        return pair
    points = int(min(np.nanmax(cells_of(dataset, group, "n_measured")) for group in sides))
    settings = json.loads(dataset.attrs["settings"]) | {"measures": names, "sample_size": points}
    settings |= {"intervals": False, "sensitivity": False, "null_cloud": False}
    again = []
    for group, own in zip(sides, runs, strict=True):
        results = combine([_measured(store, run, sizes, settings) for run in own])
        again.append(_in_place_of(group, dataset, results, names))
    return replace(
        pair, first=again[0], second=again[1], unequal=pair.unequal - {*names}, points=points
    )


def _is_of(run: Run, group: Group) -> bool:
    return all(run.axes.get(axis, "") == str(value) for axis, value in group.axes.items())


def _measured(
    store: Store, run: Run, sizes: dict[str, int], settings: dict[str, Any]
) -> xr.Dataset:
    rng, clouds = np.random.default_rng(settings["random_seed"]), []
    for label, size in sizes.items():
        (cloud,) = store.clouds(run, [run.labels.index(label)])
        clouds.append(cloud[np.sort(rng.choice(len(cloud), size, replace=False))])
    classes = np.repeat(np.arange(len(sizes)), list(sizes.values()))
    x, seed = np.concatenate(clouds), run.axes["seed"]
    return analyze(x, classes, class_names=list(sizes), seed=seed, **settings)


def _in_place_of(group: Group, dataset: xr.Dataset, results: xr.Dataset, names: list[str]) -> Group:
    """The group, with these measures as the new results have them."""
    axes = {"seed": dataset["seed"].values[group.seeds], "label": dataset["label"].values}
    results = results.assign_coords({axis: results[axis].astype(str) for axis in axes})
    results = results.reindex({axis: x.astype(str) for axis, x in axes.items()})
    (new,) = groups(results)
    new = new.over(np.arange(len(group.seeds)))
    values = group.values | {name: new.values[name] for name in names}
    return replace(group, values=values, comparable=new.comparable, _pairs={})
