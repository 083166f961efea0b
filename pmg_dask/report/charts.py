"""The figures, as Vega-Lite specifications, for the page, Altair and the exports alike."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, TypeAlias

import pandas as pd

from pmg_dask.analysis.groups import short_names
from pmg_dask.analysis.sensitivity import sensitivity_table
from pmg_dask.report.findings import HEADLINES
from pmg_dask.report.view import CURVES, ResultsView

Spec: TypeAlias = dict[str, Any]

BLUE = "#1f6fb2"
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


def _field(name: str, kind: str = "quantitative", **options: Any) -> Spec:
    order = {"sort": None} if kind != "quantitative" else {}  # as in the data
    return {"field": name, "type": kind, **order, **options}


def _r(name: str, title: str = "Pearson r with accuracy") -> Spec:
    return _field(name, title=title, scale={"domain": [-1, 1]}, axis={"grid": True})


def _colour(name: str, values: Sequence[str]) -> Spec:
    names = list(dict.fromkeys(values))
    scale = {"domain": names, "scheme": "tableau10" if len(names) <= 10 else "tableau20"}
    return _field(name, "nominal", title=None, scale=scale)


def _tips(words: Sequence[str], numbers: Sequence[str]) -> list[Spec]:
    return [{"field": name} for name in words] + [_field(name, format=".3~g") for name in numbers]


def _data(frame: pd.DataFrame) -> Spec:
    return {"values": json.loads(frame.to_json(orient="records", double_precision=15))}


def _panels(frame: pd.DataFrame, by: str, columns: int, panel: Spec, **more: Any) -> Spec:
    facet = {
        "facet": _field(by, "nominal", sort=list(dict.fromkeys(frame[by]))),
        "columns": columns,
    }
    return {"data": _data(frame), **facet, "spec": panel, **more}


def bars(view: ResultsView, partial: bool = False) -> Spec | None:
    """The paper's chart: a cluster of bars per measure, a bar per model, a panel per dataset."""
    r, low, high = "pearson_r", "ci_low", "ci_high"
    if partial:
        r, low, high = "partial_r", "partial_ci_low", "partial_ci_high"
    table = view.correlations
    table = table[table["lead"] & table["shown"] & table[r].notna()]
    if table.empty:
        return None
    # A model has several bars only if the order of its layers or epochs is unknown.
    unordered = {axis for each in view.leads for axis in each.unordered}
    places = table[[a for a in view.axes if a == "model" or a in unordered]].to_dict("records")
    table = table.assign(bar=short_names(places), dataset=table.get("dataset", ""))
    order = [
        name for name in dict.fromkeys([*HEADLINES, *view.measures]) if name in {*table["measure"]}
    ]
    title = "Partial r with accuracy" if partial else "Pearson r with accuracy"
    where = {
        "x": _field("measure", "nominal", title=None, sort=order, axis={"labelAngle": -30}),
        "xOffset": _field("bar", "nominal"),
    }
    tips = _tips(["group", "measure"], [r, low, high, "p_holm", "n_classes"])
    faded = {"condition": {"test": f"datum.{low} * datum.{high} > 0", "value": 1}, "value": 0.4}
    colour = _colour("bar", table["bar"])
    layers = [
        {
            "mark": "bar",
            "encoding": where
            | {"y": _r(r, title), "color": colour, "opacity": faded, "tooltip": tips},
        },
        {"mark": "rule", "encoding": where | {"y": _r(low, title), "y2": {"field": high}}},
        _ZERO,
    ]
    width = min(1000, 120 + 20 * len(order) * table["bar"].nunique())
    panel = {"width": width, "height": 260, "layer": layers}
    table = table[["dataset", "group", "bar", "measure", r, low, high, "p_holm", "n_classes"]]
    if (table["dataset"] == "").all():
        return {"data": _data(table), **panel}
    return _panels(table, "dataset", 1, panel)


def scatter(measure: str) -> Spec:
    """Accuracy against a measure with the fitted line, a point per class. It has no data yet."""
    x, y = (_field(name, scale={"zero": False}) for name in (measure, "accuracy"))
    tips = _tips(["class"], [measure, "accuracy"])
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
            {"mark": points, "encoding": {"tooltip": tips}},
        ],
    }


def scatters(view: ResultsView, measure: str) -> Spec:
    """`scatter`, with a panel for each model."""
    rows = view.correlations.query("lead and shown and measure == @measure")
    frames = [view.points(i, measure).assign(group=view.names[i]) for i in rows["number"]]
    resolve = {"scale": {"x": "independent"}}
    return _panels(pd.concat(frames), "group", 4, scatter(measure), resolve=resolve)


def diagram() -> Spec:
    """A persistence diagram with the lines above which bars count. It has no data yet."""
    scale = {"domain": [{"expr": "start"}, {"expr": "end"}], "nice": False}
    at = {"x": _field("birth", scale=scale), "y": _field("death", scale=scale)}
    line = {"type": "line", "color": "#999", "strokeWidth": 1, "clip": True}
    dashes = _field("line", "nominal", title=None, legend={"orient": "bottom"})
    colour = _field("seed", "nominal", legend={"orient": "bottom"})
    return {
        "width": 340,
        "height": 340,
        "params": [{"name": "start", "value": 0}, {"name": "end", "value": 1}],
        "layer": [
            {"data": {"name": "lines"}, "mark": line, "encoding": at | {"strokeDash": dashes}},
            {
                "data": {"name": "bars"},
                "mark": {"type": "circle", "size": 26, "opacity": 0.7},
                "encoding": at | {"color": colour, "tooltip": _tips(["seed"], ["birth", "death"])},
            },
        ],
    }


def _lines(table: pd.DataFrame, x: Spec, line: str, y: Spec, intervals: bool) -> Spec:
    colour = _colour(line, table[line])
    tips = _tips([line, "measure", x["field"]], [y["field"]])
    encoding = {"x": x, "y": y, "color": colour}
    if "step" in table:
        encoding |= {"detail": _field("stretch", "nominal")}
    layers: list[Spec] = [
        {"mark": {"type": "line", "point": True}, "encoding": encoding | {"tooltip": tips}}
    ]
    if "step" in table:  # each model has its own order of layers, and the axis has only one
        layers[0]["encoding"] |= {"order": _field("step")}
    if intervals:
        band = encoding | {"y": y | {"field": "ci_low"}, "y2": {"field": "ci_high"}}
        layers = [{"mark": {"type": "area", "opacity": 0.12}, "encoding": band}, _ZERO, *layers]
    return {"width": 190, "height": 150, "layer": layers}


def _headlines(table: pd.DataFrame) -> pd.DataFrame:
    main = table[table["measure"].isin([*HEADLINES, "variance", "nearest_mean_distance"])]
    return table if main.empty else main


def curves(view: ResultsView, axis: str, of_r: bool) -> Spec | None:
    """Along layers or epochs: the correlation, or the measure's mean over the classes."""
    if (table := view.curves(axis)).empty:
        return None
    columns = ["line", "at", "step", "stretch", "measure", "mean", "pearson_r", "ci_low", "ci_high"]
    if (table := _headlines(table[table["shown"]] if of_r else table)[columns]).empty:
        return None
    steps = [*(str(value) for value in view.dataset[axis].values if value != ""), "final"]
    x = _field("at", "ordinal", title=axis, sort=steps, axis={"labelOverlap": True})
    y = (
        _r("pearson_r")
        if of_r
        else _field("mean", title="mean over classes", scale={"zero": False})
    )
    resolve = {"scale": {"y": "shared" if of_r else "independent"}}
    return _panels(table, "measure", 4, _lines(table, x, "line", y, of_r), resolve=resolve)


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
    x = _field("value", title=None, scale={"zero": False}, axis={"tickCount": 3})
    panel = _lines(table, x, "group", _r("pearson_r"), intervals=True)
    return _panels(table, "panel", 4, panel, resolve={"scale": {"x": "independent"}})


def overviews(view: ResultsView) -> dict[str, Spec]:
    """The figures that cover all the models at once, where the study has them."""
    specs = {"correlations": bars(view), "partial_correlations": bars(view, partial=True)}
    for axis in CURVES:
        specs[f"correlation_by_{axis}"] = curves(view, axis, of_r=True)
        specs[f"mean_by_{axis}"] = curves(view, axis, of_r=False)
    specs["sensitivity"] = sensitivity(view)
    return {name: spec for name, spec in specs.items() if spec}
