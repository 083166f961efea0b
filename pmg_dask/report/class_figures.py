"""The figures of a diagnosis with their data, and a panel for each model."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import pandas as pd

from pmg_dask.report import charts, class_charts
from pmg_dask.report.charts import Spec
from pmg_dask.report.report_data import ReportData

_RANKED, _DRAWN = 15, 4
_BARS = 300  # of each seed, the longest
_APART = {"scale": dict.fromkeys(["x", "y", "color", "shape"], "independent")}


def _panels(frames: list[pd.DataFrame], columns: int, panel: Spec, resolve: Spec) -> Spec | None:
    frames = [frame for frame in frames if len(frame)]
    if not frames:
        return None
    return charts.panels(pd.concat(frames), "panel", columns, panel, resolve=resolve)


def weakest(report: ReportData, classes: Sequence[str]) -> Spec | None:
    frames = []
    for name, each in report.diagnoses.items():
        table = each.table.assign(panel=name, **{"class": each.table["label"].astype(str)})
        table = table[table["class"].isin(classes)] if classes else table[:_RANKED]
        frames.append(table[["panel", "class", "rival", "risk"]])
    return _panels(frames, 3, class_charts.weakest(), _APART)


def overlaps(report: ReportData, classes: Sequence[str]) -> Spec | None:
    frames = [class_charts.overlaps(x).assign(panel=name) for name, x in report.diagnoses.items()]
    return _panels(frames, 2, class_charts.overlap_map(), _APART)


def balance(report: ReportData, classes: Sequence[str]) -> Spec | None:
    found = {name: report.balance(each) for name, each in report.diagnoses.items()}
    frames = [x.curve.assign(panel=name) for name, x in found.items() if not isinstance(x, str)]
    return _panels(frames, 3, class_charts.balance_curve(), _APART)


def pictures(report: ReportData, classes: Sequence[str]) -> Spec | None:
    frames, columns = [], _DRAWN
    for name, diagnosis in report.diagnoses.items():
        labels = classes or diagnosis.table["label"].astype(str).tolist()[:_DRAWN]
        by_layer = report.pictures(diagnosis, labels)
        columns = len(by_layer) if len(by_layer) > 1 else columns
        for label in labels:
            for layer, found in by_layer.items():
                if label in found:
                    rival = diagnosis.rivals[report.view.labels.index(label)][0][0]
                    points = class_charts.picture_points(found[label], label, rival)
                    frames.append(
                        points.assign(panel=", ".join(filter(None, [name, layer, label])))
                    )
    return _panels(frames, columns, class_charts.picture(), _APART)


def diagrams(report: ReportData, classes: Sequence[str]) -> Spec | None:
    """Of each model's riskiest classes, or else of its least accurate."""
    if (bars := report.bars(_BARS)).empty:
        return None
    view, frames = report.view, []
    for number in (i for each in view.leads for i in each.groups):
        table = view.classes(number)
        order = ("risk", False) if "risk" in table else ("accuracy", True)
        ranked = table.sort_values(order[0], ascending=order[1], kind="stable")["class"][:_DRAWN]
        own = bars
        for axis, value in view.groups[number].axes.items():
            own = own[own[axis] == value]
        for label in classes or ranked:
            points = own.loc[own["label"].astype(str) == label, ["seed", "birth", "death"]]
            frames.append(points.assign(panel=f"{view.names[number]}, {label}"))
    return _panels(
        frames, _DRAWN, charts.small_diagram(), {"scale": {"x": "independent", "y": "independent"}}
    )


def side_by_side(report: ReportData, classes: Sequence[str]) -> Spec | None:
    """Each class's accuracy in the first model, against that in each other."""
    view = report.view
    first, *others = (each.groups[0] for each in view.leads)
    a, *tables = (view.classes(i)[["class", "accuracy"]].dropna() for i in (first, *others))
    frames = [
        a.merge(b, on="class").set_axis(["class", "a", "b"], axis=1).assign(panel=view.names[i])
        for i, b in zip(others, tables, strict=True)
    ]
    panel = class_charts.side_by_side(f"accuracy of {view.names[first]}", "accuracy")
    spec = _panels(frames, 3, panel, {})
    return spec and spec | {"params": charts.NO_CLASS_CHOSEN}


FIGURES: dict[str, Callable[[ReportData, Sequence[str]], Spec | None]] = {
    each.__name__: each for each in (weakest, overlaps, balance, pictures, diagrams, side_by_side)
}
