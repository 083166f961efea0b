"""The stage that needs Ripser: from a `Survey` to diagrams, scales and verdicts."""

import math
import time

import numpy as np

from pmg_dask.parallax import clusters
from pmg_dask.parallax.options import TIE
from pmg_dask.parallax.queries import Survey
from pmg_dask.parallax.result import Bounds, Diagram, Feature, Result, Seconds, Status, Void
from pmg_dask.topology.graph import Graph, thinned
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
    early = np.concatenate([each[each[:, 0] <= lambda_lo, 1] for each in parallax])
    lambda_hi = float(early[np.isfinite(early)].max(initial=lambda_lo))
    fates = [_fates(*pair, lambda_lo) for pair in zip(rips, parallax, strict=True)]
    long_bars = [(0, *bar) for bar in _gap_bars(survey)]
    for dim, rows in enumerate(fates[1:], 1):
        seen = np.minimum(rows[:, 1], survey.options.cutoff or math.inf) - rows[:, 0]
        long_bars += [(dim, b, d, fate) for b, d, fate in rows[seen > _long(survey)].tolist()]
    features = [
        Feature(
            dim,
            birth,
            death,
            _status(birth, death, fate, lambda_lo, survey),
            None if math.isnan(fate) else fate,
        )
        for dim, birth, death, fate in long_bars
    ]
    voids = [
        Void(dim, birth, death, fate)
        for dim, rows in enumerate(fates)
        for birth, death, fate in rows.tolist()
        if fate > death * (1 + TIE)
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
        pairs = bars(thinned(filtration) if options.max_dim == 1 else filtration, options.max_dim)
        self.seconds += time.perf_counter() - began
        diagram = [_longest_first(edges.radii(each)) for each in pairs]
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


def _longest_first(pairs: np.ndarray) -> np.ndarray:
    """Without the bars that only rounding has given a length."""
    pairs = pairs[pairs[:, 1] > pairs[:, 0] * (1 + TIE)]
    return pairs[np.lexsort((pairs[:, 0], pairs[:, 0] - pairs[:, 1]))]


def _long(survey: Survey) -> float:
    """The length beyond which a bar, or a delay in its death, counts."""
    return survey.options.tau * survey.extent


def _gap_bars(survey: Survey) -> list[tuple[float, float, float]]:
    """Each cluster gap's birth, and its deaths in the data and in the model.

    All these bars are born together, so the diagrams alone could not say which is which.
    """
    if not survey.gaps:
        return []
    tree, n = clusters.merges(survey.edges, np.isnan(survey.exits)), survey.edges.graph.size
    return [(0.0, gap.radius, clusters.radius_of_joining(gap, tree, n)) for gap in survey.gaps]


def _status(birth: float, death: float, fate: float, lambda_lo: float, survey: Survey) -> Status:
    """`fate` is the feature's own death in the parallax complex."""
    if lambda_lo == 0:
        return "no scale"
    if birth > lambda_lo:
        return "born late"
    if math.isinf(death):  # the model may yet fill it, beyond the cutoff
        return "undecided"
    return "matched" if fate - death > max(_long(survey), TIE * death) else "filled"


def _fates(rips: np.ndarray, parallax: np.ndarray, lambda_lo: float) -> np.ndarray:
    """The Rips bars, with a third column: each one's death in the parallax complex.

    Up to λ_lo the two filtrations are the same, so a bar born by then has a counterpart with the
    same birth. A later bar has none, and gets NaN.
    """
    fates = np.where(rips[:, 0] <= lambda_lo, rips[:, 1], np.nan)
    alive, lasting = (
        np.flatnonzero((each[:, 0] <= lambda_lo) & (each[:, 1] > lambda_lo))
        for each in (rips, parallax)
    )
    births = np.unique(rips[alive, 0])
    firsts = births[np.diff(births, prepend=-np.inf) > TIE * births]  # of each set of tied births
    ours, theirs = (
        np.searchsorted(firsts, each, "right") for each in (rips[alive, 0], parallax[lasting, 0])
    )
    for tie in np.unique(ours):
        rows = alive[ours == tie]
        fates[rows] = _paired(rips[rows, 1], parallax[lasting[theirs == tie], 1])
    return np.column_stack([rips, fates])


def _paired(deaths: np.ndarray, later_deaths: np.ndarray) -> np.ndarray:
    """For bars that are born together, which of `later_deaths` goes with each of `deaths`.

    Bars that die together in both diagrams are taken for one class, and the rest are paired in
    order of death. That claims as few kept features as the two diagrams allow.
    """
    waiting = np.argsort(deaths, kind="stable").tolist()  # the latest is last
    unmatched, outlasting = [], []
    for later in np.sort(later_deaths)[::-1].tolist():
        while waiting and deaths[waiting[-1]] > later * (1 + TIE):
            unmatched.append(waiting.pop())
        if waiting and deaths[waiting[-1]] >= later * (1 - TIE):
            waiting.pop()
        else:
            outlasting.append(later)
    paired = deaths.copy()
    for row, later in zip(unmatched + waiting[::-1], outlasting, strict=False):
        paired[row] = later
    return paired
