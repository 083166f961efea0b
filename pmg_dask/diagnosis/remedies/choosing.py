"""Which candidate to recommend. It is no change, unless a gain is clear of noise."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pmg_dask.diagnosis.remedies.candidates.base import Candidate
from pmg_dask.diagnosis.remedies.data import Data
from pmg_dask.diagnosis.remedies.forecast import LEAST_GAIN
from pmg_dask.diagnosis.remedies.judging import Change, Decisions, Judge, Judged
from pmg_dask.diagnosis.remedies.objectives import Counts, Objective, accuracy, balanced, worst
from pmg_dask.diagnosis.remedies.remedy import Remedy, Verdict
from pmg_dask.diagnosis.remedies.trials import FOLDS, OnHeldOutRows, OnTrainingRows, Trial
from pmg_dask.errors import InputError

_NEARLY = 0.9  # of the best gain, for which a simpler candidate is preferred
_LEAST_GROUPS = 4 * FOLDS  # of held-out rows, for anything to be fitted to them
_CURVE = np.linspace(0, 2, 17)


class _Board(NamedTuple):
    """Trials on the same rows, of which the first is no change."""

    judge: Judge
    trials: list[Trial]
    results: list[Judged]

    @classmethod
    def of(cls, judge: Judge, trials: list[Trial]) -> _Board:
        return cls(judge, trials, [judge.judge(trial.decisions(1)) for trial in trials])

    def gain(self, objective: Objective, i: int) -> Change:
        return self.judge.change(objective.value, self.results[0], self.results[i])


class _Choice(NamedTuple):
    board: _Board
    best: int  # the likeliest to help
    is_recommended: bool


def best_remedy(
    data: Data,
    candidates: Sequence[Candidate],
    objective: Objective,
    gpu: bool = False,
    training_only: bool = False,
) -> Remedy:
    """With `training_only`, held-out rows are not fitted to, though they may refute a forecast."""
    bench = data.held_out and OnHeldOutRows(data, data.held_out, objective, gpu)
    choice = None
    if bench and not training_only and bench.judge.group_count >= _LEAST_GROUPS:
        choice = _by_held_out_rows(bench, candidates, objective)
    directed = [each for each in candidates if each.direction]
    can_forecast = directed and objective.costs is None and not objective.floors
    if choice and (choice.is_recommended or not can_forecast):
        return _remedy(data, objective, choice, is_forecast=False)
    if not can_forecast:
        raise InputError(
            f"costs, floors and candidates other than offsets by the prior or by risk are fitted "
            f"to held-out labels, and need {_LEAST_GROUPS} or more independent rows of those"
        )
    forecast = _by_forecast(OnTrainingRows(data, objective), directed, objective)
    if bench:
        forecast = _checked(forecast, bench, objective, must_agree=bool(choice))
    if choice and not forecast.is_recommended:
        return _remedy(data, objective, choice, is_forecast=False)
    return _remedy(data, objective, forecast, is_forecast=True)


def _best(objective: Objective, counts: Sequence[Counts]) -> int:
    """Of those after the first, which is no change: the floors and the budget come before gain."""
    faults = [
        (objective.shortfall(each), max(objective.overspent(counts[0], each), 0)) for each in counts
    ]
    allowed = [i for i in range(1, len(counts)) if faults[i] == min(faults[1:])]
    gains = {i: float(objective.value(counts[i]) - objective.value(counts[0])) for i in allowed}
    most = max(gains.values())
    return next(i for i in allowed if gains[i] >= min(most, _NEARLY * most))


def _by_held_out_rows(
    bench: OnHeldOutRows, candidates: Sequence[Candidate], objective: Objective
) -> _Choice:
    """The best of several is flattered by luck. So the choice is cross-validated too.

    Each fold is decided by the candidate that was best on the other folds, and that is the figure.
    """
    judge = bench.judge
    board = _Board.of(judge, [bench.no_change, *map(bench.trial, candidates)])
    counts = [each.counts for each in board.results]
    best = _best(objective, counts)
    predicted = np.array([trial.decisions(1).columns[:, 0] for trial in board.trials])
    nested = np.empty_like(predicted[0])
    for fold in np.unique(bench.folds):
        others = bench.folds != fold
        count = judge.of_rows(others).count
        winner = _best(objective, [count(Decisions.sure(each[others])) for each in predicted])
        nested[~others] = predicted[winner, ~others]
    fair = board._replace(results=board.results.copy())
    fair.results[best] = judge.judge(Decisions.sure(nested))

    is_allowed = (
        not objective.shortfall(counts[best]) and objective.overspent(counts[0], counts[best]) <= 0
    )
    is_needed = objective.shortfall(counts[0]) > 0 or fair.gain(objective, best).low > 0
    return _Choice(fair, best, bool(is_allowed and is_needed))


def _by_forecast(
    bench: OnTrainingRows, candidates: Sequence[Candidate], objective: Objective
) -> _Choice:
    board = _Board.of(bench.judge, [bench.no_change, *map(bench.trial, candidates)])
    best = _best(objective, [each.counts for each in board.results])
    gain = board.gain(objective, best)
    return _Choice(board, best, gain.low > 0 and gain.value >= LEAST_GAIN)


def _checked(
    forecast: _Choice, bench: OnHeldOutRows, objective: Objective, must_agree: bool
) -> _Choice:
    """The forecast's trials on held-out rows, which overrule it if they clearly show harm."""
    trials = [bench.of_offsets(x.name, x.adjusted.rule.offsets) for x in forecast.board.trials]
    board, best = _Board.of(bench.judge, trials), forecast.best
    seen, expected = board.gain(objective, best), forecast.board.gain(objective, best)
    is_harmless = seen.high >= 0 and all(
        board.judge.change(metric, board.results[0], board.results[best]).high >= -objective.budget
        for metric in ((accuracy, balanced) if objective.name == "worst" else ())
    )
    agrees = seen.value >= 0 and seen.high >= expected.value
    return _Choice(
        board, best, forecast.is_recommended and is_harmless and (agrees or not must_agree)
    )


def _remedy(data: Data, objective: Objective, choice: _Choice, is_forecast: bool) -> Remedy:
    board, chosen = choice.board, choice.best if choice.is_recommended else 0
    before, after = board.results[0].counts, board.results[chosen].counts
    verdict = Verdict(
        name=board.trials[chosen].name,
        objective=objective.name,
        budget=round(100 * objective.budget, 9),
        judged_on=data.held_out.split if data.held_out else None,
        rows=len(board.judge.labels),
        is_forecast=is_forecast,
        floors=[(x.measure, data.outputs[x.column], x.least) for x in objective.floors],
        keeps_floors=bool(chosen) or not objective.shortfall(before),
    )
    classes = {"label": data.outputs, "rows": before.actual.round().astype(int)}
    for when, counts in ("before", before), ("after", after):
        classes[f"recall_{when}"] = np.where(counts.actual > 0, counts.recall, np.nan)
        classes[f"precision_{when}"] = np.where(counts.predicted > 0, counts.precision, np.nan)
    tables = _table(board, objective, chosen), pd.DataFrame(classes), _curve(choice)
    return Remedy(verdict, board.trials[chosen].adjusted, *tables)


def _table(board: _Board, objective: Objective, chosen: int) -> pd.DataFrame:
    rows = []
    for i, (trial, result) in enumerate(zip(board.trials, board.results, strict=True)):
        row: dict[str, object] = {"candidate": trial.name, "chosen": i == chosen}
        for name, metric in objective.metrics.items():
            change = board.judge.change(metric, board.results[0], result)
            row[name] = float(metric(result.counts))
            row |= dict(
                zip((f"{name}_{x}" for x in ("change", "low", "high")), change, strict=True)
            )
        size = sum(x.nbytes for x in trial.adjusted.arrays().values() if x.dtype.kind != "U")
        rows.append(row | {"bytes": size if i else 0, "seconds_per_row": trial.seconds})
    return pd.DataFrame(rows)


def _curve(choice: _Choice) -> pd.DataFrame:
    """The best trial's offsets at other strengths. It is empty unless that is only offsets."""
    trial, rows = choice.board.trials[choice.best], []
    for strength in _CURVE if trial.adjusted.offsets is not None else ():
        counts = choice.board.judge.count(trial.decisions(strength))
        figures = (float(metric(counts)) for metric in (accuracy, balanced, worst))
        rows.append([strength, *figures, strength == choice.is_recommended])
    return pd.DataFrame(
        rows, columns=["strength", "accuracy", "mean_accuracy", "worst_tenth", "chosen"]
    )
