"""For each feature, a pair of rows that shows its fate."""

import math
from typing import NamedTuple

import numpy as np

from pmg_dask.parallax.options import TIE
from pmg_dask.parallax.result import Feature, Result


class Witness(NamedTuple):
    """Two rows, whose edge has this radius."""

    row_a: int
    row_b: int
    radius: float
    crosses: bool  # the hole or gap; otherwise the edge is one that the feature needs to form
    fraction: float  # how far from `row_a` the model rejects the edge, or NaN if nowhere


def witnesses(result: Result, most: int) -> list[Witness | None]:
    """One for each of the first features, where it has one.

    The edge that closes a feature crosses it. So one that is filled has the edge that closes it in
    the model, which the model accepts all along, and one that is kept has the edge that closes it
    in the data, if the model rejects that. One that is born late has the shortest rejected edge.
    """
    survey = result.survey
    edges, left = survey.edges, ~np.isnan(survey.exits)
    radii = edges.radii(edges.graph.squared)
    gaps, per_feature = iter(survey.gaps), []
    for feature in result.features[:most]:
        crosses = feature.status in ("filled", "matched")
        radius = _radius(feature) if crosses else result.lambda_sup
        fits = np.isclose(radii, radius, rtol=TIE, atol=0) & (left != (feature.status == "filled"))
        if feature.dim == 0:  # each of these is one of the gaps, in order
            gap, ends = next(gaps), (edges.graph.low, edges.graph.high)
            sides = np.isin(ends, gap.first).any(axis=0) & np.isin(ends, gap.second).any(axis=0)
            fits &= sides if crosses and (fits & sides).any() else True
        witness = None
        if fits.any() and feature.status != "undecided":
            (pair,) = result.pairs(np.flatnonzero(fits)[:1]).itertuples()
            witness = Witness(int(pair.row_a), int(pair.row_b), pair.radius, crosses, pair.fraction)
        per_feature.append(witness)
    return per_feature


def _radius(feature: Feature) -> float:
    filled = feature.status == "filled" and feature.parallax_death is not None
    return (feature.parallax_death or math.nan) if filled else feature.death
