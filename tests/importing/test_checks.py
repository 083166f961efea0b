"""What an import checks against the data, and what it tells."""

import ast
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import pmg_dask as pmg
from pmg_dask.importing import tables
from tests.helpers import command
from tests.importing.helpers import (
    ACCURACY,
    IDS,
    LABELS,
    LOGITS,
    NAMES,
    PREDICTIONS,
    RUN,
    X,
    assert_is_the_run,
    extras,
    receipt,
    refusal,
    runs,
    table,
)

pytestmark = pytest.mark.usefixtures("here")


def test_a_file_is_skipped_only_if_another_claims_it():
    models = ["resnet_baseline", "resnet_class_balanced", "resnet_label_smoothing"]
    for model in models:
        table(label=LABELS).to_csv(f"{model}.csv", index=False)
    pd.DataFrame({"pred": PREDICTIONS}).to_csv("resnet_baseline_preds.csv", index=False)
    said = receipt(*sorted(Path().glob("*.csv")))
    assert [run.axes["model"] for run in runs()] == models
    assert "resnet_baseline_preds.csv: taken as the predictions of resnet_baseline.csv" in said


def test_labels_from_one_with_predictions_from_zero():
    np.savez("m.npz", x=X, y=LABELS + 1, preds=PREDICTIONS)
    assert "m.npz: labels run from 1 to 8" in refusal("m.npz")
    assert "--shift-predictions 1" in refusal("m.npz")
    receipt("m.npz", "--shift-predictions", 1)
    assert runs()[0].accuracies == ACCURACY


def test_classes_in_another_order():
    order = np.array([3, 7, 0, 5, 1, 6, 2, 4])  # the class of each output
    np.savez("m.npz", x=X, y=LABELS, preds=np.argsort(order)[PREDICTIONS])
    assert "--prediction-names" in refusal("m.npz")
    np.savetxt("outputs.txt", order, "%d")
    receipt("m.npz", "--prediction-names", "outputs.txt")
    assert_is_the_run()
    receipt("m.npz", "--trust-predictions", "--model", "as given")
    assert runs()[0].accuracies != ACCURACY


@pytest.mark.parametrize(
    ("classes", "option"), [([1, 2], "--shift-predictions 1"), ([-1, 1], "--prediction-names")]
)
def test_two_classes_with_other_numbers(classes, option):
    with pytest.raises(pmg.InputError, match=option):
        pmg.add_run("s", X, np.array(classes)[LABELS % 2], PREDICTIONS % 2)


def test_a_ranking_is_no_logits():
    with pytest.raises(pmg.InputError, match="rank the classes"):
        pmg.add_run("s", X, LABELS, np.argsort(-LOGITS))


def test_two_classes_that_changed_places():
    swapped = np.array([1, 0, 2, 3, 4, 5, 6, 7])[PREDICTIONS]
    with pytest.raises(pmg.InputError, match="'0' as '1', '1' as '0'"):
        pmg.add_run("s", X, LABELS, swapped)


@pytest.mark.parametrize("classes", [2, 3, 10, 100])
def test_untrained_models_import(classes):
    """A random head on separate classes sends each class to some one output."""
    for seed in range(10):
        rng = np.random.default_rng(seed)
        labels = np.arange(30 * classes) % classes
        x = rng.normal(size=(classes, 16))[labels] + rng.normal(size=(len(labels), 16))
        logits = np.maximum(x, 0) @ rng.normal(size=(16, classes))
        assert pmg.add_run("s", x, labels, logits, seed=seed)


@pytest.mark.parametrize("form", ["csv", "parquet", "npz"])
def test_rows_are_joined_by_id(form):
    table(path=IDS).to_csv("m.csv", index=False)
    other = pd.DataFrame({"path": IDS, "label": LABELS, "pred": PREDICTIONS})
    other = other.sample(frac=1, random_state=0)

    def save(rows):
        if form == "npz":
            np.savez("other.npz", **{name: np.array(rows[name].tolist()) for name in rows})
        else:
            getattr(rows, f"to_{form}")(f"other.{form}", index=False)

    words = "m.csv", "--labels", f"other.{form}", "--predictions", f"other.{form}"
    save(other[1:])
    assert f"lacks 1 of the rows' ids: '{other.path.iloc[0]}'" in refusal(*words)
    save(other)
    assert "matched by 'path'" in receipt(*words)
    assert_is_the_run()


def test_an_accuracy_table_is_matched_by_class_and_must_cover_the_run():
    np.savez("m.npz", x=X, y=NAMES[LABELS])
    accuracies = pd.DataFrame({"support": 40, "accuracy": ACCURACY, "class": NAMES})[::-1]
    accuracies.replace({"cat": "kitten"}).to_csv("a.csv")
    assert "classes ('cat'), and has 'kitten'" in refusal("m.npz", "--accuracy", "a.csv")
    accuracies.to_csv("a.csv")
    receipt("m.npz", "--accuracy", "a.csv")
    assert runs()[0].accuracies == pytest.approx(ACCURACY)


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize("mark", [-1, -100, np.nan])
def test_unlabelled_rows_are_left_out_and_counted(mark, form):
    has = np.arange(len(X)) >= 30
    getattr(table(label=np.where(has, LABELS, mark), pred=PREDICTIONS), f"to_{form}")(f"m.{form}")
    assert "left out: 30 unlabelled rows" in receipt(f"m.{form}")
    assert_is_the_run(has)


@pytest.mark.parametrize("mark", ["NA", "nan", "None"])
def test_a_word_for_nothing_among_numbers_is_no_class(mark):
    has = np.arange(len(X)) >= 30
    table(label=np.where(has, LABELS.astype(str), mark), pred=PREDICTIONS).to_csv("m.csv")
    receipt("m.csv")
    assert_is_the_run(has)


def test_minus_one_stays_where_it_is_a_class():
    pmg.add_run("s", X, LABELS % 2 * 2 - 1, model="a")
    pmg.add_run("s", X, LABELS % 3 - 1, PREDICTIONS % 3 - 1, model="b")
    pmg.add_run("s", X, LABELS % 2, class_names=["-1", "1"], model="named")
    assert [len(run.labels) for run in runs()] == [2, 3, 2]
    np.savez("c.npz", x=X, y=LABELS % 3 - 1)
    assert "--unlabelled none or --unlabelled -1" in refusal("c.npz")
    assert "classes: 3," in receipt("c.npz", "--unlabelled", "none")
    assert "classes: 2," in receipt("c.npz", "--unlabelled", "-1", "--dry-run")


@pytest.mark.parametrize(
    ("name", "prefix", "options"),
    [
        ("resnet_train.npz", "", []),
        ("train_resnet.npz", "", ["--model", "m"]),
        ("ResNetTrain.npz", "", []),
        ("vit_trainset.npz", "", []),
        ("train/resnet.npz", "", []),
        ("m.npz", "train_", []),
        ("m.npz", "train_", ["--embeddings", "train_features"]),
        *(("m.npz", "", ["--split", split]) for split in ("trn", "tr", "fit")),
    ],
)
def test_training_data_is_never_held_out(name, prefix, options):
    Path(name).parent.mkdir(exist_ok=True)
    arrays = {"features": X, "labels": LABELS, "preds": PREDICTIONS}
    np.savez(name, **{prefix + key: values for key, values in arrays.items()})
    assert "on training data" in receipt(name, *options)
    assert not runs()[0].held_out


@pytest.mark.parametrize("form", ["split", "phase", "is_test", "keys", "file of labels"])
def test_a_file_with_two_splits_gives_two_runs(form):
    masks = {"train": np.arange(len(X)) % 2 == 0, "test": np.arange(len(X)) % 2 == 1}
    split = masks["test"] if form == "is_test" else np.where(masks["train"], "train", "test")
    if form == "keys":
        np.savez("m.npz", **{f"{s}_{key}": x[masks[s]] for s in masks for key, x in RUN.items()})
        receipt("m.npz")
    elif form == "file of labels":
        table(id=IDS, pred=PREDICTIONS).to_csv("m.csv")
        pd.DataFrame({"id": IDS, "label": LABELS, "split": split})[::-1].to_csv("meta.csv")
        receipt("m.csv", "--labels", "meta.csv")
    else:
        table(label=LABELS, pred=PREDICTIONS, **{form: split}).to_csv("m.csv")
        receipt("m.csv")
    assert {run.axes["split"]: run.held_out for run in runs()} == {"train": False, "test": True}
    for split, rows in masks.items():
        assert_is_the_run(rows, split=split)


def test_a_class_called_train_is_no_split_and_a_split_can_be_ignored():
    table(label=LABELS, kind=np.where(LABELS[0] == LABELS, "train", "bus")).to_csv("a.csv")
    np.savez("b.npz", **RUN, split=LABELS % 2)
    receipt("a.csv")
    receipt("b.npz", "--ignore", "split")
    assert [run.sizes for run in runs()] == [[40] * 8] * 2


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": IDS}, "320 classes for 320 rows"),
        ({"label": LABELS, "f12": np.arange(len(X))}, "'f12' numbers the rows"),
        ({"label": LABELS, "clip": list(map(str, X.tolist()))}, "could each be the embeddings"),
        ({"label": LABELS, "split": LABELS % 2}, "which rows were trained on"),
        ({"label": LABELS, "model": NAMES[LABELS % 2]}, "seem to be several runs"),
    ],
)
def test_implausible_readings_are_refused(columns, message):
    table(**columns).to_csv("m.csv", index=False)
    assert message in refusal("m.csv")
    assert not list(Path().glob("s/*"))


@pytest.mark.parametrize(
    ("column", "message"), [(np.arange(len(X)), "numbers the rows"), (LABELS, "repeats the labels")]
)
def test_an_array_with_a_column_that_is_no_feature(column, message):
    np.savez("m.npz", x=np.c_[X, column], y=LABELS)
    assert f"column 12 of the embeddings {message}" in refusal("m.npz")


@pytest.mark.parametrize("stray", ["Dog", "dog.", "\uff44og"])
@pytest.mark.parametrize("role", ["labels", "predictions"])
def test_a_stray_spelling_is_refused(role, stray):
    arrays = {"labels": NAMES[LABELS].astype("U5"), "predictions": NAMES[PREDICTIONS].astype("U5")}
    arrays[role][0] = stray
    with pytest.raises(pmg.InputError, match="seems to be 'dog' spelt otherwise"):
        pmg.add_run("s", X, **arrays)


def test_classes_that_differ_by_case_stay_apart():
    pmg.add_run("s", X, np.array([*"sSSSSSSS"])[LABELS], model="letters")
    pmg.add_run("s", X, np.array(["Polish", "polish"])[LABELS % 2], model="words")
    assert [len(run.labels) for run in runs()] == [2, 2]


def test_the_receipt_and_a_dry_run():
    table(file=IDS, target=LABELS, pred=PREDICTIONS, note="x").to_csv("m.csv", index=False)
    lines = [line.strip() for line in receipt("m.csv", "--dry-run").splitlines()]
    assert lines == [
        "[1/1] m.csv: would be model=m seed=0",
        f"320 rows × 12 features; mean accuracy {np.mean(ACCURACY):.1%} (held out)",
        "classes: 8, of 40 rows each: '0', '1', '2', '3', '4', '5', '6', '7'",
        "embeddings: columns 'f0' to 'f11'; labels: column 'target'; predictions: column 'pred'; "
        "ids: 'file'",
        "not used: 'note'",
    ]
    assert [path.name for path in Path().iterdir()] == ["m.csv"]
    assert [line.strip() for line in receipt("m.csv").splitlines()][1:] == lines[1:]


def test_ids_and_logits_are_kept():
    assert pmg.add_run("s", X, LABELS, PREDICTIONS, model="m")
    np.savez("m.npz", x=X, y=LABELS, logits=LOGITS, paths=IDS)
    receipt("m.npz")  # a stored run gains them without --replace
    kept = extras(runs()[0])
    assert kept["ids"].tolist() == IDS.tolist()
    np.testing.assert_array_equal(kept["top_columns"], np.argsort(-LOGITS))
    np.testing.assert_array_equal(kept["top_logits"], -np.sort(-LOGITS))
    np.testing.assert_array_equal(kept["own_logit"], LOGITS[np.arange(len(X)), LABELS])
    np.testing.assert_allclose(kept["log_sum_exp"], logsumexp(LOGITS, axis=1), rtol=1e-5)
    assert not pmg.add_run("s", X, LABELS, PREDICTIONS, model="m")
    assert extras(runs()[0]).keys() == kept.keys()


@pytest.mark.parametrize("package", ["importing", "store"])
def test_a_refusal_that_names_an_option_is_an_option_error(package):
    """`pmg run` has --pattern alone, and sends its users to `pmg import` for the others."""
    for file in (Path(pmg.__file__).parent / package).glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "InputError":
                assert not re.search("--(?!pattern)", ast.unparse(node)), f"{file}:{node.lineno}"


@pytest.mark.parametrize("bug", [ValueError, KeyError, TypeError])
def test_a_bug_is_not_blamed_on_the_file(monkeypatch, bug):
    def broken(*_):
        raise bug("ours")

    table(label=LABELS).to_csv("m.csv")
    monkeypatch.setattr(tables, "_assign", broken)
    with pytest.raises(bug, match="ours"):
        command("import", "m.csv", "--store", "s")
