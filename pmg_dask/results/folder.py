"""The results folder: saved records, the plan that selects among them, and the Dataset.

docs/formats.md describes its layout.
"""

import json
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import xarray as xr

from pmg_dask._base.console import listed
from pmg_dask._base.files import Folder, Location
from pmg_dask._base.lease import Lease
from pmg_dask.errors import DamageWarning, StoreError
from pmg_dask.measures.outcome import Outcome
from pmg_dask.plan.cells import Plan
from pmg_dask.plan.records import Record
from pmg_dask.results import format1, format2, saved_dataset, saved_plan
from pmg_dask.results.dataset import array_names, is_complete, to_dataset
from pmg_dask.results.graphs import SavedGraphs
from pmg_dask.results.packs import Packs
from pmg_dask.results.tally import Tally, keep_outcomes, positions

OWN_STORE = "embeddings.zarr"
"""The store of files that were swept directly."""

_STORE = "store.txt"
_PLAN = "pmg.json"
_MEND = "run the sweep again, which computes only what is lost"


class ResultsFolder:
    """The folder of one sweep. Only the driver writes to it, and deletes only what it wrote."""

    def __init__(self, location: Location) -> None:
        self.folder = Folder(location)
        self.url = self.folder.url
        self.graphs = SavedGraphs(self.folder)
        self._packs = Packs(self.folder)
        self._lease = Lease(self.folder, "sweep")

    def check(self, plan: Plan | None = None) -> None:
        """Raise unless a sweep, or that of this `plan`, may write here."""
        stored = self._stored_plan()
        if stored is None and not self.folder.is_blank(apart_from=OWN_STORE):
            raise StoreError(f"{self.url} holds something other than results: choose another --out")
        if plan and stored:
            others = set(self.folder.names()) - self._own_arrays()
            if taken := sorted(others & array_names(plan)):
                raise StoreError(
                    f"{self.url} has {listed(taken)}, which no sweep wrote and this one would "
                    "replace: move that away, or choose another --out"
                )

    def claim(self) -> AbstractContextManager[None]:
        """Hold the folder for one sweep."""
        return self._lease.held(wait=False)

    def begin(self, plan: Plan) -> None:
        """Withdraw the Dataset, which is about to be out of date. Records all stay."""
        self._lease.check()
        saved_dataset.withdraw(self.folder, self._own_arrays() | array_names(plan))
        self.folder.write(_PLAN, json.dumps(saved_plan.encode(plan)).encode())
        self._packs.compact()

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
        self._packs.save(records, device)

    def publish(self, dataset: xr.Dataset) -> None:
        self._lease.check()
        if is_complete(dataset):
            self.graphs.discard_tiles()
        saved_dataset.write(self.folder, dataset, self._packs.intact())

    def finished(self, plan: Plan) -> xr.Dataset | None:
        """The Dataset, if it is that of `plan`, nothing is left to do, and nothing is damaged."""
        stored = self._stored_plan() or {}
        stored.pop("sizes", None)
        if json.dumps(stored) != json.dumps(saved_plan.request(plan)):
            return None
        saved = saved_dataset.read(self.folder)
        if not saved or not is_complete(saved.dataset) or not saved.zarr_is_intact(self.folder):
            return None
        return saved.dataset if set(saved.packs) <= set(self._packs.intact()) else None

    def load(self, tallies: Sequence[Tally]) -> None:
        """Give the tallies every saved record."""
        step_keys = {key for tally in tallies for key in tally.plan.recipe.keys.values()}
        for records, device in self._packs.read(step_keys):
            for tally in tallies:
                tally.add(records, device)

    def dataset(self) -> xr.Dataset:
        """The published Dataset, or while there is none, what the records hold so far."""
        content = self._required_plan()
        if saved := saved_dataset.read(self.folder):
            return format2.up_to_date(saved.dataset)
        has_ended = saved_dataset.is_there(self.folder)
        from_records = to_dataset(self.tally())
        if has_ended and content["format"] == 1:
            dataset = format1.read_dataset(self.folder, from_records)
            if dataset is not None:
                return format2.up_to_date(dataset)
        if has_ended and saved_dataset.is_there(self.folder):
            message = f"the Dataset in {self.url} is damaged, so its records were read: {_MEND}"
            warnings.warn(message, DamageWarning, stacklevel=3)
        return from_records

    def tally(self, measure: str | None = None) -> Tally:
        """What the records hold of the latest sweep, or of one measure for its runs."""
        tally = Tally(self.plan(measure))
        self.load([tally])
        return tally

    def plan(self, measure: str | None = None) -> Plan:
        """The plan of the latest sweep, or of one measure for its runs."""
        content = self._required_plan()
        if measure:
            content["measures"] = [measure]
        if not content["screening"]:
            return saved_plan.decode(content, None)
        screened: dict[str, Outcome] = {}
        for records, _ in self._packs.read({content["screening"]}):
            keep_outcomes(records, screened)
        return saved_plan.decode(content, screened)

    def outcomes(self, plan: Plan, step: str) -> Iterator[tuple[int, list[Outcome]]]:
        """What a step saved for each cell, by position in `plan.cells`, in any order."""
        has_ended = saved_dataset.is_there(self.folder)
        wanted, failed = positions(plan.input_keys(plan.recipe.steps[step])), set()
        for records, _ in self._packs.read({plan.recipe.keys[step]}):
            for input_key, _, draws in records:
                if any(draw.status == "failed" for draw in draws):
                    failed.add(input_key)
                else:
                    yield from ((row, draws) for row in wanted.pop(input_key, ()))
        # A class that could not be screened has no other record.
        unscreened = {key for key, each in (plan.screened or {}).items() if each.status == "failed"}
        lost = [row for key in wanted.keys() - failed for row in wanted[key]]
        if has_ended and any(plan.cells[row].digest not in unscreened for row in lost):
            raise StoreError(f"records in {self.url} are damaged or missing: {_MEND}")

    def _stored_plan(self) -> dict[str, Any] | None:
        """None if no sweep has written here. It is empty if it is damaged or lost."""
        data = self.folder.read(_PLAN)
        try:
            content = json.loads(data or b"")
        except ValueError:
            is_cut_short = data is not None and saved_plan.OPENING.startswith(data[:10])
            return {} if is_cut_short or self._packs.names() else None
        if not isinstance(content, dict) or not isinstance(content.get("format"), int):
            return None
        if content["format"] > saved_plan.FORMAT:
            raise StoreError(
                f"{self.url} has format {content['format']}: upgrade pmg-dask to use it"
            )
        return content if content.keys() >= {"settings", "steps", "runs"} else None

    def _required_plan(self) -> dict[str, Any]:
        if (content := self._stored_plan()) is None:
            raise StoreError(f"there are no results at {self.url}: `pmg run` makes them")
        if not content:
            raise StoreError(f"{_PLAN} in {self.url} is damaged: {_MEND}")
        upgrades = {1: format1.upgrade_plan, 2: format2.upgrade_plan}
        return upgrades[content["format"]](content) if content["format"] in upgrades else content

    def _own_arrays(self) -> set[str]:
        """The names of the arrays that the latest sweep writes."""
        if not self._stored_plan():
            return set()
        content = self._required_plan()
        return array_names(saved_plan.decode(content, None)) | set(content.get("arrays", ()))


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
