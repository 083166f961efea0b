"""The figures of a diagnosis, as Vega-Lite specifications without their data."""

from __future__ import annotations

import pandas as pd

from pmg_dask.diagnosis.classes import Diagnosis
from pmg_dask.report.charts import BLUE, ORANGE, Spec, chosen_class, field, tips
from pmg_dask.report.pictures import Picture

_MAPPED = 24


def weakest() -> Spec:
    """The risk of each `class`, in the data's order."""
    y = field("class", "nominal", title=None, axis={"labelLimit": 200})
    return {
        "width": 200,
        "height": {"step": 18},
        "mark": {"type": "bar", "color": BLUE},
        "encoding": {
            "x": field("risk", axis={"tickCount": 4}),
            "y": y,
            "tooltip": tips(["class", "rival"], ["risk"]),
        },
    }


def overlaps(diagnosis: Diagnosis) -> pd.DataFrame:
    """The shares among the classes that overlap most, ordered so that rivals stand together."""
    labels = list(map(str, diagnosis.dataset["label"].values.ravel()))
    rows = [(labels[c], *each) for c in diagnosis.table.index for each in diagnosis.rivals[c]]
    edges = pd.DataFrame(rows, columns=["class", "rival", "share"]).query("share > 0")
    edges = edges.sort_values("share", ascending=False, kind="stable")
    chains: dict[str, list[str]] = {}
    for a, b in edges[["class", "rival"]].values.tolist():
        if len(chains) + (a not in chains) + (b not in chains) > _MAPPED:
            continue
        first, second = chains.get(a, [a]), chains.get(b, [b])
        if first is not second:
            chains |= dict.fromkeys(joined := first + second, joined)
    order = {name: i for i, name in enumerate(dict.fromkeys(x for c in chains.values() for x in c))}
    edges = edges[edges["class"].isin(order) & edges["rival"].isin(order)]
    # The diagonal has no share, and puts every class on both axes, in order.
    diagonal = pd.DataFrame({"class": list(order), "rival": list(order), "share": float("nan")})
    return pd.concat([diagonal, edges], ignore_index=True) if order else edges


def overlap_map() -> Spec:
    axis = {"labelLimit": 130, "ticks": False, "domain": False, "labelPadding": 4}
    legend = {"format": ".0%", "title": "share of its neighbours", "gradientLength": 160}
    colour = field("share", scale={"scheme": "blues", "domainMin": 0}, legend=legend)
    own = {"test": "!isValid(datum.share)", "value": "#e4e7eb"}
    return {
        "width": {"step": 16},
        "height": {"step": 16},
        "view": {"stroke": "#dde2e8"},
        "mark": {"type": "rect", "invalid": None, "cursor": "pointer"},
        "encoding": {
            "x": field("rival", "nominal", title="has neighbours in", axis=axis),
            "y": field("class", "nominal", axis=axis),
            "color": colour | {"condition": own},
            "tooltip": [*tips(["class", "rival"], []), field("share", format=".1%")],
        },
    }


def picture() -> Spec:
    """Points at `x` and `y`, each of the class or of its rival."""
    scale = {"domain": [0, 255], "nice": False}
    legend = {"orient": "bottom", "direction": "vertical", "columns": 1, "labelLimit": 190}
    of = field("of", "nominal", title=None, legend=legend)
    return {
        "width": 210,
        "height": 210,
        "view": {"stroke": "#dde2e8"},
        "mark": {"type": "point", "filled": True, "size": 32, "opacity": 0.75},
        "encoding": {
            **{name: field(name, scale=scale, axis=None) for name in "xy"},
            "color": of | {"scale": {"range": [ORANGE, BLUE]}},
            "shape": of | {"scale": {"range": ["circle", "triangle-up"]}},
        },
    }


def picture_points(each: Picture, own: str, rival: str) -> pd.DataFrame:
    names = [own] * each.own + [rival] * (len(each.points) - each.own)
    return pd.DataFrame(each.points, columns=["x", "y"]).assign(of=names)


def balance_curve() -> Spec:
    """The worst tenth against the mean, as the offsets grow stronger."""

    def percent(name: str, title: str) -> Spec:
        return field(
            name,
            title=title,
            scale={"zero": False, "padding": 14, "nice": False},
            axis={"format": ".1~%", "tickCount": 5},
        )

    marked = [
        {"filter": "datum.chosen || datum.strength == 0"},
        {"calculate": "datum.chosen ? 'chosen' : 'no offsets'", "as": "name"},
    ]
    line = {"type": "line", "color": BLUE, "point": {"size": 14, "color": BLUE}}
    hover = tips([], ["strength", "mean_accuracy", "worst_tenth"])
    return {
        "width": 260,
        "height": 190,
        "encoding": {
            "x": percent("mean_accuracy", "mean accuracy"),
            "y": percent("worst_tenth", "worst tenth of the classes"),
        },
        "layer": [
            {"mark": line, "encoding": {"order": field("strength"), "tooltip": hover}},
            {
                "transform": marked,
                "mark": {"type": "circle", "size": 90, "color": ORANGE, "opacity": 1},
            },
            {
                "transform": marked,
                "mark": {
                    "type": "text",
                    "align": {"expr": "datum.chosen ? 'left' : 'right'"},
                    "dx": {"expr": "datum.chosen ? 8 : -7"},
                    "dy": {"expr": "datum.chosen ? -6 : 12"},
                },
                "encoding": {"text": {"field": "name"}},
            },
        ],
    }


def side_by_side(first: str = "a", second: str = "b") -> Spec:
    """Each class's value `a` in one model against `b` in another, with the line where they tie."""
    at = {
        "x": field("a", title=first, scale={"zero": False}, axis={"tickCount": 5}),
        "y": field("b", title=second, scale={"zero": False}, axis={"tickCount": 5}),
    }
    diagonal = {
        "transform": [{"fold": ["a", "b"]}, {"calculate": "datum.value", "as": "a"}],
        "mark": {"type": "line", "color": "#999", "strokeWidth": 1, "aria": False},
        "encoding": {"y": at["y"] | {"field": "a"}},
    }
    points = {
        "mark": {"type": "circle", "size": 36, "opacity": 0.6, "color": BLUE},
        "encoding": {"tooltip": tips(["class"], ["a", "b"])},
    }
    layers = [diagonal, points, *chosen_class()]
    return {"width": 270, "height": 270, "encoding": at, "layer": layers}
