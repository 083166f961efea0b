"""A Dataset of results, arranged as the report and its figures need it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmg_dask._base.cell_tables import carried_table
from pmg_dask._base.grid import cell_table
from pmg_dask.analysis import claims
from pmg_dask.analysis.controls import Names
from pmg_dask.analysis.correlation import Correlations
from pmg_dask.analysis.final_runs import in_order, last_value, leads
from pmg_dask.analysis.groups import (
    LOG_SIZE,
    LOG_SIZE_MEANING,
    Group,
    cells_of,
    mean_over_seeds,
    short_names,
    with_selected_axes,
)
from pmg_dask.diagnosis.classes import Diagnosis, forecasts
from pmg_dask.measures.builtin import DEFAULTS

_MAIN = (
    "purity",
    "tle",
    "paper_curvature",
    "fine_holes",
    "nearest_mean_distance",
    "cdnv",
    "variance",
)
_MOST_MAIN = 8

CURVES = ("layer", "epoch")


class ResultsView:
    """The groups of a Dataset, numbered in order, with their statistics."""

    def __init__(self, dataset: xr.Dataset, controls: Names = None) -> None:
        self.dataset = dataset = with_selected_axes(dataset)
        self._statistics = Correlations(dataset, controls=controls)
        self.groups, self.measures = self._statistics.groups, self._statistics.measures
        self.names = short_names([group.axes for group in self.groups])
        self.axes, self.labels = self._statistics.axes, self._statistics.labels
        self.leads = leads(self.groups)
        self.leading = [i for each in self.leads for i in each.groups]
        self._numbers = {tuple(group.axes.values()): i for i, group in enumerate(self.groups)}

    def meaning(self, measure: str) -> str:
        if measure == LOG_SIZE:
            return LOG_SIZE_MEANING
        return str(self.dataset[measure].attrs.get("long_name", measure))

    def number(self, frame: pd.DataFrame) -> list[int]:
        """The group of each row, or -1 if it is of none."""
        places = frame[self.axes].itertuples(index=False)
        return [self._numbers.get(place, -1) for place in places]

    @cached_property
    def correlations(self) -> pd.DataFrame:
        """A row per group and measure.

        `lead` marks the groups that the findings rest on. `shown` marks the correlations that most
        classes enter, which are the only ones that findings and charts use.
        """
        table = self._statistics.table()
        covered = [group.covers(measure) for group in self.groups for measure in self.measures]
        return table.assign(
            group=[self.names[i] for i in table["number"]],
            lead=table["number"].isin(self.leading),
            shown=(table["note"] == "") & np.array(covered),
        )

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        return claims.judge(self._statistics)

    @cached_property
    def diagnoses(self) -> dict[str, Diagnosis]:
        """By the model's name."""
        models = forecasts(self.dataset)
        return dict(zip(short_names([each.axes for each in models]), models, strict=True))

    def curves(self, axis: str) -> pd.DataFrame:
        """Correlations and mean values along an axis, at each model's end of the other one.

        `step` orders a line's points. Where the order is unknown, each point is its own `stretch`
        of the line, and so is joined to no other.
        """
        if self.dataset.sizes.get(axis, 0) < 2:
            return pd.DataFrame()
        (other,) = set(CURVES) - {axis}
        families: dict[tuple[Any, ...], list[int]] = {}  # which differ only in layer and epoch
        for i, group in enumerate(self.groups):
            families.setdefault(_without(group, CURVES), []).append(i)
        by_line: dict[tuple[Any, ...], list[int]] = {}
        for members in families.values():
            last = last_value([self.groups[i] for i in members], other)
            for i in members:
                if last is None or self.groups[i].axes.get(other, "") == last:
                    apart = (axis,) if last is None else CURVES
                    by_line.setdefault(_without(self.groups[i], apart), []).append(i)
        places = [dict.fromkeys(self.axes, "") | dict(place) for place in by_line]
        rows = []
        for line, members in zip(short_names(places), by_line.values(), strict=True):
            order = in_order([self.groups[i] for i in members], axis)
            for i in members:
                group, at = self.groups[i], self.groups[i].axes[axis]
                point = {"number": i, "line": line, "at": str(at) or "final"}
                if order is None:
                    point |= {"step": 0, "stretch": i}
                else:
                    point |= {"step": [*order, ""].index(at), "stretch": -1}
                for name, values in group.values.items():
                    means = mean_over_seeds(values, group.counted(name))
                    if 2 * np.isfinite(means).sum() >= len(group.classes):
                        rows.append(point | {"measure": name} | _mean_with_band(means))
        if not rows:
            return pd.DataFrame()
        return pd.DataFrame(rows).merge(self.correlations, on=["number", "measure"])

    def classes(self, number: int) -> pd.DataFrame:
        """A row per class of a group, with its values averaged over seeds."""
        group = self.groups[number]
        columns = {"accuracy": group.accuracy} | group.values
        if "risk" in self.dataset:
            columns["risk"] = cells_of(self.dataset, group, "risk")
        means = {name: mean_over_seeds(x, np.isfinite(x)) for name, x in columns.items()}
        return pd.DataFrame({"class": self.labels} | means).iloc[group.classes]

    def points(self, number: int, measure: str) -> pd.DataFrame:
        """Exactly the points that a correlation rests on."""
        classes, values, accuracies = self.groups[number].pairs(measure)
        labels = [self.labels[i] for i in classes]
        return pd.DataFrame({"class": labels, "accuracy": accuracies, measure: values})

    def left_out(self) -> list[tuple[str, int, str]]:
        """Each reason for a missing value, its number of cells, and a few of their classes."""
        cells = cell_table(self.dataset, ["status", "comparable"])
        is_pending = cells["status"] == "pending"
        reasons = carried_table(self.dataset, "reasons").merge(cells[~is_pending].reset_index())
        # Measures that lack a value for one reason, in the same cells, are named together.
        measures: dict[tuple[str, tuple[int, ...]], list[str]] = {}
        for (measure, reason), rows in reasons.groupby(["measure", "reason"], sort=False)["index"]:
            measures.setdefault((reason, tuple(rows)), []).append(measure)
        rows_of = {f"{', '.join(x)}: {reason}": rows for (reason, rows), x in measures.items()}
        rows_of["not computed yet"] = tuple(cells.index[is_pending])
        too_small = cells.index[~cells["comparable"].astype(bool)]
        rows_of["correlations at the common size: too few rows"] = tuple(too_small)
        return [
            (reason, len(rows), some(list(map(str, cells["label"][list(rows)].unique()))))
            for reason, rows in sorted(rows_of.items(), key=lambda item: -len(item[1]))
            if rows
        ]


def _mean_with_band(values: np.ndarray) -> dict[str, float]:
    """The mean over classes, and two standard errors to either side."""
    values = values[np.isfinite(values)]
    mean, reach = values.mean(), 2 * values.std() / max(1, len(values) - 1) ** 0.5
    return {"mean": mean, "mean_low": mean - reach, "mean_high": mean + reach}


def _without(group: Group, axes: tuple[str, ...]) -> tuple[tuple[str, Any], ...]:
    return tuple((axis, value) for axis, value in group.axes.items() if axis not in axes)


def main_measures(measures: Sequence[str]) -> list[str]:
    """A few for a small table: any that were asked for specially, and the chief of the defaults."""
    special = [name for name in measures if name not in DEFAULTS and not name.startswith("null_")]
    chosen = [*special, *(name for name in _MAIN if name in measures)]
    return list(measures) if len(measures) <= _MOST_MAIN else chosen[:_MOST_MAIN]


def some(names: list[str]) -> str:
    """The first few names, and how many more there are."""
    shown = ", ".join(names[:6])
    return f"{shown} and {len(names) - 6:,} more" if len(names) > 6 else shown
