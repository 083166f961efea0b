"""Results and plans in words, for a terminal."""

from collections import Counter
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmg_dask._base.axes import AXES, describe
from pmg_dask._base.cell_tables import carried_table, table_names
from pmg_dask._base.console import counted
from pmg_dask._base.grid import cell_table
from pmg_dask.analysis.bands import band_rows
from pmg_dask.analysis.correlation import PERMUTATIONS
from pmg_dask.analysis.groups import LOG_SIZE
from pmg_dask.plan.cost import Demand
from pmg_dask.report.findings import findings
from pmg_dask.report.text import formatted, paragraph
from pmg_dask.report.view import ResultsView, some
from pmg_dask.results.dataset import statuses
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
                # No count of shuffles gives less than the floor, so a p there may be any smaller.
                p = f"{'≤' if row.p_value < 1.5 / (PERMUTATIONS + 1) else ''}{row.p_value:.4f}"
                numbers = (
                    f"{row.pearson_r:+.3f}  {row.ci_low:+.2f} to {row.ci_high:+.2f}  "
                    f"{p:>7}  {row.n_classes:7}"
                )
            lines.append(f"  {row.measure:{width}}  {numbers}")
    if len(by_size := bands(view)):
        lines += ["", "By class size, with r within each band", by_size.to_string(index=False)]
    for finding in findings(view):
        lines += ["", paragraph(finding)]
    return "\n".join(lines)


def bands(view: ResultsView) -> pd.DataFrame:
    """The leading groups' head, middle and tail, as text. Classes of about one size have none."""
    measures = ["tle", "paper_curvature", "fine_holes", "nearest_mean_distance", LOG_SIZE]
    rows: dict[tuple[int, str], dict[str, Any]] = {}
    for i in view.leading:
        for row in band_rows(view.groups[i], [m for m in measures if m in view.groups[i].values]):
            sizes = dict.fromkeys(f"{row[end]:,}" for end in ("least_rows", "most_rows"))
            about = {"model": view.names[i], "band": row["band"], "classes": row["classes"]}
            about |= {"rows": " to ".join(sizes), "accuracy": row["accuracy"]}
            r = row["pearson_r"] if 2 * row["n_classes"] >= row["classes"] else np.nan
            rows.setdefault((i, row["band"]), about)[row["measure"]] = r
    table = pd.DataFrame(rows.values())
    for name in table.columns.intersection(["accuracy", *measures]):
        table[name] = formatted(table[name], "{:.1%}" if name == "accuracy" else "{:+.2f}")
    return table


def sampling(dataset: xr.Dataset) -> str:
    """What was done about odd rows, and about classes of unequal size."""
    counted_here = ["n_samples", "n_usable", "n_wild", "n_measured", "n_asked", "comparable"]
    cells = cell_table(dataset, counted_here)
    n = cells.get("n_usable", cells["n_samples"]).to_numpy()
    size, comparable = cells["n_measured"].to_numpy(), cells["comparable"].to_numpy()
    sentences = []
    if (odd := cells["n_samples"].to_numpy() - n).any():
        wild = int(cells["n_wild"].sum())
        kinds = {"repeated row": int(odd.sum()) - wild, "wild row": wild}
        rows = " and ".join(counted(count, kind) for kind, count in kinds.items() if count)
        sentences.append(
            f"Left out of the geometry: {rows} in {counted(int((odd > 0).sum()), 'cell')}."
        )
    if (size < n).any():
        low, high = size[size < n].min(), size[size < n].max()
        points = f"{low:,}" if low == high else f"{low:,} to {high:,}"
        sentences.append(f"Larger classes were measured on seeded samples of {points} points.")
    if "n_asked" in dataset and (sampled := cells["n_asked"] < cells["n_samples"]).any():
        sentences.append(
            f"In {counted(int(sampled.sum()), 'cell')}, neighbours were found for a seeded sample "
            "of the rows; --neighbour-rows all asks about every row."
        )
    if small := int(((n > 0) & (comparable == 0)).sum()):
        share = f"{small:,} of {(n > 0).sum():,} cells"
        sentences.append(f"Too small for the measures that need a common size: {share}.")
    apart = [axis for axis in ("dataset", "split") if axis in cells]
    measured = cells[comparable == 1].groupby(apart or (lambda row: 0))["n_measured"]
    if (measured.min() < 0.9 * measured.max()).any():
        sentences.append("Classes were measured at unequal sizes, which alone moves the measures.")
    return " ".join(sentences)


def odd_cells(dataset: xr.Dataset, most: int = _LISTED) -> list[str]:
    """A line for each of the cells with the most rows left out, naming the first of those."""
    if "rows" not in table_names(dataset):
        return []
    cells = cell_table(dataset, ["n_samples", "n_usable"])
    odd = (cells["n_samples"] - cells["n_usable"]).fillna(0).to_numpy()
    worst = np.argsort(-odd, kind="stable")[: min(most, np.count_nonzero(odd))]
    flagged, lines = carried_table(dataset, "rows"), []
    for i in worst:
        own = flagged.merge(cells.iloc[[i]])
        parts = [
            f"{words} {some(list(map(str, rows)))}"
            for words, kind in (("repeated rows", "duplicate"), ("wild rows", "wild"))
            if (rows := sorted(own.loc[own["kind"] == kind, "row"]))
        ]
        lines.append(f"{_cell_name(cells.iloc[[i]].to_dict('records')[0])}: {'; '.join(parts)}")
    if (rest := int(np.count_nonzero(odd)) - most) > 0:
        lines.append(f"… and {counted(rest, 'more cell')}: `pmg export --table rows` lists them")
    return lines


def _cell_name(cell: Mapping[str, Any]) -> str:
    place = {axis: cell[axis] for axis in AXES if cell.get(axis, "") != ""}
    return f"class {cell.get('label', '')!r} of {describe(place)}"


def counts(dataset: xr.Dataset) -> str:
    cells = statuses(dataset)
    parts = ", ".join(f"{cells[status]:,} {status}" for status in STATUSES)
    return f"{cells.total():,} cells: {parts}"


def problems(dataset: xr.Dataset, status: str, most: int = _LISTED) -> list[str]:
    """A line for each of the first cells with this status."""
    cells = cell_table(dataset, ["status", "reason"])
    cells = cells[cells["status"] == status]
    lines = [
        f"{status}: {_cell_name(cell)}: {cell['reason']}"
        for cell in cells[:most].to_dict("records")
    ]
    if len(cells) > most:
        lines.append(f"… and {len(cells) - most:,} more: `pmg export` lists them all")
    return lines


def status(dataset: xr.Dataset) -> str:
    cells = cell_table(dataset, ["status"])
    runs = [axis for axis in AXES if axis in cells]
    flags = cells.assign(**{each: cells["status"] == each for each in STATUSES})
    by_run = flags.groupby(runs, sort=False)[list(STATUSES)].sum()
    table = by_run.reset_index().to_string(index=False)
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
