"""The results folder: saved records, the plan that selects among them, and the Dataset.

docs/formats.md describes its layout.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import filelock
import msgpack
import xarray as xr
import xxhash

from pmg_dask._base.axes import ABOUT_CELLS
from pmg_dask._base.files import Folder, Location
from pmg_dask.errors import StoreError
from pmg_dask.measures.outcome import Outcome
from pmg_dask.plan.cells import Plan
from pmg_dask.plan.tasks import Record
from pmg_dask.results import format1, saved_plan, tiles
from pmg_dask.results.dataset import to_dataset
from pmg_dask.results.tally import Tally, keep_outcomes, positions

OWN_STORE = "embeddings.zarr"
"""The store of files that were swept directly."""

_STORE = "store.txt"
_PLAN = "pmg.json"
_PACKS = "cells"
_MARKERS = (".zgroup", ".zmetadata")  # without them, the folder is no Zarr group


class ResultsFolder:
    """The folder of one sweep. Only the driver writes to it."""

    def __init__(self, location: Location) -> None:
        self.folder = Folder(location)
        self.url = self.folder.url

    def check(self) -> None:
        """Raise unless a sweep may write here."""
        if self._stored_plan() is None and not self.folder.is_blank(apart_from=OWN_STORE):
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
        except filelock.Timeout as error:
            raise StoreError(f"another sweep is writing to {self.url}: wait for it") from error
        try:
            yield
        finally:
            lock.release()

    def begin(self, plan: Plan) -> None:
        """Withdraw the Dataset, which is about to be out of date. Records all stay."""
        for marker in reversed(_MARKERS):
            self.folder.remove(marker)
        self.folder.write(_PLAN, json.dumps(saved_plan.encode(plan)).encode())

    def remember_store(self, url: str) -> None:
        """A local one is noted from here, so that both may move. A URL may hold a password."""
        if self.folder.local and Folder(url).local:
            self.folder.write(
                _STORE,
                os.fsencode(os.path.relpath(os.path.realpath(url), os.path.realpath(self.url))),
            )
        elif "@" not in url and "?" not in url:
            self.folder.write(_STORE, os.fsencode(url))

    def store(self) -> str | None:
        """Where the latest sweep's store was."""
        if not (data := self.folder.read(_STORE)):
            return None
        noted = os.fsdecode(data)
        return noted if "://" in noted else os.path.realpath(os.path.join(self.url, noted))

    def save(self, records: Sequence[Record], device: str) -> None:
        by_step: dict[str, list[Any]] = {}
        for input_key, step_key, draws in records:
            by_step.setdefault(step_key, []).append((input_key, draws))
        # Each step's records are packed apart, so that a reader can pass over the others.
        steps = {step_key: msgpack.packb(each) for step_key, each in by_step.items()}
        data = msgpack.packb({"format": saved_plan.FORMAT, "device": device, "steps": steps})
        # Reading in the order of writing brings a run's classes together, which saves memory.
        self.folder.write(f"{_PACKS}/{time.time_ns():020}{_ending(data)}", data)

    def publish(self, dataset: xr.Dataset) -> None:
        """Write the Dataset as this folder's Zarr group, the files that make it one last."""
        files: dict[str, Any] = {}
        encoding = {name: {"chunks": array.shape} for name, array in dataset.variables.items()}
        dataset.to_zarr(files, zarr_format=2, consolidated=True, encoding=encoding)
        if not (dataset.status == "failed").any():
            self.folder.remove(tiles.FOLDER)  # of searches that were given up
        for name in self.folder.names():
            if name != _PACKS and self.folder.read(f"{name}/.zarray"):
                self.folder.remove(name)
        for name in [*files.keys() - _MARKERS, *_MARKERS]:
            self.folder.write(name, files[name].to_bytes())

    def finished(self, plan: Plan) -> xr.Dataset | None:
        """The Dataset, if it is that of `plan` and nothing is left to do."""
        stored = self._stored_plan() or {}
        stored.pop("sizes", None)
        same = json.dumps(stored) == json.dumps(saved_plan.request(plan))
        if not same or (dataset := self._published()) is None:
            return None
        return None if dataset.status.isin(["failed", "pending"]).any() else dataset

    def load(self, tallies: Sequence[Tally]) -> None:
        """Give the tallies every saved record."""
        step_keys = {key for tally in tallies for key in tally.plan.recipe.keys.values()}
        for records, device in self._packs(step_keys):
            for tally in tallies:
                tally.add(records, device)

    def dataset(self) -> xr.Dataset:
        """The published Dataset, or while there is none, what the records hold so far."""
        self._required_plan()
        if (published := self._published()) is not None:
            return published
        return to_dataset(self.tally())

    def tally(self, measure: str | None = None) -> Tally:
        """What the records hold of the latest sweep, or of one measure for its runs."""
        plan = self.plan()
        tally = Tally(
            replace(plan, recipe=plan.recipe.changed(measures=[measure])) if measure else plan
        )
        self.load([tally])
        return tally

    def plan(self) -> Plan:
        """The plan of the latest sweep."""
        content = self._required_plan()
        if not content["screening"]:
            return saved_plan.decode(content, None)
        screened: dict[str, Outcome] = {}
        for records, _ in self._packs({content["screening"]}):
            keep_outcomes(records, screened)
        return saved_plan.decode(content, screened)

    def outcomes(self, plan: Plan, step: str) -> Iterator[tuple[int, list[Outcome]]]:
        """What a step saved for each cell, by position in `plan.cells`, in any order."""
        wanted = positions(plan.input_keys(plan.recipe.steps[step]))
        for records, _ in self._packs({plan.recipe.keys[step]}):
            for input_key, _, draws in records:
                if all(draw.status != "failed" for draw in draws):
                    yield from ((row, draws) for row in wanted.pop(input_key, ()))

    def _stored_plan(self) -> dict[str, Any] | None:
        if (data := self.folder.read(_PLAN)) is None:
            return None
        try:
            plan: dict[str, Any] = json.loads(data)
        except ValueError:
            return {}  # a sweep writes it anew
        if plan.get("format", 0) > saved_plan.FORMAT:
            raise StoreError(f"{self.url} has format {plan['format']}: upgrade pmg-dask to use it")
        return plan

    def _required_plan(self) -> dict[str, Any]:
        if not (content := self._stored_plan()):
            raise StoreError(f"there are no results at {self.url}: `pmg run` makes them")
        return format1.upgrade_plan(content) if content["format"] == 1 else content

    def _published(self) -> xr.Dataset | None:
        if self.folder.read(_MARKERS[-1]) is None:
            return None
        dataset = xr.open_zarr(self.url, chunks=None, zarr_format=2, consolidated=True).load()
        # Zarr keeps no order, and gives text a type that much of xarray and pandas cannot use.
        order = dict.fromkeys(["accuracy", *dataset.attrs["measures"].split(), *ABOUT_CELLS])
        order |= dict.fromkeys(sorted(map(str, dataset)))
        texts = {n: x.astype(object) for n, x in dataset.variables.items() if x.dtype.kind == "T"}
        return dataset.assign(texts)[[name for name in order if name in dataset]].drop_encoding()

    def _packs(self, step_keys: Container[str]) -> Iterator[tuple[list[Record], str]]:
        """The records of these steps, file by file, with the device that computed them.

        A file's name ends in its digest. A damaged file is passed over, so its cells are redone.
        """
        for name in self.folder.names(_PACKS):
            data = self.folder.read(f"{_PACKS}/{name}") if name.endswith(".msgpack") else None
            if not data or not name.endswith(_ending(data)):
                continue
            pack = msgpack.unpackb(data)
            if "format" not in pack:
                yield format1.upgrade_records(pack["records"], step_keys), pack["device"]
                continue
            records = [
                Record(input_key, step_key, list(map(Outcome._make, draws)))
                for step_key, packed in pack["steps"].items()
                if step_key in step_keys
                for input_key, draws in msgpack.unpackb(packed)
            ]
            yield records, pack["device"]


def _ending(data: bytes) -> str:
    return f"-{xxhash.xxh3_64_hexdigest(data)}.msgpack"


def open_results(out: Location) -> xr.Dataset:
    """Read the results of a sweep, finished or not.

    Parameters
    ----------
    out : path or URL
        The folder that `sweep` or ``pmg run`` wrote to.

    Returns
    -------
    xarray.Dataset
        What `sweep` returns, in memory. Cells that are not computed yet have the status "pending".

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> rng = np.random.default_rng(0)
    >>> x, labels = rng.normal(size=(300, 16)), np.arange(300) % 6
    >>> predictions = np.where(rng.random(300) < labels / 10, 0, labels)
    >>> _ = pmg.add_run("store.zarr", x, labels, predictions)
    >>> _ = pmg.sweep("store.zarr", "results", measures="holes", progress=False)
    >>> set(pmg.open_results("results").status.values.flat)
    {'done'}
    """
    return ResultsFolder(out).dataset()
