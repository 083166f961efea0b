"""The measures' definitions, point by point in float64, sharing no code with the package."""

import itertools

import numpy as np
from ripser import ripser
from scipy.spatial.distance import cdist, pdist, squareform


def neighbours(x, k):
    d = cdist(x, x)
    np.fill_diagonal(d, np.inf)
    index = np.argsort(d, axis=1, kind="stable")[:, :k]
    return index, np.take_along_axis(d, index, axis=1)


def mle(x, k=20):
    _, d = neighbours(x, k)
    return np.mean(-k / np.log(d / d[:, -1:]).sum(axis=1))


def _theta(o, h, extra):
    m = o.shape[1]
    pairs = list(itertools.combinations_with_replacement(range(m), 2))
    design = np.column_stack([o[:, a] * o[:, b] / (2 if a == b else 1) for a, b in pairs] + extra)
    solution = np.linalg.lstsq(design, h, rcond=None)[0]
    theta = np.zeros((m, m))
    for (a, b), value in zip(pairs, solution, strict=False):
        theta[a, b] = theta[b, a] = value
    residual = np.sum((h - design @ solution) ** 2) / (len(h) - design.shape[1])
    return theta * (1 if np.trace(theta) >= 0 else -1), residual


def _frames(x, k):
    """Per point: its neighbours' principal coordinates, its own, the rank and the radius."""
    index, d = neighbours(x, k)
    for point, near, radius in zip(x, x[index], d[:, -1], strict=True):
        _, s, axes = np.linalg.svd(near - near.mean(axis=0), full_matrices=False)
        rank = np.sum(s**2 > 1e-6 * s[0] ** 2)
        yield (near - near.mean(axis=0)) @ axes.T, (near - point) @ axes.T, rank, radius


def curvatures(x, k=32, m=None):
    rows = []
    for centred, shifted, rank, radius in _frames(x, k):
        t = m or min(rank - 1, 5)
        paper, _ = _theta(shifted[:, :t], shifted[:, t], [])
        o, h = centred[:, :t], centred[:, t]
        theta, residual = _theta(o, h, [np.ones(k), *o.T])
        sizes = [abs(np.linalg.det(each)) ** (1 / t) * radius for each in (paper, theta)]
        rows.append([*sizes, 1 - residual / (h @ h / (k - t - 1)), np.linalg.det(theta)])
    paper, size, fit, det = np.mean(rows, axis=0)
    return {
        "paper_curvature": paper,
        "curvature": size * max(0, fit),
        "curvature_fit": fit,
        "gaussian_curvature": det if fit >= 0.5 else np.nan,
    }


def paper_determinant(x, k=32):
    dets = []
    for _, shifted, rank, _ in _frames(x, k):
        o, h = shifted[:, : rank - 1], shifted[:, rank - 1]
        design = np.einsum("ia,ib->iab", o, o).reshape(k, -1) / 2
        theta = np.linalg.lstsq(design, h, rcond=1e-9)[0].reshape(rank - 1, rank - 1)
        dets.append(np.linalg.det(theta * np.sign(np.trace(theta))))
    return np.mean(dets)


def dense_diagram(x):
    return ripser(squareform(pdist(x)), distance_matrix=True)["dgms"][1]


def assert_same_diagram(found, expected):
    """Equal to float32 rounding, which can also make or unmake a bar of no length."""
    rounding = 1e-6 * expected.max(initial=found.max(initial=0))

    def tidy(bars):
        return bars[bars[:, 1] - bars[:, 0] > rounding]

    found, expected = tidy(found), tidy(expected)
    assert found.shape == expected.shape
    for mix in (1, 0), (0, 1), (1, 0.618):  # births, deaths, and how they are paired
        np.testing.assert_allclose(np.sort(found @ mix), np.sort(expected @ mix), rtol=1e-6)
