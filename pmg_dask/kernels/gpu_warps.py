"""The primitives that differ in a team kernel, where the threads of a warp share a work item."""

import cupy
from cupy._core import create_ufunc
from cupyx import jit

from pmg_dask._base.arrays import Array

THREADS = 32
_ALL = 0xFFFFFFFF  # a bit for each thread of the warp

# The word whose bit i is the vote of thread i.
_ballot = create_ufunc("ballot", ("?->l",), f"out0 = (long long)__ballot_sync({_ALL}u, in0)")


def first_item(start: int) -> int:
    return start + (cupy.int64(jit.blockIdx.x) * jit.blockDim.x + jit.threadIdx.x) // THREADS


def item_step() -> int:
    return cupy.int64(jit.gridDim.x) * jit.blockDim.x // THREADS


def member() -> int:
    return cupy.int64(jit.threadIdx.x) & (THREADS - 1)


def team_size() -> int:
    return THREADS


def team_sum(x: float) -> float:
    for level in range(5):
        x += jit.shfl_xor_sync(_ALL, x, 1 << level, width=THREADS)
    return x


def team_wait() -> None:
    jit.syncwarp()


def bits_below(row: Array, start: int, limit: int) -> int:
    j = start + (jit.threadIdx.x & (THREADS - 1))
    low = _ballot(row[j] < limit)
    return low | _ballot(row[j + THREADS] < limit) << THREADS


def bits_below_each(row: Array, start: int, limits: Array) -> int:
    j = start + (jit.threadIdx.x & (THREADS - 1))
    low = _ballot(row[j] < limits[j])
    return low | _ballot(row[j + THREADS] < limits[j + THREADS]) << THREADS
