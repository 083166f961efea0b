"""The forecast of how weak each class is, and of the classes that it will be taken for.

A class's risk is the mean probability of the wrong classes on its rows, by three witnesses:

    risk = (4 × probe + neighbours + 2 × head) / 7

It is a sum, so a witness that sees nothing, as a head does on rows that it has memorised, takes
nothing from the others. Without scores, it is the same mean of the first two.
"""

from typing import NamedTuple

import numpy as np

from pmg_dask.diagnosis.evidence import Evidence, cost_of_evidence, evidence_of
from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.purity import why_no_purity
from pmg_dask.measures.run_view import Reads, RunView
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import Table, WholeRun

WEIGHTS = {"probe": 4, "neighbours": 1, "head": 2}

TEMPERATURE = 0.2
"""Of the head's softmax, in standard deviations of its margin."""

HALF_RISKS = "risk_even_rows", "risk_odd_rows"
"""With these, offsets can be judged on rows that they were not fitted to."""

MOST_RIVALS = 5
RIVALS = Table("rivals", {"rival": "string", "share": "float64", "probability": "float64"})
"""A rival's share of the class's neighbours, and the head's mean probability of it there."""


class _Doubts(NamedTuple):
    """A witness's probabilities of other classes than each row's. Both are (classes, rows)."""

    classes: np.ndarray
    probabilities: np.ndarray

    def by_class(self, rows: slice, count: int) -> np.ndarray:
        """The mean probability of each of the run's classes."""
        classes, probabilities = (each[:, rows].ravel() for each in self)
        return np.bincount(classes, probabilities, count)[:count] / (rows.stop - rows.start)


def _forecast(run: RunView, settings: Settings) -> list[Outcome]:
    if why_no_purity(run, settings.purity_k):
        return [Outcome()] * len(run.classes)
    evidence, count = run.shared(evidence_of), len(run.sizes)
    witnesses = _witnesses(run, evidence)
    weights = [WEIGHTS[name] for name in witnesses]
    wrong = np.average([each.probabilities.sum(axis=0) for each in witnesses.values()], 0, weights)
    outcomes = []
    for c in run.classes:
        if not len(wrong[own := evidence.part(c)]):
            outcomes.append(Outcome())
            continue
        values = {"risk": float(wrong[own].mean())}
        for side, name in enumerate(HALF_RISKS):
            if len(half := wrong[own][evidence.rows[own] % 2 == side]):
                values[name] = float(half.mean())
        means = {name: each.by_class(own, count) for name, each in witnesses.items()}
        risks = np.dot(weights, list(means.values()))
        of_head = means.get("head", np.full(count, np.nan))
        rivals = [
            (run.names[i], float(means["neighbours"][i]), float(of_head[i]))
            for i in np.argsort(-risks, kind="stable")[:MOST_RIVALS]
            if risks[i] > 0
        ]
        outcomes.append(Outcome(values, data={RIVALS.name: rivals}))
    return outcomes


def _witnesses(run: RunView, evidence: Evidence) -> dict[str, _Doubts]:
    near = run.labels[run.knn.neighbours[np.searchsorted(run.knn.queries, evidence.rows), :-1]].T
    witnesses = {
        "probe": _Doubts(evidence.candidates[1:], evidence.probabilities[1:].astype(float)),
        "neighbours": _Doubts(near, (near != evidence.labels) / len(near)),
    }
    if scores := run.scores():
        position = {name: c for c, name in enumerate(run.names[: len(run.sizes)])}
        classes = np.array([position.get(name, len(position)) for name in scores.outputs])
        scores = scores.of_rows(evidence.rows)
        witnesses["head"] = _Doubts(classes[scores.others].T, scores.probabilities(TEMPERATURE).T)
    return witnesses


RISK = WholeRun(
    name="risk",
    version=2,
    reads=Reads.KNN,
    function=_forecast,
    figures={"risk": "The forecast of weakness, from 0 to 1, from this run's rows alone"},
    table=RIVALS,
    run_cost=cost_of_evidence,
)
