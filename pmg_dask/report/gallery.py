"""The report's figures, for notebooks and papers."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import xarray as xr

from pmg_dask._base.validation import unknown
from pmg_dask.report import charts
from pmg_dask.report.view import Study

if TYPE_CHECKING:
    import altair


def _specs(dataset: xr.Dataset) -> dict[str, charts.Spec]:
    study = Study(dataset)
    related = dict.fromkeys(study.correlations.query("final").dropna(subset="pearson_r")["measure"])
    specs = charts.overviews(study) | {f"scatter_{m}": charts.scatters(study, m) for m in related}
    return {name: spec | {"config": charts.CONFIG} for name, spec in specs.items()}


def figures(dataset: xr.Dataset) -> dict[str, altair.TopLevelMixin]:
    """The figures by name, as Altair charts: notebooks show them, and `.save("x.pdf")` works."""
    import altair

    return {name: altair.Chart.from_dict(spec) for name, spec in _specs(dataset).items()}


def save_figures(dataset: xr.Dataset, folder: str | os.PathLike[str], format: str = "pdf") -> None:
    """Write each figure into `folder`, as pdf, svg or png."""
    import vl_convert

    writers = {
        "pdf": vl_convert.vegalite_to_pdf,
        "svg": lambda spec: vl_convert.vegalite_to_svg(spec).encode(),
        "png": lambda spec: vl_convert.vegalite_to_png(spec, scale=3),
    }
    if format not in writers:
        raise unknown("figure format", format, writers)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, spec in _specs(dataset).items():
        Path(folder, f"{name}.{format}").write_bytes(writers[format](spec))
