"""The files of a store: its groups' descriptions, and its arrays. docs/formats.md has the layout.

Groups are written as plain files, since Zarr's way of making one fails if another importer is
making it too.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict
from dataclasses import replace as replace_fields
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import ZstdCodec
from zarr.storage import FsspecStore

from pmg_dask._base.files import UNCACHED, Folder
from pmg_dask._base.splits import is_training
from pmg_dask._base.spool import Spool
from pmg_dask.store.classes import Classes
from pmg_dask.store.runs import Run

FORMAT = 1
_CHUNK_BYTES = 2**21
_CHUNKS_PER_WRITE = 16
_BESIDE = "accuracy_given", "extras", "has_logits", "has_groups", "order"


def group_file(attributes: dict[str, Any]) -> bytes:
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()


MARKER = group_file({"pmg": {"kind": "embeddings", "format": FORMAT}})


def description(run: Run) -> bytes:
    """`run` keeps the fields that 0.1.0 knew, and later ones stand beside it."""
    fields = asdict(run)
    beside = {name: fields.pop(name) for name in _BESIDE}
    return group_file(beside | {"run": fields})


def described(folder: Folder, path: str, group: bytes | None) -> Run | None:
    """None for a stray file, and for a run whose import has not ended."""
    if group is None:
        if any(re.fullmatch("[0-9a-f]{32}", name) for name in folder.names(path)):
            # An import writes it before any array, so a second look settles the matter.
            return described(folder, path, folder.read(f"{path}/zarr.json") or b"")
        return None
    if "run" not in (attributes := json.loads(group).get("attributes", {})):
        return None
    beside = {name: attributes[name] for name in _BESIDE if name in attributes}
    run = Run(**attributes["run"], **beside)
    if "accuracy_given" in attributes:
        return run
    # 0.1.0 did not say, and took splits such as "trn" for held out.
    has_accuracy = any(each is not None for each in run.accuracies)
    given = has_accuracy and "predictions" not in folder.names(f"{path}/{run.digest}")
    split = run.axes.get("split", "")
    given = given or (run.held_out and bool(re.search("(?<![a-z])train", split.lower())))
    return replace_fields(run, accuracy_given=given, held_out=given or not is_training(split))


def write_arrays(folder: Folder, path: str, embeddings: Spool, classes: Classes) -> None:
    folder.write(f"{path}/zarr.json", group_file({"class_names": classes.names}))
    n, p = embeddings.shape
    chunk = min(n, max(1, _CHUNK_BYTES // (p * embeddings.dtype.itemsize)))
    array = _create(
        folder,
        f"{path}/embeddings",
        shape=(n, p),
        dtype=embeddings.dtype,
        chunks=(chunk, p),
        compressors=None,  # embeddings barely compress, and GPUs would wait for the codec
        fill_value=np.nan,
        dimension_names=["sample", "feature"],
        config={"write_empty_chunks": True},
    )
    step = chunk * _CHUNKS_PER_WRITE
    for start in range(0, n, step):
        array[start : start + step] = embeddings[start : start + step]
    for name in "labels", "predictions", "rows":
        if (values := getattr(classes, name)) is not None:
            write_column(folder, f"{path}/{name}", values)


def write_column(folder: Folder, path: str, values: np.ndarray) -> None:
    options = {"compressors": ZstdCodec(checksum=True), "dimension_names": ["sample"]}
    _create(folder, path, data=values, chunks=(2**20,), **options)


def write_extras(folder: Folder, path: str, extras: Mapping[str, np.ndarray]) -> None:
    if extras:
        folder.write(f"{path}/zarr.json", group_file({}))
    for name, values in extras.items():
        chunks = min(len(values), 2**16), *values.shape[1:]
        _create(folder, f"{path}/{name}", data=values, chunks=chunks)


def _create(folder: Folder, path: str, **options: Any) -> Any:
    folder.remove(path)  # what an interrupted or damaged import left
    return zarr.create_array(_store(folder, path), zarr_format=3, **options)


def open_array(folder: Folder, path: str) -> Any:
    return zarr.open_array(_store(folder, path), mode="r", zarr_format=3)


def _store(folder: Folder, path: str) -> Any:
    """Given a URL, Zarr would read some schemes itself, and not through fsspec as `folder` does."""
    url = f"{folder.url}/{path}"
    return Path(url) if folder.local else FsspecStore.from_url(url, UNCACHED)
