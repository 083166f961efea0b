"""Duplicates and near-duplicates within a run, and data leakage from its training split."""

from collections.abc import Iterator

import numpy as np

from pmg_dask.diagnosis.flagged_rows import ROWS, Flagged, listed
from pmg_dask.geometry.duplicates import near_duplicates
from pmg_dask.measures.purity import why_no_purity
from pmg_dask.measures.run_view import Reads, RunView
from pmg_dask.measures.steps import WholeRun


def _flagged(run: RunView, k: int) -> Iterator[Flagged]:
    copies = run.odd["copies"]
    if why_no_purity(run, k):
        yield Flagged("duplicate", copies)
        return
    if (across := run.knn_in_training) is not None and across.neighbours.shape[1] > 2:
        close = near_duplicates(across.distances, run.labels[across.queries])
        yield Flagged(
            "leak", across.queries[close], across.neighbours[close, 0], among=run.training
        )
    yield _near_copies(run)
    is_copy = np.isin(run.knn.queries, copies)
    yield Flagged("duplicate", run.knn.queries[is_copy], run.knn.neighbours[is_copy, 0])
    yield Flagged("duplicate", np.setdiff1d(copies, run.knn.queries))


def _near_copies(run: RunView) -> Flagged:
    """Those that screening kept, as they are in another class or a little too far apart."""
    graph = run.knn.among(run.usable)
    close = near_duplicates(graph.distances, run.labels[graph.queries])
    rows, others, given = graph.queries[close], graph.neighbours[close, 0], run.given_rows
    partner = np.full(len(run.labels), -1)
    partner[rows] = others
    later = (partner[others] != rows) | (given[rows] > given[others])  # a pair is named once
    return Flagged("near-copy", rows[later], others[later])


DUPLICATES = WholeRun(
    name="duplicates",
    version=1,
    reads=Reads.KNN | Reads.KNN_IN_TRAINING,
    function=lambda run, settings: listed(run, _flagged(run, settings.purity_k)),
    table=ROWS,
)
