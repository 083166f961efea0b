"""Which predictions are taken to be numbered otherwise than their labels, and which are not."""

import numpy as np
import pytest

from pmg_dask.store.classes import group_rows
from pmg_dask.store.numbering import NumberingError


def classifier(sizes, accuracy):
    """Labels, and predictions that are right so often and otherwise drawn at random."""
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    guesses = rng.integers(len(sizes), size=len(labels))
    return labels, np.where(rng.random(len(labels)) < accuracy, labels, guesses)


def check(labels, predictions):
    group_rows(len(labels), labels, predictions)


@pytest.mark.parametrize("accuracy", [0, 0.2, 0.9])
@pytest.mark.parametrize(
    "sizes",
    [[500, 500], [980, 20], [2] * 100, [900, 60, 20, 10, 5, 3, 2], [10] * 10_000],
    ids=["binary", "rare positives", "tiny classes", "long tail", "many classes"],
)
def test_models_of_any_quality_pass(sizes, accuracy):
    check(*classifier(sizes, accuracy))


@pytest.mark.parametrize("classes", [20, 100, 10_000])
def test_renumbered_predictions_are_refused(classes):
    labels, predictions = classifier([60] * classes, 0.8)
    numbers = np.arange(classes)
    sorted_as_text = np.argsort(np.argsort(numbers.astype(str)))
    shuffled = np.random.default_rng(0).permutation(classes)
    swapped = np.r_[1, 0, numbers[2:]]
    for renumbering, message in [
        (numbers + 1, "--shift-predictions -1"),
        (sorted_as_text, "--prediction-names"),
        (shuffled, "--prediction-names"),
        (swapped, "'0' as '1', '1' as '0'"),
    ]:
        with pytest.raises(NumberingError, match=message):
            check(labels, renumbering[predictions])


def test_another_order_shows_although_one_class_is_mostly_mistaken():
    labels, predictions = classifier([200] * 5, 0.9)
    predictions[:120] = 1  # of class 0
    check(labels, predictions)
    with pytest.raises(NumberingError, match="'0' as '2', '1' as '4', '2' as '3'"):
        check(labels, np.array([2, 4, 3, 1, 0])[predictions])


def test_a_weak_model_with_labels_of_plus_and_minus_one():
    labels, predictions = classifier([500, 500], 0.2)
    with pytest.raises(NumberingError, match="the labels are -1, 1 and the predictions 0, 1"):
        check(2 * labels - 1, predictions)


def test_a_class_that_is_taken_for_one_outside_the_run_is_no_renumbering():
    labels, predictions = classifier([200] * 8, 0.9)
    predictions[labels == 3] = 20
    check(labels, predictions)
