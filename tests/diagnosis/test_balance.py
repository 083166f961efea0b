"""Offsets, judged on rows that they never saw."""

import io

import numpy as np
import pandas as pd
import pytest

import pmg_dask as pmg
from pmg_dask.plan import knn_tasks
from pmg_dask.training.settings import Hyperparameters
from tests.diagnosis.helpers import classifier, recalls
from tests.diagnosis.test_improve import figures, gaussians
from tests.helpers import command, refused


def trade(test, offsets):
    """The cost in mean accuracy and the gain of the worst tenth, in points."""
    before, after = (np.sort(recalls(test[1], test[2] + each)) for each in (0, offsets))
    tenth = len(before) // 10
    return 100 * (before - after).mean(), 100 * (after - before)[:tenth].mean()


def hard(rows, seed=0):
    return classifier(rows, seed, gap=4, spread=1.5)


@pytest.mark.parametrize("budget", [0.3, 1, 3])
@pytest.mark.parametrize("labelled", [0, 100])
def test_the_weakest_gain_within_the_budget(budget, labelled):
    held_out = hard(labelled, 1)[1:] if labelled else None
    cost, gain = trade(hard(3000, 2), pmg.balance(*hard(200), budget, held_out=held_out))
    assert cost <= 1.3 * budget
    assert gain > 2


@pytest.mark.parametrize("labelled", [1, 5, 40])
def test_a_handful_of_held_out_rows_does_no_harm(labelled):
    for seed in range(3):
        held_out = [each[:labelled] for each in hard(5, seed + 5)[1:]]
        cost, gain = trade(hard(2000, 2), pmg.balance(*hard(200), 0.5, held_out=held_out))
        assert cost <= 0.65
        assert gain > 1


def test_a_forecast_that_few_rows_cannot_confirm_is_shown_among_the_others():
    remedy = pmg.improve(*hard(200), held_out=hard(3, 5))
    assert (remedy.name, remedy.verdict.is_forecast) == ("risk_offsets", True)
    assert remedy.table.candidate[remedy.table.chosen].tolist() == ["risk_offsets"]
    assert "neighbours" in remedy.table.candidate.values


def test_held_out_labels_show_a_weakness_that_training_data_hide():
    def shifted(rows, seed):
        x, labels, logits = hard(rows, seed)
        logits[:, 18:] -= 6
        return x, labels, logits

    alone, helped = (pmg.balance(*hard(200), held_out=x) for x in (None, shifted(100, 1)[1:]))
    assert trade(shifted(2000, 2), helped)[1] > max(5, trade(shifted(2000, 2), alone)[1])


def test_with_nothing_to_gain_the_offsets_are_zero(tmp_path):
    easy = classifier(50, gap=9, spread=0.2)
    easy[2][:] = 8 * np.eye(20)[easy[1]] + 0.3 * np.random.default_rng(0).normal(size=(1000, 20))
    assert not pmg.balance(*easy).any()
    x, labels, logits = hard(50)
    assert not pmg.balance(x, labels, np.eye(20)[logits.argmax(axis=1)]).any()
    pmg.add_run(tmp_path / "s", *easy, split="train")
    assert "nothing to gain" in " ".join(command("balance", tmp_path / "s").err.split())


@pytest.mark.parametrize("labelled", [False, True])
def test_the_budget_bounds_overall_accuracy_too(labelled):
    train, val, test = (gaussians(n, n, (1, 50), bias=np.log(50)) for n in (5000, 6000, 50_000))
    held_out = val[1:] if labelled else None

    def change(offsets):
        before, after = (figures(test[1], (test[2] + x).argmax(axis=1)) for x in (0, offsets))
        return {name: 100 * (after[name] - before[name]) for name in before}

    within = change(pmg.balance(*train, held_out=held_out))
    assert within["accuracy"] > -1.3
    assert within["worst"] > 10
    free = change(pmg.balance(*train, held_out=held_out, objective="balanced"))
    assert free["balanced"] > within["balanced"]
    assert free["accuracy"] < -2


def test_held_out_rows_that_show_harm_stop_the_offsets(tmp_path):
    x, labels, logits = hard(100, 1)
    pmg.add_run(tmp_path / "s", *hard(200), split="train")
    pmg.add_run(tmp_path / "s", x, labels, logits / 20, split="test")
    done = command("balance", tmp_path / "s", "--training-only")
    assert not pd.read_csv(io.StringIO(done.out)).offset.any()


def test_offsets_follow_the_columns_whatever_the_names():
    x, labels, logits = hard(60)
    names = np.array([f"{'zy'[i % 2]}{i}" for i in range(21)])
    spare = np.hstack([logits, np.full((len(x), 1), -np.inf)])  # an output that has no rows
    offsets = pmg.balance(x, names[labels], spare, class_names=names)
    np.testing.assert_allclose(offsets[:20], pmg.balance(x, labels, logits), atol=0.03)
    assert offsets[20] == 0


def test_the_command(tmp_path, client, monkeypatch):
    train, test, store = hard(100), hard(100, 1), tmp_path / "s"
    pmg.add_run(store, *train, split="train")
    pmg.add_run(store, *test, split="test")
    done = command("balance", store, "--training-only", "--curve", tmp_path / "curve.csv")
    table, curve = pd.read_csv(io.StringIO(done.out)), pd.read_csv(tmp_path / "curve.csv")
    np.testing.assert_allclose(table.offset, pmg.balance(*train), atol=1e-5)
    points = 100 * curve[["mean_accuracy", "worst_tenth"]]
    change = points[curve.chosen].iloc[0] - points.iloc[0]
    assert (-change.mean_accuracy, change.worst_tenth) == pytest.approx(
        trade(test, table.offset.values)
    )
    assert "logits + logits.new_tensor(" in done.err

    pmg.sweep(store, tmp_path / "r", client, measures="purity", progress=False)
    expected = pmg.balance(*train, held_out=test[1:], details=True)
    monkeypatch.delattr(knn_tasks, "search_tile")
    assert (
        command("balance", store, "--results", tmp_path / "r", "-o", tmp_path / "o.csv").code == 0
    )
    np.testing.assert_allclose(pd.read_csv(tmp_path / "o.csv").offset, expected.offsets, atol=1e-5)
    weights = Hyperparameters.parse({"class_weights": str(tmp_path / "o.csv")}).class_weights
    assert list(weights) == list(map(str, range(20)))
    assert np.log(weights["0"] / weights["19"]) == pytest.approx(
        np.subtract(*expected.offsets[::19])
    )


def test_what_cannot_be_balanced_is_refused(tmp_path):
    x, labels, logits = hard(20)
    for arguments, words in [
        ((x, labels, logits.argmax(axis=1)), "remedies need logits"),
        ((x, labels, logits, -1), "budget must be"),
        ((x, 0 * labels, logits), "two or more classes"),
    ]:
        with pytest.raises(pmg.InputError, match=words):
            pmg.balance(*arguments)
    pmg.add_run(tmp_path / "s", x, labels, logits, split="test")
    assert "--split train" in refused("balance", tmp_path / "s")
    pmg.add_run(tmp_path / "s", x, labels, logits.argmax(axis=1), split="train")
    assert "has no logits" in refused("balance", tmp_path / "s")


@pytest.mark.parametrize(
    ("name", "r", "gain"), [("resnet", -0.91, 3), ("overfit", -0.84, 2.5), ("clinc150", -0.53, 0)]
)
@pytest.mark.slow
def test_real_networks_from_their_training_files(data, name, r, gain, tmp_path, client):
    store, out = tmp_path / "s", tmp_path / "r"
    command("import", data / "pairs" / f"{name}_0_train.npz", "--store", store)
    results = pmg.sweep(store, out, client, measures="purity", progress=False)
    table = pd.read_csv(io.StringIO(command("balance", store, "--results", out).out))
    with np.load(data / "pairs" / f"{name}_0_test.npz") as arrays:
        x = arrays["embeddings"].astype("f4")
        test = x, arrays["labels"], x @ arrays["head_weight"].astype("f4").T + arrays["head_bias"]
    risk = pmg.diagnose(results).set_index("label").risk[table.label]
    assert np.corrcoef(risk, recalls(*test[1:]))[0, 1] <= r
    cost, gained = trade(test, table.offset.values)
    assert cost <= 1.3
    assert gained >= gain
