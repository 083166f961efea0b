"""The sparse graph must give dense Ripser's diagram, on each device."""

from unittest import mock

import numpy as np
import pytest
import redzed_tda
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import pdist

import pmg_dask as pmg
from benchmarks import hard_clouds
from benchmarks.common import synthetic
from pmg_dask.measures import engine
from pmg_dask.measures.builtin import DIAGRAM, bars_of
from pmg_dask.measures.settings import Settings
from pmg_dask.topology import homology
from pmg_dask.topology.graph import Graph, thinned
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


def _of_width(family):
    return lambda rng, n: hard_clouds.cloud(family, rng, n, rng.choice([12, 64, 128])).astype(float)


SHAPES = [lattice, duplicates, clusters, late_loop, polygon, torus, outliers, wide]


@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=40)
@given(seed=st.integers(0, 2**32 - 1), n=st.integers(4, 200))
def test_equals_dense_ripser(xp, shape, seed, n):
    x = shape(np.random.default_rng(seed), n)
    assert_same_diagram(pmg.diagram(xp.asarray(x)), dense_diagram(x))


@settings(max_examples=40)
@given(seed=st.integers(0, 2**32 - 1), n=st.integers(8, 200))
def test_each_cloud_of_a_stack_halves_its_own_levels(xp, seed, n):
    rng = np.random.default_rng(seed)
    clouds = [np.unique(shape(rng, n - i % 3)[:, :16], axis=0) for i, shape in enumerate(SHAPES)]
    clouds = [np.pad(x, [(0, 0), (0, 16 - x.shape[1])]) for x in clouds if len(x) >= 4]
    with mock.patch("pmg_dask.topology.levels._HALVED_FROM", 0):
        found = engine.geometry(clouds, [DIAGRAM], Settings(), xp)
    for x, each in zip(clouds, found, strict=True):
        assert_same_diagram(bars_of(engine.finish(DIAGRAM, each["diagram"])), dense_diagram(x))


@pytest.mark.parametrize("shape", [lattice, torus, outliers, wide])
def test_large_clouds_equal_redzed(xp, shape):
    x = shape(np.random.default_rng(1), 1400)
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


@pytest.mark.parametrize("shape", [*SHAPES, *map(_of_width, hard_clouds.FAMILIES)])
@settings(max_examples=12)
@given(seed=st.integers(0, 2**32 - 1), n=st.integers(8, 120))
def test_annotations_equal_dense_ripser(shape, seed, n):
    x = shape(np.random.default_rng(seed), n)
    with (
        mock.patch("pmg_dask.topology.homology._is_crowded", return_value=True),
        mock.patch("pmg_dask.topology.annotation._FIRST_ROOM", 1),
    ):
        assert_same_diagram(pmg.diagram(x), dense_diagram(x))


def test_ripser_takes_ordinary_classes_and_not_binary_codes(monkeypatch):
    codes = np.random.default_rng(0).integers(0, 2, (700, 64))
    expected = redzed_tda.rips(pdist(codes), maxdim=1)[1]
    with monkeypatch.context() as patch:
        patch.delattr("pmg_dask.topology.homology.bars")
        assert_same_diagram(pmg.diagram(codes), expected)
    monkeypatch.delattr("pmg_dask.topology.annotation.loops")
    assert len(pmg.diagram(synthetic(700, 128)))


@pytest.mark.parametrize("shape", SHAPES)
def test_clusters_die_along_a_minimum_spanning_tree(xp, shape):
    x = np.unique(shape(np.random.default_rng(0), 150), axis=0)
    expected = [np.inf, *linkage(x, "single")[::-1, 2]]
    np.testing.assert_allclose(pmg.diagram(xp.asarray(x), 0)[:, 1], expected, rtol=1e-5)


@given(seed=st.integers(0, 2**32 - 1), levels=st.sampled_from([3, 20, 10**6]))
def test_any_weighted_graph_keeps_its_bars_in_each_engine(seed, levels):
    """Parallax's graphs are no metrics, and lack edges."""
    rng = np.random.default_rng(seed)
    for n, max_dim in (110, 1), (30, 2):
        low, high = np.nonzero(np.triu(rng.random((n, n)) < 0.85, 1))
        graph = Graph(n, low, high, rng.integers(1, levels + 1, len(low)).astype("f4"))
        with mock.patch.object(homology, "_HAS_REDZED", False):
            expected = homology.bars(graph, max_dim)
        found = homology.bars(thinned(graph) if max_dim == 1 else graph, max_dim)
        for ours, theirs in zip(found, expected, strict=True):
            assert sorted(ours.tolist()) == sorted(theirs.tolist())
