"""What a sweep of parallax saved, as tables."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from pmg_dask._base.files import Location
from pmg_dask._base.grid import cell_table
from pmg_dask.parallax.result import COUNTS, overall
from pmg_dask.parallax.step import STEP_NAME
from pmg_dask.results.folder import ResultsFolder


class SavedCheck(NamedTuple):
    """The check of one cell."""

    axes: dict[str, str]  # its run's, and its label
    details: dict[str, Any]  # `Result.to_dict` with the first leaving pairs, or why there is none
    linear: bool


def saved_checks(out: Location) -> list[SavedCheck]:
    """In the order of the cells, leaving out those that failed."""
    folder = ResultsFolder(out)
    plan = folder.plan()
    checks = []
    for row, (outcome,) in sorted(folder.outcomes(plan, STEP_NAME), key=lambda entry: entry[0]):
        cell = plan.cells[row]
        axes = plan.runs[cell.run].axes | {"label": cell.label}
        details = outcome.data.get("details", {"undefined": outcome.reason})
        checks.append(SavedCheck(axes, details, outcome.data.get("linear", False)))
    return checks


def leaving_pairs(dataset: xr.Dataset, checks: Sequence[SavedCheck]) -> pd.DataFrame:
    """Each cell's shortest edges that leave its model."""
    rows = [check.axes | pair for check in checks for pair in check.details.get("pairs", [])]
    columns = [*dataset["status"].dims, "row_a", "row_b", "radius", "fraction"]
    return pd.DataFrame(rows, columns=columns)


def verdicts(dataset: xr.Dataset) -> pd.DataFrame:
    """For each run of a sweep, how many classes have each verdict."""
    cells = cell_table(dataset, COUNTS.values())
    by_cell = [
        overall(status for status, name in COUNTS.items() if cell[name])
        if cell["n_matched"] >= 0
        else "not checked"
        for cell in cells.to_dict("records")
    ]
    runs = [axis for axis in dataset["n_samples"].dims if axis != "label"]
    table = cells.assign(verdict=by_cell).groupby([*runs, "verdict"], sort=False).size()
    return table.unstack(fill_value=0, sort=False).rename_axis(columns=None).reset_index()
