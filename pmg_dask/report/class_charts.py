"""The figures of a diagnosis: one panel for the page to fill, or one for each model with data."""

from collections.abc import Callable, Sequence

import pandas as pd

from pmg_dask.diagnosis.classes import Diagnosis
from pmg_dask.report.charts import (
    BLUE,
    NO_CLASS_CHOSEN,
    ORANGE,
    Spec,
    chosen_class,
    field,
    panels,
    tips,
)
from pmg_dask.report.report_data import ReportData

_RANKED, _DRAWN, _MAPPED = 15, 4, 24  # classes
_BARS = 300  # of each seed, the longest
_APART = {"scale": dict.fromkeys(["x", "y", "color", "shape"], "independent")}


def _panels(frames: list[pd.DataFrame], columns: int, panel: Spec, resolve: Spec) -> Spec | None:
    frames = [frame for frame in frames if len(frame)]
    if not frames:
        return None
    return panels(pd.concat(frames), "panel", columns, panel, resolve=resolve)


def weakest(report: ReportData, classes: Sequence[str]) -> Spec | None:
    frames = []
    for name, each in report.view.diagnoses.items():
        table = each.table.assign(panel=name, **{"class": each.table["label"].astype(str)})
        table = table[table["class"].isin(classes)] if classes else table[:_RANKED]
        frames.append(table[["panel", "class", "rival", "risk"]])
    encoding = {
        "x": field("risk", axis={"tickCount": 4}),
        "y": field("class", "nominal", title=None, axis={"labelLimit": 200}),
        "tooltip": tips(["class", "rival"], ["risk"]),
    }
    mark = {"type": "bar", "color": BLUE}
    panel = {"width": 200, "height": {"step": 18}, "mark": mark, "encoding": encoding}
    return _panels(frames, 3, panel, _APART)


def overlap_shares(diagnosis: Diagnosis) -> pd.DataFrame:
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


def overlaps(report: ReportData, classes: Sequence[str]) -> Spec | None:
    frames = [overlap_shares(x).assign(panel=name) for name, x in report.view.diagnoses.items()]
    return _panels(frames, 2, overlap_map(), _APART)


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


def pictures(report: ReportData, classes: Sequence[str]) -> Spec | None:
    frames, columns = [], _DRAWN
    for name, diagnosis in report.view.diagnoses.items():
        labels = classes or diagnosis.table["label"].astype(str).tolist()[:_DRAWN]
        by_layer = report.pictures(diagnosis, labels)
        columns = len(by_layer) if len(by_layer) > 1 else columns
        for label in labels:
            for layer, by_class in by_layer.items():
                if label in by_class:
                    points, own = by_class[label]
                    rival = diagnosis.rivals[report.view.labels.index(label)][0][0]
                    of = [label] * own + [rival] * (len(points) - own)
                    title = ", ".join(filter(None, [name, layer, label]))
                    frames.append(
                        pd.DataFrame(points, columns=["x", "y"]).assign(of=of, panel=title)
                    )
    return _panels(frames, columns, picture(), _APART)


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


def balance(report: ReportData, classes: Sequence[str]) -> Spec | None:
    balances = {name: report.balance(each) for name, each in report.view.diagnoses.items()}
    frames = [x.curve.assign(panel=name) for name, x in balances.items() if not isinstance(x, str)]
    return _panels(frames, 3, balance_curve(), _APART)


def diagrams(report: ReportData, classes: Sequence[str]) -> Spec | None:
    """Of each model's riskiest classes, or else of its least accurate."""
    if (bars := report.bars(_BARS)).empty:
        return None
    view, frames = report.view, []
    for number in view.leading:
        table = view.classes(number)
        order = ("risk", False) if "risk" in table else ("accuracy", True)
        ranked = table.sort_values(order[0], ascending=order[1], kind="stable")["class"][:_DRAWN]
        own = bars
        for axis, value in view.groups[number].axes.items():
            own = own[own[axis] == value]
        for label in classes or ranked:
            points = own.loc[own["label"].astype(str) == label, ["seed", "birth", "death"]]
            frames.append(points.assign(panel=f"{view.names[number]}, {label}"))
    at = {
        "x": field("birth", scale={"zero": False}, axis={"tickCount": 4}),
        "y": field("death", title="death", scale={"zero": False}, axis={"tickCount": 4}),
    }
    dots = {"mark": {"type": "circle", "size": 18}, "encoding": {"color": field("seed", "nominal")}}
    panel = {"width": 180, "height": 180, "encoding": at, "layer": [_diagonal(at), dots]}
    return _panels(frames, _DRAWN, panel, {"scale": {"x": "independent", "y": "independent"}})


def _diagonal(at: Spec) -> Spec:
    """A layer with the line where the encodings `x` and `y` are equal, as far as the data reach."""
    x, y = at["x"]["field"], at["y"]["field"]
    return {
        "transform": [{"fold": [x, y]}, {"calculate": "datum.value", "as": x}],
        "mark": {"type": "line", "color": "#999", "strokeWidth": 1, "aria": False},
        "encoding": {"y": at["y"] | {"field": x}},
    }


def one_against_another(first: str = "a", second: str = "b") -> Spec:
    """Each class's value `a` in one model against `b` in another, with the line where they tie."""
    at = {
        "x": field("a", title=first, scale={"zero": False}, axis={"tickCount": 5}),
        "y": field("b", title=second, scale={"zero": False}, axis={"tickCount": 5}),
    }
    points = {
        "mark": {"type": "circle", "size": 36, "opacity": 0.6, "color": BLUE},
        "encoding": {"tooltip": tips(["class"], ["a", "b"])},
    }
    layers = [_diagonal(at), points, *chosen_class()]
    return {"width": 270, "height": 270, "encoding": at, "layer": layers}


def side_by_side(report: ReportData, classes: Sequence[str]) -> Spec | None:
    """Each class's accuracy in the first model, against that in each other."""
    view = report.view
    first, *others = (each.groups[0] for each in view.leads)
    a, *tables = (view.classes(i)[["class", "accuracy"]].dropna() for i in (first, *others))
    frames = [
        a.merge(b, on="class").set_axis(["class", "a", "b"], axis=1).assign(panel=view.names[i])
        for i, b in zip(others, tables, strict=True)
    ]
    panel = one_against_another(f"accuracy of {view.names[first]}", "accuracy")
    spec = _panels(frames, 3, panel, {})
    return spec and spec | {"params": NO_CLASS_CHOSEN}


FIGURES: dict[str, Callable[[ReportData, Sequence[str]], Spec | None]] = {
    each.__name__: each for each in (weakest, overlaps, balance, pictures, diagrams, side_by_side)
}
