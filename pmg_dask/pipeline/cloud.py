"""Measuring one cloud in memory, with no cluster and no files."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pmg_dask._base.arrays import Array, as_embeddings, namespace, on_gpu, to_host
from pmg_dask.errors import InputError
from pmg_dask.geometry import shape
from pmg_dask.geometry.batch import Batch, stack
from pmg_dask.geometry.distances import Distances, distances
from pmg_dask.measures import engine
from pmg_dask.measures.auto_k import resolve_k
from pmg_dask.measures.builtin import BETWEEN_CLASSES, CURVATURE, DIAGRAM, DIMENSION, bars_of
from pmg_dask.measures.recipe import Measures, Recipe, make_recipe, name_measures
from pmg_dask.measures.sampling import common_size, normalized
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import Raw, Subject, summarise
from pmg_dask.topology.graph import Graph, sparse_graphs
from pmg_dask.topology.homology import bars

H2_UP_TO = 1000
"""The most points whose H2 is computed. It takes all the edges, and time that grows as n⁴."""


class Measurement(dict[str, float]):
    """A value per measure. An undefined one is NaN, and `reasons` says why."""

    reasons: dict[str, str]
    duplicates: float = 0
    """How many points were merged with another."""


def measure(x: Any, measures: Measures = None, **settings: Any) -> Measurement:
    """Measure a cloud of shape (points, features), on the GPU if that is where it is.

    `measures` lists names and functions of your own; only what they need is computed. `settings`
    are those of docs/settings.md.
    """
    names, own = name_measures(measures)
    parsed = Settings.parse(settings | {"measures": names})
    if asked := set(parsed.measures or ()) & set(BETWEEN_CLASSES):
        raise InputError(f"{asked.pop()} compares classes with each other: use analyze")
    x = as_embeddings(x)
    recipe = make_recipe(resolve_k(parsed, lambda: [x]), own)
    raws = _run(x, recipe)
    result = Measurement({n: math.nan for n in recipe.meanings if n not in BETWEEN_CLASSES})
    result.reasons = {}
    for name, step in recipe.steps.items():
        wanted = [each for each in recipe.names[name] if each in result]
        summary = summarise(step, raws[name], wanted, recipe.settings)
        result.update(summary.values)
        result.reasons |= summary.reasons
        result.duplicates = summary.duplicates or result.duplicates
    return result


def diagram(x: Any, dim: int = 1, *, normalize: bool = False) -> np.ndarray:
    """The exact bars of a cloud's Vietoris–Rips filtration in H0, H1 or H2, longest first.

    Returns (birth, death) rows in edge lengths, accurate to float32. One H0 bar never dies.
    """
    recipe = Recipe(Settings(measures=("holes",), normalize=normalize))
    x = as_embeddings(x)
    if dim == 1:
        return bars_of(_run(x, recipe)[DIAGRAM.name][0])
    if dim not in (0, 2):
        raise InputError(f"dim must be 0, 1 or 2, not {dim!r}")
    if dim == 2 and len(x) > H2_UP_TO:
        raise InputError(f"the cloud has {len(x):,} points, and H2 stops at {H2_UP_TO:,}")
    recipe.check_size(len(x), "the cloud")
    batch, found, _ = _distinct(normalized(x) if normalize else x, 0, keep_matrix=True)
    n = int(batch.sizes[0])
    if dim == 0:  # the sparse graph holds a minimum spanning tree
        (graph,) = sparse_graphs(found.matrix, batch.sizes)
    else:
        matrix = np.triu(to_host(found.matrix)[0, :n, :n], 1)
        low, high = np.nonzero((matrix > 0) & (matrix <= (matrix + matrix.T).max(axis=1).min()))
        graph = Graph(n, low, high, matrix[low, high])  # past that length, the complex is a cone
    found_bars = np.sqrt(bars(graph, dim)[dim]) * batch.units[0]
    return found_bars[np.argsort(found_bars[:, 0] - found_bars[:, 1], kind="stable")]


def pointwise(x: Any, **settings: Any) -> dict[str, np.ndarray]:
    """Dimension and curvature at each row of a cloud; NaN for rows that were merged away.

    `curvature_size` is the fit's size before `curvature` discounts it by the mean `curvature_fit`.
    """
    x = as_embeddings(x)
    parsed = resolve_k(Settings.parse(settings), lambda: [x])
    steps = [step.local for step in (DIMENSION, CURVATURE) if step.local]
    k = max(step.neighbours(parsed) for step in steps)
    batch, found, kept = _distinct(normalized(x) if parsed.normalize else x, k, keep_matrix=False)
    if len(kept) <= k:
        raise InputError(f"the cloud needs {k + 1} distinct points, and has {len(kept)}")
    values, curvatures = engine.at_points(batch, found, steps, parsed)
    names = {"paper": "paper_curvature", "size": "curvature_size", "fit": "curvature_fit"}
    names |= {"det": "gaussian_curvature", "mean": "mean_curvature", "concavity": "concavity"}
    values |= {names[name]: each for name, each in curvatures.items()}
    result = {name: np.full(len(x), np.nan) for name in values}
    for name, each in values.items():
        result[name][kept[to_host(batch.rows[0])]] = each[0]
    return result


def shape_similarity(x: Any, y: Any, axes: int = 5) -> float:
    """The mean |cosine| between two clouds' principal axes of equal rank: 1 if they are alike."""
    first, second = (shape.principal_axes(to_host(as_embeddings(c)), axes) for c in (x, y))
    if first.shape[1] != second.shape[1]:
        raise InputError(f"the clouds have {first.shape[1]} and {second.shape[1]} features")
    cosines = [abs(a @ b) for a, b in zip(first, second, strict=False)]
    return float(np.mean(cosines)) if cosines else math.nan


def _run(x: Array, recipe: Recipe) -> dict[str, list[Raw]]:
    size = min(len(x), common_size([len(x)], recipe.settings) or len(x))
    recipe.check_size(size, "the cloud")
    raws = {}
    for steps in engine.passes(list(recipe.steps.values())):
        (found,) = engine.run([x], [Subject(size, gpu=on_gpu(x))], steps, recipe.settings)
        for step in steps:
            raws[step.name] = [engine.finish(step, raw) for raw in found[step.name]]
    return raws


def _distinct(x: Array, k: int, keep_matrix: bool) -> tuple[Batch, Distances, np.ndarray]:
    """The distances among a cloud's distinct points, and which rows those are."""
    xp, kept = namespace(x), np.arange(len(x))
    while True:
        batch = stack([x[xp.asarray(kept)] if len(kept) < len(x) else x], xp)
        found = distances(batch, k, keep_matrix)
        if not (distinct := engine.distinct_rows(batch, found)):
            return batch, found, kept
        kept = kept[distinct[0]]
