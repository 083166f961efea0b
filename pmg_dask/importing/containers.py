"""Files of named arrays. Each reader gives, by name, a function that opens one of them."""

import pickle
import shutil
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from pmg_dask._base import spool
from pmg_dask._base.console import listed
from pmg_dask._base.extras import require
from pmg_dask._base.spool import Rows
from pmg_dask.errors import InputError, OptionError
from pmg_dask.importing.faults import explaining
from pmg_dask.importing.roles import Hints

type Arrays = dict[str, Callable[[], Any]]

ALONE = ""
"""The name of an array that is a whole file."""


_TORCH_LOCK = threading.Lock()  # what torch may unpickle is set for the whole process


def _header(source: IO[bytes], what: str) -> tuple[int, ...]:
    """The shape of the array in an .npy file, once it is known to be safe to load."""
    form = np.lib.format
    with explaining(ValueError):
        read = (
            form.read_array_header_1_0
            if form.read_magic(source) == (1, 0)
            else form.read_array_header_2_0
        )
        shape, _, dtype = read(source)
    if dtype.hasobject:
        raise InputError(
            f"{what} holds Python objects, which are unsafe to load: save it with .astype(str)"
        )
    return shape


def _numpy(load: Callable[[], np.ndarray]) -> np.ndarray:
    with explaining(ValueError):
        array = load()
    if array.dtype == "V2":  # how NumPy saves bfloat16
        import ml_dtypes

        return array.view(ml_dtypes.bfloat16)
    return array


def load_npy(file: Path) -> np.ndarray:
    with file.open("rb") as source:
        _header(source, "it")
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

    def open_member(member: zipfile.ZipInfo) -> Any:
        """A matrix is unpacked only once its rows are wanted."""
        with archive.open(member) as source:
            shape = _header(source, f"its array {member.filename.removesuffix('.npy')!r}")
        loaded = cache(partial(load, member))
        return Rows(shape, lambda rows: loaded()[rows]) if len(shape) > 1 else loaded()

    return {m.filename.removesuffix(".npy"): partial(open_member, m) for m in archive.infolist()}


def torch_file(file: Path, hints: Hints, stack: ExitStack) -> Arrays:
    require("torch", "torch", error=InputError)
    import torch

    # NumPy's arrays of numbers and text are rebuilt by these, which run no code from the file.
    kinds = {type(np.dtype(code)) for code in "?bBhHiIlLqQefdSU"}
    rebuilders: list[Any] = [np.empty(0).__reduce__()[0], np.float64().__reduce__()[0]]
    allowed: Any = [np.ndarray, np.dtype, *kinds, *rebuilders]
    allowed += [(each, f"numpy.core.multiarray.{each.__name__}") for each in rebuilders]  # NumPy 1
    with (
        _TORCH_LOCK,
        torch.serialization.safe_globals(allowed),
        explaining(RuntimeError, KeyError, IndexError),
    ):
        try:
            content = torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
        except pickle.UnpicklingError as error:
            raise InputError(
                "it holds more than tensors, arrays, lists and dicts, and loading the rest could "
                "run code: save the arrays as tensors"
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
        with explaining(ValueError, RuntimeError):  # a list's items may differ in shape
            if isinstance(value, list | tuple) and value and all(map(torch.is_tensor, value)):
                batches = len({each.shape[1:] for each in value}) == 1 and value[0].ndim > 1
                labels = value[0].ndim == 1 and not value[0].is_floating_point()
                return torch.cat(list(value)) if batches or labels else torch.stack(list(value))
            return value if torch.is_tensor(value) else np.asarray(value)

    return {name: partial(load, value) for name, value in flatten(content, ALONE)}


def safetensors(file: Path, hints: Hints, stack: ExitStack) -> Arrays:
    import ml_dtypes  # noqa: F401  (gives NumPy a bfloat16)
    from safetensors import SafetensorError, safe_open

    with explaining(SafetensorError):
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
    datasets = [name for name in names if isinstance(root[name], h5py.Dataset)]
    # NetCDF stands in an empty dataset for each axis that has no coordinates.
    axes = [
        name for name in datasets if "not a netCDF variable" in str(root[name].attrs.get("NAME"))
    ]
    arrays: Arrays = {name: partial(root.get, name) for name in datasets if name not in axes}
    return _as_anndata(arrays, hints)


def _as_anndata(arrays: Arrays, hints: Hints) -> Arrays:
    """AnnData keeps a column of labels as codes and categories, and embeddings under obsm."""

    def decoded(codes: Any, categories: Any) -> np.ndarray:
        return np.append(categories()[:].astype(object), "")[codes()[:]]  # -1 is for no label

    for name in [name.removesuffix("/codes") for name in arrays if name.endswith("/codes")]:
        if f"{name}/categories" in arrays:
            parts = arrays.pop(f"{name}/codes"), arrays.pop(f"{name}/categories")
            arrays[name] = partial(decoded, *parts)
    if not any(name.startswith("obs/") for name in arrays):
        return arrays
    others = [name for name in arrays if name.startswith("obsm/")]
    if others and not hints.embeddings:
        raise OptionError(
            f"which of {listed(['X', *others])} holds the embeddings? Say with --embeddings"
        )
    return {
        name: load for name, load in arrays.items() if not name.startswith(("var", "raw/", "uns/"))
    }


def matlab(file: Path, hints: Hints, stack: ExitStack) -> Arrays:
    from scipy.io import matlab

    with explaining(ValueError, matlab.MatReadError):
        if matlab.matfile_version(str(file))[0] == 2:  # version 7.3 is HDF5
            return hdf5(file, hints, stack)
        content = matlab.loadmat(file, simplify_cells=True)

    def load(value: Any) -> np.ndarray:
        array = np.asarray(value)
        return np.strings.rstrip(array) if array.dtype.kind == "U" else array  # MATLAB pads text

    return {name: partial(load, x) for name, x in content.items() if not name.startswith("__")}


def is_zarr(file: Path) -> bool:
    return any((file / name).exists() for name in ("zarr.json", ".zgroup", ".zarray"))


def axis_names(array: Any) -> tuple[str, ...]:
    """The names that Zarr, NetCDF or xarray give an array's axes, if they have any."""
    if hasattr(array, "metadata"):
        names = getattr(array.metadata, "dimension_names", None)
        return tuple(map(str, names or array.attrs.get("_ARRAY_DIMENSIONS", ())))
    axes = getattr(array, "dims", ())
    if all(isinstance(axis, str) for axis in axes):
        return tuple(axes)
    scales = [axis[0].name.rpartition("/")[2] for axis in axes if len(axis)]  # HDF5's
    return tuple(scales) if len(scales) == len(axes) else ()


def zarr_folder(file: Path, hints: Hints, stack: ExitStack) -> Arrays:
    import zarr

    with explaining(ValueError):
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

    arrays: Arrays = {k: partial(load, x) for k, x in members.items() if isinstance(x, zarr.Array)}
    return _as_anndata(arrays, hints)
