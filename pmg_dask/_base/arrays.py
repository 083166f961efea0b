"""NumPy or CuPy: which one an array belongs to, and moving between them."""

import importlib.util
import os
import sys
import tempfile
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from pmg_dask.errors import InputError

type Array = Any
"""A NumPy or CuPy array."""


def on_gpu(x: object) -> bool:
    kind: Any = type(x)
    return _is_cupys(kind)


@cache
def _is_cupys(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "cupy"


def namespace(x: Array) -> ModuleType:
    """The module that computes on `x`."""
    return device_namespace(on_gpu(x))


def device_namespace(gpu: bool) -> ModuleType:
    return _cupy() if gpu else np


@cache
def _cupy() -> ModuleType:
    """CuPy raises if it cannot write its kernel cache, as with a read-only home."""
    folder = os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy/kernel_cache")
    try:
        os.makedirs(folder, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:  # the folder must exist, even though it is then not used
        os.environ.update(CUPY_CACHE_IN_MEMORY="1", CUPY_CACHE_DIR=tempfile.gettempdir())
    try:
        return importlib.import_module("cupy")
    except TypeError as error:  # from Cython, about the signature of a function in cuda-bindings
        raise ImportError(
            "CuPy does not fit the installed cuda-bindings, which torch may have brought for "
            "another CUDA: install pmg-dask's extras in one command, as in '.[cuda12,torch]'"
        ) from error


def rounds_to_tf32(xp: ModuleType) -> bool:
    """Whether products of float32 keep only ten bits of their inputs."""
    return xp is not np and os.environ.get("CUPY_TF32", "0") != "0"


def device_of(x: Array) -> AbstractContextManager[object]:
    """Makes an array's GPU the current one. CuPy computes there, wherever its operands are."""
    return x.device if on_gpu(x) else nullcontext()


def to_host(x: Array) -> np.ndarray:
    if not on_gpu(x):
        return np.asarray(x)
    with device_of(x):
        return x.get()


def copy_into(target: Array, source: Array) -> None:
    if on_gpu(target) and not on_gpu(source):
        target.set(np.ascontiguousarray(source, target.dtype))
    else:
        target[...] = source


def as_array(x: Any) -> Array:
    """`x` as a NumPy array, or as a CuPy array if it is on a GPU and CuPy is installed."""
    if hasattr(x, "detach"):  # a torch tensor
        x = x.detach()
        # NumPy has no bfloat16 or float8.
        if x.is_floating_point() and x.element_size() < 4 and str(x.dtype) != "torch.float16":
            x = x.float()
        if x.is_cuda and importlib.util.find_spec("cupy"):
            return _from_torch(x)
        x = x.cpu()
    x = x if on_gpu(x) else np.asarray(x)
    if x.dtype.type.__name__ != "bfloat16":
        return x
    with device_of(x):
        return x.astype(np.float32)


def _from_torch(x: Any) -> Array:
    """The same memory, once torch has finished writing it.

    CuPy would name its own stream for torch to signal. On a worker that is a per-thread default
    stream, which torch refuses. So the host waits, and DLPack's -1 says that no stream need do so.
    """
    cupy, torch = device_namespace(gpu=True), sys.modules["torch"]
    with cupy.cuda.Device(x.device.index), torch.cuda.device(x.device.index):
        torch.cuda.current_stream().synchronize()
        return cupy.from_dlpack(x.__dlpack__(stream=-1))


def for_kernels(x: Array) -> Array:
    """Contiguous floats. On a CPU, where Numba has no float16, its bits stand in for it."""
    xp = namespace(x)
    if x.dtype == np.float16 and xp is np:
        return np.ascontiguousarray(x).view(np.uint16)
    return xp.ascontiguousarray(x, np.result_type(x.dtype, np.float32))


def squared_norms(x: Array) -> Array:
    """Along the last axis."""
    return (x * x).sum(axis=-1) if on_gpu(x) else np.vecdot(x, x)


def cpu_count() -> int:
    """Cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def device_name(gpu: bool) -> str:
    """What results record as their maker. Asking for a GPU's name starts CUDA."""
    if not gpu:
        return "CPU"
    cupy = device_namespace(gpu)
    name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    return f"{name}, CuPy {cupy.__version__}"


def gpu_memory() -> int:
    return int(device_namespace(gpu=True).cuda.Device().mem_info[1])


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"embeddings must have shape (samples, features), not {tuple(shape)}")


def as_embeddings(x: Any, first_row: int = 0) -> Array:
    """`x` as a non-empty, finite, floating-point matrix, on the device where it already is."""
    try:
        x = as_array(x)
        if x.dtype == object:  # such as a DataFrame of nullable columns
            x = x.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"embeddings must be a table of numbers: {error}") from error
    if x.dtype.kind not in "fiub":
        raise InputError(f"embeddings must be real numbers, not {x.dtype}")
    check_shape(x.shape)
    with device_of(x):
        return _finite_floats(x, first_row)


def _finite_floats(x: Array, first_row: int) -> Array:
    if x.dtype.kind != "f":
        return x.astype(np.result_type(x.dtype, np.float32))
    step = max(1, 2**22 // x.shape[1])
    for start in range(0, len(x), step):
        block = x[start : start + step]
        # NumPy is slow with float16, whose exponent bits say the same.
        half = x.dtype == np.float16
        finite = block.view(np.uint16) & 0x7C00 != 0x7C00 if half else namespace(x).isfinite(block)
        if not finite.all():
            row, column = np.argwhere(~to_host(finite))[0].tolist()
            where = f"row {first_row + start + row}, column {column}"
            raise InputError(f"embeddings hold {block[row, column]} in {where}")
    return x.astype(f"f{min(x.dtype.itemsize, 8)}", copy=False)
