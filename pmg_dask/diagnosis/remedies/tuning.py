"""Offsets for an objective: the best on a path of them that keeps to the budget and the floors.

A few labels give a noisy recall, and offsets that chase the noise do harm. So a path is followed on
estimates, in which each row counts partly as its label and partly as its calibrated probabilities.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pmg_dask.diagnosis.estimates import estimate
from pmg_dask.diagnosis.remedies.calibration import (
    Shortlist,
    calibrate,
    held_out_log_shares,
    softmax,
)
from pmg_dask.diagnosis.remedies.judging import Decisions, Judge
from pmg_dask.diagnosis.remedies.objectives import Counts, Floor, Objective, tenth_of

STRENGTHS = np.r_[0, np.geomspace(0.02, 1.2, 28)]
"""Of a direction: the offsets' standard deviation, over that of the training margin."""

_HALF_TRUSTED = 60  # labels of a class, at which they count as much as the probabilities
_DOUBT = 0.2  # in any class's recall, times a row's standard deviation, however many labels it has
_STEPS = 60
_FLOOR_ERRORS = 1.3  # standard errors above a floor, which new rows then keep nine times in ten


class Rule(NamedTuple):
    """What turns a candidate's terms into logits."""

    weights: np.ndarray
    offsets: np.ndarray
    costs: np.ndarray | None = None  # with these, it picks the class of the least expected cost

    def decide(self, shortlist: Shortlist) -> np.ndarray:
        logits = shortlist.logits(self.weights, self.offsets)
        if self.costs is not None:
            shares, columns = softmax(logits), shortlist.columns
            logits = shortlist.barred.copy()
            for j in range(columns.shape[1]):
                logits[:, j] -= np.vecdot(shares, self.costs[columns, columns[:, j, None]])
        return shortlist.highest(logits)


def overspent(judge: Judge, objective: Objective, changes: np.ndarray) -> float:
    """How far either accuracy's loss and its standard error pass the budget, if hits change so."""
    if objective.name != "worst":
        return 0
    by_class = np.bincount(judge.labels, changes * judge.weights, judge.classes)
    has_rows = judge.sizes > 0
    gains = by_class.sum() / judge.sizes.sum(), (by_class[has_rows] / judge.sizes[has_rows]).mean()
    losses = np.subtract(judge.loss_error(changes), gains)
    return max(0, float(losses.max()) - objective.budget)


class Tuner:
    """For one candidate, on the rows that it may be fitted to."""

    def __init__(
        self,
        shortlist: Shortlist,
        judge: Judge,
        were_right: np.ndarray,
        training_sizes: np.ndarray,
        risk: np.ndarray,
        objective: Objective,
    ) -> None:
        self._shortlist, self._judge, self._objective = shortlist, judge, objective
        self._were_right, self._rows = were_right, np.arange(len(were_right))
        self._log_shares = held_out_log_shares(judge, training_sizes)
        self._weights, self._bias = calibrate(shortlist, judge, training_sizes)
        self._has_rows = judge.sizes > 0

        labels = np.bincount(judge.labels, judge.worth, judge.classes)
        self._evidence = labels + _HALF_TRUSTED
        self._noise = np.random.default_rng(0).normal(size=(100, self._has_rows.sum()))
        trust, columns = labels / self._evidence, shortlist.columns
        shares = softmax(shortlist.logits(self._weights, self._bias)) * judge.weights[:, None]
        totals = np.bincount(columns.ravel(), shares.ravel(), judge.classes)
        self._truths = shares * ((1 - trust) * judge.sizes / np.maximum(totals, 1e-30))[columns]
        self._truths += (columns == judge.labels[:, None]) * trust[columns] * judge.weights[:, None]

        self._risk, self._lifts = risk, np.zeros(judge.classes)

    def rule(self, direction: np.ndarray | None) -> Rule:
        """With a direction, the offsets are a multiple of that."""
        weights, name = self._weights, self._objective.name
        if direction is None and name == "cost":
            return Rule(weights, self._bias, self._objective.costs)
        logits = self._shortlist.logits(weights, np.zeros(self._judge.classes))
        path: Iterable[np.ndarray]
        if direction is not None:
            path = np.outer(STRENGTHS, weights[0] * direction)
        elif name == "worst":
            path = self._towards_the_worst(logits)
        else:  # for balanced accuracy, Bayes's rule takes away the whole log share
            parts = [0] if name == "accuracy" else np.linspace(0, 1.2, 13)
            path = self._bias - np.outer(parts, self._log_shares - self._log_shares.mean())
        offsets = max(path, key=lambda offsets: self._merit(logits, offsets))
        for floor in self._objective.floors:
            offsets = self._meeting(floor, logits, offsets)
        return Rule(weights, offsets)

    def _try(self, logits: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, Counts]:
        """The predictions, and their estimated counts."""
        columns, judge = self._shortlist.columns, self._judge
        picked = self._rows, (logits + offsets.astype(np.float32)[columns]).argmax(axis=1)
        predicted = columns[picked]
        right = np.bincount(predicted, self._truths[picked], judge.classes)
        return predicted, judge.count(Decisions.sure(predicted))._replace(right=right)

    def _merit(self, logits: np.ndarray, offsets: np.ndarray) -> tuple[float, float]:
        predicted, counts = self._try(logits, offsets)
        changes = (predicted == self._judge.labels) - self._were_right
        is_for_worst = self._objective.name == "worst"
        value = self._worst(counts)[0] if is_for_worst else float(self._objective.value(counts))
        return -overspent(self._judge, self._objective, changes), value

    def _worst(self, counts: Counts) -> tuple[float, np.ndarray]:
        """The worst tenth's expected recall, and each class's chance of being among them."""
        recalls = (counts.recall + self._lifts)[self._has_rows]
        evidence = self._evidence[self._has_rows]
        variances = np.maximum(recalls * (1 - recalls), 0.02) * (1 / evidence + _DOUBT**2)
        draws, tenth = recalls + np.sqrt(variances) * self._noise, tenth_of(len(recalls))
        lowest = np.argpartition(draws, tenth - 1)[:, :tenth]
        chances = np.bincount(lowest.ravel(), minlength=len(recalls)) / len(draws)
        return float(np.take_along_axis(draws, lowest, axis=1).mean()), chances

    def _towards_the_worst(self, logits: np.ndarray) -> Iterator[np.ndarray]:
        """Each step raises the classes that are then likely to be among the worst.

        The recalls are first lifted or lowered towards what their risks imply.
        """
        offsets, rows = self._bias, self._evidence * self._has_rows
        recalls = np.minimum(self._try(logits, offsets)[1].recall, 1)
        self._lifts = estimate(recalls * rows, rows, self._risk).mean - recalls
        for step in range(_STEPS):
            yield offsets
            chances = self._worst(self._try(logits, offsets)[1])[1]
            offsets = offsets.copy()
            offsets[self._has_rows] += (
                (chances - chances.mean()) / chances.max() * (10 + step) / 200
            )

    def _meeting(self, floor: Floor, logits: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The least move of one class's offset that meets its floor, or else comes nearest."""
        sign, best, most = 1 if floor.measure == "recall" else -1, offsets, -math.inf
        for move in np.r_[0, np.geomspace(0.02, 30, 120)]:
            moved = offsets + sign * move * (np.arange(len(offsets)) == floor.column)
            counts = self._judge.count(Decisions.sure(self._try(logits, moved)[0]))
            rows = floor.rows(counts) * self._judge.worth.mean()
            error = math.sqrt(floor.least * (1 - floor.least) / max(rows, 1e-9))
            if (assured := float(floor.reached(counts)) - _FLOOR_ERRORS * error) > most:
                best, most = moved, assured
            if assured >= floor.least:
                break
        return best
