"""kNN label purity: the share of a class's rows' nearest neighbours that have its label."""

import math

import numpy as np

from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.run_view import Reads, RunView
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import WholeRun

_JACKKNIFE_SHARE = 0.88  # it counts the noise of each pair of neighbours at both of its ends


def why_no_purity(run: RunView, k: int) -> str:
    """Why a run's graph says nothing of its classes, or nothing if it does."""
    if len(run.sizes) < 2:
        return "needs a run of two or more classes"
    if run.knn.neighbours.shape[1] <= k:
        if run.usable.sum() >= k + 2:
            return f"needs {k + 1} rows outside each group"
        return f"needs a run of {k + 2} distinct rows, and has {run.usable.sum()}"
    return ""


def _purity(run: RunView, settings: Settings) -> list[Outcome]:
    k = settings.purity_k
    if reason := why_no_purity(run, k):
        return [Outcome({}, {"purity": reason})] * len(run.classes)
    graph, outcomes = run.knn.among(run.usable), []
    for c in run.classes:
        part = graph.part(run.rows_of(c))
        if part.start == part.stop:  # such as rows of zeros, which cannot be normalised
            outcomes.append(Outcome({}, {"purity": "needs a usable row"}))
            continue
        matches = run.labels[graph.neighbours[part]] == c
        groups = run.groups[graph.queries[part]]
        values = {
            "purity": float(matches[:, :k].mean()),
            "purity_se": _standard_error(groups, run.groups[graph.neighbours[part, :k]], matches),
            "n_asked": len(run.knn.queries[run.knn.part(run.rows_of(c))]),
        }
        outcomes.append(Outcome(values))
    return outcomes


def _standard_error(queries: np.ndarray, neighbours: np.ndarray, matches: np.ndarray) -> float:
    """From how far leaving out each group of the run's rows would move the purity.

    Rows are each other's neighbours, so their own purities are not independent. `queries` and
    `neighbours` are given as their groups. `matches` has one column more than `neighbours`, for the
    row that would move up.
    """
    n, k = neighbours.shape
    if n < 2:
        return math.nan
    purities = matches[:, :k].mean(axis=1)
    as_query = (purities.mean() - purities) / (n - 1)
    as_neighbour = (matches[:, k:].astype(float) - matches[:, :k]) / (n * k)
    moved = as_neighbour != 0
    _, rows = np.unique(np.concatenate([queries, neighbours[moved]]), return_inverse=True)
    changes = np.bincount(rows, np.concatenate([as_query, as_neighbour[moved]]))
    return _JACKKNIFE_SHARE * math.sqrt(changes @ changes)


PURITY = WholeRun(
    name="purity",
    version=1,
    measures={"purity": "Share of each row's nearest neighbours in the run that have its label"},
    any_size=("purity",),
    reads=Reads.KNN,
    function=_purity,
    figures={"n_asked": "Rows whose neighbours were found"},
)
