"""A parallax result as one figure, and as one HTML file."""

import io
import math
import os
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pmg_dask.parallax import Result, Stability
from pmg_dask.parallax.result import KINDS, Diagram, scale
from pmg_dask.parallax.witnesses import witnesses
from pmg_dask.report.html import render

STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_DATA, _MODEL, _DETOUR, _LOW, _HIGH = "#1f6fb2", "#d95f02", "#7a5195", "#1b7f4b", "#b3261e"
_TITLES = "H0: clusters", "H1: loops", "H2: cavities"
_MOST_BARS = 2000  # per diagram and dimension; the rest lie along the diagonal
_MOST_ROWS = 20


@mpl.rc_context(STYLE)
def diagrams(result: Result) -> Figure:
    """Draw the data's and the model's persistence diagrams over each other.

    Parameters
    ----------
    result : Result
        What `pmg_dask.parallax.check` returned.

    Returns
    -------
    matplotlib.figure.Figure
        A panel for each dimension.

    Examples
    --------
    >>> from pmg_dask.report.parallax import diagrams
    >>> import numpy as np
    >>> from pmg_dask.parallax import check
    >>> angles = np.arange(60) * 2 * np.pi / 60
    >>> x = np.column_stack([np.cos(angles), np.sin(angles)])
    >>> def ring(points):
    ...     return np.linalg.norm(points, axis=1) >= 0.8
    >>> len(diagrams(check(x, ring)).axes)
    3
    """
    shown: list[tuple[Diagram, str, dict[str, Any]]] = [
        (result.rips, "data (Rips)", {"marker": "o", "facecolors": "none", "edgecolors": _DATA}),
        (result.parallax, "model (parallax)", {"marker": "x", "color": _MODEL, "s": 20}),
    ]
    if result.diagonal:
        style = {"facecolors": "none", "edgecolors": _DETOUR, "s": 20}
        shown += [
            (result.diagonal.lower, "diagonal path, from below", style | {"marker": "^"}),
            (result.diagonal.upper, "diagonal path, from above", style | {"marker": "v"}),
        ]
    values = np.concatenate([bars.ravel() for diagram, *_ in shown for bars in diagram])
    end = max(values[np.isfinite(values)].max(), result.lambda_hi) or result.survey.edges.extent
    figure = Figure(figsize=(max(7, 3.6 * len(result.rips)), 4.4), layout="constrained")
    for dim, axes in enumerate(figure.subplots(1, len(result.rips), squeeze=False)[0]):
        _frame(axes, result, end)
        axes.set_title(_TITLES[dim])
        for diagram, name, style in shown:
            births, deaths = np.minimum(diagram[dim][:_MOST_BARS], 1.12 * end).T
            axes.scatter(births, deaths, label=name, linewidths=1, zorder=3, **({"s": 42} | style))
        long = np.array([(f.birth, f.death) for f in result.features if f.dim == dim])
        births, deaths = np.minimum(long.reshape(-1, 2)[:_MOST_BARS], 1.12 * end).T
        axes.scatter(
            births, deaths, s=190, c="none", marker="s", edgecolors="0.15", label="feature"
        )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def _frame(axes: Axes, result: Result, end: float) -> None:
    """The diagonal, a line for ∞, the two scales, and the corner where features are matched."""
    low, high, start, top = result.lambda_lo, result.lambda_hi, -0.05 * end, 1.2 * end
    axes.plot([start, top], [start, top], color="0.75", linewidth=0.8)
    axes.axhline(1.12 * end, color="0.75", linewidth=0.8, linestyle=":")
    axes.axvline(low, color=_LOW, linewidth=1, linestyle="--", label=f"λ_lo = {scale(low)}")
    axes.axhline(high, color=_HIGH, linewidth=1, linestyle="--", label=f"λ_hi = {scale(high)}")
    corner = "born by λ_lo, dying after λ_hi"
    axes.fill_between([start, low], high, top, color=_LOW, alpha=0.08, linewidth=0, label=corner)
    axes.set(xlim=(start, top), ylim=(start, top), aspect="equal")
    axes.set(xlabel="birth radius", ylabel="death radius")
    ticks = [tick for tick in axes.get_yticks() if 0 <= tick <= 1.03 * end]
    axes.set_xticks(ticks, [f"{tick:.4g}" for tick in ticks])
    axes.set_yticks([*ticks, 1.12 * end], [*(f"{tick:.4g}" for tick in ticks), "∞"])


@mpl.rc_context(STYLE)
def to_svg(figure: Figure) -> str:
    """Turn a figure into SVG that a page or a notebook can hold, with its text kept as text.

    Parameters
    ----------
    figure : matplotlib.figure.Figure
        Such as that of `diagrams`.

    Returns
    -------
    str
        One ``svg`` element.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from pmg_dask.report.parallax import to_svg
    >>> to_svg(Figure()).startswith("<svg")
    True
    """
    text = io.StringIO()
    anonymous = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(text, format="svg", metadata=anonymous, bbox_inches="tight")
    return text.getvalue()[text.getvalue().index("<svg") :]


def write_report(
    result: Result,
    path: str | os.PathLike[str],
    subject: str = "",
    stability: Stability | None = None,
) -> None:
    """Write the result of a check as one HTML file that works offline.

    Parameters
    ----------
    result : Result
        What `pmg_dask.parallax.check` returned.
    path : path
        The file to write.
    subject : str, optional
        Which data and which model it is about.
    stability : Stability, optional
        What `pmg_dask.parallax.stability` returned.

    Returns
    -------
    None

    Examples
    --------
    >>> from pathlib import Path
    >>> from pmg_dask.report.parallax import write_report
    >>> import numpy as np
    >>> from pmg_dask.parallax import check
    >>> angles = np.arange(60) * 2 * np.pi / 60
    >>> x = np.column_stack([np.cos(angles), np.sin(angles)])
    >>> def ring(points):
    ...     return np.linalg.norm(points, axis=1) >= 0.8
    >>> write_report(check(x, ring), "parallax.html")
    >>> "The model keeps" in Path("parallax.html").read_text("utf-8")
    True
    """
    voids = sorted(result.voids, key=lambda v: (v.rips_death - v.parallax_death, -v.rips_death))
    shown = witnesses(result, _MOST_ROWS)
    numbers: dict[tuple[int, int], list[int]] = {}
    for number, each in enumerate(shown, 1):
        if each and not math.isnan(each.fraction):
            numbers.setdefault((each.row_a, each.row_b), []).append(number)
    leaving = [*result.leaving(_MOST_ROWS).itertuples(), *filter(None, shown)]
    pairs = {(x.row_a, x.row_b): x for x in leaving if not math.isnan(x.fraction)}
    html = render(
        "parallax.html",
        result=result,
        subject=subject,
        stability=stability and repr(stability),
        figure=to_svg(diagrams(result)),
        voids=voids[:_MOST_ROWS],
        witnesses=shown,
        pairs=[(pair, numbers.get(rows, [])) for rows, pair in pairs.items()],
        settings=result.survey.options.model_dump(exclude_none=True),
        most=_MOST_ROWS,
        kinds=KINDS,
        scale=scale,
    )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(html, encoding="utf-8")
