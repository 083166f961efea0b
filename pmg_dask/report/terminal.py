"""Results and plans in words, for a terminal."""

from __future__ import annotations

from collections import Counter
from datetime import timedelta

import numpy as np
import pandas as pd
import xarray as xr

from pmg_dask._base.axes import AXES, describe
from pmg_dask.analysis.correlation import short_names
from pmg_dask.analysis.tables import correlations_table
from pmg_dask.plan.cost import Demand
from pmg_dask.results.tally import STATUSES, Tally

_LISTED = 10


def correlations(dataset: xr.Dataset) -> str:
    frame = correlations_table(dataset)
    if frame["pearson_r"].isna().all() and frame["note"].nunique() == 1:
        return f"No correlation with accuracy: {frame['note'][0]}."
    axes = [axis for axis in AXES if axis in frame]
    groups = [rows for _, rows in frame.groupby(axes, sort=False)]
    names = short_names([rows.iloc[0][axes].to_dict() for rows in groups])
    width = max(map(len, frame["measure"]))
    lines = ["Pearson r with class accuracy, seeds averaged"]
    for name, rows in zip(names, groups, strict=True):
        first = rows.iloc[0]
        if split := first.get("split"):
            lent = f", accuracy on {first['accuracy_from']}" * bool(first["accuracy_from"])
            name += f" (geometry on {split}{lent})"
        lines += ["", name, f"  {'measure':{width}}       r  95% interval          p  classes"]
        for row in rows.itertuples():
            numbers = row.note or (
                f"{row.pearson_r:+.3f}  {row.ci_low:+.2f} to {row.ci_high:+.2f}  "
                f"{row.p_value:7.4f}  {row.n_classes:7}"
            )
            lines.append(f"  {row.measure:{width}}  {'     –  ' * bool(row.note)}{numbers}")
    return "\n".join(lines)


def sampling(dataset: xr.Dataset) -> str:
    """What was done about classes of unequal size."""
    n, size, comparable = (dataset[v].values for v in ("n_samples", "n_measured", "comparable"))
    sentences = []
    if (size < n).any():
        low, high = size[size < n].min(), size[size < n].max()
        points = f"{low:,}" if low == high else f"{low:,} to {high:,}"
        sentences.append(f"Larger classes were measured on seeded samples of {points} points.")
    if small := int(((n > 0) & ~comparable).sum()):
        sentences.append(f"Left out as too small to compare: {small:,} of {(n > 0).sum():,} cells.")
    if (dataset.n_measured.where(dataset.comparable).std("label") > 0).any():
        sentences.append("Classes were measured at unequal sizes, which alone moves the measures.")
    return " ".join(sentences)


def counts(dataset: xr.Dataset) -> str:
    found = Counter(dataset["status"].values.ravel().tolist())
    parts = ", ".join(f"{found[status]:,} {status}" for status in STATUSES)
    return f"{found.total() - found['']:,} cells: {parts}"


def problems(dataset: xr.Dataset, status: str) -> list[str]:
    """A line for each of the first cells with this status."""
    positions = np.argwhere(dataset["status"].values == status)
    lines = []
    for position in positions[:_LISTED]:
        cell = dataset["reason"][tuple(position)]
        place = {
            str(axis): cell[axis].item()
            for axis in dataset["reason"].dims
            if cell[axis].item() != ""
        }
        lines.append(f"{status}: class {place.pop('label')!r} of {describe(place)}: {cell.item()}")
    if len(positions) > _LISTED:
        lines.append(f"… and {len(positions) - _LISTED:,} more: `pmg export` lists them all")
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
