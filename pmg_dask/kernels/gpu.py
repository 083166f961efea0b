"""The GPU backend: CuPy translates each kernel to CUDA and caches the compiled code."""

import inspect
import math
import warnings
from collections.abc import Callable
from functools import cache, partial
from types import FunctionType
from typing import Any

import cupy
import numpy as np
from cupyx import jit

from pmg_dask._base.arrays import Array, gpu_memory
from pmg_dask._base.devices import scratch_limit
from pmg_dask.kernels import gpu_threads, gpu_warps
from pmg_dask.kernels.launch import Kernel
from pmg_dask.kernels.source import Inline, link

_BLOCK = 64
_LANE_THREADS = 2**16  # fills the largest GPUs

with warnings.catch_warnings(action="ignore", category=FutureWarning):  # the JIT is "experimental"
    _as_kernel = jit.rawkernel(mode="numpy")
    _as_device_function = jit.rawkernel(mode="numpy", device=True)


def _linked(function: FunctionType, in_teams: bool) -> FunctionType:
    """CuPy reads a function's source, and warns of any decorator in it. So this begins at `def`."""
    linked = link(function, partial(_compile_inline, in_teams))
    lines, first = inspect.getsourcelines(function)
    decorators = next(i for i, line in enumerate(lines) if line.lstrip().startswith("def "))
    linked.__code__ = linked.__code__.replace(co_firstlineno=first + decorators)
    return linked


@cache
def _compile_inline(in_teams: bool, callee: Inline) -> Any:
    function = callee.function
    if callee.primitive:
        primitives = vars(gpu_threads) | (vars(gpu_warps) if in_teams else {})
        function = primitives[function.__name__]
    if isinstance(function, cupy.ufunc):
        return function
    return _as_device_function(_linked(function, in_teams))


@cache
def _compile(function: FunctionType, in_teams: bool) -> Any:
    return _as_kernel(_linked(function, in_teams))


def count_blocks(threads: int, bytes_each: int, room: int) -> int:
    """As many as are wanted and have room for their scratch. Each thread then takes more items."""
    return max(1, min(-(-threads // _BLOCK), room // max(1, _BLOCK * bytes_each)))


@cache
def _room_on(device: int) -> int:
    return scratch_limit(gpu_memory())


def _with_standard_strides(x: Any) -> Any:
    """The same argument, in the form that CuPy's kernels assert.

    An array counts as contiguous whatever the strides of its axes of length 1, and of all its axes
    if it is empty. Indexing it in a kernel asserts the standard ones, and a failed assertion ruins
    the process's CUDA context.
    """
    if not isinstance(x, cupy.ndarray) or not x.flags.c_contiguous:
        return x
    standard = tuple(x.itemsize * math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim))
    return x if x.strides == standard else cupy.lib.stride_tricks.as_strided(x, strides=standard)


def run(kernel: Kernel, items: int, arguments: Callable[..., Any]) -> bool:
    shapes: list[tuple[int, ...]] = []
    arguments(shapes.append)
    per_thread = (8 if kernel.lanes else 4) * sum(map(math.prod, shapes))
    threads = min(items, _LANE_THREADS) if kernel.lanes else items
    threads *= gpu_warps.THREADS if kernel.in_teams else 1
    blocks = count_blocks(threads, per_thread, _room_on(cupy.cuda.Device().id))

    def scratch(shape: tuple[int, ...]) -> Array:
        if not kernel.lanes:
            return cupy.empty((blocks * _BLOCK, *shape), cupy.int32)
        # Neighbouring threads get neighbouring addresses, so that their accesses coalesce.
        return cupy.moveaxis(cupy.empty((*shape, blocks * _BLOCK)), -1, 0)

    given = map(_with_standard_strides, arguments(scratch))
    _compile(kernel.function, kernel.in_teams)((blocks,), (_BLOCK,), (0, items, *given))
    return False


def has_tensor_cores() -> bool:
    """Those for float32, which came with Ampere."""
    return int(cupy.cuda.Device().compute_capability) >= 80


def multiply_on_tensor_cores(a: Array, b: Array, out: Array) -> None:
    """`out = a @ b.T` in TF32, which keeps ten bits of each input. All are contiguous float32.

    CuPy's own switch for that would also change the products of other threads, and of the caller.
    """
    cublas, single = cupy.cuda.cublas, cupy.cuda.runtime.CUDA_R_32F
    one, zero = np.ones(1, np.float32), np.zeros(1, np.float32)
    width = a.shape[1]
    # cuBLAS takes a matrix by columns, so it sees each of these transposed.
    cublas.gemmEx(
        cupy.cuda.Device().cublas_handle,
        cublas.CUBLAS_OP_T,
        cublas.CUBLAS_OP_N,
        *(len(b), len(a), width),
        one.ctypes.data,
        *(b.data.ptr, single, width),
        *(a.data.ptr, single, width),
        zero.ctypes.data,
        *(out.data.ptr, single, len(b)),
        cublas.CUBLAS_COMPUTE_32F_FAST_TF32,
        cublas.CUBLAS_GEMM_DEFAULT_TENSOR_OP,
    )
