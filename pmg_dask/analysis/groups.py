"""Pairing each measure with accuracy. The class is the unit, so seeds are averaged first."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pmg_dask._base.axes import AXES
from pmg_dask._base.grid import blank, occupied, take
from pmg_dask._base.splits import is_training, to_report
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

    def obstacle(self, subject: str = "the measure") -> str:
        """Why there is no correlation, or nothing if there is one."""
        if len(self.classes) < formulas.LEAST:
            return f"fewer than {formulas.LEAST} classes have a value and enough rows to compare"
        for what, x in (subject, self.values), ("accuracy", self.accuracies):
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
    """One model, at one place on each of the other axes. Its 2-D arrays are (seeds, labels)."""

    axes: dict[str, Any]
    seeds: np.ndarray  # the positions on the seed axis that the arrays cover
    sizes: np.ndarray  # usable rows, and 0 where a run lacks the class
    classes: np.ndarray  # the positions on the label axis of those that any seed has
    class_sizes: np.ndarray  # the usable rows of each of them, averaged over the seeds that have it
    unequal: bool  # whether those differ, in more than a few classes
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

    def over(self, seeds: np.ndarray) -> Group:
        """The same group, with a row for each of these seeds, which include its own."""

        def widened(x: np.ndarray) -> np.ndarray:
            rows = np.full((len(seeds), x.shape[1]), blank(x.dtype), x.dtype)
            rows[np.searchsorted(seeds, self.seeds)] = x
            return rows

        return replace(
            self,
            seeds=seeds,
            sizes=widened(self.sizes),
            comparable=widened(self.comparable),
            accuracy=widened(self.accuracy),
            values={name: widened(x) for name, x in self.values.items()},
            errors={name: widened(x) for name, x in self.errors.items()},
            _pairs={},
        )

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
    return dataset.expand_dims(picked) if picked else dataset


def cells_of(dataset: xr.Dataset, group: Group, name: str) -> np.ndarray:
    """Any variable of the results within a group, of shape (seeds, labels)."""
    cells = dataset[name].sel(group.axes)
    cells = cells.expand_dims([axis for axis in ("seed", "label") if axis not in cells.dims])
    return cells.isel(seed=group.seeds).compute().transpose("seed", "label").values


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
    if "cell" in dataset.dims:
        raise InputError("this Dataset is listed by cell: read its folder with pmg.open_results")
    axes, index = group_axes(dataset), occupied(dataset["n_samples"])
    columns = {
        name: take(dataset[name], index).astype(float)
        for name in (*_REQUIRED, *_OPTIONAL, *names, *(f"{name}_se" for name in names))
        if name in dataset
    }
    if not (count := len(columns["n_samples"])):
        raise InputError("this selection of the results has no cells")
    seed_of, label_of = (index.get(axis, np.zeros(count, int)) for axis in ("seed", "label"))
    labels = dataset.sizes.get("label", 1)
    coords = {axis: dataset[axis].values.tolist() for axis in axes}
    any_size = frozenset([*dataset.attrs.get("any_size", "").split(), LOG_SIZE])

    # A model's splits cover the same seeds, so that one can lend its accuracy to another.
    by_position = {}
    for family in _alike(np.arange(count), [index[axis] for axis in axes if axis != "split"]):
        seeds, splits = np.unique(seed_of[family]), {}
        for cells in _alike(family, [index["split"]] if "split" in axes else []):
            at = np.searchsorted(seeds, seed_of[cells]), label_of[cells]
            arrays = {name: np.full((len(seeds), labels), np.nan) for name in columns}
            for name, column in columns.items():
                arrays[name][at] = column[cells]
            splits[tuple(index[axis][cells[0]] for axis in axes)] = arrays
        places = {at: {a: coords[a][i] for a, i in zip(axes, at, strict=True)} for at in splits}
        held_out = {
            places[at].get("split", ""): np.where(each["held_out"] == 1, each["accuracy"], np.nan)
            for at, each in splits.items()
        }
        for at, arrays in splits.items():
            if (arrays.get("n_usable", arrays["n_samples"]) > 0).any():
                by_position[at] = _group(places[at], seeds, arrays, held_out, names, any_size)
    return [by_position[at] for at in sorted(by_position)]


def _alike(cells: np.ndarray, positions: Sequence[np.ndarray]) -> list[np.ndarray]:
    """These cells, parted by their positions on some axes."""
    if not positions or not len(cells):
        return [cells] if len(cells) else []
    cells = cells[np.lexsort([each[cells] for each in positions])]
    changes = np.any([np.diff(each[cells]) for each in positions], axis=0)
    return np.split(cells, np.flatnonzero(changes) + 1)


def _group(
    place: dict[str, Any],
    seeds: np.ndarray,
    arrays: Mapping[str, np.ndarray],
    held_out: Mapping[str, np.ndarray],
    names: Sequence[str],
    any_size: frozenset[str],
) -> Group:
    """`held_out` has the same models' accuracy on each split, where they were not trained on it."""
    sizes = np.nan_to_num(arrays.get("n_usable", arrays["n_samples"])).astype(int)
    accuracy, lender, why = held_out[place.get("split", "")], "", ""
    lenders = [split for split, each in held_out.items() if np.isfinite(each).any()]
    if lenders and np.isnan(accuracy).all():  # it borrows, from the test split first
        lender = min(lenders, key=to_report)
        accuracy = held_out[lender]
    if not lenders:
        why = "the runs have no predictions"
        if np.isfinite(arrays["accuracy"]).any():
            why = "training accuracy is not used, and no held-out split has predictions"
    same_rows = not (lender or why or is_training(place.get("split", "")))
    if "same_rows" in arrays:
        same_rows = same_rows and bool((arrays["same_rows"] == 1).any())
    values = {name: arrays[name] for name in names}
    classes = np.flatnonzero(sizes.any(axis=0))
    class_sizes = sizes[:, classes].sum(axis=0) / np.count_nonzero(sizes[:, classes], axis=0)
    ordered, few = np.sort(class_sizes), len(classes) // 10
    unequal = bool(ordered[-1 - few] >= _UNEQUAL * ordered[few])
    if unequal:
        values[LOG_SIZE] = np.log(np.where(sizes > 0, sizes, np.nan))
    return Group(
        axes=place,
        seeds=seeds,
        sizes=sizes,
        classes=classes,
        class_sizes=class_sizes,
        unequal=unequal,
        comparable=arrays["comparable"] == 1,
        accuracy=accuracy,
        accuracy_from=lender,
        no_accuracy=why,
        same_rows=same_rows,
        depth=float(np.fmax.reduce(arrays.get("layer_depth", np.full(1, np.nan)), axis=None)),
        values=values,
        errors={name: arrays[f"{name}_se"] for name in names if f"{name}_se" in arrays},
        any_size=any_size,
    )
