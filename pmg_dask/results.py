"""The results folder: saved records, the plan that selects among them, and the Dataset.

docs/formats.md describes its layout.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import msgpack
import numpy as np
import pandas as pd
import xarray as xr
import xxhash

from pmg_dask.cells import Cell, cells_of
from pmg_dask.config import Settings
from pmg_dask.errors import StoreError
from pmg_dask.files import Folder, Location
from pmg_dask.measures import DIAGRAM, STEPS, bars_of, chosen
from pmg_dask.runs import Run
from pmg_dask.table import Table, coordinates
from pmg_dask.tasks import Record

FORMAT = 1
_PLAN = "pmg.json"
_PACKS = "cells"
_MARKERS = (".zgroup", ".zmetadata")  # without them, the folder is no Zarr group


@dataclass(frozen=True)
class Plan:
    """What a sweep covers."""

    runs: Sequence[Run]
    settings: Settings
    classes: Sequence[str] | None = None

    def cells(self) -> list[Cell]:
        cells = cells_of(self.runs, self.settings)
        wanted = set(self.classes or ())
        return [cell for cell in cells if cell.label in wanted] if wanted else cells

    def encode(self) -> bytes:
        plan = {
            "format": FORMAT,
            "settings": self.settings.model_dump(),
            "steps": [STEPS[name].key(self.settings) for name in chosen(self.settings)],
            "classes": self.classes,
            "runs": [vars(run) for run in self.runs],
        }
        return json.dumps(plan).encode()


class Results:
    def __init__(self, location: Location) -> None:
        self.folder = Folder(location)
        self.url = self.folder.url

    def check(self) -> None:
        """Raise unless a sweep may write here."""
        if self._stored_plan() is None and not self.folder.is_blank():
            raise StoreError(f"{self.url} holds something other than results: choose another --out")

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Hold the folder for one sweep. The lock ends with the process, however that ends."""
        if not self.folder.local:
            yield
            return
        lock = filelock.FileLock(Path(self.url, ".lock"), blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise StoreError(f"another sweep is writing to {self.url}: wait for it") from None
        try:
            yield
        finally:
            lock.release()

    def begin(self, plan: Plan) -> None:
        """Withdraw the Dataset, which is about to be out of date. Records all stay."""
        for marker in reversed(_MARKERS):
            self.folder.remove(marker)
        self.folder.write(_PLAN, plan.encode())

    def save(self, records: Sequence[Record], device: str) -> None:
        data = msgpack.packb({"device": device, "records": records})
        self.folder.write(f"{_PACKS}/{xxhash.xxh3_128_hexdigest(data)}.msgpack", data)

    def publish(self, dataset: xr.Dataset) -> None:
        """Write the Dataset as this folder's Zarr group, the files that make it one last."""
        files: dict[str, Any] = {}
        encoding = {name: {"chunks": array.shape} for name, array in dataset.variables.items()}
        dataset.to_zarr(files, zarr_format=2, consolidated=True, encoding=encoding)
        for name in self.folder.names():
            if name != _PACKS and self.folder.read(f"{name}/.zarray"):
                self.folder.remove(name)
        for name in [*files.keys() - _MARKERS, *_MARKERS]:
            self.folder.write(name, files[name].to_bytes())

    def finished(self, plan: Plan) -> xr.Dataset | None:
        """The Dataset, if it is that of `plan` and nothing is left to do."""
        if self.folder.read(_PLAN) != plan.encode() or (dataset := self._published()) is None:
            return None
        return None if dataset.status.isin(["failed", "pending"]).any() else dataset

    def table(self, plan: Plan) -> Table:
        table = Table(plan.runs, plan.cells(), plan.settings)
        for records, device in self._packs():
            table.add(records, device)
        return table

    def dataset(self) -> xr.Dataset:
        plan = self._plan()
        published = self._published()
        return self.table(plan).dataset() if published is None else published

    def diagrams(self) -> pd.DataFrame:
        plan = self._plan()
        cells = plan.cells()
        wanted, step_key = {cell.key for cell in cells}, DIAGRAM.key(plan.settings)
        found = {
            key: draws
            for records, _ in self._packs()
            for key, step, draws in records
            if step == step_key and key in wanted and not any("failed" in raw for raw in draws)
        }
        entries = [
            (row, number, bars_of(raw), raw["diameter"])
            for row, cell in enumerate(cells)
            for number, raw in enumerate(found.get(cell.key, []))
            if "bars" in raw
        ]
        rows, numbers, bars, diameters = zip(*entries, strict=True) if entries else [()] * 4
        counts = np.array([len(each) for each in bars], int)
        of_bar = np.repeat(np.array(rows, int), counts)
        births, deaths = np.concatenate([np.empty((0, 2)), *bars]).T
        return pd.DataFrame(
            {
                axis: values[at[of_bar]]
                for axis, (values, at) in coordinates(plan.runs, cells).items()
            }
            | {"draw": np.repeat(numbers, counts), "birth": births, "death": deaths}
            | {"diameter": np.repeat(diameters, counts)}
        )

    def _stored_plan(self) -> dict[str, Any] | None:
        if (data := self.folder.read(_PLAN)) is None:
            return None
        try:
            plan: dict[str, Any] = json.loads(data)
        except ValueError:
            return {}  # a sweep writes it anew
        if plan.get("format", 0) > FORMAT:
            raise StoreError(f"{self.url} has format {plan['format']}: upgrade pmg-dask to use it")
        return plan

    def _plan(self) -> Plan:
        if not (plan := self._stored_plan()):
            raise StoreError(f"there are no results at {self.url}: `pmg run` makes them")
        runs = [Run(**run) for run in plan["runs"]]
        return Plan(runs, Settings.parse(plan["settings"]), plan["classes"])

    def _published(self) -> xr.Dataset | None:
        if self.folder.read(_MARKERS[-1]) is None:
            return None
        dataset = xr.open_zarr(self.url, chunks=None, zarr_format=2, consolidated=True).load()
        for variable in dataset.variables.values():
            variable.encoding = {}
        return dataset

    def _packs(self) -> Iterator[tuple[list[Record], str]]:
        """A file's name is its digest. A damaged one is passed over, so its cells are redone."""
        for name in self.folder.names(_PACKS):
            data = self.folder.read(f"{_PACKS}/{name}") if name.endswith(".msgpack") else None
            if data and name.startswith(xxhash.xxh3_128_hexdigest(data)):
                pack = msgpack.unpackb(data)
                yield pack["records"], pack["device"]


def open_results(out: Location) -> xr.Dataset:
    """The Dataset of a sweep, in memory. While the sweep is unfinished, some cells are pending."""
    return Results(out).dataset()


def open_diagrams(out: Location) -> pd.DataFrame:
    """A sweep's H1 bars, one row each: the cell's axes, draw, birth, death and diameter."""
    return Results(out).diagrams()
