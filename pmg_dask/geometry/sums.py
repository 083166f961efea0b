"""Sums over a row, in float64, for kernels."""

from __future__ import annotations

from pmg_dask._base.arrays import Array
from pmg_dask.kernels import inline_sum
from pmg_dask.kernels.primitives import wide


@inline_sum
def product(x: Array, y: Array, n: int) -> float:
    total = wide(0.0)
    for j in range(n):
        total += wide(x[j]) * wide(y[j])
    return total


@inline_sum
def squared_distance(x: Array, y: Array) -> float:
    total = wide(0.0)
    for j in range(len(x)):
        difference = wide(x[j]) - wide(y[j])
        total += difference * difference
    return total
