"""The stage that needs the model. It leaves a small `Survey`, and runs no Ripser."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

import numpy as np

from pmg_dask.parallax import budget, rays
from pmg_dask.parallax.edges import Edges, coarse_to_fine, first_rejected, list_edges
from pmg_dask.parallax.landmarks import farthest_points
from pmg_dask.parallax.options import Options
from pmg_dask.parallax.oracle import ModelError, Oracle


class TooFewPoints(ModelError):
    """Not even one edge is left to ask about."""


@dataclass(frozen=True)
class Survey:
    """All that the model has said. It pickles to 12 bytes an edge."""

    options: Options
    edges: Edges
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
    if (count := options.points(len(rows))) < len(rows):
        accepted = x if inside.all() else x[rows]
        chosen, covering_radius = farthest_points(accepted, count, seed=options.random_seed)
        rows = rows[chosen]
    edges = list_edges(x, rows, options)
    graph, points = edges.graph, x[edges.rows]
    if graph.size < 2:
        raise TooFewPoints("parallax needs 2 distinct points, and has 1")

    exits = first_rejected(oracle, points, graph.low, graph.high, coarse_to_fine(options.samples))
    detours = None
    if options.path == "diagonal":
        routes = rays.route_radii(edges, exits)
        detours = np.stack([rays.disc_radii(oracle, points, edges, exits, routes, options), routes])
    lambda_ball = rays.ball_radius(oracle, points, edges, exits, options)
    return Survey(
        options=options,
        edges=edges,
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
