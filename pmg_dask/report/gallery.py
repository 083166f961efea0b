"""The report's figures, for notebooks and papers."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from pmg_dask._base.files import Location
from pmg_dask._base.validation import unknown
from pmg_dask.analysis.controls import Names
from pmg_dask.errors import InputError
from pmg_dask.report import charts, class_charts
from pmg_dask.report.charts import Spec
from pmg_dask.report.report_data import ReportData

if TYPE_CHECKING:
    import altair

type Results = xr.Dataset | Location


def _makers(
    report: ReportData, classes: Sequence[str] = ()
) -> dict[str, Callable[[], Spec | None]]:
    """A function for each figure, which gives None if these results do not have it."""
    view = report.view
    related = pd.unique(view.correlations.query("lead and shown")["measure"])
    return {
        **{name: partial(make, report, classes) for name, make in class_charts.FIGURES.items()},
        **{name: partial(make, view) for name, make in charts.OVERVIEWS.items()},
        **{f"scatter_{name}": partial(charts.scatters, view, name) for name in related},
    }


def _specs(report: ReportData) -> dict[str, Spec]:
    made = {name: make() for name, make in _makers(report).items()}
    return {name: spec | {"config": charts.CONFIG} for name, spec in made.items() if spec}


def chart(
    results: Results, name: str, *, classes: Any = None, controls: Names = None
) -> altair.TopLevelMixin:
    """Draw one of the report's figures.

    Parameters
    ----------
    results : xarray.Dataset, path or URL
        Only a sweep's folder has the last three figures that are named below.
    name : str
        ``weakest``, ``overlaps``, ``side_by_side``, ``correlations``, ``scatter_tle`` and the like,
        ``correlation_by_layer`` and the like, ``diagrams``, ``pictures`` or ``balance``.
    classes : list, optional
        Those that ``weakest``, ``diagrams`` and ``pictures`` show. If unset, the weakest.
    controls : str or list of str, optional
        The simpler measures to hold fixed. If unset, all the baselines.

    Returns
    -------
    altair.Chart
        A notebook shows it, and its ``save("x.pdf")`` writes it.

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> x, labels = np.random.default_rng(0).normal(size=(300, 16)), np.arange(300) % 6
    >>> pmg.chart(pmg.analyze(x, labels), "overlaps").save("overlaps.svg")
    """
    import altair

    report = ReportData(results, controls)
    labels = [] if classes is None else pd.Series(classes).astype(str).tolist()
    for label in set(labels) - set(report.view.labels):
        raise unknown("class", label, report.view.labels)
    if name not in (makers := _makers(report, labels)):
        raise unknown("figure", name, makers)
    if not (spec := makers[name]()):
        raise InputError(f"these results have nothing for the figure {name!r}")
    return altair.Chart.from_dict(spec | {"config": charts.CONFIG})


def figures(dataset: Results, *, controls: Names = None) -> dict[str, altair.TopLevelMixin]:
    """Draw all the report's figures, for a notebook or a paper.

    Parameters
    ----------
    dataset : xarray.Dataset, path or URL
        Results from `analyze` or `sweep`. Only a sweep's folder has the diagrams and pictures.
    controls : str or list of str, optional
        The simpler measures to hold fixed. If unset, all the baselines.

    Returns
    -------
    dict of str to altair.Chart
        A notebook shows each, and its ``save("x.pdf")`` writes it.

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> rng = np.random.default_rng(0)
    >>> x, labels = rng.normal(size=(300, 16)), np.arange(300) % 6
    >>> predictions = np.where(rng.random(300) < labels / 10, 0, labels)
    >>> results = pmg.analyze(x, labels, predictions, measures="tle")
    >>> list(pmg.figures(results))
    ['correlations', 'scatter_tle']
    """
    import altair

    specs = _specs(ReportData(dataset, controls))
    return {name: altair.Chart.from_dict(spec) for name, spec in specs.items()}


def save_figures(
    dataset: Results,
    folder: str | os.PathLike[str],
    format: str = "pdf",
    *,
    controls: Names = None,
    store: Location | None = None,
) -> None:
    """Write each of the report's figures to a file.

    Parameters
    ----------
    dataset : xarray.Dataset, path or URL
        Results from `analyze` or `sweep`. Only a sweep's folder has the diagrams and pictures.
    folder : path
        It is made if need be.
    format : {'pdf', 'svg', 'png'}, default 'pdf'
        The format of the files.
    controls : str or list of str, optional
        The simpler measures to hold fixed. If unset, all the baselines.
    store : path or URL, optional
        The sweep's store, if it has moved since.

    Returns
    -------
    None

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> rng = np.random.default_rng(0)
    >>> x, labels = rng.normal(size=(300, 16)), np.arange(300) % 6
    >>> predictions = np.where(rng.random(300) < labels / 10, 0, labels)
    >>> results = pmg.analyze(x, labels, predictions, measures="tle")
    >>> pmg.save_figures(results, "figures", "svg")
    >>> import os
    >>> sorted(os.listdir("figures"))
    ['correlations.svg', 'scatter_tle.svg']
    """
    import vl_convert

    writers = {
        "pdf": vl_convert.vegalite_to_pdf,
        "svg": lambda spec: vl_convert.vegalite_to_svg(spec).encode(),
        "png": lambda spec: vl_convert.vegalite_to_png(spec, scale=3),
    }
    if format not in writers:
        raise unknown("figure format", format, writers)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, spec in _specs(ReportData(dataset, controls, store)).items():
        Path(folder, f"{name}.{format}").write_bytes(writers[format](spec))
