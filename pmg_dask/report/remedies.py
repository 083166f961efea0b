"""Remedies in words, for a terminal."""

from typing import Any

import numpy as np
import pandas as pd

from pmg_dask._base.axes import describe
from pmg_dask._base.console import counted
from pmg_dask.diagnosis.remedies.remedy import NO_CHANGE, Remedy
from pmg_dask.measures.scores import ScoreKind
from pmg_dask.report.text import columns, formatted, paragraph

_HEADINGS = {
    "accuracy": "accuracy",
    "balanced": "balanced",
    "f1": "macro-F1",
    "worst": "worst classes",
    "cost": "cost per 100 rows",
}
_IN_WORDS = _HEADINGS | {"balanced": "balanced accuracy", "worst": "the worst classes' recall"}
_MOST_CLASSES = 12
_AS_LOGITS = {
    ScoreKind.LOGITS: "logits",
    ScoreKind.PROBABILITIES: "probabilities.log()",
    ScoreKind.SIGMOIDS: "sigmoids.logit()",
}


def summary(remedy: Remedy) -> str:
    verdict = remedy.verdict
    rows = f"{verdict.rows:,} {verdict.judged_on} rows that each candidate was not fitted to"
    title = f"{describe(verdict.axes)}: change in points, with 95% intervals, "
    title += f"on {rows}" if verdict.judged_on else "as forecast from the training rows"
    blocks = [[paragraph(title), *_indented(_candidates(remedy))], [paragraph(in_words(remedy))]]
    if remedy.name != NO_CHANGE:
        blocks.append(_classes(remedy))
    return "\n\n".join("\n".join(block) for block in blocks)


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _candidates(remedy: Remedy) -> list[str]:
    """The first row has the model's own figures, where they were counted."""
    table = remedy.table
    shown = {"candidate": [f"{'*' if x.chosen else ' '} {x.candidate}" for x in table.itertuples()]}
    for name, heading in _HEADINGS.items():
        if name in table:
            figures = 100 * table[[f"{name}_change", f"{name}_low"]].to_numpy()
            cells = [f"{change:+.1f} ± {change - low:.1f}" for change, low in figures[1:]]
            own = f"{100 * table[name][0]:.1f}" if remedy.verdict.judged_on else ""
            shown[heading] = [own, *cells]
    if table["seconds_per_row"].max() and table["bytes"].nunique() > 2:
        shown["kB"] = ["", *formatted(np.ceil(table["bytes"][1:] / 1000), "{:,.0f}")]
        shown["µs a row"] = ["", *formatted(1e6 * table["seconds_per_row"][1:], "{:,.1f}")]
    return columns(shown, right=list(shown)[1:])


def in_words(remedy: Remedy) -> str:
    """What is recommended, and what that rests on."""
    verdict, sentences = remedy.verdict, [_recommendation(remedy)]
    split = verdict.judged_on
    if not split:
        sentences.append(
            "This is a forecast from rows that the model was trained on, so only offsets were "
            "tried. Held-out labels would show the real trade."
        )
    elif verdict.is_forecast:
        sentences.append(f"The training split made the choice, and the {split} rows checked it.")
        sentences += [f"They have {verdict.lack}, so only offsets were tried."] * bool(verdict.lack)
    elif remedy.name != NO_CHANGE:
        sentences.append(
            f"Its figures allow for its having been chosen. It is fitted to the {split} labels, so "
            "check it only on other rows."
        )
    if split and (unseen := int((remedy.classes["rows"] == 0).sum())):
        sentences.append(f"Nothing is known of {counted(unseen, 'output')} without {split} rows.")
    return " ".join(sentences)


def _recommendation(remedy: Remedy) -> str:
    verdict = remedy.verdict
    floors = " and ".join(
        f"{measure} of {least:g} for {c!r}" for measure, c, least in verdict.floors
    )
    terms = f", with {floors}" if verdict.floors else ""
    if verdict.objective == "worst":
        terms += f", within a budget of {verdict.budget:g} point{'s' * (verdict.budget != 1)}"
    if not verdict.keeps_floors:
        return f"No change: no candidate reaches {floors}, and nor does the model."
    if remedy.name == NO_CHANGE:
        aim = _IN_WORDS[verdict.objective]
        return f"No change: for {aim}{terms}, there is nothing to gain that is clear of noise."
    row: Any = remedy.table[remedy.table["chosen"]].iloc[0]

    def change(name: str) -> str:
        return f"{_IN_WORDS[name]} by {100 * row[f'{name}_change']:+.1f}"

    low, high = (100 * row[f"{verdict.objective}_{end}"] for end in ("low", "high"))
    others = [change(name) for name in ("accuracy", "balanced") if name != verdict.objective]
    return (
        f"Use {remedy.name}{terms}. It changes {change(verdict.objective)} ({low:+.1f} to "
        f"{high:+.1f}), {' and '.join(others)}."
    )


def _classes(remedy: Remedy) -> list[str]:
    """With many, those with a floor, the weakest, and those that lose most."""
    table, title = remedy.classes[remedy.classes["rows"] > 0], "Each class, in percent"
    if len(table) > _MOST_CLASSES:
        title = "The weakest classes and those that lose most, in percent"
        losses = (table["recall_after"] - table["recall_before"]).nsmallest(_MOST_CLASSES // 3)
        floored = table[table["label"].isin([label for _, label, _ in remedy.verdict.floors])]
        weakest = table.nsmallest(_MOST_CLASSES - len(losses), "recall_before")
        table = pd.concat([floored, weakest, table.loc[losses.index]]).drop_duplicates("label")
    shown = {"class": table["label"].tolist(), "rows": formatted(table["rows"], "{:,}")}
    for measure in "recall", "precision":
        before, after = (100 * table[f"{measure}_{when}"] for when in ("before", "after"))
        if remedy.verdict.judged_on:
            pairs = zip(formatted(before, "{:.1f}"), formatted(after, "{:5.1f}"), strict=True)
            shown[measure] = [" →".join(pair) for pair in pairs]
        else:
            shown[measure] = formatted(after - before, "{:+.1f}")
    return [title, *_indented(columns(shown, right=list(shown)[1:]))]


def adding_offsets(remedy: Remedy, offsets: str) -> str:
    """A line of torch, given an expression for the offsets."""
    logits = _AS_LOGITS[remedy.adjusted.kind]
    line = f"{logits} + {logits.partition('.')[0]}.new_tensor({offsets})"
    if remedy.adjusted.kind is ScoreKind.PROBABILITIES:
        line += "  # or log-probabilities, as they are"
    return line


def recipe(remedy: Remedy, file: str) -> str:
    """How to apply a remedy that was saved."""
    scores = remedy.adjusted.kind.value
    lines = [f"To apply it: pmg.load_remedy({file!r}).apply(embeddings, {scores})"]
    if remedy.offsets is not None:
        lines.append(f"Or in torch: {adding_offsets(remedy, f'np.load({file!r})["offsets"]')}")
    elif remedy.head:
        lines.append("Or copy its head_weight and head_bias into the model's last layer.")
    elif remedy.name == "neighbours":
        lines.append(
            "It holds the features and labels of your rows, so keep it as private as those."
        )
    return "\n".join(lines)
