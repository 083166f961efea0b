"""Correlating the measures with accuracy. The class is the unit."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmg_dask.errors import InputError

PERMUTATIONS = 9_999
LEAST_CLASSES = 4

_NUMBERS = ("pearson_r", "ci_low", "ci_high", "p_value", "p_holm", "spearman_rho")


@dataclass(frozen=True)
class Pairs:
    """The points that one correlation rests on: a measure and the accuracy, averaged over seeds."""

    labels: np.ndarray
    values: np.ndarray
    accuracies: np.ndarray

    def obstacle(self) -> str:
        """Why there is no correlation, or nothing if there is one."""
        if len(self.labels) < LEAST_CLASSES:
            return f"fewer than {LEAST_CLASSES} classes have a value"
        for what, x in ("the measure", self.values), ("accuracy", self.accuracies):
            if np.ptp(x) <= 1e-12 * np.abs(x).max():
                return f"{what} is the same for every class"
        return ""

    def pearson(self) -> float:
        return _pearson(self.values, self.accuracies)


@dataclass(frozen=True)
class Group:
    """One model, at one place on each of the other axes."""

    axes: dict[str, Any]
    classes: int
    accuracy_split: str
    no_accuracy: str  # why no class has one, if that is so
    pairs: dict[str, Pairs]


def measure_names(dataset: xr.Dataset) -> list[str]:
    return [name for name in dataset.attrs.get("measures", "").split() if name in dataset]


def short_names(places: Sequence[Mapping[str, Any]]) -> list[str]:
    """A name for each group: its model, and its place on the axes in which the groups differ."""
    names = []
    for place in places:
        words = [
            f"{axis} {value}" if axis in ("layer", "epoch") else str(value)
            for axis, value in place.items()
            if value != "" and (axis == "model" or any(value != other[axis] for other in places))
        ]
        names.append(", ".join(words) or "all")
    return names


def groups(dataset: xr.Dataset) -> Iterator[Group]:
    """The groups that hold any class."""
    if not {"accuracy", "n_samples", "comparable"} <= set(dataset) or not measure_names(dataset):
        raise InputError("this is not a Dataset of results from analyze, sweep or open_results")
    dataset = dataset.expand_dims([axis for axis in ("seed", "label") if axis not in dataset.dims])
    axes = _group_axes(dataset)
    numbers = dataset[["accuracy", "n_samples", "comparable", *measure_names(dataset)]]
    arrays = {name: x.transpose(*axes, "seed", "label").values for name, x in numbers.items()}
    for index in np.ndindex(*(dataset.sizes[axis] for axis in axes)):
        present = (arrays["n_samples"][index] > 0).any(axis=0)
        if not present.any():
            continue
        place = {axis: dataset[axis].values[i] for axis, i in zip(axes, index, strict=True)}
        split = str(place.get("split", dataset["split"].values if "split" in dataset else ""))
        accuracy, why = arrays["accuracy"][index], "the runs have no predictions"
        if _is_training(split):
            split, accuracy = _held_out(dataset, arrays["accuracy"], axes, index)
            why = "training accuracy is not used, and no held-out split has predictions"
        usable = (arrays["comparable"][index] == 1) & np.isfinite(accuracy)
        pairs = {
            name: _average(dataset["label"].values, arrays[name][index], accuracy, usable)
            for name in measure_names(dataset)
        }
        why = "" if np.isfinite(accuracy).any() else why
        yield Group(place, int(present.sum()), split, why, pairs)


def correlate(dataset: xr.Dataset, *, random_seed: int = 0) -> xr.Dataset:
    """Correlate each measure with accuracy across classes, after averaging both over seeds.

    The result runs over `measure`, `model` and any other axes. It holds Pearson's r with Fisher's
    95% interval, a two-sided permutation p-value, Holm's correction of that across the measures,
    and Spearman's ρ. Where there is no r, `note` says why.
    """
    found = list(groups(dataset))
    coords = {axis: dataset[axis].values for axis in _group_axes(dataset)}
    coords["measure"] = np.array(measure_names(dataset), object)
    blank = dict.fromkeys(_NUMBERS, np.nan) | {"n_classes": 0, "n_left_out": 0, "note": ""}
    if "split" in dataset.coords:
        blank["accuracy_split"] = ""
    shape = [len(values) for values in coords.values()]
    arrays = {k: np.full(shape, v, object if v == "" else None) for k, v in blank.items()}
    for group in found:
        index = tuple(list(coords[axis]).index(value) for axis, value in group.axes.items())
        for i, row in enumerate(_correlate_group(group, random_seed)):
            for name in row.keys() & arrays.keys():
                arrays[name][(*index, i)] = row[name]
    return xr.Dataset({name: (list(coords), array) for name, array in arrays.items()}, coords)


def _group_axes(dataset: xr.Dataset) -> list[str]:
    return [str(axis) for axis in dataset["accuracy"].dims if axis not in ("seed", "label")]


def _is_training(split: str) -> bool:
    return re.search("(?<![a-z])train", split.lower()) is not None


def _held_out(
    dataset: xr.Dataset, accuracy: np.ndarray, axes: list[str], index: tuple[int, ...]
) -> tuple[str, np.ndarray]:
    """The same models' accuracy on a split that they were not trained on, the test split first."""
    if "split" in axes:
        at = axes.index("split")
        splits = enumerate(map(str, dataset["split"].values))
        for i, split in sorted(splits, key=lambda entry: "test" not in entry[1].lower()):
            other = accuracy[(*index[:at], i, *index[at + 1 :])]
            if not _is_training(split) and np.isfinite(other).any():
                return split, other
    return "", np.full_like(accuracy[index], np.nan)


def _average(labels: np.ndarray, x: np.ndarray, accuracy: np.ndarray, usable: np.ndarray) -> Pairs:
    usable = usable & np.isfinite(x)
    seeds = usable.sum(axis=0)
    kept = seeds > 0
    means = [np.sum(v, axis=0, where=usable)[kept] / seeds[kept] for v in (x, accuracy)]
    return Pairs(labels[kept], *means)


def _correlate_group(group: Group, random_seed: int) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    alike: dict[bytes, list[tuple[dict[str, Any], Pairs]]] = {}  # these share their permutations
    for pairs in group.pairs.values():
        n = len(pairs.labels)
        note = group.no_accuracy or pairs.obstacle()
        row = {"n_classes": n, "n_left_out": group.classes - n, "note": note}
        rows.append(row | {"accuracy_split": group.accuracy_split})
        if not note:
            ranks = [pd.Series(v).rank().to_numpy() for v in (pairs.values, pairs.accuracies)]
            r, rho = pairs.pearson(), _pearson(*ranks)
            low, high = _interval(r, n)
            rows[-1] |= {"pearson_r": r, "ci_low": low, "ci_high": high, "spearman_rho": rho}
            alike.setdefault(pairs.accuracies.tobytes(), []).append((rows[-1], pairs))
    for members in alike.values():
        x = np.array([_unit(pairs.values) for _, pairs in members])
        p_values = _permutation_p(x, _unit(members[0][1].accuracies), random_seed)
        for (row, _), p in zip(members, p_values, strict=True):
            row["p_value"] = p
    tested = sorted((row for row in rows if "p_value" in row), key=lambda row: row["p_value"])
    highest = 0.0
    for rank, row in enumerate(tested):
        highest = row["p_holm"] = max(highest, min(1.0, (len(tested) - rank) * row["p_value"]))
    return rows


def _unit(x: np.ndarray) -> np.ndarray:
    x = x - x.mean()
    x /= np.abs(x).max()
    return x / np.linalg.norm(x)


def _pearson(x: np.ndarray, y: np.ndarray) -> float:
    return float(np.clip(_unit(x) @ _unit(y), -1, 1))


def _interval(r: float, n: int) -> tuple[float, float]:
    if abs(r) == 1:
        return r, r
    half = NormalDist().inv_cdf(0.975) / math.sqrt(n - 3)
    return math.tanh(math.atanh(r) - half), math.tanh(math.atanh(r) + half)


def _permutation_p(x: np.ndarray, y: np.ndarray, random_seed: int) -> np.ndarray:
    """For each row of `x`, how often shuffling `y` gives an |r| as large as the observed one."""
    rng = np.random.default_rng(random_seed)
    observed = np.abs(x @ y) - 1e-12
    extreme = np.ones(len(x))
    step = max(1, 2**20 // len(y))
    for start in range(0, PERMUTATIONS, step):
        shuffled = rng.permuted(np.tile(y, (min(step, PERMUTATIONS - start), 1)), axis=1)
        extreme += (np.abs(shuffled @ x.T) >= observed).sum(axis=0)
    return extreme / (PERMUTATIONS + 1)
