"""Baselines, the optional measures, and users' own."""

import json
import math

import numpy as np
import pytest
import skdim
from hypothesis import given
from hypothesis import strategies as st
from ripser import ripser
from scipy.spatial.distance import cdist, pdist, squareform

import pmg_dask as pmg
from pmg_dask.geometry import distances
from tests.helpers import (
    assert_same,
    command,
    gaussian,
    process,
    refused,
    rotate,
    small_run,
    sphere,
)
from tests.oracles import assert_same_diagram


@given(st.integers(0, 2**32 - 1), st.integers(3, 90), st.integers(1, 60))
def test_spectral_measures_match_their_definitions(xp, seed, n, p):
    x = gaussian(n, p, seed) + 100
    z = x - x.mean(axis=0)
    spectrum = np.linalg.svd(z, compute_uv=False) ** 2 / (n - 1)
    volume = np.linalg.slogdet(np.eye(p) + p / n * z.T @ z)[1] / (2 * math.log(2))
    expected = {
        "variance": spectrum.sum(),
        "participation_ratio": spectrum.sum() ** 2 / (spectrum**2).sum(),
        "volume": volume,
        "density": n / volume,
    }
    assert pmg.measure(xp.asarray(x), expected) == pytest.approx(expected)


@pytest.mark.parametrize("scale", [1e-12, 1e-3, 1, 1e4])
@pytest.mark.parametrize("shape", [(30, 80), (80, 30)])
def test_the_volume_of_small_and_large_clouds(shape, scale):
    x = scale * gaussian(*shape)
    sizes = np.linalg.svd(x - x.mean(axis=0), compute_uv=False)
    bits = np.log1p(shape[1] / shape[0] * sizes**2).sum() / (2 * math.log(2))
    assert pmg.measure(x, "volume")["volume"] / bits == pytest.approx(1)


def test_the_participation_ratio_over_several_tiles(xp, monkeypatch):
    x = xp.asarray(gaussian(300, 20))
    expected = pmg.measure(x, "participation_ratio")
    monkeypatch.setattr(distances, "TILE", 64)
    assert pmg.measure(x, "participation_ratio") == pytest.approx(expected)


def test_baselines_between_classes(xp):
    x, labels, _ = small_run().values()
    x = x + gaussian(6, 12)[labels] + 1e4
    found = pmg.analyze(xp.asarray(x), labels).squeeze()
    means = [x[labels == i].mean(axis=0) for i in range(6)]
    variances = np.array([x[labels == i].var(axis=0, ddof=1).sum() for i in range(6)])
    apart = cdist(means, means) + np.diag([np.inf] * 6)
    np.testing.assert_allclose(found.nearest_mean_distance, apart.min(axis=1))
    cdnv = (variances + variances[:, None]) / (2 * apart**2)
    np.testing.assert_allclose(found.cdnv, cdnv.sum(axis=1) / 5)
    with pytest.raises(pmg.InputError, match="use analyze"):
        pmg.measure(x, "cdnv")


def test_mean_curvature_and_concavity(xp):
    u = np.random.default_rng(0).uniform(-0.2, 0.2, (1000, 2))
    saddle = np.column_stack([u, u[:, 0] * u[:, 1]])
    cylinder = np.column_stack([sphere(1500, 1, 2), np.random.default_rng(1).uniform(0, 4, 1500)])
    for x, mean, concavity in (sphere(1500, 2, 2), 0.5, 1), (cylinder, 0.25, 0.707), (saddle, 0, 0):
        found = pmg.measure(xp.asarray(x), "mean_curvature,concavity")
        assert list(found.values()) == pytest.approx([mean, concavity], abs=0.02)
    assert "concavity" in pmg.measure(gaussian(200, 20), "concavity").reasons


def test_nonconvexity():
    cube = np.random.default_rng(0).random((800, 3))
    apart = np.concatenate([cube[:400], cube[400:] + 10])
    values = [pmg.measure(rotate(x, 20), "nonconvexity")["nonconvexity"] for x in (cube, apart)]
    assert values == pytest.approx([0, 0.5], abs=0.05)  # half the chords join the two cubes
    assert pmg.measure(sphere(500, 1), "nonconvexity")["nonconvexity"] > 0.8


def test_shape_similarity():
    x, y = (gaussian(3000, 4, seed) * [8, 4, 2, 1] for seed in (0, 1))
    assert pmg.shape_similarity(x, 3 * y + 7) == pytest.approx(1, abs=0.01)
    assert pmg.shape_similarity(x, y[:, ::-1]) == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize("dim", [0, 2])
def test_other_diagrams(xp, dim):
    x = sphere(80)
    expected = ripser(squareform(pdist(x)), 2, distance_matrix=True)["dgms"][dim]
    found = pmg.diagram(xp.asarray(np.concatenate([x, x[:3]])), dim)
    assert np.isinf(found).sum() == (dim == 0)
    assert_same_diagram(*(bars[np.isfinite(bars[:, 1])] for bars in (found, expected)))
    with pytest.raises(pmg.InputError, match="H2 stops at 1,000"):
        pmg.diagram(sphere(1001), 2)


def test_pointwise_values_keep_the_given_order(xp):
    x = sphere(300) * [1, 1, 3]
    found = pmg.pointwise(xp.asarray(np.concatenate([x, x[:1]])))
    assert np.isnan(found["tle"][[0, -1]]).sum() == 1
    np.testing.assert_allclose(found["tle"][1:-1], skdim.id.TLE().fit(x).dimension_pw_[1:], 1e-3)
    assert np.corrcoef(found["gaussian_curvature"][1:-1], np.abs(x[1:, 2]))[0, 1] > 0.6
    for name, value in pmg.measure(x, "mle,paper_curvature,mean_curvature").items():
        assert np.nanmean(found[name]) == pytest.approx(value)


def test_normalised_geometry_ignores_lengths(xp):
    x, labels, predictions = small_run().values()
    unit = x / np.linalg.norm(x.astype(float), axis=1, keepdims=True)
    assert_same(
        pmg.analyze(xp.asarray(x), labels, predictions, normalize=True),
        pmg.analyze(unit, labels, predictions),
    )


def test_the_null_cloud_keeps_only_second_moments(xp):
    found = pmg.measure(xp.asarray(rotate(sphere(600, 1), 9)), "tle,holes", null_cloud=True)
    assert (found["holes"], found["null_holes"]) == (1, 0)
    assert [found["tle"], found["null_tle"]] == pytest.approx([1.1, 2.1], abs=0.15)
    blob = pmg.measure(xp.asarray(gaussian(600, 10)), "tle,null_tle")
    assert blob["null_tle"] == pytest.approx(blob["tle"], rel=0.05)


def test_an_automatic_k_looks_past_noise(tmp_path, client):
    """Near neighbours see the noise's many dimensions, and far ones see the plane's two."""
    rng = np.random.default_rng(0)
    plane = np.pad(rng.random((1200, 2)), [(0, 0), (0, 20)]) + 0.004 * rng.normal(size=(1200, 22))
    assert pmg.measure(plane, "tle", k="auto") == pmg.measure(plane, "tle", k=56)
    pmg.add_run(tmp_path / "s", plane, np.zeros(1200, int))
    found = pmg.sweep(tmp_path / "s", tmp_path / "r", client, k="auto", progress=False)
    assert json.loads(found.attrs["settings"])["k"] == 56
    with pytest.raises(pmg.InputError, match="needs classes of 28 points"):
        pmg.measure(plane[:20], k="auto")


def test_a_function_of_your_own_runs_on_the_cluster(store, tmp_path):
    file, out = tmp_path / "mine.py", tmp_path / "r"
    source = (
        'import numpy as np\n\ndef width(x):\n    "Range of x0."\n    return {} * np.ptp(x[:, 0])\n'
    )
    x, labels, _ = small_run(0).values()
    for factor in 1, 2:  # editing it is noticed
        file.write_text(source.format(factor))
        assert (
            "width" in process("run", store, "--out", out, "--measures", f"tle,{file}:width").stdout
        )
        found = pmg.open_results(out).width
        assert found[0, 0, 3] == pytest.approx(factor * np.ptp(x[labels == 3, 0]))
    assert found.attrs["long_name"] == "Range of x0."
    assert (
        "already done" in command("run", store, "--out", out, "--measures", f"tle,{file}:width").err
    )
    assert "unknown name 'x'" in refused("run", store, "--out", out, "--measures", f"{file}:x")
    file.unlink()
    (out / ".zmetadata").unlink()
    assert pmg.open_results(out).width.equals(found)


def test_a_function_that_raises_fails_alone(store, tmp_path, client):
    def fussy(x):
        return 1 / int(np.count_nonzero(x[:, 3]))

    found = pmg.sweep(store, tmp_path / "r", client, measures=["default", fussy], progress=False)
    assert found.tle.count() == 24
    assert found.fussy.count() == 20
    assert "fussy: ZeroDivisionError" in found.reason[0, 0, 0].item()
    assert pmg.measure(np.ones((4, 4)), fussy) == {"fussy": 0.25}
    with pytest.raises(pmg.InputError, match="'<lambda>' is not free"):
        pmg.measure(np.eye(3), [lambda x: 1])
