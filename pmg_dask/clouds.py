"""Measuring one cloud in memory, with no cluster and no files."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from pmg_dask import compute
from pmg_dask.arrays import namespace
from pmg_dask.cells import check_size, common_size, draw
from pmg_dask.config import Settings
from pmg_dask.inputs import as_embeddings
from pmg_dask.measures import DIAGRAM, Raw, bars_of, chosen, summarise


class Measurement(dict[str, float]):
    """A value per measure. An undefined one is NaN, and `reasons` says why."""

    reasons: dict[str, str]
    duplicates: float
    """How many points were merged with another."""


def measure(x: Any, measures: str | Iterable[str] | None = None, **settings: Any) -> Measurement:
    """Measure a cloud of shape (points, features), on the GPU if that is where it is.

    Only what `measures` needs is computed. `settings` are those of docs/settings.md.
    """
    parsed = Settings.parse(settings | {"measures": measures})
    steps = chosen(parsed)
    raws = _run(x, parsed)
    result = Measurement()
    result.reasons = {}
    for step, names in steps.items():
        summary = summarise(step, raws[step], names, parsed)
        result.update({name: summary.values.get(name, math.nan) for name in names})
        result.reasons |= summary.reasons
        result.duplicates = summary.duplicates
    return result


def diagram(x: Any) -> np.ndarray:
    """The exact H1 bars of a cloud's Vietoris–Rips filtration, longest first.

    Returns (birth, death) rows in edge lengths, accurate to float32.
    """
    (raw,) = _run(x, Settings(measures=("holes",)))[DIAGRAM.name]
    return bars_of(raw)


def _run(x: Any, settings: Settings) -> dict[str, list[Raw]]:
    x = as_embeddings(x)
    size = min(len(x), common_size([len(x)], settings) or len(x))
    check_size(size, settings, "the cloud")
    steps = list(chosen(settings))
    found = compute.geometry(draw(x, size, "", settings), steps, settings, namespace(x))
    return {step: [compute.homology(raws[step]) for raws in found] for step in steps}
