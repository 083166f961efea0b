"""Choosing k from the data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from pmg_dask._base.arrays import Array, to_host
from pmg_dask.errors import InputError
from pmg_dask.measures import engine
from pmg_dask.measures.builtin import DIMENSION
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import Subject

T = TypeVar("T")

CANDIDATES = (7, 10, 14, 20, 28, 40, 56, 80)
_CLASSES = 8
_POINTS = 2000


def resolve_k(settings: Settings, clouds: Callable[[], Sequence[Array]]) -> Settings:
    """Replace k = "auto" by the candidate around which TLE changes least, in these clouds.

    Small k is biased by noise, and large k by curvature. One k serves every class, so that they
    stay comparable.
    """
    if settings.k != "auto":
        return settings
    sample = [to_host(x) for x in clouds()]
    size = min(_POINTS, *map(len, sample))
    ks = [k for k in CANDIDATES if 2 * k <= size]
    if len(ks) < 3:
        raise InputError(f"k = 'auto' needs classes of {2 * CANDIDATES[2]} points, not {size}")
    estimates = []
    for k in ks:
        trial = settings.model_copy(update={"k": k, "draws": 1})
        found = engine.run(sample, [Subject(size)] * len(sample), [DIMENSION], trial)
        estimates.append([each[DIMENSION.name][0].get("tle", np.nan) for each in found])
    logs = np.log(estimates)
    changes = np.nansum(np.abs(logs[2:] - logs[:-2]), axis=1)
    return settings.model_copy(update={"k": ks[1 + int(changes.argmin())]})


def representatives(classes: Sequence[T], sizes: Sequence[int]) -> list[T]:
    """A few classes, evenly spread among those of at least the median size."""
    median = np.median(sizes)
    large = [each for each, size in zip(classes, sizes, strict=True) if size >= median]
    return large[:: -(-len(large) // _CLASSES)]
