"""One Python function, compiled by Numba for the CPU and by CuPy for the GPU.

A `@kernel` loops over its share of the work items:

    @kernel
    def twice(start: int, stop: int, x: Array) -> None:
        for item in range(first_item(start), stop, item_step()):
            x[item] *= 2

    twice(len(x), x)

The argument after `stop` is an array, and picks the device. Kernels may call `@inline` functions
and the names in `primitives`. They keep to the Python that both compilers take: no allocation, no
slices, no chained comparisons, and no bare constant assigned to a variable (`real(0.0)`,
`wide(0.0)` and `whole(0)` make variables).

A `@lane_kernel` is written for one item, in `Real` numbers, and branches on them only through
`where`. On a GPU a `Real` is one thread's float64. On a CPU it is a SIMD vector that holds the
values of several items at once: eight in float64, or sixteen in float32.

A `@team_kernel` has a team for each item: one thread on a CPU, and a warp of 32 on a GPU, which
then reads neighbouring addresses together. Its members share a loop by `range(member(), n,
team_size())`. All must reach each `team_sum`, `team_wait` and `bits_below`, and one may read what
another wrote only after a `team_wait`.
"""

from pmg_dask.kernels.launch import Scratch, kernel, lane_kernel, team_kernel
from pmg_dask.kernels.source import inline, inline_sum

__all__ = ["Scratch", "inline", "inline_sum", "kernel", "lane_kernel", "team_kernel"]
