"""Flat pictures of a class's points beside its rival's."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pmg_dask.measures.sampling import unit_rows
from pmg_dask.plan.knn_tiles import READ_VALUES, spans
from pmg_dask.store.runs import Run
from pmg_dask.store.sources import Source

POINTS = 50
"""The most that a picture has of each class."""

_LEAST_TO_SPLIT = 20


class Picture(NamedTuple):
    """Coordinates from 0 to 255, on one scale for both axes. The class's own come first."""

    points: np.ndarray
    own: int


class _Sample(NamedTuple):
    shown: np.ndarray
    mean: np.ndarray


def pictures(
    source: Source, run: Run, pairs: Sequence[tuple[str, str]], normalize: bool
) -> dict[str, Picture]:
    """For each class and rival that the run has.

    Across runs the line between the two means, and upwards the direction in which the points vary
    most beside that. The means are those of rows that are not shown. In many dimensions, any two
    sets of points lie apart along the line between their own means.
    """
    wanted, samples = {name for pair in pairs for name in pair}, {}
    for span in spans(run, READ_VALUES, range(len(run.sizes))):
        classes = [c for c in span if run.labels[c] in wanted]
        for c, x in zip(classes, source.clouds(run, classes) if classes else (), strict=True):
            samples[run.labels[c]] = _sample(unit_rows(x) if normalize else x, run.labels[c])
    return {a: _flat(samples[a], samples[b]) for a, b in pairs if a in samples and b in samples}


def _sample(x: np.ndarray, label: str) -> _Sample:
    """Each layer of a network gets the same rows."""
    order = np.random.default_rng(zlib.crc32(label.encode())).permutation(len(x))
    if len(x) < _LEAST_TO_SPLIT:
        return _Sample(x, x.mean(axis=0, dtype=float))
    count = min(POINTS, len(x) // 2)
    return _Sample(x[order[:count]], x[order[count:]].mean(axis=0, dtype=float))


def _flat(own: _Sample, rival: _Sample) -> Picture:
    x = np.vstack([own.shown, rival.shown]) - (own.mean + rival.mean) / 2
    line = _unit(rival.mean - own.mean)
    across = x @ line
    x -= x.mean(axis=0)
    x -= np.outer(x @ line, line)
    direction = x[0]
    for _ in range(6):  # the power method
        direction = _unit(x @ direction @ x)
    points = np.column_stack([across, x @ direction])
    low, high = np.sort(points, axis=0)[[len(x) // 50, -1 - len(x) // 50]]  # apart from wild rows
    extent = 1.25 * (high - low).max() or 1.0
    scaled = 127.5 + 255 * (points - (low + high) / 2) / extent
    return Picture(np.rint(scaled).clip(0, 255).astype(np.uint8), len(own.shown))


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) or 1)
