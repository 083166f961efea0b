"""The report as one HTML file."""

from __future__ import annotations

import base64
import json
import math
import os
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import platformdirs
import xarray as xr

from pmg_dask._base.files import Folder, Location
from pmg_dask.analysis.controls import BASELINES, Names
from pmg_dask.errors import StoreError
from pmg_dask.report import charts, terminal
from pmg_dask.report.findings import HEADLINES, findings
from pmg_dask.report.html import render
from pmg_dask.report.view import ResultsView
from pmg_dask.results.diagrams import diagrams_table
from pmg_dask.results.folder import ResultsFolder

_BARS = 1_500_000  # in the whole page, at 4 bytes each
_LEAST_BARS = 10
_ODD_CELLS = 500
_STEPS = 65535  # a length is kept in this many steps of its class's diameter


def write_report(
    results: Location | xr.Dataset, path: str | os.PathLike[str], *, controls: Names = None
) -> None:
    """Write the report, one HTML file that works offline.

    Parameters
    ----------
    results : path, URL or xarray.Dataset
        A sweep's folder, or a Dataset of results. Only a folder has the persistence diagrams.
    path : path
        The file to write.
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
    >>> pmg.write_report(results, "report.html")
    >>> from pathlib import Path
    >>> "Class geometry and accuracy" in Path("report.html").read_text("utf-8")
    True
    """
    folder = None if isinstance(results, xr.Dataset) else ResultsFolder(results)
    view = ResultsView(folder.dataset() if folder else results, controls)  # type: ignore[arg-type]
    dataset, table = view.dataset, view.correlations
    leading = table[table["lead"]]
    settings = json.loads(dataset.attrs["settings"])
    overviews = charts.overviews(view)
    longest = max(_LEAST_BARS, _BARS // int((dataset["n_samples"] > 0).sum()))
    diagrams = _diagrams(view, diagrams_table(folder, longest)) if folder else None
    order = [m for m in dict.fromkeys([*HEADLINES, *view.measures]) if m in view.measures]
    data = {
        "config": charts.CONFIG,
        "overviews": overviews,
        "scatters": [[name, charts.scatter(name)] for name in order],
        "meanings": {name: view.meaning(name) for name in order},
        "groups": [_group(view, i, rows) for i, rows in table.groupby("number")],
        "start": int(leading["number"].iloc[0]),
        "diagram": charts.diagram(),
        "diagrams": diagrams,
        "taus": {name: settings[name] for name in ("fine_tau", "tau")},
    }
    sizes = {axis: dataset.sizes[axis] for axis in dataset["n_samples"].dims}
    html = render(
        "report.html",
        sizes=sizes,
        counts=terminal.counts(dataset),
        incomplete=bool(dataset["status"].isin(["pending", "failed"]).any()),
        findings=findings(view),
        sampling=terminal.sampling(dataset),
        bands=terminal.bands(view),
        odd_rows=terminal.odd_cells(dataset, _ODD_CELLS),
        overviews=overviews,
        baselines=_baselines(leading),
        controls=dict.fromkeys(" ".join(leading["controls"]).split()),
        groups=view.names,
        longest=longest if diagrams else 0,
        left_out=view.left_out(),
        settings=settings | {"measures": ", ".join(view.measures)},
        about={key: json.loads(dataset.attrs[key]) for key in ("versions", "devices", "inputs")},
        data=data,
        vega=_vega(),
    )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(html, encoding="utf-8")


def _vega() -> str:
    """The plotting library's script. Bundling it takes seconds, so it is kept for next time."""
    cache = Folder(platformdirs.user_cache_path("pmg-dask"))
    name = f"vega-{metadata.version('vl-convert-python')}.js"
    with suppress(StoreError):
        if script := cache.read(name):
            return script.decode()
    import vl_convert

    bundle = vl_convert.javascript_bundle().replace("</script", r"<\/script")
    with suppress(StoreError):  # a home folder may be read-only
        cache.write(name, bundle.encode())
    return bundle


def _columns(frame: pd.DataFrame) -> dict[str, list[Any]]:
    """Five digits are all that a figure or table shows."""

    def shorten(values: pd.Series) -> list[Any]:
        if values.dtype.kind != "f":
            return values.tolist()
        return [float(f"{x:.5g}") if math.isfinite(x) else None for x in values.tolist()]

    return {str(name): shorten(values) for name, values in frame.items()}


def _group(view: ResultsView, number: int, correlations: pd.DataFrame) -> dict[str, Any]:
    """A scatter whose points are not simply the table's columns, for every class, has its own."""
    classes, points = view.classes(number), {}
    for measure in correlations["measure"][correlations["shown"]]:
        own = view.points(number, measure)
        if not np.array_equal(own[["accuracy", measure]], classes[["accuracy", measure]]):
            points[measure] = _columns(own)
    return {"classes": _columns(classes), "points": points, "correlations": _columns(correlations)}


def _baselines(leading: pd.DataFrame) -> dict[str, list[str]]:
    """Each model's r for the baselines and the headline measures, with the partial r."""
    shown = [m for m in (*BASELINES, *HEADLINES) if m in set(leading["measure"])]
    if not set(shown) & set(BASELINES):
        return {}
    table: dict[str, list[str]] = {"": list(dict.fromkeys(leading["group"]))}
    for name in shown:
        table[name] = []
        for row in leading[leading["measure"] == name].itertuples():
            partial = "" if math.isnan(row.partial_r) else f" ({row.partial_r:+.2f})"
            table[name].append(f"{row.pearson_r:+.2f}{partial}" if row.shown else "–")
    return table


def _diagrams(view: ResultsView, bars: pd.DataFrame) -> dict[str, Any] | None:
    """Every cell's bars in one array, and for each cell its group, class, seed and extent."""
    if bars.empty:
        return None
    codes = np.column_stack([bars[axis].cat.codes for axis in (*view.axes, "seed", "label")])
    starts = np.flatnonzero(np.r_[True, (codes[1:] != codes[:-1]).any(axis=1)])
    cells = bars.iloc[starts]
    steps = np.rint(bars[["birth", "death"]].to_numpy() / bars[["diameter"]].to_numpy() * _STEPS)
    return {
        "steps": base64.b64encode(steps.astype("<u2").tobytes()).decode(),
        "per_diameter": _STEPS,
        "ends": [*starts[1:].tolist(), len(bars)],
        "group": view.number(cells),
        "labels": [str(label) for label in bars["label"].cat.categories],
        "label": cells["label"].cat.codes.tolist(),
        "seed": [str(seed) for seed in cells["seed"]],
    } | _columns(cells[["diameter"]])
