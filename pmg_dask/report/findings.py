"""What the correlations show, in words that go only as far as the tests behind them."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pmg_dask.analysis import claims, formulas
from pmg_dask.analysis.controls import BASELINES
from pmg_dask.analysis.groups import Group, mean_over_seeds
from pmg_dask.measures.margin import LOGITS
from pmg_dask.measures.purity import PURITY
from pmg_dask.report.view import ResultsView

HEADLINES = {
    "tle": "a higher intrinsic dimension",
    "fine_holes": "more small loops",
    "holes": "more large holes",
    "paper_curvature": "a higher value of the paper's curvature index",
    "curvature": "more curvature, once noise is discounted,",
}
_FEW_CLASSES = 30
_ALIKE = 0.5  # models whose class accuracies correlate this well are told to be no replications
_MOST_NAMED = 5


def findings(view: ResultsView) -> list[str]:
    """Paragraphs, dataset by dataset. Each model counts once, however many runs it has."""
    table = view.verdicts
    if (table["verdict"] == claims.NOT_JUDGED).all():
        return [f"There is no correlation to report: {table['note'].mode()[0]}."]
    unordered = {i: each.unordered for each in view.leads for i in each.groups if each.unordered}
    datasets = table["dataset"] if "dataset" in table else pd.Series("", table.index)
    paragraphs = []
    for dataset, rows in table.groupby(datasets, sort=False):
        decided = rows[~rows["number"].isin(unordered)]
        own = _of_models(view, decided, name_them=len(decided) < len(rows)) if len(decided) else []
        if len(others := rows[rows["number"].isin(unordered)]):
            axes = dict.fromkeys(axis for i in others["number"] for axis in unordered[i])
            own += _of_unordered(view, others, list(axes))
        paragraphs += [f"On {dataset}: {text}" if dataset else text for text in own]
    return paragraphs


def in_brief(view: ResultsView) -> list[str]:
    """A sentence on each of the paper's claims, or on each measure that stands in for them."""
    table = view.verdicts
    if (table["verdict"] == claims.NOT_JUDGED).all():
        return [f"No correlation with accuracy: {table['note'].mode()[0]}."]
    if any(each.unordered for each in view.leads):
        return ["The order of the layers or epochs is unknown, so --full gives each its verdicts."]
    lines = []
    table = table[table["claim"] != ""] if table["claim"].any() else table
    for name, rows in table.groupby("measure", sort=False):
        claim = rows["claim"].iloc[0]
        subject = (
            f"The paper's claim on {claim} ({name})" if claim else f"That more {name} is worse"
        )
        lines.append(f"{subject}: {_tally(rows['verdict'])}.")
    return [*lines, *filter(None, [_of_same_rows(view.groups[i] for i in table["number"])])]


def _of_models(view: ResultsView, table: pd.DataFrame, name_them: bool) -> list[str]:
    """The findings of one dataset, from one group per model."""
    numbers = list(dict.fromkeys(table["number"]))
    groups = [view.groups[i] for i in numbers]
    where = _where(groups)
    if name_them:  # the dataset has other models too
        where = ", ".join(filter(None, [_listed(table["model"]), where]))
    judged = [_of_measure(rows, where) for _, rows in table.groupby("measure", sort=False)]
    others = view.correlations[
        view.correlations["number"].isin(numbers) & view.correlations["shown"]
    ]
    remarks = [
        _of_added_variance(table, where),
        _of_strongest(others, len(groups), where),
        _of_single_classes(others, len(groups), where),
    ]
    cautions = [_of_same_rows(groups), _of_likeness(groups)]
    if 0 < (most := table["n_classes"].max()) < _FEW_CLASSES:
        cautions.append(f"With only {most} classes, the intervals are wide.")
    return list(filter(None, [*judged, *remarks, " ".join(filter(None, cautions))]))


def _of_unordered(view: ResultsView, table: pd.DataFrame, axes: Sequence[str]) -> list[str]:
    """A line for each layer or epoch, since none can be taken for the last."""
    models = _listed(table["model"]) if "model" in table else "the model"
    remedy = " `pmg import --layer-order` gives it." if "layer" in axes else ""
    paragraphs = [
        f"The order of the {' and '.join(f'{axis}s' for axis in axes)} of {models} is unknown, "
        f"so none is taken as the last.{remedy}"
    ]
    for _, rows in table.groupby(list(axes), sort=False):
        groups = [view.groups[i] for i in dict.fromkeys(rows["number"])]
        parts = [
            f"{each['claim'].iloc[0] or name} {_tally(each['verdict'])}"
            + (f" ({name}: r = {_span(each['pearson_r'])})" if (each["note"] == "").any() else "")
            for name, each in rows.groupby("measure", sort=False)
            if each["claim"].iloc[0] or not rows["claim"].any()
        ]
        paragraphs.append(f"At {_where(groups)}: {'; '.join(parts)}.")
    return [*paragraphs, *filter(None, [_of_same_rows(view.groups[i] for i in table["number"])])]


def _of_measure(rows: pd.DataFrame, where: str) -> str:
    """`rows` has one measure's verdict for each model."""
    name, claim = rows["measure"].iloc[0], rows["claim"].iloc[0]
    verdict = f"The paper's claim on {claim}: {_tally(rows['verdict'])}." if claim else ""
    known, lacking = rows[rows["note"] == ""], rows[rows["note"] != ""]
    if known.empty:
        return claim and f"{verdict} For {name}{_in_brackets(where)}, {rows['note'].mode()[0]}."

    figures = f"{name}: r = {_span(known['pearson_r'])}"
    if len(known) == 1:
        figures += f", 95% interval {known['ci_low'].item():+.2f} to {known['ci_high'].item():+.2f}"
    if known["n_left_out"].any():
        classes = (known["n_classes"] + known["n_left_out"]).max()
        figures += f", from {_span(known['n_classes'], '{:,}')} of {classes:,} classes"
    trait = f"Classes with {HEADLINES.get(name, 'a higher ' + name)}"
    worse = rows["verdict"].isin([claims.HOLDS, claims.EXPLAINED])
    better = rows["verdict"] == claims.REVERSED
    if worse.any() and better.any():
        relation = (
            f"are recognised less well in {worse.sum()} and better in {better.sum()} of "
            f"{len(rows)} models, so there is no consistent relation"
        )
    elif worse.any() or better.any():
        relation = (
            f"are recognised {'less well' if worse.any() else 'better'}{_among(worse | better)}"
        )
    else:
        relation = "are not clearly recognised better or worse"
    sentences = [verdict, f"{trait} {relation}{_in_brackets(figures, where)}."]
    if worse.any() != better.any():
        sentences += [_of_controls(rows[worse | better]), _of_null_cloud(rows[worse | better])]
    elif not worse.any() and (known["ci_low"] * known["ci_high"] > 0).any():
        sentences.append(
            "An interval excludes zero, but among all that was tried, chance or a "
            "single class could do that."
        )
    if len(lacking):
        sentences.append(f"In {len(lacking)} of {len(rows)} models, {lacking['note'].mode()[0]}.")
    return " ".join(filter(None, sentences))


def _of_controls(rows: pd.DataFrame) -> str:
    """What becomes of a relation that these models show."""
    if not (names := _listed(name for each in rows["controls"] for name in each)):
        return "" if rows["measure"].iloc[0] in BASELINES else "No simpler measure was held fixed."
    if (rows := rows[rows["partial_r"].notna()]).empty:
        return f"There are too few classes to hold {names} fixed."
    negative = rows["pearson_r"].iloc[0] < 0
    remains = rows["partial_ci_high"] < 0 if negative else rows["partial_ci_low"] > 0
    if remains.any():
        outcome = f"the relation remains{_among(remains)}"
    elif all(map(claims.controls_explain, rows.to_dict("records"))):
        outcome = "no clear relation remains"
    else:
        outcome = "there are too few classes to tell whether it remains"
    return f"With {names} held fixed, {outcome} (partial r = {_span(rows['partial_r'])})."


def _of_null_cloud(rows: pd.DataFrame) -> str:
    if (rows := rows[rows["null_r"].notna()]).empty:
        return ""
    explains = pd.Series(list(map(claims.null_explains, rows.to_dict("records"))))
    text = f"Gaussians with the classes' covariances give r = {_span(rows['null_r'])}"
    if explains.any():
        return f"{text}, so covariance alone accounts for it{_among(explains)}."
    return f"{text}, so covariance alone does not account for it."


def _of_added_variance(table: pd.DataFrame, where: str) -> str:
    rows = table[(table["claim"] != "") & (table["note"] == "") & table["added_r2"].notna()]
    if rows.empty:
        return ""
    return (
        f"The simpler measures alone predict accuracy with a cross-validated R² of "
        f"{_span(rows['controls_r2'], '{:.2f}')}. Adding {_listed(rows['measure'])} changes it by "
        f"{_span(rows['added_r2'])}{_in_brackets(where)}."
    )


def _of_strongest(table: pd.DataFrame, models: int, where: str) -> str:
    """Only a correlation that is clear in every model is called the strongest."""
    forecasts = table["measure"].isin([*PURITY.measures, *LOGITS.measures])
    start = f"Apart from {_listed(table['measure'][forecasts])}, the" if forecasts.any() else "The"
    table = table[~forecasts]
    clear = table[table["p_holm"] <= 0.05].groupby("measure").filter(lambda x: len(x) == models)
    if clear.empty:
        return ""
    best = clear["pearson_r"].abs().groupby(clear["measure"]).mean().idxmax()
    if best not in BASELINES or set(table["measure"]) <= set(BASELINES):
        return ""
    figures = f"{best}: r = {_span(clear['pearson_r'][clear['measure'] == best])}"
    return (
        f"{start} strongest correlation is that of a plain baseline{_in_brackets(figures, where)}."
    )


def _of_single_classes(table: pd.DataFrame, models: int, where: str) -> str:
    """The classes that decide an r on their own, those that move it most first."""
    rows = table[table["decided_by"] != ""]
    rows = rows.assign(change=(rows["pearson_r"] - rows["r_without"]).abs())
    rows = rows.sort_values("change", ascending=False)
    parts = []
    for (label, _), each in rows.groupby(["decided_by", "number"], sort=False):
        first = each.iloc[0]
        model = f" in {first['model']}" if models > 1 else ""
        without = "none at all" if pd.isna(first["r_without"]) else f"{first['r_without']:+.2f}"
        also = f", and also moves that of {_listed(each['measure'][1:])}" if len(each) > 1 else ""
        parts.append(
            f"Leaving out the class {label!r}{model} takes the r of {first['measure']} from "
            f"{first['pearson_r']:+.2f} to {without}{also}."
        )
    if len(parts) > _MOST_NAMED:
        parts[_MOST_NAMED:] = ["The correlations table names the rest, as `decided_by`."]
    return " ".join([f"One class can move an r{_in_brackets(where)}.", *parts]) if parts else ""


def _of_same_rows(groups: Iterable[Group]) -> str:
    if not any(group.same_rows for group in groups):
        return ""
    return (
        "Geometry and accuracy come from the same rows, which inflates r. Embeddings of the "
        "training split would avoid that."
    )


def _of_likeness(groups: Sequence[Group]) -> str:
    accuracies = [mean_over_seeds(each.accuracy, np.isfinite(each.accuracy)) for each in groups]
    pairs = itertools.combinations(accuracies, 2)
    correlations = pd.Series([formulas.pearson_where_known(a, b) for a, b in pairs], dtype=float)
    if not (correlations >= _ALIKE).any():
        return ""
    return (
        f"The models' class accuracies correlate at {_span(correlations, '{:.2f}')}: "
        "they find the same classes hard, so they are not independent replications."
    )


def _where(groups: Sequence[Group]) -> str:
    """The layer, epoch and splits that a statement rests on, by model where they differ."""
    parts = []
    for words, values in [
        ("layer {}", [group.axes.get("layer", "") for group in groups]),
        ("epoch {}", [group.axes.get("epoch", "") for group in groups]),
        ("geometry on {}", [group.axes.get("split", "") for group in groups]),
        ("accuracy on {}", [_accuracy_split(group) for group in groups]),
    ]:
        models: dict[Any, list[Any]] = {}
        for group, value in zip(groups, values, strict=True):
            models.setdefault(value, []).append(group.axes.get("model"))
        parts += [
            words.format(value) + (f" for {_listed(names)}" if len(models) > 1 else "")
            for value, names in models.items()
            if value != ""
        ]
    return ", ".join(parts)


def _accuracy_split(group: Group) -> str:
    return group.accuracy_from or (group.axes.get("split", "") if group.same_rows else "")


def _tally(verdicts: pd.Series) -> str:
    """Such as "holds in 2 of 3 models, not found in 1"."""
    counts = verdicts.value_counts()
    if len(counts) == 1:
        return f"{counts.index[0]}{_among(verdicts == verdicts.iloc[0])}"
    (first, count), *others = counts.items()
    rest = ", ".join(f"{verdict} in {n}" for verdict, n in others)
    return f"{first} in {count} of {len(verdicts)} models, {rest}"


def _among(holds: pd.Series) -> str:
    if len(holds) == 1:
        return ""
    if holds.all():
        return " in both models" if len(holds) == 2 else f" in all {len(holds)} models"
    return f" in {holds.sum()} of {len(holds)} models"


def _in_brackets(*parts: str) -> str:
    return f" ({'; '.join(filter(None, parts))})" if any(parts) else ""


def _span(values: pd.Series, form: str = "{:+.2f}") -> str:
    """The models' values. Their range must not pass for an interval, so it has no "to"."""
    texts = [form.format(x).replace("-0.00", "+0.00") for x in values.dropna().sort_values()]
    if len(set(texts)) <= 3:
        return _listed(texts)
    return f"{texts[0]} at the lowest and {texts[-1]} at the highest"


def _listed(names: Iterable[Any]) -> str:
    """The distinct names, as in "a, b and c"."""
    distinct = list(dict.fromkeys(map(str, names)))
    return (
        f"{', '.join(distinct[:-1])} and {distinct[-1]}" if len(distinct) > 1 else "".join(distinct)
    )
