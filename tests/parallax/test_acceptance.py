"""Cases with known scales: 63 samples an edge, no cutoff."""

import numpy as np
import pytest
from sklearn.neural_network import MLPClassifier

from pmg_dask.parallax import check, farthest_points
from tests.parallax.shapes import (
    DISCS,
    ISLAND,
    balls,
    bond,
    bridged,
    circle,
    clusters,
    plane,
    ring,
)

INF = np.inf


def assert_row(result, kept, lo, sup, hi, statuses):
    assert result.edges_kept == kept
    found = result.lambda_lo, result.lambda_sup, result.lambda_hi
    assert found == pytest.approx((lo, sup, hi), abs=1e-4)
    assert [feature.status for feature in result.features] == statuses
    assert result.lambda_ball <= result.lambda_sup


@pytest.mark.parametrize(
    ("accepts", "kept", "lo", "sup", "hi", "status"),
    [
        pytest.param(plane, 1770, 1, INF, 1, "filled", id="plane"),
        pytest.param(ring(0), 1770, 1, INF, 1, "filled", id="ring-0"),
        pytest.param(ring(0.8), 720, 0.5878, 0.6293, 0.5878, "matched", id="ring-0.8"),
        pytest.param(ring(0.51), 1140, 0.8387, 0.8660, 0.8387, "matched", id="ring-0.51"),
        pytest.param(ring(0.3), 1440, 0.9511, 0.9659, 0.9511, "filled", id="ring-0.3"),
        pytest.param(balls(circle(), 0.02), 0, 0, 0.0523, 0, "no scale", id="balls"),
    ],
)
def test_circle(accepts, kept, lo, sup, hi, status):
    result = check(circle(), accepts)
    assert_row(result, kept, lo, sup, hi, [status])
    (loop,) = result.features
    assert (loop.dim, loop.birth, loop.death) == pytest.approx((1, 0.0523, 0.8660), abs=1e-4)
    assert result.verdict == status


@pytest.mark.parametrize(
    ("accepts", "kept", "hi", "status"),
    [
        pytest.param(DISCS, 72, 0.2828, "matched", id="discs"),
        pytest.param(bridged, 81, 1.8, "filled", id="bridge"),
        pytest.param(ISLAND, 72, 0.2828, "matched", id="island"),
    ],
)
def test_clusters(accepts, kept, hi, status):
    result = check(clusters(), accepts)
    assert_row(result, kept, 0.2828, 1.8, hi, [status])
    (gap,) = result.features
    assert (gap.dim, gap.birth, gap.death) == pytest.approx((0, 0, 1.8))


def test_midpoints_alone_jump_the_gaps_around_an_island():
    assert check(clusters(), ISLAND, samples=1).edges_kept == 153


def test_diagonal_path_brackets_the_exact_death():
    # The loop dies when a third of the circle is spanned: two tangents and an arc, halved.
    exact = np.sqrt(1 - 0.8**2) + 0.8 * (np.pi / 3 - np.arccos(0.8))
    assert exact == pytest.approx(0.9230, abs=1e-4)
    lower, upper = check(circle(), ring(0.8), path="diagonal", disc_step=0.001).diagonal
    assert lower[1][0, 1] <= exact <= upper[1][0, 1]
    assert lower[1][0, 1] == pytest.approx(0.9165, abs=4e-4)  # the rim is on a step's boundary
    assert upper[1][0, 1] == pytest.approx(0.9945, abs=1e-4)


@pytest.fixture(scope="module")
def octane(data):
    x = np.load(data / "cyclooctane.npy")
    return x, x[farthest_points(x, 500, first=0).rows]


def assert_octane_features(result):
    found = [(f.dim, f.birth, f.death) for f in result.features]
    expected = [(1, 0.2426, 0.6373), (2, 0.4175, 0.7084), (2, 0.4165, 0.6951)]
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("tolerance", "kept", "lo", "hi", "cavities"),
    [(0.1, 8495, 0.4383, 0.4383, "matched"), (0.05, 3380, 0.3114, 0.4260, "born late")],
)
def test_octane_with_bond_lengths(octane, tolerance, kept, lo, hi, cavities):
    result = check(octane[1], bond(tolerance))
    assert_row(result, kept, lo, lo, hi, ["matched", cavities, cavities])
    assert_octane_features(result)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_octane_with_a_perceptron(octane):
    x, landmarks = octane
    both = np.concatenate([x, x + np.random.default_rng(0).uniform(-0.3, 0.3, x.shape)])
    real = np.arange(len(both)) < len(x)
    perceptron = MLPClassifier((64, 64), max_iter=60, random_state=0).fit(both, real)
    assert perceptron.score(both, real) > 0.99
    result = check(landmarks, perceptron, label=True, samples=15)
    assert_row(result, 124_750, 1.7282, INF, 1.7282, ["filled"] * 3)
    assert_octane_features(result)
