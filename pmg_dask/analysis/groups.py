"""Pairing each measure with accuracy. The class is the unit, so seeds are averaged first."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pmg_dask._base.axes import AXES, is_training
from pmg_dask.analysis import formulas
from pmg_dask.errors import InputError

LOG_SIZE = "log_class_size"
"""A baseline that results do not hold, since it follows from the counts of rows."""

LOG_SIZE_MEANING = "Baseline: natural logarithm of the class's usable rows"

_REQUIRED = ("accuracy", "n_samples", "comparable", "held_out")
_OPTIONAL = ("n_usable", "same_rows", "layer_depth")  # results of format 1 lack them
_UNEQUAL = 1.2  # between the sizes at the ninth and at the first decile


class Pairs(NamedTuple):
    """The points that one correlation rests on: a measure and the accuracy, a point per class."""

    classes: np.ndarray  # positions on the label axis
    values: np.ndarray
    accuracies: np.ndarray

    def obstacle(self) -> str:
        """Why there is no correlation, or nothing if there is one."""
        if len(self.classes) < formulas.LEAST:
            return f"fewer than {formulas.LEAST} classes have a value and enough rows to compare"
        for what, x in ("the measure", self.values), ("accuracy", self.accuracies):
            if formulas.is_constant(x):
                return f"{what} is the same for every class"
        return ""

    def pearson(self) -> float:
        return formulas.pearson(self.values, self.accuracies)

    def among(self, classes: np.ndarray) -> Pairs:
        if len(classes) == len(self.classes) and (classes == self.classes).all():
            return self
        kept = np.isin(self.classes, classes)
        return Pairs(self.classes[kept], self.values[kept], self.accuracies[kept])


@dataclass(frozen=True)
class Group:
    """One model, at one place on each of the other axes. Arrays have shape (seeds, labels)."""

    axes: dict[str, Any]
    sizes: np.ndarray  # usable rows, and 0 where a run lacks the class
    comparable: np.ndarray
    accuracy: np.ndarray  # held out, and NaN where there is none
    accuracy_from: str  # the split that lent it, if this one has none
    no_accuracy: str  # why no class has one, if that is so
    same_rows: bool  # whether it was counted on the rows that were measured
    depth: float  # of the layer in its network, or NaN
    values: dict[str, np.ndarray]
    errors: dict[str, np.ndarray]  # the standard errors of those values that have them
    any_size: frozenset[str]  # the measures that take classes without the common size too
    _pairs: dict[str, Pairs] = field(default_factory=dict)

    @cached_property
    def classes(self) -> np.ndarray:
        """The positions on the label axis of those that any seed has."""
        return np.flatnonzero((self.sizes > 0).any(axis=0))

    @cached_property
    def class_sizes(self) -> np.ndarray:
        """The usable rows of each of `classes`, averaged over the seeds that have it."""
        return _mean_sizes(self.sizes)

    @cached_property
    def unequal(self) -> bool:
        """Whether the sizes differ, in more than a few classes."""
        return _are_unequal(self.class_sizes)

    def counted(self, measure: str) -> np.ndarray:
        """The cells in which a measure can be compared with other classes'."""
        known = np.isfinite(self.values[measure])
        return known if measure in self.any_size else known & self.comparable

    def pairs(self, measure: str) -> Pairs:
        """Both are averaged over the seeds in which both are known."""
        if measure not in self._pairs:
            cells = self.counted(measure) & np.isfinite(self.accuracy)
            classes = np.flatnonzero(cells.any(axis=0))
            x, y = (mean_over_seeds(each, cells) for each in (self.values[measure], self.accuracy))
            self._pairs[measure] = Pairs(classes, x[classes], y[classes])
        return self._pairs[measure]

    def pairs_by_seed(self, measure: str) -> Iterator[Pairs]:
        cells = self.counted(measure) & np.isfinite(self.accuracy)
        for x, y, kept in zip(self.values[measure], self.accuracy, cells, strict=True):
            yield Pairs(np.flatnonzero(kept), x[kept], y[kept])

    def reliability(self, measure: str) -> float:
        """The share of the variance between a run's classes that is not sampling noise."""
        if measure not in self.errors:
            return np.nan
        cells = self.counted(measure) & np.isfinite(self.errors[measure])
        noise = spread = 0.0
        for x, errors, kept in zip(self.values[measure], self.errors[measure], cells, strict=True):
            if kept.sum() >= formulas.LEAST:
                noise += np.mean(errors[kept] ** 2)
                spread += x[kept].var(ddof=1)
        return max(0.0, 1 - noise / spread) if spread else np.nan

    def covers(self, measure: str) -> bool:
        """Whether at least half the classes enter the measure's correlation."""
        return measure in self.values and 2 * len(self.pairs(measure).classes) >= len(self.classes)


def mean_over_seeds(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Each class's mean over its counted cells, or NaN if it has none.

    If classes have different seeds, those of a seed with high values and high accuracy would stand
    out in both. So each seed's offset, by least squares, is taken off first.
    """
    values, per_class = np.where(counted, values, 0), counted.sum(axis=0)
    weights = counted / np.maximum(per_class, 1)
    means = values.sum(axis=0) / np.maximum(per_class, 1)
    if (per_class[per_class > 0] < counted.any(axis=1).sum()).any():
        overlaps = np.diag(counted.sum(axis=1)) - weights @ counted.T
        offsets = np.linalg.lstsq(overlaps, (values - means * counted).sum(axis=1), rcond=1e-9)[0]
        means -= offsets @ weights
    return np.where(per_class > 0, means, np.nan)


def with_selected_axes(dataset: xr.Dataset) -> xr.Dataset:
    """Give back their dimensions to the axes on which a user has picked one value."""
    picked = [axis for axis in AXES if axis in dataset.coords and axis not in dataset.dims]
    return dataset.expand_dims(picked)


def cells_of(dataset: xr.Dataset, group: Group, name: str) -> np.ndarray:
    """Any variable of the results within a group, of shape (seeds, labels)."""
    cells = dataset[name].sel(group.axes)
    cells = cells.expand_dims([axis for axis in ("seed", "label") if axis not in cells.dims])
    return cells.transpose("seed", "label").values


def parsed(text: Any, otherwise: Any) -> Any:
    """A cell of a variable that holds JSON. One without is empty, or NaN after a merge."""
    return json.loads(text) if text and isinstance(text, str) else otherwise


def measure_names(dataset: xr.Dataset) -> list[str]:
    return [name for name in dataset.attrs.get("measures", "").split() if name in dataset]


def group_axes(dataset: xr.Dataset) -> list[str]:
    return [str(axis) for axis in dataset["accuracy"].dims if axis not in ("seed", "label")]


def short_names(places: Sequence[Mapping[str, Any]], without: Collection[str] = ()) -> list[str]:
    """A name for each group: its model, and its place on the axes in which the groups differ."""
    shown = {"model"} | {a for place in places for a in place if place[a] != places[0][a]}
    return [
        ", ".join(
            f"{axis} {value}" if axis in ("layer", "epoch") else str(value)
            for axis, value in place.items()
            if value != "" and axis in shown - set(without)
        )
        or "all"
        for place in places
    ]


def groups(dataset: xr.Dataset, also: Sequence[str] = ()) -> list[Group]:
    """The groups that hold any class. Beside the measures, they have the variables `also`."""
    names = list(dict.fromkeys([*measure_names(dataset), *(n for n in also if n in dataset)]))
    if not set(_REQUIRED) <= set(dataset) or not names:
        raise InputError("this is not a Dataset of results from analyze, sweep or open_results")
    dataset = dataset.expand_dims([axis for axis in ("seed", "label") if axis not in dataset.dims])
    axes, like = group_axes(dataset), dataset["accuracy"].variable
    arrays = {
        name: dataset.variables[name].set_dims(like.sizes).transpose(*axes, "seed", "label").values
        for name in (*_REQUIRED, *_OPTIONAL, *names, *(f"{name}_se" for name in names))
        if name in dataset
    }
    sizes = np.nan_to_num(arrays.get("n_usable", arrays["n_samples"]))
    held_out = np.where(arrays["held_out"] == 1, arrays["accuracy"], np.nan)
    coords = {axis: dataset[axis].values.tolist() for axis in axes}
    any_size = frozenset([*dataset.attrs.get("any_size", "").split(), LOG_SIZE])
    all_groups = []
    for index in map(tuple, np.argwhere((sizes > 0).any(axis=(-2, -1)))):
        place = {axis: coords[axis][i] for axis, i in zip(axes, index, strict=True)}
        present = sizes[index] > 0
        accuracy, lender, why = held_out[index], "", ""
        if np.isnan(accuracy).all() and "split" in axes:
            lender, accuracy = _borrow(held_out, index, axes.index("split"), coords["split"])
        if np.isnan(accuracy).all():
            why = "the runs have no predictions"
            if np.isfinite(arrays["accuracy"][index]).any():
                why = "training accuracy is not used, and no held-out split has predictions"
        same_rows = not (lender or why or is_training(place.get("split", "")))
        if "same_rows" in arrays:
            same_rows = same_rows and bool((arrays["same_rows"][index] == 1).any())
        depths = arrays["layer_depth"][index] if "layer_depth" in arrays else np.full(1, np.nan)
        values = {name: arrays[name][index] for name in names}
        if _are_unequal(_mean_sizes(sizes[index])):
            values[LOG_SIZE] = np.log(np.where(present, sizes[index], np.nan))
        group = Group(
            axes=place,
            sizes=sizes[index],
            comparable=arrays["comparable"][index] == 1,
            accuracy=accuracy,
            accuracy_from=lender,
            no_accuracy=why,
            same_rows=same_rows,
            depth=float(np.fmax.reduce(depths, axis=None)),
            values=values,
            errors={name: arrays[f"{name}_se"][index] for name in names if f"{name}_se" in arrays},
            any_size=any_size,
        )
        all_groups.append(group)
    return all_groups


def _mean_sizes(sizes: np.ndarray) -> np.ndarray:
    seeds = (sizes > 0).sum(axis=0)
    return sizes.sum(axis=0)[seeds > 0] / seeds[seeds > 0]


def _are_unequal(sizes: np.ndarray) -> bool:
    ordered, few = np.sort(sizes), len(sizes) // 10
    return bool(ordered[-1 - few] >= _UNEQUAL * ordered[few])


def _borrow(
    held_out: np.ndarray, index: tuple[int, ...], at: int, splits: list[str]
) -> tuple[str, np.ndarray]:
    """The same models' accuracy on a split that they were not trained on, the test split first."""
    for i, split in sorted(enumerate(splits), key=lambda entry: "test" not in entry[1].lower()):
        other = held_out[(*index[:at], i, *index[at + 1 :])]
        if np.isfinite(other).any():
            return split, other
    return "", held_out[index]
