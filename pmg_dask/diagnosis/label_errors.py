"""Label noise: the rows whose labels are likely to be wrong."""

from collections.abc import Iterator

import numpy as np

from pmg_dask.diagnosis.flagged_rows import ROWS, Flagged, listed
from pmg_dask.measures.purity import why_no_purity
from pmg_dask.measures.run_view import Reads, RunView
from pmg_dask.measures.steps import Cost, WholeRun


def _flagged(run: RunView, k: int) -> Iterator[Flagged]:
    """Rows among other classes, where their own class hardly ever is.

    A row's `support` is the probability that a row with such neighbours has its label. So one that
    lies among its class's usual rival is hard, and not wrong.
    """
    if why_no_purity(run, k):
        return
    graph, scores = run.knn, run.scores()
    count, own = len(run.sizes), run.labels[graph.queries]
    near = run.labels[graph.neighbours[:, :k]]
    asked = np.maximum(np.bincount(own, minlength=count), 1)
    weights = (run.sizes / asked)[own]  # a sampled row stands for several
    _, pairs = np.unique((own[:, None] * count + near).ravel(), return_inverse=True)
    together = np.bincount(pairs, np.repeat(weights, k))[pairs].reshape(near.shape)
    support = (together / np.bincount(near.ravel(), np.repeat(weights, k))[near]).mean(axis=1)
    purity = (near == own[:, None]).mean(axis=1)

    evidence = support / (np.bincount(own, support, count) / asked)[own]
    suspect = (purity == 0) & (evidence < 0.01 + 0.2 / count) & (run.sizes[own] > k)
    commonest = _commonest(near)
    apart = _set_apart(own, near, commonest, count)
    suspect |= apart
    if scores:
        joint = np.sqrt(support * np.exp(-scores.calibrated_loss()[graph.queries]))
        joint /= (run.sizes / run.sizes.sum())[own]  # against knowing nothing of the row
        doubted = (purity <= 0.3) & (joint < 0.2) | apart & (scores.margin[graph.queries] < 0)
        # A head that was fitted to the wrong labels agrees with them, and is no evidence.
        learned = suspect & (scores.margin[graph.queries] > 0)
        if learned.sum() <= max(doubted.sum(), suspect.sum() / 2):
            suspect, evidence = doubted, joint
        else:  # it still learned those least well
            suspect &= scores.margin[graph.queries] <= np.quantile(scores.margin, 0.1)
    chosen = np.flatnonzero(suspect)[np.argsort(evidence[suspect], kind="stable")]
    yield Flagged("wrong label", graph.queries[chosen], other_classes=commonest[chosen])


def _commonest(near: np.ndarray) -> np.ndarray:
    """The class that most of each row's neighbours have, the nearest winning a tie."""
    votes = np.column_stack([(near == column[:, None]).sum(axis=1) for column in near.T])
    return near[np.arange(len(near)), votes.argmax(axis=1)]


def _set_apart(own: np.ndarray, near: np.ndarray, commonest: np.ndarray, count: int) -> np.ndarray:
    """Rows of which many were given one wrong label, so that it no longer looks rare there.

    They lie deep in another class, while most of their own class is pure, and hardly any of it lies
    between the two. Classes that really overlap have more rows on their border than beyond it.
    """
    same = near == own[:, None]
    deep = ((near == commonest[:, None]).mean(axis=1) >= 0.6) & (commonest != own)
    pure = np.bincount(own, same.mean(axis=1) >= 0.9, count) > np.bincount(own, None, count) / 2
    apart = np.zeros(len(own), bool)
    pairs, sizes = np.unique((own * count + commonest)[deep & pure[own]], return_counts=True)
    for pair, size in zip(pairs[sizes >= 3].tolist(), sizes[sizes >= 3], strict=True):
        label, other = divmod(pair, count)
        rows = slice(*np.searchsorted(own, [label, label + 1]))
        beyond = deep[rows] & (commonest[rows] == other)
        if size >= 3 * ((near[rows] == other).any(axis=1) & ~beyond).sum():
            apart[rows] |= beyond
    return apart


LABEL_ERRORS = WholeRun(
    name="label_errors",
    version=1,
    reads=Reads.KNN,
    function=lambda run, settings: listed(run, _flagged(run, settings.purity_k)),
    table=ROWS,
    run_cost=lambda n, p, classes: Cost(1.5e-6 * n, 1200 * n),
)
