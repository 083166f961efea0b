"""Rows that repeat, or come in groups: leaks, neighbours, intervals and counts."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import pmg_dask as pmg
from pmg_dask.diagnosis import flagged_rows
from tests.diagnosis.helpers import blobs, flagged, run_of
from tests.helpers import command, study


def views(x, labels, count, step=0.08, chained=False):
    """Augmented views of each row, or the frames of a video that drifts away from it."""
    steps = step * np.random.default_rng(0).normal(size=(len(x), count, x.shape[1]))
    moved = x[:, None] + (steps.cumsum(axis=1) if chained else steps)
    return moved.reshape(-1, x.shape[1]), np.repeat(labels, count)


@pytest.mark.parametrize(
    ("count", "step", "chained"), [(4, 0.08, False), (12, 0.2, False), (40, 0.08, True)]
)
def test_leaks_and_near_copies_among_views_and_frames(count, step, chained):
    x, labels = blobs(200, 4, 3)
    more, more_labels = views(x, labels, count + 1, step, chained)
    is_held = np.arange(len(more)) % (count + 1) == count // 2
    fresh, fresh_labels = blobs(400, 4, 3, seed=1)
    test = np.vstack([more[is_held], fresh]), np.r_[labels, fresh_labels]
    runs = [
        run_of(more[~is_held], more_labels[~is_held], split="train"),
        run_of(*test, split="test"),
    ]
    results = study(runs, measures="purity")
    leaks = flagged(results, "leak").sort_values("row")
    assert leaks.row[:200].tolist() == list(range(200))
    assert (leaks.other_row[:200] // count).tolist() == list(range(200))
    assert len(leaks) <= 202
    assert pmg.diagnose(results).near_copies.sum() == 200 * (count - 1)
    assert results.purity.sel(split="train").max() < 0.95  # its own views would make it 1


def test_given_groups_are_not_each_others_neighbours(xp):
    x, labels = blobs(300, 3, 1)
    groups = np.random.default_rng(0).integers(0, 7, 300)
    found = pmg.analyze(xp.asarray(x), labels, groups=groups, measures="purity")
    nearest = np.argsort(cdist(x, x) + 1e9 * (groups == groups[:, None]), axis=1)[:, :10]
    purities = np.bincount(labels, (labels[nearest] == labels[:, None]).mean(axis=1)) / 100
    np.testing.assert_allclose(found.purity.squeeze(), purities)


def test_patients_that_only_look_like_their_own_rows():
    """Each has a label at random, so nothing can be learnt that holds for another."""
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(40), 25)
    x = (1.5 * rng.normal(size=(40, 64)))[patients] + rng.normal(size=(1000, 64))
    risks = [
        pmg.analyze(x, patients % 2, groups=groups, split="train", measures="purity").risk.mean()
        for groups in (None, patients)
    ]
    assert risks[0] < 0.2
    assert risks[1] > 0.4


@pytest.mark.parametrize("form", ["key", "column", "named column", "file"])
def test_a_group_that_was_trained_on_is_a_leak(form, tmp_path, client):
    for split, first in ("train", 0), ("test", 18):
        x, labels = blobs(200, 2, 3, seed=first)
        groups = np.array([f"p{first + i // 10}" for i in range(200)])
        file, options = tmp_path / f"m_{split}.{'csv' if 'column' in form else 'npz'}", []
        if "column" in form:
            name = "groups" if form == "column" else "patient"
            pd.DataFrame(x).add_prefix("f").assign(label=labels, **{name: groups}).to_csv(file)
            options = ["--groups", name] * (form != "column")
        elif form == "key":
            np.savez(file, embeddings=x, labels=labels, groups=groups)
        else:
            np.savez(file, embeddings=x, labels=labels)
            (tmp_path / "patients.txt").write_text("\n".join(groups))
            options = ["--groups", tmp_path / "patients.txt"]
        done = command("import", file, "--store", tmp_path / "s", *options)
        assert "groups: " in done.err, done.err
    results = pmg.sweep(tmp_path / "s", tmp_path / "r", client, measures="purity", progress=False)
    leaks = flagged(results, "leak").sort_values("row")
    assert leaks.row.tolist() == list(range(20))
    assert (leaks.other_row // 10).tolist() == [18] * 10 + [19] * 10


@pytest.mark.parametrize("kind", ["copies", "views", "given"])
def test_intervals_cover_the_truth_when_held_out_rows_come_in_groups(kind):
    rng, inside = np.random.default_rng(0), []
    for seed in range(3):
        x, labels = blobs(40 * 15, 40, 4, seed=seed)
        truth = rng.beta(6, 2, 40)
        predictions = np.where(rng.random(len(x)) < truth[labels], labels, (labels + 1) % 40)
        groups = np.repeat(np.arange(len(x)), 8) if kind == "given" else None
        more, labels = views(x, labels, 8)
        more = {"copies": x.repeat(8, 0), "views": more, "given": blobs(len(more), 1, 0)[0]}[kind]
        results = pmg.analyze(more, labels, predictions.repeat(8), groups=groups, measures="purity")
        np.testing.assert_allclose(results.n_effective, 15)
        table = pmg.diagnose(results).sort_values("label")
        inside.append((table.estimate_low <= truth) & (truth <= table.estimate_high))
    assert np.mean(inside) >= 0.9


def test_groups_whose_rows_fail_independently_cost_little():
    rng, (x, labels) = np.random.default_rng(0), blobs(4000, 2, 1)
    predictions = np.where(rng.random(4000) < 0.8, labels, 1 - labels)
    results = pmg.analyze(x, labels, predictions, groups=np.arange(4000) // 40, measures="purity")
    assert (results.n_effective > 1300).all()


def test_counts_are_whole_where_the_listing_is_cut(monkeypatch):
    monkeypatch.setattr(flagged_rows, "MOST_LISTED", 100)
    monkeypatch.setattr(flagged_rows, "LEAST_LISTED", 10)
    rows = blobs(600, 2, 3)
    results = study([run_of(*rows, split=name) for name in ("train", "test")], measures="purity")
    assert pmg.diagnose(results).leaks.tolist() == [300, 300]
    assert len(flagged(results, "leak")) == 100
