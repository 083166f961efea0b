"""A cloud's shape as a whole: its volume, principal axes and convexity."""

import numpy as np

from pmg_dask.geometry.spectrum import smaller_product, variances

_PROJECTIONS = 10
_CHORDS = 1000


def volume(x: np.ndarray) -> float:
    """½ log₂ det(I + (p/n) ZᵀZ): the bits that coding the cloud takes, at unit distortion."""
    n, p = x.shape
    product = smaller_product(x)
    product *= p / n
    if product.trace() < 1:  # adding I would round much of so small a cloud away
        nats = np.log1p(np.linalg.eigvalsh(product).clip(0)).sum()
    else:
        product[np.diag_indices_from(product)] += 1
        nats = np.linalg.slogdet(product)[1]
    return float(nats / (2 * np.log(2)))


def gaussian_like(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As many points from a Gaussian with the same covariance, in its principal axes."""
    spreads = np.sqrt(variances(x))
    return rng.normal(size=(len(x), len(spreads))) * spreads


def nonconvexity(x: np.ndarray, rng: np.random.Generator) -> float:
    """The share of chords whose midpoint lies outside the cloud, in random 3-D projections.

    Outside means farther from every point than 95% of the points are from their nearest neighbour.
    """
    from scipy.spatial import KDTree

    shares = []
    for _ in range(_PROJECTIONS):
        points = x @ np.linalg.qr(rng.normal(size=(x.shape[1], min(3, x.shape[1]))))[0]
        tree = KDTree(np.unique(points, axis=0))
        spacing = np.quantile(tree.query(tree.data, k=[2])[0], 0.95, method="higher")
        midpoints = points[rng.integers(len(x), size=(2, _CHORDS))].mean(axis=0)
        shares.append(np.mean(tree.query(midpoints)[0] > spacing))
    return float(np.mean(shares))


def principal_axes(x: np.ndarray, count: int) -> np.ndarray:
    """At most `count` unit rows, leaving out directions in which the cloud does not vary."""
    _, sizes, axes = np.linalg.svd(x - x.mean(axis=0, dtype=np.float64), full_matrices=False)
    return axes[sizes > 1e-6 * sizes[0]][:count]
