"""The report as one HTML file."""

from __future__ import annotations

import os
from pathlib import Path

import xarray as xr

from pmg_dask import analysis, pages, text
from pmg_dask.export import correlations_table
from pmg_dask.report import figures
from pmg_dask.runs import AXES


def write_report(dataset: xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Write a self-contained page on a Dataset of results."""
    groups = list(analysis.groups(dataset))
    names = analysis.short_names([group.axes for group in groups])
    table = correlations_table(dataset)
    rows = [each for _, each in table.groupby([a for a in AXES if a in table], sort=False)]
    scatters = [
        (dataset[name].attrs["long_name"], figures.to_svg(figures.scatter(groups, names, name)))
        for name in analysis.measure_names(dataset)
        if not all(group.pairs(name).obstacle() for group in groups)
    ]
    html = pages.render(
        "report.html",
        counts=text.counts(dataset),
        correlations=text.correlations(dataset),
        bars=figures.to_svg(figures.bars(rows, names)) if scatters else "",
        scatters=scatters,
    )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(html, encoding="utf-8")
