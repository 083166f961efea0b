"""Pairing each measure with accuracy, and correlating them. The class is the unit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pmg_dask.analysis import formulas
from pmg_dask.errors import InputError

PERMUTATIONS = 9_999
CONTROLS = ("variance", "nearest_mean_distance")
"""What a partial correlation holds fixed."""

_ABOUT = ("accuracy", "n_samples", "comparable", "held_out")
_BLANK: dict[str, Any] = {
    **dict.fromkeys(["pearson_r", "ci_low", "ci_high", "p_value"], np.nan),
    **dict.fromkeys(["n_classes", "n_left_out"], 0),
    **dict.fromkeys(["p_holm", "spearman_rho", "seed_r_low", "seed_r_high"], np.nan),
    **dict.fromkeys(["partial_r", "partial_ci_low", "partial_ci_high"], np.nan),
    **dict.fromkeys(["accuracy_from", "note"], ""),
}


@dataclass(frozen=True)
class Pairs:
    """The points that one correlation rests on: a measure and the accuracy, averaged over seeds."""

    classes: np.ndarray  # positions on the label axis
    values: np.ndarray
    accuracies: np.ndarray

    def obstacle(self) -> str:
        """Why there is no correlation, or nothing if there is one."""
        if len(self.classes) < formulas.LEAST:
            return f"fewer than {formulas.LEAST} classes have a value"
        for what, x in ("the measure", self.values), ("accuracy", self.accuracies):
            if formulas.is_constant(x):
                return f"{what} is the same for every class"
        return ""

    def pearson(self) -> float:
        return formulas.pearson(self.values, self.accuracies)


@dataclass(frozen=True)
class Group:
    """One model, at one place on each of the other axes. Arrays have shape (seeds, labels)."""

    axes: dict[str, Any]
    present: np.ndarray
    comparable: np.ndarray
    accuracy: np.ndarray  # held out, and NaN where there is none
    accuracy_from: str  # the split that lent it, if this one has none
    no_accuracy: str  # why no class has one, if that is so
    values: dict[str, np.ndarray]

    def pairs(self, measure: str, seeds: slice = slice(None)) -> Pairs:
        """Both are averaged over the seeds in which both are known."""
        x, y = self.values[measure][seeds], self.accuracy[seeds]
        usable = self.comparable[seeds] & np.isfinite(x) & np.isfinite(y)
        counts = usable.sum(axis=0)
        classes = np.flatnonzero(counts)
        means = [np.sum(v, axis=0, where=usable)[classes] / counts[classes] for v in (x, y)]
        return Pairs(classes, *means)


def measure_names(dataset: xr.Dataset) -> list[str]:
    return [name for name in dataset.attrs.get("measures", "").split() if name in dataset]


def short_names(places: Sequence[Mapping[str, Any]]) -> list[str]:
    """A name for each group: its model, and its place on the axes in which the groups differ."""
    shown = {"model"} | {a for place in places for a in place if place[a] != places[0][a]}
    return [
        ", ".join(
            f"{axis} {value}" if axis in ("layer", "epoch") else str(value)
            for axis, value in place.items()
            if value != "" and axis in shown
        )
        or "all"
        for place in places
    ]


def groups(dataset: xr.Dataset) -> Iterator[Group]:
    """The groups that hold any class."""
    names = measure_names(dataset)
    if not set(_ABOUT) <= set(dataset) or not names:
        raise InputError("this is not a Dataset of results from analyze, sweep or open_results")
    dataset = dataset.expand_dims([axis for axis in ("seed", "label") if axis not in dataset.dims])
    axes = _group_axes(dataset)
    arrays = {n: dataset[n].transpose(*axes, "seed", "label").values for n in (*_ABOUT, *names)}
    held_out = np.where(arrays["held_out"] == 1, arrays["accuracy"], np.nan)
    coords = {axis: dataset[axis].values.tolist() for axis in axes}
    for index in map(tuple, np.argwhere((arrays["n_samples"] > 0).any(axis=(-2, -1)))):
        place = {axis: coords[axis][i] for axis, i in zip(axes, index, strict=True)}
        present = arrays["n_samples"][index] > 0
        accuracy, source, why = held_out[index], "", ""
        if np.isnan(accuracy).all() and "split" in axes:
            source, accuracy = _borrow(held_out, index, axes.index("split"), coords["split"])
        if np.isnan(accuracy).all():
            why = "the runs have no predictions"
            if np.isfinite(arrays["accuracy"][index]).any():
                why = "training accuracy is not used, and no held-out split has predictions"
        values = {name: arrays[name][index] for name in names}
        yield Group(place, present, arrays["comparable"][index] == 1, accuracy, source, why, values)


def correlate(
    dataset: xr.Dataset, *, permutations: int = PERMUTATIONS, random_seed: int = 0
) -> xr.Dataset:
    """Correlate each measure with accuracy across classes, after averaging both over seeds.

    Parameters
    ----------
    dataset : xarray.Dataset
        Results from `analyze`, `sweep` or `open_results`.
    permutations : int, default 9999
        Shuffles for each p-value. With 0 there are no p-values.
    random_seed : int, default 0
        The seed of the shuffles.

    Returns
    -------
    xarray.Dataset
        Over ``measure``, ``model`` and any other axes: ``pearson_r`` with its 95% interval
        ``ci_low`` to ``ci_high``, ``p_value``, ``p_holm``, ``spearman_rho``, ``partial_r`` and
        ``n_classes``, among others. Where there is no r, ``note`` says why.

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> rng = np.random.default_rng(0)
    >>> x, labels = rng.normal(size=(300, 16)), np.arange(300) % 6
    >>> predictions = np.where(rng.random(300) < labels / 10, 0, labels)
    >>> results = pmg.analyze(x, labels, predictions, measures="tle")
    >>> pmg.correlate(results).n_classes.item()
    6
    """
    found = list(groups(dataset))
    coords = {axis: dataset[axis].values for axis in _group_axes(dataset)}
    coords["measure"] = np.array(measure_names(dataset), object)
    shape = [len(values) for values in coords.values()]
    arrays = {k: np.full(shape, v, object if v == "" else None) for k, v in _BLANK.items()}
    shuffles = formulas.Shuffles(permutations, random_seed)
    for group in found:
        index = tuple(list(coords[axis]).index(value) for axis, value in group.axes.items())
        for i, row in enumerate(_correlate_group(group, shuffles)):
            for name, value in row.items():
                arrays[name][(*index, i)] = value
    return xr.Dataset({name: (list(coords), array) for name, array in arrays.items()}, coords)


def _group_axes(dataset: xr.Dataset) -> list[str]:
    return [str(axis) for axis in dataset["accuracy"].dims if axis not in ("seed", "label")]


def _borrow(
    held_out: np.ndarray, index: tuple[int, ...], at: int, splits: list[str]
) -> tuple[str, np.ndarray]:
    """The same models' accuracy on a split that they were not trained on, the test split first."""
    for i, split in sorted(enumerate(splits), key=lambda entry: "test" not in entry[1].lower()):
        other = held_out[(*index[:at], i, *index[at + 1 :])]
        if np.isfinite(other).any():
            return split, other
    return "", held_out[index]


def _correlate_group(group: Group, shuffles: formulas.Shuffles) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    alike: dict[bytes, list[tuple[dict[str, Any], Pairs]]] = {}  # these share their permutations
    classes = int(group.present.any(axis=0).sum())
    controls = [group.pairs(name) for name in CONTROLS if name in group.values]
    for name in group.values:
        pairs = group.pairs(name)
        n = len(pairs.classes)
        row: dict[str, Any] = {"n_classes": n, "n_left_out": classes - n}
        row |= {"accuracy_from": group.accuracy_from, "note": group.no_accuracy or pairs.obstacle()}
        rows.append(row)
        if row["note"]:
            continue
        row["pearson_r"] = pairs.pearson()
        row["ci_low"], row["ci_high"] = formulas.interval(row["pearson_r"], n)
        row["spearman_rho"] = formulas.spearman(pairs.values, pairs.accuracies)
        seeds = [group.pairs(name, slice(i, i + 1)) for i in range(len(group.present))]
        if len(each := [seed.pearson() for seed in seeds if not seed.obstacle()]) > 1:
            row["seed_r_low"], row["seed_r_high"] = min(each), max(each)
        if len(controls) == len(CONTROLS) and name not in CONTROLS:
            row |= _partial(pairs, controls)
        alike.setdefault(pairs.accuracies.tobytes(), []).append((row, pairs))
    for members in alike.values() if shuffles.count else ():
        p_values = shuffles.p_values([x.values for _, x in members], members[0][1].accuracies)
        for (row, _), p in zip(members, p_values, strict=True):
            row["p_value"] = p
    tested = [row for row in rows if "p_value" in row]
    for row, p in zip(tested, formulas.holm([row["p_value"] for row in tested]), strict=True):
        row["p_holm"] = p
    return rows


def _partial(pairs: Pairs, controls: Sequence[Pairs]) -> dict[str, float]:
    shared = pairs.classes
    for control in controls:
        shared = np.intersect1d(shared, control.classes)
    if len(shared) < formulas.LEAST + len(controls):
        return {}
    x, *given = (each.values[np.isin(each.classes, shared)] for each in (pairs, *controls))
    r = formulas.partial(x, pairs.accuracies[np.isin(pairs.classes, shared)], given)
    low, high = formulas.interval(r, len(shared) - len(controls))
    return {"partial_r": r, "partial_ci_low": low, "partial_ci_high": high}
