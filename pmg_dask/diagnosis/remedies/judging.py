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

    def of_rows(self, keep: np.ndarray) -> Decisions:
        return Decisions(self.columns[keep], self.shares[keep])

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
    doubted: Counts  # the same draws, with some changes that were not seen


class Judge:
    """Some labelled rows."""

    def __init__(
        self,
        labels: np.ndarray,
        weights: np.ndarray,
        groups: np.ndarray,
        classes: int,
        costs: np.ndarray | None,
        folds: np.ndarray | None = None,
    ) -> None:
        self.labels, self.weights, self.classes = labels, weights, classes
        self._costs, self._folds = costs, folds
        _, self.groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        self.group_count = len(sizes)
        self.worth = 1 / sizes[self.groups]  # as an independent row

    def of_rows(self, keep: np.ndarray) -> Judge:
        rows = self.labels[keep], self.weights[keep], self.groups[keep]
        return Judge(*rows, self.classes, self._costs)

    def without_folds(self) -> Judge:
        return self.of_rows(np.ones(len(self.labels), bool))

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels, self.weights, self.classes)

    def count(self, decisions: Decisions) -> Counts:
        if self._of_folds:
            return Counts.of_folds(
                [judge.count(decisions.of_rows(own)) for own, judge in self._of_folds]
            )
        right, actual, predicted, cost = (
            np.bincount(classes.ravel(), amounts.ravel(), self.classes)
            for classes, amounts in self._parts(decisions)
        )
        return Counts(right, actual, predicted, cost)

    def judge(self, decisions: Decisions) -> Judged:
        return Judged(self.count(decisions), *self.draws(decisions))

    def draws(self, decisions: Decisions, seed: int = 0) -> tuple[Counts, Counts]:
        """The last two fields of `Judged`."""
        from scipy.sparse import coo_array

        if self._of_folds:
            folds = [
                judge.draws(decisions.of_rows(own), i)
                for i, (own, judge) in enumerate(self._of_folds)
            ]
            plain, doubted = map(Counts.of_folds, zip(*folds, strict=True))
            return plain, doubted
        rng = np.random.default_rng(seed)
        weights = rng.exponential(size=(min(self.group_count, _MOST_BUCKETS), _DRAWS))

        def drawn(classes: np.ndarray, amounts: np.ndarray) -> np.ndarray:
            buckets = np.broadcast_to(self.groups[:, None] % _MOST_BUCKETS, classes.shape)
            entries = amounts.ravel(), (classes.ravel(), buckets.ravel())
            return (coo_array(entries, shape=(self.classes, len(weights))).tocsr() @ weights).T

        right, actual, predicted, cost = (drawn(*part) for part in self._parts(decisions))
        flips = np.clip(self._unseen_flips(rng), -right, actual - right)
        return Counts(right, actual, predicted, cost), Counts(
            right + flips, actual, predicted + flips, cost
        )

    def change(self, metric: Metric, before: Judged, after: Judged) -> Change:
        from scipy.special import stdtrit

        value = float(metric(after.counts) - metric(before.counts))
        if after is before:
            return Change(value, value, value)
        draws = metric(after.doubted) - metric(before.draws)
        reach = float(draws.std() * stdtrit(max(self.group_count - 1, 1), 0.975))
        # Noise hides some of what the worst classes gain. The draws, which have twice the noise of
        # the rows, show about half of that.
        hidden = 2 * max(0, value - float(draws.mean()))
        return Change(value, value - reach, value + reach + hidden)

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
    def _of_folds(self) -> list[tuple[np.ndarray, Judge]]:
        masks = [] if self._folds is None else [self._folds == x for x in np.unique(self._folds)]
        return [(own, self.of_rows(own)) for own in masks]

    def _unseen_flips(self, rng: np.random.Generator) -> np.ndarray:
        """Rows that might have changed either way, so that a few changes do not look certain.

        It is Agresti and Min's half a row over two folds, shared out where there are many classes.
        """
        independent = np.bincount(self.labels, self.worth, self.classes)
        size, prior = (2, _DRAWS, self.classes), min(0.25, 2.5 / self.classes)
        gained, lost = rng.gamma(prior, size=size)
        return (gained - lost) * self.sizes / np.maximum(independent, 1e-30)
