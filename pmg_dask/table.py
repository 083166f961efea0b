"""Gathering records into the Dataset of results."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from importlib import metadata
from typing import Any

import numpy as np
import xarray as xr

from pmg_dask.cells import Cell
from pmg_dask.config import Settings
from pmg_dask.inputs import natural_order
from pmg_dask.measures import MEASURES, STEPS, chosen, summarise
from pmg_dask.runs import AXES, Run, describe
from pmg_dask.tasks import Record

STATUSES = ("done", "undefined", "pending", "failed")
"""A cell has the last of these that any of its steps has."""

_UNDEFINED, _PENDING = STATUSES.index("undefined"), STATUSES.index("pending")
ABOUT_CELLS = {
    "accuracy": "Share of the class's samples that were predicted correctly",
    "n_samples": "Points in the class",
    "n_measured": "Points in each sample that was measured",
    "duplicates": "Points of such a sample that were merged with another",
    "comparable": "Whether the class is large enough to enter correlations",
    "status": "done, undefined, failed or pending; empty where the run lacks the class",
    "reason": "Why values are missing",
}


class Table:
    """The state of every cell of a sweep. Diagrams are summarised as they pass, and not kept."""

    def __init__(self, runs: Sequence[Run], cells: Sequence[Cell], settings: Settings) -> None:
        self.runs, self.cells, self.settings = runs, cells, settings
        self.steps = chosen(settings)
        self.devices: set[str] = set()
        self._columns = {STEPS[name].key(settings): (i, name) for i, name in enumerate(self.steps)}
        self._rows: dict[str, list[int]] = {}  # cells with the same input share their results
        for row, cell in enumerate(cells):
            self._rows.setdefault(cell.key, []).append(row)
        names = [name for names in self.steps.values() for name in names] + ["duplicates"]
        self._values = {name: np.full(len(cells), np.nan) for name in names}
        self._states = np.full((len(cells), len(self.steps)), _PENDING, np.int8)
        self._reasons = np.full(self._states.shape, "", object)
        self._texts: dict[tuple[tuple[str, str], ...], str] = {}

    def add(self, records: Iterable[Record], device: str) -> None:
        """Take in the records that belong to this sweep. A failure never replaces a result."""
        for key, step_key, draws in records:
            if key not in self._rows or step_key not in self._columns:
                continue
            rows = self._rows[key]
            column, step = self._columns[step_key]
            if self._states[rows[0], column] <= _UNDEFINED:
                continue
            summary = summarise(step, draws, self.steps[step], self.settings)
            if summary.status != "failed":
                summary.values["duplicates"] = summary.duplicates
                self.devices.add(device)
            for row in rows:
                self._states[row, column] = STATUSES.index(summary.status)
                self._reasons[row, column] = self._explain(tuple(summary.reasons.items()))
                for name, value in summary.values.items():
                    self._values[name][row] = value

    def forget_failures(self) -> None:
        """Make failed steps pending, as they are about to be tried again."""
        failed = self._states > _PENDING
        self._states[failed], self._reasons[failed] = _PENDING, ""

    def missing(self) -> list[tuple[Cell, tuple[str, ...]]]:
        """The pending or failed steps of each distinct input."""
        lacking = (self._states > _UNDEFINED).tolist()
        shared: dict[tuple[bool, ...], tuple[str, ...]] = {}
        found = []
        for first, *_ in self._rows.values():
            if any(flags := tuple(lacking[first])):
                if flags not in shared:
                    shared[flags] = tuple(s for s, f in zip(self.steps, flags, strict=True) if f)
                found.append((self.cells[first], shared[flags]))
        return found

    def statuses(self) -> np.ndarray:
        """Each cell's position in `STATUSES`."""
        return self._states.max(axis=1)

    def dataset(self) -> xr.Dataset:
        cells = self.cells
        axes = coordinates(self.runs, cells)
        coords = {axis: values for axis, (values, _) in axes.items()}
        index = tuple(positions for _, positions in axes.values())

        def variable(name: str, values: Any, dtype: Any, absent: Any) -> tuple[Any, ...]:
            array = np.full([len(c) for c in coords.values()], absent, dtype)
            array[index] = np.array(values, dtype)
            return (
                list(coords),
                array,
                {"long_name": ABOUT_CELLS.get(name) or MEASURES[name].meaning},
            )

        reasons = ["; ".join(filter(None, row)) for row in self._reasons.tolist()]
        columns: dict[str, tuple[Any, Any, Any]] = {
            "accuracy": ([cell.accuracy for cell in cells], float, np.nan),
            **{name: (values, float, np.nan) for name, values in self._values.items()},
            "n_samples": ([cell.n_samples for cell in cells], np.int64, 0),
            "n_measured": ([cell.size for cell in cells], np.int64, 0),
            "comparable": ([cell.comparable for cell in cells], bool, False),
            "status": (np.array(STATUSES, object)[self.statuses()], object, ""),
            "reason": (reasons, object, ""),
        }
        packages = "pmg-dask", "numpy", "numba", "ripser"
        attrs = {
            "measures": " ".join(name for names in self.steps.values() for name in names),
            "settings": self.settings.model_dump_json(),
            "versions": json.dumps({name: metadata.version(name) for name in packages}),
            "devices": json.dumps(sorted(self.devices)),
            "inputs": json.dumps({describe(run.axes): run.digest for run in self.runs}),
        }
        return xr.Dataset({k: variable(k, *v) for k, v in columns.items()}, coords, attrs)

    def _explain(self, reasons: tuple[tuple[str, str], ...]) -> str:
        if reasons not in self._texts:
            names: dict[str, list[str]] = {}
            for name, reason in reasons:
                names.setdefault(reason, []).append(name)
            self._texts[reasons] = "; ".join(f"{', '.join(v)}: {k}" for k, v in names.items())
        return self._texts[reasons]


def coordinates(
    runs: Sequence[Run], cells: Sequence[Cell]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each axis in use, its values and each cell's position among them."""
    of_run = np.array([cell.run for cell in cells])
    axes = {}
    for axis in AXES:
        if any(axis in run.axes for run in runs):
            values, positions = _coordinate(axis, [run.axes.get(axis, "") for run in runs])
            axes[axis] = values, positions[of_run]
    return axes | {"label": _coordinate("label", [cell.label for cell in cells])}


def _coordinate(axis: str, values: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in order, and where each given one stands among them.

    Numbers come back as integers where nothing is lost by it, so `007` stays text.
    """
    names = natural_order(values)
    numeric = axis in ("seed", "layer", "epoch", "label") and all(
        re.fullmatch("0|-?[1-9][0-9]{0,17}", name) for name in names
    )
    if numeric:
        names.sort(key=int)
    position = {name: i for i, name in enumerate(names)}
    distinct = np.array(names, np.int64 if numeric else object)
    return distinct, np.array([position[value] for value in values])
