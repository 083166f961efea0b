"""The best public tools for each measure, at their best settings.

They get their distances from one float32 BLAS product, which is far faster than their own routines,
and their neighbours from the same matrix. In float64, they are the reference for the answers.
"""

import warnings

import numpy as np
import redzed_tda
import skdim
from ripser import ripser


def distances(x, dtype="f4"):
    x = x.astype(dtype)
    x -= x.mean(axis=0)
    d = x @ x.T
    norms = d.diagonal().copy()
    d *= -2
    d += norms
    d += norms[:, None]
    np.fill_diagonal(d, 0)
    return np.sqrt(np.maximum(d, 0, out=d), out=d)


def neighbours(d, k):
    near = np.argpartition(d, k, axis=1)[:, : k + 1]
    near = np.take_along_axis(near, np.take_along_axis(d, near, 1).argsort(axis=1), 1)[:, 1:]
    return np.take_along_axis(d, near, 1).astype("f8"), near


def redzed(x, dtype="f4"):
    return redzed_tda.rips(distances(x, dtype), maxdim=1)[1]


def dense_ripser(x, dim=1):
    return ripser(distances(x), maxdim=dim, distance_matrix=True)["dgms"][dim]


def tle(x, knn=None):
    radii, near = knn or neighbours(distances(x), 20)
    with warnings.catch_warnings(action="ignore"):
        knn = radii[:, :20], near[:, :20]
        return skdim.id.TLE().fit(x.astype("f8"), precomputed_knn_arrays=knn).dimension_


def mle(x):
    import faiss

    x = x.astype("f4")
    squared = faiss.knn(x, x, 21)[0][:, 1:]
    return np.mean(-40 / np.log(squared / squared[:, -1:]).sum(axis=1))


def plain_fit(x, radii, near):
    """The paper's quadric fit, point by point. It is one of the two fits that the product makes."""
    x, sizes = x.astype("f8"), []
    for point, rows, radius in zip(x, near, radii[:, -1], strict=True):
        mean = x[rows].mean(axis=0)
        z = x[rows] - mean
        values, vectors = np.linalg.eigh(z @ z.T)
        m = min(np.count_nonzero(values > 1e-6 * values[-1]) - 1, 5)
        values, vectors = values[: -m - 2 : -1], vectors[:, : -m - 2 : -1]
        o = (vectors - z @ (point - mean) @ vectors / values) * np.sqrt(values)
        a, b = np.triu_indices(m)
        theta = np.zeros((m, m))
        theta[a, b] = np.linalg.lstsq(o[:, a] * o[:, b], o[:, m])[0]
        sizes.append(abs(np.linalg.det(theta + theta.T)) ** (1 / m) * radius)
    return np.mean(sizes)


def best_stack(x, dtype="f4"):
    """RedZeD, scikit-dimension and the plain fit, sharing one distance matrix."""
    d = distances(x, dtype)
    bars, knn = redzed_tda.rips(d, maxdim=1)[1], neighbours(d, 32)
    holes = np.count_nonzero(bars[:, 1] - bars[:, 0] > 0.01 * d.max())
    return {"tle": tle(x, knn), "paper_curvature": plain_fit(x, *knn), "fine_holes": holes}


def same_measures(ours, theirs):
    limits = {"tle": 3e-3 * theirs["tle"], "paper_curvature": 3e-2, "fine_holes": 1}
    return all(abs(ours[name] - theirs[name]) <= limit for name, limit in limits.items())


def same_bars(ours, theirs):
    """To 2e-5 of the longest edge. A bar that short may be missing from either side."""
    slack = 2e-5 * theirs[np.isfinite(theirs)].max(initial=0)
    for first, second in (ours, theirs), (theirs, ours):
        lives = [np.sort(bars[:, 1] - bars[:, 0])[::-1] for bars in (first, second)]
        count = np.count_nonzero(lives[0] > 2 * slack)
        if len(lives[1]) < count or not np.allclose(*(x[:count] for x in lives), 0, slack):
            return False
        births = np.sort(second[:, 0])
        wanted = first[first[:, 1] - first[:, 0] > 2 * slack, 0]
        if (
            np.searchsorted(births, wanted - slack)
            == np.searchsorted(births, wanted + slack, "right")
        ).any():
            return False
    return True
