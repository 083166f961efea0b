"""A training run's offsets, from its logits in a store and its risks in a tally."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pmg_dask._base.axes import describe
from pmg_dask._base.splits import is_training, to_fit
from pmg_dask.diagnosis.remedies import logit_adjustment
from pmg_dask.diagnosis.remedies.logit_adjustment import Balance
from pmg_dask.diagnosis.risk import HALF_RISKS
from pmg_dask.errors import InputError
from pmg_dask.measures.scores import Scores
from pmg_dask.results.tally import Tally
from pmg_dask.store.runs import Run
from pmg_dask.store.sources import Source

type Risks = list[dict[str, float]]
"""By class: from all the rows, and from each half."""


def risks_in(tally: Tally, run: Run) -> Risks | None:
    """None unless the tally has measured every class of the run."""
    numbers = [i for i, each in enumerate(tally.runs) if each == run]
    labels = {i: cell.label for i, cell in enumerate(tally.cells) if cell.run in numbers}
    risks = [{labels[i]: tally.figures[name][i] for i in labels} for name in ("risk", *HALF_RISKS)]
    whole = len(labels) == len(run.labels) and np.isfinite(list(risks[0].values())).any()
    return risks if whole else None


def scores_of(run: Run, source: Source) -> Scores:
    if (scores := Scores.of(source.extras(run), run.labels, run.sizes)) is None:
        raise InputError(
            f"{describe(run.axes)} has no logits to add offsets to: import it again with its "
            "logits, or with head_weight and head_bias beside its predictions"
        )
    return scores


class HeldOutScores(NamedTuple):
    scores: Scores
    split: str = "held-out"


def held_out_scores(training: Run, runs: Sequence[Run], source: Source) -> HeldOutScores | None:
    """Of the same network. A validation split comes first, which keeps the test split unused."""
    axes = [axis for axis in training.axes if axis not in ("split", "layer")]
    same = [
        run
        for run in runs
        if run.has_logits
        and run.axes.keys() - {"layer"} == {*axes, "split"}
        and not is_training(run.axes.get("split", ""))
        and all(run.axes[axis] == training.axes[axis] for axis in axes)
    ]
    best = min(same, key=lambda run: to_fit(run.axes.get("split", "")), default=None)
    return HeldOutScores(scores_of(best, source), best.axes["split"]) if best else None


def balance_of(
    scores: Scores,
    risks: Risks,
    budget: float,
    held_out: HeldOutScores | None,
    use_held_out: bool = True,
) -> Balance:
    by_output = [np.array([each.get(name, math.nan) for name in scores.outputs]) for each in risks]
    if not held_out:
        return logit_adjustment.balance(scores, by_output, budget)
    if held_out.scores.outputs != scores.outputs:
        raise InputError("the held-out logits have other columns than the training logits")
    result = logit_adjustment.balance(scores, by_output, budget, held_out.scores, use_held_out)
    return replace(result, held_out_split=held_out.split)
