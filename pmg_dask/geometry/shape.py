"""A cloud's shape as a whole: its covariance spectrum, principal axes and convexity."""

from __future__ import annotations

import numpy as np

_PROJECTIONS = 10
_CHORDS = 1000


def spectrum(x: np.ndarray) -> np.ndarray:
    """The eigenvalues of ZᵀZ for the centred cloud Z, largest first, from the smaller product."""
    z = x - x.mean(axis=0, dtype=np.float64)
    return np.linalg.eigvalsh(z @ z.T if len(z) < z.shape[1] else z.T @ z)[::-1].clip(0)


def volume(x: np.ndarray) -> float:
    """½ log₂ det(I + (p/n) ZᵀZ): the bits that coding the cloud takes, at unit distortion."""
    n, p = x.shape
    return float(np.log1p(p / n * spectrum(x)).sum() / (2 * np.log(2)))


def gaussian_like(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As many points from a Gaussian with the same covariance, in its principal axes."""
    spreads = np.sqrt(spectrum(x) / max(1, len(x) - 1))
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
