"""The Zarr store of embeddings: adding runs, and reading them with every part checked."""

import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace as replace_fields
from functools import partial
from typing import Any

import numpy as np

from pmg_dask._base.axes import describe, natural_order
from pmg_dask._base.files import Folder, Location
from pmg_dask._base.lease import Lease
from pmg_dask._base.spool import Spool
from pmg_dask.errors import DamageWarning, OptionError, StoreError
from pmg_dask.store import layout
from pmg_dask.store.classes import Classes
from pmg_dask.store.runs import (
    Run,
    digest,
    embeddings_path,
    name_of_extras,
    overall_digest,
    run_path,
)

_READ_BYTES = 2**25
_LOGITS = "top_columns", "top_logits", "own_logit", "log_sum_exp", "were_sigmoids", "column_names"
_EXTRAS = "ids", *_LOGITS, "groups", "group_names"
_DAMAGE = ValueError, FileNotFoundError, LookupError, TypeError, AttributeError, RuntimeError


class Store:
    """Runs of embeddings in Zarr, at a path or URL."""

    def __init__(self, location: Location) -> None:
        self.folder = Folder(location)
        self.url = self.folder.url

    def runs(self) -> list[Run]:
        """The complete runs. One whose description is damaged is left out, with a warning."""
        self._check_format()
        files = [f"{name}/zarr.json" for name in natural_order(self.folder.names("runs"))]
        runs = []
        for file, data in self.folder.read_all(files, "runs"):
            path = f"runs/{file.removesuffix('/zarr.json')}"
            try:
                runs.append(layout.described(self.folder, path, data))
            except _DAMAGE:
                message = f"{self.url} is damaged in {path}, which is left out: import it again"
                warnings.warn(message, DamageWarning, stacklevel=2)
        return [run for run in runs if run]

    def run(self, axes: Mapping[str, str]) -> Run:
        """One run, without listing the others."""
        self._check_format()
        with self._reading(path := run_path(axes)):
            if run := self._stored(path):
                return run
            raise ValueError("it is not complete")

    def add(
        self,
        run: Run,
        embeddings: Spool,
        classes: Classes,
        extras: Mapping[str, np.ndarray],
        replace: bool,
    ) -> bool:
        """Write a run whose rows are sorted by class, and say whether the store changed.

        The arrays go into a group of their own. One last, atomic write of the run's attributes
        makes them the run, so an interruption leaves the store as it was. Imports of one run take
        turns.
        """
        if self.folder.is_blank() or self._marker_is_lost():
            self.folder.write("zarr.json", layout.MARKER)
        self._check_format()
        if self.folder.read("runs/zarr.json") != layout.group_file({}):
            self.folder.write("runs/zarr.json", layout.group_file({}))
        path = run_path(run.axes)
        lease = Lease(Folder(f"{self.url}/{path}"), "import")
        with lease.held(wait=True):
            old = self._stored(path)
            same = old is not None and old.digest == run.digest
            if old and not same and not replace:
                raise OptionError(
                    f"the store already has the run {describe(run.axes)}, with different data: "
                    "give this one another model, seed or split, or pass --replace"
                )
            if old and run.depth is None:
                run = replace_fields(run, depth=old.depth)
            if not extras and old and same and self._reads(partial(self.extras, old)):
                kept = {name: getattr(old, name) for name in ("extras", "has_logits", "has_groups")}
                run = replace_fields(run, **kept)
            intact = old is not None and same and self._reads(partial(self._read_arrays, old))
            # The same rows may have moved in the user's file, and are then known by other numbers.
            moved = old and intact and not np.array_equal(self._rows(old), classes.rows)
            if old and intact and not moved:
                run = replace_fields(run, order=old.order)
                if old == run and self._reads(partial(self.extras, run)):
                    return False
            if not old:
                self.folder.write(f"{path}/zarr.json", layout.group_file({}))
            if not intact:
                layout.write_arrays(self.folder, f"{path}/{run.digest}", embeddings, classes)
            elif moved:
                layout.write_column(self.folder, f"{path}/{run.digest}/rows", classes.rows)
            layout.write_extras(self.folder, f"{path}/{run.digest}/{run.extras}", extras)
            lease.check()
            self.folder.write(f"{path}/zarr.json", layout.description(run))
            if old and not same:
                self.folder.remove(f"{path}/{old.digest}")
            elif old and old.extras and old.extras != run.extras:
                self.folder.remove(f"{path}/{old.digest}/{old.extras}")
        return True

    def read(self, path: str, classes: Sequence[tuple[int, int, str]]) -> list[np.ndarray]:
        """Classes of one run, each given by first row, size and digest. Neighbours share a read."""
        clouds: list[np.ndarray] = []
        with self._reading(path):
            array = layout.open_array(self.folder, path)
            for span in _adjacent(classes, array.chunks[0]):
                first = span[0][0]
                rows = np.asarray(array[first : span[-1][0] + span[-1][1]])
                clouds += [rows[start - first : start - first + size] for start, size, _ in span]
            # Zarr fills a missing chunk in silently; the digest is what notices.
            if any(digest(x) != wanted for x, (*_, wanted) in zip(clouds, classes, strict=True)):
                raise ValueError("a chunk is missing or altered")
        return clouds

    def clouds(self, run: Run, classes: Sequence[int]) -> list[np.ndarray]:
        starts = run.starts
        spans = [(starts[c], run.sizes[c], run.digests[c]) for c in classes]
        return self.read(embeddings_path(run), spans)

    def array(self, run: Run, name: str) -> np.ndarray | None:
        """`rows` or `predictions`, if the run has it."""
        return self._classes(run)[1] if name == "predictions" else self._rows(run)

    def _rows(self, run: Run) -> np.ndarray:
        with self._reading(path := f"{run_path(run.axes)}/{run.digest}/rows"):
            rows = self._whole(path)
            if np.count_nonzero(rows) < len(rows) - 1:
                raise ValueError("a chunk is missing")
            if run.order and digest(rows.astype("<i8")) != run.order:
                raise ValueError("its rows' numbers have changed")
        return rows

    def extras(self, run: Run) -> dict[str, np.ndarray]:
        if not run.extras:
            return {}
        path = f"{run_path(run.axes)}/{run.digest}/{run.extras}"
        present = self.folder.names(path)
        with self._reading(path):
            json.loads(self.folder.read(f"{path}/zarr.json") or "")
            arrays = {name: self._whole(f"{path}/{name}") for name in _EXTRAS if name in present}
            if name_of_extras(arrays) != run.extras:
                raise ValueError("a chunk is missing or altered")
        return arrays

    def class_names(self, run: Run) -> list[str]:
        return self._classes(run)[0]

    def _classes(self, run: Run) -> tuple[list[str], np.ndarray | None]:
        """The classes' names and any predictions, which the run's digest covers together."""
        with self._reading(path := f"{run_path(run.axes)}/{run.digest}"):
            group = json.loads(self.folder.read(f"{path}/zarr.json") or "")
            names, predictions = list(group["attributes"]["class_names"]), None
            if self.folder.read(f"{path}/predictions/zarr.json") is not None:
                predictions = self._whole(f"{path}/predictions")
            # Release 0.1.0 did not record whether the accuracies were given.
            possible = [
                overall_digest(run.digests, names, predictions, given)
                for given in (None, run.accuracies)
            ]
            if run.digest not in possible:
                raise ValueError("its predictions or its classes' names are missing or altered")
        return names, predictions

    def _whole(self, path: str) -> np.ndarray:
        return np.asarray(layout.open_array(self.folder, path)[:])

    def _read_arrays(self, run: Run) -> None:
        classes = range(len(run.sizes))
        step = max(1, _READ_BYTES // (8 * run.width * max(run.sizes)))
        for start in classes[::step]:
            self.clouds(run, classes[start : start + step])
        self.array(run, "rows")
        self.array(run, "predictions")
        with self._reading(path := f"{run_path(run.axes)}/{run.digest}/labels"):
            if np.bincount(self._whole(path)).tolist() != run.sizes:
                raise ValueError("a chunk is missing")

    @staticmethod
    def _reads(read: Callable[[], object]) -> bool:
        try:
            read()
        except StoreError:
            return False
        return True

    def is_store(self) -> bool:
        return self._marker().get("kind") == "embeddings"

    def _marker(self) -> dict[str, Any]:
        data = layout.MARKER if self._marker_is_lost() else self.folder.read("zarr.json")
        try:
            return dict(json.loads(data or "")["attributes"]["pmg"])
        except _DAMAGE:
            return {}

    def _marker_is_lost(self) -> bool:
        """Whether it is missing or unreadable, in a folder that holds our runs."""
        with suppress(ValueError):
            json.loads(self.folder.read("zarr.json") or "")
            return False
        names = self.folder.names("runs") if "runs" in self.folder.names() else []
        return any(self._stored(f"runs/{name}") for name in names)

    def _check_format(self) -> None:
        if (marker := self._marker()).get("kind") != "embeddings":
            if self.folder.is_blank():
                raise StoreError(f"there is no store at {self.url}: `pmg import` makes one")
            raise StoreError(f"{self.url} holds something other than a store of embeddings")
        if marker["format"] > layout.FORMAT:
            raise StoreError(
                f"{self.url} has format {marker['format']}: upgrade pmg-dask to use it"
            )

    def _stored(self, path: str) -> Run | None:
        """The run that is in this place now, if its description can be read."""
        with suppress(*_DAMAGE):
            return layout.described(self.folder, path, self.folder.read(f"{path}/zarr.json"))
        return None

    @contextmanager
    def _reading(self, path: str) -> Iterator[None]:
        """`path` is that of a run, or of something within it."""
        try:
            yield
        except _DAMAGE as error:
            _, name, *within = path.split("/")
            run = self._stored(f"runs/{name}")
            versions = {part for part in within if re.fullmatch("(extras-)?[0-9a-f]{16,}", part)}
            if run and not versions <= {run.digest, run.extras}:
                raise StoreError(
                    f"the run {describe(run.axes)} was replaced while it was being read: run this "
                    "again for its new data"
                ) from None
            raise StoreError(
                f"{self.url} is damaged in {path} ({error}): import the affected run again"
            ) from error


def _adjacent(
    classes: Sequence[tuple[int, int, str]], gap: int
) -> Iterator[list[tuple[int, int, str]]]:
    span = [classes[0]]
    for entry in classes[1:]:
        if not 0 <= entry[0] - (span[-1][0] + span[-1][1]) < gap:
            yield span
            span = []
        span.append(entry)
    yield span
