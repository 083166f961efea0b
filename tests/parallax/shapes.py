"""Data and models whose parallax is known, and a slow reference that shares no code with it."""

import itertools
import math

import numpy as np


def circle(n=60):
    angles = 2 * np.pi * np.arange(n) / n
    return np.column_stack([np.cos(angles), np.sin(angles)])


def clusters():
    grid = np.array(list(itertools.product([-0.2, 0, 0.2], repeat=2)))
    return np.concatenate([grid - (2, 0), grid + (2, 0)])  # noqa: RUF005


def plane(points):
    return np.ones(len(points), bool)


def ring(inner):
    def accepts(points):
        squared = (points**2).sum(1)
        return (inner**2 <= squared) & (squared <= 1.2**2)

    return accepts


def balls(centres, radius):
    centres = np.asarray(centres)
    return lambda points: (np.linalg.norm(points[:, None] - centres, axis=2) <= radius).any(1)


DISCS = balls([(-2, 0), (2, 0)], 0.5)
ISLAND = balls([(-2, 0), (0, 0), (2, 0)], 0.5)


def bridged(points):
    return DISCS(points) | (np.abs(points) <= (2, 0.05)).all(1)


def bond(tolerance):
    def accepts(points):
        atoms = points.reshape(-1, 8, 3)
        lengths = np.linalg.norm(atoms - np.roll(atoms, 1, axis=1), axis=2)
        return (np.abs(lengths - 1.52) <= tolerance).all(1)

    return accepts


class Counted:
    """A model that keeps every batch that it is asked about."""

    def __init__(self, accepts):
        self.accepts, self.batches = accepts, []

    def __call__(self, points):
        self.batches.append(points.copy())
        return self.accepts(points)


def entry_radii(x, accepts, samples):
    """When each edge enters the inflexible filtration, asking edge by edge."""
    radii = np.zeros((len(x), len(x)))
    t = np.arange(1, samples + 1)[:, None] / (samples + 1)
    for i, j in itertools.combinations(range(len(x)), 2):
        inside = accepts((1 - t) * x[i] + t * x[j]).all()
        radii[i, j] = radii[j, i] = math.dist(x[i], x[j]) / 2 if inside else np.inf
    return radii


def reduced(radii, max_dim=2):
    """A clique filtration's bars, by the textbook reduction of its boundary matrix over Z/2."""
    simplices = sorted(
        (value, size, simplex)
        for size in range(1, max_dim + 3)
        for simplex in itertools.combinations(range(len(radii)), size)
        if (value := radii[np.ix_(simplex, simplex)].max()) < np.inf
    )
    number = {simplex: i for i, (_, _, simplex) in enumerate(simplices)}
    pivots, deaths = {}, {}
    for i, (value, size, simplex) in enumerate(simplices):
        faces = itertools.combinations(simplex, size - 1) if size > 1 else ()
        column = sum(1 << number[face] for face in faces)
        while column and (low := column.bit_length() - 1) in pivots:
            column ^= pivots[low]
        if column:
            pivots[low], deaths[low] = column, value
        else:
            deaths[i] = np.inf
    bars = [(simplices[i][1] - 1, simplices[i][0], death) for i, death in deaths.items()]
    return [
        np.array([(b, d) for k, b, d in bars if k == dim and d > b * (1 + 1e-6)]).reshape(-1, 2)
        for dim in range(max_dim + 1)
    ]


def assert_same_bars(found, expected):
    assert len(found) == len(expected)
    for a, b in zip(found, expected, strict=True):
        a, b = (bars[np.lexsort(bars.round(5).T)] for bars in (a, b))
        np.testing.assert_allclose(a, b, rtol=1e-5)
