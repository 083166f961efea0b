"""Offsets from the training split alone.

A model is surer of its training rows than of new ones, so their decisions are softened by a
softmax. The even rows are tried with a direction that was fitted to the odd ones, and conversely.
"""

import numpy as np

from pmg_dask.diagnosis.remedies.calibration import softmax
from pmg_dask.diagnosis.remedies.data import Rows
from pmg_dask.diagnosis.remedies.judging import Decisions, Judge
from pmg_dask.diagnosis.remedies.objectives import Objective
from pmg_dask.diagnosis.remedies.tuning import STRENGTHS, overspent

LEAST_GAIN = 0.003
"""With less in sight, there is no change."""

# In standard deviations of the margin. At the first temperature, training rows lose about as much
# to an offset as new rows do. At the second, they stop gaining at about the same strength.
_COST_TEMPERATURE, _PEAK_TEMPERATURE = 0.4, 0.75


class Forecaster:
    """Directions and offsets are (3, classes): from all the rows, the even and the odd."""

    def __init__(self, training: Rows, objective: Objective) -> None:
        scores, self._objective = training.scores, objective
        self._columns = np.column_stack([scores.own, scores.others])
        self._gaps = np.column_stack([np.zeros(len(scores.own), np.float32), scores.gaps])
        self._scale = scores.scale
        self._are_choices = not np.ptp(np.abs(scores.margin))  # one-hot predictions, and no scores
        other_half = 2 - training.positions % 2
        self._places = self._columns + len(scores.outputs) * other_half[:, None]
        groups = np.arange(len(scores.own))
        self.judge = Judge(scores.own, training.weights, groups, len(scores.outputs), None)

    def decisions(self, offsets: np.ndarray, temperature: float = _COST_TEMPERATURE) -> Decisions:
        gaps = self._gaps + offsets.astype(np.float32).ravel()[self._places]
        return Decisions(self._columns, softmax(gaps / np.float32(temperature * self._scale)))

    def along(self, directions: np.ndarray) -> np.ndarray:
        """The offsets at which the objective stops gaining, or the budget ends."""
        best, most = 0.0, -np.inf
        before = self.decisions(0 * directions).shares[:, 0]
        for strength in STRENGTHS[: 1 if self._are_choices else None]:
            changes = self.decisions(strength * directions).shares[:, 0] - before
            if overspent(self.judge, self._objective, changes):
                break
            counts = self.judge.count(self.decisions(strength * directions, _PEAK_TEMPERATURE))
            if (value := float(self._objective.value(counts))) > most:
                best, most = strength, value
            elif strength > 2 * best + 0.05:
                break
        return best * directions
