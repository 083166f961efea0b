"""How each class lies among the others: its purity, risk, rivals and confusions."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from pmg_dask.measures.head import DOUBT_TEMPERATURE, Head
from pmg_dask.measures.knn_graph import KnnGraph
from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.run_view import RunView
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.suspects import rows_to_check

HALF_RISKS = "risk_even_rows", "risk_odd_rows"
"""With these, offsets can be judged on rows that they were not fitted to."""

_RIVALS = 5
_JACKKNIFE_SHARE = 0.88  # it counts the noise of each pair of neighbours at both of its ends
_CLUSTER_SHARE = 0.1  # of the class, for a part to count as a cluster of its own


def rival_score(neighbours: Any, chance: Any) -> Any:
    """From a class's share of another's neighbours, and the chance that the head gives it there."""
    return (neighbours + 0.02) * chance


def overlap(run: RunView, settings: Settings) -> list[Outcome]:
    """An outcome for each class, from the neighbours of its rows and any logits."""
    k = settings.purity_k
    confusions = [{"confusions": _confusions(run, c)} for c in run.classes]
    if len(run.sizes) < 2 or run.knn.neighbours.shape[1] <= k:
        why = f"needs a run of {k + 2} distinct rows, and has {run.usable.sum()}"
        reasons = {"purity": why if len(run.sizes) > 1 else "needs a run of two or more classes"}
        return [Outcome({}, reasons, data) for data in confusions]

    head = Head.of(run.extras(), run.names, run.sizes.tolist())
    chances = head.chances(DOUBT_TEMPERATURE) if head else None
    column = {name: i for i, name in enumerate(head.outputs)} if head else {}
    columns = np.array([column.get(name, 0) for name in run.names[: len(run.sizes)]])
    graph = run.knn.among(run.usable)
    clusters, suspects = _clusters(run, graph, k), rows_to_check(run, head, k)

    outcomes = []
    for c, data in zip(run.classes, confusions, strict=True):
        rows = run.rows_of(c)
        part = graph.part(rows)
        if part.start == part.stop:  # such as rows of zeros, which cannot be normalised
            outcomes.append(Outcome({}, {"purity": "needs a usable row"}, data))
            continue
        near = run.labels[graph.neighbours[part, : k + 1]]
        shares = np.bincount(near[:, :k].ravel(), minlength=len(run.sizes)) / near[:, :k].size
        impurity, parity = (near[:, :k] != c).mean(axis=1), graph.queries[part] % 2
        doubt, given = None, None
        if head and chances is not None:
            doubt = chances[rows].sum(axis=1)
            given = np.bincount(head.others[rows].ravel(), chances[rows].ravel(), len(head.outputs))
            given = given[columns] / run.sizes[c]
        asked = run.knn.part(rows)
        values = {
            "purity": float(shares[c]),
            "purity_se": _purity_error(graph.queries[part], graph.neighbours[part, :k], near == c),
            "risk": _risk(impurity, doubt, k),
            "n_asked": int(asked.stop - asked.start),
            "clusters": float(clusters[c]),
        }
        for side, name in enumerate(HALF_RISKS):
            half = None if doubt is None else doubt[(rows.start + side) % 2 :: 2]
            values[name] = _risk(impurity[parity == side], half, k)
        lists = {"rivals": _rivals(run, c, shares, given), "rows_to_check": suspects.get(c, "")}
        outcomes.append(Outcome(values, data=data | lists))
    return outcomes


def _risk(impurity: np.ndarray, doubt: np.ndarray | None, k: int) -> float:
    """The geometric mean of two witnesses: the rows' neighbours, and the head's doubt of them."""
    if not len(impurity):
        return math.nan
    # Half a neighbour more, so that classes with none from outside are still told apart.
    outside = float(impurity.sum() * k + 0.5) / (len(impurity) * k + 1)
    return outside if doubt is None else math.sqrt(outside * float(doubt.mean()))


def _confusions(run: RunView, c: int) -> str:
    """JSON: how many of the class's rows were taken for each other class, the commonest first."""
    if run.predictions is None:
        return ""
    classes, counts = np.unique(run.predictions[run.rows_of(c)], return_counts=True)
    order = np.argsort(-counts, kind="stable")
    return json.dumps({run.names[classes[i]]: int(counts[i]) for i in order if classes[i] != c})


def _rivals(run: RunView, c: int, shares: np.ndarray, given: np.ndarray | None) -> str:
    """JSON: each rival's share of the neighbours, and then any chance that the head gives it."""
    scores = shares.copy() if given is None else rival_score(shares, given)
    scores[c] = 0
    best = [i for i in np.argsort(-scores, kind="stable")[:_RIVALS] if scores[i] > 0]
    tables = [shares] if given is None else [shares, given]
    return json.dumps({run.names[i]: [float(f"{x[i]:.5g}") for x in tables] for i in best})


def _purity_error(asked: np.ndarray, neighbours: np.ndarray, matches: np.ndarray) -> float:
    """The standard error, from how far leaving out each row of the run would move the purity.

    Rows are each other's neighbours, so their own purities are not independent. `matches` has one
    column more than `neighbours`, for the row that would move up.
    """
    n, k = neighbours.shape
    if n < 2:
        return math.nan
    purities = matches[:, :k].mean(axis=1)
    as_asked = (purities.mean() - purities) / (n - 1)
    as_neighbour = (matches[:, k:].astype(float) - matches[:, :k]) / (n * k)
    moved = as_neighbour != 0
    _, rows = np.unique(np.concatenate([asked, neighbours[moved]]), return_inverse=True)
    changes = np.bincount(rows, np.concatenate([as_asked, as_neighbour[moved]]))
    return _JACKKNIFE_SHARE * math.sqrt(changes @ changes)


def _clusters(run: RunView, graph: KnnGraph, k: int) -> np.ndarray:
    """For each class, its large parts between which no row has a neighbour, or 1.

    It is NaN if only a sample of the class was asked about.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    n, count = len(run.labels), len(run.sizes)
    within = run.labels[graph.neighbours[:, :k]] == run.labels[graph.queries, None]
    edges = graph.queries[np.nonzero(within)[0]], graph.neighbours[:, :k][within]
    links = coo_array((np.ones(len(edges[0]), bool), edges), shape=(n, n))
    parts = connected_components(links, directed=False)[1][graph.queries]
    _, firsts, parts, sizes = np.unique(parts, True, True, True)
    classes = run.labels[graph.queries[firsts]]
    distinct = np.bincount(run.labels[run.usable], minlength=count)
    # Rows that are strewn among other classes are unconnected too, and are no cluster.
    dense = np.bincount(parts, within.mean(axis=1)) >= 0.5 * sizes
    large = dense & (sizes > k) & (sizes >= _CLUSTER_SHARE * distinct[classes])
    whole = np.bincount(run.labels[graph.queries], minlength=count) == distinct
    return np.where(whole, np.maximum(np.bincount(classes[large], minlength=count), 1), np.nan)
