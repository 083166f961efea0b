"""Questions to ask of results: which classes will fail, and how two models differ."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TypeAlias

import pandas as pd
import xarray as xr

from pmg_dask._base.axes import AXES
from pmg_dask._base.files import Location
from pmg_dask.analysis.comparison import Side, comparisons
from pmg_dask.analysis.diagnosis import classes_table
from pmg_dask.analysis.groups import measure_names, with_selected_axes
from pmg_dask.errors import InputError
from pmg_dask.results.folder import open_results

Results: TypeAlias = xr.Dataset | Location | Sequence[xr.Dataset | Location]


def diagnose(results: Results) -> pd.DataFrame:
    """Rank each model's classes by how likely they are to fail, and say why.

    A model is taken at its last layer and epoch, with its seeds averaged. Its training and
    held-out runs make one row per class together.

    Parameters
    ----------
    results : xarray.Dataset, path, or a list of them
        From `analyze` or `sweep`, with the measure ``purity``, which is a default.

    Returns
    -------
    pandas.DataFrame
        A row for each model and class, weakest first. ``risk`` comes from the training split
        alone, where there is one. ``rival`` is the class that it is likeliest to be taken for, and
        ``reason`` a sentence. With held-out labels, ``accuracy`` is as counted, ``estimate`` also
        draws on the risk and has the 95% interval ``estimate_low`` to ``estimate_high``, and
        ``forecast_r`` is the model's correlation of risk with accuracy.

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> labels = np.arange(600) % 6
    >>> centres = np.array([0, 10, 20, 21, 30, 40])[:, None]
    >>> x = centres[labels] + np.random.default_rng(0).normal(size=(600, 4))
    >>> classes = pmg.diagnose(pmg.analyze(x, labels, split="train"))
    >>> sorted(classes[["label", "rival"]][:2].to_numpy(int).tolist())
    [[2, 3], [3, 2]]
    """
    return classes_table(as_one(results))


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
        Give each class's values and their difference instead, the largest change first.

    Returns
    -------
    pandas.DataFrame
        A row for ``accuracy`` and for each measure. ``difference`` is b − a, with the 95% interval
        ``ci_low`` to ``ci_high`` over classes and seeds. ``rose_most`` and ``fell_most`` name
        classes. ``r_a`` and ``r_b`` are the correlations with accuracy, and ``r_difference`` has
        its own interval and ``r_p_value``.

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
    found = comparisons(with_selected_axes(as_one(results)), a, b)
    if by_class:
        tables = [each.by_class(name) for each in found for name in ["accuracy", *each.measures]]
    else:
        tables = [each.table() for each in found]
    return pd.concat(tables, ignore_index=True)


def as_one(results: Results) -> xr.Dataset:
    """Several results become one Dataset. Each must be of other runs."""
    if isinstance(results, xr.Dataset):
        return results
    if isinstance(results, str | os.PathLike):
        return open_results(results)
    if not isinstance(results, list | tuple) or not results:
        raise InputError("give a Dataset of results, their folder, or a list of those")
    parts = [with_selected_axes(as_one(each)) for each in results]
    for axis in [*AXES, "label"]:
        if any(axis in each.dims for each in parts):
            parts = [
                each if axis in each.dims else each.expand_dims({axis: [""]}) for each in parts
            ]
            if len({each[axis].dtype.kind == "i" for each in parts}) > 1:
                parts = [each.assign_coords({axis: each[axis].astype(str)}) for each in parts]
    # Where a run lacks a class, its filler would clash with another part's cell.
    parts = [each.where(each["n_samples"] > 0) for each in parts]
    try:
        merged = xr.merge(parts, join="outer", compat="no_conflicts")
    except xr.MergeError as error:
        raise InputError(
            "two of these results are of the same model, seed and split: give `analyze` "
            "model= or split= to tell them apart"
        ) from error
    names = dict.fromkeys(name for each in parts for name in measure_names(each))
    any_size = {name for each in parts for name in each.attrs.get("any_size", "").split()}
    return merged.assign_attrs(measures=" ".join(names), any_size=" ".join(any_size))
