"""A tally as the Dataset that users get."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any

import numpy as np
import xarray as xr

from pmg_dask._base.axes import ABOUT_CELLS, AXES, describe, natural_order
from pmg_dask.plan.cells import Plan
from pmg_dask.results.tally import STATUSES, Tally

_PACKAGES = "pmg-dask", "numpy", "numba", "ripser"


def to_dataset(tally: Tally) -> xr.Dataset:
    """A variable per measure, and those of `ABOUT_CELLS`, over the axes that the runs use."""
    cells, recipe = tally.cells, tally.plan.recipe
    axes = coordinates(tally.plan)
    coords = {axis: values for axis, (values, _) in axes.items()}
    index = tuple(at for _, at in axes.values())
    meanings = ABOUT_CELLS | recipe.meanings
    variables = {}

    def add(name: str, values: Any, dtype: Any = float, absent: Any = np.nan) -> None:
        array = np.full([len(each) for each in coords.values()], absent, dtype)
        array[index] = np.array(values, dtype)
        variables[name] = list(coords), array, {"long_name": meanings[name]}

    add("accuracy", [cell.accuracy for cell in cells])
    for name, values in tally.values.items():
        add(name, values)
    add("n_samples", [cell.n_samples for cell in cells], np.int64, 0)
    add("n_measured", [cell.size for cell in cells], np.int64, 0)
    add("comparable", [cell.comparable for cell in cells], bool, False)
    add("held_out", [tally.runs[cell.run].held_out for cell in cells], bool, False)
    add("status", np.array(STATUSES, object)[tally.statuses()], object, "")
    add("reason", _reason_texts(tally), object, "")
    attrs = {
        "measures": " ".join(recipe.meanings),
        "settings": recipe.settings.model_dump_json(),
        "versions": json.dumps({name: metadata.version(name) for name in _PACKAGES}),
        "devices": json.dumps(sorted(tally.devices)),
        "inputs": json.dumps({describe(run.axes): run.digest for run in tally.runs}),
    }
    if tally.traceback and STATUSES.index("failed") in tally.statuses():
        attrs["traceback"] = tally.traceback
    return xr.Dataset(variables, coords, attrs)


def _reason_texts(tally: Tally) -> list[str]:
    """A line for each cell. Most cells share theirs, so each is written only once."""
    texts: dict[tuple[int, ...], str] = {}
    lines = []
    for by_step in tally.reasons():
        if (key := tuple(map(id, by_step))) not in texts:
            texts[key] = _in_words(by_step)
        lines.append(texts[key])
    return lines


def _in_words(by_step: Sequence[Mapping[str, str]]) -> str:
    """Such as "tle, mle: needs 21 distinct points, and has 20"."""
    names: dict[str, list[str]] = {}
    for reasons in by_step:
        for name, reason in reasons.items():
            names.setdefault(reason, []).append(name)
    return "; ".join(f"{', '.join(measures)}: {reason}" for reason, measures in names.items())


def coordinates(plan: Plan) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each axis in use, its values and each cell's position among them."""
    of_run = np.array([cell.run for cell in plan.cells])
    depths = {run.axes.get("layer", ""): run.depth for run in plan.runs if run.depth is not None}
    axes = {}
    for axis in AXES:
        if any(axis in run.axes for run in plan.runs):
            values, at = _coordinate(axis, [run.axes.get(axis, "") for run in plan.runs], depths)
            axes[axis] = values, at[of_run]
    return axes | {"label": _coordinate("label", [cell.label for cell in plan.cells], {})}


def _coordinate(
    axis: str, values: Sequence[str], depths: dict[str, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in order, and where each given one stands among them.

    Numbers come back as integers where nothing is lost by it, so `007` stays text.
    """
    names = natural_order(values)
    numeric = axis in ("seed", "layer", "epoch", "label") and all(
        re.fullmatch("0|-?[1-9][0-9]{0,17}", name) for name in names
    )
    if numeric:
        names.sort(key=int)
    if axis == "layer" and depths.keys() >= set(names) - {""}:
        names.sort(key=lambda name: depths.get(name, math.inf))
    position = {name: i for i, name in enumerate(names)}
    distinct = np.array(names, np.int64 if numeric else object)
    return distinct, np.array([position[value] for value in values])
