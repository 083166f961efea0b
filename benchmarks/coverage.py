"""How often the 95% intervals hold the truth."""

import numpy as np
import xarray as xr

import pmg_dask as pmg
from benchmarks.common import show
from benchmarks.studies import pairs, turns
from pmg_dask.analysis import resampling
from pmg_dask.diagnosis.estimates import estimate

MEASURES = ["tle", "mle", "paper_curvature", "curvature", "fine_holes", "fine_total_persistence"]
MEASURES += ["variance", "participation_ratio", "nearest_mean_distance", "cdnv"]
MEASURES += ["purity", "margin", "loss"]


def coverage(quick):
    rng = np.random.default_rng(0)
    columns = {"simulated": of_samples([simulated(rng) for _ in range(4 if quick else 16)])}
    for name, (train, _) in pairs().items():
        places, size = turns(train.labels, rng), 50 if name == "clinc150" else 100
        parts = range(np.bincount(train.labels).min() // size)
        columns[name] = of_samples([train.take(places // size == part) for part in parts])
    rows = [{"measure": m} | {name: x[m] for name, x in columns.items()} for m in MEASURES]
    show("Each class's interval, from disjoint samples of it", rows)
    show("Simulated studies", list(of_statistics(rng, 200 if quick else 2000)))


def simulated(rng):
    """The same 30 skewed, overlapping classes each time, with new rows."""
    shapes, labels = np.random.default_rng(1), np.arange(3600) % 30
    centres, decay = shapes.normal(size=(30, 24)), shapes.uniform(0.2, 0.8, (30, 1))
    noise = 3 * rng.normal(size=(3600, 24)) / np.arange(1, 25) ** decay[labels]
    x = np.maximum(centres[labels] + noise, -1)
    return x, labels, x @ centres.T - (centres**2).sum(axis=1) / 2


def of_samples(samples):
    """The truth is the mean of the other samples. Its own noise is allowed for, by the factor."""
    results = [pmg.analyze(*each, measures=MEASURES, intervals=True) for each in samples]
    results, count = xr.concat(results, "sample"), len(samples)
    shares = {}
    for name in MEASURES:
        values = results[name]
        others = (values.sum("sample", skipna=False) - values) / (count - 1)
        truth = values + (others - values) * np.sqrt((count - 1) / count)
        inside = (results[f"{name}_low"] <= truth) & (truth <= results[f"{name}_high"])
        shares[name] = float(inside.where((results[f"{name}_se"] + truth).notnull()).mean())
    return shares


def of_statistics(rng, repeats):
    for classes, seeds in (10, 1), (10, 3), (100, 1), (100, 3), (100, 10):
        held = np.mean([one_study(rng, classes, seeds) for _ in range(repeats)], axis=0)
        names = "difference", "difference of r", "pooled r", "accuracy from 10 labels"
        yield {"classes": classes, "seeds": seeds} | dict(zip(names, held, strict=True))


def one_study(rng, classes, seeds):
    """Two models that find the same classes hard. Each has r = 0.6, and equal means."""
    hard = rng.normal(size=classes)

    def table():
        own = rng.normal(size=classes) + rng.normal(size=(seeds, classes))
        own *= np.sqrt(2 / 3 / (1 + 1 / seeds))
        return hard + own + (seeds > 1) * 0.2 * rng.normal(size=(seeds, 1))

    a, b = (table(), table()), (table(), table())
    models = [(np.arange(classes), x.mean(axis=0), y.mean(axis=0)) for x, y in (a, b)]
    intervals = [
        (resampling.paired_difference(a[0], b[0], False), 0),
        (resampling.difference_of_correlations(a, b, False)[2], 0),
        (resampling.pooled_r(models), 0.6),
    ]
    accuracy = 1 / (1 + np.exp(0.7 * hard + 0.5 * rng.normal(size=classes) - 1))
    found = estimate(rng.binomial(10, accuracy), np.full(classes, 10), 1 / (1 + np.exp(-hard)))
    inside = np.mean((found.low <= accuracy) & (accuracy <= found.high))
    return [*(each.low <= truth <= each.high for each, truth in intervals), inside]
