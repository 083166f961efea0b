"""Offsets for the logits that trade some mean accuracy for that of the weakest classes.

The offsets have one direction, from how weak each class is, and a strength that the budget sets.
docs/diagnosis.md has the method, and what it was tried on.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from pmg_dask.diagnosis.estimates import estimate
from pmg_dask.measures.scores import Scores

STRENGTHS = np.linspace(0, 0.6, 25)
"""The offsets' standard deviation, in standard deviations of the training margin."""

LEAST_GAIN = 0.003
"""For the worst tenth of the classes. With less in sight, the offsets are zero."""

# A model is surer of its training rows than of new ones, so those are judged through a softmax.
# At the first temperature they lose about as much to an offset as new rows do, and at the second
# their weakest classes stop gaining at about the same strength.
_COST_TEMPERATURE, _PEAK_TEMPERATURE = 0.4, 0.75
_HELD_OUT_TEMPERATURE = 0.1  # only smooths the counts
_FEW_LABELS = 5  # of a class, at which they count as much as its risk
_OVERRUN = 1.3  # times the budget, which the cost should not pass even by chance


@dataclass(frozen=True)
class Balance:
    """The offsets, and the trade-off that they were chosen from."""

    outputs: list[str]  # the class of each column of the logits
    offsets: np.ndarray
    strength: float
    curve: pd.DataFrame  # a row for each strength, that of the offsets among them
    used_held_out: bool
    judged_on_held_out: bool
    held_out_split: str = "held-out"  # its name, if it has one

    @property
    def weights(self) -> np.ndarray:
        """A cross-entropy with these class weights learns logits shifted by the offsets."""
        weights = np.exp(self.offsets - self.offsets.max())
        return weights / weights.mean()


class _Trial(NamedTuple):
    """What each strength does to some rows, against no offsets. Accuracies are classes' means."""

    cost: np.ndarray
    gain: np.ndarray  # of the worst tenth, whichever classes those then are
    riskiest_gain: np.ndarray  # of the tenth with the highest offsets
    cost_error: np.ndarray
    gain_error: np.ndarray


@dataclass(frozen=True)
class _Judge:
    """The even and the odd rows, each with a direction, in logits, that was fitted without them."""

    scores: Scores
    directions: Sequence[np.ndarray]

    def trial(self, temperature: float, strengths: np.ndarray = STRENGTHS) -> _Trial:
        """At a temperature of 0, rows are simply counted."""
        count = len(self.directions)
        parts = [
            self._of_rows(slice(i, None, count), direction, temperature, strengths)
            for i, direction in enumerate(self.directions[: len(self.scores.own)])
        ]
        means = np.mean(parts, axis=0)
        return _Trial(*means[:3], *(means[3:] / math.sqrt(len(parts))))

    def _of_rows(
        self, rows: slice, direction: np.ndarray, temperature: float, strengths: np.ndarray
    ) -> np.ndarray:
        scores = self.scores
        outputs, labels, sizes = np.unique(
            scores.own[rows], return_inverse=True, return_counts=True
        )
        shifts = (direction[scores.others[rows]] - direction[scores.own[rows], None]).astype("f4")

        def right(strength: float) -> np.ndarray:
            gaps = scores.gaps[rows] + np.float32(strength) * shifts
            if temperature:
                return 1 - scores.probabilities(temperature, gaps).sum(axis=1, dtype=float)
            return (gaps.max(axis=1) < 0).astype(float)

        before, tenth = right(0), max(1, len(sizes) // 10)
        recalls = np.bincount(labels, before) / sizes
        worst, riskiest = np.argsort(recalls)[:tenth], np.argsort(-direction[outputs])[:tenth]
        columns = []
        for strength in strengths:
            moved = right(strength) - before
            changes = np.bincount(labels, moved) / sizes
            variances = np.bincount(labels, moved**2) / sizes**2
            gain = _worst_tenth(recalls + changes) - _worst_tenth(recalls)
            errors = (
                math.sqrt(variances.sum()) / len(sizes),
                math.sqrt(variances[worst].sum()) / tenth,
            )
            columns.append([-changes.mean(), gain, changes[riskiest].mean(), *errors])
        return np.transpose(columns)


def balance(
    training: Scores,
    risks: Sequence[np.ndarray],
    budget: float,
    held_out: Scores | None = None,
    use_held_out: bool = True,
) -> Balance:
    """`risks` has each output's risk from all the training rows, the even ones and the odd ones."""
    risk, even, odd = (np.where(np.isnan(each), risks[0], each) for each in risks)
    fitted = held_out if use_held_out else None

    def directions(*weaknesses: np.ndarray) -> list[np.ndarray]:
        return [training.scale * _direction(each) for each in weaknesses]

    if fitted:
        (direction,) = directions(_weakness(fitted, slice(None), risk))
        halves = [_weakness(fitted, slice(start, None, 2), risk) for start in (1, 0)]
        model, judge = _Judge(training, [direction]), _Judge(fitted, directions(*halves))
    else:
        (direction,) = directions(risk)
        model = _Judge(training, directions(odd, even))
        judge = _Judge(held_out, [direction]) if held_out else model

    outlook = _expected(model)
    if fitted:
        outlook = _overruled(outlook, judge)
    cautious = np.maximum(outlook.costs, (outlook.costs + 2 * outlook.errors) / _OVERRUN)
    strength = min(_affordable(cautious, budget / 100), float(STRENGTHS[outlook.peak]))
    curve = _curve(judge, strength, outlook.costs)
    offsets = strength * direction + 0.0  # which turns −0 into 0
    return Balance(training.outputs, offsets, strength, curve, bool(fitted), bool(held_out))


class _Outlook(NamedTuple):
    """What new rows would lose at each strength, and where their worst tenth would stop gaining."""

    costs: np.ndarray
    errors: np.ndarray
    peak: int


def _expected(training: _Judge) -> _Outlook:
    trial = training.trial(_COST_TEMPERATURE)
    are_choices = not np.ptp(np.abs(training.scores.margin))  # one-hot predictions, and no scores
    if trial.gain.max() < LEAST_GAIN or are_choices:
        return _Outlook(trial.cost, trial.cost_error, 0)
    peak = int(training.trial(_PEAK_TEMPERATURE).gain.argmax())
    return _Outlook(trial.cost, trial.cost_error, peak)


def _overruled(expected: _Outlook, held_out: _Judge) -> _Outlook:
    """Held-out rows correct the outlook as far as they are sure. A few may well show no change."""
    seen, rows = held_out.trial(_HELD_OUT_TEMPERATURE), len(held_out.scores.own)
    errors = np.hypot(seen.cost_error, 2 / rows)
    doubt, peak = 2 * np.hypot(seen.gain_error, 10 / rows), expected.peak
    if (seen.gain - doubt).max() >= LEAST_GAIN:
        peak = int(seen.gain.argmax())
    elif (harm := seen.gain + doubt < 0).any():
        peak = min(peak, int(seen.gain[: harm.argmax()].argmax()))
    costs = np.clip(expected.costs, seen.cost - errors, seen.cost + errors)
    return _Outlook(costs, np.minimum(expected.errors, errors), peak)


def _direction(weakness: np.ndarray) -> np.ndarray:
    """Roughly how likely each class is to be among the weak, with mean 0 and deviation 1.

    It levels off at both ends: a class that is far the weakest is not pushed further for that, and
    the strong ones all pay alike. An output without rows is left as it is.
    """
    known = np.isfinite(weakness)
    direction = np.zeros(len(weakness))
    if known.sum() > 1 and weakness[known].std() > 0:
        z_scores = _z_scores(weakness[known])
        chances = np.array([math.erf((z - 0.5) / math.sqrt(2)) for z in z_scores])
        direction[known] = (chances - chances.mean()) / chances.std()
    return direction


def _weakness(held_out: Scores, rows: slice, risk: np.ndarray) -> np.ndarray:
    """The estimated error rates, or with only a few labels a class, still mostly the risks."""
    own, right = held_out.own[rows], held_out.margin[rows] > 0
    counts = np.bincount(own, right, len(risk)), np.bincount(own, minlength=len(risk))
    errors = np.where(np.isnan(risk), np.nan, 1 - estimate(*counts, risk).mean)
    trust = len(own) / (len(own) + _FEW_LABELS * len(risk))
    return trust * _z_scores(errors) + (1 - trust) * _z_scores(risk)


def _z_scores(values: np.ndarray) -> np.ndarray:
    return (values - np.nanmean(values)) / (np.nanstd(values) or 1)


def _worst_tenth(recalls: np.ndarray) -> float:
    return float(np.sort(recalls)[: max(1, len(recalls) // 10)].mean())


def _affordable(costs: np.ndarray, budget: float) -> float:
    """The strength at which the cost first passes the budget."""
    if not len(over := np.flatnonzero(costs > budget)):
        return float(STRENGTHS[-1])
    around = slice(over[0] - 1, over[0] + 1)
    return float(np.interp(budget, costs[around], STRENGTHS[around]))


def _curve(judge: _Judge, chosen: float, costs: np.ndarray) -> pd.DataFrame:
    strengths = np.union1d(STRENGTHS, [chosen])
    counted = judge.trial(0, strengths)
    _, labels, sizes = np.unique(judge.scores.own, return_inverse=True, return_counts=True)
    recalls = np.bincount(labels, judge.scores.margin > 0) / sizes
    return pd.DataFrame(
        {
            "strength": strengths,
            "expected_cost": np.interp(strengths, STRENGTHS, costs) + 0.0,
            "mean_accuracy": recalls.mean() - counted.cost,
            "worst_tenth": _worst_tenth(recalls) + counted.gain,
            "riskiest_gain": counted.riskiest_gain,
            "chosen": strengths == chosen,
        }
    )
