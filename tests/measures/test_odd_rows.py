"""Near-copies and wild rows are found, left out, counted and listed. Clean rows never are."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pmg_dask as pmg
from pmg_dask.geometry.odd_rows import odd_rows
from pmg_dask.measures import screening
from tests.helpers import assert_same, command, gaussian, real_run, rotate, small_run, sphere


def noisy(row, count, noise):
    return row * (1 + noise * np.random.default_rng(count).normal(size=(count, len(row))))


@given(st.integers(0, 2**32 - 1), st.integers(40, 300), st.integers(16, 200), st.integers(-20, 20))
def test_planted_rows_are_the_ones_found(seed, n, p, scale):
    rng = np.random.default_rng(seed)
    x = gaussian(n, p, seed) + 1
    copies = rng.integers(1, n // 2)
    planted = [noisy(x[0], copies, rng.choice([0, 1e-3])), 100 * x[1 : 1 + rng.integers(n // 5)]]
    cloud = np.concatenate([x, *planted])
    order = rng.permutation(len(cloud))
    found = odd_rows(10.0**scale * rotate(cloud)[order])
    group = np.flatnonzero((order == 0) | ((order >= n) & (order < n + copies)))
    assert found.copies.tolist() == group[1:].tolist()
    assert found.wild.tolist() == np.flatnonzero(order >= n + copies).tolist()


@pytest.mark.parametrize(
    "cloud",
    [
        sphere(2000, 1),  # its closest pairs are a thousand times closer than usual
        sphere(2000, 2),
        gaussian(1000, 2),
        np.linspace(0, 1, 101)[:, None] * np.ones(5),
        gaussian(100, 64) + 50 * (np.arange(100) < 50)[:, None],
        gaussian(100, 64) + 50 * (np.arange(100) < 15)[:, None],
        gaussian(400, 64) + 20 * gaussian(8, 64, 1)[np.arange(400) % 8],
        np.random.default_rng(0).integers(0, 2, (300, 64)).astype("f2"),
        np.eye(50),
        gaussian(3, 8),
    ],
    ids=[
        "circle",
        "sphere",
        "plane",
        "line",
        "halves",
        "minority",
        "clusters",
        "bits",
        "simplex",
        "three",
    ],
)
def test_shapes_keep_all_their_rows(cloud):
    found = odd_rows(cloud)
    assert (len(found.copies), len(found.wild)) == (0, 0)
    assert len(set(found.groups)) >= 0.99 * len(cloud)


def test_a_class_that_is_mostly_one_row():
    x = gaussian(30, 64) + 1
    found = odd_rows(np.concatenate([x, noisy(x[0], 70, 1e-3)]))
    assert (found.copies.tolist(), found.wild.tolist()) == (list(range(30, 100)), [])


def test_a_row_at_the_centre_of_many_dimensions_is_wild():
    assert odd_rows(np.vstack([gaussian(200, 100), np.zeros(100)])).wild.tolist() == [200]


def test_odd_rows_change_no_measure_and_are_listed_by_the_users_numbers(xp, tmp_path, client):
    clean = small_run()
    x, labels, _ = clean.values()
    copy, wild = np.flatnonzero(labels == 4)[:2]
    dirty = {
        "embeddings": np.concatenate([x, noisy(x[copy], 3, 1e-3), 100 * x[[wild]]], dtype="f4"),
        "labels": np.r_[labels, [4] * 4],
    }
    expected = pmg.analyze(x, labels)
    found = pmg.analyze(xp.asarray(dirty["embeddings"]), dirty["labels"])
    names = expected.attrs["measures"].split()
    assert_same(found[names], expected[names], 1e-4)
    cell = found.sel(label=4).squeeze()
    assert (cell.n_samples, cell.duplicates, cell.n_wild, cell.n_usable) == (54, 3, 1, 50)

    pmg.add_run(tmp_path / "s", **dirty)
    address = client.scheduler.address
    done = command("run", tmp_path / "s", "--out", tmp_path / "r", "--cluster", address)
    assert "Left out of the geometry: 3 repeated rows and 1 wild row in 1 cell." in done.err
    assert "class 4 of model=model seed=0: repeated rows 300, 301, 302; wild rows 303" in done.err
    rows = pd.read_csv(io.StringIO(command("export", tmp_path / "r", "--table", "rows").out))
    assert rows[["label", "row", "kind"]].values.tolist() == [
        *([4, row, "duplicate"] for row in (300, 301, 302)),
        [4, 303, "wild"],
    ]
    bars = pmg.open_diagrams(tmp_path / "r").query("label == 4")[["birth", "death"]]
    np.testing.assert_allclose(bars, pmg.diagram(x[labels == 4]), rtol=1e-5)
    pmg.write_report(tmp_path / "r", tmp_path / "r.html")
    assert "wild rows 303" in (tmp_path / "r.html").read_text("utf-8")


def test_a_row_of_zeros_has_no_direction(xp):
    x = gaussian(200, 64)
    blank = xp.asarray(np.vstack([np.zeros(64), x]))
    expected = pmg.measure(x, "fine_holes,tle", normalize=True)
    assert expected["fine_holes"] > 100
    assert pmg.measure(blank, "fine_holes,tle", normalize=True) == pytest.approx(expected)
    assert np.isnan(pmg.pointwise(blank, normalize=True)["tle"]).nonzero()[0].tolist() == [0]
    found = pmg.analyze(blank, [0] * 201, normalize=True).squeeze()
    assert (found.fine_holes, found.wild_rows) == (expected["fine_holes"], "0")
    assert pmg.analyze(np.zeros((40, 3)), [0] * 40, normalize=True).status.item() == "undefined"


def test_a_class_that_cannot_be_screened_is_not_measured(store, tmp_path, client, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(screening, "odd_rows", lambda x: 1 / 0)
        found = pmg.sweep(store, tmp_path / "r", client, progress=False)
    assert (found.status == "failed").all()
    assert found.tle.isnull().all()
    assert (pmg.sweep(store, tmp_path / "r", client, progress=False).status == "done").all()


DAMAGES = {
    "20 near-copies": lambda x: np.concatenate([noisy(x[0], 20, 1e-3), x[20:]]),
    "30 rough copies": lambda x: np.concatenate([noisy(x[0], 30, 3e-2), x[30:]]),
    "80 near-copies": lambda x: np.concatenate([noisy(x[0], 80, 1e-3), x[80:]]),
    "a row × 100": lambda x: np.concatenate([100 * x[:1], x[1:]]),
    "a row × 5": lambda x: np.concatenate([5 * x[:1], x[1:]]),
    "10 rows × 100": lambda x: np.concatenate([100 * x[:10], x[10:]]),
    "a row of zeros": lambda x: np.concatenate([0 * x[:1], x[1:]]),
    "30 rows of zeros": lambda x: np.concatenate([0 * x[:30], x[30:]]),
}


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("source", ["made up", "real"])
@pytest.mark.slow
def test_damage_to_one_class_moves_no_r(request, source, normalize):
    if source == "real":
        run = real_run(request.getfixturevalue("data"))
    else:
        labels = np.repeat(np.arange(100), 100)
        decay = np.random.default_rng(0).uniform(0.4, 0.8, 100)
        x = (
            np.random.default_rng(1).normal(size=(10_000, 48))
            / np.arange(1, 49) ** decay[labels, None]
        )
        accuracy = decay + np.random.default_rng(2).uniform(-0.2, 0.2, 100)
        run = {"embeddings": x + gaussian(100, 48)[labels], "labels": labels, "accuracy": accuracy}
    x = run.pop("embeddings").astype("f4")

    def correlations(embeddings):
        results = pmg.analyze(embeddings, **run, normalize=normalize)
        table = pmg.correlate(results, permutations=0).squeeze().to_dataframe()
        return table["pearson_r"].where(table["n_classes"] >= 50)

    clean = correlations(x)
    assert clean.count() >= 12
    for name, damage in DAMAGES.items():
        moved = (correlations(np.concatenate([damage(x[:100]), x[100:]])) - clean).abs()
        assert (
            moved.pop("purity") < 0.1
        )  # a row of zeros amid these classes is everyone's neighbour
        assert moved.max() < 0.05, f"{name} moves {moved.idxmax()}"


def test_real_classes_keep_all_their_rows(data):
    for file in sorted(data.glob("clouds/*.npy")):
        assert not any(len(rows) for x in np.load(file) for rows in odd_rows(x)[:2])
