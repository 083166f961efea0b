"""A sentence on each class: what was measured that may make it weak."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from pmg_dask._base.console import counted

_FEW_ROWS = 10
_OVERLAP = 0.05  # of a class's neighbours, from one rival
_MIXED = 0.8  # purity
_NOISY = 0.03  # of a class's labels
_HIGH = 1.15  # times the median class's, and among the highest tenth


def reasons(evidence: pd.DataFrame) -> list[str]:
    """`evidence` has a row for each of one model's classes."""
    names = [name for name in ("n_samples", "variance", "tle") if name in evidence]
    trained = evidence.loc[evidence["n_samples"] > 0, names]
    usual = trained.median().to_dict()
    high = {name: max(_HIGH * usual[name], trained[name].quantile(0.9)) for name in names}
    return [_surprise(row) + _sentence(row, usual, high) for row in evidence.to_dict("records")]


def _surprise(row: dict[str, Any]) -> str:
    if not row["is_surprise"]:
        return ""
    right, rows = round(row["accuracy"] * row["n_held_out"]), row["n_held_out"]
    return (
        f"Only {right:,} of its {rows:,} {row['accuracy_from'] or 'held-out'} rows are right, "
        "far fewer than forecast. "
    )


def _sentence(row: dict[str, Any], usual: dict[str, float], high: dict[str, float]) -> str:
    if not row["n_samples"]:
        return "It has no rows in the split that the risk comes from."
    if math.isnan(row["risk"]):
        return f"It has no risk: {'purity ' + row['note'] if row['note'] else 'not computed yet'}."
    *others, last = list(_findings(row, usual, high)) or [""]
    if not last:
        nothing = "Nothing else" if row["is_surprise"] else "Nothing"
        return f"{nothing} stands out: {row['purity']:.0%} of its neighbours are its own."
    return f"It {', '.join(others)}{' and ' if others else ''}{last}."


def _findings(
    row: dict[str, Any], usual: dict[str, float], high: dict[str, float]
) -> Iterator[str]:
    n = row["n_samples"]
    if n <= _FEW_ROWS or 2 * n < usual["n_samples"]:
        median = f" (the median class has {usual['n_samples']:,.0f})"
        yield f"has only {counted(n, 'row')}{median if n < usual['n_samples'] else ''}"
    if row["label_noise"] >= _NOISY and row["wrong_labels"]:
        is_mostly_one = 2 * row["share"] > row["label_noise"]
        mostly = f", mostly {row['belongs_to']!r}" if is_mostly_one else ""
        yield f"has labels that are likely wrong (about {row['label_noise']:.0%}{mostly})"
    if row["rival_share"] >= _OVERLAP:
        yield f"overlaps {str(row['rival'])!r} ({row['rival_share']:.0%} of its neighbours)"
    elif row["purity"] < _MIXED:
        yield f"is mixed with other classes ({row['purity']:.0%} of its neighbours are its own)"
    if row["clusters"] >= 1.5:
        yield f"falls into {math.floor(row['clusters'] + 0.5)} separate clusters"
    if "variance" in high and row["variance"] >= high["variance"] > 0 < usual["variance"]:
        yield f"is spread out ({row['variance'] / usual['variance']:.1f} times the median variance)"
    if "tle" in high and row["tle"] >= high["tle"]:
        yield f"has a high dimension ({row['tle']:.1f}, against a median of {usual['tle']:.1f})"
