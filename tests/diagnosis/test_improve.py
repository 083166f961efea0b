"""Remedies, judged on rows that they never saw."""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import f1_score, precision_score, recall_score

import pmg_dask as pmg
from pmg_dask._base.arrays import to_host
from pmg_dask.diagnosis.remedies.candidates import CANDIDATES
from pmg_dask.results import remedy_data
from tests.diagnosis.helpers import classifier, recalls
from tests.diagnosis.test_real_cases import load


def gaussians(rows, seed, shares=(1, 1, 1, 1), bias=0.0, apart=2.2):
    """Like classes, and Bayes's logits for equal shares, less `bias` for the first."""
    rng, count = np.random.default_rng(seed), len(shares)
    labels = rng.choice(count, rows, p=np.divide(shares, sum(shares)))
    x = apart * np.eye(count, count + 3)[labels] + rng.normal(size=(rows, count + 3))
    return x, labels, apart * x[:, :count] - bias * (np.arange(count) == 0)


def rings(rows, seed):
    """Two rings around a blob, which the linear head cannot tell apart."""
    rng = np.random.default_rng(seed)
    labels, angles = rng.integers(3, size=rows), rng.uniform(0, 2 * np.pi, rows)
    x = 2 * labels[:, None] * np.c_[np.cos(angles), np.sin(angles)] + rng.normal(0, 0.3, (rows, 2))
    return x, labels, np.c_[0 * angles, x[:, 0], -x[:, 0]] + [1, 0, 0]


def predicted(remedy, rows):
    return remedy.apply(rows[0], rows[2]).argmax(axis=1)


def chosen(remedy):
    return remedy.table[remedy.table.chosen].iloc[0]


def figures(labels, predictions):
    by_class = recall_score(labels, predictions, average=None)
    f1 = f1_score(labels, predictions, average="macro")
    accuracy = np.mean(labels == predictions)
    return {"accuracy": accuracy, "balanced": by_class.mean(), "f1": f1, "worst": by_class.min()}


SKEWED = 1, 4, 4, 30


@pytest.mark.parametrize(
    ("objective", "least"), [("accuracy", 0.03), ("balanced", 0.02), ("f1", 0.03), ("worst", 0.2)]
)
def test_each_objective_gains_what_it_says(objective, least):
    train, val, test = (gaussians(n, n, SKEWED, bias=2.5) for n in (2000, 4000, 40_000))
    remedy = pmg.improve(*train, held_out=val, objective=objective)
    before, after = (
        figures(test[1], test[2].argmax(axis=1)),
        figures(test[1], predicted(remedy, test)),
    )
    assert after[objective] - before[objective] > least
    row, own = chosen(remedy), figures(val[1], val[2].argmax(axis=1))
    assert row[f"{objective}_low"] < after[objective] - before[objective] < row[f"{objective}_high"]
    assert remedy.table.iloc[0][list(own)].to_dict() == pytest.approx(own)
    classes = remedy.classes
    for measure, score in ("recall", recall_score), ("precision", precision_score):
        expected = score(val[1], val[2].argmax(axis=1), average=None)
        np.testing.assert_allclose(classes[f"{measure}_before"], expected)
    assert classes.recall_after.mean() == pytest.approx(row.balanced, abs=0.01)
    if objective == "worst":
        assert min(after[name] - before[name] for name in ("accuracy", "balanced")) > -0.013


@pytest.mark.parametrize("name", CANDIDATES)
def test_each_candidate_mends_a_biased_head_and_can_be_deployed(name, tmp_path):
    train, val, test = (
        gaussians(900, 0, (1, 6, 6), 4),
        *(gaussians(n, n, (1,) * 3, 4) for n in (900, 9000)),
    )
    remedy = pmg.improve(*train, held_out=val, objective="accuracy", candidates=name)
    assert remedy.name == name
    assert np.mean(predicted(remedy, test) == test[1]) > 0.86  # Bayes's rule has 0.89
    remedy.save(tmp_path / "remedy.npz")
    loaded, logits = pmg.load_remedy(tmp_path / "remedy.npz"), remedy.apply(test[0], test[2])
    np.testing.assert_array_equal(loaded.apply(test[0], test[2]), logits)
    assert (loaded.verdict, loaded.table.to_dict()) == (remedy.verdict, remedy.table.to_dict())
    np.testing.assert_allclose(remedy.apply(test[0][:1], test[2][:1]), logits[:1], atol=1e-3)
    with np.load(tmp_path / "remedy.npz") as plain:
        assert ("offsets" in plain, "head_bias" in plain) == (
            CANDIDATES[name].is_offsets,
            "head" in name,
        )
        if "offsets" in plain:
            np.testing.assert_allclose(test[2] + plain["offsets"], logits, atol=1e-4)
        if "head_bias" in plain:
            np.testing.assert_allclose(
                test[0] @ plain["head_weight"].T + plain["head_bias"], logits, atol=1e-3
            )


def test_neighbours_see_what_a_linear_head_cannot(xp):
    train, val, test = ([xp.asarray(each) for each in rings(n, n)] for n in (200, 150, 300))
    remedy = pmg.improve(*train, held_out=val, objective="accuracy", candidates="neighbours")
    logits = remedy.apply(test[0], test[2])
    assert isinstance(logits, xp.ndarray)
    assert np.mean(to_host(logits).argmax(axis=1) == to_host(test[1])) > 0.97


def test_tensors_stay_tensors():
    torch = pytest.importorskip("torch", reason="torch is not installed")
    remedy = pmg.improve(*rings(200, 0), held_out=rings(150, 1), objective="accuracy")
    x, _, logits = rings(50, 2)
    result = remedy.apply(torch.tensor(x, requires_grad=True), torch.tensor(logits))
    np.testing.assert_array_equal(result.numpy(), remedy.apply(x, logits))


@pytest.mark.parametrize("objective", ["worst", "accuracy"])
@pytest.mark.slow
def test_with_nothing_to_gain_it_seldom_changes_anything(objective):
    names = [
        pmg.improve(
            *gaussians(600, seed, (1,) * 12),
            held_out=gaussians(600, seed + 99, (1,) * 12),
            objective=objective,
        ).name
        for seed in range(30)
    ]
    assert names.count("no_change") >= 27


@pytest.mark.parametrize("given", [False, True])
def test_held_out_rows_of_one_group_are_no_evidence_about_each_other(given):
    """Each would find its own label at its twin, and the neighbours would seem always right."""
    x, labels, logits = (
        np.repeat(each, 5, axis=0) for each in gaussians(200, 1, (1,) * 9, apart=1.5)
    )
    x = x + np.random.default_rng(0).normal(0, 0.5 if given else 0.01, x.shape)
    groups = (None, np.arange(1000) // 5) if given else None
    train = gaussians(900, 0, (1,) * 9, apart=1.5)
    remedy = pmg.improve(*train, held_out=(x, labels, logits), objective="accuracy", groups=groups)
    assert remedy.name == "no_change"
    row = remedy.table.iloc[-1]
    assert row.accuracy_change < 0.04 < row.accuracy_high - row.accuracy_low


def test_the_answer_does_not_depend_on_row_order_or_the_scale_of_scores():
    train, val, test = (gaussians(n, n, bias=2) for n in (600, 800, 2000))
    expected = predicted(pmg.improve(*train, held_out=val), test)
    train, val, test = ((x, y, 1000 * z) for x, y, z in (train, val, test))
    remedy = pmg.improve(*(x[::-1] for x in train), held_out=[x[::-1] for x in val])
    assert np.mean(predicted(remedy, test) == expected) > 0.99


def test_costs():
    train, val, test = (gaussians(n, n) for n in (600, 3000, 30_000))
    costs = 1 - np.eye(4)
    costs[0, 1], costs[2, 3] = 20, 0
    remedy = pmg.improve(*train, held_out=val, costs={(0, 1): 20, ("2", "3"): 0})
    by_bayes = (softmax(test[2], axis=1) @ costs).argmin(axis=1)
    least, got, own = (
        costs[test[1], x].mean()
        for x in (by_bayes, predicted(remedy, test), test[2].argmax(axis=1))
    )
    assert least - 0.01 < got < least + 0.02 < own - 0.1
    assert chosen(remedy).cost_low < got - own < chosen(remedy).cost_high
    assert pmg.improve(*train, held_out=val, costs=costs).table.cost.equals(remedy.table.cost)


@pytest.mark.parametrize(
    ("floor", "score"), [("min_recall", recall_score), ("min_precision", precision_score)]
)
def test_a_floor_holds_on_new_rows(floor, score):
    train, val, test = (gaussians(n, n) for n in (600, 3000, 30_000))
    remedy = pmg.improve(*train, held_out=val, **{floor: {2: 0.95}})
    assert 0.945 < score(test[1], predicted(remedy, test), average=None)[2] < 0.985
    assert np.mean(predicted(remedy, test) == test[1]) > 0.78
    assert pmg.improve(*train, held_out=val, **{floor: {2: 0.5}}).name == "no_change"


def test_floors_that_cannot_be_met():
    floors = {"min_recall": {2: 0.99}, "min_precision": {2: 0.99}}
    remedy = pmg.improve(*gaussians(600, 0), held_out=gaussians(900, 1), **floors)
    assert (remedy.name, remedy.verdict.keeps_floors) == ("no_change", False)


@pytest.mark.parametrize(
    "form", [expit, lambda z: softmax(z, axis=1).round(3)], ids=["sigmoids", "rounded"]
)
def test_scores_are_applied_in_the_form_that_they_were_fitted_in(form):
    train, val, test = (
        (x, y, form(z)) for x, y, z in (gaussians(n, n, bias=3) for n in (600, 2000, 9000))
    )
    for candidates in "offsets", "covariances":
        remedy = pmg.improve(*train, held_out=val, objective="accuracy", candidates=candidates)
        assert np.mean(predicted(remedy, test) == test[1]) > 0.835  # 0.76 before, and at best 0.855


def test_a_binary_model_s_single_score():
    train, val, test = (
        (x, y, expit(z[:, 1] - z[:, 0]))
        for x, y, z in (gaussians(n, n, (1, 1), 3) for n in (600, 900, 9000))
    )
    remedy = pmg.improve(*train, held_out=val, objective="accuracy")
    assert np.mean(predicted(remedy, test) == test[1]) > 0.93


def test_masked_classes_stay_masked():
    def masked(n):
        x, labels, logits = rings(n, n)
        logits[(labels != 2) & (np.arange(n) % 2 == 0), 2] = -np.inf
        return x, labels, logits

    remedy = pmg.improve(*masked(300), held_out=masked(400), objective="accuracy")
    x, _, logits = rings(100, 0)
    logits[:, 2] = -np.inf
    assert remedy.name != "no_change"
    assert set(remedy.apply(x, logits).argmax(axis=1)) == {0, 1}


@pytest.mark.parametrize("shares", [(1, 0, 0, 0), (1, 1, 1, 0), (1,) * 59 + (0,)], ids=len)
def test_a_class_with_no_held_out_rows_is_not_given_up(shares):
    train, test = (gaussians(n * len(shares), n, (1,) * len(shares), 4, apart=3) for n in (40, 400))
    val = gaussians(40 * len(shares), 1, shares, 4, apart=3)
    remedy = pmg.improve(*train, held_out=val, objective="accuracy", candidates="offsets")
    before, after = (recalls(test[1], x)[-1] for x in (test[2], remedy.apply(None, test[2])))
    assert after > before - 0.05


def test_many_classes_of_which_a_store_keeps_the_highest_logits():
    def biased(rows, seed):
        x, labels, logits = classifier(rows, seed, classes=60)
        return x, labels, logits - 7 * (np.arange(60) < 10)

    remedy, test = (
        pmg.improve(*biased(30, 0), held_out=biased(30, 1), objective="accuracy"),
        biased(200, 2),
    )
    gain = np.mean(predicted(remedy, test) == test[1]) - np.mean(test[2].argmax(axis=1) == test[1])
    assert 0.02 < chosen(remedy).accuracy_low < gain < chosen(remedy).accuracy_high


def test_a_sample_of_a_large_split_keeps_its_mix_of_classes(monkeypatch):
    train, val = (gaussians(n, n, SKEWED) for n in (3000, 6000))
    whole = pmg.improve(*train, held_out=val, objective="accuracy", candidates="offsets")
    monkeypatch.setattr(remedy_data, "MOST_ROWS", 2000)
    sampled = pmg.improve(*train, held_out=val, objective="accuracy", candidates="offsets")
    assert 1990 < sampled.verdict.rows <= 2000
    assert sampled.classes.rows.tolist() == np.bincount(val[1]).tolist()
    assert chosen(sampled).accuracy == pytest.approx(chosen(whole).accuracy, abs=0.015)


def test_what_is_refused(tmp_path):
    train, val = gaussians(200, 0), gaussians(200, 1)
    for keywords, words in [
        ({"objective": "acuracy"}, "accuracy"),
        ({"candidates": "neighbors"}, "neighbours"),
        ({"candidates": []}, "at least one"),
        ({"held_out": val[1:]}, "must have 3 parts"),
        ({"held_out": (val[0][:, :3], *val[1:])}, "of one layer"),
        ({"held_out": (*val[:2], softmax(val[2], axis=1))}, "held-out ones probabilities"),
        ({"min_recall": {1: 90}}, "from 0 to 1"),
        ({"min_recall": {"cat": 0.9}}, "cat"),
        ({"min_recall": {1: 0.9}}, "held-out labels"),
        ({"costs": np.ones(4)}, r"shape \(4, 4\)"),
        ({"costs": {1: 2}}, "pairs"),
        ({"costs": {(0, 1): 2}, "objective": "f1"}, "of their own"),
    ]:
        with pytest.raises(pmg.InputError, match=words):
            pmg.improve(*train, **keywords)
    remedy = pmg.improve(*rings(200, 0), held_out=rings(150, 1))
    for x, logits, words in (
        (val[0], val[2][:, :3], "embeddings"),
        (val[0][:, :2], val[2], "scores"),
    ):
        with pytest.raises(pmg.InputError, match=f"the {words} must have shape"):
            remedy.apply(x, logits)
    np.savez(tmp_path / "other.npz", x=np.array([{}], object))
    (tmp_path / "text.npz").write_text("label,offset")
    for name in "other.npz", "text.npz":
        with pytest.raises(pmg.InputError, match="is no remedy"):
            pmg.load_remedy(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "objective", "least"),
    [
        ("letter", "accuracy", 5),
        ("cifar100-lt", "balanced", 5),
        ("goemotions", "f1", 6),
        ("mammography", "worst", 15),
    ],
)
@pytest.mark.slow
def test_real_classifiers(data, name, objective, least):
    train, test = (load(data / "studies" / name / f"{split}.npz") for split in ("train", "test"))
    val, test = ([each[start::2] for each in test] for start in (0, 1))
    remedy = pmg.improve(*train, held_out=val, objective=objective)
    before, after = (
        figures(test[1], test[2].argmax(axis=1)),
        figures(test[1], predicted(remedy, test)),
    )
    assert 100 * (after[objective] - before[objective]) > least
    assert objective != "worst" or after["accuracy"] > before["accuracy"] - 0.013
