"""The answers stay as they are, however the scores are given, and the rows repeated or sorted."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax

import pmg_dask as pmg
from tests.diagnosis.helpers import blobs, classifier, flagged, recalls, run_of, swap
from tests.helpers import study

X, TRUTH, LOGITS = classifier(60, classes=6, gap=3)
LABELS, TEST = swap(TRUTH, 0.08), classifier(30, 1, classes=6, gap=3)
ANSWERS = ["label", "risk", "rival", "accuracy", "estimate", "estimate_low", "label_noise"]


def answers(rows=slice(None), test_rows=slice(None), scores=lambda logits: logits):
    """The classes, and the wrong labels by their places in `X`."""
    train = run_of(X[rows], LABELS[rows], scores(LOGITS)[rows], split="train")
    test = run_of(*(each[test_rows] for each in (*TEST[:2], scores(TEST[2]))), split="test")
    results = study([train, test], measures="purity")
    wrong = flagged(results.sel(split=["train"]), "wrong label").row
    return pmg.diagnose(results)[ANSWERS], set(np.arange(len(X))[rows][wrong])


@pytest.fixture(scope="module")
def assert_unchanged():
    classes, wrong = answers()
    assert len(wrong) > 20

    def check(found, atol=1e-3):
        pd.testing.assert_frame_equal(found[0], classes, atol=atol)
        assert found[1] == wrong

    return check


@settings(max_examples=8)
@given(power=st.floats(-3, 4), shift=st.floats(-50, 50))
def test_rescaled_logits(assert_unchanged, power, shift):
    assert_unchanged(answers(scores=lambda logits: 10**power * (logits + shift)))


@settings(max_examples=6)
@given(seed=st.integers(0, 99), times=st.integers(1, 3))
def test_rows_that_are_repeated_and_shuffled(assert_unchanged, seed, times):
    rng = np.random.default_rng(seed)
    rows = np.repeat(np.arange(len(X)), rng.integers(1, times + 1, len(X)))
    test_rows = np.repeat(np.arange(len(TEST[0])), times)
    assert_unchanged(answers(rng.permutation(rows), rng.permutation(test_rows)))


def with_extremes(logits, value):
    """A few rows have every output masked but their highest."""
    logits = logits.copy()
    logits[::97] = np.where(logits[::97] == logits[::97].max(axis=1, keepdims=True), 0, value)
    return logits


@pytest.mark.parametrize(
    ("scores", "atol"),
    [
        (lambda logits: softmax(logits / 3, axis=1), 1e-3),
        (lambda logits: expit(logits / 3 - 2), 1e-3),
        (lambda logits: softmax(logits / 3, axis=1).round(4), 0.01),
        (lambda logits: with_extremes(logits, -np.inf), 0.01),
        (lambda logits: with_extremes(logits, -1e9), 0.01),
    ],
    ids=["probabilities", "sigmoids", "with zeros", "minus infinity", "a large mask"],
)
def test_other_kinds_of_scores(assert_unchanged, scores, atol):
    assert_unchanged(answers(scores=scores), atol)


@pytest.mark.parametrize("single", [np.asarray, expit, lambda logit: logit[:, None]])
def test_a_binary_models_single_score(single):
    x, labels = blobs(400, 2, 2)
    logit = x @ (x[labels == 1].mean(axis=0) - x[labels == 0].mean(axis=0))
    both = np.column_stack([0 * logit, logit])
    found, expected = (pmg.analyze(x, labels, z, split="test") for z in (single(logit), both))
    np.testing.assert_allclose(found.accuracy.squeeze(), recalls(labels, both))
    np.testing.assert_allclose(found.risk, expected.risk, atol=1e-4)
    np.testing.assert_allclose(
        pmg.balance(x, labels, single(logit)), pmg.balance(x, labels, both), atol=1e-3
    )


def test_a_confidence_is_not_taken_for_a_single_score():
    x, labels = blobs(100, 2, 2)
    with pytest.raises(pmg.InputError, match="neither a whole number nor text"):
        pmg.analyze(x, labels, np.linspace(0.5, 0.99, 100))


def test_a_head_that_has_memorised_its_small_classes():
    """As gradient boosting does: it is surest of just the classes that it will fail on."""
    labels = np.repeat(np.arange(5), [30, 300, 450, 200, 30])
    x = (
        np.random.default_rng(0).normal(size=(len(labels), 8))
        + 0.8 * labels[:, None] * np.eye(8)[0]
    )
    logits = np.eye(5)[labels] * (9 - np.log(np.bincount(labels)))[labels, None] + x[:, 1:6] / 5
    table = pmg.diagnose(pmg.analyze(x, labels, logits, split="train", measures="purity"))
    assert set(table.label[:2]) == {0, 4}
