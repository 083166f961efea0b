"""Checking that labels and predictions number the classes in the same way."""

import math
import re
from collections.abc import Sequence

import numpy as np

from pmg_dask._base.console import listed
from pmg_dask.errors import OptionError

_FEW_CLASSES = 5  # with fewer, an untrained model often sends each class to one of its own
_MANY_CLASSES = 100  # with more, the weak ones cannot hide a pairing
_TRUST = "If they are right as they are, pass --trust-predictions (trust_predictions=True)"


class NumberingError(OptionError):
    """Predictions that another pairing of the classes explains far better."""

    def __init__(self, message: str, evidence: str = "") -> None:
        super().__init__(message)
        self.evidence = evidence


def check_numbering(labels: np.ndarray, predictions: np.ndarray, names: Sequence[str]) -> None:
    """Both are positions in `names`, and the labels are sorted.

    An untrained model's predictions depend on the class too. But they crowd into a few classes,
    where a trained model's under another numbering take each class to a different one.
    """
    classes = int(labels[-1]) + 1
    right = predictions == labels
    if all(re.fullmatch("-?[0-9]{1,18}", name) for name in names):
        numbers = np.array(list(map(int, names)))
        _check_shift(labels, predictions, numbers, classes)
        _check_ranks(numbers[labels], numbers[predictions])

    # The pairing is found on half the rows and judged on the rest, or it would fit their noise.
    usual = _commonest(labels[::2], predictions[::2], classes)
    # A random choice for each class reaches 64% of them, give or take.
    one_to_one = len(set(usual.tolist())) >= min(classes, 0.64 * classes + 0.8 * math.sqrt(classes))
    if not one_to_one and _FEW_CLASSES <= classes <= _MANY_CLASSES and right.mean() < 0.25:
        assigned, recalls = _assigned(labels, predictions, classes)
        if one_to_one := bool(recalls.min() >= 0.2 and recalls.mean() >= 0.5):
            usual = assigned
    paired = predictions[1::2] == usual[labels[1::2]]
    convincing = classes >= _FEW_CLASSES or (len(paired) > 0 and paired.mean() >= 0.8)
    if one_to_one and convincing and _far_better(paired, right[1::2]):
        suspects = np.flatnonzero((usual != np.arange(classes)) & (usual >= 0))
        evidence = f"{right.mean():.1%} of the predictions are right, against {paired.mean():.1%}"
    else:  # a few classes may have changed places, among many that have not
        suspects = _in_cycles(usual)
        rows = np.isin(labels[1::2], suspects)
        if 2 * len(suspects) > classes or not _far_better(paired[rows], right[1::2][rows], 4):
            return
        if (usual == np.arange(classes)).mean() < 0.5:
            return
        evidence = (
            f"{right[1::2][rows].mean():.1%} of {len(suspects)} classes' predictions are right, "
            f"against {paired[rows].mean():.1%}"
        )
    examples = ", ".join(f"{names[i]!r} as {names[usual[i]]!r}" for i in suspects[:3])
    evidence += f" if the classes are paired otherwise ({examples})"
    raise NumberingError(
        f"{evidence}: name the predictions' numbers, in their order, with --prediction-names "
        f"(prediction_names=). {_TRUST}",
        evidence,
    )


def _check_shift(
    labels: np.ndarray, predictions: np.ndarray, numbers: np.ndarray, classes: int
) -> None:
    given, predicted = numbers[labels], numbers[predictions]
    if classes < _FEW_CLASSES and predictions.max() < classes:
        return  # every prediction is a class, so nothing but a pairing speaks for a shift
    for shift in dict.fromkeys([1, -1, int(given.min() - predicted.min())]):
        if shift and _far_better(shifted := predicted + shift == given, predicted == given):
            evidence = (
                f"labels run from {given.min()} to {given.max()} and predictions from "
                f"{predicted.min()} to {predicted.max()}. {np.mean(predicted == given):.1%} are "
                f"right, against {shifted.mean():.1%} with {shift:+} added"
            )
            # One class's luck is no shift.
            if 2 * len(np.unique(labels[shifted])) > classes and shifted.mean() > 1.5 / classes:
                message = f"{evidence}: pass --shift-predictions {shift}, or add it yourself"
                raise NumberingError(f"{message}. {_TRUST}", evidence)


def _check_ranks(given: np.ndarray, predicted: np.ndarray) -> None:
    """As many numbers on both sides, but other ones: labels of ±1, and predictions of 0 and 1."""
    classes, (outputs, ranks) = np.unique(given), np.unique(predicted, return_inverse=True)
    if len(outputs) != len(classes) or np.array_equal(outputs, classes):
        return
    if _far_better(in_order := classes[ranks] == given, predicted == given, 1.5):
        evidence = (
            f"the labels are {listed(classes.tolist())} and the predictions "
            f"{listed(outputs.tolist())}. {np.mean(predicted == given):.1%} are right, against "
            f"{in_order.mean():.1%} if they are paired in that order"
        )
        shifts = np.unique(classes - outputs)
        remedy = f"--shift-predictions {shifts[0]}" if len(shifts) == 1 else "--prediction-names"
        raise NumberingError(f"{evidence}: pass {remedy}. {_TRUST}", evidence)


def _far_better(other: np.ndarray, own: np.ndarray, times: float = 2) -> bool:
    """Whether many more rows are right in one way than in the other, beyond chance."""
    a, b = int(other.sum()), int(own.sum())
    return a >= times * b and a - b >= max(4 * math.sqrt(a + b), 0.1 * len(own), 1)


def _commonest(labels: np.ndarray, predictions: np.ndarray, classes: int) -> np.ndarray:
    """Each class's commonest prediction, or -1 if it has no rows."""
    width = int(predictions.max()) + 1
    pairs, counts = np.unique(labels.astype(np.int64) * width + predictions, return_counts=True)
    pairs = pairs[np.argsort(counts, kind="stable")]
    usual = np.full(classes, -1)
    for label, prediction in zip(*(each.tolist() for each in np.divmod(pairs, width)), strict=True):
        usual[label] = prediction  # the commonest comes last
    return usual


def _assigned(
    labels: np.ndarray, predictions: np.ndarray, classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """The best pairing that uses each prediction once, and each class's accuracy under it.

    It also pairs a weak class, whose commonest prediction is a mistake.
    """
    from scipy.optimize import linear_sum_assignment

    counts = np.zeros((2, classes, int(max(classes, predictions.max() + 1))))
    np.add.at(counts, (np.arange(len(labels)) % 2, labels, predictions), 1)
    rows, columns = linear_sum_assignment(counts[0], maximize=True)
    return columns, counts[1, rows, columns] / np.maximum(counts[1].sum(axis=1), 1)


def _in_cycles(usual: np.ndarray) -> np.ndarray:
    """The classes that are mostly taken for another, which in turn leads back to them."""
    moved = np.flatnonzero(usual != np.arange(len(usual)))
    while len(reached := np.intersect1d(moved, usual[moved])) < len(moved):
        moved = reached
    return moved
