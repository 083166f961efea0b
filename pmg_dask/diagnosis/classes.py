"""Each model's classes, by risk: their rivals, their likely accuracy, and what stands out."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pmg_dask._base.cell_tables import carried_table
from pmg_dask._base.splits import is_training
from pmg_dask.analysis.final_runs import at_the_end, by_model
from pmg_dask.analysis.groups import (
    Group,
    Pairs,
    cells_of,
    groups,
    mean_over_seeds,
    with_selected_axes,
)
from pmg_dask.diagnosis.estimates import estimate
from pmg_dask.diagnosis.flagged_rows import ROWS
from pmg_dask.diagnosis.reasons import reasons
from pmg_dask.diagnosis.risk import MOST_RIVALS, rival_score
from pmg_dask.errors import InputError

_FIRST = ["label", "risk", "rival", "accuracy", "estimate", "estimate_low", "estimate_high"]
_COUNTED_KINDS = {
    "wrong_labels": ["wrong label"],
    "near_copies": ["duplicate", "near-copy"],
    "outliers": ["wild", "outlier"],
}


class HeldOut(NamedTuple):
    """For each class. The total is 0 where there are no labels, or only a table of accuracies."""

    accuracy: np.ndarray
    total: np.ndarray


@dataclass(frozen=True)
class Diagnosis:
    """One model's. Arrays have an entry for each label of the results."""

    dataset: xr.Dataset
    tables: Callable[[str], pd.DataFrame]  # those that it carries, by name
    source: Group  # that the risk comes from
    held_out: Sequence[Group]  # those with accuracies of their own
    others: Sequence[Group]  # all the model's other splits

    @property
    def axes(self) -> dict[str, Any]:
        return {axis: value for axis, value in self.source.axes.items() if axis != "split"}

    @cached_property
    def has_logits(self) -> bool:
        return bool(self._entries("rivals", self.source)["probability"].notna().any())

    @property
    def shares_rows(self) -> bool:
        """Whether the risk comes from the very rows on which accuracy was counted."""
        return self.source.same_rows

    def mean(self, name: str) -> np.ndarray:
        """A variable of the source, averaged over seeds."""
        values = cells_of(self.dataset, self.source, name).astype(float)
        return mean_over_seeds(values, np.isfinite(values) & (self.source.sizes > 0))

    @cached_property
    def counts(self) -> HeldOut:
        """Splits add up. Seeds do not, since they are tested on the same rows."""
        right, total = np.zeros((2, self.source.sizes.shape[1]))
        given = np.full(len(total), np.nan)
        for group in self.held_out:
            known = np.isfinite(group.accuracy)
            accuracy = np.clip(mean_over_seeds(group.accuracy, known), 0, 1)
            if group.same_rows:
                rows = np.where(known, cells_of(self.dataset, group, "n_samples"), 0).max(axis=0)
                right, total = right + np.nan_to_num(accuracy) * rows, total + rows
            else:
                given = np.where(np.isnan(given), accuracy, given)
        return HeldOut(np.where(total > 0, right / np.maximum(total, 1), given), total)

    @cached_property
    def forecast(self) -> Pairs:
        """Risk beside held-out accuracy, for the classes that have both."""
        risk, accuracy = self.mean("risk"), self.counts.accuracy
        classes = np.flatnonzero(np.isfinite(risk + accuracy))
        return Pairs(classes, risk[classes], accuracy[classes])

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per class, the riskiest first, with its position among the labels as its index."""
        labels = self.dataset["label"].values.ravel()
        (accuracy, total), risk = self.counts, self.mean("risk")
        columns: dict[str, Any] = {"label": labels, "risk": risk, "accuracy": accuracy}
        columns |= self._rival_columns(are_numbers=labels.dtype.kind == "i")
        ends = np.array([accuracy, *np.full((2, len(labels)), np.nan)])
        if total.any():
            right = np.nan_to_num(accuracy) * total
            estimates = estimate(right, total, None if self.shares_rows else risk)
            ends = np.where((total == 0) & np.isfinite(accuracy), ends, estimates)
        columns |= dict(zip(_FIRST[-3:], ends, strict=True))
        columns |= {"purity": self.mean("purity"), "n_samples": self.mean("n_samples")}
        columns |= {"n_held_out": total.astype(int), "clusters": self.mean("clusters")}
        for name, kinds in _COUNTED_KINDS.items():
            columns[name] = [sum(x["kind"] in kinds for x in rows) for rows in self.own_rows]
        columns["leaks"] = [sum(x["kind"] == "leak" for x in rows) for rows in self.other_rows]

        present = (self.source.sizes > 0).any(axis=0) | np.isfinite(accuracy)
        table = pd.DataFrame(columns)[present]
        table["n_samples"] = table["n_samples"].fillna(0).round().astype(int)
        table["reason"] = reasons(self._evidence(table))
        table["risk_from"] = self.source.axes.get("split", "")
        table["forecast_r"] = np.nan if self.forecast.obstacle() else self.forecast.pearson()
        table = table.assign(**self.axes)
        first = [*self.axes, *_FIRST, "reason"]
        # A class that was never trained on has no risk, and is the weakest of all.
        table = table.sort_values("risk", ascending=False, kind="stable", na_position="first")
        return table[[*first, *table.columns.drop(first)]]

    @cached_property
    def own_rows(self) -> list[list[dict[str, Any]]]:
        """For each class, its rows to look at in the source."""
        return self._rows([self.source])

    @cached_property
    def other_rows(self) -> list[list[dict[str, Any]]]:
        """The same in the other splits."""
        return self._rows(self.others)

    def _entries(self, table: str, group: Group) -> pd.DataFrame:
        """Those of one group. `position` is that of each one's class among the labels."""
        entries = self.tables(table)
        for axis, value in group.axes.items():
            entries = entries[entries[axis] == value]
        labels = pd.Index(self.dataset["label"].values.ravel())
        return entries.assign(position=labels.get_indexer(entries["label"]))

    def _rows(self, among: Sequence[Group]) -> list[list[dict[str, Any]]]:
        """For each class, the rows that at least half the seeds name."""
        by_class: list[list[dict[str, Any]]] = [[] for _ in range(self.source.sizes.shape[1])]
        for group in among:
            seeds = (group.sizes > 0).sum(axis=0)
            rows = self._entries("rows", group)
            rows["identity"] = rows["id"].astype("string").fillna(rows["row"].astype("string"))
            same_row = ["position", "kind", "identity"]
            votes = rows.groupby(same_row)["seed"].transform("nunique")
            rows = rows[2 * votes >= seeds[rows["position"]]].drop_duplicates(same_row)
            entries = rows[list(ROWS.columns)].to_dict("records")
            for c, entry in zip(rows["position"], entries, strict=True):
                known = {name: value for name, value in entry.items() if pd.notna(value)}
                by_class[c].append(known | {"split": group.axes.get("split", "")})
        return by_class

    def rival_hits(self) -> tuple[int, int]:
        """The classes whose rival is a commonest held-out confusion, and those with any."""
        counts = [Counter[str]() for _ in range(self.source.sizes.shape[1])]
        for group in self.held_out:
            if group.same_rows:
                entries = self._entries("confusions", group)[["position", "predicted", "count"]]
                for c, predicted, count in entries.itertuples(index=False):
                    counts[c][predicted] += count
        hits = [
            counts[c][str(rival)] == max(counts[c].values())
            for c, rival in self.table["rival"].items()
            if counts[c]
        ]
        return sum(hits), len(hits)

    @cached_property
    def rivals(self) -> list[list[tuple[str, float]]]:
        """For each class, its rivals and their shares of its neighbours, the likeliest first."""
        entries = self._entries("rivals", self.source)
        seeds = np.isfinite(cells_of(self.dataset, self.source, "risk")).sum(axis=0)
        entries["score"] = rival_score(entries["share"], entries["probability"])
        entries["share"] /= seeds[entries["position"]]
        pairs = entries.groupby(["position", "rival"], sort=False)[["score", "share"]].sum()
        best = pairs.sort_values("score", ascending=False, kind="stable")["share"]
        by_class: list[list[tuple[str, float]]] = [[] for _ in seeds]
        for (c, rival), share in best.groupby("position").head(MOST_RIVALS).items():
            by_class[c].append((rival, share))
        return by_class

    def _rival_columns(self, are_numbers: bool) -> dict[str, Any]:
        rivals = [each[0][0] if each else None for each in self.rivals]
        shares = [each[0][1] if each else np.nan for each in self.rivals]
        column = pd.Series(rivals, dtype=object)
        if are_numbers and all(name is None or name.lstrip("-").isdecimal() for name in rivals):
            column = pd.to_numeric(column).astype("Int64")
        return {"rival": column, "rival_share": shares}

    def _evidence(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table, with what else the reasons rest on."""
        group = self.source
        columns: dict[str, Any] = {
            name: mean_over_seeds(group.values[name], group.counted(name))
            for name in ("variance", "tle")
            if name in group.values
        }
        columns["n_asked"] = self.mean("n_asked")
        columns["seem_to_be"] = [
            [x["other_label"] for x in rows if x["kind"] == "wrong label"] for rows in self.own_rows
        ]
        why = self._entries("reasons", group).query("measure == 'purity'")
        notes = why.groupby("position")["reason"].first().reindex(table.index, fill_value="")
        return table.join(pd.DataFrame(columns)).assign(note=notes)


def diagnoses(dataset: xr.Dataset) -> list[Diagnosis]:
    """For each model, at its last layer and epoch, or at each if their order is unknown."""
    dataset = with_selected_axes(dataset)
    everyone = groups(dataset)
    if "risk" not in dataset:
        raise InputError(
            "these results lack purity, which the forecast needs: run again with the default "
            "measures, or add it to --measures"
        )
    tables, models = cache(partial(carried_table, dataset)), []
    for members in by_model(everyone):
        training = [i for i in members if is_training(everyone[i].axes.get("split", ""))]
        by_place: dict[object, Group] = {}
        for i in at_the_end(everyone, training or members).groups:
            group = everyone[i]
            place = group.axes.get("layer"), group.axes.get("epoch")
            if place not in by_place or group.sizes.sum() > by_place[place].sizes.sum():
                by_place[place] = group
        for source in by_place.values():
            splits = _of_each_split(source, [everyone[i] for i in members])
            held_out = [each for each in splits if not each.accuracy_from and not each.no_accuracy]
            others = [each for each in splits if each is not source]
            models.append(Diagnosis(dataset, tables, source, held_out, others))
    return models


def forecasts(dataset: xr.Dataset) -> list[Diagnosis]:
    """The diagnoses that rank any class. Results without purity have none."""
    models = diagnoses(dataset) if "risk" in dataset else []
    return [each for each in models if each.table["risk"].notna().any()]


def _of_each_split(source: Group, model: Sequence[Group]) -> list[Group]:
    """A group of each split at the source's epoch: of its own layer, or else of any."""
    splits: dict[object, Group] = {}
    for group in model:
        if group.axes.get("epoch") == source.axes.get("epoch"):
            split = group.axes.get("split")
            if split not in splits or group.axes.get("layer") == source.axes.get("layer"):
                splits[split] = group
    return list(splits.values())


def classes_table(dataset: xr.Dataset) -> pd.DataFrame:
    """One row per model and class, the riskiest first."""
    table = pd.concat([each.table for each in diagnoses(dataset)])
    table = table.sort_values("risk", ascending=False, kind="stable", na_position="first")
    return table.reset_index(drop=True)
