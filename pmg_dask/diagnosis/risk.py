"""The forecast of how weak each class is, and of the classes that it will be taken for.

    risk = √(kNN label impurity × mean probability of the wrong classes)

Without scores, it is the impurity alone.
"""

import math
from typing import Any

import numpy as np

from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.purity import why_no_purity
from pmg_dask.measures.run_view import Reads, RunView
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import Cost, Table, WholeRun

TEMPERATURE = 0.6
"""Of the softmax, in standard deviations of the margin. docs/diagnosis.md says why."""

HALF_RISKS = "risk_even_rows", "risk_odd_rows"
"""With these, offsets can be judged on rows that they were not fitted to."""

MOST_RIVALS = 5
RIVALS = Table("rivals", {"rival": "string", "share": "float64", "probability": "float64"})
"""A rival's share of the class's neighbours, and its mean probability on the class's rows."""


def rival_score(share: Any, probability: Any) -> Any:
    """The higher, the likelier a class is to be taken for it. Without scores, the share decides."""
    return np.where(np.isnan(probability), share, (share + 0.02) * probability)


def _forecast(run: RunView, settings: Settings) -> list[Outcome]:
    k, count = settings.purity_k, len(run.sizes)
    if why_no_purity(run, k):
        return [Outcome()] * len(run.classes)
    graph, scores = run.knn.among(run.usable), run.scores()
    if scores:
        probabilities = scores.probabilities(TEMPERATURE)
        column_of = {name: i for i, name in enumerate(scores.outputs)}
        columns = [column_of[name] for name in run.names[:count]]

    outcomes = []
    for c in run.classes:
        rows = run.rows_of(c)
        part = graph.part(rows)
        if part.start == part.stop:
            outcomes.append(Outcome())
            continue
        near = run.labels[graph.neighbours[part, :k]]
        shares = np.bincount(near.ravel(), minlength=count) / near.size
        wrong, by_class = None, np.full(count, np.nan)
        if scores:
            wrong = probabilities[rows].sum(axis=1)
            outputs, weights = scores.others[rows].ravel(), probabilities[rows].ravel()
            by_class = np.bincount(outputs, weights, len(scores.outputs))[columns] / run.sizes[c]
        impurity = (near != c).mean(axis=1)
        values = {"risk": _risk(impurity, wrong, k)}
        for side, name in enumerate(HALF_RISKS):
            half = None if wrong is None else wrong[(rows.start + side) % 2 :: 2]
            values[name] = _risk(impurity[graph.queries[part] % 2 == side], half, k)
        outcomes.append(Outcome(values, data={RIVALS.name: _rivals(run, c, shares, by_class)}))
    return outcomes


def _risk(impurity: np.ndarray, wrong: np.ndarray | None, k: int) -> float:
    """From each row's share of other classes' neighbours, and its probability of a wrong class."""
    if not len(impurity):
        return math.nan
    # Half a neighbour more, so that classes with none from outside are still told apart.
    outside = float(impurity.sum() * k + 0.5) / (len(impurity) * k + 1)
    return outside if wrong is None else math.sqrt(outside * float(wrong.mean()))


def _rivals(
    run: RunView, c: int, shares: np.ndarray, probabilities: np.ndarray
) -> list[tuple[str, float, float]]:
    likelihoods = rival_score(shares, probabilities)
    likelihoods[c] = 0
    best = np.argsort(-likelihoods, kind="stable")[:MOST_RIVALS]
    return [
        (run.names[i], float(shares[i]), float(probabilities[i]))
        for i in best
        if likelihoods[i] > 0
    ]


RISK = WholeRun(
    name="risk",
    version=1,
    reads=Reads.KNN,
    function=_forecast,
    figures={
        "risk": "The forecast of weakness, from 0 to 1, from this run's neighbours and logits"
    },
    table=RIVALS,
    run_cost=lambda n, p, classes: Cost(5e-7 * n + 1e-4 * classes, 800 * n),
)
