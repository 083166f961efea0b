"""Which candidate to recommend. It is no change, unless a gain is clear of noise."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pmg_dask.diagnosis.remedies.board import Board
from pmg_dask.diagnosis.remedies.candidates.base import Candidate
from pmg_dask.diagnosis.remedies.data import Data
from pmg_dask.diagnosis.remedies.forecast import LEAST_GAIN
from pmg_dask.diagnosis.remedies.judging import Change
from pmg_dask.diagnosis.remedies.objectives import (
    Objective,
    accuracy,
    balanced,
)
from pmg_dask.diagnosis.remedies.remedy import Lack, Remedy, Verdict
from pmg_dask.diagnosis.remedies.trials import OnHeldOutRows, OnTrainingRows
from pmg_dask.errors import InputError

_NEARLY = 0.9  # of the best gain, for which a simpler candidate is preferred
_LEAST_GROUPS = 20  # of held-out rows, for anything to be fitted to them
_MOST_UNSEEN = 0.02  # of the training rows, in classes that the held-out rows lack


class _Choice(NamedTuple):
    board: Board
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
    choice, lack = None, _lack(data)
    if bench and not training_only and not lack:
        choice = _by_held_out_rows(bench, candidates, objective)
    directed = [each for each in candidates if each.direction]
    can_forecast = directed and objective.costs is None and not objective.floors
    if choice and (choice.is_recommended or not can_forecast):
        return _remedy(data, objective, choice, is_forecast=False)
    if not can_forecast:
        raise InputError(
            "costs, floors, and candidates other than offsets by the prior or by risk, are fitted "
            f"to held-out labels, and {f'these have {lack}' if lack else 'there are none'}"
        )
    forecast = _by_forecast(OnTrainingRows(data, objective), directed, objective)
    if bench:
        forecast = _checked(forecast, bench, objective, must_agree=bool(choice))
    if choice and not forecast.is_recommended:
        return _remedy(data, objective, choice, is_forecast=False)
    remedy = _remedy(data, objective, forecast, is_forecast=True)
    if choice:  # the other candidates stay in view
        table = choice.board.table(objective, chosen=-1)
        table.loc[table["candidate"] == remedy.name] = remedy.table[remedy.table["chosen"]].values
        remedy = replace(remedy, table=table)
    return remedy


def _lack(data: Data) -> Lack | None:
    """Why nothing can be fitted to the held-out rows. A fit would give up the classes they lack."""
    if not data.held_out:
        return None
    if len(np.unique(data.held_out.groups)) < _LEAST_GROUPS:
        return Lack.ROWS
    shares, sizes = data.training.sizes / data.training.sizes.sum(), data.held_out.sizes
    is_no_chance = (1 - shares) ** sizes.sum() < 1e-3
    return Lack.CLASSES if shares[(sizes == 0) & is_no_chance].sum() > _MOST_UNSEEN else None


def _is_clear(gain: Change) -> bool:
    """Whether it is above the 1.645 standard errors of a one-sided test at 5%."""
    return gain.value > 1.645 / 1.96 * (gain.value - gain.low)


def _allowed(objective: Objective, board: Board) -> list[int]:
    """The candidates that keep to the floors and the budget, or else come nearest."""
    before, *others = (each.counts for each in board.results)
    faults = [(objective.shortfall(x), max(objective.overspent(before, x), 0)) for x in others]
    return [i for i, each in enumerate(faults, start=1) if each == min(faults)]


def _best(objective: Objective, board: Board) -> int:
    gains = {i: board.gain(objective, i).value for i in _allowed(objective, board)}
    most = max(gains.values())
    return next(i for i, gain in gains.items() if gain >= min(most, _NEARLY * most))


def _without_luck(objective: Objective, board: Board, best: int) -> Board:
    """The best of several is flattered by luck. This takes away Efron's bootstrap optimism.

    That is how far each draw's winner is above its own mean, on average.
    """
    draws = [board.results[i].draws for i in _allowed(objective, board)]
    winners = np.argmax([objective.value(each) for each in draws], axis=0)
    optimism = {}
    for metric in [objective.value, *objective.metrics.values()]:
        gains = np.array([metric(each) - metric(board.results[0].draws) for each in draws])
        luck = gains - gains.mean(axis=1, keepdims=True)
        optimism[best, metric] = float(luck[winners, np.arange(len(winners))].mean() - luck.mean())
    return board._replace(optimism=optimism)


def _by_held_out_rows(
    bench: OnHeldOutRows, candidates: Sequence[Candidate], objective: Objective
) -> _Choice:
    board = Board.of(bench.judge, [bench.no_change, *map(bench.trial, candidates)])
    best = _best(objective, board)
    board = _without_luck(objective, board, best)
    before, after = board.results[0].counts, board.results[best].counts
    is_allowed = not objective.shortfall(after) and objective.overspent(before, after) <= 0
    is_needed = objective.shortfall(before) > 0 or _is_clear(board.gain(objective, best))
    return _Choice(board, best, bool(is_allowed and is_needed))


def _by_forecast(
    bench: OnTrainingRows, candidates: Sequence[Candidate], objective: Objective
) -> _Choice:
    board = Board.of(bench.judge, [bench.no_change, *map(bench.trial, candidates)])
    best = _best(objective, board)
    return _Choice(board, best, board.gain(objective, best).low >= LEAST_GAIN)


def _checked(
    forecast: _Choice, bench: OnHeldOutRows, objective: Objective, must_agree: bool
) -> _Choice:
    """The forecast's trials on held-out rows, which overrule it if they clearly show harm."""
    trials = [bench.of_offsets(x.name, x.adjusted.rule.offsets) for x in forecast.board.trials]
    board, best = Board.of(bench.judge.without_folds(), trials), forecast.best
    seen, expected = board.gain(objective, best), forecast.board.gain(objective, best)
    is_harmless = seen.high >= 0 and all(
        board.change(metric, best).high >= -objective.budget
        for metric in ((accuracy, balanced) if objective.name == "worst" else ())
    )
    agrees = seen.value >= 0 and seen.high >= expected.value
    return _Choice(
        board, best, forecast.is_recommended and is_harmless and (agrees or not must_agree)
    )


def _remedy(data: Data, objective: Objective, choice: _Choice, is_forecast: bool) -> Remedy:
    board, chosen = choice.board, choice.best if choice.is_recommended else 0
    verdict = Verdict(
        name=board.trials[chosen].name,
        objective=objective.name,
        budget=round(100 * objective.budget, 9),
        judged_on=data.held_out.split if data.held_out else None,
        rows=len(board.judge.labels),
        is_forecast=is_forecast,
        lack=_lack(data),
        floors=[(x.measure, data.outputs[x.column], x.least) for x in objective.floors],
        keeps_floors=bool(chosen) or not objective.shortfall(board.results[0].counts),
    )
    tables = board.table(objective, chosen), board.classes(data.outputs, chosen)
    curve = board.curve(choice.best, choice.is_recommended)
    return Remedy(verdict, board.trials[chosen].adjusted, *tables, curve)
