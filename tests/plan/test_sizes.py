"""Class size alone must never show as a correlation of the geometry."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pmg_dask as pmg
from pmg_dask.plan.sizes import _size_of_run
from tests.helpers import command, gaussian, real_run, refused, study


def one_gaussian(sizes, seed=0, p=32):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return {"embeddings": gaussian(len(labels), p, seed), "labels": labels}


def statistic(results, measure, name="pearson_r"):
    return pmg.correlate(results, permutations=999)[name].sel(measure=measure).item()


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([100] * 99 + [33], 100),
        ([100] * 5 + [35], 100),
        ([100] * 17 + [35] * 3, 100),
        ([100] * 97 + [99, 98, 96], 100),
        ([500] * 50 + [450] * 50, 450),
        ([60, 70, 200, 400, 14], 60),
        ([30] * 70 + [35] * 30, 30),
        (np.geomspace(500, 5, 100).astype(int), 36),
        ([1], 1),
    ],
)
def test_the_size_of_a_run(sizes, expected):
    assert _size_of_run(sizes) == expected


@given(st.lists(st.integers(1, 2000), min_size=1, max_size=60))
def test_a_good_share_of_classes_has_the_size(sizes):
    assert np.mean(np.array(sizes) >= 0.95 * _size_of_run(sizes)) >= 0.1


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_repeated_rows_do_not_count(noise):
    rng = np.random.default_rng(0)
    distinct = np.arange(40, 280, 8)
    x = np.concatenate([gaussian(n, 32, n)[np.arange(300) % n] for n in distinct])
    x *= 1 + noise * rng.normal(size=x.shape)
    found = pmg.analyze(x, np.repeat(np.arange(30), 300), accuracy=distinct / 300)
    assert found.n_usable.values.ravel().tolist() == distinct.tolist()
    assert found.duplicates.values.ravel().tolist() == (300 - distinct).tolist()
    assert abs(statistic(found, "tle")) < 0.35  # it is 0.9 at the rows' own sizes
    assert set(pmg.verdicts(found)["verdict"]) <= {"not found", "not judged"}


def test_ragged_seeds_share_one_size():
    """Seed 1 has fewer rows and half the classes, and is less accurate."""
    rng = np.random.default_rng(0)
    runs = [
        one_gaussian([300] * 40, 0) | {"accuracy": rng.normal(0.8, 0.01, 40), "seed": 0},
        one_gaussian([60] * 20, 1) | {"accuracy": rng.normal(0.6, 0.01, 20), "seed": 1},
    ]
    runs[1]["embeddings"] *= 3  # so its offset in variance must be taken off too
    found = study(runs)
    assert set(found.n_measured.values.ravel()) == {0, 60}
    for measure in "tle", "fine_holes", "variance":
        assert statistic(found, measure, "p_value") > 0.01


def test_one_model_at_two_sizes_has_one_dimension(tmp_path, client):
    run = one_gaussian([100] * 60)
    pmg.add_run(tmp_path / "s", **run, model="whole")
    pmg.add_run(tmp_path / "s", run["embeddings"][::2], run["labels"][::2], model="half")
    pmg.add_run(tmp_path / "s", **run, model="whole", split="train")
    found = pmg.sweep(tmp_path / "s", tmp_path / "r", client, measures="tle", progress=False)
    half, whole = found.tle.sel(split="").mean(["seed", "label"]).values
    assert half == pytest.approx(whole, rel=0.015)  # it is 20% less at its own size
    assert (found.n_measured.sel(split="train", model="whole") == 100).all()


def test_a_tiny_run_does_not_take_the_measures_from_the_others():
    found = study([one_gaussian([n] * 5) | {"model": f"of {n}"} for n in (10, 100)])
    assert found.n_measured.values[:, 0, 0].tolist() == [10, 100]
    assert found.comparable.values[:, 0, 0].tolist() == [False, True]


def test_one_cut_class_changes_no_other(data):
    run = real_run(data)
    whole = pmg.analyze(**run)
    cut = pmg.analyze(**{name: values[67:] for name, values in run.items()})
    assert cut.n_measured.values.ravel().tolist() == [33] + [100] * 99
    np.testing.assert_allclose(cut.paper_curvature[..., 1:], whole.paper_curvature[..., 1:])
    assert statistic(cut, "paper_curvature") == pytest.approx(-0.43, abs=0.02)


def test_the_size_follows_neither_k_nor_the_selected_classes(tmp_path, client):
    run = one_gaussian([35] + [100] * 9)
    holes = [pmg.analyze(**run, k=k, measures="fine_holes").fine_holes for k in (20, 40)]
    assert holes[0].equals(holes[1])
    pmg.add_run(tmp_path / "s", **run)
    options = {"measures": "fine_holes", "select": {"label": [0, 1]}, "progress": False}
    some = pmg.sweep(tmp_path / "s", tmp_path / "r", client, **options)
    assert some.fine_holes.equals(holes[0].sel(label=[0, 1]))


def test_a_long_tail(tmp_path, client):
    rng = np.random.default_rng(0)
    sizes = np.geomspace(500, 5, 100).astype(int)
    run = one_gaussian(sizes)
    run["embeddings"] += gaussian(100, 32, 1)[run["labels"]]
    accuracy = 0.2 + 0.12 * np.log(sizes) + rng.normal(0, 0.03, 100)
    pmg.add_run(tmp_path / "s", **run, accuracy=accuracy.clip(0, 1))
    out, address = tmp_path / "r", client.scheduler.address
    done = command("run", tmp_path / "s", "--out", out, "--cluster", address, "--full")
    assert "strongest correlation is that of a plain baseline" in done.out
    assert "from 58 of 100 classes" in " ".join(done.out.split())

    table = pmg.correlate(pmg.open_results(out)).squeeze().to_dataframe()
    every_class = ["variance", "nearest_mean_distance", "cdnv", "log_class_size"]
    assert (table.loc[every_class, "n_classes"] == 100).all()
    expected = np.corrcoef(np.log(sizes), accuracy.clip(0, 1))[0, 1]
    assert table.loc["log_class_size", "pearson_r"] == pytest.approx(expected, abs=1e-3)
    assert "log_class_size" in table.loc["tle", "controls"]
    assert (table.drop(["log_class_size", "purity"])["p_holm"].dropna() > 0.05).all()

    bands = pd.read_csv(io.StringIO(command("export", out, "--table", "bands").out))
    bands = bands[bands["measure"] == "variance"].set_index("band")
    assert bands["classes"].to_dict() == {"head": 33, "middle": 34, "tail": 33}
    assert bands.loc["tail", "accuracy"] == pytest.approx(accuracy[67:].mean())
    variance = pmg.open_results(out).variance.values.ravel()
    assert bands.loc["tail", "pearson_r"] == pytest.approx(
        np.corrcoef(variance[67:], accuracy[67:])[0, 1]
    )


def test_the_noise_in_a_small_classs_mean_is_not_separation():
    """The true means are the corners of a simplex, so every class is as well separated."""
    sizes = np.repeat([100, 5], [60, 20])
    run = one_gaussian(sizes, p=512)
    run["embeddings"] += 4 * np.eye(80, 512)[run["labels"]]
    cdnv = pmg.analyze(**run, measures="cdnv").cdnv.values.ravel()
    assert cdnv[60:].mean() == pytest.approx(cdnv[:60].mean(), rel=0.03)  # uncorrected, 12% less


def test_equal_classes_have_no_bands(store, tmp_path, client):
    found = pmg.sweep(store, tmp_path / "r", client, measures="tle", progress=False)
    assert pmg.correlate(found).measure.values.tolist() == ["tle"]
    assert "no head or tail" in refused("export", tmp_path / "r", "--table", "bands")
