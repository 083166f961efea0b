"""Diagnoses in words, for a terminal."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pmg_dask._base.console import counted, listed
from pmg_dask.analysis import formulas
from pmg_dask.analysis.groups import short_names
from pmg_dask.diagnosis.classes import Diagnosis, split_of
from pmg_dask.report.text import columns, formatted, paragraph

_OTHER_SPLITS = 4
_TO_LOOK_AT = {
    "wrong_labels": "likely wrong label",
    "near_copies": "repeated row",
    "outliers": "outlier",
    "leaks": "held-out row",
}


def classes(diagnoses: Sequence[Diagnosis], top: int) -> str:
    """For each model, its weakest classes, and how far to trust that."""
    names = short_names([each.axes for each in diagnoses])
    blocks = []
    for name, diagnosis in zip(names, diagnoses, strict=True):
        table = diagnosis.table
        worst = "weakest" if table["estimate"].notna().any() else "riskiest"
        count = f"{top:,} {worst} of {len(table):,}" if top < len(table) else f"{len(table):,}"
        lines = [f"{name}: the {count} {'classes' if len(table) > 1 else 'class'}"]
        lines += [paragraph(warning)] if (warning := contradiction(diagnosis)) else []
        lines += [_ranking(diagnosis, top), "", paragraph(" ".join(remarks(diagnosis)))]
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def contradiction(diagnosis: Diagnosis) -> str:
    """What the held-out labels say against the forecast, which comes before all else."""
    table, estimates = diagnosis.table, diagnosis.estimates
    if diagnosis.shares_rows:
        return ""
    sentences = []
    if surprises := table["label"][estimates.is_surprise[table.index]].astype(str).tolist():
        sentences.append(
            f"The {_judged_on(diagnosis)} labels contradict the forecast for {listed(surprises)}: "
            "far fewer rows are right than the training data suggest."
        )
    accuracies_differ = table["estimate_high"].min() < table["estimate_low"].max()
    if (r := table["forecast_r"].iloc[0]) > 0 and accuracies_differ:
        sentences.append(
            f"The {_judged_on(diagnosis)} labels contradict the forecast (r = {r:+.2f}): go by "
            "the estimate, and not by the risk."
        )
    return " ".join(sentences)


def _judged_on(diagnosis: Diagnosis) -> str:
    """The split whose accuracy counts. A table of accuracies is of none."""
    judge = diagnosis.held_out[0]
    return (judge.same_rows and split_of(judge)) or "held-out"


def _ranking(diagnosis: Diagnosis, top: int) -> str:
    table = diagnosis.table[:top]
    shown = {"class": table["label"].astype(str), "risk": formatted(table["risk"], "{:.3f}")}
    shown["rival"] = ["–" if pd.isna(name) else str(name) for name in table["rival"]]
    if table["estimate"].notna().any():
        shown["counted"] = formatted(table["accuracy"], "{:.0%}")
        estimates = formatted(table["estimate"], "{:.0%}")
        ends = table[["estimate_low", "estimate_high"]].values.tolist()
        shown["estimate"] = [
            text if math.isnan(low) else f"{text} ({low:.0%} to {high:.0%})"
            for text, (low, high) in zip(estimates, ends, strict=True)
        ]
    others = [split_of(each) or "unnamed" for each in diagnosis.held_out[1:_OTHER_SPLITS]]
    shown |= {f"on {name}": formatted(table[f"accuracy_{name}"], "{:.0%}") for name in others}
    head, *rows = columns(shown, right=["risk", "counted", *(f"on {name}" for name in others)])
    reasons = (textwrap.indent(paragraph(text, 94), "      ") for text in table["reason"])
    return "\n".join([f"  {head}", *(f"  {a}\n{b}" for a, b in zip(rows, reasons, strict=True))])


def remarks(diagnosis: Diagnosis) -> list[str]:
    """Sentences on what the risk rests on, how well it did, and the rows to look at."""
    table = diagnosis.table
    if table["risk"].isna().all():
        return ["There is no forecast."]
    return [*_basis(diagnosis), *_accuracies(diagnosis), *_record(diagnosis), *_flagged(diagnosis)]


def _basis(diagnosis: Diagnosis) -> list[str]:
    split = diagnosis.source.axes.get("split")
    witnesses = "embeddings and logits" if diagnosis.has_logits else "embeddings"
    sentences = [
        f"The risk comes from the {witnesses} of {f'the {split} split' if split else 'the run'}."
    ]
    asked, rows = (np.nansum(diagnosis.mean(name)) for name in ("n_asked", "n_samples"))
    if 0 < asked < rows:
        sentences.append(
            f"A seeded sample of {asked:,.0f} of {rows:,.0f} rows was asked about, and only those "
            "are checked for wrong labels; --neighbour-rows all asks about every row."
        )
    return sentences


def _accuracies(diagnosis: Diagnosis) -> list[str]:
    """Which split the accuracy is of, with any others beside it."""
    if not diagnosis.counts.total.any():
        return []
    table, (_, total, effective) = diagnosis.table, diagnosis.counts
    names = [split_of(each) or "unnamed" for each in diagnosis.held_out[1:]]
    others = [f"{table[f'accuracy_{name}'].mean():.0%} on {name}" for name in names]
    beside = f", against {', '.join(others)}" if others else ""
    sentences = [
        f"Accuracy is counted on the {_judged_on(diagnosis)} rows, where the classes' mean is "
        f"{table['accuracy'].mean():.0%}{beside}."
    ]
    if effective.sum() < 0.9 * total.sum():
        sentences.append(
            f"Those {total.sum():,.0f} rows repeat or come in groups, so the intervals count them "
            f"as {effective.sum():,.0f}."
        )
    return sentences


def _record(diagnosis: Diagnosis) -> list[str]:
    """How well the forecast did."""
    pairs = diagnosis.forecast
    if not len(pairs.classes):
        return ["With no held-out labels, there is a ranking and no accuracy."]
    if obstacle := pairs.obstacle("the risk"):
        return [f"The forecast cannot be judged: {obstacle}."]
    r = pairs.pearson()
    low, high = formulas.interval(r, len(pairs.classes))
    order, tenth = np.argsort(-pairs.values), max(1, len(pairs.classes) // 10)
    riskiest, rest = (pairs.accuracies[each].mean() for each in np.split(order, [tenth]))
    sentences = [
        f"Against that accuracy the risk has r = {r:+.2f} ({low:+.2f} to {high:+.2f}): the "
        f"riskiest tenth of the classes is {riskiest:.0%} right, and the rest {rest:.0%}."
    ]
    if not diagnosis.counts.total.any():
        sentences.insert(0, "The held-out accuracy was given as a table.")
    if high >= 0:
        sentences.append("So these labels do not show that it works here.")
    hits, confused = diagnosis.rival_hits()
    if confused:
        sentences.append(
            f"The rival is the commonest confusion for {hits:,} of the {confused:,} classes that "
            "have any."
        )
    if diagnosis.shares_rows:
        sentences.append(
            "Both come from the same rows, which flatters the forecast: import the training split."
        )
    return sentences


def _flagged(diagnosis: Diagnosis) -> list[str]:
    """The rows to look at, in every split."""
    parts = []
    for name, noun in _TO_LOOK_AT.items():
        by_split = {x: int(n.sum()) for x, n in diagnosis.flagged[name].items() if n.any()}
        if by_split:
            text = counted(sum(by_split.values()), noun)
            text += " also in the training split" if name == "leaks" else ""
            each = ", ".join(f"{n:,} in {split or 'unnamed'}" for split, n in by_split.items())
            parts.append(f"{text} ({each})" if len(diagnosis.splits) > 1 else text)
    if not parts:
        return []
    per_seed = ", for each seed on average" if len(diagnosis.source.seeds) > 1 else ""
    sentences = [f"To look at{per_seed}: {', '.join(parts)}; `pmg export --table rows` names them."]
    table = diagnosis.table
    if table["wrong_labels"].any():
        noise = (table["label_noise"] * table["n_samples"]).sum() / table["n_samples"].sum()
        whose = f"{split_of(diagnosis.source)} labels".strip()
        sentences += [f"About {noise:.0%} of the {whose} are likely wrong."] * bool(noise >= 0.01)
        sentences.append("A hard row looks the same, so check a label before you change it.")
    return sentences
