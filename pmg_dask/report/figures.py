"""The report's figures, drawn with Matplotlib and without pyplot's global state."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pmg_dask.analysis import Group

STYLE: Any = {
    "text.parse_math": False,  # a class may be named $x$
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def _colour(i: int) -> Any:
    return mpl.colormaps["tab10"](i % 10)


@mpl.rc_context(STYLE)
def bars(rows: Sequence[pd.DataFrame], names: Sequence[str]) -> Figure:
    """Pearson's r with its interval: a cluster of bars per measure, and a bar per model."""
    shown = np.any([each["pearson_r"].notna() for each in rows], axis=0)
    figure = Figure(figsize=(10, 4), layout="constrained")
    axes = figure.subplots()
    places, width = np.arange(shown.sum()), 0.8 / len(rows)
    for i, (each, name) in enumerate(zip(rows, names, strict=True)):
        r, low, high = each[["pearson_r", "ci_low", "ci_high"]].to_numpy(float)[shown].T
        offset = (i - (len(rows) - 1) / 2) * width
        axes.bar(places + offset, r, width, color=_colour(i), label=f" {name}")
        axes.vlines(places + offset, low, high, color="0.2", linewidth=0.8)
    axes.axhline(0, color="0.2", linewidth=0.8)
    axes.set_xticks(places, rows[0]["measure"][shown], rotation=25, ha="right")
    axes.set(ylim=(-1, 1), ylabel="Pearson r with class accuracy")
    figure.legend(loc="outside upper center", ncols=min(len(rows), 6))
    return figure


@mpl.rc_context(STYLE)
def scatter(groups: Sequence[Group], names: Sequence[str], measure: str) -> Figure:
    """Accuracy against a measure, a point per class."""
    figure = Figure(figsize=(4.6, 3.4), layout="constrained")
    axes = figure.subplots()
    for i, (group, name) in enumerate(zip(groups, names, strict=True)):
        pairs = group.pairs(measure)
        axes.scatter(pairs.values, pairs.accuracies, 12, [_colour(i)], alpha=0.6, label=f" {name}")
    axes.set(xlabel=measure, ylabel="class accuracy")
    axes.legend()
    return figure


@mpl.rc_context(STYLE)
def to_svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return text.getvalue()[text.getvalue().index("<svg") :]
