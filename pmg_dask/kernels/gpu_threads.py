"""The primitives on a GPU, where a thread has a work item to itself."""

from typing import Any

import cupy
from cupy import exp, fabs, log, sqrt  # noqa: F401  (primitives, looked up by name)
from cupy._core import create_ufunc
from cupyx import jit

from pmg_dask._base.arrays import Array

# CuPy's JIT has no names for these instructions, but it writes a ufunc's code into the kernel.
count_bits = create_ufunc("count_bits", ("l->l",), "out0 = (long long)__popcll(in0)")
lowest_bit = create_ufunc("lowest_bit", ("l->l",), "out0 = (long long)__ffsll(in0) - 1")


def first_item(start: int) -> int:
    return start + cupy.int64(jit.grid(1))


def item_step() -> int:
    return cupy.int64(jit.gridsize(1))


def member() -> int:
    return 0


def team_size() -> int:
    return 1


def team_sum(x: float) -> float:
    return x


def whole(x: Any) -> int:
    return cupy.int64(x)


def wide(x: Any) -> float:
    return cupy.float64(x)


def bits_below(row: Array, start: int, limit: int) -> int:
    word = start - start
    for bit in range(64):
        word |= cupy.int64(row[start + bit] < limit) << bit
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
