"""A new linear head, in whose loss every class has the same weight."""

import numpy as np

from pmg_dask.diagnosis import probe
from pmg_dask.diagnosis.remedies.candidates.base import Candidate
from pmg_dask.diagnosis.remedies.data import Data
from pmg_dask.diagnosis.remedies.terms import Linear, Term

_PENALTY, _STEPS = 0.002, 20


def refit(
    data: Data,
    x: np.ndarray,
    labels: np.ndarray,
    within: np.ndarray | None = None,
    of_classes: np.ndarray | None = None,
) -> Linear:
    """The rows are sorted by class. They may have weights within it, and so may the classes."""
    count = len(data.outputs)
    weights = np.ones(len(labels)) if within is None else within
    weights = weights / np.maximum(np.bincount(labels, weights, count), 1e-30)[labels]
    if of_classes is not None:
        weights *= of_classes[labels]
    return Linear(*probe.fit(x, labels, count, _PENALTY, _STEPS, weights / weights.mean()))


def balanced_head(data: Data) -> Linear:
    """Ask for it through `data.shared`."""
    return refit(data, data.features.x, data.training.labels)


def _terms(data: Data) -> list[Term]:
    return [data.shared(balanced_head)]


CANDIDATE = Candidate("balanced_head", _terms)
