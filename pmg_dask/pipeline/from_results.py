"""Questions to ask of results: which classes will fail, and any table."""

import os
from collections.abc import Callable, Sequence
from functools import partial

import pandas as pd
import xarray as xr

from pmg_dask._base.axes import AXES
from pmg_dask._base.cell_tables import CELL_ID, carried_table, table_names, with_tables
from pmg_dask._base.files import Location
from pmg_dask._base.validation import unknown
from pmg_dask.analysis import tables
from pmg_dask.analysis.claims import verdicts
from pmg_dask.analysis.controls import Names
from pmg_dask.analysis.groups import measure_names, with_selected_axes
from pmg_dask.analysis.meta_analysis import pooled_correlations
from pmg_dask.analysis.sensitivity import sensitivity_table
from pmg_dask.diagnosis.classes import classes_table
from pmg_dask.diagnosis.tables import confusions_table, rivals_table, rows_table
from pmg_dask.errors import InputError
from pmg_dask.results.diagrams import open_diagrams
from pmg_dask.results.folder import open_results
from pmg_dask.results.format2 import up_to_date

type Results = xr.Dataset | Location | Sequence[xr.Dataset | Location]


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
        ``reason`` a sentence. With held-out labels, ``accuracy`` is as counted on the split
        ``accuracy_from``, and ``estimate``, by which the rows are then sorted, also draws on the
        risk and has the 95% interval ``estimate_low`` to ``estimate_high``. ``forecast_r`` is the
        model's correlation of risk with accuracy.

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
    return classes_table(combine(results))


def table(results: Results, name: str = "measures", *, controls: Names = None) -> pd.DataFrame:
    """Get any table that ``pmg export`` writes.

    Parameters
    ----------
    results : xarray.Dataset, path, or a list of them
        From `analyze` or `sweep`. A selection from a Dataset gives the table of its cells.
    name : str, default 'measures'
        ``measures``, ``correlations``, ``pooled``, ``verdicts``, ``bands``, ``sensitivity``,
        ``classes``, ``rivals``, ``confusions``, ``rows``, ``label_noise``, ``reasons``, or that of
        a step of your own. ``diagrams`` needs the folder of a sweep.
    controls : str or list, optional
        The measures that a partial r holds fixed. If unset, the baselines.

    Returns
    -------
    pandas.DataFrame
        ``rows`` has the likely label errors, duplicates, leaks and outliers, and ``confusions``
        the confusion matrix. ``reasons`` says why a cell lacks a measure.

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> x, labels = np.random.default_rng(0).normal(size=(300, 16)), np.arange(300) % 3
    >>> x[30] = x[0]
    >>> pmg.table(pmg.analyze(x, labels), "rows")[["row", "kind", "other_row"]].to_numpy().tolist()
    [[30, 'duplicate', 0]]
    """
    if name == "diagrams":
        if not isinstance(results, str | os.PathLike):
            raise InputError("diagrams are kept only in the folder of a sweep: pass that")
        return open_diagrams(results)
    dataset = with_selected_axes(combine(results))
    makers: dict[str, Callable[[xr.Dataset], pd.DataFrame]] = {
        "measures": tables.measures_table,
        "correlations": partial(tables.correlations_table, controls=controls),
        "pooled": pooled_correlations,
        "verdicts": partial(verdicts, controls=controls),
        "bands": tables.bands_table,
        "sensitivity": sensitivity_table,
        "classes": classes_table,
        "rivals": rivals_table,
        "confusions": confusions_table,
        "rows": rows_table,
    }
    if name in makers:
        return makers[name](dataset)
    carried = [each for each in table_names(dataset) if not each.startswith("_")]
    if name not in carried:
        raise unknown("table", name, dict.fromkeys([*makers, *carried, "diagrams"]))
    return carried_table(dataset, name)


def combine(results: Results) -> xr.Dataset:
    """Join the results of several runs or sweeps, with the tables that each carries.

    Parameters
    ----------
    results : list of xarray.Dataset or path
        From `analyze` or `sweep`. Each must be of other runs.

    Returns
    -------
    xarray.Dataset
        It spans the axes of them all.

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> x, labels = np.random.default_rng(0).normal(size=(300, 16)), np.arange(300) % 3
    >>> parts = [pmg.analyze(x[:, :p], labels, model=f"first {p}") for p in (4, 8)]
    >>> pmg.combine(parts).model.values.tolist()
    ['first 4', 'first 8']
    """
    if isinstance(results, xr.Dataset):
        return up_to_date(results)
    if isinstance(results, str | os.PathLike):
        return open_results(results)
    if not isinstance(results, list | tuple) or not results:
        raise InputError("give a Dataset of results, their folder, or a list of those")
    parts = [with_selected_axes(combine(each)) for each in results]
    for axis in [*AXES, "label"]:
        if any(axis in each.dims for each in parts):
            parts = [
                each if axis in each.dims else each.expand_dims({axis: [""]}) for each in parts
            ]
            if len({each[axis].dtype.kind == "i" for each in parts}) > 1:
                parts = [each.assign_coords({axis: each[axis].astype(str)}) for each in parts]
    entries: dict[str, list[pd.DataFrame]] = {}
    for each in parts:
        for name in table_names(each):
            entries.setdefault(name, []).append(carried_table(each, name))
    # Where a run lacks a class, its filler would clash with another part's cell.
    parts = [
        each.where(each["n_samples"] > 0).drop_vars(CELL_ID, errors="ignore") for each in parts
    ]
    try:
        merged = xr.merge(parts, join="outer", compat="no_conflicts")
    except xr.MergeError as error:
        raise InputError(
            "two of these results are of the same model, seed and split: give `analyze` "
            "model= or split= to tell them apart"
        ) from error
    names = dict.fromkeys(name for each in parts for name in measure_names(each))
    any_size = {name for each in parts for name in each.attrs.get("any_size", "").split()}
    merged = with_tables(merged, {n: pd.concat(x).drop_duplicates() for n, x in entries.items()})
    return merged.assign_attrs(measures=" ".join(names), any_size=" ".join(any_size))
