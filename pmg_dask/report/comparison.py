"""A comparison in words, for a terminal."""

import math

import pandas as pd

from pmg_dask._base.axes import describe
from pmg_dask.analysis.comparison import Comparison
from pmg_dask.report.text import columns, formatted, paragraph

_CHANGED = 5


def comparison(each: Comparison, accuracy_changes: pd.DataFrame) -> str:
    shared = each.shared_axes
    a, b = (
        describe({axis: value for axis, value in group.axes.items() if axis not in shared})
        for group in (each.first, each.second)
    )
    table = each.table().query("n_classes > 0")
    where = describe({axis: value for axis, value in shared.items() if value != ""})
    opening = f"A is {a}, and B is {b}{f', at {where}' if where else ''}."
    if table.empty:
        return f"{opening} They have no class in common."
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
    lines = [paragraph(" ".join([opening, *_basis(each, len(accuracy_changes) > 0)])), ""]
    lines += columns(shown, right=["A", "B", "B − A", "r in A", "r in B"])
    note = "* The interval excludes zero. It covers other classes like these, and other seeds."
    if table[["seeds_a", "seeds_b"]].max().min() < 2:
        note = (
            "* The interval excludes zero. It covers other classes like these, but with one seed, "
            "not what another training would give."
        )
    lines += ["", paragraph(note)]
    measure = "risk" if "risk" in set(table["measure"]) else table["measure"].iloc[0]
    changes = accuracy_changes if len(accuracy_changes) else each.by_class(measure)
    return "\n".join([*lines, *_most_changed(changes)])


def _basis(each: Comparison, has_accuracy: bool) -> list[str]:
    sentences, (a, b) = [], each.splits
    if has_accuracy and (a or b):
        which = a if a == b else f"{a or 'the run'} for A, and on {b or 'the run'} for B"
        sentences.append(f"Accuracy is on {which}.")
    if each.points:
        sentences.append(f"Both were measured again at one size, {each.points:,} points a class.")
    if each.unequal:
        sentences.append(f"There is no difference in {', '.join(sorted(each.unequal))}:")
        sentences.append(f"{each.UNEQUAL}.")
    return sentences


def _most_changed(changes: pd.DataFrame) -> list[str]:
    """Those whose intervals exclude zero come first."""
    if not changes["difference"].fillna(0).any():
        return []
    has_intervals = "ci_low" in changes and changes["ci_low"].notna().any()
    title = f"The classes whose {changes['measure'].iloc[0]} changed most"
    if has_intervals:
        is_clear = changes["ci_low"] * changes["ci_high"] > 0
        title += f" (for {is_clear.sum():,} of {len(changes):,}, by more than chance)"
        changes = pd.concat([changes[is_clear], changes[~is_clear]])
    changes = changes[:_CHANGED]
    shown = {"class": changes["label"].astype(str)}
    shown |= {name.upper(): formatted(changes[name], "{:.3g}") for name in "ab"}
    if has_intervals:
        heading = "95% interval, for all classes at once"
        shown[heading] = _intervals(changes["ci_low"], changes["ci_high"], "{:+.2f}")
    return ["", title, *(f"  {line}" for line in columns(shown, right=["A", "B"]))]


def _intervals(lows: pd.Series, highs: pd.Series, form: str) -> list[str]:
    texts = []
    for low, high in zip(lows, highs, strict=True):
        text = "–" if math.isnan(low) else f"{form.format(low)} to {form.format(high)}"
        texts.append(f"{text} *" if low * high > 0 else text)
    return texts
