"""Files of named arrays. Each reader gives, by name, a function that opens one of them."""

from __future__ import annotations

import pickle
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from pmg_dask._base import spool
from pmg_dask._base.extras import require
from pmg_dask._base.spool import Rows
from pmg_dask.errors import InputError
from pmg_dask.importing.roles import Hints

Arrays: TypeAlias = dict[str, Callable[[], Any]]

ALONE = ""
"""The name of an array that is a whole file."""


def _numpy(load: Callable[[], np.ndarray]) -> np.ndarray:
    try:
        array = load()
    except ValueError as error:
        if "Python objects" in str(error) or "allow_pickle" in str(error):
            raise InputError(
                "it holds Python objects, which are unsafe to load: save numbers or str instead"
            ) from error
        raise
    if array.dtype == "V2":  # how NumPy saves bfloat16
        import ml_dtypes

        return array.view(ml_dtypes.bfloat16)
    return array


def load_npy(file: Path) -> np.ndarray:
    return _numpy(lambda: np.lib.format.open_memmap(file, mode="r"))


def npy(file: Path, hints: Hints, stack: ExitStack) -> Arrays:
    return {ALONE: partial(load_npy, file)}


def npz(file: Path, hints: Hints, stack: ExitStack) -> Arrays:
    if not zipfile.is_zipfile(file):
        raise InputError("not an .npz file, or one that is cut short")
    archive = stack.enter_context(zipfile.ZipFile(file))

    def load(member: zipfile.ZipInfo) -> np.ndarray:
        with archive.open(member) as source:
            if member.file_size <= spool.IN_MEMORY_BYTES:
                return _numpy(lambda: np.lib.format.read_array(source, allow_pickle=False))
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=hints.scratch)), "x")
            with copy.open("wb") as target:
                shutil.copyfileobj(source, target, 2**22)
        return load_npy(copy)

    return {m.filename.removesuffix(".npy"): partial(load, m) for m in archive.infolist()}


def torch_file(file: Path, hints: Hints, stack: ExitStack) -> Arrays:
    require("torch", "torch", error=InputError)
    import torch

    try:
        content = torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    except pickle.UnpicklingError as error:
        raise InputError(
            "it holds more than tensors, lists and dicts, and loading the rest could run code: "
            "save the arrays as tensors"
        ) from error
    if (
        isinstance(content, list | tuple)
        and len(content) <= 3
        and all(map(torch.is_tensor, content))
    ):
        content = dict(zip(["embeddings", "labels", "predictions"], content, strict=False))

    def flatten(value: Any, path: str) -> Iterator[tuple[str, Any]]:
        if isinstance(value, Mapping):
            for key, each in value.items():
                yield from flatten(each, f"{path}/{key}".lstrip("/"))
        else:
            yield path, value

    def load(value: Any) -> Any:
        if isinstance(value, list | tuple) and value and all(map(torch.is_tensor, value)):
            batches = len({each.shape[1:] for each in value}) == 1 and value[0].ndim > 1
            return torch.cat(list(value)) if batches else torch.stack(list(value))
        return value if torch.is_tensor(value) else np.asarray(value)

    return {name: partial(load, value) for name, value in flatten(content, ALONE)}


def safetensors(file: Path, hints: Hints, stack: ExitStack) -> Arrays:
    import ml_dtypes  # noqa: F401  (gives NumPy a bfloat16)
    from safetensors import safe_open

    opened = stack.enter_context(safe_open(file, "numpy"))

    def load(name: str) -> Any:
        tensor = opened.get_slice(name)
        shape = tuple(tensor.get_shape())
        return Rows(shape, tensor.__getitem__) if len(shape) > 1 else opened.get_tensor(name)

    return {name: partial(load, name) for name in list(opened.keys())}


def hdf5(file: Path, hints: Hints, stack: ExitStack) -> Arrays:
    import h5py

    root = stack.enter_context(h5py.File(file, "r"))
    names: list[str] = []
    root.visit(names.append)
    return {n: partial(root.get, n) for n in names if isinstance(root[n], h5py.Dataset)}


def zarr_folder(file: Path, hints: Hints, stack: ExitStack) -> Arrays:
    import zarr

    root = zarr.open(file, mode="r")
    members = {ALONE: root} if isinstance(root, zarr.Array) else dict(root.members(max_depth=None))

    def load(array: Any) -> Any:
        # Zarr leaves out chunks that hold only the fill value, and fills in lost ones the same way.
        if array.ndim > 1 and array.nchunks_initialized < array.nchunks:
            for start, block in spool.blocks(array):
                filled = (block == array.fill_value).reshape(len(block), -1).all(axis=1)
                if filled.any():
                    raise InputError(
                        f"{array.name} lacks chunks: row {start + filled.argmax()} is all filler"
                    )
        return array

    return {name: partial(load, x) for name, x in members.items() if isinstance(x, zarr.Array)}
