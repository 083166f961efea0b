"""The one screen that a sweep ends with."""

import math
import shlex

import pandas as pd
import xarray as xr

from pmg_dask._base.splits import is_training
from pmg_dask.analysis.groups import short_names
from pmg_dask.diagnosis.classes import Diagnosis
from pmg_dask.report.diagnosis import contradiction
from pmg_dask.report.findings import in_brief
from pmg_dask.report.text import WIDTH, columns, paragraph
from pmg_dask.report.view import ResultsView, main_measures

_WEAKEST = 4
_MODELS = 6
_ROWS = 24


def summary(dataset: xr.Dataset, results: str) -> str:
    """The weakest classes, the findings, one table of r, and what to do next."""
    view = ResultsView(dataset)
    diagnoses = view.diagnoses
    blocks = [_weakest(diagnoses), "\n".join(map(paragraph, in_brief(view))), _correlations(view)]
    where = shlex.quote(results)
    commands = {f"pmg classes {where}": "why each class is weak"} if diagnoses else {}
    if any(
        is_training(x.source.axes.get("split", "")) and x.has_logits for x in diagnoses.values()
    ):
        commands[f"pmg improve {where}"] = "what helps them"
    commands[f"pmg report {where}"] = "the figures, and every statistic"
    _, *lines = columns({"": commands, " ": [f"# {what}" for what in commands.values()]})
    blocks.append("\n".join(["Next", *(f"  {line}" for line in lines)]))
    return "\n\n".join(filter(None, blocks))


def _weakest(diagnoses: dict[str, Diagnosis]) -> str:
    if not diagnoses:
        return ""
    lines = ["The classes that are likeliest to fail, each with its rival"]
    for name, diagnosis in list(diagnoses.items())[:_MODELS]:
        pairs = [
            f"{label}{'' if pd.isna(rival) else f' (vs {rival})'}"
            for label, rival in diagnosis.table[["label", "rival"]].astype(object).values[:_WEAKEST]
        ]
        text = f"{name}: {', '.join(pairs)}."
        text += f" {warning}" if (warning := contradiction(diagnosis)) else ""
        if not math.isnan(r := diagnosis.table["forecast_r"].iloc[0]):
            rows = "on the same rows" if diagnosis.shares_rows else "held out"
            text += f" Risk against accuracy, {rows}: r = {r:+.2f}."
        lines.append("  " + paragraph(text, WIDTH - 4).replace("\n", "\n    "))
    if len(diagnoses) > _MODELS:
        lines.append(f"  … and {len(diagnoses) - _MODELS:,} more models")
    return "\n".join(lines)


def _correlations(view: ResultsView) -> str:
    """Measures by models, or by layers if there is one model. Many are listed down the screen."""
    table = view.correlations
    shown, by = table[table["lead"]], "model"
    if len(view.leads) == 1 and len(layers := view.curves("layer")):
        if "split" in layers:
            layers = layers[layers["split"] == shown["split"].iloc[0]]
        shown, by = layers.sort_values("step", kind="stable"), "layer"
    numbers = list(dict.fromkeys(shown["number"]))
    names = short_names([view.groups[i].axes for i in numbers], without=["split"])
    if by == "layer":
        names = [str(view.groups[i].axes["layer"]) or "final" for i in numbers]
    known = shown[shown["shown"]]
    if not (measures := main_measures(list(dict.fromkeys(known["measure"])))):
        return ""
    cells = {
        (row.number, row.measure): f"{row.pearson_r:+.2f}{'*' if row.p_holm <= 0.05 else ' '}"
        for row in known.itertuples()
    }
    if len(numbers) <= _MODELS and sum(len(name) + 2 for name in names) < WIDTH - 28:
        grid = {"": measures}
        for i, name in zip(numbers, names, strict=True):
            grid[f"{name} "] = [cells.get((i, measure), "– ") for measure in measures]
    else:
        grid = {"": names[:_ROWS]}
        for measure in measures[:5]:
            grid[f"{measure} "] = [cells.get((i, measure), "– ") for i in numbers[:_ROWS]]
    title = f"Pearson r with accuracy, by {by} (* is clear of chance; --full has every measure)"
    lines = [title, *(f"  {line}" for line in columns(grid, right=list(grid)[1:]))]
    if len(numbers) > _ROWS:
        lines.append(f"  … and {len(numbers) - _ROWS:,} more")
    return "\n".join(lines)
