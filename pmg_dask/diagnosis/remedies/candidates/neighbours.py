"""The mixture of `covariances`, and each row's nearest labelled neighbours, held-out ones included.

While it is judged, a held-out row passes over itself, its near-duplicates and its given group.
"""

from dataclasses import dataclass

import numpy as np

from pmg_dask._base.arrays import to_host
from pmg_dask.diagnosis.remedies.candidates.base import Candidate
from pmg_dask.diagnosis.remedies.candidates.covariances import mixture_terms
from pmg_dask.diagnosis.remedies.data import Data, groups_across
from pmg_dask.diagnosis.remedies.terms import Batch, Term, batches
from pmg_dask.geometry.nearest import NO_ROW, Nearest

_K = 32


@dataclass(frozen=True)
class Neighbours(Term):
    """Gives the neighbours' vote, and how near each class's nearest row is."""

    rows: np.ndarray  # the features of the held-out rows, and then of the training rows
    labels: np.ndarray
    groups: np.ndarray

    def scores(self, batch: Batch) -> list[np.ndarray]:
        n, classes = batch.given_logits.shape
        own_groups = np.full(n, -1) if batch.held_out is None else self.groups[batch.held_out]
        nearest = Nearest(batch.features, own_groups, min(_K, len(self.rows)))
        nearest.offer(self.rows, np.arange(len(self.rows)), self.groups)
        rows, squared = to_host(nearest.rows), to_host(nearest.squared)
        found = rows != NO_ROW
        labels = self.labels[np.where(found, rows, 0)]
        # Distances run from 0 at the row to 1 at its farthest neighbour.
        reach = np.where(found, squared, 0).max(axis=1, keepdims=True)
        squared = np.where(found, squared / np.maximum(reach, 1e-30), 1)

        weights = np.exp(-4 * (squared - squared[:, :1]) / (1.000001 - squared[:, :1]))
        weights /= weights.sum(axis=1, keepdims=True)
        votes, closest = np.zeros((n, classes), np.float32), np.ones((n, classes), np.float32)
        for j in reversed(range(labels.shape[1])):
            votes[np.arange(n), labels[:, j]] += weights[:, j] * found[:, j]
            closest[np.arange(n), labels[:, j]] = squared[:, j]
        return [np.log(votes + np.float32(0.01)), -np.log(closest + np.float32(0.05))]


def _terms(data: Data) -> list[Term]:
    held_out, training, features = data.held_out, data.training, data.features
    assert held_out is not None
    parts = batches(len(held_out.labels), training.embeddings.shape[1])
    rows = [*(features.space.project(held_out.embeddings[part]) for part in parts), features.x]
    labels = np.concatenate([held_out.labels, training.labels], dtype=np.int32)
    neighbours = Neighbours(np.concatenate(rows), labels, groups_across(held_out, training))
    return [*mixture_terms(data), neighbours]


CANDIDATE = Candidate("neighbours", _terms)
