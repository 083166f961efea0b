"""The report as one HTML file."""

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
from pmg_dask.analysis.correlation import PERMUTATIONS
from pmg_dask.analysis.groups import short_names
from pmg_dask.errors import StoreError
from pmg_dask.report import charts, class_charts, page_classes, terminal
from pmg_dask.report.findings import HEADLINES, findings
from pmg_dask.report.html import columns, render
from pmg_dask.report.report_data import ReportData
from pmg_dask.report.samples import Samples
from pmg_dask.report.view import ResultsView, main_measures
from pmg_dask.results.dataset import is_complete, statuses

_BARS = 1_500_000  # in the whole page, at 4 bytes each
_LEAST_BARS = 10
_ODD_CELLS = 500
_STEPS = 65535  # a length is kept in this many steps of its class's diameter


def write_report(
    results: Location | xr.Dataset,
    path: str | os.PathLike[str],
    *,
    controls: Names = None,
    store: Location | None = None,
    images: str | os.PathLike[str] | None = None,
    texts: str | os.PathLike[str] | None = None,
) -> None:
    """Write the report, one HTML file that works offline.

    Parameters
    ----------
    results : path, URL or xarray.Dataset
        A sweep's folder, or a Dataset of results. Only a folder has the persistence diagrams, the
        pictures of classes and the balancing curve.
    path : path
        The file to write.
    controls : str or list of str, optional
        The simpler measures to hold fixed. If unset, all the baselines.
    store : path or URL, optional
        The sweep's store, if it has moved since.
    images : path, optional
        Show the images of the rows to look at. Their ids are paths within this folder, or within
        its subfolder for their split.
    texts : path, optional
        Show their texts, from a table or ``FILE:COLUMN``, in which ``{split}`` stands for theirs.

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
    report = ReportData(results, controls, store)
    view, settings = report.view, report.settings
    dataset, table = view.dataset, view.correlations
    leading = table[table["lead"]]
    overviews = {name: spec for name, make in charts.OVERVIEWS.items() if (spec := make(view))}
    longest = max(_LEAST_BARS, _BARS // statuses(dataset).total())
    diagrams = _diagrams(view, report.bars(longest))
    order = [m for m in dict.fromkeys([*HEADLINES, *view.measures]) if m in view.measures]
    samples = Samples(images, texts, dataset.sizes.get("split", 1))
    data = {
        "config": charts.CONFIG,
        "overviews": overviews,
        "scatters": [[name, charts.scatter(name)] for name in order],
        "specs": {
            "diagram": charts.diagram(),
            "picture": class_charts.picture(),
            "overlaps": class_charts.overlap_map(),
            "balance": class_charts.balance_curve(),
            "side_by_side": class_charts.one_against_another(),
        },
        "meanings": {name: view.meaning(name) for name in order},
        "main": main_measures(order),
        "axes": view.axes,
        "names_without_split": short_names([each.axes for each in view.groups], without=["split"]),
        "groups": [_group(view, i, rows) for i, rows in table.groupby("number")],
        "models": page_classes.models(report, samples),
        "samples": samples.shown,
        "diagrams": diagrams,
        "taus": {name: settings[name] for name in ("fine_tau", "tau")},
        "least_p": 1 / (PERMUTATIONS + 1),
    }
    samples.check()
    sizes = {axis: dataset.sizes[axis] for axis in dataset["n_samples"].dims}
    html = render(
        "report.html",
        sizes=sizes,
        counts=terminal.counts(dataset),
        incomplete=not is_complete(dataset),
        findings=findings(view),
        sampling=terminal.sampling(dataset),
        bands=terminal.bands(view),
        odd_rows=terminal.odd_cells(dataset, _ODD_CELLS),
        overviews=overviews,
        baselines=_baselines(leading),
        controls=dict.fromkeys(name for each in leading["controls"] for name in each),
        diagnosed=bool(view.diagnoses),
        has_store=bool(report.runs),
        has_samples=bool(images or texts),
        several=len(view.groups) > 1,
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


def _group(view: ResultsView, number: int, correlations: pd.DataFrame) -> dict[str, Any]:
    """A scatter whose points are not simply the table's columns, for every class, has its own."""
    classes, points = view.classes(number), {}
    for measure in correlations["measure"][correlations["shown"]]:
        own = view.points(number, measure)
        if not np.array_equal(own[["accuracy", measure]], classes[["accuracy", measure]]):
            points[measure] = columns(own)
    return {
        "name": view.names[number],
        "axes": {axis: str(value) for axis, value in view.groups[number].axes.items()},
        "lead": bool(correlations["lead"].iloc[0]),
        "classes": columns(classes),
        "points": points,
        "correlations": columns(correlations),
    }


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
    } | columns(cells[["diameter"]])
