"""The results folder: saved records, the plan that selects among them, and the Dataset.

docs/formats.md describes its layout.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import msgpack
import numpy as np
import pandas as pd
import xarray as xr
import xxhash

from pmg_dask._base.axes import ABOUT_CELLS
from pmg_dask._base.files import Folder, Location
from pmg_dask.errors import StoreError
from pmg_dask.measures.builtin import DIAGRAM, bars_of
from pmg_dask.measures.recipe import Recipe
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import Raw, Step
from pmg_dask.plan.cells import Plan
from pmg_dask.plan.tasks import Record
from pmg_dask.results.table import Table, coordinates, positions
from pmg_dask.store.runs import Run

FORMAT = 1
_PLAN = "pmg.json"
_PACKS = "cells"
_MARKERS = (".zgroup", ".zmetadata")  # without them, the folder is no Zarr group


def _encode(plan: Plan) -> bytes:
    """Enough to find the plan's records again, even without the code of the user's own measures."""
    recipe = plan.recipe
    own = [
        {name: getattr(step, name) for name in ("name", "version", "measures", "whole")}
        | {"run_keys": plan.run_keys[step.name] if step.run_key else None}
        for step in recipe.own
        if step.name in recipe.steps
    ]
    content = {
        "format": FORMAT,
        "settings": recipe.settings.model_dump(),
        "steps": list(recipe.keys.values()),
        "own": own,
        "classes": plan.classes,
        "runs": [vars(run) for run in plan.runs],
    }
    return json.dumps(content).encode()


def _decode(content: dict[str, Any]) -> Plan:
    runs = [Run(**run) for run in content["runs"]]
    places = [run.axes for run in runs]

    def stand_in(run_keys: list[str] | None, **fields: Any) -> Step:
        lookup = run_keys and (lambda axes: run_keys[places.index(axes)])
        return Step(**fields, run_key=lookup or None)

    own = [stand_in(**fields) for fields in content["own"]]
    return Plan(runs, Recipe(Settings.parse(content["settings"]), own), content["classes"])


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
        self.folder.write(_PLAN, _encode(plan))

    def save(self, records: Sequence[Record], device: str) -> None:
        data = msgpack.packb({"device": device, "records": records})
        # Reading in the order of writing brings a run's classes together, which saves memory.
        self.folder.write(f"{_PACKS}/{time.time_ns():020}{_ending(data)}", data)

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
        if self.folder.read(_PLAN) != _encode(plan) or (dataset := self._published()) is None:
            return None
        return None if dataset.status.isin(["failed", "pending"]).any() else dataset

    def tables(self, plans: Sequence[Plan]) -> list[Table]:
        tables = [Table(plan) for plan in plans]
        for records, device in self._packs():
            for table in tables:
                table.add(records, device)
        return tables

    def dataset(self) -> xr.Dataset:
        plan = self.plan()
        published = self._published()
        return self.tables([plan])[0].dataset() if published is None else published

    def raws(self, plan: Plan, step: Step) -> Iterator[tuple[int, list[Raw]]]:
        """What a step saved for each cell, by position in `plan.cells`, in any order."""
        wanted = positions(plan.keys(step))
        for records, _ in self._packs():
            for key, step_key, draws in records:
                if step_key == plan.recipe.keys[step.name] and all(
                    "failed" not in x for x in draws
                ):
                    yield from ((row, draws) for row in wanted.pop(key, ()))

    def diagrams(self, longest: int | None = None) -> pd.DataFrame:
        """Every bar, or the `longest` of each cell's first draw."""
        plan = self.plan()
        found = self.raws(plan, DIAGRAM) if DIAGRAM.name in plan.recipe.steps else ()
        entries = [
            (row, number, bars_of(raw)[:longest].copy(), raw["diameter"])
            for row, draws in found
            for number, raw in enumerate(draws[: 1 if longest else None])
            if "bars" in raw
        ]
        entries.sort(key=lambda entry: entry[:2])
        rows, numbers, bars, diameters = zip(*entries, strict=True) if entries else [()] * 4
        counts = np.array([len(each) for each in bars], int)
        of_bar = np.repeat(np.array(rows, int), counts)
        births, deaths = np.concatenate([np.empty((0, 2)), *bars]).T
        axes = {
            axis: pd.Categorical.from_codes(at[of_bar], values)
            for axis, (values, at) in coordinates(plan).items()
        }
        return pd.DataFrame(
            axes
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

    def plan(self) -> Plan:
        if not (content := self._stored_plan()):
            raise StoreError(f"there are no results at {self.url}: `pmg run` makes them")
        return _decode(content)

    def _published(self) -> xr.Dataset | None:
        if self.folder.read(_MARKERS[-1]) is None:
            return None
        dataset = xr.open_zarr(self.url, chunks=None, zarr_format=2, consolidated=True).load()
        # Zarr keeps no order, and gives text a type that much of xarray and pandas cannot use.
        order = dict.fromkeys(["accuracy", *dataset.attrs["measures"].split(), *ABOUT_CELLS])
        texts = {n: x.astype(object) for n, x in dataset.variables.items() if x.dtype.kind == "T"}
        return dataset.assign(texts)[[name for name in order if name in dataset]].drop_encoding()

    def _packs(self) -> Iterator[tuple[list[Record], str]]:
        """A file's name ends in its digest. The cells of a damaged one are done again."""
        for name in self.folder.names(_PACKS):
            data = self.folder.read(f"{_PACKS}/{name}") if name.endswith(".msgpack") else None
            if data and name.endswith(_ending(data)):
                pack = msgpack.unpackb(data)
                yield pack["records"], pack["device"]


def _ending(data: bytes) -> str:
    return f"-{xxhash.xxh3_64_hexdigest(data)}.msgpack"


def open_results(out: Location) -> xr.Dataset:
    """The Dataset of a sweep, in memory. While the sweep is unfinished, some cells are pending."""
    return Results(out).dataset()


def open_diagrams(out: Location) -> pd.DataFrame:
    """A sweep's H1 bars, one row each: the cell's axes, draw, birth, death and diameter."""
    return Results(out).diagrams()
