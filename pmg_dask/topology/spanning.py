"""H0, whose deaths are the edges of a minimum spanning tree."""

import numpy as np

from pmg_dask._base.arrays import Array
from pmg_dask.kernels import kernel
from pmg_dask.kernels.primitives import first_item, item_step, whole

_TAKEN = 0x7FFFFFFF  # above the bits of any length


def tree_lengths(matrix: np.ndarray, n: int) -> np.ndarray:
    """The n − 1 entries of a float32 matrix of lengths that join its points most cheaply."""
    lengths = np.empty(n - 1, np.int32)
    nearest = np.full(n, _TAKEN, np.int32)
    _grow(1, matrix.view(np.int32), nearest, np.zeros(n, np.int32), lengths)
    return lengths.view(np.float32)


@kernel
def _grow(
    start: int, stop: int, matrix: Array, nearest: Array, taken: Array, lengths: Array
) -> None:
    """Prim's algorithm, as one work item. Non-negative floats order like their bits."""
    for _ in range(first_item(start), stop, item_step()):
        latest = whole(0)
        for step in range(len(lengths)):
            taken[latest] = _TAKEN
            line = matrix[latest]
            best = whole(_TAKEN) << 32
            for v in range(len(nearest)):
                nearest[v] = min(nearest[v], line[v]) | taken[v]
                best = min(best, (whole(nearest[v]) << 32) | v)
            lengths[step] = best >> 32
            latest = best & 0xFFFFFFFF
