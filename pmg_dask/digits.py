"""The demo's study: small networks trained on scikit-learn's bundled handwritten digits."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from pmg_dask._base.files import Location
from pmg_dask.importing.ingest import add_run

MODELS = {"narrow": (16,), "wide": (128,), "deep": (64, 64, 32)}
SEEDS = (0, 1, 2)
_TRAINING, _TESTING = 40, 130  # images per digit; few enough to learn from that errors remain


def train(store: Location) -> Iterator[tuple[str, int, float]]:
    """Train the demo's nine networks, and store their last hidden layer on held-out digits.

    Parameters
    ----------
    store : path or URL
        It is made if need be.

    Yields
    ------
    model : str
        The name of a network, once it is stored.
    seed : int
        The seed that it was trained from.
    accuracy : float
        Its share of held-out digits right.

    Examples
    --------
    >>> from pmg_dask import digits
    >>> model, seed, accuracy = next(digits.train("digits.zarr"))
    >>> model, seed, accuracy > 0.8
    ('narrow', 0, True)
    """
    images, labels = load_digits(return_X_y=True)
    images = images / 16
    rng = np.random.default_rng(0)
    rows = np.array(
        [rng.permutation(np.flatnonzero(labels == d))[: _TRAINING + _TESTING] for d in range(10)]
    )
    training, testing = rows[:, :_TRAINING].ravel(), rows[:, _TRAINING:].ravel()
    for model, widths in MODELS.items():
        for seed in SEEDS:
            network = MLPClassifier(widths, learning_rate_init=0.01, max_iter=60, random_state=seed)
            with threadpool_limits(1), warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)
                network.fit(images[training], labels[training])
            hidden = images[testing]
            for weights, bias in zip(network.coefs_[:-1], network.intercepts_, strict=False):
                hidden = np.maximum(hidden @ weights + bias, 0)
            predictions = network.predict(images[testing])
            axes: dict[str, Any] = {"model": model, "seed": seed, "split": "test"}
            add_run(store, hidden.astype("f4"), labels[testing], predictions, replace=True, **axes)
            yield model, seed, float(np.mean(predictions == labels[testing]))
