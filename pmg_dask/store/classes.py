"""Sorting a run's rows into named classes."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmg_dask._base.arrays import as_array, to_host
from pmg_dask._base.axes import natural_order
from pmg_dask._base.spool import blocks
from pmg_dask.errors import InputError


@dataclass(frozen=True)
class Classes:
    """The rows of a run, grouped by class and otherwise in their given order."""

    names: list[str]  # those that label a row, then any that are only predicted
    sizes: list[int]  # one for each name that labels a row
    rows: np.ndarray  # where each row was given
    predictions: np.ndarray | None  # positions in `names`
    given_accuracies: list[float | None] | None

    @property
    def labels(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes), dtype=np.int32), self.sizes)

    def members(self) -> list[np.ndarray]:
        return np.split(self.rows, np.cumsum(self.sizes)[:-1])

    def accuracies(self) -> list[float | None]:
        if self.given_accuracies is not None:
            return self.given_accuracies
        if self.predictions is None:
            return [None] * len(self.sizes)
        labels = self.labels
        return (np.bincount(labels, self.predictions == labels) / self.sizes).tolist()


def group_rows(
    n: int, labels: Any, predictions: Any = None, class_names: Any = None, accuracy: Any = None
) -> Classes:
    """Labels may be one-hot, predictions may be logits, and `accuracy` is by class."""
    known = None
    if class_names is not None:
        if hasattr(class_names, "items"):  # numbers to names, or as torchvision has it, the reverse
            class_names = _in_order(dict(class_names.items()))
        known = _distinct([str(name) for name in _vector("class_names", class_names)])
    label_names, label_codes = _encode("labels", labels, n, known)
    names = natural_order(label_names)
    given = None if accuracy is None else _accuracies(accuracy, names, known)
    if predictions is not None:
        predictions = predictions if hasattr(predictions, "shape") else np.asarray(predictions)
        _check_columns(tuple(predictions.shape), known or names, numbered=known is None)
        predicted_names, predicted_codes = _encode("predictions", predictions, n, known)
        if len(names) > 1 and set(names).isdisjoint(predicted_names):
            raise InputError(
                f"no prediction names a class: labels look like {names[0]!r} and predictions "
                f"like {predicted_names[0]!r}; use one form for both, or give class_names"
            )
        names += natural_order(set(predicted_names) - set(names))
    position = {name: i for i, name in enumerate(names)}

    def renumber(own_names: list[str], codes: np.ndarray) -> np.ndarray:
        return np.array([position[name] for name in own_names], np.int32)[codes]

    codes = renumber(label_names, label_codes)
    rows = np.argsort(codes, kind="stable")
    predicted = None if predictions is None else renumber(predicted_names, predicted_codes)[rows]
    return Classes(names, np.bincount(codes).tolist(), rows, predicted, given)


def _vector(what: str, given: Any) -> np.ndarray:
    """A flat array of integers or of text."""
    values = to_host(as_array(given))
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise InputError(f"{what} must be a flat list, not of shape {values.shape}")
    if values.dtype.kind in "OfT":
        items = values.tolist()
        for row, item in enumerate(items):
            if isinstance(item, float) and item.is_integer():
                items[row] = int(item)
            elif not isinstance(item, str | bytes | int | np.integer):
                raise InputError(f"{what} hold {item} in row {row}: use whole numbers or text")
        values = np.array(items)
    if values.dtype.kind == "S":
        return np.strings.decode(values, "utf-8", "backslashreplace")
    return values.astype(np.int8) if values.dtype == bool else values


def _in_order(mapping: dict[Any, Any]) -> list[Any]:
    for by_number in (
        {str(k): v for k, v in mapping.items()},
        {str(v): k for k, v in mapping.items()},
    ):
        if all(str(i) in by_number for i in range(len(mapping))):
            return [by_number[str(i)] for i in range(len(mapping))]
    raise InputError("class_names must be a list, or pair each name with a number from 0 up")


def _distinct(names: list[str]) -> list[str]:
    """Two classes may share a name, as ImageNet's cranes do. Their numbers tell them apart."""
    uses = Counter(names)
    return [f"{name} ({i})" if uses[name] > 1 else name for i, name in enumerate(names)]


def _encode(what: str, given: Any, n: int, known: list[str] | None) -> tuple[list[str], np.ndarray]:
    """The distinct names among the values, and each row's position among them."""
    given = given if hasattr(given, "shape") else np.asarray(given)
    if len(given.shape) == 2 and given.shape[0] and given.shape[1] > 1:
        parts = [_strongest(what, to_host(as_array(x)), start) for start, x in blocks(given)]
        given = np.concatenate(parts)
    values = _vector(what, given)
    if len(values) != n:
        raise InputError(f"there are {n} rows of embeddings but {len(values)} {what}")
    distinct, rows, codes = np.unique(values, return_index=True, return_inverse=True)
    if known is None or values.dtype.kind not in "iu":
        return [str(value) for value in distinct], codes
    for value, row in zip(distinct, rows, strict=True):
        abstains = value < 0 and what == "predictions"
        if not 0 <= value < len(known) and not abstains:
            raise InputError(
                f"{what} hold {value} in row {row}, but class_names runs from 0 to {len(known) - 1}"
            )
    return [known[value] if value >= 0 else f"({value})" for value in distinct], codes


def _strongest(what: str, scores: np.ndarray, start: int) -> np.ndarray:
    """The column of each row's highest score."""
    if scores.dtype.kind not in "fiub":
        raise InputError(
            f"{what} must be a flat list, or a table of numbers with a column per class"
        )
    best = scores.argmax(axis=1)
    top = scores[np.arange(len(scores)), best]
    if np.isnan(top).any():
        raise InputError(f"{what} hold nan in row {start + np.isnan(top).argmax()}")
    if what == "labels" and (bad := (top != 1) | (np.count_nonzero(scores, axis=1) != 1)).any():
        raise InputError(
            f"labels have several columns, and row {start + bad.argmax()} is not one-hot"
        )
    return best


def _check_columns(shape: tuple[int, ...], names: list[str], numbered: bool) -> None:
    """Column i of logits must be class i, or else every accuracy would be quietly wrong."""
    if len(shape) != 2 or (columns := shape[1]) == 1:
        return
    stray = set(names) - set(map(str, range(columns))) if numbered else len(names) != columns
    if stray:
        raise InputError(
            f"predictions of shape {shape} are taken for logits, and their columns are "
            f"not classes {names[0]!r} to {names[-1]!r}: give class_names in the columns' order"
        )


def _accuracies(given: Any, names: list[str], known: list[str] | None) -> list[float | None]:
    """From a mapping by class, or a list by class number. Values above 1 mean percentages."""
    pairs = (
        given.items() if hasattr(given, "items") else enumerate(to_host(as_array(given)).ravel())
    )
    try:
        table = {str(key): float(value) for key, value in pairs}
    except (TypeError, ValueError) as error:
        raise InputError(f"accuracy must hold a number per class: {error}") from error
    by_number = not hasattr(given, "items")
    if known and (by_number or table.keys().isdisjoint(known)):
        if table.keys() != set(map(str, range(len(known)))):
            raise InputError(f"accuracy must name the classes, or number all {len(known)} from 0")
        table = {name: table[str(i)] for i, name in enumerate(known)}
    elif by_number and table.keys() != set(names):  # it could be a list by epoch
        raise InputError(f"a list of accuracies is for classes 0 to {len(table) - 1}: name them")
    values = np.array([table.get(name, math.nan) for name in names])
    if np.isnan(values).all():
        raise InputError(f"accuracy names none of the classes, which look like {names[0]!r}")
    if (bad := (values < 0) | (values > 100)).any():
        raise InputError(f"class {names[bad.argmax()]!r} has an accuracy of {values[bad][0]}")
    if np.nanmax(values) > 1:
        values /= 100
    return [None if math.isnan(value) else value for value in values.tolist()]
