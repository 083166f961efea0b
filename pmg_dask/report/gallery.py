"""The report's figures, for notebooks and papers."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import xarray as xr

from pmg_dask._base.validation import unknown
from pmg_dask.analysis.controls import Names
from pmg_dask.report import charts
from pmg_dask.report.view import ResultsView

if TYPE_CHECKING:
    import altair


def _specs(dataset: xr.Dataset, controls: Names) -> dict[str, charts.Spec]:
    view = ResultsView(dataset, controls)
    related = dict.fromkeys(view.correlations.query("lead and shown")["measure"])
    specs = charts.overviews(view) | {f"scatter_{m}": charts.scatters(view, m) for m in related}
    return {name: spec | {"config": charts.CONFIG} for name, spec in specs.items()}


def figures(dataset: xr.Dataset, *, controls: Names = None) -> dict[str, altair.TopLevelMixin]:
    """Draw the report's figures, for a notebook or a paper.

    Parameters
    ----------
    dataset : xarray.Dataset
        Results from `analyze`, `sweep` or `open_results`.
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

    return {name: altair.Chart.from_dict(spec) for name, spec in _specs(dataset, controls).items()}


def save_figures(
    dataset: xr.Dataset,
    folder: str | os.PathLike[str],
    format: str = "pdf",
    *,
    controls: Names = None,
) -> None:
    """Write each of the report's figures to a file.

    Parameters
    ----------
    dataset : xarray.Dataset
        Results from `analyze`, `sweep` or `open_results`.
    folder : path
        It is made if need be.
    format : {'pdf', 'svg', 'png'}, default 'pdf'
        The format of the files.
    controls : str or list of str, optional
        The simpler measures to hold fixed. If unset, all the baselines.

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
    for name, spec in _specs(dataset, controls).items():
        Path(folder, f"{name}.{format}").write_bytes(writers[format](spec))
