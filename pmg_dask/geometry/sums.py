"""Sums over a row, in float64, for kernels. In a team kernel, the members share the terms."""

from pmg_dask._base.arrays import Array
from pmg_dask.kernels import inline_sum
from pmg_dask.kernels.primitives import member, team_size, team_sum, wide


@inline_sum
def product(x: Array, y: Array, n: int) -> float:
    total = wide(0.0)
    for j in range(member(), n, team_size()):
        total += wide(x[j]) * wide(y[j])
    return team_sum(total)


@inline_sum
def squared_distance(x: Array, y: Array) -> float:
    total = wide(0.0)
    for j in range(member(), len(x), team_size()):
        difference = wide(x[j]) - wide(y[j])
        total += difference * difference
    return team_sum(total)
