"""Diagnoses, comparisons and offsets in words, for a terminal."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pmg_dask._base.axes import describe
from pmg_dask._base.console import counted
from pmg_dask.analysis import formulas
from pmg_dask.analysis.comparison import Comparison
from pmg_dask.analysis.groups import short_names
from pmg_dask.diagnosis.classes import Diagnosis
from pmg_dask.diagnosis.remedies.logit_adjustment import Balance
from pmg_dask.report.text import columns, formatted, paragraph

_CHANGED = 5
_TO_LOOK_AT = {
    "wrong_labels": "likely wrong label",
    "near_copies": "repeated row",
    "outliers": "outlier",
    "leaks": "held-out row",
}


def classes(diagnoses: Sequence[Diagnosis], top: int) -> str:
    """For each model, its riskiest classes, and how far to trust that."""
    names = short_names([each.axes for each in diagnoses])
    blocks = []
    for name, diagnosis in zip(names, diagnoses, strict=True):
        table = diagnosis.table
        count = f"{top:,} riskiest of {len(table):,}" if top < len(table) else f"{len(table):,}"
        noun = "classes" if len(table) > 1 else "class"
        lines = [f"{name}: the {count} {noun}", _ranking(table[:top])]
        blocks.append("\n".join([*lines, "", paragraph(" ".join(remarks(diagnosis)))]))
    return "\n\n".join(blocks)


def _ranking(table: pd.DataFrame) -> str:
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
    head, *rows = columns(shown, right=["risk", "counted"])
    reasons = (textwrap.indent(paragraph(text, 94), "      ") for text in table["reason"])
    return "\n".join([f"  {head}", *(f"  {a}\n{b}" for a, b in zip(rows, reasons, strict=True))])


def remarks(diagnosis: Diagnosis) -> list[str]:
    """Sentences on what the risk rests on, how well it did, and the rows to look at."""
    table = diagnosis.table
    if table["risk"].isna().all():
        return ["There is no forecast."]
    return list(filter(None, [*_basis(diagnosis), *_record(diagnosis), _rows_to_look_at(table)]))


def _basis(diagnosis: Diagnosis) -> list[str]:
    split = diagnosis.source.axes.get("split")
    witnesses = "neighbours and logits" if diagnosis.has_logits else "neighbours"
    sentences = [
        f"The risk comes from the {witnesses} of {f'the {split} split' if split else 'the run'}."
    ]
    if not diagnosis.has_logits:
        sentences.append("Logits would sharpen it.")
    asked, rows = (np.nansum(diagnosis.mean(name)) for name in ("n_asked", "n_samples"))
    if 0 < asked < rows:
        sentences.append(
            f"A seeded sample of {asked:,.0f} of {rows:,.0f} rows was asked about, and only those "
            "are checked for wrong labels; --neighbour-rows all asks about every row."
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
        f"Against held-out accuracy it has r = {r:+.2f} ({low:+.2f} to {high:+.2f}): the riskiest "
        f"tenth of the classes is {riskiest:.0%} right, and the rest {rest:.0%}."
    ]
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


def _rows_to_look_at(table: pd.DataFrame) -> str:
    parts = [
        counted(count, noun) + (" also in the training split" if name == "leaks" else "")
        for name, noun in _TO_LOOK_AT.items()
        if (count := int(table[name].sum()))
    ]
    return f"To look at: {', '.join(parts)}; `pmg export --table rows` names them." if parts else ""


def comparison(each: Comparison) -> str:
    shared = each.shared_axes
    a, b = (
        describe({axis: value for axis, value in group.axes.items() if axis not in shared})
        for group in (each.first, each.second)
    )
    table = each.table().query("n_classes > 0")
    where = describe({axis: value for axis, value in shared.items() if value != ""})
    lines = [f"A is {a}, and B is {b}{f', at {where}' if where else ''}.", ""]
    if table.empty:
        return f"{lines[0]} They have no class in common."
    shown = {
        "measure": table["measure"],
        "A": formatted(table["mean_a"], "{:.4g}"),
        "B": formatted(table["mean_b"], "{:.4g}"),
        "B − A": formatted(table["difference"], "{:+.3g}"),
        "95% interval": _intervals(table["ci_low"], table["ci_high"], "{:+.3g}"),
    }
    if table["r_difference"].notna().any():
        shown["r in A"], shown["r in B"] = (formatted(table[x], "{:+.2f}") for x in ("r_a", "r_b"))
        shown["their difference"] = _intervals(table["r_ci_low"], table["r_ci_high"], "{:+.2f}")
    lines += columns(shown, right=["A", "B", "B − A", "r in A", "r in B"])
    note = "* The interval excludes zero. It covers other classes like these, and other seeds."
    if table[["seeds_a", "seeds_b"]].max().min() < 2:
        note = (
            "* The interval excludes zero. It covers other classes like these, but with one seed, "
            "not what another training would give."
        )
    lines += ["", paragraph(note)]
    measure = next((x for x in ("accuracy", "risk") if x in set(table["measure"])), None)
    changes = each.by_class(measure or table["measure"].iloc[0])[:_CHANGED]
    if changes["difference"].any():
        most = {"class": changes["label"].astype(str)}
        most |= {name.upper(): formatted(changes[name], "{:.3g}") for name in "ab"}
        lines += ["", f"The classes whose {changes['measure'].iloc[0]} changed most"]
        lines += [f"  {line}" for line in columns(most, right=["A", "B"])]
    return "\n".join(lines)


def balance(name: str, result: Balance, budget: float) -> str:
    """The trade-off, and what the offsets do."""
    curve = result.curve
    steps = np.isclose(curve["strength"] * 20, (curve["strength"] * 20).round())
    curve = curve[steps | curve["chosen"]]
    shown = {
        "strength": formatted(curve["strength"], "{:.3f}"),
        "expected cost": formatted(100 * curve["expected_cost"], "{:.2f}"),
        "mean": formatted(100 * curve["mean_accuracy"], "{:.1f}"),
        "worst tenth": formatted(100 * curve["worst_tenth"], "{:.1f}"),
        "riskiest tenth": formatted(100 * curve["riskiest_gain"], "{:+.1f}"),
        "": ["chosen" if each else "" for each in curve["chosen"]],
    }
    judged = "held-out" if result.judged_on_held_out else "training"
    lines = [f"{name}: accuracy in points, on {judged} rows that the offsets were not fitted to"]
    lines += [f"  {line}" for line in columns(shown, right=list(shown)[:-1])]
    return "\n".join([*lines, paragraph(balance_in_words(result, budget))])


def balance_in_words(result: Balance, budget: float) -> str:
    first, chosen = result.curve.iloc[0], result.curve[result.curve["chosen"]].iloc[0]
    fitted = "training data and held-out labels" if result.used_held_out else "training data alone"
    within = "a budget of 1 point" if budget == 1 else f"a budget of {budget:g} points"
    if not result.strength:
        verdict = f"Within {within}, {fitted} show nothing to gain, so the offsets are zero."
    else:
        worst, mean = (100 * (chosen[x] - first[x]) for x in ("worst_tenth", "mean_accuracy"))
        verdict = (
            f"Offsets for the logits, from {fitted} and {within}, change the accuracy of the worst "
            f"tenth of the classes by {worst:+.1f} points, and the mean by {mean:+.1f}."
        )
    if result.judged_on_held_out:
        return verdict
    return (
        f"{verdict} That is on rows that the model was trained on, which overstate its accuracy "
        "and understate what its weak classes lack. Held-out labels would show the real trade."
    )


def _intervals(lows: pd.Series, highs: pd.Series, form: str) -> list[str]:
    texts = []
    for low, high in zip(lows, highs, strict=True):
        text = "–" if math.isnan(low) else f"{form.format(low)} to {form.format(high)}"
        texts.append(f"{text} *" if low * high > 0 else text)
    return texts
