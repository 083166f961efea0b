"""NumPy or CuPy: which one an array belongs to, and moving between them."""

from __future__ import annotations

import importlib.util
import os
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy or CuPy array."""


def on_gpu(x: object) -> bool:
    return type(x).__module__.partition(".")[0] == "cupy"


def namespace(x: Array) -> ModuleType:
    """The module that computes on `x`."""
    return device_namespace(on_gpu(x))


def device_namespace(gpu: bool) -> ModuleType:
    return importlib.import_module("cupy") if gpu else np


def to_host(x: Array) -> np.ndarray:
    return x.get() if on_gpu(x) else np.asarray(x)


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
            return device_namespace(gpu=True).asarray(x)
        x = x.cpu()
    x = x if on_gpu(x) else np.asarray(x)
    return x.astype(np.float32) if x.dtype.name == "bfloat16" else x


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
