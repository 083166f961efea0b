"""Steps: the units of work that are saved.

A step leaves a `Raw` per cloud, from which its measures are read. Settings that only the reading
needs, such as τ, therefore change without recomputing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pmg_dask._base.arrays import Array
from pmg_dask.geometry.neighbourhoods import Neighbourhoods
from pmg_dask.measures.settings import Settings

Raw: TypeAlias = dict[str, Any]
"""Plain numbers, text, bytes and lists; or a reason, under "undefined" or "failed"."""

Reading: TypeAlias = Mapping[str, float | str]
"""A value per measure, or the reason why it has none."""


class Subject(NamedTuple):
    """Which cloud this is, and how many of its points a draw takes."""

    size: int
    label: str = ""
    axes: Mapping[str, str] = {}
    gpu: bool = False  # whether the worker has one


@dataclass(frozen=True)
class Local:
    """How to compute a step that averages over points: rows of values, and then their names."""

    neighbours: Callable[[Settings], int]
    at_points: Callable[[Neighbourhoods, Settings], Array]
    named: Callable[[np.ndarray, np.ndarray], dict[str, np.ndarray]]  # given the k-th distances
    exception: str = ""  # what is so of a point that gets NaN, and is left out of the average


def as_saved(raw: Raw, settings: Settings) -> Reading:
    return raw


@dataclass(frozen=True)
class Step:
    """A step comes either from the shared distances, or from `of_cloud`, one cloud at a time."""

    name: str
    version: int | str  # change it whenever the step's results do, so that saved ones are redone
    measures: Mapping[str, str]  # name: meaning
    parameters: tuple[str, ...] = ()
    read: Callable[[Raw, Settings], Reading] = as_saved
    least: int = 2  # points, unless it is `local`
    local: Local | None = None
    graph: bool = False
    moments: bool = False
    of_cloud: Callable[[np.ndarray, Subject, Settings], Raw] | None = None
    finish: Callable[[Raw], Raw] | None = None  # runs later, on a CPU worker
    null: bool = False  # it sees a Gaussian with the cloud's covariance instead
    whole: bool = False  # it sees the class as stored: no draws, and no normalising
    run_key: Callable[[Mapping[str, str]], str] | None = None  # if it depends on run and label too
    cost: Callable[[int, int], tuple[float, int]] | None = None  # (n, p) to seconds and bytes

    def key(self, settings: Settings) -> str:
        names = self.parameters + ("random_seed",) * self.null
        if settings.normalize and not self.whole:
            names += ("normalize",)
        values = [f"{name}={getattr(settings, name)}" for name in names]
        return " ".join([self.name, f"v{self.version}", *values])

    def least_points(self, settings: Settings) -> int:
        return self.local.neighbours(settings) + 1 if self.local else self.least


@dataclass
class Summary:
    status: str  # done, undefined or failed
    values: dict[str, float] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    duplicates: float | None = None


def summarise(
    step: Step, draws: Sequence[Raw], names: Sequence[str], settings: Settings
) -> Summary:
    """Average each measure over those draws of a class in which it is defined."""
    for raw in draws:
        if "failed" in raw:
            return Summary("failed", reasons=dict.fromkeys(names, str(raw["failed"])))
    readings = [step.read(raw, settings) for raw in draws if "undefined" not in raw]
    summary = Summary("done" if readings else "undefined")
    if "duplicates" in draws[0] and not step.null:
        summary.duplicates = sum(raw["duplicates"] for raw in draws) / len(draws)
    for name in names:
        found = [reading[name] for reading in readings] or [draws[0]["undefined"]]
        numbers = [value for value in found if not isinstance(value, str)]
        if not numbers:
            summary.reasons[name] = str(found[0])
        elif math.isfinite(total := sum(numbers)):
            summary.values[name] = total / len(numbers)
        else:
            summary.reasons[name] = "the value is not finite"
    return summary
