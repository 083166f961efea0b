"""A verdict on each of the paper's three claims, for each model."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import xarray as xr

from pmg_dask.analysis import formulas
from pmg_dask.analysis.controls import BASELINES, Names, explained_variance, usable_controls
from pmg_dask.analysis.correlation import Correlations, for_users
from pmg_dask.analysis.final_runs import leads
from pmg_dask.analysis.groups import with_selected_axes

CLAIMS = {
    "dimension": ("tle", "mle"),
    "curvature": ("paper_curvature", "curvature"),
    "holes": ("fine_holes", "holes"),
}
"""The paper claims that classes with more of each are recognised less well. A claim is judged by
the first of its measures that the results have."""

HOLDS = "holds"
EXPLAINED = "explained by simpler measures"
NOT_FOUND = "not found"
REVERSED = "reversed"
NOT_JUDGED = "not judged"

_ALSO_JUDGED = ("curvature", "holes")  # other readings of a claim, which can disagree with it
_MOST_OTHERS = 5
_LEVEL = 0.05


def verdicts(dataset: xr.Dataset, *, controls: Names = None) -> pd.DataFrame:
    """Judge the paper's claims: that more dimension, curvature and holes mean lower accuracy.

    Each model is judged at its last layer and epoch, and on its training split if it has one with
    held-out accuracy. Where the order of its layers or epochs is unknown, each gets its own rows.

    Parameters
    ----------
    dataset : xarray.Dataset
        Results from `analyze`, `sweep` or `open_results`.
    controls : str or list of str, optional
        The simpler measures to hold fixed. If unset, all the baselines.

    Returns
    -------
    pandas.DataFrame
        A row for each model and measure that is judged. ``claim`` names the claim that the measure
        stands for, and ``verdict`` is "holds", "explained by simpler measures", "not found" or
        "reversed"; or "not judged", and then ``note`` says why. ``added_r2`` is the cross-validated
        R² that the model's three measures add to ``controls_r2``.

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> labels = np.arange(1200) % 20
    >>> x = np.random.default_rng(0).normal(size=(1200, 24)) * (np.arange(24) < 3 + labels[:, None])
    >>> results = pmg.analyze(x, labels, accuracy=np.linspace(0.9, 0.5, 20), measures="tle")
    >>> pmg.verdicts(results)[["claim", "measure", "verdict"]].to_dict("records")
    [{'claim': 'dimension', 'measure': 'tle', 'verdict': 'holds'}]
    """
    return for_users(judge(Correlations(with_selected_axes(dataset), controls=controls)))


def judge(correlations: Correlations) -> pd.DataFrame:
    """`verdicts`, with each row's position among the groups as `number`."""
    judged = _judged_measures(correlations.measures)
    rows = []
    for i in (i for each in leads(correlations.groups) for i in each.groups):
        group, statistics = correlations.groups[i], correlations.of(i)
        controls = usable_controls(group, correlations.controls)
        of_paper = [name for name, claim in judged.items() if claim and name not in controls]
        of_paper = usable_controls(group, of_paper)
        controls_r2, added_r2 = explained_variance(group, of_paper, controls)
        for measure, claim in judged.items():
            row = group.axes | {"claim": claim, "measure": measure, "verdict": NOT_JUDGED}
            row |= statistics[measure] | {"controls_r2": controls_r2, "added_r2": added_r2}
            if not group.no_accuracy and not group.covers(measure):
                row["note"] = "most classes have no value, or too few rows to compare"
            rows.append(row | {"number": i})

    # One study makes many statements, and the chance that any is false is held to the level.
    tested = [row for row in rows if not row["note"]]
    p_values = [_p_value(row, correlations.permutations) for row in tested]
    for row, p in zip(tested, formulas.holm(p_values), strict=True):
        row["verdict"] = _verdict(row) if p <= _LEVEL and not rests_on_one_class(row) else NOT_FOUND
    return pd.DataFrame(rows).drop(columns="p_holm")


def rests_on_one_class(row: Mapping[str, Any]) -> bool:
    """Whether one class decides r, and without it the interval no longer excludes zero."""
    if not row["decided_by"] or row["n_classes"] <= formulas.LEAST:
        return False
    if math.isnan(row["r_without"]):  # the other classes all have one value
        return True
    low, high = formulas.interval(row["r_without"], row["n_classes"] - 1)
    return bool(high >= 0 if row["pearson_r"] < 0 else low <= 0)


def controls_explain(row: Mapping[str, Any]) -> bool:
    """Whether little of r is left with the controls held fixed.

    A partial r that is merely uncertain, as with few classes, explains nothing.
    """
    r, partial = row["pearson_r"], row["partial_r"]
    if math.isnan(partial):
        return False
    low, high = row["partial_ci_low"], row["partial_ci_high"]
    remains = high < 0 if r < 0 else low > 0
    return not remains and bool(partial / r < 0.5 or not low <= r <= high)


def null_explains(row: Mapping[str, Any]) -> bool:
    """Whether Gaussians with the classes' covariances give nearly the same r."""
    return bool(row["null_r"] / row["pearson_r"] >= 0.8)


def _verdict(row: Mapping[str, Any]) -> str:
    if row["pearson_r"] > 0:
        return REVERSED
    return EXPLAINED if controls_explain(row) or null_explains(row) else HOLDS


def _judged_measures(measures: Sequence[str]) -> dict[str, str]:
    """Each measure to judge, with the claim that it stands for, if any."""
    judged = {}
    for claim, names in CLAIMS.items():
        if present := [name for name in names if name in measures]:
            judged[present[0]] = claim
    for name in _ALSO_JUDGED:
        if name in measures:
            judged.setdefault(name, "")
    others = [name for name in measures if name not in BASELINES] or measures
    return judged or dict.fromkeys(others[:_MOST_OTHERS], "")


def _p_value(row: Mapping[str, Any], permutations: int) -> float:
    """No shuffle reaching r gives a floor, too high to survive a correction for many models."""
    if row["p_value"] > 1.5 / (permutations + 1):
        return float(row["p_value"])
    return min(float(row["p_value"]), formulas.fisher_p(row["pearson_r"], row["n_classes"]))
