"""What the correlations show, in words that go only as far as their intervals."""

from __future__ import annotations

import pandas as pd

from pmg_dask.analysis.correlation import CONTROLS
from pmg_dask.measures.builtin import BASELINES

HEADLINES = {
    "tle": "a higher intrinsic dimension",
    "fine_holes": "more small loops",
    "holes": "more large holes",
    "paper_curvature": "a higher value of the paper's curvature index",
    "curvature": "more curvature, once noise is discounted,",
}
_FEW_CLASSES = 30


def findings(table: pd.DataFrame) -> list[str]:
    """A paragraph per headline measure. `table` has a row per group and measure."""
    known = table[table["pearson_r"].notna()]
    if known.empty:
        return [f"There is no correlation to report: {table['note'].mode()[0]}."]
    measures = list(dict.fromkeys(known["measure"]))
    shown = [name for name in HEADLINES if name in measures] or measures[:5]
    paragraphs = []
    for name in shown:
        rows, lacking = known[known["measure"] == name], table[table["measure"] == name]
        paragraphs.append(_describe(name, rows))
        if len(rows) < len(lacking):
            why = lacking["note"][lacking["note"] != ""].mode()[0]
            paragraphs[-1] += f" In {len(lacking) - len(rows)} of {len(lacking)} models, {why}."
    everywhere = known.groupby("measure").filter(lambda rows: len(rows) == known["group"].nunique())
    strengths = everywhere["pearson_r"].abs().groupby(everywhere["measure"]).mean()
    if len(strengths) and (best := strengths.idxmax()) in BASELINES and best not in shown:
        r = _span(known["pearson_r"][known["measure"] == best])
        paragraphs.append(
            f"The strongest correlation is that of a plain baseline ({best}: r = {r})."
        )
    if (most := known["n_classes"].max()) < _FEW_CLASSES:
        paragraphs.append(f"With only {most} classes, the intervals are wide.")
    return paragraphs


def _describe(name: str, rows: pd.DataFrame) -> str:
    trait = f"Classes with {HEADLINES.get(name, 'a higher ' + name)}"
    lower, higher = rows["ci_high"] < 0, rows["ci_low"] > 0
    figures = f"{name}: r = {_span(rows['pearson_r'])}"
    if len(rows) == 1:
        figures += f", 95% interval {rows['ci_low'].item():+.2f} to {rows['ci_high'].item():+.2f}"
    if not (lower | higher).any():
        zero = "the interval includes" if len(rows) == 1 else "every interval includes"
        return f"{trait} are not clearly recognised better or worse: {zero} zero ({figures})."
    if lower.any() and higher.any():
        return (
            f"{trait} are recognised less well in {lower.sum()} and better in {higher.sum()} of "
            f"{len(rows)} models, so there is no consistent relation ({figures})."
        )
    clear = lower | higher
    firm = (rows["p_holm"][clear] < 0.05).sum()
    verb = "are" if firm else "may be"
    way = "less well" if lower.any() else "better"
    text = f"{trait} {verb} recognised {way}{_among(clear)} ({figures})."
    if firm < clear.sum():
        text += " Once all the measures tried are allowed for, "
        text += f"this holds in {firm} of them." if firm else "this could be chance."
    return text + _baselines(rows[clear], negative=bool(lower.any())) * (name not in CONTROLS)


def _baselines(rows: pd.DataFrame, negative: bool) -> str:
    rows = rows[rows["partial_r"].notna()]
    if rows.empty:
        return ""
    stays = rows["partial_ci_high"] < 0 if negative else rows["partial_ci_low"] > 0
    outcome = f"the relation remains{_among(stays)}" if stays.any() else "it is no longer clear"
    return (
        f" With variance and distance to the nearest class held fixed, {outcome} "
        f"(partial r = {_span(rows['partial_r'])})."
    )


def _among(holds: pd.Series) -> str:
    if len(holds) == 1:
        return ""
    if holds.all():
        return " in both models" if len(holds) == 2 else f" in all {len(holds)} models"
    return f" in {holds.sum()} of {len(holds)} models"


def _span(values: pd.Series) -> str:
    return " to ".join(dict.fromkeys(f"{r:+.2f}" for r in (values.min(), values.max())))
