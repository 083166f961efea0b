"""Means and variances: the baselines against which geometry is judged."""

import numpy as np

from pmg_dask._base.arrays import namespace, to_host
from pmg_dask.geometry.distances import Distances
from pmg_dask.geometry.stacking import Stack


def moments(stacked: Stack, distances: Distances) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cloud's mean, total variance and participation ratio.

    The last is (Σλ)² / Σλ², and Σλ² is the squared norm of the Gram matrix once that is centred.
    """
    xp = namespace(stacked.points)
    n = stacked.sizes
    shift = to_host((stacked.means.astype(xp.float64) ** 2).sum(axis=1))
    along = stacked.points @ stacked.means[:, :, None]
    along = to_host((along.astype(xp.float64) ** 2).sum(axis=(1, 2)))
    total = to_host(xp.where(xp.isfinite(stacked.norms), stacked.norms, 0).sum(axis=1)) - n * shift
    squares = to_host(distances.gram_norms) - 2 * n * along + (n * shift) ** 2
    with np.errstate(all="ignore"):  # a single point has neither
        variances, ratios = total / np.maximum(n - 1, 1), total**2 / squares
    return to_host(stacked.origins + stacked.means), variances, ratios


def between_classes(
    means: np.ndarray, variances: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each class's distance to the nearest other mean, and its mean CDNV with the other classes.

    Galanti, György and Hutter's CDNV of two classes is (V₁ + V₂) / (2 |μ₁ − μ₂|²).

    The mean of n points is off by V / n in squared distance, which would make small classes look
    well separated. So what a class has of that, beyond the largest class's share, is taken off.
    """
    means = means - means.mean(axis=0)
    norms = (means**2).sum(axis=1)
    if 0 < (single := sizes < 2).sum() < len(sizes):  # one point has no variance of its own
        variances = np.where(single, np.median(variances[~single]), variances)
    excess = variances * (1 / sizes - 1 / sizes.max())
    noise = variances / sizes.max()  # what remains, in every class alike
    nearest, cdnv = np.empty((2, len(means)))
    for start in range(0, len(means), 512):
        block = slice(start, start + 512)
        measured = (norms[block, None] + norms - 2 * means[block] @ means.T).clip(0)
        np.fill_diagonal(measured[:, block], np.inf)
        squared = measured - excess[block, None] - excess
        nearest[block] = np.sqrt(squared.min(axis=1).clip(0))
        # The correction can overshoot to zero, by which CDNV would divide.
        squared = np.maximum(squared, np.minimum(measured, 0.75 * (noise[block, None] + noise)))
        with np.errstate(all="ignore"):
            ratios = (variances[block, None] + variances) / (2 * squared)
        cdnv[block] = ratios.sum(axis=1) / (len(means) - 1)
    return nearest, cdnv
