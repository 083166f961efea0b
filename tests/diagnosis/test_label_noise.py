"""Wrong labels are found at any rate, and classes that only overlap are left alone."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import pmg_dask as pmg
from pmg_dask.diagnosis import probe
from tests.diagnosis.helpers import blobs, classifier, flagged, swap


def analysed(x, labels, scores=None):
    return pmg.analyze(x, labels, scores, split="train", measures="purity", trust_predictions=True)


def f1(rows, is_wrong):
    return 2 * is_wrong[rows].sum() / (len(rows) + is_wrong.sum())


@pytest.mark.parametrize(
    ("classes", "apart", "share", "among"),
    [
        *((classes, 5, share, None) for classes in (2, 3, 5) for share in (0.1, 0.25, 0.4)),
        (2, 3, 0.2, None),
        (20, 5, 0.3, None),
        (20, 8, 0.01, None),
        (20, 5, 0.4, [3, 11]),
        (60, 6, 0.2, None),
    ],
)
def test_swapped_labels_are_found_and_counted(classes, apart, share, among):
    x, truth = blobs(max(1200, 60 * classes), classes, apart)
    labels = swap(truth, share, among)
    results = analysed(x, labels)
    rows, table = flagged(results, "wrong label"), pmg.diagnose(results).sort_values("label")
    assert f1(rows.row, labels != truth) > 0.9
    assert (rows.other_label.astype(int) == truth[rows.row]).mean() > 0.9
    assert rows.probability.between(0.33, 1).all()
    by_class = np.bincount(labels, labels != truth) / np.bincount(labels)
    np.testing.assert_allclose(table.label_noise, by_class, atol=0.05)
    assert table.reason[by_class > 0.1].str.contains("labels that are likely wrong").all()


def test_the_classes_that_wrong_labels_belong_to():
    x, truth = blobs(2000, 4, 6)
    labels = np.where((truth == 2) & (np.arange(2000) < 500), 0, truth)
    results = analysed(x, labels)
    (entry,) = pmg.table(results, "label_noise").itertuples()
    assert (entry.label, entry.belongs_to, entry.share) == (0, "2", pytest.approx(0.2, abs=0.01))
    assert "(about 20%, mostly '2')" in pmg.diagnose(results).set_index("label").reason[0]


@pytest.mark.parametrize(
    ("rows", "classes", "apart"),
    [(3000, 2, 0), (3000, 2, 0.4), (300, 2, 0.7), (3000, 2, 1.5), (2000, 5, 2), (1000, 50, 2)],
)
def test_overlap_is_not_noise(rows, classes, apart):
    results = analysed(*blobs(rows, classes, apart))
    assert len(flagged(results, "wrong label")) <= 0.003 * rows
    assert results.label_noise.mean() < 0.02


def test_a_table_whose_rows_cluster_by_a_column_that_is_not_the_label():
    rng = np.random.default_rng(0)
    sex, others = rng.random(900) < 0.35, rng.normal(size=(900, 4))
    survived = rng.logistic(size=900) < 2.6 * sex - 1.4 + 0.8 * others[:, 0]
    assert len(flagged(analysed(np.c_[sex, sex, others], survived), "wrong label")) <= 3


def test_noise_among_classes_that_no_line_parts():
    rng = np.random.default_rng(0)
    corners = rng.integers(0, 2, (2000, 2))
    truth, x = corners.sum(axis=1) % 2, corners + 0.12 * rng.normal(size=(2000, 2))
    labels = swap(truth, 0.2)
    assert f1(flagged(analysed(x, labels), "wrong label").row, labels != truth) > 0.9


@pytest.mark.parametrize("scale", [0.01, 1000])
def test_small_and_large_logits_find_the_same_rows(scale):
    x, truth, logits = classifier(gap=7, spread=0.7)
    labels = swap(truth, 0.07)
    rows = flagged(analysed(x, labels, scale * logits), "wrong label").row
    assert f1(rows, labels != truth) > 0.97


@pytest.mark.parametrize("sizes", [[90, 60], [200, 40, 9, 60]])
def test_the_probe_is_a_logistic_regression_out_of_fold(sizes, monkeypatch):
    monkeypatch.setattr(probe, "STEPS", 200)
    labels, count = np.repeat(np.arange(len(sizes)), sizes), len(sizes)
    x = np.random.default_rng(0).normal(size=(len(labels), 6)) + np.eye(6)[labels]
    x, folds = (x / 3).astype("f4"), np.arange(len(labels)) % 3
    for rows, logs in probe.out_of_fold(x, labels, folds, count):
        others = folds != folds[rows[0]]
        # For two classes, scikit-learn has one weight vector, which is twice each of ours.
        alpha = probe.PENALTY * others.sum() / count / (2 if count == 2 else 1)
        oracle = LogisticRegression(alpha=alpha, tol=1e-8).fit(x[others], labels[others])
        np.testing.assert_allclose(np.exp(logs), oracle.predict_proba(x[rows]), atol=0.01)


def test_folds_keep_groups_whole_and_classes_even():
    labels, groups = np.repeat([0, 1], [120, 36]), np.arange(156) // 4
    folds = probe.folds_of(np.random.default_rng(0).permutation(156), labels, groups)
    assert (np.ptp(folds.reshape(-1, 4), axis=1) == 0).all()
    assert np.bincount(3 * labels + folds).tolist() == [40, 40, 40, 12, 12, 12]


def test_many_classes_that_are_hard_to_tell_apart_are_not_noise():
    rng, labels = np.random.default_rng(0), np.arange(6000) % 150
    centres = rng.normal(size=(150, 512)) * rng.uniform(0.1, 0.3, (150, 1))
    results = analysed(centres[labels] + rng.normal(size=(6000, 512)), labels)
    assert len(flagged(results, "wrong label")) < 30
