"""Dimension and curvature against oracles and known answers, on each device."""

import itertools
import math
import tracemalloc
from functools import partial

import numpy as np
import pytest
import skdim
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors

import pmg_dask as pmg
from pmg_dask._base.arrays import to_host
from pmg_dask.geometry import distances as distances_module
from pmg_dask.geometry.stacking import stack
from pmg_dask.measures import engine
from pmg_dask.measures.builtin import STEPS
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import DistanceStep
from tests import oracles
from tests.helpers import gaussian, rotate, sphere

SEEDS = st.integers(0, 2**32 - 1)
CURVATURES = ["paper_curvature", "curvature", "curvature_fit", "gaussian_curvature"]
LENGTHS = ["total_persistence", "mean_persistence"]


def approx(expected, rel=1e-4, abs=1e-6):
    return pytest.approx(expected, rel=rel, abs=abs, nan_ok=True)


def saddle(n, seed):
    u = np.random.default_rng(seed).uniform(-0.5, 0.5, (n, 2))
    return np.column_stack([u, (u[:, 0] ** 2 - u[:, 1] ** 2) / 2])


def square(n, seed=0):
    return rotate(np.random.default_rng(seed).random((n, 2)), 3)


def normal(n, p, seed):
    return np.random.default_rng(seed).normal(size=(n, p))


KNOWN = {
    "circle": (partial(sphere, 500, 1, 2), [1.10, 0.20, 0.20, 0.5, 1]),
    "unit sphere": (partial(sphere, 1500), [2.2, 0.30, 0.28, 1.04, 0]),
    "sphere of radius 2": (partial(sphere, 1500, 2, 2), [2.2, 0.30, 0.28, 0.26, 0]),
    "saddle": (partial(saddle, 2000), [None, 0.07, None, -0.76, None]),
    "square": (partial(square, 1500), [2.1, 0, 0.41, math.nan, 0]),
    "gaussian": (partial(normal, 500, 12), [9.9, 0, 1.1, math.nan, 0]),
}


@pytest.mark.parametrize("p", [None, 300])
@pytest.mark.parametrize("name", KNOWN)
def test_known_answers(xp, name, p):
    sample, answers = KNOWN[name]
    found = [pmg.measure(xp.asarray(rotate(sample(seed=i), p).astype("f4"))) for i in range(4)]
    names = ["tle", "curvature", "paper_curvature", "gaussian_curvature", "holes"]
    for measure, answer in zip(names, answers, strict=True):
        if answer is not None:
            typical = np.median([each[measure] for each in found])
            assert typical == approx(answer, rel=0.05, abs=0.01), measure


def given_neighbours(x, k, xp):
    stacked = stack([xp.asarray(x)], xp)
    found = distances_module.distances(stacked, k, keep_matrix=False)
    rows = to_host(stacked.rows[0])
    return rows[to_host(found.neighbours[0])][np.argsort(rows)]


def test_neighbours_match_scikit_learn(xp):
    x = gaussian(1300, 20)
    expected = NearestNeighbors(n_neighbors=32).fit(x).kneighbors(return_distance=False)
    np.testing.assert_array_equal(given_neighbours(x, 32, xp), expected)


def test_tied_neighbours_go_by_row(xp):
    x = np.random.default_rng(0).permutation(list(itertools.product(range(7), repeat=3))) * 1.0
    np.testing.assert_array_equal(given_neighbours(x, 20, xp), oracles.neighbours(x, 20)[0])


@given(SEEDS, st.integers(45, 120), st.integers(2, 60), st.sampled_from([5, 20, 40]))
def test_dimension_matches_scikit_dimension(xp, seed, n, p, k):
    x = gaussian(n, p, seed)
    expected = {"tle": skdim.id.TLE().fit(x, n_neighbors=k).dimension_, "mle": oracles.mle(x, k)}
    assert pmg.measure(xp.asarray(x), ["tle", "mle"], k=k) == approx(expected)


def test_dimension_of_a_lattice_matches_scikit_dimension(xp):
    x = np.array(list(itertools.product(range(6), repeat=3)), float)
    index, d = oracles.neighbours(x, 20)
    with np.errstate(all="ignore"):
        expected = skdim.id.TLE().fit(x, precomputed_knn_arrays=(d, index)).dimension_
    assert pmg.measure(xp.asarray(x), "tle")["tle"] == approx(expected)


@given(SEEDS, st.integers(33, 90), st.integers(2, 60))
def test_curvature_matches_a_plain_fit(xp, seed, n, p):
    x = gaussian(n, p, seed)
    assert pmg.measure(xp.asarray(x), CURVATURES) == approx(oracles.curvatures(x), abs=1e-4)


@pytest.mark.parametrize(("dim", "k", "m"), [(1, 32, None), (3, 32, None), (2, 12, 2), (7, 60, 7)])
def test_curvature_of_smooth_surfaces_matches_a_plain_fit(xp, dim, k, m):
    x = sphere(300, dim) * np.linspace(1, 2, dim + 1)
    found = pmg.measure(xp.asarray(x), CURVATURES, curvature_k=k, tangent_dim=m)
    assert found == approx(oracles.curvatures(x, k, m))


def test_rank_may_differ_between_points(xp):
    parts = [rotate(sphere(100, dim), 9, dim) + 10 * dim for dim in (1, 2, 4, 8)]
    x = np.concatenate(parts)
    assert pmg.measure(xp.asarray(x), CURVATURES) == approx(oracles.curvatures(x))


@pytest.mark.parametrize("x", [sphere(100), gaussian(60, 5), gaussian(50, 14)])
def test_paper_determinant(xp, x):
    found = pmg.measure(xp.asarray(x), "paper_determinant")["paper_determinant"]
    assert found == pytest.approx(oracles.paper_determinant(x), rel=1e-2, abs=0)


def test_flat_neighbourhoods_have_no_curvature(xp):
    line = rotate(np.random.default_rng(0).random((100, 1)), 5)
    assert pmg.measure(xp.asarray(line), "curvature") == {"curvature": 0}
    plane = pmg.measure(xp.asarray(square(100)), "paper_curvature", tangent_dim=2)
    assert plane == {"paper_curvature": 0}


def test_equal_eigenvalues_and_equidistant_neighbours(xp):
    lattice = np.array(list(itertools.product(range(3), repeat=5)), float)
    found = pmg.measure(xp.asarray(lattice), CURVATURES[:3])
    assert 0 <= found["paper_curvature"] < 10
    assert -3 < found["curvature_fit"] <= 1
    simplex = pmg.measure(xp.eye(40))
    assert simplex.reasons["tle"] == "most points are equally far from all their neighbours"
    assert simplex["fine_holes"] == 0


@given(SEEDS, st.integers(40, 150), st.integers(2, 40))
def test_row_order_rotation_and_translation_change_nothing(xp, seed, n, p):
    x = gaussian(n, p, seed)
    moved = np.random.default_rng(seed).permutation(rotate(x, p + 3, seed)) + 1e5
    assert pmg.measure(xp.asarray(moved)) == approx(pmg.measure(x), abs=1e-5)


@pytest.mark.parametrize("scale", [1e-30, 1e-5, 3.7, 1e5, 1e30])
def test_scale_changes_only_lengths(xp, scale):
    x = sphere(200) * [1, 1, 0.7]
    expected = dict(pmg.measure(x))
    found = dict(pmg.measure(xp.asarray(x * scale)))
    found["gaussian_curvature"] *= scale**2
    found["variance"] /= scale**2
    for name in LENGTHS + ["fine_" + name for name in LENGTHS]:
        found[name] /= scale
    assert found == approx(expected)


@given(SEEDS, st.lists(st.integers(1, 80), min_size=1, max_size=8))
def test_batching_changes_nothing(xp, seed, sizes):
    clouds = [gaussian(n, 7, seed + i) for i, n in enumerate(sizes)]
    clouds.append(np.concatenate([clouds[0], clouds[0][:3]]))

    def measure(some):
        steps = [step for step in STEPS if isinstance(step, DistanceStep)]
        results = engine.geometry(some, steps, Settings(), xp)
        return [[engine.finish(step, each[step.name]) for step in steps] for each in results]

    for together, cloud in zip(measure(clouds), clouds, strict=True):
        for found, alone in zip(together, measure([cloud])[0], strict=True):
            assert found._replace(values={}, data={}) == alone._replace(values={}, data={})
            assert found.values == approx(alone.values)
            assert found.data.get("bars") == alone.data.get("bars")
            means = [np.frombuffer(each.data.get("mean", b"")) for each in (found, alone)]
            assert means[0] == approx(means[1])


def test_blocks_change_nothing(xp, monkeypatch):
    x = xp.asarray(gaussian(700, 30))
    names = ["tle", "mle", *CURVATURES]
    expected = pmg.measure(x)
    monkeypatch.setattr(distances_module, "TILE", 128)
    assert pmg.measure(x) == approx(expected)
    monkeypatch.setattr(distances_module, "DENSE_UP_TO", 100)
    assert pmg.measure(x, names) == approx({name: expected[name] for name in names})


def test_large_clouds_need_no_square_matrix():
    n = 16_000
    x = sphere(n, 3)
    pmg.measure(x[:100])
    tracemalloc.start()
    found = pmg.measure(x, ["tle", "gaussian_curvature"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n * n / 2  # an eighth of the float32 matrix
    assert found == approx({"tle": 3.2, "gaussian_curvature": 1}, rel=0.1)


def test_duplicates_are_merged_and_counted(xp):
    x = gaussian(100, 10) + 1000
    near = x[:7] + 1e-8 * gaussian(7, 10, 1)
    found = pmg.measure(xp.asarray(np.concatenate([x, x[:20], near, x[:1]])))
    assert found.duplicates == 28
    assert found == approx(pmg.measure(x), abs=1e-5)
    assert pmg.measure(xp.asarray(np.concatenate([x, x[:7] + 1e-4]))).duplicates == 0


@pytest.mark.parametrize(
    ("x", "defined", "reason"),
    [
        (gaussian(1, 5), [], "needs 21 distinct points, and has 1"),
        (np.full((50, 5), 0.1), [], "needs 21 distinct points, and has 1"),
        (gaussian(20, 5), ["holes"], "needs 21 distinct points, and has 20"),
        (gaussian(32, 5), ["tle", "holes"], None),
    ],
)
def test_too_few_points(xp, x, defined, reason):
    found = pmg.measure(xp.asarray(x), ["tle", "curvature", "holes"])
    assert [name for name, value in found.items() if not math.isnan(value)] == defined
    assert found.reasons.get("tle") == reason
    assert found.reasons["curvature"].startswith("needs 33 distinct points")


@pytest.mark.parametrize("seed", range(5))
def test_a_degenerate_fit_gives_no_number(xp, seed):
    sparse = np.maximum(normal(500, 512, seed) - 2.3, 0)
    found = pmg.measure(xp.asarray(sparse), ["tle", *CURVATURES])
    assert found.reasons == dict.fromkeys(CURVATURES, "the fit is degenerate at most points")


@pytest.mark.parametrize("far", [1e5, 1e9])
def test_one_far_point_changes_nothing_wherever_it_stands(xp, far):
    x, names = sphere(1500), ["tle", *CURVATURES]
    for at in 0, 700, 1500:
        found = pmg.measure(xp.asarray(np.insert(x, at, [far, 0, 0], axis=0)), names)
        assert found == approx(pmg.measure(x, names), rel=2e-3)
        assert found.duplicates == 0
