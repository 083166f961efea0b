"""A Dataset of results, arranged as the report and its figures need it."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmg_dask._base.axes import AXES
from pmg_dask.analysis import correlation
from pmg_dask.analysis.tables import correlations_table

CURVES = ("layer", "epoch")


class ResultsView:
    def __init__(self, dataset: xr.Dataset) -> None:
        selected = [axis for axis in AXES if axis in dataset.coords and axis not in dataset.dims]
        self.dataset = dataset = dataset.expand_dims(selected)
        self.measures = correlation.measure_names(dataset)
        self.groups = list(correlation.groups(dataset))
        self.names = correlation.short_names([group.axes for group in self.groups])
        self.axes = list(self.groups[0].axes)
        self._numbers = {tuple(group.axes.values()): i for i, group in enumerate(self.groups)}

    def number(self, frame: pd.DataFrame) -> list[int]:
        """The group of each row."""
        return [self._numbers[place] for place in frame[self.axes].itertuples(index=False)]

    def named(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The rows that belong to a group, with its name."""
        frame = frame[
            [place in self._numbers for place in frame[self.axes].itertuples(index=False)]
        ]
        return frame.assign(group=[self.names[i] for i in self.number(frame)])

    @cached_property
    def correlations(self) -> pd.DataFrame:
        """A row per group and measure. `final` marks each model's last layer and epoch."""
        table = self.named(correlations_table(self.dataset))
        last = {tuple(self.place(g, CURVES).values()): i for i, g in self._by_depth()}
        return table.assign(final=np.isin(self.number(table), list(last.values())))

    @staticmethod
    def place(group: correlation.Group, without: tuple[str, ...]) -> dict[str, Any]:
        return {axis: value for axis, value in group.axes.items() if axis not in without}

    def _by_depth(self) -> list[tuple[int, correlation.Group]]:
        """Groups in their axes' order, with those that name no layer or epoch last."""
        return sorted(
            enumerate(self.groups), key=lambda each: [each[1].axes.get(a) == "" for a in CURVES]
        )

    def curves(self, axis: str) -> pd.DataFrame:
        """Correlations and mean values along an axis, at each model's end of the other one."""
        if self.dataset.sizes.get(axis, 0) < 2:
            return pd.DataFrame()
        ends = {(*self.place(g, CURVES).values(), g.axes[axis]): i for i, g in self._by_depth()}
        numbers = sorted(ends.values(), key=[i for i, _ in self._by_depth()].index)
        lines = correlation.short_names([self.place(self.groups[i], CURVES) for i in numbers])
        rows = [
            {"group": self.names[i], "line": line, "measure": name, "mean": values.mean()}
            for i, line in zip(numbers, lines, strict=True)
            for name in self.measures
            if len(values := self.classes(i)[name].dropna())
        ]
        found = pd.DataFrame(rows).merge(self.correlations, on=["group", "measure"])
        return found.assign(at=[str(value) or "final" for value in found[axis]])

    def classes(self, number: int) -> pd.DataFrame:
        """A row per class of a group, with its values averaged over seeds."""
        return self._classes[number]

    @cached_property
    def _classes(self) -> list[pd.DataFrame]:
        labels = list(map(str, self.dataset["label"].values))
        frames = []
        for group in self.groups:
            columns = {"accuracy": group.accuracy} | group.values
            means = {name: _mean_over_seeds(values) for name, values in columns.items()}
            compared = (group.comparable & group.present).any(axis=0)
            frame = pd.DataFrame({"class": labels, "compared": compared} | means)
            frames.append(frame[group.present.any(axis=0)])
        return frames

    def left_out(self) -> list[tuple[str, int, str]]:
        """Each reason for a missing value, its number of cells, and a few of their classes."""
        cells = self.dataset[["reason", "status", "comparable"]].to_dataframe()
        cells = cells[cells["status"] != ""]
        small = ~cells["comparable"].astype(bool)
        parts = cells["reason"].mask(cells["status"] == "pending", "not computed yet")
        parts = parts + np.where(small, "; every correlation: too few samples to compare", "")
        counts, classes = Counter[str](), dict[str, dict[str, None]]()
        for text, rows in parts.groupby(parts, sort=False):
            for reason in filter(None, str(text).split("; ")):
                counts[reason] += len(rows)
                found = rows.index.get_level_values("label").unique()
                classes.setdefault(reason, {}).update(dict.fromkeys(map(str, found)))
        return [(reason, n, _some(list(classes[reason]))) for reason, n in counts.most_common()]


def _mean_over_seeds(values: np.ndarray) -> np.ndarray:
    known = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        return np.sum(values, axis=0, where=known) / known.sum(axis=0)


def _some(names: list[str]) -> str:
    return ", ".join(names[:6]) + f" and {len(names) - 6:,} more" * (len(names) > 6)
