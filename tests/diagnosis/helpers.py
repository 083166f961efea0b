"""Made-up classifiers whose weak classes are known, and a brute-force search."""

import numpy as np
from scipy.spatial.distance import cdist

import pmg_dask as pmg


def brute_force(x, k, among=None):
    """Each row's nearest others in float64, the earlier row winning a tie."""
    squared = cdist(x.astype(float), (x if among is None else among).astype(float), "sqeuclidean")
    if among is None:
        np.fill_diagonal(squared, np.inf)
    rows = np.argsort(squared, axis=1, kind="stable")[:, :k]
    return rows, np.sqrt(np.take_along_axis(squared, rows, 1))


def classifier(rows=100, seed=0, classes=20, gap=2.0, spread=1.0):
    """Shuffled embeddings, labels and Bayes's logits. Classes 0 and 1 lie `gap` apart.

    The others are easier, the higher their number. The classes do not depend on the seed.
    """
    centres = np.eye(classes, classes + 12) * np.linspace(3, 6, classes)[:, None]
    centres[1] = centres[0] + gap * np.eye(classes + 12)[1]
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(classes), rows))
    x = centres[labels] + spread * rng.normal(size=(len(labels), classes + 12))
    logits = (x @ centres.T - (centres**2).sum(axis=1) / 2) / spread**2
    return x.astype("f4"), labels, logits.astype("f4")


def recalls(labels, logits):
    return np.bincount(labels, logits.argmax(axis=1) == labels) / np.bincount(labels)


def blobs(rows, classes, apart, seed=0):
    """Standard normal classes, each `apart` from the origin along an axis of its own, turned."""
    width, labels = max(24, classes), np.arange(rows) % classes
    x = np.random.default_rng(seed).normal(size=(rows, width)) + apart * np.eye(width)[labels]
    return x @ np.linalg.qr(np.random.default_rng(99).normal(size=(width, width)))[0], labels


def swap(labels, share, among=None):
    """Give this share of the rows of some classes the label of another of those."""
    rng, among = np.random.default_rng(7), np.unique(labels if among is None else among)
    steps = rng.integers(1, len(among), len(labels)) * (rng.random(len(labels)) < share)
    others = among[(np.searchsorted(among, labels) + steps) % len(among)]
    return np.where(np.isin(labels, among), others, labels)


def run_of(embeddings, labels, predictions=None, **more):
    """A run, as `study` takes it."""
    arrays = {"embeddings": embeddings, "labels": labels, "predictions": predictions}
    return arrays | more | {"trust_predictions": True}


def flagged(results, kind):
    rows = pmg.table(results, "rows")
    return rows[rows.kind == kind]
