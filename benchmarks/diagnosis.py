"""How good the forecast and the named rows are, beside baselines and cleanlab."""

import tempfile
import warnings

import numpy as np
from scipy.special import softmax

import pmg_dask as pmg
from benchmarks.common import DATA, show, timed
from benchmarks.studies import UNRANKED, Split, classifiers, everything, pairs, turns
from pmg_dask.diagnosis.classes import diagnoses
from pmg_dask.diagnosis.tables import rows_table


def analysed(split, name, measures="purity"):
    return pmg.analyze(*split, split=name, measures=measures, trust_predictions=True)


def r_with(x, y):
    known = np.isfinite(x)
    return np.corrcoef(x[known], y[known])[0, 1] if np.ptp(x[known]) else np.nan


def forecast(quick):
    from cleanlab.dataset import rank_classes_by_label_quality

    forecasts, estimates, rng = [], [], np.random.default_rng(0)
    for name, (train, test) in (classifiers() | (pairs() if quick else everything())).items():
        trained, truth = analysed(train, "train", "purity,loss,tle"), test.recalls()
        quality = rank_classes_by_label_quality(train.labels, train.probabilities())
        scores = {
            "risk": -pmg.diagnose(trained).sort_values("label").risk.to_numpy(),
            "purity": trained.purity.values.ravel(),
            "loss": -trained.loss.values.ravel(),
            "recall": train.recalls(),
            "tle": -trained.tle.where(trained.comparable).values.ravel(),
            "cleanlab": quality.sort_values("Class Index")["Label Quality Score"].to_numpy(),
        }
        hits, confused = diagnoses(pmg.combine([trained, analysed(test, "test")]))[0].rival_hits()
        row = {"study": name} | {each: r_with(x, truth) for each, x in scores.items()}
        forecasts.append(row | {"rival right": hits / confused, "of classes": confused})
        if np.bincount(test.labels).min() > 20:
            estimates.append({"study": name} | few_labels(trained, test, rng, 3 if quick else 20))
    ranked = [row["risk"] for row in forecasts[:13] if row["study"] not in UNRANKED]
    forecasts.append({"study": f"mean of the first {len(ranked)}", "risk": np.mean(ranked)})
    show("r with test recall, from training data alone; below 0 is the wrong way round", forecasts)
    show("Accuracy from 10 held-out labels a class: errors in points", estimates)


def few_labels(trained, test, rng, repeats):
    """Errors are against the other test rows, less their own noise."""
    squares, covered, whole = [], [], test.recalls()
    for _ in range(repeats):
        labelled = turns(test.labels, rng) < 10
        table = pmg.diagnose([trained, analysed(test.take(labelled), "test")]).sort_values("label")
        rest = test.take(~labelled).recalls()
        noise = np.mean(rest * (1 - rest) / (np.bincount(test.labels[~labelled]) - 1))
        squares.append([np.mean((table[x] - rest) ** 2) - noise for x in ("accuracy", "estimate")])
        covered.append(np.mean((table.estimate_low <= whole) & (whole <= table.estimate_high)))
    counting, estimate = 100 * np.sqrt(np.mean(squares, axis=0))
    errors = {"counting": counting, "estimate": estimate, "ratio": estimate / counting}
    return errors | {"covers the whole test's": np.mean(covered)}


def scores(named, planted):
    hits = len(set(named) & set(planted))
    return f"{hits / max(1, len(set(named))):.2f}, {hits / len(planted):.2f}"


def suspects(quick):
    rng, rows = np.random.default_rng(0), []
    for name, (train, test) in pairs().items():
        for what, ours, theirs in [*wrong_labels(train, rng), *copies(train, test, rng)]:
            rows.append({"study": name, "planted": what, "pmg": ours, "cleanlab": theirs})
    show("Precision and recall of the rows that are named", rows)


def label_noise(quick):
    """cleanlab gets the head's probabilities. Only cifar10n's wrong labels are known."""
    from cleanlab.filter import find_label_issues

    rows = []
    for name, (train, _) in (classifiers() | pairs()).items():
        results = analysed(train, "train")
        ours = named(results, "wrong label").row.to_numpy()
        theirs = np.flatnonzero(find_label_issues(train.labels, train.probabilities(), n_jobs=1))
        noise = float((results.label_noise * results.n_samples).sum()) / len(train.x)
        row = {"study": name, "% noise": 100 * noise, "named": len(ours), "cleanlab": len(theirs)}
        if name == "cifar10n":
            is_wrong = np.load(DATA / "studies/cifar10n/truth.npz")["train_clean"] != train.labels
            for column, found in ("F1", ours), ("cleanlab's", theirs):
                row[column] = 2 * is_wrong[found].sum() / (len(found) + is_wrong.sum())
        rows.append(row)
    show("Wrong labels in real training data", rows)


def diagnosing(quick):
    """From arrays to ranked classes and named rows. The parts above compare the answers."""
    from cleanlab import Datalab
    from cleanlab.dataset import rank_classes_by_label_quality
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    def ours(train):
        results = analysed(train, "train")
        return pmg.diagnose(results), rows_table(results)

    def theirs(train):
        head = LogisticRegression(max_iter=30)  # cleanlab asks for probabilities out of sample
        with warnings.catch_warnings(action="ignore"):
            chances = cross_val_predict(head, train.x, train.labels, cv=3, method="predict_proba")
        lab = Datalab({"y": train.labels}, label_name="y", verbosity=0)
        kinds = {kind: {} for kind in ("label", "near_duplicate", "outlier")}
        lab.find_issues(features=train.x.astype("f4"), pred_probs=chances, issue_types=kinds)
        return rank_classes_by_label_quality(train.labels, chances), lab.get_issues()

    rows = []
    for name, (whole, _) in pairs().items():
        for step in (10,) if quick else (10, 1):
            train = whole.take(slice(None, None, step))
            seconds, peer = timed(ours, train)[0], timed(theirs, train)[0]
            row = {"study": name, "rows": len(train.x), "s": seconds, "cleanlab": peer}
            rows.append(row | {"ratio": peer / seconds})
    show("Ranking the classes and naming rows to look at, on one core", rows)


def named(results, *kinds):
    table = rows_table(results)
    return table[table.kind.isin(kinds)]


def wrong_labels(train, rng):
    n, count = train.logits.shape
    planted, labels = rng.choice(n, n // 50, replace=False), train.labels.copy()
    labels[planted] = (labels[planted] + rng.integers(1, count, len(planted))) % count
    yield from both_ways("2% of labels", train, labels, planted)

    planted = np.flatnonzero((train.labels % 10 == 0) & (rng.random(n) < 0.2))
    labels = train.labels + np.isin(np.arange(n), planted)
    yield from both_ways("20% of every tenth class, as the next", train, labels, planted)


def both_ways(what, train, labels, planted):
    from cleanlab import Datalab
    from cleanlab.filter import find_label_issues

    ours = named(analysed(train._replace(labels=labels), "train"), "wrong label").row
    theirs = np.flatnonzero(find_label_issues(labels, softmax(train.logits, axis=1), n_jobs=1))
    yield what, scores(ours, planted), scores(theirs, planted)

    ours = named(pmg.analyze(train.x, labels, measures="purity"), "wrong label").row
    lab = Datalab({"y": labels}, label_name="y", verbosity=0)
    lab.find_issues(features=train.x, issue_types={"label": {}})
    theirs = np.flatnonzero(lab.get_issues("label").is_label_issue)
    yield "the same, no logits", scores(ours, planted), scores(theirs, planted)


def copies(train, test, rng):
    """Each planted row lies 1 to 20% of its source's distance to a neighbour away from that."""
    from cleanlab import Datalab

    sources = rng.choice(len(train.x), 400, replace=False)
    spacing = pmg.neighbours(train.x, 1)[1][sources]
    steps = rng.standard_normal((400, train.x.shape[1]))
    steps *= spacing * rng.uniform(0.01, 0.2, (400, 1)) / np.linalg.norm(steps, axis=1)[:, None]
    planted = train.take(sources)._replace(x=(train.x[sources] + steps).astype("f4"))
    n, m = len(train.x), len(test.x)
    train, test = (
        Split(*map(np.concatenate, zip(split, planted.take(rows), strict=True)))
        for split, rows in ((train, slice(200)), (test, slice(200, None)))
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, split in ("train", train), ("test", test):
            pmg.add_run(f"{folder}/store", *split, split=name)
        options = {"measures": "purity", "cluster": "local", "progress": False}
        results = pmg.sweep(f"{folder}/store", f"{folder}/results", **options)

    lab = Datalab(
        {"y": np.concatenate([train.labels, test.labels])}, "classification", "y", verbosity=0
    )
    lab.find_issues(features=np.vstack([train.x, test.x]), issue_types={"near_duplicate": {}})
    sets = lab.get_issues("near_duplicate").near_duplicate_sets
    pairs_found = {(i, int(j)) for i, near in enumerate(sets) for j in near if j < i}
    edge = len(train.x)

    ours = named(results.sel(split=["train"]), "duplicate", "near-copy")
    later = np.maximum(ours.row, ours.other_row)
    theirs = [i for i, _ in pairs_found if i < edge]
    yield "200 near-copies", scores(later, range(n, edge)), scores(theirs, range(n, edge))
    theirs = [i - edge for i, j in pairs_found if j < edge <= i]
    leaked = range(m, m + 200)
    yield "200 leaks", scores(named(results, "leak").row, leaked), scores(theirs, leaked)
