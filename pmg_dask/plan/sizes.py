"""The common size: the number of points at which classes are compared.

Dimension, curvature and holes all change with the number of points, so classes of unequal size
would show a correlation that is only size.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pmg_dask.store.runs import Run

# What the default curvature and dimension need. They do not follow the settings, since another k
# must not change the holes.
_FOR_CURVATURE, _FOR_DIMENSION = 33, 21
_NEARLY = 0.95  # a class that has lost only a few rows still counts as having the common size


class CommonSize(NamedTuple):
    """Larger classes are measured on samples of `points`. Those below `least` are not compared."""

    points: int
    least: int

    @classmethod
    def of(cls, points: int) -> CommonSize:
        return cls(points, math.ceil(_NEARLY * points))


def equal_sizes(runs: Sequence[Run], usable: Sequence[Sequence[int]]) -> list[CommonSize]:
    """For each run, the one size of all the runs of its dataset and split.

    `usable` has, for each run, the rows of each class that are distinct and not wild.
    """
    keys = [(run.axes.get("dataset"), run.axes.get("split")) for run in runs]
    wishes: dict[object, list[int]] = {}
    for key, counts in zip(keys, usable, strict=True):
        wishes.setdefault(key, []).append(_size_of_run(counts))
    # A run that is too small for the default measures does not take them from the others.
    chosen = {
        key: min(size for size in sizes if size >= _floor(max(sizes)))
        for key, sizes in wishes.items()
    }
    return [CommonSize.of(chosen[key]) for key in keys]


def _floor(size: int) -> int:
    return next((need for need in (_FOR_CURVATURE, _FOR_DIMENSION) if size >= need), 1)


def _size_of_run(counts: Sequence[int]) -> int:
    """The size that is largest when multiplied by the cube of the share of classes that reach it.

    So leaving out a tenth of the classes must gain a third more points.
    """
    sizes = np.sort(counts)
    n = len(sizes)
    median, upper_quartile = sizes[n // 2], sizes[3 * n // 4]
    floor = _floor(max(median, min(upper_quartile, _FOR_DIMENSION)))
    classes = n - np.searchsorted(sizes, sizes)
    first = int(np.argmax(np.where(sizes >= floor, sizes * classes.astype(float) ** 3, 0)))
    # Nor do a few classes that are only a little short make all the others draw samples.
    few = sizes[first : first + 1 + max(1, (n - first) // 10)]
    return int(few[_NEARLY * few <= sizes[first]].max())
