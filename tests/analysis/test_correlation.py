"""Correlations against SciPy, and in simulations whose truth is known."""

import io
import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pmg_dask as pmg
from pmg_dask.analysis import formulas
from tests.helpers import command, gaussian, refused, small_run


def results(accuracy, **measures):
    """A Dataset from arrays of shape (models, seeds, classes)."""
    ones = np.ones(accuracy.shape, int)
    about = {"accuracy": accuracy, "n_samples": ones, "comparable": ones > 0, "held_out": ones > 0}
    dims = "model", "seed", "label"
    return xr.Dataset(
        {name: (dims, values) for name, values in (about | measures).items()},
        dict(zip(dims, map(np.arange, accuracy.shape), strict=True)),
        {"measures": " ".join(measures)},
    )


@given(st.integers(0, 2**32 - 1), st.integers(7, 60), st.integers(2, 4))
def test_statistics_match_scipy(seed, classes, seeds):
    rng = np.random.default_rng(seed)
    y, x, a, b = rng.normal(size=(4, 1, seeds, classes)) + 0.5 * rng.normal(size=classes)
    x = np.round(3 * x) * 12  # ties, which stay exact when averaged
    found = pmg.correlate(results(y, x=x, variance=a, nearest_mean_distance=b), permutations=0)
    found = found.sel(measure="x").squeeze()
    each = [scipy.stats.pearsonr(*pair).statistic for pair in zip(x[0], y[0], strict=True)]
    y, x, a, b = (values[0].mean(axis=0) for values in (y, x, a, b))
    pearson = scipy.stats.pearsonr(x, y)
    precision = np.linalg.inv(np.cov([x, y, a, b]))
    expected = {
        "pearson_r": pearson.statistic,
        "ci_low": pearson.confidence_interval().low,
        "ci_high": pearson.confidence_interval().high,
        "spearman_rho": scipy.stats.spearmanr(x, y).statistic,
        "partial_r": -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1]),
        "seed_r_low": min(each),
        "seed_r_high": max(each),
        "n_classes": classes,
    }
    assert {name: found[name].item() for name in expected} == pytest.approx(expected)


def test_the_p_value_is_that_of_all_permutations():
    y, x = np.random.default_rng(1).normal(size=(2, 1, 1, 7)) + np.arange(7) / 3
    null = [np.corrcoef(x.ravel(), each)[0, 1] for each in itertools.permutations(y.ravel())]
    exact = np.mean(np.abs(null) >= abs(null[0]) - 1e-12)
    found = pmg.correlate(results(y, x=x))
    assert found.p_value.item() == pytest.approx(exact, abs=0.015)
    assert found.identical(pmg.correlate(results(y, x=x)))


def test_holm():
    found = formulas.holm([0.01, 0.04, 0.03, 0.005, 0.6])
    np.testing.assert_allclose(found, [0.04, 0.09, 0.09, 0.025, 0.6])


@pytest.mark.parametrize(("classes", "seeds"), [(10, 1), (10, 10), (100, 5)])
@pytest.mark.parametrize("truth", [0, -0.6])
def test_error_rates_are_nominal(classes, seeds, truth):
    """Classes keep their traits from seed to seed, which is what misleads a pooled analysis."""
    rng = np.random.default_rng(0)
    traits = rng.normal(size=(3, 1000, 1, classes))
    traits[1] = truth * traits[0] + np.sqrt(1 - truth**2) * traits[1]
    y, x, other = traits + 0.3 * rng.normal(size=(3, 1000, seeds, classes))
    found = pmg.correlate(results(y, x=x, other=other), permutations=499)
    rho = truth / (1 + 0.3**2 / seeds)
    covers = ((found.ci_low < rho) & (rho < found.ci_high)).sel(measure="x")
    assert covers.mean() == pytest.approx(0.95, abs=0.02)
    assert (found.p_value.sel(measure="other") <= 0.05).mean() == pytest.approx(0.05, abs=0.02)
    if truth == 0:
        assert (found.p_holm.min("measure") <= 0.05).mean() == pytest.approx(0.05, abs=0.02)


def test_class_size_alone_shows_no_correlation():
    sizes = np.geomspace(40, 800, 80).astype(int)
    labels = np.repeat(np.arange(80), sizes)
    x, accuracy = gaussian(len(labels), 40), np.linspace(0.3, 0.95, 80)
    found = pmg.correlate(pmg.analyze(x, labels, accuracy=accuracy))
    found = found.drop_sel(measure=["log_class_size", "purity"])  # a larger class is purer
    assert found.pearson_r.count() >= 12
    assert found.p_holm.min() > 0.05
    assert found.n_classes.max() > 70
    whole = pmg.analyze(x, labels, accuracy=accuracy, sample_size="all", measures="tle,fine_holes")
    assert pmg.correlate(whole).pearson_r.min() > 0.8


def test_where_there_is_no_r_the_note_says_why():
    y, x = np.random.default_rng(0).random((2, 1, 3, 8))
    few = np.where(np.arange(8) < 3, x, np.nan)
    found = pmg.correlate(results(y, flat=0 * x + 0.1, few=few)).squeeze()
    assert found.pearson_r.isnull().all()
    assert "same for every class" in found.note[0].item()
    assert "fewer than 4" in found.note[1].item()
    assert found.n_left_out[1] == 5
    assert "accuracy is the same" in pmg.correlate(results(0 * y + 1, x=x)).note.item()


def test_training_geometry_meets_held_out_accuracy(tmp_path, client):
    def correlation():
        found = pmg.sweep(tmp_path / "s", tmp_path / "r", client, measures="tle", progress=False)
        return found.squeeze("model"), pmg.correlate(found).sel(split="train").squeeze()

    pmg.add_run(tmp_path / "s", **small_run(0), split="train")
    assert "training accuracy is not used" in correlation()[1].note.item()
    pmg.add_run(tmp_path / "s", **small_run(1), split="test")
    found, train = correlation()
    pairs = found.tle.sel(split="train")[0], found.accuracy.sel(split="test")[0]
    assert train.pearson_r == pytest.approx(np.corrcoef(*pairs)[0, 1])
    assert train.accuracy_from == "test"

    table = pmg.analyze(**small_run(0), split="train", accuracy=100 * pairs[1].values)
    assert pmg.correlate(table).pearson_r.sel(measure="tle").item() == pytest.approx(
        train.pearson_r.item()
    )


def test_sensitivity_equals_separate_sweeps(store, tmp_path, client, computed):
    common = "run", store, "--out", tmp_path / "r", "--cluster", client.scheduler.address
    assert command(*common, "--measures", "tle,fine_holes").code == 0
    assert "--sensitivity" in refused("export", tmp_path / "r", "--table", "sensitivity")
    computed.clear()
    assert command(*common, "--measures", "tle,fine_holes", "--sensitivity").code == 0
    assert len(computed) == 24 * (2 + 2 + 2)  # two other k, and two draws at each of two sizes
    table = pd.read_csv(
        io.StringIO(command("export", tmp_path / "r", "--table", "sensitivity").out)
    )
    r = table.set_index(["setting", "value", "measure", "model"])["pearson_r"].sort_index()
    for setting, value, measure in [
        ("k", 10, "tle"),
        ("k", 20, "tle"),
        ("fine_tau", 0.02, "fine_holes"),
        ("sample_size", 25, "tle"),
    ]:
        options = {setting: value, "measures": measure, "progress": False}
        alone = pmg.correlate(pmg.sweep(store, tmp_path / "other", client, **options))
        np.testing.assert_allclose(r[setting, value, measure], alone.pearson_r.squeeze())
