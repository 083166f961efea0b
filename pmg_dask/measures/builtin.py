"""The built-in measures. docs/measures.md defines each.

To add one, write its step here, or in a file of its own, and list it in `STEPS`.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pmg_dask._base.arrays import to_host
from pmg_dask.geometry import ratios, shape, spectrum
from pmg_dask.geometry.curvature import local_curvatures
from pmg_dask.geometry.determinant import local_determinants
from pmg_dask.geometry.dimension import local_dimensions, local_mle
from pmg_dask.geometry.distances import Distances
from pmg_dask.geometry.moments import between_classes, moments
from pmg_dask.geometry.stacking import Stack
from pmg_dask.measures.class_means import COLLAPSE, FEW_SHOT
from pmg_dask.measures.margin import LOGITS
from pmg_dask.measures.outcome import Outcome, Unfinished
from pmg_dask.measures.purity import PURITY
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import (
    AcrossClasses,
    AtEachPoint,
    ClassStep,
    CloudInfo,
    Cost,
    FromDistances,
    PerCloud,
    Sees,
    Step,
)
from pmg_dask.topology.graph import Graph, graph_bytes, sparse_graphs
from pmg_dask.topology.homology import h1_bars

# Dimension

DIMENSION = AtEachPoint(
    name="dimension",
    version=1,
    measures={
        "tle": "Intrinsic dimension, by the tight local estimator",
        "mle": "Intrinsic dimension, by maximum likelihood",
    },
    parameters=("k",),
    neighbours=lambda settings: int(settings.k),
    function=lambda around, settings: local_dimensions(around, int(settings.k)),
    name_rows=lambda rows, radii: {"mle": rows[0], "tle": rows[1]},
    no_points_reason="most points are equally far from all their neighbours",
    cost=lambda n, p: Cost(seconds=5e-6 * n),
)

MLE_ALONE = replace(
    DIMENSION,
    name="mle",
    measures={"mle": DIMENSION.measures["mle"]},
    function=lambda around, settings: local_mle(around, int(settings.k)),
    name_rows=lambda rows, radii: {"mle": rows[0]},
)
"""Stands in for `DIMENSION` where nothing is saved, and TLE is not wanted."""


def _log_ratios(stacked: Stack, distances: Distances, inner: int) -> list[np.ndarray]:
    """For each cloud: the distance to neighbour 2 × `inner`, over that to neighbour `inner`."""
    squared = to_host(distances.radii).astype(np.float64)
    with np.errstate(all="ignore"):  # a cloud that is too small, or has points to merge
        logs = np.log(squared[:, :, 2 * inner - 1] / squared[:, :, inner - 1]) / 2
    return [np.nan_to_num(row[:n], posinf=0) for row, n in zip(logs, stacked.sizes, strict=True)]


TWONN = FromDistances(
    name="twonn",
    version=1,
    measures={"twonn": "Intrinsic dimension, from the two nearest neighbours"},
    neighbours=lambda settings: 2,
    least_points=10,
    function=lambda stacked, distances, settings: [
        Outcome({"twonn": ratios.twonn(logs)}) for logs in _log_ratios(stacked, distances, 1)
    ],
)

GRIDE = FromDistances(
    name="gride",
    version=1,
    measures={"gride": "Intrinsic dimension, from neighbours k / 2 and k"},
    parameters=("k",),
    neighbours=lambda settings: int(settings.k),
    function=lambda stacked, distances, settings: [
        Outcome({"gride": ratios.gride(logs, int(settings.k) // 2)})
        for logs in _log_ratios(stacked, distances, int(settings.k) // 2)
    ],
    cost=lambda n, p: Cost(seconds=5e-4 + 1e-6 * n),
)


# Curvature


def _name_curvatures(rows: np.ndarray, radii: np.ndarray) -> dict[str, np.ndarray]:
    """Name the rows of `local_curvatures`, and put them in the data's own units."""
    paper, size, fit, det, m, mean, concavity = np.where(np.isnan(rows[0]), np.nan, rows[:7])
    scaled = {"det": det / radii**m, "mean": mean / radii}
    return {"paper": paper, "size": size, "fit": fit, "concavity": concavity} | scaled


def _read_curvature(outcome: Outcome, settings: Settings) -> Outcome:
    saved = outcome.values
    values = {
        "paper_curvature": saved["paper"],
        "curvature_fit": saved["fit"],
        "curvature": saved["size"] * max(0.0, saved["fit"]),
    }
    of_smooth_surfaces = {
        "gaussian_curvature": saved["det"],
        "mean_curvature": saved["mean"],
        "concavity": saved["concavity"],
    }
    if saved["fit"] < 0.5:
        return Outcome(values, dict.fromkeys(of_smooth_surfaces, "curvature_fit is below 0.5"))
    return Outcome(values | of_smooth_surfaces)


CURVATURE = AtEachPoint(
    name="curvature",
    version=2,
    measures={
        "paper_curvature": "The paper's curvature index, which reads noise as bending",
        "curvature": "Bending over a neighbourhood, with noise discounted",
        "curvature_fit": "How well quadrics fit: 0 for flat noise, 1 for a smooth surface",
        "gaussian_curvature": "Mean product of the principal curvatures",
        "mean_curvature": "Mean average of the principal curvatures",
        "concavity": "Whether the surface bends like a bowl (1) or like a saddle (0)",
    },
    parameters=("curvature_k", "tangent_dim"),
    neighbours=lambda settings: settings.curvature_k,
    function=lambda around, settings: local_curvatures(
        around, settings.curvature_k, settings.most_tangent_dim, fixed=bool(settings.tangent_dim)
    ),
    name_rows=_name_curvatures,
    needs_float64_at=lambda rows: (rows[7] == 0) | np.isnan(rows[0]),
    no_points_reason="the fit is degenerate at most points",
    read=_read_curvature,
    cost=lambda n, p: Cost(seconds=1e-5 * n),
)

DETERMINANT = AtEachPoint(
    name="determinant",
    version=1,
    measures={"paper_determinant": "The paper's curvature estimator, taken literally"},
    parameters=("curvature_k",),
    neighbours=lambda settings: settings.curvature_k,
    function=lambda around, settings: local_determinants(around, settings.curvature_k),
    name_rows=lambda rows, radii: {"paper_determinant": rows[0] / radii ** rows[1]},
    needs_float64=True,
    cost=lambda n, p: Cost(seconds=3e-4 * n),
)


# Holes

_TAUS = {"": "tau", "fine_": "fine_tau"}  # by the prefix of the measures that use each
_OF_BARS = {
    "holes": "Number of {}",
    "total_persistence": "Total length of {}",
    "mean_persistence": "Mean length of {}",
    "persistence_density": "Total length, over the range that they span, of {}",
}
_BARS = {
    "": "H1 bars longer than tau × diameter",
    "fine_": "H1 bars longer than fine_tau × diameter, small sampling loops included",
}


def _build_graphs(stacked: Stack, distances: Distances, settings: Settings) -> list[Unfinished]:
    graphs = sparse_graphs(distances.matrix, stacked.sizes)
    scales = stacked.units.tolist(), distances.diameters.tolist()
    return [Unfinished(payload) for payload in zip(graphs, *scales, strict=True)]


def _run_ripser(payload: tuple[Graph, float, float]) -> Outcome:
    graph, unit, diameter = payload
    bars = h1_bars(graph).astype("<f4").tobytes()
    return Outcome({"unit": unit, "diameter": diameter}, data={"bars": bars})


def bars_of(outcome: Outcome) -> np.ndarray:
    """The (birth, death) lengths in an outcome of `DIAGRAM`, which keeps them squared."""
    squared = np.frombuffer(outcome.data.get("bars", b""), "<f4").reshape(-1, 2)
    return np.sqrt(squared, dtype=np.float64) * outcome.values.get("unit", 1)


def _read_holes(outcome: Outcome, settings: Settings) -> Outcome:
    bars = bars_of(outcome)
    lives = bars[:, 1] - bars[:, 0]
    values: dict[str, float] = {}
    reasons: dict[str, str] = {}
    for prefix, setting in _TAUS.items():
        tau = getattr(settings, setting)
        counted = lives > tau * outcome.values["diameter"]
        births, deaths = bars[counted].T
        total = float(lives[counted].sum())
        values |= {f"{prefix}holes": len(births), f"{prefix}total_persistence": total}
        mean, density = f"{prefix}mean_persistence", f"{prefix}persistence_density"
        if total:
            values |= {mean: total / len(births), density: total / (deaths.max() - births.min())}
        else:
            reasons[mean] = reasons[density] = f"no bar is longer than {tau:g} of the diameter"
    return Outcome(values, reasons)


DIAGRAM = FromDistances(
    name="diagram",
    version=1,
    measures={
        prefix + name: meaning.format(bars)
        for prefix, bars in _BARS.items()
        for name, meaning in _OF_BARS.items()
    },
    needs_matrix=True,
    least_points=4,
    most_points=30_000,
    function=_build_graphs,
    finish=_run_ripser,
    read=_read_holes,
    read_parameters={prefix + name: tau for prefix, tau in _TAUS.items() for name in _OF_BARS},
    cost=lambda n, p: Cost(seconds=2e-8 * n**2, bytes=graph_bytes(n)),
)


# Baselines


def _moments(stacked: Stack, distances: Distances, settings: Settings) -> list[Outcome]:
    means, variances, dimensions = moments(stacked, distances)
    outcomes = []
    for n, mean, variance, ratio in zip(stacked.sizes, means, variances, dimensions, strict=True):
        values = {"variance": float(variance), "participation_ratio": float(ratio)}
        # Even a single point has a mean, which the other classes need.
        outcome = Outcome(values, data={"mean": mean.astype("<f8").tobytes()})
        if n < 2:
            reason = "needs 2 distinct points, and has 1"
            outcome = outcome._replace(status="undefined", reason=reason)
        outcomes.append(outcome)
    return outcomes


MOMENTS = FromDistances(
    name="moments",
    version=1,
    measures={
        "variance": "Baseline: total variance within the class",
        "participation_ratio": "Baseline: dimension from the covariance spectrum",
    },
    any_size=("variance",),
    least_points=1,
    function=_moments,
)


def _separation(
    classes: Sequence[Outcome], sizes: Sequence[int], settings: Settings
) -> list[Outcome]:
    means = np.array([np.frombuffer(each.data["mean"], "<f8") for each in classes])
    variances = np.array([each.values["variance"] for each in classes])
    outcomes = []
    for nearest, cdnv in zip(*between_classes(means, variances, np.array(sizes)), strict=True):
        if np.isfinite(cdnv):
            outcomes.append(Outcome({"nearest_mean_distance": nearest, "cdnv": cdnv}))
        else:
            reasons = {"cdnv": "another class has the same mean"}
            outcomes.append(Outcome({"nearest_mean_distance": nearest}, reasons))
    return outcomes


SEPARATION = AcrossClasses(
    name="separation",
    version=1,
    measures={
        "nearest_mean_distance": "Baseline: distance to the nearest other class's mean",
        "cdnv": "Baseline: class-distance-normalised variance, averaged over the other classes",
    },
    any_size=("nearest_mean_distance", "cdnv"),
    per_class=MOMENTS,
    function=_separation,
)


# Shape


def _volume(x: np.ndarray, info: CloudInfo, settings: Settings) -> Outcome:
    if not (volume := shape.volume(x)):
        return Outcome({"volume": volume}, {"density": "the volume is 0"})
    return Outcome({"volume": volume, "density": len(x) / volume})


VOLUME = PerCloud(
    name="volume",
    version=1,
    measures={"volume": "Log-volume of the cloud, in bits", "density": "Samples per volume"},
    function=_volume,
    cost=lambda n, p: Cost(1e-4 + 3e-10 * n * p * min(n, p), 32 * n * p),
)


def _spectrum(x: np.ndarray, info: CloudInfo, settings: Settings) -> Outcome:
    if not len(values := spectrum.eigenvalues(x)):
        return Outcome.undefined("needs 2 distinct points, and has 1")
    return Outcome(spectrum.summaries(values), {"spectrum_decay": "the rank is below 3"})


SPECTRUM = PerCloud(
    name="spectrum",
    version=1,
    measures={
        "effective_rank": "Exponential of the entropy of the covariance's eigenvalues",
        "pca_dimension": "Principal axes that hold 90% of the variance",
        "top_variance_share": "Share of the variance along the first principal axis",
        "spectrum_decay": "Exponent of the power law by which the eigenvalues fall",
    },
    function=_spectrum,
    cost=lambda n, p: Cost(3e-4 + 3e-10 * n * p * min(n, p), 32 * n * p),
)


def _nonconvexity(x: np.ndarray, info: CloudInfo, settings: Settings) -> Outcome:
    rng = np.random.default_rng(settings.random_seed)
    return Outcome({"nonconvexity": shape.nonconvexity(x, rng)})


CONVEXITY = PerCloud(
    name="convexity",
    version=1,
    measures={"nonconvexity": "Share of chords that leave the cloud, in random projections"},
    parameters=("random_seed",),
    least_points=20,
    function=_nonconvexity,
    cost=lambda n, p: Cost(0.01 + n * (2e-5 + 2e-8 * p), 16 * n * p),
)


# The lists


def _of_null_cloud(step: ClassStep) -> ClassStep:
    """The same step, given a Gaussian with the class's covariance."""

    def read(outcome: Outcome, settings: Settings) -> Outcome:
        plain = step.read(outcome, settings)
        values = {f"null_{name}": value for name, value in plain.values.items()}
        return Outcome(values, {f"null_{name}": why for name, why in plain.reasons.items()})

    meaning = "{} of a Gaussian with the class's covariance"
    return replace(
        step,
        name=f"null_{step.name}",
        measures={f"null_{name}": meaning.format(name) for name in step.measures},
        sees=Sees.NULL,
        read=read,
        read_parameters={f"null_{name}": each for name, each in step.read_parameters.items()},
    )


STEPS: list[Step] = [
    DIMENSION,
    TWONN,
    GRIDE,
    CURVATURE,
    DETERMINANT,
    DIAGRAM,
    MOMENTS,
    SEPARATION,
    PURITY,
    LOGITS,
    FEW_SHOT,
    COLLAPSE,
    SPECTRUM,
    VOLUME,
    CONVEXITY,
]
NULL_STEPS = [_of_null_cloud(step) for step in (DIMENSION, CURVATURE, DIAGRAM)]
BASELINES = (*MOMENTS.measures, *SEPARATION.measures)
DEFAULTS = (
    *DIMENSION.measures,
    *("paper_curvature", "curvature", "curvature_fit", "gaussian_curvature"),
    *DIAGRAM.measures,
    *BASELINES,
    *PURITY.measures,
    *LOGITS.measures,
)


def catalogue() -> str:
    """The built-in measures and their meanings, as a list for a docstring."""
    return "\n".join(
        f"- ``{name}``{'' if name in DEFAULTS else ' (on request)'}: {meaning}"
        for step in STEPS
        for name, meaning in step.measures.items()
    )
