"""The ranking, the estimates, the reasons and the rows to look at."""

import io

import numpy as np
import pandas as pd
import pytest

import pmg_dask as pmg
from pmg_dask.diagnosis.estimates import estimate
from pmg_dask.diagnosis.tables import rows_table
from tests.diagnosis.helpers import classifier, recalls
from tests.helpers import command, refused

HELD_OUT = ["accuracy", "estimate", "estimate_low", "estimate_high"]


def analysed(run, split="train", **options):
    return pmg.analyze(*run, split=split, **{"measures": "purity"} | options)


def test_the_risk_comes_from_training_data_alone():
    train, truth = analysed(classifier()), recalls(*classifier(2000, 9)[1:])
    alone = pmg.diagnose(train)
    assert alone[["label", "rival"]][:2].values.tolist() in ([[0, 1], [1, 0]], [[1, 0], [0, 1]])
    assert np.corrcoef(alone.sort_values("label").risk, truth)[0, 1] < -0.8
    assert alone[HELD_OUT].isna().all(axis=None)

    test = classifier(10, 1)
    both = pmg.diagnose([train, analysed(test, "test")])
    assert both.estimate.is_monotonic_increasing
    both, alone = (each.sort_values("label", ignore_index=True) for each in (both, alone))
    pd.testing.assert_frame_equal(both[["risk", "rival"]], alone[["risk", "rival"]])
    np.testing.assert_allclose(both.accuracy, recalls(*test[1:]))
    assert np.std(both.estimate - truth) < 0.6 * np.std(both.accuracy - truth)
    assert both.forecast_r.iloc[0] == pytest.approx(np.corrcoef(both.risk, both.accuracy)[0, 1])


@pytest.mark.parametrize("labels", [3, 10, 200])
@pytest.mark.parametrize("level", [0.3, 3])
def test_estimates_cover_the_truth(labels, level):
    rng, inside = np.random.default_rng(0), []
    for _ in range(30):
        risk = rng.beta(3, 5, 80)
        truth = 1 / (1 + np.exp(4 * (risk - 0.4) - level + 0.5 * rng.normal(size=80)))
        total = np.where(np.arange(80) < 70, labels, 0)
        found = estimate(rng.binomial(total, truth), total, risk)
        inside.append((found.low <= truth) & (truth <= found.high))
    assert 0.9 <= np.mean(inside) <= 0.995


def test_the_last_layer_is_diagnosed_and_a_table_of_accuracies_has_no_interval():
    x, labels, _ = classifier(30)
    accuracy = np.linspace(0.5, 0.9, 20)
    layers = [
        pmg.analyze(z, labels, accuracy=accuracy, split="train", layer=name, depth=depth)
        for depth, (name, z) in enumerate({"stem": x[:, -12:], "pool": x}.items())
    ]
    table = pmg.diagnose(layers).sort_values("label")
    assert set(table.layer) == {"pool"}
    np.testing.assert_allclose(table.estimate, accuracy)
    assert table.estimate_low.isna().all()


def test_each_reason_is_given_to_the_class_that_has_it():
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(20), [6] + [120] * 19)
    x = 14 * np.eye(40)[labels] + rng.normal(size=(len(labels), 40)) * (np.arange(40) >= 32)
    x[labels == 2] += 14 * (np.eye(40)[1] - np.eye(40)[2]) + np.eye(40)[2]
    x[labels == 3, 32:] *= 2
    x[labels == 4, 20:] = 0.63 * rng.normal(size=(120, 20))
    x[np.flatnonzero(labels == 5)[:60], 25] += 4.5
    labels[np.flatnonzero(labels == 7)[:4]] = 6
    reasons = pmg.diagnose(pmg.analyze(x, labels, split="train")).set_index("label").reason
    expected = {
        0: "has only 6 rows (the median class has 120)",
        1: "overlaps '2'",
        3: "is spread out",
        4: "has a high dimension",
        5: "falls into 2 separate clusters",
        6: "has labels that are likely wrong (about 3%, mostly '7')",
    }
    for label, words in expected.items():
        assert words in reasons[label]
    assert reasons.loc[range(8, 20)].str.startswith("Nothing stands out").all()


def test_planted_rows_are_named_by_the_users_numbers_and_ids(tmp_path, client):
    rng = np.random.default_rng(0)
    (x, labels, logits), test = classifier(gap=7, spread=0.6), classifier(20, 1, gap=7, spread=0.6)
    swapped = rng.choice(np.arange(100, 2000), 40, replace=False)
    labels[swapped] = (labels[swapped] + rng.integers(1, 20, 40)) % 20
    for rows, sources, (into, names, scores) in [
        (slice(50, 60), slice(10), (x, labels, logits)),
        (slice(5), slice(20, 25), test),
    ]:
        into[rows] = x[sources] + 0.05 * rng.normal(size=x[sources].shape)
        names[rows], scores[rows] = labels[sources], logits[sources]
    x[70, -1] += 9
    ids = [f"=img{i}" for i in range(2000)]
    pmg.add_run(tmp_path / "s", x, labels, logits, ids=ids, split="train")
    pmg.add_run(tmp_path / "s", *test, split="test")
    pmg.sweep(tmp_path / "s", tmp_path / "r", client, measures="purity", progress=False)
    table = pd.read_csv(io.StringIO(command("export", tmp_path / "r", "--table", "rows").out))
    rows = {kind: each.sort_values("row") for kind, each in table.groupby("kind")}
    assert rows["wrong label"].row.tolist() == sorted(swapped)
    assert rows["wrong label"].other_label.tolist() == logits.argmax(1)[sorted(swapped)].tolist()
    assert rows["near-copy"][["row", "other_row"]].values.tolist() == [
        [50 + i, i] for i in range(10)
    ]
    leaks = rows["leak"][["split", "row", "other_id"]].values.tolist()
    assert leaks == [["test", i, f"'=img{20 + i}"] for i in range(5)]
    assert rows["outlier"].id.tolist() == ["'=img70"]
    said = " ".join(command("classes", tmp_path / "r").out.split())
    assert "40 likely wrong labels (40 in train), 10 repeated rows" in said
    assert "5 held-out rows also in the training split" in said


def test_wrong_labels_are_found_when_the_head_has_learned_them():
    x, labels, logits = classifier(gap=7, spread=0.6)
    swapped = np.arange(0, 2000, 100)
    labels[swapped] = (labels[swapped] + 1 + np.arange(20) % 19) % 20
    logits[swapped, labels[swapped]] = logits[swapped].max(axis=1) + 1
    table = rows_table(analysed((x, labels, logits)))
    assert sorted(table.row[table.kind == "wrong label"]) == swapped.tolist()


@pytest.mark.parametrize("width", [1, 2, 5, 30])
def test_clean_rows_are_left_alone(width):
    labels = np.arange(3000) % 3
    x = np.random.default_rng(0).normal(size=(3000, width)) + labels[:, None] / width**0.5
    table = rows_table(analysed((x, labels)))
    assert (table.kind != "outlier").sum() <= 6  # the tails of few dimensions are outliers


def test_small_cases_get_a_clear_answer():
    x, labels, logits = classifier(30, classes=4)
    lone = pmg.diagnose(analysed((np.vstack([x, x[0] + 1]), np.r_[labels, 9])))
    assert (lone.label[0], lone.rival[0]) == (9, labels[0])
    assert "has only 1 row " in lone.reason[0]
    (one,) = pmg.diagnose(analysed((x, 0 * labels))).reason
    assert one == "It has no risk: purity needs a run of two or more classes."
    few = pmg.diagnose(analysed((x[:8], labels[:8])))
    assert set(few.reason) == {"It has no risk: purity needs a run of 12 distinct rows, and has 8."}
    with pytest.raises(pmg.InputError, match="lack purity"):
        pmg.diagnose(analysed((x, labels), measures="tle"))
    with pytest.raises(pmg.InputError, match="same model, seed and split"):
        pmg.diagnose([analysed((x, labels)), analysed((x[:90], labels[:90]))])

    trained = analysed((x[labels < 3], labels[labels < 3]))
    unseen = pmg.diagnose([trained, analysed((x, labels, logits), "test")])
    assert (unseen.label[0], unseen.n_samples[0]) == (3, 0)


def test_the_commands(store, tmp_path, client):
    out = tmp_path / "r"
    pmg.sweep(store, out, client, measures="purity", progress=False)
    said = command("classes", out, "--models", "b", "--top", 2).out
    assert said.startswith("b: the 2 weakest of 6 classes")
    assert "flatters the forecast" in " ".join(said.split())
    assert "unknown model" in refused("classes", out, "--models", "c")
    table = pd.read_csv(io.StringIO(command("export", out, "--table", "classes").out))
    assert list(table)[:8] == ["model", "label", "risk", "rival", *HELD_OUT]
    np.testing.assert_allclose(table.risk, pmg.diagnose(out).risk)
    confusions = pd.read_csv(io.StringIO(command("export", out, "--table", "confusions").out))
    assert (confusions.predicted == (confusions.label + 1) % 6).all()
    assert confusions.share.sum() == pytest.approx((1 - pmg.open_results(out).accuracy).sum())
    for name in "classes", "confusions", "rows", "pooled":
        for ending in "parquet", "tex", "nc":
            assert command("export", out, "--table", name, "-o", tmp_path / f"t.{ending}").code == 0
