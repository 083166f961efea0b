"""Gathering records into the Dataset of results."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Sequence
from importlib import metadata
from typing import Any

import numpy as np
import xarray as xr

from pmg_dask._base.axes import ABOUT_CELLS, AXES, describe, natural_order
from pmg_dask.geometry.moments import between_classes
from pmg_dask.measures.builtin import BETWEEN_CLASSES
from pmg_dask.measures.steps import Raw, summarise
from pmg_dask.plan.cells import Plan
from pmg_dask.plan.tasks import Record, Source, Work
from pmg_dask.store.runs import embeddings_path

STATUSES = ("done", "undefined", "pending", "failed")
"""A cell has the last of these that any of its steps has."""

_UNDEFINED, _PENDING = STATUSES.index("undefined"), STATUSES.index("pending")


class Table:
    """The state of every cell of a plan. Diagrams are summarised as they pass, and not kept."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.runs, self.cells = plan, plan.runs, plan.cells
        recipe, count = plan.recipe, len(plan.cells)
        self._devices: set[str] = set()
        self._columns = {key: i for i, key in enumerate(recipe.keys.values())}
        self._steps = list(recipe.steps.values())
        self._names = [[n for n in ns if n not in BETWEEN_CLASSES] for ns in recipe.names.values()]
        self._keys = [plan.keys(step) for step in self._steps]
        self._rows: list[dict[str, list[int]]] = []  # cells with the same input share their results
        for i, keys in enumerate(self._keys):
            first = self._keys.index(keys)
            self._rows.append(self._rows[first] if first < i else positions(keys))
        self._values = {name: np.full(count, np.nan) for name in [*recipe.meanings, "duplicates"]}
        self._states = np.full((count, len(self._steps)), _PENDING, np.int8)
        self._reasons = np.full(self._states.shape, "", object)
        self._texts: dict[tuple[tuple[str, str], ...], str] = {}
        self._between = [name for name in BETWEEN_CLASSES if name in recipe.meanings]
        self._moments: dict[int, dict[int, Raw]] = {}  # by run, until all its classes are in

    def add(self, records: Iterable[Record], device: str) -> None:
        """Take in the records that belong to this plan. A failure never replaces a result."""
        for key, step_key, draws in records:
            column = self._columns.get(step_key)
            if column is None or not (rows := self._rows[column].get(key)):
                continue
            if self._states[rows[0], column] <= _UNDEFINED:
                continue
            step = self._steps[column]
            summary = summarise(step, draws, self._names[column], self.plan.recipe.settings)
            if summary.duplicates is not None:
                summary.values["duplicates"] = summary.duplicates
            for row in rows:
                self._states[row, column] = STATUSES.index(summary.status)
                self._reasons[row, column] = self._explain(tuple(summary.reasons.items()))
                for name, value in summary.values.items():
                    self._values[name][row] = value
                if step.moments and self._between and summary.status != "failed":
                    self._add_mean(row, draws[0])  # one draw, so that every mean is as noisy
            if summary.status != "failed":
                self._devices.add(device)

    def forget_failures(self) -> None:
        """Make failed steps pending, as they are about to be tried again."""
        failed = self._states > _PENDING
        self._states[failed], self._reasons[failed] = _PENDING, ""

    def missing(self) -> list[Work]:
        """The pending or failed steps, each distinct input once."""
        sources = [Source(run.axes, run.width, embeddings_path(run)) for run in self.runs]
        lacking = self._states > _UNDEFINED
        for column, rows in enumerate(self._rows):
            lacking[[row for _, *repeats in rows.values() for row in repeats], column] = False
        shared: dict[tuple[int, ...], tuple[str, ...]] = {}
        works = []
        for row, (cell, flags) in enumerate(zip(self.cells, lacking.tolist(), strict=True)):
            if columns := tuple(column for column, flag in enumerate(flags) if flag):
                names = shared.setdefault(columns, tuple(self._steps[i].name for i in columns))
                keys = tuple(self._keys[column][row] for column in columns)
                source = sources[cell.run]
                costs = [
                    cost(cell.n_samples, source.width)
                    for column in columns
                    if (cost := self._steps[column].cost)
                ]
                work = Work(cell, source, names, keys)
                if costs:
                    work = work._replace(extra=(sum(c[0] for c in costs), max(c[1] for c in costs)))
                works.append(work)
        return works

    def statuses(self) -> np.ndarray:
        """Each cell's position in `STATUSES`."""
        return self._states.max(axis=1)

    def dataset(self) -> xr.Dataset:
        cells, recipe = self.cells, self.plan.recipe
        axes = coordinates(self.plan)
        coords = {axis: values for axis, (values, _) in axes.items()}
        index = tuple(at for _, at in axes.values())

        def variable(name: str, values: Any, dtype: Any, absent: Any) -> tuple[Any, ...]:
            array = np.full([len(c) for c in coords.values()], absent, dtype)
            array[index] = np.array(values, dtype)
            return list(coords), array, {"long_name": (ABOUT_CELLS | recipe.meanings)[name]}

        held_out = [run.held_out for run in self.runs]
        columns: dict[str, tuple[Any, Any, Any]] = {
            "accuracy": ([cell.accuracy for cell in cells], float, np.nan),
            **{name: (values, float, np.nan) for name, values in self._values.items()},
            "n_samples": ([cell.n_samples for cell in cells], np.int64, 0),
            "n_measured": ([cell.size for cell in cells], np.int64, 0),
            "comparable": ([cell.comparable for cell in cells], bool, False),
            "held_out": ([held_out[cell.run] for cell in cells], bool, False),
            "status": (np.array(STATUSES, object)[self.statuses()], object, ""),
            "reason": (self._all_reasons(), object, ""),
        }
        packages = "pmg-dask", "numpy", "numba", "ripser"
        attrs = {
            "measures": " ".join(recipe.meanings),
            "settings": recipe.settings.model_dump_json(),
            "versions": json.dumps({name: metadata.version(name) for name in packages}),
            "devices": json.dumps(sorted(self._devices)),
            "inputs": json.dumps({describe(run.axes): run.digest for run in self.runs}),
        }
        return xr.Dataset({k: variable(k, *v) for k, v in columns.items()}, coords, attrs)

    def _add_mean(self, row: int, raw: Raw) -> None:
        run = self.cells[row].run
        found = self._moments.setdefault(run, {})
        found[row] = raw
        if len(found) == len(self.runs[run].labels) > 1:
            rows = sorted(self._moments.pop(run))
            means = np.array([np.frombuffer(found[i]["mean"], "<f8") for i in rows])
            values = between_classes(means, np.array([found[i]["variance"] for i in rows]))
            for name, each in zip(BETWEEN_CLASSES, values, strict=True):
                if name in self._between:
                    self._values[name][rows] = np.where(np.isfinite(each), each, np.nan)

    def _all_reasons(self) -> list[str]:
        lacking = np.zeros(len(self.cells), bool)
        for name in self._between:
            lacking |= np.isnan(self._values[name]) & (self.statuses() != _PENDING)
        why = f"{', '.join(self._between)}: needs a distinct mean for each of the run's classes"
        rows = zip(self._reasons.tolist(), lacking.tolist(), strict=True)
        texts: dict[tuple[str, ...], str] = {}
        return [
            texts.setdefault(parts := (*row, why * lacks), "; ".join(filter(None, parts)))
            for row, lacks in rows
        ]

    def _explain(self, reasons: tuple[tuple[str, str], ...]) -> str:
        if reasons not in self._texts:
            names: dict[str, list[str]] = {}
            for name, reason in reasons:
                names.setdefault(reason, []).append(name)
            self._texts[reasons] = "; ".join(f"{', '.join(v)}: {k}" for k, v in names.items())
        return self._texts[reasons]


def positions(keys: Sequence[str]) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, key in enumerate(keys):
        rows.setdefault(key, []).append(row)
    return rows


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
