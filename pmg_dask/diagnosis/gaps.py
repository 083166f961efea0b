"""Classes whose clusters have an empty gap between them.

Two classes that really overlap have most rows near their border. Where two clusters lie far apart
and one has labels of the other, those labels alone cannot show that they are wrong. The gap does.
"""

import math
from typing import NamedTuple

import numpy as np

from pmg_dask.diagnosis.evidence import Evidence
from pmg_dask.diagnosis.probe import class_means

_ROUNDS = 3  # of k-means, from the classes' means
_APART = 4  # standard deviations. Cutting one Gaussian in two gives 2.7, and a uniform cloud 3.5.
_SUREST = 32  # log-odds
_MIXED = 0.1  # of a cluster's rows


class Gaps(NamedTuple):
    """For each candidate and row."""

    log_odds: np.ndarray  # against a row's cluster, if they were Gaussians; 0 without a gap
    is_mixed: np.ndarray  # whether much of the row's cluster has the candidate's label


def gaps_of(evidence: Evidence, count: int) -> Gaps:
    x, labels = evidence.x, evidence.labels
    clusters, base = _k_means(x, labels, count), count + 1
    centres, sizes = class_means(x, clusters, base), np.bincount(clusters, minlength=base)
    is_own = 2 * np.bincount(clusters, clusters == labels, base) > np.maximum(sizes, 2)

    # Pairs of a cluster and a candidate are numbered, and each is taken both ways round.
    wanted, pair_of = np.unique(clusters * base + evidence.candidates, return_inverse=True)
    pairs = np.union1d(wanted, wanted % base * base + wanted // base)
    here, there = np.divmod(pairs, base)
    pair_of = np.searchsorted(pairs, wanted)[pair_of]
    lengths, spreads = np.zeros((2, len(pairs)))
    errors = np.zeros(base)  # squared, of each centre
    beyond_middle = np.zeros(pair_of.shape)  # each row's, along the line between the two centres
    members = np.split(np.argsort(clusters, kind="stable"), np.cumsum(sizes)[:-1])
    for c in np.flatnonzero(is_own):
        own, rows = slice(*np.searchsorted(here, [c, c + 1])), members[c]
        lines = centres[c] - centres[there[own]]
        centred = (x[rows] - centres[c]).astype(np.float32)
        along, errors[c] = centred @ lines.T.astype(np.float32), (centred**2).sum() / len(rows) ** 2
        lengths[own], spreads[own] = (lines**2).sum(axis=1), along.std(axis=0)
        beyond_middle[:, rows] = along[np.arange(len(rows)), pair_of[:, rows] - own.start]
    beyond_middle += lengths[pair_of] / 2
    spreads = (spreads + spreads[np.searchsorted(pairs, there * base + here)]) / 2 + 1e-30
    # Few rows of many features lie apart by chance, and k-means adds to that.
    is_parted = lengths - 3 * (errors[here] + errors[there]) > _APART * spreads
    slopes = np.where(is_parted & is_own[there], lengths / spreads**2, 0)

    log_odds = -np.clip(slopes[pair_of] * beyond_middle, 0, _SUREST)
    if (evidence.candidates[-1] == count).all():  # the unlikely classes are like the other rivals
        rivals = (evidence.candidates[1:-1] != clusters).sum(axis=0)
        log_odds[-1] = log_odds[1:-1].sum(axis=0) / rivals
    labelled = np.bincount(pair_of[0], minlength=len(pairs))
    return Gaps(log_odds, (labelled >= _MIXED * sizes[here])[pair_of])


def _k_means(x: np.ndarray, clusters: np.ndarray, count: int) -> np.ndarray:
    parts = np.array_split(x, math.ceil(len(x) * count / 2**20))
    for _ in range(_ROUNDS):
        centres = class_means(x, clusters, count).astype(np.float32)
        halves = (centres**2).sum(axis=1) / 2
        clusters = np.concatenate([(part @ centres.T - halves).argmax(axis=1) for part in parts])
    return clusters
