"""Topological parallax: does the region that a model accepts have the shape of its data?

After Smith et al., NeurIPS 2023. Every scale is a radius, half an edge's length. docs/parallax.md
has the definitions. The training loss needs torch, and is in `pmg_dask.parallax.loss`.
"""

import lazy_loader

from pmg_dask.parallax.checking import check, survey
from pmg_dask.parallax.landmarks import Landmarks, farthest_points
from pmg_dask.parallax.matching import match
from pmg_dask.parallax.oracle import ModelError
from pmg_dask.parallax.perturbation import Stability, stability
from pmg_dask.parallax.queries import Survey
from pmg_dask.parallax.result import Feature, Result, Void
from pmg_dask.parallax.step import sweep_step

__all__ = [
    "Feature",
    "Landmarks",
    "ModelError",
    "Result",
    "Stability",
    "Survey",
    "Void",
    "check",
    "farthest_points",
    "match",
    "stability",
    "survey",
    "sweep_step",
]

# `loss` imports torch, so it waits until it is asked for.
__getattr__ = lazy_loader.attach(__name__, ["loss"])[0]
