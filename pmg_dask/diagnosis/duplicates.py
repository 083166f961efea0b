"""Duplicates and near-duplicates within a run, and data leakage from its training split."""

from collections.abc import Iterator

import numpy as np

from pmg_dask.diagnosis.flagged_rows import ROWS, Flagged, listed
from pmg_dask.geometry.duplicates import TO_LIST, clearly_nearest, near_duplicates
from pmg_dask.measures.purity import why_no_purity
from pmg_dask.measures.run_view import Reads, RunView
from pmg_dask.measures.steps import WholeRun


def _flagged(run: RunView, k: int) -> Iterator[Flagged]:
    if run.training:
        yield _leaks(run, run.training)
    originals, copies = run.originals.copy(), run.odd["copies"]
    if not why_no_purity(run, k):
        rows, others = _close_pairs(run)
        originals[rows] = others
    near = np.setdiff1d(np.flatnonzero(originals != np.arange(len(originals))), copies)
    yield Flagged("near-copy", near, originals[near])
    yield Flagged("duplicate", copies, originals[copies])


def _close_pairs(run: RunView) -> tuple[np.ndarray, np.ndarray]:
    """Rows that are in no earlier row's group, but nearly repeat one, maybe of another class."""
    graph = run.knn.among(run.usable & (run.originals == np.arange(len(run.originals))))
    if not len(graph.queries):
        return graph.queries, graph.queries
    close = near_duplicates(graph.distances, run.labels[graph.queries], TO_LIST)
    rows, others, given = graph.queries[close], graph.neighbours[close, 0], run.given_rows
    partner = np.full(len(run.labels), -1)
    partner[rows] = others
    later = (partner[others] != rows) | (given[rows] > given[others])  # a pair is named once
    return rows[later], others[later]


def _leaks(run: RunView, training: RunView) -> Flagged:
    """The rows that nearly repeat a training row, and then those whose group was trained on."""
    rows, others = _shared_groups(run, training)
    if (graph := run.knn_in_training) is not None and graph.neighbours.shape[1] > 2:
        # The other views of the nearest row say nothing of how far apart rows usually are.
        groups = training.originals[graph.neighbours]
        spacings = training.spacings[training.labels[graph.neighbours[:, :1]]]
        is_view = (groups == groups[:, :1]) & (np.arange(groups.shape[1]) > 0)
        distances = np.sort(np.maximum(graph.distances, is_view * spacings), axis=1)
        labels = run.labels[graph.queries]
        close = near_duplicates(distances, labels, TO_LIST)
        looser = clearly_nearest(distances, labels)
        close = np.concatenate([close, looser[~np.isin(looser, close)]])
        rest = ~np.isin(rows, graph.queries[close])
        rows = np.concatenate([graph.queries[close], rows[rest]])
        others = np.concatenate([graph.neighbours[close, 0], others[rest]])
    return Flagged("leak", rows, others, among=training)


def _shared_groups(run: RunView, training: RunView) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose given group is in the training split too, and a row of it there."""
    own, theirs = run.extras(), training.extras()
    if "groups" not in own or "groups" not in theirs:
        return np.empty(0, int), np.empty(0, int)
    numbers, firsts = np.unique(theirs["groups"], return_index=True)
    names = theirs["group_names"][numbers[numbers >= 0]].tolist()
    first_of = dict(zip(names, firsts[numbers >= 0], strict=True))
    by_group = [first_of.get(name, -1) for name in own["group_names"].tolist()]
    others = np.array([*by_group, -1])[own["groups"]]  # the last is for rows without a group
    return np.flatnonzero(others >= 0), others[others >= 0]


DUPLICATES = WholeRun(
    name="duplicates",
    version=2,
    reads=Reads.KNN | Reads.KNN_IN_TRAINING,
    function=lambda run, settings: listed(
        run, _flagged(run, settings.purity_k), ["leak", "near-copy", "duplicate"]
    ),
    figures={
        "near_copies_found": "Rows that repeat another of the run, or nearly",
        "leaks_found": "Held-out rows that nearly repeat a training row, or share its group",
    },
    table=ROWS,
)
