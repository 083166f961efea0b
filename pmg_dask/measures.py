"""The table of measures, and the steps that compute them.

A step is the unit of work that is saved. It leaves a `Raw` per cloud, from which its measures are
read. Settings that only the reading needs, such as τ, therefore change without recomputing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from pmg_dask.arrays import Array
from pmg_dask.config import Settings, unknown
from pmg_dask.geometry.curvature import local_curvatures
from pmg_dask.geometry.determinant import local_determinants
from pmg_dask.geometry.dimension import local_dimensions
from pmg_dask.geometry.distances import DENSE_UP_TO, TILE
from pmg_dask.geometry.neighbourhoods import Neighbourhoods
from pmg_dask.topology.graph import LEVELS

Raw: TypeAlias = dict[str, Any]
"""Numbers and bytes by name. The key "undefined" or "failed" holds the reason for their absence."""

Reading: TypeAlias = Mapping[str, float | str]
"""A value per measure, or the reason why it has none."""

HOLES_UP_TO = 30_000
"""The most points in a class whose exact holes are computed."""


def working_bytes(n: int, p: int, holes: bool) -> int:
    """About the most memory that one cloud needs while it is measured."""
    side = n + 63 if holes or n <= DENSE_UP_TO else TILE
    pairs = side**2 * (4 + holes * (LEVELS + 3) / 8) + 16 * min(n, TILE) ** 2
    return int(16 * n * p + pairs + 2000 * n)


@dataclass(frozen=True)
class Local:
    """A step that averages over the points' neighbourhoods."""

    neighbours: Callable[[Settings], int]
    at_points: Callable[[Neighbourhoods, Settings], Array]
    average: Callable[[np.ndarray, np.ndarray], Raw]  # of those rows, given the k-th distances


@dataclass(frozen=True)
class Step:
    name: str
    version: int  # raise it whenever the step's results change, so that saved ones are redone
    parameters: tuple[str, ...]
    read: Callable[[Raw, Settings], Reading]
    local: Local | None = None

    def key(self, settings: Settings) -> str:
        values = [f"{name}={getattr(settings, name)}" for name in self.parameters]
        return " ".join([self.name, f"v{self.version}", *values])

    def least_points(self, settings: Settings) -> int:
        return self.local.neighbours(settings) + 1 if self.local else 4


@dataclass(frozen=True)
class Measure:
    name: str
    step: Step
    meaning: str
    default: bool = True


def _average_dimension(rows: np.ndarray, radii: np.ndarray) -> Raw:
    rows = rows[:, np.isfinite(rows).all(axis=0)]
    if not rows.size:
        return {"undefined": "every point is equally far from all its neighbours"}
    return dict(zip(["mle", "tle"], rows.mean(axis=1).tolist(), strict=True))


def _average_curvature(rows: np.ndarray, radii: np.ndarray) -> Raw:
    paper, size, fit = rows[:3].mean(axis=1).tolist()
    return {"paper": paper, "size": size, "fit": fit} | _average_determinant(rows[3:], radii)


def _average_determinant(rows: np.ndarray, radii: np.ndarray) -> Raw:
    det, m = rows
    with np.errstate(all="ignore"):
        return {"det": float(np.mean(det / radii**m))}


def _read_curvature(raw: Raw, settings: Settings) -> Reading:
    return {
        "paper_curvature": raw["paper"],
        "curvature_fit": raw["fit"],
        "curvature": raw["size"] * max(0.0, raw["fit"]),
        "gaussian_curvature": raw["det"] if raw["fit"] >= 0.5 else "curvature_fit is below 0.5",
    }


def bars_of(raw: Raw) -> np.ndarray:
    """The (birth, death) lengths of a diagram step, which keeps Ripser's numbers unrounded."""
    squared = np.frombuffer(raw.get("bars", b""), "<f4").reshape(-1, 2)
    return np.sqrt(squared, dtype=np.float64) * raw.get("unit", 1)


def _read_holes(raw: Raw, settings: Settings) -> Reading:
    bars = bars_of(raw)
    lives = bars[:, 1] - bars[:, 0]
    reading: dict[str, float | str] = {}
    for prefix, tau in ("", settings.tau), ("fine_", settings.fine_tau):
        counted = lives > tau * raw["diameter"]
        births, deaths = bars[counted].T
        total = float(lives[counted].sum())
        none = f"no bar is longer than {tau:g} of the diameter"
        reading |= {
            f"{prefix}holes": len(births),
            f"{prefix}total_persistence": total,
            f"{prefix}mean_persistence": total / len(births) if total else none,
            f"{prefix}persistence_density": total / (deaths.max() - births.min())
            if total
            else none,
        }
    return reading


DIMENSION = Step(
    "dimension",
    version=1,
    parameters=("k",),
    read=lambda raw, _: raw,
    local=Local(lambda s: s.k, lambda at, s: local_dimensions(at, s.k), _average_dimension),
)
CURVATURE = Step(
    "curvature",
    version=1,
    parameters=("curvature_k", "tangent_dim"),
    read=_read_curvature,
    local=Local(
        lambda s: s.curvature_k,
        lambda at, s: local_curvatures(at, s.curvature_k, s.most_tangent_dim, bool(s.tangent_dim)),
        _average_curvature,
    ),
)
DETERMINANT = Step(
    "determinant",
    version=1,
    parameters=("curvature_k",),
    read=lambda raw, _: {"paper_determinant": raw["det"]},
    local=Local(
        lambda s: s.curvature_k,
        lambda at, s: local_determinants(at, s.curvature_k),
        _average_determinant,
    ),
)
DIAGRAM = Step("diagram", version=1, parameters=(), read=_read_holes)

_HOLES = {
    "holes": "Number of {}",
    "total_persistence": "Total length of {}",
    "mean_persistence": "Mean length of {}",
    "persistence_density": "Total length of {}, over the range of scales that they span",
}
_BARS = {
    "": "H1 bars longer than tau × diameter",
    "fine_": "H1 bars longer than fine_tau × diameter, small sampling loops included",
}
MEASURES = {
    measure.name: measure
    for measure in [
        Measure("tle", DIMENSION, "Intrinsic dimension, by the tight local estimator"),
        Measure("mle", DIMENSION, "Intrinsic dimension, by maximum likelihood"),
        Measure("paper_curvature", CURVATURE, "The paper's index, which reads noise as bending"),
        Measure("curvature", CURVATURE, "Bending over a neighbourhood, with noise discounted"),
        Measure("curvature_fit", CURVATURE, "How well quadrics fit: 0 if flat, 1 if smooth"),
        Measure("gaussian_curvature", CURVATURE, "Mean determinant of the fitted quadrics"),
        Measure("paper_determinant", DETERMINANT, "The paper's literal estimator", default=False),
        *(
            Measure(prefix + name, DIAGRAM, meaning.format(bars))
            for prefix, bars in _BARS.items()
            for name, meaning in _HOLES.items()
        ),
    ]
}
STEPS = {measure.step.name: measure.step for measure in MEASURES.values()}


def chosen(settings: Settings) -> dict[str, list[str]]:
    """The names of the measures that the settings ask for, by step."""
    steps: dict[str, list[str]] = {}
    for name in settings.measures or [m.name for m in MEASURES.values() if m.default]:
        if name not in MEASURES:
            raise unknown("measure", name, MEASURES)
        steps.setdefault(MEASURES[name].step.name, []).append(name)
    return steps


@dataclass
class Summary:
    status: str  # done, undefined or failed
    values: dict[str, float] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    duplicates: float = math.nan


def summarise(step: str, draws: Sequence[Raw], names: Sequence[str], settings: Settings) -> Summary:
    """Average each measure over those draws of a class in which it is defined."""
    for raw in draws:
        if "failed" in raw:
            return Summary("failed", reasons=dict.fromkeys(names, raw["failed"]))
    readings = [STEPS[step].read(raw, settings) for raw in draws if "undefined" not in raw]
    summary = Summary("done" if readings else "undefined")
    summary.duplicates = sum(raw["duplicates"] for raw in draws) / len(draws)
    for name in names:
        found = [reading[name] for reading in readings] or [draws[0]["undefined"]]
        numbers = [value for value in found if not isinstance(value, str)]
        if not numbers:
            summary.reasons[name] = str(found[0])
        elif math.isfinite(total := sum(numbers)):
            summary.values[name] = total / len(numbers)
        else:
            summary.reasons[name] = "the value is beyond the range of float64"
    return summary
