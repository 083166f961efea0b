"""Products in float32 must give what float64 does, whatever would make them lose precision."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from persim import bottleneck
from scipy.spatial.distance import cdist

import pmg_dask as pmg
from pmg_dask._base.arrays import to_host
from pmg_dask.geometry import bounds, distances, nearest
from pmg_dask.measures import engine
from tests.helpers import assert_same, gaussian, rotate, sphere
from tests.oracles import dense_diagram

P = 128
BASES = {
    "ordinary": lambda rng, n: gaussian(n, P, rng),
    "surface": lambda rng, n: rotate(sphere(n, 2, 1, rng), P),
    "flat": lambda rng, n: rotate(rng.normal(size=(n, 5)), P),
    "noisy": lambda rng, n: rotate(sphere(n, 4, 1, rng), P) + gaussian(n, P, rng) / 300,
    "codes": lambda rng, n: rng.integers(0, 2, (n, P)) * 0.3,
    "clusters": lambda rng, n: gaussian(n, P, rng) + 99 * gaussian(3, P, rng)[np.arange(n) % 3],
}


@st.composite
def hard_clouds(draw, least=40, most=150):
    rng, n = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.integers(least, most))
    x = BASES[draw(st.sampled_from(list(BASES)))](rng, n)
    if gap := draw(st.sampled_from([0, 0, 1e-1, 1e-2, 1e-4])):  # near pairs
        x[1:6] = x[-5:] + gap * x.std() * rng.normal(size=(5, P))
    if far := draw(st.sampled_from([0, 0, 30, 1e4])):  # an outlier, which may come first
        x[draw(st.sampled_from([0, 7]))] += far * x.std()
    x += draw(st.sampled_from([0, 0, 1e2, 1e6]))
    return x * draw(st.sampled_from([1, 1, 1e-20, 1e-6, 1e7, 1e25]))


def in_float64():
    return mock.patch.object(engine, "SINGLE_FROM", np.inf)


@settings(max_examples=150)
@given(x=hard_clouds())
def test_measures_and_diagrams_hold(xp, x):
    found = pmg.measure(xp.asarray(x))
    with in_float64():
        expected = pmg.measure(x)
    # One near-tie may swap a neighbour, which is why these are not the tolerances of most clouds.
    for name in "tle", "mle", "variance", "participation_ratio":
        assert found[name] == pytest.approx(expected[name], rel=1e-3, nan_ok=True)
    for name in "paper_curvature", "curvature", "curvature_fit":
        assert found[name] == pytest.approx(expected[name], abs=1e-2, nan_ok=True)
    x = x - x[0]
    diameter = cdist(x, x).max()
    bars = pmg.diagram(xp.asarray(x)) / diameter
    assert bottleneck(bars, dense_diagram(x / diameter)) < 2e-5


@settings(max_examples=100)
@given(x=hard_clouds())
def test_each_distance_that_is_accepted_is_accurate_relative_to_itself(xp, x):
    stacked = engine.stack([xp.asarray(x)], xp, single=True)
    found = distances.try_distances(stacked, 0, keep_matrix=True)
    if found is not None and stacked.is_single:
        rows, n = x[to_host(stacked.rows[0])] / stacked.units[0], len(x)
        expected = cdist(rows, rows, "sqeuclidean") + np.diag([np.inf] * n)
        np.testing.assert_allclose(to_host(found.matrix[0, :n, :n]), expected, rtol=4e-5)


@pytest.mark.parametrize(
    ("base", "again"), [("ordinary", []), ("flat", ["curvature"]), ("codes", ["tle", "curvature"])]
)
def test_only_what_needs_float64_gets_it(monkeypatch, base, again):
    redone, measure = [], engine._measure

    def watched(clouds, steps, *others, **keywords):
        if keywords.get("single") is False:
            redone.extend(next(iter(step.measures)).removeprefix("paper_") for step in steps)
        return measure(clouds, steps, *others, **keywords)

    monkeypatch.setattr(engine, "_measure", watched)
    pmg.measure(BASES[base](np.random.default_rng(0), 60), "tle,curvature")
    assert redone == again


def test_a_class_is_measured_the_same_beside_any_other_class_or_measure(xp):
    clouds = [make(np.random.default_rng(0), 80) for make in BASES.values()]
    labels = np.repeat(np.arange(len(clouds)), 80)
    names = "tle,curvature,fine_total_persistence,paper_determinant"
    together = pmg.analyze(xp.asarray(np.vstack(clouds)), labels, measures=names)
    for name in names.split(","):
        alone = [pmg.measure(xp.asarray(x), name)[name] for x in clouds]
        np.testing.assert_allclose(together[name].values.ravel(), alone, rtol=1e-5, atol=1e-9)


def test_mle_alone_is_the_same_number(xp):
    x = xp.asarray(gaussian(300, P))
    assert pmg.measure(x, "mle")["mle"] == pmg.measure(x, "tle,mle")["mle"]


def test_every_float16_is_read_exactly():
    values = np.arange(2**16, dtype="u2").view("f2")
    x = values[np.isfinite(values)].reshape(-1, 1)
    stacked = engine.stack([x], np)
    np.testing.assert_array_equal(stacked.points[0] + stacked.origins, x[stacked.rows[0]])


def test_real_classes_hold_their_tolerances(data):
    x = np.load(data / "clouds" / "500x512.npy")
    run = x.reshape(-1, 512), np.repeat(np.arange(len(x)), 500)
    names = "tle,mle,paper_curvature,curvature,curvature_fit,fine_total_persistence"
    found = pmg.analyze(*run, measures=names)
    with in_float64():
        assert_same(found, pmg.analyze(*run, measures=names), 1e-4)


@settings(max_examples=40)
@given(x=hard_clouds(260, 400), k=st.integers(1, 12))
def test_neighbours_are_exact_with_short_bounds_too(xp, x, k):
    with (
        mock.patch.multiple(nearest, CPU_BLOCK=(50, 70), GPU_BLOCK=(50, 70)),
        mock.patch.multiple(nearest, _CPU_PAIR=0, _GPU_PAIR=0),
        mock.patch.object(bounds, "_SAMPLE", 130),
        mock.patch.object(
            bounds.Bounds, "multiplications_for_axes", lambda b: 0 if b._axes is None else np.inf
        ),
    ):
        rows, lengths = map(to_host, pmg.neighbours(xp.asarray(x), k))
    apart = cdist(x, x) + np.diag([np.inf] * len(x))
    np.testing.assert_allclose(lengths, np.sort(apart, axis=1)[:, :k], rtol=1e-12)
    np.testing.assert_allclose(np.take_along_axis(apart, rows, 1), lengths, rtol=1e-12)
    assert all(len(set(each)) == k for each in rows)
