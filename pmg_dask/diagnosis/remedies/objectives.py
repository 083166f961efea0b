"""What a remedy is asked to improve, and what it must keep to. All figures are from 0 to 1."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np


class Counts(NamedTuple):
    """The last axis is the classes. One before it may be for draws of the bootstrap."""

    right: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray
    cost: np.ndarray  # of the errors on the class's rows
    folds: Sequence[Counts] = ()  # that these are the sum of, if each had a fit of its own

    @classmethod
    def of_folds(cls, folds: Sequence[Counts]) -> Counts:
        right, actual, predicted, cost = np.sum([fold[:4] for fold in folds], axis=0)
        return cls(right, actual, predicted, cost, folds)

    @property
    def has_rows(self) -> np.ndarray:
        return np.atleast_2d(self.actual).any(axis=0)

    @property
    def recall(self) -> np.ndarray:
        return self.right / np.maximum(self.actual, 1e-30)

    @property
    def precision(self) -> np.ndarray:
        """0 for a class that is never predicted."""
        return self.right / np.maximum(self.predicted, 1e-30)


def accuracy(counts: Counts) -> np.ndarray:
    return counts.right.sum(axis=-1) / counts.actual.sum(axis=-1)


def balanced(counts: Counts) -> np.ndarray:
    return counts.recall[..., counts.has_rows].mean(axis=-1)


def macro_f1(counts: Counts) -> np.ndarray:
    scores = 2 * counts.right / np.maximum(counts.actual + counts.predicted, 1e-30)
    return scores[..., counts.has_rows].mean(axis=-1)


def worst(counts: Counts) -> np.ndarray:
    """The mean recall of the worst tenth of the classes, or of the worst one.

    It is taken within each fold. Each fold's offsets answer the other's luck, so in their sum every
    class's luck would cancel, and the worst would seem to gain where nothing can.
    """
    if counts.folds:
        return np.mean([worst(fold) for fold in counts.folds], axis=0)
    recalls = counts.recall[..., counts.has_rows]
    return np.sort(recalls)[..., : tenth_of(recalls.shape[-1])].mean(axis=-1)


def mean_cost(counts: Counts) -> np.ndarray:
    return counts.cost.sum(axis=-1) / counts.actual.sum(axis=-1)


def tenth_of(classes: int) -> int:
    return max(1, classes // 10)


type Metric = Callable[[Counts], np.ndarray]

METRICS: dict[str, Metric] = {
    "accuracy": accuracy,
    "balanced": balanced,
    "f1": macro_f1,
    "worst": worst,
}


class Floor(NamedTuple):
    """The least precision or recall that one class may have."""

    measure: Literal["precision", "recall"]
    column: int
    least: float

    def reached(self, counts: Counts) -> np.ndarray:
        return getattr(counts, self.measure)[..., self.column]

    def rows(self, counts: Counts) -> float:
        """Those that it is a share of."""
        return float((counts.actual if self.measure == "recall" else counts.predicted)[self.column])


@dataclass(frozen=True, eq=False)
class Objective:
    name: str  # one of `METRICS`, or "cost"
    budget: float = 0.01  # of accuracy and of balanced accuracy; it binds only "worst"
    costs: np.ndarray | None = None  # by true class, and then by predicted class
    floors: Sequence[Floor] = ()

    @property
    def metrics(self) -> dict[str, Metric]:
        """Those to report."""
        return METRICS if self.costs is None else METRICS | {"cost": mean_cost}

    def value(self, counts: Counts) -> np.ndarray:
        """Higher is better."""
        return -mean_cost(counts) if self.name == "cost" else METRICS[self.name](counts)

    def overspent(self, before: Counts, after: Counts) -> np.ndarray:
        """By how much either accuracy has fallen past the budget; negative if neither has."""
        losses = [metric(before) - metric(after) for metric in (accuracy, balanced)]
        return np.maximum(*losses) - (self.budget if self.name == "worst" else 1)

    def shortfall(self, counts: Counts) -> np.ndarray:
        """The sum of what the floors lack."""
        lacks = [np.maximum(floor.least - floor.reached(counts), 0) for floor in self.floors]
        return np.sum(lacks, axis=0)
