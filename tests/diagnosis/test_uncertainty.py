"""Intervals for each class, reliability, and comparisons."""

import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import pmg_dask as pmg
from pmg_dask.analysis import resampling
from tests.diagnosis.helpers import classifier
from tests.helpers import assert_same, command, refused, small_run, study

MEASURES = ["tle", "fine_holes", "variance", "cdnv", "purity", "margin", "loss"]


def test_intervals_cover_what_other_samples_of_the_class_give():
    samples = [
        pmg.analyze(*classifier(60, seed, spread=1.6), measures=MEASURES, intervals=True)
        for seed in range(12)
    ]
    found = xr.concat(samples, "sample")
    for name in MEASURES:
        truth = (found[name].sum("sample") - found[name]) / 11
        inside = (found[f"{name}_low"] <= truth) & (truth <= found[f"{name}_high"])
        assert 0.88 <= inside.mean() <= 0.99, name


def test_a_measure_that_is_the_same_for_every_class_has_no_reliability():
    labels = np.arange(4000) % 80
    x = np.random.default_rng(0).normal(size=(4000, 20)) * np.linspace(1, 3, 80)[labels, None]
    results = pmg.analyze(x, labels, measures="variance,fine_holes", intervals=True)
    reliability = pmg.correlate(results).reliability.squeeze()
    assert reliability.sel(measure="variance") > 0.95
    assert reliability.sel(measure="fine_holes") < 0.3
    assert pmg.correlate(pmg.analyze(x, labels, measures="variance")).reliability.isnull().all()


def test_a_sweep_saves_its_intervals_and_adds_them_to_old_results(tmp_path, client, computed):
    pmg.add_run(tmp_path / "s", **small_run())
    options = {"measures": "tle,purity", "progress": False}
    pmg.sweep(tmp_path / "s", tmp_path / "r", client, **options)
    computed.clear()
    pmg.sweep(tmp_path / "s", tmp_path / "r", client, intervals=True, **options)
    assert len(computed) == 6 * 12
    expected = pmg.analyze(**small_run(), measures="tle,purity", intervals=True)
    assert_same(pmg.open_results(tmp_path / "r"), expected)


def test_with_one_seed_a_difference_is_a_paired_t_test():
    a, b = np.random.default_rng(0).normal(size=(2, 1, 30))
    expected = stats.ttest_rel(b[0], a[0])
    found = resampling.paired_difference(a, b, same_seeds=False)
    assert found[1:] == pytest.approx((*expected.confidence_interval(), expected.pvalue))


@pytest.mark.parametrize("between_seeds", [0, 0.5])
def test_intervals_respect_classes_and_seeds(between_seeds):
    rng, held = np.random.default_rng(0), []
    for _ in range(400):
        hard = rng.normal(size=40)
        tables = hard + rng.normal(size=(4, 1, 40)) * 0.5 + rng.normal(size=(4, 4, 40))
        tables += between_seeds * rng.normal(size=(4, 4, 1))
        models = [(np.arange(40), *each.mean(axis=1)) for each in (tables[:2], tables[2:])]
        intervals = [
            (resampling.paired_difference(tables[0], tables[2], False), 0),
            (resampling.difference_of_correlations(tables[:2], tables[2:], False)[2], 0),
            (resampling.pooled_r(models), 1 / 1.5),
        ]
        held.append([each.low <= truth <= each.high for each, truth in intervals])
    assert np.mean(held, axis=0) == pytest.approx(0.95, abs=0.035)


def test_a_model_given_twice_does_not_narrow_the_pooled_r():
    run = small_run(sizes=(40,) * 20)
    once, twice = (
        pmg.pooled_correlations(study([run | {"model": m} for m in names], measures="tle"))
        for names in ("a", "ab")
    )
    assert twice.n_models.item() == 2
    pd.testing.assert_frame_equal(once.drop(columns="n_models"), twice.drop(columns="n_models"))


@pytest.fixture(scope="module")
def layered():
    """The model b has three times a's spread in class 2, and each epoch doubles the scale."""
    runs = []
    for model in "ab":
        for seed in 0, 1:
            for epoch in 1, 2:
                run = small_run(seed, sizes=(40,) * 8)
                run["embeddings"] *= epoch
                run["embeddings"][run["labels"] == 2] *= 3 if model == "b" else 1
                runs.append(run | {"model": model, "seed": seed, "epoch": epoch})
    return study(runs, measures="variance,tle")


def test_models_are_compared_at_their_last_epoch(layered):
    table = pmg.compare(layered, "a", "b").set_index("measure")
    last = layered.variance.sel(epoch=2).mean("seed")
    assert table.difference["variance"] == pytest.approx(last.diff("model").mean().item())
    assert (table.rose_most["variance"], table.difference["accuracy"]) == ("2", 0)
    r = pmg.correlate(layered).pearson_r.sel(epoch=2, measure="variance")
    assert table.loc["variance", ["r_a", "r_b"]].tolist() == pytest.approx(r.values.tolist())
    changes = pmg.compare(layered, "a", "b", by_class=True).query("measure == 'variance'")
    assert changes.label.iloc[0] == 2


def test_epochs_are_compared_within_each_model(layered):
    table = pmg.compare(layered, 1, "epoch=2").query("measure == 'variance'")
    assert table.model.tolist() == ["a", "b"]
    np.testing.assert_allclose(table.mean_b, 4 * table.mean_a)
    assert (table.ci_low > 0).all()
    mixed = pmg.compare(layered, {"model": "a", "epoch": 1}, "model=b, epoch=2")
    assert mixed.query("measure == 'variance'").mean_b.item() == table.mean_b.iloc[1]


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [("a", "a", "two different"), ("a", "c", "unknown model, layer"), ("a", "size=3", "axis")],
)
def test_sides_that_cannot_be_compared_are_refused(layered, a, b, words):
    with pytest.raises(pmg.InputError, match=words):
        pmg.compare(layered, a, b)


def test_the_command(store, tmp_path, client):
    pmg.sweep(store, out := tmp_path / "r", client, progress=False)
    done = command("compare", out, "a", "b", "-o", tmp_path / "t.csv")
    assert "A is model=a, and B is model=b." in done.out
    assert "The classes whose accuracy changed most" in done.out
    table = pd.read_csv(io.BytesIO((tmp_path / "t.csv").read_bytes()))
    np.testing.assert_allclose(table.difference, pmg.compare(out, "a", "b").difference)
    assert "unknown" in refused("compare", out, "a", "vit")
