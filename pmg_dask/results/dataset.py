"""A tally as the Dataset that users get."""

import copy
import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from importlib import metadata
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmg_dask._base.axes import ABOUT_CELLS, AXES, are_numbers, describe, natural_order
from pmg_dask._base.cell_tables import with_tables
from pmg_dask._base.grid import occupied, spread, take
from pmg_dask.diagnosis.flagged_rows import LEAST_LISTED, ROWS
from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.screening import KINDS, rows_of_kind
from pmg_dask.plan.cells import Plan
from pmg_dask.results.entries import REASONS, Entries
from pmg_dask.results.tally import STATUSES, Tally
from pmg_dask.store.runs import Run
from pmg_dask.store.sources import Source

_PACKAGES = "pmg-dask", "numpy", "numba", "ripser"

type OddRows = dict[str, list[Sequence[int]]]
"""For each kind and cell, the numbers of what screening found, in the user's data."""


def to_dataset(tally: Tally, source: Source | None = None) -> xr.Dataset:
    """The variables, and the tables. Odd rows can be listed only with the `source` of the rows."""
    odd = _odd_rows(tally, source) if source else {}
    places = pd.DataFrame({axis: x[at] for axis, (x, at) in coordinates(tally.plan).items()})
    entries = tally.entries | {REASONS.name: Entries(REASONS)}
    for row, by_step in enumerate(tally.reasons()):
        entries[REASONS.name].add(row, (pair for each in by_step for pair in each.items()))
    if source:
        entries[ROWS.name] = _with_odd_rows(entries.get(ROWS.name), odd)
    tables = {name: each.frame(places) for name, each in entries.items()}
    return with_tables(to_variables(tally, odd), tables)


def to_variables(tally: Tally, odd: OddRows | None = None) -> xr.Dataset:
    """A variable per measure, and those of `ABOUT_CELLS`, over the axes that the runs use."""
    cells, recipe = tally.cells, tally.plan.recipe
    columns = {}

    def add(name: str, values: Any, dtype: Any = float) -> None:
        columns[name] = np.array(values, dtype)

    runs = [tally.runs[cell.run] for cell in cells]
    screened = [(tally.plan.screened or {}).get(cell.digest, Outcome()) for cell in cells]
    copies = np.array([each.values.get("copies", np.nan) for each in screened])
    merged = tally.values["duplicates"]  # within the draws, which happens without screening
    add("accuracy", [cell.accuracy for cell in cells])
    for name in recipe.meanings:
        add(name, tally.values[name])
    add("n_samples", [cell.n_samples for cell in cells], np.int64)
    add("duplicates", np.where(np.isnan(copies), merged, copies + np.nan_to_num(merged)))
    add("n_wild", [each.values.get("wild", 0) for each in screened], np.int64)
    add("n_usable", [cell.n_usable for cell in cells], np.int64)
    add("n_measured", [cell.size for cell in cells], np.int64)
    add("comparable", [cell.comparable for cell in cells], bool)
    add("held_out", [run.held_out for run in runs], bool)
    add("same_rows", [not run.accuracy_given for run in runs], bool)
    if any("layer" in run.axes for run in tally.runs):
        add("layer_depth", [run.depth for run in runs])
    for name, by_cell in (odd or {}).items():
        add(f"{name}_rows", [" ".join(map(str, rows)) for rows in by_cell], object)
    for name in recipe.figures:
        add(name, tally.figures[name])
    add("status", np.array(STATUSES, object)[tally.statuses()], object)
    add("reason", _reason_texts(tally), object)
    attrs = {
        "measures": " ".join(recipe.meanings),
        "any_size": " ".join(recipe.any_size()),
        "settings": recipe.settings.model_dump_json(),
        "versions": json.dumps({name: metadata.version(name) for name in _PACKAGES}),
        "devices": json.dumps(sorted(tally.devices)),
        "inputs": json.dumps({describe(run.axes): run.digest for run in tally.runs}),
    }
    if tally.traceback and STATUSES.index("failed") in tally.statuses():
        attrs["traceback"] = tally.traceback
    meanings = ABOUT_CELLS | recipe.meanings | recipe.figures
    return on_axes(tally.plan, columns, meanings).assign_attrs(attrs)


def on_axes(
    plan: Plan, columns: Mapping[str, np.ndarray], meanings: Mapping[str, str]
) -> xr.Dataset:
    """Columns with an entry for each of the plan's cells, as variables over its axes."""
    axes = coordinates(plan)
    coords = {axis: values for axis, (values, _) in axes.items()}
    dataset = spread(coords, {axis: at for axis, (_, at) in axes.items()}, columns)
    for name in columns:
        dataset.variables[name].attrs["long_name"] = meanings[name]
    return dataset


def statuses(dataset: xr.Dataset) -> Counter[str]:
    """How many cells have each status."""
    return Counter(take(dataset["status"], occupied(dataset["n_samples"])).tolist())


def is_complete(dataset: xr.Dataset) -> bool:
    return not statuses(dataset).keys() & {"pending", "failed"}


def array_names(plan: Plan) -> set[str]:
    """All the variables and coordinates that the Dataset of a plan may have."""
    recipe = plan.recipe
    names = {"label", *ABOUT_CELLS, *recipe.meanings, *recipe.figures}
    names.update(axis for run in plan.runs for axis in run.axes)
    if recipe.settings.intervals:
        names.update(f"{name}_{end}" for name in recipe.meanings for end in ("se", "low", "high"))
    return names


def _odd_rows(tally: Tally, source: Source) -> OddRows:
    # Cells come run by run.
    numbers: Any = lru_cache(1)(lambda run: source.array(tally.runs[run], "rows"))
    odd: OddRows = {"duplicate": [], "wild": []}
    for cell in tally.cells:
        outcome = (tally.plan.screened or {}).get(cell.digest, Outcome())
        for by_cell, kind in zip(odd.values(), KINDS, strict=True):
            rows = cell.start + rows_of_kind(outcome, kind)[:LEAST_LISTED]
            by_cell.append(numbers(cell.run)[rows].tolist() if len(rows) else ())
    return odd


def _with_odd_rows(flagged: Entries | None, odd: OddRows) -> Entries:
    """Where the diagnosis has listed nothing, screening is all there is."""
    entries = copy.deepcopy(flagged or Entries(ROWS))
    listed = set(entries.cells)
    for kind, by_cell in odd.items():
        for cell, rows in enumerate(by_cell):
            if cell not in listed:
                entries.add(cell, [(row, kind) for row in rows])
    return entries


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
    depths = _relative_depths(plan.runs)
    axes = {}
    for axis in AXES:
        if any(axis in run.axes for run in plan.runs):
            values, at = _coordinate(axis, [run.axes.get(axis, "") for run in plan.runs], depths)
            axes[axis] = values, at[of_run]
    return axes | {"label": _coordinate("label", [cell.label for cell in plan.cells], {})}


def _relative_depths(runs: Sequence[Run]) -> dict[str, float]:
    """How far through its networks each layer lies, on average, from 0 to 1.

    This only orders the axis, which all models share. `layer_depth` has each model's own order.
    """
    by_model: dict[object, dict[str, int]] = {}
    for run in runs:
        if run.depth is not None and "layer" in run.axes:
            model = run.axes.get("dataset"), run.axes["model"]
            by_model.setdefault(model, {})[run.axes["layer"]] = run.depth
    shares: dict[str, list[float]] = {}
    for depths in by_model.values():
        for rank, layer in enumerate(sorted(depths, key=depths.__getitem__), 1):
            shares.setdefault(layer, []).append(rank / len(depths))
    return {layer: sum(each) / len(each) for layer, each in shares.items()}


def _coordinate(
    axis: str, values: Sequence[str], depths: dict[str, float]
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in order, and where each given one stands among them."""
    names = natural_order(values)
    numeric = axis in ("seed", "layer", "epoch", "label") and are_numbers(names)
    if numeric:
        names.sort(key=int)
    if axis == "layer" and depths.keys() >= set(names) - {""}:
        names.sort(key=lambda name: depths.get(name, math.inf))
    position = {name: i for i, name in enumerate(names)}
    distinct = np.array(names, np.int64 if numeric else object)
    return distinct, np.array([position[value] for value in values])
