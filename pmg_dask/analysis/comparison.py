"""Two models, layers or epochs, compared class by class."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmg_dask._base.axes import describe
from pmg_dask._base.splits import to_report
from pmg_dask._base.validation import unknown
from pmg_dask.analysis import formulas, resampling
from pmg_dask.analysis.final_runs import at_the_end, by_model
from pmg_dask.analysis.groups import Group, groups, mean_over_seeds, measure_names
from pmg_dask.analysis.resampling import Interval
from pmg_dask.errors import InputError

type Side = str | int | Mapping[str, Any]

_NAMED = 3
_ALIKE = 0.9  # sizes within this ratio count as one
_NO_INTERVAL = Interval(math.nan, math.nan, math.nan, math.nan)


@dataclass(frozen=True)
class Comparison:
    """Two groups. Each difference is the second's value less the first's."""

    first: Group
    second: Group
    labels: np.ndarray
    measures: Sequence[str]
    judged: tuple[Group, Group]  # those that each side's accuracy is of
    unequal: frozenset[str]  # the measures that would differ by sample size alone
    points: int = 0  # of a class, if both were measured again for that reason

    UNEQUAL = (
        "the sides have unequal numbers of rows, and it changes with those. Measure samples of "
        "one size, or compare the folder of a sweep whose store is there"
    )

    @property
    def splits(self) -> list[str]:
        """Those that the accuracies are of."""
        return [str(each.axes.get("split", "")) for each in self.judged]

    @property
    def shared_axes(self) -> dict[str, Any]:
        return {a: value for a, value in self.first.axes.items() if self.second.axes[a] == value}

    @property
    def same_networks(self) -> bool:
        """Layers and epochs of one training share a seed. Two models' seeds are unrelated."""
        return self.first.axes.get("model") == self.second.axes.get("model")

    def values(self, measure: str) -> tuple[np.ndarray, np.ndarray]:
        """For each side, of shape (seeds, labels), and NaN unless both have the class."""
        a, b = (
            judge.values["accuracy"]
            if measure == "accuracy"
            else np.where(group.counted(measure), group.values[measure], np.nan)
            for group, judge in zip((self.first, self.second), self.judged, strict=True)
        )
        both = np.isfinite(a) & np.isfinite(b)
        if not self.same_networks or not both.any():
            both = np.isfinite(a).any(axis=0) & np.isfinite(b).any(axis=0)
        return np.where(both, a, np.nan), np.where(both, b, np.nan)

    def by_class(self, measure: str) -> pd.DataFrame:
        """A row for each class that both have, the largest change first."""
        a, b = (mean_over_seeds(x, np.isfinite(x)) for x in self.values(measure))
        columns = {"measure": measure, "label": self.labels, "a": a, "b": b, "difference": b - a}
        frame = pd.DataFrame(self.shared_axes | columns).dropna(subset="difference")
        frame = frame.sort_values("difference", key=lambda x: -x.abs(), kind="stable")
        return frame.assign(difference=np.nan) if measure in self.unequal else frame

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self._row(name) for name in ["accuracy", *self.measures])

    def _row(self, measure: str) -> dict[str, Any]:
        a, b = self.values(measure)
        seeds = [np.isfinite(x).any(axis=1) for x in (a, b)]
        paired = self.same_networks and bool((seeds[0] == seeds[1]).all())
        changes = self.by_class(measure)
        difference = _NO_INTERVAL
        if len(changes) and measure not in self.unequal:
            difference = resampling.paired_difference(a[seeds[0]], b[seeds[1]], paired)
        row = self.shared_axes | {"measure": measure}
        row |= {"mean_a": changes["a"].mean(), "mean_b": changes["b"].mean()}
        row |= dict(zip(["difference", "ci_low", "ci_high", "p_value"], difference, strict=True))
        row |= {"n_classes": len(changes), "seeds_a": seeds[0].sum(), "seeds_b": seeds[1].sum()}
        for name, sign in ("rose_most", 1), ("fell_most", -1):
            moved = changes.loc[sign * changes["difference"] > 0, "label"]
            row[name] = ", ".join(map(str, moved[:_NAMED]))
        row |= self._correlations(measure, a, b, paired)
        splits = [each.axes.get("split", "") for each in (self.first, self.second)]
        row["split_a"], row["split_b"] = self.splits if measure == "accuracy" else splits
        return row | {"note": self.UNEQUAL if measure in self.unequal else ""}

    def _correlations(
        self, measure: str, a: np.ndarray, b: np.ndarray, paired: bool
    ) -> dict[str, float]:
        """Each side's r with its own accuracy, on the classes that both have."""
        names = ["r_a", "r_b", "r_difference", "r_ci_low", "r_ci_high", "r_p_value"]
        sides = list(zip((a, b), self.values("accuracy"), strict=True))
        classes = np.all([np.isfinite(x + y).any(axis=0) for x, y in sides], axis=0)
        if measure == "accuracy" or classes.sum() <= formulas.LEAST:
            return dict.fromkeys(names, math.nan)
        first, second = ((x[:, classes], y[:, classes]) for x, y in sides)
        r_a, r_b, difference = resampling.difference_of_correlations(first, second, paired)
        return dict(zip(names, [r_a, r_b, *difference], strict=True))


def comparisons(dataset: xr.Dataset, first: Side, second: Side) -> list[Comparison]:
    """One for each dataset, and for each model if neither side names one.

    An axis that neither side names is at each model's last layer or epoch, and on the training
    split if both have it.
    """
    everyone = groups(dataset, also=["risk", "accuracy", "n_measured", "n_samples"])
    wanted = [_parse(side, everyone) for side in (first, second)]
    if wanted[0] == wanted[1]:
        raise InputError(f"both sides are {describe(wanted[0])}: name two different ones")
    named = wanted[0].keys() | wanted[1].keys()
    sides = [_matching(everyone, each) for each in wanted]
    free = [axis for axis in ("dataset", "model", "split") if axis not in named]
    chosen: dict[object, list[tuple[Group, Group]]] = {}
    for a in sides[0]:
        for b in sides[1]:
            if a is not b and all(a.axes.get(axis) == b.axes.get(axis) for axis in free):
                key = tuple(each.axes.get(axis) for each in (a, b) for axis in ("dataset", "model"))
                chosen.setdefault(key, []).append((a, b))
    if not chosen:
        raise InputError(
            f"{describe(wanted[0])} and {describe(wanted[1])} have no dataset, model and split in "
            "common: name those too, as in model=vit,split=test"
        )
    measures = measure_names(dataset) + (["risk"] if "risk" in dataset else [])
    labels = dataset["label"].values.ravel()
    compared = []
    for pairs in chosen.values():
        a, b = min(pairs, key=_preference)
        seeds = np.union1d(a.seeds, b.seeds)
        judged = _judged(a, b, everyone, "split" in named)
        on_both = judged[0].over(seeds), judged[1].over(seeds)
        unequal = frozenset(name for name in measures if _differ_in_size(a, b, name))
        compared.append(
            Comparison(a.over(seeds), b.over(seeds), labels, measures, on_both, unequal)
        )
    return compared


def _judged(a: Group, b: Group, everyone: Sequence[Group], is_named: bool) -> tuple[Group, Group]:
    """A split that is named gives its own accuracy, and otherwise a held-out one that both have."""
    if is_named:
        return a, b
    ours, theirs = (
        {
            each.axes.get("split", ""): each
            for each in everyone
            if each.axes | {"split": ""} == side.axes | {"split": ""}
            and not (each.accuracy_from or each.no_accuracy)
        }
        or {"": replace(side, values={"accuracy": side.accuracy})}  # which is NaN
        for side in (a, b)
    )
    shared = ours.keys() & theirs.keys()
    return ours[min(shared or ours, key=to_report)], theirs[min(shared or theirs, key=to_report)]


def _differ_in_size(a: Group, b: Group, measure: str) -> bool:
    """Purity and risk rest on all a run's rows, and most other measures on each class's sample."""
    sees_the_run = measure in ("purity", "risk")
    if measure in a.any_size and not sees_the_run:
        return False
    sizes = [
        np.fmax.reduce(x.values["n_samples" if sees_the_run else "n_measured"]) for x in (a, b)
    ]
    both = (sizes[0] > 0) & (sizes[1] > 0)
    totals = sorted(each[both].sum() for each in sizes)
    return bool(totals[0] < _ALIKE * totals[1])


def _preference(pair: tuple[Group, Group]) -> tuple[int, ...]:
    have_accuracy = not any(each.no_accuracy for each in pair)
    return not have_accuracy, *to_report(pair[0].axes.get("split", ""))


def _parse(side: Side, everyone: Sequence[Group]) -> dict[str, str]:
    """A side's place, from a mapping, from text such as `model=vit,epoch=10`, or from one value."""
    known = {axis: {str(each.axes[axis]) for each in everyone} for axis in everyone[0].axes}
    if not isinstance(side, Mapping):
        axes = [axis for axis, values in known.items() if str(side) in values]
        if len(axes) > 1 and "model" not in axes:
            raise InputError(
                f"{side} is a {' and a '.join(axes)}: say which, as in {axes[0]}={side}"
            )
        if axes:
            return {"model" if "model" in axes else axes[0]: str(side)}
        if "=" not in str(side):
            values = sorted(set().union(*known.values()) - {""})
            raise unknown("model, layer or epoch", str(side), values)
        side = dict(part.strip().partition("=")[::2] for part in str(side).split(","))
    place = {axis.strip(): str(value).strip() for axis, value in side.items()}
    for axis, value in place.items():
        if axis not in known:
            raise unknown("axis to compare along", axis, known)
        if value not in known[axis]:
            raise unknown(axis, value, sorted(known[axis]))
    return place


def _matching(everyone: Sequence[Group], place: Mapping[str, str]) -> list[Group]:
    there = [each for each in everyone if all(str(each.axes[a]) == place[a] for a in place)]
    if not there:
        raise InputError(f"no run has {describe(place)}")
    last = []
    for members in by_model(there):
        members, unordered = at_the_end(there, members)
        if unordered:
            axis, axes = unordered[0], there[members[0]].axes
            raise InputError(
                f"the order of the {axis}s of {axes.get('model')} is unknown: name one, as in "
                f"{','.join(f'{a}={v}' for a, v in {**place, axis: axes[axis]}.items())}"
            )
        last += [there[i] for i in members]
    return last
