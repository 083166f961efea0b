"""The Zarr store of embeddings. docs/formats.md describes its layout."""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from dataclasses import replace as replace_fields
from typing import Any

import numpy as np
import xxhash
import zarr

from pmg_dask._base.axes import describe, is_training, natural_order
from pmg_dask._base.files import Folder, Location
from pmg_dask._base.spool import Spool
from pmg_dask.errors import InputError, StoreError
from pmg_dask.store.classes import Classes
from pmg_dask.store.runs import Run, digest, embeddings_path, run_path

FORMAT = 1
_CHUNK_BYTES = 2**21
_CHUNKS_PER_WRITE = 16
_EXTRAS = "ids", "top_columns", "top_logits", "own_logit", "log_sum_exp", "column_names"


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

    def run(self, axes: Mapping[str, str]) -> Run:
        """One run, without listing the others."""
        with self._reading(path := run_path(axes)):
            if run := _described(self._open("r")[path]):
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
        if extras:
            run = replace_fields(run, extras=_name_of(extras))
        elif old and same:
            run = replace_fields(run, extras=old.extras, has_logits=old.has_logits)
        if old and same and self._is_intact(old):
            if old != run:  # such as a corrected depth
                self._finish(group, old, run, extras)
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
        self._finish(group, old, run, extras)
        return True

    def _finish(
        self, group: Any, old: Run | None, run: Run, extras: Mapping[str, np.ndarray]
    ) -> None:
        """Write the extras, make the new arrays the run, and only then remove the old."""
        for name, values in extras.items():
            chunks = min(len(values), 2**16), *values.shape[1:]
            path = f"{run.digest}/{run.extras}/{name}"
            group.create_array(path, data=values, chunks=chunks, overwrite=True)
        _describe(group, run)
        if old and old.digest != run.digest:
            self.folder.remove(f"{run_path(run.axes)}/{old.digest}")
        elif old and old.extras and old.extras != run.extras:
            self.folder.remove(f"{run_path(run.axes)}/{old.digest}/{old.extras}")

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

    def clouds(self, run: Run, classes: Sequence[int]) -> list[np.ndarray]:
        starts = run.starts
        spans = [(starts[c], run.sizes[c], run.digests[c]) for c in classes]
        return self.read(embeddings_path(run), spans)

    def array(self, run: Run, name: str) -> np.ndarray | None:
        """`rows` or `predictions`, if the run has it."""
        path = f"{run_path(run.axes)}/{run.digest}/{name}"
        if name != "rows" and self.folder.read(f"{path}/zarr.json") is None:
            return None
        with self._reading(path):
            values = self._whole(path)
            if name == "rows" and np.count_nonzero(values) < len(values) - 1:
                raise ValueError("a chunk is missing")
        return values

    def extras(self, run: Run) -> dict[str, np.ndarray]:
        if not run.extras:
            return {}
        path = f"{run_path(run.axes)}/{run.digest}/{run.extras}"
        present = self.folder.names(path)
        with self._reading(path):
            arrays = {name: self._whole(f"{path}/{name}") for name in _EXTRAS if name in present}
            if _name_of(arrays) != run.extras:
                raise ValueError("a chunk is missing or altered")
        return arrays

    def _whole(self, path: str) -> np.ndarray:
        return np.asarray(zarr.open_array(self.url, path=path, mode="r", zarr_format=3)[:])

    def class_names(self, run: Run) -> list[str]:
        with self._reading(path := f"{run_path(run.axes)}/{run.digest}/zarr.json"):
            return list(json.loads(self.folder.read(path) or "")["attributes"]["class_names"])

    def _is_intact(self, run: Run) -> bool:
        classes = range(len(run.sizes))
        step = max(1, _CHUNKS_PER_WRITE * _CHUNK_BYTES // (8 * run.width * max(run.sizes)))
        try:
            for start in classes[::step]:
                self.clouds(run, classes[start : start + step])
            self.array(run, "rows")
            self.extras(run)
        except StoreError:
            return False
        return True

    def is_store(self) -> bool:
        return self._marker().get("kind") == "embeddings"

    def _marker(self) -> dict[str, Any]:
        with self._reading("zarr.json"):
            root = json.loads(self.folder.read("zarr.json") or "{}")
        return root.get("attributes", {}).get("pmg", {})

    def _open(self, mode: Any) -> Any:
        if (marker := self._marker()).get("kind") != "embeddings":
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


def _name_of(extras: Mapping[str, np.ndarray]) -> str:
    state = xxhash.xxh3_64()
    for name, values in extras.items():
        is_text = values.dtype.kind == "T"
        state.update(
            f"{name} {json.dumps(values.tolist()) if is_text else digest(values)}".encode()
        )
    return f"extras-{state.hexdigest()}" if extras else ""


def _describe(group: Any, run: Run) -> None:
    """One atomic write. `run` keeps the fields that 0.1.0 knew, and later ones stand beside it."""
    fields = asdict(run)
    beside = {name: fields.pop(name) for name in ("accuracy_given", "extras", "has_logits")}
    group.attrs.put(beside | {"run": fields})


def _described(group: Any) -> Run | None:
    if "run" not in (attributes := dict(group.attrs)):
        return None
    beside = {name: attributes[name] for name in ("extras", "has_logits") if name in attributes}
    run = Run(**attributes["run"], **beside)
    if "accuracy_given" in attributes:
        return replace_fields(run, accuracy_given=attributes["accuracy_given"])
    # 0.1.0 did not say, and took splits such as "trn" for held out.
    has_accuracy = any(each is not None for each in run.accuracies)
    given = has_accuracy and f"{run.digest}/predictions" not in group
    split = run.axes.get("split", "")
    given = given or (run.held_out and bool(re.search("(?<![a-z])train", split.lower())))
    return replace_fields(run, accuracy_given=given, held_out=given or not is_training(split))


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
