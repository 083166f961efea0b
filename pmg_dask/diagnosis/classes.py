"""Each model's classes, weakest first: their rivals, their likely accuracy, and what stands out."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pmg_dask._base.cell_tables import carried_table, table_names
from pmg_dask._base.splits import Role, is_training, role_of, to_report
from pmg_dask.analysis.final_runs import at_the_end, by_model
from pmg_dask.analysis.groups import (
    Group,
    Pairs,
    cells_of,
    groups,
    mean_over_seeds,
    with_selected_axes,
)
from pmg_dask.diagnosis.estimates import Estimates, estimate
from pmg_dask.diagnosis.flagged_rows import COUNTED_AS, ROWS
from pmg_dask.diagnosis.label_errors import NOISE_MATRIX
from pmg_dask.diagnosis.reasons import reasons
from pmg_dask.diagnosis.risk import MOST_RIVALS
from pmg_dask.errors import InputError

_FIRST = ["label", "risk", "rival", "accuracy", "estimate", "estimate_low", "estimate_high"]


class HeldOut(NamedTuple):
    """For each class. The counts are 0 where there are no labels, or only a table of accuracies."""

    accuracy: np.ndarray
    total: np.ndarray
    effective: np.ndarray  # the independent rows that those are worth


def split_of(group: Group) -> str:
    return str(group.axes.get("split", ""))


@dataclass(frozen=True)
class Diagnosis:
    """One model's. Arrays have an entry for each label of the results."""

    dataset: xr.Dataset
    tables: Callable[[str], pd.DataFrame]  # those that it carries, by name
    source: Group  # that the risk comes from
    splits: Sequence[Group]  # all the model's, the source first
    held_out: Sequence[Group]  # those with accuracies of their own, of which the first counts

    @property
    def axes(self) -> dict[str, Any]:
        return {axis: value for axis, value in self.source.axes.items() if axis != "split"}

    @cached_property
    def has_logits(self) -> bool:
        return bool(self._entries("rivals", self.source)["probability"].notna().any())

    @property
    def shares_rows(self) -> bool:
        """Whether the risk comes from the very rows on which accuracy was counted."""
        return self.source.same_rows and self.held_out[0] is self.source

    def mean(self, name: str, group: Group | None = None) -> np.ndarray:
        """A variable of a split, by default the source, averaged over seeds. It may be absent."""
        group = group or self.source
        if name not in self.dataset:
            return np.full(group.sizes.shape[1], np.nan)
        values = cells_of(self.dataset, group, name).astype(float)
        return mean_over_seeds(values, np.isfinite(values) & (group.sizes > 0))

    @cached_property
    def counts(self) -> HeldOut:
        """Seeds do not add up, since they are tested on the same rows."""
        none = np.zeros(self.source.sizes.shape[1])
        if not self.held_out:
            return HeldOut(none * np.nan, none, none)
        group = self.held_out[0]
        if not group.same_rows:
            return HeldOut(_accuracy(group), none, none)
        sizes = cells_of(self.dataset, group, "n_samples")
        total = np.where(np.isfinite(group.accuracy), sizes, 0).max(axis=0)
        return HeldOut(_accuracy(group), total, np.fmin(total, self.mean("n_effective", group)))

    @cached_property
    def estimates(self) -> Estimates:
        """An accuracy that was given as a table is its own estimate."""
        accuracy, total, effective = self.counts
        if not total.any():
            return Estimates(accuracy, total * np.nan, total * np.nan, total > 0)
        risk = None if self.shares_rows else self.mean("risk")
        return estimate(np.nan_to_num(accuracy) * effective, effective, risk)

    @cached_property
    def forecast(self) -> Pairs:
        """Risk beside held-out accuracy, for the classes that have both."""
        risk, accuracy = self.mean("risk"), self.counts.accuracy
        classes = np.flatnonzero(np.isfinite(risk + accuracy))
        return Pairs(classes, risk[classes], accuracy[classes])

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per class, the weakest first, with its position among the labels as its index."""
        labels, (accuracy, total, _) = self.dataset["label"].values.ravel(), self.counts
        columns: dict[str, Any] = {"label": labels, "risk": self.mean("risk"), "accuracy": accuracy}
        columns |= self._rival_columns(are_numbers=labels.dtype.kind == "i")
        columns |= dict(zip(_FIRST[-3:], self.estimates[:3], strict=True))
        columns |= {"purity": self.mean("purity"), "n_samples": self.mean("n_samples")}
        columns |= {"n_held_out": total.astype(int), "clusters": self.mean("clusters")}
        columns |= {name: sum(counts.values()) for name, counts in self.flagged.items()}
        columns["label_noise"] = self.mean("label_noise")
        for group in self.held_out[1:]:
            columns[f"accuracy_{split_of(group) or 'unnamed'}"] = _accuracy(group)

        present = (self.source.sizes > 0).any(axis=0) | np.isfinite(accuracy)
        table = pd.DataFrame(columns)[present]
        table["n_samples"] = table["n_samples"].fillna(0).round().astype(int)
        table["risk_from"] = split_of(self.source)
        table["accuracy_from"] = split_of(self.held_out[0]) if self.held_out else ""
        table["reason"] = reasons(self._evidence(table))
        table["forecast_r"] = np.nan if self.forecast.obstacle() else self.forecast.pearson()
        table = table.assign(**self.axes)
        first = [*self.axes, *_FIRST, "reason"]
        return _weakest_first(table[[*first, *table.columns.drop(first)]])

    @cached_property
    def flagged(self) -> dict[str, dict[str, np.ndarray]]:
        """How many rows there are to look at: by what they count as, by split, and by class.

        It is the mean over seeds, rounded up. No row need be known across seeds for that.
        """
        counts: dict[str, dict[str, np.ndarray]] = {name: {} for name in COUNTED_AS.values()}
        for group in self.splits:
            rows, seeds = self._entries("rows", group), (group.sizes > 0).sum(axis=0)
            for name, by_split in counts.items():
                whole = self.mean(f"{name}_found", group)
                positions = rows.loc[rows["kind"].map(COUNTED_AS) == name, "position"]
                listed = np.bincount(positions, minlength=len(seeds)) / np.maximum(seeds, 1)
                mean = np.where(np.isnan(whole), listed, whole).clip(0)
                by_split[split_of(group)] = np.ceil(mean.round(6)).astype(int)
        return counts

    def rows(self, most: int) -> list[list[dict[str, Any]]]:
        """For each class, so many rows to look at of each kind and split.

        Those that more seeds name come first. Seeds may have splits of their own, so a row is known
        by its id, or else has the seed whose number it is.
        """
        by_class: list[list[dict[str, Any]]] = [[] for _ in range(self.source.sizes.shape[1])]
        for group in self.splits:
            rows = self._entries("rows", group)
            rows["identity"] = rows["id"].astype("string").fillna(rows["row"].astype("string"))
            same_row = ["position", "kind", "identity"]
            rows["votes"] = rows.groupby(same_row)["seed"].transform("nunique")
            rows = rows.sort_values("votes", ascending=False, kind="stable")
            rows = rows.drop_duplicates(same_row).groupby(["position", "kind"]).head(most)
            shown = [*ROWS.columns, *(["seed"] if len(group.seeds) > 1 else [])]
            for c, entry in zip(rows["position"], rows[shown].to_dict("records"), strict=True):
                known = {name: value for name, value in entry.items() if pd.notna(value)}
                by_class[c].append(known | {"split": split_of(group)})
        return by_class

    def _entries(self, table: str, group: Group) -> pd.DataFrame:
        """Those of one group. `position` is that of each one's class among the labels."""
        entries = self.tables(table)
        for axis, value in group.axes.items():
            entries = entries[entries[axis] == value]
        labels = pd.Index(self.dataset["label"].values.ravel())
        return entries.assign(position=labels.get_indexer(entries["label"]))

    def rival_hits(self) -> tuple[int, int]:
        """The classes whose rival is a commonest held-out confusion, and those with any."""
        counts = [Counter[str]() for _ in range(self.source.sizes.shape[1])]
        for group in self.held_out[:1]:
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
        entries["score"] = 1 / (1 + entries.groupby(["position", "seed"]).cumcount())
        entries["share"] /= seeds[entries["position"]]
        pairs = entries.groupby(["position", "rival"], sort=False)[["score", "share"]].sum()
        best = pairs.sort_values(["score", "share"], ascending=False, kind="stable")["share"]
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
        columns["is_surprise"] = self.estimates.is_surprise
        why = self._entries("reasons", group).query("measure == 'purity'")
        notes = why.groupby("position")["reason"].first().reindex(table.index, fill_value="")
        return table.join(pd.DataFrame(columns)).join(self._belongs_to()).assign(note=notes)

    def _belongs_to(self) -> pd.DataFrame:
        """By position: the class that most of its wrong labels belong to, and that one's share."""
        if NOISE_MATRIX.name not in table_names(self.dataset):
            return pd.DataFrame(columns=list(NOISE_MATRIX.columns))
        entries = self._entries(NOISE_MATRIX.name, self.source)
        entries["share"] /= (self.source.sizes > 0).sum(axis=0)[entries["position"]]
        pairs = entries.groupby(["position", "belongs_to"], as_index=False)["share"].sum()
        return pairs.sort_values("share").groupby("position").last()


def _accuracy(group: Group) -> np.ndarray:
    return np.clip(mean_over_seeds(group.accuracy, np.isfinite(group.accuracy)), 0, 1)


def _weakest_first(table: pd.DataFrame) -> pd.DataFrame:
    """By the estimate, or else by risk. A class that was never trained on leads."""
    table = table.sort_values("risk", ascending=False, kind="stable", na_position="first")
    estimates = table["estimate"].where(table["n_samples"] > 0, -1)
    return table.iloc[np.argsort(estimates.to_numpy(), kind="stable")]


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
            by_place[place] = max(by_place.get(place, group), group, key=_as_a_source)
        for source in by_place.values():
            splits = _of_each_split(source, [everyone[i] for i in members])
            held_out = [each for each in splits if not each.accuracy_from and not each.no_accuracy]
            held_out.sort(key=lambda each: (not each.same_rows, to_report(split_of(each))))
            splits.sort(key=lambda each: each is not source)
            models.append(Diagnosis(dataset, tables, source, splits, held_out))
    return models


def _as_a_source(group: Group) -> tuple[bool, int]:
    """The largest split, unless it is a set such as `ood`."""
    return role_of(split_of(group)) is not Role.OTHER, int(group.sizes.sum())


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
    """One row per model and class, the weakest first."""
    table = pd.concat([each.table for each in diagnoses(dataset)])
    return _weakest_first(table).reset_index(drop=True)
