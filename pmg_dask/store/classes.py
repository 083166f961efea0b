"""Sorting a run's rows into named classes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmg_dask._base.arrays import as_array, to_host
from pmg_dask._base.axes import natural_order
from pmg_dask._base.spool import blocks
from pmg_dask._base.validation import split_names
from pmg_dask.errors import InputError, OptionError
from pmg_dask.store.accuracies import match_accuracies
from pmg_dask.store.numbering import check_numbering
from pmg_dask.store.spelling import refuse_strays

_NO_LABEL = ""


@dataclass(frozen=True)
class Classes:
    """The labelled rows of a run, grouped by class and otherwise in their given order."""

    names: list[str]  # those that label a row, then any that are only predicted
    sizes: list[int]  # one for each name that labels a row
    rows: np.ndarray  # where each row was given
    predictions: np.ndarray | None  # positions in `names`
    given_accuracies: list[float | None] | None
    unlabelled: int  # rows that were left out for that reason
    outputs: Mapping[int, str] | None  # the class of each number that a prediction may be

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


@dataclass(frozen=True)
class _Column:
    """A label or a prediction for each row, as a position among the distinct names."""

    names: list[str]
    codes: np.ndarray

    def used(self, rows: np.ndarray) -> list[str]:
        return [self.names[code] for code in np.unique(self.codes[rows])]

    def among(self, names: set[str]) -> np.ndarray:
        return np.array([name in names for name in self.names])[self.codes]

    def positions(self, names: list[str], rows: np.ndarray) -> np.ndarray:
        position = {name: i for i, name in enumerate(names)}
        return np.array([position.get(name, -1) for name in self.names], np.int32)[self.codes[rows]]


def group_rows(
    n: int,
    labels: Any,
    predictions: Any = None,
    class_names: Any = None,
    accuracy: Any = None,
    *,
    prediction_names: Any = None,
    unlabelled: Any = None,
    trust_predictions: bool = False,
    keep: np.ndarray | None = None,
) -> Classes:
    """The arguments are those of `add_run`. `keep` says of each row whether it is of this run."""
    known = None if class_names is None else distinct_names(_numbered("class_names", class_names))
    outputs = known
    if prediction_names is not None:  # each is a class's name, or its number among the labels
        by_number = {str(number): name for number, name in (known or {}).items()}
        taken = set(by_number.values())
        outputs = {
            number: name if name in taken else by_number.get(name, name)
            for number, name in _numbered("prediction_names", prediction_names).items()
        }
    marks = _marks(unlabelled)
    given = _encode("labels", labels, n, known, marks or {"-1", "-100"})
    predicted = None
    if predictions is not None:
        predictions = predictions if hasattr(predictions, "shape") else np.asarray(predictions)
        predicted = _encode("predictions", predictions, n, outputs, set())

    keep = np.ones(n, bool) if keep is None else keep
    marks = _usual_marks(given, predicted, known) if marks is None else marks
    labelled = ~given.among({_NO_LABEL, *marks})
    if not len(rows := np.flatnonzero(keep & labelled)):
        raise OptionError(
            "no row has a label: name other labels with --labels, or see --unlabelled"
        )
    names = natural_order(given.used(rows))
    accuracies = None if accuracy is None else match_accuracies(accuracy, names, known)
    codes = given.positions(names, rows)
    rows, codes = rows[order := np.argsort(codes, kind="stable")], codes[order]
    positions = None
    if predicted:
        _check_columns(tuple(predictions.shape), n, names, outputs)
        names += _only_predicted(predicted, rows, names)
        positions = predicted.positions(names, rows)
    if not outputs:
        refuse_strays(names, np.bincount(codes, minlength=len(names)).tolist())
    if positions is not None and not trust_predictions:
        check_numbering(codes, positions, names)
    left_out = int((keep & ~labelled).sum())
    return Classes(
        names, np.bincount(codes).tolist(), rows, positions, accuracies, left_out, outputs
    )


def distinct_names(names: Mapping[int, str]) -> dict[int, str]:
    """Two classes may share a name, as ImageNet's cranes do. Their numbers tell them apart."""
    uses = Counter(names.values())
    return {i: f"{name} ({i})" if uses[name] > 1 else name for i, name in names.items()}


def _marks(unlabelled: Any) -> set[str] | None:
    """The labels that the user says mean "no label", or None if they have not said."""
    if unlabelled is None:
        return None
    if isinstance(unlabelled, str):
        return set() if unlabelled == "none" else set(split_names(unlabelled))
    return set(map(str, np.ravel(unlabelled)))


def _usual_marks(
    given: _Column, predicted: _Column | None, known: Mapping[int, str] | None
) -> set[str]:
    """-100 means "no label", and so does -1 unless the data show that it is a class."""
    others = set(given.names) - {"-1", "-100", _NO_LABEL}
    if any(name[:1] == "-" and name[1:].isdecimal() for name in others):
        return set()  # the classes are numbered from below zero
    if "-1" not in given.names or (known and "-1" not in known.values()):
        return {"-1", "-100"}
    if others == {"1"}:
        return {"-100"}
    if predicted:
        # Predictions of -1 for exactly those rows are filler, unless a model could be that good.
        said, are = predicted.among({"-1"}), given.among({"-1"})
        is_class = (said & are).any() and (len(others) <= 2 or (said != are).any())
        return {"-100"} if is_class else {"-1", "-100"}
    if others == {"0", "1"}:
        raise OptionError(
            "labels are -1, 0 and 1, so -1 may be a class or mean no label: "
            "say which with --unlabelled none or --unlabelled -1 (unlabelled= in Python)"
        )
    return {"-1", "-100"}


def _only_predicted(predicted: _Column, rows: np.ndarray, names: list[str]) -> list[str]:
    used = predicted.used(rows)
    if _NO_LABEL in used:
        row = rows[predicted.among({_NO_LABEL})[rows]].min()
        raise InputError(f"row {row} has a label and no prediction")
    if len(names) > 1 and set(names).isdisjoint(used):
        raise OptionError(
            f"no prediction names a class: labels look like {names[0]!r} and predictions "
            f"like {used[0]!r}; use one form for both, or give --class-names (class_names=)"
        )
    return natural_order(set(used) - set(names))


def _vector(what: str, given: Any) -> np.ndarray:
    """A flat array of integers or of text. A missing value becomes empty text."""
    values = to_host(as_array(given))
    if values.ndim == 2 and 1 in values.shape:
        values = values.ravel()
    if values.ndim != 1:
        raise InputError(f"{what} must be a flat list, not of shape {values.shape}")
    if values.dtype.kind in "OfT":
        items = values.tolist()
        for row, item in enumerate(items):
            if isinstance(item, float) and item.is_integer():
                items[row] = int(item)
            elif isinstance(item, bytes):
                items[row] = item.decode("utf-8", "backslashreplace")
            elif not isinstance(item, str | int | np.integer):
                if str(item) not in ("nan", "None", "<NA>"):
                    option = what.replace("_", "-")
                    raise OptionError(
                        f"{what} hold {item} in row {row}, which is neither a whole number nor "
                        f"text: name the right key or column with --{option}"
                    )
                items[row] = _NO_LABEL
        values = np.array(items)
    if values.dtype.kind == "S":
        return np.strings.decode(values, "utf-8", "backslashreplace")
    return values.astype(np.int8) if values.dtype == bool else values


def _numbered(what: str, given: Any) -> dict[int, str]:
    """From a list, or from a mapping of numbers to names or, as torchvision has it, the reverse."""
    if not hasattr(given, "items"):
        return dict(enumerate(map(str, _vector(what, given))))
    # ImageNet's index has an id and a name for each number.
    pairs = [(k, v[-1] if isinstance(v, list | tuple) else v) for k, v in given.items()]
    for numbered in pairs, [(v, k) for k, v in pairs]:
        if all(str(number).removeprefix("-").isdecimal() for number, _ in numbered):
            names = {int(number): str(name) for number, name in numbered}
            if len(names) == len(pairs) > 0:
                return names
    raise InputError(f"{what} must be a list, or pair each name with a number of its own")


def _encode(
    what: str, given: Any, n: int, known: Mapping[int, str] | None, marks: set[str]
) -> _Column:
    """Numbers become their `known` names, apart from the `marks` of rows without a label."""
    given = given if hasattr(given, "shape") else np.asarray(given)
    if _has_columns(tuple(given.shape), n):
        parts = [_strongest(what, to_host(as_array(x)), start) for start, x in blocks(given)]
        given = np.concatenate(parts)
    values = _vector(what, given)
    if len(values) != n:
        raise InputError(f"there are {n} rows of embeddings but {len(values)} {what}")
    distinct, rows, codes = np.unique(values, return_index=True, return_inverse=True)
    names = [str(value) for value in distinct]
    # Numbers with gaps have become text.
    are_numbers = values.dtype.kind in "iu" or (
        _NO_LABEL in names and all(name.removeprefix("-").isdecimal() for name in names if name)
    )
    if not known or not are_numbers:
        return _Column(names, codes)
    for i, name in enumerate(names):
        # A name of its own makes a class of -1. Of a mark such as 255, it does not.
        if not name or (name in marks and (int(name) >= 0 or int(name) not in known)):
            continue
        if int(name) in known:
            names[i] = known[int(name)]
        elif what == "predictions" and int(name) < 0:  # the model abstains
            names[i] = f"({name})"
        else:
            raise OptionError(
                f"{what} hold {name} in row {rows[i]}, but class_names runs from {min(known)} to "
                f"{max(known)}: give --class-names a number beside each name"
            )
    return _Column(names, codes)


def _has_columns(shape: tuple[int, ...], n: int) -> bool:
    """Whether this is a table with a column per class, and not a list in one row or column."""
    return len(shape) == 2 and shape[0] > 0 and shape[1] > 1 and (shape != (1, n) or n == 1)


def _strongest(what: str, scores: np.ndarray, start: int) -> np.ndarray:
    """The column of each row's highest score."""
    if scores.dtype.kind not in "fiub":
        raise InputError(
            f"{what} must be a flat list, or a table of numbers with a column per class"
        )
    ranks = np.arange(scores.shape[1])
    if scores.dtype.kind in "iu" and len(ranks) > 2 and (np.sort(scores, axis=1) == ranks).all():
        raise InputError(f"{what} rank the classes: give the first choice alone, or the logits")
    best = scores.argmax(axis=1)
    top = scores[np.arange(len(scores)), best]
    if np.isnan(top).any():
        raise InputError(f"{what} hold nan in row {start + np.isnan(top).argmax()}")
    if what == "labels" and (bad := (top != 1) | (np.count_nonzero(scores, axis=1) != 1)).any():
        raise InputError(
            f"labels have several columns, and row {start + bad.argmax()} is not one-hot"
        )
    return best


def _check_columns(
    shape: tuple[int, ...], n: int, names: list[str], outputs: Mapping[int, str] | None
) -> None:
    """Column i of logits must be class i, or else every accuracy would be quietly wrong."""
    if not _has_columns(shape, n):
        return
    columns = range(shape[1])
    if outputs.keys() != set(columns) if outputs else set(names) - set(map(str, columns)):
        from_one = set(names) <= {str(column + 1) for column in columns}
        raise OptionError(
            f"predictions of shape {shape} are taken for logits, and their columns are not classes "
            f"{names[0]!r} to {names[-1]!r}: give class_names in the columns' order, or "
            f"{'--shift-predictions 1' if from_one else '--prediction-names'}"
        )
