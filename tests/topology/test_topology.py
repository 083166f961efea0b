"""The sparse graph must give dense Ripser's diagram, on each device."""

import numpy as np
import pytest
import redzed_tda
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

import pmg_dask as pmg
from pmg_dask.measures import engine
from pmg_dask.measures.builtin import DIAGRAM
from pmg_dask.measures.settings import Settings
from tests.helpers import gaussian, sphere
from tests.oracles import assert_same_diagram, dense_diagram


def lattice(rng, n):
    return rng.integers(0, rng.integers(2, 12), (n, rng.integers(2, 9))).astype(float)


def duplicates(rng, n):
    return rng.normal(size=(n // 2, 4))[rng.integers(0, n // 2, n)]


def clusters(rng, n):
    centres = sphere(rng.integers(2, 9), 1, 300, rng)
    return centres[rng.integers(0, len(centres), n)] + rng.normal(size=(n, 2))


def late_loop(rng, n):
    """Its last birth comes long before its death."""
    ring = np.pad(sphere(n, 1, 1, rng), [(0, 0), (0, 3)])
    return ring + 0.02 * rng.normal(size=ring.shape)


def polygon(rng, n):
    angles = 2 * np.pi * np.arange(n) / n
    return np.column_stack([np.cos(angles), np.sin(angles)])


def torus(rng, n):
    return np.hstack([sphere(n, 1, 1, rng), sphere(n, 1, 0.6, rng)])


def outliers(rng, n):
    return rng.standard_t(1.5, size=(n, 6))


def wide(rng, n):
    return gaussian(n, 100, rng)


SHAPES = [lattice, duplicates, clusters, late_loop, polygon, torus, outliers, wide]


@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=40)
@given(seed=st.integers(0, 2**32 - 1), n=st.integers(4, 200))
def test_equals_dense_ripser(xp, shape, seed, n):
    x = shape(np.random.default_rng(seed), n)
    assert_same_diagram(pmg.diagram(xp.asarray(x)), dense_diagram(x))


@pytest.mark.parametrize("shape", [lattice, torus, wide])
def test_large_clouds_equal_redzed(xp, shape):
    x = shape(np.random.default_rng(1), 1100)
    assert_same_diagram(pmg.diagram(xp.asarray(x)), redzed_tda.rips(pdist(x), maxdim=1)[1])


def test_real_classes_equal_dense_ripser(xp, data):
    for x in np.load(data / "clouds" / "500x512.npy")[:3]:
        assert_same_diagram(pmg.diagram(xp.asarray(x)), dense_diagram(x.astype(float)))


def test_ripser_gets_few_edges(xp):
    (found,) = engine.geometry([gaussian(600, 40)], [DIAGRAM], Settings(), xp)
    assert len(found["diagram"].payload[0].low) < 20 * 600


def test_a_square_has_one_bar_and_smaller_clouds_none(xp):
    corners = xp.asarray([[0, 0], [0, 1], [1, 0], [1, 1]])
    np.testing.assert_allclose(pmg.diagram(corners), [[1, 2**0.5]], rtol=1e-6)
    for n in 1, 2, 3:
        assert pmg.diagram(corners[:n]).shape == (0, 2)


def test_hole_measures_follow_from_the_diagram(xp):
    x = torus(np.random.default_rng(0), 300)
    bars, found = dense_diagram(x), pmg.measure(xp.asarray(x))
    for prefix, tau in ("", 0.1), ("fine_", 0.01):
        births, deaths = bars[bars[:, 1] - bars[:, 0] > tau * pdist(x).max()].T
        total = np.sum(deaths - births)
        expected = len(births), total, total / len(births), total / (deaths.max() - births.min())
        names = "holes", "total_persistence", "mean_persistence", "persistence_density"
        assert [found[prefix + name] for name in names] == pytest.approx(expected, rel=1e-5)
    assert found["holes"] >= 2
