"""One Python function, compiled by Numba for the CPU and by CuPy for the GPU.

A `@kernel` loops over its share of the work items:

    @kernel
    def double(start: int, stop: int, x: Array) -> None:
        for item in range(first_item(start), stop, item_step()):
            x[item] *= 2

    double(len(x), x)

The argument after `stop` is an array, and picks the device. Kernels may call `@inline` functions
and the names in `primitives`. They keep to the Python that both compilers take: no allocation, no
slices, no chained comparisons, and no bare constant assigned to a variable (`real(0.0)`,
`wide(0.0)` and `whole(0)` make variables).

A `@lane_kernel` is written for one item, in `Real` numbers, and branches on them only through
`where`. On a GPU a `Real` is one thread's float64. On a CPU it is a SIMD vector that holds the
values of several items at once: eight in float64, or sixteen in float32.
"""

from pmg_dask.kernels.launch import Scratch, kernel, lane_kernel
from pmg_dask.kernels.source import inline, inline_sum

__all__ = ["Scratch", "inline", "inline_sum", "kernel", "lane_kernel"]
