"""The table of measures. docs/measures.md defines each."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pmg_dask.geometry import shape
from pmg_dask.geometry.curvature import local_curvatures
from pmg_dask.geometry.determinant import local_determinants
from pmg_dask.geometry.dimension import local_dimensions
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import Local, Raw, Reading, Step, Subject
from pmg_dask.topology.homology import h1_bars

DIMENSION = Step(
    "dimension",
    version=1,
    measures={
        "tle": "Intrinsic dimension, by the tight local estimator",
        "mle": "Intrinsic dimension, by maximum likelihood",
    },
    parameters=("k",),
    local=Local(
        lambda s: int(s.k),
        lambda at, s: local_dimensions(at, int(s.k)),
        lambda rows, _: {"mle": rows[0], "tle": rows[1]},
        "equally far from all its neighbours",
    ),
)


def _name_curvatures(rows: np.ndarray, radii: np.ndarray) -> dict[str, np.ndarray]:
    """Name the rows of `local_curvatures`, and put them in the data's own units."""
    paper, size, fit, det, m, mean, concavity = rows
    scaled = {"det": det / radii**m, "mean": mean / radii}
    return {"paper": paper, "size": size, "fit": fit, "concavity": concavity} | scaled


def _read_curvature(raw: Raw, settings: Settings) -> Reading:
    smooth = {"gaussian_curvature": "det", "mean_curvature": "mean", "concavity": "concavity"}
    return {
        "paper_curvature": raw["paper"],
        "curvature_fit": raw["fit"],
        "curvature": raw["size"] * max(0.0, raw["fit"]),
    } | {
        k: raw[v] if raw["fit"] >= 0.5 else "curvature_fit is below 0.5" for k, v in smooth.items()
    }


CURVATURE = Step(
    "curvature",
    version=1,
    measures={
        "paper_curvature": "The paper's curvature index, which reads noise as bending",
        "curvature": "Bending over a neighbourhood, with noise discounted",
        "curvature_fit": "How well quadrics fit: 0 for flat noise, 1 for a smooth surface",
        "gaussian_curvature": "Mean product of the principal curvatures",
        "mean_curvature": "Mean average of the principal curvatures",
        "concavity": "Whether the surface bends like a bowl (1) or like a saddle (0)",
    },
    parameters=("curvature_k", "tangent_dim"),
    read=_read_curvature,
    local=Local(
        lambda s: s.curvature_k,
        lambda at, s: local_curvatures(at, s.curvature_k, s.most_tangent_dim, bool(s.tangent_dim)),
        _name_curvatures,
    ),
)


DETERMINANT = Step(
    "determinant",
    version=1,
    measures={"paper_determinant": "The paper's curvature estimator, taken literally"},
    parameters=("curvature_k",),
    local=Local(
        lambda s: s.curvature_k,
        lambda at, s: local_determinants(at, s.curvature_k),
        lambda rows, radii: {"paper_determinant": rows[0] / radii ** rows[1]},
    ),
)


def _run_ripser(raw: Raw) -> Raw:
    done = dict(raw)
    done["bars"] = h1_bars(done.pop("graph")).astype("<f4").tobytes()
    return done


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


DIAGRAM = Step(
    "diagram",
    version=1,
    measures={
        prefix + name: meaning.format(bars)
        for prefix, bars in {
            "": "H1 bars longer than tau × diameter",
            "fine_": "H1 bars longer than fine_tau × diameter, small sampling loops included",
        }.items()
        for name, meaning in {
            "holes": "Number of {}",
            "total_persistence": "Total length of {}",
            "mean_persistence": "Mean length of {}",
            "persistence_density": "Total length, over the range that they span, of {}",
        }.items()
    },
    read=_read_holes,
    least=4,
    graph=True,
    finish=_run_ripser,
)

BETWEEN_CLASSES = {
    "nearest_mean_distance": "Baseline: distance to the nearest other class's mean",
    "cdnv": "Baseline: class-distance-normalised variance, averaged over the other classes",
}
"""These need the means of all a run's classes, so they are worked out as results are gathered."""

MOMENTS = Step(
    "moments",
    version=1,
    measures={
        "variance": "Baseline: total variance within the class",
        "participation_ratio": "Baseline: dimension from the covariance spectrum",
        **BETWEEN_CLASSES,
    },
    moments=True,
)
BASELINES = tuple(MOMENTS.measures)


def _volume(x: np.ndarray, subject: Subject, settings: Settings) -> Raw:
    volume = shape.volume(x)
    return {"volume": volume, "density": len(x) / volume if volume else "the volume is 0"}


def _nonconvexity(x: np.ndarray, subject: Subject, settings: Settings) -> Raw:
    return {"nonconvexity": shape.nonconvexity(x, np.random.default_rng(settings.random_seed))}


VOLUME = Step(
    "volume",
    version=1,
    measures={"volume": "Log-volume of the cloud, in bits", "density": "Samples per volume"},
    of_cloud=_volume,
)
CONVEXITY = Step(
    "convexity",
    version=1,
    measures={"nonconvexity": "Share of chords that leave the cloud, in random projections"},
    parameters=("random_seed",),
    least=20,
    of_cloud=_nonconvexity,
)


def _of_null_cloud(step: Step) -> Step:
    def read(raw: Raw, settings: Settings) -> Reading:
        return {f"null_{name}": value for name, value in step.read(raw, settings).items()}

    meaning = "{} of a Gaussian with the class's covariance"
    measures = {f"null_{name}": meaning.format(name) for name in step.measures}
    return replace(step, name=f"null_{step.name}", measures=measures, read=read, null=True)


STEPS = [DIMENSION, CURVATURE, DETERMINANT, DIAGRAM, MOMENTS, VOLUME, CONVEXITY]
STEPS += map(_of_null_cloud, [DIMENSION, CURVATURE, DIAGRAM])
DEFAULTS = tuple(
    name
    for step in (DIMENSION, CURVATURE, DIAGRAM, MOMENTS)
    for name in step.measures
    if name not in ("mean_curvature", "concavity")
)
