"""The demo's study: small networks trained on scikit-learn's bundled handwritten digits."""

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


def train(store: Location, training_split: bool = False) -> Iterator[tuple[str, int, float]]:
    """Train the demo's nine networks, and store their last hidden layer and logits.

    Parameters
    ----------
    store : path or URL
        It is made if need be.
    training_split : bool, default False
        Store the digits that they were trained on too, and not only the held-out ones.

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
    splits = {"train": training, "test": testing} if training_split else {"test": testing}
    for model, widths in MODELS.items():
        for seed in SEEDS:
            network = MLPClassifier(widths, learning_rate_init=0.01, max_iter=60, random_state=seed)
            with threadpool_limits(1), warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)
                network.fit(images[training], labels[training])
            for split, rows in splits.items():
                hidden = images[rows]
                for weights, bias in zip(network.coefs_[:-1], network.intercepts_, strict=False):
                    hidden = np.maximum(hidden @ weights + bias, 0)
                logits = hidden @ network.coefs_[-1] + network.intercepts_[-1]
                axes: dict[str, Any] = {"model": model, "seed": seed, "split": split}
                add_run(store, hidden.astype("f4"), labels[rows], logits, replace=True, **axes)
            yield model, seed, float(network.score(images[testing], labels[testing]))
