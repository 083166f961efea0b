"""Clouds unlike ordinary embeddings, on which H1 might meet a cliff."""

import numpy as np


def codes(rng, n, p):
    return rng.integers(0, 2, (n, p))


def lattice(rng, n, p):
    side = int(np.ceil(n ** (1 / (axes := 2 + p % 5))))
    return np.stack(np.unravel_index(np.arange(n), [side] * axes), axis=1)


def few_levels(rng, n, p):
    return rng.integers(0, 4, (n, p))


def sparse_rows(rng, n, p):
    return rng.random((n, p)) * (rng.random((n, p)) < 4 / p)


def sparse_codes(rng, n, p):
    return rng.random((n, p)) < 4 / p


def one_hot(rng, n, p):
    return np.eye(n)


def clusters(rng, n, p):
    return 30 * rng.normal(size=(8, p))[np.arange(n) % 8] + rng.normal(size=(n, p))


def heavy_tails(rng, n, p):
    return rng.standard_t(1.5, (n, p))


def int8(rng, n, p):
    x = rng.normal(size=(n, p)) / np.arange(1, p + 1) ** 0.3
    return np.rint(x * 127 / np.abs(x).max())


def rotations(rng, n, p):
    q, r = np.linalg.qr(rng.normal(size=(n, 3, 3)))
    return (q * np.sign(r.diagonal(axis1=1, axis2=2))[:, None]).reshape(n, 9)


def unit_vectors(rng, n, p):
    x = rng.normal(size=(n, p))
    return x / np.linalg.norm(x, axis=1, keepdims=True)


FAMILIES = [codes, lattice, few_levels, sparse_rows, sparse_codes, one_hot]
FAMILIES += [clusters, heavy_tails, int8, rotations, unit_vectors]


def cloud(family, rng, n, p):
    """Without repeated rows, which the peer would not merge."""
    return rng.permutation(np.unique(family(rng, n, p).astype("f4"), axis=0))
