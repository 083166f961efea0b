"""The GPU backend: CuPy translates each kernel to CUDA and caches the compiled code."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import cupy
from cupy import exp, fabs, log, sqrt  # noqa: F401  (primitives, looked up by name)
from cupyx import jit

from pmg_dask._base.arrays import Array, gpu_memory
from pmg_dask._base.devices import scratch_limit
from pmg_dask.kernels.source import Inline, link

_BLOCK = 64
_LANE_THREADS = 2**16  # fills the largest GPUs

warnings.filterwarnings("ignore", "cupyx.jit.rawkernel is experimental", FutureWarning)
warnings.filterwarnings("ignore", "Decorator (inline|kernel|lane_kernel) may not", RuntimeWarning)


def first_item(start: int) -> int:
    return start + cupy.int64(jit.grid(1))


def item_step() -> int:
    return cupy.int64(jit.gridsize(1))


def whole(x: Any) -> int:
    return cupy.int64(x)


def wide(x: Any) -> float:
    return cupy.float64(x)


def lowest_bit(word: int) -> int:
    lowest = cupy.uint64(word) & -cupy.uint64(word)
    return cupy.int64(cupy.log2(cupy.float32(lowest)) + cupy.float32(0.5))


def count_bits(word: int) -> int:
    count = word - word
    for bit in range(64):
        count += (word >> bit) & 1
    return count


def bits_below(row: Array, start: int, limit: int) -> int:
    word = start - start
    for bit in range(64):
        word |= cupy.int64(row[start + bit] < limit) << bit
    return word


def bits_below_each(row: Array, start: int, limits: Array) -> int:
    word = start - start
    for bit in range(64):
        word |= cupy.int64(row[start + bit] < limits[start + bit]) << bit
    return word


def set_bits(row: Array, index: int, bits: int) -> None:
    jit.atomic_or(row, index, cupy.uint64(bits))


def lane_items(item: int, count: int) -> float:
    return cupy.float64(item)


def private(scratch: Array) -> Array:
    return scratch[jit.grid(1)]


def real(x: float) -> float:
    return cupy.float64(x)


def by_precision(of_float64: Any, of_float32: Any) -> Any:
    return of_float64


def gather(table: Array, row: float, column: float) -> float:
    return cupy.float64(table[cupy.int64(row), cupy.int64(column)])


def scatter(array: Array, index: float, value: float) -> None:
    array[cupy.int64(index)] = value


def where(condition: bool, yes: float, no: float) -> float:
    return cupy.float64(yes) if condition else cupy.float64(no)


@cache
def _compile_inline(callee: Inline) -> Any:
    function = globals()[callee.function.__name__] if callee.primitive else callee.function
    if isinstance(function, cupy.ufunc):
        return function
    return jit.rawkernel(mode="numpy", device=True)(link(function, _compile_inline))


@cache
def compile_kernel(function: FunctionType) -> Any:
    return jit.rawkernel(mode="numpy")(link(function, _compile_inline))


def count_blocks(threads: int, bytes_each: int, room: int) -> int:
    """As many as are wanted and have room for their scratch. Each thread then takes more items."""
    return max(1, min(-(-threads // _BLOCK), room // max(1, _BLOCK * bytes_each)))


@cache
def _room_on(device: int) -> int:
    return scratch_limit(gpu_memory())


def run(function: FunctionType, lanes: int, items: int, arguments: Callable[..., Any]) -> bool:
    shapes: list[tuple[int, ...]] = []
    arguments(shapes.append)
    per_thread = (8 if lanes else 4) * sum(map(math.prod, shapes))
    room = _room_on(cupy.cuda.Device().id)
    blocks = count_blocks(min(items, _LANE_THREADS) if lanes else items, per_thread, room)

    def scratch(shape: tuple[int, ...]) -> Array:
        if not lanes:
            return cupy.empty((blocks * _BLOCK, *shape), cupy.int32)
        # Neighbouring threads get neighbouring addresses, so that their accesses coalesce.
        return cupy.moveaxis(cupy.empty((*shape, blocks * _BLOCK)), -1, 0)

    compile_kernel(function)((blocks,), (_BLOCK,), (0, items, *arguments(scratch)))
    return False
