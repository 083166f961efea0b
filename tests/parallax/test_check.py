import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist

from pmg_dask import InputError
from pmg_dask.parallax import (
    ModelError,
    check,
    farthest_points,
    match,
    stability,
    survey,
)
from tests.helpers import gaussian, rotate, sphere
from tests.parallax.shapes import (
    DISCS,
    Counted,
    assert_same_bars,
    balls,
    bridged,
    circle,
    clusters,
    entry_radii,
    plane,
    reduced,
    ring,
)

seeds = st.integers(0, 2**32 - 1)


@given(seeds, st.integers(2, 11), st.integers(1, 5))
def test_a_convex_model_gives_the_rips_diagram(seed, n, p):
    rng = np.random.default_rng(seed)
    x = sphere(n, p - 1, seed=seed) * rng.uniform(0.9, 1.1, (n, 1))
    normals = rng.normal(size=(p, 8))
    offsets = (x @ normals).max(axis=0) + 1e-9  # a polytope that touches the data
    result = check(x, lambda z: (z @ normals <= offsets).all(1), path="diagonal", samples=7)
    for diagram in result.rips, result.parallax, *result.diagonal:
        assert_same_bars(diagram, reduced(cdist(x, x) / 2))
    assert result.lambda_sup == np.inf
    assert result.lambda_lo == pytest.approx(pdist(x).max() / 2)
    assert not result.voids
    assert "parallax equals Rips" in repr(result)


@given(seeds, st.integers(4, 11), st.integers(2, 4), st.floats(0.3, 1.0), st.integers(1, 9))
def test_a_union_of_balls_agrees_with_asking_edge_by_edge(seed, n, p, radius, samples):
    x = sphere(n, p - 1, seed=seed)
    accepts = balls(x, radius)
    result = check(x, accepts, samples=samples, batch_size=16, directions=2)
    radii = entry_radii(x, accepts, samples)
    assert_same_bars(result.rips, reduced(cdist(x, x) / 2))
    assert_same_bars(result.parallax, reduced(radii))
    pairs = result.leaving()
    leaving = np.argwhere(np.triu(np.isinf(radii))).tolist()
    assert sorted(pairs[["row_a", "row_b"]].to_numpy().tolist()) == leaving
    a, b = x[pairs.row_a], x[pairs.row_b]
    assert not accepts(a + pairs.fraction.to_numpy()[:, None] * (b - a)).any()
    np.testing.assert_allclose(pairs.radius, np.linalg.norm(a - b, axis=1) / 2, rtol=1e-6)
    assert result.lambda_sup == (pairs.radius[0] if leaving else np.inf)
    assert result.lambda_ball <= result.lambda_sup
    assert all(v.birth <= result.lambda_lo < v.rips_death < v.parallax_death for v in result.voids)


def test_a_shell_keeps_a_spheres_cavity_and_a_ball_fills_it():
    x = sphere(120)
    shell = check(x, ring(0.7))
    assert [(f.dim, f.status) for f in shell.features if f.dim == 2] == [(2, "matched")]
    assert [(v.dim, v.parallax_death) for v in shell.voids] == [(2, np.inf)]
    assert check(x, ring(0)).verdict == "filled"


def test_voids_are_witnessed_only_where_a_class_outlives_rips():
    (void,) = check(circle(), ring(0.8)).voids
    assert (void.dim, void.rips_death, void.parallax_death) == pytest.approx(
        (1, 0.866, np.inf), abs=1e-4
    )
    assert [void.dim for void in check(clusters(), DISCS).voids] == [0]
    assert not check(clusters(), bridged).voids


@pytest.mark.parametrize(("accepts", "room"), [(ring(0.9), 0.1), (ring(0), 0.2), (plane, np.inf)])
def test_lambda_ball_is_the_room_around_the_data_from_above(accepts, room):
    assert room <= check(circle(), accepts, max_dim=0).lambda_ball <= 1.01 * room


@pytest.mark.parametrize("p", [2, 3, 6])
def test_diagonal_bounds_hold_around_a_ball(p):
    x = np.eye(p)[[0, 0]] * [[1], [-1]]
    exact = np.sqrt(1 - 0.5**2) + 0.5 * np.arcsin(0.5)
    result = check(x, lambda z: (z**2).sum(1) >= 0.25, path="diagonal", disc_step=0.001)
    assert result.diagonal.lower[0][1, 1] == pytest.approx(np.hypot(1, 0.5), abs=1e-3)
    assert result.diagonal.lower[0][1, 1] < exact
    assert np.isinf(result.diagonal.upper[0][:, 1]).all()  # no route over accepted edges


def test_a_disc_grows_about_an_obstacle_that_misses_the_midpoint():
    x = np.array([[0.0, 0], [4, 0]])
    outside = check(x, lambda z: ~balls([(1, 0)], 0.5)(z), path="diagonal", disc_step=0.001)
    over_the_top = (np.hypot(1, 0.5) + np.hypot(3, 0.5)) / 2
    assert outside.diagonal.lower[0][1, 1] == pytest.approx(over_the_top, abs=1e-3)


def test_a_cutoff_below_a_death_is_not_taken_for_a_match():
    result = check(circle(), plane, cutoff=0.5)
    assert result.verdict == "undecided"
    assert "cutoff" in result.conclusion
    assert result.edges == (pdist(circle()) <= 1 + 1e-9).sum()
    assert check(circle(), plane, cutoff=0.9).verdict == "filled"
    assert check(circle(), ring(0.8), cutoff=0.9).verdict == "matched"
    assert check(circle(), plane, cutoff=0.01, path="diagonal").verdict == "no features"


def test_sampling_gaps_are_not_features():
    assert check(gaussian(150, 30), plane, samples=1, max_dim=1).verdict == "no features"


@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_order_scale_position_and_duplicates_change_nothing(size):
    basis = rotate(np.eye(2), 5)
    x = np.random.default_rng(0).permutation(np.concatenate([circle(), circle()[:9]]))
    result = check((x @ basis + 50) * size, lambda z: ring(0.51)((z / size - 50) @ basis.T))
    assert (len(result.rows), result.edges_kept, result.verdict) == (60, 1140, "matched")
    assert result.lambda_lo / size == pytest.approx(0.8387, abs=1e-4)


def test_samples_keep_their_shape():
    images = np.tile(circle(), 3).reshape(60, 3, 1, 2) / 3**0.5
    assert check(images, lambda z: ring(0.8)(z[:, 2, 0] * 3**0.5)).edges_kept == 720


def test_batches_are_bounded_and_an_edge_stops_at_its_first_rejection():
    model = Counted(ring(0.8))
    result = check(circle(), model, batch_size=100)
    assert max(map(len, model.batches)) == 100
    asked = np.concatenate(model.batches)
    assert len(asked) == result.queries
    assert (np.linalg.norm(asked, axis=1) < 0.7).sum() <= 1770 - 720  # an edge's midpoint, at most
    on_edges = 60 + (1770 - 720) + 720 * 63
    assert on_edges < result.queries < on_edges + 60 * 16 * 16 * 3  # the rest are λ_ball's rays


def test_the_batch_size_changes_no_result():
    x = sphere(30)
    a, b = (check(x, ring(0.7), path="diagonal", batch_size=size) for size in (50, 5000))
    assert a.to_dict() | {"settings": None} == b.to_dict() | {"settings": None}


def test_the_model_may_overwrite_its_input():
    def accepts(points):
        answer = ring(0.8)(points)
        points[:] = 0
        return answer

    x = circle()
    assert check(x, accepts).edges_kept == 720
    np.testing.assert_array_equal(x, circle())


def test_a_survey_is_small_and_needs_no_model():
    saved = pickle.dumps(survey(circle(), ring(0.8)))
    assert len(saved) < 12 * 1770 + 3000
    assert match(pickle.loads(saved)).to_dict() == check(circle(), ring(0.8)).to_dict()


@given(seeds, st.integers(1, 45))
def test_each_landmark_is_the_farthest_from_those_before(seed, count):
    x = gaussian(40, 3, seed) + 1000
    rows, covering_radius = farthest_points(x, count, seed=seed)
    assert len(set(rows)) == len(rows) == min(count, 40)
    for i in range(1, len(rows)):
        assert rows[i] == cdist(x, x[rows[:i]]).min(axis=1).argmax()
    assert covering_radius == pytest.approx(cdist(x, x[rows]).min(axis=1).max())


def test_landmarks_are_seeded_and_reported():
    x = circle(5000)
    results = [check(x, ring(0.8), landmarks=64, random_seed=seed) for seed in (1, 1, 2)]
    assert results[0].rows.tolist() == results[1].rows.tolist() != results[2].rows.tolist()
    result = results[0]
    assert result.verdict == "matched"
    assert result.covering_radius == pytest.approx(cdist(x, x[result.rows]).min(axis=1).max())
    assert f"{result.covering_radius:.4g}" in repr(result)
    assert set(result.leaving().row_b) <= set(result.rows)


def test_rejected_rows_are_reported_and_left_out():
    with pytest.warns(UserWarning, match="rejects 2 of its 62 data points"):
        result = check(np.insert(circle(), [0, 5], 0, axis=0), ring(0.8))
    assert result.rejected_rows.tolist() == [0, 6]
    assert result.edges_kept == 720


@pytest.mark.parametrize(
    ("accepts", "message"),
    [
        (ring(1.1), "rejects 60 of its 60 data points"),
        (lambda z: z > 0, r"returned shape \(60, 2\) for 60 points"),
        (lambda z: None, r"returned shape \(\)"),
        (lambda z: np.where(ring(0.5)(z), 1, np.nan), "returned NaN for"),
        (lambda z: -np.ones(len(z)), "returned -1.0, not True or False"),
        (lambda z: ["cat"] * len(z), "returned 'cat', not True or False"),
        (lambda z: z[:, 7] > 0, "raised IndexError: index 7"),
        ({}, "not a dict"),
    ],
)
def test_a_broken_model_gets_one_clear_line(accepts, message):
    with pytest.raises(ModelError, match=message) as caught:
        check(circle(), accepts)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("x", "settings", "message"),
    [
        (np.ones((5, 2)), {}, "2 distinct points"),
        (np.ones((1, 2)), {}, "2 distinct points"),
        (np.full((5, 2), np.nan), {}, "nan in row 0"),
        (circle(), {"cutof": 1}, "did you mean 'cutoff'"),
        (circle(), {"max_dim": 3}, "max_dim"),
        (circle(), {"label": 1}, "takes no class"),
    ],
)
def test_bad_input_is_refused(x, settings, message):
    with pytest.raises(InputError, match=message):
        check(x, plane, **settings)


@pytest.mark.parametrize(
    ("n", "settings", "asked", "message"),
    [
        (20_000, {}, 0, "GiB of memory"),
        (30_001, {"cutoff": 0.01}, 0, "up to 30,000 points"),
        (1500, {"cutoff": 0.9, "memory_gib": 1}, 1500, "edges, up to H2"),
    ],
)
def test_too_large_a_request_is_refused_before_any_edge_is_queried(n, settings, asked, message):
    model = Counted(plane)
    with pytest.raises(InputError, match=message):
        check(circle(n), model, landmarks="all", **settings)
    assert sum(map(len, model.batches)) == asked


def test_small_moves_keep_a_clear_verdict_and_obey_the_bounds():
    found = stability(circle(), ring(0.8), kappa=0.03, trials=3)
    assert found.stable
    np.testing.assert_allclose(found.moves, 0.03)
    for trial in found.trials:
        assert trial.lambda_sup >= found.baseline.lambda_ball - 0.03
        assert 0 < np.abs(trial.rips[1][0] - found.baseline.rips[1][0]).max() <= 0.03


def test_moves_stay_within_the_model():
    found = stability(circle(), balls(circle(), 0.02), kappa=0.1, trials=2, max_dim=1)
    assert 0 < found.moves.max() <= 0.02
    assert not any(len(trial.rejected_rows) for trial in found.trials)


def test_a_verdict_on_a_knife_edge_is_not_stable():
    found = stability(circle(), ring(0.501), kappa=0.05, max_dim=1)
    assert found.baseline.verdict == "matched"
    assert not found.stable
    assert repr(found).startswith("Not stable")
