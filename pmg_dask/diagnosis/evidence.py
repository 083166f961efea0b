"""What the rest of a run says of each row's class, without having seen its label.

A model's scores on its own training rows may only repeat their labels. So there are two witnesses
that are out of sample: the probe, and the vote of the row's neighbours. Both leave out the row's
whole group. The forecast and the search for label errors share them.
"""

from typing import NamedTuple

import numpy as np

from pmg_dask.diagnosis import probe
from pmg_dask.measures.run_view import RunView
from pmg_dask.measures.steps import Cost

# The likeliest classes that are kept for a row, beside that of its label. They must have room for
# all its neighbours' classes, or else being a candidate would give the label away.
_OTHERS = 16


class Evidence(NamedTuple):
    """For one row of each group of near-duplicates. Tables are (candidates, rows).

    A row's first candidate is its label. With many classes, its last stands for all the unlikely
    ones, and has the number after the last class.
    """

    rows: np.ndarray  # positions in the run, in order
    x: np.ndarray  # their features, as the probe takes them
    candidates: np.ndarray
    log_probabilities: np.ndarray  # by the probe; for the last, the mean weighted by probability
    log_counts: np.ndarray  # 0, or for the last, the entropy among the classes that it stands for
    votes: np.ndarray  # the share of the row's neighbours

    @property
    def labels(self) -> np.ndarray:
        return self.candidates[0]

    def part(self, c: int) -> slice:
        """Where the rows of a class are."""
        return slice(*np.searchsorted(self.labels, [c, c + 1]))

    @property
    def probabilities(self) -> np.ndarray:
        return np.exp(self.log_probabilities + self.log_counts)


def evidence_of(run: RunView) -> Evidence:
    """Ask for it through `run.shared`."""
    is_distinct = np.ones(len(run.labels), bool)
    is_distinct[run.odd["copies"]] = False  # wild rows stay, since a wrong label makes one
    graph, count = run.knn.among(is_distinct), len(run.sizes)
    features = probe.Features.of(run.embeddings(graph.queries), run.usable[graph.queries])
    by_turn = np.argsort(features.turns)
    kept = np.sort(by_turn[np.unique(run.originals[graph.queries[by_turn]], return_index=True)[1]])
    rows, x, near = graph.queries[kept], features.x[kept], run.labels[graph.neighbours[kept, :-1]]
    labels = run.labels[rows]
    folds = probe.folds_of(features.turns[kept], labels, run.groups[rows])

    named = min(count, 1 + _OTHERS)
    candidates = np.full((named + (count > named), len(rows)), count)
    log_probabilities, log_counts, votes = np.zeros((3, *candidates.shape), np.float32)
    for block, logs in probe.out_of_fold(x, labels, folds, count):
        each, chances = np.arange(len(block)), np.exp(logs)
        support = chances.copy()
        for column in near[block].T:
            support[each, column] += 1 / near.shape[1]
        support[each, labels[block]] = -1
        others = np.argpartition(support, count - named)[:, count - named + 1 :]
        chosen = np.vstack([labels[block], others.T])
        candidates[:named, block], log_probabilities[:named, block] = chosen, logs[each, chosen]
        if count > named:
            chances[each, chosen] = 0
            total = np.maximum(chances.sum(axis=1), 1e-30)
            mean = np.minimum(np.einsum("ij,ij->i", chances, logs) / total, np.log(total))
            log_probabilities[-1, block], log_counts[-1, block] = mean, np.log(total) - mean
    for column in near.T:
        votes += candidates == column
    return Evidence(rows, x, candidates, log_probabilities, log_counts, votes / near.shape[1])


def cost_of_evidence(n: int, p: int, classes: int) -> Cost:
    """Of a run of so many rows, features and classes, with the default limit on its queries."""
    asked, axes = min(n, max(100_000, 20 * classes)), min(p, probe.MOST_AXES)
    seconds = 0.05 + 2e-9 * n * p + asked * (1e-5 + 1e-7 * axes + 2e-8 * classes)
    return Cost(seconds, asked * (8 * p + 16 * axes + 2500) + 600 * classes * axes + 600 * n)
