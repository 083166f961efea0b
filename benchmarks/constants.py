"""The diagnosis's constants, each chosen without the data on which it is then scored."""

import itertools
from dataclasses import replace
from unittest import mock

import numpy as np

import pmg_dask as pmg
from benchmarks.common import DATA, show
from benchmarks.studies import UNRANKED, classifiers, pairs
from pmg_dask.diagnosis import label_errors, probe, risk
from pmg_dask.diagnosis.evidence import evidence_of
from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.run_view import Reads
from pmg_dask.measures.steps import WholeRun

PROBES = list(itertools.product([0.003, 0.0045, 0.006, 0.009], [8, 15]))
TEMPERATURES = [0.1, 0.2, 0.3, 0.6]
WEIGHTS = [(1, 0, 0), (2, 1, 0), (2, 0, 1), (1, 1, 1), (2, 1, 1), (4, 1, 1), (4, 1, 2)]


def with_view(split, function):
    """What a function gives for a training run, as the steps see it."""
    results = []

    def step(run, settings):
        results.append(function(run, settings))
        return [Outcome({"nothing": 0})] * len(run.classes)

    own = WholeRun(name="own", version=1, measures={"nothing": ""}, reads=Reads.KNN, function=step)
    pmg.analyze(*split, split="train", measures=[own], trust_predictions=True)
    return results[0]


def risks(run, settings):
    """For each choice of the constants."""
    by_choice = {}
    for penalty, steps in PROBES:
        with mock.patch.multiple(probe, PENALTY=penalty, STEPS=steps):
            (own := replace(run, _shared={})).shared(evidence_of)
        for temperature, weights in itertools.product(TEMPERATURES, WEIGHTS):
            named = dict(zip(risk.WEIGHTS, weights, strict=True))
            with mock.patch.multiple(risk, TEMPERATURE=temperature, WEIGHTS=named):
                outcomes = risk.RISK.function(own, settings)
            by_choice[penalty, steps, temperature, weights] = [x.values["risk"] for x in outcomes]
    return by_choice


def constants(quick):
    forecast(classifiers() | ({} if quick else pairs()))
    hidden_noise()


def forecast(studies):
    names, sizes = [name for name in studies if name not in UNRANKED], []
    for train, test in map(studies.get, names):
        by_choice = with_view(train, risks)
        sizes.append([-np.corrcoef(each, test.recalls())[0, 1] for each in by_choice.values()])
    choices, sizes, rows = list(by_choice), np.array(sizes), []
    shipped = probe.PENALTY, probe.STEPS, risk.TEMPERATURE, tuple(risk.WEIGHTS.values())
    for i, name in enumerate(names):
        best = np.delete(sizes, i, axis=0).mean(axis=0).argmax()
        row = {"study": name, "as shipped": sizes[i, choices.index(shipped)]}
        rows.append(row | {"left out": sizes[i, best], "with": choices[best]})
    means = {x: np.mean([row[x] for row in rows[:11]]) for x in ("as shipped", "left out")}
    rows.append({"study": "mean of the first 11"} | means)
    show("The forecast's r, with the penalty, steps, temperature and weights of the others", rows)


def hidden_noise():
    """Only one study's real noise is known, so halves of its classes are left out."""
    train, _ = classifiers()["cifar10n"]
    is_wrong = np.load(DATA / "studies/cifar10n/truth.npz")["train_clean"] != train.labels

    def flagged(run, settings):
        by_factor = {}
        for factor in 2, 3, 4, 6, 8:
            with mock.patch.object(label_errors, "HIDDEN", factor):
                own = replace(run, _shared={evidence_of: run.shared(evidence_of)})
                outcomes = label_errors.LABEL_ERRORS.function(own, settings)
            rows = [entry[0] for each in outcomes for entry in each.data["rows"]]
            by_factor[factor] = np.isin(np.arange(len(is_wrong)), rows)
        return by_factor

    def f1(named, rows):
        return 2 * (named & is_wrong)[rows].sum() / (named[rows].sum() + is_wrong[rows].sum())

    by_factor, rows = with_view(train, flagged), []
    for half, own in ("even", train.labels % 2 == 0), ("odd", train.labels % 2 == 1):
        best = max(by_factor, key=lambda factor, own=own: f1(by_factor[factor], ~own))
        rows.append({"classes": half, "factor": best, "F1": f1(by_factor[best], own)})
    show("cifar10n's F1, with the factor for hidden noise that the other classes chose", rows)
