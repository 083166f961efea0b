"""The stage that needs Ripser: from a `Survey` to diagrams, scales and verdicts."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator

import numpy as np

from pmg_dask.parallax.options import TIE
from pmg_dask.parallax.queries import Survey
from pmg_dask.parallax.result import Bounds, Diagram, Feature, Result, Seconds, Status, Void
from pmg_dask.topology.graph import Graph
from pmg_dask.topology.homology import bars


def match(survey: Survey) -> Result:
    """Judge the data's features: the second half of `check`. It needs neither model nor data.

    Parameters
    ----------
    survey : Survey
        What `survey` returned.

    Returns
    -------
    Result
        What `check` returns.

    Examples
    --------
    >>> import numpy as np
    >>> from pmg_dask.parallax import match, survey
    >>> angles = np.arange(60) * 2 * np.pi / 60
    >>> x = np.column_stack([np.cos(angles), np.sin(angles)])
    >>> def ring(points):
    ...     return np.linalg.norm(points, axis=1) >= 0.8
    >>> match(survey(x, ring)).verdict
    'matched'
    """
    began = time.perf_counter()
    edges, left = survey.edges, ~np.isnan(survey.exits)
    diagrams = _Diagrams(survey)
    rips = diagrams.delaying(edges.radii(edges.graph.squared[left]))
    parallax = diagrams.delaying(np.full(left.sum(), math.inf))
    diagonal = None if survey.detours is None else Bounds(*map(diagrams.delaying, survey.detours))

    radii = edges.radii(edges.graph.squared)
    lambda_sup = float(radii[left].min(initial=math.inf))
    lambda_lo = float(radii[radii < lambda_sup * (1 - TIE)].max(initial=0))
    early = np.concatenate([found[found[:, 0] <= lambda_lo, 1] for found in parallax])
    lambda_hi = float(early[np.isfinite(early)].max(initial=lambda_lo))
    features = [
        Feature(dim, birth, death, _status(birth, death, lambda_lo, lambda_hi))
        for dim, found in enumerate(rips)
        for birth, death in _long_bars(dim, found, survey).tolist()
    ]
    voids = [
        void
        for dim, pair in enumerate(zip(rips, parallax, strict=True))
        for void in _voids(dim, *pair, lambda_lo)
    ]
    other = survey.seconds + time.perf_counter() - began - survey.model_seconds - diagrams.seconds
    return Result(
        lambda_ball=survey.lambda_ball,
        lambda_sup=lambda_sup,
        lambda_lo=lambda_lo,
        lambda_hi=lambda_hi,
        features=features,
        voids=voids,
        rips=rips,
        parallax=parallax,
        diagonal=diagonal,
        seconds=Seconds(survey.model_seconds, diagrams.seconds, other),
        survey=survey,
    )


class _Diagrams:
    """Filtrations that differ in when the rejected edges enter. Equal ones share a Ripser run."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.seconds = 0.0
        self.known: list[tuple[np.ndarray, Diagram]] = []

    def delaying(self, entries: np.ndarray) -> Diagram:
        edges, options = self.survey.edges, self.survey.options
        graph, left = edges.graph, ~np.isnan(self.survey.exits)
        beyond = entries > (options.cutoff or math.inf) * (1 + 2 * TIE)
        weights = graph.squared.copy()
        weights[left] = np.where(beyond, np.inf, (entries / edges.unit) ** 2)
        weights[weights > _cone_weight(graph, weights)] = np.inf
        for earlier, diagram in self.known:
            if np.array_equal(earlier, weights):
                return diagram
        used = np.isfinite(weights)
        filtration = Graph(graph.size, graph.low[used], graph.high[used], weights[used])
        began = time.perf_counter()
        found = bars(filtration, options.max_dim)
        self.seconds += time.perf_counter() - began
        diagram = [_longest_first(edges.radii(each)) for each in found]
        self.known.append((weights, diagram))
        return diagram


def _cone_weight(graph: Graph, weights: np.ndarray) -> float:
    """The weight at which one vertex is joined to all the others. No later edge changes a bar."""
    degrees = sum(np.bincount(end, minlength=graph.size) for end in (graph.low, graph.high))
    if not np.any(complete := degrees == graph.size - 1):
        return math.inf
    reach = np.zeros(graph.size, weights.dtype)
    for end in graph.low, graph.high:
        np.maximum.at(reach, end, weights)
    return float(reach[complete].min())


def _longest_first(found: np.ndarray) -> np.ndarray:
    """Without the bars that only rounding has given a length."""
    found = found[found[:, 1] > found[:, 0] * (1 + TIE)]
    return found[np.lexsort((found[:, 0], found[:, 0] - found[:, 1]))]


def _long_bars(dim: int, found: np.ndarray, survey: Survey) -> np.ndarray:
    """Those longer than tau × half the diameter, as far as the cutoff lets one see.

    Every point begins as a cluster of its own. An H0 bar's length therefore counts from twice the
    median scale at which clusters merge, and the one that is the whole cloud is no feature.
    """
    if dim == 0:
        found = found[1:]
    ends = np.minimum(found[:, 1], survey.options.cutoff or math.inf)
    starts = 2 * np.median(ends) if dim == 0 else found[:, 0]
    return found[ends - starts > survey.options.tau * survey.edges.extent]


def _status(birth: float, death: float, lambda_lo: float, lambda_hi: float) -> Status:
    if lambda_lo == 0:
        return "no scale"
    if birth > lambda_lo:
        return "born late"
    if math.isinf(death):  # the model may yet fill it, beyond the cutoff
        return "undecided"
    return "matched" if death > lambda_hi * (1 + TIE) else "filled"


def _voids(dim: int, rips: np.ndarray, parallax: np.ndarray, lambda_lo: float) -> Iterator[Void]:
    """Of the classes alive at λ_lo, those that die later in the parallax complex.

    Bars that die together in both diagrams are taken for one class, and the rest are paired in
    order of death. That claims as few voids as the two diagrams allow.
    """

    def alive(found: np.ndarray) -> np.ndarray:
        found = found[(found[:, 0] <= lambda_lo) & (found[:, 1] > lambda_lo)]
        return found[np.argsort(-found[:, 1], kind="stable")]

    deaths, lasting = alive(rips)[::-1, 1].tolist(), alive(parallax).tolist()
    sooner, later = [], []
    for bar in lasting:
        while deaths and deaths[-1] > bar[1] * (1 + TIE):
            sooner.append(deaths.pop())
        if deaths and deaths[-1] >= bar[1] * (1 - TIE):
            deaths.pop()
        else:
            later.append(bar)
    for (birth, outlasts), death in zip(later, sooner + deaths[::-1], strict=False):
        yield Void(dim, birth, death, outlasts)
