"""Made-up classifiers whose weak classes are known, and a brute-force search."""

import numpy as np
from scipy.spatial.distance import cdist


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
