"""Cells, one per class of each run, and the size at which each is measured."""

from __future__ import annotations

import math
import statistics
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pmg_dask.arrays import Array, namespace, to_host
from pmg_dask.config import Settings
from pmg_dask.errors import InputError
from pmg_dask.measures import DIAGRAM, HOLES_UP_TO, STEPS, chosen
from pmg_dask.runs import Run, describe


class Cell(NamedTuple):
    run: int
    label: str
    start: int  # its first row in the store
    n_samples: int
    digest: str
    accuracy: float | None
    size: int  # the points in each draw
    draws: int
    comparable: bool  # false if it is too small for its run's common size
    key: str  # names the input of its steps


def cells_of(runs: Sequence[Run], settings: Settings) -> list[Cell]:
    cells = []
    for index, run in enumerate(runs):
        common = common_size(run.sizes, settings)
        start = 0
        for label, n, digest, accuracy in zip(
            run.labels, run.sizes, run.digests, run.accuracies, strict=True
        ):
            size = min(n, common or n)
            draws = _draws(n, size, settings)
            key = digest if size == n else f"{digest} {draws}x{size} {settings.random_seed} {label}"
            comparable = n >= (common or n)
            cells.append(
                Cell(index, label, start, n, digest, accuracy, size, draws, comparable, key)
            )
            start += n
    return cells


def common_size(sizes: Sequence[int], settings: Settings) -> int | None:
    """The size at which a run's classes are compared, since the measures grow with size.

    By default it is the smallest class's, leaving aside classes under a quarter of the median, and
    those too small for a measure that the median class allows.
    """
    if settings.sample_size != "equal":
        return None if settings.sample_size == "all" else settings.sample_size
    median = statistics.median_high(sizes)
    needs = [STEPS[name].least_points(settings) for name in STEPS]
    floor = max([median / 4, *(need for need in needs if need <= median)])
    return min(size for size in sizes if size >= floor)


def check_sizes(runs: Sequence[Run], cells: Sequence[Cell], settings: Settings) -> None:
    largest = max(cells, key=lambda cell: cell.size)
    check_size(largest.size, settings, name_of(largest, runs))


def check_size(n: int, settings: Settings, name: str) -> None:
    if n > HOLES_UP_TO and DIAGRAM.name in chosen(settings):
        raise InputError(
            f"{name} has {n:,} points, and exact holes stop at {HOLES_UP_TO:,}: take seeded "
            f"subsamples with sample_size (--sample-size {HOLES_UP_TO}), or leave the holes out"
        )


def name_of(cell: Cell, runs: Sequence[Run]) -> str:
    return f"class {cell.label!r} of {describe(runs[cell.run].axes)}"


def _draws(n: int, size: int, settings: Settings) -> int:
    return min(settings.draws, math.ceil(n / size))


def draw(cloud: Array, size: int, label: str, settings: Settings) -> list[Array]:
    """Seeded subsamples. They pick ranks of distance from the mean, so row order plays no part."""
    if size == len(cloud):
        return [cloud]
    xp = namespace(cloud)
    centred = cloud - cloud.mean(axis=0, dtype=xp.float64)
    order = to_host(xp.argsort(xp.einsum("ij,ij->i", centred, centred)))
    rng = np.random.default_rng([settings.random_seed, zlib.crc32(label.encode())])
    draws = range(_draws(len(cloud), size, settings))
    picks = [np.sort(rng.choice(order, size, replace=False)) for _ in draws]
    return [cloud[xp.asarray(rows)] for rows in picks]
