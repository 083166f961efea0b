"""What `improve` and `balance` gain on rows that they never saw."""

import tempfile
from collections import Counter, defaultdict
from itertools import product

import numpy as np
from sklearn.metrics import f1_score, recall_score

import pmg_dask as pmg
from benchmarks.common import show
from benchmarks.studies import Split, classifiers, pairs

OBJECTIVES = ("accuracy", "balanced", "f1", "worst")


def figures(labels, logits):
    """In the order of `OBJECTIVES`, in points."""
    predicted, known = logits.argmax(axis=1), np.unique(labels)
    recalls = np.sort(recall_score(labels, predicted, labels=known, average=None))
    f1 = f1_score(labels, predicted, labels=known, average="macro", zero_division=0)
    worst = recalls[: max(1, len(known) // 10)].mean()
    return 100 * np.array([(predicted == labels).mean(), recalls.mean(), f1, worst])


def gains(remedy, rows):
    return figures(rows.labels, remedy.apply(rows.x, rows.logits)) - figures(*rows[1:])


def halves(train, test, count):
    """Results whose store has a random half of the test rows, and the other half.

    The sweep spares each call its search of the training rows.
    """
    with tempfile.TemporaryDirectory() as folder:
        store, results = f"{folder}/store", f"{folder}/results"
        for seed in range(count):
            known = np.random.default_rng(seed).random(len(test.labels)) < 0.5
            pmg.add_run(store, *train, split="train", trust_predictions=True)
            pmg.add_run(store, *test.take(known), split="val", replace=True, trust_predictions=True)
            pmg.sweep(store, results, measures="purity", progress=False, workers=1)
            yield results, test.take(~known)


def with_means(rows, count):
    means = {name: np.mean([row[name] for row in rows[:count]]) for name in list(rows[0])[1:]}
    return [*rows[:count], {"study": f"mean of {count}"} | means, *rows[count:]]


def remedy(quick):
    rows, winners = [], Counter()
    for name, (train, test) in (classifiers() | pairs()).items():
        seen = defaultdict(list)
        for results, unseen in halves(train, test, 1 if quick else 4):
            for i, objective in enumerate(OBJECTIVES):
                (found,) = pmg.improve(results, objective=objective)
                change, winners[found.name] = gains(found, unseen), winners[found.name] + 1
                seen[objective].append(change[i])
            seen["promised"].append(100 * found.table[found.table.chosen].worst_change.item())
            seen["cost"].append(-change[:2].min())
            change = gains(pmg.improve(results, budget=0)[0], unseen)
            seen["worst at 0"].append(change[3])
            seen["cost at 0"].append(-change[:2].min())
        rows.append({"study": name} | {key: np.mean(x) for key, x in seen.items()})
    show("`improve`, fitted to half the test rows: gains on the other half", with_means(rows, 13))
    show("What it chose", [dict(winners.most_common())])


def offsets(quick):
    rows = []
    for name, (train, test) in (classifiers() | pairs()).items():
        change = gains(pmg.balance(*train, details=True), test)
        row = {"study": name, "worst": change[3], "accuracy": change[0], "balanced": change[1]}
        for i, objective in enumerate(() if quick else OBJECTIVES[:3]):
            found = pmg.balance(*train, objective=objective, details=True)
            row[f"asked for {objective}"] = gains(found, test)[i]
        rows.append(row)
    show("`balance` from training data alone: gains on the test rows", with_means(rows, 13))


def simulated(rng, rows, classes, bias):
    """Classes that are all alike, and Bayes's logits, with the first fifth lowered by `bias`."""
    labels = rng.integers(classes, size=rows)
    x = 2.2 * np.eye(classes, classes + 3)[labels] + rng.normal(size=(rows, classes + 3))
    return Split(x, labels, 2.2 * x[:, :classes] - bias * (np.arange(classes) < classes / 5))


def no_harm(quick):
    rows = []
    for (classes, labelled), bias, (i, objective) in product(
        [(2, 300), (5, 600), (30, 1500)], [0, 2], enumerate(OBJECTIVES)
    ):
        changed, covered = [], []
        for seed in range(10 if quick else 50):
            rng = np.random.default_rng([classes, i, seed])
            train, val, test = (simulated(rng, n, classes, bias) for n in (1500, labelled, 30_000))
            found = pmg.improve(*train, held_out=val, objective=objective)
            changed.append(found.name != "no_change")
            if bias and changed[-1]:
                row = found.table[found.table.chosen].iloc[0]
                gain = gains(found, test)[i] / 100
                covered.append(row[f"{objective}_low"] <= gain <= row[f"{objective}_high"])
        row = {"classes": classes, "bias": bias, "objective": objective}
        rows.append(row | {"changed": np.mean(changed), "covered": np.mean(covered or np.nan)})
    show("In simulation: how often it recommends a change, and its interval holds the gain", rows)
