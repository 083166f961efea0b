"""Each feature is judged by its own fate, and an outlier is no feature."""

import numpy as np
import pytest

from pmg_dask.parallax import check
from tests.parallax.shapes import balls, circle, clusters, plane


def outside(centres, radius=0.8):
    return lambda points: ~balls(centres, radius)(points)


def statuses(result, dim):
    return sorted(feature.status for feature in result.features if feature.dim == dim)


@pytest.mark.parametrize("second", [60, 45])  # with 60, the two loops are born together
def test_a_filled_gap_does_not_condemn_the_loops(second):
    centres = np.array([(-2, 0), (2, 0)])
    x = np.concatenate([circle() + centres[0], circle(second) + centres[1]])
    both = check(x, outside(centres), max_dim=1)
    assert (statuses(both, 0), statuses(both, 1)) == (["filled"], ["matched", "matched"])
    assert [void.dim for void in both.voids] == [1, 1]
    assert both.conclusion.startswith("The model keeps the data's 2 loops.")
    one = check(x, outside(centres[:1]), max_dim=1)
    assert statuses(one, 1) == ["filled", "matched"]
    (kept,) = [feature for feature in one.features if feature.matched]
    assert kept.birth == pytest.approx(np.sin(np.pi / 60))


def test_a_loop_that_only_far_points_close_is_kept():
    centres = 5 * np.concatenate([[(0, 0)], circle(3)])
    x = np.concatenate([circle(40) + centre for centre in centres])
    loops = [f for f in check(x, outside(centres), max_dim=1, samples=31).features if f.dim == 1]
    assert [loop.status for loop in loops] == ["matched"] * 4
    assert min(loop.parallax_death for loop in loops) < np.inf


def test_each_cluster_gap_has_its_own_verdict():
    grid = clusters()[:9] + np.array([2, 0])
    x = np.concatenate([grid + np.array([at, 0]) for at in (0, 3, 8)])
    for wall, fates in (1.5, {1.3: "matched", 2.3: "filled"}), (5, {1.3: "filled", 2.3: "matched"}):
        result = check(x, lambda points, wall=wall: np.abs(points[:, 0] - wall) > 0.3, max_dim=0)
        assert {round(f.death, 2): f.status for f in result.features} == fates


@pytest.mark.parametrize("options", [{}, {"cutoff": 1.2}, {"landmarks": 40}])
def test_an_outlier_is_named_and_hides_no_loop(options):
    x = np.vstack([circle(), [(50, 0)]])
    result = check(x, outside([(0, 0)]), max_dim=1, **options)
    assert [(f.dim, f.status) for f in result.features] == [(1, "matched")]
    assert result.outlier_rows.tolist() == [60]
    assert "Row 60 is an outlier, and is not counted as a cluster." in result.notes


def test_outliers_beside_real_clusters():
    result = check(np.vstack([clusters(), [(0, 9)]]), plane, max_dim=0)
    assert [(round(f.death, 2), f.status) for f in result.features] == [(1.8, "filled")]
    assert result.outlier_rows.tolist() == [18]


def test_one_landmark_may_stand_for_a_whole_cluster():
    x = np.concatenate([circle(300), 1e-3 * circle(50) + (6, 0)])
    result = check(x, plane, landmarks=30, max_dim=0)
    assert (len(result.features), len(result.outlier_rows)) == (1, 0)


def test_real_classes_have_outliers_and_no_cluster_gaps(data):
    found = []
    for model in "resnet18", "resnet20", "vit":
        x = np.load(data / "cifar100" / f"{model}_0_test.npz")["embeddings"].reshape(100, 100, -1)
        found += [check(cloud, plane, max_dim=0, samples=1, directions=2) for cloud in x]
    assert any(len(result.outlier_rows) for result in found)
    assert not any(result.features for result in found)
