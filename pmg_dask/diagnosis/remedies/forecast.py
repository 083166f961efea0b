"""Offsets from the training split alone.

A model is surer of its training rows than of new ones, so their decisions are softened by a
softmax. The even rows are tried with a direction that was fitted to the odd ones, and conversely.
"""

from typing import override

import numpy as np

from pmg_dask.diagnosis.remedies.calibration import softmax
from pmg_dask.diagnosis.remedies.data import Rows
from pmg_dask.diagnosis.remedies.judging import Decisions, Judge
from pmg_dask.diagnosis.remedies.objectives import Counts, Objective
from pmg_dask.diagnosis.remedies.tuning import STRENGTHS, overspent

LEAST_GAIN = 0.005
"""There is no change unless the whole interval of the gain is above this."""

# In standard deviations of the margin. At the first temperature, training rows lose about as much
# to an offset as new rows do. At the second, their worst classes gain about as much.
_COST_TEMPERATURE, _GAIN_TEMPERATURE = 0.4, 0.75


class _SoftJudge(Judge):
    """The folds, within which the worst classes are found, are at the higher temperature."""

    @override
    def count(self, decisions: Decisions) -> Counts:
        return super().count(decisions)._replace(folds=super().count(_softer(decisions)).folds)

    @override
    def draws(self, decisions: Decisions, seed: int = 0) -> tuple[Counts, Counts]:
        draws = (
            super().draws(decisions)[0]._replace(folds=super().draws(_softer(decisions))[0].folds)
        )
        return draws, draws  # soft decisions show every row that might change


def _softer(decisions: Decisions) -> Decisions:
    shares = decisions.shares ** np.float32(_COST_TEMPERATURE / _GAIN_TEMPERATURE)
    return decisions._replace(shares=shares / shares.sum(axis=1, keepdims=True))


class Forecaster:
    """Directions and offsets are (3, classes): from all the rows, the even and the odd."""

    def __init__(self, training: Rows, objective: Objective) -> None:
        scores, self._objective = training.scores, objective
        self._columns = np.column_stack([scores.own, scores.others])
        self._gaps = np.column_stack([np.zeros(len(scores.own), np.float32), scores.gaps])
        self._scale = scores.scale
        self._strengths = STRENGTHS
        if not np.ptp(np.abs(scores.margin)):  # they are one-hot predictions, and no scores
            self._strengths = STRENGTHS[:1]
        elif objective.name != "worst":  # with no budget, stop where Bayes's rule would
            bayes = _COST_TEMPERATURE * np.log(training.sizes[training.sizes > 0]).std()
            self._strengths = np.append(STRENGTHS[bayes > STRENGTHS], bayes)
        other_half = 2 - training.positions % 2
        self._places = self._columns + len(scores.outputs) * other_half[:, None]
        groups = np.arange(len(scores.own))
        rows = scores.own, training.weights, groups, len(scores.outputs)
        self.judge = _SoftJudge(*rows, costs=None, folds=other_half)
        self._pooled = self.judge.without_folds()

    def decisions(self, offsets: np.ndarray) -> Decisions:
        gaps = self._gaps + offsets.astype(np.float32).ravel()[self._places]
        return Decisions(self._columns, softmax(gaps / np.float32(_COST_TEMPERATURE * self._scale)))

    def along(self, directions: np.ndarray) -> np.ndarray:
        """The offsets at which the objective stops gaining, or the budget ends."""
        best, most = 0.0, -np.inf
        before = self.decisions(0 * directions).shares[:, 0]
        for strength in self._strengths:
            decisions = self.decisions(strength * directions)
            if overspent(self._pooled, self._objective, decisions.shares[:, 0] - before):
                break
            counts = self._pooled.count(_softer(decisions))
            if (value := float(self._objective.value(counts))) > most:
                best, most = strength, value
            elif strength > 2 * best + 0.05:
                break
        return best * directions
