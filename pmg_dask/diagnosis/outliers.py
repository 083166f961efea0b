"""Outliers: rows that are far from their neighbours, and the wild ones that screening left out."""

from collections.abc import Iterator

import numpy as np

from pmg_dask.diagnosis.flagged_rows import ROWS, Flagged, listed
from pmg_dask.geometry.outliers import TO_LIST, outlier_limit
from pmg_dask.measures.purity import why_no_purity
from pmg_dask.measures.run_view import Reads, RunView
from pmg_dask.measures.steps import WholeRun

_LEAST_ROWS = 20  # of a class, to show what is usual in it


def _flagged(run: RunView, k: int) -> Iterator[Flagged]:
    yield Flagged("wild", run.odd["wild"])
    if why_no_purity(run, k):
        return
    graph = run.knn.among(run.usable)
    outliers = [np.empty(0, int)]
    for c in run.classes:
        part = graph.part(run.rows_of(c))
        if len(distances := graph.distances[part, -1]) >= _LEAST_ROWS:
            far = np.flatnonzero(distances > outlier_limit(distances, TO_LIST))
            outliers.append(graph.queries[part][far[np.argsort(-distances[far], kind="stable")]])
    yield Flagged("outlier", np.concatenate(outliers))


OUTLIERS = WholeRun(
    name="outliers",
    version=2,
    reads=Reads.KNN,
    function=lambda run, settings: listed(
        run, _flagged(run, settings.purity_k), ["wild", "outlier"]
    ),
    figures={"outliers_found": "Rows that are far from their neighbours, or wild"},
    table=ROWS,
)
