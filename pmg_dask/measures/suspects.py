"""The rows that a person should look at: likely wrong labels, near-copies, leaks and outliers."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pmg_dask.measures.head import Head
from pmg_dask.measures.knn_graph import KnnGraph
from pmg_dask.measures.run_view import RunView

LISTED = 1000
"""The most rows of one kind that are named for a class, the clearest first."""

_NEAR = 0.25  # of the usual distance to a neighbour
_BY_CHANCE = 2e-4  # the share of clean rows that may be taken for near-copies
_LEAST_FOR_OUTLIERS = 20


class _Named(NamedTuple):
    kind: str
    rows: np.ndarray  # positions in the run, the clearest first
    other_rows: np.ndarray | None = None  # what each repeats, in the run `among`
    other_classes: np.ndarray | None = None  # what each seems to be
    among: RunView | None = None


def rows_to_check(run: RunView, head: Head | None, k: int) -> dict[int, str]:
    """For each class that has any, a JSON list of its rows to look at, by the user's numbers."""
    lists: dict[int, list[dict[str, Any]]] = {}
    for named in _all_kinds(run, head, k):
        classes = run.labels[named.rows]
        order = np.argsort(classes, kind="stable")
        kept = order[np.arange(len(order)) - np.searchsorted(*[classes[order]] * 2) < LISTED]
        if not len(kept):
            continue
        fields = _identified(run, named.rows[kept], "")
        among, other_classes = named.among or run, named.other_classes
        if named.other_rows is not None:
            fields |= _identified(among, named.other_rows[kept], "other_")
            other_classes = among.labels[named.other_rows]
        if other_classes is not None:
            fields["other_label"] = [among.names[c] for c in other_classes[kept]]
        for c, *values in zip(classes[kept].tolist(), *fields.values(), strict=True):
            entry = {"kind": named.kind} | dict(zip(fields, values, strict=True))
            lists.setdefault(c, []).append(entry)
    return {c: json.dumps(entries) for c, entries in lists.items()}


def _identified(run: RunView, rows: np.ndarray, prefix: str) -> dict[str, list[Any]]:
    columns = {"row": run.given_rows, "id": run.extras().get("ids")}
    return {prefix + name: x[rows].tolist() for name, x in columns.items() if x is not None}


def _all_kinds(run: RunView, head: Head | None, k: int) -> Iterator[_Named]:
    is_copy = np.isin(run.knn.queries, run.odd["copies"])
    graph = run.knn.among(run.usable)
    yield _wrong_labels(run, run.knn, head, k)
    if (leaks := run.knn_in_training) is not None and leaks.neighbours.shape[1] > 2:
        close = _very_close(leaks.distances, run.labels[leaks.queries])
        yield _Named("leak", leaks.queries[close], leaks.neighbours[close, 0], among=run.training)
    yield _near_copies(run, graph)
    yield _Named("duplicate", run.knn.queries[is_copy], run.knn.neighbours[is_copy, 0])
    yield _Named("duplicate", np.setdiff1d(run.odd["copies"], run.knn.queries))
    yield _Named("wild", run.odd["wild"])
    yield _outliers(run, graph)


def _wrong_labels(run: RunView, graph: KnnGraph, head: Head | None, k: int) -> _Named:
    """Rows among other classes, where their own class hardly ever is.

    A row's `support` is the chance that a row with such neighbours has its label. So one that lies
    among its class's usual rival is hard, and not wrong.
    """
    count, own, near = (
        len(run.sizes),
        run.labels[graph.queries],
        run.labels[graph.neighbours[:, :k]],
    )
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
    if head:
        joint = np.sqrt(support * np.exp(-head.calibrated_loss()[graph.queries]))
        joint /= (run.sizes / run.sizes.sum())[own]  # against knowing nothing of the row
        doubted = (purity <= 0.3) & (joint < 0.2) | apart & (head.margin[graph.queries] < 0)
        # A head that was fitted to the wrong labels agrees with them, and is no witness.
        learned = suspect & (head.margin[graph.queries] > 0)
        if learned.sum() <= max(doubted.sum(), suspect.sum() / 2):
            suspect, evidence = doubted, joint
        else:  # it still learned those least well
            suspect &= head.margin[graph.queries] <= np.quantile(head.margin, 0.1)
    chosen = np.flatnonzero(suspect)[np.argsort(evidence[suspect], kind="stable")]
    return _Named("wrong label", graph.queries[chosen], other_classes=commonest[chosen])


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


def _very_close(distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The rows whose first neighbour is far nearer than the rest, and than is usual; nearest first.

    In d dimensions a ratio q of two distances arises with a chance of about q ** d. The dimension
    comes from the later neighbours, which copies do not disturb, and is the class's own.
    """
    first, second, last = distances[:, 0], distances[:, 1], distances[:, -1]
    k, apart = distances.shape[1], second > 0
    limit = np.zeros(len(first))
    if apart.any():
        logs, own = np.log(last[apart] / second[apart]), labels[apart]
        counts = np.bincount(own, minlength=labels.max() + 1)
        middles = np.minimum(np.cumsum(counts) - (counts + 1) // 2, len(logs) - 1)
        medians = np.where(counts > k, logs[np.lexsort((logs, own))][middles], np.median(logs))
        ratio = np.minimum(_NEAR, (_BY_CHANCE / k) ** (medians / math.log(k / 1.7)))[labels]
        limit = ratio * np.minimum(last, np.median(second[apart]))
    close = np.flatnonzero(first <= limit)
    return close[np.argsort(first[close], kind="stable")]


def _near_copies(run: RunView, graph: KnnGraph) -> _Named:
    """Those that screening kept, as they are in another class or a little too far apart."""
    close = _very_close(graph.distances, run.labels[graph.queries])
    rows, others, given = graph.queries[close], graph.neighbours[close, 0], run.given_rows
    partner = np.full(len(run.labels), -1)
    partner[rows] = others
    later = (partner[others] != rows) | (given[rows] > given[others])  # a pair is named once
    return _Named("near-copy", rows[later], others[later])


def _outliers(run: RunView, graph: KnnGraph) -> _Named:
    """Rows twice as far from their neighbours as is usual in their class, and beyond its spread."""
    logs = np.log(np.maximum(graph.distances[:, -1], 1e-300))
    excess = np.zeros(len(logs))
    for c in run.classes:
        rows = run.rows_of(c)
        if len(own := logs[part := graph.part(rows)]) >= _LEAST_FOR_OUTLIERS:
            low, middle, high = np.sort(own)[[len(own) // 4, len(own) // 2, 3 * len(own) // 4]]
            excess[part] = own - middle - max(math.log(2), 4 * (high - low))
    far = np.flatnonzero(excess > 0)
    return _Named("outlier", graph.queries[far[np.argsort(-excess[far], kind="stable")]])
