"""Sharing GPUs with the caller: working on an array's own device, and giving memory back."""

import functools
import importlib.util
import inspect
import sys
from collections.abc import Callable
from typing import Any

from pmg_dask._base.arrays import device_namespace, on_gpu
from pmg_dask.errors import ClusterError, explain

_MOST_SCRATCH = 3 * 2**29


class RuinedContext(ClusterError):
    """A kernel's fault, after which CUDA fails every call of the process until that ends."""


def check_context() -> None:
    """After an error on a GPU, raise `RuinedContext` if the error was one that lasts."""
    try:
        device_namespace(gpu=True).cuda.runtime.deviceSynchronize()
    except RuntimeError as error:
        raise RuinedContext(
            f"a fault has left the GPU unusable until Python is started again: {explain(error)}"
        ) from error


def scratch_limit(gpu_memory: int) -> int:
    """The bytes of working memory that one launch of a kernel may take."""
    return min(_MOST_SCRATCH, gpu_memory // 16)


def on_own_device[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Run a public function on the GPU that holds its first argument, if one does."""
    first = next(iter(inspect.signature(function).parameters))

    @functools.wraps(function)
    def there(*arguments: P.args, **keywords: P.kwargs) -> T:
        if (number := _gpu_number(arguments[0] if arguments else keywords.get(first))) is None:
            return function(*arguments, **keywords)
        with device_namespace(gpu=True).cuda.Device(number):
            try:
                return function(*arguments, **keywords)
            finally:
                if "torch" in sys.modules:
                    release_gpu_memory()

    return there


def release_gpu_memory() -> None:
    """CuPy keeps what it has freed for itself, where torch cannot use it."""
    device_namespace(gpu=True).get_default_memory_pool().free_all_blocks()


def _gpu_number(x: Any) -> int | None:
    if on_gpu(x):
        return int(x.device.id)
    if getattr(x, "is_cuda", False) is True and importlib.util.find_spec("cupy"):
        return int(x.device.index)
    return None
