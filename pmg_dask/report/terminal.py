"""Results and plans in words, for a terminal."""

from __future__ import annotations

import math
from collections import Counter
from datetime import timedelta

import numpy as np
import pandas as pd
import xarray as xr

from pmg_dask._base.axes import describe
from pmg_dask._base.console import counted
from pmg_dask.analysis.groups import LOG_SIZE
from pmg_dask.plan.cost import Demand
from pmg_dask.report.findings import findings
from pmg_dask.report.text import p_text, paragraph
from pmg_dask.report.view import ResultsView, some
from pmg_dask.results.tally import STATUSES, Tally

_LISTED = 10


def conclusions(dataset: xr.Dataset) -> str:
    """Every correlation, and then what they show."""
    view = ResultsView(dataset)
    frame = view.correlations
    if frame["pearson_r"].isna().all() and frame["note"].nunique() == 1:
        return f"No correlation with accuracy: {frame['note'][0]}."
    width = max(map(len, frame["measure"]))
    lines = ["Pearson r with class accuracy, seeds averaged"]
    for number, rows in frame.groupby("number"):
        name, group = view.names[number], view.groups[number]
        if split := group.axes.get("split"):
            lent = f", accuracy on {group.accuracy_from}" if group.accuracy_from else ""
            name += f" (geometry on {split}{lent})"
        lines += ["", name, f"  {'measure':{width}}       r  95% interval          p  classes"]
        for row in rows.itertuples():
            numbers = f"     –  {row.note}"
            if not row.note:
                numbers = (
                    f"{row.pearson_r:+.3f}  {row.ci_low:+.2f} to {row.ci_high:+.2f}  "
                    f"{p_text(row.p_value):>7}  {row.n_classes:7}"
                )
            lines.append(f"  {row.measure:{width}}  {numbers}")
    if len(by_size := bands(view)):
        lines += ["", "By class size, with r within each band", by_size.to_string(index=False)]
    for finding in findings(view):
        lines += ["", paragraph(finding)]
    return "\n".join(lines)


def bands(view: ResultsView) -> pd.DataFrame:
    """Head, middle and tail, as text. It is empty where the classes are of about one size."""
    measures = ["tle", "paper_curvature", "fine_holes", "nearest_mean_distance", LOG_SIZE]
    table = view.bands(measures)
    for name in table.columns.intersection(["accuracy", *measures]):
        form = "{:.1%}" if name == "accuracy" else "{:+.2f}"
        table[name] = ["–" if math.isnan(value) else form.format(value) for value in table[name]]
    return table


def sampling(dataset: xr.Dataset) -> str:
    """What was done about odd rows, and about classes of unequal size."""
    n = dataset.get("n_usable", dataset["n_samples"]).values
    size, comparable = dataset["n_measured"].values, dataset["comparable"].values
    sentences = []
    if (odd := dataset["n_samples"].values - n).any():
        wild = int(dataset["n_wild"].sum())
        kinds = {"repeated row": int(odd.sum()) - wild, "wild row": wild}
        rows = " and ".join(counted(count, kind) for kind, count in kinds.items() if count)
        sentences.append(
            f"Left out of the geometry: {rows} in {counted(int((odd > 0).sum()), 'cell')}."
        )
    if (size < n).any():
        low, high = size[size < n].min(), size[size < n].max()
        points = f"{low:,}" if low == high else f"{low:,} to {high:,}"
        sentences.append(f"Larger classes were measured on seeded samples of {points} points.")
    if "n_asked" in dataset and (sampled := dataset["n_asked"] < dataset["n_samples"]).any():
        sentences.append(
            f"In {counted(int(sampled.sum()), 'cell')}, neighbours were found for a seeded sample "
            "of the rows; --neighbour-rows all asks about every row."
        )
    if small := int(((n > 0) & (comparable == 0)).sum()):
        cells = f"{small:,} of {(n > 0).sum():,} cells"
        sentences.append(f"Too small for the measures that need a common size: {cells}.")
    measured = dataset["n_measured"].where(dataset["comparable"] == 1)
    within = [axis for axis in measured.dims if axis not in ("dataset", "split")]
    if (measured.fillna(math.inf).min(within) < 0.9 * measured.fillna(0).max(within)).any():
        sentences.append("Classes were measured at unequal sizes, which alone moves the measures.")
    return " ".join(sentences)


def odd_cells(dataset: xr.Dataset, most: int = _LISTED) -> list[str]:
    """A line for each of the cells with the most rows left out, naming the first of those."""
    if "wild_rows" not in dataset:
        return []
    odd = (dataset["n_samples"] - dataset["n_usable"]).fillna(0).values
    worst = np.argsort(-odd, axis=None, kind="stable")[: min(most, np.count_nonzero(odd))]
    lines = []
    for position in zip(*np.unravel_index(worst, odd.shape), strict=True):
        parts = [
            f"{kind} {some(rows.split())}"
            for kind, name in (("repeated rows", "duplicate_rows"), ("wild rows", "wild_rows"))
            if (rows := dataset[name].values[position])
        ]
        lines.append(f"{_cell_name(dataset, position)}: {'; '.join(parts)}")
    if (rest := int(np.count_nonzero(odd)) - most) > 0:
        lines.append(f"… and {counted(rest, 'more cell')}: `pmg export --table rows` lists them")
    return lines


def _cell_name(dataset: xr.Dataset, position: tuple[int, ...]) -> str:
    dims = map(str, dataset["status"].dims)
    values = {
        axis: dataset[axis].values[i : i + 1].item() for axis, i in zip(dims, position, strict=True)
    }
    place = {axis: value for axis, value in values.items() if value != ""}
    return f"class {place.pop('label', '')!r} of {describe(place)}"


def counts(dataset: xr.Dataset) -> str:
    cells = Counter(dataset["status"].values.ravel().tolist())
    parts = ", ".join(f"{cells[status]:,} {status}" for status in STATUSES)
    return f"{cells.total() - cells['']:,} cells: {parts}"


def problems(dataset: xr.Dataset, status: str, most: int = _LISTED) -> list[str]:
    """A line for each of the first cells with this status."""
    positions = np.argwhere(dataset["status"].values == status)
    lines = []
    for position in map(tuple, positions[:most]):
        lines.append(
            f"{status}: {_cell_name(dataset, position)}: {dataset['reason'].values[position]}"
        )
    if len(positions) > most:
        lines.append(f"… and {len(positions) - most:,} more: `pmg export` lists them all")
    return lines


def status(dataset: xr.Dataset) -> str:
    by_run = xr.Dataset({s: (dataset["status"] == s).sum("label") for s in STATUSES}).to_dataframe()
    table = by_run[by_run.sum(axis=1) > 0].reset_index().to_string(index=False)
    listed = problems(dataset, "failed") + problems(dataset, "undefined")
    traceback = dataset.attrs.get("traceback", "").strip()
    return "\n\n".join(filter(None, [counts(dataset), table, "\n".join(listed), traceback]))


def plan(tally: Tally, demand: Demand, where: str) -> str:
    """What a sweep would do."""
    works = tally.missing()
    cells = Counter(cell.run for cell in tally.cells)
    to_do = Counter(work.cell.run for work in works)
    rows = [
        run.axes
        | {"cells": cells[i], "to do": to_do[i], "largest": f"{max(run.sizes)} × {run.width}"}
        for i, run in enumerate(tally.runs)
    ]
    lines = [pd.DataFrame(rows).fillna("").to_string(index=False), ""]
    lines.append(f"{len(works):,} of {len(tally.cells):,} cells to compute on {where}.")
    if demand.tasks:
        duration = timedelta(seconds=max(1, round(demand.seconds)))
        lines.append(f"Memory: about {demand.worker_bytes / 2**30:.1f} GiB for the largest task.")
        lines.append(f"Time: roughly {duration} on one CPU core, shared among the workers.")
    return "\n".join(lines)
