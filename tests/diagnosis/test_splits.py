"""Several held-out sets, seeds with splits of their own, files that change, and comparisons."""

import numpy as np
import pytest

import pmg_dask as pmg
from pmg_dask.diagnosis.classes import diagnoses
from pmg_dask.report import diagnosis as words
from tests.diagnosis.helpers import blobs, classifier, flagged, recalls, run_of, swap
from tests.helpers import command, study


def said(results):
    return " ".join(words.classes(diagnoses(results), 5).split())


@pytest.mark.parametrize("other", ["ood", "test_corrupted", None])
def test_other_sets_are_reported_beside_the_test_split(other):
    splits = {
        "train": classifier(40),
        "val": classifier(10, 1),
        "test": classifier(30, 2),
        other: classifier(50, 3, spread=3),
    }
    runs = [
        run_of(*rows, split=name, seed=seed) for name, rows in splits.items() for seed in (0, 1)
    ]
    results = study(runs, measures="purity")
    table = pmg.diagnose(results).sort_values("label")
    assert (set(table.accuracy_from), set(table.n_held_out)) == ({"test"}, {30})
    columns = {"test": "accuracy", "val": "accuracy_val", other: f"accuracy_{other or 'unnamed'}"}
    for split, column in columns.items():
        np.testing.assert_allclose(table[column], recalls(*splits[split][1:]))
    assert "counted on the test rows" in said(results)
    assert f"% on {other or 'unnamed'}" in said(results)


def test_offsets_are_fitted_to_a_split_that_is_named(tmp_path):
    for seed, split in enumerate(["train", "ood", "test", "val"]):
        pmg.add_run(tmp_path / "s", *classifier(40, seed, gap=4, spread=1.5), split=split)
        if seed:
            assert f"{split} rows that each candidate" in " ".join(
                command("balance", tmp_path / "s").err.split()
            )


@pytest.mark.parametrize("has_ids", [False, True])
def test_seeds_with_splits_of_their_own(has_ids):
    x, truth = blobs(900, 3, 7)
    labels, runs = swap(truth, 0.05), []
    for seed in range(3):
        train, test = np.split(np.random.default_rng(seed).permutation(900), [600])
        for split, rows in ("train", train), ("test", np.r_[test, train[:30]]):
            ids = rows if has_ids else None
            runs.append(run_of(x[rows], labels[rows], truth[rows], split=split, seed=seed, ids=ids))
    results = study(runs, measures="purity")
    table = pmg.diagnose(results)
    assert 30 <= table.leaks.sum() <= 32
    assert table.wrong_labels.sum() == pytest.approx((labels != truth).sum(), abs=8)
    assert " in train, " in said(results)
    (diagnosis,) = diagnoses(results)
    leaks = [row for rows in diagnosis.rows(100) for row in rows if row["kind"] == "leak"]
    assert {row["seed"] for row in leaks} == {0, 1, 2}


@pytest.mark.parametrize("change", ["reordered", "unlabelled rows removed"])
def test_a_file_that_is_run_again_names_its_rows_as_they_now_are(change, tmp_path, client):
    x, labels = blobs(300, 3, 7)
    labels[:10], labels[200] = -100, (labels[200] + 1) % 3
    now = np.argsort(labels, kind="stable") if change == "reordered" else np.arange(10, 300)
    file, where = tmp_path / "m_train.npz", ["--cluster", client.scheduler.address]
    for rows in np.arange(300), now:
        np.savez(file, embeddings=x[rows], labels=labels[rows])
        done = command("run", file, "--out", tmp_path / "r", "--measures", "purity", *where)
        assert "imported as" in done.err
        assert rows[flagged(tmp_path / "r", "wrong label").row].tolist() == [200]
    np.testing.assert_array_equal(pmg.read_run(tmp_path / "r").embeddings, x[now][labels[now] >= 0])


def test_a_class_that_fails_against_the_forecast_comes_first():
    x, labels, logits = classifier(10, 1, classes=50, gap=5, spread=0.8)
    logits[labels == 45, 45] = -100
    train = run_of(*classifier(40, classes=50, gap=5, spread=0.8), split="train")
    results = study([train, run_of(x, labels, logits, split="test")], measures="purity")
    first = pmg.diagnose(results).iloc[0]
    assert (first.label, first.estimate_low) == (45, 0)
    assert first.estimate < 0.12
    assert first.reason.startswith("Only 0 of its 10 test rows are right")
    assert "classes The test labels contradict the forecast for '45'" in said(results)


def test_a_forecast_that_is_the_wrong_way_round_is_said_to_be():
    x, labels, _ = classifier(100, 1, classes=8)
    is_right = np.random.default_rng(0).random(800) < np.linspace(0.99, 0.6, 8)[labels]
    test = run_of(x, labels, np.where(is_right, labels, (labels + 1) % 8), split="test")
    results = study([run_of(*classifier(50, classes=8), split="train"), test], measures="purity")
    assert "labels contradict the forecast (r = +" in said(results)
    assert pmg.diagnose(results).label[0] >= 5


def test_train_and_test_are_compared_by_their_own_accuracy_at_one_size(tmp_path, client):
    train, test = classifier(250, classes=12), classifier(50, 1, classes=12)
    pmg.add_run(tmp_path / "s", *train[:2], train[1], split="train")
    pmg.add_run(tmp_path / "s", *test, split="test")
    options = {"measures": "tle,purity,cdnv", "progress": False}
    results = pmg.sweep(tmp_path / "s", tmp_path / "r", client, **options)
    table = pmg.compare(tmp_path / "r", "train", "test").set_index("measure")
    accuracy = table.loc["accuracy", ["mean_a", "mean_b", "split_a", "split_b"]].tolist()
    assert accuracy == [1, pytest.approx(recalls(*test[1:]).mean()), "train", "test"]
    assert (table.p_value[["tle", "purity"]] > 0.05).all()
    assert "one size, 50 points" in " ".join(
        command("compare", tmp_path / "r", "train", "test").out.split()
    )

    table = pmg.compare(results, "train", "test").set_index("measure")  # which knows no store
    assert table.mean_a["tle"] > 1.1 * table.mean_b["tle"]
    assert table.loc[["tle", "purity"], ["difference", "p_value"]].isna().all(axis=None)
    assert "unequal numbers of rows" in table.note["tle"]


def two_models(seed, lost=0, shuffled=False):
    """Both fail on the same hard rows, and on a few others each. The second has `lost` some too."""
    rng, (x, labels) = np.random.default_rng(seed), blobs(3000, 30, 3)
    is_hard, runs = rng.random(3000) < 0.35, []
    for model in "ab":
        is_wrong = is_hard | (rng.random(3000) < 0.04)
        is_wrong[np.flatnonzero((labels == 7) & ~is_hard)[: lost * (model == "b")]] = True
        rows = rng.permutation(3000) if shuffled else np.arange(3000)
        predictions = (labels + is_wrong) % 30
        ids = rows if shuffled else None
        runs.append(run_of(x[rows], labels[rows], predictions[rows], model=model, ids=ids))
    table = pmg.compare(study(runs, measures="purity"), "a", "b", by_class=True)
    return table.query("measure == 'accuracy'")


@pytest.mark.parametrize("shuffled", [False, True])
def test_pairing_shows_a_change_that_the_two_accuracies_alone_would_not(shuffled):
    changes = two_models(0, lost=19, shuffled=shuffled)
    assert changes.label[changes.ci_high < 0].tolist() == [7]
    assert changes.label[changes.p_value < 0.05].tolist() == [7]


def test_among_many_classes_none_changes_by_chance():
    assert sum((two_models(seed).p_value < 0.05).any() for seed in range(8)) <= 1
