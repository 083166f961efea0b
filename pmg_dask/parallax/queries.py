"""The stage that needs the model. It leaves a small `Survey`, and runs no Ripser."""

import time
from dataclasses import dataclass, replace

import numpy as np

from pmg_dask.parallax import budget, clusters, rays
from pmg_dask.parallax.edges import Edges, coarse_to_fine, first_rejected, half_diameter, list_edges
from pmg_dask.parallax.landmarks import cover
from pmg_dask.parallax.options import Options
from pmg_dask.parallax.oracle import ModelError, Oracle

_ROUNDS = 10  # two or three are usual


class TooFewPoints(ModelError):
    """Not even one edge is left to ask about."""


@dataclass(frozen=True)
class Survey:
    """All that the model has said. It pickles to 12 bytes an edge."""

    options: Options
    edges: Edges
    gaps: list[clusters.Gap]
    outliers: np.ndarray  # whether each vertex is one
    extent: float  # half the diameter of the others
    exits: np.ndarray  # per edge, the fraction of the way along it that was rejected, or NaN
    detours: np.ndarray | None  # (2, rejected edges): ρ_K from below and above, on the diagonal
    lambda_ball: float
    n_samples: int
    rejected_rows: np.ndarray
    covering_radius: float
    linear: bool
    queries: int
    model_seconds: float
    seconds: float

    def renumbered(self, rows: np.ndarray) -> Survey:
        """For data that was these `rows` of a larger whole: the same, in the whole's numbers."""
        edges = replace(self.edges, rows=rows[self.edges.rows])
        return replace(self, edges=edges, rejected_rows=rows[self.rejected_rows])


def interrogate(x: np.ndarray, oracle: Oracle, options: Options) -> Survey:
    began, queries, model_seconds = time.perf_counter(), oracle.queries, oracle.seconds
    budget.check_request(len(x), x.shape[1], options)
    inside = oracle.at(x)
    rows, covering_radius = np.flatnonzero(inside), 0.0
    if len(rows) < min(2, len(x)):
        raise TooFewPoints(
            f"the model rejects {len(x) - len(rows):,} of its {len(x):,} data points, and parallax "
            "needs data that it accepts: check the class, the threshold and the preprocessing"
        )
    weights = np.ones(len(x), int)  # the rows that each stands for
    if (count := options.points(len(rows))) < len(rows):
        accepted = x if inside.all() else x[rows]
        (chosen, covering_radius), counts = cover(accepted, count, options.random_seed, None)
        rows = rows[chosen]
        weights[rows] = counts
    edges = list_edges(x, rows, options)
    graph, points = edges.graph, x[edges.rows]
    if graph.size < 2:
        raise TooFewPoints("parallax needs 2 distinct points, and has 1")

    gaps, outliers, extent = _clusters(points, edges, weights[edges.rows], options)
    exits = first_rejected(oracle, points, graph.low, graph.high, coarse_to_fine(options.samples))
    detours = None
    if options.path == "diagonal":
        routes = rays.route_radii(edges, exits)
        detours = np.stack([rays.disc_radii(oracle, points, edges, exits, routes, options), routes])
    lambda_ball = rays.ball_radius(oracle, points, edges, exits, options)
    return Survey(
        options=options,
        edges=edges,
        gaps=gaps,
        outliers=outliers,
        extent=extent,
        exits=exits,
        detours=detours,
        lambda_ball=lambda_ball,
        n_samples=len(x),
        rejected_rows=np.flatnonzero(~inside),
        covering_radius=covering_radius,
        linear=oracle.region.linear,
        queries=oracle.queries - queries,
        model_seconds=oracle.seconds - model_seconds,
        seconds=time.perf_counter() - began,
    )


def _clusters(
    points: np.ndarray, edges: Edges, weights: np.ndarray, options: Options
) -> tuple[list[clusters.Gap], np.ndarray, float]:
    """The gaps, the outliers, and the extent of the rest. Each depends on the others.

    A far outlier would make every feature look short, so the extent is taken without them. How far
    one lies beyond a cutoff is unknown, so the search then starts from no extent at all.
    """
    tree = clusters.merges(edges)
    extent = edges.extent if len(tree) == len(points) - 1 else 0.0
    for _ in range(_ROUNDS):
        gaps, outliers = clusters.gaps_and_outliers(tree, weights, extent, options)
        earlier = extent
        extent = half_diameter(points[~outliers]) if 0 < outliers.mean() < 1 else edges.extent
        if extent == earlier:
            break
    return gaps, outliers, extent
