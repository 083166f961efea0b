"""Counting a candidate's decisions, with paired intervals from a Bayesian bootstrap of groups."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from pmg_dask.diagnosis.remedies.objectives import Counts, Metric

_DRAWS = 400
_MOST_BUCKETS = 2003  # more groups are drawn in bundles, which leaves the variance as it is


class Decisions(NamedTuple):
    """Each row's predicted columns and its share in each, as (rows, any number)."""

    columns: np.ndarray
    shares: np.ndarray

    @classmethod
    def sure(cls, predicted: np.ndarray) -> Decisions:
        return cls(predicted[:, None], np.ones((len(predicted), 1)))

    def hits(self, labels: np.ndarray) -> np.ndarray:
        return (self.shares * (self.columns == labels[:, None])).sum(axis=1)


class Change(NamedTuple):
    """With a 95% interval."""

    value: float
    low: float
    high: float


class Judged(NamedTuple):
    counts: Counts
    draws: Counts


class Judge:
    """Some labelled rows."""

    def __init__(
        self,
        labels: np.ndarray,
        weights: np.ndarray,
        groups: np.ndarray,
        classes: int,
        costs: np.ndarray | None,
    ) -> None:
        self.labels, self.weights, self.classes = labels, weights, classes
        self._costs = costs
        _, self.groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        self.group_count = len(sizes)
        self.worth = 1 / sizes[self.groups]  # as an independent row

    def of_rows(self, keep: np.ndarray) -> Judge:
        rows = self.labels[keep], self.weights[keep], self.groups[keep]
        return Judge(*rows, self.classes, self._costs)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels, self.weights, self.classes)

    def count(self, decisions: Decisions) -> Counts:
        return Counts(
            *(np.bincount(c.ravel(), x.ravel(), self.classes) for c, x in self._parts(decisions))
        )

    def judge(self, decisions: Decisions) -> Judged:
        from scipy.sparse import coo_array

        draws, shape = [], (self.classes, len(self._draws))
        for classes, amounts in self._parts(decisions):
            buckets = np.broadcast_to(self.groups[:, None] % _MOST_BUCKETS, classes.shape)
            table = coo_array((amounts.ravel(), (classes.ravel(), buckets.ravel())), shape=shape)
            draws.append((table.tocsr() @ self._draws).T)
        return Judged(self.count(decisions), Counts(*draws))

    def change(self, metric: Metric, before: Judged, after: Judged) -> Change:
        from scipy.special import stdtrit

        value = float(metric(after.counts) - metric(before.counts))
        if after is before:
            return Change(value, value, value)
        drawn = after.draws
        flips = np.clip(self._unseen_flips, -drawn.right, drawn.actual - drawn.right)
        drawn = drawn._replace(right=drawn.right + flips, predicted=drawn.predicted + flips)
        error = float((metric(drawn) - metric(before.draws)).std())
        reach = error * stdtrit(max(self.group_count - 1, 1), 0.975)
        return Change(value, value - reach, value + reach)

    def loss_error(self, changes: np.ndarray) -> tuple[float, float]:
        """The standard errors of accuracy and of balanced accuracy, when each row's hit changes."""
        overall = self.weights / self.sizes.sum()
        by_class = self.weights / self.sizes[self.labels] / np.count_nonzero(self.sizes)
        one, other = (np.bincount(self.groups, changes * each) for each in (overall, by_class))
        return float(np.linalg.norm(one)), float(np.linalg.norm(other))

    def _parts(self, decisions: Decisions) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each field of `Counts`: the classes that each row adds to, and how much."""
        labels, weights = self.labels[:, None], self.weights[:, None]
        hits = weights * decisions.hits(self.labels)[:, None]
        amounts, cost = weights * decisions.shares, weights - hits
        if self._costs is not None:
            cost = (amounts * self._costs[labels, decisions.columns]).sum(axis=1, keepdims=True)
        return [(labels, hits), (labels, weights), (decisions.columns, amounts), (labels, cost)]

    @cached_property
    def _draws(self) -> np.ndarray:
        buckets = min(self.group_count, _MOST_BUCKETS)
        return np.random.default_rng(0).exponential(size=(buckets, _DRAWS))

    @cached_property
    def _unseen_flips(self) -> np.ndarray:
        """Rows that might have changed either way, so that a few changes do not look certain.

        It is Agresti and Min's half a row, shared out where there are many classes.
        """
        independent = np.bincount(self.labels, self.worth, self.classes)
        size, prior = (2, _DRAWS, self.classes), min(0.5, 5 / self.classes)
        gained, lost = np.random.default_rng(1).gamma(prior, size=size)
        return (gained - lost) * self.sizes / np.maximum(independent, 1e-30)
