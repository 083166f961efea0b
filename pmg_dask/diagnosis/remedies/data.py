"""The rows that remedies are fitted to and judged on. A class is known by its column of logits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pmg_dask.diagnosis.probe import Features
from pmg_dask.geometry.odd_rows import odd_rows
from pmg_dask.measures.scores import ScoreKind, Scores


@dataclass(frozen=True)
class Rows:
    """One split, or a sample of it, sorted by column."""

    split: str
    scores: Scores
    top_logits: np.ndarray  # of the columns `scores.others`, highest first
    weights: np.ndarray  # how many of the split's rows each stands for
    positions: np.ndarray  # in the run
    group_names: np.ndarray | None  # as the user gave them; empty text for none
    read: Callable[[], np.ndarray]  # the embeddings

    @property
    def labels(self) -> np.ndarray:
        return self.scores.own

    @cached_property
    def embeddings(self) -> np.ndarray:
        return self.read()

    @cached_property
    def sizes(self) -> np.ndarray:
        """The rows of each class in the whole split."""
        return np.bincount(self.labels, self.weights, len(self.scores.outputs))

    @cached_property
    def groups(self) -> np.ndarray:
        return groups_across(self)

    def logits(self, rows: slice) -> np.ndarray:
        """A column that was not kept is taken to be just below the lowest that was."""
        top = self.top_logits[rows]
        below = np.nextafter(top[:, -1:], np.float32(-np.inf))
        logits = np.repeat(below, len(self.scores.outputs), axis=1)
        np.put_along_axis(logits, self.scores.others[rows], top, axis=1)
        return logits


class Findings(NamedTuple):
    """What the diagnosis says of the training split."""

    risks: np.ndarray  # (3, columns): from all its rows, from the even ones and from the odd ones
    is_wrong_label: np.ndarray  # for each of the training `Rows`


@dataclass(frozen=True)
class Data:
    """All that a candidate may use."""

    training: Rows
    held_out: Rows | None
    kind: ScoreKind
    findings: Findings

    @property
    def outputs(self) -> list[str]:
        """The class of each column."""
        return self.training.scores.outputs

    @cached_property
    def features(self) -> Features:
        """Of the training rows."""
        rows = self.training
        is_tame = np.ones(len(rows.labels), bool)
        for own in _classes(rows.labels):
            is_tame[own[odd_rows(rows.embeddings[own]).wild]] = False
        return Features.of(rows.embeddings, is_tame)

    def shared[T](self, function: Callable[[Data], T]) -> T:
        """What a function gives for this data, computed once for all the candidates that ask."""
        known = vars(self).setdefault("_shared", {})
        if function not in known:
            known[function] = function(self)
        return known[function]


def groups_across(*splits: Rows) -> np.ndarray:
    """A number for each row of these splits, which its near-duplicates and given group share."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    labels = np.concatenate([rows.labels for rows in splits])
    everyone = np.arange(len(labels))
    originals = everyone.copy()
    for own in _classes(labels):
        parts = [
            rows.embeddings[slice(*np.searchsorted(rows.labels, labels[own[0]] + np.arange(2)))]
            for rows in splits
        ]
        originals[own] = own[odd_rows(np.concatenate(parts)).groups]
    names = np.concatenate(
        [np.full(len(x.labels), "") if x.group_names is None else x.group_names for x in splits]
    )
    _, firsts, name_of = np.unique(names, return_index=True, return_inverse=True)
    namesakes = np.where(names == "", everyone, firsts[name_of])
    ends = np.tile(everyone, 2), np.concatenate([originals, namesakes])
    links = coo_array((np.ones(2 * len(labels), bool), ends), shape=(len(labels),) * 2)
    return connected_components(links, directed=False)[1]


def _classes(labels: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
