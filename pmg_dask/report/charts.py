"""The figures, as Vega-Lite specifications, for the page, Altair and the exports alike."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pandas as pd

from pmg_dask.analysis.groups import short_names
from pmg_dask.analysis.sensitivity import sensitivity_table
from pmg_dask.report.findings import HEADLINES
from pmg_dask.report.view import CURVES, ResultsView

type Spec = dict[str, Any]

BLUE, ORANGE = "#1f6fb2", "#d95f02"
NO_CLASS_CHOSEN = [{"name": "chosen", "value": None}]
# None is pale, since a pale bar is one whose interval includes zero.
_COLOURS = [BLUE, ORANGE, "#1b7f4b", "#b3261e", "#7a5195", "#8c564b", "#d6338f", "#008b9a"]
_COLOURS += ["#8a8a00", "#444444", "#15307a", "#e0a000", "#5e0f40", "#3fa800"]
_MOST_CLUSTERED = 6  # models whose bars stand side by side, and are told apart by colour
CONFIG: Spec = {
    "view": {"stroke": None},
    "axis": {"labelFontSize": 11, "titleFontSize": 11, "titleFontWeight": "normal", "grid": False},
    "legend": {
        "orient": "top",
        "labelLimit": 300,
        "columns": 6,
        "labelFontSize": 12,
        "symbolOpacity": 1,
    },
    "header": {"labelFontSize": 12, "labelFontWeight": "bold", "title": None},
}
_ZERO: Spec = {"mark": {"type": "rule", "color": "#444"}, "encoding": {"y": {"datum": 0}}}


def field(name: str, kind: str = "quantitative", **options: Any) -> Spec:
    order = {"sort": None} if kind != "quantitative" else {}  # as in the data
    return {"field": name, "type": kind, **order, **options}


def _r(name: str, title: str = "Pearson r with accuracy") -> Spec:
    return field(name, title=title, scale={"domain": [-1, 1]}, axis={"grid": True})


def _colour(name: str, values: Sequence[str]) -> Spec:
    names = list(dict.fromkeys(values))
    legend = {"labelLimit": 0, "columns": min(6, max(1, 110 // (5 + max(map(len, names)))))}
    scale = {"domain": names, "range": _COLOURS}
    return field(name, "nominal", title=None, scale=scale, legend=legend)


def chosen_class() -> list[Spec]:
    """Layers that mark and name the point of the class in the parameter `chosen`."""
    only = [{"filter": "datum.class === chosen"}]
    ring = {"type": "point", "size": 110, "color": ORANGE, "strokeWidth": 2.5, "opacity": 1}
    name = {"type": "text", "dy": -13, "color": "#9c4200", "fontWeight": "bold", "limit": 120}
    return [
        {"name": "chosen_ring", "transform": only, "mark": ring},
        {"transform": only, "mark": name, "encoding": {"text": {"field": "class"}}},
    ]


def tips(words: Sequence[str], numbers: Sequence[str]) -> list[Spec]:
    return [{"field": name} for name in words] + [field(name, format=".3~g") for name in numbers]


def _data(frame: pd.DataFrame) -> Spec:
    return {"values": json.loads(frame.to_json(orient="records", double_precision=15))}


def panels(frame: pd.DataFrame, by: str, columns: int, panel: Spec, **more: Any) -> Spec:
    facet = {
        "facet": field(by, "nominal", sort=list(dict.fromkeys(frame[by]))),
        "columns": columns,
    }
    return {"data": _data(frame), **facet, "spec": panel, **more}


def bars(view: ResultsView, controlled: bool = False) -> Spec | None:
    """The paper's chart: a cluster of bars per measure, a bar per model, a panel per dataset."""
    r, low, high = "pearson_r", "ci_low", "ci_high"
    if controlled:
        r, low, high = "partial_r", "partial_ci_low", "partial_ci_high"
    table = view.correlations
    table = table[table["lead"] & table["shown"] & table[r].notna()]
    if table.empty:
        return None
    # A model has several bars only if the order of its layers or epochs is unknown.
    unordered = {axis for each in view.leads for axis in each.unordered}
    places = table[[a for a in view.axes if a == "model" or a in unordered]].to_dict("records")
    table = table.assign(bar=short_names(places), dataset=table.get("dataset", ""))
    shown = set(table["measure"])
    order = [name for name in dict.fromkeys([*HEADLINES, *view.measures]) if name in shown]
    title = "Partial r with accuracy" if controlled else "Pearson r with accuracy"
    where = {
        "x": field("measure", "nominal", title=None, sort=order, axis={"labelAngle": -30}),
        "xOffset": field("bar", "nominal"),
    }
    hover = tips(["group", "measure"], [r, low, high, "p_holm", "n_classes"])
    faded = {"condition": {"test": f"datum.{low} * datum.{high} > 0", "value": 1}, "value": 0.4}
    table = table[["dataset", "group", "bar", "measure", r, low, high, "p_holm", "n_classes"]]
    if table["bar"].nunique() > _MOST_CLUSTERED:
        y = field("group", "nominal", title=None, axis={"labelLimit": 0})
        bar = {"x": _r(r, "r"), "y": y, "opacity": faded, "tooltip": hover}
        layers: list[Spec] = [
            {"mark": {"type": "bar", "color": BLUE}, "encoding": bar},
            {"mark": "rule", "encoding": {"x": _r(low, "r"), "x2": {"field": high}, "y": y}},
        ]
        table = table.sort_values("measure", key=lambda x: x.map(order.index), kind="stable")
        return panels(table, "measure", 4, {"width": 130, "height": {"step": 14}, "layer": layers})
    colour = _colour("bar", table["bar"])
    layers = [
        {
            "mark": "bar",
            "encoding": where
            | {"y": _r(r, title), "color": colour, "opacity": faded, "tooltip": hover},
        },
        {"mark": "rule", "encoding": where | {"y": _r(low, title), "y2": {"field": high}}},
        _ZERO,
    ]
    width = min(940, 120 + 20 * len(order) * table["bar"].nunique())
    panel = {"width": width, "height": 260, "layer": layers}
    if (table["dataset"] == "").all():
        return {"data": _data(table), **panel}
    return panels(table, "dataset", 1, panel)


def scatter(measure: str) -> Spec:
    """Accuracy against a measure with the fitted line, a point per class. It has no data yet."""
    x, y = (field(name, scale={"zero": False}) for name in (measure, "accuracy"))
    hover = tips(["class"], [measure, "accuracy"])
    points = {"type": "circle", "size": 30, "opacity": 0.6, "color": BLUE}
    return {
        "width": 205,
        "height": 165,
        "encoding": {"x": x | {"axis": {"tickCount": 5}}, "y": y},
        "layer": [
            {
                "transform": [{"regression": "accuracy", "on": measure}],
                "mark": {"type": "line", "color": "#999", "strokeWidth": 1},
            },
            {"name": "classes", "mark": points, "encoding": {"tooltip": hover}},
            *chosen_class(),
        ],
    }


def scatters(view: ResultsView, measure: str) -> Spec:
    """`scatter`, with a panel for each model."""
    rows = view.correlations.query("lead and shown and measure == @measure")
    frames = [view.points(i, measure).assign(group=view.names[i]) for i in rows["number"]]
    resolve = {"scale": {"x": "independent"}}
    return panels(
        pd.concat(frames), "group", 4, scatter(measure), resolve=resolve, params=NO_CLASS_CHOSEN
    )


def diagram() -> Spec:
    """A persistence diagram with the lines above which bars count. It has no data yet."""
    scale = {"domain": [{"expr": "start"}, {"expr": "end"}], "nice": False}
    at = {"x": field("birth", scale=scale, axis={"tickCount": 5}), "y": field("death", scale=scale)}
    line = {"type": "line", "color": "#999", "strokeWidth": 1, "clip": True}
    dashes = field("line", "nominal", title=None, legend={"orient": "bottom"})
    colour = field("seed", "nominal", legend={"orient": "bottom"})
    return {
        "width": 260,
        "height": 260,
        "params": [{"name": "start", "value": 0}, {"name": "end", "value": 1}],
        "layer": [
            {"data": {"name": "lines"}, "mark": line, "encoding": at | {"strokeDash": dashes}},
            {
                "data": {"name": "bars"},
                "mark": {"type": "circle", "size": 26, "opacity": 0.7},
                "encoding": at | {"color": colour, "tooltip": tips(["seed"], ["birth", "death"])},
            },
        ],
    }


def _lines(table: pd.DataFrame, x: Spec, line: str, y: Spec, band_of: str) -> Spec:
    """The band runs from the column `band_of`_low to `band_of`_high."""
    colour = _colour(line, table[line])
    hover = tips([line, "measure", x["field"]], [y["field"]])
    encoding = {"x": x, "y": y, "color": colour}
    along: Spec = {"tooltip": hover}
    if "step" in table:  # each model has its own order of layers, and the axis has only one
        encoding["detail"] = {"field": "stretch", "type": "nominal"}
        along["order"] = field("step")
    curve = {"mark": {"type": "line", "point": True}, "encoding": encoding | along}
    band = encoding | {"y": y | {"field": f"{band_of}_low"}, "y2": {"field": f"{band_of}_high"}}
    zero = [_ZERO] if band_of == "ci" else []
    layers = [{"mark": {"type": "area", "opacity": 0.14}, "encoding": band}, *zero, curve]
    return {"width": 190, "height": 150, "layer": layers}


def _headlines(table: pd.DataFrame) -> pd.DataFrame:
    main = table[table["measure"].isin([*HEADLINES, "purity", "variance", "nearest_mean_distance"])]
    return table if main.empty else main


def curves(view: ResultsView, axis: str, of_r: bool) -> Spec | None:
    """Along layers or epochs: the correlation, or the measure's mean over the classes."""
    if (table := view.curves(axis)).empty:
        return None
    columns = ["line", "at", "step", "stretch", "measure", "mean", "pearson_r", "ci_low", "ci_high"]
    columns += ["mean_low", "mean_high"]
    if (table := _headlines(table[table["shown"]] if of_r else table)[columns]).empty:
        return None
    steps = [*(str(value) for value in view.dataset[axis].values if value != ""), "final"]
    x = field("at", "ordinal", title=axis, sort=steps, axis={"labelOverlap": True})
    y = _r("pearson_r") if of_r else field("mean", title="mean over classes", scale={"zero": False})
    resolve = {"scale": {"y": "shared" if of_r else "independent"}}
    return panels(
        table, "measure", 4, _lines(table, x, "line", y, "ci" if of_r else "mean"), resolve=resolve
    )


def sensitivity(view: ResultsView) -> Spec | None:
    if "sensitivity" not in view.dataset.attrs:
        return None
    table = sensitivity_table(view.dataset).dropna(subset="pearson_r")
    table = table[table["n_classes"] >= table.get("n_left_out", 0)]  # format 1 lacks that column
    leading = view.correlations.query("lead").groupby("number")["group"].first()
    table = table.assign(group=leading.reindex(view.number(table)).to_numpy())
    table = _headlines(table.dropna(subset="group"))
    if table.empty:
        return None
    table = table.assign(panel=table["measure"] + " by " + table["setting"])
    x = field("value", title=None, scale={"zero": False}, axis={"tickCount": 3, "format": ".3~r"})
    panel = _lines(table, x, "group", _r("pearson_r"), "ci")
    return panels(table, "panel", 4, panel, resolve={"scale": {"x": "independent"}})


OVERVIEWS: dict[str, Callable[[ResultsView], Spec | None]] = {
    "correlations": bars,
    "partial_correlations": partial(bars, controlled=True),
    **{
        f"{what}_by_{axis}": partial(curves, axis=axis, of_r=what == "correlation")
        for axis in CURVES
        for what in ("correlation", "mean")
    },
    "sensitivity": sensitivity,
}
"""The figures that cover all the models at once. Each gives None if the study does not have it."""
