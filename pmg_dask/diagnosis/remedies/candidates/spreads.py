"""Each class's mean and principal axes, which several candidates start from."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np


class Spread(NamedTuple):
    rows: int
    mean: np.ndarray
    variances: np.ndarray  # the largest first, and no more of them than there are rows
    axes: np.ndarray  # (variances, features)


def class_spreads(x: np.ndarray, labels: np.ndarray, count: int) -> Iterator[Spread]:
    """The rows are sorted by class."""
    for rows in np.split(x, np.searchsorted(labels, np.arange(1, count))):
        mean = rows.sum(axis=0) / max(len(rows), 1)
        centred = (rows - mean) / np.float32(np.sqrt(max(len(rows), 1)))
        if len(rows) > x.shape[1]:
            variances, axes = np.linalg.eigh(centred.T @ centred)
            yield Spread(len(rows), mean, np.maximum(variances[::-1], 0), axes.T[::-1])
        else:
            _, deviations, axes = np.linalg.svd(centred, full_matrices=False)
            yield Spread(len(rows), mean, deviations**2, axes)
