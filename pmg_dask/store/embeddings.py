"""The Zarr store of embeddings. docs/formats.md describes its layout."""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from dataclasses import replace as replace_fields
from typing import Any

import numpy as np
import zarr

from pmg_dask._base.axes import describe, natural_order
from pmg_dask._base.files import Folder, Location
from pmg_dask._base.spool import Spool
from pmg_dask.errors import InputError, StoreError
from pmg_dask.store.classes import Classes
from pmg_dask.store.runs import Run, digest, embeddings_path, run_path

FORMAT = 1
_CHUNK_BYTES = 2**21
_CHUNKS_PER_WRITE = 16


class Store:
    """Runs of embeddings in Zarr, at a path or URL."""

    def __init__(self, location: Location) -> None:
        self.folder = Folder(location)
        self.url = self.folder.url

    def runs(self) -> list[Run]:
        """The complete runs."""
        root = self._open("r")
        with self._reading("its list of runs"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Object at")  # stray files, such as .DS_Store
            groups = dict(root["runs"].groups()) if "runs" in root else {}
            described = [_described(groups[name]) for name in natural_order(groups)]
        return [run for run in described if run]

    def add(self, run: Run, embeddings: Spool, classes: Classes, replace: bool) -> bool:
        """Write a run whose rows are sorted by class, and say whether the store changed.

        The arrays go into a group of their own. One last, atomic write of the run's attributes
        makes them the run, so an interruption leaves the store as it was.
        """
        # Zarr's own way of making a group fails if another importer is making it too.
        if self.folder.is_blank():
            self.folder.write(
                "zarr.json", _group({"pmg": {"kind": "embeddings", "format": FORMAT}})
            )
        root = self._open("r+")
        if self.folder.read("runs/zarr.json") is None:
            self.folder.write("runs/zarr.json", _group({}))
        group = root.require_group(run_path(run.axes))
        old = _described(group)
        same = old is not None and old.digest == run.digest
        if old and run.depth is None:
            run = replace_fields(run, depth=old.depth)
        if same and self._is_intact(run):
            if old != run:  # such as a corrected depth
                _describe(group, run)
            return old != run
        if old and not same and not replace:
            raise InputError(
                f"the store already has the run {describe(run.axes)}, with different data: "
                "give this one another model, seed or split, or pass --replace"
            )
        arrays = group.require_group(run.digest)
        _write_embeddings(arrays, embeddings)
        columns = {
            "labels": classes.labels,
            "predictions": classes.predictions,
            "rows": classes.rows,
        }
        for name, values in columns.items():
            if values is not None:
                arrays.create_array(
                    name, data=values, chunks=(2**20,), dimension_names=["sample"], overwrite=True
                )
        arrays.attrs["class_names"] = classes.names
        _describe(group, run)
        if old and not same:
            self.folder.remove(f"{run_path(run.axes)}/{old.digest}")
        return True

    def read(self, path: str, classes: Sequence[tuple[int, int, str]]) -> list[np.ndarray]:
        """Classes of one run, each given by first row, size and digest. Neighbours share a read."""
        clouds: list[np.ndarray] = []
        with self._reading(path):
            array = zarr.open_array(self.url, path=path, mode="r", zarr_format=3)
            for span in _adjacent(classes, array.chunks[0]):
                first = span[0][0]
                rows = np.asarray(array[first : span[-1][0] + span[-1][1]])
                clouds += [rows[start - first : start - first + size] for start, size, _ in span]
            # Zarr fills a missing chunk in silently; the digest is what notices.
            if any(digest(x) != wanted for x, (*_, wanted) in zip(clouds, classes, strict=True)):
                raise ValueError("a chunk is missing or altered")
        return clouds

    def given_rows(self, run: Run) -> np.ndarray:
        """Where each of a run's rows stood in the data that was imported."""
        with self._reading(path := f"{run_path(run.axes)}/{run.digest}/rows"):
            return np.asarray(zarr.open_array(self.url, path=path, mode="r", zarr_format=3)[:])

    def _is_intact(self, run: Run) -> bool:
        starts = np.cumsum([0, *run.sizes]).tolist()
        classes = list(zip(starts, run.sizes, run.digests, strict=False))
        step = max(1, _CHUNKS_PER_WRITE * _CHUNK_BYTES // (8 * run.width * max(run.sizes)))
        try:
            for start in range(0, len(classes), step):
                self.read(embeddings_path(run), classes[start : start + step])
        except StoreError:
            return False
        return True

    def _open(self, mode: Any) -> Any:
        with self._reading("zarr.json"):
            root = json.loads(self.folder.read("zarr.json") or "{}")
        marker = root.get("attributes", {}).get("pmg", {})
        if marker.get("kind") != "embeddings":
            if self.folder.is_blank():
                raise StoreError(f"there is no store at {self.url}: `pmg import` makes one")
            raise StoreError(f"{self.url} holds something other than a store of embeddings")
        if marker["format"] > FORMAT:
            raise StoreError(
                f"{self.url} has format {marker['format']}: upgrade pmg-dask to use it"
            )
        return zarr.open_group(self.url, mode=mode, zarr_format=3, use_consolidated=False)

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, FileNotFoundError) as error:
            raise StoreError(
                f"{self.url} is damaged in {what} ({error}): import the affected run again"
            ) from error


def _group(attributes: dict[str, Any]) -> bytes:
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()


def _describe(group: Any, run: Run) -> None:
    """One atomic write. `run` keeps the fields of format 1, and later ones stand beside it."""
    fields = asdict(run)
    group.attrs.put({"accuracy_given": fields.pop("accuracy_given"), "run": fields})


def _described(group: Any) -> Run | None:
    if "run" not in group.attrs:
        return None
    return Run(**group.attrs["run"], accuracy_given=group.attrs.get("accuracy_given", False))


def _write_embeddings(group: Any, embeddings: Spool) -> None:
    n, p = embeddings.shape
    chunk = min(n, max(1, _CHUNK_BYTES // (p * embeddings.dtype.itemsize)))
    array = group.create_array(
        "embeddings",
        shape=(n, p),
        dtype=embeddings.dtype,
        chunks=(chunk, p),
        compressors=None,  # embeddings barely compress, and GPUs would wait for the codec
        fill_value=np.nan,
        dimension_names=["sample", "feature"],
        overwrite=True,
        config={"write_empty_chunks": True},
    )
    step = chunk * _CHUNKS_PER_WRITE
    for start in range(0, n, step):
        array[start : start + step] = embeddings[start : start + step]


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
